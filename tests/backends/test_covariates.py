"""Columns with no penalty, and Cox's loss, in the convex steps."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.backends.native.hinge import interior_point
from mil_socp.exceptions import InputError
from mil_socp.models.ellipsoids import bag_score
from tests.parts_support import LOSSES, POOLINGS, simulated
from tests.support import objectives, sparse_bags

BAGS, Y, TARGETS, WEIGHTS = simulated(count=40)
RNG = np.random.default_rng(1)
# A year, which lies far from zero, and an indicator.
Z = np.column_stack([2000 + 3 * RNG.normal(size=40) + Y, RNG.random(40) < 0.4])
SURVIVAL = np.column_stack([RNG.random(40) < 0.7, np.ceil(3 * RNG.exponential(np.exp(-TARGETS)))])


def step_of(bags, pooling, loss, lam=3.0, step="tight"):
    stack = sparse.hstack if sparse.issparse(bags[0]) else np.hstack
    wide = [stack([bag, np.tile(z, (bag.shape[0], 1))]) for bag, z in zip(bags, Z, strict=True)]
    y, width = Y if loss in ("hinge", "logistic") else TARGETS, wide[0].shape[1]
    settings = {"weights": WEIGHTS, "lam": lam, "loss": loss, "covariates": [width - 2, width - 1]}
    model = ms.EMIL(bag_score(wide, POOLINGS[pooling][0]), y, **settings)
    return ms.emil_socp(model, np.cos(np.arange(width)), step=step, form="quadratic")


def assert_native_solves(step):
    optimum = step.problem.solve("CLARABEL") + step.offset
    report = ms.backends.solve(step).report
    assert (report.solver, report.status) == ("native", "optimal")
    assert report.value == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("pooling", POOLINGS)
def test_the_native_solver_leaves_covariates_free(pooling, loss):
    assert_native_solves(step_of(BAGS, pooling, loss))


@pytest.mark.parametrize("compiled", {False, interior_point.COMPILED})
@pytest.mark.parametrize("pooling", ["ellipsoid", "max"])
def test_it_does_so_on_wide_sparse_bags_with_or_without_the_core(monkeypatch, pooling, compiled):
    monkeypatch.setattr(interior_point, "COMPILED", compiled)
    assert_native_solves(step_of(sparse_bags(n_bags=40)[0], pooling, "hinge", lam=0.3))


@pytest.mark.parametrize("lam", [1e-4, 1e4])
@pytest.mark.parametrize("step", ["tight", "paper"])
def test_it_does_so_for_any_lam(lam, step):
    assert_native_solves(step_of(BAGS, "ellipsoid", "hinge", lam, step))


@pytest.mark.parametrize("loss", ["hinge", "squared"])
def test_rough_multipliers_never_give_a_false_bound(loss):
    step = step_of(BAGS, "max", loss)
    outcome, rng = ms.backends.solve(step), np.random.default_rng(0)
    point, bounds = outcome.solution, []
    for size in np.geomspace(1e-6, 10, 30):
        a = point.a + size * rng.normal(size=len(point.a))
        bounds.append(step.certify(replace(point, a=a)).bound)
    assert max(bounds) <= outcome.report.value
    assert bounds[0] == pytest.approx(outcome.report.value, rel=1e-3)


def cox_model(pooling):
    return ms.EMIL(bag_score(BAGS, POOLINGS[pooling][0]), SURVIVAL, weights=WEIGHTS, loss="cox")


def test_the_step_of_coxs_loss_is_the_program_written_out():
    at, w = np.array([1, -1, 0.2, 0]), cp.Variable(4)
    scores = cp.hstack([cp.max(bag @ w) for bag in BAGS]) + np.log(WEIGHTS)
    total, (events, times) = cp.sum_squares(w) / 2, SURVIVAL.T
    for i in np.flatnonzero(events):
        witness = BAGS[i][np.argmax(BAGS[i] @ at)]
        total += WEIGHTS[i] * (cp.log_sum_exp(scores[times >= times[i]]) - witness @ w)
    optimum = cp.Problem(cp.Minimize(total)).solve("CLARABEL")
    step = ms.emil_socp(cox_model("max"), at, step="tight", form="quadratic")
    outcome = ms.backends.solve(step)
    assert outcome.report.status == "optimal"
    assert outcome.report.value == pytest.approx(optimum, rel=1e-7)
    np.testing.assert_allclose(outcome.solution.w, w.value, atol=1e-4)
    # Each bag's multiplier is the number of events that is expected of it.
    assert step.duals(outcome).values.sum() == pytest.approx(WEIGHTS @ events, rel=1e-5)
    assert "exponential" in step.summary().cones and "b = 0" in step.formulation().text
    with pytest.raises(InputError, match=r"native backend cannot take.*Cox"):
        ms.backends.solve(step, "native")


@pytest.mark.parametrize("pooling", ["mean", "ellipsoid", "soft-max"])
def test_cccp_under_coxs_loss_never_rises_and_ends_where_descent_does(pooling):
    result = ms.CCCP(tol=1e-6).run(model := cox_model(pooling))
    assert result.converged and np.diff(objectives(result)).max(initial=0) <= 0
    assert result.objective == pytest.approx(ms.LBFGS(tol=1e-9).run(model).objective, rel=1e-4)
