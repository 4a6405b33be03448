import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import mil_socp as ms
from mil_socp.exceptions import BandwidthWarning, InputError
from tests.kernel_support import gaussian, random_table
from tests.support import WEIGHT_EQUIVALENCE_CHECKS

X, Y = random_table()
NEW, _ = random_table(seed=1, n_samples=25)
GROUPS = np.arange(12) // 3


def stacked(left, right=X):
    """One Gaussian kernel on each group of columns, as (n_left, n_right, 4)."""
    return np.dstack([gaussian(left[:, g == GROUPS], right[:, g == GROUPS]) for g in range(4)])


@pytest.mark.parametrize("estimator", [ms.MKLClassifier(), ms.CKLClassifier()], ids=repr)
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_checks(estimator):
    check_estimator(estimator, expected_failed_checks=WEIGHT_EQUIVALENCE_CHECKS, on_skip=None)


@pytest.mark.parametrize("method", ["newton", "wrapper"])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_no_exponents_and_no_scaling_reproduce_svc(method, kernel):
    settings = {"C": 2, "gamma": 0.1, "coef0": 1.0}
    svc = SVC(kernel=kernel, tol=1e-8, **settings).fit(X + 3, Y)
    kernels = None if kernel == "linear" else kernel
    fit = ms.CKLClassifier(
        p=0, q=0, kernels=kernels, kernel_scaling=None, method=method, **settings
    )
    scores = fit.fit(X + 3, Y).decision_function(NEW + 3)
    assert_allclose(scores, svc.decision_function(NEW + 3), atol=5e-3)
    assert_allclose(fit.sigma_, 1)


def test_coef_is_on_the_input_columns_whatever_their_scale():
    units = np.logspace(-6, 9, 12)
    plain = ms.CKLClassifier(feature_groups=GROUPS, C=0.2).fit(X, Y)
    raw = clone(plain).fit((X + 100) * units, Y)
    assert_allclose(raw.objective_, plain.objective_)
    assert_allclose(raw.coef_ * units, plain.coef_, atol=1e-6)
    assert_allclose(raw.decision_function((NEW + 100) * units), plain.decision_function(NEW), 1e-5)
    assert_allclose(plain.decision_function(NEW), NEW @ plain.coef_[0] + plain.intercept_)
    assert_array_equal(plain.coef_[0] == 0, plain.group_relevance_[0, GROUPS] == 0)


def test_constant_and_duplicate_columns_and_duplicate_samples_are_harmless():
    table = np.tile(np.column_stack([X, X[:, 0], np.full(60, 0.1)]), (2, 1))
    fit = ms.MKLClassifier(C=0.1).fit(table, np.tile(Y, 2))
    assert fit.sigma_[0, -1] == 0
    assert_allclose(fit.objective_, ms.MKLClassifier(C=0.2).fit(X, Y).objective_, rtol=2e-5)


def test_one_informative_and_nine_noise_kernels_give_exact_zeros_and_a_closed_gap():
    table = np.random.default_rng(0).normal(size=(100, 10))
    table[:, 3] += 2 * np.resize([1, -1], 100)
    fit = ms.MKLClassifier(kernels="rbf", views="columns").fit(table, np.resize([1, 0], 100))
    assert fit.kernel_weights().idxmax(axis=1).item() == "x3"
    sparse_fit = fit.set_params(C=0.1).fit(table, np.resize([1, 0], 100))
    assert np.flatnonzero(sparse_fit.sigma_[0]).tolist() == [3]
    assert sparse_fit.result_[0].status == "optimal"


def test_each_class_keeps_its_own_weights():
    labels = np.resize(["a", "b", "c"], 90)
    table = np.random.default_rng(0).normal(size=(90, 5))
    table[:, :3] += 5 * (labels[:, None] == ["a", "b", "c"])
    fit = ms.MKLClassifier(C=0.1).fit(table, labels)
    assert fit.kernel_weights().idxmax(axis=1).to_dict() == {"a": "x0", "b": "x1", "c": "x2"}
    assert fit.objective_.shape == fit.intercept_.shape == (len(fit.result_),) == (3,)
    assert fit.score(table, labels) > 0.95


