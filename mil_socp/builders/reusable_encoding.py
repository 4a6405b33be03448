"""The cvxpy problem that a backend compiles once and fills with each round's witnesses.

cvxpy's parameters do this too, but a matrix of them takes several times longer to compile than
a whole rebuild. So the problem is compiled once with a recognisable number in each changing
place. Compiling only moves such a number about, or multiplies it by ± a power of two, so it can
be found in any solver's arrays, and replaced.
"""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from mil_socp.builders.conditioning import Conditioning
from mil_socp.builders.hinge_encoding import HingeEncoding
from mil_socp.builders.hinges import Hinges
from mil_socp.support.types import Array, Indices, Mask

# No coefficient of a scaled problem comes near 2^300. The mantissa holds the index.
_EXPONENT = 400
_SMALLEST = 2.0**300
_INDICES = 2.0**40


def _replace(numbers: Array, values: Array) -> Array:
    found = np.isfinite(numbers) & (np.abs(numbers) > _SMALLEST)
    mantissas, exponents = np.frexp(numbers[found])
    indices = np.rint((np.abs(mantissas) - 0.5) * _INDICES).astype(np.intp)
    replaced = numbers.copy()
    replaced[found] = np.ldexp(np.sign(mantissas) * values[indices], exponents - _EXPONENT)
    return replaced


class _Problem(Protocol):
    hinges: Hinges
    form: str
    moving: Mask
    bags: Indices


class ReusableEncoding(HingeEncoding):
    """A conditioned `HingeProblem`, with placeholders for its moving slopes and linear part."""

    def __init__(self, subproblem: _Problem, change: Conditioning) -> None:
        self._source, self._conditioning = subproblem, change
        changed = self._changed = self._conditioning.apply(subproblem.hinges)
        moving = np.flatnonzero(subproblem.moving)
        slopes = changed.slopes[moving]
        places = slopes if sparse.issparse(slopes) else np.ones_like(slopes)
        rows, self._columns = places.nonzero()
        self._rows = moving[rows]
        self._linear = np.arange(changed.n_features if changed.linear.any() else 0)
        self._values = self._moving_values(changed)
        marks = np.ldexp(0.5 + np.arange(len(self._values)) / _INDICES, _EXPONENT)
        marked = replace(changed, slopes=changed.slopes.copy(), linear=changed.linear.copy())
        if self._rows.size:
            marked.slopes[self._rows, self._columns] = marks[: len(self._rows)]
        marked.linear[self._linear] = marks[len(self._rows) :]
        super().__init__(marked, subproblem.form, subproblem.bags, change)

    def complete(self, data: dict[str, Any]) -> dict[str, Any]:
        """Put this round's numbers into the solver's arrays."""
        filled = dict(data)
        for key, entry in data.items() if self._values.size else ():
            if sparse.issparse(entry):
                filled[key] = entry.copy()
                filled[key].data = _replace(entry.data, self._values)
            elif isinstance(entry, np.ndarray) and entry.dtype == float:
                filled[key] = _replace(entry, self._values)
        return filled

    def update(self, subproblem: Any) -> bool:
        """Take the new numbers, if they all have a place and nothing else differs."""
        if not self._has_same_fixed_part(subproblem):
            return False
        changed = self._conditioning.apply(subproblem.hinges, self._changed.factors)
        values = self._moving_values(changed)
        moving = (changed.slopes[subproblem.moving] != 0).sum() + np.count_nonzero(changed.linear)
        if np.count_nonzero(values) < moving or not self._conditioning.suits(subproblem.hinges):
            return False
        self._values = values
        return True

    def _moving_values(self, hinges: Hinges) -> Array:
        slopes = hinges.slopes[self._rows, self._columns] if self._rows.size else []
        return np.concatenate([slopes, hinges.linear[self._linear]])

    def _has_same_fixed_part(self, other: Any) -> bool:
        if type(other) is not type(self._source) or other.form != self._source.form:
            return False
        old, new, fixed = self._source.hinges, other.hinges, ~self._source.moving
        return (
            (new.factors is old.factors or new.factors.offsets[-1] == old.factors.offsets[-1] == 0)
            and (new.lam, new.linear_bias) == (old.lam, old.linear_bias)
            and new.parts == old.parts
            and np.array_equal(other.moving, self._source.moving)
            and np.array_equal(new.weights, old.weights)
            and np.array_equal(new.levels, old.levels)
            and np.array_equal(new.signs, old.signs)
            and new.n_features == old.n_features
            and not (new.slopes[fixed] != old.slopes[fixed]).sum()
        )
