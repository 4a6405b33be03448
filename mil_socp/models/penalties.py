"""Penalties and constraints on a hyperplane. The mixed norm over groups is with `CompositeEMIL`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.exceptions import InputError
from mil_socp.models.expressions import call, call_constraints, check_convex
from mil_socp.models.parts import Line, Part
from mil_socp.support.checks import check_number
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices

PenaltyFunction: TypeAlias = Callable[["cp.Variable", "cp.Variable"], "cp.Expression"]
ConstraintFunction: TypeAlias = Callable[["cp.Variable", "cp.Variable"], Iterable["cp.Constraint"]]
BoundsLike: TypeAlias = tuple[ArrayLike | None, ArrayLike | None]
_EXAMPLES = {"penalty": "lambda w, b: cp.norm1(w)", "constraints": "lambda w, b: [w >= 0]"}
# Solvers meet a constraint to about their own tolerance, relative to the size of the point.
_BREACH = 1e-5
# Small weights are set to zero where that moves the objective by less than this share.
_SAME = 1e-7


class Penalty(Part):
    """A convex function of w and b, which the objective adds to the loss."""

    role, line = "penalty", Line("penalty(w, b)", r"\text{penalty}(w, b)")

    def value(self, w: Array, b: float) -> float:
        """Return it. A penalty that only constrains is zero."""
        return 0.0

    def expression(self, w: cp.Variable, b: cp.Variable) -> cp.Expression:
        """Return it in cvxpy, unless its steps bound it by another penalty."""
        raise NotImplementedError

    def smoothed(self, w: Array) -> tuple[float, Array | float]:
        """Return the value and the gradient of the part that a descent can follow."""
        return 0.0, 0.0


@dataclass(frozen=True)
class Ridge(Penalty):
    """(λ/2)‖w‖². In cvxpy it is taken of w / `scales`, for columns that were divided by those."""

    lam: float
    scales: Array | None = None
    kind, line = "ridge", Line("(λ/2)‖w‖²", r"\frac{\lambda}{2} \|w\|^2")

    def value(self, w: Array, b: float) -> float:
        """Return it."""
        return 0.5 * self.lam * float(w @ w)

    def smoothed(self, w: Array) -> tuple[float, Array]:
        """Return it, and its gradient."""
        return self.value(w, 0.0), self.lam * w

    def root(self, w: cp.Expression) -> cp.Expression:
        """Return the vector whose squared length it is, in cvxpy."""
        return cp.multiply(np.sqrt(self.lam / 2) / (1 if self.scales is None else self.scales), w)

    def expression(self, w: cp.Expression, b: cp.Expression) -> cp.Expression:
        """Return it in cvxpy."""
        # With λ outside the square, its size and that of the scales would not cancel.
        plain = self.scales is None
        return self.lam / 2 * cp.sum_squares(w) if plain else cp.sum_squares(self.root(w))


@dataclass(frozen=True)
class L1(Penalty):
    """strength · ‖w‖₁."""

    strength: float
    line: Line = field(default=Line("λ‖w‖₁", r"\lambda \|w\|_1"), repr=False)
    kind, description = "l1", "`l1`"

    def value(self, w: Array, b: float) -> float:
        """Return it."""
        return self.strength * float(np.abs(w).sum())

    def expression(self, w: cp.Variable, b: cp.Variable) -> cp.Expression:
        """Return it in cvxpy."""
        return self.strength * cp.norm1(w)


@dataclass(frozen=True, eq=False)
class Bounds(Penalty):
    """low ≤ w ≤ high, entry by entry. An entry may be infinite."""

    low: Array
    high: Array
    kind, description = "bounds", "`bounds`"
    line = Line("low ≤ w ≤ high", r"\text{low} \le w \le \text{high}")

    @classmethod
    def of(cls, bounds: BoundsLike, width: int, free: list[int]) -> Bounds:
        """Check a user's pair. A single number does not reach the `free` columns."""
        # SciPy's list of a pair for each column would pass for ours where there are two columns.
        is_by_column = isinstance(bounds, list) and all(isinstance(end, tuple) for end in bounds)
        if is_by_column or not (isinstance(bounds, tuple | list) and len(bounds) == 2):
            raise InputError(f"`bounds` must be a pair (low, high), as (0, None), not {bounds!r}.")
        low, high = ends = np.outer([-np.inf, np.inf], np.ones(width))
        for end, name, given in zip(ends, ("low", "high"), bounds, strict=True):
            entries = np.array(given, object)
            values = [end[0] if entry is None else entry for entry in entries.flat]
            # NaN fails the comparison, and so does the wrong infinity.
            if not all(isinstance(v, Real) and v * np.sign(end[0]) > -np.inf for v in values):
                raise InputError(f"The {name} end of `bounds` must be numbers or None: {given!r}.")
            if entries.shape not in ((), (width,)):
                raise InputError(
                    f"The {name} end of `bounds` has the shape {entries.shape}, but there are "
                    f"{width} columns. Give one number, or one for each."
                )
            end[slice(None) if entries.ndim else np.setdiff1d(np.arange(width), free)] = values
        if low[k := np.argmax(low > high)] > high[k]:
            raise InputError(f"`bounds` has low {low[k]:g} above high {high[k]:g} in column {k}.")
        return cls(low, high)

    def conditions(self, w: cp.Variable, b: cp.Variable) -> list[cp.Constraint]:
        """Return the finite bounds in cvxpy."""
        low, high = (np.flatnonzero(np.isfinite(end)) for end in (self.low, self.high))
        floors = [w[low] >= self.low[low]] if low.size else []
        return floors + ([w[high] <= self.high[high]] if high.size else [])


