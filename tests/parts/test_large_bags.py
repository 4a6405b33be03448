"""Large bags with rare witnesses, on simulated slides."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import mil_socp as ms
from mil_socp.models import ellipsoids as pooled_bags
from mil_socp.models.ellipsoids import bag_score
from tests.parts_support import POOLINGS, simulated

SHAPE = {"bag_size": (250, 350), "n_features": 64, "witness_fraction": (0.005, 0.03)}
TRAIN, TEST = (ms.datasets.make_slide_bags(40, random_state=seed, **SHAPE) for seed in (0, 1))


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr(pooled_bags, "_LARGE", 1)


@pytest.mark.usefixtures("everything_is_large")
@pytest.mark.parametrize("pooling", ["max", "top 2.5", "soft-max"])
def test_rare_witnesses_are_found(pooling):
    model = ms.EMIL(ms.PooledBags(TRAIN.bags, POOLINGS[pooling][0]), TRAIN.y)
    result = ms.LBFGS().run(model)
    w, b = result.solution.w, result.solution.b
    scores = [POOLINGS[pooling][1](bag @ w) for bag in TEST.bags]
    assert roc_auc_score(TEST.y, scores) > 0.95
    margins = TRAIN.y * [POOLINGS[pooling][1](bag @ w) + b for bag in TRAIN.bags]
    assert result.objective == pytest.approx(np.maximum(1 - margins, 0).sum() + w @ w / 2, rel=1e-3)


def test_the_gradient_that_passes_over_idle_bags_is_the_gradient():
    model = ms.EMIL(
        ms.PooledBags([bag.astype(float) for bag in TRAIN.bags], ms.SoftMax(0.5)), TRAIN.y
    )
    start = ms.LBFGS().initial(model)
    margins = model.y * model.scores(start.w, start.b)
    pulls = -model.y * np.clip(1 - margins, 0, 1)
    assert 0 < np.count_nonzero(pulls) < len(pulls)
    expected = pulls @ model.witnesses(start.w) + start.w
    np.testing.assert_allclose(model.smoothed(start.w, start.b, 1.0).w, expected, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_scatter_is_the_weighted_sum_of_covariances(form):
    bags, _, _, weights = simulated()
    pooled = ms.PooledBags([form(bag) for bag in bags], "max")
    each = np.array([np.cov(bag.T, ddof=0) if len(bag) > 1 else np.zeros((4, 4)) for bag in bags])
    np.testing.assert_allclose(pooled.scatter(weights), np.tensordot(weights, each, 1))
    np.testing.assert_allclose(pooled.variances_within(), np.diag(each.sum(axis=0)))


@pytest.mark.usefixtures("everything_is_large")
def test_ellipsoids_stay_as_instances_only_where_factors_would_not_pay():
    bags, y, _, _ = simulated()
    kappa = ms.GaussianKappa(0.3)
    direct = bag_score(bags, "ellipsoid", kappa, steps=False)
    assert isinstance(direct, ms.PooledBags)
    shapes = ms.Ellipsoids.from_bags(bags, kappa=kappa)
    fits = [ms.LBFGS(tol=1e-7).run(ms.EMIL(score, y)).objective for score in (direct, shapes)]
    assert fits[0] == pytest.approx(fits[1], rel=1e-3)
    tall = [bag[:, :8] for bag in TRAIN.bags]
    assert isinstance(bag_score(tall, "ellipsoid", steps=False), ms.Ellipsoids)


def test_auto_turns_to_descent_only_on_large_bags(monkeypatch):
    fit = ms.EMILClassifier(pooling=ms.TopK(3))
    assert fit.fit(TRAIN.bags, TRAIN.y).result_[0].history[-1].report.solver == "native"
    monkeypatch.setattr(pooled_bags, "_LARGE", 1)
    assert fit.fit(TRAIN.bags, TRAIN.y).result_[0].history[-1].report is None
    assert "_large" not in vars(fit)


def test_bags_learnt_by_heart_do_not_displace_faint_witnesses():
    settings = {"bag_size": 2000, "n_features": 384, "shift": 3.5, "population": 33}
    train, test = (
        ms.datasets.make_slide_bags(40, random_state=state, **settings) for state in (33, 1033)
    )
    fit = ms.EMILClassifier(pooling=ms.SoftMax(0.5)).fit(train.bags, train.y)
    assert roc_auc_score(test.y, fit.decision_function(test.bags)) > 0.85
