"""A fit is the same in any units of y and of X, on every backend."""

import cvxpy as cp
import numpy as np
import pytest

import mil_socp as ms
from mil_socp.models.ellipsoids import bag_score
from mil_socp.models.losses import Epsilon
from tests.parts_support import simulated
from tests.support import CONE_SOLVERS

BAGS, _, TARGETS, WEIGHTS = simulated()


def quantile(r):
    return cp.maximum(0.9 * r, -0.1 * r)


def model_in(y_unit, x_unit, name):
    """Return one model in these units, and the unit of its objective."""
    linear = name in ("epsilon", "quantile")
    scale, weight = y_unit ** (1 if linear else 2), y_unit / x_unit
    pooling, settings = {
        "ellipsoid": ("ellipsoid", {}),
        "soft-max": (ms.SoftMax(0.5 * y_unit), {}),
        "epsilon": (ms.TopK(2), {"loss": Epsilon(0.1 * y_unit)}),
        "quantile": ("mean", {"loss": quantile}),
        "constraints": ("mean", {"constraints": lambda w, b: [w >= 0]}),
        "bounds": ("max", {"bounds": (None, 0.5 * weight)}),
        "l1": ("mean", {"l1": 3 * scale / weight}),
    }[name]
    score = bag_score([x_unit * bag for bag in BAGS], pooling)
    settings = {"loss": "squared", "weights": WEIGHTS, "lam": scale / weight**2} | settings
    return ms.EMIL(score, y_unit * TARGETS, **settings), scale


CASES = [
    (name, solver)
    for name in ("ellipsoid", "soft-max", "epsilon", "quantile", "constraints", "bounds", "l1")
    for solver in CONE_SOLVERS
    if solver != "native" or name in ("ellipsoid", "soft-max", "epsilon")
]


@pytest.mark.parametrize(("name", "solver"), CASES)
def test_a_step_is_the_same_in_any_units(name, solver):
    def solved(y_unit, x_unit, solver):
        (model, scale), weight = model_in(y_unit, x_unit, name), y_unit / x_unit
        step = ms.emil_socp(model, weight * np.arange(4.0), step="tight", form="quadratic")
        outcome = ms.backends.solve(step, solver)
        assert outcome.report.gap < 1e-4
        return [*outcome.solution.w / weight, outcome.report.value / scale]

    expected = solved(1, 1, "clarabel")
    for units in [(1e-6, 1), (1e6, 1), (1, 1e-6), (1, 1e6), (1e6, 1e-6)]:
        np.testing.assert_allclose(solved(*units, solver), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("solver", CONE_SOLVERS[1:])
def test_a_constrained_regressor_does_not_mind_where_zero_lies(solver):
    regressor = ms.EMILRegressor(constraints=lambda w, b: [w >= 0], solver=solver)
    expected, moved = regressor.fit(BAGS, TARGETS).predict(BAGS), [bag + 1e7 for bag in BAGS]
    np.testing.assert_allclose(regressor.fit(moved, TARGETS).predict(moved), expected, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_constrained_regressor_follows_the_units_of_y(unit):
    regressor = ms.EMILRegressor(constraints=lambda w, b: [w >= 0])
    expected = regressor.fit(BAGS, TARGETS).predict(BAGS)
    np.testing.assert_allclose(
        regressor.fit(BAGS, unit * TARGETS).predict(BAGS) / unit, expected, atol=1e-6
    )
    assert regressor.result_[0].status == "optimal"