def test_named_views_of_a_dataframe_give_weights_by_name():
    table, labels = random_table(n_columns=63)
    frame = pd.DataFrame(table, columns=[f"c{j}" for j in range(63)])
    views = {"small": ["c0", "c1", "c4"], "middle": frame.columns[5:15], "large": range(13, 63)}
    fit = ms.MKLClassifier(kernels="rbf", views=views).fit(frame, labels)
    assert fit.kernel_weights().columns.tolist() == list(views)
    assert fit.kernel_weights()["small"].item() > 0.5
    assert fit.score(frame, labels) > 0.9
    assert fit.gamma_[0] > fit.gamma_[1] > fit.gamma_[2]


def test_prediction_computes_only_the_kernels_that_were_kept():
    calls = []

    def counted(name):
        return lambda left, right: calls.append(name) or gaussian(left, right)

    kernels = {f"on {j}": ms.Kernel(counted(f"on {j}"), [j]) for j in range(12)}
    fit = ms.MKLClassifier(kernels=kernels, C=0.1).fit(X, Y)
    calls.clear()
    fit.predict(NEW)
    assert calls == [name for name, weight in fit.kernel_weights().items() if weight.item() > 0]
    assert len(calls) < 12


def test_every_way_of_giving_the_same_kernels_gives_the_same_fit():
    reference = ms.MKLClassifier(kernels="precomputed").fit(stacked(X), Y)
    expected = reference.decision_function(stacked(NEW))
    as_dict = [dict(zip("abcd", np.moveaxis(stacked(A), -1, 0), strict=True)) for A in (X, NEW)]
    cases = [
        ({"kernels": "precomputed"}, *as_dict),
        ({"kernels": "precomputed"}, *(list(grams.values()) for grams in as_dict)),
        ({"kernels": "rbf", "gamma": 0.5, "views": GROUPS}, X, NEW),
        ({"kernels": gaussian, "feature_groups": GROUPS}, X, NEW),
        ({"kernels": [(gaussian, g == GROUPS) for g in range(4)]}, X, NEW),
        ({"kernels": gaussian, "views": GROUPS, "memory_gb": 9e-5}, X, NEW),
        ({"kernels": gaussian, "views": "channels"}, X.reshape(-1, 4, 3), NEW.reshape(-1, 4, 3)),
    ]
    for settings, train, test in cases:
        fit = ms.MKLClassifier(**settings).fit(train, Y)
        assert_allclose(fit.decision_function(test), expected, atol=2e-3)


def test_epochs_are_grouped_by_channel():
    flat = ms.CKLClassifier(feature_groups=GROUPS, p=1, q=1).fit(X, Y)
    fit = ms.CKLClassifier(feature_groups="channels", names=["Cz", "Pz", "Oz", "Fz"], p=1, q=1)
    fit.fit(X.reshape(-1, 4, 3), Y)
    assert_allclose(fit.decision_function(NEW.reshape(-1, 4, 3)), flat.decision_function(NEW))
    assert fit.relevance().idxmax(axis=1).item() == "Cz"
    assert fit.kernel_names_[4] == "Pz[1]"
    with pytest.raises(InputError, match=r"had \(4, 3\)"):
        fit.predict(np.zeros((2, 4, 5)))


def test_groups_may_gather_views_or_kernels_to_any_depth():
    base = ms.CKLClassifier(
        kernels=["linear", "rbf"], views=dict(enumerate(np.split(np.arange(12), 4)))
    )
    by_view = clone(base).set_params(feature_groups=["u", "u", "v", "v"]).fit(X, Y)
    by_kernel = clone(base).set_params(feature_groups=np.repeat(["u", "v"], 4)).fit(X, Y)
    assert_allclose(by_view.sigma_, by_kernel.sigma_)
    assert clone(base).set_params(feature_groups="views").fit(X, Y).group_names_ == [0, 1, 2, 3]
    views = {"a": [0, 1], "b": [2, 3], "c": [4, 5]}
    tree = {"top": {"ab": ["a", "b"], "bc": ["b", "c"]}, "rest": {"c": ["c"]}}
    deep = base.set_params(views=views, feature_groups=tree, p=(0.25, 0.25)).fit(X, Y)
    assert deep.relevance(1).columns.tolist() == [("top", "ab"), ("top", "bc"), ("rest", "c")]
    assert_allclose(deep.relevance(1)["top"].sum(axis=1), deep.relevance(0)["top"])


