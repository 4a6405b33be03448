"""The solution of every linear model of bags, and what loops need of such a model."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.exceptions import InputError
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False)
class Hyperplane:
    """The instance score x ↦ w·x + b.

    Attributes
    ----------
    w : ndarray of shape (n_features,)
    b : float
    """

    w: Array
    b: float


@dataclass(frozen=True, eq=False)
class Slope:
    """A function's value at (w, b), and its derivatives there.

    Attributes
    ----------
    value : float
    w : ndarray of shape (n_features,)
    b : float
    """

    value: float
    w: Array
    b: float

    def with_ridge(self, lam: float, w: Array) -> "Slope":
        """Add (λ/2)‖w‖²."""
        return Slope(self.value + 0.5 * lam * float(w @ w), self.w + lam * w, self.b)


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """Each column's mean and variance, of shape (n_features,). A constant has variance zero."""

    means: Array
    variances: Array


@runtime_checkable
class BagModel(Protocol):
    """A model whose solution is a `Hyperplane`."""

    @property
    def n_features(self) -> int:
        """The length of w."""

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return the objective at (w, b)."""


@runtime_checkable
class SmoothModel(BagModel, Protocol):
    """A model of bags that has a gradient, with the ridge `lam` and its losses' `weights`."""

    lam: float
    weights: Array

    @property
    def columns(self) -> ColumnMoments:
        """Each feature's mean and variance."""

    def smoothed(self, w: ArrayLike, b: float, delta: float) -> Slope:
        """Return the objective with its corners rounded over a width `delta`, and its gradient."""


def check_normal(w: ArrayLike, n_features: int) -> Array:
    """Return `w` as a finite vector with one entry a feature."""
    normal = np.asarray(w, dtype=float)
    if normal.shape != (n_features,):
        raise InputError(f"w must have shape ({n_features},), not {normal.shape}.")
    if not np.isfinite(normal).all():
        raise InputError("w holds NaN or infinity.")
    return normal


def as_hyperplane(start: Any, n_features: int) -> Hyperplane:
    """Return a checked copy of a start given as a solution, a Result or a pair (w, b)."""
    start = getattr(start, "solution", start)
    given = start if isinstance(start, Hyperplane) else Hyperplane(np.zeros(0), 0.0)
    pair = (start.w, start.b) if hasattr(start, "w") else start
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and np.size(pair[1]) == 1
    if not (is_pair and np.isfinite(b := float(np.ravel(pair[1])[0]))):
        raise InputError("start must be a solution, or a pair (w, b) with one finite b.")
    return replace(given, w=check_normal(pair[0], n_features).copy(), b=b)
