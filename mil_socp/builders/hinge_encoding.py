"""Write hinges of norms as a cvxpy problem, and read its solution back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from mil_socp.builders.hinges import Conditioning, HingePoint, Hinges
from mil_socp.conic.encoding import Block, Encoding
from mil_socp.exceptions import InputError
from mil_socp.models.penalties import Ridge
from mil_socp.support.lazy import cp
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Mask

# cvxpy holds several indexed copies of each coefficient while it compiles.
_BYTES_PER_COEFFICIENT = 150
# No coefficient of a scaled problem comes near 2^300. The mantissa holds the index.
_EXPONENT = 400
_SMALLEST = 2.0**300
_INDICES = 2.0**40


class HingeEncoding(Encoding):
    """`Hinges` with a slack ξ_i for each term, and one batched cone for each factor height.

    Parameters
    ----------
    hinges : Hinges
    form : {"epigraph", "quadratic"}
    bags : ndarray of shape (n_terms,)
        The bag of each term.
    change : Conditioning, optional
        What has been done to `hinges`. The penalties and the solution are those from before it.
    """

    def __init__(
        self, hinges: Hinges, form: str, bags: Indices, change: Conditioning | None = None
    ) -> None:
        require_memory(
            _BYTES_PER_COEFFICIENT * (hinges.factors.rows.size + hinges.slopes.size),
            "The cvxpy problem",
            "Use `solver='native'`, or L-BFGS.",
        )
        self._hinges, self._bags, self._change = hinges, bags, change
        self._w = cp.Variable(hinges.n_features, name="w")
        scales = change.scales if change else 1
        scales = np.where(hinges.penalty.penalised(np.ones(hinges.n_features)), scales, np.inf)
        self._ridge = Ridge(hinges.lam, scales if (scales != 1).any() else None)
        self._b = cp.Variable(name="b")
        self._xi = cp.Variable(len(bags), name="xi")
        b = self._b - change.origin[change.columns] @ self._w if change else self._b
        self._margins: list[tuple[Indices, cp.Constraint]] = []
        self._images: list[tuple[Indices, cp.Constraint]] = []
        self.blocks = []

        cornered = hinges.loss.has_corner
        if hinges.cox:
            loss, cones = hinges.cox.expression(self._xi)
            self.blocks += [Block("risk set", *cones), Block("no intercept", self._b == 0)]
        else:
            loss = hinges.weights @ (self._xi if cornered else hinges.loss.expression(self._xi))
        if not loss.is_convex():
            raise InputError(f"The `loss` {hinges.loss!r} is not convex by cvxpy's rules.")
        if hinges.penalty:
            loss += hinges.penalty.expression(self._w, b)
        if hinges.linear_bias or hinges.linear.any():
            loss += hinges.linear @ self._w + hinges.linear_bias * self._b
        if form == "epigraph":
            objective = self._epigraph(loss)
        else:
            objective = self._ridge.expression(self._w, self._b) + loss if hinges.lam else loss
        for height in np.unique(hinges.factors.sizes):
            self._add_margin(np.flatnonzero(hinges.factors.sizes == height))
        if cornered:
            self.blocks.append(Block("slack", self._xi >= 0, bags, "bag"))
        for name, other in (("bound", "own"), ("own constraint", "bounds")):
            conditions = hinges.penalty.without(other).conditions(self._w, b)
            self.blocks += [Block(name, each) for each in conditions]
        self.problem = cp.Problem(
            cp.Minimize(objective), [block.constraint for block in self.blocks]
        )

    def decode(self) -> HingePoint:
        """Read w, b and the duals. A solver that gives no duals leaves them at zero."""
        factors = self._hinges.factors
        a, u = np.zeros(len(self._bags)), np.zeros(factors.offsets[-1])
        for terms, constraint in self._margins:
            duals = constraint.dual_value
            if not isinstance(constraint, cp.SOC):
                a[terms] = 0 if duals is None else np.ravel(duals)
            elif duals is not None and duals[0] is not None:
                a[terms] = np.ravel(duals[0])
                # cvxpy's multiplier enters the Lagrangian with a minus sign, and ours with a plus.
                u[factors.row_indices(terms)] = -np.ravel(duals[1], order="F")
        for terms, constraint in self._images:
            if constraint.dual_value is not None:
                u[factors.row_indices(terms)] = np.ravel(constraint.dual_value)
        w, b = np.array(self._w.value, dtype=float), float(self._b.value)
        point = HingePoint(w, b, a, u, constraint_duals=self.constraint_duals())
        return self._change.restore(point) if self._change else point

    def _epigraph(self, loss: cp.Expression) -> cp.Expression:
        theta = cp.Variable(name="theta")
        if not loss.is_affine():
            bound = cp.Variable(name="loss")
            self.blocks.append(Block("loss", loss <= bound))
            loss = bound
        gamma = (1 + loss - theta) / 2
        tail = cp.hstack([gamma, self._ridge.root(self._w)])
        self.blocks.append(Block("objective", cp.SOC(1 - gamma, tail)))
        return theta

    def _add_margin(self, terms: Indices) -> None:
        hinges = self._hinges
        slopes = sparse.csr_array(hinges.slopes[terms])
        room = self._xi[terms] - hinges.levels[terms] - slopes @ self._w
        room -= hinges.signs[terms] * self._b
        if height := int(hinges.factors.sizes[terms[0]]):
            # A sparse constant keeps the zeros of triangular factors out of the solver's matrix.
            rows = sparse.csr_array(hinges.factors.take(terms).rows)
            constraint = self._reach_within(room, rows @ self._w, terms, height)
        else:
            constraint = room >= 0
        self._margins.append((terms, constraint))
        self.blocks.append(Block("margin", constraint, self._bags[terms], "bag"))

    def _reach_within(
        self, room: cp.Expression, images: cp.Expression, terms: Indices, height: int
    ) -> cp.Constraint:
        """Bound each term's norm, or its pooled scores, by its `room`."""
        if (pooling := self._hinges.pooling) is None:
            return cp.SOC(room, cp.reshape(images, (height, len(terms)), order="F"))
        # The multipliers of this equation are the instances' shares, whatever the pooling.
        z = cp.Variable(images.size, name="z")
        self._images.append((terms, images == z))
        owners = np.repeat(self._bags[terms], height)
        self.blocks.append(Block("instance score", self._images[-1][1], owners, "bag"))
        values = pooling.expression(cp.reshape(z, (len(terms), height), order="C"))
        if getattr(values, "shape", None) != terms.shape or not values.is_convex():
            raise InputError(
                f"The expression of the `pooling` {pooling!r} must be convex by cvxpy's rules, "
                "with one value for each row of z."
            )
        return values <= room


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
    """A conditioned `HingeProblem`, compiled once and filled with each round's witnesses.

    cvxpy's parameters do this too, but a matrix of them takes several times longer to compile than
    a whole rebuild. So the problem is compiled with a recognisable number in each changing place.
    Compiling only moves such a number about, or multiplies it by ± a power of two, so it can be
    found in any solver's arrays, and replaced.
    """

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
