"""The compiled core, against the NumPy step."""

import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.backends import solve
from mil_socp.backends.native.hinge import interior_point
from mil_socp.backends.native.hinge.interior_point import CompiledPoint, ReferencePoint
from mil_socp.backends.native.hinge.newton_system import Form
from mil_socp.backends.native.hinge.working_set import Part
from mil_socp.backends.protocol import Goal
from mil_socp.data.bags import Bags
from mil_socp.models.ellipsoids import bag_score
from tests.support import random_bags, random_model, sparse_bags

pytestmark = pytest.mark.skipif(
    not interior_point.COMPILED, reason="installed without a C compiler"
)


def hinges_of(data, pooling="ellipsoid", loss="hinge", step="tight"):
    model = ms.EMIL(bag_score(data[0], pooling), data[1], loss=loss)
    return ms.emil_socp(model, np.ones(model.n_features), step=step).hinges


def assert_same_steps(hinges, form, tolerance):
    expected, found = ReferencePoint(hinges, form, None), CompiledPoint(hinges, form, None)
    for _ in range(3):
        assert found.step()
        assert expected.step()
        np.testing.assert_allclose(found.plane, expected.plane, atol=tolerance)
        np.testing.assert_allclose(found.pair, expected.pair, atol=10 * tolerance, rtol=tolerance)
        bounds = pytest.approx([expected.value, expected.bound], rel=tolerance, abs=tolerance)
        assert [found.value, found.bound] == bounds


@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared", "epsilon"])
@pytest.mark.parametrize("pooling", ["ellipsoid", "mean", "max", ms.TopK(2.5), ms.SoftMax(0.5)])
def test_it_takes_the_steps_that_numpy_takes(pooling, loss):
    for data in (random_bags(sizes=(3, 9)), sparse_bags(sizes=(3, 9), n_features=30)):
        hinges = hinges_of(data, pooling, loss)
        # A step's length is the root of a discriminant, so it has half of the digits.
        assert_same_steps(hinges, Form("rows", corrections=2), 1e-6)
        # Part of this form's matrix is summed in single precision.
        assert_same_steps(hinges, Form("columns"), 1e-3)
    # The core's conjugate gradients stop early, so only the optimum is the same.
    goal = Goal(tol=1e-8, max_iter=60)
    points = [kind(hinges, Form("iteration"), None) for kind in (ReferencePoint, CompiledPoint)]
    assert [point.run(replace(goal))[1] for point in points] == ["solved", "solved"]
    assert points[1].value == pytest.approx(points[0].value, rel=1e-7)


@pytest.mark.parametrize("n_features", [1, 3, 13, 150])
@pytest.mark.parametrize("sizes", [(1, 2), (1, 9), (15, 40)], ids=["points", "ragged", "tall"])
def test_at_every_width_and_with_a_linear_part(sizes, n_features):
    data = random_bags(n_features, sizes=sizes, n_features=n_features)
    assert_same_steps(hinges_of(data, step="paper"), Form("columns"), 1e-3)


@pytest.mark.parametrize("pooling", ["ellipsoid", "max"])
def test_very_sparse_rows_are_added_entry_by_entry(pooling):
    hinges = hinges_of(sparse_bags(n_bags=60, n_features=400, words=2), pooling)
    assert_same_steps(
        Part(hinges, np.ones(sum(hinges.factors.sizes + 1), bool)).hinges, Form("columns"), 1e-4
    )


def test_a_point_outside_the_cones_is_a_failed_step():
    point = CompiledPoint(hinges_of(random_bags()), Form("columns"), None)
    point.pair[0] *= -1
    point.pair[0, -1] = 1e9
    assert not point.step()


def test_arrays_that_disagree_are_refused():
    point = CompiledPoint(hinges := hinges_of(sparse_bags()), Form("rows"), None)
    stray = hinges.slopes.copy()
    stray.indices[0] = hinges.n_features
    short = Bags(hinges.factors.rows[:-1], hinges.factors.offsets)
    for change in ({"levels": hinges.levels[1:]}, {"slopes": stray}, {"factors": short}):
        point.hinges = replace(hinges, **change)
        with pytest.raises(ValueError, match="disagree"):
            point._create(Form("columns"))


def test_threads_get_the_answers_of_one():
    steps = [ms.emil_socp(random_model(seed, n_features=40), np.ones(40)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda step: solve(step).report.value, steps))
    assert values == pytest.approx([solve(step).report.value for step in steps], rel=1e-12)


def test_ctrl_c_ends_a_solve_within_one_iteration(monkeypatch):
    steps, step = [], interior_point._core.step

    def interrupted_at_the_second(core):
        steps.append(core)
        if len(steps) == 2:
            signal.raise_signal(signal.SIGINT)
        return step(core)

    monkeypatch.setattr(interior_point._core, "step", interrupted_at_the_second)
    # A background shell starts its children with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            solve(ms.emil_socp(random_model(), np.ones(4)))
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert len(steps) == 2
