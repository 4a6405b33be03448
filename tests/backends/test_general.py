"""What a general solver is asked, and what it may answer."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

import mil_socp as ms
from mil_socp.backends import SCS, Clarabel, CvxpySolver, general, solve
from mil_socp.exceptions import InputError, MissingDependencyError, SolverError
from tests.support import objectives, random_bags, random_model


def start_of(**parts):
    bags, y = random_bags()
    return ms.centre_svm(ms.EMIL(ms.Ellipsoids.from_bags(bags), y, **parts))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SCS, {"eps": 1e-7}),
        (SCS, {"warm_start": False}),
        (Clarabel, {"use_quad_obj": False}),
        (Clarabel, {"canon_backend": "SCIPY", "ignore_dpp": True}),
    ],
)
def test_whatever_cvxpy_takes_for_a_solver_is_taken(kind, options):
    step = ms.emil_socp(random_model(), np.ones(4), form="quadratic")
    expected = solve(step).report.value
    assert solve(step, kind(**options)).report.value == pytest.approx(expected, rel=1e-5)


def test_eps_reaches_the_solver():
    step = ms.emil_socp(random_model(), np.ones(4))
    rough, fine = (solve(step, SCS(eps=eps)).report.iterations for eps in (1e-1, 1e-9))
    assert rough < fine


@pytest.mark.parametrize("name", ["nag", "cosmo"])
def test_a_solver_whose_name_is_not_its_package_gets_the_install_page(monkeypatch, name):
    monkeypatch.setattr(general, "installed_solvers", lambda: ["clarabel"])
    with pytest.raises(MissingDependencyError, match=r"cvxpy\.org/install") as caught:
        CvxpySolver(name)
    assert "pip install" not in str(caught.value)


def test_a_wrapper_points_to_its_solver():
    with pytest.raises(InputError, match="Choose 'ecos'"):
        ms.CCCP(solver="ecos_bb")


def test_highs_is_not_offered():
    assert "highs" not in ms.available_solvers(cones=False)


def test_a_solver_without_exponential_cones_is_refused_with_those_that_have_them():
    pytest.importorskip("cvxopt")
    with pytest.raises(InputError, match=r"cvxopt has no exponential cones.*clarabel, scs"):
        solve(start_of(loss="logistic"), "cvxopt")


@pytest.mark.parametrize("solver", ["auto", "scs"])
@pytest.mark.parametrize(
    ("cause", "parts"),
    [
        ("infeasible", {"constraints": lambda w, b: [w >= 1, cp.sum(w) <= 0]}),
        ("unbounded", {"penalty": lambda w, b: -100 * b}),
    ],
)
def test_a_problem_with_no_optimum_says_why(solver, cause, parts):
    with pytest.raises(InputError, match=cause) as caught:
        solve(start_of(**parts), solver)
    assert caught.value.cause == cause


def test_own_terms_go_to_clarabel_which_reports_residuals_and_never_to_native():
    start = start_of(constraints=lambda w, b: [w >= 0])
    report = solve(start).report
    assert (report.solver, report.status) == ("clarabel", "optimal")
    assert max(report.primal_residual, report.dual_residual) < 1e-6
    with pytest.raises(InputError, match=r"cannot take constraints.*'clarabel'"):
        solve(start, "native")


def test_an_inaccurate_solve_is_silent_and_leaves_the_warning_filters_alone(monkeypatch):
    step = ms.emil_socp(random_model(), np.ones(4))
    solve(step, "scs")
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.delattr(warnings, "filterwarnings")
        report = solve(step, SCS(max_iter=5)).report
    assert report.status == "iteration limit"


def test_a_breakdown_at_the_default_tolerance_gets_one_looser_try(monkeypatch):
    step, asked = ms.emil_socp(random_model(), np.ones(4)), []
    run = general.Compiled.run

    def fails_when_tight(compiled, **how):
        asked.append(compiled._options["tol_feas"])
        if asked[-1] < 1e-7:
            raise cp.SolverError("NumericalError")
        return run(compiled, **how)

    monkeypatch.setattr(general.Compiled, "run", fails_when_tight)
    assert solve(step, Clarabel()).report.gap < 1e-5
    with pytest.raises(SolverError, match=r"NumericalError.*scale"):
        solve(step, Clarabel(tol=1e-9))
    assert asked == [1e-8, 1e-6, 1e-9]


def test_auto_goes_on_to_another_solver_and_says_so(monkeypatch):
    start = start_of(constraints=lambda w, b: [w >= 0])
    expected = solve(start).report.value
    monkeypatch.setattr(Clarabel, "read_status", lambda self, raw: ("NumericalError", None))
    report = solve(start).report
    assert report.solver in ("ecos", "scs") and "after clarabel" in report.native_status
    assert report.value == pytest.approx(expected, rel=1e-5)
    with pytest.raises(SolverError, match="clarabel failed"):
        solve(start, "clarabel")


def test_auto_fits_a_soft_maximum_of_many_instances_under_constraints():
    bags = np.random.default_rng(0).normal(size=(60, 100, 10))
    bags[1::2, 0, :2] += 4
    fit = ms.EMILClassifier(pooling=ms.SoftMax(0.5), constraints=lambda w, b: [w >= 0], tol=1e-2)
    assert fit.fit(bags, np.arange(60) % 2).result_[0].converged
    assert fit.score(bags, np.arange(60) % 2) > 0.9 and fit.coef_.min() > -1e-6


def test_loops_that_differ_only_in_their_solver_follow_one_path():
    model = random_model(n_bags=40, n_features=12, lam=0.3)
    loops = {name: ms.CCCP(solver=name) for name in ("native", "clarabel")}
    native, clarabel = map(objectives, ms.compare(model, loops).values())
    np.testing.assert_allclose(native, clarabel, rtol=1e-4)
    alone = ms.compare(model, [ms.CCCP(), ms.LBFGS()])["cccp"]
    assert "sufficient" in {entry.report.status for entry in alone.history[1:]}
