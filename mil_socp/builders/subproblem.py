"""What builders give, what it shows of itself, and how a loop's history remembers it."""

from __future__ import annotations

import functools
import importlib
import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from mil_socp.conic.encoding import Encoding, Formulation, formulate
from mil_socp.conic.standard_form import StandardForm, write_form
from mil_socp.conic.summary import (
    Certificate,
    Description,
    Duals,
    Residuals,
    conic_residuals,
    measure_coefficients,
    summarise,
)
from mil_socp.exceptions import InputError, ScalingWarning
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.parts import Line, Model, Part
from mil_socp.support.checks import check_choice, check_number
from mil_socp.support.lazy import cp
from mil_socp.support.tables import check_names
from mil_socp.support.types import Array

if TYPE_CHECKING:
    from mil_socp.conic.compilation import Compilation

_HOW_TO_SOLVE = "pass what mil_socp.backends.solve(subproblem) gives."


@dataclass(frozen=True, eq=False)
class Recipe:
    """A builder's name and its arguments after the model: enough to build a subproblem again."""

    builder: str
    arguments: dict[str, Any]

    def build(self, model: Model) -> Subproblem:
        """Call the builder on `model`."""
        if self.builder not in _BUILDERS:
            # A Result that was loaded may be the first to need the built-in builders.
            for module in "composite", "kernel_svms":
                importlib.import_module(f"{__package__}.{module}")
        if self.builder not in _BUILDERS:
            raise InputError(f"The builder {self.builder!r} is unknown: import its module first.")
        return _BUILDERS[self.builder](model, **self.arguments)


