import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import mil_socp as ms
from mil_socp.cli.choice import Choice
from mil_socp.cli.flags import MODELS, READING, SETTINGS, flag_name
from mil_socp.cli.parser import make_parser

COMMANDS = ("fit", "predict", "cv", "compare", "inspect", "solvers", "demo")
MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mil_socp", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "examples:" in result.stdout
    assert not re.search("cvxpy|sklearn|numpy", result.stderr)


def test_the_examples_in_the_help_and_the_manual_parse(cli):
    text = "\n".join([*(cli(f"{name} --help").out for name in COMMANDS), MANUAL.read_text("utf-8")])
    examples = re.findall(r"^ *mil-socp (\w.*)", text, re.MULTILINE)
    assert {example.split()[0] for example in examples} == set(COMMANDS)
    for example in examples:
        make_parser().parse_args(shlex.split(example, comments=True))
    assert cli("--version").out == f"mil-socp {ms.__version__}\n"
    assert "examples:" in cli("", 2).err


def test_the_manual_has_every_flag_and_model():
    names = [*map(flag_name, [*READING, *SETTINGS]), *MODELS]
    assert [name for name in names if f"`{name}" not in MANUAL.read_text("utf-8")] == []


def test_every_flag_is_a_python_keyword():
    assert READING.keys() - {"id", "series"} == ms.read_bags.__kwdefaults__.keys()
    assert all(any(Choice(model, {}).takes(name) for model in MODELS) for name in SETTINGS)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cv bags.csv --C 3", "--C is not used by --model emil. It is for mkl, ckl"),
        ("cv table.csv --model mkl --p 1", "--p is not used by --model mkl"),
        ("cv table.csv --model mkl --bag id", "--bag is for models of bags"),
        ("cv bags.csv --model emil-cv --solver scs", "--solver is not used"),
        ("cv bags.csv --model emil-cv --no-standardise", "its own scaling"),
        ("cv bags.csv --model instance-svm --tol 1", "--tol needs a model with rounds"),
        ("cv bags.csv --gamma 1", "--gamma needs --kernel gak or"),
        ("cv bags.csv --kernel rbf --degree 2", "--degree needs --kernel poly"),
        ("cv bags.csv --lam 1 --kernel rbf,poly", "takes one name"),
        ("cv bags.csv --kernel rfb", "Did you mean 'rbf'"),
        ("cv bags.csv --solver clarabell", "Did you mean 'clarabel'"),
        ("cv bags.csv --kappa gaussian:2", "between 0 and 1"),
        ("cv bags.csv --n-features 4", "sparse text only"),
        ("cv bags.csv --lam x", "invalid float"),
        ("cv bags.csv --la 1", "unrecognized"),
        ("cv bags.csv --jobs 0", "1 or more"),
        ("cv bags.csv --model emil-cv --scoring best", "such as roc_auc"),
        ("cv bags.csv --model emil-cv --kernel linear --max-basis 5", "needs --kernel rbf"),
        ("cv bags.csv --model composite --series a", "--series is not used"),
        ("fit bags.csv", "-o/--output"),
        ("fit bags.csv -o m --directory .", "needs --stream"),
        ("fit bags.csv -o m --stream --kernel rbf", "keeps no instances"),
        ("compare bags.csv --model emil-cv", "one problem"),
        ("compare bags.csv --method lbfgs --step paper", "--step is not used"),
        ("compare bags.csv --method lbfgs --solver scs", "not used by lbfgs"),
        ("inspect bags.csv -o step.txt", ".cbf, .json"),
        ("inspect bags.csv --one-shot", "for mkl and ckl"),
    ],
)
def test_wrong_flags_are_refused(cli, line, message):
    assert message in cli.refuses(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cv bags.csv --method lbfgs --step paper", "--step has no effect with --method lbfgs"),
        ("inspect bags.csv --method lbfgs --step paper", "--step has no effect"),
        ("cv bags.csv --seed -1", "--random-state must be"),
        ("fit bags.csv --seed -1 -o m", "--random-state must be"),
        ("cv bags.csv --folds 1", "at least 2"),
        ("cv bags.csv --repeats 0", "at least 1"),
        ("cv bags.csv --permutations -1", "at least 0"),
    ],
)
def test_wrong_values_are_refused(cli, line, message):
    assert message in cli.refuses(line, 1)


