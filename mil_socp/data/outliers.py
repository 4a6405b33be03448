"""The search for one value that dwarfs a table, as a code for "missing" or a slip of units does."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from mil_socp.support.types import Matrix

_SAMPLED_ROWS, _SAMPLED_ENTRIES = 64, 1000
# A value is far if it lies this many times the widest column's usual range outside all columns.
_FAR = 100
# It must also stand this many times the others' range apart, or it is only the end of a long tail.
_APART = 30


def far_value(
    table: Matrix, owner_of: Callable[[int], str], names: Sequence[object] | None = None
) -> str:
    """Describe such a value, if there is one. NaN and `BlockRows` are passed over.

    `owner_of` names the bag or sample that holds a row.
    """
    is_sparse = sparse.issparse(table)
    values = table.data[:, None] if is_sparse else table
    if not isinstance(values, np.ndarray) or values.ndim != 2 or not values.size:
        return ""
    stride = len(values) // (_SAMPLED_ENTRIES if is_sparse else _SAMPLED_ROWS) + 1
    sample = np.sort(values[::stride], axis=0)
    # NaN sorts last. An eighth at each end is left out, in case the value is frequent.
    known, columns = (sample == sample).sum(axis=0), np.arange(sample.shape[1])
    low, high = sample[(known + 6) // 8, columns], sample[known - 1 - (known + 6) // 8, columns]
    ends = np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)], dtype=float)
    reach = _FAR * np.fmax.reduce(high - low)
    floor, ceiling = np.fmin.reduce(low) - reach, np.fmax.reduce(high) + reach
    if not reach > 0 or floor <= ends[0] <= ends[1] <= ceiling:
        return ""
    rest = values[(floor <= values) & (values <= ceiling)]
    if (gaps := np.abs(ends - [rest.min(), rest.max()])).max() < _APART * np.ptp(rest):
        return ""
    value = ends[gaps.argmax()]
    row, column = (int(places[0]) for places in (table == value).nonzero())
    return (
        f"{owner_of(row)} has the value {value:g} in column {names[column] if names else column!r}"
        ", far out of scale with the rest, and one such value can spoil a fit. Correct or clip it, "
        "or transform the column."
    )
