"""Composite eMIL: eMIL's loss under the mixed norm of a hierarchy."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.models.columns import ColumnMoments
from mil_socp.models.emil import EMIL
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.models.hyperplane import Hyperplane, check_normal
from mil_socp.models.losses import LossLike
from mil_socp.models.protocols import require
from mil_socp.models.scores import Score
from mil_socp.support.checks import check_weights
from mil_socp.support.types import Array, Indices


@dataclass(frozen=True, eq=False)
class CompositePlane(Hyperplane):
    """A `Hyperplane`, with the weights of its blocks.

    Attributes
    ----------
    sigma : ndarray of shape (n_blocks,)
        The weights that suit `w` best.
    split : ndarray of shape (n_leaves,) or None
        Where groups overlap, the part of its block's w that each copy holds.
    """

    sigma: Array
    split: Array | None = None


class CompositeEMIL:
    """F(w, b) = Σ ω_i loss(f_i, y_i) + (λ/2) Ω(‖w_1‖, …, ‖w_M‖)², with f_i as in `EMIL`.

    The blocks w_m are what a `Hierarchy` calls kernels. A block in several groups is split among
    them, and the split is minimised over too. `CompositeCCCP` runs this model.

    Parameters
    ----------
    ellipsoids : Ellipsoids or PooledBags
    y : array of shape (n_bags,)
        +1 or −1.
    hierarchy : Hierarchy, optional
        The mixed norm Ω. By default the ℓ1 norm of the blocks.
    lam : float
        λ, above zero.
    weights : array of shape (n_bags,), optional
        ω, zero or more. One by default.
    blocks : array of int of shape (n_features,), optional
        The block of each column, numbered from 0. By default each column is a block.
    loss : str or Loss
        As for `EMIL`.

    Attributes
    ----------
    plain : EMIL
        The same bags, labels, weights and λ under the ridge penalty.
    """

    def __init__(
        self,
        ellipsoids: Score,
        y: Any,
        hierarchy: Hierarchy | None = None,
        *,
        lam: float = 1.0,
        weights: Any = None,
        blocks: Any = None,
        loss: LossLike = "hinge",
    ) -> None:
        self.plain = EMIL(ellipsoids, y, lam=lam, weights=weights, loss=loss)
        self.lam, self.n_features = self.plain.lam, self.plain.n_features
        self.largest_product = self.plain.largest_product
        self.blocks = _check_blocks(blocks, self.n_features)
        count = int(self.blocks.max()) + 1
        if hierarchy is None:
            hierarchy = Hierarchy(p=0, q=1, kernels=count)
        if not isinstance(hierarchy, Hierarchy):
            raise InputError(f"hierarchy must be a Hierarchy, not {type(hierarchy).__name__}.")
        hierarchy.check_covers(range(count), "column" if blocks is None else "block")
        self.hierarchy = hierarchy

    @property
    def columns(self) -> ColumnMoments:
        """Each feature's mean and variance."""
        return self.plain.columns

    @property
    def is_convex(self) -> bool:
        """Whether F is convex: Ω is a norm, and every positive bag is a single point."""
        plain = self.plain
        falling = plain.terms.owners[plain.terms.signs < 0]
        return self.hierarchy.is_convex and not plain.score.factors.heights[falling].any()

    @property
    def constant_objective(self) -> float:
        """The least objective at w = 0."""
        return self.plain.constant_objective

    def balanced(self) -> list[Self]:
        """Return the model with equal weight on both classes, unless it has that already."""
        models = []
        for plain in self.plain.balanced():
            models.append(copy.copy(self))
            models[-1].plain = plain
        return models

    def scores(self, w: Any, b: float) -> Array:
        """Return f_i, of shape (n_bags,). Its sign is the prediction."""
        return self.plain.scores(w, b)

    def objective(self, w: Any, b: float, split: Any = None) -> float:
        """Return F. Where groups overlap, pass a solution's `split`: None is an even one."""
        return self.plain.total_loss(w, b) + self.penalty(w, b, split)

    def penalty(self, w: Any, b: float, split: Any = None) -> float:
        """Return (λ/2) Ω²."""
        return 0.5 * self.lam * self.hierarchy.norm(self.norms(w, split)) ** 2

    def norms(self, w: Any, split: Any = None) -> Array:
        """Return the norm of each leaf's part of `w`, of shape (n_leaves,)."""
        lengths = self.block_norms(check_normal(w, self.n_features))
        if self.hierarchy.n_leaves == len(lengths):
            return lengths
        return lengths[self.hierarchy.leaf_kernels] * self._parts(split)

    def block_norms(self, vector: Array) -> Array:
        """Return the length of each block of a vector over the columns."""
        live, lengths = np.flatnonzero(vector != 0), np.zeros(self.hierarchy.n_kernels)
        np.add.at(lengths, self.blocks[live], vector[live] ** 2)
        return np.sqrt(lengths, out=lengths)

    def plane(self, w: Array, b: float, split: Any = None) -> CompositePlane:
        """Return (w, b) with its best σ. Copies of a block share it in proportion to `split`."""
        hierarchy = self.hierarchy
        split = self._parts(split) if hierarchy.n_leaves > hierarchy.n_kernels else None
        sigma = hierarchy.sum_by_kernel(hierarchy.sigma(self.norms(w, split)))
        return CompositePlane(w, b, sigma, split)

    def column_scales(self, sigma: Any) -> Array:
        """Return sqrt(σ) for each column. With σ fixed, F is eMIL on columns scaled by these."""
        sigma = check_weights(sigma, self.hierarchy.n_kernels, "block", name="sigma")
        if not sigma.any():
            raise InputError("Every sigma is zero: at least one block must have a weight.")
        return np.sqrt(sigma)[self.blocks]

    def _parts(self, split: Any) -> Array:
        hierarchy = self.hierarchy
        parts = check_weights(split, hierarchy.n_leaves, "leaf", name="split")
        parts = np.where(hierarchy.sum_by_kernel(parts)[hierarchy.leaf_kernels] > 0, parts, 1.0)
        return parts / hierarchy.sum_by_kernel(parts)[hierarchy.leaf_kernels]

    def __repr__(self) -> str:
        return f"CompositeEMIL({len(self.plain.y)} bags, {self.hierarchy!r}, lam={self.lam:g})"


def check_composite(model: object, user: str) -> CompositeEMIL:
    """Return `model` if it is a `CompositeEMIL`, which `user` needs."""
    return require(model, CompositeEMIL, user, "a CompositeEMIL model")


def _check_blocks(blocks: Any, n_features: int) -> Indices:
    if blocks is None:
        return np.arange(n_features)
    owners = np.array(blocks)
    if owners.shape != (n_features,) or owners.dtype.kind not in "iu":
        raise InputError(f"blocks must hold one whole number for each of the {n_features} columns.")
    if not np.array_equal(used := np.unique(owners), np.arange(len(used))):
        raise InputError("blocks must be numbered from 0, with no number left out.")
    return owners.astype(np.intp)
