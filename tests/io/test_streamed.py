import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.exceptions import FileFormatError, InputError, MemoryLimitError
from mil_socp.streaming import store as factor_store
from tests.support import brute_force_scores, random_bags

BAGS, Y = random_bags(n_bags=30, sizes=(1, 40))
BAGS[3] = BAGS[3][:1]
W = np.array([0.5, -1.0, 2.0, 0.25])
OWNERS = np.repeat(np.arange(30), [len(bag) for bag in BAGS])
SORTED = pd.DataFrame(np.vstack(BAGS), columns=list("abcd")).assign(bag=OWNERS, label=Y[OWNERS])
SHUFFLED = SORTED.sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(factor_store, "_BATCH_BYTES", 2000)


def chunks(table, size=50):
    return (table[start : start + size] for start in range(0, len(table), size))


def assert_same_bags(streamed, kappa=1.0):
    order = streamed.bag_ids.astype(int)
    expected = brute_force_scores(BAGS, W, 1, kappa)[order]
    np.testing.assert_allclose(streamed.ellipsoids.scores(W, 1), expected, rtol=1e-11)
    np.testing.assert_array_equal(streamed.y, Y[order])
    assert len(order) == 30


@pytest.mark.parametrize("table", [SORTED, SHUFFLED], ids=["adjacent", "shuffled"])
@pytest.mark.parametrize("size", [7, 100, 10_000])
@pytest.mark.parametrize("on_disk", [False, True])
def test_any_order_and_chunk_size(tmp_path, table, size, on_disk):
    streamed = ms.stream_bags(chunks(table, size), directory=tmp_path if on_disk else None)
    assert_same_bags(streamed)
    assert streamed.bag_ids.tolist() == [str(name) for name in table.bag.unique()]
    assert streamed.feature_names == list("abcd")
    assert streamed.ellipsoids.factors.sizes.max() == 4


def test_arrays_and_tuples():
    assert_same_bags(ms.stream_bags(SHUFFLED))
    assert_same_bags(ms.stream_bags(chunks(SHUFFLED.to_numpy()), bag=4, label=5))
    for form in (np.asarray, sparse.csr_matrix):
        parts = [(form(part.iloc[:, :4]), part.bag, part.label) for part in chunks(SHUFFLED)]
        streamed = ms.stream_bags(parts, kappa=2)
        assert_same_bags(streamed, 2)
        assert sparse.issparse(streamed.ellipsoids.factors.rows) == (form is not np.asarray)


def test_columns_are_matched_by_name_and_empty_chunks_skipped():
    parts = [SHUFFLED[:0], SHUFFLED[:90], SHUFFLED[90:].iloc[:, ::-1]]
    assert_same_bags(ms.stream_bags(parts))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_is_streamed_and_opened_again(tmp_path, suffix):
    path, rule = tmp_path / f"long.{suffix}", ms.GaussianKappa(0.2)
    getattr(SHUFFLED, f"to_{suffix}")(path, index=False)
    streamed = ms.stream_bags(path, kappa=rule, directory=tmp_path, chunk_bytes=4000)
    again = ms.StreamedBags.open(tmp_path)
    for data in (streamed, again):
        assert_same_bags(data, np.array([rule(bag) for bag in BAGS]))
    assert (again.kappa, again.feature_names) == (rule, list("abcd"))
    assert not any(entry.is_dir() for entry in (tmp_path / "ellipsoids").iterdir())


def test_thin_directions_survive_merging():
    # A covariance would round this bag's thin direction away: its condition number is 1e20.
    wide, thin = np.random.default_rng(0).normal(size=(2, 300))
    X = np.column_stack([wide + 1e-10 * thin, wide])
    parts = [(part, np.zeros(len(part))) for part in chunks(X, 9)]
    radius = np.linalg.norm(ms.stream_bags(parts).ellipsoids.factors[0] @ [1, -1])
    assert radius == pytest.approx(1e-10 * thin.std(ddof=1), rel=1e-4, abs=0)


@pytest.mark.parametrize("method", ["cccp", "lbfgs"])
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_fit_gives_the_ordinary_classifier(method):
    labels = np.array(["ash", "elm", "oak"])[np.arange(30) % 3]
    settings = {"lam": 2.0, "method": method, "class_weight": {"ash": 2}}
    streamed = ms.stream_bags(chunks(SORTED.assign(label=labels[OWNERS])), kappa=0.5)
    fitted = streamed.fit(**settings)
    frames = [pd.DataFrame(bag, columns=list("abcd")) for bag in BAGS]
    expected = ms.EMILClassifier(kappa=0.5, **settings).fit(frames, labels)
    np.testing.assert_allclose(fitted.objective_, expected.objective_, rtol=1e-3)
    assert fitted.predict(frames).tolist() == expected.predict(frames).tolist()
    assert fitted.get_params() == expected.get_params()
    assert vars(fitted).keys() == vars(expected).keys()


