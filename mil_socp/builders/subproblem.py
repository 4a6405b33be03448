"""What builders give, and how a loop's history remembers it."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.conic.encoding import Encoding
from mil_socp.conic.inspectable import Inspectable
from mil_socp.conic.residuals import Certificate as Certificate
from mil_socp.exceptions import InputError
from mil_socp.models.protocols import Model


@dataclass(frozen=True, eq=False)
class Recipe:
    """A builder's name and its arguments after the model: enough to build a subproblem again."""

    builder: str
    arguments: dict[str, Any]

    def build(self, model: Model) -> Subproblem:
        """Call the builder on `model`."""
        if self.builder not in _BUILDERS:
            # A Result that was loaded may be the first to need the built-in builders.
            for module in pkgutil.iter_modules([str(Path(__file__).parent)], f"{__package__}."):
                if not module.name.endswith("encoding"):
                    importlib.import_module(module.name)
        if self.builder not in _BUILDERS:
            raise InputError(f"The builder {self.builder!r} is unknown: import its module first.")
        return _BUILDERS[self.builder](model, **self.arguments)


class Subproblem(Inspectable):
    """A convex problem: arrays first, and a cvxpy problem on request.

    Attributes
    ----------
    problem : cvxpy.Problem
    offset : float
        ``problem.value + offset`` is on the scale of the model's objective.
    recipe : Recipe or None
        The builder call that made it.
    """

    recipe: Recipe | None = None

    @property
    def needs_cones(self) -> bool:
        """False where this is a quadratic program, which solvers without cones can take."""
        return True

    @property
    def needs_exponential_cones(self) -> bool:
        """True where it is known to have them."""
        return False

    @property
    def has_own_terms(self) -> bool:
        """Whether the user added a penalty or constraints, which may leave it with no optimum."""
        return False

    def is_feasible(self) -> bool:
        """Tell whether any point meets the constraints that the user added."""
        return True

    def admits(self, solution: Any) -> bool:
        """Tell whether `solution` meets the constraints that the user added, if there are any."""
        return True

    def decode(self) -> Any:
        """Read the solution, duals included, after ``problem.solve()``."""
        if self.problem.value is None:
            raise InputError("The problem is not solved yet: call problem.solve() first.")
        return self.encoding.decode()

    def encode_for_reuse(self) -> Encoding:
        """Write an equivalent problem for a backend, which later rounds may update in place."""
        return self.encode()

    def as_hinges(self) -> Hinges | None:
        """Return the arrays that the native backend solves, or None if it has no such form."""
        return None

    def from_hinge_point(self, point: HingePoint) -> Any:
        """Turn a solution of `as_hinges` into a solution of this subproblem."""
        return point

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.title}>"


_BUILDERS: dict[str, Callable[..., Subproblem]] = {}
_Arguments = ParamSpec("_Arguments")
_Built = TypeVar("_Built", bound=Subproblem)


def builder(build: Callable[_Arguments, _Built]) -> Callable[_Arguments, _Built]:
    """Register ``build(model, ...)``, so that `Result.subproblem` can call it again.

    Its arguments after the model must be arrays, numbers or strings, since Results keep them.
    Model files store its name.
    """
    names = list(inspect.signature(build).parameters)

    @functools.wraps(build)
    def recorded(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Built:
        subproblem = build(*args, **kwargs)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        del arguments[names[0]]
        subproblem.recipe = Recipe(build.__name__, arguments)
        return subproblem

    _BUILDERS[build.__name__] = recorded
    return recorded
