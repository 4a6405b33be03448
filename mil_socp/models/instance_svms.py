"""The objectives of eMIL's usual rivals, which look at instances rather than ellipsoids.

MI-SVM and mi-SVM are those of Andrews, Tsochantaridis and Hofmann (2002), MICA is that of
Mangasarian and Wild (2008), and the annealed SVMs are those of Gehler and Chapelle (2007).
"""

from abc import abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, xlogy

from mil_socp.data.bags import Bags, BagsLike, as_bags
from mil_socp.data.segments import argmax_by_segment, offsets_of
from mil_socp.models.hyperplane import SupervisedBags, check_normal
from mil_socp.models.penalties import L1, Penalty
from mil_socp.models.poolings import SoftMax, TopK
from mil_socp.support.types import Array, Indices

# A hinge with a smaller share changes nothing, and would cost the solver a row.
_NEGLIGIBLE = 1e-7
# At this many temperatures above zero, the logistic function is one to the last digit.
_SATURATED = 40
_BISECTIONS = 52


class Labelling(NamedTuple):
    """The instances that carry a hinge, as rows of the stacked bags, and their ±1 labels.

    A hinge counts with its `shares` of its bag's weight, and the choice itself costs `price`.
    """

    rows: Indices
    labels: Array
    shares: Array | float = 1.0
    price: float = 0.0


class InstanceModel(SupervisedBags):
    """(λ/2)‖w‖² plus hinges of instances, each weighted as its bag is.

    It takes the bags themselves, labels of ±1, and the settings of `EMIL` but for the loss.
    """

    def _keep(self, bags: BagsLike) -> tuple[int, int]:
        self.bags = as_bags(bags)
        self.owners = self.bags.owners
        return len(self.bags), self.bags.n_features

    def copied_labels(self) -> Labelling:
        """Return every instance, with its bag's label."""
        return Labelling(np.arange(len(self.owners)), self.y[self.owners])

    def labelling(self, w: ArrayLike, b: float) -> Labelling:
        """Return the hinges that the model allows, and that cost least at (w, b)."""
        return self.copied_labels()

    def total_loss(self, w: ArrayLike, b: float) -> float:
        """Return the objective without its penalty."""
        scores, chosen = self._scores(w, b), self.labelling(w, b)
        losses = self.loss.value(self.loss.level - chosen.labels * scores[chosen.rows])
        return float(self.weights_of(chosen) @ losses) + chosen.price

    def weights_of(self, chosen: Labelling) -> Array:
        """Return the weight of each hinge."""
        return self.weights[self.owners[chosen.rows]] * chosen.shares

    def _scores(self, w: ArrayLike, b: float) -> Array:
        return self.bags.rows @ check_normal(w, self.n_features) + b

    def _witnesses(self, scores: Array) -> Indices:
        return argmax_by_segment(scores, self.bags.offsets)[self.y > 0]


class InstanceSVM(InstanceModel):
    """The plain SVM, with each bag's label copied to its instances."""


class MISVM(InstanceModel):
    """MI-SVM: a hinge for each negative instance, and for each positive bag's highest one."""

    def labelling(self, w: ArrayLike, b: float) -> Labelling:
        """Return the negative instances and the witnesses at (w, b)."""
        labels = self.y[self.owners]
        rows = np.concatenate([np.flatnonzero(labels < 0), self._witnesses(self._scores(w, b))])
        return Labelling(rows, labels[rows])


class MICA(MISVM):
    """MICA: MI-SVM's hinges, with λ‖w‖₁ in place of the ridge.

    It lets a positive bag offer any mixture of its instances, and the best is its highest one.
    """

    @property
    def regulariser(self) -> Penalty:
        """The 1-norm."""
        return L1(self.lam)


class miSVM(InstanceModel):
    """mi-SVM: a hinge for each instance, whose label in a positive bag is free if one is +1."""

    def labelling(self, w: ArrayLike, b: float) -> Labelling:
        """Return every instance, with the label that costs least at (w, b)."""
        labels = np.where((scores := self._scores(w, b)) > 0, self.y[self.owners], -1.0)
        labels[self._witnesses(scores)] = 1
        return Labelling(np.arange(len(labels)), labels)


