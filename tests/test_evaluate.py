import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    cross_val_predict,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mil_socp as ms
from mil_socp import evaluate, instance_scores
from mil_socp.evaluation import report
from mil_socp.evaluation.measures import Predictions, measure
from mil_socp.exceptions import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
TARGET = X[:, 0] + RNG.normal(size=60)
Y = np.where(TARGET > 0, "ill", "well")
THREE = np.digitize(TARGET, [-0.7, 0.7])
SMALL = {"bag_size": 30, "n_features": 5, "witness_fraction": 0.1, "shift": 3, "random_state": 0}


def scaled_emil(**settings):
    return make_pipeline(ms.PerInstance(StandardScaler()), ms.EMILClassifier(**settings))


@pytest.mark.parametrize(
    ("model", "y", "scorers"),
    [
        (LogisticRegression(), Y, {"auc": "roc_auc", "log_loss": "neg_log_loss"}),
        (LogisticRegression(), THREE, {"auc": "roc_auc_ovr", "log_loss": "neg_log_loss"}),
        (KNeighborsClassifier(4), Y, {"auc": "roc_auc", "accuracy": "accuracy"}),
        (KNeighborsClassifier(4), THREE, {"balanced_accuracy": "balanced_accuracy"}),
        (Ridge(), TARGET, {"r2": "r2", "rmse": "neg_root_mean_squared_error"}),
    ],
)
def test_each_fold_scores_as_in_scikit_learn(model, y, scorers):
    study = evaluate(model, X, y, cv=3, repeats=2)
    wanted = cross_validate(model, X, y, cv=study.splits, scoring=scorers)
    for key, scorer in scorers.items():
        sign = -1 if scorer.startswith("neg") else 1
        assert_allclose(study.fold_scores[key], sign * wanted[f"test_{key}"])
    first = study.predictions.query("repeat == 0")
    assert list(first.id) == list(range(60))
    assert list(first.prediction) == list(cross_val_predict(model, X, y, cv=study.splits[:3]))


def test_influences_are_the_slopes_of_scikit_learn_s_weighted_measures():
    classes = Predictions.of(KNeighborsClassifier(4).fit(X, Y), X, "ill")
    numbers, hit = Predictions.of(Ridge().fit(X, TARGET), X), Y == "ill"
    got = measure(Y, classes, np.zeros(60, int)) | measure(TARGET, numbers, np.zeros(60, int))

    def correlation(a, b, sample_weight):
        c = np.cov(a, b, aweights=sample_weight)
        return c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])

    for key, (function, *pair) in {
        "auc": (metrics.roc_auc_score, hit, classes.probabilities[:, 0]),
        "sensitivity": (metrics.recall_score, hit, classes.predicted == "ill"),
        "specificity": (metrics.recall_score, ~hit, classes.predicted == "well"),
        "balanced_accuracy": (metrics.balanced_accuracy_score, Y, classes.predicted),
        "r2": (metrics.r2_score, TARGET, numbers.predicted),
        "rmse": (metrics.root_mean_squared_error, TARGET, numbers.predicted),
        "mae": (metrics.mean_absolute_error, TARGET, numbers.predicted),
        "correlation": (correlation, TARGET, numbers.predicted),
    }.items():
        plain, *moved = (function(*pair, sample_weight=1 + w) for w in 1e-6 * np.eye(5, 60, -1))
        assert got[key].value == pytest.approx(plain)
        assert_allclose(got[key].influence[:4], (np.array(moved) - plain) / 1e-6, atol=1e-6)


def test_copies_of_a_row_within_its_group_do_not_narrow_an_interval():
    plain = evaluate({"m": LinearRegression()}, X, TARGET, cv=3)
    rows = np.repeat(np.arange(60), 8)
    splits = [[np.flatnonzero(np.isin(rows, side)) for side in split] for split in plain.splits]
    copied = evaluate({"m": LinearRegression()}, X[rows], TARGET[rows], groups=rows, cv=splits)
    assert_allclose(copied.scores, plain.scores)


