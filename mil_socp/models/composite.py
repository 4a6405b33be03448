"""Composite eMIL: eMIL's loss under the mixed norm of a hierarchy."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.exceptions import InputError
from mil_socp.models.emil import EMIL
from mil_socp.models.hierarchy import Hierarchy, check_hierarchy
from mil_socp.models.hyperplane import Hyperplane, check_normal
from mil_socp.models.losses import LossLike
from mil_socp.models.parts import Line
from mil_socp.models.penalties import ConstraintFunction, Penalty, PenaltyFunction
from mil_socp.models.scores import Score
from mil_socp.support.checks import check_number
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


@dataclass(frozen=True, eq=False)
class MixedNorm(Penalty):
    """(λ/2) Ω(‖w_1‖, …, ‖w_M‖)², where column j of w lies in block ``blocks[j]``."""

    lam: float
    hierarchy: Hierarchy
    blocks: Indices = field(repr=False)
    line = Line("(λ/2) Ω(w)²", r"\frac{\lambda}{2} \Omega(w)^2")
    description = "a mixed norm with p + q ≥ 1 or with groups that overlap"

    @property
    def kind(self) -> str:  # type: ignore[override]
        """It has a gradient unless a level is sparse or groups overlap."""
        tree = self.hierarchy
        return "mixed norm" if tree.sparse_levels or tree.overlaps else "smooth mixed norm"

    def block_norms(self, vector: Array) -> Array:
        """Return the length of each block of a vector over the columns."""
        live = np.flatnonzero(vector != 0)
        return np.sqrt(np.bincount(self.blocks[live], vector[live] ** 2, self.hierarchy.n_kernels))

    def value(self, w: Array, b: float, split: Array | None = None) -> float:
        """Return it. The copies of a block share it in proportion to `split`, or evenly."""
        norms = self.hierarchy.divide(self.block_norms(w), split)
        return 0.5 * self.lam * self.hierarchy.norm(norms) ** 2

    def smoothed(self, w: Array) -> tuple[float, Array]:
        """Return it, and its gradient, which is that of the ridge reweighted by the best σ."""
        sigma = self.hierarchy.sigma(self.block_norms(w))[self.blocks]
        return self.value(w, 0.0), self.lam * w / np.where(sigma > 0, sigma, 1)


class CompositeEMIL(EMIL):
    """`EMIL` under a mixed norm: Σ ω_i loss(f_i, y_i) + (λ/2) Ω(‖w_1‖, …, ‖w_M‖)².

    The blocks w_m are what a `Hierarchy` calls kernels. A block in several groups is split among
    them, and the split is minimised over too. `CCCP` runs this model, and so does `LBFGS`
    where the exponents add up to less than one and no groups overlap.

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
    loss, constraints, penalty
        As for `EMIL`.
    """

    def __init__(
        self,
        ellipsoids: Score,
        y: ArrayLike,
        hierarchy: Hierarchy | None = None,
        *,
        lam: float = 1.0,
        weights: ArrayLike | None = None,
        blocks: ArrayLike | None = None,
        loss: LossLike = "hinge",
        constraints: ConstraintFunction | None = None,
        penalty: PenaltyFunction | None = None,
    ) -> None:
        own: dict[str, Any] = {"loss": loss, "constraints": constraints, "penalty": penalty}
        super().__init__(ellipsoids, y, lam=check_number("lam", lam), weights=weights, **own)
        self.blocks = np.arange(self.n_features) if blocks is None else np.array(blocks)
        if self.blocks.shape != (self.n_features,) or self.blocks.dtype.kind not in "iu":
            raise InputError(f"blocks must number each of the {self.n_features} columns.")
        if self.blocks.min() or not np.bincount(self.blocks).all():
            raise InputError("blocks must be numbered from 0, with no number left out.")
        unit = "column" if blocks is None else "block"
        self.hierarchy = check_hierarchy(hierarchy, range(self.blocks.max() + 1), unit)

    @property
    def regulariser(self) -> MixedNorm:
        """The penalty whose strength is λ."""
        return MixedNorm(self.lam, self.hierarchy, self.blocks)

    @property
    def plain(self) -> EMIL:
        """The same model with the ridge for Ω. Each step is one of its own, on scaled columns."""
        plain = object.__new__(EMIL)
        vars(plain).update(vars(self))
        return plain.changed()

    def as_ridge(self) -> EMIL:
        """Return the model under the ridge that Ω nearly is, while the blocks are of one size."""
        even = self.hierarchy.equal_sigma[self.blocks]
        return self.plain.changed(lam=self.lam / even.mean()).as_ridge()

    @property
    def is_convex(self) -> bool:
        """Whether F is known to be convex: Ω is a norm, and every positive bag is one point."""
        terms, sizes = self.datafit.terms, self.score.factors.sizes
        points = not sizes[terms.owners[terms.signs < 0]].any()
        return self.hierarchy.is_convex and points and not self.extra

    def objective(self, w: ArrayLike, b: float, split: Array | None = None) -> float:
        """Return F. Where groups overlap, pass a solution's `split`: None is an even one."""
        w = check_normal(w, self.n_features)
        return self.total_loss(w, b) + self.regulariser.value(w, b, split) + self.extra.value(w, b)

    def evaluate(self, point: Hyperplane) -> tuple[CompositePlane, float]:
        """Return `point` with its best σ, and its objective."""
        plane = self.plane(point.w, point.b, getattr(point, "split", None))
        return plane, self.objective(plane.w, plane.b, plane.split)

    def norms(self, w: ArrayLike, split: Array | None = None) -> Array:
        """Return the norm of each leaf's part of `w`, of shape (n_leaves,)."""
        lengths = self.regulariser.block_norms(check_normal(w, self.n_features))
        return self.hierarchy.divide(lengths, split)

    def plane(self, w: Array, b: float, split: Array | None = None) -> CompositePlane:
        """Return (w, b) with its best σ. Copies of a block share it in proportion to `split`."""
        tree = self.hierarchy
        split = tree.divide(np.ones(tree.n_kernels), split) if tree.overlaps else None
        return CompositePlane(w, b, tree.sum_by_kernel(tree.sigma(self.norms(w, split))), split)

    def __repr__(self) -> str:
        return f"CompositeEMIL({len(self.y)} bags, {self.hierarchy!r}, lam={self.lam:g})"
