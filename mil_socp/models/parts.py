"""What losses, poolings and penalties declare, and what loops and backends need of them.

objective = datafit(scores) + penalty(w, b),    scores = pool(X w) + b
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from inspect import getattr_static as lookup
from typing import Any, ClassVar, Protocol, TypeVar

from mil_socp.exceptions import InputError
from mil_socp.support.types import Array

_Needed = TypeVar("_Needed")
_MATHEMATICS = {"__call__", "value", "smoothed", "conjugate", "expression", "level", "steepest"}


@dataclass(frozen=True)
class Line:
    """One line of a formulation, as plain text and as LaTeX. The first is the objective."""

    text: str
    latex: str


class Part:
    """A loss, a pooling or a penalty. Other code reads what it declares, and never its class.

    Attributes
    ----------
    role : {"loss", "pooling", "penalty"}
    kind : str
        The function that it computes, such as "hinge", where solvers know it; otherwise "own".
        A subclass keeps its parent's kind, unless it overrides the mathematics.
    line : Line
        Its formula.
    """

    role: ClassVar[str]
    kind = "own"
    line = Line("", "")
    _given: object = None

    def __init_subclass__(cls) -> None:
        named = next(base for base in cls.__mro__ if "kind" in vars(base))
        if any(lookup(cls, name, None) is not lookup(named, name, None) for name in _MATHEMATICS):
            general = next(base for base in cls.__mro__ if "role" in vars(base))
            cls.kind, cls.line = Part.kind, getattr(general, "line", Part.line)

    def __repr__(self) -> str:
        given = self._given or self
        plain = given is self or type(given).__repr__ is object.__repr__
        return getattr(given, "__name__", type(given).__name__) if plain else repr(given)

    @property
    def description(self) -> str:
        """Its name in a message."""
        return f"the `{self.role}` {self!r}"


@dataclass(frozen=True, eq=False)
class Datafit(ABC):
    """A loss as a function of all the scores. Its constructor checks nothing.

    Attributes
    ----------
    y : ndarray with one row for each target
    is_entrywise : bool
        Whether it is a sum with one part for each score.
    has_intercept : bool
        False where adding one number to every score changes nothing.
    unit, scale : float
        The size of a typical score, and of a typical target's loss for each unit of weight.
    """

    loss: Part
    y: Array
    weights: Array
    is_entrywise: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    terms: ClassVar[Any]  # The `Terms` of an entrywise one.
    unit = scale = 1.0

    @property
    @abstractmethod
    def residuals(self) -> Array:
        """By how much each target lies above a constant prediction."""

    def value(self, scores: Array) -> float:
        """Return the weighted loss. One that has corners overrides this."""
        return float(self.smoothed(scores, 1.0)[0])

    @abstractmethod
    def smoothed(self, scores: Array, delta: float) -> tuple[Array, Array]:
        """Return it with corners rounded over a width `delta`, and its slope by each score."""

    def best_bias(self, scores: Array) -> float:
        """Return the b with the least loss for scores + b: zero, where there is no intercept."""
        return 0.0


@dataclass(frozen=True, kw_only=True)
class Needs:
    """The kinds of part that a loop, a step or a backend takes. None is any kind.

    `instead` is a sentence that names a pairing that would do.
    """

    loss: Collection[str] | None = None
    pooling: Collection[str] | None = None
    penalty: Collection[str] | None = None
    instead: str = ""

    def allows(self, parts: Iterable[Part]) -> bool:
        """Tell whether it takes every part."""
        return all(part.kind in (getattr(self, part.role) or [part.kind]) for part in parts)

    def check(self, parts: Iterable[Part], user: str) -> None:
        """Refuse the first part that `user` does not take."""
        for part in parts:
            if not self.allows([part]):
                raise InputError(f"{user} cannot take {part.description}. {self.instead}")


class Model(Protocol):
    """Anything that a loop minimises. One that is made of `Part`s lists them as `parts`."""

    @property
    def objective(self) -> Callable[..., float]:
        """The function that every round of every loop reports."""


def require(model: object, kind: Callable[..., _Needed], user: str, needs: str) -> _Needed:
    """Return `model` if it is of the class or protocol `kind`, which `needs` puts in words."""
    if not isinstance(model, kind):  # type: ignore[arg-type]
        raise InputError(f"{user} takes {needs}, not {type(model).__name__}.")
    return model  # type: ignore[return-value]
