"""The user's terms may hold parameters and variables, and their constraints have multipliers."""

import json

import cvxpy as cp
import numpy as np
import pytest

import mil_socp as ms
from tests.parts_support import simulated

BAGS, _, TARGETS, _ = simulated()
MEANS = np.array([bag.mean(axis=0) for bag in BAGS])


def model_of(y=TARGETS, **terms):
    return ms.EMIL(ms.PooledBags(BAGS, "mean"), y, loss="squared", **terms)


def written_out(y=TARGETS, penalty=lambda w, b: 0, constraints=lambda w, b: []):
    w, b = cp.Variable(4), cp.Variable()
    total = (cp.sum_squares(MEANS @ w + b - y) + cp.sum_squares(w)) / 2 + penalty(w, b)
    problem = cp.Problem(cp.Minimize(total), constraints(w, b))
    problem.solve("CLARABEL")
    return problem


def test_a_parameter_is_read_afresh_in_each_run(tmp_path):
    cap, cost = cp.Parameter(nonneg=True, value=1.0), cp.Parameter(4, value=np.ones(4))
    terms = {
        "constraints": lambda w, b: [cp.norm(w) <= cap],
        "penalty": lambda w, b: cost @ w + cap * cap * cp.norm1(w) + cap,
    }
    model = model_of(**terms)
    for cap.value in (0.1, 0.5):
        result = ms.CCCP().run(model)
        assert result.status == "optimal"
        with pytest.warns(UserWarning, match="DPP"):
            assert result.objective == pytest.approx(written_out(**terms).value, rel=1e-6)
    step = ms.centre_svm(model)
    step.write(tmp_path / "step.cbf")
    assert step.summary().variables["w"] == 4


@pytest.mark.parametrize("attribute", [{}, {"nonneg": True}, {"bounds": [0, 9]}, {"name": "w"}])
def test_variables_of_the_users_own_are_minimised_over(attribute):
    slack = cp.Variable(3, **attribute)
    terms = {
        "constraints": lambda w, b: [cp.abs(cp.diff(w)) <= slack],
        "penalty": lambda w, b: 2 * cp.sum(slack),
    }
    result = ms.CCCP().run(model_of(**terms))
    expected = written_out(penalty=lambda w, b: 2 * cp.tv(w)).value
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1e-6))


@pytest.mark.parametrize("unit", [1, 1e4])
@pytest.mark.parametrize("solver", ["clarabel", "scs", None])
def test_the_multipliers_of_constraints_are_cvxpys_by_position(solver, unit):
    def constraints(w, b, unit=unit):
        square = cp.reshape(w, (2, 2), order="C")
        cone = cp.SOC(cp.Constant(0.2 * unit), cp.hstack([w[0], b - unit]))
        return [square >= -0.1 * unit, cp.sum(w) == 0.3 * unit, cp.norm1(w) <= 9 * unit, cone]

    direct = written_out(constraints=lambda w, b: constraints(w, b, 1)).constraints
    expected = [*(each.dual_value for each in direct[:3]), np.hstack(direct[3].dual_value)]
    step = ms.centre_svm(model_of(unit * TARGETS, constraints=constraints, bounds=(None, 9 * unit)))
    if solver is None:
        step.problem.solve("CLARABEL")
    duals = step.duals(solver and ms.backends.solve(step, solver))
    assert max(np.max(np.abs(each)) for each in expected) > 1
    for found, wanted in zip(duals.constraints, expected, strict=True):
        np.testing.assert_allclose(found / unit, wanted, atol=3e-3)
        assert found.shape == np.shape(wanted)
    assert len(json.loads(json.dumps(duals.to_dict()))["constraints"]) == 4


def test_a_floor_on_a_kernels_weight_has_its_price():
    kernels = ms.KernelStack.linear(MEANS[:, :2])
    model = ms.CKL(kernels, TARGETS, loss="squared", constraints=lambda sigma: [sigma[1] >= 0.5])
    step = ms.sigma_step(model, [3, 1])
    # With σ = (1 − t, t) the objective is 4.5/(1 − t) + 0.5/t, whose slope at a half is 16.
    (price,) = step.duals(ms.backends.solve(step)).constraints
    assert price == pytest.approx(16, rel=1e-3)
