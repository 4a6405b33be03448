"""The location and spread of each feature, which descent and restarts use as their units."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mil_socp.data.segments import column_squares
from mil_socp.models.scores import Score
from mil_socp.support.types import Array, Matrix

# Centring a constant column leaves rounding of about this size, relative to the constant.
_ROUNDING = 1e-12
# One value this many times its column's usual spread makes the variance a useless unit.
_HUGE = 1e3
_MOST_SUSPECTS = 100


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """Each column's mean and variance, of shape (n_features,). A constant has variance zero."""

    means: Array
    variances: Array


def column_moments(score: Score) -> ColumnMoments:
    """Measure the columns over the bags, counting the spread within them too."""
    centres, count = score.centres, len(score)
    means = np.full(count, 1 / count) @ centres
    if sparse.issparse(centres):
        between = np.maximum(column_squares(centres) - count * means**2, 0)
    else:
        between = column_squares(centres - means)
    variances = (between + score.variances_within()) / count
    return ColumnMoments(means, np.where(variances > (_ROUNDING * means) ** 2, variances, 0.0))


def huge_value(centres: Matrix, floor: float) -> tuple[int, int] | None:
    """Return the bag and the column of a mean that dwarfs the column's others, if there is one.

    A column whose usual spread is below `floor` could not matter, and is passed over.
    """
    columns = np.arange(centres.shape[1])
    if sparse.issparse(centres):
        largest = np.argsort(np.abs(centres.data))[-_MOST_SUSPECTS:]
        columns = np.unique(centres.indices[largest])
        centres = centres[:, columns].toarray()
    if not columns.size:
        return None
    deviations = np.abs(centres - np.median(centres, axis=0))
    usual = np.quantile(deviations, 0.9, axis=0, method="lower")
    # A standardised column with one rare value has a small spread too, but is not out of scale.
    typical = np.clip(np.quantile(usual, 0.9), usual, 100 * usual)
    for column in np.flatnonzero((usual > floor) & (deviations.max(axis=0) > _HUGE * typical)):
        return int(deviations[:, column].argmax()), int(columns[column])
    return None
