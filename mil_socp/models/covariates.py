"""Refuse columns whose coefficients, with no penalty, would not be determined."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.optimize import linprog

from mil_socp.exceptions import InputError
from mil_socp.models.parts import Datafit
from mil_socp.support.types import Array

# Means in single precision are right to about this share.
_RESOLUTION = 1e-6


def check_covariates(Z: Array, datafit: Datafit, names: Sequence[object] | None = None) -> None:
    """Refuse a column of `Z` that is constant or collinear, or a `Z` that separates the classes."""
    counted, names = datafit.weights > 0, list(range(Z.shape[1]) if names is None else names)
    Z = Z[counted]
    for name, column in zip(names, Z.T, strict=True):
        if np.ptp(column) <= _RESOLUTION * np.abs(column).max():
            raise InputError(f"The covariate {name!r} is constant. Leave it out of `covariates`.")
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    for k, name in enumerate(names[1:], 1):
        mixture = np.linalg.lstsq(Z[:, :k], Z[:, k], rcond=None)[0]
        if np.abs(Z[:, k] - Z[:, :k] @ mixture).max() <= 10 * _RESOLUTION:
            others = [names[j] for j in np.flatnonzero(np.abs(mixture) > 10 * _RESOLUTION)]
            raise InputError(
                f"The covariate {name!r} is collinear with {others}. Leave one out of "
                "`covariates`; of a category's indicator columns, give all but one."
            )
    if not names or getattr(datafit.loss, "regression", True):
        return
    # Seek a direction along which no margin falls and some rise. A hinge soon stops gaining
    # unless all do, but a loss that never reaches zero does not.
    y, is_hinge = datafit.y[counted], datafit.loss.kind == "hinge"
    margins = y[:, None] * np.column_stack([Z, np.ones(len(y))])
    floor, cost = np.full(len(y), float(is_hinge)), -margins.sum(axis=0) * (not is_hinge)
    reach = 1 / _RESOLUTION if is_hinge else 1
    found = linprog(cost, -margins, -floor, bounds=(-reach, reach))
    if found.success and (margins @ found.x).max() > 1e-4:
        alone = (Z[y > 0].min(0) >= Z[y < 0].max(0)) | (Z[y < 0].min(0) >= Z[y > 0].max(0))
        raise InputError(
            f"The `covariates` {[*compress(names, alone)] or names} alone separate the classes"
            f"{'' if is_hinge else ', wholly or at some of their values'}, so with no penalty "
            "their coefficients are not determined. Leave out any that repeats the label, or pass "
            "it as an ordinary column."
        )