@dataclass(frozen=True)
class OwnTerms(Penalty):
    """The user's penalty and constraints. Either may be None; each is checked when called.

    Variables of the user's own, which the two may share, are minimised over.
    """

    penalty: PenaltyFunction | None
    constraints: ConstraintFunction | None
    kind = "own"

    @property
    def description(self) -> str:
        """Its name in a message."""
        return "a `penalty` of your own" if self.constraints is None else "`constraints`"

    def expression(self, w: cp.Variable, b: cp.Variable) -> cp.Expression:
        """Return the penalty in cvxpy."""
        example = _EXAMPLES["penalty"]
        found = 0.0 if self.penalty is None else call("penalty", example, self.penalty, w, b)
        if isinstance(found, Real) and not isinstance(found, bool):
            found = cp.Constant(found)
        return check_convex("penalty", example, found, ())

    def conditions(self, w: cp.Variable, b: cp.Variable) -> list[cp.Constraint]:
        """Return the constraints in cvxpy."""
        if self.constraints is None:
            return []
        return call_constraints(_EXAMPLES["constraints"], self.constraints, w, b)

    def value(self, w: Array, b: float) -> float:
        """Return the penalty, which is infinite outside its domain."""
        return self.measure(w, b)[0] if self.penalty else 0.0

    def measure(self, w: Array, b: float) -> tuple[float, float]:
        """Return the penalty, and the largest violation of a constraint."""
        point = _variables(w, b)
        penalty, conditions = self.expression(*point), self.conditions(*point)
        leaves = cp.Problem(cp.Minimize(penalty), conditions).variables()
        if {leaf.id for leaf in leaves} <= {leaf.id for leaf in point}:
            with np.errstate(all="ignore"):
                sizes = [np.max(entry.violation()) for entry in conditions]
                found = np.array([penalty.value, np.max(sizes, initial=0)], float)
            return tuple(np.where(np.isnan(found), math.inf, found))
        # A solver's point lies just outside the set, so the penalty is taken at the nearest within.
        distance = cp.norm_inf(cp.hstack([point[0] - w, point[1] - b]))
        breach = _least(distance, conditions) if conditions else 0.0
        if math.isinf(breach):
            return math.inf, math.inf
        room = breach + 1e-8 * max(np.abs(w).max(), abs(b))
        return _least(penalty, [*conditions, distance <= room]), breach