def test_intervals_hold_chance_on_noise_however_many_repeats():
    held = []
    for seed in range(40):
        noise, y = np.random.default_rng(seed).normal(size=(40, 3)), np.arange(40) % 2
        scores = evaluate({"m": GaussianNB()}, noise, y, cv=2, repeats=4).scores.loc["m"]
        held += [row.low <= 0.5 <= row.high for row in (scores.loc["auc"], scores.loc["accuracy"])]
    assert np.mean(held) >= 0.93


def test_a_study_with_no_errors_has_wilson_s_intervals():
    y = np.arange(60) % 2
    study = evaluate({"a": GaussianNB(), "b": LogisticRegression()}, X + 20 * y[:, None], y, cv=5)
    # Nadeau and Bengio's effective size, with Student's quantile.
    size = 60 / (1 + 5 / 4)
    low = size / (size + stats.t.ppf(0.975, 59) ** 2)
    for key in ("accuracy", "auc"):
        assert_allclose(study.scores.loc["a", key], [1, low, 1])
        assert study.difference("a", "b").high[key] > 0.03


def test_differences_are_paired():
    study = evaluate({"a": Ridge(1), "b": Ridge(1.1), "c": Ridge(1e4)}, X, TARGET + X[:, 0], cv=3)
    own, close = study.scores.loc["a", "rmse"], study.difference("a", "b").loc["rmse"]
    assert close.high - close.low < (own.high - own.low) / 50
    assert study.difference("a", "c").loc["rmse"].high < 0
    assert "95 % interval" in repr(study)


def test_groups_stay_whole_and_reach_the_search_inside():
    class Spy(ClassifierMixin, BaseEstimator):
        def fit(self, X, y, groups=None):
            assert list(groups) == list(X[:, 0])
            self.classes_, self.seen_ = np.unique(y), groups
            return self

        def predict(self, X):
            assert not np.isin(X[:, 0], self.seen_).any()
            return np.full(len(X), self.classes_[0])

    groups = np.arange(60) // 3
    model = make_pipeline("passthrough", Spy())
    study = evaluate(model, groups[:, None], groups % 4 == 0, groups=groups, repeats=2)
    by_fold = study.predictions.groupby(["repeat", "fold"]).label
    assert list(by_fold.sum()) == [3] * 10
    assert list(study.predictions.fold[:60]) != list(study.predictions.fold[60:])


def test_leave_one_out_of_classes_is_refused_with_folds_on_offer():
    groups = np.arange(60) // 2
    for settings in ({"cv": LeaveOneOut()}, {"cv": LeaveOneGroupOut(), "groups": groups}):
        with pytest.raises(InputError, match=r"one class only.*cv=10"):
            evaluate(LogisticRegression(), X, groups % 2, **settings)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame])
def test_a_model_of_tables_sees_the_means_of_bags(form):
    data = ms.datasets.make_witness_bags(20, random_state=0)
    study = evaluate({"m": LogisticRegression()}, list(map(form, data.bags)), data.y, cv=2)
    means = np.array([bag.mean(axis=0) for bag in data.bags])
    wanted = cross_val_predict(
        LogisticRegression(), means, data.y, cv=study.splits, method="decision_function"
    )
    assert_allclose(study.predictions.query("model == 'm'").score, wanted, atol=1e-6)
    assert list(study.models) == ["m", "ridge on bag means"]


def test_precomputed_kernels_are_cut_on_both_axes_and_counted():
    grams = {f"k{j}": np.outer(X[:, j], X[:, j]) for j in range(4)}
    model = ms.MKLClassifier(kernels="precomputed", C=0.05)
    study = evaluate({"mkl": model}, grams, Y, cv=3)
    stack = np.dstack(list(grams.values()))
    fits = cross_validate(model, stack, Y, cv=study.splits, return_estimator=True)
    assert_allclose(study.fold_scores.accuracy, fits["test_score"])
    kept = np.mean([fit.sigma_[0] > 0 for fit in fits["estimator"]], axis=0)
    assert dict(study.kept.loc["mkl", "kernel"].kept) == dict(zip(grams, kept, strict=True))


