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
        ("id,p\na,1\nd,2\n", "no label for 'd'"),
        ("id,p,class\na,1,well\nb,2,well\n", r"line 2: sample 'a' has 'well' here and 'ill'"),
        ("id,p,q\na,(1),2\nb,3,4\nc,5,6\n", r"line 2, column 'p': '\(1\)' is not a number"),
        ("id,p,q\na,1,2\nb,,4\nc,5,6\n", r"protein\.csv, line 3, column 'p': the cell is missing"),
        ("p,q\n1,2\n3,4\n", "join the views. Name it with id="),
    ],
)
def test_ids_that_do_not_match_are_named(text, message):
    Path("protein.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_views(FILES, ignore="site")
