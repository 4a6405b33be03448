import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import KernelCenterer
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import check_estimator

import mil_socp as ms
from mil_socp.exceptions import InputError, MemoryLimitError

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(60, 6)), RNG.normal(size=(9, 6))
Y = np.column_stack([3 + X[:, 0] - X[:, 1], 10 * X[:, 4]]) + 0.5 * RNG.normal(size=(60, 2))
VIEWS = np.repeat(["a", "b", "c"], 2)
CV = KFold(3, shuffle=True, random_state=0)
ITERATIVE = "The fit stops at a gap of 1e-5; weights are tested through the objective."


@pytest.mark.parametrize(
    "estimator", [ms.MKLRegressor(), ms.CKLRegressor(loss="epsilon")], ids=repr
)
def test_scikit_learns_checks(estimator):
    loose = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    check_estimator(estimator, expected_failed_checks=dict.fromkeys(loose, ITERATIVE), on_skip=None)


@pytest.mark.parametrize("solver", ["auto", "libsvm", "clarabel"])
def test_one_kernel_is_kernel_ridge_or_svr(solver):
    y, settings = Y[:, 0], {"kernels": "rbf", "gamma": 0.2, "kernel_scaling": None, "C": 2.0}
    centre = KernelCenterer().fit(K := rbf_kernel(X, gamma=0.2))
    ridge = KernelRidge(alpha=0.5, kernel="precomputed").fit(centre.transform(K), y - y.mean())
    expected = ridge.predict(centre.transform(rbf_kernel(NEW, X, gamma=0.2))) + y.mean()
    fit = ms.MKLRegressor(solver=solver, **settings).fit(X, y)
    assert_allclose(fit.predict(NEW), expected, atol=1e-4)
    svr = SVR(gamma=0.2, C=2, epsilon=0.3, tol=1e-8).fit(X, y)
    fit = ms.CKLRegressor(solver=solver, loss="epsilon", epsilon=0.3, **settings).fit(X, y)
    assert_allclose(fit.predict(NEW), svr.predict(NEW), atol=2e-3)
    assert solver == "clarabel" or set(svr.support_) <= set(fit.support_) < set(range(60))


