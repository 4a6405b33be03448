import pickle

import numpy as np
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel, sigmoid_kernel
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import mil_socp as ms
from mil_socp.data.targets import encode_targets
from mil_socp.exceptions import InputError
from mil_socp.tuning.folds import make_splits
from tests.support import WEIGHT_EQUIVALENCE_CHECKS, random_bags

BAGS, Y = random_bags(n_bags=40)


@pytest.fixture(scope="module")
def search():
    return ms.EMILClassifierCV().fit(BAGS, Y)


def features_of(search, name):
    return [search.representations_[name].features(bag) for bag in BAGS]


def test_it_generalises_and_points_at_the_shifted_instance(search):
    bags, y = random_bags(seed=1, n_bags=100)
    assert search.score(bags, y) >= 0.9
    assert np.mean([scores.argmax() == 0 for scores in search.instance_scores(bags[::2])]) >= 0.9


def test_its_score_is_the_mean_log_odds_of_the_settings_of_least_loss(search):
    results = search.cv_results_
    assert len({len(column) for column in results.values()}) == 1
    assert search.best_index_ == results["mean_test_loss"].argmin()
    scores = []
    for model, row in zip(search.models_, np.argsort(results["mean_test_loss"])[:10], strict=True):
        assert results["params"][row].items() <= vars(model).items()
        features = features_of(search, model.representation)
        if model.pooling == "ellipsoid":
            score = ms.Ellipsoids.from_bags(features, kappa=model.kappa)
        else:
            score = ms.PooledBags(features, model.pooling)
        scores.append(model.slope * score.scores(model.coef[0], model.intercept[0]) + model.offset)
    np.testing.assert_allclose(search.decision_function(BAGS), np.mean(scores, axis=0), atol=1e-9)


def test_its_scores_are_log_odds():
    (bags, y), (new, truth) = (random_bags(seed=k, n_bags=300, shift=1.5) for k in (0, 1))
    scores = ms.EMILClassifierCV(kernel="linear").fit(bags, y).decision_function(new)
    refitted = LogisticRegression(C=1e6).fit(scores[:, None], truth).predict_proba(scores[:, None])
    assert np.logaddexp(0, -truth * scores).mean() < log_loss(truth, refitted) + 0.02


@pytest.mark.parametrize("scoring", [None, "roc_auc", "f1"])
def test_one_setting_matches_plain_cross_validation_of_the_same_objective(scoring):
    shared = {"cv": StratifiedKFold(10), "scoring": scoring}
    single = ms.EMILClassifierCV(kernel=rbf_kernel, lams=[2], kappas=[2], pos_label=1, **shared)
    features = features_of(single.fit(BAGS, Y), "rbf_kernel")
    plain = ms.EMILClassifier(lam=2, kappa=2, loss="logistic", method="lbfgs").fit(features, Y)
    assert np.linalg.norm(single.models_[0].coef - plain.coef_) < 0.05 * np.linalg.norm(plain.coef_)
    expected = cross_val_score(plain.set_params(lam=1.8), features, Y, **shared)
    assert single.best_score_ == pytest.approx(expected.mean(), abs=0.03)


@pytest.mark.parametrize("names", [("cancer", "normal"), ("normal", "cancer")])
def test_the_names_of_the_classes_change_nothing(names, search):
    # The first bag is negative, so the side that is tried first is the wrong one.
    order = np.roll(np.arange(40), -1)
    bags, y = [BAGS[at] for at in order], Y[order]
    named = ms.EMILClassifierCV(probability=True).fit(bags, np.where(y > 0, *names))
    plain = ms.EMILClassifierCV(probability=True).fit(bags, y)
    assert named.pos_label_ == names[0]
    np.testing.assert_array_equal(named.predict(BAGS), np.where(plain.predict(BAGS) > 0, *names))
    ours, theirs = (np.hstack(fit.instance_scores(BAGS)) for fit in (named, plain))
    np.testing.assert_allclose(ours, theirs, atol=1e-2)


def test_witnesses_are_sought_in_the_negative_class_too_unless_pos_label_forbids_it():
    (bags, y), (new, truth) = (
        random_bags(seed=k, n_bags=80, sizes=(40, 50), shift=6) for k in (0, 1)
    )
    free = ms.EMILClassifierCV(kernel="linear").fit(bags, -y)
    assert (free.pos_label_, free.best_params_["pos_label"]) == (1, -1)
    assert free.score(new, -truth) > 0.95
    assert np.mean([scores.argmin() == 0 for scores in free.instance_scores(new[::2])]) > 0.95
    told = ms.EMILClassifierCV(kernel="linear", pos_label=1).fit(bags, -y)
    assert set(told.cv_results_["param_pos_label"]) == {1}


def test_it_is_not_behind_the_means_where_they_differ_little_beside_the_instances():
    rng, y = np.random.default_rng(0), np.resize([1, -1], 160)
    bags = rng.normal(size=(160, 50, 40))
    bags[..., 1:] += rng.normal(size=(160, 1, 39))
    bags[..., 0] += 0.01 * y[:, None] - bags[..., 0].mean(axis=1, keepdims=True)
    search = ms.EMILClassifierCV(kernel="linear").fit(bags[:80], y[:80])
    assert search.best_params_["representation"] == "standard means"
    assert search.score(bags[80:], y[80:]) > 0.95


