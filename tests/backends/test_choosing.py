import pickle

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.backends import ECOS, SCS, Clarabel, CvxpySolver, Native, Outcome, general, registry
from mil_socp.exceptions import InputError, MissingDependencyError
from tests.support import CONE_SOLVERS, random_bags, random_model

needs_ecos = pytest.mark.skipif("ecos" not in CONE_SOLVERS, reason="ECOS is not installed")


def run(solver, pooling="ellipsoid"):
    return ms.EMILClassifier(solver=solver, pooling=pooling).fit(*random_bags())


def test_the_list_has_cone_solvers_unless_asked_for_more():
    assert ms.available_solvers()[:2] == ["native", "clarabel"]
    assert {"libsvm", "osqp"} <= set(ms.available_solvers(cones=False)) - set(
        ms.available_solvers()
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: run(SCS(eps_abss=1)), "scs refused the options.*eps_abss.*tol, max_iter"),
        (lambda: run(CvxpySolver("osqp", rhoo=1), "mean"), "osqp refused the options.*rhoo"),
        (lambda: Clarabel(max_iters=1), "Did you mean 'max_iter'"),
        (lambda: Native(toll=1), "'tol', 'max_iter', 'time_limit'"),
        (lambda: Native(tol=-1), "tol must be"),
        (lambda: CvxpySolver("cvxopt", time_limit=1), "no time_limit"),
        (lambda: ms.CCCP(solver="clarable"), "'native'.*Did you mean 'clarabel'"),
        (lambda: run("OSQP"), "osqp .* second-order cone.*clarabel"),
        (lambda: run("libsvm"), "libsvm .*clarabel"),
        (lambda: ms.CCCP(solver=SCS), r"such as SCS\(\)"),
    ],
)
def test_a_bad_choice_is_refused_up_front(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_missing_solver_gets_its_install_line(monkeypatch):
    monkeypatch.setattr(general, "installed_solvers", lambda: ["clarabel", "scs"])
    assert "ecos" not in ms.available_solvers()
    for name, package in [("ecos", "ecos"), ("GUROBI", "gurobipy")]:
        with pytest.raises(MissingDependencyError, match=f"pip install {package}"):
            ms.CCCP(solver=name)


@pytest.mark.parametrize("kind", [Native, Clarabel, SCS, pytest.param(ECOS, marks=needs_ecos)])
def test_one_vocabulary_reaches_every_solver(kind):
    socp = ms.emil_socp(random_model(), np.ones(4))
    assert kind(max_iter=5).solve(socp).report.status == "iteration limit"
    rough, fine = (kind(tol=tol).solve(socp).report for tol in (1e-2, 1e-9))
    assert rough.iterations < fine.iterations
    assert fine.status == "optimal"
    assert pickle.loads(pickle.dumps(kind(tol=0.5))) == kind(**kind(tol=0.5).settings()) != kind()


def test_a_backend_of_ones_own_is_one_class_and_one_registration(monkeypatch):
    class Mine:
        name = "mine"

        def solve(self, subproblem, hints=None):
            subproblem.problem.solve("CLARABEL")
            return Outcome.certified(subproblem, subproblem.decode(), solver=self.name)

    monkeypatch.setattr(registry, "_BACKENDS", dict(registry._BACKENDS))
    ms.backends.register_backend("mine", Mine)
    assert "mine" in ms.available_solvers()
    mine, theirs = (ms.EMILClassifier(solver=s).fit(*random_bags()) for s in ("mine", "clarabel"))
    assert {entry.report.solver for entry in mine.result_[0].history} == {"mine"}
    assert mine.objective_ == pytest.approx(theirs.objective_, rel=1e-5)
