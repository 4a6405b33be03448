"""Inputs that are large, wide or oddly shaped, and weights and frames in a Pipeline."""

import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mil_socp as ms
from mil_socp.data.bags import BlockRows, as_bags
from mil_socp.exceptions import InputError
from tests.support import random_bags, sparse_bags

BAGS, Y = random_bags(n_bags=30)
WEIGHTS = np.resize([1.0, 0.0, 3.0], 30)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "estimator",
    [
        ms.EMILClassifier(kernel="rbf"),
        ms.CompositeEMILClassifier(kernels=["rbf"]),
        ms.EMILClassifierCV(kernel="rbf", cv=2, lams=[0.1], kappas=[1]),
    ],
    ids=["emil", "composite", "search"],
)
def test_a_kernel_model_predicts_many_bags_in_little_memory(estimator, monkeypatch):
    estimator.fit(BAGS, Y)
    many = np.random.default_rng(0).normal(size=(10_000, 8, 4))
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.01")
    scores = estimator.decision_function(many)
    np.testing.assert_allclose(scores[-5:], estimator.decision_function(many[-5:]))


def test_linear_prediction_reads_mapped_bags_where_they_lie(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "bags.npy", rng.normal(size=(60, 200, 100)).astype(np.float32))
    bags = np.load(tmp_path / "bags.npy", mmap_mode="r")
    fit = ms.EMILClassifier().fit(bags[:6, :5], Y[:6])
    assert peak_bytes(lambda: fit.predict(bags)) < bags.nbytes / 4
    expected = ms.Ellipsoids.from_bags(bags).scores(fit.coef_[0], fit.intercept_[0])
    np.testing.assert_allclose(fit.decision_function(bags), expected, atol=1e-10)


@pytest.fixture(scope="module")
def slides():
    return ms.datasets.make_slide_bags(24, bag_size=(2500, 3000), n_features=64, random_state=0)


@pytest.mark.parametrize(
    "settings", [{"pooling": ms.SoftMax(0.5)}, {"pooling": "mean"}, {"method": "lbfgs"}], ids=repr
)
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_large_bags_in_single_precision_are_fitted_from_their_files(slides, settings, tmp_path):
    for number, bag in enumerate(slides.bags):
        np.save(tmp_path / f"{number}.npy", bag)
    mapped = [np.load(tmp_path / f"{number}.npy", mmap_mode="r") for number in range(24)]
    fit, weights = ms.EMILClassifier(**settings), np.arange(24) > 0
    clone(fit).fit(BAGS, Y)
    peak = peak_bytes(lambda: fit.fit(mapped, slides.y, weights))
    assert peak < 0.5 * sum(bag.nbytes for bag in mapped)
    # Stacked beforehand, the bags are in double precision.
    model = fit.make_models(as_bags(slides.bags), slides.y, weights)[0]
    exact = model.objective(fit.coef_[0], fit.intercept_[0])
    assert fit.objective_[0] == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("together", [False, True])
def test_rows_in_blocks_act_as_their_stack(together):
    rng = np.random.default_rng(0)
    stack = rng.normal(size=(9000, 32)).astype(np.float32)
    bags = np.split(stack, [3000, 3010, 3500, 6000, 8990])
    rows = BlockRows.of(bags if together else [bag.copy() for bag in bags])
    assert (len(rows.blocks), rows.dtype, rows.shape) == (4, np.float32, stack.shape)
    assert all(np.shares_memory(block, stack) == together for block in rows.blocks)
    for part in (
        slice(0, 0),
        slice(5, 9),
        slice(2990, 6005),
        slice(None),
        slice(2990, 9500, 23),
        rng.choice(9000, (4, 5)),
    ):
        np.testing.assert_array_equal(rows[part], stack[part])
    w, u = rng.normal(size=32), rng.normal(size=9000)
    summing = sparse.random_array((7, 9000), density=0.01, rng=rng, format="csr")
    np.testing.assert_allclose(rows @ w, stack @ w)
    np.testing.assert_allclose(u @ rows, u @ stack)
    np.testing.assert_allclose(summing @ rows, summing @ stack)


@pytest.mark.parametrize(
    "estimator",
    [
        ms.EMILClassifier(),
        ms.EMILClassifier(pooling="max", method="cccp"),
        ms.EMILClassifier(kernel="rbf", max_basis=10),
        ms.RobustSVMClassifier(kappa=0.1),
    ],
    ids=repr,
)
def test_bags_that_are_left_in_place_give_the_same_fit(estimator, monkeypatch):
    stacked = clone(estimator).fit(BAGS, Y).objective_
    monkeypatch.setattr("mil_socp.data.bags._LARGE", 1)
    monkeypatch.setattr("mil_socp.data.bags._LEAST_BLOCK", 50)
    assert estimator.fit(BAGS, Y).objective_ == pytest.approx(stacked, rel=1e-3)


