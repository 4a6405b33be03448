import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import mil_socp as ms
from tests.kernel_support import real_set


def test_p300_needs_few_electrodes_and_finds_the_visual_ones(data_dir):
    data = real_set(data_dir, "p300_bci2_iib")
    X, y = scale(data["X"].reshape(3240, -1).astype(float)).reshape(-1, 64, 14), data["y"]
    aucs, shares = [], []
    for seed in range(2):
        train = np.random.default_rng(seed).permutation(3240) < 567
        fit = ms.CKLClassifier(feature_groups="channels", p=1, q=1, C=10).fit(X[train], y[train])
        aucs.append(roc_auc_score(y[~train], fit.decision_function(X[~train])))
        shares.append(fit.group_relevance_[0])
    assert np.mean(aucs) >= 0.85
    assert np.count_nonzero(shares, axis=1).mean() <= 16
    assert {"PO7", "PO8"} <= set(data["channels"][np.argsort(-np.mean(shares, axis=0))[:5]])


def test_mfeat_gives_each_digit_a_weight_for_each_named_view(data_dir):
    data = real_set(data_dir, "mfeat")
    X, y = scale(data["X"].astype(float)), data["y"]
    fit = ms.MKLClassifier(kernels="rbf", views=data["group_names"][data["groups"]])
    weights = fit.fit(X[::8], y[::8]).kernel_weights()
    assert weights.columns.tolist() == ["fou", "fac", "kar", "pix", "zer", "mor"]
    assert weights.sum(axis=1).tolist() == pytest.approx([1] * 10)
    assert fit.score(X[1::8], y[1::8]) > 0.94


@pytest.mark.filterwarnings("error")
def test_the_usual_dictionary_keeps_few_kernels(data_dir):
    data = real_set(data_dir, "uci_liver")
    fit = ms.MKLClassifier(kernels="usual", kernel_scaling="trace", C=100)
    fit.fit(scale(data["X"]), data["y"])
    assert fit.result_[0].status == "optimal"
    assert 0 < np.count_nonzero(fit.sigma_) < 15 < fit.sigma_.size == 91


@pytest.mark.parametrize("name", ["rosmap", "mfeat"])
def test_probabilities_beat_the_class_prior_on_held_out_rows(data_dir, name):
    data = real_set(data_dir, name)
    X, new, y, truth = train_test_split(
        scale(data["X"].astype(float)),
        data["y"],
        train_size=150,
        stratify=data["y"],
        random_state=0,
    )
    fit = ms.MKLClassifier(views=data["groups"], probability=True, cv=3, tol=1e-3).fit(X, y)
    prior = DummyClassifier().fit(X, y).predict_proba(new)
    assert log_loss(truth, fit.predict_proba(new)) < 0.95 * log_loss(truth, prior)
