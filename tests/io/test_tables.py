import numpy as np
import openpyxl
import pandas as pd
import pytest

from mil_socp.exceptions import FileFormatError, InputError, MemoryLimitError
from mil_socp.io.bag_files import read_bags
from mil_socp.io.formats.readers import read_rows, read_table_chunks
from mil_socp.io.tables.source import Source

CLEAN = "bag,label,a,b\n007,1,1.5,-2\n7,0,0.25,3\n007,1,4,1250.5\n"
ROWS = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="bags.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def assert_is_clean(data, names=("a", "b")):
    assert data.bag_ids.tolist() == ["007", "7"]
    assert data.y.tolist() == [1, 0]
    assert data.y.dtype.kind == "i"
    assert [bag.tolist() for bag in data.bags] == [[[1.5, -2], [4, 1250.5]], [[0.25, 3]]]
    assert data.feature_names == (names and list(names))


def read_samples(path):
    return read_rows(Source.at(path, samples=True))


def with_column(name, *values):
    cells = zip(CLEAN.splitlines(), (name, *values), strict=True)
    return "".join(f"{line},{cell}\n" for line, cell in cells)


SPELLINGS = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows at the end": CLEAN + "\n\n",
    "a title of two lines": '"Trial\n3"\n' + CLEAN,
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Trial 3, second batch, 2024, final\nExported:,12\n\n" + CLEAN,
    "padded title": "Trial 3;;;\n;;;\n" + EUROPEAN,
    "padded cells": CLEAN.replace(",", " , "),
    "a space before quotes": CLEAN.replace("007,1,", '007, "1",'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": "bag,label,a,b\n" + ROWS.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "row numbers": ",bag,label,a,b\n0,007,1,1.5,-2\n1,7,0,0.25,3\n2,007,1,4,1250.5\n",
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "other names": "Bag ID,CLASS,a,b\n" + ROWS,
    "sep line": "sep=;\n" + EUROPEAN,
    "sep line with another mark": "sep=:\n" + CLEAN.replace(",", ":"),
    "comments": "# by hand\n# " + CLEAN + "# the end\n",
    "spelt labels": CLEAN.replace("007,1,4", "007,+1.0,4"),
    "thousands and minus": CLEAN.replace("1250.5", '"1,250.5"').replace("-", "−"),
    "instance label": with_column("instance_label", 1, 0, 0),
    "instance name": with_column("Instance", "p", "q", '"r\ns"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_as_people_save_it(saved, spelling):
    path = saved(SPELLINGS[spelling], "BAGS.CSV")
    assert_is_clean(read_bags(path))
    chunks = list(read_table_chunks(path, chunk_bytes=1))
    assert np.concatenate([chunk.X for chunk in chunks]).tolist() == [
        [1.5, -2],
        [0.25, 3],
        [4, 1250.5],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "7,1,0,0\n", "line 5: bag '7' has conflicting labels: 1 here and 0 on line 3"),
        ("Title\n\n" + CLEAN + "\n8,1,,0\n", "line 8, column 'a': the cell is missing"),
        (CLEAN + "8,1,NA,0\n", r"line 5, column 'a': the cell is missing \('NA'\)"),
        (CLEAN + "8,1,2\n9,1,2,3\n", "line 5: a cell is missing"),
        (CLEAN + "8,1,2", "line 5: .*the file is truncated"),
        (CLEAN + '8,1,2,"3\n9,1,2,3\n', "line 5: a quote is never closed"),
        (CLEAN + "8,1,2,3,4\n", "line 5: .* outside the table's 4 columns"),
        (CLEAN + "8,1,1_0,3\n", "line 5, column 'a': '1_0' is not a number"),
        (CLEAN + "8,1,1e999,3\n", "line 5, column 'a': .* is not a finite"),
        (CLEAN + ",1,2,3\n", "line 5, column 'bag': the bag id is missing"),
        (CLEAN + "7,,2,3\n", "line 5: the label is missing in only some rows of bag '7'"),
        (CLEAN + "Total,2,5.75,1251.5\n", "line 5: the row holds the totals"),
        (EUROPEAN + "8;1;2.5;3\n", "line 5, column 'a': '2.5' .* decimal="),
        ("bag;label;a\n1;1;1.234\n2;0;5\n", "line 2, column 'a': the mark in '1.234' .* decimal="),
        ("bag\tlabel\ta\n1\t1\t1,234\n2\t0\t5\n", "line 2, column 'a': the mark in '1,234'"),
        ("bag,label,a\np,Yes,1\nq,yes,2\n", "line 3: 'yes' and 'Yes' look like one label"),
        (with_column("note", "x", "", ""), "line 2, column 'note': 'x' is not a number.*ignore="),
        (with_column("class", 1, 0, 0), "'label', 'class' could each be the label"),
        (with_column("a", 1, 0, 0), "2 features are named 'a'"),
        ("bag,toxic,a,b\n" + ROWS, "column 'toxic': this looks like the label"),
        ("bag,x,y\np,1,2\nq,3,4\n", "column 'y': this may be the label or a coordinate"),
        ("drug,label,a,b\n" + ROWS, "no column says which bag.*bag="),
        (ROWS, "no header, so give both bag= and label="),
        ("bag,label,a,b\n", "no rows of data"),
        ("", "the file is empty"),
    ],
)
def test_a_fault_is_named_with_its_place(saved, text, message):
    with pytest.raises(FileFormatError, match=rf"bags\.csv.*{message}"):
        read_bags(saved(text))


