"""A study's instances, permutations, survival measures and workers."""

import os
import warnings
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import mil_socp as ms
from mil_socp.data.survival import as_survival, concordance
from mil_socp.evaluation import workers
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.run import run_permuted
from mil_socp.exceptions import InputError, MemoryLimitError
from tests.test_evaluate import SMALL, TARGET, Page, X, Y, scaled_emil

DATA = ms.datasets.make_witness_bags(40, bag_size=(5, 20), n_features=4, shift=4, random_state=0)
TIMES = np.round(3 * np.exp(-TARGET))
SURVIVAL = as_survival(np.arange(60) % 3 > 0, TIMES)


class FirstColumn(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.round(X[:, 0])


def test_instances_are_scored_by_the_fit_that_had_not_seen_them():
    model = ms.EMILClassifier(pooling="max")
    study = ms.evaluate({"m": model}, DATA, cv=2, repeats=2)
    table, areas = study.instances.set_index(["repeat", "bag"]), []
    assert list(table.loc[1].label) == list(np.concatenate(DATA.instance_labels))
    for k, (train, test) in enumerate(study.splits):
        fit = clone(model).fit([DATA.bags[at] for at in train], DATA.y[train])
        own, bags = table.loc[k // 2].loc[DATA.bag_ids[test]], [DATA.bags[at] for at in test]
        assert_allclose(own.score, np.concatenate(fit.instance_scores(bags)))
        assert_allclose(own.share, np.concatenate(fit.instance_shares(bags)))
        areas.append(roc_auc_score(own.label, own.score))
    assert study.scores.estimate["m", "instance_auc"] == pytest.approx(np.mean(areas))
    assert set(study.instances.model) == {"m"}


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_top_instances_differ_in_the_shifted_features(tmp_path, form):
    study = ms.evaluate({"m": ms.EMILClassifier()}, list(map(form, DATA.bags)), DATA.y, cv=2)
    table = study.instances.merge(study.predictions.query("model == 'm'")[["bag", "fold"]])
    is_top, rows = table.groupby("fold").score.rank(pct=True) > 0.95, np.vstack(DATA.bags)
    wanted = (rows[is_top].mean(axis=0) - rows[~is_top].mean(axis=0)) / rows.std(axis=0)
    assert_allclose(study._runs["m"].top_features.difference, wanted)
    assert wanted[:2].min() > 2
    study.write(tmp_path / "report.html", data=str(tmp_path / "bags.csv"))
    text = Page(tmp_path / "report.html").text
    assert "The top instances" in text and "of bags.csv" in text and str(tmp_path) not in text


@pytest.mark.parametrize("sick", [0, 1])
def test_the_top_instances_are_the_witnesses_in_whichever_class_they_lie(tmp_path, sick):
    data = ms.datasets.make_witness_bags(80, bag_size=15, n_features=4, shift=6, random_state=0)
    y, places = np.where(data.y > 0, sick, 1 - sick), [bag[:, 2:] for bag in data.bags]
    model = {"m": ms.EMILClassifierCV(kernel="linear", n_best=1, cv=3)}
    study = ms.evaluate(model, data, y, coordinates=places, cv=2, baseline=False)
    assert study.positive == 1 and study._runs["m"].top_features.difference.iloc[:2].min() > 2
    study.write(tmp_path / "report.html", data=f"{tmp_path / 'a.csv'}, {tmp_path / 'b.csv'}")
    text = Page(tmp_path / "report.html").text
    assert f"speak most for class {sick}" in text and f"Dark tiles speak for class {sick}" in text
    assert "of a.csv, b.csv" in text


def test_a_study_speaks_of_one_class_whatever_the_labels_are_called():
    studies = {
        sick: ms.evaluate({"m": scaled_emil()}, DATA, np.where(DATA.y > 0, sick, "m"), cv=2)
        for sick in "az"
    }
    for sick, study in studies.items():
        assert study.positive == sick and f"Positive class: {sick}" in str(study)
        assert study.weights.loc["m", sick, "x0"]["mean"] > 0
    assert_allclose(*(study.scores for study in studies.values()), atol=1e-6)
    assert_allclose(*(study.instances.score for study in studies.values()), atol=1e-6)


@pytest.mark.parametrize("axes", [1, 3])
def test_coordinates_of_one_axis_or_three_are_drawn(tmp_path, axes):
    data = ms.datasets.make_slide_bags(4, **SMALL)
    data = replace(data, coordinates=[np.tile(own, 2)[:, :axes] for own in data.coordinates])
    study = ms.evaluate(ms.EMILClassifier(), data, cv=2, baseline=False)
    assert list(study.instances)[-axes:] == list("xyz")[:axes]
    study.write(tmp_path / "report.html")
    assert "Heatmaps" in Page(tmp_path / "report.html").text


def test_permutations_find_the_planted_group_alone(tmp_path):
    table = np.column_stack([X, np.random.default_rng(1).normal(size=(60, 12))])
    model = {"m": ms.CKLRegressor(feature_groups=list("aabb") + ["c"] * 12)}
    study = ms.evaluate(model, table, TARGET + X[:, 0], cv=2, permutations=19)
    p = study.kept.loc["m", "group"].p
    assert p["a"] == study.scores.p["m", "r2"] == 0.05
    assert p[["b", "c"]].min() > 0.2
    assert "groups with p ≤ 0.05, of 3: a (0.05)" in str(study)
    study.write(tmp_path / "report.html")
    assert "holds for all 3 groups at once" in Page(tmp_path / "report.html").text
    plain = ms.evaluate(model, table, TARGET, cv=2)
    plain.write(tmp_path / "report.html")
    assert "p" not in plain.kept and "no evidence" in Page(tmp_path / "report.html").text


def test_a_strong_group_does_not_lift_the_others():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1000, 42))
    y = 3 * table[:, 0] + rng.normal(size=1000) > 0
    model = ms.CKLClassifier(feature_groups=[0, 0] + [1, 2, 3, 4] * 10, loss="logistic")
    study = ms.evaluate(model, table, y, cv=[np.split(np.arange(1000), [900])], permutations=9)
    first, *others = study.kept.loc["CKLClassifier", "group"].p
    assert first == 0.1 and min(others) > 0.5


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_permutation_keeps_the_groups_and_the_covariates_effect(is_constant):
    groups = np.repeat(np.arange(10), [2, 10] * 5)
    y, seen = TARGET[groups] if is_constant else TARGET, []

    class Spy(LinearRegression):
        def fit(self, X, y):
            seen.append(pd.DataFrame({"group": X[:, 0], "covariate": X[:, 1], "y": y}))
            return super().fit(X, y)

    design = Design(y=y, ids=groups, groups=groups, cv=2)
    run_permuted((Spy(), None), design, [1], 0, np.column_stack([groups, y]))
    table = pd.concat(seen).sort_values("group", kind="stable")
    assert list(table.covariate) == list(table.y) != list(y)
    before, after = (
        pd.Series(y).groupby(groups).agg(frozenset),
        table.groupby("group").y.agg(frozenset),
    )
    assert set(before) == set(after) and (list(before) == list(after)) != is_constant


