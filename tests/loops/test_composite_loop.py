import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import mil_socp as ms
from mil_socp.backends.registry import solve
from mil_socp.exceptions import InputError
from tests.support import CONE_SOLVERS, brute_force_scores, objectives, random_bags, random_model

BAGS, Y = random_bags(n_bags=40, n_features=12)
GROUPS = np.repeat(np.arange(4), 3)
OVERLAPPING = {"a": range(5), "b": range(3, 9), "c": range(7, 12)}


def model_of(p, q, groups=GROUPS, lam=2.0, bags=BAGS):
    return ms.CompositeEMIL(
        ms.Ellipsoids.from_bags(bags), Y, ms.Hierarchy(groups, p=p, q=q), lam=lam
    )


def test_the_objective_is_the_formula():
    w, b = np.random.default_rng(0).normal(size=12), 0.3
    loss = np.maximum(1 - Y * brute_force_scores(BAGS, w, b), 0).sum()
    norm = (np.abs(w).reshape(4, 3).sum(axis=1) ** (2 / 3)).sum() ** 1.5
    assert model_of(1, 1).objective(w, b) == pytest.approx(loss + norm**2)


@pytest.mark.parametrize("groups", [GROUPS, OVERLAPPING])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.5, 0.5), (0, 1), (0.2, 0.3), (2, 0), (0.5, 1.5)])
def test_the_objective_never_rises_and_each_round_can_be_rebuilt(p, q, groups):
    model = model_of(p, q, groups)
    result = ms.CompositeCCCP().run(model)
    assert result.converged
    assert result.rounds > 2
    assert (np.diff(objectives(result)) <= 0).all()
    for entry in result.history:
        step, plane = result.subproblem(model, entry.index), entry.solution
        assert model.objective(plane.w, plane.b, plane.split) == entry.objective
        scaled = step.forward(plane)
        assert step.hinges.value(scaled.w, scaled.b) == pytest.approx(entry.report.value)
        assert entry.index == 0 or entry.objective <= entry.report.value * (1 + 1e-9)


@pytest.mark.parametrize("step", ["paper", "tight"])
def test_a_step_touches_the_objective_and_is_a_cvxpy_problem(step):
    model = model_of(1, 1)
    plane = model.plane(np.random.default_rng(1).normal(size=12) * (GROUPS != 2), 0.1)
    socp = ms.composite_socp(model, plane.w, plane.sigma, step=step)
    here = socp.forward(plane)
    assert socp.columns.tolist() == np.flatnonzero(GROUPS != 2).tolist()
    assert socp.hinges.value(here.w, here.b) == pytest.approx(model.objective(plane.w, plane.b))
    value = socp.problem.solve(solver="CLARABEL") + socp.offset
    assert value == pytest.approx(solve(socp).report.value, rel=1e-5)
    found = socp.restore(socp.decode())
    assert model.objective(found.w, found.b) <= value * (1 + 1e-6)
    assert "sqrt(σ)" in str(socp.summary())


def test_overlapping_groups_with_negative_ellipsoids_match_cvxpy():
    bags = [bag[:1] if label > 0 else bag for bag, label in zip(BAGS, Y, strict=True)]
    result = ms.CompositeCCCP().run(model_of(1, 0, OVERLAPPING, bags=bags))
    parts = [cp.Variable(len(columns)) for columns in OVERLAPPING.values()]
    w = sum(np.eye(12)[:, list(c)] @ v for c, v in zip(OVERLAPPING.values(), parts, strict=True))
    b, loss = cp.Variable(), 0
    for bag, label in zip(bags, Y, strict=True):
        mean = bag.mean(axis=0)
        radius = cp.norm((bag - mean) @ w) / np.sqrt(len(bag) - 1) if len(bag) > 1 else 0
        loss += cp.pos(1 - label * (mean @ w + b) + radius)
    best = cp.Problem(cp.Minimize(loss + cp.square(sum(map(cp.norm, parts))))).solve("CLARABEL")
    assert result.objective == pytest.approx(best, rel=1e-4)
    assert result.objective * (1 - result.gap) <= best * (1 + 1e-6)


@pytest.mark.parametrize(("p", "q"), [(0, 1), (0.5, 0.5), (0.2, 0.3)])
def test_a_convex_run_revives_what_its_start_left_out(p, q):
    model = model_of(p, q, bags=[bag[:1] for bag in BAGS])
    result = ms.CompositeCCCP().run(model, (0.1 * np.eye(12)[-1], 0.0))
    assert result.objective == pytest.approx(ms.CompositeCCCP().run(model).objective, rel=1e-4)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.5, 0.5)])
