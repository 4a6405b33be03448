"""A folder with a file for each bag, and what a bag has besides its features."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import mil_socp as ms
from mil_socp.exceptions import FileFormatError, InputError, MemoryLimitError, ReadingWarning
from mil_socp.io.folders import read_folder

pytestmark = pytest.mark.filterwarnings("error::mil_socp.exceptions.ReadingWarning")
NAMES = ["s.10", "s.2", "007"]
BAGS = [np.random.default_rng(n).normal(size=(n, 3)).astype(np.float32) for n in (4, 1, 2)]
PLACES = [np.arange(2 * len(bag)).reshape(-1, 2) for bag in BAGS]
SHEET = "slide,status,case,age\ns.10,ill,01,70\ns.2,well,01,\n007,ill,1,41\n"


def write(path, bag, places=None):
    arrays = {"features": bag} | ({} if places is None else {"coords": places})
    if path.suffix == ".npy":
        np.save(path, bag)
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(arrays)
    else:
        frame = pd.DataFrame(bag.astype(float), columns=list("abc"))
        frame = frame.assign(x=places[:, 0], y=places[:, 1])
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)


@pytest.fixture
def folder(tmp_path, request):
    for name, bag, places in zip(NAMES, BAGS, PLACES, strict=True):
        write(tmp_path / f"{name}.{getattr(request, 'param', 'npy')}", bag, places)
    (tmp_path / "sheet.csv").write_text(SHEET)
    return tmp_path


def read(folder, **settings):
    return ms.read_bags(folder, **{"labels": folder / "sheet.csv", "label": "status"} | settings)


@pytest.mark.parametrize("folder", ["npy", "npz", "h5", "csv", "parquet"], indirect=True)
def test_each_kind_of_file(folder):
    is_table = any(folder.glob("007.[cp]*"))
    data = read(folder, coordinates=["x", "y"] if is_table else None)
    np.testing.assert_array_equal(np.vstack(data.bags), np.vstack(BAGS))
    assert (data.bag_ids.tolist(), data.y.tolist()) == (NAMES, ["ill", "well", "ill"])
    assert data.bags[0].dtype == (float if is_table else np.float32)
    assert data.feature_names == (list("abc") if is_table else None)
    assert data.metadata["case"].tolist() == ["01", "01", "1"]
    np.testing.assert_array_equal(data.metadata["age"], [70, np.nan, 41])
    if any(folder.glob("*.npy")):
        assert data.coordinates is None
    else:
        np.testing.assert_array_equal(np.vstack(data.coordinates), np.vstack(PLACES))


@pytest.mark.parametrize(
    "sheet",
    [
        "Study 3\n\n;file;grade\n;s.10.npy;1,5\n;slides/s.2.npy;0\n;007.svs;1,5\n",
        "s.10,1.5\ns.2,0\n007,1.5\n",
        {"s.10": 1.5, "s.2": 0, "007": 1.5},
        pd.DataFrame({"label": [1.5, 0, 1.5]}, index=NAMES),
    ],
    ids=["title", "no header", "dict", "frame"],
)
def test_sheets_as_people_have_them(folder, sheet):
    (folder / "sheet.csv").unlink()
    if isinstance(sheet, str):
        (folder / "sheet.csv").write_text(sheet)
        sheet = folder / "sheet.csv"
    data = ms.read_bags(folder, labels=sheet)
    assert (data.bag_ids.tolist(), data.y.tolist(), data.metadata) == (NAMES, [1.5, 0, 1.5], None)


def test_with_no_sheet_the_bags_come_by_name_and_strays_are_remarked_on(folder):
    for name in (".DS_Store", "README.txt", "._007.npy"):
        (folder / name).write_text("hello")
    expected = r"passed over '\.DS_Store', '\._007\.npy', 'README\.txt', 'sheet\.csv'"
    with pytest.warns(ReadingWarning, match=expected):
        data = ms.read_bags(folder)
    assert (data.bag_ids.tolist(), data.y) == (["007", "s.2", "s.10"], None)
    for one in (ms.read_bags(folder / "s.10.npy"), read_folder(folder / "s.10.npy")):
        assert one.bag_ids.tolist() == ["s.10"]
        np.testing.assert_array_equal(one.bags, BAGS[:1])


def cut(path):
    write(path, BAGS[2])
    path.write_bytes(path.read_bytes()[:-9])


def without_features(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["g/features"] = BAGS[2]


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("s.2.npz", lambda path: write(path, BAGS[0]), r"s\.2\.npy and s\.2\.npz would be one"),
        ("007.npy", lambda path: write(path, np.ones((2, 5))), r"007\.npy: .*5 features.*has 3"),
        ("007.npy", lambda path: path.touch(), r"007\.npy: the file is empty"),
        ("007.npy", lambda path: write(path, np.ones(3)), r"007\.npy: .*shape \(3,\)"),
        ("007.npy", lambda path: write(path, BAGS[2] * np.nan), r"007\.npy, row 1, column 0"),
        ("007.npy", lambda path: write(path, np.array([[{}]])), r"007\.npy: .*pickle"),
        ("007.npz", lambda path: write(path, np.array([[{}]])), r"007\.npz: .*pickle"),
        ("007.npz", lambda path: write(path, BAGS[2], PLACES[0]), r"007\.npz: .*coords.*\(4, 2\)"),
        (
            "007.h5",
            without_features,
            r"007\.h5: there is no array named 'features'.*'g/features'",
        ),
        *((f"007.{end}", cut, rf"007\.{end}: .*truncated") for end in ("npy", "npz", "h5")),
    ],
)
def test_a_bad_file_is_named(folder, name, make, message):
    if name.startswith("007"):
        (folder / "007.npy").unlink()
    make(folder / name)
    with pytest.raises(FileFormatError, match=message):
        read(folder)


@pytest.mark.parametrize(
    ("sheet", "settings", "message"),
    [
        (SHEET + "007.npy,ill,1,41\n", {}, r"line 5: the name '007' is on line 4 too"),
        ("PATIENT,FILENAME\np,s.2.npy\nq,007.npy\n", {"label": None}, "there is no label"),
        (SHEET, {"label": None}, "'status', 'age' could each be the label"),
        (SHEET, {"bag": "slyde"}, "Did you mean 'slide'"),
        ("slide,status\nq,1\nr,0\n", {}, "names of the data, such as '007'.*row is 'q', '1'"),
        (SHEET, {"labels": None}, "Give the sheet as labels="),
    ],
)
def test_a_bad_sheet_is_named(folder, sheet, settings, message):
    (folder / "sheet.csv").write_text(sheet)
    with pytest.raises(InputError, match=message):
        read(folder, **settings)


def read_sheet_of(folder, names, text, **settings):
    for name in names.split():
        np.save(folder / f"{name}.npy", BAGS[0])
    (folder / "sheet.csv").write_text(text.replace(" / ", "\n"))
    return ms.read_bags(folder, labels=folder / "sheet.csv", **settings)


@pytest.mark.parametrize(
    ("top", "settings"),
    [
        (",status / a0,1", {}),
        (",status / a0,rare", {}),
        ("a0,1", {}),
        ("a0,rare", {}),
        ("zed,7", {}),
        ("zed,rare", {"header": False}),
        ("wsi,grade / zed,1", {}),
        ("Cohort A, May / slide,status / zed,rare", {}),
    ],
)
def test_a_first_row_with_no_file_is_not_taken_for_the_header(tmp_path, top, settings):
    with pytest.warns(ReadingWarning, match=r"1 of 4 rows have no file: '(a0|zed)'"):
        read_sheet_of(tmp_path, "a1 a2 a3", f"{top} / a1,1 / a2,0 / a3,1", **settings)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("Labels of cohort A, exported 3 May, by Jo / slide,status / a1,ill / a2,well", {}),
        ("Labels, cohort A / slide,status / a1,ill / a2,well", {}),
        ("Labels, cohort A / wsi,status / a1,ill / a2,well", {"label": "status"}),
        ("Labels of cohort A / slide status / a1 ill / a2 well", {}),
        ("slide:status / a1:ill / a2:well", {"separator": ":"}),
        (",status / a1,ill / a2,well", {"label": "status"}),
        ("0,1 / a1,ill / a2,well", {}),
        ("a0,ill / a1,ill / a2,well", {"header": True}),
        ("A1,ill / A2.SVS,well", {}),
        # These may be meant for the bags' own tables.
        ("slide,status / a1,ill / a2,well", {"separator": ";", "header": False}),
    ],
)
def test_titles_separators_and_letter_case_in_a_sheet(tmp_path, text, settings):
    data = read_sheet_of(tmp_path, "a1 a2", text, **settings)
    assert (data.bag_ids.tolist(), data.y.tolist()) == (["a1", "a2"], ["ill", "well"])


@pytest.mark.parametrize("text", ["0,1 / 1,0 / 2,0", "0,target / 1,target / 2,other"])
def test_a_first_row_that_only_looks_like_a_header_is_data(tmp_path, text):
    with pytest.warns(ReadingWarning, match="no file: '0'"):
        read_sheet_of(tmp_path, "1 2", text)


def test_ids_that_lost_their_zeros_match_one_file_only(tmp_path):
    text = "slide,status / 10,1 / 2,0 / 1,1"
    assert read_sheet_of(tmp_path, "001 002 010", text).bag_ids.tolist() == ["010", "002", "001"]
    with pytest.warns(ReadingWarning, match="no file: '1'|no label .*: '001', '01'"):
        assert read_sheet_of(tmp_path, "01", text).bag_ids.tolist() == ["010", "002"]


@pytest.mark.parametrize("end", [".0", ".fcs", ".ome.tiff", ".qptiff", ".vsi", ".h5"])
def test_a_name_matches_with_any_suffix(tmp_path, end):
    data = read_sheet_of(tmp_path, "1001 1002", f"slide,status / 1002{end},1 / 1001{end},0")
    assert (data.bag_ids.tolist(), data.y.tolist()) == (["1002", "1001"], [1, 0])


def test_a_row_is_not_matched_to_another_section_of_its_slide(tmp_path):
    with pytest.warns(ReadingWarning, match="'S1.b'|'S1.a'"):
        data = read_sheet_of(tmp_path, "S1.a S2.svs", "slide,status / S1.b,1 / S2,0")
    assert data.bag_ids.tolist() == ["S2.svs"]


def test_the_labelled_overlap_is_used_and_the_rest_is_named(tmp_path):
    np.save(tmp_path / "s6.npy", np.empty((0, 3)))
    text = "slide,status / s1,1 / s2,0 / s3,NA / s4,0 / s6,1 / s9,other"
    with pytest.warns(ReadingWarning) as caught:
        data = read_sheet_of(tmp_path, "s1 s2 s3 s4 s5", text)
    assert (data.bag_ids.tolist(), data.y.tolist()) == (["s1", "s2", "s4"], [1, 0, 0])
    assert [str(warning.message).partition(": ")[2] for warning in caught] == [
        "1 of 6 rows have no file: 's9'.",
        "2 of 6 bags have no label ('NA' on line 4, no row): 's3', 's5'. They are left out.",
        "1 of 4 bags have no instances: 's6.npy'. They are left out.",
    ]
    with pytest.warns(ReadingWarning, match="no file|no instances"):
        new = read_folder(tmp_path, tmp_path / "sheet.csv", may_lack=["label"])
    assert (len(new.bags), new.y) == (5, None)
    with pytest.raises(FileFormatError, match=r"4 of 6 bags have no label.*Under half"):
        read_sheet_of(tmp_path, "", "slide,status / s1,1 / s2,0")


def test_text_files_are_bags_where_there_are_no_others(tmp_path):
    for name, bag in zip(NAMES, BAGS, strict=True):
        np.savetxt(tmp_path / f"{name}.txt", bag)
    (tmp_path / "sheet.csv").write_text(SHEET)
    assert read(tmp_path).bag_ids.tolist() == NAMES
    with pytest.warns(ReadingWarning, match=r"passed over 'sheet\.csv'"):
        np.testing.assert_array_equal(ms.read_bags(tmp_path).bags[0], BAGS[2])


def test_a_folder_with_no_bags_says_what_it_holds(tmp_path):
    (tmp_path / "a.svs").write_text("an image")
    (tmp_path / "ill").mkdir()
    with pytest.raises(FileFormatError, match=r"only 'a\.svs', 'ill/'"):
        ms.read_bags(tmp_path)
    (tmp_path / "well").mkdir()
    for name in ("ill", "well"):
        np.save(tmp_path / name / "a.npy", BAGS[0])
    with pytest.raises(FileFormatError, match="the subfolders 'ill/', 'well/' each hold bags"):
        ms.read_bags(tmp_path)


@pytest.mark.parametrize("top", ["no,slide", "no,wsi", ",wsi"])
def test_a_row_counter_is_not_taken_for_the_ids(tmp_path, top):
    text = f"{top},status / 1,3,1 / 2,1,0 / 3,4,1"
    with pytest.raises(FileFormatError, match="could each be the bag"):
        read_sheet_of(tmp_path, "1 2 3", text, label="status")


@pytest.mark.parametrize(("width", "index"), [(3, False), (5, False), (2, True)])
def test_the_column_numbers_that_pandas_writes_are_no_instance(tmp_path, width, index):
    bag = np.random.default_rng(0).normal(size=(4, width))
    pd.DataFrame(bag).to_csv(tmp_path / "a.csv", index=index)
    np.testing.assert_array_equal(ms.read_bags(tmp_path).bags, [bag])
    pd.DataFrame(bag.astype(int)).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(FileFormatError, match="may be a header or data"):
        ms.read_bags(tmp_path)


def test_a_folder_is_read_with_no_second_copy(tmp_path, monkeypatch):
    for number in range(20):
        np.save(tmp_path / f"{number}.npy", np.ones((500, 128), np.float32))
    tracemalloc.start()
    bags = ms.read_bags(tmp_path).bags
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.15 * sum(bag.nbytes for bag in bags)
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.001")
    with pytest.raises(MemoryLimitError, match=r"the rest of .* 4\.86 MB"):
        ms.read_bags(tmp_path)


def test_a_folder_of_tables_gets_one_remark_and_its_columns_are_matched_by_name(tmp_path):
    (tmp_path / "a.csv").write_text("f,g,tile_x\n1,2,7\n")
    (tmp_path / "b.csv").write_text("tile_x,g,f\n8,3,4\n9,5,6\n")
    with pytest.warns(ReadingWarning, match="no feature is made of 'tile_x'") as caught:
        bags = ms.read_bags(tmp_path).bags
    assert (len(caught), [bag.tolist() for bag in bags]) == (1, [[[1, 2]], [[4, 3], [6, 5]]])
    with pytest.raises(InputError, match=r"a\.csv is a file.*with label="):
        ms.read_bags(tmp_path / "a.csv", labels="f")


def test_a_folder_of_shards_is_still_shards(tmp_path):
    ms.write_shards(tmp_path, BAGS, [1, 0, 1], n_shards=2)
    data = ms.read_bags(tmp_path)
    assert ([len(bag) for bag in data.bags], data.y.tolist()) == ([4, 1, 2], [1, 0, 1])


def test_shards_keep_their_patients(tmp_path):
    slides = ms.datasets.make_slide_bags(6, bag_size=3, n_features=2, slides_per_case=2)
    ms.write_shards(tmp_path, slides, n_shards=2)
    assert ms.read_bags(tmp_path).metadata.to_dict("list") == slides.metadata.to_dict("list")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_long_table_s_metadata_and_coordinates_are_no_features(tmp_path, suffix):
    columns = {"bag": list("aba"), "case": list("pqp"), "x": [1, 2, 3], "y": [4, 5, 6]}
    frame = pd.DataFrame(columns | {"f": [7, 8, 9], "label": [0, 1, 0]})
    path = tmp_path / f"t.{suffix}"
    getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    first = ms.read_bags(path, metadata=["case"], coordinates=["x", "y"])
    ms.write_bags(tmp_path / "t.npz", first)
    for data in (first, ms.read_bags(tmp_path / "t.npz")):
        assert ([bag.tolist() for bag in data.bags], data.feature_names) == (
            [[[7], [9]], [[8]]],
            ["f"],
        )
        assert [places.tolist() for places in data.coordinates] == [[[1, 4], [3, 6]], [[2, 5]]]
        assert data.metadata.to_dict("list") == {"case": ["p", "q"]}
    with pytest.raises(
        FileFormatError, match="column 'x': 'a' has conflicting values: 3 here and 1 on"
    ):
        ms.read_bags(path, metadata=["case", "x"], ignore="y")


def test_a_patient_inside_the_bags_tables_is_kept_and_is_no_feature(tmp_path):
    for name, patient in zip("abc", (7, 7, 8), strict=True):
        rows = f"{patient},1,u,0.5\n,2,u,1.5\n"
        (tmp_path / f"{name}.csv").write_text(f"patient_id,tile_id,site,f\n{rows}")
    with pytest.warns(ReadingWarning, match="no feature is made of 'patient_id', 'tile_id'"):
        data = ms.read_bags(tmp_path, labels={"c": 1, "a": 0, "b": 0}, metadata="site")
    assert data.feature_names == ["f"]
    assert data.metadata.to_dict("list") == {"site": list("uuu"), "patient_id": [8, 7, 7]}
    with pytest.raises(FileFormatError, match=r"no column is named 'ward'.*'site'"):
        ms.read_bags(tmp_path, metadata="ward", features=["f"])


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("a_features b_features", "a.svs,1 / b,0"),
        (
            "TCGA-02-0001-01Z-00-DX1.83fce43e-42ac-4dcd-b156-2908e75f2e47 b",
            "TCGA-02-0001-01Z-00-DX1,1 / b,0",
        ),
    ],
)
def test_a_sheet_may_leave_out_the_end_of_a_file_s_name(tmp_path, names, rows):
    data = read_sheet_of(tmp_path, names, f"slide,status / {rows}")
    assert (data.bag_ids.tolist(), data.y.tolist()) == (names.split(), [1, 0])


@pytest.mark.parametrize(
    "text",
    [
        "#Patient,Status,Age / #1,1,1 / PATIENT_ID,STATUS,AGE / a1,x,7 / a2,y,8",
        "who,status,age / who,status,years / CDE_ID:1,CDE_ID:5,CDE_ID:2 / a1,x,7 / a2,y,8",
        "who,status,age,treatment / a1,x,7,drug / a1,x,7,rays / a2,y,8,drug / a2,y,8,rays",
    ],
    ids=["cBioPortal", "TCGA", "GDC"],
)
def test_the_clinical_sheets_of_public_cohorts(tmp_path, text):
    with pytest.warns(ReadingWarning, match="no file: .*'a3'"):
        data = read_sheet_of(
            tmp_path, "a1 a2", f"{text} / a3,y,9{',' * ('drug' in text)}", label="status"
        )
    assert (data.y.tolist(), data.metadata.to_numpy().tolist()) == (["x", "y"], [[7], [8]])


def test_a_row_of_totals_is_no_instance_of_a_bag(tmp_path):
    (tmp_path / "a.csv").write_text("patient,f\n7,1.5\n7,2\nTotal,3.5\n")
    with pytest.raises(FileFormatError, match="line 4: the row holds the totals"):
        ms.read_bags(tmp_path, features=["f"])
