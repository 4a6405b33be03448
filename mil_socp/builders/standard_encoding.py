"""A problem handed to a solver in its standard form, so that every multiplier comes back.

cvxpy keeps no values for the variables and cones that it adds. Where the parts are the user's own,
there is no dual in closed form, and those values are the only way to check a solver's answer.
"""

from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from mil_socp.builders.hinges import HingePoint
from mil_socp.conic.compilation import Compilation, cone_multipliers
from mil_socp.conic.encoding import Block, Encoding
from mil_socp.conic.residuals import conic_residuals
from mil_socp.conic.standard_form import (
    EXPONENTIAL,
    NONNEGATIVE,
    POWER,
    SECOND_ORDER,
    ZERO,
    ConeBlock,
)
from mil_socp.exceptions import InputError


class StandardEncoding(Encoding):
    """The standard form of `inner`, with one variable x and one constraint for each block."""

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

    def decode(self) -> HingePoint:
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
    if block.kind in (ZERO, NONNEGATIVE):
        # Written so that cvxpy's multipliers have the standard form's signs.
        return -slack == 0 if block.kind == ZERO else slack >= 0
    cones = cp.reshape(slack, (block.size, block.count), order="F")
    if block.kind == SECOND_ORDER:
        return cp.SOC(cones[0], cones[1:])
    if block.kind == EXPONENTIAL:
        return cp.ExpCone(cones[0], cones[1], cones[2])
    if block.kind == POWER:
        return cp.PowCone3D(cones[0], cones[1], cones[2], block.exponents)
    raise InputError(
        f"Your terms need a cone of the kind {block.kind}, whose residuals cannot be checked. Keep "
        "to linear, second-order, exponential and three-dimensional power cones."
    )