class Annealed(InstanceModel):
    """A model with a belief for each instance of a positive bag, in the order of the bags.

    At a temperature T the objective has the hinges that the beliefs p expect, plus T times the
    entropy that they lack. It is convex in (w, b) and in p, though not in both. `objective` is
    the least over p at T = 0.
    """

    first_temperature: float
    first_share: float

    def first_beliefs(self) -> Array:
        """Return the `first_share`, or where that is less, equal beliefs that add up to one."""
        return np.maximum(self.first_share, 1 / self._believed.sizes)[self._believed.owners]

    @abstractmethod
    def _beliefs(self, scores: Array, temperature: float) -> Array:
        """Return the best beliefs, given those instances' scores."""

    @abstractmethod
    def _outcomes(self, beliefs: Array) -> dict[float, Array]:
        """Return, for each label that those instances can have, the share of its hinge."""

    @abstractmethod
    def _prices(self, beliefs: Array, temperature: float) -> Array:
        """Return what each positive bag's beliefs cost, apart from their hinges."""

    def beliefs(self, w: ArrayLike, b: float, temperature: float) -> Array:
        """Return the beliefs that cost least at (w, b): the p-step."""
        return self._beliefs(self._scores(w, b)[self._believed.rows], temperature)

    def entropies(self, beliefs: Array) -> Array:
        """Return each belief's part of the entropy, in nats."""
        return -np.sum([xlogy(share, share) for share in self._outcomes(beliefs).values()], axis=0)

    def believed(self, beliefs: Array, temperature: float) -> Labelling:
        """Return the hinges that these beliefs expect. The rows do not depend on them."""
        negatives, outcomes = np.flatnonzero(self.y[self.owners] < 0), self._outcomes(beliefs)
        shares = np.concatenate([np.ones(len(negatives)), *outcomes.values()])
        return Labelling(
            np.concatenate([negatives, np.tile(self._believed.rows, len(outcomes))]),
            np.repeat([-1.0, *outcomes], [len(negatives), *[len(beliefs)] * len(outcomes)]),
            np.where(shares < _NEGLIGIBLE, 0, shares),
            float(self.weights[self.y > 0] @ self._prices(beliefs, temperature)),
        )

    def labelling(self, w: ArrayLike, b: float) -> Labelling:
        """Return the hinges that the best beliefs at T = 0 expect."""
        return self.believed(self.beliefs(w, b, 0.0), 0.0)

    @cached_property
    def _believed(self) -> Bags:
        """The positive bags, with the number of each instance for its row."""
        positive = self.y > 0
        return Bags(np.flatnonzero(positive[self.owners]), offsets_of(self.bags.sizes[positive]))

    def _sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self._believed.offsets[:-1])


class AWSVM(Annealed):
    """AW-SVM, which anneals MI-SVM. A belief is the chance of being the bag's one witness."""

    first_temperature, first_share = 0.1, 0.0

    def _beliefs(self, scores: Array, temperature: float) -> Array:
        if temperature == 0:
            return TopK(1)(scores, self._believed.offsets)[1]
        return SoftMax(temperature)(-self.loss.value(1 - scores), self._believed.offsets)[1]

    def _outcomes(self, beliefs: Array) -> dict[float, Array]:
        return {1.0: beliefs}

    def _prices(self, beliefs: Array, temperature: float) -> Array:
        return temperature * (np.log(self._believed.sizes) - self._sums(self.entropies(beliefs)))


class ALSVM(Annealed):
    """AL-SVM, which anneals mi-SVM. A belief is the chance of the label +1.

    A bag's beliefs add up to one or more.
    """

    # It starts from the copied labels. From p = ½ the hinges are flat, and the fit collapses.
    first_temperature, first_share = 1.0, 1.0
    balance, positive_share = 0.0, 1.0

    def _beliefs(self, scores: Array, temperature: float) -> Array:
        gains = self.loss.value(1 + scores) - self.loss.value(1 - scores)
        if temperature == 0:
            return self._frozen_beliefs(gains)
        # p = σ((gain + μ)/T), with the least μ that meets both the bag's sum and its balance.
        sizes, pull = self._believed.sizes, 2 * self.balance
        wanted, highest = self.positive_share * sizes, TopK(1)(gains, self._believed.offsets)[0]
        low = pull * (wanted - sizes)
        high = np.maximum(pull * wanted, _SATURATED * temperature - highest)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            sums = self._sums(expit((gains + np.repeat(middle, sizes)) / temperature))
            enough = (sums >= 1) & (middle >= pull * (wanted - sums))
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return expit((gains + np.repeat(high, sizes)) / temperature)

    def _frozen_beliefs(self, gains: Array) -> Array:
        """Fill each bag from its highest gain down, for as long as that outweighs the balance."""
        bags, beliefs = self._believed, np.empty(len(gains))
        order = np.lexsort((-gains, owners := bags.owners))
        ranks, filled = np.arange(len(gains)) - bags.offsets[owners], gains[order] > 0
        if self.balance:
            sums = self.positive_share * bags.sizes[owners] + gains[order] / (2 * self.balance)
            filled = np.clip(sums - ranks, 0, 1)
        beliefs[order] = np.maximum(filled, ranks == 0)
        return beliefs

    def _outcomes(self, beliefs: Array) -> dict[float, Array]:
        return {1.0: beliefs, -1.0: 1 - beliefs}

    def _prices(self, beliefs: Array, temperature: float) -> Array:
        surplus = self._sums(beliefs) - self.positive_share * self._believed.sizes
        lacking = self._sums(np.log(2) - self.entropies(beliefs))
        return self.balance * surplus**2 + temperature * lacking


class ALPSVM(ALSVM):
    """ALP-SVM: AL-SVM plus `balance` · (Σ_j p_j − `positive_share` · n)² for each positive bag."""

    def __init__(self, *data: Any, positive_share: float, balance: float = 1, **rest: Any) -> None:
        super().__init__(*data, **rest)
        self.positive_share, self.balance = positive_share, balance
        # Hot beliefs all equal the share. At a half or less, every instance looks negative.
        is_hot = self.positive_share > 0.5
        self.first_temperature, self.first_share = (10.0, positive_share) if is_hot else (0.1, 1.0)