def test_a_short_row_cannot_shift_into_an_ignored_column(saved):
    with pytest.raises(FileFormatError, match="line 5: a cell is missing"):
        read_bags(saved(with_column("note", "", "", "") + "8,1,2,3\n"), ignore="note")


def test_columns_by_name_or_position(saved):
    assert_is_clean(read_bags(saved(ROWS), bag=0, label=-3), names=None)
    assert_is_clean(read_bags(saved("Trial\n" + ROWS), bag=0, label=1), names=None)
    path = saved("drug,toxic,a,b\n" + ROWS)
    assert_is_clean(read_bags(path, bag="DRUG", label="toxic"))
    assert_is_clean(read_bags(path, bag=0, label=1))
    assert read_bags(path, bag=0, label=1, features=["b", "a"]).bags[1].tolist() == [[3, 0.25]]
    assert read_bags(path, bag=0, label=1, ignore="a").feature_names == ["b"]
    with pytest.raises(FileFormatError, match="Did you mean 'toxic'"):
        read_bags(path, bag=0, label="toxc")
    with pytest.raises(FileFormatError, match="the columns are 0 to 3"):
        read_bags(path, bag=0, label=4)
    with pytest.raises(FileFormatError, match="cannot be features"):
        read_bags(path, bag=0, label=1, features=[1, 2])


def test_headers_that_look_like_data(saved):
    assert_is_clean(read_bags(saved("bag,label,400,410\n" + ROWS)), names=("400", "410"))
    for top in ("0,1,2,3\n", "drug,toxic,400,410\n"):
        with pytest.raises(FileFormatError, match="line 1: this may be a header or data"):
            read_bags(saved(top + ROWS), bag=0, label=1)
    assert_is_clean(read_bags(saved("0,1,2,3\n" + ROWS), bag=0, label=1, header=True), "23")
    data = read_bags(saved("p,target,1\nq,other,2\nr,target,3\n"), bag=0, label=1)
    assert data.y.tolist() == ["target", "other", "target"]


def test_unlabelled_tables(saved):
    assert read_bags(saved("bag,a\np,1\np,2\nq,3\n")).y is None
    assert read_bags(saved("bag,label,a\np,?,1\nq,,3\n")).y is None
    assert read_bags(saved("p,1\nq,3\n"), bag=0, label=False).y is None
    data = read_bags(saved(CLEAN), label=False)
    assert (data.y, data.feature_names) == (None, ["a", "b"])


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (("-1", "+1"), [-1, 1]),
        (("0.5", "2"), [0.5, 2.0]),
        (("TRUE", "false"), [True, False]),
        (("None", "1"), ["None", "1"]),
        (("01", "1"), ["01", "1"]),
    ],
)
def test_labels_keep_a_natural_type(saved, cells, labels):
    y = read_bags(saved("bag,label,a\nNA,{},1\nq,{},2\n".format(*cells))).y
    assert y.tolist() == labels
    assert y.dtype.kind == np.array(labels).dtype.kind


