"""Penalties and constraints on a hyperplane. The mixed norm over groups is with `CompositeEMIL`."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from mil_socp.exceptions import InputError, MilSocpError
from mil_socp.models.parts import Line, Part
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array

PenaltyFunction: TypeAlias = Callable[["cp.Variable", "cp.Variable"], "cp.Expression"]
ConstraintFunction: TypeAlias = Callable[["cp.Variable", "cp.Variable"], Iterable["cp.Constraint"]]
_EXAMPLES = {"penalty": "lambda w, b: cp.norm1(w)", "constraints": "lambda w, b: [w >= 0]"}
# Solvers meet a constraint to about their own tolerance, relative to the size of the point.
_BREACH = 1e-5


class Penalty(Part):
    """A convex function of w and b, which the objective adds to the loss."""

    role, line = "penalty", Line("penalty(w, b)", r"\text{penalty}(w, b)")

    @abstractmethod
    def value(self, w: Array, b: float) -> float:
        """Return it."""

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
    """λ‖w‖₁."""

    strength: float
    kind, line = "l1", Line("λ‖w‖₁", r"\lambda \|w\|_1")

    def value(self, w: Array, b: float) -> float:
        """Return it."""
        return self.strength * float(np.abs(w).sum())

    def expression(self, w: cp.Variable, b: cp.Variable) -> cp.Expression:
        """Return it in cvxpy."""
        return self.strength * cp.norm1(w)


@dataclass(frozen=True)
class OwnTerms(Penalty):
    """The user's penalty and constraints. Either may be None; each is checked when called."""

    penalty: PenaltyFunction | None
    constraints: ConstraintFunction | None
    kind = "own"

    @property
    def description(self) -> str:
        """Its name in a message."""
        return "a `penalty` of your own" if self.constraints is None else "`constraints`"

    def expression(self, w: cp.Variable, b: cp.Variable) -> cp.Expression:
        """Return the penalty in cvxpy."""
        found = 0.0 if self.penalty is None else _call("penalty", self.penalty, w, b)
        if isinstance(found, Real) and not isinstance(found, bool):
            found = cp.Constant(found)
        if not isinstance(found, cp.Expression) or found.size != 1:
            shape = f" of shape {found.shape}" if hasattr(found, "shape") else ""
            raise InputError(
                f"`penalty` must return one cvxpy expression with a single value, as "
                f"{_EXAMPLES['penalty']} does, not a {type(found).__name__}{shape}."
            )
        if not found.is_convex():
            raise InputError(
                f"The `penalty` {found} is not convex by cvxpy's rules, so no step can be solved. "
                "Build it from convex atoms, such as cp.norm1 or cp.sum_squares, times numbers "
                "above zero."
            )
        _check_leaves("penalty", found, w, b)
        return cp.sum(found)

    def conditions(self, w: cp.Variable, b: cp.Variable) -> list[cp.Constraint]:
        """Return the constraints in cvxpy."""
        found = [] if self.constraints is None else _call("constraints", self.constraints, w, b)
        listed = list(found) if isinstance(found, list | tuple) else [found]
        for number, entry in enumerate(listed):
            if not isinstance(entry, cp.Constraint):
                raise InputError(
                    f"`constraints` must return a list of cvxpy constraints, as "
                    f"{_EXAMPLES['constraints']} does, but entry {number} is a "
                    f"{type(entry).__name__}."
                )
            if not entry.is_dcp():
                raise InputError(
                    f"Entry {number} of `constraints`, {entry}, is not convex by cvxpy's rules. "
                    "Write convex <= concave, or affine == affine."
                )
            _check_leaves("constraints", entry, w, b)
        return listed

    def value(self, w: Array, b: float) -> float:
        """Return the penalty, which is infinite outside its domain."""
        with np.errstate(all="ignore"):
            value = float(self.expression(*_variables(w, b)).value)
        return math.inf if math.isnan(value) else value


