"""The one container of bags, and the checks that every accepted form of them passes."""

import copy
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from mil_socp.data import segments
from mil_socp.data.segments import offsets_of, runs_of
from mil_socp.exceptions import InputError
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Matrix

Block = NDArray[np.floating]
# A product with fewer numbers than this costs less than the call that makes it.
_LEAST_BLOCK = 2**16
# Smaller bags are stacked into batches of this many numbers; larger ones are read where they lie.
_LEAST_BATCH = 2**14
_MOST_BATCH = 2**20
# Dense bags of this many numbers in all are worth leaving uncopied.
_LARGE = 2**21
# A list of 2-D arrays, sparse matrices or DataFrames; a 3-D array; `Bags`; or a `BagData`.
BagsLike: TypeAlias = Any
_Names = tuple[str, ...] | None


class BlockRows:
    """The rows of `blocks`, in turn. It multiplies and gives rows as their stack would.

    It has no length, so that NumPy and SciPy leave products with it to the methods below.
    """

    ndim = 2
    __array_ufunc__ = None

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.dtype = list(blocks), blocks[0].dtype
        self.starts = offsets_of([len(block) for block in blocks])
        self.shape = (int(self.starts[-1]), blocks[0].shape[1])
        self.size = self.shape[0] * self.shape[1]

    @classmethod
    def of(cls, bags: Sequence[Block]) -> "BlockRows":
        """Keep bags of floats uncopied, but for small ones that lie apart. No bag is split."""
        single = all(bag.dtype in (np.float16, np.float32) for bag in bags)
        runs = (_joined(bags[run]) for run in runs_of([bag.size for bag in bags], _LEAST_BLOCK))
        return cls([run.astype(np.float32 if single else float, copy=False) for run in runs])

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Block:
        """Stack the blocks in one new array."""
        return np.concatenate(self.blocks, dtype=dtype)

    def __getitem__(self, rows: slice | Indices) -> Block:
        """Return a run of rows as they are, or those at any positions in double precision."""
        if isinstance(rows, slice):
            (low, high, step), at = rows.indices(self.shape[0]), self.starts
            first = min(bisect_right(at, low), len(self.blocks)) - 1
            reached = range(first, max(bisect_left(at, high), first + 1))
            firsts = {k: max(low - at[k], (low - at[k]) % step) for k in reached}
            return _joined([self.blocks[k][firsts[k] : high - at[k] : step] for k in reached])
        owners = np.searchsorted(self.starts, rows.ravel(), "right") - 1
        taken = np.empty((rows.size, self.shape[1]))
        for start, stop in pairwise(np.flatnonzero(np.diff(owners, prepend=-1, append=-1))):
            k = owners[start]
            taken[start:stop] = self.blocks[k][rows.flat[start:stop] - self.starts[k]]
        return taken.reshape(*rows.shape, self.shape[1])

    def __matmul__(self, right: Block) -> Block:
        return np.concatenate([block @ right for block in self.blocks])

    def __rmatmul__(self, left: Matrix) -> Block:
        spans = zip(map(slice, self.starts[:-1], self.starts[1:]), self.blocks, strict=True)
        if isinstance(left, np.ndarray):
            return np.asarray(sum(left[..., rows] @ block for rows, block in spans))
        columns, product = left.tocsc(), np.zeros((left.shape[0], self.shape[1]))
        for rows, block in spans:
            part = columns[:, rows].tocsr()
            touched = np.flatnonzero(np.diff(part.indptr))
            product[touched] += part[touched] @ block
        return product


def _joined(parts: Sequence[Block]) -> Block:
    """Stack arrays, with no copy where they are consecutive slices of one."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if not all(
        part.flags.c_contiguous
        and (part.dtype, id(_owner(part))) == (first.dtype, id(_owner(first)))
        for part in parts
    ) or any(a.ctypes.data + a.nbytes != b.ctypes.data for a, b in pairwise(parts)):
        return np.concatenate(parts)
    width, step = first.shape[1], first.itemsize
    return as_strided(first, (sum(map(len, parts)), width), (width * step, step), writeable=False)


def _owner(array: Block) -> Block:
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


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

    @cached_property
    def sizes(self) -> Indices:
        """The number of rows of each bag."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> Indices:
        """The bag of each row."""
        return segments.owners_of(self.offsets)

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
        return segments.ranges(self.offsets[which], self.sizes[which])

    def take(self, which: Indices) -> "Bags":
        """Return the bags at these positions."""
        if isinstance(self.rows, BlockRows) and len(which):
            rows = BlockRows.of([self[at] for at in which])
        else:
            rows = self.rows[self.row_indices(which)]
        return Bags(rows, segments.offsets_of(self.sizes[which]), self.feature_names)

    def norms(self, images: Array) -> Array:
        """Return ‖A_i w‖ for each bag, given ``images = rows @ w``."""
        return np.sqrt(np.bincount(self.owners, images * images, len(self)))

    def combine(self, coefficients: Array) -> Matrix:
        """Return A_iᵀ u_i in row i, for stacked coefficients u."""
        # A shallow copy is ten times quicker than a new sparse matrix, and safe between threads.
        summing = copy.copy(self._summing)
        summing.data = coefficients
        return summing @ self.rows

    @cached_property
    def _summing(self) -> Matrix:
        return segments.summing_matrix(self.offsets, np.zeros(len(self.owners)))


