"""Parts that are written outside the package: a pooling, a loss, a penalty and constraints."""

from itertools import pairwise

import cvxpy as cp
import numpy as np
import pytest

import mil_socp as ms
from mil_socp.exceptions import InputError, SolverError
from mil_socp.models.ellipsoids import bag_score
from tests.parts_support import LOSSES, POOLINGS, brute_force, simulated

BAGS, Y, TARGETS, WEIGHTS = simulated()
SHAPES = ms.Ellipsoids.from_bags(BAGS)
GENERAL = sorted({"clarabel", "ecos", "scs"} & set(ms.available_solvers()))


class SoftCount:
    """The sum of softplus scores, which does not shift with its scores as the built-in ones do."""

    def __call__(self, z, offsets):
        return np.add.reduceat(np.logaddexp(0, z), offsets[:-1]), 1 / (1 + np.exp(-z))

    def expression(self, z):
        return cp.sum(cp.logistic(z), axis=1)


class SquaredHinge:
    level, regression, steepest = 1.0, False, np.inf

    def value(self, excess):
        return np.maximum(excess, 0) ** 2

    def smoothed(self, excess, delta):
        return self.value(excess), 2 * np.maximum(excess, 0)

    def conjugate(self, slopes):
        return slopes**2 / 4

    def expression(self, excess):
        return cp.square(cp.pos(excess))


@pytest.mark.parametrize("solver", GENERAL)
@pytest.mark.parametrize("part", ["pooling", "loss"])
def test_a_part_of_ones_own_is_fitted_by_both_loops(part, solver):
    if part == "pooling":
        model = ms.EMIL(ms.PooledBags(BAGS, SoftCount()), Y, weights=WEIGHTS)
        slow = (lambda z: np.logaddexp(0, z).sum()), LOSSES["hinge"]
    else:
        model = ms.EMIL(SHAPES, Y, weights=WEIGHTS, loss=SquaredHinge())
        slow = POOLINGS["ellipsoid"][1], lambda f, y: max(0, 1 - y * f) ** 2
    cccp, lbfgs = ms.CCCP(solver=solver).run(model), ms.LBFGS().run(model)
    for result in (cccp, lbfgs):
        point = result.solution
        assert result.status == "converged"
        assert result.objective == pytest.approx(
            brute_force(BAGS, Y, WEIGHTS, *slow, 1, point.w, point.b)
        )
    assert cccp.objective == pytest.approx(lbfgs.objective, rel=2e-3)
    assert cccp.history[-1].report.gap < 1e-4


def test_a_pooling_that_is_not_convex_is_refused():
    class Lowest(SoftCount):
        def __call__(self, z, offsets):
            values, shares = ms.TopK(1)(-z, offsets)
            return -values, shares

    with pytest.raises(InputError, match="must be convex"):
        ms.PooledBags(BAGS, Lowest())


def simplex(w, b):
    return [w >= 0, cp.sum(w) <= 1]


@pytest.mark.parametrize("pooling", POOLINGS)
def test_own_terms_hold_from_the_start_and_count_in_the_objective(pooling):
    score = bag_score(BAGS, POOLINGS[pooling][0])
    model = ms.EMIL(
        score, Y, weights=WEIGHTS, constraints=simplex, penalty=lambda w, b: cp.norm1(w)
    )
    result = ms.CCCP(restarts=1, random_state=0).run(model)
    for entry in result.history:
        w, b = entry.solution.w, entry.solution.b
        assert w.min() > -1e-7
        assert w.sum() < 1 + 1e-7
        slow = brute_force(BAGS, Y, WEIGHTS, POOLINGS[pooling][1], LOSSES["hinge"], 1, w, b)
        assert entry.objective == pytest.approx(slow + np.abs(w).sum())
        assert entry.report.solver == "clarabel"
        assert max(entry.report.primal_residual, entry.report.dual_residual) < 1e-5
    assert all(b.objective <= a.objective for a, b in pairwise(result.history) if not b.restart)
    rebuilt = result.subproblem(model, -1)
    assert "own constraint" in str(rebuilt.summary())
    assert "penalty(w, b)" in rebuilt.formulation().text
    assert "0.0 <= w" in rebuilt.formulation().text


@pytest.mark.parametrize("solver", GENERAL)
@pytest.mark.parametrize("lam", [0.0, 1.0])
def test_a_convex_model_matches_plain_cvxpy(solver, lam):
    def constraints(w, b):
        return [cp.diff(w) <= 0, cp.norm(w) <= 1.5, b == -0.4]

    def penalty(w, b):
        return 0.5 * cp.norm1(w) + cp.quad_form(w, np.eye(4) + 0.5) / 10 + cp.huber(w[0]) / 10

    w, b = cp.Variable(4), cp.Variable()
    scores = np.array([bag.mean(axis=0) for bag in BAGS]) @ w + b
    total = cp.sum(cp.pos(1 - cp.multiply(Y, scores))) + lam / 2 * cp.sum_squares(w) + penalty(w, b)
    optimum = cp.Problem(cp.Minimize(total), constraints(w, b)).solve(solver="CLARABEL")
    model = ms.EMIL(
        ms.PooledBags(BAGS, "mean"), Y, lam=lam, constraints=constraints, penalty=penalty
    )
    result = ms.CCCP(solver=solver).run(model)
    assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, rel=1e-5))
    assert result.history[-1].report.bound <= optimum * (1 + 1e-6)


