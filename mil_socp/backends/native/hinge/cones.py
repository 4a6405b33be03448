"""Arithmetic on many second-order cones at once, and the weights of a Newton step.

A vector holds every cone's head and then every cone's tail, so each operation is a few array
calls and a segment sum. A cone with no tail is the half-line.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from mil_socp.data.bags import Bags
from mil_socp.data.segments import summing_matrix
from mil_socp.support.types import Array, Indices


class Cones:
    """A product of `count` cones, where tail entry j belongs to cone ``owners[j]``."""

    def __init__(self, count: int, owners: Indices) -> None:
        self.count = count
        self.members = np.concatenate([np.arange(count), owners])
        self.reflection = np.concatenate([np.ones(count), -np.ones(len(owners))])
        # The slack and the multiplier are the rows of one array, and share each segment sum.
        self.pair_members = np.concatenate([self.members, self.members + count])
        self._pair_owners = np.concatenate([owners, owners + count])

    def dot(self, left: Array, right: Array) -> Array:
        """Return each cone's inner product."""
        return cast("Array", np.bincount(self.members, left * right))

    def tail_norms(self, pair: Array) -> Array:
        """Return the norms of the tails of two stacked vectors, of shape (2, count)."""
        squares = np.square(pair[:, self.count :]).ravel()
        return np.sqrt(np.bincount(self._pair_owners, squares, 2 * self.count)).reshape(2, -1)

    def product(self, left: Array, right: Array) -> Array:
        """Return the Jordan product, (l·r, l₀r₁ + r₀l₁)."""
        result = left[self.members] * right + right[self.members] * left
        result[: self.count] = self.dot(left, right)
        return result

    def divide(self, target: Array, by: Array, determinants: Array) -> Array:
        """Solve ``product(by, x) = target``, given the determinants of `by`."""
        heads = self.dot(by * self.reflection, target) / determinants
        result = (target - heads[self.members] * by) / by[self.members]
        result[: self.count] = heads
        return result


class NesterovTodd:
    """The Nesterov–Todd scaling W of a slack s and a multiplier z: W z = W⁻¹ s.

    For each cone W² = η² (2 v vᵀ − J), where J reflects the tail and vᵀJ v = 1.

    Attributes
    ----------
    dual : ndarray
        z.
    eta_squared : ndarray of shape (count,)
    axis : ndarray
        v, laid out as any vector; `axis_heads` and `axis_tails` are its two parts.
    determinants : ndarray of shape (count,)
        Those of W z.
    """

    def __init__(self, cones: Cones, pair: Array) -> None:
        self.cones, self._pair, self.dual = cones, pair, pair[1]
        heads, norms = pair[:, : cones.count], cones.tail_norms(pair)
        self._pair_determinants = (heads - norms) * (heads + norms)
        roots = np.sqrt(self._pair_determinants)
        slack, dual = pair / roots.take(cones.members, axis=1)
        length = np.sqrt(2 + 2 * cones.dot(slack, dual))
        self.axis = (slack + dual * cones.reflection) / length[cones.members]
        self.axis_heads, self.axis_tails = self.axis[: cones.count], self.axis[cones.count :]
        self.eta_squared = roots[0] / roots[1]
        self.determinants = roots[0] * roots[1]
        self._eta = np.sqrt(self.eta_squared)[cones.members]

    def apply(self, vector: Array) -> Array:
        """Return W times `vector`."""
        cones = self.cones
        heads = cones.dot(self.axis, vector)
        along = (heads + vector[: cones.count]) / (1 + self.axis_heads)
        result = vector + along[cones.members] * self.axis
        result[: cones.count] = heads
        result *= self._eta
        return result

    def apply_inverse(self, vector: Array) -> Array:
        """Return W⁻¹ times `vector`."""
        return self.cones.reflection * self.apply(self.cones.reflection * vector) / self._eta**2

    def apply_twice(self, vector: Array) -> Array:
        """Return W² times `vector`."""
        along = 2 * self.cones.dot(self.axis, vector)[self.cones.members]
        return self._eta**2 * (along * self.axis - self.cones.reflection * vector)

    def longest_step(self, step: Array) -> float:
        """Return the largest t that keeps both rows of ``pair + t · step`` inside the cones."""
        reflected, determinants = step * self.cones.reflection, self._pair_determinants.ravel()
        cross = np.bincount(self.cones.pair_members, (reflected * self._pair).ravel())
        own = np.bincount(self.cones.pair_members, (reflected * step).ravel())
        # This is minus the smallest eigenvalue of the step, seen from the point.
        approach = (np.sqrt(np.abs(cross * cross - own * determinants)) - cross) / determinants
        return 1 / max(float(approach.max()), 1e-12)


@dataclass(frozen=True, eq=False)
class Weighting:
    """The matrix T with TᵀT = S⁻¹, which has one block for each term.

    It maps a term's head m and tail t to ``heads · (m + shares·t)`` and
    ``(I − axes axesᵀ)(tails ∘ t)``. Norms and poolings differ only in these four arrays.

    Attributes
    ----------
    factors : Bags
        Says which term each tail entry belongs to.
    heads : ndarray of shape (n_terms,)
    tails, shares, axes : ndarray of shape (n_factor_rows,)
        No term's axis is longer than one.
    """

    factors: Bags
    heads: Array
    tails: Array
    shares: Array
    axes: Array

    def apply(self, vector: Array) -> Array:
        """Return T times a vector."""
        head, tail = vector[: len(self.heads)], vector[len(self.heads) :]
        head = self.heads * (head + self._sums(self.shares * tail))
        return np.concatenate([head, self._flatten(self.tails * tail)])

    def apply_transposed(self, vector: Array) -> Array:
        """Return Tᵀ times a vector."""
        head = self.heads * vector[: len(self.heads)]
        tail = self.tails * self._flatten(vector[len(self.heads) :])
        return np.concatenate([head, tail + self.shares * head[self.factors.owners]])

    def apply_in_place(self, matrix: Array) -> Array:
        """Overwrite a dense matrix with T times it, and return it."""
        head, tail = matrix[: len(self.heads)], matrix[len(self.heads) :]
        head += summing_matrix(self.factors.offsets, self.shares) @ tail
        head *= self.heads[:, None]
        tail *= self.tails[:, None]
        along = summing_matrix(self.factors.offsets, self.axes)
        tail -= along.T @ (along @ tail)
        return matrix

    def _sums(self, tail: Array) -> Array:
        return cast("Array", np.bincount(self.factors.owners, tail, len(self.heads)))

    def _flatten(self, tail: Array) -> Array:
        return tail - self.axes * self._sums(self.axes * tail)[self.factors.owners]