def test_the_positive_class_turns_scores_and_weights():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = {"m": make_pipeline(StandardScaler(), LogisticRegression())}
    ill, well = (evaluate(model, frame, Y, cv=2, pos_label=name) for name in ("ill", None))
    assert_allclose(ill.predictions.score, -well.predictions.score)
    assert_allclose(ill.predictions.probability, 1 - well.predictions.probability)
    assert ill.weights.loc["m", "ill", "a"]["mean"] > 0.5
    assert ill.scores.estimate["m", "sensitivity"] == well.scores.estimate["m", "specificity"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups": np.arange(60) % 3, "cv": 5}, "5 folds need as many groups of each class"),
        ({"groups": Y}, "class 'ill' has 1"),
        ({"groups": np.arange(60) % 6, "cv": KFold(3).split(X)}, "group 0 on both sides"),
        ({"groups": [None, *range(59)]}, "groups has no entry for row 0"),
        ({"groups": [1, 2]}, "each of the 60 samples"),
        ({"cv": KFold(3), "repeats": 2}, "a splitter that repeats"),
        ({"cv": [(np.flatnonzero(Y == "ill"), np.flatnonzero(Y != "ill"))]}, "none to learn"),
        ({"pos_label": "sick"}, "must be one of two classes"),
        ({"estimators": {"a": Ridge(), "b": LogisticRegression()}}, "only classifiers or only"),
        ({"estimators": Ridge()}, "one number for each"),
        ({"estimators": LogisticRegression}, "not a classifier or a regressor"),
    ],
)
def test_bad_input_names_its_cause(settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"estimators": LogisticRegression(), "X": X, "y": Y} | settings)


def test_instance_scores_pass_through_a_pipeline():
    data = ms.datasets.make_slide_bags(8, **SMALL)
    model = scaled_emil().fit(data.bags, data.y)
    wanted = model[0].transformer_.transform(data.bags[3]) @ model[1].coef_[0] + model[1].intercept_
    assert_allclose(instance_scores(model, data.bags)[3], wanted, atol=1e-5)
    with pytest.raises(InputError, match="Ridge does not score instances"):
        instance_scores(Ridge().fit(X, TARGET), data.bags)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_is_one_file_in_which_the_user_s_text_stays_text(tmp_path):
    data, nasty = ms.datasets.make_slide_bags(16, **SMALL), '"><script>{{7*7}}$x^$ 癌'
    y = np.where(data.y > 0, f"z{nasty}", f"a{nasty}")
    y[:2] = y[data.y != data.y[0]][0]
    names = {
        "pos_label": f"z{nasty}",
        "ids": [nasty + name for name in data.bag_ids],
        "feature_names": [nasty] * 5,
    }
    with pytest.warns(ConvergenceWarning):
        study = evaluate({nasty: scaled_emil(max_iter=1)}, data, y, groups="case", cv=2, **names)
    study.write(tmp_path / "report.html", data=nasty)
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags
    assert all(source.startswith("data:image/png;base64,") for source in page.sources)
    assert re.search(f"{re.escape(nasty)}slide0", page.text)
    for part in ("ROC", "Calibration", "Confusion", "worst bags", "weights", "Heatmaps", "warned"):
        assert part in page.text
    assert f"{study.scores.loc[nasty, 'auc'].estimate:.3f}" in page.text


@pytest.mark.parametrize(
    ("model", "y", "part"),
    [
        (Ridge(), TARGET, "Predicted against"),
        (ms.MKLClassifier(), THREE, "kernels that were kept"),
    ],
)
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_reports_of_numbers_and_of_several_classes(tmp_path, model, y, part):
    evaluate(model, X, y, cv=2, repeats=2).write(tmp_path / "report.html")
    assert part in Page(tmp_path / "report.html").text


