import json
import pickle
import re
import subprocess
import sys
import zipfile
from dataclasses import fields, is_dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import mil_socp as ms
from mil_socp.backends import general
from mil_socp.exceptions import FileFormatError, InputError, MemoryLimitError
from mil_socp.io.model_files import tags as model_migrations
from mil_socp.io.model_files import tags as model_tags
from mil_socp.loops.loop import Loop
from mil_socp.support.savable import Savable
from tests import model_support
from tests.model_support import KINDS, STORED, as_input, outputs, training_data

BAGS, Y = training_data()
fitted = cache(model_support.fitted)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.model"


@pytest.fixture
def saved(path):
    ms.save(fitted("emil")[0], path)
    return path


def again(estimator, path):
    ms.save(estimator, path)
    return ms.load(path)


def assert_same(first, second):
    if type(second).__module__.endswith(".tags"):
        return assert_same(vars(first), vars(second))
    assert type(first) is type(second)
    if isinstance(first, np.ndarray):
        np.testing.assert_array_equal(first, second, strict=True)
    elif sparse.issparse(first):
        assert_same(first.toarray(), second.toarray())
    elif isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    elif isinstance(first, dict):
        assert first.keys() == second.keys()
        assert_same(list(first.values()), [second[key] for key in first])
    elif isinstance(first, BaseEstimator):
        assert_same(vars(first), vars(second))
    elif is_dataclass(first):
        assert_same(*([getattr(x, field.name) for field in fields(x)] for x in (first, second)))
    else:
        np.testing.assert_equal(first, second)


def edit(path, change):
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read("mil_socp_model.json"))
        arrays = archive.read("arrays.bin")
    change(document)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mil_socp_model.json", json.dumps(document))
        archive.writestr("arrays.bin", arrays)


@pytest.mark.parametrize("kind", KINDS)
def test_everything_comes_back_and_the_scores_are_identical(kind, path):
    estimator, X, _ = fitted(kind)
    loaded = again(estimator, path)
    assert_same(estimator, loaded)
    np.testing.assert_array_equal(outputs(loaded, X), outputs(estimator, X))


@pytest.mark.parametrize(
    "file", sorted(STORED.glob("v*/*.model")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_stored_files_give_their_scores(file):
    record = json.loads(file.with_suffix(".json").read_text())
    X = as_input([np.array(bag) for bag in record["simulated_bags"]], record["form"])
    loaded = ms.load(file)
    np.testing.assert_allclose(outputs(loaded, X), record["expected"], rtol=1e-8, atol=1e-9)
    # A fitted attribute that older files lack needs a migration.
    if file.stem in KINDS and isinstance(loaded, Savable):
        assert vars(fitted(file.stem)[0]).keys() <= vars(loaded).keys()


def test_every_version_has_files_and_today_s_has_every_kind():
    today = model_migrations.FORMAT_VERSION
    assert {file.stem for file in STORED.glob(f"v{today}/*.model")} >= KINDS.keys()
    assert all(list(STORED.glob(f"v{version}/*.model")) for version in range(1, today))


def test_every_public_estimator_loop_and_backend_has_a_tag():
    public = [getattr(module, name) for module in (ms, ms.backends) for name in module.__all__]
    bases = (BaseEstimator, Loop, ms.backends.Native.__base__)
    kinds = [kind for kind in public if isinstance(kind, type) and issubclass(kind, bases)]
    assert ms.CKLClassifier in kinds
    assert [kind for kind in kinds if model_tags.tag_of(kind) is None] == []
    estimators = {kind for kind in kinds if issubclass(kind, BaseEstimator)}
    assert estimators <= {type(make()[0]) for make in KINDS.values()}
    assert all(hasattr(kind, "save") for kind in estimators)


def test_no_tag_is_ever_lost():
    assert set((STORED / "tags.txt").read_text().split()) <= model_tags.TAGS.keys()


def test_no_tag_leads_to_a_private_path():
    assert [path for path in model_tags.TAGS.values() if "._" in path or ":_" in path] == []


def test_tags_are_distinct_and_lead_to_their_classes():
    tables = [
        v
        for name, v in vars(model_tags).items()
        if name.isupper() and isinstance(v, dict) and name not in ("TAGS", "_STOOD_IN_FOR")
    ]
    assert sum(map(len, tables)) == len(model_tags.TAGS)
    assert all(model_tags.tag_of(model_tags.class_of(tag)) == tag for tag in model_tags.TAGS)


@pytest.mark.filterwarnings("ignore:n_quantiles")
@pytest.mark.parametrize(
    "tag",
    [
        tag
        for tag in model_tags.TAGS
        if re.search("^[^s].*_scaler|standard|normal|power|quant|varia|^pca|svd", tag)
    ],
)
def test_each_scaler_stores_in_a_pipeline(tag, path):
    step = ms.PerInstance(model_tags.class_of(tag)())
    pipeline = make_pipeline(step, "passthrough", ms.EMILClassifier()).fit(BAGS, Y)
    np.testing.assert_array_equal(outputs(again(pipeline, path), BAGS), outputs(pipeline, BAGS))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([7, 3, 5], dtype=np.int8),
        np.array([1.0, -1.0], dtype=np.float32),
        np.array(["007", "=A1", "é"]),
        np.array(["b", "a"], dtype=object),
    ],
)
def test_labels_keep_their_type(labels, path):
    classifier = ms.EMILClassifier().fit(BAGS, np.resize(labels, len(BAGS)))
    assert_same(again(classifier, path).predict(BAGS), classifier.predict(BAGS))


