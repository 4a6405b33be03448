"""The Global Alignment kernel between time series (Cuturi 2011)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mil_socp.data.series import as_series
from mil_socp.exceptions import InputError
from mil_socp.kernels.bandwidth import median_squared_distance, weighted_median
from mil_socp.support.checks import check_number
from mil_socp.support.extras import import_extra
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array

# Aligning a pair holds about this many tables of one length by the other.
_TABLES = 4


@dataclass(frozen=True)
class GlobalAlignment:
    """The sum over all alignments of two series, normalised so that k(x, x) = 1.

    An alignment weighs the product, over its pairs of steps, of g / (2 − g) with
    g = exp(−gamma ‖x_s − x′_t‖²). It needs tslearn, whose σ is 1 / sqrt(2 gamma).

    Parameters
    ----------
    gamma : float
    """

    gamma: float
    takes_series: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma)

    @classmethod
    def for_series(
        cls, samples: Any, *, gamma: float | None = None, weights: Array | None = None
    ) -> "GlobalAlignment":
        """Use `gamma`, or else σ = the median distance between steps × sqrt(the median length)."""
        if gamma is not None:
            return cls(gamma)
        series = as_series(samples)
        weights = np.ones(len(series)) if weights is None else weights
        present = ~np.isnan(series[:, :, 0])
        lengths = present.sum(axis=1)
        distance = median_squared_distance(series[present], np.repeat(weights, lengths))
        return cls(1 / (2 * weighted_median(lengths, weights) * distance))

    def __call__(self, left: Any, right: Any) -> Array:
        """Return the (n_left, n_right) kernel matrix.

        Parameters
        ----------
        left, right : list of (length,) or (length, channels) arrays
            Or one (n, length[, channels]) array, in which short series end in NaN.
        """
        metrics = import_extra("tslearn.metrics", extra="series", purpose="The alignment kernel")
        rows, columns = as_series(left), as_series(right)
        if rows.shape[2] != columns.shape[2]:
            raise InputError(
                f"Series with {rows.shape[2]} and {columns.shape[2]} channels cannot be aligned."
            )
        longest = max(rows.shape[1], columns.shape[1])
        require_memory(
            8.0 * _TABLES * longest**2, f"Aligning series of {longest} steps", "Downsample them."
        )
        # Given one collection, tslearn computes one triangle.
        other = None if np.array_equal(rows, columns, equal_nan=True) else columns
        return np.asarray(metrics.cdist_gak(rows, other, sigma=(2 * self.gamma) ** -0.5))
