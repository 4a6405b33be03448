import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.exceptions import FileFormatError, InputError, MemoryLimitError
from mil_socp.streaming import store as factor_store
from tests.support import brute_force_scores, random_bags

BAGS, Y = random_bags(n_bags=40, sizes=(1, 12))
W = np.array([0.5, -1.0, 2.0, 0.25])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(factor_store, "_BATCH_BYTES", 5000)


@pytest.fixture(params=["memory", "disk"])
def directory(request, tmp_path):
    return tmp_path / "new" / "store" if request.param == "disk" else None


def is_mapped(array):
    while array is not None and not isinstance(array, np.memmap):
        array = getattr(array, "base", None)
    return array is not None


@pytest.mark.parametrize("sparse_at", [(), range(40), range(17, 40), (0,)])
@pytest.mark.parametrize("kappa", [1.0, 0, np.linspace(0, 2, 40), ms.GaussianKappa(0.1)])
def test_scores_are_those_of_the_covariances(directory, sparse_at, kappa):
    stream = (sparse.coo_matrix(bag) if i in sparse_at else bag for i, bag in enumerate(BAGS))
    shapes = ms.Ellipsoids.from_stream(stream, kappa=kappa, directory=directory)
    scales = np.array([kappa(bag) for bag in BAGS]) if callable(kappa) else kappa
    np.testing.assert_allclose(shapes.scores(W, 1), brute_force_scores(BAGS, W, 1, scales))
    assert sparse.issparse(shapes.factors.rows) == (0 in sparse_at)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loop", [ms.CCCP(), ms.CCCP(step="paper", max_iter=999), ms.LBFGS()])
def test_loops_run_on_mapped_factors(tmp_path, form, loop):
    bags = [form(bag) for bag in BAGS]
    ms.Ellipsoids.from_stream(bags, directory=tmp_path)
    mapped = ms.Ellipsoids.open(tmp_path)
    rows = mapped.factors.rows
    assert is_mapped(rows.data if sparse.issparse(rows) else rows)
    expected = loop.run(ms.EMIL(ms.Ellipsoids.from_bags(bags), Y)).objective
    assert loop.run(ms.EMIL(mapped, Y)).objective == pytest.approx(expected, rel=1e-3)


def test_a_run_becomes_a_classifier(directory):
    model = ms.EMIL(ms.Ellipsoids.from_stream(BAGS, kappa=2, directory=directory), Y, lam=3)
    result = ms.LBFGS().run(model)
    classifier = ms.as_classifier(model, result, kappa=2, classes=["no", "yes"])
    scores = model.scores(result.solution.w, result.solution.b)
    classifier = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_allclose(classifier.decision_function(BAGS), scores)
    assert classifier.predict(BAGS).tolist() == np.where(scores > 0, "yes", "no").tolist()
    assert vars(classifier).keys() == vars(ms.EMILClassifier().fit(BAGS, Y)).keys()
    with pytest.raises(InputError, match="two labels"):
        ms.as_classifier(model, result, kappa=2, classes=[1, 1])


def test_a_generator_may_reuse_its_buffer():
    cube, buffer = np.random.default_rng(0).normal(size=(9, 5, 4)), np.empty((5, 4))
    shapes = ms.Ellipsoids.from_stream(np.add(bag, 0, out=buffer) for bag in cube)
    np.testing.assert_allclose(shapes.scores(W, 0), brute_force_scores(cube, W, 0))


def test_named_columns_follow_the_first_bag():
    frames = [pd.DataFrame(bag, columns=list("abcd")) for bag in BAGS]
    frames[30] = frames[30][list("dcba")]
    scores = ms.Ellipsoids.from_stream(frames).scores(W, 0)
    np.testing.assert_allclose(scores, brute_force_scores(BAGS, W, 0))
    frames[31] = frames[31].rename(columns={"a": "e"})
    with pytest.raises(InputError, match=r"Bag 31 .* \['a', 'e'\]"):
        ms.Ellipsoids.from_stream(frames)


