"""A run says "converged" only where it has grounds to."""

import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import mil_socp as ms
from mil_socp.backends import Native, SolveStatus
from mil_socp.models.instance_svms import MISVM
from mil_socp.models.losses import Epsilon
from tests.support import real_bags

RARE = np.random.default_rng(20).normal(size=(120, 50, 6))
RARE[:15, :, 0] += 0.15
RARE[:15, :2, 1] += 3
RARE_Y = np.where(np.arange(120) < 15, 1, -1)
X = np.random.default_rng(0).normal(size=(40, 5, 3))
Y = np.arange(40) % 2 * 2 - 1
X[Y > 0, 0, 0] += 5


@pytest.mark.parametrize("loop", [ms.CCCP(), ms.CCCP(step="paper", max_iter=2000), ms.LBFGS()])
def test_rare_positives_do_not_stay_at_zero(loop):
    model = ms.EMIL(ms.Ellipsoids.from_bags(RARE), RARE_Y, lam=0.1)
    result = loop.run(model)
    assert model.constant_objective == 30
    assert result.objective <= 28.8 + 0.1 * (getattr(loop, "step", "") == "paper")
    if isinstance(loop, ms.CCCP):
        assert all(b.objective <= a.objective for a, b in pairwise(result.history))
        rebuilt = ms.backends.solve(result.subproblem(model, -1))
        assert rebuilt.report.value == pytest.approx(result.objective, rel=1e-3)


def test_nor_do_they_under_a_mixed_norm():
    model = ms.CompositeEMIL(ms.Ellipsoids.from_bags(RARE), RARE_Y, lam=0.1)
    assert ms.CompositeCCCP().run(model).objective < 0.99 * model.constant_objective


def test_mi_svm_leaves_zero_on_raw_mutagenesis(data_dir):
    bags, y = real_bags(data_dir, "mutagenesis1", standardise=False)
    assert ms.CCCP().run(MISVM(bags, y)).objective <= 160


@pytest.mark.parametrize("size", [1e6, 1e12])
@pytest.mark.parametrize("pooling", ["ellipsoid", "max", ms.SoftMax(0.5)])
@pytest.mark.parametrize(
    "loop", [ms.CCCP(warn=False), ms.CCCP(solver="clarabel", warn=False), ms.LBFGS(warn=False)]
)
def test_one_huge_cell_gives_the_right_fit_or_says_why_not(loop, pooling, size):
    huge = X.copy()
    huge[1, 1, 0] = size
    model = ms.EMIL(ms.PooledBags(huge, pooling), Y)
    clean = ms.CCCP().run(ms.EMIL(ms.PooledBags(X, pooling), Y)).solution
    try:
        result = loop.run(model)
    except ms.exceptions.SolverError as error:
        assert "scale" in str(error)
        return
    if result.converged:
        assert result.objective <= 1.02 * model.objective(clean.w, clean.b)
    else:
        assert "scale" in result.message


def test_lbfgs_names_the_huge_value_in_sparse_bags():
    huge = X.copy()
    huge[3, 1, 2] = 1e9
    model = ms.EMIL(ms.PooledBags([sparse.csr_array(bag) for bag in huge], "max"), Y)
    with pytest.warns(ConvergenceWarning, match="bag 3 .* in column 2, far out of scale"):
        assert ms.LBFGS().run(model).status == "stalled"


def test_rare_values_in_standardised_columns_are_not_out_of_scale(data_dir):
    bags, y = real_bags(data_dir, "elephant")
    assert ms.LBFGS(tol=1e-2).run(ms.EMIL(ms.Ellipsoids.from_bags(bags), y)).status == "converged"


class OpenGap:
    """Gives the right point, with multipliers that prove nothing."""

    name = "open gap"

    def solve(self, subproblem, hints=None):
        point = Native().solve(subproblem).solution
        blind = replace(point, a=0 * point.a, u=0 * point.u)
        return ms.backends.Outcome.certified(subproblem, blind, solver=self.name)


@pytest.mark.parametrize(
    "kind", [ms.EMILClassifier, ms.RobustSVMClassifier, ms.CompositeEMILClassifier]
)
def test_an_inaccurate_last_step_is_never_converged(kind):
    with pytest.warns(ConvergenceWarning, match="relative gap"):
        result = kind(solver=OpenGap()).fit(X, Y).result_[0]
    assert (result.status, result.history[-1].report.status) == ("stalled", SolveStatus.INACCURATE)


def test_a_result_rebuilds_its_subproblem_in_a_process_that_has_imported_no_builder():
    script = (
        "import mil_socp as ms; from mil_socp.builders.subproblem import Recipe;"
        "model = ms.EMIL(ms.Ellipsoids.from_bags([[[0.0]], [[1.0]]]), [-1, 1]);"
        "print(Recipe('emil_socp', {'w': [1.0]}).build(model).title)"
    )
    found = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "the paper's step" in found.stdout


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_an_open_gap_is_never_converged_in_any_units(unit):
    model = ms.EMIL(ms.Ellipsoids.from_bags(X), unit * X[:, :, 0].max(axis=1), loss="squared")
    assert ms.CCCP(solver=OpenGap(), warn=False).run(model).status == "stalled"


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("is_squared", [True, False])
def test_descent_follows_the_units_of_the_targets(unit, is_squared):
    def fit(unit):
        loss, lam = ("squared", 1) if is_squared else (Epsilon(0.1 * unit), 1 / unit)
        y, bags = unit * X[:, :, 0].max(axis=1), ms.PooledBags(X, ms.SoftMax(0.5 * unit))
        return ms.LBFGS().run(ms.EMIL(bags, y, lam=lam, loss=loss, bounds=(0, None))).solution.w

    np.testing.assert_allclose(fit(unit) / unit, fit(1), atol=1e-3)
