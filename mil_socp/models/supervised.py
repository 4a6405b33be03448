"""What every model of labelled bags holds: targets, weights, a loss and a penalty."""

from abc import ABC, abstractmethod

from numpy.typing import ArrayLike

from mil_socp.models.hyperplane import check_normal
from mil_socp.models.losses import Hinge, Loss
from mil_socp.models.penalties import Ridge
from mil_socp.support.checks import (
    check_both_classes_weigh,
    check_number,
    check_signs,
    check_weights,
)


class SupervisedBags(ABC):
    """A weighted loss plus a penalty. A subclass says what the loss is taken of."""

    def __init__(
        self, shape: tuple[int, int], y: ArrayLike, lam: float, weights: ArrayLike | None
    ) -> None:
        count, self.n_features = shape
        self.loss: Loss = Hinge()
        self.y = check_signs(y, count, "bag")
        self.lam = check_number("lam", lam)
        self.weights = check_weights(weights, count, "bag")
        check_both_classes_weigh(self.y, self.weights, "bag")

    @abstractmethod
    def total_loss(self, w: ArrayLike, b: float) -> float:
        """Return the objective without its penalty."""

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return the objective at (w, b): for eMIL, F (Eq. 6)."""
        w = check_normal(w, self.n_features)
        return self.total_loss(w, b) + Ridge(self.lam).value(w, b)

    def __repr__(self) -> str:
        sizes = f"{len(self.y)} bags, {self.n_features} features"
        return f"{type(self).__name__}({sizes}, lam={self.lam:g})"