def test_the_alignment_kernel_takes_padded_series():
    pytest.importorskip("tslearn")
    labels = np.resize([0, 1], 20)
    series = np.random.default_rng(0).normal(scale=0.3, size=(20, 2, 10))
    series[:, 1] += np.where(labels[:, None], 1, -1) * np.sin(np.arange(10))
    series[::3, :, 8:] = np.nan
    fit = ms.MKLClassifier(kernels="gak", feature_groups="channels").fit(series, labels)
    assert fit.sigma_.argmax() == 1
    assert fit.score(series, labels) == 1


def test_searches_slice_both_axes_of_precomputed_kernels():
    on_grams = ms.MKLClassifier(kernels="precomputed")
    on_columns = ms.MKLClassifier(kernels=gaussian, views=GROUPS)
    small = stacked(X[:14], X[:14])
    assert_allclose(
        cross_val_predict(on_grams, small, Y[:14], cv=LeaveOneOut(), method="decision_function"),
        cross_val_predict(on_columns, X[:14], Y[:14], cv=LeaveOneOut(), method="decision_function"),
        atol=1e-6,
    )
    nested = [
        cross_val_score(GridSearchCV(estimator, {"C": [0.01, 1]}, cv=2), data, Y, cv=2)
        for estimator, data in ((on_grams, stacked(X)), (on_columns, X))
    ]
    assert_allclose(*nested)


def test_weights_count_as_repeats():
    counts = np.arange(60) % 3
    estimator = ms.CKLClassifier(kernels=["linear", "rbf"], gamma=0.3, feature_groups=GROUPS)
    repeated = clone(estimator).fit(np.repeat(X, counts, axis=0), np.repeat(Y, counts))
    assert_allclose(estimator.fit(X, Y, counts).objective_, repeated.objective_, rtol=2e-5)
    by_class = ms.MKLClassifier(class_weight={1: 3, -1: 1}, kernel_scaling=None).fit(X, Y)
    by_sample = ms.MKLClassifier(kernel_scaling=None).fit(X, Y, np.where(Y > 0, 3, 1))
    assert_allclose(by_class.objective_, by_sample.objective_)


def test_lp_norm_weights_lie_on_their_sphere():
    assert_allclose(np.sum(ms.MKLClassifier(norm=3).fit(X, Y).sigma_ ** 3), 1)
    assert_allclose(ms.MKLClassifier(norm=np.inf).fit(X, Y).sigma_, 1)


def test_auto_takes_the_wrapper_for_a_named_solver_or_a_large_q():
    named = ms.MKLClassifier(solver="clarabel", C=0.05).fit(X, Y)
    assert {entry.report.solver for entry in named.result_[0].history} == {"clarabel"}
    assert ms.CKLClassifier(q=2).fit(X, Y).result_[0].status == "converged"
    subproblem = named.result_[0].subproblem(named.make_models(X, Y)[0], -1)
    assert subproblem.problem.solve() == pytest.approx(named.objective_[0], rel=1e-3)


def test_a_warm_start_is_used_only_where_it_cannot_trap_the_fit():
    convex = ms.MKLClassifier(warm_start=True).fit(X, Y)
    assert convex.fit(X, Y).result_[0].rounds == 0
    assert convex.fit(X[:40], Y[:40]).result_[0].rounds > 0
    warm = ms.CKLClassifier(feature_groups=GROUPS, p=1, q=1, C=0.05, warm_start=True).fit(X, Y)
    warm.set_params(C=10).fit(X, Y)
    assert_allclose(warm.objective_, clone(warm).fit(X, Y).objective_)


