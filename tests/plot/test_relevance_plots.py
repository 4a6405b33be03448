import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import mil_socp as ms
from mil_socp.estimators.paths import regularisation_path
from mil_socp.exceptions import InputError
from mil_socp.plot.kernels import read_tree

X = np.random.default_rng(0).normal(size=(80, 12))
Y = np.sign(X[:, 0] + X[:, 1] + X[:, 7])
POSITIONS = [[0, 0], [-1, 0], [1, 0], [0, 1]]


@pytest.fixture(scope="module")
def deep():
    paths = [(f"region {m % 3}", f"site {m % 6}") for m in range(12)]
    return ms.CKLClassifier(feature_groups=paths, p=(0.5, 0.5), q=0.5, C=0.5).fit(X, Y)


def ticks(labels):
    return [label.get_text() for label in labels]


def test_each_kernels_bar_stands_over_its_group():
    groups = np.array(list("abc") * 4)
    fit = ms.CKLClassifier(feature_groups=groups, p=1, q=1).fit(X, Y)
    ax = plt.subplot()
    assert ms.plot.kernel_weights(fit, ax=ax) is ax
    middles = dict(zip(ticks(ax.get_xticklabels()), ax.get_xticks(), strict=True))
    for group in "abc":
        bars = [bar for bar in ax.containers[0] if abs(bar.get_center()[0] - middles[group]) < 2]
        weights = fit.sigma_[0, groups == group]
        assert [bar.get_height() for bar in bars] == weights[weights > 0].tolist()
    assert f"{np.count_nonzero(fit.sigma_)} of 12 kernels" in ax.get_xlabel()


def test_a_loops_result_is_drawn_with_overlap():
    hierarchy = ms.Hierarchy({"a": range(8), "b": range(7, 12)})
    model = ms.CKL(ms.KernelStack.linear(X), Y, hierarchy)
    result = ms.Newton().run(model)
    heights = ms.plot.kernel_weights(result, model=model).containers[0].datavalues
    assert heights.sum() == pytest.approx(result.solution.sigma.sum() + result.solution.sigma[7])
    with pytest.raises(InputError, match="model="):
        ms.plot.kernel_weights(result)


def test_every_node_lies_beside_its_parent(deep):
    strips = ms.plot.relevance(deep).containers
    assert len(strips) == 3
    edges = [np.array([bar.get_y() for bar in strip]) for strip in strips]
    for level, strip in enumerate(strips):
        shares = deep.relevance(level).to_numpy()[0]
        assert sorted(strip.datavalues) == pytest.approx(sorted(shares[shares > 0]))
        if level:
            assert abs(edges[level - 1][:, None] - edges[level]).min(axis=1).max() < 1e-9


def test_one_level_is_ranked_by_name(deep):
    ax = ms.plot.relevance(deep, level=1, most=2)
    first = deep.relevance(1).iloc[0].nlargest(2)
    assert ticks(ax.get_yticklabels()) == [" / ".join(path) for path in first.index]
    assert ax.containers[0].datavalues == pytest.approx(first.to_numpy())
    with pytest.raises(InputError, match="level must be from 0"):
        ms.plot.relevance(deep, level=3)


def test_each_class_has_its_own_picture():
    fit = ms.MKLClassifier().fit(X, np.array(list("abc"))[X[:, :3].argmax(axis=1)])
    heights = ms.plot.kernel_weights(fit, positive="c").containers[0].datavalues
    assert heights == pytest.approx(fit.sigma_[2][fit.sigma_[2] > 0])
    with pytest.raises(InputError, match="positive must be one of"):
        ms.plot.relevance(fit)


def test_a_path_is_drawn_in_order_of_c():
    estimator = ms.CKLClassifier(feature_groups=np.arange(12) // 2)
    path = regularisation_path(estimator, X, Y, [1, 0.05, 10])
    ax = ms.plot.regularisation_path(path)
    shares = path.group_relevance[[1, 0, 2], 0]
    for line, group in zip(ax.lines, ticks(ax.get_legend().texts), strict=True):
        assert list(line.get_xdata()) == [0.05, 1, 10]
        assert line.get_ydata() == pytest.approx(shares[:, int(group)])
    assert ticks(ax.child_axes[0].get_xticklabels()) == [str(n) for n in (shares > 0).sum(axis=1)]


def test_a_path_of_bags_draws_each_weight():
    data = ms.datasets.make_witness_bags(30, n_features=4, random_state=0)
    path = regularisation_path(ms.EMILClassifier(), data.bags, data.y, l1s=[10, 0.1, 3])
    ax, weights = ms.plot.regularisation_path(path), path.coef[[1, 2, 0], 0]
    for line, name in zip(ax.lines, ticks(ax.get_legend().texts), strict=True):
        assert line.get_ydata() == pytest.approx(weights[:, int(name[1:])])
    assert ax.get_xlabel() == "l1"
    assert ticks(ax.child_axes[0].get_xticklabels()) == [str(n) for n in (weights != 0).sum(axis=1)]


def test_a_scalp_is_hollow_where_the_median_is_zero():
    draws = [[0, 1, 9, 1e-12], [0, 2, 0, 1e-12], [5, 3, 0, 1e-12]]
    ax = ms.plot.scalp(draws, POSITIONS, ["Cz", "$^$", "T8", "Fz"])
    ax.figure.canvas.draw()
    assert [disc.get_facecolor()[3] for disc in ax.patches] == [0, 1, 0, 1]
    assert ax.figure.axes[1].get_ylim() == (0, 2)
    left, nose = ax.patches[1].center, ax.patches[3].center
    assert left[0] < 0 < nose[1]


def test_frames_share_one_scale():
    relevance = np.array([[1, 0], [0, 0], [0, 4], [0, 1]])
    _, given = plt.subplots(1, 2)
    first, second = ms.plot.scalp_frames(relevance, POSITIONS, times=[0, 50.0], ax=given)
    assert first is given[0] and second.get_title() == "50 ms"
    assert first.patches[0].get_facecolor() == second.patches[3].get_facecolor()
    assert [disc.get_facecolor()[3] for disc in second.patches] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], POSITIONS), r"positions must have shape \(3, 2\)"),
        (([1, -2, 3, 4], POSITIONS), "holds -2"),
        (([1, 2, 3, 4], POSITIONS, ["Cz"]), "4 channels, but 1 names"),
        ((np.ones((2, 4, 3)), POSITIONS), "must have shape"),
        (([1], [[np.nan, 0]]), r"entry \[0, 0\]"),
    ],
)
def test_a_bad_scalp_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ms.plot.scalp(*arguments)


def test_a_target_is_chosen_by_its_name_or_its_position():
    fit = ms.MKLRegressor().fit(X, pd.DataFrame(X[:, :2], columns=["height", "yield"]))
    named, placed, other = (read_tree(fit, None, which).sigma for which in ("yield", 1, "height"))
    assert named.tolist() == placed.tolist() != other.tolist()
    with pytest.raises(InputError, match=r"\['height', 'yield'\]"):
        ms.plot.relevance(fit)


def test_every_node_that_matters_is_named_however_long_its_name():
    views = {f"the expression of gene set {k}": X[:, 2 * k : 2 * k + 2] for k in range(6)}
    fit = ms.CKLRegressor(kernels=["linear", "rbf"], feature_groups="views")
    named = ticks(ms.plot.relevance(fit.fit(views, X.sum(axis=1))).texts)
    kernels = fit.relevance(-1).iloc[0].to_numpy() >= 0.02
    assert {*views, *np.array(fit.kernel_names_)[kernels]} <= set(named)