def test_harrell_s_c_is_the_share_of_pairs_in_order(tmp_path):
    frame = pd.DataFrame({"time": TIMES, "event": np.where(SURVIVAL["event"], "dead", "alive")})
    study, shares = ms.evaluate({"m": FirstColumn()}, X, frame, cv=4), []
    events, risks = SURVIVAL["event"], np.round(X[:, 0])
    for _, test in study.splits:
        assert events[test].sum() == 10
        pairs = [
            (1 + np.sign(risks[i] - risks[j])) / 2
            for i in test[events[test]]
            for j in test
            if TIMES[i] < TIMES[j] or (TIMES[i] == TIMES[j] and not events[j])
        ]
        shares.append(np.mean(pairs))
    assert_allclose(study.fold_scores.concordance, shares)
    found = study.scores.loc["m", "concordance"]
    assert found.low < found.estimate == pytest.approx(np.mean(shares))
    assert list(study.predictions.time) == list(TIMES)
    study.write(tmp_path / "report.html")
    assert "Kaplan–Meier" in Page(tmp_path / "report.html").text
    with pytest.raises(InputError, match="5 folds need as many samples with an event, but there"):
        ms.evaluate(FirstColumn(), X, as_survival(np.arange(60) < 3, TIMES), cv=5)


@pytest.mark.parametrize("unit", ["sample", "bag"])
def test_covariates_alone_are_a_baseline_and_survive_the_permutations(unit):
    table = pd.DataFrame(X, columns=["age", *"bcd"])
    model, data = ms.MKLRegressor(loss="cox", covariates=["age"]), table
    if unit == "bag":
        model = ms.EMILRegressor(loss="cox", pooling="mean", covariates=["age"])
        data = [table.iloc[[row, row]] for row in range(60)]
    study = ms.evaluate({"m": model}, data, SURVIVAL, cv=2, permutations=9)
    wanted = [
        concordance(SURVIVAL["event"][test], TIMES[test], X[test, 0]) for _, test in study.splits
    ]
    assert_allclose(study.fold_scores.concordance["covariates alone"], wanted)
    assert list(study.weights.loc["covariates alone", ""].index) == ["age"]
    assert study.scores.p["m", "concordance"] > 0.1 and min(wanted) > 0.6


def test_kaplan_meier_curves_are_the_product_of_survival_shares():
    y = as_survival([1, 0, 1, 1, 1, 0, 0, 0], [1, 2, 3, 4, 5, 6, 7, 8])
    high, _, low, _ = ms.plot.survival_curves(y, -y["time"]).lines
    assert_allclose(high.get_ydata(), [1, 3 / 4, 3 / 4, 3 / 8, 0])
    assert_allclose(low.get_ydata(), [1, 3 / 4, 3 / 4, 3 / 4, 3 / 4])