def test_leaving_one_out_does_not_turn_the_scores_against_the_labels():
    search = ms.EMILClassifierCV(kernel="linear", lams=[1e3], cv=LeaveOneOut()).fit(BAGS, Y)
    assert search.best_score_ > 0.7


def test_random_labels_score_near_chance_however_well_they_are_fitted():
    bags, y = random_bags(n_bags=100, n_features=150, shift=0)
    search = ms.EMILClassifierCV(kernel="linear", n_best=1).fit(bags, y)
    assert len(search.models_) == 1
    assert search.score(bags, y) > 0.9
    assert search.cv_results_["mean_test_score"].mean() < 0.62


def test_each_kernel_map_is_computed_once():
    pairs = []

    def counted(left, right):
        pairs.append(len(left) * len(right))
        return rbf_kernel(left, right)

    ms.EMILClassifierCV(kernel=counted, max_basis=30).fit(BAGS, Y)
    assert sum(pairs) == 30 * sum(map(len, BAGS))


def test_two_jobs_and_a_pickle_give_the_same_scores(search, capsys):
    other = ms.EMILClassifierCV(n_jobs=2, verbose=True).fit(BAGS, Y)
    assert "100%" in capsys.readouterr().err
    other = pickle.loads(pickle.dumps(other))
    np.testing.assert_array_equal(other.decision_function(BAGS), search.decision_function(BAGS))


def test_a_dask_cluster_gets_the_representations_and_changes_nothing(search):
    distributed = pytest.importorskip("distributed")
    local = {"processes": False, "n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with (
        distributed.Client(**local),
        parallel_config("dask", n_jobs=2),
        distributed.get_task_stream() as stream,
    ):
        other = ms.EMILClassifierCV().fit(BAGS, Y)
    assert any("_attempt" in str(task["key"]) for task in stream.data)
    np.testing.assert_allclose(other.decision_function(BAGS), search.decision_function(BAGS))


def test_three_classes():
    rng = np.random.default_rng(0)
    y = np.resize(["a", "b", "c"], 45)
    bags = rng.normal(size=(45, 4, 3))
    bags[np.arange(45), 0, np.arange(45) % 3] += 6
    search = ms.EMILClassifierCV(cv=LeaveOneOut(), kernel="linear", lams=[0.1]).fit(bags, y)
    assert search.n_splits_ == 45
    assert search.best_score_ > 0.9
    assert search.score(bags, y) > 0.9
    assert search.instance_scores(bags)[0].shape == (4, 3)


def test_wide_sparse_bags_stay_sparse():
    rng = np.random.default_rng(0)
    y = np.resize([1, 0], 40)
    rows = sparse.random_array((200, 66_000), density=2e-4, rng=rng).tolil()
    rows[::10, 7] = 2
    bags = [rows[at : at + 5].tocsr() for at in range(0, 200, 5)]
    search = ms.EMILClassifierCV().fit(bags, y)
    assert search.best_score_ > 0.9
    assert all(sparse.issparse(one.features(bags[0])) for one in search.representations_.values())


def test_storage_and_units_do_not_change_the_fit(search):
    for bags in ([sparse.csr_array(bag) for bag in BAGS], [1e9 * (bag + 5) for bag in BAGS]):
        scores = ms.EMILClassifierCV().fit(bags, Y).decision_function(bags)
        np.testing.assert_allclose(scores, search.decision_function(BAGS), atol=0.1)


def test_classes_that_differ_in_spread_alone_are_separated():
    halves = np.random.default_rng(0).normal(size=(40, 5, 3))
    halves[::2, :, 0] *= 6
    bags = np.concatenate([halves, -halves], axis=1)
    assert ms.EMILClassifierCV(kernel="linear").fit(bags, Y).best_score_ > 0.9