def test_a_fault_in_a_later_batch_names_its_own_bag():
    fit, bags = ms.EMILClassifier().fit(BAGS, Y), np.zeros((40, 1000, 4))
    bags[37, 5, 2] = np.inf
    with pytest.raises(InputError, match="Bag 37, instance 5 holds infinity in feature 2"):
        fit.predict(bags)


@pytest.mark.parametrize(
    "kind", [ms.EMILClassifier, ms.RobustSVMClassifier, ms.MISVMClassifier, ms.EMILRegressor]
)
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_ten_million_empty_columns_cost_only_coef(kind):
    bags, y = sparse_bags(n_bags=8, n_features=20)
    shape = 10**7
    wide = [
        sparse.csr_array((b.data, 1000 * b.indices, b.indptr), (b.shape[0], shape)) for b in bags
    ]
    narrow, fit = kind().fit(bags, y), kind(warm_start=True)
    assert peak_bytes(lambda: fit.fit(wide, y).predict(wide)) < 1.1 * 8 * shape
    np.testing.assert_allclose(fit.fit(wide, y).coef_[:, :20_000:1000], narrow.coef_, atol=0.02)
    assert fit.objective_ == pytest.approx(narrow.objective_, rel=1e-3)


def test_bags_from_a_data_loader_are_told_to_drop_the_first_axis():
    with pytest.raises(InputError, match=r"drop it: \[bag\[0\] for bag in X\]"):
        ms.EMILClassifier().fit([bag[None] for bag in BAGS], Y)


def test_a_search_does_not_take_a_data_loaders_bags_for_time_series():
    with pytest.raises(InputError, match=r"drop it: \[bag\[0\] for bag in X\]"):
        ms.EMILClassifierCV().fit([bag[None] for bag in BAGS], Y)


def test_heavier_bags_give_more_of_a_kernels_basis():
    bags = np.arange(4.0)[:, None, None] + np.zeros((4, 100, 1))
    kernel_map = ms.KernelMap(max_basis=60)
    kernel_map.fit_map(bags, [0, 1, 2, 3])
    np.testing.assert_allclose(np.bincount(kernel_map.basis_[:, 0].astype(int)), [0, 10, 20, 30])


def test_splits_number_the_bags_as_given_though_some_have_no_weight():
    kept, halves = np.flatnonzero(WEIGHTS), np.arange(30) < 12
    whole = ms.EMILClassifier(probability=True, cv=[(~halves, halves), (halves, ~halves)])
    part = clone(whole).set_params(cv=[(a[kept], b[kept]) for a, b in whole.cv])
    whole.fit(BAGS, Y, WEIGHTS)
    part.fit([BAGS[at] for at in kept], Y[kept], WEIGHTS[kept])
    np.testing.assert_array_equal(whole.calibration_, part.calibration_)


@pytest.mark.parametrize("request_", [True, "scaling_weight", None])
def test_routed_weights_reach_each_instance_of_a_transformer_that_asks(request_):
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=request_)
        last = ms.EMILClassifier().set_fit_request(sample_weight=True)
        alias = {request_: WEIGHTS} if isinstance(request_, str) else {}
        pipeline = make_pipeline(ms.PerInstance(scaler), last)
        pipeline.fit(BAGS, Y, sample_weight=WEIGHTS, **alias)
    counts = np.repeat(WEIGHTS, [len(bag) for bag in BAGS]) if request_ else None
    expected = np.average(np.vstack(BAGS), axis=0, weights=counts)
    np.testing.assert_allclose(pipeline[0].transformer_.mean_, expected)


def test_a_kernel_map_gives_frames_alone_and_in_a_pipeline():
    frames = [pd.DataFrame(bag, index=np.arange(len(bag)) + 7) for bag in BAGS]
    kernel_map = clone(ms.KernelMap(max_basis=5).set_output(transform="pandas"))
    mapped = kernel_map.fit_transform(frames)
    assert mapped[3].columns.tolist() == kernel_map.get_feature_names_out().tolist()
    assert mapped[3].index.equals(frames[3].index)
    np.testing.assert_allclose(mapped[3], ms.KernelMap(max_basis=5).fit(BAGS).transform(BAGS)[3])
    assert isinstance(kernel_map.fit(np.vstack(BAGS)).transform(BAGS[0]), pd.DataFrame)
    pipeline = make_pipeline(ms.PerInstance(StandardScaler()), ms.KernelMap(), ms.EMILClassifier())
    assert pipeline.set_output(transform="pandas").fit(BAGS, Y).score(BAGS, Y) > 0.8
    assert pipeline[-1].feature_names_in_[0] == "kernelmap0"


@pytest.mark.parametrize(
    "estimator",
    [
        ms.CompositeEMILClassifier(kernels=["rbf"], max_basis=10),
        ms.EMILClassifierCV(kernel="rbf", cv=2, max_basis=10),
    ],
    ids=["composite", "search"],
)
def test_fits_in_threads_leave_the_warning_filters_alone(estimator):
    clone(estimator).fit(BAGS, Y)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: clone(estimator).fit(BAGS, Y), range(8)))
    assert warnings.filters == before
