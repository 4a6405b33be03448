"""The one container of bags, and the checks that every accepted form of them passes."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mil_socp.data.blocks import BlockRows
from mil_socp.data.segments import (
    offsets_of,
    owners_of,
    ranges,
    scale_rows,
    stack_rows,
    summing_matrix,
)
from mil_socp.exceptions import InputError
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices, Matrix

# Smaller bags are stacked into batches of this many numbers; larger ones are read where they lie.
_LEAST_BATCH = 2**14
_MOST_BATCH = 2**20
# Dense bags of this many numbers in all are worth leaving uncopied.
_LARGE = 2**21
# A list of 2-D arrays, sparse matrices or DataFrames; a 3-D array; `Bags`; or a `BagData`.
BagsLike: TypeAlias = Any
_Names = tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class Bags:
    """One matrix for each bag, stacked: its instances, or the factor A_i of its ellipsoid.

    It iterates and indexes like a list of them. A factor may have no rows.

    Attributes
    ----------
    rows : ndarray or csr_array of shape (n_rows, n_features)
        Finite, in float64. Large bags that were read `in_place` are `BlockRows`.
    offsets : ndarray of shape (n_bags + 1,)
        Bag i has ``rows[offsets[i]:offsets[i + 1]]``.
    feature_names : tuple of str or None
        The column names, where the bags were DataFrames or a `BagData`.
    """

    rows: Matrix
    offsets: Indices
    feature_names: tuple[str, ...] | None = None

    @classmethod
    def empty(cls, like: Matrix) -> "Bags":
        """Return a matrix of no rows for each row of `like`."""
        return cls(like[:0], np.zeros(like.shape[0] + 1, dtype=np.intp))

    @property
    def instances(self) -> Matrix:
        """The rows."""
        return self.rows

    @cached_property
    def sizes(self) -> Indices:
        """The number of rows of each bag."""
        return self.offsets[1:] - self.offsets[:-1]

    heights = property(lambda self: self.sizes)

    @cached_property
    def owners(self) -> Indices:
        """The bag of each row."""
        return owners_of(self.offsets)

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return int(self.rows.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Matrix:
        index = range(len(self))[index]
        return self.rows[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[Matrix]:
        return iter(self.split(self.rows))

    def split(self, rows: Matrix) -> list[Matrix]:
        """Cut anything with one entry a row into one piece a bag."""
        return [rows[start:stop] for start, stop in pairwise(self.offsets)]

    def row_indices(self, which: Indices) -> Indices:
        """Return the rows of the bags at these positions."""
        return ranges(self.offsets[which], self.sizes[which])

    def take(self, which: Indices) -> "Bags":
        """Return the bags at these positions."""
        if isinstance(self.rows, BlockRows) and len(which):
            rows = BlockRows.of([self[at] for at in which])
        else:
            rows = self.rows[self.row_indices(which)]
        return Bags(rows, offsets_of(self.sizes[which]), self.feature_names)

    def scaled(self, scales: Array) -> "Bags":
        """Multiply each bag by its own number."""
        return Bags(scale_rows(self.rows, scales[self.owners]), self.offsets)

    def norms(self, images: Array) -> Array:
        """Return ‖A_i w‖ for each bag, given ``images = rows @ w``."""
        return np.sqrt(np.bincount(self.owners, images * images, len(self)))

    def directions(self, images: Array, norms: Array) -> Array:
        """Return the stacked A_i w / ‖A_i w‖, with zeros where the norm is zero."""
        return images / np.where(norms > 0, norms, 1.0).repeat(self.sizes)

    def combine(self, coefficients: Array) -> Matrix:
        """Return A_iᵀ u_i in row i, for stacked coefficients u."""
        # A shallow copy is ten times quicker than a new sparse matrix, and safe between threads.
        summing = copy.copy(self._summing)
        summing.data = coefficients
        return summing @ self.rows

    @cached_property
    def _summing(self) -> Matrix:
        return summing_matrix(self.offsets, np.zeros(len(self.owners)))


def is_flat(X: BagsLike) -> bool:
    """Tell whether `X` is one table of numbers, rather than a collection of bags."""
    if sparse.issparse(X):
        return bool(X.ndim < 3)
    if isinstance(X, Bags | Mapping | Iterator) or hasattr(X, "bags"):
        return False
    if not isinstance(X, list | tuple):
        X = np.asarray(X)
        if X.dtype != object or X.ndim != 1:
            return bool(X.ndim < 3)
    return len(X) > 0 and not any(_is_nested(item) for item in X)


def as_bags(X: BagsLike, *, first_index: int = 0, in_place: bool = False) -> Bags:
    """Check bags and stack a copy of them.

    Parameters
    ----------
    X : list of (n_i, d) arrays, sparse matrices or DataFrames, a 3-D array, or BagData
        Fully masked rows of a masked array are padding, and are dropped.
    first_index : int
        The number that error messages give to the first bag.
    in_place : bool
        Leave large dense bags where they lie, and single precision as it is.
    """
    if isinstance(stacked := getattr(X, "bags", X), Bags):
        return stacked
    matrices, names = _matrices_of(X, first_index)
    size = sum(matrix.size for matrix in matrices)
    if in_place and all(map(_is_float_array, matrices)) and _worth_leaving(matrices, size):
        offsets = offsets_of([len(matrix) for matrix in matrices])
        for index, matrix in enumerate(matrices, first_index):
            _check_finite(Bags(matrix, np.array([0, len(matrix)]), names), index)
        return Bags(BlockRows.of(matrices), offsets, names)
    require_memory(
        8 * size,
        "Stacking the bags",
        "Build the ellipsoids with Ellipsoids.from_stream, which keeps only their factors.",
    )
    return _stacked(stack_rows(matrices), matrices, names, first_index)


def bag_batches(X: BagsLike) -> Iterator[Bags]:
    """Check bags as `as_bags` does, and yield a few at a time, with no copy of the whole."""
    if isinstance(stacked := getattr(X, "bags", X), Bags):
        yield from batches_of(stacked)
        return
    matrices, names = _matrices_of(X, 0)
    first = size = 0
    for end, matrix in enumerate(matrices, 1):
        size += matrix.size
        if size >= _LEAST_BATCH or end == len(matrices):
            some = matrices[first:end]
            alone = len(some) == 1 and isinstance(matrix, np.ndarray)
            yield _stacked(matrix if alone else stack_rows(some), some, names, first)
            first, size = end, 0


def batches_of(bags: Bags, most_rows: int = _MOST_BATCH) -> Iterator[Bags]:
    """Cut stacked bags into runs of whole bags, in double precision."""
    height = max(_MOST_BATCH * bags.rows.shape[0] // max(bags.rows.size, 1), 1)
    firsts = np.unique(bags.offsets[:-1] // min(height, most_rows), return_index=True)[1]
    for first, end in pairwise([*firsts, len(bags)]):
        offsets = bags.offsets[first : end + 1]
        rows = bags.rows[offsets[0] : offsets[-1]].astype(float, copy=False)
        yield Bags(rows, offsets - offsets[0], bags.feature_names)


def _stacked(rows: Matrix, parts: list[Matrix], names: _Names, first_index: int) -> Bags:
    offsets = np.array([0, *accumulate(part.shape[0] for part in parts)], dtype=np.intp)
    bags = Bags(rows.astype(float, copy=False), offsets, names)
    _check_finite(bags, first_index)
    return bags


def _matrices_of(X: BagsLike, first_index: int) -> tuple[list[Matrix], _Names]:
    """Return each bag as a matrix of the one width, uncopied, and the columns' names."""
    own_names = getattr(X, "feature_names", None) if hasattr(X, "bags") else None
    X = getattr(X, "bags", X)
    if isinstance(X, Mapping):
        raise InputError("Bags must be a list, not a dict. Pass list(bags.values()).")
    if isinstance(X, Iterator):
        X = list(X)
    if is_flat(X):
        raise InputError(
            "Expected a list of 2-D bags or a 3-D array, but got one table. For a single bag pass "
            "[X]; for a long table use make_bags(X, bag_ids, y)."
        )
    items = list(X)
    if not items:
        raise InputError("There are no bags.")
    names = (
        tuple(own_names) if own_names else next((n for n in map(column_names, items) if n), None)
    )
    matrices = [_as_matrix(bag, index, names) for index, bag in enumerate(items, first_index)]
    width = matrices[0].shape[1]
    for index, matrix in enumerate(matrices, first_index):
        if matrix.shape[1] != width:
            raise InputError(
                f"Bag {index} has {matrix.shape[1]} features, but bag {first_index} has {width}."
            )
    return matrices, names