def test_instance_labels_on_request(saved):
    path = saved("bag,label,a\np,0,1\nq,0,2\np,1,3\n")
    assert read_bags(path, instance_labels=True).y.tolist() == [1, 0]


def test_a_stated_decimal_mark_settles_thousands(saved):
    path = saved("bag;label;a\n1;1;1.234\n2;0;5\n")
    assert read_bags(path, decimal=",").bags[0].item() == 1234
    assert read_bags(path, decimal=".").bags[0].item() == 1.234


def test_encodings_are_stated_and_accents_have_one_spelling(saved):
    path = saved("bag,label,a\nZoë,1,2\n", encoding="cp1252")
    with pytest.raises(FileFormatError, match="encoding="):
        read_bags(path)
    assert read_bags(path, encoding="cp1252").bag_ids.tolist() == ["Zoë"]
    assert len(read_bags(saved("bag,label,a\nZoë,1,2\nZoe\u0308,1,3\n")).bags) == 1


def test_files_that_cannot_be_opened(saved, tmp_path):
    with pytest.raises(FileNotFoundError, match="no such file"):
        read_bags(tmp_path / "absent.csv")
    with pytest.raises(FileFormatError, match="format="):
        read_bags(saved(CLEAN, "bags.xyz"))
    assert_is_clean(read_bags(tmp_path / "bags.xyz", format="csv"))
    with pytest.raises(InputError, match="make_bags"):
        read_bags(pd.DataFrame())


def test_size_limit_points_to_streaming(saved, monkeypatch):
    path = saved(CLEAN)
    with pytest.raises(MemoryLimitError, match=r"past the limit.*stream_bags"):
        read_bags(path, size_limit=10)
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "1e-8")
    with pytest.raises(MemoryLimitError, match="stream_bags"):
        read_bags(path)
    assert len(next(read_table_chunks(path)).X) == 3


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "bags.xlsx"
    book.active.append(["Notes on the trial"])
    sheet = book.create_sheet("trial")
    rows = [["Trial 3"], [], ["bag", "label", "a", "b"], [7, 1, 1.5, -2], [7, 0, "0.25", 3], []]
    for row in (*rows, ["007", 1, 4, 1250.5]):
        sheet.append([None, *row])
    sheet["B4"].number_format = "000"
    book.save(path)
    assert_is_clean(read_bags(path))

    other = book.copy_worksheet(sheet)
    other["E5"] = None
    book.save(path)
    with pytest.raises(FileFormatError, match="sheet="):
        read_bags(path)
    assert_is_clean(read_bags(path, sheet="trial"))
    with pytest.raises(FileFormatError, match="row 5, column 'b': the cell is missing"):
        read_bags(path, sheet=2)

    other["E5"], other["D4"], other["D5"] = "3,5", 1.234, 1
    book.save(path)
    assert read_bags(path, sheet=2, decimal=",").bags[0][0, 0] == 1.234


def test_parquet(tmp_path):
    frame = pd.DataFrame(
        {"bag": ["007", "7", "007"], "y": [1, 0, 1], "a": [1.5, 0.25, 4], "b": [-2, 3, 1250.5]},
        index=[5, 9, 2],
    )
    frame.to_parquet(path := tmp_path / "bags.parquet")
    assert_is_clean(read_bags(path))
    frame.loc[9, "b"] = np.nan
    frame.to_parquet(path)
    with pytest.raises(FileFormatError, match="row 2, column 'b': the cell is missing"):
        read_bags(path)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_chunks_add_up_to_the_table(tmp_path, suffix):
    X = np.random.default_rng(0).normal(size=(300, 3))
    ids = [f"{row // 7:03}" for row in range(300)]
    frame = pd.DataFrame(X, columns=list("abc")).assign(bag=ids, label=np.arange(300) // 7 % 2)
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"long.{suffix}")
    chunks = list(read_table_chunks(path, chunk_bytes=4000))
    assert len(chunks) > 2
    assert np.array_equal(np.concatenate([chunk.X for chunk in chunks]), X)
    assert np.concatenate([chunk.ids for chunk in chunks]).tolist() == ids
    assert np.concatenate([chunk.labels for chunk in chunks]).tolist() == frame.label.tolist()
    assert chunks[-1].lines[-1] == 300 + (suffix == "csv")


