"""The annealed SVMs of Gehler and Chapelle (2007).

Each instance of a positive bag has a belief p in [0, 1]. At a temperature T the objective has the
hinges that the beliefs expect, plus T times the entropy that they lack. It is convex in (w, b) and
in p, though not in both. A model's `objective` is the least over p at T = 0.
"""

from abc import abstractmethod
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, xlogy

from mil_socp.data.segments import offsets_of, owners_of
from mil_socp.exceptions import InputError
from mil_socp.models.instance_svms import InstanceModel, Labelling
from mil_socp.models.poolings import SoftMax, TopK
from mil_socp.support.checks import check_number
from mil_socp.support.types import Array, Indices

# A hinge with a smaller share changes nothing, and would cost the solver a row.
_NEGLIGIBLE = 1e-7
# At this many temperatures above zero, the logistic function is one to the last digit.
_SATURATED = 40
_BISECTIONS = 52


class Annealed(InstanceModel):
    """A model with a belief for each instance of a positive bag, in the order of the bags."""

    first_temperature: float

    @abstractmethod
    def first_beliefs(self) -> Array:
        """Return the beliefs that annealing starts from."""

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
        return self._beliefs(self._scores(w, b)[self._believed_rows], temperature)

    def entropies(self, beliefs: Array) -> Array:
        """Return each belief's part of the entropy, in nats."""
        return -np.sum([xlogy(share, share) for share in self._outcomes(beliefs).values()], axis=0)

    def believed(self, beliefs: Array, temperature: float) -> Labelling:
        """Return the hinges that these beliefs expect. The rows do not depend on them."""
        negatives, outcomes = np.flatnonzero(self.y[self.owners] < 0), self._outcomes(beliefs)
        shares = np.concatenate([np.ones(len(negatives)), *outcomes.values()])
        return Labelling(
            np.concatenate([negatives, np.tile(self._believed_rows, len(outcomes))]),
            np.repeat([-1.0, *outcomes], [len(negatives), *[len(beliefs)] * len(outcomes)]),
            np.where(shares < _NEGLIGIBLE, 0, shares),
            float(self.weights[self.y > 0] @ self._prices(beliefs, temperature)),
        )

    def _labelling(self, scores: Array) -> Labelling:
        return self.believed(self._beliefs(scores[self._believed_rows], 0.0), 0.0)

    @cached_property
    def _believed_rows(self) -> Indices:
        return np.flatnonzero(self.y[self.owners] > 0)

    @cached_property
    def _sizes(self) -> Indices:
        return self.bags.sizes[self.y > 0]

    @cached_property
    def _offsets(self) -> Indices:
        return offsets_of(self._sizes)

    def _sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self._offsets[:-1])


class AWSVM(Annealed):
    """AW-SVM, which anneals MI-SVM. A belief is the chance of being the bag's one witness."""

    first_temperature = 0.1

    def first_beliefs(self) -> Array:
        """Return equal beliefs within each bag."""
        return np.repeat(1 / self._sizes, self._sizes)

    def _beliefs(self, scores: Array, temperature: float) -> Array:
        if temperature == 0:
            return TopK(1)(scores, self._offsets)[1]
        return SoftMax(temperature)(-self.loss.value(1 - scores), self._offsets)[1]

    def _outcomes(self, beliefs: Array) -> dict[float, Array]:
        return {1.0: beliefs}

    def _prices(self, beliefs: Array, temperature: float) -> Array:
        return temperature * (np.log(self._sizes) - self._sums(self.entropies(beliefs)))


class ALSVM(Annealed):
    """AL-SVM, which anneals mi-SVM. A belief is the chance of the label +1.

    A bag's beliefs add up to one or more.
    """

    first_temperature = 1.0
    balance, positive_share = 0.0, 1.0

    def first_beliefs(self) -> Array:
        """Return the copied labels. From p = ½ the hinges are flat, and the fit collapses."""
        return np.ones(self._offsets[-1])

    def _beliefs(self, scores: Array, temperature: float) -> Array:
        gains = self.loss.value(1 + scores) - self.loss.value(1 - scores)
        if temperature == 0:
            return self._frozen_beliefs(gains)
        # p = σ((gain + μ)/T), with the least μ that meets both the bag's sum and its balance.
        sizes, pull = self._sizes, 2 * self.balance
        wanted, highest = (
            self.positive_share * sizes,
            np.maximum.reduceat(gains, self._offsets[:-1]),
        )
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
        owners, beliefs = owners_of(self._offsets), np.empty(len(gains))
        order, ranks = np.lexsort((-gains, owners)), np.arange(len(gains)) - self._offsets[owners]
        if self.balance:
            sums = self.positive_share * self._sizes[owners] + gains[order] / (2 * self.balance)
            filled = np.clip(sums - ranks, 0, 1)
        else:
            filled = gains[order] > 0
        beliefs[order] = np.maximum(filled, ranks == 0)
        return beliefs

    def _outcomes(self, beliefs: Array) -> dict[float, Array]:
        return {1.0: beliefs, -1.0: 1 - beliefs}

    def _prices(self, beliefs: Array, temperature: float) -> Array:
        surplus = self._sums(beliefs) - self.positive_share * self._sizes
        lacking = self._sums(np.log(2) - self.entropies(beliefs))
        return self.balance * surplus**2 + temperature * lacking


class ALPSVM(ALSVM):
    """ALP-SVM: AL-SVM plus `balance` · (Σ_j p_j − `positive_share` · n)² for each positive bag."""

    def __init__(
        self, bags: Any, y: Any, *, positive_share: float, balance: float = 1.0, **settings: Any
    ) -> None:
        super().__init__(bags, y, **settings)
        self.positive_share, self.balance = check_balance(positive_share, balance)
        self.first_temperature = 10.0 if self._can_start_hot else 0.1

    def first_beliefs(self) -> Array:
        """Return the expected share where it is over a half, and otherwise the copied labels."""
        share = self.positive_share if self._can_start_hot else 1.0
        return np.repeat(np.maximum(share, 1 / self._sizes), self._sizes)

    @property
    def _can_start_hot(self) -> bool:
        """Hot beliefs all equal the share. At a half or less, every instance looks negative."""
        return self.positive_share > 0.5


def check_balance(positive_share: Any, balance: Any) -> tuple[float, float]:
    """Return ALP-SVM's two settings as numbers."""
    if isinstance(positive_share, bool) or not (
        isinstance(positive_share, Real) and 0 < float(positive_share) <= 1
    ):
        raise InputError(
            "`positive_share` is the share of a positive bag's instances that are positive, so it "
            f"must be above 0 and at most 1, not {positive_share!r}. For one in eight, pass 0.125."
        )
    return float(positive_share), check_number("balance", balance, allow_zero=True)
