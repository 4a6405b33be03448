"""The annealed SVMs, MICA, GPMIL, EM-DD and APR as estimators, on simulated bags."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import mil_socp as ms
from mil_socp.exceptions import FitWarning, InputError
from tests.support import WEIGHT_EQUIVALENCE_CHECKS, degenerate_sets, random_bags, sparse_bags

ANNEALED = [ms.ALSVMClassifier, ms.ALPSVMClassifier, ms.AWSVMClassifier]
WITH_LAM = [*ANNEALED, ms.MICAClassifier, ms.GPMILClassifier]
ITERATIVE = [*WITH_LAM, ms.EMDDClassifier]
KINDS = [*ITERATIVE, ms.APRClassifier]
BAGS, Y = random_bags(shift=4)


def quick(kind, **settings):
    """The estimator with a short schedule, or with few starts."""
    known = kind().get_params()
    short = {name: v for name, v in {"cooling": 20, "n_starts": 2}.items() if name in known}
    return kind(**short | settings)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_scikit_learns_checks(kind):
    # Hundreds of the fits are to noise, where a full descent would only spend time.
    coarse = {"max_iter": 1, "tol": 0} if kind in ITERATIVE else {}
    check_estimator(quick(kind, **coarse), expected_failed_checks=WEIGHT_EQUIVALENCE_CHECKS)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not ms.ALPSVMClassifier])
def test_they_find_the_shifted_instance_in_new_bags(kind):
    fit = kind().fit(*random_bags(n_bags=80, shift=6))
    bags, y = random_bags(seed=1, n_bags=40, shift=6)
    assert fit.score(bags, y) >= 0.95
    assert all(scores.argmax() == 0 for scores in fit.instance_scores(bags[::2]))


@pytest.mark.parametrize(
    "estimator",
    [ms.ALSVMClassifier(), ms.ALPSVMClassifier(positive_share=0.25, balance=10)],
    ids=["AL", "ALP"],
)
def test_annealing_flips_the_labels_of_all_but_the_planted_witnesses(estimator):
    bags, y = np.random.default_rng(0).normal(size=(40, 8, 3)), np.arange(40) % 2
    planted = np.outer(y, np.arange(8) < 2).astype(bool)
    bags[planted, 0] += 7
    copied = ms.InstanceSVMClassifier().fit(bags, y)
    assert (np.array(copied.instance_scores(bags)) > 0)[~planted].any()
    np.testing.assert_array_equal(
        np.array(estimator.fit(bags, y).instance_scores(bags)) > 0, planted
    )


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_bags_give_a_finite_fit(kind):
    for name, (bags, y) in degenerate_sets().items():
        if kind is not ms.APRClassifier or not sparse.issparse(bags[0]):
            assert np.isfinite(quick(kind).fit(bags, y).decision_function(bags)).all(), name


@pytest.mark.parametrize("kind", KINDS)
def test_three_classes_are_fitted_one_against_the_rest(kind):
    bags, y = np.random.default_rng(0).normal(size=(30, 2, 3)), np.arange(30) % 3
    bags[np.arange(30), 0, y] += 8
    scores = quick(kind).fit(bags, np.array(list("abc"))[y]).decision_function(bags)
    np.testing.assert_allclose(scores[:, 1], quick(kind).fit(bags, y == 1).decision_function(bags))


@pytest.mark.parametrize("kind", WITH_LAM)
def test_a_weight_of_two_is_a_repeated_bag_and_sparse_bags_agree(kind):
    repeated = quick(kind).fit([*BAGS, *BAGS[:6]], [*Y, *Y[:6]])
    weighted = quick(kind).fit(map(sparse.csr_array, BAGS), Y, 1 + (np.arange(len(Y)) < 6))
    assert weighted.objective_ == pytest.approx(repeated.objective_, rel=2e-3)


@pytest.mark.parametrize("kind", ITERATIVE)
def test_wide_sparse_bags_are_never_made_dense(kind, monkeypatch):
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.02")
    bags, y = sparse_bags(n_features=66_000)
    fit = quick(kind, **{"lam": 0.1} if kind in WITH_LAM else {}).fit(bags, y)
    assert fit.score(bags, y) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_collapse_to_one_class_is_warned_of(kind):
    settings, scale = ({"lam": 1e6}, 1) if kind in WITH_LAM else ({}, 0)
    with pytest.warns(FitWarning, match="w = 0|one class"):
        quick(kind, **settings).fit([scale * bag for bag in BAGS[1:]], Y[1:])


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
@pytest.mark.parametrize("kind", [*ANNEALED, ms.GPMILClassifier, ms.EMDDClassifier])
@pytest.mark.parametrize(("limit", "status"), [("max_iter", "iteration"), ("time_limit", "time")])
def test_a_limit_gives_a_warning_a_status_and_a_history(kind, limit, status):
    with pytest.warns(ConvergenceWarning, match=limit):
        result = kind(**{limit: int(limit == "max_iter")}).fit(*random_bags(shift=1)).result_[0]
    assert result.status == f"{status} limit"
    assert result.objective <= result.history[0].objective


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        *(
            (ms.ALPSVMClassifier(positive_share=p), "positive_share (must be|is a share)")
            for p in (0, 8, np.nan, "1/8")
        ),
        *(
            (ms.ALSVMClassifier(cooling=rate), "cooling must be")
            for rate in (1, 0.5, np.inf, "fast")
        ),
        (ms.AWSVMClassifier(temperature=0), "temperature.* above zero"),
        (ms.ALPSVMClassifier(balance=-1), "balance"),
        *((ms.MICAClassifier(norm=norm), "1 or 2") for norm in (1.5, "auto")),
        (ms.MICAClassifier(solver="native"), "linear programs"),
        (ms.EMDDClassifier(n_starts=0), "n_starts"),
        (ms.APRClassifier(tau=1), "between 0 and 1"),
        (ms.APRClassifier(epsilon=0), "above zero"),
    ],
)
def test_bad_settings_are_refused_before_the_bags_are_read(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(None, None)


def test_apr_says_that_it_takes_neither_weights_nor_sparse_bags():
    with pytest.raises(InputError, match=r"no .sample_weight|no sample_weight"):
        ms.APRClassifier().fit(BAGS, Y, sample_weight=np.ones(len(Y)))
    with pytest.raises(InputError, match="toarray"):
        ms.APRClassifier().fit(*sparse_bags())


@pytest.mark.parametrize("kind", [ms.EMDDClassifier, ms.APRClassifier])
def test_regions_follow_the_units_of_the_columns(kind):
    moved = [bag * [1e9, 1e-6, 1, 3] + [5e9, 0, -1e4, 0] for bag in BAGS]
    plain, other = quick(kind).fit(BAGS, Y), quick(kind).fit(moved, Y)
    np.testing.assert_array_equal(other.predict(moved), plain.predict(BAGS))


def test_apr_finds_a_planted_box():
    rng = np.random.default_rng(0)
    rows = rng.uniform(-5, 5, size=(3000, 5))
    bags = rows[~(np.abs(rows[:, :2] - [2, -1]) < 1.5).all(axis=1)][:1000].reshape(200, 5, 5)
    bags[::2, 0, :2] = rng.uniform([1, -2], [3, 0], size=(100, 2))
    fit = ms.APRClassifier().fit(bags, np.arange(200) % 2 == 0)
    np.testing.assert_allclose([fit.lower_[0, :2], fit.upper_[0, :2]], [[1, -2], [3, 0]], atol=0.5)
    assert np.isinf([fit.lower_[0, 2:], fit.upper_[0, 2:]]).all()


def test_em_dd_finds_a_planted_point_and_its_probabilities_are_the_models():
    rng = np.random.default_rng(0)
    bags, y = rng.uniform(-5, 5, size=(100, 3, 4)), np.arange(100) % 2
    bags[y == 1, 0, :2] = rng.normal([2, -1], 0.1, size=(50, 2))
    fit = ms.EMDDClassifier().fit(bags, y)
    np.testing.assert_allclose(fit.point_[0, :2], [2, -1], atol=0.15)
    assert fit.scales_[0, :2].min() > 10 * fit.scales_[0, 2:].max()
    chances = np.exp(-np.square(fit.scales_ * (bags - fit.point_)).sum(axis=2).min(axis=1))
    np.testing.assert_allclose(fit.predict_proba(bags)[:, 1], chances, atol=1e-12)
    assert fit.objective_[0] == pytest.approx(-np.log(np.where(y, chances, 1 - chances)).sum())


def test_micas_kernel_weights_are_those_of_the_expansion():
    fit = ms.MICAClassifier(kernel="rbf", gamma=0.1, lam=0.3).fit(BAGS, Y)
    values = np.exp(-0.1 * np.square(BAGS[0][:, None] - fit.kernel_map_.basis_).sum(axis=2))
    expected = values @ fit.coef_[0] + fit.intercept_
    np.testing.assert_allclose(fit.instance_scores(BAGS)[0], expected, atol=1e-6)
    assert 0 < np.count_nonzero(fit.coef_) < 0.2 * fit.coef_.size


def test_mica_with_the_2_norm_is_mi_svm():
    ours, theirs = ms.MICAClassifier(norm=2).fit(BAGS, Y), ms.MISVMClassifier().fit(BAGS, Y)
    np.testing.assert_array_equal(ours.coef_, theirs.coef_)


@pytest.mark.parametrize("kind", WITH_LAM)
def test_own_constraints_hold(kind):
    fit = quick(kind, constraints=lambda w, b: [w[0] <= 0.1]).fit(BAGS[:12], Y[:12])
    assert fit.coef_[0, 0] <= 0.1 + 1e-5
    assert fit.result_[0].converged


@pytest.mark.parametrize("kind", [ms.ALSVMClassifier, ms.MICAClassifier, ms.GPMILClassifier])
def test_lam_can_be_searched_for(kind):
    assert quick(kind, lam="auto", cv=2).fit(*random_bags(shift=6)).best_score_ >= 0.9


@pytest.mark.parametrize("kind", [ms.MICAClassifier, ms.EMDDClassifier, ms.APRClassifier])
def test_an_offset_or_one_huge_value_does_not_spoil_the_fit(kind):
    bags, y = np.random.default_rng(0).normal(size=(40, 5, 3)), np.arange(40) % 2
    bags[y == 1, 0, 0] += 7
    spoilt = bags.copy()
    spoilt[1, 1, 0] = 1e12
    for given in (bags + 1e9, spoilt):
        with warnings.catch_warnings(action="error"):
            assert kind().fit(given, y).score(given, y) >= 0.95


@pytest.mark.parametrize("seed", [1, 5, 8])
def test_apr_finds_witnesses_whose_tails_touch_the_background(seed):
    bags, y = np.random.default_rng(seed).normal(size=(200, 6, 5)), np.resize([1, 0], 200)
    bags[y == 1, 0, :2] += 4
    assert ms.APRClassifier().fit(bags[:100], y[:100]).score(bags[100:], y[100:]) > 0.7