def test_fit_refuses_what_it_cannot_honour():
    with pytest.raises(InputError, match=r"built with kappa=1\.0"):
        ms.stream_bags(SORTED).fit(kappa=2)
    with pytest.raises(InputError, match="Pass kappa="):
        ms.stream_bags(SORTED, kappa=np.ones(30)).fit()
    with pytest.raises(InputError, match="kernel needs the instances"):
        ms.stream_bags(SORTED).fit(kernel="rbf")
    with pytest.raises(InputError, match="no labels"):
        ms.stream_bags(SORTED, label=False).fit()


def test_a_kappa_rule_sees_only_the_shape():
    assert_same_bags(ms.stream_bags(SHUFFLED, kappa=len), np.bincount(OWNERS))
    for rule in (np.std, lambda bag: bag[0, 0]):
        with pytest.raises(InputError, match="only its shape"):
            ms.stream_bags(SHUFFLED, kappa=rule)


def test_labels_must_agree_across_chunks_unless_they_label_instances(tmp_path):
    table = pd.concat([SORTED, SORTED[SORTED.bag == 1][:1].assign(label=1)])
    table.to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(FileFormatError, match=f"line {len(table) + 1}: bag '1' has conflicting"):
        ms.stream_bags(tmp_path / "long.csv", chunk_bytes=4000, directory=tmp_path / "store")
    assert not (tmp_path / "store").exists()
    assert ms.stream_bags(chunks(table), instance_labels=True).y[:4].tolist() == [1, 1, 1, -1]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (SORTED[:3].assign(b=[0, np.nan, 0]), "Chunk 1, row 2, column 'b': the cell is missing"),
        (SORTED[:3].assign(b="tall"), "Chunk 1, row 1, column 'b': 'tall' is not a"),
        (
            SORTED[:3].assign(bag=[0, 0, None]),
            "Chunk 1, row 3, column 'bag': the bag id is missing",
        ),
        (SORTED[:3].assign(label=[1, pd.NA, 1]), "Chunk 1, row 2: the label is missing"),
        (SORTED[:3].assign(label="yes"), "Chunk 1, row 1: labels .* are text"),
        (SORTED[:3].drop(columns="c"), r"Chunk 1: .* differ in the columns \['c'\]"),
        ((np.ones((2, 3)), [0, 0], [1, 1]), "Chunk 1: there are 3 features"),
        ((np.ones((2, 4)), [0], [1, 1]), "Chunk 1: .*(X has 2 rows|1 bag ids for 2)"),
        ("more.csv", "Chunk 1: expected a DataFrame"),
    ],
)
def test_a_bad_chunk_is_named(bad, message):
    with pytest.raises(InputError, match=message):
        ms.stream_bags([SORTED, bad])


def test_no_rows():
    with pytest.raises(InputError, match="no rows"):
        ms.stream_bags(iter([]))


def test_shuffled_rows_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(factor_store, "_BATCH_BYTES", 50_000)
    rng = np.random.default_rng(0)
    parts = ((rng.normal(size=(500, 10)), rng.integers(100, size=500)) for _ in range(100))
    tracemalloc.start()
    ms.stream_bags(parts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 500 * 10 * 8 / 3


def test_factors_that_outgrow_memory_go_to_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "4e-6")
    with pytest.raises(MemoryLimitError, match="directory="):
        ms.stream_bags(chunks(SHUFFLED))
    assert_same_bags(ms.stream_bags(chunks(SHUFFLED), directory=tmp_path))


def test_shards_hold_the_bags_in_order(tmp_path):
    paths = ms.write_shards(tmp_path, iter(BAGS), Y, n_shards=4)
    shards = [ms.read_bags(path) for path in paths]
    assert [len(shard.bags) for shard in shards] == [8, 8, 7, 7]
    np.testing.assert_array_equal(np.vstack([np.vstack(s.bags) for s in shards]), np.vstack(BAGS))
    np.testing.assert_array_equal(np.concatenate([shard.y for shard in shards]), Y)
    with pytest.raises(InputError, match="exists already"):
        ms.write_shards(tmp_path, BAGS, Y)
    assert sorted(tmp_path.iterdir()) == paths


@pytest.mark.parametrize(
    ("y", "message"), [(None, "one label"), (Y[1:], "more bags"), ([*Y, 1], "there are 30 bags")]
)
def test_shards_are_written_all_or_none(tmp_path, y, message):
    with pytest.raises(InputError, match=message):
        ms.write_shards(tmp_path / "shards", iter(BAGS), y)
    assert not list(tmp_path.iterdir())


def test_shards_that_are_interrupted_while_moved_into_place_leave_none(tmp_path, monkeypatch):
    rename = Path.rename

    def interrupted(entry, target):
        if target.parent == tmp_path and list(tmp_path.glob("shard-*")):
            raise KeyboardInterrupt
        return rename(entry, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ms.write_shards(tmp_path, BAGS, Y)
    assert not list(tmp_path.iterdir())
