import csv
import os
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import arff

from mil_socp.data.bag_data import BagData
from mil_socp.data.segments import stack_rows
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.bag_files import read_bags, write_bags
from mil_socp.io.tables.writer import write_table
from mil_socp.support.atomic import atomic_path

SUFFIXES = ["npz", "csv", "tsv", "parquet", "xlsx", "arff", "svm"]
IDS = ["007", "7", "=1+1", "'=1+1", "-3", "@a, b;c", 'say "NA"', "#1:%20\\ {ë}\nx"]
NAMES = ["+a", "b c", "1.5"]


def awkward(labels=(1, -1)):
    rng = np.random.default_rng(0)
    bags = [rng.normal(size=(1 + i % 3, 3)) * [1, 1e-300, 1e20] for i in range(len(IDS))]
    return BagData(bags, labels and np.resize(labels, len(IDS)), np.array(IDS), NAMES)


def assert_same(back, data):
    assert back.bag_ids.tolist() == data.bag_ids.tolist()
    assert [bag.shape for bag in back.bags] == [bag.shape for bag in data.bags]
    assert not (sparse.csr_array(stack_rows(back.bags)) != stack_rows(data.bags)).sum()
    if data.y is None:
        assert back.y is None
    else:
        assert (back.y.tolist(), back.y.dtype.kind) == (data.y.tolist(), data.y.dtype.kind)


@pytest.mark.parametrize("labels", [(1, -1), (True, False), (0.5, 2), ("=ill", "a b"), None])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip(tmp_path, suffix, labels):
    data = awkward(labels)
    write_bags(path := tmp_path / f"bags.{suffix}", data)
    assert_same(back := read_bags(path), data)
    assert back.feature_names == NAMES
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_sparse_bags_round_trip(tmp_path, suffix):
    bags = [sparse.csr_array(np.eye(2, 9, k)) for k in (1, -1)]
    write_bags(path := tmp_path / f"bags.{suffix}", bags, [0, 1])
    assert_same(back := read_bags(path), BagData(bags, np.array([0, 1]), np.array(["0", "1"])))
    assert sparse.issparse(back.bags[0]) == (suffix in ("npz", "arff", "svm"))


@given(
    ids=st.lists(
        st.text("a1.,;'\"=-#%?\\{|: \t\n", min_size=1, max_size=5).filter(lambda s: s == s.strip()),
        min_size=2,
        max_size=4,
        unique=True,
    )
)
def test_any_ids_round_trip(tmp_path_factory, ids):
    folder = tmp_path_factory.mktemp("ids")
    data = BagData([np.ones((2, 1))] * len(ids), np.arange(len(ids)), np.array(ids))
    for suffix in ("csv", "tsv", "arff", "svm"):
        write_bags(folder / f"bags.{suffix}", data)
        assert_same(read_bags(folder / f"bags.{suffix}"), data)


def test_npz_keeps_the_credit_and_has_a_version(tmp_path):
    write_bags(path := tmp_path / "BAGS.NPZ", replace(awkward(("1", "2")), credit="Simulated"))
    back = read_bags(path)
    assert (back.credit, back.y[0]) == ("Simulated", "1")
    with np.load(path) as archive:
        assert archive["format_version"] == 1


def test_scipy_reads_our_arff(tmp_path):
    bags = awkward().bags
    write_bags(path := tmp_path / "bags.arff", bags, np.arange(len(bags)) % 2)
    records, _ = arff.loadarff(path)
    assert np.array_equal(records["bag"][2].tolist(), bags[2])


def test_a_long_number_stays_whole_in_a_workbook(tmp_path):
    write_table(tmp_path / "a.xlsx", pd.DataFrame({"id": [12345678901234567, 7]}))
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [cell.value for cell in cells] == ["id", "12345678901234567", 7]


def test_text_is_never_a_formula(tmp_path):
    texts = ["=1+1", "+1", "-x", "@a", "\t=1", " =1"]
    write_table(tmp_path / "a.csv", pd.DataFrame([[*texts[:-1], -0.5]], columns=texts))
    with open(tmp_path / "a.csv", newline="") as file:
        header, row = csv.reader(file)
    assert header == [f"'{text}" for text in texts]
    assert row == [*header[:-1], "-0.5"]
    write_table(tmp_path / "a.xlsx", pd.DataFrame(columns=texts))
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active[1]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in texts]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a.csv", {"bag_ids": np.array(["p"] * 8)}, "'p' is empty or repeated"),
        ("a.csv", {"bag_ids": np.array([" p", *IDS[1:]])}, "white space"),
        ("a.csv", {"feature_names": ["a", "b", "Class"]}, "'Class' would not read back"),
        ("a.csv", {"feature_names": ["a"]}, "1 feature names, but 3"),
        ("a.arff", {"y": np.array(["NA", "EU"] * 4)}, "would not read back"),
        ("a.svm", {"y": np.array(["1", "1.0"] * 4)}, "would not read back"),
        ("a.npz", {"y": np.ones(3)}, "8 bags"),
        ("a.xlsx", {"bag_ids": np.array([*IDS[1:], "\x07"])}, "control character"),
        ("a.xlsx", {"bag_ids": np.array([*IDS[1:], "a\uffff"])}, "control character"),
        ("a.mat", {}, "only read"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, name, change, message):
    (path := tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=message):
        write_bags(path, replace(awkward(), **change))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", ["npz", "parquet", "xlsx"])
def test_a_truncated_binary_file(tmp_path, suffix):
    write_bags(path := tmp_path / f"bags.{suffix}", awkward())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FileFormatError, match=f"bags.{suffix}: the file is truncated"):
        read_bags(path)


def test_an_interrupted_write_leaves_nothing_behind(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="does not exist"):
        write_bags(tmp_path / "absent" / "a.npz", awkward())


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")
def test_atomic_writes_keep_permissions_and_links(tmp_path):
    plain, new, link = (tmp_path / name for name in ("plain", "new", "link"))
    plain.touch()
    with atomic_path(new) as temporary:
        temporary.write_text("first")
    assert new.stat().st_mode == plain.stat().st_mode
    new.chmod(0o640)
    link.symlink_to(new)
    with atomic_path(link) as temporary:
        temporary.write_text("second")
    assert (link.is_symlink(), new.read_text(), new.stat().st_mode & 0o777) == (
        True,
        "second",
        0o640,
    )


def test_swapped_arguments_are_named(tmp_path):
    with pytest.raises(InputError, match="name comes first"):
        write_bags(awkward(), tmp_path / "a.npz")
