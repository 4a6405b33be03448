"""Choose the settings that were given as "auto", by the scores that each candidate holds out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from mil_socp.data.targets import Targets
from mil_socp.exceptions import FitWarning, InputError, warn_caller
from mil_socp.models.losses import Loss
from mil_socp.support.types import Array
from mil_socp.tuning.folds import Folds

# The name under which a search reports gamma, as a multiple of the default bandwidth.
GAMMA_FACTOR = "gamma_factor"
GAMMA_FACTORS = (1.0, 0.25, 4.0, 0.0625, 16.0)
# These grids are extended past an edge, this many times at most, by two values.
_PENALTIES, _MOST_EXTENSIONS = ("lam", "C", "l1"), 6
# Scores that differ by less than this share tie.
_TIE = 1e-3
# A column with less than this share of the total variance varies by rounding alone.
_NARROWEST = 1e-24


class Trial:
    """A setting, its scores of shape (len(folds.held), n_problems), and how `folds` judge them.

    Where the fit or the scorer failed, `error` is the cause, and `scores` and `loss` are NaN.
    """

    def __init__(
        self, folds: Folds, params: dict[str, Any], held_out: Array | Exception, fit: Any = None
    ) -> None:
        self.params, self.fit, self.error = params, fit, None
        try:
            if isinstance(held_out, Exception):
                raise held_out
            self.held_out = np.asarray_chkfinite(held_out)
            self.scores, self.loss = folds.scores(held_out), folds.loss(held_out)
        except Exception as error:
            width = len(folds.targets.values) if folds.targets.classes is None else 1
            self.scores, self.loss = np.full((len(folds.splits), width), np.nan), np.nan
            self.error = error


def lam_grid(targets: Targets, loss: Loss, variances: Array) -> list[float]:
    """Return falling values for ``lam="auto"``, on columns with these variances."""
    unit, powers = targets.weights.sum() * (np.sum(variances) or 1.0), np.arange(-2, 13)
    if not loss.regression or targets.events is not None:
        powers = np.arange(10)
    elif np.isfinite(loss.steepest):
        # Such a loss grows with y, and the ridge with its square.
        unit /= targets.values.std(axis=1).mean()
    return [float(f"{unit / 4.0**k:.3g}") for k in np.union1d(powers, narrow_powers(variances, 4))]


def l1_grid(targets: Targets, loss: Loss, variances: Array) -> list[float]:
    """Return falling values for ``l1="auto"``, from about where every weight is zero."""
    unit = targets.weights.sum() * np.sqrt(np.max(variances) or 1.0)
    if loss.regression and targets.events is None and not np.isfinite(loss.steepest):
        unit *= targets.values.std(axis=1).mean()
    powers = np.union1d(np.arange(10), narrow_powers(variances, 4)) + 1
    return [float(f"{unit / 2.0**k:.3g}") for k in powers]


def narrow_powers(variances: Array, base: float) -> Array:
    """Return each k at which a penalty that was divided by base**k frees one of these columns."""
    shares = np.atleast_1d(variances) / (np.sum(variances) or 1.0)
    powers = np.round(-np.log(shares[shares > _NARROWEST]) / np.log(base))
    return np.unique(np.add.outer(np.unique(powers), np.arange(3)))


def try_grid(
    folds: Folds,
    grids: Mapping[str, Sequence[float]],
    held_out: Callable[[list[dict[str, float]]], Array],
    fixed: Mapping[str, float] | None = None,
) -> list[Trial]:
    """Try every combination of the `grids`, and note the `fixed` settings beside each.

    `held_out` gives candidates' scores, of shape (n_candidates, len(folds.held), n_problems). A
    grid of λ, C or `l1` is extended for as long as the best score lies on its edge.
    """
    grids, trials, new = dict(grids), list[Trial](), grids
    for _ in range(_MOST_EXTENSIONS + 1):
        rows = [dict(zip(new, map(float, row), strict=True)) for row in product(*new.values())]
        trials += map(
            partial(Trial, folds), ({**(fixed or {}), **row} for row in rows), held_out(rows)
        )
        if not (edges := [edge for edge in _edges(folds, trials) if edge[0] in _PENALTIES]):
            break
        name, factor, edge = edges[0]
        falls = bool(grids[name][0] > grids[name][-1])
        beyond = sorted((float(f"{edge * factor**k:.3g}") for k in (1, 2)), reverse=falls)
        new, grids[name] = grids | {name: beyond}, sorted([*grids[name], *beyond], reverse=falls)
    return trials


def choose(
    folds: Folds, trials: Sequence[Trial], table: Mapping[str, Any]
) -> tuple[dict[str, Any], float, Array]:
    """Return the best settings in `table`, with their mean score and their held-out scores.

    Several numeric targets share gamma, and get an array of each other setting. It warns if a
    wider grid might have held a better one.
    """
    for name, factor, edge in _edges(folds, trials):
        setting, unit = ("gamma", " times the default") if name == GAMMA_FACTOR else (name, "")
        text = (
            f"`{setting}='auto'` chose {edge:.3g}{unit}, the last value that it tried. A "
            f"{'larger' if factor > 1 else 'smaller'} `{setting}` may be better."
        )
        warn_caller(text, FitWarning)
    params = dict((best := trials[top := table["rank_test_score"].argmin()]).params)
    if "mean_test_score_by_target" not in table:
        return params, float(table["mean_test_score"][top]), best.held_out
    scores = np.nan_to_num(table["mean_test_score_by_target"], nan=-np.inf)
    factors = table.get(f"param_{GAMMA_FACTOR}", np.ones(len(scores)))
    shared = max(dict.fromkeys(factors), key=lambda one: scores[factors == one].max(axis=0).mean())
    rows = np.where((factors == shared)[:, None], scores, -np.inf).argmax(axis=0)
    params = {key: shared if key == GAMMA_FACTOR else table[f"param_{key}"][rows] for key in params}
    held_out = np.array([trials[row].held_out[:, k] for k, row in enumerate(rows)]).T
    return params, float(scores[rows, np.arange(len(rows))].mean()), held_out


def _edges(folds: Folds, trials: Sequence[Trial]) -> Iterator[tuple[str, float, float]]:
    """Yield each setting whose last value beats the rest, a step beyond it, and that value."""
    merits = np.array([[[-one.loss]] if folds.ranks_by_loss else one.scores for one in trials])
    merits = np.ma.masked_invalid(merits).mean(axis=1).filled(-1e300)
    # The grid of `norm` spans its whole range.
    for name in (name for name in trials[0].params if name != "norm"):
        values = np.array([trial.params[name] for trial in trials])
        for factor, edge in ((0.25, values.min()), (4.0, values.max())):
            rest = merits[values != edge].max(axis=0, initial=-1e300)
            if np.any(merits[values == edge] > rest + _TIE * np.abs(rest)):
                yield name, factor, edge


def tabulate(folds: Folds, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return a row for each trial. The held-out loss ranks equal scores, or all if `folds` say so.

    Several numeric targets are averaged, and also kept apart in ``mean_test_score_by_target``.
    """
    _report_failures(trials)
    by_target, losses = np.array([one.scores for one in trials]), [one.loss for one in trials]
    table, params = by_target.mean(axis=2), [trial.params for trial in trials]
    # A score may be undefined on a split, as the AUC is on one class. That split is left out.
    defined = ~np.isnan(table).all(axis=0)
    if not defined.any() or np.isnan(means := table[:, defined].mean(axis=1)).all():
        raise InputError("No setting has a defined score. Use fewer folds, or another `scoring`.")
    keys = (losses, np.isnan(means) if folds.ranks_by_loss else -means.round(12))
    each = {"mean_test_score_by_target": list(by_target[:, defined].mean(axis=1))}
    return {
        "params": params,
        **{f"param_{key}": np.array([entry[key] for entry in params]) for key in params[0]},
        **{f"split{k}_test_score": column for k, column in enumerate(table.T)},
        "mean_test_score": means,
        "std_test_score": table[:, defined].std(axis=1),
        "mean_test_loss": np.array(losses),
        "rank_test_score": np.argsort(np.lexsort(keys)) + 1,
        "error": [
            f"{type(one.error).__name__}: {one.error}" if one.error else "" for one in trials
        ],
        **(each if by_target.shape[2] > 1 else {}),
    }


def _report_failures(trials: Sequence[Trial]) -> None:
    if not (failed := [trial for trial in trials if trial.error]):
        return
    first = f"The first is {failed[0].params}: {(cause := failed[0].error)!r}"
    if len(failed) < len(trials):
        count = f"{len(failed)} of {len(trials)} settings failed and were skipped"
        warn_caller(f"{count}; see cv_results_['error']. {first}", FitFailedWarning)
    elif isinstance(cause, InputError):
        raise cause
    else:
        raise InputError(f"Every setting of the search failed. {first}") from cause
