"""From an encoding to its standard form, and between its cvxpy values and points of that form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mil_socp.conic import cvxpy_internals
from mil_socp.conic.encoding import Block, Encoding
from mil_socp.conic.standard_form import LINEAR, Columns, ConeBlock, StandardForm
from mil_socp.conic.summary import conic_residuals
from mil_socp.data.segments import offsets_of, scale_columns, scale_rows
from mil_socp.exceptions import InputError
from mil_socp.support.types import Array

AUXILIARY = "auxiliary"
_KINDS = {cp.Zero: "zero", cp.NonNeg: "nonnegative"} | cvxpy_internals.CURVED_CONES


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
        options = {"use_quad_obj": quadratic, "ignore_dpp": True}
        compiled = cvxpy_internals.Compiled(problem, "clarabel", options)
        data = compiled.data
        # cvxpy replaces some of a user's variables and constraints, which are then auxiliary.
        sizes = {variable.id: variable.size for _, variable in compiled.columns}
        self._variables = {v.id: v for v in problem.variables() if sizes.get(v.id) == v.size}
        names = {key: variable.name() for key, variable in self._variables.items()}
        self._columns = {
            each.id: Columns(names.get(each.id, AUXILIARY), at, int(each.size))
            for at, each in compiled.columns
        }
        self._rows = _lay_out_rows(compiled.constraints, encoding.blocks)
        self._constraints = {c.id: c for c in problem.constraints if c.id in self._rows}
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
        """Return x and the multipliers z as the encoding holds them: NaN where cvxpy added any."""
        x, z = np.full(len(self.form.c), np.nan), np.full(len(self.form.b), np.nan)
        for key, variable in self._variables.items():
            x[self._columns[key].columns] = np.ravel(variable.value, order="F")
        for key, constraint in self._constraints.items():
            z[self._rows[key].rows] = cone_multipliers(constraint, self._rows[key])
        return x, z

    def assign(self, x: Array, z: Array) -> None:
        """Undo `point`: give the variables and the constraints their values."""
        for key, variable in self._variables.items():
            values = x[self._columns[key].columns].reshape(variable.shape, order="F")
            cvxpy_internals.set_value(variable, values)
        for key, constraint in self._constraints.items():
            values, is_linear = z[self._rows[key].rows], self._rows[key].kind in LINEAR
            shape = constraint.shape if is_linear else values.shape
            cvxpy_internals.set_multipliers(constraint, values.reshape(shape, order="F"))


def _lay_out_rows(constraints: list[Any], blocks: list[Block]) -> dict[int, ConeBlock]:
    by_id, laid, start = {block.constraint.id: block for block in blocks}, {}, 0
    for constraint in constraints:
        block = by_id.get(constraint.id) or Block(AUXILIARY, constraint)
        if (kind := _KINDS.get(type(constraint))) is None:
            raise InputError(
                f"The {block.name} constraint is of the kind {type(constraint).__name__}. Keep to "
                "linear, second-order, exponential and three-dimensional power cones."
            )
        height = int(constraint.size)
        count = int(constraint.num_cones()) if hasattr(constraint, "num_cones") else height
        exponents = np.resize(constraint.alpha.value, count) if kind == "power" else None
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
    parts = cvxpy_internals.multipliers_of(constraint)
    if any(part is None for part in parts):
        raise InputError(f"The solver gave no dual values for the {block.name} constraint.")
    if block.kind == "second-order" and constraint.axis == 1:
        parts[1] = parts[1].T
    by_cone = [np.reshape(part, (-1, block.count), order="F") for part in parts]
    return np.vstack(by_cone).ravel(order="F")


def _without_zeros(matrix: Any) -> Any:
    matrix = sparse.csc_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


class StandardEncoding(Encoding):
    """The standard form of `inner`, with one variable x and one constraint for each block.

    cvxpy keeps no values for the variables and cones that it adds. Where a problem has no dual in
    closed form, those values are the only way to check a solver's answer. The solution of `inner`
    must be a dataclass with the fields `residuals` and `bound`.

    `sizes` has the typical size of variables by name, and `scale` that of the objective. The
    solver's problem is in those units, so it is the same in any units of the data.
    """

    def __init__(
        self, inner: Encoding, offset: float, sizes: Mapping[str, Array | float], scale: float
    ) -> None:
        self._inner, self._compiled = inner, Compilation(inner, offset)
        form, self._scale = self._compiled.form, scale
        self._rows, self._units = _equilibrate(form, sizes, scale)
        self._x = x = cp.Variable(len(form.c), name="x")
        A = scale_rows(scale_columns(sparse.csr_array(form.A), self._units), self._rows)
        self.blocks = [
            Block(each.name, _in_cones((self._rows * form.b)[each.rows] - A[each.rows] @ x, each))
            for each in form.blocks
        ]
        objective = form.c * self._units / scale @ x
        if (curved := np.flatnonzero(form.P.diagonal())).size:
            units = sparse.diags_array(self._units[curved])
            square = units @ form.P[:, curved][curved] @ units / scale
            if square.nnz == len(curved):
                objective += cp.sum_squares(cp.multiply(np.sqrt(square.diagonal() / 2), x[curved]))
            else:
                objective += cp.quad_form(x[curved], cp.psd_wrap(square.toarray() / 2))
        self.problem = cp.Problem(cp.Minimize(objective), [b.constraint for b in self.blocks])

    def decode(self) -> Any:
        """Read the solution through the inner encoding, with the standard form's residuals."""
        form, x = self._compiled.form, self._units * self._x.value
        pairs = zip(self.blocks, form.blocks, strict=True)
        z = np.concatenate([cone_multipliers(block.constraint, cones) for block, cones in pairs])
        z *= self._rows * self._scale
        self._compiled.assign(x, z)
        # The multipliers bound the optimum exactly where this is zero, and to first order here.
        imbalance = float(np.abs(form.P @ x + form.c + z @ form.A) @ np.abs(x))
        residuals = conic_residuals(form, x, z)
        return replace(
            self._inner.decode(), residuals=residuals, bound=residuals.dual_value - imbalance
        )


