"""The objectives of eMIL's usual rivals, which look at instances rather than ellipsoids.

MI-SVM and mi-SVM are those of Andrews, Tsochantaridis and Hofmann (2002).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mil_socp.data.bags import as_bags
from mil_socp.data.segments import argmax_by_segment, owners_of
from mil_socp.models.hyperplane import check_normal
from mil_socp.support.checks import (
    check_both_classes_weigh,
    check_number,
    check_signs,
    check_weights,
)
from mil_socp.support.types import Array, Indices


@dataclass(frozen=True, eq=False)
class Labelling:
    """The instances that carry a hinge, as rows of the stacked bags, and their ±1 labels."""

    rows: Indices
    labels: Array


class InstanceModel(ABC):
    """(λ/2)‖w‖² plus hinges of instances, each weighted as its bag is.

    Parameters
    ----------
    bags : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array
    y : array of shape (n_bags,)
        +1 or −1.
    lam : float
        λ, which is 1/C.
    weights : array of shape (n_bags,), optional
    """

    def __init__(self, bags: Any, y: Any, *, lam: float = 1.0, weights: Any = None) -> None:
        self.bags = as_bags(bags)
        self.y = check_signs(y, len(self.bags), "bag")
        self.lam = check_number("lam", lam)
        self.weights = check_weights(weights, len(self.bags), "bag")
        check_both_classes_weigh(self.y, self.weights, "bag")

    @abstractmethod
    def _labelling(self, scores: Array) -> Labelling:
        """Choose the hinges, given each instance's score."""

    @property
    def n_features(self) -> int:
        """The length of w."""
        return self.bags.n_features

    @cached_property
    def owners(self) -> Indices:
        """The bag of each instance."""
        return owners_of(self.bags.offsets)

    def copied_labels(self) -> Labelling:
        """Return every instance, with its bag's label."""
        return Labelling(np.arange(len(self.owners)), self.y[self.owners])

    def labelling(self, w: Any, b: float) -> Labelling:
        """Return the hinges that the model allows, and that cost least at (w, b)."""
        return self._labelling(self._scores(w, b))

    def objective(self, w: Any, b: float) -> float:
        """Return the objective at (w, b)."""
        scores = self._scores(w, b)
        chosen = self._labelling(scores)
        hinges = np.maximum(1 - chosen.labels * scores[chosen.rows], 0)
        return float(self.weights[self.owners[chosen.rows]] @ hinges + self.lam / 2 * np.dot(w, w))

    def _scores(self, w: Any, b: float) -> Array:
        return self.bags.instances @ check_normal(w, self.n_features) + b

    def _witnesses(self, scores: Array) -> Indices:
        return argmax_by_segment(scores, self.bags.offsets)[self.y > 0]

    def __repr__(self) -> str:
        sizes = f"{len(self.y)} bags, {self.n_features} features"
        return f"{type(self).__name__}({sizes}, lam={self.lam:g})"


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


class miSVM(InstanceModel):
    """mi-SVM: a hinge for each instance, whose label in a positive bag is free if one is +1."""

    def _labelling(self, scores: Array) -> Labelling:
        labels = np.where(scores > 0, self.y[self.owners], -1.0)
        labels[self._witnesses(scores)] = 1
        return Labelling(np.arange(len(labels)), labels)
