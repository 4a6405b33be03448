import numpy as np
import pytest

from benchmarks import resume
from benchmarks.resume import Ledger
from benchmarks.table2 import chosen_lam, hide_one


def test_a_run_that_was_killed_in_mid_line_resumes(tmp_path):
    assert Ledger("run", tmp_path).recall(("a", 1), sum, [1, 2]) == 3
    with (tmp_path / "run.jsonl").open("a") as file:
        file.write('["b", ')
    assert Ledger("run", tmp_path).recall(("b",), sum, [4]) == 4
    ledger = Ledger("run", tmp_path)
    assert [ledger.recall(key, pytest.fail) for key in (("a", 1), ("b",))] == [3, 4]


def test_changed_code_is_measured_afresh(tmp_path, monkeypatch):
    assert Ledger("run", tmp_path).recall(("a",), sum, [1]) == 1
    monkeypatch.setattr(resume, "code_version", lambda: "other")
    assert Ledger("run", tmp_path).recall(("a",), sum, [2]) == 2


@pytest.mark.parametrize(
    ("hits", "lam"), [([1, 1, 1, 2], 1e-5), ([1, 2, 2, 2], 1e-4), ([2, 2, 2, 2], 1e-3)]
)
def test_a_tie_goes_to_the_lambda_nearest_the_average(hits, lam):
    assert chosen_lam(hits) == pytest.approx(lam)


def test_built_bags_use_each_series_once():
    bags, y = hide_one(np.arange(600.0)[:, None], np.arange(600) < 60, size=5)
    numbers = bags.rows.reshape(-1, 5)
    assert len(np.unique(numbers)) == numbers.size
    np.testing.assert_array_equal((numbers < 60).sum(axis=1), y > 0)
