"""Several files of views, joined on their ids."""

from pathlib import Path

import numpy as np
import pytest

from mil_socp.exceptions import InputError, ReadingWarning
from mil_socp.io.views import read_views

FILES = {"rna": "rna.csv", "protein": "protein.csv"}
RNA = "id,g1,g2,class,site\na,1,2,ill,u\nb,3,4,well,v\nc,5,6,ill,u\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rna.csv").write_text(RNA)
    Path("protein.csv").write_text("sample;g1\nc;0,5\na;1,5\n")


def test_rows_are_joined_on_their_ids_and_a_missing_view_is_nan():
    with pytest.warns(ReadingWarning, match=r"protein\.csv: .* missing for 1 of 3 samples: 'b'"):
        rows, views = read_views(FILES, label="class", metadata=["site"])
    np.testing.assert_array_equal(rows.X, [[1, 2, 1.5], [3, 4, np.nan], [5, 6, 0.5]])
    assert views == {"rna": ["rna:g1", "rna:g2"], "protein": ["protein:g1"]}
    assert (rows.ids.tolist(), rows.labels.tolist()) == (list("abc"), ["ill", "well", "ill"])
    assert rows.metadata["site"].tolist() == list("uvu")


def test_new_files_take_the_columns_of_the_fit():
    names = {"protein": ["protein:g1"], "rna": ["rna:g2", "rna:g1"]}
    rows, _ = read_views({"rna": "rna.csv"}, names=names, label=False)
    np.testing.assert_array_equal(rows.X[0], [np.nan, 2, 1])
    with pytest.raises(InputError, match="no view named 'dna'"):
        read_views({"dna": "rna.csv"}, names=names)


def test_a_sheet_gives_the_labels_and_an_empty_row_is_a_missing_view():
    Path("protein.csv").write_text("id,p,q\nc,1,2\nb,,NA\na,3,4\n")
    Path("ages.csv").write_text("id,age\nc,30.5\nb,20\na,10\n")
    rows, _ = read_views(FILES, labels="ages.csv", ignore="site")
    assert rows.labels.tolist() == [10, 20, 30.5]
    np.testing.assert_array_equal(rows.X[1], [3, 4, np.nan, np.nan])


@pytest.mark.filterwarnings("ignore:.*view is missing")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,p\nx,1\nz,2\n", r"such as 'a', 'b', 'c', match none .*have 'x', 'z'"),
        ("id,p\na,1\nB,2\n", r"rna\.csv, line 3: the id 'b' does not match 'B'"),
        ("id,p\na,1\na,2\n", "line 3: the id 'a' is on line 2 too"),
        ("gene,a,b,c\nTP53,1,2,3\nEGFR,4,,6\n", r"protein\.csv: .*header does\. Transpose"),
        ("id,p,q\na,1,2\nb,4,\nc,5,6\n", r"protein\.csv, line 3, column 'q': the cell is missing"),
        (
            "id,p,class\na,1,well\nb,2,well\n",
            r"line 2: 'a' .*'well' here and 'ill' on line 2 of rna",
        ),
        ("id,p,q\na,(1),2\nb,3,4\nc,5,6\n", r"line 2, column 'p': '\(1\)' is not a number"),
        ("id,p,q\na,1,2\nb,,4\nc,5,6\n", r"protein\.csv, line 3, column 'p': the cell is missing"),
        ("p,q\n1,2\n3,4\n", "join the views. Name it with id="),
    ],
)
def test_ids_that_do_not_match_are_named(text, message):
    Path("protein.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_views(FILES, ignore="site")


def test_a_view_of_one_column_as_pandas_writes_it():
    Path("protein.csv").write_text(",age\na,40.5\nb,50.5\nc,61.0\n")
    rows, views = read_views(FILES, ignore="site")
    assert (views["protein"], rows.X[:, 2].tolist()) == (["protein:age"], [40.5, 50.5, 61])


def test_a_clinical_sheet_gives_survival_and_covariates_and_the_overlap_is_used():
    Path("protein.csv").write_text("barcode,p,age\na,1,60\nb,2,NA\nc,3,41.5\nd,4,70\n")
    Path("clinical.csv").write_text(
        "PATIENT;OS_STATUS;OS_MONTHS;stage\nA;1:DECEASED;3,5;2\nb;0:LIVING;12;[Not Available]\n"
        "c;0:LIVING;[Not Available];1\nd;1:DECEASED;7;3\nz;0:LIVING;1;1\n"
    )
    settings = {"time": "os_months", "event": "os_status", "metadata": ["age", "stage"]}
    with pytest.warns(ReadingWarning) as caught:
        rows, views = read_views(FILES, labels="clinical.csv", ignore=["site", "class"], **settings)
    assert rows.labels.tolist() == [(True, 3.5), (False, 12), (True, 7)]
    assert (rows.names, views["protein"]) == (list("abd"), ["protein:p"])
    assert rows.metadata["age"].tolist() == [60, None, 70]
    assert rows.metadata["stage"].tolist() == [2, None, 3]
    told = " ".join(str(warning.message) for warning in caught)
    assert "1 of 5 rows have no sample: 'z'" in told
    assert "1 of 4 samples have no time or event ('[Not Available]' on line 4): 'c'" in told


def test_a_sheet_s_label_is_never_a_feature_of_a_view():
    Path("protein.csv").write_text("id,p,age\na,1,10\nb,2,20\nc,3,30\n")
    Path("ages.csv").write_text("id,age\nc,30\nb,20\na,10\n")
    settings = {"labels": "ages.csv", "ignore": ["site", "class"]}
    assert read_views(FILES, label="age", **settings)[1]["protein"] == ["protein:p"]
    with pytest.raises(InputError, match="column 'age': this is the sheet's label"):
        read_views(FILES, **settings)
