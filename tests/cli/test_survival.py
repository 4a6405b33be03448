"""Censored times, covariates and gene sets, on a simulated cohort."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mil_socp as ms

CLINICAL = "--labels clinical.csv --time months --event status --covariates age,stage"


@pytest.fixture
def cohort():
    rng, ids = np.random.default_rng(0), pd.Index([f"p{n}" for n in range(120)], name="id")
    views = {
        view: pd.DataFrame(rng.normal(size=(120, 4)), ids, ["TP53", "MYC", "EGFR", "KRAS"])
        for view in ("rna", "cnv")
    }
    age, stage = rng.normal(60, 10, 120), rng.choice(["I", "II"], 120, p=[0.7, 0.3])
    risk = views["rna"].TP53.to_numpy() + 0.08 * age + (stage == "II")
    sheet = pd.DataFrame({"age": age, "stage": stage}, ids)
    sheet["months"] = 1000 * rng.exponential(np.exp(-risk))
    sheet["status"] = rng.choice(["1:DECEASED", "0:LIVING"], 120, p=[0.8, 0.2])
    sheet.iloc[::-1].to_csv("clinical.csv")
    for view, table in views.items():
        table.to_csv(f"{view}.csv")
    Path("sets.gmt").write_text("p53\t-\tTP53\tMDM2\ngrowth\t-\tMYC\tEGFR\n")
    known = pd.DataFrame({"age": age, "stage=II": 1.0 * (stage == "II")}, ids)
    return SimpleNamespace(views=views, sheet=sheet, covariates=known)


def test_views_go_with_gene_sets_and_free_covariates(cli, cohort):
    facts = cli.json(f"fit rna.csv cnv.csv {CLINICAL} --groups sets.gmt --C 0.1 -o m.model")
    assert facts["model"] == "ckl-regressor"
    assert facts["covariates"]["age"] == pytest.approx(0.08, abs=0.03)
    assert facts["covariates"]["stage=II"] == pytest.approx(1, abs=0.5)
    assert cli.json("inspect m.model")["covariates"] == facts["covariates"]
    (shares,) = facts["group_relevance"].values()
    assert list(shares) == ["p53", "growth", "other"]
    assert max(shares, key=shares.get) == "p53"
    scored = cli.json("predict m.model rna.csv cnv.csv --labels clinical.csv")
    assert scored["concordance"] > 0.7
    wanted = ms.load("m.model").predict(cohort.views | {"covariates": cohort.covariates})
    assert_allclose([row["prediction"] for row in scored["predictions"]], wanted)
    cohort.sheet[["age", "stage"]].to_csv("new.csv")
    assert "concordance" not in cli.json("predict m.model rna.csv cnv.csv --labels new.csv")
    cohort.sheet.replace({"stage": {"II": "IV"}}).to_csv("new.csv")
    assert "'stage' is missing, or is not one of" in cli.refuses(
        "predict m.model rna.csv --labels new.csv -o p.csv --quiet", 1
    )


def test_cv_sets_the_covariates_alone_beside_the_model(cli, cohort):
    line = f"cv rna.csv cnv.csv {CLINICAL} --C 0.1 --folds 3 --permutations 4 --jobs 1 -o f.csv"
    facts = cli.json(line)
    own, alone = (scores["concordance"] for scores in facts["scores"].values())
    assert own["estimate"] > alone["estimate"] > 0.6
    assert own["p"] == pytest.approx(0.2)
    assert all("p" in row for row in facts["kept"])
    assert {"prediction", "event", "time"} < set(pd.read_csv("f.csv"))


def test_a_folder_takes_its_times_and_covariates_from_the_sheet(cli, cohort):
    Path("slides").mkdir()
    for name, row in cohort.views["rna"].iterrows():
        np.save(f"slides/{name}.npy", np.vstack([row, row + 0.1]))
    facts = cli.json(f"fit slides {CLINICAL} --pooling mean --lam 1 -o m.model")
    assert facts["model"] == "emil-regressor"
    assert facts["covariates"]["age"] == pytest.approx(0.08, abs=0.03)
    assert cli.json("predict m.model slides --labels clinical.csv")["concordance"] > 0.7
    assert "--labels" in cli.refuses("predict m.model slides", 1)


def test_what_is_wrong_with_the_sheet_is_named(cli, cohort):
    line = f"fit rna.csv {CLINICAL} --C 1 -o m.model"
    for change, cause in (
        ({"age": [None, *cohort.sheet.age[1:]]}, "is missing, or is not a number, for 'p0'"),
        ({"age": ["old", *cohort.sheet.age[1:]]}, "holds text, such as 'old'"),
        ({"age": 60}, "constant"),
        ({"age": "old"}, "constant"),
        ({"status": "0:LIVING"}, "no events"),
    ):
        cohort.sheet.assign(**change).to_csv("clinical.csv")
        assert cause in cli.refuses(line, 1)
    assert "mkl-regressor" in cli.refuses(f"{line} --model mkl")
    assert "mkl-regressor" in cli.refuses("cv clinical.csv --time months --event status", 1)
    assert "--event" in cli.refuses("fit rna.csv --labels clinical.csv --time months -o m", 1)
