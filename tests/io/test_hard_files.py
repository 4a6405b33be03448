"""Files that could be misread in silence, and places that cannot be written."""

import io
import shutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mil_socp as ms
from mil_socp.exceptions import FileFormatError, InputError, ReadingWarning
from mil_socp.io.tables.groups import read_groups
from mil_socp.support import resources as memory
from tests.support import random_bags

pytestmark = pytest.mark.filterwarnings("error::mil_socp.exceptions.ReadingWarning")
BAGS, Y = random_bags(n_bags=4, sizes=(1, 3))


@pytest.fixture
def saved(tmp_path):
    def save(text, name="t.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def test_a_stated_index_base_keeps_the_columns_in_place(saved):
    path = saved("0:a:1 1:5 2:1\n1:b:-1 1:-5 2:1\n", "t.svm")
    assert ms.read_bags(path).bags[0].tolist() == [[5, 1]]
    assert ms.read_bags(path, index_base=0).bags[0].tolist() == [[0, 5, 1]]
    with pytest.raises(FileFormatError, match=r"line 2: an index is outside 1 to.*index_base="):
        ms.read_bags(saved("0:a:1 1:5\n1:b:-1 0:1\n", "t.svm"), index_base=1)
    with pytest.raises(FileFormatError, match="must be 0 or 1"):
        ms.read_bags(path, index_base=-1)
    ms.write_bags(path, BAGS, Y)
    np.testing.assert_array_equal(ms.read_bags(path, index_base=0).bags[0], BAGS[0])


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "stream"])
def test_columns_named_like_labels_ids_or_positions_are_no_features(tmp_path, suffix):
    names = ["bag", "label", "y", "outcome", "patient_id", "x_coord", "f", "valid", "x0"]
    frame, path = pd.DataFrame(np.eye(9), columns=names), tmp_path / f"t.{suffix}"
    frame["bag"] = range(9)
    read = ms.stream_bags if suffix == "stream" else ms.read_bags
    if suffix != "stream":
        getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    given = frame if suffix == "stream" else path
    expected = r"'y', 'outcome', 'patient_id', 'x_coord': such names.*features="
    with pytest.warns(ReadingWarning, match=expected):
        assert (data := read(given)).feature_names == names[6:]
    if suffix != "stream":
        assert list(data.metadata) == ["y", "outcome", "patient_id"]
        assert np.ravel(data.coordinates).tolist() == frame.x_coord.tolist()
    assert read(given, ignore=names[2:6]).feature_names == names[6:]
    assert read(given, features=["y"]).feature_names == ["y"]


def test_a_column_of_remarks_is_no_level(saved):
    path = saved("column,group,Remarks\na,left,looks odd\nb,left,\nc,right,ok\n")
    with pytest.warns(ReadingWarning, match="taken for remarks.*found are 'group'"):
        assert read_groups(path, None, None) == {"left": ["a", "b"], "right": ["c"]}
    assert read_groups(path, None, None, ["group"]) == {"left": ["a", "b"], "right": ["c"]}


def test_levels_are_chosen_by_name(saved):
    path = saved("column,group,who\na,left,me\nb,right,me\n")
    assert read_groups(path, None, None, ["who", "group"]) == {
        "me": {"left": ["a"], "right": ["b"]}
    }
    with pytest.raises(FileFormatError, match=r"column 'who'.*missing.*'group', 'who'.*levels="):
        read_groups(saved("column,group,who\na,left,me\nb,right,\n"), None, None)
    with pytest.raises(FileFormatError, match="nested"):
        read_groups(saved('{"a":' * 100_000, "g.json"), None, None)


def test_marks_within_a_group_s_name_are_no_separators(saved):
    assert read_groups(saved("column,group\na,x;1|2\nb,z\n"), None, None) == {
        "x;1|2": ["a"],
        "z": ["b"],
    }