def test_the_logistic_classifier_on_the_plain_sum_is_logistic_regression():
    labels = Y[:, 0] > 3
    fit = ms.MKLClassifier(norm=np.inf, loss="logistic", kernel_scaling=None, tol=1e-10)
    expected = LogisticRegression(tol=1e-10).fit(X, labels).coef_
    assert_allclose(fit.fit(X, labels).coef_, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
@pytest.mark.parametrize("loss", ["squared", "epsilon"])
def test_each_target_has_its_own_weights_with_exact_zeros(loss):
    estimator = ms.MKLRegressor(views=VIEWS, C=0.05, loss=loss)
    fit = clone(estimator).fit(X, pd.DataFrame(Y, columns=["height", "mass"]))
    weights = fit.kernel_weights()
    assert (weights > 0).to_dict("list") == {"a": [1, 0], "b": [0, 0], "c": [0, 1]}
    assert weights.index.tolist() == ["height", "mass"]
    alone = estimator.fit(X, Y[:, 1])
    assert (alone.predict(NEW).shape, alone.objective_.shape) == ((9,), (1,))
    assert_allclose(fit.predict(NEW)[:, 1], alone.predict(NEW))
    assert_allclose(alone.predict(NEW), NEW @ alone.coef_[0] + alone.intercept_)


@pytest.mark.parametrize("loss", ["squared", "epsilon"])
def test_a_weight_of_two_is_a_repeated_row_and_of_zero_no_row(loss):
    estimator = ms.MKLRegressor(kernels=["rbf", "poly"], views=VIEWS, loss=loss, tol=1e-8)
    weights = np.arange(60) % 3
    spoilt = np.where(weights[:, None] > 0, X, 100 * X)
    weighted = clone(estimator).fit(spoilt, Y[:, 0], sample_weight=weights)
    repeated = estimator.fit(X.repeat(weights, axis=0), Y[:, 0].repeat(weights))
    assert_allclose(weighted.gamma_, repeated.gamma_)
    assert_allclose(weighted.objective_, repeated.objective_, rtol=1e-6)
    assert_allclose(weighted.predict(NEW), repeated.predict(NEW), atol=1e-2)


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
@pytest.mark.parametrize("norm", [np.inf, 2, 1])
@pytest.mark.parametrize("kind", ["linear", "sparse", "rbf", "wide"])
def test_the_search_scores_what_a_grid_search_does(kind, norm):
    data = sparse.csr_array(X) if kind == "sparse" else X
    kernels = {"rbf": "rbf", "wide": ["linear", "poly"]}.get(kind)
    settings, weights = (
        {"kernels": kernels, "gamma": 0.3},
        {"sample_weight": 1.0 + np.arange(60) % 2},
    )
    plain = ms.MKLRegressor(views=VIEWS, norm=norm, kernel_scaling=None, tol=1e-7, **settings)
    tuned = clone(plain).set_params(C="auto", cv=CV).fit(data, Y[:, 0], **weights)
    Cs = tuned.cv_results_["param_C"]
    grid = GridSearchCV(plain, {"C": list(Cs[::3])}, cv=CV, refit=False).fit(
        data, Y[:, 0], **weights
    )
    scores = tuned.cv_results_["mean_test_score"][::3]
    assert_allclose(scores, grid.cv_results_["mean_test_score"], atol=1e-3)
    assert_allclose(
        tuned.predict(NEW), plain.set_params(C=tuned.C_).fit(data, Y[:, 0], **weights).predict(NEW)
    )


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_each_target_is_tuned_as_it_would_be_alone(tmp_path):
    targets = np.column_stack([Y[:, 1], X.sum(axis=1) + 2 * RNG.normal(size=60)])
    estimator = ms.MKLRegressor(C="auto", norm="auto", cv=CV)
    clone(estimator).fit(X, targets).save(tmp_path / "both.model")
    both = ms.load(tmp_path / "both.model")
    assert both.norm_[0] < both.norm_[1]
    for k, y in enumerate(targets.T):
        alone = estimator.fit(X, y)
        assert (both.C_[k], both.norm_[k]) == (alone.C_, alone.norm_)
        assert_allclose(both.relevance(-1).iloc[k], alone.relevance(-1).iloc[0])
        assert both.make_models(X, targets)[k].objective(both.result_[k].solution) == pytest.approx(
            alone.objective_[0]
        )


@pytest.mark.parametrize("kernels", ["linear", ["linear", "rbf"]])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_many_targets_share_their_work_and_end_where_each_would_alone(kernels, form):
    rng, weights = np.random.default_rng(1), np.arange(60) % 3
    targets = 5 + (X[:, :3] @ rng.normal(size=(3, 9)) + rng.normal(size=(60, 9))) * np.logspace(
        -4, 4, 9
    )
    Cs, norms = np.logspace(-2, 0, 9), np.resize([1, 1, 2, np.inf], 9)
    estimator = ms.MKLRegressor(kernels=kernels, views=VIEWS)
    fit = clone(estimator).set_params(C=Cs, norm=norms).fit(form(X + 1), targets, weights)
    assert [(result.status, result.rounds) for result in fit.result_] == [("optimal", 0)] * 9
    assert not fit.sigma_.all()
    for k, y in enumerate(targets.T):
        alone = estimator.set_params(C=Cs[k], norm=norms[k]).fit(X + 1, y, weights)
        assert fit.objective_[k] == pytest.approx(alone.objective_[0], rel=2e-5)
        assert_allclose(fit.sigma_[k] > 0, alone.sigma_[0] > 0)
        assert_allclose(fit.predict(NEW)[:, k], alone.predict(NEW), atol=0.01 * y.std())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "estimator", [ms.MKLRegressor(), ms.CKLRegressor(feature_groups="views"), ms.MKLClassifier()]
)
def test_a_basis_of_every_sample_gives_the_exact_fit_with_missing_views_too(
    estimator, form, tmp_path
):
    table = np.vstack([X, NEW])
    table[::7, :2] = table[3::7, 4:] = np.nan
    y, is_regression = Y[:, 0], not hasattr(estimator, "probability")
    exact = clone(estimator).set_params(kernels=["rbf", "linear"], views=VIEWS, tol=1e-8)
    mapped = clone(exact).set_params(max_basis=60)
    for fit in exact, mapped:
        fit.fit(form(table[:60]), y if is_regression else y > 3)
    mapped.save(tmp_path / "mapped.model")
    method = "predict" if is_regression else "decision_function"
    scores = [
        getattr(fit, method)(form(table)) for fit in (exact, ms.load(tmp_path / "mapped.model"))
    ]
    assert_allclose(mapped.objective_, exact.objective_, rtol=1e-6)
    assert_allclose(*scores, atol=5e-3)


def test_max_basis_fits_what_is_refused_as_too_large(monkeypatch):
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.05")
    table = np.random.default_rng(0).normal(size=(6000, 6))
    y = np.sin(2 * table[:, 0]) + table[:, 2] * table[:, 3]
    estimator = ms.MKLRegressor(kernels="rbf", views=VIEWS)
    with pytest.raises(MemoryLimitError, match="max_basis"):
        estimator.fit(table, y)
    fit = estimator.set_params(max_basis=40, C="auto", cv=2).fit(table[:5000], y[:5000])
    assert fit.score(table[5000:], y[5000:]) > 0.95
    assert not fit.support_vectors_.size


def test_a_path_and_a_warm_start_take_regressors():
    path = ms.regularisation_path(ms.CKLRegressor(feature_groups=VIEWS), X, Y, [0.01, 1])
    warm = ms.CKLRegressor(feature_groups=VIEWS, warm_start=True).fit(X, Y)
    assert_allclose(path.objective[0], warm.set_params(C=0.01).fit(X, Y).objective_, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "y", "cause"),
    [
        ({}, np.ones(60), "constant"),
        ({}, np.array(["a", "b"] * 30), "number"),
        ({}, np.r_[np.nan, Y[1:, 0]], "NaN"),
        ({"loss": "hinge"}, Y, "squared"),
        ({"loss": "epsilon", "epsilon": -1}, Y, "epsilon"),
        ({"max_basis": 0, "kernels": "rbf"}, Y, "max_basis"),
        ({"max_basis": 9, "kernels": "precomputed"}, Y, "needs columns"),
        ({"C": np.ones(3)}, Y, "needs 2 entries"),
    ],
)
def test_bad_input_is_named(settings, y, cause):
    with pytest.raises(InputError, match=cause):
        ms.MKLRegressor(**settings).fit(X, y)
