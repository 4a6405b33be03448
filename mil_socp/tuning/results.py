"""Score and rank the settings of a search, in the layout of scikit-learn's `cv_results_`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from mil_socp.exceptions import InputError
from mil_socp.support.types import Array
from mil_socp.support.warning import warn_caller
from mil_socp.tuning.folds import Folds


@dataclass(frozen=True, eq=False)
class Trial:
    """One setting, and its scores of shape (len(folds.held), n_problems) or what stopped it."""

    params: dict[str, Any]
    held_out: Array | Exception
    fit: Any = None


def tabulate(folds: Folds, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return one row for each trial. Equal scores are ranked by the held-out loss.

    Several numeric targets are averaged, and also kept apart in ``mean_test_score_by_target``.
    """
    scores, losses, errors = zip(*(_judge(folds, trial.held_out) for trial in trials), strict=True)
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


def _judge(folds: Folds, held_out: Array | Exception) -> tuple[Array, float, str]:
    """Return the score on each split, the mean held-out loss, and the cause of any failure."""
    width = len(folds.targets.values) if folds.targets.classes is None else 1
    failure = np.full((len(folds.splits), width), np.nan), np.nan
    if isinstance(held_out, Exception):
        return *failure, f"{type(held_out).__name__}: {held_out}"
    if not np.isfinite(held_out).all():
        return *failure, "The fit failed or overflowed."
    try:
        return folds.scores(held_out), float(folds.loss(held_out).mean()), ""
    except Exception as error:
        return *failure, f"Scoring failed with {type(error).__name__}: {error}"


def _report_failures(trials: Sequence[Trial], errors: Sequence[str]) -> None:
    failed = [index for index, error in enumerate(errors) if error]
    if not failed:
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
