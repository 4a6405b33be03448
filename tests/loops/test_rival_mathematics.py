"""The steps of the annealed SVMs, MICA, GPMIL, EM-DD and APR, against slow and obvious ones."""

from functools import partial
from itertools import groupby

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.special import logsumexp
from scipy.stats import norm

import mil_socp as ms
from mil_socp.backends.registry import solve
from mil_socp.backends.simplex import Simplex
from mil_socp.builders.steps import annealed_svm, mean_witness_svm
from mil_socp.data.bags import as_bags
from mil_socp.loops.baselines import Annealing
from mil_socp.models import regions as boxes
from mil_socp.models.instance_svms import ALPSVM, ALSVM, AWSVM, MICA, MISVM, miSVM
from mil_socp.models.regions import Concept, DiverseDensity
from tests.support import objectives, random_bags

BAGS, Y = random_bags(n_bags=16, shift=2)
WEIGHTS = np.linspace(0.5, 2, len(Y))
ANNEALED = {
    "AL": ALSVM,
    "ALP": partial(ALPSVM, positive_share=0.7),
    "ALP, few": partial(ALPSVM, positive_share=0.125, balance=3.0),
    "AW": AWSVM,
}


def least_annealed_objective(model, w, b, temperature):
    """Minimise over the beliefs in cvxpy. Return the least value, and those beliefs."""
    total, constraints, beliefs = model.lam / 2 * w @ w, [], []
    for bag, label, weight in zip(BAGS, Y, WEIGHTS, strict=True):
        up, down = np.maximum(0, 1 - bag @ w - b), np.maximum(0, 1 + bag @ w + b)
        if label < 0:
            total += weight * down.sum()
            continue
        beliefs.append(p := cp.Variable(len(bag), bounds=[0, 1]))
        if isinstance(model, AWSVM):
            cost = up @ p + temperature * (np.log(len(bag)) - cp.sum(cp.entr(p)))
            constraints.append(cp.sum(p) == 1)
        else:
            cost = up @ p + down @ (1 - p)
            cost += temperature * cp.sum(np.log(2) - cp.entr(p) - cp.entr(1 - p))
            cost += model.balance * cp.square(cp.sum(p) - model.positive_share * len(bag))
            constraints.append(cp.sum(p) >= 1)
        total += weight * cost
    value = cp.Problem(cp.Minimize(total), constraints).solve(solver="CLARABEL")
    return value, np.concatenate([p.value for p in beliefs])


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(("seed", "temperature"), [(0, 5.0), (1, 0.3), (2, 0.0)])
@pytest.mark.parametrize("kind", ANNEALED)
def test_each_p_step_matches_cvxpy(kind, seed, temperature):
    model = ANNEALED[kind](BAGS, Y, weights=WEIGHTS)
    w, b = np.random.default_rng(seed).normal(size=4), -0.7
    value, expected = least_annealed_objective(model, w, b, temperature)
    beliefs = model.beliefs(w, b, temperature)
    assert annealed_svm(model, beliefs, temperature).hinges.value(w, b) == pytest.approx(value)
    if temperature:
        np.testing.assert_allclose(beliefs, expected, atol=1e-3)
    else:
        assert model.objective(w, b) == pytest.approx(value)


@pytest.mark.parametrize(("annealed", "plain"), [(ALSVM, miSVM), (AWSVM, MISVM)])
def test_at_zero_the_objectives_are_those_that_are_annealed(annealed, plain):
    w = np.array([0.5, 0.2, -0.4, 0.1])
    assert annealed(BAGS, Y).objective(w, -0.8) == pytest.approx(plain(BAGS, Y).objective(w, -0.8))


