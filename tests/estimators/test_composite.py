import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.support import (
    WEIGHT_EQUIVALENCE_CHECKS,
    brute_force_scores,
    degenerate_sets,
    random_bags,
    sparse_bags,
)

Composite = ms.CompositeEMILClassifier
BAGS, Y = random_bags(n_bags=40, n_features=12)
TABLE = np.array([0.3 * bag[0] + bag[-1] for bag in BAGS]) * np.linspace(0.5, 2, 12)
GROUPS = np.repeat(list("abcd"), 3)
VIEWS = {"signal": [0, 1, 2], "noise": [3, 4, 5], "rest": range(5, 12)}
TREE = {"front": {"a": [0, 1, 2], "b": [2, 3, 4, 5]}, "back": {"c": [6, 7, 8], "d": [9, 10, 11]}}


def test_scikit_learns_checks():
    checks = check_estimator(Composite(), expected_failed_checks=WEIGHT_EQUIVALENCE_CHECKS)
    assert sum(check["status"] == "passed" for check in checks) > 50


@pytest.mark.parametrize("lam", [0.3, 20.0])
@pytest.mark.parametrize(
    "settings",
    [
        *({"p": p, "q": q} for p, q in [(0, 1), (1, 0), (0.5, 0.5), (0.2, 0.3), (0, 0)]),
        {"kernel_scaling": "variance"},
        {"kernel_scaling": "trace"},
        {"feature_groups": TREE, "p": (0.3, 0.3), "q": 0.4},
        {"feature_groups": "views", "views": VIEWS, "kernels": ["linear", "rbf", "poly"]},
        {"kernels": "gak", "kernel_scaling": "variance"},
    ],
    ids=str,
)
def test_bags_of_one_are_ckl(settings, lam):
    settings = {"feature_groups": GROUPS, "kernel_scaling": None} | settings
    ours = Composite(lam=lam, **settings).fit(TABLE[:, None], Y)
    ckl = ms.CKLClassifier(C=1 / lam, tol=1e-7, **settings).fit(TABLE, Y)
    np.testing.assert_allclose(ours.objective_, lam * ckl.objective_, rtol=1e-4)
    pd.testing.assert_frame_equal(ours.relevance(), ckl.relevance(), atol=0.02)
    pd.testing.assert_frame_equal(ours.kernel_weights(), ckl.kernel_weights(), atol=0.02)
    assert ((ours.group_relevance_ == 0) == (ckl.group_relevance_ == 0)).all()
    new = TABLE[::-1] * 0.9
    # b is not unique where no sample lies on the margin.
    assert np.ptp(ours.decision_function(new[:, None]) - ckl.decision_function(new)) < 0.05


@pytest.mark.parametrize("kappa", [1.0, ms.GaussianKappa(0.5)])
def test_no_exponents_is_emil(kappa):
    shared = {"lam": 2.0, "kappa": kappa, "tol": 1e-9}
    plain = ms.EMILClassifier(**shared).fit(BAGS, Y)
    ours = Composite(feature_groups=GROUPS, p=0, q=0, kernel_scaling=None, **shared)
    np.testing.assert_allclose(ours.fit(BAGS, Y).objective_, plain.objective_, rtol=1e-8)
    np.testing.assert_allclose(ours.coef_, plain.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.decision_function(BAGS), plain.decision_function(BAGS), 1e-5)


def test_constraints_speak_of_the_input_columns():
    bags = [bag * np.linspace(0.1, 10, 12) for bag in BAGS]
    fit = Composite(views=VIEWS, constraints=lambda w, b: [w >= 0, w[5] == 0.2]).fit(bags, Y)
    assert fit.coef_.min() > -1e-6
    assert fit.coef_[0, 5] == pytest.approx(0.2, abs=1e-5)


def test_lbfgs_takes_a_mixed_norm_that_is_smooth():
    fit = Composite(feature_groups=GROUPS, p=0.2, q=0.3, lam=5.0).fit(TABLE, Y)
    descent = clone(fit).set_params(method="lbfgs").fit(TABLE, Y)
    assert descent.objective_ == pytest.approx(fit.objective_, rel=2e-3)


