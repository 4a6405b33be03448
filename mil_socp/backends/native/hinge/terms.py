"""What the loss and the pooling put into the dual problem: its cones, and a smooth cost ψ.

The multipliers z = (a, u) maximise h·a − ψ(z) − ‖c + Mᵀz‖²/2λ, with c₀ + e·a = 0 and with
(ω, 0, …) + C z inside the cones. A vector in the cones begins with one half-line for each
a_i ≤ ω_i, and goes on with z itself.

| part | in the cones | in ψ |
|---|---|---|
| hinge, ε-insensitive | 0 ≤ a ≤ ω | |
| logistic | 0 ≤ a ≤ ω | a log a + (ω − a) log(ω − a) |
| squared | 0 ≤ a | a²/2ω |
| norm | ‖u‖ ≤ a | |
| top-k | 0 ≤ u ≤ a/k, and Σu = a | |
| soft-max | 0 ≤ u, and Σu = a | τ Σ u log(n u/a) |
"""

from typing import cast

import numpy as np

from mil_socp.backends.native.hinge.cones import Cones, NesterovTodd, Weighting
from mil_socp.builders.hinges import Hinges, usual_shares
from mil_socp.data.bags import Bags
from mil_socp.models.poolings import TopK
from mil_socp.support.types import Array

_MOST_GROWTH = 2.0


def top_of(hinges: Hinges) -> float:
    """Return the k of the bounds u ≤ a/k. The soft-max needs none, so its k leaves them idle."""
    return getattr(hinges.pooling, "k", 0.5)


class DualTerms:
    """The terms under the norm, where each (a_i, u_i) lies in a second-order cone."""

    k = tau = 0.0

    def __init__(self, hinges: Hinges) -> None:
        self.hinges, self.factors, self.count = hinges, hinges.factors, len(hinges.signs)
        self.size = self.count + len(self.factors.owners)
        # With no cap on a, the first half-lines stay in the layout, but are tied to nothing.
        self.capped = float(hinges.loss.kind != "squared")

    def spread(self, z: Array) -> Array:
        """Return C z."""
        return np.concatenate([-self.capped * z[: self.count], z])

    def gather(self, slack: Array) -> Array:
        """Return Cᵀ slack."""
        gathered = slack[self.count : self.count + self.size].copy()
        gathered[: self.count] -= self.capped * slack[: self.count]
        return gathered

    def excess(self, images: Array, duals: Array) -> Array:
        """Return h + M w + e b − ∇ψ, given M w + e b and the multipliers in the cones."""
        excess = images.copy()
        excess[: self.count] += self.hinges.levels - self._loss_derivatives(duals)[0]
        return excess

    def settle(self, pair: Array, images: Array) -> None:
        """Mend in place what a straight step misses of ψ's curvature, given M w + e b."""

    def _loss_derivatives(self, duals: Array) -> tuple[Array | float, Array | float]:
        spare, a = duals[: self.count], duals[self.count : 2 * self.count]
        if self.hinges.loss.kind == "logistic":
            return np.log(a / spare), 1 / a + 1 / spare
        if self.hinges.loss.kind == "squared":
            return a / self.hinges.weights, 1 / self.hinges.weights
        return 0.0, 0.0

    def _loss_slacks(self, excess: Array, room: float, damping: Array) -> tuple[Array, Array]:
        return self.capped * excess.clip(min=0) + room, room / damping - excess.clip(max=0)

    def _loss_curvature(self, scaling: NesterovTodd) -> Array:
        barrier = self.capped * scaling.eta_squared[: self.count]
        return barrier + self._loss_derivatives(scaling.dual)[1]

    def cones(self) -> Cones:
        """Return the caps' half-lines, and a cone for each term."""
        return Cones(2 * self.count, self.factors.owners + self.count)

    def even_tails(self, a: Array) -> Array:
        """Return the u at the centre of those that suit `a`."""
        return np.zeros(self.size - self.count)

    def slack_at(self, excess: Array, room: float, damping: Array) -> Array:
        """Return ξ and the cones (ξ − h − g·w − e b, −A w), inside by about `room`.

        Then Cᵀ slack ≈ −excess. A term whose multipliers were damped gets as much more room.
        """
        norms = self.factors.norms(excess[self.count :])
        above, below = self._loss_slacks(excess[: self.count] + norms, room, damping)
        return np.concatenate([above, below + norms, -excess[self.count :]])

    def weighting(self, scaling: NesterovTodd) -> Weighting:
        """Return the root of the inverse of S = CᵀW²C + ∇²ψ, where W² = η²(2vvᵀ − J)."""
        owners, axes = self.factors.owners, scaling.axis_tails
        heads, eta_squared = scaling.axis_heads[self.count :], scaling.eta_squared[self.count :]
        stretch = 2 * heads * heads - 1
        return Weighting(
            owners,
            heads=(self._loss_curvature(scaling) + eta_squared / stretch) ** -0.5,
            tails=(eta_squared**-0.5)[owners],
            shares=(-2 * heads / stretch)[owners] * axes,
            axes=np.sqrt(2 / (stretch + np.sqrt(stretch)))[owners] * axes,
        )


