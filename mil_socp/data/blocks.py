"""Large dense bags as one matrix, read where they lie and in their own precision."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from mil_socp.data.segments import offsets_of, runs_of
from mil_socp.support.types import Indices, Matrix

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
            (low, high, _), at = rows.indices(self.shape[0]), self.starts
            first = min(bisect_right(at, low), len(self.blocks)) - 1
            reached = range(first, max(bisect_left(at, high), first + 1))
            return _joined([self.blocks[k][max(low - at[k], 0) : high - at[k]] for k in reached])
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
