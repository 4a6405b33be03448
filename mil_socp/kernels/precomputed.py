"""Precomputed kernels as X: an array of shape (n, n_train, n_kernels), a list or a dict."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from mil_socp.exceptions import InputError
from mil_socp.kernels.sources import read_grams
from mil_socp.support.types import Array


def training_grams(X: Any, names: Any) -> dict[Any, Any]:
    """Return the Gram matrices by name, without copying them."""
    return read_grams(X if _is_collection(X) else _as_array(X), names)


def prediction_kernels(X: Any, names: Sequence[Any], n_train: int) -> list[Array]:
    """Return each kernel between new samples and the training samples, checked."""
    if isinstance(X, Mapping) and _is_collection(X):
        for missing in [name for name in names if name not in X][:1]:
            raise InputError(f"The test kernel {missing!r} is missing.")
        matrices = [np.asarray(X[name]) for name in names]
    elif _is_collection(X):
        matrices = [np.asarray(matrix) for matrix in X]
    else:
        stacked = np.atleast_3d(_as_array(X))
        kernels_first = stacked.shape[::2] == (len(names), n_train) and len(names) != n_train
        matrices = list(stacked if kernels_first else np.moveaxis(stacked, -1, 0))
    if len(matrices) != len(names):
        raise InputError(
            f"There are {len(matrices)} test kernels, but the model was fitted on {len(names)}, "
            f"from {names[0]!r} on. Give an array of shape (n_test, {n_train}, {len(names)})."
        )
    for name, matrix in zip(names, matrices, strict=True):
        if matrix.ndim != 2 or matrix.shape[1] != n_train:
            turned = " It looks transposed." if matrix.shape[:1] == (n_train,) else ""
            raise InputError(
                f"The test kernel {name!r} has shape {matrix.shape}, but needs one row for each "
                f"new sample and one column for each of the {n_train} training samples.{turned}"
            )
        if len(matrix) != len(matrices[0]):
            raise InputError(
                f"The test kernels differ in size: {name!r} has {len(matrix)} rows, "
                f"and {names[0]!r} has {len(matrices[0])}."
            )
        if not np.isfinite(matrix).all():
            raise InputError(f"The test kernel {name!r} contains NaN or infinity.")
    return matrices


def _is_collection(X: Any) -> bool:
    """Tell a list of matrices from one array that is written as nested lists."""
    if isinstance(X, list | tuple):
        return not X or (getattr(X[0], "ndim", 0) == 2 and not sparse.issparse(X[0]))
    return isinstance(X, Mapping) and not sparse.issparse(X)


def _as_array(X: Any) -> Array:
    return check_array(X, allow_nd=True, ensure_all_finite=False, input_name="X")
