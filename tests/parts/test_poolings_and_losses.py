from itertools import pairwise, product

import clarabel
import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.models.ellipsoids import bag_score
from mil_socp.models.losses import Entrywise, as_loss
from tests.parts_support import LOSSES, POOLINGS, brute_force, simulated, top

BAGS, Y, TARGETS, WEIGHTS = simulated()
W = np.array([0.8, -0.5, 0.1, 0.2])
every_pair = pytest.mark.parametrize(("pooling", "loss"), list(product(POOLINGS, LOSSES)))


def model_of(pooling, loss="hinge", bags=BAGS):
    y = TARGETS if loss in ("squared", "epsilon") else Y
    return ms.EMIL(bag_score(bags, POOLINGS[pooling][0]), y, lam=0.7, weights=WEIGHTS, loss=loss)


def slow_objective(model, pooling, loss, w, b):
    return brute_force(BAGS, model.y, WEIGHTS, POOLINGS[pooling][1], LOSSES[loss], 0.7, w, b)


@every_pair
def test_the_objective_and_its_gradient_equal_brute_force(pooling, loss):
    for bags in (BAGS, [sparse.csr_array(bag) for bag in BAGS]):
        model = model_of(pooling, loss, bags)
        assert model.objective(W, 0.3) == pytest.approx(
            slow_objective(model, pooling, loss, W, 0.3)
        )
        slope, move = model.smoothed(W, 0.3, 0.1), 1e-6 * np.array([1.0, 2, -1, 3])
        ahead, behind = (model.smoothed(W + s * move, 0.3 + s * 1e-6, 0.1).value for s in (1, -1))
        assert (ahead - behind) / 2 == pytest.approx(slope.w @ move + slope.b * 1e-6, rel=1e-5)


@every_pair
def test_a_step_touches_the_objective_and_lies_above_it(pooling, loss):
    model, rng = model_of(pooling, loss), np.random.default_rng(1)
    for step in ("tight", "paper") if loss == "hinge" else ("tight",):
        hinges = ms.emil_socp(model, W, step=step).hinges
        assert hinges.value(W, 0.3) == pytest.approx(model.objective(W, 0.3))
        for w in rng.normal(size=(10, 4)):
            assert hinges.value(w, -0.2) >= model.objective(w, -0.2) - 1e-9


@every_pair
def test_backends_agree_on_a_step_and_certify_it(pooling, loss):
    step = ms.emil_socp(model_of(pooling, loss), W, step="tight", form="quadratic")
    optimum = step.problem.solve(solver="CLARABEL") + step.offset
    assert step.residuals().gap < 1e-5
    for solver in {"native", "clarabel", "ecos", "scs"} & set(ms.available_solvers()):
        outcome = ms.backends.solve(step, solver)
        assert outcome.report.value == pytest.approx(optimum, rel=1e-5), solver
        assert optimum * (1 - 1e-4) <= outcome.report.bound <= optimum * (1 + 1e-7), solver
        assert step.residuals(outcome).dual < 1e-3


@every_pair
def test_cccp_never_rises_and_lbfgs_ends_near_it(pooling, loss):
    model = model_of(pooling, loss)
    cccp, lbfgs = ms.CCCP().run(model), ms.LBFGS().run(model)
    assert cccp.status == ("optimal" if pooling == "mean" else "converged")
    assert all(b.objective <= a.objective for a, b in pairwise(cccp.history))
    for result in (cccp, lbfgs):
        w, b = result.solution.w, result.solution.b
        assert result.objective == pytest.approx(slow_objective(model, pooling, loss, w, b))
    assert lbfgs.objective == pytest.approx(cccp.objective, rel=0.03)
    rebuilt = cccp.subproblem(model, -1)
    assert ms.backends.solve(rebuilt).report.value == pytest.approx(cccp.objective, rel=1e-3)


@pytest.mark.parametrize("pooling", ["max", "top 2.5", "soft-max"])
def test_the_papers_step_and_sparse_bags_reach_the_same_optimum(pooling):
    dense, thin = model_of(pooling), model_of(pooling, bags=[sparse.csr_array(b) for b in BAGS])
    for step in ("paper", "tight"):
        problem = ms.emil_socp(dense, W, step=step)
        optimum = problem.problem.solve(solver="CLARABEL") + problem.offset
        found = ms.backends.solve(ms.emil_socp(thin, W, step=step)).report
        assert (found.value, found.status) == (pytest.approx(optimum, rel=1e-6), "optimal")


@pytest.mark.parametrize(("pooling", "loss"), [("soft-max", "logistic"), ("top 2.5", "squared")])
def test_a_step_is_summarised_and_exported(pooling, loss, tmp_path):
    step = ms.emil_socp(model_of(pooling, loss), W, step="tight", form="quadratic")
    optimum = ms.backends.solve(step, "clarabel").report.value
    assert ("exponential" in step.summary().cones) == (pooling == "soft-max")
    assert "pool(X_i w)" in step.formulation().text
    step.write(tmp_path / "step.json")
    solved = clarabel.load_from_file(str(tmp_path / "step.json")).solve()
    assert solved.obj_val == pytest.approx(optimum, rel=1e-6)
    step.write(tmp_path / "step.cbf")
    assert solve_cbf(tmp_path / "step.cbf") == pytest.approx(optimum, rel=1e-5)


