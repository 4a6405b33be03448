"""Arithmetic on many second-order cones at once, and the weights of a Newton step.

A vector holds every cone's head and then every cone's tail, so each operation is a few array
calls and a segment sum. A cone with no tail is the half-line.
"""

from typing import cast

import numpy as np
from scipy import sparse

from mil_socp.support.types import Array, Indices, Matrix


class Cones:
    """A product of `count` cones, where tail entry j belongs to cone ``owners[j]``."""

    def __init__(self, count: int, owners: Indices) -> None:
        self.count = count
        self.members = np.concatenate([np.arange(count), owners])
        self.reflection = np.concatenate([np.ones(count), -np.ones(len(owners))])
        # The slack and the multiplier are the rows of one array, and share each segment sum.
        self.pair_members = np.concatenate([self.members, self.members + count])

    def dot(self, left: Array, right: Array) -> Array:
        """Return each cone's inner product."""
        return cast("Array", np.bincount(self.members, left * right))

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
        heads, squares = pair[:, : cones.count], np.square(pair) * (cones.reflection < 0)
        norms = np.sqrt(np.bincount(cones.pair_members, squares.ravel())).reshape(2, -1)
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


class Weighting:
    """The matrix T with TᵀT = S⁻¹, which has one block for each term.

    It maps a term's head m and tail t to ``heads · (m + shares·t)`` and
    ``(I − axes axesᵀ)(tails ∘ t)``. Norms and poolings differ only in these four arrays.

    Parameters
    ----------
    owners : ndarray of shape (n_factor_rows,)
        The term of each tail entry.
    heads : ndarray of shape (n_terms,)
    tails, shares, axes : ndarray of shape (n_factor_rows,)
        No term's axis is longer than one.
    """

    def __init__(
        self, owners: Indices, heads: Array, tails: Array, shares: Array, axes: Array
    ) -> None:
        size = len(heads) + len(tails)
        in_tails = owners, np.arange(len(heads), size)
        mixing = sparse.csr_array((heads[owners] * shares, in_tails), shape=(size, size))
        self._scaling = mixing + sparse.diags_array(np.concatenate([heads, tails]), format="csr")
        self._axes = sparse.csr_array((axes, in_tails), shape=(len(heads), size))
        self._scaling_t, self._axes_t = self._scaling.T, self._axes.T

    def apply(self, values: Matrix) -> Matrix:
        """Return T times a vector or a matrix."""
        scaled = self._scaling @ values
        return scaled - self._axes_t @ (self._axes @ scaled)

    def apply_transposed(self, vector: Array) -> Array:
        """Return Tᵀ times a vector."""
        return self._scaling_t @ (vector - self._axes_t @ (self._axes @ vector))
