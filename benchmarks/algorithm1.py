"""The rival: the paper's Algorithm 1, as a careful user would write it in plain cvxpy.

It starts at Eq. 18, rebuilds Eq. 22 each round with one cone a bag, solves with ECOS's defaults,
and stops at a relative fall of 1e-4. It shares no code with the package.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np

from mil_socp.support.types import Array


@dataclass(frozen=True)
class Fit:
    """Where Algorithm 1 ended."""

    objective: float
    rounds: int


def algorithm_1(bags: Sequence[Array], y: Array, lam: float, tol: float = 1e-4) -> Fit:
    centres = np.array([bag.mean(axis=0) for bag in bags])
    factors = [_factor(bag) for bag in bags]

    objective = partial(_objective, centres, factors, y, lam)
    w, b = _equation_18(centres, y, lam)
    value, rounds = objective(w, b), 0
    while True:
        w, b = _equation_22(centres, factors, y, lam, w)
        before, value, rounds = value, objective(w, b), rounds + 1
        if before - value <= tol * before:
            return Fit(min(before, value), rounds)


def objective_of(bags: Sequence[Array], y: Array, lam: float, w: Array, b: float) -> float:
    """Return Eq. 6, to judge anyone's answer."""
    centres = np.array([bag.mean(axis=0) for bag in bags])
    return _objective(centres, [_factor(bag) for bag in bags], y, lam, w, b)


def _objective(
    centres: Array, factors: Sequence[Array], y: Array, lam: float, w: Array, b: float
) -> float:
    scores = np.array([np.linalg.norm(factor @ w) for factor in factors]) + centres @ w + b
    return float(np.maximum(0, 1 - y * scores).sum() + lam / 2 * w @ w)


def _factor(bag: Array) -> Array:
    centred = (bag - bag.mean(axis=0)) / np.sqrt(max(len(bag) - 1, 1))
    return np.linalg.qr(centred, mode="r") if len(bag) > bag.shape[1] else centred


def _equation_18(centres: Array, y: Array, lam: float) -> tuple[Array, float]:
    w, b = cp.Variable(centres.shape[1]), cp.Variable()
    loss = cp.sum(cp.pos(1 - cp.multiply(y, centres @ w + b)))
    cp.Problem(cp.Minimize(loss + lam / 2 * cp.sum_squares(w))).solve(solver=cp.ECOS)
    return w.value, float(b.value)


def _equation_22(
    centres: Array, factors: Sequence[Array], y: Array, lam: float, at: Array
) -> tuple[Array, float]:
    pull = centres[y > 0].sum(axis=0)
    for i in np.flatnonzero(y > 0):
        image = factors[i] @ at
        if image.any():
            pull += factors[i].T @ image / np.linalg.norm(image)
    w, b, xi, theta = cp.Variable(len(at)), cp.Variable(), cp.Variable(len(y)), cp.Variable()
    gamma = (1 - pull @ w - np.sum(y > 0) * b + cp.sum(xi) - theta) / 2
    constraints = [cp.SOC(1 - gamma, cp.hstack([gamma, np.sqrt(lam / 2) * w])), xi >= 0]
    for i, factor in enumerate(factors):
        constraints.append(cp.SOC(xi[i] + y[i] - centres[i] @ w - b, factor @ w))
    cp.Problem(cp.Minimize(theta), constraints).solve(solver=cp.ECOS)
    return w.value, float(b.value)