def test_threads_report_the_warnings_that_a_serial_run_does(tmp_path):
    with pytest.warns(ConvergenceWarning), joblib.parallel_config(backend="threading", n_jobs=2):
        study = ms.evaluate(ms.EMILClassifier(max_iter=1), DATA, cv=4, baseline=False)
    study.write(tmp_path / "report.html")
    assert "warned in 4 of 4 folds" in Page(tmp_path / "report.html").text
    with pytest.warns(UserWarning, match="later"):
        warnings.warn("later", stacklevel=1)


def where_and_how(bags):
    if os.environ.get("MIL_SOCP_MEMORY_GB") == "4.0" and len(bags) == 2:
        raise MemoryLimitError("Too large.")
    base = bags[0]
    while not isinstance(base, np.memmap | None):
        base = base.base
    return os.getpid(), base is not None, os.environ["MIL_SOCP_MEMORY_GB"], bags[-1].sum()


def test_workers_share_the_bags_and_the_memory_and_give_the_same_results(monkeypatch):
    monkeypatch.setattr(workers, "_SMALL_BYTES", 0)
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "8")
    frames = [pd.DataFrame(bag, columns=list("abcd")) for bag in DATA.bags]
    with config_context(transform_output="pandas"):
        one, two = (ms.evaluate(scaled_emil(), frames, DATA.y, cv=2, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.predictions, two.predictions)
    pd.testing.assert_frame_equal(one.weights, two.weights)

    (process, *rest), _ = workers.run_all([where_and_how] * 2, DATA.bags, 2)
    assert process != os.getpid() and rest == [True, "4.0", DATA.bags[-1].sum()]
    assert all(answer[1] for answer in workers.run_all([where_and_how] * 2, X, 2))
    # What outgrows a worker's share is run here, and so is everything where memory is short.
    assert next(workers.run_all([where_and_how] * 2, DATA.bags[:2], 2))[0] == os.getpid()
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.3")
    assert next(workers.run_all([where_and_how] * 2, DATA.bags, 2))[0] == os.getpid()


def test_cores_that_have_no_worker_go_to_the_fits_own_jobs(monkeypatch):
    def jobs(X):
        return joblib.effective_n_jobs(None)

    assert list(workers.run_all([jobs], X, 4)) == [4]
    assert list(workers.run_all([jobs] * 2, X, 2)) == [1, 1]
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.3")
    assert list(workers.run_all([jobs] * 3, X, 2)) == [2, 2, 2]
    one, two = (
        ms.evaluate(ms.EMILClassifierCV(kernel="linear"), DATA, cv=2, n_jobs=n) for n in (1, 2)
    )
    pd.testing.assert_frame_equal(one.predictions, two.predictions)


def test_a_small_study_starts_no_processes(monkeypatch):
    monkeypatch.setattr(workers, "Parallel", None)
    assert len(ms.evaluate(GaussianNB(), X, Y, n_jobs=-1).splits) == 10


def test_padding_is_not_counted_among_a_study_s_instances():
    cube = np.ma.masked_all((40, 20, 4))
    for at, bag in enumerate(DATA.bags):
        cube[at, : len(bag)] = bag
    padded, plain = (
        ms.evaluate(ms.EMILClassifier(), own, DATA.y, cv=2) for own in (cube, DATA.bags)
    )
    pd.testing.assert_frame_equal(padded.instances, plain.instances)


def test_covariates_are_found_behind_an_imputer_but_not_a_rotation():
    table, model = np.where(np.eye(60, 4), np.nan, X), ms.MKLRegressor(covariates=[0])
    study = ms.evaluate(make_pipeline(SimpleImputer(), model), table, TARGET, cv=2)
    assert study.scores.estimate["covariates alone", "correlation"] > 0.4
    with pytest.raises(InputError, match="may move its covariates"):
        ms.evaluate(make_pipeline(PCA(), model), X, TARGET)


@pytest.mark.parametrize("name", ["age", "sheet", "sheet::age"])
def test_a_covariate_in_a_view_is_found_as_the_estimator_finds_it(name):
    views = {
        "rna": pd.DataFrame(X[:, 1:], columns=[*"bcd"]),
        "sheet": pd.DataFrame({"age": X[:, 0]}),
    }
    study = ms.evaluate(ms.MKLRegressor(covariates=[name]), views, TARGET, cv=2)
    assert list(study.weights.loc["covariates alone", ""].index) == ["sheet::age"]


def test_the_r2_of_a_constant_has_an_interval():
    found = ms.evaluate({"m": DummyRegressor()}, X, TARGET, cv=LeaveOneOut()).scores.loc["m", "r2"]
    assert found.low < -3 / 60 and found.high > 0
