import json
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import mil_socp as ms
from mil_socp.cli import main
from tests.support import random_bags


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command line in this process."""
    monkeypatch.delenv("MIL_SOCP_TRACEBACK", raising=False)
    # Starting a process for each core would take longer than these fits.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")

    def run(line, status=0):
        with warnings.catch_warnings(action="always", category=ms.exceptions.FitWarning):
            code = main(line.split())
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    def refuses(line, status=2):
        result = run(line, status)
        assert result.out == ""
        assert result.err.startswith("mil-socp: error: ")
        assert result.err.count("\n") == 1
        assert "MIL_SOCP_TRACEBACK" not in result.err
        return result.err

    def scores(line):
        return np.array([row["score"] for row in run.json(f"predict {line}")["predictions"]])

    run.json = lambda line: json.loads(run(f"{line} --json").out, parse_constant=pytest.fail)
    run.refuses, run.scores = refuses, scores
    return run


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """A working folder with simulated bags in bags.csv, and their first instances in table.csv."""
    monkeypatch.chdir(tmp_path)
    bags, signs = random_bags(n_bags=16, sizes=(2, 5))
    bags, y = [bag * [1, 10, 100, 1] + 5 for bag in bags], np.where(signs > 0, "yes", "no")
    data = ms.BagData(bags, y, np.array([f"{at:03}" for at in range(16)]), list("abcd"))
    ms.write_bags("bags.csv", data)
    X = np.array([bag[0] for bag in bags])
    table = pd.DataFrame(X, columns=list("abcd")).assign(id=data.bag_ids, label=y)
    table.to_csv("table.csv", index=False)
    long = pd.read_csv("bags.csv", dtype={"bag": str}, converters=dict.fromkeys("abcd", float))
    return SimpleNamespace(data=data, bags=bags, y=y, X=X, table=table, long=long, folder=tmp_path)
