import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from openpyxl import load_workbook
from sklearn.base import is_regressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mil_socp as ms
from mil_socp.cli.flags import MODELS
from mil_socp.io.formats.readers import read_table_chunks
from tests.support import sparse_bags


def standardised(estimator):
    return make_pipeline(ms.PerInstance(StandardScaler()), estimator)


@pytest.fixture
def expected(cli, files):
    """Fit m.model to bags.csv, and give the scores of the same fit in Python."""
    cli("fit bags.csv --model emil -o m.model")
    return standardised(ms.EMILClassifier()).fit(files.bags, files.y).decision_function(files.bags)


def test_every_public_estimator_is_a_model():
    named = {name for name in ms.__all__ if "Classifier" in name or "Regressor" in name}
    assert {model.estimator for model in MODELS.values()} == named


@pytest.mark.parametrize("name", MODELS)
def test_each_model_scores_as_in_python(cli, files, name):
    model = MODELS[name]
    estimator = getattr(ms, model.estimator)()
    file, X = ("bags.csv", files.bags) if model.unit == "bag" else ("table.csv", files.X)
    if model.unit == "sample":
        estimator = make_pipeline(StandardScaler(), estimator)
    elif not model.searches:
        estimator = standardised(estimator)
    y, key, classes = files.y, "score", ["no", "yes"]
    if is_regressor(estimator):
        y, key, classes = 1.5 * (y == "yes"), "prediction", None
        pd.read_csv(file).assign(label=lambda t: 1.5 * (t.label == "yes")).to_csv(file, index=False)
    assert "scaling " in cli(f"fit {file} --model {name} -o m.model").out
    wanted = getattr(estimator.fit(X, y), "decision_function", estimator.predict)(X)
    found = [row[key] for row in cli.json(f"predict m.model {file}")["predictions"]]
    assert_allclose(found, wanted, atol=1e-6)
    assert list(ms.load("m.model").feature_names_in_) == list("abcd")
    assert cli.json("inspect m.model")["classes"] == classes


def test_flags_reach_the_estimator(cli, files):
    flags = "--lam 3 --kappa gaussian:0.2 --kernel poly --degree 2 --solver clarabel --restarts 1"
    facts = cli.json(f"fit bags.csv -o m.model --no-standardise --class-weight balanced {flags}")
    model = ms.EMILClassifier.load("m.model")
    assert (facts["scaling"], facts["runs"][0]["objective"]) == ("none", model.objective_[0])
    assert (model.lam, model.kappa, model.degree) == (3, ms.GaussianKappa(0.2), 2)
    assert model.result_[0].history[0].report.solver == "clarabel"


def test_csv_on_standard_output(cli, expected):
    result = cli("predict m.model bags.csv")
    assert result.out.startswith('"bag","score","prediction","label"\n"000",')
    assert result.out.count("\n") == 17
    assert result.err == (
        "Scored 16 bags. A score above zero means yes. "
        "Against the file's labels, the accuracy is 1.000.\n"
    )


def test_columns_are_matched_by_name_with_or_without_labels(cli, files, expected):
    turned = files.long[["d", "b", "bag", "a", "c"]].assign(note="text")
    turned.to_csv("new.csv", index=False, sep=";", decimal=",")
    turned.assign(label=[None, *files.long.label[1:]]).to_excel("new.xlsx", index=False)
    ms.write_bags("new.arff", files.data)
    ms.write_bags("new.npz", files.bags)
    for file in ("new.csv", "new.xlsx", "new.arff", "new.npz"):
        assert_allclose(cli.scores(f"m.model {file}"), expected, atol=1e-6)
    assert "accuracy" not in cli.json("predict m.model new.csv")
    assert "matched by position" in cli("predict m.model new.npz").err
    turned.rename(columns={"c": "e"}).drop(columns="note").to_csv("new.csv", index=False)
    assert "no column is named 'c', which the model needs" in cli.refuses(
        "predict m.model new.csv", 1
    )
    assert_allclose(cli.scores("m.model new.csv --features a,b,e,d"), expected, atol=1e-6)


def test_the_way_of_reading_is_remembered_by_name(cli, files, expected):
    odd = files.long.rename(columns={"bag": "é", "label": "active"}).assign(note="text")
    odd.to_csv("odd.csv", index=False, encoding="cp1252")
    cli("fit odd.csv --model emil -o m.model --bag 0 --label 1 --ignore note --encoding cp1252")
    odd.iloc[:, ::-1].to_csv("turned.csv", index=False, encoding="cp1252")
    odd.drop(columns=["active", "note"]).to_csv("bare.csv", index=False)
    odd.to_parquet("odd.parquet")
    for file in ("odd.csv", "turned.csv", "odd.parquet", "bare.csv --encoding utf-8", "bags.csv"):
        assert_allclose(cli.scores(f"m.model {file}"), expected, atol=1e-6)
    assert cli.json("predict m.model turned.csv")["accuracy"] == 1


