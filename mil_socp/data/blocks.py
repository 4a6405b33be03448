"""Large dense bags as one matrix, read where they lie and in their own precision."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from mil_socp.data.segments import offsets_of
from mil_socp.support.types import Matrix

Block = NDArray[np.floating]
# A product with fewer numbers than this costs less than the call that makes it.
_LEAST_BLOCK = 2**16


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
    def of(cls, bags: Sequence[NDArray[Any]]) -> "BlockRows":
        """Keep bags of floats uncopied, but for small ones that lie apart. No bag is split."""
        single = all(bag.dtype in (np.float16, np.float32) for bag in bags)
        dtype, cuts, size = np.float32 if single else np.float64, [0], 0
        for end, bag in enumerate(bags, 1):
            size += bag.size
            if size >= _LEAST_BLOCK or end == len(bags):
                cuts, size = [*cuts, end], 0
        return cls([_joined(bags[a:b]).astype(dtype, copy=False) for a, b in pairwise(cuts)])

    @property
    def T(self) -> "_Transposed":
        """The transpose, for products."""
        return _Transposed(self, self.dtype)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Block:
        """Stack the blocks in one new array."""
        return np.concatenate(self.blocks, dtype=dtype)

    def spans(self) -> Iterator[tuple[slice, Block]]:
        """Yield each block after the rows that it holds."""
        return zip(map(slice, self.starts[:-1], self.starts[1:]), self.blocks, strict=True)

    def __getitem__(self, rows: Any) -> Block:
        """Return a run of rows as they are, or those at any positions in double precision."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            begins = self.starts
            first = min(bisect_right(begins, start), len(self.blocks)) - 1
            reached = range(first, max(bisect_left(begins, stop), first + 1))
            runs = [self.blocks[k][max(start - begins[k], 0) : stop - begins[k]] for k in reached]
            return _joined(runs)
        return self.take(rows, float)

    def take(self, rows: Any, dtype: DTypeLike) -> Block:
        """Copy the rows at an array of positions."""
        positions = np.ravel(rows)
        owners = np.searchsorted(self.starts, positions, "right") - 1
        cuts = [0, *np.flatnonzero(np.diff(owners)) + 1, len(owners)] if len(owners) else []
        taken = np.empty((len(positions), self.shape[1]), dtype)
        for start, stop in pairwise(cuts):
            k = owners[start]
            taken[start:stop] = self.blocks[k][positions[start:stop] - self.starts[k]]
        return taken.reshape(*np.shape(rows), self.shape[1])

    def __matmul__(self, right: Block) -> Block:
        return np.concatenate([block @ right for block in self.blocks])

    def __rmatmul__(self, left: Matrix) -> Block:
        if isinstance(left, np.ndarray):
            return sum(left[..., rows] @ block for rows, block in self.spans())  # type: ignore[return-value]
        columns, product = left.tocsc(), np.zeros((left.shape[0], self.shape[1]))
        for rows, block in self.spans():
            part = columns[:, rows].tocsr()
            touched = np.flatnonzero(np.diff(part.indptr))
            product[touched] += part[touched] @ block
        return product


@dataclass(frozen=True)
class _Transposed:
    rows: BlockRows
    dtype: np.dtype[Any]

    def __matmul__(self, right: Block) -> Block:
        return (right.T @ self.rows).T


def _joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack arrays, with no copy where they are consecutive slices of one."""
    first = parts[0]
    if len(parts) == 1:
        return first
    owner, ends = _owner(first), first.ctypes.data + np.cumsum([part.nbytes for part in parts])
    in_line = all(
        part.flags.c_contiguous and part.dtype == first.dtype and _owner(part) is owner
        for part in parts
    ) and all(part.ctypes.data == end for part, end in zip(parts[1:], ends, strict=False))
    if not in_line:
        return np.concatenate(parts)
    width, step = first.shape[1], first.itemsize
    return as_strided(first, (sum(map(len, parts)), width), (width * step, step), writeable=False)


def _owner(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
