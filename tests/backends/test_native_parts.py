"""The native backend on every built-in loss and pooling, against Clarabel."""

import itertools

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.backends import Clarabel, Hints, Native, solve
from mil_socp.backends.native.hinge import interior_point, working_set
from mil_socp.backends.native.hinge.newton_system import Form
from mil_socp.models.ellipsoids import bag_score
from tests.support import random_bags, sparse_bags

POOLINGS = ["ellipsoid", "mean", "max", ms.TopK(2), ms.TopK(2.5), ms.SoftMax(0.5)]
LOSSES = ["hinge", "logistic", "squared", "epsilon"]
COMPILED = interior_point.COMPILED
FORMS = [Form("columns", corrections=3), Form("rows"), Form("iteration")]


def step_of(bags, y, pooling, loss="hinge", *, scale=1.0, step="tight"):
    rng = np.random.default_rng(0)
    if loss in ("squared", "epsilon"):
        y = scale * (50 + y + rng.normal(size=len(y)))
    weights = rng.choice([0, 0.5, 1, 3], size=len(y))
    model = ms.EMIL(bag_score(bags, pooling), y, lam=0.3, weights=weights, loss=loss)
    w = rng.normal(size=model.n_features)
    return ms.emil_socp(model, w, step=step, form="quadratic")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("pooling", POOLINGS, ids=str)
def test_every_form_agrees_with_clarabel(monkeypatch, pooling, loss):
    for forms, data in [(FORMS[:2], random_bags()), (FORMS, sparse_bags(n_features=40))]:
        step = step_of(*data, pooling, loss)
        expected = solve(step, Clarabel()).report.value
        for form, in_c in itertools.product(forms, {False, COMPILED}):
            monkeypatch.setattr(working_set, "choose_form", lambda _, form=form: form)
            monkeypatch.setattr(interior_point, "COMPILED", in_c)
            report = solve(step).report
            assert (report.solver, report.status) == ("native", "optimal")
            assert report.gap < 2e-8
            assert report.value == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("pooling", POOLINGS[1:], ids=str)
def test_the_papers_step_takes_a_pooling(pooling):
    step = step_of(*random_bags(), pooling, step="paper")
    assert solve(step).report.value == pytest.approx(solve(step, Clarabel()).report.value, rel=1e-6)


@pytest.mark.parametrize("tau", [1e-3, 0.05, 20, 1e3])
def test_the_soft_max_closes_its_gap_at_any_temperature(tau):
    report = solve(step_of(*random_bags(n_bags=60, sizes=(1, 40)), ms.SoftMax(tau))).report
    assert report.gap < 2e-8
    assert report.iterations < 25


@pytest.mark.parametrize("scale", [1e-4, 1e5])
@pytest.mark.parametrize("loss", ["squared", "epsilon"])
def test_targets_may_have_any_unit(loss, scale):
    report = solve(step_of(*random_bags(), "max", loss, scale=scale)).report
    assert report.status == "optimal"
    assert report.iterations < 25


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("pooling", ["max", ms.TopK(2), ms.TopK(3.5), ms.SoftMax(0.5)], ids=str)
def test_a_misleading_guess_of_the_top_instances_cannot_change_the_answer(pooling, loss):
    step = step_of(*random_bags(n_bags=40, sizes=(1, 30)), pooling, loss)
    cold = solve(step)
    guess = ms.Hyperplane(np.array([-1.0, 1, 2, -2]), cold.solution.b)
    report = Native().solve(step, Hints(near=guess, previous=cold)).report
    assert report.status == "optimal"
    assert report.value == pytest.approx(cold.report.value, rel=1e-7)


def test_a_warm_start_saves_iterations_and_leaves_low_instances_out():
    step = step_of(*random_bags(n_bags=40, sizes=(20, 30)), ms.TopK(2.5))
    cold = solve(step)
    warm = Native().solve(step, Hints(near=cold.solution, previous=cold))
    assert warm.report.status == "optimal"
    assert warm.report.iterations < cold.report.iterations / 2
    assert np.mean(warm.solution.u == 0) > 0.5


@pytest.mark.parametrize("pooling", ["ellipsoid", "max"])
@pytest.mark.parametrize("bag", [0, 1], ids=["negative", "positive"])
def test_one_huge_cell_gives_the_fit_of_a_large_one(bag, pooling):
    X, y = np.random.default_rng(0).normal(size=(40, 5, 3)), np.arange(40) % 2 * 2 - 1
    X[y == 1, 0, 0] += 5
    results = []
    for X[bag, 1, 0] in (1e5, 1e12):
        results.append(ms.CCCP().run(ms.EMIL(bag_score(X.copy(), pooling), y)))
    assert results[1].history[-1].report.status == "optimal"
    assert results[1].objective == pytest.approx(results[0].objective, rel=1e-3)
    assert bag == 0 or results[1].objective < 3.8


def test_a_huge_cell_that_max_pooling_ignores_does_not_stall_a_warm_start():
    X, y = np.random.default_rng(0).normal(size=(40, 5, 3)), np.arange(40) % 2 * 2 - 1
    X[y == 1, 0, 0] += 5
    X[0, 1, 0] = -1e12
    result = ms.CCCP().run(ms.EMIL(ms.PooledBags(X, "max"), y))
    assert result.status == "converged"
    assert result.objective < 1.67


@pytest.mark.parametrize("seed", range(4))
def test_warm_soft_max_steps_on_large_bags_close_their_gap(seed):
    shape = {"bag_size": (200, 400), "n_features": 32, "slides_per_case": 2}
    data = ms.datasets.make_slide_bags(60, **shape, random_state=seed)
    stacked = np.vstack(data.bags)
    bags = [(bag - stacked.mean(axis=0)) / stacked.std(axis=0) for bag in data.bags]
    result = ms.CCCP().run(ms.EMIL(ms.PooledBags(bags, ms.SoftMax(0.5)), data.y))
    assert result.status == "converged"
    assert {entry.report.status for entry in result.history[1:]} <= {"optimal", "sufficient"}
