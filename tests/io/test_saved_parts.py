"""Model files of scikit-learn's steps, and what a model file leaves out."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import feature_selection as selection
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.support import random_bags

BAGS, LABELS = random_bags(n_bags=24, sizes=(1, 4))
X = np.random.default_rng(0).random((40, 5))
Y = (X[:, 0] + X[:, 1] > 1).astype(int)
HOLED = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)


@pytest.fixture
def again(tmp_path):
    def save_and_load(estimator):
        ms.save(estimator, tmp_path / "m.model")
        return ms.load(tmp_path / "m.model")

    return save_and_load


@pytest.mark.parametrize(
    ("step", "table"),
    [
        (SimpleImputer(strategy="median", add_indicator=True), HOLED),
        (KNNImputer(), HOLED),
        (IterativeImputer(tol=0.1), HOLED),
        (selection.SelectKBest(k=2), X),
        (selection.SelectPercentile(selection.chi2, percentile=50), X),
        (selection.SelectFpr(selection.f_regression), X),
        (selection.SelectFromModel(Lasso(0.01)), X),
        (selection.SelectFromModel(LassoCV(cv=2)), X),
        (selection.RFE(LinearSVC()), X),
        (selection.RFECV(LogisticRegression(), cv=2), X),
        (selection.SequentialFeatureSelector(LogisticRegression(), cv=2), X),
        (PCA(2).set_output(transform="pandas"), X),
        (IncrementalPCA(2), X),
        (
            make_column_transformer(
                (OneHotEncoder(sparse_output=False), ["site"]),
                (OrdinalEncoder(), ["sex"]),
                remainder="passthrough",
            ),
            pd.DataFrame(X, columns=list("abcde")).assign(
                site=list("uvwx") * 10, sex=["f", "m"] * 20
            ),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_pipeline_scores_as_before_and_fits_again(step, table, again):
    pipeline = make_pipeline(step, ms.MKLClassifier(kernels="linear")).fit(table, Y)
    loaded, scores = again(pipeline), pipeline.decision_function(table)
    np.testing.assert_array_equal(loaded.decision_function(table), scores)
    np.testing.assert_allclose(clone(loaded).fit(table, Y).decision_function(table), scores)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_calibration_is_kept(method, classes, again):
    y = np.where(np.arange(len(BAGS)) < 8 * (classes - 2), 5, LABELS)
    for inner in (ms.EMILClassifier(), FrozenEstimator(ms.EMILClassifier().fit(BAGS, y))):
        model = CalibratedClassifierCV(inner, method=method, cv=2).fit(BAGS, y)
        loaded = again(again(model))
        np.testing.assert_allclose(loaded.predict_proba(BAGS), model.predict_proba(BAGS), 1e-12)


def test_a_new_process_gives_the_same_probabilities(tmp_path):
    calibrated = CalibratedClassifierCV(ms.MKLClassifier(), method="isotonic", cv=2)
    pipeline = make_pipeline(SimpleImputer(), selection.SelectKBest(k=3), calibrated).fit(HOLED, Y)
    ms.save(pipeline, tmp_path / "m.model")
    np.save(tmp_path / "X.npy", HOLED)
    script = (
        "import numpy as np, mil_socp as ms;"
        "np.save('p', ms.load('m.model').predict_proba(np.load('X.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "p.npy"), pipeline.predict_proba(HOLED))


def test_a_selector_s_own_function_is_refused_with_advice(again):
    selector = selection.SelectKBest(lambda X, y: X.std(axis=0), k=2)
    with pytest.raises(InputError, match=r"score_func is the function.*f_classif"):
        again(make_pipeline(selector, ms.MKLClassifier()).fit(X, Y))


def test_requests_for_metadata_are_kept(again):
    weights = np.linspace(0.1, 3, len(X))
    with sklearn.config_context(enable_metadata_routing=True):
        model = ms.MKLClassifier().set_fit_request(sample_weight="w")
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, model).fit(X, Y)
    loaded = again(pipeline)
    with sklearn.config_context(enable_metadata_routing=True):
        runs = [
            cross_validate(
                one, X, Y, cv=2, scoring=lambda *_: 0, params={"w": weights}, return_estimator=True
            )
            for one in (pipeline, loaded)
        ]
    np.testing.assert_array_equal(*(run["estimator"][0].decision_function(X) for run in runs))


def test_a_solver_s_path_is_neither_saved_nor_loaded(tmp_path):
    log, path = tmp_path / "notes.csv", tmp_path / "m.model"
    solver = ms.backends.SCS(log_csv_filename=str(log), alpha=1.4)
    with pytest.warns(UserWarning, match="log_csv_filename.*names a path"):
        ms.EMILClassifier().fit(BAGS, LABELS).set_params(solver=solver).save(path)
    with zipfile.ZipFile(path) as archive:
        text, arrays = archive.read("mil_socp_model.json"), archive.read("arrays.bin")
    assert b"notes.csv" not in text

    document = json.loads(text)
    document["estimator"]["settings"]["solver"]["settings"]["log_csv_filename"] = str(log)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mil_socp_model.json", json.dumps(document))
        archive.writestr("arrays.bin", arrays)
    log.write_text("mine")
    with pytest.warns(UserWarning, match="log_csv_filename.*names a path"):
        loaded = ms.load(path)
    assert loaded.solver == ms.backends.SCS(alpha=1.4)
    loaded.fit(BAGS, LABELS)
    assert log.read_text() == "mine"
