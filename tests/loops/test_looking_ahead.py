"""CCCP takes its witnesses ahead of the iterate, and is none the worse for it."""

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.backends import Hints, Native, solve
from tests.support import objectives, random_model


def test_it_saves_rounds_never_rises_and_ends_where_a_plain_step_gains_nothing():
    rounds = np.zeros(2)
    for seed in range(6):
        model = random_model(seed, n_bags=80, n_features=20, sizes=(5, 12), shift=2.0)
        ahead, plain = (ms.CCCP(loose=loose).run(model) for loose in (True, False))
        rounds += len(ahead.history), len(plain.history)
        assert (np.diff(objectives(ahead)) <= 0).all()
        step = ms.emil_socp(model, ahead.solution.w, step="tight")
        assert solve(step).report.value == pytest.approx(ahead.objective, rel=5e-4)
    assert rounds[0] < rounds[1]


def test_a_trial_that_cannot_win_ends_early_with_proof_of_that():
    step = ms.emil_socp(random_model(), np.ones(4), step="tight")
    exact = solve(step).report
    trial = Native().solve(step, Hints(to_beat=exact.value / 2, is_trial=True)).report
    assert trial.status == "sufficient"
    assert trial.iterations < exact.iterations
    assert trial.bound > exact.value / 2


def test_a_round_that_starts_from_another_has_the_same_optimum():
    model = random_model(n_bags=80)
    near = ms.CCCP().run(model).solution
    first = solve(ms.emil_socp(model, near.w, step="tight"))
    later = ms.emil_socp(model, near.w + 0.01, step="tight")
    second = Native().solve(later, Hints(previous=first, near=near))
    third = Native().solve(
        ms.emil_socp(model, near.w, step="tight"), Hints(previous=second, near=near)
    )
    assert third.report.value == pytest.approx(first.report.value, rel=1e-7)
