"""What loops need of a model. A loop names one of these, and `require` holds the model to it."""

from collections.abc import Callable
from typing import Protocol, Self, TypeVar, runtime_checkable

from numpy.typing import ArrayLike

from mil_socp.exceptions import InputError
from mil_socp.models.columns import ColumnMoments
from mil_socp.models.hyperplane import Hyperplane, Slope
from mil_socp.support.types import Array

_Needed = TypeVar("_Needed")


class Model(Protocol):
    """Anything that a loop minimises."""

    @property
    def objective(self) -> Callable[..., float]:
        """The function that every round of every loop reports."""


@runtime_checkable
class BagModel(Protocol):
    """A model whose solution is a `Hyperplane`."""

    @property
    def n_features(self) -> int:
        """The length of w."""

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return the objective at (w, b)."""


@runtime_checkable
class SmoothModel(BagModel, Protocol):
    """A model of bags that has a gradient, with the ridge `lam` and its losses' `weights`."""

    lam: float
    weights: Array

    @property
    def columns(self) -> ColumnMoments:
        """Each feature's mean and variance."""

    def smoothed(self, w: ArrayLike, b: float, delta: float) -> Slope:
        """Return the objective with its corners rounded over a width `delta`, and its gradient."""


@runtime_checkable
class SelfStarting(Protocol):
    """A model that finds its start without a subproblem."""

    def initial_hyperplane(self) -> Hyperplane:
        """Return the start."""


@runtime_checkable
class LeavesOrigin(Protocol):
    """A model for which w = 0 may be stationary."""

    def leave_origin(self, point: Hyperplane) -> Hyperplane:
        """Return `point`, or a lower one where it sits at w = 0."""


@runtime_checkable
class Reweighable(BagModel, Protocol):
    """A model that knows what learning nothing costs, and can give its classes equal weight."""

    @property
    def constant_objective(self) -> float:
        """The least objective at w = 0."""

    def balanced(self) -> list[Self]:
        """Return each different way of giving the two classes equal weight."""


def require(model: object, kind: Callable[..., _Needed], user: str, needs: str) -> _Needed:
    """Return `model` if it is of the class or protocol `kind`, which `needs` puts in words."""
    if not isinstance(model, kind):  # type: ignore[arg-type]
        raise InputError(f"{user} takes {needs}, not {type(model).__name__}.")
    return model  # type: ignore[return-value]