def test_chunks_keep_one_kind_of_label_and_count_lines(saved):
    path = saved("bag,label,a\np,ill,1\nq,2,1\n")
    assert [c.labels.item() for c in read_table_chunks(path, chunk_bytes=1)] == ["ill", "2"]
    for last, message in (("9,ill,1,1", "labels from here"), ("9,1,x,1", "'x' is not a number")):
        with pytest.raises(FileFormatError, match=f"line 6.*{message}"):
            list(read_table_chunks(saved(f"{CLEAN}\n{last}\n"), chunk_bytes=1))


def test_tables_of_samples(saved):
    table = read_samples(saved("Trial\nID;a;b;Class\n007;1,5;2;ill\n008;3;4;well\n"))
    assert table.X.tolist() == [[1.5, 2], [3, 4]]
    assert (table.ids.tolist(), table.labels.tolist()) == (["007", "008"], ["ill", "well"])
    assert table.feature_names == ["a", "b"]
    bare = read_samples(saved("1,2\n3,5\n"))
    assert (bare.X.shape, bare.ids, bare.labels, bare.feature_names) == ((2, 2), None, None, None)
    assert read_samples(saved("0.5,2,R\n3,5,M\n", "sonar.data")).labels.tolist() == ["R", "M"]
    assert read_samples(saved("a\n0.5\n3\n")).X.tolist() == [[0.5], [3]]


@pytest.mark.parametrize("gap", ["", ",,\n"])
def test_a_long_table_reads_the_same_whole_or_in_blocks(saved, monkeypatch, gap):
    monkeypatch.setattr("mil_socp.io.tables.files.CHUNK_BYTES", 2000)
    X = np.random.default_rng(0).normal(size=(600, 2))
    rows = [f"{i % 2},{i % 2},{a!r},{b!r}\n" for i, (a, b) in enumerate(X.tolist())]
    text = "".join(["bag,label,a,b\n", *rows[:300], gap, *rows[300:]])
    assert np.array_equal(read_bags(saved(text)).bags, [X[::2], X[1::2]])
    with pytest.raises(FileFormatError, match=f"line {602 + bool(gap)}: bag '0' has conflicting"):
        read_bags(saved(text + "0,1,2,3\n"))


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t"])
@pytest.mark.parametrize("name", ["TP53|a|{}", "gene of type {}"])
def test_marks_within_names_are_no_separators(saved, separator, name):
    names = [name.format(i) for i in range(20)]
    text = "".join(f"{own}{separator}-26.5\n" for own in names)
    table = read_samples(saved(f"Trial three, second batch\nid{separator}f\n{text}"))
    assert (table.ids.tolist(), table.X.tolist()) == (names, [[-26.5]] * 20)


def test_columns_that_a_file_may_lack(saved):
    settings = {"label": "toxic", "ignore": "note", "may_lack": ("label", "ignore")}
    rows = read_rows(Source.at(saved(CLEAN), **settings))
    assert (rows.labels, rows.feature_names) == (None, ["a", "b"])
    rows = read_rows(Source.at(saved("bag,toxic,a\np,1,2\nq,,3\n"), **settings))
    assert (rows.labels, rows.feature_names) == (None, ["a"])
    settings = {"features": ["b", "c"], "may_lack": ["features"]}
    assert read_rows(Source.at(saved(ROWS), bag=0, label=1, **settings)).X.shape == (3, 2)
    with pytest.raises(FileFormatError, match="named 'c', which the model needs"):
        read_rows(Source.at(saved(CLEAN), **settings))
