"""What every subproblem shows of itself."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mil_socp.conic.duals import Duals, tabulate_duals
from mil_socp.conic.encoding import Encoding, Line
from mil_socp.conic.export import format_for
from mil_socp.conic.formulation import Formulation, formulate
from mil_socp.conic.residuals import Certificate, Residuals, conic_residuals
from mil_socp.conic.scaling import CoefficientRange, measure_coefficients
from mil_socp.conic.standard_form import StandardForm
from mil_socp.conic.summary import Summary, summarise
from mil_socp.exceptions import InputError, ScalingWarning
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.support.types import Array

if TYPE_CHECKING:
    import cvxpy as cp

    from mil_socp.conic.compilation import Compilation

_HOW_TO_SOLVE = "pass what mil_socp.backends.solve(subproblem) gives."


class Inspectable(ABC):
    """A convex problem that can be written in cvxpy, looked at and exported.

    Attributes
    ----------
    title : str
    unit : str
        What the data points are: "bag" or "sample".
    """

    title: str
    unit: str

    @property
    def offset(self) -> float:
        """The constant that `problem` leaves out of its objective."""
        return 0.0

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

    def summary(self) -> Summary:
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
        if solution is None:
            encoding = self._solved_encoding()
        else:
            solution, encoding = self._with_duals(solution), self.encode()
            if not encoding.place(solution):
                return self.dual_residuals(solution)
        compiled = self._compile(encoding)
        try:
            return conic_residuals(compiled.form, *compiled.point())
        except InputError as error:
            if error.cause != "added_cones":
                raise
        return self.dual_residuals(encoding.decode())

    def duals(self, solution: Any = None, *, names: Any = None, tol: float = 1e-4) -> Duals:
        """Return the dual value of each bag or sample, and the support.

        Parameters
        ----------
        solution : optional
            As for `residuals`.
        names : sequence, optional
            One for each bag or sample, such as `BagData.bag_ids`.
        tol : float
            Solvers stop short of zero, so values up to this part of the largest are no support.
        """
        solution = self._solved_encoding().decode() if solution is None else solution
        return tabulate_duals(self.multipliers(self._with_duals(solution)), self.unit, names, tol)

    def coefficient_range(self) -> CoefficientRange:
        """Measure the coefficients, with a `ScalingWarning` if they will hurt a general solver."""
        measured = measure_coefficients(self.standard_form())
        if measured.warning:
            warnings.warn(measured.warning, ScalingWarning, stacklevel=2)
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
        chosen = format_for(Path(path), format)
        chosen.write(self._compile(self.encode(), quadratic=chosen.quadratic).form, Path(path))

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
        """Measure a solution that cannot be put back into the cvxpy variables."""
        raise InputError(
            f"{self!r} cannot put a solution back into its variables. Call problem.solve() "
            "and then residuals(), or certify(solution) for the gap alone."
        )

    def _repr_html_(self) -> str:
        return f"{self.summary()._repr_html_()}<pre>{escape(self.formulation().text)}</pre>"

    def __getstate__(self) -> dict[str, Any]:
        # A cvxpy problem that Clarabel has solved cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "encoding"}