class PoolTerms(DualTerms):
    """Half-lines alone: after z come the a_i/k − u_ij. Every pooled term has more than k rows.

    Σ_j u_ij = a_i holds at the start, and no step changes it. Its multiplier, the bag's k-th
    highest score, is never needed: T is blind to a shift from a term's tail to its head.
    """

    def __init__(self, hinges: Hinges) -> None:
        super().__init__(hinges)
        self.k, self._owners = top_of(hinges), self.factors.owners
        self.tau = getattr(hinges.pooling, "tau", 0.0)
        damping = np.sqrt(usual_shares(self.factors.rows, hinges.lam))
        # The other rows must have room below a/k for what a damped one gives up.
        self._damping = np.where((self._sums(damping) > self.k + 0.5)[self._owners], damping, 1.0)

    def cones(self) -> Cones:
        """Return two half-lines for each entry of z."""
        return Cones(2 * self.size, self._owners[:0])

    def spread(self, z: Array) -> Array:
        """Return C z."""
        return np.concatenate([super().spread(z), z[self._owners] / self.k - z[self.count :]])

    def gather(self, slack: Array) -> Array:
        """Return Cᵀ slack."""
        gathered, above = super().gather(slack), slack[self.count + self.size :]
        gathered[: self.count] += self._sums(above) / self.k
        gathered[self.count :] -= above
        return gathered

    def excess(self, images: Array, duals: Array) -> Array:
        """Return h + M w + e b − ∇ψ, up to a shift that T ignores."""
        excess = super().excess(images, duals)
        if self.tau:
            a, u = self._multipliers(duals)
            excess[self.count :] -= self.tau * np.log(u * (self.factors.sizes / a)[self._owners])
        return excess

    def settle(self, pair: Array, images: Array) -> None:
        """Take a Newton step on the logarithms of the soft-max's shares, with w and a held.

        Where a falls a hundredfold, a straight step magnifies the error in u/a as much.
        """
        if not self.tau:
            return
        (a, u), owners = self._multipliers(pair[1]), self._owners
        floor = self._multipliers(pair[0])[1]
        errors = (self.excess(images, pair[1]) + self.gather(pair[0]))[self.count :]
        rates = 1 / (self.tau + floor)
        errors -= self._sums(u * rates * errors)[owners] / self._sums(u * rates)[owners]
        growth = np.exp(np.clip(errors * rates, -_MOST_GROWTH, _MOST_GROWTH))
        growth *= a[owners] / self._sums(u * growth)[owners]
        pair[1, self.count + self.size :] += u * (1 - growth)
        u *= growth
        floor /= growth

    def even_tails(self, a: Array) -> Array:
        """Return equal shares of each a, but less for a row whose pull would drown the others'."""
        return a[self._owners] * self._damping / self._sums(self._damping)[self._owners]

    def slack_at(self, excess: Array, room: float, damping: Array) -> Array:
        """Return ξ, the heads, and how far each score is below and above its bag's k-th."""
        depths = depths_below_top(self.factors, excess[self.count :], self.k)
        lower, higher = depths.clip(min=0), -depths.clip(max=0)
        cuts = self._sums(excess[self.count :] + depths) / np.maximum(self.factors.sizes, 1)
        pooled = cuts + self._sums(higher) / self.k
        above, below = self._loss_slacks(excess[: self.count] + pooled, room, damping)
        thin = room * self.k / self.factors.sizes[self._owners]
        return np.concatenate([above, below, lower + room / self._damping, higher + thin])

    def weighting(self, scaling: NesterovTodd) -> Weighting:
        """Minimise S's quadratic form over the du with Σ du = da."""
        owners, count, tau = self._owners, self.count, self.tau
        a, u = self._multipliers(scaling.dual)
        floor, ceiling = scaling.eta_squared[2 * count :].reshape(2, -1)
        weights = 1 / (floor + ceiling + tau / u)
        portions = weights / self._sums(weights)[owners]
        shares = weights * (ceiling / self.k + tau / a[owners])
        shares += portions * (1 - self._sums(shares))[owners]
        # As a sum of squares, the form's least value loses no digits.
        least = floor * shares**2 + ceiling * (shares - 1 / self.k) ** 2
        least += tau / u * (shares - u / a[owners]) ** 2
        curvature = self._loss_curvature(scaling) + scaling.eta_squared[count : 2 * count]
        heads = (curvature + self._sums(least)) ** -0.5
        return Weighting(owners, heads, np.sqrt(weights), shares, np.sqrt(portions))

    def _multipliers(self, duals: Array) -> tuple[Array, Array]:
        z = duals[self.count : self.count + self.size]
        return z[: self.count], z[self.count :]

    def _sums(self, tail: Array) -> Array:
        return cast("Array", np.bincount(self._owners, tail, self.count))


def depths_below_top(factors: Bags, scores: Array, k: float) -> Array:
    """Return how far each score lies below the lowest of its bag's top k."""
    offsets = np.unique(factors.offsets)
    inside = np.where(TopK(max(k, 1))(scores, offsets)[1] > 0, scores, np.inf)
    return np.repeat(np.minimum.reduceat(inside, offsets[:-1]), np.diff(offsets)) - scores
