import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel, sigmoid_kernel
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import mil_socp as ms
from mil_socp.exceptions import BandwidthWarning, InputError, MemoryLimitError
from tests.support import random_bags

BAGS, Y = random_bags()
ROWS = np.concatenate(BAGS)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_inner_products_of_features_are_the_kernel(kernel, form):
    fitted = ms.KernelMap(kernel=kernel, gamma=0.3).fit([form(bag) for bag in BAGS])
    features = np.concatenate(fitted.transform([form(bag) for bag in BAGS]))
    expected = pairwise_kernels(ROWS, metric=kernel, filter_params=True, gamma=0.3)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-7)


def test_a_capped_basis_gives_nystroms_approximation_and_covers_every_bag():
    fitted = ms.KernelMap(max_basis=len(BAGS))
    features = np.concatenate(fitted.fit_transform(BAGS))
    theirs = (
        Nystroem(gamma=fitted.gamma_, n_components=len(BAGS)).fit(fitted.basis_).transform(ROWS)
    )
    np.testing.assert_allclose(features @ features.T, theirs @ theirs.T, atol=1e-9)
    assert all(row in bag for row, bag in zip(fitted.basis_, BAGS, strict=True))
    np.testing.assert_array_equal(ms.KernelMap(max_basis=len(BAGS)).fit(BAGS).basis_, fitted.basis_)


@pytest.mark.parametrize("kind", [ms.EMILClassifier, ms.RobustSVMClassifier, ms.MISVMClassifier])
def test_a_linear_kernel_through_the_map_gives_the_linear_objective(kind):
    plain = kind().fit(BAGS, Y)
    piped = make_pipeline(ms.KernelMap(kernel="linear"), kind()).fit(BAGS, Y)
    called = kind(kernel=lambda left, right: left @ right.T).fit(BAGS, Y)
    for fitted, objective in ((piped, piped[-1].objective_), (called, called.objective_)):
        np.testing.assert_allclose(objective, plain.objective_, rtol=1e-4)
        np.testing.assert_allclose(
            fitted.decision_function(BAGS), plain.decision_function(BAGS), atol=1e-2
        )


def test_kernel_emil_on_bags_of_one_is_the_kernel_svm():
    y = np.sign(np.linalg.norm(ROWS, axis=1) - 2)
    ours = ms.EMILClassifier(kernel="rbf", lam=0.5).fit(ROWS, y)
    theirs = SVC(C=2, gamma=ours.gamma_, tol=1e-8).fit(ROWS, y)
    new = ROWS[:20] + 0.3
    np.testing.assert_allclose(
        ours.decision_function(new), theirs.decision_function(new), atol=1e-3
    )


def test_the_bandwidth_is_visible_and_follows_the_units():
    gammas = [
        ms.EMILClassifier(kernel="rbf").fit([k * bag for bag in BAGS], Y).gamma_ for k in (1, 1e9)
    ]
    assert gammas[0] == pytest.approx(1e18 * gammas[1])
    assert ms.EMILClassifier(kernel="rbf", gamma=0.25).fit(BAGS, Y).gamma_ == 0.25
    assert ms.EMILClassifier().fit(BAGS, Y).gamma_ is None


@pytest.mark.parametrize(("gamma", "symptom"), [(1e3, "identity"), (1e-14, "constant")])
def test_an_unsuitable_bandwidth_is_warned_about(gamma, symptom):
    with pytest.warns(BandwidthWarning, match=symptom):
        ms.EMILClassifier(kernel="rbf", gamma=gamma).fit(BAGS + BAGS, np.tile(Y, 2))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (sigmoid_kernel, "'sigmoid_kernel' is indefinite"),
        (lambda a, b: rbf_kernel(a + 1, b), "not symmetric"),
        (lambda a, b: 1.0, "must map"),
        (lambda a, b: np.nan * (a @ b.T), "NaN"),
        ("rfb", "Did you mean 'rbf'"),
    ],
)
def test_a_bad_kernel_is_named(kernel, message):
    with pytest.raises(InputError, match=message):
        ms.EMILClassifier(kernel=kernel).fit(BAGS, Y)


def test_a_low_rank_kernel_in_single_precision_is_accepted():
    fitted = ms.KernelMap(kernel=lambda a, b: (a @ b.T).astype(np.float32)).fit(BAGS)
    assert fitted.projection_.shape[1] == 4


def test_a_warm_start_needs_the_same_basis():
    fitted = ms.EMILClassifier(kernel="rbf", gamma=0.2, max_basis=40, warm_start=True).fit(BAGS, Y)
    before = fitted.objective_[0]
    assert fitted.fit(BAGS, Y).result_[0].history[0].objective == pytest.approx(before, rel=1e-6)
    fitted.set_params(max_basis=None).fit(BAGS, Y)
    assert fitted.objective_ == pytest.approx(clone(fitted).fit(BAGS, Y).objective_, rel=1e-9)


def test_named_columns_are_put_in_order_and_a_pickle_scores_alike():
    frames = [pd.DataFrame(bag, columns=list("abcd")) for bag in BAGS]
    fitted = ms.EMILClassifier(kernel="poly").fit(frames, Y)
    scores = pickle.loads(pickle.dumps(fitted)).decision_function([f[list("dcba")] for f in frames])
    np.testing.assert_allclose(scores, fitted.decision_function(frames))


def test_a_basis_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.01")
    with pytest.raises(MemoryLimitError, match="max_basis"):
        ms.KernelMap(max_basis=None).fit(np.arange(4000.0).reshape(-1, 2))


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(ms.KernelMap())
