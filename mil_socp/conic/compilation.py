"""From an encoding to its standard form, and from its cvxpy values to a point of that form."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from mil_socp.conic.cvxpy_internals import Compiled, multipliers_of, set_multipliers, set_value
from mil_socp.conic.encoding import Block, Encoding
from mil_socp.conic.standard_form import (
    EXPONENTIAL,
    NONNEGATIVE,
    POWER,
    SECOND_ORDER,
    ZERO,
    Columns,
    ConeBlock,
    StandardForm,
)
from mil_socp.exceptions import InputError
from mil_socp.support.types import Array

AUXILIARY = "auxiliary"
_KINDS = {
    cp.Zero: ZERO,
    cp.NonNeg: NONNEGATIVE,
    cp.SOC: SECOND_ORDER,
    cp.PowCone3D: POWER,
    cp.ExpCone: EXPONENTIAL,
}


class Compilation:
    """An encoding as cvxpy hands it to Clarabel, which takes every cone that builders use.

    Parameters
    ----------
    encoding : Encoding
    offset : float
        The constant that the encoding's objective leaves out.
    quadratic : bool
        False turns a quadratic objective into a second-order cone.

    Attributes
    ----------
    form : StandardForm
    """

    def __init__(self, encoding: Encoding, offset: float, *, quadratic: bool = True) -> None:
        # Compiling a twin leaves the given problem's cache and warm start as they are.
        problem = cp.Problem(encoding.problem.objective, encoding.problem.constraints)
        if problem.is_mixed_integer():
            raise InputError("The standard form has no place for integer variables.")
        compiled = Compiled(problem, "clarabel", {"use_quad_obj": quadratic})
        data = compiled.data
        self._variables = {variable.id: variable for variable in problem.variables()}
        self._constraints = {constraint.id: constraint for constraint in problem.constraints}
        self._blocks = encoding.blocks
        self._columns = self._lay_out_columns(compiled)
        self._rows = _lay_out_rows(compiled.constraints, encoding.blocks)
        negated, width = isinstance(problem.objective, cp.Maximize), len(data["c"])
        self.form = StandardForm(
            P=_without_zeros(data.get("P", (width, width))),
            c=np.array(data["c"], dtype=float),
            A=_without_zeros(data["A"]),
            b=np.array(data["b"], dtype=float),
            offset=compiled.offset + (-offset if negated else offset),
            negated=negated,
            variables=list(self._columns.values()),
            blocks=list(self._rows.values()),
        )

    def point(self) -> tuple[Array, Array]:
        """Return x and the multipliers z that the encoding's variables and constraints hold."""
        x, z = np.full(len(self.form.c), np.nan), np.full(len(self.form.b), np.nan)
        for key, variable in self._variables.items():
            x[self._columns[key].columns] = np.ravel(variable.value, order="F")
        for key, constraint in self._constraints.items():
            z[self._rows[key].rows] = cone_multipliers(constraint, self._rows[key])
        self._fill_auxiliaries(x, z)
        return x, z

    def assign(self, x: Array, z: Array) -> None:
        """Undo `point`: give the variables, and the constraints that have owners, their values."""
        for key, variable in self._variables.items():
            set_value(variable, x[self._columns[key].columns].reshape(variable.shape, order="F"))
        for block in self._blocks:
            if block.owners is not None:
                set_multipliers(block.constraint, z[self._rows[block.constraint.id].rows])

    def _lay_out_columns(self, compiled: Compiled) -> dict[int, Columns]:
        columns = {}
        for start, variable in compiled.columns:
            name = variable.name() if variable.id in self._variables else AUXILIARY
            columns[variable.id] = Columns(name, start, int(variable.size))
        return columns

    def _fill_auxiliaries(self, x: Array, z: Array) -> None:
        """Solve for the variables that cvxpy defines by equations, and for their multipliers."""
        form = self.form
        added = [block for block in form.blocks if block.name == AUXILIARY]
        if not added:
            return
        rows, columns = np.flatnonzero(np.isnan(z)), np.flatnonzero(np.isnan(x))
        if len(rows) != len(columns) or any(block.kind != ZERO for block in added):
            raise InputError(
                "Residuals need every cone to be one of the problem's own constraints, but cvxpy "
                "added some, and keeps no values for them.",
                cause="added_cones",
            )
        x[columns], z[rows] = 0, 0
        square = form.A[:, columns][rows]
        x[columns] = spsolve(square, (form.b - form.A @ x)[rows])
        z[rows] = spsolve(square.T, -(form.P @ x + form.c + z @ form.A)[columns])


def _lay_out_rows(constraints: list[Any], blocks: list[Block]) -> dict[int, ConeBlock]:
    by_id, laid, start = {block.constraint.id: block for block in blocks}, {}, 0
    for constraint in constraints:
        block = by_id.get(constraint.id) or Block(AUXILIARY, constraint)
        kind = _KINDS.get(type(constraint), type(constraint).__name__)
        height = int(constraint.size)
        count = int(constraint.num_cones()) if hasattr(constraint, "num_cones") else height
        exponents = np.resize(constraint.alpha.value, count) if kind == POWER else None
        laid[constraint.id] = ConeBlock(
            name=block.name,
            kind=kind,
            start=start,
            count=count,
            size=height // count,
            owners=None if block.owners is None else np.array(block.owners),
            unit="" if block.owners is None else block.unit,
            exponents=exponents,
        )
        start += height
    return laid


def cone_multipliers(constraint: Any, block: ConeBlock) -> Array:
    """Return a constraint's dual values, cone by cone."""
    parts = multipliers_of(constraint)
    if any(part is None for part in parts):
        raise InputError(f"The solver gave no dual values for the {block.name} constraint.")
    if block.kind == SECOND_ORDER and constraint.axis == 1:
        parts[1] = parts[1].T
    by_cone = [np.reshape(part, (-1, block.count), order="F") for part in parts]
    return np.vstack(by_cone).ravel(order="F")


def _without_zeros(matrix: Any) -> Any:
    matrix = sparse.csc_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