def test_feature_names_still_order_the_columns(path):
    frames = [pd.DataFrame(bag, columns=list("abcd")) for bag in BAGS]
    classifier = ms.EMILClassifier().fit(frames, Y)
    turned = [frame[list("dcba")] for frame in frames]
    np.testing.assert_allclose(outputs(again(classifier, path), turned), outputs(classifier, BAGS))


def test_settings_in_every_form_fit_again(path):
    table = pd.DataFrame(as_input(BAGS, "table"), columns=list("abcd"))
    for settings in (
        {"views": {"x": slice(0, 2), ("y", 1): range(1, 3), "z": table.columns[3:]}},
        {"feature_groups": pd.Series(list("uuvv")), "names": dict.fromkeys("wxyz").keys()},
        {"kernels": ms.kernel_dictionary(table, widths=[2], degrees=[2]), "norm": np.inf},
    ):
        classifier = ms.MKLClassifier(**settings).fit(table, Y)
        refitted = clone(again(classifier, path)).fit(table, Y)
        np.testing.assert_allclose(outputs(refitted, table), outputs(classifier, table))


@pytest.mark.parametrize("tag", model_tags.SPLITTERS)
def test_a_search_keeps_its_splitter(tag, path):
    splitter = model_tags.class_of(tag)(*[[0, 1, 1]] * (tag == "predefined_split"))
    search = again(fitted("emil_cv")[0], path).set_params(cv=splitter)
    assert repr(again(search, path).cv) == repr(splitter)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_goes_on_where_it_was(make, path):
    kernel_map = ms.KernelMap(max_basis=3, random_state=make(5)).fit(BAGS)
    assert again(kernel_map, path).random_state.random() == kernel_map.random_state.random()


def test_backends_keep_their_options(saved):
    for solver in (
        ms.backends.SCS(tol=1e-7, alpha=1.4),
        ms.backends.LibSVM(shrinking=False),
        ms.backends.CvxpySolver("scs", max_iter=50),
    ):
        assert again(ms.load(saved).set_params(solver=solver), saved).solver == solver


def test_a_model_opens_where_its_solver_is_not_installed(saved, monkeypatch):
    settings = {"solver": ms.backends.SCS(tol=1e-7), "method": ms.CCCP(solver="scs")}
    ms.load(saved).set_params(**settings).save(saved)
    monkeypatch.setattr(general, "installed_solvers", lambda: ["clarabel"])
    with pytest.warns(UserWarning, match="scs, which is not installed"):
        loaded = ms.load(saved)
    assert loaded.solver == loaded.method.solver == "scs"
    assert_same(outputs(loaded, BAGS), outputs(fitted("emil")[0], BAGS))


