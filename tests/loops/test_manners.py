"""Limits, failures, interruptions, callbacks and comparisons."""

import dataclasses
import os
import signal
import threading
import time

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import mil_socp as ms
from mil_socp.backends import SCS, Native
from mil_socp.backends.registry import resolve_backend
from mil_socp.exceptions import InputError, SolverError
from tests.support import CONE_SOLVERS, objectives, random_model


@pytest.fixture(scope="module")
def model():
    return random_model(n_bags=60, n_features=10, shift=1.5)


class FailsOnCall:
    name = "flaky"

    def __init__(self, call, error):
        self.left, self.error = call, error

    def solve(self, subproblem, hints=None):
        self.left -= 1
        if not self.left:
            raise self.error
        return Native().solve(subproblem)


@pytest.mark.parametrize("kind", [ms.CCCP, ms.LBFGS])
def test_an_iteration_limit_warns_and_keeps_the_history(model, kind):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        result = kind(max_iter=1).run(model)
    assert (result.status, result.rounds) == ("iteration limit", 1)


@pytest.mark.parametrize("kind", [ms.CCCP, ms.LBFGS])
def test_a_time_limit_gives_the_best_iterate(model, kind):
    loop = kind(time_limit=0.2, restarts=3, callback=lambda entry: time.sleep(0.2 * entry.index))
    with pytest.warns(ConvergenceWarning, match="time limit"):
        result = loop.run(model)
    assert result.status == "time limit"
    assert result.objective == objectives(result).min()


@pytest.mark.parametrize("solver", CONE_SOLVERS)
def test_even_no_time_at_all_gives_a_finite_start(model, solver):
    result = ms.CCCP(solver=solver, time_limit=0, warn=False).run(model)
    assert result.status == "time limit"
    assert np.isfinite(result.objective)


@pytest.mark.parametrize("error", [SolverError("no", "flaky", "NUMERICS"), OSError("NUMERICS")])
def test_a_failure_names_its_round_and_carries_the_best_iterate(model, error):
    with pytest.raises(SolverError, match=r"flaky failed in round 3.*NUMERICS") as caught:
        ms.CCCP(solver=FailsOnCall(4, error)).run(model)
    result = caught.value.result
    assert (caught.value.round, result.status, result.rounds) == (3, "failed", 2)
    assert result.objective == model.objective(result.solution.w, result.solution.b)


def test_a_failure_in_a_restart_keeps_the_first_descent(model):
    first = ms.CCCP(loose=False).run(model)
    backend = FailsOnCall(len(first.history) + 3, OSError())
    with pytest.raises(SolverError) as caught:
        ms.CCCP(solver=backend, restarts=2, random_state=0).run(model)
    assert caught.value.result.objective <= first.objective * 1.001


def test_an_interrupt_carries_the_best_iterate(model):
    with pytest.raises(KeyboardInterrupt) as caught:
        ms.CCCP(solver=FailsOnCall(3, KeyboardInterrupt())).run(model)
    assert (caught.value.result.status, caught.value.result.rounds) == ("interrupted", 1)


@pytest.mark.parametrize("solver", CONE_SOLVERS)
def test_ctrl_c_inside_a_solver_is_a_keyboard_interrupt(solver):
    socp = ms.emil_socp(random_model(n_bags=100, n_features=40, sizes=(15, 16)), np.ones(40))
    backend = resolve_backend(solver)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            # ECOS and SCS miss a press that comes after their last check, so press again.
            for press in range(5):
                timer = threading.Timer(0.1 + press / 50, os.kill, (os.getpid(), signal.SIGINT))
                timer.start()
                while timer.is_alive():
                    backend.solve(socp)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_worse_step_from_a_solver_cut_short_is_refused(model):
    good = ms.CCCP().run(model)
    with pytest.warns(ConvergenceWarning, match=r"max_iters.*refused"):
        result = ms.CCCP(solver=SCS(max_iter=20)).run(model, start=good.solution)
    assert (result.status, result.objective) == ("stalled", good.objective)


def test_a_callback_sees_each_round_with_its_subproblem(model, capsys):
    seen = []
    result = ms.CCCP(callback=seen.append, progress=True).run(model)
    assert [entry.objective for entry in seen] == objectives(result).tolist()
    assert all(entry.subproblem is not None for entry in seen)
    assert all(entry.subproblem is None for entry in result.history)
    assert "objective" in capsys.readouterr().err
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.objective = 0


def test_compare_starts_every_loop_at_one_point(model):
    table = ms.compare(model, {"cccp": ms.CCCP(), "lbfgs": ms.LBFGS()})
    assert table["cccp"].history[0].objective == table["lbfgs"].history[0].objective
    assert str(table).split()[:5] == ["name", "objective", "rounds", "seconds", "status"]
    assert table.to_frame().loc["lbfgs", "objective"] == table["lbfgs"].objective
    assert list(ms.compare(model, [ms.CCCP(), ms.CCCP(step="paper")])) == ["cccp", "cccp 2"]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda m: ms.CCCP(step="fast"), "step must be one of"),
        (lambda m: ms.CCCP(max_iter=0), "max_iter"),
        (lambda m: ms.CCCP(restarts=-1), "restarts"),
        (lambda m: ms.LBFGS(deltas=[1, 0]), "deltas"),
        (lambda m: ms.CCCP().run(m, start=(np.ones(3), 0)), r"shape \(10,\)"),
        (lambda m: ms.CCCP().run(m, start="here"), "start must be"),
        (lambda m: ms.CCCP().run(m.score), "model of bags"),
        (lambda m: ms.LBFGS().run(m).subproblem(m, 1), "solved no subproblem"),
        (lambda m: ms.CCCP().run(m).subproblem(m, 999), "no round 999"),
        (lambda m: ms.compare(m, {"a": "cccp"}), "one or more loops.*'a': 'cccp'"),
    ],
)
def test_bad_settings_are_named(model, run, message):
    with pytest.raises(InputError, match=message):
        run(model)
