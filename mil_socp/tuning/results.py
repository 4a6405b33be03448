"""Score and rank the settings of a search, in the layout of scikit-learn's `cv_results_`."""

import warnings
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from mil_socp.exceptions import InputError
from mil_socp.support.types import Array, Indices
from mil_socp.tuning.search import Paths, Search


def tabulate(
    search: Search,
    found: Mapping[str, Paths | Exception],
    lams: Array,
    judge: Callable[[Array, Indices], float],
) -> dict[str, Any]:
    """Return one row for each representation, λ and κ, in that order."""
    params, scores, losses, errors = [], [], [], []
    for name, (i, lam), (j, kappa) in product(found, enumerate(lams), enumerate(search.kappas)):
        params.append({"representation": name, "lam": float(f"{lam:.12g}"), "kappa": float(kappa)})
        row, loss, error = _judge_setting(search, found[name], (i, j), judge)
        scores.append(row)
        losses.append(loss)
        errors.append(error)
    _report_failures(found, params, errors)
    table = np.array(scores)
    # A score may be undefined on a split, as the AUC is on one class. That split is left out.
    defined = table[:, ~np.isnan(table).all(axis=0)]
    if not defined.size:
        raise InputError(
            "The score is undefined on every split. Use fewer folds, or another score."
        )
    means = defined.mean(axis=1)
    return {
        "params": params,
        **{f"param_{key}": np.array([entry[key] for entry in params]) for key in params[0]},
        **{f"split{k}_test_score": column for k, column in enumerate(table.T)},
        "mean_test_score": means,
        "std_test_score": defined.std(axis=1),
        "mean_test_loss": np.array(losses),
        "rank_test_score": np.argsort(np.lexsort((losses, -means.round(12)))) + 1,
        "error": errors,
    }


def _judge_setting(
    search: Search,
    paths: Paths | Exception,
    setting: tuple[int, int],
    judge: Callable[[Array, Indices], float],
) -> tuple[list[float], float, str]:
    """Return the score on each split, the mean held-out hinge, and the cause of any failure."""
    failure = [np.nan] * len(search.splits), np.nan
    if isinstance(paths, Exception):
        return *failure, f"{type(paths).__name__}: {paths}"
    held_out = [scores[setting] for scores in paths.held_out]
    if not all(np.isfinite(part).all() for part in [paths.planes[setting], *held_out]):
        return *failure, "The fit overflowed."
    tests = [test for _, test in search.splits]
    which = np.concatenate(tests)
    hinges = np.maximum(1 - search.targets.signs.T[which] * np.concatenate(held_out), 0)
    loss = float(np.average(hinges.mean(axis=1), weights=search.targets.weights[which]))
    try:
        return [judge(*pair) for pair in zip(held_out, tests, strict=True)], loss, ""
    except Exception as error:
        return *failure, f"Scoring failed with {type(error).__name__}: {error}"


def _report_failures(
    found: Mapping[str, Paths | Exception], params: list[dict[str, Any]], errors: list[str]
) -> None:
    failed = [index for index, error in enumerate(errors) if error]
    if not failed:
        return
    first = f"The first is {params[failed[0]]}: {errors[failed[0]]}"
    if len(failed) == len(errors):
        cause = next((entry for entry in found.values() if isinstance(entry, Exception)), None)
        if isinstance(cause, InputError):
            raise cause
        raise InputError(f"Every setting of the search failed. {first}") from cause
    warnings.warn(
        f"{len(failed)} of {len(errors)} settings failed and were skipped; "
        f"see cv_results_['error']. {first}",
        FitFailedWarning,
        stacklevel=4,
    )