def column_names(table: object) -> tuple[str, ...] | None:
    """Return a DataFrame's column names, where all of them are strings."""
    columns = tuple(getattr(table, "columns", ()))
    return columns if columns and all(isinstance(name, str) for name in columns) else None


def _worth_leaving(matrices: list[Matrix], size: int) -> bool:
    """Tell whether to leave bags in place. Small ones in double precision are quicker stacked."""
    small = matrices[0].itemsize == 8 and size < _LEAST_BATCH * len(matrices)
    return size >= _LARGE * (16 if small else 1)


def _is_float_array(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray) and matrix.dtype.kind == "f"


def _is_nested(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return len(item) > 0 and np.ndim(item[0]) > 0
    return bool(getattr(item, "ndim", 0) > 1)


def _as_matrix(bag: Matrix, index: int, names: tuple[str, ...] | None) -> Matrix:
    if type(bag) is np.ndarray and bag.ndim == 2 and bag.size and bag.dtype.kind == "f":
        return bag
    own_names = column_names(bag)
    if names and own_names and own_names != names:
        if odd := sorted(set(names) ^ set(own_names)):
            raise InputError(f"Bag {index} and the first named bag differ in the columns {odd}.")
        bag = bag[list(names)]
    matrix = bag if sparse.issparse(bag) else _as_numbers(without_padding(bag, index), index)
    if matrix.ndim > 0 and matrix.shape[0] == 0:
        raise InputError(f"Bag {index} is empty: it has no instances.")
    if matrix.ndim == 3 and matrix.shape[0] == 1:
        raise InputError(
            f"Bag {index} has shape {matrix.shape}, but a bag is (instances, features). If the "
            "first axis is a data loader's batch of one, drop it: [bag[0] for bag in X]. Only if "
            "each bag is a single time series, use `kernel='gak'`."
        )
    if matrix.ndim != 2:
        raise InputError(
            f"Bag {index} has shape {matrix.shape}, but a bag is (instances, features). "
            "Write a bag of one instance as [x]; bags of time series need `kernel='gak'`."
        )
    if matrix.shape[1] == 0:
        raise InputError(f"Bag {index} has no features.")
    if matrix.dtype.kind == "c":
        raise InputError(f"Bag {index} holds complex numbers.")
    return matrix


def _as_numbers(bag: Matrix, index: int) -> Matrix:
    try:
        matrix = np.asarray(bag)
        return matrix if matrix.dtype.kind in "biufc" else matrix.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Bag {index} is not a table of numbers: {error}") from None


def without_padding(bag: Matrix, index: int) -> Matrix:
    """Drop the fully masked rows of a masked array. Any other bag is returned as it is."""
    if not np.ma.isMaskedArray(bag) or bag.ndim != 2:
        return bag
    mask = np.ma.getmaskarray(bag)
    padding = mask.all(axis=1)
    if (partial := np.flatnonzero(mask.any(axis=1) & ~padding)).size:
        raise InputError(
            f"Bag {index}, instance {partial[0]} is partly masked. Only whole rows count as "
            "padding; impute missing values first."
        )
    return bag.data[~padding]


def _check_finite(bags: Bags, first_index: int) -> None:
    instances = bags.rows
    numbers = instances if isinstance(instances, np.ndarray) else instances.data
    # One pass with no temporary. Only huge numbers can make it overflow, and they pass below.
    if math.isfinite(np.vdot(numbers, numbers)):
        return
    finite = np.isfinite(numbers)
    if finite.all():
        return
    if sparse.issparse(instances):
        entry = np.argmin(finite)
        row = np.searchsorted(instances.indptr, entry, side="right") - 1
        column, padded = instances.indices[entry], False
    else:
        row, column = np.unravel_index(np.argmin(finite), finite.shape)
        padded = bags.n_features > 1 and bool(np.isnan(instances[row]).all())
    bag = np.searchsorted(bags.offsets, row, side="right") - 1
    place = f"Bag {bag + first_index}, instance {row - bags.offsets[bag]}"
    if padded:
        raise InputError(
            f"{place} is all NaN. If such rows are padding, strip them with "
            "[bag[~np.isnan(bag).all(axis=1)] for bag in X], or pass np.ma.masked_invalid(X)."
        )
    cause = "NaN" if np.isnan(instances[row, column]) else "infinity"
    feature = repr(bags.feature_names[column]) if bags.feature_names else column
    raise InputError(f"{place} holds {cause} in feature {feature}.")