@pytest.mark.parametrize("count", [2, 3, 6])
def test_tiny_data_sets(count):
    search = ms.EMILClassifierCV().fit(BAGS[:count], Y[:count])
    assert search.n_splits_ == max(2, (count + 1) // 2)
    assert search.score(BAGS[:count], Y[:count]) > 0.6


def test_identical_bags_give_a_finite_fit():
    bags = [np.ones((2, 3))] * 10
    assert np.isfinite(ms.EMILClassifierCV().fit(bags, Y[:10]).decision_function(bags)).all()


def test_weights_reach_the_scorers_that_take_them():
    bags, y = random_bags(n_bags=40, shift=0)
    settings = {"kernel": "linear", "lams": [1e4], "class_weight": {1: 3, -1: 1}}
    scorings = (None, "accuracy", lambda estimator, X, y: estimator.score(X, y))
    searches = [ms.EMILClassifierCV(scoring=one, **settings).fit(bags, y) for one in scorings]
    assert [search.best_score_ for search in searches] == pytest.approx([0.75, 0.75, 0.5])


def test_it_chooses_among_the_poolings_that_are_listed():
    bags, y = random_bags(n_bags=60, sizes=(20, 30), shift=4)
    search = ms.EMILClassifierCV(kernel="linear", poolings=["mean", ms.TopK(1)]).fit(bags, y)
    assert set(search.cv_results_["param_pooling"]) == {"mean", ms.TopK(1)}
    assert search.best_params_["pooling"] == ms.TopK(1)
    assert np.mean([shares.argmax() == 0 for shares in search.instance_shares(bags[::2])]) > 0.9


def test_a_linear_search_has_weights_on_the_columns():
    bags = [10 * bag + 3 for bag in BAGS]
    search = ms.EMILClassifierCV(kernel="linear", n_best=15).fit(bags, Y)
    search.models_ = [model for model in search.models_ if "damped" not in model.representation]
    search.representations_.pop("damped linear", None)
    expected = np.vstack(bags) @ search.coef_[0] + search.intercept_[0]
    np.testing.assert_allclose(np.hstack(search.instance_scores(bags)), expected, atol=1e-9)
    assert not hasattr(ms.EMILClassifierCV(kernel="rbf", cv=2).fit(BAGS, Y), "coef_")


def test_sparse_witnesses_are_found_by_their_length_in_columns_that_were_never_seen():
    rng, y = np.random.default_rng(0), np.resize([1, 0], 80)
    bags = [sparse.random_array((10, 800), density=1 / 400, rng=rng, format="lil") for _ in y]
    for bag in bags[::2]:
        bag[0, rng.integers(800)] = 4
    search = ms.EMILClassifierCV(kernel="linear").fit(bags[:40], y[:40])
    assert search.best_params_["representation"] == "sized linear"
    assert search.score(bags[40:], y[40:]) > 0.95


def test_on_large_bags_it_finds_rare_witnesses():
    shape = {
        "bag_size": (300, 400),
        "n_features": 64,
        "shift": 4.5,
        "witness_fraction": (0.005, 0.02),
    }
    train, test = (ms.datasets.make_slide_bags(60, **shape, random_state=seed) for seed in (0, 1))
    searches = [ms.EMILClassifierCV(kernel="linear", n_jobs=jobs) for jobs in (1, 2)]
    one, two = (search.fit(train.bags, train.y) for search in searches)
    assert roc_auc_score(test.y, one.decision_function(test.bags)) > 0.97
    assert one.best_params_["start"] == "widest"
    assert sum(one.cv_results_["param_representation"] == "centred linear") == 2 * 4
    np.testing.assert_array_equal(*(fit.decision_function(test.bags) for fit in (one, two)))


def test_groups_stay_together():
    groups = np.arange(40) // 10
    splits = make_splits(5, encode_targets(Y, 40, "bag"), groups, 0)
    assert all(not set(groups[train]) & set(groups[test]) for train, test in splits)
    assert ms.EMILClassifierCV(kernel="linear").fit(BAGS, Y, groups=groups).n_splits_ == 4


def test_a_failing_setting_is_recorded_and_skipped():
    with pytest.warns(FitFailedWarning, match="28 of 88 settings"):
        search = ms.EMILClassifierCV(kernel=[sigmoid_kernel, "linear"], n_best=100).fit(BAGS, Y)
    failed = search.cv_results_["param_representation"] == "sigmoid_kernel"
    assert np.array_equal(np.isnan(search.cv_results_["mean_test_score"]), failed)
    assert "indefinite" in search.cv_results_["error"][0]
    assert "sigmoid_kernel" not in search.representations_
    assert search.score(BAGS, Y) > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": sigmoid_kernel}, "indefinite"),
        ({"kernel": "rfb"}, "Did you mean 'rbf'"),
        ({"kernel": ["gak", "rbf"]}, "mixes"),
        ({"n_best": 0}, "n_best"),
        ({"lams": 0.1}, "lams must be a list"),
        ({"kappas": [1, -1]}, "Each of kappas"),
        ({"poolings": "max"}, "poolings must be a list"),
        ({"poolings": ["maximum"]}, "Did you mean"),
        ({"cv": 1}, "cv must be"),
        ({"max_basis": 0}, "max_basis"),
        ({"scoring": "neg_log_loss"}, "cannot judge"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        ms.EMILClassifierCV(**settings).fit(BAGS, Y)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    small = ms.EMILClassifierCV(lams=[0.1], kappas=[1], cv=2, max_basis=30)
    check_estimator(small, expected_failed_checks=WEIGHT_EQUIVALENCE_CHECKS)


@pytest.mark.parametrize("seed", [2, 3])
def test_few_bags_do_not_turn_the_instance_scores_upside_down(seed):
    bags, y = np.random.default_rng(seed).normal(size=(16, 30, 4)), np.arange(16) % 2
    witnesses = np.outer(y, np.arange(30) < 2)
    bags[..., 0] += 5 * witnesses
    scores = ms.EMILClassifierCV().fit(bags, y).instance_scores(bags)
    assert roc_auc_score(witnesses.ravel(), np.ravel(scores)) > 0.99