@dataclass(frozen=True, eq=False)
class Penalties:
    """A sum of penalties, under all their constraints. It iterates over them."""

    members: tuple[Penalty, ...] = ()

    @classmethod
    def of(
        cls, width: int, penalty: PenaltyFunction | None, constraints: ConstraintFunction | None
    ) -> Penalties:
        """Return what these settings mean, having tried them on variables of this width."""
        if penalty is None and constraints is None:
            return cls()
        own, variables = OwnTerms(penalty, constraints), _variables(np.zeros(width), 0.0)
        own.expression(*variables)
        own.conditions(*variables)
        return cls((own,))

    def __iter__(self) -> Iterator[Penalty]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def _of_kind(self, kind: str) -> Any:
        return next((member for member in self if member.kind == kind), None)

    @property
    def ridge(self) -> float:
        """The ridge's λ, or zero."""
        return float(getattr(self._of_kind("ridge"), "lam", 0))

    @property
    def l1(self) -> float:
        """The strength of the 1-norm, or zero."""
        return float(getattr(self._of_kind("l1"), "strength", 0))

    @property
    def own(self) -> OwnTerms | None:
        """The user's functions, if there are any."""
        return self._of_kind("own")

    @property
    def without_ridge(self) -> Penalties:
        """All the other members."""
        return replace(self, members=tuple(member for member in self if member.kind != "ridge"))

    @property
    def settings(self) -> dict[str, object]:
        """The arguments of an estimator that would have these, beside its `lam`."""
        return dict(vars(self.own)) if self.own else {}

    @property
    def lines(self) -> list[Line]:
        """The formula of each term that the objective has."""
        return [member.line for member in self if getattr(member, "penalty", True)]

    def value(self, w: Array, b: float) -> float:
        """Return the sum, which is infinite outside a member's domain."""
        return sum(member.value(w, b) for member in self)

    def smoothed(self, w: Array) -> tuple[float, Array | float]:
        """Return the value and the gradient of the members that a descent can follow."""
        values, gradients = zip(*(member.smoothed(w) for member in self), strict=True)
        return sum(values), sum(gradients[1:], gradients[0])

    def expression(self, w: cp.Variable, b: cp.Variable) -> cp.Expression | float:
        """Return the sum in cvxpy."""
        return sum(member.expression(w, b) for member in self)

    def conditions(self, w: cp.Variable, b: cp.Variable) -> list[cp.Constraint]:
        """Return all the constraints in cvxpy."""
        return self.own.conditions(w, b) if self.own else []

    def breach(self, w: Array, b: float) -> float:
        """Return the largest violation of a constraint, or zero if all hold to a solver's error."""
        if self.own is None:
            return 0.0
        with np.errstate(all="ignore"):
            sizes = [np.max(entry.violation()) for entry in self.conditions(*_variables(w, b))]
        worst = float(np.nan_to_num(np.max(sizes, initial=0), nan=math.inf))
        return worst if worst > _BREACH * max(np.abs(w).max(), abs(b), 1) else 0.0

    def admits(self, w: Array, b: float) -> bool:
        """Tell whether the point meets the constraints, and has a finite penalty."""
        return not self.breach(w, b) and math.isfinite(self.value(w, b))

    def is_feasible(self, width: int) -> bool:
        """Tell whether a point can be found that `admits`, with no data to upset the solver."""
        w, b = _variables(np.zeros(width), 0.0)
        domain = self.own.expression(w, b).domain if self.own else []
        problem = cp.Problem(cp.Minimize(0), self.conditions(w, b) + domain)
        with suppress(cp.SolverError):
            problem.solve("CLARABEL")
        return problem.status == cp.OPTIMAL

    def least_with(self, slope: Array, lam: float) -> float:
        """Return the least of slope·w + (lam/2)‖w‖² + l1‖w‖₁, which is the dual's part of them."""
        beyond = np.maximum(np.abs(slope) - self.l1, 0)
        if lam == 0:
            return 0.0 if beyond.max() <= 1e-12 * self.l1 else -math.inf
        return -float(beyond @ beyond) / (2 * lam)


def _variables(w: Array, b: float) -> tuple[cp.Variable, cp.Variable]:

    return cp.Variable(len(w), name="w", value=w), cp.Variable(name="b", value=b)


def _call(name: str, function: Callable[..., Any], w: cp.Variable, b: cp.Variable) -> Any:
    if not callable(function):
        raise InputError(
            f"`{name}` must be a function of cvxpy's w and b, such as {_EXAMPLES[name]}, "
            f"not {function!r}."
        )
    try:
        found = function(w, b)
        return list(found) if hasattr(found, "__next__") else found
    except MilSocpError:
        raise
    except Exception as error:
        raise InputError(
            f"`{name}` raised {type(error).__name__}: {error}. It is called with two cvxpy "
            f"variables, w of shape {w.shape} and the scalar b, as in {_EXAMPLES[name]}."
        ) from error


def _check_leaves(name: str, written: Any, w: cp.Variable, b: cp.Variable) -> None:
    if {variable.id for variable in written.variables()} - {w.id, b.id}:
        raise InputError(
            f"`{name}` uses a variable other than the w and b that it is given. Write it with "
            "cvxpy's atoms, such as cp.abs or cp.maximum, which need no variable of your own."
        )
    for leaf in (*written.parameters(), *written.constants()):
        if leaf.value is None or np.isnan(abs(leaf.value).sum()):
            raise InputError(f"`{name}` holds NaN, or a cvxpy Parameter that has no value.")
        if np.isinf(abs(leaf.value).max()):
            raise InputError(
                f"`{name}` holds an infinite number, which solvers cannot take. To bound only "
                "some weights, index them, as in w[[0, 2]] >= 0."
            )