@pytest.mark.parametrize("kind", ANNEALED)
def test_at_a_fixed_temperature_the_objective_never_rises(kind):
    model = ANNEALED[kind](BAGS, Y, weights=WEIGHTS)
    result = Annealing(temperature=3).run(model)
    rounds = [(r.recipe.arguments.get("temperature"), r.report.value) for r in result.history]
    stages = [[value for _, value in run] for hot, run in groupby(rounds, lambda r: r[0]) if hot]
    assert len(stages) > 3
    assert max(map(len, stages)) > 1
    assert all((np.diff(values) <= 1e-6).all() for values in stages)
    assert result.converged
    last = solve(result.subproblem(model, -1), "clarabel").report
    assert last.value == pytest.approx(result.objective, rel=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_simplex_backend_reaches_the_optimum_of_plain_cvxpy(form):
    bags, y = random_bags(n_bags=80, n_features=120, shift=1)
    step = mean_witness_svm(MICA(list(map(form, bags)), y, lam=0.5))
    w, b = cp.Variable(120), cp.Variable()
    means = np.array([bag.mean(axis=0) for bag in bags[::2]])
    loss = cp.sum(cp.pos(1 - means @ w - b)) + cp.sum(cp.pos(1 + np.vstack(bags[1::2]) @ w + b))
    least = cp.Problem(cp.Minimize(loss + 0.5 * cp.norm1(w))).solve(solver="CLARABEL")
    report = solve(step, Simplex()).report
    assert report.status == "optimal"
    assert (report.value, report.bound) == pytest.approx((least, least), rel=1e-6)


def test_micas_steps_are_linear_programs_that_can_be_inspected():
    fit = ms.MICAClassifier().fit(BAGS, Y)
    result, w = fit.result_[0], fit.coef_[0]
    scores = fit.instance_scores(BAGS)
    margins = np.concatenate([[z.max() for z in scores[::2]], -np.hstack(scores[1::2])])
    assert result.objective == pytest.approx(np.abs(w).sum() + np.maximum(0, 1 - margins).sum())
    assert (np.diff(objectives(result)) <= 0).all()
    step = result.subproblem(fit.make_models(BAGS, Y)[0], -1)
    assert "λ‖w‖₁" in str(step.formulation())
    assert {block.kind for block in step.standard_form().blocks} == {"nonnegative"}
    assert not step.standard_form().P.count_nonzero()
    assert solve(step, "clarabel").report.value == pytest.approx(result.objective, rel=1e-5)


def test_the_evidence_is_near_the_integral():
    bags, y = random_bags(n_bags=60, n_features=1, shift=1.5)
    fit, grid = ms.GPMILClassifier(lam=2).fit(bags, y), np.linspace(-5, 5, 201)
    pooled = [logsumexp(bag * grid, axis=0, b=1 / len(bag)) for bag in bags]
    losses = np.logaddexp(0, -y[:, None, None] * np.add.outer(pooled, grid)).sum(axis=0)
    integral = logsumexp(norm.logpdf(grid, scale=2**-0.5)[:, None] - losses, b=0.05**2)
    assert fit.log_evidence_[0] == pytest.approx(integral, abs=0.1)
    chances = 1 / (1 + np.exp([-logsumexp(z, b=1 / len(z)) for z in fit.instance_scores(bags)]))
    np.testing.assert_allclose(fit.predict_proba(bags)[:, 1], chances)


@pytest.mark.parametrize("width", [3, 30])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_evidence_has_the_determinant_of_the_whole_gauss_newton_matrix(form, width):
    bags, y = random_bags(n_bags=10, n_features=width)
    fit = ms.GPMILClassifier(lam=0.5).fit(list(map(form, bags)), y)
    shares, chances = fit.instance_shares(bags), fit.predict_proba(bags)
    slopes = np.array([[*(share @ bag), 1] for share, bag in zip(shares, bags, strict=True)])
    curvature = slopes.T * chances.prod(axis=1) @ slopes + np.diag([0.5] * width + [0])
    volume = np.linalg.slogdet(curvature)[1] - width * np.log(0.5) - np.log(2 * np.pi)
    assert fit.log_evidence_[0] == pytest.approx(-fit.objective_[0] - volume / 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_em_dds_gradient_matches_finite_differences(form):
    model = DiverseDensity(as_bags(list(map(form, BAGS))), Y, WEIGHTS)
    flat = np.random.default_rng(0).normal(size=8) / 2
    concept = Concept(*flat.reshape(2, -1))
    rows = model.bags.rows[model.nearest(concept)]
    value, gradient = model.held(flat, rows, rows * rows)
    assert value == pytest.approx(model.objective(concept))
    differences = approx_fprime(flat, lambda at: model.objective(Concept(*at.reshape(2, -1))))
    np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=1e-5)


def test_a_grown_box_holds_every_bag_and_no_side_can_move_in():
    bags = as_bags(random_bags(n_bags=30, sizes=(2, 7))[0])
    box = boxes.grow(bags, 0)

    def holds_all(lower, upper):
        return all(((lower <= bag) & (bag <= upper)).all(axis=1).any() for bag in bags)

    assert holds_all(*box)
    for nudge in 1e-9 * np.eye(4):
        assert not holds_all(box.lower + nudge, box.upper)
        assert not holds_all(box.lower, box.upper - nudge)


def test_an_expanded_box_ends_at_the_quantiles_of_the_mixture():
    rows = np.random.default_rng(0).normal(size=(9, 2))
    tight = boxes.Box(rows.min(axis=0), rows.max(axis=0))
    box, widths = boxes.expand(tight, rows, 0.99, 0.02), np.ptp(rows, axis=0) / 2 / norm.ppf(0.995)
    below = [norm.cdf(end, rows, widths).mean(axis=0) for end in box]
    np.testing.assert_allclose(below, [[0.01, 0.01], [0.99, 0.99]])
