"""Refuse columns whose coefficients, with no penalty, would not be determined."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.optimize import linprog

from mil_socp.exceptions import InputError
from mil_socp.models.parts import Datafit
from mil_socp.support.types import Array, Mask

# Means in single precision are right to about this share.
_RESOLUTION = 1e-6


def check_covariates(Z: Array, datafit: Datafit, names: Sequence[object]) -> None:
    """Refuse a column of `Z` that is constant or collinear, or a `Z` that alone gives y away."""
    counted = datafit.weights > 0
    Z, y = Z[counted], datafit.y[counted]
    for name, column in zip(names, Z.T, strict=True):
        if np.ptp(column) <= _RESOLUTION * np.abs(column).max():
            raise InputError(f"The covariate {name!r} is constant. Leave it out of `covariates`.")
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    for k, name in enumerate(names[1:], 1):
        mixture = np.linalg.lstsq(Z[:, :k], Z[:, k], rcond=None)[0]
        if np.abs(Z[:, k] - Z[:, :k] @ mixture).max() <= 10 * _RESOLUTION:
            others = list(compress(names, np.abs(mixture) > 10 * _RESOLUTION))
            raise InputError(
                f"The covariate {name!r} is collinear with {others}. Leave one out of "
                "`covariates`; of a category's indicator columns, give all but one."
            )
    if datafit.loss.kind == "cox":
        margins, strict = _risk_margins(Z, y[:, 0] > 0, y[:, 1])
        fault = "put every event above all who outlived it"
    elif not getattr(datafit.loss, "regression", True):
        # A hinge stops gaining unless all margins rise. A loss that never reaches zero does not.
        margins = y[:, None] * np.column_stack([Z, np.ones(len(y))])
        strict = np.full(len(y), datafit.loss.kind == "hinge")
        fault = "separate the classes" + (
            "" if strict.any() else ", wholly or at some of their values"
        )
    else:
        return
    if _can_rise(margins, strict):
        bias = range(len(names), margins.shape[1])
        alone = [one for k, one in enumerate(names) if _can_rise(margins[:, [k, *bias]], strict)]
        raise InputError(
            f"The `covariates` {alone or names} alone {fault}, so with no penalty their "
            "coefficients are not determined. Leave out any that repeats y, or pass it as an "
            "ordinary column."
        )


def _risk_margins(Z: Array, events: Mask, times: Array) -> tuple[Array, Mask]:
    """Return the differences of rows that put each event at the top of its risk set.

    Those from a row that was censored later must be strict, so a rare level with no event passes.
    """
    steps, firsts = np.unique(times[events], return_index=True)
    # One event stands for each time: above the rows up to the next, and level with its ties.
    tops, at_risk = np.flatnonzero(events)[firsts], np.flatnonzero(times >= steps[0])
    top_of = tops[np.searchsorted(steps, times, side="right") - 1]
    higher = np.concatenate([top_of[at_risk], np.flatnonzero(events), tops[:-1]])
    lower = np.concatenate([at_risk, top_of[events], tops[1:]])
    return Z[higher] - Z[lower], ~events[lower] & (times[lower] > times[higher])


def _can_rise(margins: Array, strict: Mask) -> bool:
    """Seek a direction along which no margin falls, and the `strict` ones, or else some, rise."""
    cost, reach = (0, 1 / _RESOLUTION) if strict.any() else (-1, 1)
    found = linprog(cost * margins.sum(axis=0), -margins, -1.0 * strict, bounds=(-reach, reach))
    return bool(found.success and (margins @ found.x).max() > 1e-4)
