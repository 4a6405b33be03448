"""Labels that are missing or doubtful, censored times, and the labels of instances."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import mil_socp as ms
from mil_socp.exceptions import FileFormatError, InputError, ReadingWarning
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.tables.columns import names_person
from mil_socp.io.tables.source import Source

pytestmark = pytest.mark.filterwarnings("error::mil_socp.exceptions.ReadingWarning")


@pytest.fixture
def table(tmp_path):
    def save(*labels, header="bag,label,f", rows=2):
        lines = [f"b{i},{y},{i}.{j}\n" for i, y in enumerate(labels) for j in range(rows)]
        (tmp_path / "t.csv").write_text(f"{header}\n{''.join(lines)}")
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize("mark", ["", "NA", "N/A", "[Not Available]", "[Unknown]", "#VALUE!"])
@pytest.mark.parametrize("form", ["csv", "parquet", "stream"])
def test_a_bag_with_no_label_is_left_out_and_named(table, mark, form):
    path = table("negative", mark, "positive")
    if form == "parquet":
        pd.read_csv(path).to_parquet(path := path.with_suffix(".parquet"))
    with pytest.warns(ReadingWarning, match="1 of 3 bags have no label .*: 'b1'") as caught:
        data = ms.stream_bags(path, chunk_bytes=1) if form == "stream" else ms.read_bags(path)
    assert (data.bag_ids.tolist(), data.y.tolist()) == (["b0", "b2"], ["negative", "positive"])
    assert len(caught) == 1


def test_a_bag_that_is_labelled_in_a_later_chunk_is_not_cut_short(tmp_path):
    (path := tmp_path / "t.csv").write_text("bag,label,f\na,1,1\nb,,2\nb,0,3\n")
    with pytest.raises(FileFormatError, match="line 4: the label is missing in only some rows"):
        ms.stream_bags(path, chunk_bytes=1)


def test_an_error_among_targets_is_named_with_its_line_and_samples_keep_their_numbers(table):
    path = table(1.5, "#DIV/0!", 3, header="note,target,f", rows=1)
    with pytest.warns(ReadingWarning, match=r"t\.csv: 1 of 3 samples .*'#DIV/0!' on line 3"):
        rows = read_rows(Source.at(path, samples=True, ignore="note"))
    assert (rows.labels.tolist(), rows.names) == ([1.5, 3], ["0", "2"])


@pytest.mark.parametrize("mark", ["-", ".", "unknown"])
def test_a_mark_that_may_be_a_class_is_asked_about(table, mark):
    path = table("ill", mark, "well")
    with pytest.raises(FileFormatError, match=r"line 4: .* a class or a missing label.*missing="):
        ms.read_bags(path)
    with pytest.raises(FileFormatError, match="a class or a missing label"):
        ms.read_bags(path, missing="lost")
    assert ms.read_bags(path, missing="").y.tolist() == ["ill", mark, "well"]
    with pytest.warns(ReadingWarning, match="left out"):
        assert ms.read_bags(path, missing=mark).y.tolist() == ["ill", "well"]


def test_minus_beside_plus_is_a_class_and_a_number_can_mean_missing(table):
    assert ms.read_bags(table("+", "-")).y.tolist() == ["+", "-"]
    assert ms.read_bags(table("HER2+", "HER2-")).y.tolist() == ["HER2+", "HER2-"]
    with pytest.warns(ReadingWarning, match="'-999' on line 4"):
        assert ms.read_bags(table(1, -999, 0), missing=[-999]).y.tolist() == [1, 0]


@pytest.mark.parametrize("slip", ["non tumour.", "Non tumour", "non-tumour", "non\xa0tumour"])
def test_two_spellings_of_a_class_are_refused(table, slip):
    with pytest.raises(FileFormatError, match=r"line 4: .* look like one label"):
        ms.read_bags(table("non tumour", slip, "tumour"))


@pytest.mark.parametrize(
    "events", ["1 0", "TRUE false", "Yes no", "Dead Alive", "1:DECEASED 0:LIVING"]
)
def test_a_time_and_an_event_are_the_target(table, events):
    died, lived = events.split()
    path = table(f"{died},2.5", f"{lived},", f"{lived},7", header="bag,status,months,f")
    with pytest.warns(ReadingWarning, match="1 of 3 bags have no time or event"):
        data = ms.read_bags(path, time="months", event="status")
    assert (data.y.dtype.names, data.y.tolist()) == (("event", "time"), [(True, 2.5), (False, 7)])
    assert data.feature_names == ["f"]
    ms.write_bags(path.with_suffix(".npz"), data)
    np.testing.assert_array_equal(ms.read_bags(path.with_suffix(".npz")).y, data.y, strict=True)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("2,5", "line 4: The column 'status' holds '2'"),
        ("1,-5", "line 4, column 'months': the time is -5"),
        ("1,soon", "line 4, column 'months': 'soon' is not a number"),
    ],
)
def test_a_bad_time_or_event_is_named(table, last, message):
    path = table("0,1", last, header="bag,status,months,f")
    with pytest.raises(FileFormatError, match=message):
        ms.read_bags(path, time="months", event="status")
    with pytest.raises(InputError, match="go together"):
        ms.read_bags(path, time="months")


@pytest.mark.parametrize(
    "name", ["Patient", "patient_code", "StudySubjectNum", "case.submitter_id"]
)
def test_a_patient_is_kept_unasked_and_an_id_that_varies_is_dropped(tmp_path, name):
    (path := tmp_path / "t.csv").write_text(f"bag,label,{name},tile_id,f\na,1,7,1,5\na,1,7,2,6\n")
    with pytest.warns(ReadingWarning, match=f"no feature is made of '{name}', 'tile_id'"):
        first = ms.read_bags(path)
    for data in (first, ms.read_bags(path, features=["f"])):
        assert (data.feature_names, data.metadata.to_dict("list")) == (["f"], {name: [7]})


def test_positions_are_features_where_there_are_no_others(tmp_path):
    (path := tmp_path / "t.csv").write_text("bag,label,x,y\na,1,5,6\nb,0,7,8\n")
    assert ms.read_bags(path).feature_names == ["x", "y"]


def test_instance_labels_are_kept_from_each_format(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("bag,label,instance_label,f\na,1,0,5\nb,0,0,7\na,1,1,6\n")
    ms.write_bags(tmp_path / "t.npz", ms.read_bags(path))
    cell = np.empty((2, 2), object)
    cell[:, 0], cell[:, 1] = [np.array([[5.0, 0], [6, 1]]), np.array([[7.0, 0]])], [1, 0]
    savemat(tmp_path / "t.mat", {"data": cell})
    found = [ms.read_bags(own) for own in tmp_path.iterdir()]
    found.append(ms.read_bags(path, label="instance_label", instance_labels=True, ignore="label"))
    for data in found:
        assert [own.tolist() for own in data.instance_labels] == [[0, 1], [0]]
        assert (data.y.tolist(), data.bags[0].tolist()) == ([1, 0], [[5], [6]])


def test_an_archive_s_other_arrays_are_metadata(tmp_path):
    arrays = {"X": np.eye(3), "bag": [0, 0, 1], "y": [1, -1], "group": ["p", "q"], "z": [1, 2, 3]}
    np.savez(path := tmp_path / "t.npz", **arrays)
    assert ms.read_bags(path, metadata="group").metadata.to_dict("list") == {"group": ["p", "q"]}
    with pytest.raises(FileFormatError, match=r"no column is named 'case'.*'group'"):
        ms.read_bags(path, metadata="case")


def test_a_patient_is_found_behind_an_acronym(tmp_path):
    (path := tmp_path / "t.csv").write_text("bag,label,TCGAPatientID,f\na,1,p,1\nb,0,p,3\n")
    assert ms.read_bags(path, features=["f"]).metadata["TCGAPatientID"].tolist() == list("pp")
    assert names_person("TCGAPatientID") and names_person("PatientIDs")


def test_a_patient_on_some_rows_is_kept_and_two_in_one_bag_are_named(tmp_path):
    text = "bag,label,patient,f\na,1,p,1\na,1,,2\nb,0,,3\nb,0,p,4\nc,0,q,5\n"
    (path := tmp_path / "t.csv").write_text(text)
    for settings in ({"features": ["f"]}, {"ignore": "patient"}):
        assert ms.read_bags(path, **settings).metadata["patient"].tolist() == list("ppq")
    path.write_text(text + "c,0,r,6\n")
    with pytest.warns(ReadingWarning, match="rows of 'c' differ in the column 'patient'"):
        data = ms.read_bags(path, features=["f"])
    assert data.metadata["patient"].isna().tolist() == [False, False, True]
    with pytest.raises(FileFormatError, match="line 7, column 'patient': 'c' has conflicting"):
        ms.read_bags(path, metadata="patient")
