"""Views that some samples lack, which are written as NaN throughout."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import takes_series
from mil_socp.kernels.kernel import ColumnKernels, Kernel
from mil_socp.support.types import Array, Indices, Mask, Matrix


def entries_where(table: Matrix, test: Callable[[Array], Mask]) -> tuple[Indices, ...]:
    """Return the rows and columns of the entries that pass a test, which zero must fail."""
    if not sparse.issparse(table):
        passed = test(table)
        return np.nonzero(passed if passed.any() else passed[:0])
    found = np.flatnonzero(test(table.data))
    return np.searchsorted(table.indptr, found, side="right") - 1, table.indices[found]


def all_nan(view: Matrix) -> Mask:
    """Tell for each sample whether its view is NaN throughout."""
    view = view.reshape((view.shape[0], -1))
    return np.bincount(entries_where(view, np.isnan)[0], minlength=view.shape[0]) == view.shape[1]


def find_missing(
    table: Matrix, kernels: Sequence[Kernel], samples: Sequence[Any], *, allowed: bool
) -> dict[int, Mask]:
    """Return, by a kernel's position, the samples that lack its view. Refuse any other NaN.

    `samples` holds their names. The NaN that pads a time series is no gap.
    """
    if not (odd := entries_where(table, lambda x: ~np.isfinite(x)))[0].size:
        return {}
    missing, count = {}, table.shape[0]
    for m in odd[1][:1] if isinstance(kernels, ColumnKernels) else range(len(kernels)):
        kernel = kernels[m]
        view = kernel.view(table).reshape((count, -1))
        absent = all_nan(view) & allowed
        gaps = entries_where(view, np.isnan)[0]
        partial = gaps[~absent[gaps] & (not takes_series(kernel.function))]
        for sample in [*partial, *entries_where(view, np.isinf)[0]][:1]:
            raise InputError(
                f"The kernel {kernel.name!r} reads NaN or infinity in sample {samples[sample]!r}. "
                "Fill the gaps first, with scikit-learn's SimpleImputer or KNNImputer. A view "
                "counts as missing only if it is NaN throughout, and is one of the `views`."
            )
        if absent.any():
            missing[m] = absent
    if len(missing) == len(kernels):
        for sample in np.flatnonzero(np.all(list(missing.values()), axis=0))[:1]:
            raise InputError(
                f"The sample {samples[sample]!r} has no view at all: no table has numbers "
                "for it. Leave it out, of y too."
            )
    return missing


def column_means(table: Matrix, weights: Array) -> Array:
    """Return each column's weighted mean over the samples that have it."""
    rows, columns = entries_where(table, np.isnan)
    totals = weights.sum() - np.bincount(columns, weights[rows], table.shape[1])
    sums = weights @ with_means(table, np.zeros(table.shape[1]))
    return np.divide(sums, totals, out=np.zeros(len(sums)), where=totals > 0)


def with_means(table: Matrix, means: Array) -> Matrix:
    """Return a copy of `table` with each NaN replaced by its column's entry of `means`."""
    if not sparse.issparse(table):
        return np.where(np.isnan(table), means, table)
    filled = table.copy()
    filled.data = np.where(np.isnan(table.data), means[table.indices], table.data)
    return filled
