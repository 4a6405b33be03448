"""The objectives of eMIL's usual rivals, which look at instances rather than ellipsoids.

MI-SVM and mi-SVM are those of Andrews, Tsochantaridis and Hofmann (2002), and MICA is that of
Mangasarian and Wild (2008).
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.data.bags import as_bags
from mil_socp.data.segments import argmax_by_segment, owners_of
from mil_socp.models.hyperplane import check_normal
from mil_socp.models.losses import Hinge
from mil_socp.models.own_terms import ConstraintFunction, PenaltyFunction
from mil_socp.models.supervised import SupervisedBags
from mil_socp.support.types import Array, Indices


@dataclass(frozen=True, eq=False)
class Labelling:
    """The instances that carry a hinge, as rows of the stacked bags, and their ±1 labels.

    A hinge counts with its `shares` of its bag's weight, and the choice itself costs `price`.
    """

    rows: Indices
    labels: Array
    shares: Array | float = 1.0
    price: float = 0.0


class InstanceModel(SupervisedBags):
    """(λ/2)‖w‖² plus hinges of instances, each weighted as its bag is.

    Parameters
    ----------
    bags : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array
    y : array of shape (n_bags,)
        +1 or −1.
    lam : float
        λ, which is 1/C.
    weights : array of shape (n_bags,), optional
    constraints, penalty : function of cvxpy's (w, b), optional
        As for `EMIL`.
    """

    def __init__(
        self,
        bags: Any,
        y: Any,
        *,
        lam: float = 1.0,
        weights: Any = None,
        constraints: ConstraintFunction | None = None,
        penalty: PenaltyFunction | None = None,
    ) -> None:
        self.bags = as_bags(bags)
        super().__init__(
            (len(self.bags), self.bags.n_features), y, lam, weights, Hinge(), constraints, penalty
        )

    @abstractmethod
    def _labelling(self, scores: Array) -> Labelling:
        """Choose the hinges, given each instance's score."""

    @cached_property
    def owners(self) -> Indices:
        """The bag of each instance."""
        return owners_of(self.bags.offsets)

    def copied_labels(self) -> Labelling:
        """Return every instance, with its bag's label."""
        return Labelling(np.arange(len(self.owners)), self.y[self.owners])

    def labelling(self, w: ArrayLike, b: float) -> Labelling:
        """Return the hinges that the model allows, and that cost least at (w, b)."""
        return self._labelling(self._scores(w, b))

    def total_loss(self, w: ArrayLike, b: float) -> float:
        """Return the objective without its penalty."""
        scores = self._scores(w, b)
        chosen = self._labelling(scores)
        losses = self.loss.value(self.loss.level - chosen.labels * scores[chosen.rows])
        return float(self.weights_of(chosen) @ losses) + chosen.price

    def weights_of(self, chosen: Labelling) -> Array:
        """Return the weight of each hinge."""
        return self.weights[self.owners[chosen.rows]] * chosen.shares

    def constant_bias(self) -> float:
        """Return the b with the least loss at w = 0, which is at a corner of the hinges."""
        return min(-1.0, 1.0, key=lambda b: self.total_loss(np.zeros(self.n_features), b))

    def _scores(self, w: ArrayLike, b: float) -> Array:
        return self.bags.instances @ check_normal(w, self.n_features) + b

    def _witnesses(self, scores: Array) -> Indices:
        return argmax_by_segment(scores, self.bags.offsets)[self.y > 0]


class InstanceSVM(InstanceModel):
    """The plain SVM, with each bag's label copied to its instances."""

    def _labelling(self, scores: Array) -> Labelling:
        return self.copied_labels()


class MISVM(InstanceModel):
    """MI-SVM: a hinge for each negative instance, and for each positive bag's highest one."""

    def _labelling(self, scores: Array) -> Labelling:
        labels = self.y[self.owners]
        rows = np.concatenate([np.flatnonzero(labels < 0), self._witnesses(scores)])
        return Labelling(rows, labels[rows])


class MICA(MISVM):
    """MICA: MI-SVM's hinges, with λ‖w‖₁ in place of the ridge.

    It lets a positive bag offer any mixture of its instances, and the best is its highest one.
    """

    def total_penalty(self, w: Array, b: float) -> float:
        """Return the objective without its loss."""
        return self.lam * float(np.abs(w).sum()) + (self.own.value(w, b) if self.own else 0.0)


class miSVM(InstanceModel):
    """mi-SVM: a hinge for each instance, whose label in a positive bag is free if one is +1."""

    def _labelling(self, scores: Array) -> Labelling:
        labels = np.where(scores > 0, self.y[self.owners], -1.0)
        labels[self._witnesses(scores)] = 1
        return Labelling(np.arange(len(labels)), labels)
