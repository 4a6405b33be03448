"""Views as people have them: separate tables, gaps, sparse columns and text."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mil_socp as ms
from mil_socp.exceptions import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 5))
IDS = [f"s{i}" for i in range(60)]
Y = pd.Series(X[:, 0] + X[:, 3] + 0.3 * RNG.normal(size=60), IDS)
RNA, PROTEIN = pd.DataFrame(X[:, :3], IDS, list("abc")), pd.DataFrame(X[:, 3:], IDS, list("ad"))
TABLES, LABELS = {"rna": RNA, "protein": PROTEIN}, ["rna"] * 3 + ["protein"] * 2


def shuffled(table, seed=1):
    return table.sample(frac=1, random_state=seed)


def test_columns_are_matched_by_name_and_arrays_by_position():
    weights = pd.Series(1.0 + np.arange(60) % 2, IDS)
    plain = ms.MKLRegressor(views=LABELS).fit(X, Y.to_numpy(), sample_weight=weights.to_numpy())
    fit = ms.MKLRegressor().fit(TABLES, Y, sample_weight=weights)
    assert fit.kernel_weights().columns.tolist() == ["rna", "protein"]
    assert_allclose(
        fit.predict({"protein": PROTEIN[["d", "a"]], "rna": RNA}), plain.predict(X), atol=1e-6
    )
    assert fit.score(TABLES, Y) == pytest.approx(plain.score(X, Y))
    arrays = {"rna": X[:, :3], "protein": sparse.csr_array(X[:, 3:])}
    assert_allclose(clone(fit).fit(arrays, Y, weights).predict(arrays), plain.predict(X), atol=1e-2)


def test_each_view_may_have_a_kernel_of_its_own():
    fit = ms.MKLRegressor(kernels={"protein": "rbf", "rna": "linear"}).fit(TABLES, Y)
    assert np.isnan(fit.gamma_).tolist() == [True, False]


@pytest.mark.parametrize("y", [Y, Y.reset_index(drop=True), Y.to_numpy()])
def test_joined_views_go_through_cross_validation(y):
    joined = ms.join_views({"rna": RNA, "protein": shuffled(PROTEIN)[:50]})
    expected = cross_val_score(ms.MKLRegressor(views=LABELS), joined.to_numpy(), Y.to_numpy())
    assert_allclose(cross_val_score(ms.MKLRegressor(), joined, y, error_score="raise"), expected)


def test_a_view_that_lacks_samples_is_joined_by_id():
    some = shuffled(PROTEIN)[:50]
    fit = ms.MKLRegressor().fit({"protein": some, "rna": RNA}, Y)
    padded = {"protein": some.reindex(IDS), "rna": RNA}
    assert_allclose(fit.predict(padded), clone(fit).fit(padded, Y).predict(padded))


@pytest.mark.parametrize("table", [TABLES, ms.join_views(TABLES), RNA], ids=type)
def test_a_y_or_weights_in_another_order_are_refused_with_the_line_that_aligns_them(table):
    line = r"join_views\(X, ids=y.index\)" if table is TABLES else r"y.loc\[X.index\]"
    with pytest.raises(InputError, match=f"another order.*{line}"):
        ms.MKLRegressor().fit(table, shuffled(Y))
    with pytest.raises(InputError, match="sample_weight lists them in another order"):
        ms.MKLRegressor().fit(table, Y, shuffled(Y.abs()))


def test_views_in_different_orders_are_refused_until_they_are_joined():
    mixed, fit = {"rna": RNA, "protein": shuffled(PROTEIN)}, ms.MKLRegressor().fit(TABLES, Y)
    with pytest.raises(InputError, match=r"another order.*join_views"):
        clone(fit).fit(mixed, Y)
    with pytest.raises(InputError, match=r"another order.*join_views"):
        fit.predict(mixed)
    y = shuffled(Y, 2)
    joined = clone(fit).fit(ms.join_views(mixed, ids=y.index), y)
    assert_allclose(joined.predict(TABLES), fit.predict(TABLES), atol=1e-6)


@pytest.mark.parametrize(("kernel", "memory_gb"), [("linear", None), ("rbf", None), ("rbf", 3e-5)])
def test_a_missing_view_is_its_mean_in_feature_space(kernel, memory_gb, tmp_path):
    has = np.column_stack([np.arange(60) % 7 != 1, np.arange(60) % 7 > 2])
    has[:40, 0], train = True, np.arange(60) < 40
    has[~has[:, 0], 1] = True
    function, grams = rbf_kernel if kernel == "rbf" else linear_kernel, []
    for view, present in zip((X[:, :3], X[:, 3:]), has.T, strict=True):
        gram = function(view, **({"gamma": 0.3} if kernel == "rbf" else {}))
        centring = np.eye(60) - (present & train) / (present & train).sum()
        gram = centring @ gram @ centring.T * np.outer(present, present)
        grams.append(gram / gram.diagonal()[present & train].mean())
    K = np.dstack(grams)
    oracle = ms.MKLRegressor(kernels="precomputed", kernel_scaling=None, tol=1e-9)
    expected = oracle.fit(K[:40, :40], Y[:40]).predict(K[:, :40])
    gappy = np.where(has[:, [0, 0, 0, 1, 1]], X, np.nan)
    fit = ms.MKLRegressor(kernels=kernel, gamma=0.3, views=LABELS, tol=1e-9, memory_gb=memory_gb)
    fit.fit(gappy[:40], Y[:40]).save(tmp_path / "gappy.model")
    assert_allclose(ms.load(tmp_path / "gappy.model").predict(gappy), expected, atol=1e-3)


def test_a_view_left_out_of_the_dict_is_missing_for_all():
    fit = ms.MKLClassifier(kernels=["linear", "rbf"], norm=2).fit(TABLES, Y > 0)
    blank = fit.decision_function({"rna": RNA, "protein": PROTEIN * np.nan})
    assert_allclose(fit.decision_function({"rna": RNA}), blank)
    assert not np.allclose(blank, fit.decision_function(TABLES))


@pytest.mark.parametrize(
    ("tables", "y", "cause"),
    [
        ({"rna": RNA, "protein": PROTEIN.rename(index=str.upper)}, Y.to_numpy(), "'S0', 'S1'"),
        ({"rna": RNA, "protein": PROTEIN.rename(index={"s4": "s04"})}, Y, "has 's04'"),
        ({"rna": RNA[1:], "protein": PROTEIN[1:]}, Y, "y has others too"),
        ({"rna": RNA[1:].reindex(IDS)}, Y, "'s0' has no view at all"),
        ({"rna": RNA.mask(X[:, :3] > 2), "protein": PROTEIN}, Y, "'rna' reads NaN.*Imputer"),
        ({"rna": RNA, "protein": PROTEIN * np.nan}, Y, "No sample.*'protein'"),
        ({"rna": RNA, "protein": PROTEIN.iloc[[0, 0, 1]]}, Y, "'s0' more than once"),
        ({"rna": X[:, :3], "protein": X[1:, 3:]}, Y, "59 rows"),
        ({"rna": RNA.assign(sex="f")}, Y, "'sex' of the view 'rna'.*OneHotEncoder"),
        (RNA.assign(site=pd.Categorical(np.arange(60) % 3)), Y, "'site'.*OneHotEncoder"),
        (RNA.mask(X[:, :3] > 2), Y, "NaN.*Imputer"),
        (np.array([[1.0, "north"]] * 60, dtype=object), Y, "column 1 .*OneHotEncoder"),
        ({}, Y, "empty"),
    ],
)
def test_bad_views_are_named(tables, y, cause):
    with pytest.raises(InputError, match=cause):
        ms.MKLRegressor().fit(tables, y)


def test_views_that_differ_from_the_fit_are_named():
    fit = ms.MKLRegressor().fit(TABLES, Y)
    with pytest.raises(InputError, match="'RNA' was not in the fit"):
        fit.predict({"RNA": RNA})
    with pytest.raises(InputError, match="'rna' differs from the fit in 'c'"):
        fit.predict({"rna": RNA[["a", "b"]]})


@pytest.mark.parametrize(
    "settings",
    [{}, {"feature_groups": LABELS}, {"kernels": ["linear", "rbf", "poly"], "views": LABELS}],
)
@pytest.mark.parametrize("solver", ["auto", "libsvm"])
def test_a_sparse_table_gives_the_dense_fit(settings, solver):
    thin = X * (np.abs(X) > 0.7)
    estimator = ms.CKLClassifier(solver=solver, **settings)
    dense, fit = clone(estimator).fit(thin, Y > 0), estimator.fit(sparse.coo_matrix(thin), Y > 0)
    assert_allclose(fit.objective_, dense.objective_, rtol=1e-3)
    assert_allclose(
        fit.decision_function(sparse.csc_array(thin)), dense.decision_function(thin), atol=0.05
    )


@pytest.mark.parametrize("shape", [(300, 20_000), (15_000, 600)])
def test_a_sparse_table_is_never_made_dense(shape):
    table = sparse.random_array(shape, density=2e-3, rng=0, format="csr")
    y = table @ np.random.default_rng(0).normal(size=shape[1])
    estimator = ms.MKLRegressor(C=0.1, tol=1e-2)
    tracemalloc.start()
    estimator.fit(table, y).predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(shape) / 2


def test_prediction_under_a_small_memory_limit_equals_prediction_in_pieces(monkeypatch):
    fit = ms.MKLRegressor(kernels="rbf", views=LABELS).fit(X, Y)
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.002")
    assert_allclose(fit.predict(np.tile(X, (200, 1))), np.tile(fit.predict(X), 200))


@pytest.mark.parametrize("settings", [{}, {"kernels": "rbf"}, {"views": LABELS}])
def test_a_tree_that_holds_itself_or_is_too_deep_is_refused(settings):
    circle, deep = {}, {"leaf": [0]}
    circle["inner"] = circle
    for _ in range(1000):
        deep = {"level": deep}
    for tree in circle, deep:
        with pytest.raises(InputError, match="100 levels"):
            ms.CKLClassifier(feature_groups=tree, **settings).fit(X, Y > 0)


def test_calibrating_precomputed_kernels_is_told_the_way_out():
    K, inner = np.dstack([X @ X.T, rbf_kernel(X)]), ms.MKLClassifier(kernels="precomputed")
    with pytest.raises(InputError, match="ensemble=False"):
        CalibratedClassifierCV(inner).fit(K, Y > 0)
    assert CalibratedClassifierCV(inner, ensemble=False).fit(K, Y > 0).score(K, Y > 0) > 0.8


def test_row_numbers_are_not_ids():
    rna, protein, y = (table.reset_index(drop=True) for table in (RNA, PROTEIN, Y))
    wanted = ms.MKLRegressor().fit(TABLES, Y).predict(TABLES)
    for tables in {"rna": rna, "protein": protein}, {"rna": RNA, "protein": protein}:
        assert_allclose(ms.MKLRegressor().fit(tables, y).predict(tables), wanted)
    for other in protein[:55], protein.drop(3), shuffled(protein):
        with pytest.raises(InputError, match=r"no ids.*set_index"):
            ms.MKLRegressor().fit({"rna": rna, "protein": other}, y.to_numpy())
    with pytest.raises(InputError, match=r"no ids.*set_index"):
        ms.join_views({"rna": rna, "protein": protein[:55]}, ids=y.index)
    with pytest.raises(InputError, match="to_numpy"):
        ms.MKLRegressor().fit({"rna": rna, "protein": protein}, shuffled(y))
    named = {"rna": rna.rename_axis("id"), "protein": protein.rename_axis("id")[:55]}
    assert ms.join_views(named).isna().sum().sum() == 10


def test_a_fit_on_views_takes_no_table_whose_columns_might_be_in_another_order():
    with pytest.raises(InputError, match="which column is in which"):
        ms.MKLRegressor().fit(TABLES, Y).predict(pd.concat([PROTEIN, RNA], axis=1))


@pytest.mark.parametrize("title", ["id", "sampleID", "Patient", "accession"])
def test_a_column_of_ids_is_never_a_feature(title):
    numbered = {
        name: table.set_axis(1000 + np.arange(60)).rename_axis(title)
        for name, table in TABLES.items()
    }
    tables = {
        "rna": numbered["rna"].reset_index(),
        "protein": shuffled(numbered["protein"]).reset_index(),
    }
    with pytest.raises(InputError, match=rf"set_index\('{title}'\)"):
        ms.MKLRegressor().fit(tables, Y.to_numpy())


def test_a_pipeline_keeps_the_views_and_notices_another_order():
    table, turned = ms.join_views(TABLES), ms.join_views(dict(reversed(TABLES.items())))
    assert table.columns[-1] == "protein::d"
    by_labels = make_pipeline(StandardScaler(), ms.MKLRegressor(views=LABELS)).fit(table, Y)
    by_names = make_pipeline(StandardScaler().set_output(transform="pandas"), ms.MKLRegressor())
    assert_allclose(by_names.fit(table, Y).predict(table), by_labels.predict(table))
    assert by_names[-1].kernel_names_ == ["rna", "protein"]
    with pytest.raises(ValueError, match="same order"):
        by_labels.predict(turned)


def test_joined_names_are_text_and_one_such_name_makes_no_views():
    numbered = {7: RNA.set_axis([2, 1, 0], axis=1), 8: PROTEIN}
    fit = ms.MKLRegressor().fit(numbered, Y)
    assert_allclose(fit.predict(ms.join_views(numbered).iloc[:, ::-1]), fit.predict(numbered))
    assert clone(fit).fit(ms.join_views(TABLES).assign(age=Y), Y).kernel_names_[2:] == ["others"]
    fusions = RNA.rename(columns={"a": "BCR::ABL1"})
    assert ms.MKLRegressor().fit(fusions, Y).kernel_names_ == list(fusions)


def test_precomputed_frames_must_agree_on_their_ids():
    K = pd.DataFrame(X @ X.T, IDS, IDS)
    with pytest.raises(InputError, match="ids differ"):
        ms.MKLRegressor(kernels="precomputed").fit({"a": K, "b": K.iloc[::-1, ::-1]}, Y)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_an_array_moves_with_the_frames_or_is_refused(form):
    mixed, y = {"rna": RNA, "protein": form(X[:, 3:])}, shuffled(Y)
    wanted = ms.MKLRegressor().fit(TABLES, Y).score(TABLES, Y)
    assert ms.MKLRegressor().fit(mixed, Y).score(mixed, Y) == pytest.approx(wanted, abs=1e-3)
    if form is np.array:
        assert_allclose(ms.join_views(mixed, ids=y.index), ms.join_views(TABLES).loc[y.index])
    with pytest.raises(InputError, match="'protein' has no ids"):
        ms.MKLRegressor().fit(mixed | {"other": shuffled(RNA)}, Y)