def test_a_single_fit_takes_the_flags_of_a_study(cli):
    plain = cli.json("fit bags.csv --lam 1 -o m.model")["runs"][0]
    flagged = cli.json("fit bags.csv --lam 1 --seed 1 --jobs 1 --split-by none -o m.model")
    assert flagged["runs"][0]["objective"] == plain["objective"]


def test_bad_files_name_the_place_and_the_flag(cli, files):
    assert "nothing.csv: there is no such file" in cli.refuses("cv nothing.csv", 1)
    message = cli.refuses("cv table.csv", 1)
    assert "Name it with --bag." in message
    assert "--model mkl" in message
    assert "not a mil_socp model file" in cli.refuses("predict bags.csv bags.csv", 1)
    assert "osqp cannot solve second-order" in cli.refuses("cv bags.csv --solver osqp", 1)
    assert "lam must be" in cli.refuses("cv bags.csv --lam 0", 1)
    for frame, cause in (
        (files.long.assign(label=range(len(files.long))), "line 3: bag '000' has conflicting"),
        (files.long.assign(label=range(len(files.long))), "pass --instance-labels"),
        (files.long.assign(c=[None, *files.long.c[1:]]), "line 2, column 'c'"),
        (files.long.drop(columns="label"), "name it with --label"),
        (files.long.assign(label=1), "one class only"),
        (files.long.assign(label=files.long.bag), "ids, not classes"),
    ):
        frame.to_csv("bad.csv", index=False)
        assert cause in cli.refuses("fit bad.csv -o m.model", 1)
    assert not Path("m.model").exists()


def test_warnings_come_once_on_standard_error(cli):
    result = cli("cv bags.csv --max-iter 1 --folds 3 --json")
    assert result.out.startswith("{")
    assert result.err.startswith("mil-socp: warning: CCCP stopped")
    assert result.err.endswith("--max-iter 1.\n")
    assert result.err.count("\n") == 1


@pytest.mark.parametrize("line", ["fit bags.csv -o m.model", "cv bags.csv --folds 2"])
def test_progress_shows_on_a_terminal_only(cli, monkeypatch, line):
    assert cli(line).err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert re.search(r"\d%\|", cli(line).err)
    assert cli(f"{line} --quiet").err == ""


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt, 130, "interrupted."), (KeyError("k"), 1, "error: KeyError: 'k'")],
)
def test_ctrl_c_and_faults_give_one_line(cli, monkeypatch, error, status, message):
    def stop(*_):
        raise error

    monkeypatch.setattr(ms.CCCP, "descend", stop)
    result = cli("fit bags.csv --model emil -o m.model", status)
    assert result.err.startswith(f"mil-socp: {message}")
    assert result.err.count("\n") == 1
    assert not Path("m.model").exists()


def test_a_closed_pipe_gives_one_line(cli):
    cli("fit bags.csv -o m.model")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "mil_socp", "predict", "m.model", "bags.csv"]
    with os.fdopen(writing, "wb") as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 141
    assert result.stderr.startswith("mil-socp: stopped: the output was closed")
    assert result.stderr.count("\n") == 1


def test_an_output_never_replaces_a_bag_that_a_folder_links_to(cli):
    Path("slides").mkdir()
    (bag := Path("elsewhere.csv")).write_text("a,b\n1,2\n")
    Path("slides/s1.csv").symlink_to(bag.absolute())
    assert "is an input" in cli.refuses("cv slides -o elsewhere.csv")
