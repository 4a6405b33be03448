import numpy as np
import pytest
from scipy import io, sparse

from mil_socp.data.segments import stack_rows
from mil_socp.exceptions import FileFormatError
from mil_socp.io.bag_files import read_bags

ARFF = r"""% A comment
@RELATION trial
@ATTRIBUTE id string
@attribute bag RELATIONAL
  @attribute a numeric
  @attribute 'b c' real % another
@end bag
@attribute class{no,yes}

@DATA
007 , "1,2\n3.5, 4" , yes % and another
'it\'s, 7','5,6',no
"""
C45 = "| MUSK\nM-1,1_1,1,2,1.\n\nM-1, 1_2, 3.5, 4, 1. | second\nN\\,2,2_1,5,6,0\n"
SPARSE = "# A comment\n0:007:1 1:1 2:2\n1:7:-1\t2:6 1:5 # another\n\n2:007:+1 1:3.5 2:4\n"
BAGS = [[[1, 2], [3.5, 4]], [[5, 6]]]


def read(tmp_path, name, text, **settings):
    (tmp_path / name).write_text(text)
    return read_bags(tmp_path / name, **settings)


def contents(data):
    bags = [(bag.toarray() if sparse.issparse(bag) else bag).tolist() for bag in data.bags]
    return bags, data.bag_ids.tolist(), None if data.y is None else data.y.tolist()


def test_relational_arff(tmp_path):
    data = read(tmp_path, "a.arff", ARFF)
    assert contents(data) == (BAGS, ["007", "it's, 7"], ["yes", "no"])
    assert data.feature_names == ["a", "b c"]
    assert read(tmp_path, "a.arff", ARFF, ignore="a").feature_names == ["b c"]
    assert read(tmp_path, "a.arff", ARFF, label=False).y is None


def test_sparse_arff_rows_imply_zeros_and_the_first_class(tmp_path):
    text = ARFF.split("@DATA")[0] + "@data\n{0 p, 1 '{1 2}\\n{}'}\nq,'{0 5}',yes\n"
    data = read(tmp_path, "a.arff", text)
    assert contents(data) == ([[[0, 2], [0, 0]], [[5, 0]]], ["p", "q"], ["no", "yes"])
    assert sparse.issparse(data.bags[0])


def test_flat_arff(tmp_path):
    header = "".join(f"@attribute {name} numeric\n" for name in ("drug", "a", "b", "class"))
    text = f"@relation r\n{header}@data\n1,1,2,1\n2 5 6 0\n1,3.5,4,1\n"
    assert contents(read(tmp_path, "a.arff", text, bag=0)) == (BAGS, ["1", "2"], [1, 0])


def test_c45(tmp_path):
    assert contents(read(tmp_path, "a.data", C45)) == (BAGS, ["M-1", "N,2"], [1, 0])
    assert contents(read(tmp_path, "a.data", C45, label=False)) == (BAGS, ["M-1", "N,2"], None)
    (tmp_path / "a.names").write_text(
        "0,1.\ndrug: M-1, N.\npose: ignore.\na: ignore. | unused\nb: continuous.\n"
    )
    assert read_bags(tmp_path / "a.data").feature_names == ["b"]
    assert read(tmp_path, "b.data", "bag;a;class\np;1,5;1\n").bags[0].item() == 1.5


def test_sparse_text(tmp_path):
    assert contents(read(tmp_path, "a.svm", SPARSE)) == (BAGS, ["007", "7"], [1, -1])
    wide = read(tmp_path, "a.svm", SPARSE, n_features=66_000).bags[0]
    assert (wide.shape, wide.nnz) == ((2, 66_000), 4)
    assert contents(read(tmp_path, "a.svm", "0:p:1 0:1 1:2\n"))[0] == [[[1, 2]]]
    with pytest.raises(FileFormatError, match="line 2: an index is outside"):
        read(tmp_path, "a.svm", SPARSE, n_features=1)
    with pytest.raises(FileFormatError, match="drop bag= and label="):
        read(tmp_path, "a.svm", SPARSE, label=0)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.arff", ARFF[:80], "expected @attribute|truncated"),
        ("a.arff", ARFF.split("@end")[0], "truncated: it ends before @data"),
        ("a.arff", ARFF[:-7], "line 12: .*the file is truncated"),
        ("a.arff", ARFF[:-4], "line 12: .*the file is truncated"),
        ("a.arff", ARFF.replace("5,6", "5,?"), "line 12, column 'b c': the cell is missing"),
        ("a.arff", ARFF.replace("5,6", "5"), "line 12: a cell is missing"),
        ("a.arff", ARFF.replace("'5,6'", "?"), "line 12: the bag is empty"),
        ("a.arff", ARFF + "007,'1,1',no\n", "line 13: bag '007' is on line 11 too"),
        ("a.arff", ARFF + "8,'1,1',no,{2}\n", "line 13: a weight"),
        ("a.arff", ARFF + "8,'{2 1}',no\n", "line 13: a sparse row"),
        ("a.data", C45 + "N-3,3_1,5", "line 6: .*the file is truncated"),
        ("a.data", C45 + "N-3,3_1,?,1,0.\n", "line 6, column 2: the cell is missing"),
        ("a.data", C45 + "M-1,1_3,1,1,0.\n", "line 6: bag 'M-1' has conflicting labels"),
        ("a.svm", SPARSE + "3:8:1 1:2 2", "line 6: .*the file is truncated"),
        ("a.svm", SPARSE + "1 1:2\n", "line 6: expected instance:bag:label"),
        ("a.svm", SPARSE + "3:8:1 2:nan\n", "line 6, column 2: the cell is missing"),
        ("a.svm", SPARSE + "3:8:1 2:1 2:1\n", "line 6: an index is given twice"),
        ("a.svm", SPARSE + "3:7:1 2:1\n", "line 6: bag '7' has conflicting labels"),
        *((f"a.{kind}", C45, "truncated, damaged") for kind in ("mat", "npz", "xlsx", "parquet")),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, text, message):
    with pytest.raises(FileFormatError, match=f"{name}.*({message})"):
        read(tmp_path, name, text)