def flips(path, count):
    """Change one bit of a file at a time, evenly over its length, and then put it back."""
    whole = path.read_bytes()
    for bit in np.linspace(0, 8 * len(whole) - 1, count).astype(int):
        changed = bytearray(whole)
        changed[bit // 8] ^= 1 << bit % 8
        path.write_bytes(changed)
        yield
    path.write_bytes(whole)


def assert_refused_or_unchanged(read, path, count):
    expected, refusals = read(), 0
    for _ in flips(path, count):
        try:
            assert read() == expected
        except FileFormatError:
            refusals += 1
    assert refusals > count / 3


def test_a_flipped_bit_never_changes_what_an_npz_says(tmp_path):
    def read():
        data = ms.read_bags(path)
        return repr((np.vstack(data.bags).tolist(), data.y, data.bag_ids, data.feature_names))

    ms.write_bags(path := tmp_path / "t.npz", BAGS, Y)
    assert_refused_or_unchanged(read, path, 300)


def test_a_flipped_bit_in_parquet_data_is_an_error(tmp_path):
    ms.write_bags(path := tmp_path / "t.parquet", BAGS, Y)
    whole = path.read_bytes()
    for value in BAGS[0][0]:
        changed = bytearray(whole)
        changed[whole.index(value.tobytes())] ^= 1
        path.write_bytes(changed)
        with pytest.raises(FileFormatError, match="damaged"):
            ms.read_bags(path)


def test_other_programs_read_and_rewrite_our_parquet(tmp_path):
    ms.write_bags(path := tmp_path / "t.parquet", BAGS, Y)
    pd.read_parquet(path).assign(x0=7.0).to_parquet(path)
    assert ms.read_bags(path).bags[0][0, 0] == 7


def test_a_parquet_column_of_lists_is_named(tmp_path):
    pd.DataFrame({"bag": [1, 2], "f": [[1], [2]]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(FileFormatError, match=r"row 1, column 'f': '\[1\]' is not a number"):
        ms.read_bags(tmp_path / "t.parquet")


def test_a_flipped_bit_never_changes_a_store(tmp_path):
    def read():
        data = ms.StreamedBags.open(tmp_path)
        return repr((data.ellipsoids.scores(np.ones(4), 0).tolist(), data, data.y, data.bag_ids))

    ms.write_bags(tmp_path / "t.csv", BAGS, Y)
    ms.stream_bags(tmp_path / "t.csv", directory=tmp_path)
    for path in (tmp_path / "ellipsoids").iterdir():
        assert_refused_or_unchanged(read, path, 40)


def test_no_reader_swaps_the_warning_filters(tmp_path, monkeypatch):
    from scipy.io import savemat

    callers = []

    def entered(self, enter=warnings.catch_warnings.__enter__):
        callers.append(sys._getframe(1).f_globals["__name__"])
        return enter(self)

    savemat(tmp_path / "t.mat", {"features": np.eye(2), "labels": [0, 1], "bag_ids": [1, 2]})
    ms.write_bags(tmp_path / "t.csv", BAGS, Y)
    ms.write_bags(tmp_path / "t.xlsx", BAGS, Y)
    monkeypatch.setattr(warnings.catch_warnings, "__enter__", entered)
    for path in tmp_path.iterdir():
        ms.read_bags(path)
    assert not [name for name in callers if name.startswith("mil_socp")]


KEEL = """\
@relation k
@attribute extra real [0.0, 9.0]
@attribute who {a,b}
@attribute class real[0.0,9.0]
@attribute ill {0,1}
@inputs who, class
@outputs ill
@data
7, a, 1, 0
7, a, 2, 0
7, b, 3, 1
"""
RELATIONAL_KEEL = """\
@relation k
@attribute ill {0,1}
@attribute bag relational
  @attribute f real [0.0, 9.0]
@end bag
@attribute who {a,b}
@inputs who, bag
@output ill
@data
0, "1\\n2", a
1, "3", b
"""
BROKEN_LINES = """\
@relation k
@attribute bag
  {a, % the first
   b}
@attribute
  f numeric
@attribute class
% a comment
{0,1}
@data
a,1,0
a,2,0
b,3,1
"""


@pytest.mark.parametrize(
    "text", [KEEL, RELATIONAL_KEEL, BROKEN_LINES], ids=["flat", "bags", "weka"]
)
@pytest.mark.parametrize("name", ["t.dat", "t.arff"])
def test_keel_and_declarations_over_several_lines(saved, text, name):
    data = ms.read_bags(saved(text, name))
    assert [bag.tolist() for bag in data.bags] == [[[1], [2]], [[3]]]
    assert (data.bag_ids.tolist(), data.y.tolist()) == (["a", "b"], [0, 1])
    assert ms.read_bags(saved(text, name), label=False).bags[1].tolist() == [[3]]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "arff", "svm", "npz"])
def test_numeric_targets_come_back_to_the_last_bit(tmp_path, suffix):
    y = np.array([-1.234, 1e-7, 1 / 3, 2.5e20])
    ms.write_bags(path := tmp_path / f"t.{suffix}", BAGS, y)
    np.testing.assert_array_equal(ms.read_bags(path).y, y, strict=True)
    assert suffix != "arff" or "@attribute class numeric" in path.read_text()
    assert suffix not in ("csv", "parquet") or ms.stream_bags(path).y.tolist() == y.tolist()


def test_numeric_targets_follow_the_decimal_mark(saved):
    path = saved("bag;target;f\na;1.234,5;0,5\nb;-2,250;1\n")
    assert ms.read_bags(path).y.tolist() == [1234.5, -2.25]
    path = saved('bag,target,f\na,"1,234",0.5\nb,950,1\n')
    with pytest.raises(FileFormatError, match=r"line 2: the mark in '1,234'.*decimal="):
        ms.read_bags(path)
    assert ms.read_bags(path, decimal=".").y.tolist() == [1234, 950]


def test_a_slip_among_numeric_targets_is_named(saved):
    rows = "".join(f"{bag},{y},1\n" for bag, y in enumerate([1.5, "(2.5)", 3, 4, 5.5]))
    with pytest.raises(FileFormatError, match=r"line 3: '\(2\.5\)', among numbers"):
        ms.read_bags(saved(f"bag,target,f\n{rows}"))


def test_a_header_that_claims_terabytes_is_refused(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**4)}
    np.lib.format.write_array_header_1_0(header, claim)
    (tmp_path / "t.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "t.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="damaged"):
            ms.read_bags(path)


