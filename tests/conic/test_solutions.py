import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.svm import SVC

import mil_socp as ms
from mil_socp.exceptions import InputError, ScalingWarning
from tests.support import CONE_SOLVERS, random_bags, random_model


def largest(residuals):
    return max(residuals.primal, residuals.dual, residuals.gap)


def test_a_solved_problem_has_small_residuals(subproblem):
    value = subproblem.problem.solve(solver="CLARABEL") + subproblem.offset
    residuals = subproblem.residuals()
    assert largest(residuals) < 1e-5
    assert residuals.value == pytest.approx(value, rel=1e-7)
    assert json.loads(json.dumps(residuals.to_dict()))["gap"] == residuals.gap


@pytest.mark.parametrize("solver", CONE_SOLVERS)
@pytest.mark.parametrize(
    "subproblem", ["eq22", "quadratic", "tight", "svm", "dual svm", "mixed norm"], indirect=True
)
def test_every_backends_solution_has_small_residuals(subproblem, solver):
    outcome = ms.backends.solve(subproblem, solver)
    residuals = subproblem.residuals(outcome.solution)
    assert largest(residuals) < 1e-3
    assert residuals.value == pytest.approx(outcome.report.value, rel=1e-9)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_a_solver_that_was_cut_off_shows(subproblem):
    subproblem.problem.solve(solver="CLARABEL", max_iter=2)
    assert largest(subproblem.residuals()) > 1e-2


def test_the_primal_residual_is_cvxpys_violation_and_names_the_bag():
    svm = ms.centre_svm(random_model())
    svm.problem.solve(solver="CLARABEL")
    xi = svm.problem.var_dict["xi"]
    bag = int(xi.value.argmax())
    xi.value = xi.value * (np.arange(24) != bag)
    residuals = svm.residuals()
    assert residuals.primal == pytest.approx(np.max(svm.problem.constraints[0].violation()))
    assert residuals.worst_primal == f"margin of bag {bag}" and f"bag {bag}" in str(residuals)


@pytest.mark.parametrize("subproblem", ["eq22", "quadratic"], indirect=True)
def test_a_wrong_weight_shows_in_the_dual_residual(subproblem):
    solution = ms.backends.solve(subproblem).solution
    residuals = subproblem.residuals(replace(solution, w=solution.w + np.eye(4)[2] / 4))
    assert residuals.dual == pytest.approx(0.25, abs=1e-4)  # λ times the change
    assert residuals.worst_dual == "w[2]"


@pytest.mark.parametrize("subproblem", ["svm", "mixed norm"], indirect=True)
def test_a_wrong_alpha_shows_in_the_dual_residual(subproblem):
    solution = ms.backends.solve(subproblem).solution
    capped = int(solution.alpha.argmax())
    wrong = replace(solution, alpha=solution.alpha + 2 * (np.arange(30) == capped))
    assert subproblem.residuals(wrong).dual == pytest.approx(2, abs=1e-5)


@pytest.mark.parametrize("solver", CONE_SOLVERS)
def test_the_support_of_the_centres_is_libsvms(solver):
    model = random_model(n_bags=40)
    reference = SVC(kernel="linear", C=1, tol=1e-9).fit(model.score.centres, model.y)
    svm = ms.centre_svm(model)
    duals = svm.duals(ms.backends.solve(svm, solver))
    assert duals.support.tolist() == sorted(reference.support_)
    assert duals.values[reference.support_] == pytest.approx(abs(reference.dual_coef_[0]), abs=1e-3)


def test_a_solved_problem_and_a_backend_give_the_same_duals(subproblem):
    subproblem.problem.solve(solver="CLARABEL")
    own, other = subproblem.duals(), subproblem.duals(ms.backends.solve(subproblem))
    assert own.values == pytest.approx(other.values, abs=1e-2)
    assert own.to_frame()["support"].sum() == len(own.support) > 0
    assert json.loads(json.dumps(own.to_dict()))["unit"] == subproblem.unit


def test_names_stay_text(eq22):
    names = [rf"[<b>{i}</b> & $x_1$ \input{{a}} 5%" for i in range(24)]
    duals = eq22.duals(ms.backends.solve(eq22), names=names)
    first = duals.support[0]
    assert names[first] in str(duals)
    assert "<b>" not in duals._repr_html_()
    assert f"&lt;b&gt;{first}&lt;/b&gt; &amp;" in duals._repr_html_()
    assert r"\& \$x\_1\$ \textbackslash{}input\{a\} 5\%" in duals.to_latex()
    assert "\n[" not in duals.to_latex()
    eq22.title = "<script>"
    assert "<script>" not in eq22._repr_html_()


def test_the_formulation_has_every_line(subproblem):
    formulation = subproblem.formulation()
    for line in subproblem.formulation_lines():
        assert line.text in str(formulation) and line.latex in formulation.latex
    assert formulation.text.startswith("minimise")
    assert formulation.latex.count("{") == formulation.latex.count("}")


def test_a_solution_that_does_not_suit_is_refused(eq22):
    foreign = ms.backends.solve(ms.centre_svm(random_model(n_bags=10)))
    for inspect in (eq22.residuals, eq22.duals):
        with pytest.raises(InputError, match="not solved yet"):
            inspect()
        with pytest.raises(InputError, match="keeps no dual values"):
            inspect(ms.Hyperplane(np.ones(4), 0.0))
        for wrong in (foreign, "clarabel"):
            with pytest.raises(InputError, match="is not a solution of"):
                inspect(wrong)
    with pytest.raises(InputError, match="24 bags, but 2 names"):
        eq22.duals(ms.backends.solve(eq22), names=["a", "b"])


def test_sound_scaling_gives_the_range_and_no_warning(subproblem):
    with warnings.catch_warnings(action="error", category=ScalingWarning):
        measured = subproblem.coefficient_range()
    entries = abs(subproblem.standard_form().A.toarray())
    span = measured.to_dict()["spans"]["A"]
    assert span == {"smallest": entries[entries > 0].min(), "largest": entries.max()}


@pytest.mark.parametrize(
    ("scale", "lam", "message"),
    [([1, 1, 1e9, 1], 1.0, r"coefficients of w\[2\] reach"), (1, 1e-9, "Raise λ")],
)
@pytest.mark.parametrize("form", ["epigraph", "quadratic"])
def test_bad_scaling_warns_with_the_cause(scale, lam, message, form):
    bags, y = random_bags()
    model = ms.EMIL(ms.Ellipsoids.from_bags([bag * scale for bag in bags]), y, lam=lam)
    with pytest.warns(ScalingWarning, match=message):
        measured = ms.emil_socp(model, np.ones(4), form=form).coefficient_range()
    assert measured.warning in str(measured)