def test_matlab_layouts(tmp_path):
    X, path = np.concatenate(BAGS), tmp_path / "a.mat"
    cell = np.empty((2, 2), dtype=object)
    cell[:, 0] = np.c_[X[:2], [0, 1]], np.c_[X[2:], [0]]
    cell[:, 1] = 1, 0
    ident = {"milbag": np.array(["1", "1", "2"])}
    for variables in (
        {"features": sparse.csc_array(X), "labels": [1.0, 1.0, 0.0], "bag_ids": [1.0, 1.0, 2.0]},
        {"data": cell},
        {"x": {"data": X, "nlab": [[2], [2], [1]], "lablist": [[0], [1]], "ident": ident}},
    ):
        io.savemat(path, variables)
        assert contents(read_bags(path)) == (BAGS, ["1", "2"], [1, 0])
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(FileFormatError, match="truncated"):
        read_bags(path)
    io.savemat(path, {"features": X, "bag_ids": [1, 2]})
    with pytest.raises(FileFormatError, match="2 bag ids for 3 instances"):
        read_bags(path)
    io.savemat(path, {"signal": X})
    with pytest.raises(FileFormatError, match=r"no bags were found.*signal"):
        read_bags(path)


def test_plain_npz_takes_labels_by_bag_index(tmp_path):
    X, path = np.concatenate(BAGS), tmp_path / "a.npz"
    np.savez(path, X=X.astype("float32"), bag=[1, 1, 0], y=[-1, 1])
    assert contents(read_bags(path)) == (BAGS, ["1", "0"], [1, -1])
    for arrays, message in (
        ({"format_version": 2}, "version 2.*Upgrade"),
        ({"X": X, "bag": [9, 9, 4], "y": [1, -1]}, "index from 0"),
        ({"X": X * [1, np.nan], "bag": [0, 0, 1]}, "row 1, column 1: the cell is missing"),
        ({"X": X.astype(object), "bag": [0, 0, 1]}, "allow_pickle"),
        ({"X": X}, "expected the arrays bag"),
    ):
        np.savez(path, **arrays)
        with pytest.raises(FileFormatError, match=message):
            read_bags(path)


@pytest.mark.parametrize(
    "name",
    [
        "clean1.data",
        "musk1.arff",
        "musk1.csv",
        "musk1.mat",
        "musk1_prtools.mat",
        "musk1norm.svm",
        "musk1norm_matlab.mat",
    ],
)
def test_the_seven_layouts_of_musk1_agree(data_dir, name):
    settings = {"label": 0, "bag": 1} if name.endswith("csv") else {}
    data = read_bags(data_dir / "files" / "musk1" / name, **settings)
    X = stack_rows(data.bags)
    assert (len(data.bags), *X.shape) == (92, 476, 166)
    with np.load(data_dir / "bags" / "musk1.npz") as truth:
        expected = truth["X"].astype(float)
        assert np.array_equal(data.y == np.unique(data.y)[1], truth["y"] > 0)
        assert [len(bag) for bag in data.bags] == np.bincount(truth["bag"]).tolist()
    if "norm" in name:
        X, expected = ((A - A.mean(axis=0)) / A.std(axis=0) for A in (X, expected))
    np.testing.assert_allclose(X, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("files/eastwest/eastWest.data", (20, 10, 213, 24)),
        ("files/mutagenesis_atoms/mutagenesis3_atoms.arff", (188, 125, 1618, 10)),
        ("files/news_rec_sport_hockey/rec_sport_hockey.mat", (100, 50, 1982, 200)),
        ("bags/web1.npz", (113, 21, 3423, 5863)),
    ],
)
def test_other_real_files(data_dir, name, counts):
    data = read_bags(data_dir / name)
    assert (len(data.bags), (data.y > 0).sum(), *stack_rows(data.bags).shape) == counts


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("musk1/musk1_no_bag_column.csv", "no bag column"),
        ("fox/fox_matlab_object.mat", "MATLAB class object"),
    ],
)
def test_real_files_that_hold_no_readable_bags(data_dir, name, message):
    with pytest.raises(FileFormatError, match=message):
        read_bags(data_dir / "files" / name)