def solve_cbf(path):
    """Read the file by the format's own definition, in which EXP is x₁ ≥ x₂ exp(x₃/x₂)."""
    parts = [part.splitlines() for part in path.read_text().split("\n\n")[1:]]
    sections = {part[0]: [line.split() for line in part[1:]] for part in parts}
    width, height = int(sections["VAR"][0][0]), int(sections["CON"][0][0])
    c, A, b = np.zeros(width), np.zeros((height, width)), np.zeros(height)
    for array, name in ((c, "OBJACOORD"), (A, "ACOORD"), (b, "BCOORD")):
        for *index, value in sections[name][1:]:
            array[tuple(map(int, index))] = float(value)
    x, constraints, start = cp.Variable(width), [], 0
    cones = {
        "L=": lambda s: s == 0,
        "L+": lambda s: s >= 0,
        "Q": lambda s: cp.SOC(s[0], s[1:]),
        "EXP": lambda s: cp.ExpCone(s[2], s[1], s[0]),
    }
    for kind, size in sections["CON"][1:]:
        rows = slice(start, start := start + int(size))
        constraints.append(cones[kind](A[rows] @ x + b[rows]))
    return cp.Problem(cp.Minimize(c @ x), constraints).solve(solver="CLARABEL")


@pytest.mark.parametrize("k", [1, 2.5, 12, 13.25, 100])
def test_top_k_by_passes_and_by_sorting(k):
    rng = np.random.default_rng(0)
    bags = [rng.integers(0, 9, size=(size, 1)).astype(float) for size in (1, 2, 13, 14, 40)]
    pooled = ms.PooledBags(bags, ms.TopK(k))
    np.testing.assert_allclose(pooled.scores([1.0], 0), [top(bag[:, 0], k) for bag in bags])
    stacked = pooled.pooling(pooled.bags.rows[:, 0], pooled.bags.offsets)[1]
    for bag, shares in zip(bags, pooled.bags.split(stacked), strict=True):
        assert shares.sum() == pytest.approx(1)
        assert shares @ bag[:, 0] == pytest.approx(top(bag[:, 0], k))


def test_the_ellipsoid_from_instances_is_the_ellipsoid():
    pooled, shapes = ms.PooledBags(BAGS, "ellipsoid"), ms.Ellipsoids.from_bags(BAGS)
    np.testing.assert_allclose(pooled.scores(W, 1.0), shapes.scores(W, 1.0))
    np.testing.assert_allclose(pooled.witnesses(W), shapes.witnesses(W))
    fits = [ms.CCCP().run(ms.EMIL(score, Y)).objective for score in (pooled, shapes)]
    assert fits[0] == pytest.approx(fits[1], rel=1e-3)


@pytest.mark.parametrize("name", LOSSES)
def test_the_best_bias_beats_a_grid(name):
    loss, scores = as_loss(name, regression=None), 40 + 3 * TARGETS[::-1]
    y = TARGETS if loss.regression else Y

    def total(b):
        return WEIGHTS @ [LOSSES[name](f + b, target) for f, target in zip(scores, y, strict=True)]

    found = Entrywise(loss, y, WEIGHTS).best_bias(scores)
    assert total(found) <= min(map(total, np.linspace(-60, -20, 401))) + 1e-9


@pytest.mark.parametrize("pooling", POOLINGS)
def test_composite_with_no_sparsity_is_plain_emil(pooling):
    score, flat = bag_score(BAGS, POOLINGS[pooling][0]), ms.Hierarchy(p=0, q=0, kernels=4)
    plain = ms.CCCP(tol=1e-7).run(ms.EMIL(score, Y, loss="logistic"))
    composite = ms.CompositeCCCP(tol=1e-7).run(ms.CompositeEMIL(score, Y, flat, loss="logistic"))
    assert composite.objective == pytest.approx(plain.objective, rel=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ms.TopK(0.5), "1 or more"),
        (lambda: ms.TopK(np.nan), "k must be a finite number"),
        (lambda: ms.SoftMax(0), "above zero.*pooling='max'"),
        (lambda: ms.PooledBags(BAGS, "maximum"), "Did you mean 'max'"),
        (lambda: ms.PooledBags(BAGS, "softmax"), r"SoftMax\(0.5\)"),
        (lambda: ms.PooledBags(BAGS, ms.TopK), "must be one of"),
        (lambda: bag_score(BAGS, ms.TopK(2), kappa=2.0), "kappa sizes the ellipsoid"),
        (lambda: ms.EMIL(ms.PooledBags(BAGS, "max"), Y, loss="log"), "loss must be one of"),
        (lambda: ms.CCCP(step="paper").run(model_of("max", "logistic")), "step='tight'"),
        (lambda: ms.robust_svm(model_of("max")), "Ellipsoids and the hinge"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_best_bias_is_found_among_huge_scores():
    loss, scores = as_loss("logistic"), np.array([1e24, 3.0, -1e18, 1e24])
    assert np.isfinite(Entrywise(loss, Y[:4], np.ones(4)).best_bias(scores))


@pytest.mark.parametrize("loop", [ms.CCCP(), ms.LBFGS()])
@pytest.mark.parametrize("lam", [1e-3, 1.0, 1e3])
def test_targets_that_all_lie_within_epsilon_cost_nothing(loop, lam):
    model = ms.EMIL(ms.PooledBags(BAGS, "max"), 1e-3 * TARGETS, lam=lam, loss="epsilon")
    assert loop.run(model).objective == pytest.approx(0, abs=1e-9)
