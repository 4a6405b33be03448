"""What every model of labelled bags holds: targets, weights, a loss and a penalty."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.models.hyperplane import check_normal
from mil_socp.models.losses import Loss, best_bias, check_targets, has_corner, terms_of
from mil_socp.models.own_terms import ConstraintFunction, OwnTerms, PenaltyFunction
from mil_socp.models.penalties import Penalty, Ridge
from mil_socp.support.checks import (
    check_number,
    check_weights,
)
from mil_socp.support.types import Array


class SupervisedBags(ABC):
    """A weighted loss plus a penalty. A subclass says what the loss is taken of."""

    def __init__(
        self,
        shape: tuple[int, int],
        y: ArrayLike,
        lam: float,
        weights: ArrayLike | None,
        loss: Loss,
        constraints: ConstraintFunction | None,
        penalty: PenaltyFunction | None,
    ) -> None:
        count, self._width = shape
        self.loss = loss
        self.lam = check_number("lam", lam, allow_zero=penalty is not None)
        self.weights = check_weights(weights, count, "bag")
        self.y = check_targets(loss, y, self.weights, "bag")
        self.terms = terms_of(loss, self.y)
        self.own = OwnTerms.of(penalty, constraints, self.n_features)

    @property
    def n_features(self) -> int:
        """The length of w."""
        return self._width

    @abstractmethod
    def total_loss(self, w: ArrayLike, b: float) -> float:
        """Return the objective without its penalty."""

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return the objective at (w, b): for eMIL, F (Eq. 6)."""
        w = check_normal(w, self.n_features)
        return self.total_loss(w, b) + self.total_penalty(w, b)

    def total_penalty(self, w: Array, b: float) -> float:
        """Return the objective without its loss."""
        penalties: list[Penalty] = [Ridge(self.lam), *([self.own] if self.own else [])]
        return sum(penalty.value(w, b) for penalty in penalties)

    @cached_property
    def constant_objective(self) -> float:
        """The least objective at w = 0, which a fit that has learnt anything is below."""
        return self.objective(np.zeros(self.n_features), self.constant_bias())

    def constant_bias(self) -> float:
        """Return the b with the least loss at w = 0."""
        return best_bias(self.loss, self.terms, self.weights, np.zeros(len(self.y)))

    def changed(self, **attributes: object) -> Self:
        """Return the same model with other values of these attributes, which are not checked."""
        other = copy.copy(self)
        vars(other).pop("constant_objective", None)
        vars(other).update(attributes)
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
        if has_corner(self.loss) and not np.isclose(
            by_loss := missed / (missed + mistaken), shares[0]
        ):
            shares.append(by_loss)
        return [
            self.changed(weights=self.weights / np.where(positive, 2 * share, 2 - 2 * share))
            for share in shares
            if not np.isclose(share, 0.5)
        ]
