"""What the commands do with no flags."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mil_socp as ms


def write_witness_bags(names, **more):
    data = ms.datasets.make_witness_bags(30, n_features=3, shift=5, random_state=0)
    sizes = list(map(len, data.bags))
    known = {"bag": data.bag_ids, "label": np.where(data.y > 0, *names)} | more
    table = pd.DataFrame(np.vstack(data.bags), columns=list("abc"))
    table.assign(**{key: np.repeat(own, sizes) for key, own in known.items()}).to_csv(
        "w.csv", index=False
    )
    return data


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("", "emil-cv"),
        ("--kernel linear --probability --cv 2", "emil-cv"),
        ("--lam 1", "emil"),
        ("--pooling max", "emil"),
        ("--solver native", "emil"),
        ("--no-standardise", "emil"),
        ("--stream", "emil"),
    ],
)
def test_bags_get_the_search_unless_a_flag_is_emil_s_alone(cli, flags, model):
    assert cli.json(f"fit bags.csv -o m.model {flags}")["model"] == model


@pytest.mark.parametrize(
    ("target", "model"),
    [
        (np.linspace(0, 1, 30), "emil-regressor"),
        (np.arange(30) + 40, "emil-regressor"),
        (np.arange(30) % 3, "emil-cv"),
    ],
)
def test_a_measurement_gets_a_regressor_that_tunes_itself(cli, target, model):
    write_witness_bags("ab", label=target)
    facts = cli.json("fit w.csv -o m.model --jobs 1")
    assert facts["model"] == model
    assert "lam" in facts["search"]["best"]
    assert cli.json("compare w.csv")["model"] == model.removesuffix("-cv")


def test_views_get_mkl_that_tunes_itself(cli, files):
    files.table[["id", "a", "b"]].to_csv("left.csv", index=False)
    files.table[["id", "c", "d"]].to_csv("right.csv", index=False)
    files.table[["id", "label"]].to_csv("sheet.csv", index=False)
    facts = cli.json("fit left.csv right.csv --labels sheet.csv -o m.model")
    assert (facts["model"], facts["settings"]) == ("mkl", {"C": "auto"})
    assert cli.json("compare left.csv right.csv --labels sheet.csv")["settings"] == {}


@pytest.mark.parametrize("names", [("cancer", "normal"), ("normal", "cancer")])
@pytest.mark.parametrize(
    "line",
    ["fit w.csv -o m.model", "fit w.csv --lam 1 -o m.model", "compare w.csv", "inspect w.csv"],
)
def test_the_class_with_the_witnesses_is_found_whatever_its_name(cli, names, line):
    write_witness_bags(names)
    assert cli.json(line)["positive"] == names[0]


def test_cv_prints_a_baseline_with_intervals_and_the_difference(cli):
    data = write_witness_bags(("cancer", "normal"))
    line = "cv w.csv --folds 3 --jobs 1"
    shown = cli(f"{line} --instance-scores i.csv").out
    assert all(part in shown for part in ("emil-cv", "on bag means", "95 % interval", " less "))
    scores = pd.read_csv("i.csv")
    witnesses = np.concatenate(data.instance_labels) > 0
    assert scores.score[witnesses].mean() > scores.score[~witnesses].quantile(0.95)
    facts = cli.json(f"{line} --lam 1")
    own, baseline = (scores["auc"] for scores in facts["scores"].values())
    (difference,) = (measures["auc"] for measures in facts["differences"].values())
    assert own["low"] < own["estimate"] <= own["high"]
    assert difference["estimate"] == pytest.approx(own["estimate"] - baseline["estimate"])


def test_a_patient_stays_in_one_fold_unless_that_is_turned_off(cli):
    write_witness_bags((1, 0), patient=np.arange(30) // 2)
    line = "cv w.csv --lam 1 --folds 3 --jobs 1"
    assert "'patient'" in cli(f"{line} -o folds.csv").out
    assert set(pd.read_csv("folds.csv").groupby("group").fold.nunique()) == {1}
    assert "split_by" not in cli.json(f"{line} --split-by none")
    assert "'patient'" in cli("fit w.csv -o m.model").out


def test_the_results_do_not_depend_on_the_cores(cli):
    one, two = (cli.json(f"cv bags.csv --folds 2 --jobs {jobs}")["scores"] for jobs in (1, 2))
    assert one == two


def test_the_program_forks_its_workers_without_the_modules_of_the_folder(cli):
    Path("pandas.py").write_text("raise SystemExit('imported from the working folder')")
    line = "cv bags.csv --folds 2 --json --jobs 2"
    command = [sys.executable, "-P", "-m", "mil_socp", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "working folder" not in result.stderr
    assert (
        json.loads(result.stdout)["scores"] == cli.json("cv bags.csv --folds 2 --jobs 1")["scores"]
    )


def test_forked_workers_take_large_arrays_quietly(cli):
    X = np.random.default_rng(0).normal(size=(60, 10_000))
    np.savez("wide.npz", X=X, bag=np.arange(60), y=np.arange(60) % 2)
    line = "cv wide.npz --folds 2 --jobs 2 --lam 1"
    command = [sys.executable, "-m", "mil_socp", *line.split()]
    assert not subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_a_model_replaces_only_a_model(cli):
    before = Path("table.csv").read_bytes()
    assert "not a model file" in cli.refuses("fit bags.csv --lam 1 -o table.csv", 1)
    assert Path("table.csv").read_bytes() == before
    cli("fit bags.csv --lam 1 -o m.model")
    cli("fit bags.csv --lam 2 -o m.model")
    assert ms.load("m.model")[-1].lam == 2


def test_bounds_and_the_1_norm_reach_the_model(cli):
    cli("fit bags.csv --bounds -0.1,none --l1 0.5 -o m.model")
    fitted = ms.load("m.model")[-1]
    assert (tuple(fitted.bounds), fitted.l1) == ((-0.1, None), 0.5)
    assert_allclose(np.minimum(fitted.coef_, -0.1), -0.1)
    assert "invalid bounds" in cli.refuses("fit bags.csv --bounds 0 -o m.model")
