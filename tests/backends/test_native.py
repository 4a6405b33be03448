import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.backends import Hints, Native, solve
from mil_socp.backends.native.hinge import interior_point, working_set
from mil_socp.backends.native.hinge.cones import Cones, NesterovTodd
from mil_socp.backends.native.hinge.newton_system import Form, choose_form
from mil_socp.exceptions import MemoryLimitError
from tests.support import random_bags, random_model, sparse_bags


def test_the_scaling_maps_the_multiplier_to_the_slack():
    def tail_norms(pair):
        return np.array([[np.linalg.norm(row[3:6]), 0, abs(row[6])] for row in pair])

    cones, rng = Cones(3, np.array([0, 0, 0, 2])), np.random.default_rng(0)
    pair = rng.normal(size=(2, 7))
    norms = tail_norms(pair)
    pair[:, :3] = norms + rng.uniform(0.1, 1, size=(2, 3))
    determinants = pair[:, :3] ** 2 - norms**2
    scaling = NesterovTodd(cones, pair)
    np.testing.assert_allclose(scaling.apply(scaling.apply(pair[1])), pair[0])
    np.testing.assert_allclose(scaling.apply_twice(pair[1]), pair[0])

    step = rng.normal(size=(2, 7))
    edge = pair + scaling.longest_step(step) * step
    assert (edge[:, :3] - tail_norms(edge)).min() == pytest.approx(0, abs=1e-7)
    quotient = cones.divide(step[0], pair[0], determinants[0])
    np.testing.assert_allclose(cones.product(pair[0], quotient), step[0])


@pytest.mark.parametrize("in_c", sorted({False, interior_point.COMPILED}))
@pytest.mark.parametrize("step", ["paper", "tight"])
@pytest.mark.parametrize(
    "form",
    [Form("columns"), Form("rows"), Form("iteration"), Form("iteration", 1)],
    ids=["columns", "rows", "iteration", "iteration, then rows"],
)
def test_every_form_of_the_newton_system_reaches_the_optimum(monkeypatch, form, step, in_c):
    bags, y = sparse_bags(n_bags=20, n_features=150, sizes=(1, 45))
    socp = ms.emil_socp(ms.EMIL(ms.Ellipsoids.from_bags(bags), y), np.ones(150), step=step)
    expected = solve(socp, "clarabel").report.value
    monkeypatch.setattr(working_set, "choose_form", lambda _: form)
    monkeypatch.setattr(interior_point, "COMPILED", in_c)
    report = solve(socp, "native").report
    assert report.status == "optimal"
    assert report.value == pytest.approx(expected, rel=1e-6)


def test_the_form_follows_the_shape():
    def form(bags, y):
        return choose_form(ms.robust_svm(ms.EMIL(ms.Ellipsoids.from_bags(bags), y)).hinges).by

    assert form(*random_bags(n_features=4)) == "columns"
    assert form(*random_bags(n_features=400)) == "rows"
    assert form(*sparse_bags(n_bags=600, n_features=66_000)) == "iteration"


@pytest.mark.parametrize("seed", range(8))
def test_a_misleading_guess_cannot_change_the_answer(seed):
    socp = ms.emil_socp(random_model(seed, n_bags=80), np.ones(4), step="tight")
    guess = ms.Hyperplane(3 * np.random.default_rng(seed).normal(size=4), 0.0)
    report = Native().solve(socp, Hints(near=guess, previous=solve(socp))).report
    assert report.status == "optimal"
    assert report.value == pytest.approx(solve(socp, "clarabel").report.value, rel=1e-6)


def test_a_large_problem_is_finished_on_a_working_set():
    model = random_model(n_bags=1500, n_features=60, sizes=(15, 25), shift=12.0)
    outcome = solve(ms.emil_socp(model, np.eye(60)[0], step="tight"))
    assert outcome.report.status == "optimal"
    assert np.mean(outcome.solution.a == 0) > 0.5


def test_constant_and_unused_columns_get_a_weight_of_zero():
    bags, y = random_bags()
    padded = [np.column_stack([bag, np.full(len(bag), 0.1), np.zeros(len(bag))]) for bag in bags]
    solution = solve(ms.robust_svm(ms.EMIL(ms.Ellipsoids.from_bags(padded, kappa=0.1), y))).solution
    assert solution.w[:4].all()
    assert solution.w[4:].tolist() == [0, 0]


def test_limits_give_the_best_point_with_that_status():
    socp = ms.emil_socp(random_model(), np.ones(4))
    optimum = solve(socp).report.value
    limits = {"iteration limit": Native(max_iter=2), "time limit": Native(time_limit=1e-9)}
    for status, backend in limits.items():
        report = backend.solve(socp).report
        assert report.status == status
        assert report.bound < optimum < report.value


def test_a_loose_solve_takes_half_of_the_gain_and_says_so():
    socp = ms.emil_socp(random_model(), np.ones(4), step="tight")
    exact, loose = solve(socp).report, Native().solve(socp, Hints(to_beat=20.0)).report
    assert loose.status == "sufficient"
    assert loose.iterations < exact.iterations
    assert 20 - loose.value >= (20 - exact.value) / 2


def test_a_system_that_would_not_fit_is_refused_unless_it_is_sparse(monkeypatch):
    bags, y = random_bags(n_bags=100, n_features=200)
    dense, thin = (
        ms.robust_svm(ms.EMIL(ms.Ellipsoids.from_bags(X, kappa=0.1), y))
        for X in (bags, [sparse.csr_array(bag) for bag in bags])
    )
    expected = solve(dense).report.value
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.001")
    with pytest.raises(MemoryLimitError, match=r"would need about .* MB.*lbfgs"):
        solve(dense)
    assert solve(thin).report.value == pytest.approx(expected, rel=1e-6)
