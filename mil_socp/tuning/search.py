"""Choose the settings that were given as "auto", by the scores that each candidate holds out."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import FitFailedWarning

from mil_socp.data.targets import Targets
from mil_socp.exceptions import FitWarning, InputError, warn_caller
from mil_socp.models.losses import Loss
from mil_socp.support.types import Array, Indices
from mil_socp.tuning.folds import Folds

# The name under which a search reports gamma, as a multiple of the default bandwidth.
GAMMA_FACTOR = "gamma_factor"
GAMMA_FACTORS = (1.0, 0.25, 4.0, 0.0625, 16.0)


class Trial(NamedTuple):
    """One setting, and its scores of shape (len(folds.held), n_problems) or what stopped it."""

    params: dict[str, Any]
    held_out: Array | Exception
    fit: Any = None

    def judged(self, folds: Folds) -> tuple[Array, float, str]:
        """Return the score on each split, the mean held-out loss, and the cause of any failure."""
        try:
            if isinstance(self.held_out, Exception):
                raise self.held_out
            if not np.isfinite(self.held_out).all():
                raise ArithmeticError("The fit failed or overflowed.")
            return folds.scores(self.held_out), float(folds.loss(self.held_out).mean()), ""
        except Exception as error:
            shape = (
                len(folds.splits),
                len(folds.targets.values) if folds.targets.classes is None else 1,
            )
            return np.full(shape, np.nan), np.nan, f"{type(error).__name__}: {error}"


class Choice(NamedTuple):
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


def lam_grid(targets: Targets, loss: Loss, variances: Array) -> list[float]:
    """Return falling values for ``lam="auto"``, on columns with these variances."""
    unit = targets.weights.sum() * (np.sum(variances) or 1.0)
    if loss.regression and np.isfinite(loss.steepest):
        # Such a loss grows with y, and the ridge with its square.
        unit /= targets.values.std(axis=1).mean()
    powers = range(-2, 13) if loss.regression else range(10)
    return [float(f"{unit / 4.0**power:.3g}") for power in powers]


def try_grid(
    folds: Folds,
    grids: Mapping[str, Sequence[float]],
    held_out: Callable[[list[dict[str, float]]], Array],
    fixed: Mapping[str, float] | None = None,
) -> list[Trial]:
    """Try every combination of the `grids`, and note the `fixed` settings beside each.

    `held_out` gives candidates' scores, of shape (n_candidates, len(folds.held), n_problems).
    """
    candidates = [
        dict(zip(grids, map(float, row), strict=True)) for row in product(*grids.values())
    ]
    found = zip(candidates, held_out(candidates), strict=True)
    return [Trial({**(fixed or {}), **candidate}, scores) for candidate, scores in found]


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
                text = (
                    f"`{setting}='auto'` chose {value}, the {end} of its grid, so a better value "
                    "may lie beyond. If none scores well, the columns may say little about y."
                )
                warn_caller(text, FitWarning)


def tabulate(folds: Folds, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return one row for each trial. Equal scores are ranked by the held-out loss.

    Several numeric targets are averaged, and also kept apart in ``mean_test_score_by_target``.
    """
    scores, losses, errors = zip(*(trial.judged(folds) for trial in trials), strict=True)
    _report_failures(trials, errors)
    by_target, params = np.array(scores), [trial.params for trial in trials]
    table = by_target.mean(axis=2)
    # A score may be undefined on a split, as the AUC is on one class. That split is left out.
    defined = ~np.isnan(table).all(axis=0)
    if not defined.any() or np.isnan(means := table[:, defined].mean(axis=1)).all():
        raise InputError(
            "No setting has a defined score on every split. Use fewer folds, or another score."
        )
    each = {"mean_test_score_by_target": list(by_target[:, defined].mean(axis=1))}
    return {
        "params": params,
        **{f"param_{key}": np.array([entry[key] for entry in params]) for key in params[0]},
        **{f"split{k}_test_score": column for k, column in enumerate(table.T)},
        "mean_test_score": means,
        "std_test_score": table[:, defined].std(axis=1),
        "mean_test_loss": np.array(losses),
        "rank_test_score": np.argsort(np.lexsort((losses, -means.round(12)))) + 1,
        "error": list(errors),
        **(each if by_target.shape[2] > 1 else {}),
    }


def _report_failures(trials: Sequence[Trial], errors: Sequence[str]) -> None:
    if not (failed := [index for index, error in enumerate(errors) if error]):
        return
    first = f"The first is {trials[failed[0]].params}: {errors[failed[0]]}"
    if len(failed) == len(errors):
        cause = next((t.held_out for t in trials if isinstance(t.held_out, Exception)), None)
        if isinstance(cause, InputError):
            raise cause
        raise InputError(f"Every setting of the search failed. {first}") from cause
    warn_caller(
        f"{len(failed)} of {len(errors)} settings failed and were skipped; "
        f"see cv_results_['error']. {first}",
        FitFailedWarning,
    )
