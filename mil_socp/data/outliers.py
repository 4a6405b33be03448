"""The search for one value that dwarfs a table, as a code for "missing" or a slip of units does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mil_socp.support.types import Matrix

_SAMPLED_ROWS, _SAMPLED_ENTRIES = 64, 1000
# A value is far if it lies this many times the widest column's usual range outside all columns.
_FAR = 100
# It must also stand this many times the others' range apart, or it is only the end of a long tail.
_APART = 30


class FarValue(NamedTuple):
    """Where the value is."""

    row: int
    column: int
    value: float

    def describe(self, owner: str, names: Sequence[object] | None) -> str:
        """Say so to the user, given the bag or sample that holds it."""
        column = self.column if names is None else names[self.column]
        return (
            f"{owner} has the value {self.value:g} in column {column!r}, far out of scale with the "
            "rest, and one such value can spoil a fit. Correct or clip it, or transform the column."
        )


def far_value(table: Matrix) -> FarValue | None:
    """Find such a value. NaN and `BlockRows` are passed over."""
    is_sparse = sparse.issparse(table)
    values = table.data[:, None] if is_sparse else table
    if not isinstance(values, np.ndarray) or values.ndim != 2 or not values.size:
        return None
    stride = len(values) // (_SAMPLED_ENTRIES if is_sparse else _SAMPLED_ROWS) + 1
    sample = np.sort(values[::stride], axis=0)
    # NaN sorts last. An eighth at each end is left out, in case the value is frequent.
    known, columns = (sample == sample).sum(axis=0), np.arange(sample.shape[1])
    low, high = sample[(known + 6) // 8, columns], sample[known - 1 - (known + 6) // 8, columns]
    ends = np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)], dtype=float)
    reach = _FAR * np.fmax.reduce(high - low)
    floor, ceiling = np.fmin.reduce(low) - reach, np.fmax.reduce(high) + reach
    if not reach > 0 or floor <= ends[0] <= ends[1] <= ceiling:
        return None
    rest = values[(floor <= values) & (values <= ceiling)]
    if (gaps := np.abs(ends - [rest.min(), rest.max()])).max() < _APART * np.ptp(rest):
        return None
    row, column = (int(places[0]) for places in (table == ends[gaps.argmax()]).nonzero())
    return FarValue(row, column, float(ends[gaps.argmax()]))