def test_a_new_process_scores_and_rebuilds_a_subproblem_without_cvxpy(tmp_path):
    classifier, X, _ = fitted("ckl")
    classifier.save(tmp_path / "m.model")
    np.savez(tmp_path / "data.npz", X=X, y=Y)
    script = (
        "import sys, numpy as np, mil_socp as ms; m = ms.load('m.model'); d = np.load('data.npz');"
        "m.result_[0].subproblem(m.make_models(d['X'], d['y'])[0], -1);"
        "assert 'cvxpy' not in sys.modules; np.save('scores', m.decision_function(d['X']))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), outputs(classifier, X))


def test_the_methods_and_a_warm_start(saved):
    loaded = ms.EMILClassifier.load(saved)
    loaded.coef_ *= 1
    assert loaded.set_params(warm_start=True).fit(BAGS, Y).n_iter_ == 1
    with pytest.raises(FileFormatError, match="class EMILClassifier, not MKLClassifier"):
        ms.MKLClassifier.load(saved)


def dot(left, right):
    return left @ right.T


class OwnBackend(ms.backends.Native):
    pass


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ms.EMILClassifier(kernel=dot), r"EMILClassifier\.kernel is the function dot.*'rbf'"),
        (ms.EMILClassifier(kappa=lambda bag: 1), r"\.kappa is the function <lambda>.*GaussianK"),
        (ms.EMILClassifier(method=ms.CCCP(callback=id)), r"\.method\.callback is the function id"),
        (ms.EMILClassifier(solver=OwnBackend()), r"\.solver .* OwnBackend.*solver='auto'"),
        (ms.MKLClassifier(kernels={"mine": dot}), r"kernels\['mine'\] is the function dot"),
        (make_pipeline(FunctionTransformer(), ms.EMILClassifier()), "FunctionTransformer"),
        (GridSearchCV(ms.EMILClassifier(), {"lam": [1]}, cv=2), "best_estimator_"),
    ],
)
def test_what_cannot_be_stored_is_named_and_nothing_is_written(estimator, message, saved):
    before = saved.read_bytes()
    with pytest.raises(InputError, match=message):
        ms.save(estimator.fit(as_input(BAGS, "table"), Y), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_mistaken_calls(path):
    with pytest.raises(NotFittedError):
        ms.EMILClassifier().save(path)
    with pytest.raises(InputError, match="estimator comes first"):
        ms.save(path, fitted("emil")[0])
    with pytest.raises(InputError, match=r"takes a fitted estimator, not .* Result"):
        ms.save(fitted("emil")[0].result_[0], path)
    with pytest.raises(FileNotFoundError, match="no such file"):
        ms.load(path)


def test_a_model_replaces_only_a_model_or_an_empty_file(saved):
    estimator, table = fitted("emil")[0], saved.with_name("b.csv")
    table.write_text("bag,label,x\n")
    with pytest.raises(InputError, match=r"b\.csv exists, and is not a model file"):
        estimator.save(table)
    assert table.read_text() == "bag,label,x\n"
    table.write_text("")
    for path in (table, saved):
        assert_same(again(estimator, path), estimator)


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def full(*_):
        raise OSError("disk full")

    before = saved.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "writestr", full)
    with pytest.raises(OSError, match="disk full"):
        fitted("mkl")[0].save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_cut_anywhere_is_called_truncated(saved):
    whole = saved.read_bytes()
    for length in (1, 3, 20, 40, *range(100, len(whole), 97), len(whole) - 1):
        saved.write_bytes(whole[:length])
        with pytest.raises(FileFormatError, match=r"m\.model: the model file is truncated"):
            ms.load(saved)


def test_a_changed_byte_is_called_damaged(saved):
    data = bytearray(saved.read_bytes())
    data[200] ^= 0xFF
    saved.write_bytes(data)
    with pytest.raises(FileFormatError, match="damaged"):
        ms.load(saved)


def test_files_of_other_kinds(path):
    ms.write_bags(path, BAGS, Y, format="npz")
    for content in (path.read_bytes(), pickle.dumps(fitted("emil")[0]), b"bag,label,x\n"):
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match="not a mil_socp model file"):
            ms.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format_version=99, written_by="9.0"), r"version 99.*mil_socp 9\.0"),
        (lambda d: d["estimator"].update(tag="this:s"), "tag 'this:s'.*newer"),
        (lambda d: d["estimator"]["settings"].update(new=1), "setting 'new' of EMILClassifier"),
        (lambda d: d["estimator"]["state"].update(predict=1), "damaged.*predict"),
        (lambda d: d["estimator"]["state"]["coef_"].update(dtype="O"), "damaged.*object"),
        (lambda d: d["estimator"]["state"]["coef_"].update(shape=[10**12]), "damaged"),
        (lambda d: d.update(estimator=[1]), "damaged.*no estimator"),
    ],
)
def test_newer_and_edited_files(saved, change, message):
    edit(saved, change)
    with pytest.raises(FileFormatError, match=message):
        ms.load(saved)
    assert "this" not in sys.modules


def test_settings_and_fields_that_a_file_lacks_take_their_defaults(saved):
    def drop(document):
        del document["estimator"]["settings"]["restarts"]
        del document["estimator"]["settings"]["kappa"]["state"]["dof"]

    edit(saved, drop)
    assert_same(ms.load(saved), fitted("emil")[0])


def test_a_pipeline_s_cache_is_left_out(path):
    steps = ms.PerInstance(StandardScaler()), ms.EMILClassifier()
    assert again(make_pipeline(*steps, memory=str(path.parent)).fit(BAGS, Y), path).memory is None


def test_a_file_past_the_memory_is_refused(saved, monkeypatch):
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.000001")
    with pytest.raises(MemoryLimitError, match="Loading"):
        ms.load(saved)


def test_groups_in_a_series_keep_their_index(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd"))
    y, groups = table["a"] + table["b"], pd.Series(list("uvuv"), list("acbd"))
    (fit := ms.CKLRegressor(feature_groups=groups).fit(table, y)).save(tmp_path / "m.model")
    assert ms.load(tmp_path / "m.model").fit(table, y).objective_ == pytest.approx(fit.objective_)
