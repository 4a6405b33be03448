"""From a folder of simulated slides to a report and a prediction."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mil_socp as ms
from mil_socp.cli.commands import predict
from tests.cli.test_fit_and_predict import standardised

SHEET = "--labels labels.csv --bag slide --label status --positive cancer"


@pytest.fixture
def slides():
    settings = {"bag_size": (20, 30), "n_features": 6, "witness_fraction": 0.1}
    data = ms.datasets.make_slide_bags(16, slides_per_case=2, random_state=0, **settings)
    Path("slides").mkdir()
    for name, bag, places in zip(data.bag_ids, data.bags, data.coordinates, strict=True):
        np.savez(f"slides/{name}.v1.npz", features=bag, coords=places)
    status = np.where(data.y > 0, "cancer", "normal")
    sheet = data.metadata.assign(slide=np.char.add(data.bag_ids, ".v1"), status=status)
    sheet.to_csv("labels.csv", index=False)
    return data


def test_cv_on_a_folder_writes_its_table_and_its_report(cli, slides):
    line = f"cv slides {SHEET} --split-by case --folds 2 --repeats 2 -o folds.csv --report r.html"
    facts = cli.json(line)
    assert {"accuracy", "balanced_accuracy", "auc", "fit_seconds", "folds", "seed"} < facts.keys()
    table = pd.read_csv("folds.csv")
    assert list(table) == ["bag", "group", "repeat", "fold", "score", "prediction", "label"]
    assert list(table.bag) == [f"{name}.v1" for name in slides.bag_ids] * 2
    assert set(table.groupby(["repeat", "group"]).fold.nunique()) == {1}
    right = (table.prediction == table.label).groupby([table.repeat, table.fold]).mean()
    assert_allclose(right, facts["accuracy"]["by_fold"])
    assert all(part in Path("r.html").read_text("utf-8") for part in ("Heatmaps", "bag means"))


def test_a_model_of_a_folder_takes_a_folder_or_one_file(cli, slides, monkeypatch):
    Path("slides/.DS_Store").write_text("stray")
    assert ".DS_Store" in cli(f"fit slides {SHEET} --pooling mean -o m.model").err
    wanted = standardised(ms.EMILClassifier(pooling="mean")).fit(slides.bags, slides.y)
    scores = wanted.decision_function(slides.bags)
    monkeypatch.setattr(predict, "_BATCH", 500)
    assert_allclose(cli.scores("m.model slides --instance-scores i.csv"), scores, atol=1e-3)
    tiles = pd.read_csv("i.csv")
    assert list(tiles) == ["bag", "instance", "score", "share", "x", "y"]
    assert_allclose(tiles[["x", "y"]], np.vstack(slides.coordinates))
    assert_allclose(tiles.score, np.concatenate(ms.instance_scores(wanted, slides.bags)), atol=1e-3)
    np.save("one.npy", slides.bags[3])
    pd.DataFrame(slides.bags[3]).add_prefix("f").to_csv("one.csv", index=False)
    for file in ("slides/slide003.v1.npz", "one.npy", "one.csv"):
        assert_allclose(cli.scores(f"m.model {file}"), scores[3:4], atol=1e-3)
    assert "accuracy" in cli.json("predict m.model slides --labels labels.csv")
    np.savez("narrow.npz", features=slides.bags[0][:, :4])
    assert "narrow.npz has 4 features" in cli.refuses("predict m.model narrow.npz", 1)


def test_a_model_from_python_takes_the_file_of_one_bag(cli, slides):
    ms.save(model := ms.EMILClassifier(pooling="mean").fit(slides.bags, slides.y), "m.model")
    wanted = model.decision_function(slides.bags[3:4])
    assert_allclose(cli.scores("m.model slides/slide003.v1.npz"), wanted, atol=1e-5)
    np.save("narrow.npy", slides.bags[0][:, :4])
    assert "--" not in cli.refuses("predict m.model narrow.npy", 1)


def test_what_a_folder_lacks_is_named(cli, slides):
    assert "with --labels" in cli.refuses("cv slides", 1)
    assert "5 folds need as many groups" in cli.refuses(
        f"cv slides {SHEET} --split-by case --folds 5", 1
    )
    assert "'patient'" in cli.refuses(f"cv slides {SHEET} --split-by patient", 1)
    assert "among the bags" in cli.refuses(f"cv slides {SHEET} -o slides/folds.csv")
    assert "overwritten" in cli.refuses(f"cv slides {SHEET} -o labels.csv")
    pd.read_csv("labels.csv").replace({"case": {"case001": None}}).to_csv("labels.csv", index=False)
    assert "no entry for row 2" in cli.refuses(f"cv slides {SHEET} --split-by case", 1)
    pd.read_csv("labels.csv").fillna({"case": "CASE000"}).to_csv("labels.csv", index=False)
    assert "letter case" in cli.refuses(f"cv slides {SHEET} --split-by case", 1)


def test_coin_flips_for_each_patient_score_at_chance_unless_a_patient_crosses_folds(cli):
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(60), 12)
    X = rng.normal(size=(60, 60))[patient] + 0.3 * rng.normal(size=(720, 60))
    known = {
        "bag": np.arange(720) // 4,
        "patient": patient,
        "label": rng.integers(2, size=60)[patient],
    }
    pd.DataFrame(X).add_prefix("f").assign(**known).to_csv("coins.csv", index=False)
    line = "cv coins.csv --pooling mean --folds 5"
    assert cli.json(f"{line} --split-by none")["auc"]["mean"] > 0.9
    assert cli.json(f"{line} --ignore patient")["auc"]["mean"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("model", ["emil --lam auto", "mkl --C auto"])
def test_split_by_reaches_the_inner_folds_and_is_no_feature(cli, files, monkeypatch, model):
    def spy(cv, targets, groups, *rest):
        seen.append(set(groups))
        return make_splits(cv, targets, groups, *rest)

    from mil_socp.estimators import base

    seen, make_splits = [], base.make_splits
    monkeypatch.setattr(base, "make_splits", spy)
    frame = files.long if "emil" in model else files.table
    frame.assign(site=frame.get("bag", frame.get("id")).astype(int) // 2).to_csv(
        "s.csv", index=False
    )
    frame.to_csv("new.csv", index=False)
    flags = f"s.csv --model {model} --cv 2 --split-by site"
    cli(f"cv {flags} --folds 2")
    assert cli.json(f"fit {flags} -o m.model")["data"]["features"] == 4
    assert [len(groups) for groups in seen] == [4, 4, 8]
    assert_allclose(cli.scores("m.model new.csv"), cli.scores("m.model s.csv"))


def test_a_long_table_s_coordinates_are_remembered(cli, files):
    placed = files.long.assign(u=np.arange(len(files.long)), v=-1)
    placed.to_csv("placed.csv", index=False)
    cli("fit placed.csv --coordinates u,v -o m.model")
    scores = cli.scores("m.model placed.csv --instance-scores i.csv")
    assert list(pd.read_csv("i.csv").x) == list(placed.u)
    assert_allclose(cli.scores("m.model bags.csv"), scores)