def test_a_penalty_may_make_the_objective_negative():
    plain = ms.CCCP().run(ms.EMIL(SHAPES, Y))
    shifted = ms.CCCP().run(ms.EMIL(SHAPES, Y, penalty=lambda w, b: 0 * b - 2 * plain.objective))
    assert shifted.status == "converged"
    assert shifted.objective == pytest.approx(-plain.objective, rel=1e-2)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"constraints": lambda w, b: [cp.norm(w) >= 1]}, "Entry 0 of constraints.*not convex"),
        ({"constraints": lambda w, b: [w >= 1, w <= 0]}, "infeasible"),
        ({"constraints": lambda w, b: [True]}, "entry 0 is a bool"),
        ({"constraints": lambda w, b: None}, "entry 0 is a NoneType"),
        ({"constraints": lambda w, b: [w[9] >= 0]}, r"raised IndexError.*shape \(4,\)"),
        ({"constraints": lambda w: [w >= 0]}, "raised TypeError"),
        ({"constraints": ["w >= 0"]}, "must be a function"),
        ({"constraints": lambda w, b: [cp.Variable(4, integer=True) == w]}, "integer variable"),
        ({"penalty": lambda w, b: -cp.norm1(w)}, "not convex"),
        ({"penalty": lambda w, b: -1000 * b}, "unbounded"),
        ({"penalty": lambda w, b: cp.abs(w)}, r"single value.*shape \(4,\)"),
        ({"penalty": lambda w, b: "l1"}, "not a str"),
        ({"penalty": lambda w, b: cp.Parameter(nonneg=True) * cp.norm1(w)}, "has no value"),
    ],
)
def test_bad_terms_are_refused_with_their_cause(terms, message):
    with pytest.raises(InputError, match=message):
        ms.CCCP().run(ms.EMIL(SHAPES, Y, **terms))


@pytest.mark.parametrize(
    ("loop", "way_out"), [(ms.LBFGS(), "CCCP"), (ms.CCCP(solver="native"), "clarabel")]
)
def test_constraints_need_a_general_solver(loop, way_out):
    with pytest.raises(InputError, match=way_out):
        loop.run(ms.EMIL(SHAPES, Y, constraints=simplex))


@pytest.mark.parametrize("constraints", [simplex, lambda w, b: [w >= 1, w <= 0.9]])
def test_a_point_that_breaks_the_constraints_is_never_a_result(constraints):
    with pytest.raises((SolverError, InputError), match=r"breaks the constraints|infeasible"):
        ms.CCCP(solver=ms.backends.SCS(max_iter=3)).run(ms.EMIL(SHAPES, Y, constraints=constraints))


def test_variables_of_ones_own_are_minimised_over():
    size = cp.Variable(4)
    written_out = ms.EMIL(
        SHAPES,
        Y,
        penalty=lambda w, b: 2 * cp.sum(size),
        constraints=lambda w, b: [size >= w, size >= -w, cp.sum(size) <= 0.9],
    )
    with_atoms = ms.EMIL(
        SHAPES,
        Y,
        penalty=lambda w, b: 2 * cp.norm1(w),
        constraints=lambda w, b: [cp.norm1(w) <= 0.9],
    )
    w = np.array([0.1, -0.2, 0, 0.3])
    assert written_out.objective(w, 1) == pytest.approx(with_atoms.objective(w, 1))
    assert written_out.extra.admits(w, 1)
    assert not written_out.extra.admits(2 * w, 1)
    found, expected = (ms.CCCP().run(model) for model in (written_out, with_atoms))
    assert (found.status, found.objective) == ("converged", pytest.approx(expected.objective, 1e-4))


@pytest.mark.parametrize(
    ("method", "wrong", "message"),
    [
        ("expression", lambda excess: cp.square(cp.pos(excess)) / 2, "its expression gives"),
        ("conjugate", lambda slopes: slopes**2 / 2, "its conjugate gives"),
        ("smoothed", lambda m, delta: (m.clip(0) ** 2, m.clip(0)), "its smoothed slope gives"),
        ("smoothed", lambda m, delta: (m.clip(0), 2 * m.clip(0)), "its smoothed value gives"),
        ("steepest", 1.0, "its steepest gives"),
    ],
)
@pytest.mark.parametrize("estimator", [ms.EMILClassifier, ms.MKLClassifier])
def test_a_loss_whose_methods_disagree_is_refused(method, wrong, message, estimator):
    loss = SquaredHinge()
    setattr(loss, method, wrong)
    with pytest.raises(InputError, match=message):
        estimator(loss=loss).fit(BAGS if estimator is ms.EMILClassifier else SHAPES.centres, Y)


def test_a_pooling_whose_methods_disagree_is_refused():
    class Halved(SoftCount):
        def expression(self, z):
            return super().expression(z) / 2

    with pytest.raises(InputError, match="Halved disagrees with itself"):
        ms.EMILClassifier(pooling=Halved()).fit(BAGS, Y)