@dataclass(frozen=True, eq=False)
class Penalties:
    """A sum of penalties, under all their constraints. It iterates over them.

    Attributes
    ----------
    free : ndarray of int
        The columns that the ridge and the norms do not reach.
    unit : float
        The size of a typical score.
    """

    members: tuple[Penalty, ...] = ()
    free: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    unit: float = 1.0

    @classmethod
    def of(cls, width: int, free: list[int], bounds: BoundsLike | None, own: OwnTerms) -> Penalties:
        """Return what these settings mean, having tried them on variables of this width."""
        if not all(isinstance(column, Integral) and 0 <= column < width for column in free):
            raise InputError(f"`covariates` must be columns from 0 to {width - 1}, not {free}.")
        box = None if bounds is None else Bounds.of(bounds, width, free)
        members: list[Penalty] = [box] if box and np.isfinite([box.low, box.high]).any() else []
        if own.penalty is not None or own.constraints is not None:
            own.expression(*(variables := _variables(np.zeros(width), 0.0)))
            own.conditions(*variables)
            members.append(own)
        return cls(tuple(members), np.array(free, np.intp))

    def with_l1(self, l1: float) -> Penalties:
        """Return the same, with the 1-norm at this strength."""
        strength = check_number("l1", l1, allow_zero=True)
        added = [L1(strength, Line("l1·‖w‖₁", r"\ell_1 \|w\|_1"))] if strength else []
        return replace(self, members=(*added, *self.without("l1")))

    def without(self, kind: str) -> Penalties:
        """Return the members of all other kinds."""
        return replace(self, members=tuple(member for member in self if member.kind != kind))

    def __iter__(self) -> Iterator[Penalty]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def _of_kind(self, kind: str) -> list[Any]:
        return [member for member in self if member.kind == kind]

    @property
    def ridge(self) -> float:
        """The ridge's λ, or zero."""
        return float(sum(member.lam for member in self._of_kind("ridge")))

    @property
    def l1(self) -> float:
        """The strength of the 1-norm, or zero."""
        return float(sum(member.strength for member in self._of_kind("l1")))

    @property
    def own(self) -> OwnTerms | None:
        """The user's functions, if there are any."""
        return next(iter(self._of_kind("own")), None)

    @property
    def bounds(self) -> tuple[Array, Array] | None:
        """The low and the high bound of each weight, if any is finite."""
        return next(((box.low, box.high) for box in self._of_kind("bounds")), None)

    @property
    def settings(self) -> dict[str, object]:
        """The arguments of an estimator that would have these, beside its `lam`."""
        given = {"l1": self.l1, "bounds": self.bounds, **(vars(self.own) if self.own else {})}
        return {name: value for name, value in given.items() if value}

    @property
    def lines(self) -> list[Line]:
        """The formula of each term that the objective has."""
        return [term.line for term in self.without("bounds") if getattr(term, "penalty", True)]

    def penalised(self, w: Array) -> Array:
        """Return `w` with zeros in the `free` columns."""
        return w * (np.bincount(self.free, minlength=len(w)) == 0) if self.free.size else w

    def clip(self, w: Array) -> Array:
        """Return the nearest `w` within the bounds."""
        return w if self.bounds is None else np.clip(w, *self.bounds)

    def settle(self, w: Array, objective: Callable[[Array], float]) -> tuple[Array, float]:
        """Return `w` within the bounds, with its objective. A solver's near-zeros become exact."""
        value = objective(w := self.clip(w))
        for share in (1, 1e-5, _SAME) if self.l1 or self.bounds else ():
            exact = self.clip(np.where(np.abs(w) > share * np.abs(w).max(), w, 0))
            if (exact != w).any() and math.isclose(after := objective(exact), value, rel_tol=_SAME):
                return exact, after
        return w, value

    def value(self, w: Array, b: float) -> float:
        """Return the sum, which is infinite outside a member's domain."""
        reached = self.penalised(w)
        return sum(member.value(w if member.kind == "own" else reached, b) for member in self)

    def smoothed(self, w: Array) -> tuple[float, Array | float]:
        """Return the value and the gradient of the first member, since no other has one."""
        return self.members[0].smoothed(self.penalised(w))

    def expression(self, w: cp.Variable, b: cp.Variable) -> cp.Expression | float:
        """Return the sum in cvxpy."""
        reached = cp.multiply(self.penalised(np.ones(w.size)), w) if self.free.size else w
        terms = self.without("bounds")
        return sum(term.expression(w if term.kind == "own" else reached, b) for term in terms)

    def conditions(self, w: cp.Variable, b: cp.Variable) -> list[cp.Constraint]:
        """Return all the constraints in cvxpy."""
        members = self._of_kind("bounds") + self._of_kind("own")
        return [entry for member in members for entry in member.conditions(w, b)]

    def breach(self, w: Array, b: float) -> float:
        """Return the largest violation of a constraint, or zero if all hold to a solver's error."""
        worst = float(np.abs(w - self.clip(w)).max(initial=0))
        worst = max(worst, self.own.measure(w, b)[1] if self.own else 0.0)
        return worst if worst > _BREACH * max(np.abs(w).max(initial=0), abs(b), self.unit) else 0.0

    def admits(self, w: Array, b: float) -> bool:
        """Tell whether the point meets the constraints, and has a finite penalty."""
        return not self or (not self.breach(w, b) and math.isfinite(self.value(w, b)))

    def is_feasible(self, width: int) -> bool:
        """Tell whether a point can be found that `admits`, with no data to upset the solver."""
        if self.own is None:
            return True
        w, b = _variables(np.zeros(width), 0.0)
        return _least(0 * b, self.conditions(w, b) + self.own.expression(w, b).domain) < math.inf

    def least_with(self, slope: Array, lam: float) -> float:
        """Return the least of slope·w + (lam/2)‖w‖² + l1‖w‖₁ within the bounds: the dual's part.

        The slope must be zero in the `free` columns, as it is where the multipliers are feasible.
        """
        slope = self.penalised(slope)
        downhill = -np.sign(slope) * np.maximum(np.abs(slope) - self.l1 * (1 + 1e-12), 0)
        endless = np.where(downhill != 0, np.copysign(np.inf, downhill), 0)
        w = self.clip(downhill / lam if lam else endless)
        w[self.free] = 0
        if not np.isfinite(w).all():
            return -math.inf
        return float(slope @ w + lam / 2 * (w @ w) + self.l1 * np.abs(w).sum())


def _variables(w: Array, b: float) -> tuple[cp.Variable, cp.Variable]:
    return cp.Variable(len(w), name="w", value=w), cp.Variable(name="b", value=b)


def _least(objective: cp.Expression, conditions: list[cp.Constraint]) -> float:
    """Return the optimum of a small problem: infinity where no point is found."""
    with suppress(cp.SolverError):
        problem = cp.Problem(cp.Minimize(objective), conditions)
        return float(problem.solve("CLARABEL", ignore_dpp=True))
    return math.inf
