"""Poolings, losses, the positive class, regression and views, from the command line."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mil_socp as ms
from tests.cli.test_fit_and_predict import standardised


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--pooling mean", {"pooling": "mean"}),
        ("--pooling max --loss logistic", {"pooling": "max", "loss": "logistic"}),
        ("--pooling top:1.5", {"pooling": ms.TopK(1.5)}),
        ("--pooling softmax:0.5", {"pooling": ms.SoftMax(0.5)}),
    ],
)
def test_poolings_and_losses_on_every_command(cli, files, flags, settings):
    wanted = standardised(ms.EMILClassifier(**settings)).fit(files.bags, files.y)
    assert flags in cli(f"fit bags.csv {flags} -o m.model").out
    scores = cli.scores("m.model bags.csv --instance-scores i.csv")
    assert_allclose(scores, wanted.decision_function(files.bags), atol=1e-6)
    shares = wanted[1].instance_shares(wanted[0].transform(files.bags))
    assert_allclose(pd.read_csv("i.csv").share, np.concatenate(shares), atol=1e-6)
    runs = {run["name"]: run["objective"] for run in cli.json(f"compare bags.csv {flags}")["runs"]}
    assert runs["cccp"] == pytest.approx(wanted[1].objective_[0], rel=0.05)
    step = cli.json(f"inspect bags.csv {flags} -o step.json")
    assert step["round"] > 0 or settings["pooling"] == "mean"
    assert step["residuals"]["primal"] < 1e-3
    assert cli.json(f"cv bags.csv {flags} --folds 2")["settings"]["pooling"] == flags.split()[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cv bags.csv --pooling top:0", "K of 1 or more"),
        ("cv bags.csv --pooling median", "--pooling takes"),
        ("cv bags.csv --pooling max --kappa 2", "use --pooling ellipsoid"),
        ("cv bags.csv --model emil --loss squared", "--loss"),
        ("cv bags.csv --model emil-regressor --epsilon 1", "needs --loss epsilon"),
        ("cv bags.csv --model emil-regressor --positive yes", "is for classifiers"),
        ("cv bags.csv --positive maybe", "must be no or yes here"),
        ("cv bags.csv --lam 1 --cv 3", "or --probability"),
        ("cv bags.csv --lam 1 --scoring f1 --probability", "needs a setting that is 'auto'"),
        ("cv bags.csv --bag bag --labels table.csv", "is for a folder"),
        ("cv bags.csv bags.csv --model emil", "views of the same samples"),
        ("cv table.csv --model ckl --levels a", "needs a table of groups"),
        ("cv bags.csv --report study.pdf", "must end in .html"),
        ("fit bags.csv -o m --stream --pooling max", "keeps no instances"),
        ("compare bags.csv --lam auto", "one problem"),
        ("inspect bags.csv --model apr", "no convex subproblem"),
        ("cv bags.csv --model apr --epsilon 2", "--epsilon is a share"),
        ("cv bags.csv --model em-dd --n-starts 0", "--n-starts must be"),
    ],
)
def test_wrong_flags_are_refused(cli, line, message):
    assert message in cli.refuses(line)


@pytest.mark.parametrize(
    ("file", "flags"),
    [
        ("bags.csv", "--model emil"),
        ("bags.csv", "--stream"),
        ("bags.csv", "--model MI-SVM"),
        ("table.csv", "--model mkl"),
    ],
)
def test_a_score_above_zero_means_the_positive_class(cli, files, file, flags):
    names = {"label": {"yes": "cancer", "no": "normal"}}
    pd.read_csv(file).replace(names).to_csv("named.csv", index=False)
    cli(f"fit {file} {flags} -o plain.model")
    result = cli(f"fit named.csv {flags} --positive cancer -o m.model")
    assert ("cancer against normal" in result.out, result.err) == (True, "")
    stream = flags * (flags == "--stream")
    found = cli.json(f"predict m.model named.csv {stream}")
    table = pd.DataFrame(found["predictions"])
    assert_allclose(table.score, cli.scores(f"plain.model {file}"), atol=1e-3)
    assert list(table.score > 0) == list(table.prediction == "cancer")
    described = cli.json("inspect m.model")
    assert (
        found["positive"] == described["positive"] == described["runs"][0]["positive"] == "cancer"
    )


def test_the_positive_class_in_cv_and_compare(cli, files):
    files.long.replace({"label": {"yes": "cancer", "no": "normal"}}).to_csv("n.csv", index=False)
    auc = cli.json("cv n.csv --folds 2 --positive cancer -o folds.csv")["auc"]["by_fold"]
    folds = pd.read_csv("folds.csv").groupby("fold")
    assert_allclose([roc_auc_score(t.label == "cancer", t.score) for _, t in folds], auc)
    named, plain = (
        cli.json(f"compare {f}")["runs"] for f in ("n.csv --positive cancer", "bags.csv")
    )
    assert named[0]["objective"] == pytest.approx(plain[0]["objective"])


def test_past_two_classes_it_is_set_against_the_rest(cli, files):
    three = np.where(files.y == "yes", 1, np.arange(16) // 8 * 2)
    files.long.assign(label=three[files.long.bag.astype(int)]).to_csv("three.csv", index=False)
    assert "1 against the rest" in cli("fit three.csv --model emil --positive 1.0 -o m.model").out
    wanted = standardised(ms.EMILClassifier()).fit(files.bags, three == 1)
    assert_allclose(
        cli.scores("m.model three.csv"), wanted.decision_function(files.bags), atol=1e-6
    )
    assert cli.json("predict m.model three.csv")["accuracy"] == wanted.score(files.bags, three == 1)
    assert cli.json("cv three.csv --positive 1 --folds 2")["positive"] == "1"


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_probabilities_and_auto(cli, files):
    facts = cli.json("fit bags.csv --probability --lam auto --cv 2 --positive no -o m.model")
    model = ms.load("m.model")
    assert facts["search"]["best"] == {"lam": model[-1].lam_}
    for stream in ("", "--stream"):
        table = pd.DataFrame(cli.json(f"predict m.model bags.csv {stream}")["predictions"])
        assert list(table) == ["bag", "score", "probability", "prediction", "label"]
        assert_allclose(table.probability, model.predict_proba(files.bags)[:, 0], atol=1e-6)
    files.table.assign(label=np.arange(16) % 3).to_csv("three.csv", index=False)
    cli("fit three.csv --model mkl --probability --cv 2 -o m.model")
    table = pd.DataFrame(cli.json("predict m.model three.csv")["predictions"])
    assert_allclose(table[[f"probability_{k}" for k in range(3)]].sum(axis=1), 1)


def test_the_search_takes_its_poolings(cli):
    line = "fit bags.csv --model emil-cv --kernel linear --lams 1 --cv 2 -o m.model"
    cli(f"{line} --poolings max,softmax:0.5")
    assert ms.load("m.model").poolings == ["max", ms.SoftMax(0.5)]


def test_a_model_that_scikit_learn_calibrated(cli, files):
    model = CalibratedClassifierCV(ms.EMILClassifier(), cv=2).fit(files.bags, files.y)
    ms.save(model, "m.model")
    table = pd.DataFrame(cli.json("predict m.model bags.csv")["predictions"])
    assert_allclose(table.probability, model.predict_proba(files.bags)[:, 1])


def test_regression_is_scikit_learn_s_cross_validation(cli, files):
    y = files.X[:, 0] + files.X[:, 1] / 10
    files.table.assign(label=y).to_csv("numbers.csv", index=False)
    assert "--model mkl-regressor" in cli.refuses("cv numbers.csv --model mkl", 1)
    assert "one number for each sample" in cli.refuses("cv table.csv --model mkl-regressor", 1)
    facts = cli.json("cv numbers.csv --model mkl-regressor --folds 3 --seed 2")
    model = make_pipeline(StandardScaler(), ms.MKLRegressor())
    folds = KFold(3, shuffle=True, random_state=2)
    wanted = cross_validate(model, files.X, y, cv=folds, scoring="neg_root_mean_squared_error")
    assert_allclose(facts["rmse"]["by_fold"], -wanted["test_score"], atol=1e-6)
    held_out = cross_val_predict(model, files.X, y, cv=folds)
    assert facts["r2"]["pooled"] == pytest.approx(r2_score(y, held_out))
    tests = [test for _, test in folds.split(y)]
    each = [np.corrcoef(y[test], held_out[test])[0, 1] for test in tests]
    wanted_correlation = np.average(each, weights=list(map(len, tests)))
    assert facts["correlation"]["pooled"] == pytest.approx(wanted_correlation)
    assert len(cli.json("compare numbers.csv --model mkl-regressor --loss epsilon")["runs"]) == 2
    assert (
        cli.json("inspect numbers.csv --model mkl-regressor --one-shot")["residuals"]["gap"] < 1e-3
    )


def test_views_are_joined_on_their_ids(cli, files):
    table = files.table.set_index("id")
    views = {"rna": table[["a", "b"]], "protein": table[["c", "d"]].iloc[:1:-1]}
    for name, frame in {**views, "labels": table[["label"]]}.items():
        frame.to_csv(f"{name}.csv")
    line = "rna.csv protein.csv --labels labels.csv --model mkl --no-standardise"
    result = cli(f"fit {line} -o m.model")
    assert "remark: protein.csv: this view is missing for 2 of 16" in result.err
    assert list(cli.json("inspect m.model")["kernel_relevance"]["yes"]) == list(views)
    wanted = ms.MKLClassifier().fit(views, files.y)
    scores = wanted.decision_function(views)
    ms.save(wanted, "python.model")
    shutil.copy("protein.csv", "new.csv")
    for model in ("m.model", "python.model"):
        assert_allclose(cli.scores(f"{model} rna.csv protein=new.csv"), scores, atol=1e-6)
    alone = wanted.decision_function({"rna": views["rna"]})
    assert_allclose(cli.scores("m.model rna.csv"), alone, atol=1e-6)
    assert "No file was given for 'protein'" in cli("predict m.model rna.csv").err
    assert "no view named 'new'" in cli.refuses("predict m.model rna.csv new.csv", 1)
    assert "accuracy" in cli.json("predict m.model rna.csv --labels labels.csv")
    assert cli.json("cv rna.csv protein.csv --labels labels.csv --model ckl --folds 2")["auc"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scaling", ["", "--no-standardise"])
def test_a_model_of_several_files_takes_views_in_python(cli, files, scaling):
    table = files.table.set_index("p" + files.table.id).rename_axis(None)
    table[["a", "b", "label"]].to_csv("rna.csv")
    table[["c", "d"]].to_csv("protein.csv")
    cli(f"fit rna.csv protein.csv --model mkl {scaling} -o m.model")
    model, views = ms.load("m.model"), {"protein": table[["d", "c"]], "rna": table[["a", "b"]]}
    for X in (views, ms.join_views(views)):
        assert_allclose(model.decision_function(X), cli.scores("m.model rna.csv protein.csv"))
    assert_allclose(model.decision_function({"rna": views["rna"]}), cli.scores("m.model rna.csv"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_unnamed_index_of_text_names_the_samples(cli, files, suffix):
    table = files.table.drop(columns="id").rename(index="p{}".format)
    getattr(table, f"to_{suffix}")(f"t.{suffix}")
    getattr(table.iloc[:, ::-1], f"to_{suffix}")(f"bare.{suffix}", index=False)
    cli(f"fit t.{suffix} --model mkl -o m.model")
    for name, ids in (("t", table.index), ("bare", map(str, range(16)))):
        rows = cli.json(f"predict m.model {name}.{suffix}")["predictions"]
        assert [row["id"] for row in rows] == list(ids)
    table.assign(sex="f").to_csv("words.csv")
    assert "OneHotEncoder" in cli.refuses("cv words.csv --model mkl", 1)


def test_sparse_text_is_read_with_the_training_file_s_first_index(cli):
    Path("train.svm").write_text("0:a:1 0:1 1:5 2:1\n1:b:-1 0:1 1:-5 2:1\n")
    Path("new.svm").write_text("0:a:1 1:5 2:1\n1:b:-1 1:-5 2:1\n")
    cli("fit train.svm --no-standardise -o m.model")
    wanted = ms.load("m.model").decision_function([[[0, 5, 1]], [[0, -5, 1]]])
    assert_allclose(cli.scores("m.model new.svm"), wanted)


def test_columns_named_like_labels_or_positions_are_no_features(cli, files):
    files.long.rename(columns={"a": "outcome", "b": "x_coord"}).to_csv("odd.csv", index=False)
    remark = cli("fit odd.csv -o m.model").err
    assert all(part in remark for part in ("remark", "'outcome'", "--features"))
    assert cli.json("inspect m.model")["feature_names"] == ["c", "d"]
    assert cli("fit odd.csv -o m.model --quiet").err == ""


def test_the_levels_of_a_table_of_groups_are_shown_and_chosen(cli):
    Path("g.csv").write_text("column,side,site,Remarks\na,l,x,fine\nb,l,x,\nc,r,y,\nd,r,z,old\n")
    line = "fit table.csv --model ckl --groups g.csv -o m.model"
    assert "'side', 'site'" in cli(f"{line} --p .5,.5 --q 0").err
    assert list(cli.json(f"{line} --levels site")["group_relevance"]["yes"]) == list("xyz")


def test_with_no_groups_each_kernel_s_relevance_is_given(cli):
    shares = cli.json("fit table.csv --model mkl --norm 2 -o m.model")["kernel_relevance"]["yes"]
    assert list(shares) == list("abcd")
    assert_allclose(list(shares.values()), ms.load("m.model")[-1].relevance(-1).iloc[0])


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's list of maps")
@pytest.mark.parametrize("line", ["fit bags.csv -o m.model", "predict m.model bags.csv"])
def test_mapped_files_are_closed_before_their_folder_goes(cli, monkeypatch, line):
    def remove(path, *args, **kwargs):
        mapped.append(f"{Path(path).resolve()}/" in Path("/proc/self/maps").read_text())
        rmtree(path, *args, **kwargs)

    cli("fit bags.csv --model emil -o m.model")
    mapped, rmtree = [], shutil.rmtree
    monkeypatch.setattr(shutil, "rmtree", remove)
    cli(f"{line} --stream --directory .")
    assert mapped and not any(mapped)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "line",
    [
        "fit bags.csv -o full.model",
        "predict m.model bags.csv -o full.xlsx",
        "predict m.model bags.csv --instance-scores full.csv",
        "cv bags.csv --folds 2 -o full.parquet",
        "inspect bags.csv -o full.cbf",
    ],
)
def test_a_full_disk_gives_one_line_with_the_user_s_path(cli, line):
    cli("fit bags.csv -o m.model")
    Path(name := line.split()[-1]).symlink_to("/dev/full")
    assert name in cli.refuses(line, 1)


def test_a_read_only_folder_is_refused_before_the_fit(cli, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert "Cannot write m.model: the folder . is read-only" in cli.refuses(
        "fit no.csv -o m.model", 1
    )


def test_a_calibrated_model_keeps_its_positive_class(cli):
    data = ms.datasets.make_witness_bags(20, shift=6, random_state=0)
    y = np.where(data.y > 0, "cancer", "normal")
    model = CalibratedClassifierCV(ms.EMILClassifier(pos_label="cancer"), cv=2).fit(data.bags, y)
    ms.save(model, "m.model")
    ms.write_bags("new.csv", data.bags, y)
    risks = [row["probability"] for row in cli.json("predict m.model new.csv")["predictions"]]
    assert_allclose(risks, model.predict_proba(data.bags)[:, 0])
