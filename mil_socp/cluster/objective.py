"""eMIL's objective as a sum over the shards of a pool."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.cluster.pool import ShardPool
from mil_socp.cluster.shard import Coding, Shard
from mil_socp.models.columns import ColumnMoments
from mil_socp.models.hyperplane import Slope, check_normal
from mil_socp.support.checks import check_number
from mil_socp.support.types import Array


@dataclass(eq=False)
class ShardedObjective:
    """A `SmoothModel`. `weights` are the totals of the labels in `coding`, in its order.

    With `centres_only` its slopes are those of the SVM on the centres.
    """

    pool: ShardPool
    coding: Coding
    lam: float
    weights: Array
    columns: ColumnMoments
    centres_only: bool = False

    @property
    def n_features(self) -> int:
        """The length of w."""
        return len(self.columns.means)

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return F (Eq. 6)."""
        w = check_normal(w, self.n_features)
        return float(sum(self.pool.map(Shard.loss, self.coding, w, b)) + 0.5 * self.lam * w @ w)

    def smoothed(self, w: ArrayLike, b: float, delta: float) -> Slope:
        """Return F with the hinge's corner rounded over a width `delta`, and its gradient."""
        w, delta = check_normal(w, self.n_features), check_number("delta", delta)
        parts = self.pool.map(Shard.slope, self.coding, w, b, delta, self.centres_only)
        value, bias = sum(part.value for part in parts), sum(part.b for part in parts)
        return Slope(value, np.sum([part.w for part in parts], 0), bias).with_ridge(self.lam, w)

    def balanced(self) -> "ShardedObjective":
        """Return the objective in which each class has half of the weight."""
        half = self.weights.mean()
        pairs = zip(self.coding.items(), self.weights, strict=True)
        coding = {label: (sign, weight * half / total) for (label, (sign, weight)), total in pairs}
        return replace(self, coding=coding, weights=np.full(2, half))