class Subproblem(ABC):
    """A convex problem: arrays first, and a cvxpy problem on request.

    Attributes
    ----------
    title : str
    unit : str
        What the data points are: "bag" or "sample".
    structure : str or None
        Names the arrays that a specialised backend may read: "hinges" or "kernels".
    problem : cvxpy.Problem
    offset : float
        ``problem.value + offset`` is on the scale of the model's objective.
    parts : tuple of Part
        The loss, pooling and penalties, against which a backend checks its `Needs`.
    has_own_terms : bool
        Whether the user added a penalty or constraints, which may leave it with no optimum.
    recipe : Recipe or None
        The builder call that made it.
    """

    title: str
    unit: str
    structure: str | None = None
    recipe: Recipe | None = None
    offset: float = 0.0
    parts: tuple[Part, ...] = ()
    has_own_terms = False

    @property
    def needs_cones(self) -> bool:
        """False where this is a quadratic program, which solvers without cones can take."""
        return not self.problem.is_qp()

    def is_feasible(self) -> bool:
        """Tell whether any point meets the constraints that the user added."""
        return True

    def admits(self, solution: Any) -> bool:
        """Tell whether `solution` meets the constraints that the user added, if there are any."""
        return True

    def decode(self) -> Any:
        """Read the solution, duals included, after ``problem.solve()``."""
        return self._solved_encoding().decode()

    def encode_for_reuse(self) -> Encoding:
        """Write an equivalent problem for a backend, which later rounds may update in place."""
        return self.encode()

    @abstractmethod
    def encode(self) -> Encoding:
        """Write the problem in cvxpy, anew."""

    @abstractmethod
    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""

    @abstractmethod
    def multipliers(self, solution: Any) -> Array:
        """Return the dual value of each bag or sample. Those above zero are the support."""

    @abstractmethod
    def certify(self, solution: Any) -> Certificate:
        """Bound the optimum from above and below, with no trust in whoever found `solution`."""

    @cached_property
    def encoding(self) -> Encoding:
        """The encoding behind `problem`."""
        return self.encode()

    @property
    def problem(self) -> cp.Problem:
        """A plain cvxpy problem with named variables, written on first use."""
        return self.encoding.problem

    def summary(self) -> Description:
        """Count the variables, cones and non-zeros. Print the result, or call its `to_dict`."""
        return summarise(self.standard_form(), self.title, self.offset)

    def standard_form(self) -> StandardForm:
        """Return P, c, A, b and the cones, with each row traced to the model. All is sparse."""
        return self._compile(self.encode()).form

    def residuals(self, solution: Any = None) -> Residuals:
        """Recompute the primal residual, the dual residual and the gap from the data.

        Parameters
        ----------
        solution : optional
            What ``backends.solve(subproblem, solver)`` gave, or its `solution`. That has no
            slacks, so they take their least feasible values, and any error shows in the dual
            residual and the gap. By default, the values in the solved `problem`, as they are.
        """
        if solution is not None:
            return self.dual_residuals(self._with_duals(solution))
        encoding = self._solved_encoding()
        compiled = self._compile(encoding)
        if np.isnan(np.concatenate(point := compiled.point())).any():
            return self.dual_residuals(encoding.decode())
        return conic_residuals(compiled.form, *point)

    def duals(
        self, solution: Any = None, *, names: Iterable[object] | None = None, tol: float = 1e-4
    ) -> Duals:
        """Return the dual value of each bag or sample and of your constraints, and the support.

        Parameters
        ----------
        solution : optional
            As for `residuals`.
        names : sequence, optional
            One for each bag or sample, such as `BagData.bag_ids`.
        tol : float
            Solvers stop short of zero, so values up to this part of the largest are no support.
        """
        solved = self._solved_encoding() if solution is None else getattr(solution, "state", None)
        own = solved.constraint_duals() if isinstance(solved, Encoding) else ()
        solution = self._with_duals(self.decode() if solution is None else solution)
        values = np.array(self.multipliers(solution), dtype=float)
        floor = check_number("tol", tol, allow_zero=True) * values.max()
        return Duals(
            values=values,
            names=check_names(names, len(values), self.unit),
            support=np.flatnonzero(values > max(floor, 0)),
            unit=self.unit,
            constraints=list(getattr(solution, "constraint_duals", own)),
        )

    def coefficient_range(self) -> Description:
        """Measure the coefficients, with a `ScalingWarning` if they will hurt a general solver."""
        measured = measure_coefficients(self.standard_form())
        if warning := measured.to_dict()["warning"]:
            warnings.warn(warning, ScalingWarning, stacklevel=2)
        return measured

    def formulation(self) -> Formulation:
        """Return the problem in symbols, as `text` and as `latex`."""
        return formulate(self.formulation_lines())

    def write(self, path: str | PathLike[str], *, format: str | None = None) -> None:
        """Write the problem for another solver. A failure leaves an existing file as it was.

        Parameters
        ----------
        path : path
        format : {"cbf", "json"}, optional
            By default, the path's extension. CBF includes the offset, and holds a quadratic
            objective as a cone. Clarabel's JSON keeps P, and its optimum leaves out the offset,
            which the file gives under "offset".
        """
        if format is None and (format := Path(path).suffix.lower()[1:]) not in ("cbf", "json"):
            raise InputError(
                f"Cannot tell which format to write {path} in: end its name in .cbf (the Conic "
                "Benchmark Format) or .json (Clarabel's)."
            )
        chosen = check_choice("format", format, ("cbf", "json"))
        form = self._compile(self.encode(), quadratic=chosen == "json").form
        write_form(form, Path(path), chosen)

    def _compile(self, encoding: Encoding, *, quadratic: bool = True) -> Compilation:
        from mil_socp.conic.compilation import Compilation

        return Compilation(encoding, self.offset, quadratic=quadratic)

    def _solved_encoding(self) -> Encoding:
        status = self.problem.status
        if status is None or any(entry.value is None for entry in self.problem.variables()):
            state = "not solved yet" if status is None else status
            raise InputError(f"The problem is {state}. Call problem.solve(), or {_HOW_TO_SOLVE}")
        return self.encoding

    def _with_duals(self, given: Any) -> Any:
        """Return the solution in an Outcome, Result or Round, having checked that it suits."""
        solution = getattr(given, "solution", given)
        if isinstance(solution, Hyperplane):
            raise InputError(f"A loop's Hyperplane keeps no dual values: {_HOW_TO_SOLVE}")
        try:
            self.certify(solution)
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"This {type(solution).__name__} is not a solution of {self!r}: {_HOW_TO_SOLVE}"
            ) from error
        return solution

    def dual_residuals(self, solution: Any) -> Residuals:
        """Measure a backend's solution by the conditions that its multipliers must meet."""
        raise InputError(
            f"{self!r} has no residuals of a backend's solution. Call problem.solve() "
            "and then residuals(), or certify(solution) for the gap alone."
        )

    def _repr_html_(self) -> str:
        return f"{self.summary()._repr_html_()}<pre>{escape(self.formulation().text)}</pre>"

    def __getstate__(self) -> dict[str, Any]:
        # A cvxpy problem that Clarabel has solved cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "encoding"}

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
