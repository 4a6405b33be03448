import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.calibration import calibration_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.models.poolings import SoftMax, TopK
from tests.plot.test_bag_plots import labelled
from tests.support import random_bags


def test_a_heatmap_puts_each_score_on_its_tile():
    places = 256 * np.array([[0, 0], [1, 0], [1, 1], [5, 2]])
    ax = ms.plot.heatmap([3, 1, 2, 0], places, limits=(0, 9))
    (tiles,) = ax.images
    assert list(tiles.get_array()[[0, 0, 1, 2], [0, 1, 1, 5]]) == [3, 1, 2, 0]
    assert tiles.get_array().count() == 4
    assert_allclose(tiles.get_extent(), [-128, 1408, 640, -128])
    assert ax.yaxis_inverted() and tiles.get_clim() == (0, 9)
    ms.plot.heatmap([1], [[0, 0]]).figure.canvas.draw()


def test_calibration_is_scikit_learn_s_curve():
    rng = np.random.default_rng(0)
    chances = rng.random(200)
    y = np.where(rng.random(200) < chances, "cancer", "normal")
    ax = ms.plot.calibration(y, np.column_stack([chances, 1 - chances]), pos_label="cancer")
    wanted = calibration_curve(y, chances, pos_label="cancer", n_bins=10, strategy="quantile")
    assert_allclose(ax.lines[0].get_xydata().T, wanted[::-1])


def test_predictions_stand_against_the_observed_on_equal_axes():
    ax = ms.plot.predictions([1, 2, 3], [2, 2, 9])
    assert_allclose(ax.collections[0].get_offsets(), [[1, 2], [2, 2], [3, 9]])
    assert ax.get_xlim() == ax.get_ylim()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("heatmap", ([1, 2], [[0, 0]]), r"shape \(2, n_axes\)"),
        ("heatmap", ([[1, 2]], [[0, 0]]), "one bag and one class"),
        ("heatmap", ([1], [[0, np.nan]]), "finite"),
        ("calibration", ([0, 1], [-1, 2]), "look like scores"),
        ("calibration", ([0, 1, 2], [0, 0, 1]), "pos_label must be one of"),
        ("predictions", ([0, 1], [1]), r"shape \(2,\)"),
    ],
)
def test_bad_input_names_its_cause(name, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(ms.plot, name)(*arguments)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ("mean", np.mean),
        ("max", np.max),
        (TopK(2), lambda z: np.sort(z)[-2:].mean()),
        (SoftMax(0.5), lambda z: 0.5 * logsumexp(2 * z, b=1 / len(z))),
    ],
)
def test_a_witness_has_its_bag_s_score_under_every_pooling(pooling, pool):
    bags, y = random_bags(n_features=2)
    w = np.array([0.7, -0.4])
    ax = ms.plot.ellipsoids(bags, y, (w, 0.3), pooling=pooling)
    assert_allclose(labelled(ax, "witness").get_offsets() @ w, [pool(bag @ w) for bag in bags])


def test_of_many_bags_each_is_a_point_and_few_are_outlined():
    bags, y = random_bags(n_bags=80, n_features=5)
    model = make_pipeline(ms.PerInstance(StandardScaler()), ms.EMILClassifier()).fit(bags, y)
    ax = ms.plot.ellipsoids(bags, y, model)
    distances = labelled(ax, "class 1").get_offsets()[:, 0] - ax.lines[0].get_xy1()[0]
    assert_allclose(
        distances * np.linalg.norm(model[1].coef_), model.decision_function(bags)[y > 0]
    )
    assert len(ax.collections[0].get_paths()) == 3
    assert "6 of 80" in ax.get_xlabel()


def test_a_high_start_does_not_flatten_the_rounds():
    model = ms.EMIL(ms.Ellipsoids.from_bags(random_bags()[0]), random_bags()[1])
    result = ms.CCCP().run(model, (np.ones(4), 100.0))
    ax = ms.plot.objective(result)
    assert result.history[1].objective < ax.get_ylim()[1] < result.history[0].objective / 3
    assert "round 0" in ax.texts[0].get_text()


def test_with_no_groups_each_kernel_has_a_named_bar():
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = make_pipeline(StandardScaler(), ms.MKLClassifier()).fit(X, X[:, 1] > 0)
    for level in (None, 0):
        names = ms.plot.relevance(model, level=level).get_yticklabels()
        assert (len(names), names[0].get_text()) == (3, "x1")


def test_a_whole_slide_is_merged_into_equal_squares_that_keep_their_highest_score():
    scores = np.random.default_rng(0).normal(size=(400, 300))
    places = 224 * np.indices(scores.shape).reshape(2, -1).T
    (tiles,) = ms.plot.heatmap(scores.ravel(), places).images
    assert_allclose(tiles.get_array().T, scores.reshape(100, 4, 75, 4).max(axis=(1, 3)))
    assert_allclose(tiles.get_extent(), 224 * (np.array([0, 400, 300, 0]) - 0.5))
