"""Precomputed kernels: an array of shape (n, n_train, n_kernels), or a list or dict of matrices."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from mil_socp.exceptions import InputError
from mil_socp.kernels.kernel import read_names
from mil_socp.support.types import Array


def read_grams(X: Any, names: Iterable[Any] | None) -> dict[Any, Array]:
    """Return the matrices by name, without copying them. They must all be of one shape."""
    matrices = _matrices(X)
    names = list(X) if names is None and _is_dict(X) else names
    named = dict(zip(read_names(names, len(matrices)), matrices, strict=True))
    for name, matrix in named.items():
        if matrix.shape != matrices[0].shape:
            raise InputError(
                f"The kernels differ in size: {name!r} has shape {matrix.shape}, "
                f"and {next(iter(named))!r} has shape {matrices[0].shape}."
            )
    return named


def prediction_kernels(X: Any, names: Sequence[Any], n_train: int) -> list[Array]:
    """Return each kernel between new samples and the training samples, checked."""
    for missing in [name for name in names if name not in X][:1] if _is_dict(X) else ():
        raise InputError(f"The test kernel {missing!r} is missing.")
    matrices = _matrices([np.asarray(X[name]) for name in names] if _is_dict(X) else X)
    if len(matrices) != len(names):
        raise InputError(
            f"There are {len(matrices)} test kernels, but the model was fitted on {len(names)}, "
            f"from {names[0]!r} on. Give an array of shape (n_test, {n_train}, {len(names)})."
        )
    for name, matrix in read_grams(matrices, names).items():
        if matrix.ndim != 2 or matrix.shape[1] != n_train:
            turned = " It looks transposed." if matrix.shape[:1] == (n_train,) else ""
            raise InputError(
                f"The test kernel {name!r} has shape {matrix.shape}, but needs one row for each "
                f"new sample and one column for each of the {n_train} training samples.{turned}"
            )
        if not np.isfinite(matrix).all():
            raise InputError(f"The test kernel {name!r} contains NaN or infinity.")
    return matrices


def _matrices(X: Any) -> list[Array]:
    """Split an array along its last axis. Nested lists of numbers count as one array."""
    if _is_dict(X):
        return [np.asarray(matrix) for matrix in X.values()]
    if isinstance(X, list | tuple) and all(getattr(each, "ndim", 0) == 2 for each in X):
        return [check_array(matrix, ensure_all_finite=False, input_name="X") for matrix in X]
    stacked = np.atleast_3d(check_array(X, allow_nd=True, ensure_all_finite=False, input_name="X"))
    return list(np.moveaxis(stacked, -1, 0))


def _is_dict(X: Any) -> bool:
    return isinstance(X, Mapping) and not sparse.issparse(X)
