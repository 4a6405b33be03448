"""Call a user's function of cvxpy expressions, and take values and slopes from what it returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.special import logsumexp, softmax

from mil_socp.exceptions import InputError
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array

ExpressionFunction: TypeAlias = Callable[["cp.Expression"], "cp.Expression"]
_Pullback: TypeAlias = Callable[[Array], Array | float]
# The relative step of a central difference.
_STEP = 1e-6
_ARITHMETIC = {"AddExpression", "NegExpression", "multiply", "DivExpression"}
_RESHAPES = {"Promote", "reshape", "nonneg_wrap"}


def call(name: str, example: str, function: Callable[..., object], *arguments: cp.Variable) -> Any:
    """Return what the setting `name` gives for these variables. Any error names the setting."""
    if not callable(function):
        raise InputError(f"`{name}` must be a function, such as {example}, not {function!r}.")
    try:
        found = function(*arguments)
        return list(found) if hasattr(found, "__next__") else found  # type: ignore[call-overload]
    except Exception as error:
        cause = " ".join(str(error).split(". ")[0].split()).rstrip(".")
        given = " and ".join(f"{each.name()} of shape {each.shape}" for each in arguments)
        raise InputError(
            f"`{name}` raised {type(error).__name__}: {cause}. It is called with cvxpy's {given}, "
            f"as in {example}. Build it from cvxpy's functions, and not NumPy's."
        ) from error


def check_convex(name: str, example: str, found: object, shape: tuple[int, ...]) -> cp.Expression:
    """Return `found` if it is a convex expression of this shape, with usable numbers in it."""
    if not isinstance(found, cp.Expression) or (found.shape != shape and (shape or found.size > 1)):
        wanted = "one value for each entry" if shape else "a single value"
        given = f" of shape {found.shape}" if hasattr(found, "shape") else ""
        raise InputError(
            f"`{name}` must return one cvxpy expression with {wanted}, as {example} does, not a "
            f"{type(found).__name__}{given}."
        )
    if not found.is_convex():
        raise InputError(
            f"The `{name}` {found} is not convex by cvxpy's rules, so no step can be solved. "
            "Build it from convex atoms, such as cp.pos, cp.max or cp.norm1, times numbers "
            "above zero, or a cp.Parameter(nonneg=True)."
        )
    _check_leaves(name, found)
    return found if found.shape == shape else cp.sum(found)


def call_constraints(
    example: str, function: Callable[..., object], *arguments: cp.Variable
) -> list[cp.Constraint]:
    """Return the convex constraints that the setting `constraints` gives for these variables."""
    found = call("constraints", example, function, *arguments)
    listed = list(found) if isinstance(found, list | tuple) else [found]
    for number, entry in enumerate(listed):
        if not isinstance(entry, cp.Constraint):
            raise InputError(
                f"`constraints` must return a list of cvxpy constraints, as {example} does, but "
                f"entry {number} is a {type(entry).__name__}."
            )
        if not entry.is_dcp():
            raise InputError(
                f"Entry {number} of `constraints`, {entry}, is not convex by cvxpy's rules. "
                "Write convex <= concave, or affine == affine."
            )
        _check_leaves("constraints", entry)
    return listed


def _check_leaves(name: str, written: cp.Expression | cp.Constraint) -> None:
    """Refuse numbers and variables that no cone solver takes."""
    if any(v.attributes["boolean"] or v.attributes["integer"] for v in written.variables()):
        raise InputError(f"`{name}` has an integer variable, so it is not convex.")
    for leaf in (*written.parameters(), *written.constants()):
        if leaf.value is None or np.isnan(np.sum(abs(leaf.value))):
            raise InputError(f"`{name}` holds NaN, or a cvxpy Parameter that has no value.")
        if np.isinf(np.max(abs(leaf.value))):
            raise InputError(
                f"`{name}` holds an infinite number, which solvers cannot take. To bound only "
                "some weights, use `bounds`, or index them, as in w[[0, 2]] >= 0."
            )


def of_one_variable(
    name: str, example: str, function: ExpressionFunction, size: int
) -> cp.Expression:
    """Return a loss or a pooling as a checked expression of one new vector."""
    letter, shape = ("m", (size,)) if name == "loss" else ("z", ())
    variable = cp.Variable(size, name=letter, value=np.ones(size))
    found = check_convex(name, example, call(name, example, function, variable), shape)
    if [leaf.id for leaf in found.variables()] != [variable.id]:
        raise InputError(f"`{name}` must depend on its argument, and on no other cvxpy variable.")
    with np.errstate(all="ignore"):
        call(name, example, lambda _: found.value, variable)
    return found


def values_and_slopes(expression: cp.Expression, rows: Array) -> tuple[Array, Array]:
    """Return a scalar expression of one vector at each of `rows`, and its gradient there.

    cvxpy's own `grad` takes milliseconds for each row. So the common atoms are evaluated for all
    rows at once, and only an expression with another atom is left to it.
    """
    try:
        with np.errstate(all="ignore"):
            values, pull_back = _forward(expression, rows.astype(float))
            return values[:, 0], np.nan_to_num(pull_back(np.ones((len(rows), 1))))
    except NotImplementedError:
        (variable,), found, slopes = expression.variables(), [], []
        for row in rows:
            variable.value = row
            found.append(float(expression.value))
            slope = expression.grad[variable]
            slopes.append(np.ravel(slope.toarray() if hasattr(slope, "toarray") else slope))
        return np.array(found), np.array(slopes, float)


def _forward(node: Any, rows: Array) -> tuple[Array, _Pullback]:
    """Return the node's value for each row, and what carries a slope by it back to the rows."""
    if node.ndim > 1:
        raise NotImplementedError
    if node.is_constant():
        return np.reshape(node.value, (1, -1)).astype(float), lambda slope: 0.0
    if not node.args:
        return rows, lambda slope: slope
    kind, found = type(node).__name__, [_forward(argument, rows) for argument in node.args]
    given, places = [value for value, _ in found], range(len(found))
    if kind in _RESHAPES:
        value, partials = np.broadcast_to(given[0], (len(rows), node.size)), [np.ones(1)]
    elif kind == "maximum":
        # Differences would give each of three equal arguments a half.
        largest = np.argmax(np.broadcast_arrays(*given), axis=0)
        value, partials = node.numeric(given), [largest == k for k in places]
    elif kind in _ARITHMETIC or isinstance(node, cp.atoms.elementwise.elementwise.Elementwise):
        value, partials = node.numeric(given), [_difference(node, given, k) for k in places]
    else:
        value, *partials = _reduce(kind.removesuffix("Approx"), node, *given)

    def pull_back(slope: Array) -> Array | float:
        parts = zip(found, (slope * partial for partial in partials), strict=False)
        return sum(
            back(part.sum(axis=1, keepdims=True) if argument.shape[1] == 1 else part)
            for (argument, back), part in parts
        )

    return value, pull_back