def test_tables_with_no_header(cli, files, expected):
    files.long.to_csv("plain.csv", index=False, header=False)
    files.long.drop(columns="label").to_csv("bare.csv", index=False, header=False)
    assert_allclose(cli.scores("m.model plain.csv --bag 0 --label 1"), expected, atol=1e-6)
    cli("fit plain.csv --model emil -o m.model --bag 0 --label 1")
    assert_allclose(cli.scores("m.model plain.csv"), expected, atol=1e-6)
    assert "--no-label" in cli.refuses("predict m.model bare.csv", 1)
    assert_allclose(cli.scores("m.model bare.csv --no-label"), expected, atol=1e-6)


def test_a_model_from_python(cli, files):
    frames = [pd.DataFrame(bag[:, ::-1], columns=list("dcba")) for bag in files.bags]
    model = standardised(ms.EMILClassifier()).fit(frames, files.y)
    ms.save(model, "m.model")
    assert_allclose(cli.scores("m.model bags.csv"), model.decision_function(frames))
    assert "warning" not in cli("predict m.model bags.csv").err
    model[0].save("m.model")
    assert "cannot predict" in cli.refuses("predict m.model bags.csv", 1)


def test_instance_scores_point_at_their_lines_and_classes(cli, files):
    mixed = files.long.assign(label=files.long.bag.astype(int) % 3).sample(frac=1, random_state=0)
    mixed.to_csv("mixed.csv", index=False)
    cli("fit mixed.csv -o m.model --no-standardise")
    cli("predict m.model mixed.csv -o out.tsv --instance-scores instances.csv")
    titles, model = ["score_0", "score_1", "score_2"], ms.load("m.model")
    assert list(pd.read_csv("out.tsv", sep="\t")) == ["bag", *titles, "prediction", "label"]
    found = pd.read_csv("instances.csv", dtype={"bag": str}).sort_values("line")
    assert list(found.bag) == list(mixed.bag)
    assert_allclose(found[titles], mixed[list("abcd")].values @ model.coef_.T + model.intercept_)


def test_ids_stay_text(cli, files, expected):
    files.long.replace({"bag": {"000": "=1+1"}}).to_csv("new.csv", index=False)
    assert '\n"\'=1+1",' in cli("predict m.model new.csv").out
    cli("predict m.model new.csv -o out.xlsx")
    cells = load_workbook("out.xlsx").active["A"][1:3]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1", "s"), ("001", "s")]


def test_inputs_and_old_outputs_are_safe(cli, files, expected):
    Path("link.csv").symlink_to("bags.csv")
    Path("old.csv").write_text("old")
    before = {path: path.read_bytes() for path in files.folder.iterdir()}
    for line in (
        "fit bags.csv -o ./bags.csv",
        "predict m.model bags.csv -o link.csv",
        "predict m.model bags.csv -o m.model",
        "predict m.model bags.csv --instance-scores bags.csv",
    ):
        assert "would be overwritten" in cli.refuses(line)
    assert "two files" in cli.refuses("predict m.model bags.csv -o x.csv --instance-scores x.csv")
    cli.refuses("predict m.model table.csv -o old.csv --bag nothing", 1)
    cli.refuses("predict m.model bags.csv -o no/x.csv --instance-scores old.csv", 1)
    assert {path: path.read_bytes() for path in files.folder.iterdir()} == before


def test_sparse_bags_stay_sparse(cli, monkeypatch):
    bags, y = sparse_bags(n_features=50_000)
    ms.write_bags("words.svm", bags, y)
    ms.write_bags("few.svm", [bag[:, :30_000] for bag in bags], y)
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.02")
    assert "kept sparse" in cli("fit words.svm --model emil -o m.model").out
    assert cli.json("predict m.model words.svm")["accuracy"] == 1
    assert len(cli.scores("m.model few.svm")) == len(bags)


def test_series_of_unequal_length(cli, files):
    rng = np.random.default_rng(0)
    bags = [[rng.normal(size=(3 + j, 2)) + (i % 2) for j in range(2)] for i in range(6)]
    rows = [
        (i, f"s{j}", i % 2, *step)
        for i, bag in enumerate(bags)
        for j, series in enumerate(bag)
        for step in series
    ]
    frame = pd.DataFrame(rows, columns=["bag", "sensor", "label", "u", "v"])
    frame.to_csv("steps.csv", index=False)
    frame[["v", "sensor", "u", "bag"]].to_csv("new.csv", index=False)
    cli("fit steps.csv --model emil --series sensor -o m.model")
    wanted = ms.EMILClassifier(kernel="gak").fit(bags, np.arange(6) % 2).decision_function(bags)
    assert_allclose(cli.scores("m.model new.csv --instance-scores i.csv"), wanted, atol=1e-6)
    assert list(pd.read_csv("i.csv").series[:2]) == ["s0", "s1"]
    cli("fit bags.csv --model emil --kernel gak -o m.model")
    wanted = ms.EMILClassifier(kernel="gak").fit(files.bags, files.y).decision_function(files.bags)
    assert_allclose(cli.scores("m.model bags.csv"), wanted, atol=1e-6)