def test_it_ends_as_low_as_the_plain_alternation(p, q):
    model = model_of(p, q)
    plane = ms.CompositeCCCP().initial(model)
    for _ in range(40):
        step = ms.composite_socp(model, plane.w, plane.sigma, step="tight", form="quadratic")
        found = step.restore(solve(step).solution)
        plane = model.plane(found.w, found.b)
    assert ms.CompositeCCCP().run(model).objective <= 1.001 * model.objective(plane.w, plane.b)


@pytest.mark.parametrize("solver", CONE_SOLVERS)
def test_every_backend_drops_the_same_groups(solver):
    model = model_of(1, 1)
    result, native = (ms.CompositeCCCP(solver=name).run(model) for name in (solver, "native"))
    assert {entry.report.solver for entry in result.history} == {solver}
    assert result.objective == pytest.approx(native.objective, rel=1e-3)
    assert np.flatnonzero(result.solution.w).tolist() == np.flatnonzero(native.solution.w).tolist()
    assert not result.solution.w[3:].any()


def test_it_leaves_the_origin_where_classes_differ_in_spread_alone():
    data = ms.datasets.make_spread_bags(30, random_state=0)
    model = ms.CompositeEMIL(ms.Ellipsoids.from_bags(data.bags), data.y)
    plane = ms.CompositeCCCP().run(model).solution
    assert np.mean(np.sign(model.scores(plane.w, plane.b)) == data.y) > 0.9


@pytest.mark.parametrize(("p", "q"), [(0.2, 0.3), (0, 0.8)])
def test_lbfgs_runs_a_smooth_mixed_norm(p, q):
    model = model_of(p, q, bags=[bag[:1] for bag in BAGS])
    result = ms.LBFGS().run(model)
    assert result.objective == pytest.approx(ms.CCCP().run(model).objective, rel=2e-3)
    assert result.solution.sigma.all()


def test_constraints_hold_while_other_groups_are_dropped():
    X, hierarchy = np.array([bag[0] for bag in BAGS]), ms.Hierarchy(GROUPS, p=1, q=0)

    def limits(w, b):
        return [w >= 0, w[10] >= 0.05]

    points = ms.Ellipsoids.from_bags(X[:, None])
    model = ms.CompositeEMIL(points, Y, hierarchy, lam=20, constraints=limits)
    result, w, b = ms.CCCP(tol=1e-6).run(model), cp.Variable(12), cp.Variable()
    norm = sum(cp.norm(w[3 * group : 3 * group + 3]) for group in range(4))
    loss = cp.sum(cp.pos(1 - cp.multiply(Y, X @ w + b)))
    best = cp.Problem(cp.Minimize(loss + 10 * norm**2), limits(w, b)).solve("CLARABEL")
    assert result.objective == pytest.approx(best, rel=1e-4)
    assert result.solution.w[10] == pytest.approx(0.05, abs=1e-5)
    assert not result.solution.sigma.all()


def test_limits_restarts_and_callbacks():
    model, seen = model_of(1, 1), []
    for limit, status in (({"max_iter": 1}, "iteration limit"), ({"time_limit": 0}, "time limit")):
        with pytest.warns(ConvergenceWarning, match=status):
            assert ms.CompositeCCCP(**limit).run(model).status == status
    loop = ms.CompositeCCCP(restarts=2, random_state=0)
    result = pickle.loads(pickle.dumps(replace(loop, callback=seen.append).run(model)))
    assert {entry.restart for entry in seen} == {0, 1, 2}
    assert seen[1].subproblem.hinges.n_features == 12
    assert result.objective <= ms.CompositeCCCP().run(model).objective
    table = ms.compare(model, {"tight": ms.CompositeCCCP(), "paper": replace(loop, step="paper")})
    assert table["paper"].objective < result.history[0].objective


def test_bad_input_is_named():
    ellipsoids = ms.Ellipsoids.from_bags(BAGS)
    with pytest.raises(InputError, match="takes a CompositeEMIL model, not EMIL"):
        ms.composite_socp(random_model(), np.ones(12), np.ones(12))
    with pytest.raises(InputError, match=r"mixed norm with p \+ q ≥ 1.*CCCP"):
        ms.LBFGS().run(model_of(1, 0))
    with pytest.raises(InputError, match="column 3 is in no group"):
        ms.CompositeEMIL(ellipsoids, Y, ms.Hierarchy([0, 0, 1]))
    with pytest.raises(InputError, match="no number left out"):
        ms.CompositeEMIL(ellipsoids, Y, blocks=2 * GROUPS)
    with pytest.raises(InputError, match="each of the 12 columns"):
        ms.CompositeEMIL(ellipsoids, Y, blocks=[0, 1])
    with pytest.raises(InputError, match="Every sigma is zero"):
        ms.composite_socp(model_of(1, 1), np.ones(12), np.zeros(12))