def test_a_path_matches_separate_fits_and_builds_the_kernels_once():
    calls, Cs = [], [0.03, 1, 0.3]
    estimator = ms.MKLClassifier(
        kernels=lambda a, b: calls.append(1) or gaussian(a, b), views=GROUPS
    )
    path = ms.regularisation_path(estimator, X, Y, Cs)
    in_path = len(calls)
    fits = [clone(estimator).set_params(C=C).fit(X, Y) for C in Cs]
    assert len(calls) == 4 * in_path
    assert_allclose(path.objective, [fit.objective_ for fit in fits], rtol=2e-5)
    assert path.sigma.shape == (3, 1, 4)
    assert_array_equal(path.estimators[1].predict(NEW), fits[1].predict(NEW))
    assert path.estimators[2].result_[0].history[0].solution.alpha.any()


def test_a_pickle_scores_the_same_in_a_new_process_that_never_imports_cvxpy(tmp_path):
    fit = ms.CKLClassifier(kernels=["linear", "rbf"], feature_groups=GROUPS).fit(X, Y)
    (tmp_path / "fit").write_bytes(pickle.dumps((fit, X, Y, fit.decision_function(X))))
    script = (
        "import pickle, sys; fit, X, y, scores = pickle.load(open(sys.argv[1], 'rb'));"
        "assert (fit.decision_function(X) == scores).all();"
        "fit.fit(X, y); assert 'cvxpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "fit"], check=True)


def test_a_gram_matrix_near_the_identity_gives_one_warning():
    with pytest.warns(BandwidthWarning, match="'0: rbf' is nearly the identity.*3 more") as caught:
        ms.MKLClassifier(kernels=["linear", "rbf"], views=GROUPS, gamma=1e4).fit(X, Y)
    assert len(caught) == 1
    with pytest.warns(BandwidthWarning, match=r"^The Gram matrix of 'k1'.*bandwidth.$"):
        ms.MKLClassifier(kernels="precomputed").fit([np.outer(X[:, 0], X[:, 0]), np.eye(60)], Y)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (stacked(X, NEW), "'u' has shape .60, 25.*transposed"),
        (stacked(NEW)[..., :3], "3 kernels but 4 names"),
        ([*np.moveaxis(stacked(NEW), -1, 0)[:3], stacked(X)[..., 0]], "'z' has shape .60, 60"),
        ({"u": stacked(NEW)[..., 0]}, "'v' is missing"),
        (stacked(NEW) * [1, 1, np.nan, 1], "'w' contains NaN"),
    ],
)
def test_a_bad_test_kernel_is_named(test, message):
    fit = ms.MKLClassifier(kernels="precomputed", names=list("uvwz")).fit(stacked(X), Y)
    with pytest.raises(InputError, match=message):
        fit.predict(test)


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, X.reshape(-1, 4, 3), 'feature_groups="channels"'),
        ({"feature_groups": "channels"}, X, "samples, channels, frames"),
        ({"feature_groups": [0, 1]}, X, "each of the 12 columns"),
        ({"feature_groups": {"a": range(11)}}, X, "column 'x11' is in no group"),
        ({"feature_groups": {"a": range(11)}, "kernels": "rbf"}, X, "column 'x11' is in no group"),
        ({"views": {"a": ["height"]}}, X, "group 'a' lists 'height'"),
        ({"kernels": {"mine": "rfb"}}, X, "kernel 'mine'.*Did you mean 'rbf'"),
        ({"kernels": {"mine": lambda a, b: -a @ b.T}}, X, "'mine' is indefinite"),
        ({"kernels": "precomputed"}, stacked(X)[:, :30], "'k0' must be a square"),
        ({"kernels": "precomputed"}, stacked(X).T, r"last axis.*list\(X\)"),
        ({}, np.where(np.arange(12) == 2, np.nan, X), "'x2' reads NaN"),
        ({"kernel_scaling": "unit"}, X, "kernel_scaling"),
        ({"solver": "clarable"}, X, "Did you mean 'clarabel'"),
    ],
)
def test_bad_input_is_named(settings, data, message):
    with pytest.raises(InputError, match=message):
        ms.CKLClassifier(**settings).fit(data, Y)