def is_flat(X: BagsLike) -> bool:
    """Tell whether `X` is one table of numbers, rather than a collection of bags."""
    if sparse.issparse(X):
        return bool(X.ndim < 3)
    if isinstance(X, Bags | Mapping | Iterator) or hasattr(X, "bags"):
        return False
    if not isinstance(X, list | tuple) and ((X := np.asarray(X)).dtype != object or X.ndim != 1):
        return bool(X.ndim < 3)
    return len(X) > 0 and not any(map(_is_nested, X))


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
    if in_place and all(isinstance(m, np.ndarray) and m.dtype.kind == "f" for m in matrices):
        # Small bags in double precision are quicker stacked.
        small = matrices[0].itemsize == 8 and size < _LEAST_BATCH * len(matrices)
        if size >= _LARGE * (16 if small else 1):
            for index, matrix in enumerate(matrices, first_index):
                _checked(matrix, [matrix], names, index)
            return Bags(BlockRows.of(matrices), segments.offsets_of([*map(len, matrices)]), names)
    require_memory(
        8 * size,
        "Stacking the bags",
        "Build the ellipsoids with Ellipsoids.from_stream, which keeps only their factors.",
    )
    rows = segments.stack_rows(matrices).astype(float, copy=False)
    return _checked(rows, matrices, names, first_index)


def bag_batches(X: BagsLike) -> Iterator[Bags]:
    """Check bags as `as_bags` does, and yield a few at a time, with no copy of the whole."""
    if isinstance(stacked := getattr(X, "bags", X), Bags):
        yield from batches_of(stacked)
        return
    matrices, names = _matrices_of(X, 0)
    for run in segments.runs_of([matrix.size for matrix in matrices], _LEAST_BATCH):
        some = matrices[run]
        alone = len(some) == 1 and isinstance(some[0], np.ndarray)
        rows = some[0] if alone else segments.stack_rows(some)
        yield _checked(rows.astype(float, copy=False), some, names, run.start)


def batches_of(bags: Bags, most_rows: int = _MOST_BATCH) -> Iterator[Bags]:
    """Cut stacked bags into runs of whole bags, in double precision."""
    height = max(_MOST_BATCH * bags.rows.shape[0] // max(bags.rows.size, 1), 1)
    for run in segments.runs_of(bags.sizes.tolist(), min(height, most_rows)):
        offsets = bags.offsets[run.start : run.stop + 1]
        rows = bags.rows[offsets[0] : offsets[-1]].astype(float, copy=False)
        yield Bags(rows, offsets - offsets[0], bags.feature_names)


def _matrices_of(X: BagsLike, first_index: int) -> tuple[list[Matrix], _Names]:
    """Return each bag as a matrix of the one width, uncopied, and the columns' names."""
    own_names = getattr(X, "feature_names", None) if hasattr(X, "bags") else None
    X = getattr(X, "bags", X)
    if isinstance(X, Mapping):
        raise InputError("Bags must be a list, not a dict. Pass list(bags.values()).")
    X = list(X) if isinstance(X, Iterator) else X
    if is_flat(X):
        raise InputError(
            "Expected a list of 2-D bags or a 3-D array, but got one table. For a single bag pass "
            "[X]; for a long table use make_bags(X, bag_ids, y)."
        )
    if not (items := list(X)):
        raise InputError("There are no bags.")
    names = tuple(own_names or next(filter(None, map(column_names, items)), ())) or None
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
    matrix = without_padding(bag, index)
    try:
        matrix = matrix if sparse.issparse(matrix) else np.asarray(matrix)
        matrix = matrix if matrix.dtype.kind in "biufc" else matrix.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Bag {index} is not a table of numbers: {error}") from None
    if matrix.ndim > 0 and matrix.shape[0] == 0:
        raise InputError(f"Bag {index} is empty: it has no instances.")
    if matrix.ndim != 2:
        hint = (
            "If the first axis is a data loader's batch of one, drop it: [bag[0] for bag in X]"
            if matrix.ndim == 3 and matrix.shape[0] == 1
            else "Write a bag of one instance as [x]"
        )
        raise InputError(
            f"Bag {index} has shape {matrix.shape}, but a bag is (instances, features). {hint}. "
            "Bags of time series need `kernel='gak'`."
        )
    if matrix.shape[1] == 0:
        raise InputError(f"Bag {index} has no features.")
    if matrix.dtype.kind == "c":
        raise InputError(f"Bag {index} holds complex numbers.")
    return matrix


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


def _checked(rows: Matrix, parts: list[Matrix], names: _Names, first_index: int) -> Bags:
    """Return `rows`, which are the `parts` stacked, as bags. Name any value that is not finite."""
    bags = Bags(rows, np.array([0, *accumulate(part.shape[0] for part in parts)]), names)
    numbers = rows if isinstance(rows, np.ndarray) else rows.data
    # One pass with no temporary. Only huge numbers can make it overflow.
    if math.isfinite(np.vdot(numbers, numbers)) or np.isfinite(numbers).all():
        return bags
    with np.errstate(invalid="ignore"):
        row = np.isnan((0 * rows).sum(axis=1)).argmax()
    bag, values = bags.owners[row], segments.dense(rows[[row]])[0]
    column = int(np.isfinite(values).argmin())
    place = f"Bag {bag + first_index}, instance {row - bags.offsets[bag]}"
    if bags.n_features > 1 and np.isnan(values).all():
        raise InputError(
            f"{place} is all NaN. If such rows are padding, strip them with "
            "[bag[~np.isnan(bag).all(axis=1)] for bag in X], or pass np.ma.masked_invalid(X)."
        )
    cause = "NaN" if np.isnan(values[column]) else "infinity"
    feature = names[column] if names else column
    raise InputError(f"{place} holds {cause} in feature {feature!r}.")
