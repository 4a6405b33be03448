import subprocess
import sys

import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import sparse

import mil_socp as ms
from mil_socp.exceptions import InputError, MissingDependencyError
from tests.support import brute_force_scores, objectives, random_bags, random_model


def labelled(ax, label):
    return next(artist for artist in ax.get_children() if artist.get_label() == label)


def test_ellipses_lie_kappa_deviations_from_their_means():
    bags, y = random_bags(n_features=2, sizes=(4, 8))
    ax = plt.subplot()
    assert ms.plot.ellipsoids(bags, y, kappa=2.0, ax=ax) is ax
    for bag, path in zip(bags[::2], ax.collections[0].get_paths(), strict=True):
        offsets = path.vertices - bag.mean(axis=0)
        squares = np.einsum("ij,jk,ik->i", offsets, np.linalg.inv(np.cov(bag.T)), offsets)
        assert squares == pytest.approx(4)


def test_the_lines_are_the_scores_of_zero_and_one():
    bags, y = random_bags(n_features=2)
    w, b = np.array([0.7, -0.4]), 0.3
    ax = ms.plot.ellipsoids(bags, y, (w, b))
    scores = [[w @ line.get_xy1() + b, w @ line.get_xy2() + b] for line in ax.lines]
    assert np.array(scores) == pytest.approx(np.array([[0, 0], [1, 1], [-1, -1]]))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_projection_keeps_each_witnesss_distance(form):
    bags, y = random_bags(n_features=6)
    given = [form(bag) for bag in bags]
    fit = ms.EMILClassifier(kappa=1.5).fit(given, y)
    ax, w = ms.plot.ellipsoids(given, y, fit), fit.coef_[0]
    distances = labelled(ax, "witness").get_offsets()[:, 0] - ax.lines[0].get_xy1()[0]
    scores = brute_force_scores(bags, w, fit.intercept_[0], kappa=1.5)
    assert np.asarray(distances) == pytest.approx(scores / np.linalg.norm(w))


def test_with_no_solution_the_plane_is_that_of_most_spread():
    bags, y = random_bags(n_features=5)
    bags = [bag * [1, 9, 1, 4, 1] for bag in bags]
    means = np.array([bag.mean(axis=0) for bag in bags])
    within = sum(np.cov(bag.T) for bag in bags if len(bag) > 1)
    axes = np.linalg.eigh(len(bags) * np.cov(means.T, ddof=0) + within)[1][:, :-3:-1]
    drawn = labelled(ms.plot.ellipsoids(bags, y), "class 1").get_offsets()
    assert abs(np.asarray(drawn)) == pytest.approx(abs(means[y > 0] @ axes))


def test_the_robust_svm_marks_each_ellipses_worst_point():
    bags, y = random_bags(n_features=2, sizes=(3, 6), shift=0)
    bags = [bag + 3 * sign for bag, sign in zip(bags, y, strict=True)]
    left, right = ms.plot.emil_and_robust_svm(bags, np.where(y > 0, "yes", "no"), lam=0.01)
    fit = ms.RobustSVMClassifier(lam=0.01).fit(bags, y)
    scores = labelled(right, "worst point").get_offsets() @ fit.coef_[0] + fit.intercept_
    assert (y * scores).min() == pytest.approx(1, abs=1e-4)
    assert (left.get_title(), right.get_title()) == ("eMIL", "Robust SVM")
    assert len(labelled(left, "yes").get_offsets()) == 12


def test_one_feature_and_no_hyperplane_are_drawn():
    bags, y = random_bags(n_features=1)
    ax = ms.plot.ellipsoids(ms.Ellipsoids.from_bags(bags), y, (np.zeros(1), 1.0))
    ax.figure.canvas.draw()
    assert "no hyperplane" in ax.texts[0].get_text() and not ax.lines


def test_what_has_no_picture_is_refused_before_a_figure_is_made():
    bags, y = random_bags()
    for arguments, message in [
        ((np.arange(24) % 3,), "there are 3"),
        ((y[:5],), "24 bags, but y has 5"),
        ((y, (np.ones(3), 0)), r"shape \(4,\)"),
        ((y, ms.EMILClassifier()), "fitted linear classifier"),
        ((y, ms.EMILClassifier(kernel="rbf").fit(bags, y)), "has no hyperplane"),
        ((y + 1, ms.EMILClassifier().fit(bags, y)), "y holds 2"),
    ]:
        with pytest.raises(InputError, match=message):
            ms.plot.ellipsoids(bags, *arguments)
    assert not plt.get_fignums()
    with pytest.raises(InputError, match="2 matplotlib Axes"):
        ms.plot.emil_and_robust_svm(bags, y, ax=plt.subplot())


def test_each_run_is_drawn_against_round_and_time():
    table = ms.compare(random_model(), {"_a $x^$": ms.CCCP(), "b": ms.LBFGS()})
    by_round, by_time = ms.plot.objective(table), ms.plot.objective(table, against="time")
    for result, first, second in zip(table.values(), by_round.lines, by_time.lines, strict=True):
        assert first.get_ydata() == pytest.approx(objectives(result))
        assert list(first.get_xdata()) == list(range(result.rounds + 1))
        assert list(second.get_xdata()) == [entry.seconds for entry in result.history]
    by_round.figure.canvas.draw()  # The name would be an error as mathematics.
    assert len(by_round.get_legend().texts) == 2
    assert len(ms.plot.objective(table["b"]).lines) == 1
    with pytest.raises(InputError, match="against must be"):
        ms.plot.objective(table, against="seconds")
    with pytest.raises(InputError, match="what compare gives"):
        ms.plot.objective({})


def test_the_sparsity_pattern_is_that_of_the_matrix():
    step = ms.emil_socp(random_model(), np.ones(4))
    cells = ms.plot.sparsity(step).images[0].get_array()
    assert np.array_equal(cells[..., 3] > 0, step.standard_form().A.toarray() != 0)
    with pytest.raises(InputError, match="takes a subproblem"):
        ms.plot.sparsity(step.problem)


def test_a_large_pattern_is_drawn_in_cells_that_lose_nothing():
    form = ms.centre_svm(random_model(n_bags=500)).standard_form()
    cells = ms.plot.sparsity(form).images[0].get_array()
    rows, columns = form.A.nonzero()
    assert cells.shape == (250, 250, 4)
    assert cells[rows * 250 // len(form.b), columns * 250 // len(form.c), 3].all()


def test_matplotlib_is_imported_late():
    code = "import sys; from mil_socp.plot import *; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_matplotlib_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(MissingDependencyError, match="pip install matplotlib"):
        ms.plot.ellipsoids(*random_bags())
