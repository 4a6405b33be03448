"""Kernel functions: each maps two sets of samples to the matrix of their inner products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mil_socp.support.types import Array, Matrix

KernelFunction: TypeAlias = Callable[[Any, Any], Array]
_FEW = 9


def inner_products(left: Matrix, right: Matrix) -> Array:
    """Return x·x′ for every row x of `left` and x′ of `right`."""
    products = left @ right.T
    return np.asarray(products.toarray() if sparse.issparse(products) else products, dtype=float)


def origin_of(samples: Matrix) -> Array | None:
    """Return a point amid dense samples, which one huge value cannot drag away."""
    if sparse.issparse(samples):
        return None
    few = samples[:: len(samples) // _FEW + 1]
    return np.sort(few, axis=0)[len(few) // 2]


def squared_distances(left: Matrix, right: Matrix) -> Array:
    """Return ‖x − x′‖² for every row x of `left` and x′ of `right`."""
    if not sparse.issparse(left) and (origin := origin_of(right)) is not None:
        # Far from the origin, the expansion below would cancel to noise.
        left, right = left - origin, right - origin
    distances = inner_products(left, right)
    distances *= -2
    distances += (left * left).sum(axis=1)[:, None]
    distances += (right * right).sum(axis=1)
    return np.maximum(distances, 0, out=distances)


@dataclass(frozen=True)
class Linear:
    """k(x, x′) = x·x′."""

    def __call__(self, left: Matrix, right: Matrix) -> Array:
        """Return the (n_left, n_right) kernel matrix."""
        return inner_products(left, right)


@dataclass(frozen=True)
class Polynomial:
    """k(x, x′) = (gamma x·x′ + coef0)^degree."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0

    def __call__(self, left: Matrix, right: Matrix) -> Array:
        """Return the (n_left, n_right) kernel matrix."""
        return self.of_products(inner_products(left, right))

    def of_products(self, products: Array, out: Array | None = None) -> Array:
        """Return the kernel's values, given x·x′."""
        values = np.multiply(products, self.gamma, out=out)
        values += self.coef0
        if self.degree == 3:
            # NumPy's power is many times slower than a product.
            values *= values * values
        else:
            values **= self.degree
        return values


@dataclass(frozen=True)
class Gaussian:
    """k(x, x′) = exp(−gamma ‖x − x′‖²)."""

    gamma: float

    def __call__(self, left: Matrix, right: Matrix) -> Array:
        """Return the (n_left, n_right) kernel matrix."""
        distances = squared_distances(left, right)
        return self.of_distances(distances, out=distances)

    def of_distances(self, distances: Array, out: Array | None = None) -> Array:
        """Return the kernel's values, given ‖x − x′‖²."""
        exponents = np.multiply(distances, -self.gamma, out=out)
        return np.exp(exponents, out=exponents)