def test_an_interrupted_report_leaves_the_old_one(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(report, "_address", stop)
    with pytest.raises(KeyboardInterrupt):
        evaluate(Ridge(), X, TARGET, cv=2).write(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_views_are_joined_by_id():
    table = pd.DataFrame(X, [f"s{at}" for at in range(60)])
    views, y = {"a": table[[0, 1]], "b": table[[2, 3]][-5::-1]}, pd.Series(TARGET, table.index)
    study = evaluate(ms.MKLRegressor(), views, y, cv=3)
    wanted = cross_val_predict(ms.MKLRegressor(), ms.join_views(views), y, cv=study.splits)
    assert list(study.predictions.id) == list(y.index)
    assert_allclose(study.predictions.prediction, wanted)


def test_one_model_s_positive_class_holds_for_all():
    data = ms.datasets.make_witness_bags(24, random_state=0)
    models = {"named": scaled_emil(pos_label="cancer"), "other": scaled_emil()}
    study = evaluate(models, data, np.where(data.y > 0, "cancer", "normal"), cv=2, baseline=False)
    named, other = study.predictions.score.to_numpy().reshape(2, -1)
    assert_allclose(named, other)
    assert metrics.roc_auc_score(data.y, named) > 0.8


@pytest.mark.parametrize("cv", [10, LeaveOneOut()])
def test_the_folds_intercepts_make_no_correlation(cv):
    def correlation(model, y):
        return evaluate({"m": model}, X, y, cv=cv).scores.loc["m", "correlation"]

    noise = np.random.default_rng(1).normal(size=(8, 60))
    assert abs(np.mean([correlation(Ridge(1e4), y).estimate for y in noise])) < 0.15
    assert correlation(Ridge(1e-9), X[:, 0]).estimate == pytest.approx(1)
    assert correlation(Ridge(), TARGET).low > 0


def test_every_correlation_on_noise_in_few_groups_is_given():
    groups, found = np.arange(60) // 5, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        table, y = rng.normal(size=(12, 4))[groups] + 0.1 * X, rng.normal(size=12)[groups]
        found.append(evaluate({"m": Ridge()}, table, y, groups=groups).scores.estimate.iloc[-1])
    assert min(found) < 0 and abs(np.mean(found)) < 0.15


def test_groups_of_unlike_sizes_get_other_folds_in_each_repeat():
    groups = np.repeat(np.arange(20), np.arange(5, 25))
    study = evaluate(GaussianNB(), groups[:, None], groups % 2, groups=groups, cv=5, repeats=5)
    assert len({tuple(test) for _, test in study.splits}) > 20


@pytest.mark.parametrize(
    ("name", "is_found"),
    [
        *((name, True) for name in ("case", "PATIENT", "DonorID", "bcr_patient_barcode")),
        *((name, True) for name in ("Subject no.", "case_submitter_id")),
        *((name, False) for name in ("patient_age", "case_control", "site", "showcase")),
    ],
)
def test_a_repeating_column_of_people_makes_the_groups(name, is_found):
    sheet = pd.DataFrame({"subject": range(60), name: np.arange(60) // 3, "is_case": Y == "ill"})
    study = evaluate(GaussianNB(), X, Y, metadata=sheet, cv=2)
    assert study.groups_column == (name if is_found else None)
    assert (f"20 groups by {name!r}" in str(study)) == is_found
    if is_found:
        assert (study.predictions.groupby("group").fold.nunique() == 1).all()
        assert (
            "group" not in evaluate(GaussianNB(), X, Y, metadata=sheet, groups="none").predictions
        )


@pytest.mark.parametrize("pair", [("7", "7.0"), ("7", "007"), ("p7", "P7"), ("p7", "p7 ")])
def test_two_spellings_of_a_group_are_refused(pair):
    cases = [*pair, *map(str, range(100, 158))]
    for settings in ({"groups": cases}, {"metadata": pd.DataFrame({"case": cases})}):
        with pytest.raises(InputError, match=f"both {pair[0]!r} and {pair[1]!r}"):
            evaluate(GaussianNB(), X, Y, **settings)


def test_a_worst_case_s_score_agrees_with_what_it_was_taken_for(tmp_path):
    study = evaluate(LogisticRegression(), X[:12], Y[:12], cv=2, repeats=6)
    study.write(tmp_path / "report.html")
    row = r"(ill|well)(ill|well)(−?)\d\.\d+\s+\d+\s%"
    cases = re.findall(row, Page(tmp_path / "report.html").text)
    assert cases
    assert all(label != taken and (taken == "ill") == bool(minus) for label, taken, minus in cases)


class WholeGroups(LogisticRegression):
    """Its first column is the group, of three rows. It must be given them all or none."""

    def fit(self, X, y):
        assert set(np.unique(X[:, 0], return_counts=True)[1]) == {3}
        return super().fit(X, y)


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(WholeGroups(), {"C": [1]}, cv=2, error_score="raise"),
        CalibratedClassifierCV(WholeGroups(), cv=2),
        CalibratedClassifierCV(WholeGroups(), cv=GroupKFold(2)),
        CalibratedClassifierCV(ms.MKLClassifier(C="auto", cv=GroupKFold(2)), cv=2),
        TransformedTargetRegressor(ms.MKLRegressor(C="auto", cv=GroupKFold(2))),
    ],
)
@pytest.mark.filterwarnings("error:The groups", "ignore::mil_socp.exceptions.FitWarning")
def test_groups_reach_the_folds_under_a_wrapper(model):
    groups = np.arange(60) % 20
    evaluate(model, np.column_stack([groups, X]), (TARGET > 0) * 1, groups=groups, cv=2)


def test_folds_that_the_groups_cannot_reach_are_named():
    settings = {"groups": np.arange(60) % 20, "cv": 2}
    with pytest.warns(UserWarning, match="cannot reach the folds of the LassoCV"):
        evaluate(LassoCV(cv=2), X, TARGET, **settings)
    with pytest.raises(InputError, match=r"LassoCV .* needs them"):
        evaluate(LassoCV(cv=GroupKFold(2)), X, TARGET, **settings)


@pytest.mark.parametrize("name", ["y", "groups", "ids"])
def test_a_series_in_another_order_than_the_table_is_refused(name):
    table = pd.DataFrame(X, [f"s{at}" for at in range(60)])
    given = {"y": TARGET, "groups": np.arange(60) // 3, "ids": table.index.str.upper()}
    given = {key: pd.Series(values, table.index) for key, values in given.items()}
    found = evaluate(Ridge(), table, cv=2, **given).predictions
    assert list(found.group) == list(given["groups"][found.id.str.lower()])
    with pytest.raises(InputError, match=f"{name} lists them in another order"):
        evaluate(Ridge(), table, **given | {name: given[name].sample(frac=1, random_state=0)})


@pytest.mark.parametrize("y", [THREE, np.digitize(TARGET, [-1, 0, 1])])
def test_scores_of_pairs_are_not_taken_for_those_of_classes(y):
    by_pair = SVC(kernel="linear", decision_function_shape="ovo")
    search = GridSearchCV(SVC(kernel="linear"), {"decision_function_shape": ["ovo"]}, cv=2)
    study = evaluate({"a": SVC(kernel="linear"), "b": by_pair, "c": search}, X, y, cv=2)
    assert study.scores.estimate[:, "auc"].nunique() == 1
    assert study.weights.empty


def test_tables_and_names_in_their_other_forms(tmp_path):
    rows = pd.MultiIndex.from_product([range(30), ["a", "b"]], names=["patient", "visit"])
    frame, y = pd.DataFrame(X, rows, list("abcd")), pd.Series(TARGET, rows)
    for names in (frame.columns, frame.columns.to_numpy()):
        study = evaluate({"m": Ridge()}, sparse.coo_matrix(X), y, feature_names=names, cv=2)
        assert list(study.weights.loc["m", ""].index) == list("abcd")
    for table, labels in ((frame, y), ({"a": frame}, y.to_numpy())):
        study = evaluate(ms.MKLRegressor(), table, labels, cv=2)
        assert list(study.predictions.id) == list(rows)
    study.write(tmp_path / "report.html")
