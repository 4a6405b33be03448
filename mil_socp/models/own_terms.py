"""The user's own penalty and constraints, as functions of cvxpy's w and b."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mil_socp.exceptions import InputError, MilSocpError
from mil_socp.support.types import Array

if TYPE_CHECKING:
    import cvxpy as cp

PenaltyFunction: TypeAlias = Callable[["cp.Variable", "cp.Variable"], "cp.Expression"]
ConstraintFunction: TypeAlias = Callable[["cp.Variable", "cp.Variable"], Iterable["cp.Constraint"]]
_EXAMPLES = {"penalty": "lambda w, b: cp.norm1(w)", "constraints": "lambda w, b: [w >= 0]"}
# Solvers meet a constraint to about their own tolerance, relative to the size of the point.
_BREACH = 1e-5


@dataclass(frozen=True)
class OwnTerms:
    """A `Penalty` with constraints. Either function may be None; each is checked when called."""

    penalty: PenaltyFunction | None
    constraints: ConstraintFunction | None

    @classmethod
    def of(
        cls, penalty: PenaltyFunction | None, constraints: ConstraintFunction | None, width: int
    ) -> OwnTerms | None:
        """Return the terms, tried on variables of this width, or None if there are none."""
        if penalty is None and constraints is None:
            return None
        terms, variables = cls(penalty, constraints), _variables(np.zeros(width), 0.0)
        terms.expression(*variables)
        terms.conditions(*variables)
        return terms

    def expression(self, w: cp.Variable, b: cp.Variable) -> cp.Expression:
        """Return the penalty in cvxpy."""
        import cvxpy as cp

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
        import cvxpy as cp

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

    def admits(self, w: Array, b: float) -> bool:
        """Tell whether the point meets the constraints, and has a finite penalty."""
        return not self.breach(w, b) and math.isfinite(self.value(w, b))

    def is_feasible(self, width: int) -> bool:
        """Tell whether a point can be found that `admits`, with no data to upset the solver."""
        import cvxpy as cp

        w, b = _variables(np.zeros(width), 0.0)
        problem = cp.Problem(cp.Minimize(0), self.conditions(w, b) + self.expression(w, b).domain)
        with suppress(cp.SolverError):
            problem.solve("CLARABEL")
        return problem.status == cp.OPTIMAL

    def breach(self, w: Array, b: float) -> float:
        """Return the largest violation of a constraint, or zero if all hold to a solver's error."""
        with np.errstate(all="ignore"):
            sizes = [np.max(entry.violation()) for entry in self.conditions(*_variables(w, b))]
        worst = float(np.nan_to_num(np.max(sizes, initial=0), nan=math.inf))
        return worst if worst > _BREACH * max(np.abs(w).max(), abs(b), 1) else 0.0


def _variables(w: Array, b: float) -> tuple[cp.Variable, cp.Variable]:
    import cvxpy as cp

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
