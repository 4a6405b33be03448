"""The files of cytometry, single-cell and pathology tools, laid out as those tools leave them."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.exceptions import (
    FileFormatError,
    MemoryLimitError,
    MissingDependencyError,
    ReadingWarning,
)

pytestmark = pytest.mark.filterwarnings("error::mil_socp.exceptions.ReadingWarning")
X = np.arange(15, dtype=np.float32).reshape(5, 3)
BAGS = {"S1": X[:2], "S2": X[2:3], "S3": X[3:]}
LABELS = {"S1": "ill", "S2": "well", "S3": "ill"}


def assert_is_cohort(data, scale=1):
    assert dict(zip(data.bag_ids.tolist(), data.y.tolist(), strict=True)) == LABELS
    for bag, expected in zip(data.bags, BAGS.values(), strict=True):
        np.testing.assert_array_equal(sparse.csr_array(bag).toarray(), scale * expected)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.fixture
def h5ad(tmp_path):
    anndata = pytest.importorskip("anndata")
    names = ["S1", "S1", "S2", "S3", "S3"]
    obs = {"sampleID": names, "status": [LABELS[name] for name in names], "age": [7, 7, 8, 9, 9]}
    obs |= {"cell_type": list("abaab"), "instance_label": [0, 1, 0, 1, 0]}
    cells = anndata.AnnData(X, pd.DataFrame(obs, list("vwxyz")), pd.DataFrame(index=list("pqr")))
    cells.layers["counts"] = sparse.csc_matrix(2 * X)
    cells.obsm["X_pca"] = 3 * X
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def test_h5ad(h5ad):
    assert_is_cohort(data := ms.read_bags(h5ad, label="status"))
    assert (data.feature_names, data.bags[0].dtype) == (list("pqr"), np.float32)
    assert data.metadata["age"].tolist() == [7, 8, 9]
    assert "cell_type" not in data.metadata
    assert data.instance_labels[0].tolist() == [0, 1]
    assert_is_cohort(counts := ms.read_bags(h5ad, label="status", layer="counts"), 2)
    assert sparse.issparse(counts.bags[0])
    assert_is_cohort(ms.read_bags(h5ad, bag="sampleID", label="status", layer="X_pca"), 3)
    assert ms.read_bags(h5ad, label="age", features=["r"]).bags[1].tolist() == [[8]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "'status', 'age' could each be the label"),
        ({"label": "cell_type"}, "row 2: bag 'S1' has conflicting labels"),
        ({"label": "age", "metadata": "cell_type"}, "'S1' has conflicting values"),
        ({"layer": "pca"}, "there is no 'pca'.*'X_pca'.*'counts'"),
    ],
)
def test_h5ad_faults(h5ad, settings, message):
    with pytest.raises(FileFormatError, match=rf"cells\.h5ad.*{message}"):
        ms.read_bags(h5ad, **settings)


def test_an_h5ad_that_is_too_large_is_refused_unread_and_a_truncated_one_named(h5ad):
    with pytest.importorskip("h5py").File(h5ad, "r+") as file:
        del file["X"]
        file.create_dataset("X", (10**7, 10**5), "f4", chunks=(10, 10))
    with pytest.raises(MemoryLimitError, match=r"cells\.h5ad would need about 8,000\.0 GB"):
        ms.read_bags(h5ad, size_limit=1e15)
    truncate(h5ad)
    with pytest.raises(FileFormatError, match=r"cells\.h5ad: the file is truncated"):
        ms.read_bags(h5ad)


def write_fcs(path, bag, order=(0, 1, 2, 3), markers=("", "CD4", "CD8", "")):
    columns = np.c_[bag, np.arange(len(bag))][:, order]
    names = [[own[j] for j in order] for own in (("FSC-A", "FL1-A", "FL2-A", "Time"), markers)]
    with path.open("wb") as file:
        pytest.importorskip("flowio").create_fcs(file, columns.ravel().tolist(), *names)


def test_fcs_channels_are_matched_by_name_and_time_is_left_out(tmp_path):
    for name, order in zip(BAGS, [(0, 1, 2, 3), (3, 2, 1, 0), (1, 0, 3, 2)], strict=True):
        write_fcs(tmp_path / f"{name}.fcs", BAGS[name], order)
    assert_is_cohort(data := ms.read_bags(tmp_path, labels=LABELS))
    assert data.feature_names == ["FSC-A", "CD4", "CD8"]
    write_fcs(tmp_path / "S3.fcs", X, markers=("", "CD4", "CD19", ""))
    with pytest.raises(FileFormatError, match=r"S3\.fcs: .*differ in the columns \['CD19', 'CD8'"):
        ms.read_bags(tmp_path)
    assert ms.read_bags(tmp_path, features=["CD4"]).bags[1].tolist() == [[7]]
    truncate(tmp_path / "S1.fcs")
    with pytest.raises(FileFormatError, match=r"S1\.fcs: the file is truncated"):
        ms.read_bags(tmp_path)


def write_h5(folder, bags=BAGS, key="features"):
    folder.mkdir(parents=True)
    for name, bag in bags.items():
        with pytest.importorskip("h5py").File(folder / f"{name}.h5", "w") as file:
            file.update({key: bag, "coords": np.ones((len(bag), 2), int)})


def test_clam(tmp_path):
    write_h5(tmp_path / "h5_files")
    (tmp_path / "pt_files").mkdir()
    (tmp_path / "pt_files" / "S1.pt").write_text("never opened")
    sheet = pd.DataFrame({"case_id": list("ppq"), "slide_id": [*BAGS], "label": LABELS.values()})
    assert_is_cohort(data := ms.read_bags(tmp_path, labels=sheet))
    assert (data.metadata["case_id"].tolist(), data.coordinates[0].shape) == (list("ppq"), (2, 2))


def test_trident(tmp_path):
    level = tmp_path / "20x_256px_0px_overlap"
    write_h5(level / "features_uni_v1", BAGS | {"S4": np.empty(0)})
    write_h5(level / "patches", {"S1_patches": X}, "unused")
    with pytest.warns(ReadingWarning, match=r"no instances: 'S4\.h5'"):
        assert_is_cohort(ms.read_bags(tmp_path, labels=LABELS | {"S4": "ill"}))
    write_h5(level / "features_conch_v15")
    with pytest.raises(FileFormatError, match=r"features_conch_v15/.*features_uni_v1/.*Give one"):
        ms.read_bags(tmp_path)


@pytest.fixture
def stamp(tmp_path):
    write_h5(tmp_path / "ctranspath-1a2b", key="feats")
    (tmp_path / "slide.csv").write_text("PATIENT,FILENAME\n007,S1.h5\n8,S2.h5\n007,S3.h5\n")
    clinical = pd.DataFrame({"Patient": [8, 7, 9], "isMSIH": ["well", "ill", "ill"]})
    clinical.to_excel(tmp_path / "clini.xlsx", index=False)
    return [tmp_path / "slide.csv", tmp_path / "clini.xlsx"]


def test_stamp(tmp_path, stamp):
    for sheets in (stamp, stamp[::-1]):
        assert_is_cohort(data := ms.read_bags(tmp_path, labels=sheets))
        assert data.metadata.to_dict("list") == {"PATIENT": ["007", "8", "007"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,status\n7,ill\n8,well\n", r"share no column .*'PATIENT'.*c\.csv 'case'"),
        ("PATIENT,status\n7,ill\n8,well\n7,well\n", r"c\.csv .*'S1' has conflicting labels"),
        ("PATIENT,status\np7,ill\np8,well\n", r"no row agrees with one of .*c\.csv in 'PATIENT'"),
    ],
)
def test_sheets_that_cannot_be_joined(tmp_path, stamp, text, message):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(FileFormatError, match=message):
        ms.read_bags(tmp_path / "ctranspath-1a2b", labels=[stamp[0], tmp_path / "c.csv"])


def test_slideflow_s_positions_are_never_features(tmp_path):
    for name, bag in BAGS.items():
        np.savez(tmp_path / f"{name}.index.npz", np.ones((len(bag), 2), int))
    with pytest.raises(FileFormatError, match=r"a bag's features here, only 'S1\.index\.npz'"):
        ms.read_bags(tmp_path)
    torch = pytest.importorskip("torch")
    for name, bag in BAGS.items():
        torch.save(torch.tensor(bag), tmp_path / f"{name}.pt")
    assert_is_cohort(data := ms.read_bags(tmp_path, labels=LABELS))
    assert data.coordinates[0].tolist() == [[1, 1], [1, 1]]


def test_a_pt_holds_tensors_and_nothing_else(tmp_path):
    torch, path = pytest.importorskip("torch"), tmp_path / "S1.pt"
    torch.save({"features": torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)}, path)
    np.testing.assert_array_equal(ms.read_bags(path).bags[0], X, strict=True)
    truncate(path)
    with pytest.raises(FileFormatError, match=r"S1\.pt: the file is truncated"):
        ms.read_bags(path)
    for held in (X, {"features": torch.tensor(X), "name": "S1"}, torch.nn.Linear(1, 1)):
        torch.save(held, path)
        with pytest.raises(FileFormatError, match=r"S1\.pt: the file must hold a tensor"):
            ms.read_bags(path)


@pytest.mark.parametrize(
    ("end", "module"), [("pt", "torch"), ("fcs", "flowio"), ("h5ad", "anndata.io")]
)
def test_a_missing_extra_names_its_install_line(tmp_path, monkeypatch, end, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a.{end}").write_text("unread")
    with pytest.raises(MissingDependencyError, match=f"pip install {module.partition('.')[0]}"):
        ms.read_bags(tmp_path / f"a.{end}")


def test_real_cohorts(data_dir):
    pytest.importorskip("anndata"), pytest.importorskip("flowio")
    kidney = ms.read_bags(data_dir / "files/kidney/Kidney_IgAN_G.h5ad", label="status")
    assert (len(kidney.bags), *np.vstack(kidney.bags).shape) == (634, 24227, 14)
    aml = ms.read_bags(data_dir / "files/aml_fcs", labels=data_dir / "files/aml_fcs/fcs_info.csv")
    assert (np.shape(aml.bags), (aml.y == "aml").sum()) == ((20, 500, 7), 10)


def test_stamp_s_subfolders_and_a_clinical_sheet_with_a_row_for_each_treatment(tmp_path):
    for name, bag in BAGS.items():
        write_h5(tmp_path / "ctranspath-1a2b" / f"site of {name}", {name: bag})
    slides = pd.DataFrame({"PATIENT": list("pqp"), "FILENAME": list(BAGS)})
    clinical = {"PATIENT": list("ppqq"), "label": ["ill"] * 2 + ["well"] * 2, "drug": list("abab")}
    assert_is_cohort(data := ms.read_bags(tmp_path, labels=[slides, pd.DataFrame(clinical)]))
    assert data.metadata.to_dict("list") == {"PATIENT": list("pqp")}