TREE = {"x": {"left": ["a", "b"], "right": ["b", "c"]}, "y": {"last": ["d"]}}


@pytest.mark.parametrize(("model", "file"), [("ckl", "table.csv"), ("composite", "bags.csv")])
def test_an_overlapping_tree_from_json_or_a_table(cli, model, file):
    Path("g.json").write_text(json.dumps(TREE))
    Path("g.csv").write_text(
        "\ufeffMy groups;;\r\n\r\nColumn;top;low\r\na;x;left\r\nb;x;left\r\nb;x;right\r\n"
        "c; x;right\r\n;;\r\nd;y;last\r\n",
        encoding="utf-8",
    )
    for groups in ("g.json", "g.csv"):
        facts = cli.json(f"fit {file} --model {model} --groups {groups} --p .5,.5 --q 0 -o m.model")
        estimator = ms.load("m.model")[-1]
        assert (estimator.feature_groups, estimator.hierarchy_.n_leaves) == (TREE, 5)
        assert list(facts["group_relevance"]["yes"]) == ["x", "y"]


def test_absent_members_are_counted_and_the_other_columns_make_a_group(cli):
    Path("g.json").write_text('{"x": ["a", "b", "c", "e"]}')
    result = cli("fit table.csv --model ckl --groups g.json -o m.model")
    assert "1 of 4 members are no column: 'e'" in result.err
    assert ms.load("m.model")[-1].feature_groups == {"x": ["a", "b", "c"], "other": ["d"]}


def test_a_file_may_group_views_or_kernels(cli):
    Path("v.json").write_text('{"a": ["a", "b"], "second": [2, 3]}')
    for flags, groups in (
        ("--views v.json", {"x": ["a"], "y": ["second"]}),
        ("--kernels rbf,linear", {"x": ["rbf"], "y": ["linear"]}),
    ):
        Path("g.json").write_text(json.dumps(groups))
        cli(f"fit table.csv --model ckl {flags} --groups g.json -o m.model")
        assert ms.load("m.model")[-1].feature_groups == groups


def test_kernels_on_views(cli):
    Path("v.json").write_text('{"first": ["a", "b"], "second": [2, 3]}')
    line = "fit table.csv --model ckl --kernels rbf,linear --views v.json --groups views -o m.model"
    assert "second: rbf" in cli.json(line)["kernel_weights"]["yes"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.json", '{"x": ["a",\n', "g.json, line 2: this is not JSON"),
        ("g.json", '{"x": ["a"], "x": ["b"]}', "'x' is given 2 times"),
        ("g.json", '{"x": ["e", "f"]}', "no member, such as 'e', 'f', is a column"),
        ("g.csv", "column,group\na,top\nb,Top\n", "'Top' and 'top' look like one group"),
        ("g.csv", "a,x\nb,x\n", "needs a header"),
        ("g.csv", "column,group\na,x\nb,\n", "line 3, column 'group': the cell is missing"),
    ],
)
def test_bad_groups(cli, name, text, message):
    Path(name).write_text(text)
    assert message in cli.refuses(f"fit table.csv --model ckl --groups {name} -o m.model", 1)


def test_a_stream_gives_the_fit_in_memory(cli, files, expected, monkeypatch):
    monkeypatch.setitem(read_table_chunks.__kwdefaults__, "chunk_bytes", 300)
    Path("scratch").mkdir()
    cli("fit bags.csv --stream --directory scratch -o streamed.model")
    files.long[["d", "c", "b", "a", "bag"]].to_csv("new.csv", index=False)
    assert_allclose(cli.scores("streamed.model bags.csv"), expected, atol=1e-3)
    assert_allclose(cli.scores("m.model new.csv --stream"), expected, atol=1e-6)
    assert list(Path("scratch").iterdir()) == []


def test_two_layouts_of_musk1_get_the_same_scores(cli, data_dir, files):
    for file in (data_dir / "files" / "musk1").iterdir():
        Path(file.name).symlink_to(file)
    cli("fit musk1.arff --model emil -o m.model")
    scores = cli.scores("m.model musk1.arff")
    assert len(scores) == 92
    assert_allclose(np.sort(cli.scores("m.model clean1.data")), np.sort(scores), atol=1e-9)
