"""What every model of labelled bags holds: targets, weights, a loss and a penalty."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.models.hyperplane import Hyperplane, check_normal
from mil_socp.models.losses import Loss
from mil_socp.models.parts import Part
from mil_socp.models.penalties import Penalties, Penalty, Ridge
from mil_socp.support.checks import check_number, check_weights


class SupervisedBags(ABC):
    """A weighted loss plus a penalty. A subclass says what the loss is taken of.

    Attributes
    ----------
    n_features : int
        The length of w.
    extra : Penalties
        The penalties and constraints other than the `regulariser`.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        y: ArrayLike,
        lam: float,
        weights: ArrayLike | None,
        loss: Loss,
        extra: Penalties,
    ) -> None:
        count, self.n_features = shape
        self.lam = check_number("lam", lam, allow_zero=bool(extra.lines))
        self.weights = check_weights(weights, count, "bag")
        self.datafit = loss.datafit(y, self.weights)
        self.loss, self.y, self.extra = loss, self.datafit.y, extra

    @property
    def regulariser(self) -> Penalty:
        """The penalty whose strength is λ."""
        return Ridge(self.lam)

    @cached_property
    def penalty(self) -> Penalties:
        """All the penalties and constraints."""
        return replace(self.extra, members=(self.regulariser, *self.extra))

    @property
    def parts(self) -> tuple[Part, ...]:
        """What loops and backends check their needs against."""
        return (self.loss, *self.penalty)

    @abstractmethod
    def total_loss(self, w: ArrayLike, b: float) -> float:
        """Return the objective without its penalty."""

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return the objective at (w, b): for eMIL, F (Eq. 6)."""
        w = check_normal(w, self.n_features)
        return self.total_loss(w, b) + self.penalty.value(w, b)

    def evaluate(self, point: Hyperplane) -> tuple[Hyperplane, float]:
        """Return the solution that a loop should record for `point`, and its objective."""
        return Hyperplane(point.w, point.b), self.objective(point.w, point.b)

    @cached_property
    def constant_objective(self) -> float:
        """The least objective at w = 0, which a fit that has learnt anything is below."""
        return self.objective(np.zeros(self.n_features), self.constant_bias())

    def constant_bias(self) -> float:
        """Return the b with the least loss at w = 0."""
        return self.datafit.best_bias(np.zeros(len(self.y)))

    def changed(self, **attributes: object) -> Self:
        """Return the same model with other values of these attributes, which are not checked."""
        other = copy.copy(self)
        for cached in ("constant_objective", "penalty"):
            vars(other).pop(cached, None)
        vars(other).update(attributes)
        other.datafit = replace(self.datafit, weights=other.weights)
        return other

    def balanced(self) -> list[Self]:
        """Return the model with equal weight on both classes' bags, and on their losses.

        The two differ where a bag may have several losses. One that changes nothing is left out.
        """
        if self.loss.regression:
            return []
        positive, zeros = self.y > 0, np.zeros(self.n_features)
        missed, mistaken = self.total_loss(zeros, -1.0), self.total_loss(zeros, 1.0)
        shares = [self.weights[positive].sum() / self.weights.sum()]
        shares += [missed / (missed + mistaken)] if self.loss.has_corner else []
        return [
            self.changed(weights=self.weights / np.where(positive, 2 * share, 2 - 2 * share))
            for share in dict.fromkeys(np.round(shares, 9))
            if share != 0.5
        ]
