"""Views that some samples lack, which are written as NaN throughout."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import sparse

from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import takes_series
from mil_socp.kernels.kernel import ColumnKernels, Kernel
from mil_socp.support.types import Array, Mask, Matrix


def all_nan(view: Matrix) -> Mask:
    """Tell for each sample whether its view is NaN throughout."""
    view = view.reshape((view.shape[0], -1))
    return (view != view).sum(axis=1) == view.shape[1]


def find_missing(
    table: Matrix, kernels: Sequence[Kernel], samples: Sequence[Hashable], *, allowed: bool
) -> dict[int, Mask]:
    """Return, by a kernel's position, the samples that lack its view. Refuse any other NaN.

    `samples` holds their names. The NaN that pads a time series is no gap.
    """
    missing, odd = {}, np.flatnonzero(~np.isfinite(table.sum(axis=0)))
    if isinstance(kernels, ColumnKernels) and kernels.columns is not None:
        odd = kernels.columns.searchsorted(odd)
    for m in odd if isinstance(kernels, ColumnKernels) or not odd.size else range(len(kernels)):
        view = kernels[m].view(table).reshape((len(samples), -1))
        absent = all_nan(view) & allowed
        gaps = ~(np.isfinite(view.sum(axis=1)) | absent | takes_series(kernels[m].function))
        if gaps.any():
            raise InputError(
                f"The kernel {kernels[m].name!r} reads NaN or infinity in sample "
                f"{samples[gaps.argmax()]!r}. Fill the gaps first, with scikit-learn's "
                "SimpleImputer or KNNImputer. A view counts as missing only if it is NaN "
                "throughout, and is one of the `views`."
            )
        if absent.any():
            missing[m] = absent
    if len(missing) == len(kernels) and (empty := np.all(list(missing.values()), axis=0)).any():
        raise InputError(
            f"The sample {samples[empty.argmax()]!r} has no view at all: no table has numbers "
            "for it. Leave it out, of y too."
        )
    return missing


def column_means(table: Matrix, weights: Array) -> Array:
    """Return each column's weighted mean over the samples that have it."""
    totals = weights.sum() - weights @ (table != table)
    return weights @ with_means(table, np.zeros(len(totals))) / np.where(totals > 0, totals, 1)


def with_means(table: Matrix, means: Array) -> Matrix:
    """Return a copy of `table` with each NaN replaced by its column's entry of `means`."""
    if not sparse.issparse(table):
        return np.where(np.isnan(table), means, table)
    filled = table.copy()
    filled.data = np.where(np.isnan(table.data), means[table.indices], table.data)
    return filled