@pytest.mark.parametrize(
    ("own", "limit"),
    [("4:cpu,memory:/jobs/7", "memory/jobs/memory.limit_in_bytes"), ("0::/", "memory.max")],
)
def test_a_control_group_s_limit_counts(tmp_path, monkeypatch, own, limit):
    (tmp_path / "own").write_text(f"{own}\n")
    (tmp_path / limit).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / limit).write_text("100000000\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    assert memory.available_bytes() < 1e8


LIMITED = """
import resource, signal, numpy as np, psutil, pyarrow.parquet, openpyxl, mil_socp as ms
bags, y = list(np.random.default_rng(0).normal(size=(20, 9, 40))), np.arange(20) % 2
model = ms.EMILClassifier().fit(bags, y)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
jobs = [(ms.write_bags, f"t.{end}", bags, y) for end in "csv xlsx parquet npz svm arff".split()]
jobs += [(model.save, "t.model"), (ms.write_shards, "shards", bags, y)]
jobs += [(lambda name: ms.Ellipsoids.from_stream(bags, directory=name), "store")]
def too_large():
    size = psutil.Process().memory_info().vms + 2**28
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    ms.EMILClassifier().fit([np.broadcast_to(1.0, (10**6, 40))] * 2, [0, 1])
for job, *arguments in [*jobs, (too_large,)]:
    try:
        job(*arguments)
    except ms.exceptions.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets the process's limits")
def test_a_full_disk_and_an_address_limit_give_one_line_each(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", LIMITED], cwd=tmp_path, capture_output=True, text=True
    )
    *written, refused = run.stdout.splitlines()
    names = [
        *(f"t.{end}" for end in ["csv", "xlsx", "parquet", "npz", "svm", "arff", "model"]),
        "in shards",
        "in store",
    ]
    assert written == [f"Cannot write {name}: File too large." for name in names]
    assert "would need about" in refused
    assert (run.stderr, list(tmp_path.iterdir())) == ("", [])


def test_a_read_only_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)
    with pytest.raises(InputError, match=r"t\.xlsx: the folder .* is read-only"):
        ms.write_bags(tmp_path / "t.xlsx", BAGS, Y)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's maps")
def test_a_scratch_folder_is_unmapped_before_it_is_removed(tmp_path, monkeypatch):
    from mil_socp.support.atomic import scratch_folder

    def remove(folder, remove=shutil.rmtree, **options):
        assert str(folder) not in Path("/proc/self/maps").read_text()
        remove(folder, **options)

    def work(folder):
        cycle = [ms.Ellipsoids.from_stream(BAGS, directory=folder)]
        cycle.append(cycle)
        raise KeyError

    monkeypatch.setattr(shutil, "rmtree", remove)
    with pytest.raises(KeyError), scratch_folder(tmp_path) as folder:
        work(folder)
    assert not list(tmp_path.iterdir())


def test_a_coordinate_is_not_taken_for_a_hidden_label(saved):
    path = saved("bag,x,y,f\na,0,0,1\na,0,1,2\nb,1,1,3\n")
    data = ms.read_bags(path, coordinates=["x", "y"])
    assert (data.y, data.coordinates[1].tolist()) == (None, [[1, 1]])
