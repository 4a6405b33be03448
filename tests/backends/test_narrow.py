from copy import copy

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.backends import Native, solve
from mil_socp.backends.native.hinge import by_columns
from mil_socp.backends.native.hinge.by_columns import ByColumns
from mil_socp.backends.native.hinge.choice import choose_system
from mil_socp.backends.native.hinge.interior_point import InteriorPoint
from tests.support import random_model

compiled = pytest.mark.skipif(not by_columns.COMPILED, reason="installed without GCC or Clang")


def step_of(seed=0, step="tight", **shape):
    model = random_model(seed, **shape)
    return ms.emil_socp(model, np.ones(model.n_features), step=step)


class OnlyCompiled(ByColumns):
    def factor(self, scaling):
        raise AssertionError("The compiled form declined an ordinary iteration.")


@compiled
@pytest.mark.parametrize("step", ["paper", "tight"])
@pytest.mark.parametrize("sizes", [(1, 2), (1, 9), (15, 40)], ids=["points", "ragged", "tall"])
@pytest.mark.parametrize("n_features", [1, 3, 4, 13])
def test_it_takes_the_steps_that_numpy_takes(step, sizes, n_features):
    hinges = step_of(n_features, step, sizes=sizes, n_features=n_features).hinges
    expected = InteriorPoint(ByColumns(hinges))
    expected.system.is_compiled = False
    for _ in range(4):
        found = copy(expected)
        found.system = OnlyCompiled(hinges)
        found.step()
        expected.step()
        # A step's length is the root of a discriminant, so it has half of the digits.
        np.testing.assert_allclose(found.pair, expected.pair, atol=1e-7)
        np.testing.assert_allclose([*found.w, found.b], [*expected.w, expected.b], atol=1e-7)


@compiled
def test_only_narrow_dense_problems_take_it():
    assert choose_system(step_of().hinges).is_compiled
    assert not choose_system(step_of(n_bags=400, n_features=70).hinges).is_compiled


@compiled
def test_it_declines_a_point_outside_the_cones_and_refuses_wrong_sizes():
    system = ByColumns(step_of().hinges)
    pair, determinants = InteriorPoint(system).pair, np.ones((2, 2 * system.count))
    assert system.whole_step(pair, -determinants, np.zeros(4), 0.0) is None
    with pytest.raises(ValueError, match="sizes disagree"):
        system.whole_step(pair, determinants, np.zeros(5), 0.0)


@pytest.mark.parametrize("seed", range(6))
def test_an_install_without_it_reaches_the_same_optimum(monkeypatch, seed):
    socp = step_of(seed)
    reports = [Native(tol=1e-10).solve(socp).report]
    monkeypatch.setattr(by_columns, "COMPILED", False)
    reports.append(Native(tol=1e-10).solve(socp).report)
    expected = solve(socp, "clarabel").report.value
    assert [report.status for report in reports] == ["optimal"] * 2
    assert [report.value for report in reports] == pytest.approx([expected] * 2, rel=1e-6)