def _difference(node: Any, given: list[Array], k: int) -> Array:
    """Return an entrywise atom's slope by its argument `k`. At a corner it is the mean of both."""
    step = _STEP * (np.abs(given[k]).max() or 1.0)
    up, down = (node.numeric([*given[:k], given[k] + s, *given[k + 1 :]]) for s in (step, -step))
    return np.nan_to_num((up - down) / (2 * step))


def _reduce(kind: str, node: Any, x: Array, *others: Array) -> tuple[Array, Array]:
    """Return an atom that takes a vector to a number, for each row of `x`, and its gradient."""
    if kind == "log_sum_exp":
        return logsumexp(x, axis=1, keepdims=True), softmax(x, axis=1)
    if kind == "Sum":
        slopes = np.ones(x.shape)
    elif kind in ("max", "sum_largest"):
        ranks = np.argsort(np.argsort(-x, axis=1), axis=1)
        slopes = np.clip(float(getattr(node, "k", 1)) - ranks, 0, 1)
    elif kind == "norm1" or (kind == "Pnorm" and node.p >= 1):
        p = float(getattr(node, "p", 1))
        lengths = np.linalg.norm(x, p, axis=1, keepdims=True)
        slopes = np.sign(x) * np.abs(x / np.where(lengths > 0, lengths, 1)) ** (p - 1)
    elif kind == "quad_over_lin" and node.args[1].is_constant():
        return (x * x).sum(axis=1, keepdims=True) / others[0], 2 * x / others[0]
    else:
        raise NotImplementedError
    return (slopes * x).sum(axis=1, keepdims=True), slopes
