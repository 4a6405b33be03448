"""Poolings, losses and the user's own terms, through the estimators of bags."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import mil_socp as ms
from mil_socp import SoftMax, TopK
from mil_socp.exceptions import InputError, SolverError
from tests.support import random_bags

BAGS, Y = random_bags(n_bags=40, sizes=(1, 8))
POOLINGS = {
    "ellipsoid": ("ellipsoid", lambda z: z.mean() + (z.std(ddof=1) if len(z) > 1 else 0)),
    "mean": ("mean", np.mean),
    "max": ("max", np.max),
    "top 2": (TopK(2), lambda z: np.sort(z)[-2:].mean()),
    "soft-max": (SoftMax(0.5), lambda z: 0.5 * (logsumexp(z / 0.5) - np.log(len(z)))),
}
LOSSES = {"hinge": lambda m: np.maximum(1 - m, 0), "logistic": lambda m: np.logaddexp(0, -m)}
LINEAR = [
    ms.EMILClassifier,
    ms.RobustSVMClassifier,
    ms.MISVMClassifier,
    ms.miSVMClassifier,
    ms.InstanceSVMClassifier,
]


def falling_first(w, b):
    return [w[0] <= -0.1, w[2:] >= 0]


def lasso(w, b):
    return 2 * cp.norm1(w)


@pytest.mark.parametrize("method", ["cccp", "lbfgs"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", POOLINGS)
def test_scores_and_objective_are_those_of_a_loop_over_the_bags(name, loss, method):
    pooling, pool = POOLINGS[name]
    weights = np.resize([1, 2, 0.5], 40)
    fit = ms.EMILClassifier(pooling=pooling, loss=loss, method=method).fit(BAGS, Y, weights)
    w, b = fit.coef_[0], fit.intercept_[0]
    scores = np.array([pool(bag @ w) + b for bag in BAGS])
    np.testing.assert_allclose(fit.decision_function(BAGS), scores, atol=1e-10)
    assert fit.objective_[0] == pytest.approx(weights @ LOSSES[loss](Y * scores) + w @ w / 2)


@pytest.mark.parametrize("name", POOLINGS)
def test_shares_are_the_slopes_of_a_bags_score(name):
    pooling, pool = POOLINGS[name]
    fit = ms.EMILClassifier(pooling=pooling).fit(BAGS, Y)
    bags = random_bags(seed=1)[0]
    for z, shares in zip(fit.instance_scores(bags), fit.instance_shares(bags), strict=True):
        slopes = [(pool(z + step) - pool(z - step)) / 2e-6 for step in 1e-6 * np.eye(len(z))]
        np.testing.assert_allclose(shares, slopes, atol=1e-6)


@pytest.mark.parametrize("name", ["max", "soft-max"])
def test_a_pooling_takes_sparse_bags_kernels_and_three_classes(name):
    pooling, pool = POOLINGS[name]
    y, bags = np.arange(45) % 3, np.random.default_rng(0).normal(size=(45, 4, 3))
    bags[np.arange(45), 0, y] += 6
    dense = ms.EMILClassifier(pooling=pooling).fit(bags, y)
    other = clone(dense).fit([sparse.csr_array(bag) for bag in bags], y)
    np.testing.assert_allclose(other.objective_, dense.objective_, rtol=1e-2)
    kernel = ms.EMILClassifier(pooling=pooling, kernel="rbf", lam=0.1, max_basis=40).fit(bags, y)
    assert kernel.score(bags, y) > 0.9
    expected = [[pool(z) for z in scores.T] for scores in kernel.instance_scores(bags)]
    np.testing.assert_allclose(kernel.decision_function(bags), expected, atol=1e-10)


def test_composite_emil_takes_a_pooling_and_a_loss():
    fit = ms.CompositeEMILClassifier(pooling="max", loss="logistic", p=0, q=1, kernel_scaling=None)
    w, b = fit.fit(BAGS, Y).coef_[0], fit.intercept_[0]
    scores = np.array([(bag @ w).max() + b for bag in BAGS])
    np.testing.assert_allclose(fit.decision_function(BAGS), scores, atol=1e-10)
    expected = LOSSES["logistic"](Y * scores).sum() + np.abs(w).sum() ** 2 / 2
    assert fit.objective_[0] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["auto", "lbfgs"])
def test_bags_of_one_under_the_logistic_loss_are_logistic_regression(method):
    X = np.array([bag[0] for bag in BAGS])
    ours = ms.EMILClassifier(loss="logistic", lam=2, method=method).fit(X, Y)
    theirs = LogisticRegression(C=0.5, tol=1e-10).fit(X, Y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)


@pytest.mark.parametrize(
    "settings", [{}, {"step": "tight"}, {"solver": "clarabel"}, {"penalty": lasso}]
)
def test_auto_takes_convex_steps_on_small_bags(settings):
    fit = ms.EMILClassifier(pooling="max", **settings).fit(BAGS, Y)
    assert fit.result_[0].history[-1].report is not None


@pytest.mark.parametrize("kind", LINEAR)
def test_own_terms_hold_in_every_round_and_show_in_the_objective(kind):
    fit = kind(constraints=falling_first, penalty=lasso).fit(BAGS, Y)
    for entry in fit.result_[0].history:
        assert entry.solution.w[0] <= -0.1 + 1e-6
        assert entry.solution.w[2:].min() >= -1e-6
    w, b = fit.coef_[0], fit.intercept_[0]
    plain = kind().make_models(BAGS, Y)[0].objective(w, b)
    if kind is ms.RobustSVMClassifier:
        shapes = ms.Ellipsoids.from_bags(BAGS)
        plain = (
            np.maximum(
                1 - Y * (shapes.centres @ w + b) + shapes.scores(w, 0) - shapes.centres @ w, 0
            ).sum()
            + w @ w / 2
        )
    assert fit.objective_[0] == pytest.approx(plain + 2 * np.abs(w).sum(), rel=1e-5)


def test_a_model_with_own_terms_is_cloned_validated_saved_and_loaded(tmp_path):
    fit = ms.EMILClassifier(constraints=lambda w, b: [w >= 0], penalty=lasso).fit(BAGS, Y)
    assert cross_val_score(fit, BAGS, Y, cv=2).mean() > 0.7
    fit.save(tmp_path / "own.model")
    loaded = pickle.loads(pickle.dumps(ms.load(tmp_path / "own.model")))
    np.testing.assert_array_equal(loaded.decision_function(BAGS), fit.decision_function(BAGS))
    for again in (loaded.fit, loaded.make_models):
        with pytest.raises(InputError, match=r"set_params\(constraints="):
            again(BAGS, Y)
    loaded.set_params(constraints=fit.constraints, penalty=lasso).fit(BAGS, Y)
    assert loaded.objective_ == pytest.approx(fit.objective_)


def test_a_run_on_pooled_bags_becomes_a_classifier_with_the_same_parts():
    model = ms.EMILClassifier(pooling=TopK(2), loss="logistic").make_models(BAGS, Y)[0]
    result = ms.LBFGS().run(model)
    fit = ms.as_classifier(model, result)
    scores = model.scores(result.solution.w, result.solution.b)
    np.testing.assert_allclose(fit.decision_function(BAGS), scores, atol=1e-10)
    assert clone(fit).fit(BAGS, Y).objective_[0] == pytest.approx(result.objective)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pooling": "maximum"}, "Did you mean 'max'"),
        ({"pooling": TopK(2), "kappa": 2}, "kappa sizes the ellipsoid"),
        ({"loss": "squared"}, "hinge"),
        ({"constraints": falling_first, "method": "lbfgs"}, "method='cccp'"),
        ({"constraints": falling_first, "solver": "native"}, "native"),
        ({"penalty": lasso, "kernel": "rbf"}, "kernel='linear'"),
        ({"constraints": lambda w, b: [cp.norm(w) >= 1]}, "not convex"),
        ({"constraints": lambda w, b: [w >= 1, w <= 0]}, "[Ii]nfeasible|no w"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ms.exceptions.MilSocpError, match=message):
        ms.EMILClassifier(**settings).fit(BAGS, Y)


class RootMeanSquare:
    """It does not rise by c when every score does, so it matters where b is added."""

    def __call__(self, z, offsets):
        sizes, positive = np.diff(offsets), np.maximum(z, 0)
        values = np.sqrt(np.add.reduceat(positive**2, offsets[:-1]) / sizes)
        return values, positive / np.repeat(sizes * np.maximum(values, 1e-12), sizes)

    def expression(self, z):
        return cp.norm(cp.pos(z), axis=1) / np.sqrt(z.shape[1])


@pytest.mark.parametrize(
    "model",
    [
        ms.EMILClassifier(pooling=RootMeanSquare()),
        ms.CompositeEMILClassifier(pooling=RootMeanSquare()),
        ms.EMILClassifierCV(poolings=[RootMeanSquare()], kernel="linear"),
    ],
    ids=["plain", "composite", "search"],
)
def test_a_pooling_of_ones_own_predicts_with_the_model_that_was_fitted(model):
    data = ms.datasets.make_witness_bags(40, n_features=4, random_state=0)
    scores = model.fit(data.bags, data.y).decision_function(data.bags)
    assert model.score(data.bags, data.y) > 0.8
    if hasattr(model, "result_"):
        w, b = model.coef_[0], model.intercept_[0]
        expected = [np.sqrt(np.mean(np.maximum(bag @ w, 0) ** 2)) + b for bag in data.bags]
        assert scores == pytest.approx(expected)


def test_a_penalty_that_falls_ever_more_slowly_is_not_called_converged():
    bags, y = random_bags(shift=8)
    model = ms.EMILClassifier(lam=0, penalty=lambda w, b: -cp.log(w[0]), solver="clarabel")
    with pytest.warns(ConvergenceWarning, match="fall without limit"):
        assert not model.fit(bags, y).result_[0].converged


def test_bad_scaling_is_not_mistaken_for_an_empty_set():
    bags, y = random_bags()
    with pytest.raises(SolverError, match="Standardise the columns"):
        ms.EMILClassifier(constraints=lambda w, b: [w >= 1e7]).fit(bags, y)


def test_an_infinite_bound_is_refused_with_the_way_out():
    bags, y = random_bags(n_features=3)
    with pytest.raises(InputError, match=r"infinite number.*index them"):
        ms.EMILClassifier(constraints=lambda w, b: [w >= np.array([0, -np.inf, 0])]).fit(bags, y)