def _equilibrate(
    form: StandardForm, sizes: Mapping[str, Array | float], scale: float
) -> tuple[Array, Array]:
    """Return factors for the rows, equal within a cone, and units for the variables.

    The largest coefficient of each cone becomes one. A variable of no given size takes its unit
    from the cones that it shares with those already sized.
    """
    units = np.concatenate([np.resize(sizes.get(v.name, 0.0), v.size) for v in form.variables])
    heights = np.concatenate([np.full(block.count, block.size) for block in form.blocks])
    costs = np.maximum(np.abs(form.c) / scale, np.sqrt(form.P.diagonal() / scale))
    A = abs(sparse.csr_array(form.A))
    while True:
        reach = np.maximum(scale_columns(A, units).max(axis=1).toarray().ravel(), np.abs(form.b))
        reach = np.repeat(np.maximum.reduceat(reach, offsets_of(heights)[:-1]), heights)
        rows = 1 / np.where(reach > 0, reach, np.inf)
        if units.all():
            return np.where(rows > 0, rows, 1), units
        reach = scale_rows(A, rows).max(axis=0).toarray().ravel()
        found = (units == 0) & (reach > 0)
        units[found] = 1 / np.clip(reach, costs, 1e300)[found]
        units[(units == 0) & ~found.any()] = 1


def _in_cones(slack: cp.Expression, block: ConeBlock) -> cp.Constraint:
    if block.kind in LINEAR:
        # Written so that cvxpy's multipliers have the standard form's signs.
        return -slack == 0 if block.kind == "zero" else slack >= 0
    cones = cp.reshape(slack, (block.size, block.count), order="F")
    if block.kind == "second-order":
        return cp.SOC(cones[0], cones[1:])
    if block.kind == "exponential":
        return cp.ExpCone(cones[0], cones[1], cones[2])
    return cp.PowCone3D(cones[0], cones[1], cones[2], block.exponents)