def test_wide_sparse_bags_stay_small(tmp_path):
    rng = np.random.default_rng(0)
    bags = [sparse.random_array((6, 66_000), density=1e-4, rng=rng) for _ in range(20)]
    shapes = ms.Ellipsoids.from_stream(iter(bags), directory=tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.glob("*/*")) < 100_000
    w = rng.normal(size=66_000)
    np.testing.assert_allclose(shapes.scores(w, 0), ms.Ellipsoids.from_bags(bags).scores(w, 0))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.full((2, 4), np.inf), "Bag 40, instance 0 holds infinity"),
        (np.zeros((0, 4)), "Bag 40 is empty"),
        (np.zeros((2, 3)), "Bag 40 has 3 features, but bag 0 has 4"),
        (np.zeros(4), "Bag 40 is not a table"),
        ([["a"] * 4], "Bag 40 is not a table of numbers"),
    ],
)
def test_a_bad_bag_is_named_and_nothing_is_left(tmp_path, directory, bad, message):
    with pytest.raises(InputError, match=message):
        ms.Ellipsoids.from_stream(iter([*BAGS, bad]), directory=directory)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("bags", "kappa", "message"),
    [
        ([], 1, "no bags"),
        ("bags.csv", 1, "stream_bags"),
        (BAGS, -1, "kappa.? must be"),
        (BAGS, np.ones(39), "each of the 40 bags"),
        (BAGS, np.ones(41), "each of the 40 bags"),
        (BAGS, lambda bag: np.nan, "bag 0 has nan"),
    ],
)
def test_bad_arguments(bags, kappa, message):
    with pytest.raises(InputError, match=message):
        ms.Ellipsoids.from_stream(bags, kappa=kappa)


def test_the_users_files_survive(tmp_path):
    def interrupted():
        yield from BAGS
        raise KeyboardInterrupt

    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        ms.Ellipsoids.from_stream(interrupted(), directory=tmp_path)
    with pytest.raises(InputError, match="Cannot write"):
        ms.Ellipsoids.from_stream(BAGS, directory=notes)
    assert list(tmp_path.iterdir()) == [notes]
    with pytest.raises(FileFormatError, match="no finished ellipsoids"):
        ms.Ellipsoids.open(tmp_path)
    ms.Ellipsoids.from_stream(BAGS, directory=tmp_path)
    with pytest.raises(InputError, match=r"exists already.*Ellipsoids\.open"):
        ms.Ellipsoids.from_stream(BAGS[:3], directory=tmp_path)
    assert len(ms.Ellipsoids.open(tmp_path)) == 40
    assert notes.read_text() == "mine"


def test_damaged_and_newer_stores_are_refused(tmp_path):
    ms.Ellipsoids.from_stream(BAGS, directory=tmp_path)
    factors, manifest = (tmp_path / "ellipsoids" / n for n in ("factors.float", "manifest.json"))
    factors.write_bytes(factors.read_bytes()[:-8])
    with pytest.raises(FileFormatError, match=r"truncated or damaged \(factors.float"):
        ms.Ellipsoids.open(tmp_path)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    with pytest.raises(FileFormatError, match="format version 2"):
        ms.Ellipsoids.open(tmp_path)


def test_memory_is_bounded_on_disk_and_refused_without(tmp_path, monkeypatch):
    monkeypatch.setattr(factor_store, "_BATCH_BYTES", 2**22)
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.001")
    bags = [np.random.default_rng(0).normal(size=(40, 30))] * 600
    stream = iter(bags)
    with pytest.raises(MemoryLimitError, match=r"about 1\.\d+ MB.*directory="):
        ms.Ellipsoids.from_stream(stream)
    assert len(list(stream)) > 400
    tracemalloc.start()
    shapes = ms.Ellipsoids.from_stream(iter(bags), directory=tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 < shapes.factors.rows.nbytes / 4
