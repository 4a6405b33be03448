import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import RepeatedStratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mil_socp as ms
from mil_socp.loops import loop as registry


def by_name(facts):
    return {run["name"]: run["objective"] for run in facts["runs"]}


def test_cv_is_scikit_learn_s_with_the_scaling_inside(cli, files):
    facts = cli.json("cv bags.csv --folds 3 --repeats 2 --seed 4 --lam 2")
    model = make_pipeline(ms.PerInstance(StandardScaler()), ms.EMILClassifier(lam=2))
    folds = RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=4)
    wanted = cross_validate(model, files.bags, files.y, cv=folds, scoring=("accuracy", "roc_auc"))
    assert facts["accuracy"]["by_fold"] == pytest.approx(wanted["test_accuracy"])
    assert facts["auc"]["by_fold"] == pytest.approx(wanted["test_roc_auc"])


def test_cv_says_what_it_did(cli, files):
    files.table.assign(label=np.arange(16) % 3).to_csv("three.csv", index=False)
    text = cli("cv three.csv --model mkl").out
    assert "within each fold" in text
    assert "1 × 5, stratified" in text
    assert "class 'no' has 8" in cli.refuses("cv bags.csv --folds 9", 1)


def test_compare_runs_the_estimator_s_own_problem(cli):
    flags = "bags.csv --kernel rbf --max-basis 9 --lam 0.5"
    found = by_name(cli.json(f"compare {flags}"))
    assert list(found) == ["cccp", "lbfgs"]
    fit = cli.json(f"fit {flags} -o m.model")
    assert found["cccp"] == pytest.approx(fit["runs"][0]["objective"], rel=1e-3)


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("bags.csv --method cccp --solver native,scs", ["cccp on native", "cccp on scs"]),
        ("bags.csv --model robust-svm --solver native,clarabel", ["native", "clarabel"]),
        ("bags.csv --model composite --solver native", ["cccp on native"]),
        ("bags.csv --model composite --p 0.25 --q 0.25", ["cccp", "lbfgs"]),
        ("table.csv --model mkl", ["wrapper", "newton"]),
        ("table.csv --model ckl --solver clarabel", ["wrapper on clarabel", "newton on clarabel"]),
        ("table.csv --model ckl --q 2", ["wrapper"]),
    ],
)
def test_compare_s_rows_agree(cli, flags, names):
    found = by_name(cli.json(f"compare {flags}"))
    assert list(found) == names
    assert max(found.values()) == pytest.approx(min(found.values()), rel=1e-2)


def test_compare_leaves_out_the_solvers_that_a_model_refuses(cli):
    assert set(by_name(cli.json("compare bags.csv --model mica"))) >= {"clarabel", "scs"}


def test_a_registered_loop_needs_no_entry(cli, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Paper(ms.CCCP):
        loose: bool = False

    monkeypatch.setitem(registry._LOOPS["bags"], "mine", Paper)
    assert "mine" in by_name(cli.json("compare bags.csv"))
    assert "mine" in cli("solvers").out


@pytest.mark.parametrize(
    "flags",
    [
        "bags.csv",
        "bags.csv --method lbfgs",
        "bags.csv --step paper --form epigraph --round 1 --solver clarabel",
        "bags.csv --model mi-SVM",
        "bags.csv --model gpmil",
        "bags.csv --model composite",
        "table.csv --model mkl --kernel rbf,linear",
        "table.csv --model ckl --one-shot",
    ],
)
def test_inspect_solves_and_exports(cli, flags):
    facts = cli.json(f"inspect {flags} -o step.json")
    assert max(facts["residuals"][part] for part in ("primal", "dual", "gap")) < 1e-3
    assert facts["duals"]["support"]
    assert facts["range"]["spans"]
    assert json.loads(Path("step.json").read_text())["cones"]


def test_inspect_names_the_support_and_the_class(cli, files):
    files.long.assign(label=files.long.bag.astype(int) % 3).to_csv("three.csv", index=False)
    text = cli("inspect three.csv --positive 2 --latex -o step.cbf").out
    for part in (
        "2 against the rest",
        r"\begin{aligned}",
        "residual",
        "of 16 bags",
        "\n002 ",
    ):
        assert part in text
    assert "VER" in Path("step.cbf").read_text()
    assert "no round 999" in cli.refuses("inspect bags.csv --round 999", 1)


def test_solvers(cli):
    listed = cli.json("solvers")["solvers"]
    assert [entry["name"] for entry in listed if entry["cones"]] == ms.available_solvers()


WITHOUT_EXTRAS = """
import sys
from importlib.machinery import PathFinder

extras = {"dask", "distributed", "ecos", "matplotlib", "pyarrow", "tslearn"}
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in extras else find(name, *rest)
from mil_socp.cli import main

sys.exit(main(["demo", "--json"]))
"""


def test_the_demo_runs_with_no_extras():
    result = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    facts = json.loads(result.stdout)
    values = [row["value"] for row in facts["backends"]]
    assert len(values) == 3
    assert max(values) == pytest.approx(min(values), rel=1e-5)
    assert facts["test_accuracy"] > 0.75
    assert facts["constrained"]["largest_weight"] == pytest.approx(0.5, abs=1e-5)
    assert facts["ckl"]["test_accuracy"] > 0.9
    assert 0 in facts["ckl"]["group_relevance"].values()


def test_the_demo_in_words(cli):
    text = cli("demo --solver clarabel").out
    for part in ("second-order cones", "\nclarabel ", "\nlbfgs ", "Test accuracy", "of 8 groups"):
        assert part in text


def test_folds_and_shards_on_a_scheduler(cli, files):
    distributed = pytest.importorskip("distributed")
    ms.write_shards("shards", files.data, n_shards=2)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **local) as c:
        folds = cli.json(f"cv bags.csv --folds 2 --scheduler {c.scheduler_address}")
        assert c.scheduler.n_tasks > 0
        fit = cli.json(
            f"fit shards --lam 5 --max-iter 3 -o m.model --scheduler {c.scheduler_address}"
        )
        line = f"fit shards --max-iter 1 -o no.model --scheduler {c.scheduler_address}"
        assert (
            cli.json(f"{line} --positive no")["positive"] == ms.load("no.model").pos_label_ == "no"
        )
    assert folds["auc"] == cli.json("cv bags.csv --folds 2")["auc"]
    model = ms.load("m.model")
    whole = ms.EMIL(ms.Ellipsoids.from_bags(files.bags), np.where(files.y == "yes", 1, -1), lam=5)
    wanted = whole.objective(model.coef_[0], model.intercept_[0])
    assert fit["runs"][0]["objective"] == pytest.approx(wanted)
    assert cli.scores("m.model bags.csv") == pytest.approx(model.decision_function(files.bags))
