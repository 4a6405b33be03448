"""A backend is chosen by what the parts declare, and never by their classes."""

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.backends import solve
from mil_socp.builders.steps import mean_witness_svm
from mil_socp.exceptions import InputError
from mil_socp.models.instance_svms import MICA
from mil_socp.models.losses import Epsilon, Hinge, Logistic, Squared
from tests.support import random_bags


def step_of(pooling, loss="hinge"):
    bags, y = random_bags()
    model = ms.EMIL(ms.PooledBags(bags, pooling), y, loss=loss)
    return ms.emil_socp(model, np.ones(4), step="tight", form="quadratic")


@pytest.mark.parametrize("loss", [Hinge, Logistic, Squared, Epsilon])
@pytest.mark.parametrize("pooling", [ms.TopK, ms.SoftMax])
def test_an_empty_subclass_runs_natively(pooling, loss):
    own_pooling, own_loss = (type("Own", (kind,), {}) for kind in (pooling, loss))
    report = solve(step_of(own_pooling(2), own_loss())).report
    assert (report.solver, report.status) == ("native", "optimal")
    assert report.value == solve(step_of(pooling(2), loss())).report.value


@pytest.mark.parametrize("loss", ["hinge", "squared"])
@pytest.mark.parametrize("pooling", ["mean", "max", ms.TopK(2.5)], ids=str)
def test_osqp_solves_a_step_that_is_a_quadratic_program(pooling, loss):
    step = step_of(pooling, loss)
    assert solve(step, "osqp").report.value == pytest.approx(solve(step).report.value, rel=1e-4)


def test_osqp_fits_mi_svm():
    fits = [ms.MISVMClassifier(solver=name).fit(*random_bags()) for name in ("osqp", "native")]
    assert fits[0].objective_ == pytest.approx(fits[1].objective_, rel=1e-3)


@pytest.mark.parametrize(("pooling", "loss"), [("ellipsoid", "hinge"), ("mean", "logistic")])
def test_osqp_is_refused_a_cone_program(pooling, loss):
    with pytest.raises(InputError, match=r"osqp cannot solve second-order cone.*clarabel"):
        solve(step_of(pooling, loss), "osqp")


def test_hinges_under_the_one_norm_go_to_the_simplex_method():
    bags, y = random_bags()
    step = mean_witness_svm(MICA([bag * [1, 1e3, 1, 1e-3] for bag in bags], y, lam=2))
    found, other = solve(step).report, solve(step, "clarabel").report
    assert (found.solver, found.status) == ("simplex", "optimal")
    assert found.value * (1 - 1e-4) < other.bound <= found.value
    assert found.value == pytest.approx(step.problem.solve("CLARABEL"), rel=1e-6)
    assert other.value == pytest.approx(found.value, rel=1e-6)
    assert step.formulation().text.startswith("minimise    Σ ω_i ξ_i + λ‖w‖₁")
