"""From an encoding to its standard form, and between its cvxpy values and points of that form."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mil_socp.conic.cvxpy_internals import Compiled, multipliers_of, set_multipliers, set_value
from mil_socp.conic.encoding import Block, Encoding
from mil_socp.conic.residuals import conic_residuals
from mil_socp.conic.standard_form import Columns, ConeBlock, StandardForm
from mil_socp.exceptions import InputError
from mil_socp.support.types import Array

AUXILIARY = "auxiliary"
_KINDS = {
    cp.Zero: "zero",
    cp.NonNeg: "nonnegative",
    cp.SOC: "second-order",
    cp.PowCone3D: "power",
    cp.ExpCone: "exponential",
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
        names = {key: variable.name() for key, variable in self._variables.items()}
        self._columns = {
            each.id: Columns(names.get(each.id, AUXILIARY), at, int(each.size))
            for at, each in compiled.columns
        }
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
        """Return x and the multipliers z as the encoding holds them: NaN where cvxpy added any."""
        x, z = np.full(len(self.form.c), np.nan), np.full(len(self.form.b), np.nan)
        for key, variable in self._variables.items():
            x[self._columns[key].columns] = np.ravel(variable.value, order="F")
        for key, constraint in self._constraints.items():
            z[self._rows[key].rows] = cone_multipliers(constraint, self._rows[key])
        return x, z

    def assign(self, x: Array, z: Array) -> None:
        """Undo `point`: give the variables, and the constraints that have owners, their values."""
        for key, variable in self._variables.items():
            set_value(variable, x[self._columns[key].columns].reshape(variable.shape, order="F"))
        for block in self._blocks:
            if block.owners is not None:
                set_multipliers(block.constraint, z[self._rows[block.constraint.id].rows])


def _lay_out_rows(constraints: list[Any], blocks: list[Block]) -> dict[int, ConeBlock]:
    by_id, laid, start = {block.constraint.id: block for block in blocks}, {}, 0
    for constraint in constraints:
        block = by_id.get(constraint.id) or Block(AUXILIARY, constraint)
        kind = _KINDS.get(type(constraint), type(constraint).__name__)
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
    parts = multipliers_of(constraint)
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
    """

    def __init__(self, inner: Encoding, offset: float) -> None:
        self._inner, self._compiled = inner, Compilation(inner, offset)
        form = self._compiled.form
        self._x = x = cp.Variable(len(form.c), name="x")
        rows = sparse.csr_array(form.A)
        self.blocks = [
            Block(block.name, _in_cones(form.b[block.rows] - rows[block.rows] @ x, block))
            for block in form.blocks
        ]
        objective = form.c @ x
        if (curved := np.flatnonzero(form.P.diagonal())).size:
            square = form.P[:, curved][curved]
            if square.nnz == len(curved):
                objective += cp.sum_squares(cp.multiply(np.sqrt(square.data / 2), x[curved]))
            else:
                objective += cp.quad_form(x[curved], cp.psd_wrap(square.toarray() / 2))
        self.problem = cp.Problem(cp.Minimize(objective), [b.constraint for b in self.blocks])

    def decode(self) -> Any:
        """Read the solution through the inner encoding, with the standard form's residuals."""
        form, x = self._compiled.form, np.asarray(self._x.value, dtype=float)
        pairs = zip(self.blocks, form.blocks, strict=True)
        z = np.concatenate([cone_multipliers(block.constraint, cones) for block, cones in pairs])
        self._compiled.assign(x, z)
        # The multipliers bound the optimum exactly where this is zero, and to first order here.
        imbalance = float(np.abs(form.P @ x + form.c + z @ form.A) @ np.abs(x))
        residuals = conic_residuals(form, x, z)
        return replace(
            self._inner.decode(), residuals=residuals, bound=residuals.dual_value - imbalance
        )


def _in_cones(slack: cp.Expression, block: ConeBlock) -> cp.Constraint:
    if block.kind in ("zero", "nonnegative"):
        # Written so that cvxpy's multipliers have the standard form's signs.
        return -slack == 0 if block.kind == "zero" else slack >= 0
    cones = cp.reshape(slack, (block.size, block.count), order="F")
    if block.kind == "second-order":
        return cp.SOC(cones[0], cones[1:])
    if block.kind == "exponential":
        return cp.ExpCone(cones[0], cones[1], cones[2])
    if block.kind == "power":
        return cp.PowCone3D(cones[0], cones[1], cones[2], block.exponents)
    raise InputError(
        f"Your terms need a cone of the kind {block.kind}, whose residuals cannot be checked. Keep "
        "to linear, second-order, exponential and three-dimensional power cones."
    )
