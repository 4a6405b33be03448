"""The location and spread of each feature, which descent and restarts use as their units."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mil_socp.data.segments import column_squares
from mil_socp.models.scores import Score
from mil_socp.support.types import Array

# Centring a constant column leaves rounding of about this size, relative to the constant.
_ROUNDING = 1e-12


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