def test_it_finds_the_two_shifted_groups_of_twenty():
    shape = {"n_features": 100, "shift": 2, "shifted_features": (0, 1, 2, 5, 6)}
    train, test = (ms.datasets.make_witness_bags(n, **shape, random_state=n) for n in (200, 1000))
    ours = Composite(feature_groups=np.arange(100) // 5, p=1, q=1, lam=0.3).fit(train.bags, train.y)
    plain = [ms.EMILClassifier(lam=lam).fit(train.bags, train.y) for lam in (1, 10, 30)]
    assert np.flatnonzero(ours.group_relevance_).tolist() == [0, 1]
    assert not ours.coef_[0, 10:].any()
    assert not ours.sigma_[0, 10:].any()
    assert ours.score(test.bags, test.y) > max(fit.score(test.bags, test.y) for fit in plain)


def test_coef_is_on_the_input_columns_whatever_their_units():
    units = 10.0 ** np.arange(-5, 7)
    bags = [(bag + 3) * units for bag in BAGS]
    fit, base = (
        Composite(feature_groups=GROUPS, kappa=0.7, tol=1e-8).fit(X, Y) for X in (bags, BAGS)
    )
    np.testing.assert_allclose(fit.coef_ * units, base.coef_, atol=1e-2)
    w, b = fit.coef_[0], fit.intercept_[0]
    np.testing.assert_allclose(fit.decision_function(bags), brute_force_scores(bags, w, b, 0.7))
    np.testing.assert_allclose(fit.instance_scores(bags)[3], bags[3] @ w + b)


def test_prediction_computes_no_dropped_kernel_and_agrees_with_the_model():
    calls = []

    def counted(name):
        def kernel(left, right):
            calls.append(name)
            return np.exp(-((left[:, None] - right) ** 2).mean(axis=2) / 4)

        return kernel

    kernels = {name: (counted(name), columns) for name, columns in VIEWS.items()}
    fit = Composite(kernels=kernels, feature_groups=list(VIEWS), p=1, q=1, lam=3, max_basis=30)
    model, result = fit.make_models(BAGS, Y)[0], fit.fit(BAGS, Y).result_[0]
    calls.clear()
    scores = fit.decision_function(BAGS)
    assert calls == ["signal"]
    assert fit.kernel_maps_[1:] == [None, None]
    assert not hasattr(fit, "coef_")
    np.testing.assert_allclose(
        scores, model.scores(result.solution.w, result.solution.b), atol=1e-6
    )
    assert set(model.blocks[result.subproblem(model, -1).columns]) == {0}


def test_three_classes_by_name_and_their_plots():
    names, y = [f"c{j}" for j in range(12)], np.resize(["u", "v", "w"], 45)
    bags = np.random.default_rng(0).normal(size=(45, 4, 12))
    for start, column in enumerate((0, 6, 9)):
        bags[start::3, 0, column] += 8
    frames = [pd.DataFrame(bag, columns=names) for bag in bags]
    fit = Composite(feature_groups=TREE, p=(0.5, 0.5), q=1).fit(frames, y)
    leaders = fit.relevance(1).idxmax(axis=1).to_dict()
    assert leaders == {"u": ("front", "a"), "v": ("back", "c"), "w": ("back", "d")}
    assert fit.kernel_weights().idxmax(axis=1).tolist() == ["c0", "c6", "c9"]
    assert fit.score([frame[names[::-1]] for frame in frames], y) > 0.95
    assert fit.instance_scores(frames)[0].shape == (4, 3)
    for plot in (ms.plot.kernel_weights, ms.plot.relevance):
        assert plot(fit, positive="v", ax=Figure().subplots()).patches


def test_bags_of_channels_are_their_flattened_tables():
    epochs = [bag.reshape(-1, 4, 3) for bag in BAGS]
    fit = Composite(feature_groups="channels", names=list("abcd")).fit(epochs, Y)
    flat = Composite(feature_groups=GROUPS).fit(BAGS, Y)
    pd.testing.assert_frame_equal(fit.relevance(), flat.relevance())
    np.testing.assert_allclose(fit.decision_function(epochs), flat.decision_function(BAGS))
    places = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    assert ms.plot.scalp(fit.group_relevance_, places, ax=Figure().subplots()).has_data()
    with pytest.raises(InputError, match=r"\(instances, 4, 3\), but bag 0"):
        fit.predict([bag.reshape(-1, 3, 4) for bag in BAGS])


def test_weights_count_as_repeats():
    counts, estimator = np.resize([1, 2, 0], 40), Composite(feature_groups=GROUPS, tol=1e-6)
    repeats = np.repeat(np.arange(40), counts)
    repeated = clone(estimator).fit([BAGS[i] for i in repeats], Y[repeats])
    weighted = clone(estimator).fit(BAGS, Y, sample_weight=counts)
    np.testing.assert_allclose(weighted.objective_, repeated.objective_, rtol=1e-4)
    estimator.set_params(kernel_scaling=None)
    by_class = clone(estimator).set_params(class_weight={1: 3}).fit(BAGS, Y)
    np.testing.assert_allclose(by_class.objective_, estimator.fit(BAGS, Y, 2 + Y).objective_)


@pytest.mark.parametrize("settings", [{}, {"kernels": ["linear", "poly"], "max_basis": 20}])
def test_sparse_bags_give_the_dense_fit(settings):
    bags, y = sparse_bags(n_features=40)
    dense, estimator = [bag.toarray() for bag in bags], Composite(tol=1e-6, **settings)
    fit = clone(estimator.set_params(feature_groups=np.arange(40) // 10)).fit(bags, y)
    np.testing.assert_allclose(fit.objective_, estimator.fit(dense, y).objective_, rtol=1e-3)
    np.testing.assert_allclose(fit.decision_function(bags), fit.decision_function(dense), atol=1e-9)
    assert sparse.issparse(fit.make_models(bags, y)[0].plain.score.centres)


@pytest.mark.parametrize("name", degenerate_sets())
def test_degenerate_bags_converge(name):
    bags, y = degenerate_sets()[name]
    for exponent in (0.5, 1):
        fit = Composite(p=exponent, q=exponent).fit(bags, y)
        assert fit.result_[0].converged
        assert fit.objective_[0] <= len(y) * (1 + 1e-6)
        assert np.isfinite(fit.decision_function(bags)).all()


def test_a_warm_start_resumes_unless_it_would_need_a_dropped_group():
    fit = Composite(feature_groups=GROUPS, p=1, q=1, lam=3.0, warm_start=True).fit(BAGS, Y)
    before, rounds = fit.objective_[0], fit.n_iter_
    assert fit.fit(BAGS, Y).result_[0].history[0].objective == pytest.approx(before)
    assert fit.n_iter_ < rounds
    cold = clone(fit.set_params(lam=0.01)).fit(BAGS, Y)
    np.testing.assert_array_equal(fit.fit(BAGS, Y).coef_, cold.coef_)
    fit.set_params(feature_groups=None).fit([bag[:, :5] for bag in BAGS], Y)
    assert fit.coef_.shape == (1, 5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature_groups": {"a": range(11)}}, "column 'x11' is in no group"),
        ({"feature_groups": {"a": range(12), "b": []}}, "group 'b' is empty"),
        ({"feature_groups": {"a": [0], "b": {"c": range(12)}}}, r"ragged: group \('b', 'c'\)"),
        ({"feature_groups": TREE}, "number of exponents is wrong"),
        ({"feature_groups": "channels"}, r"\(instances, channels, frames\)"),
        ({"kernels": "precomputed"}, "one of .* not 'precomputed'"),
        ({"kernels": {"odd": lambda a, b: -a @ b.T}}, "kernel 'odd'"),
        ({"kernel_scaling": "unit"}, "kernel_scaling"),
        ({"method": "lbfgs"}, "mixed norm"),
        ({"kernels": "rbf", "constraints": lambda w, b: [w >= 0]}, "to be linear"),
        ({"solver": "libsvm"}, "libsvm"),
        ({"kappa": np.ones(40)}, "kappa"),
        ({"lam": 0}, "lam"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        Composite(**settings).fit(BAGS, Y)


@pytest.mark.parametrize(("p", "q"), [(1, 0), (0.5, 0.5), (0, 1)])
def test_empty_columns_change_nothing_where_the_problem_is_convex(p, q):
    padded = sparse.csr_array(np.insert(TABLE, [0, 5, 5, 12], 0, axis=1))
    groups = np.insert(GROUPS, [0, 5, 5, 12], list("abbe"))
    wide = Composite(feature_groups=groups, p=p, q=q, tol=1e-7).fit(padded, Y)
    narrow = Composite(feature_groups=GROUPS, p=p, q=q, tol=1e-7).fit(TABLE, Y)
    assert wide.objective_ == pytest.approx(narrow.objective_, rel=1e-6)
    assert not wide.coef_[0, [0, 6, 7, 15]].any()
