"""Choose the settings that were given as "auto", by the scores that each candidate holds out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from mil_socp.exceptions import FitWarning
from mil_socp.support.types import Array, Indices
from mil_socp.support.warning import warn_caller
from mil_socp.tuning.folds import Folds
from mil_socp.tuning.results import Trial, tabulate

# The name under which a search reports gamma, as a multiple of the default bandwidth.
GAMMA_FACTOR = "gamma_factor"
GAMMA_FACTORS = (1.0, 0.25, 4.0, 0.0625, 16.0)


@dataclass(frozen=True, eq=False)
class Choice:
    """What a search found. Several numeric targets share gamma, and each has its own of the rest.

    Attributes
    ----------
    table : dict
        The `cv_results_`.
    params : dict
        A number for each setting, or an array with one for each target.
    score : float
    held_out : ndarray of shape (len(folds.held), n_problems)
    """

    table: dict[str, Any]
    params: dict[str, Any]
    score: float
    held_out: Array


def candidates_of(grids: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    """List every combination, with the last setting changing fastest."""
    return [dict(zip(grids, map(float, row), strict=True)) for row in product(*grids.values())]


def choose(folds: Folds, trials: Sequence[Trial]) -> Choice:
    """Take the best trial, and warn if a wider grid might have held a better one."""
    table = tabulate(folds, trials)
    scores = np.array(table.get("mean_test_score_by_target", table["mean_test_score"][:, None]))
    scores = np.nan_to_num(scores, nan=-np.inf)
    several = scores.shape[1] > 1
    rows = _best_by_target(table, scores) if several else table["rank_test_score"].argmin()[None]
    _warn_of_edges(table, scores, rows)
    params = dict(trials[rows[0]].params)
    held_out = np.asarray(trials[rows[0]].held_out)
    if several:
        params |= {name: table[f"param_{name}"][rows] for name in params.keys() - {GAMMA_FACTOR}}
        held_out = np.array([np.asarray(trials[r].held_out)[:, k] for k, r in enumerate(rows)]).T
    return Choice(table, params, float(scores[rows, np.arange(len(rows))].mean()), held_out)


def _best_by_target(table: dict[str, Any], scores: Array) -> Indices:
    factors = table.get(f"param_{GAMMA_FACTOR}", np.ones(len(scores)))
    shared = max(dict.fromkeys(factors), key=lambda one: scores[factors == one].max(axis=0).mean())
    return np.where((factors == shared)[:, None], scores, -np.inf).argmax(axis=0)


def _warn_of_edges(table: dict[str, Any], scores: Array, rows: Indices) -> None:
    """Pass over an edge that only ties with the rest, and `norm`, whose grid spans its range."""
    best = scores[rows, np.arange(len(rows))]
    for name in table["params"][0].keys() - {"norm"}:
        values = table[f"param_{name}"]
        for end, edge in (("smallest", values.min()), ("largest", values.max())):
            others = scores[values != edge].max(axis=0, initial=-np.inf)
            on_edge = (values[rows] == edge) & (best > others + 1e-3 * np.abs(best))
            if on_edge.any():
                setting = "gamma" if name == GAMMA_FACTOR else name
                value = f"{edge:.3g}" + (" times the default" if name == GAMMA_FACTOR else "")
                count = f" for {on_edge.sum()} of {len(rows)} targets" if len(rows) > 1 else ""
                text = (
                    f"`{setting}='auto'` chose {value}{count}, the {end} of its grid, so a better "
                    f"value may lie beyond. Try such values of `{setting}`; if none scores well, "
                    "the columns may say little about y."
                )
                warn_caller(text, FitWarning)
