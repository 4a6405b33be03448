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
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    cross_val_predict,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mil_socp as ms
from mil_socp import evaluate, instance_scores
from mil_socp.evaluation import report
from mil_socp.evaluation.measures import measure
from mil_socp.evaluation.predictions import Predictions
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


def test_weighted_measures_are_scikit_learn_s():
    w = RNG.integers(0, 3, size=60).astype(float)
    found, folds = Predictions.of(KNeighborsClassifier(4).fit(X, Y), X, "ill"), np.zeros(60, int)
    got = measure(Y, found, folds, w[None])
    for key, wanted in {
        "auc": metrics.roc_auc_score(Y == "ill", found.probabilities[:, 0], sample_weight=w),
        "sensitivity": metrics.recall_score(Y, found.predicted, pos_label="ill", sample_weight=w),
        "specificity": metrics.recall_score(Y, found.predicted, pos_label="well", sample_weight=w),
    }.items():
        assert got[key] == pytest.approx(wanted)
    found = Predictions.of(Ridge().fit(X, TARGET), X)
    got = measure(TARGET, found, folds, w[None])
    pair = [np.repeat(values, w.astype(int)) for values in (TARGET, found.predicted)]
    assert got["r2"] == pytest.approx(metrics.r2_score(*pair))
    assert got["mae"] == pytest.approx(metrics.mean_absolute_error(*pair))
    assert got["correlation"] == pytest.approx(stats.pearsonr(*pair).statistic)


def test_intervals_resample_groups_as_scipy_would():
    groups = np.repeat(np.arange(60), 8)
    study = evaluate({"ridge": Ridge()}, X[groups], TARGET[groups], groups=groups, cv=3)
    errors = (study.predictions.prediction - study.predictions.label).abs().to_numpy()[::8]
    wanted = stats.bootstrap((errors,), np.mean, method="percentile", rng=0).confidence_interval
    assert_allclose(study.scores.loc["ridge", "mae"], [errors.mean(), *wanted], atol=0.015)


def test_differences_are_paired():
    study = evaluate({"a": Ridge(1), "b": Ridge(1.1), "c": Ridge(1e4)}, X, TARGET, cv=3)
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


def test_leave_one_out_ranks_all_the_scores_together():
    study = evaluate({"m": LogisticRegression()}, X[:20], Y[:20], cv=LeaveOneOut())
    wanted = metrics.roc_auc_score(Y[:20], study.predictions.score)
    assert study.scores.loc["m", "auc"].estimate == pytest.approx(wanted)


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
        ({"groups": [None, *range(59)]}, "groups has no entry for sample 0"),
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


def test_one_small_fold_of_both_classes_does_not_decide_the_auc():
    groups = np.arange(60) // 2
    y = groups % 2
    table, y[1] = X + np.outer(y, [1.5, 0, 0, 0]), 1
    study = evaluate({"m": LogisticRegression()}, table, y, groups=groups, cv=LeaveOneGroupOut())
    wanted = metrics.roc_auc_score(y, study.predictions.score)
    assert study.scores.estimate["m", "auc"] == pytest.approx(wanted)


@pytest.mark.parametrize("cv", [10, LeaveOneOut()])
def test_the_folds_intercepts_make_no_correlation(cv):
    def correlation(model, y):
        return evaluate({"m": model}, X, y, cv=cv).scores.loc["m", "correlation"]

    noise = np.random.default_rng(1).normal(size=(5, 60))
    assert not any(correlation(Ridge(1e4), y).high < 0 for y in noise)
    assert correlation(Ridge(1e-9), X[:, 0]).estimate == pytest.approx(1)
    assert correlation(Ridge(), TARGET).low > 0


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
