"""How far a solution is from the conditions of optimality, recomputed from the data."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from mil_socp.conic.standard_form import ConeBlock, StandardForm
from mil_socp.exceptions import InputError
from mil_socp.support.tables import Table, frame_of
from mil_socp.support.types import Array


@dataclass(frozen=True)
class Certificate:
    """Two bounds on a subproblem's optimum, recomputed from its data. Both include the offset.

    With parts of the user's own, the bound is the standard form's, and holds to within its two
    residuals. `feasible` is False where the solution breaks the user's constraints.
    """

    value: float
    bound: float
    primal_residual: float | None = None
    dual_residual: float | None = None
    feasible: bool = True


@dataclass(frozen=True, repr=False, kw_only=True)
class Residuals(Table):
    """The largest breach of each condition. All three are near zero at an optimum, and only there.

    Attributes
    ----------
    primal : float
        How far b − Ax lies outside its cones.
    dual : float
        The largest entry of Px + c + Aᵀz, or how far z lies outside the dual cones.
    gap : float
        |value − dual_value| / max(1, |value|).
    value, dual_value : float
        The two objectives, with the offset.
    worst_primal, worst_dual : str
        Where each breach is, such as "margin of bag 7" or "w[3]". Empty where it is zero.
    """

    primal: float = 0.0
    dual: float
    value: float
    dual_value: float
    worst_primal: str = ""
    worst_dual: str

    @property
    def gap(self) -> float:
        """The relative difference between the two objectives."""
        return abs(self.value - self.dual_value) / max(1, abs(self.value))

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values, ready for `json.dumps`."""
        return asdict(self) | {"gap": self.gap}

    def _display(self) -> tuple[str, pd.DataFrame]:
        rows = [
            ("primal", f"{self.primal:.1e}", self.worst_primal),
            ("dual", f"{self.dual:.1e}", self.worst_dual),
            ("gap", f"{self.gap:.1e}", f"between {self.value:.9g} and {self.dual_value:.9g}"),
        ]
        return "", frame_of(("residual", "size", "where"), rows)


def conic_residuals(form: StandardForm, x: Array, z: Array) -> Residuals:
    """Measure a primal point x and its multipliers z."""
    curvature, sign = form.P @ x, -1 if form.negated else 1
    primal, row = _worst(_breaches(form, form.b - form.A @ x, dual=False))
    outside, dual_row = _worst(_breaches(form, z, dual=True))
    slope, column = _worst(np.abs(curvature + form.c + z @ form.A))
    worst_dual = form.source_of(dual_row) if outside > slope else form.entry_name(column)
    return Residuals(
        primal=primal,
        dual=max(slope, outside),
        value=sign * float(x @ curvature / 2 + form.c @ x + form.offset),
        dual_value=sign * float(-x @ curvature / 2 - form.b @ z + form.offset),
        worst_primal=form.source_of(row) if primal else "",
        worst_dual=worst_dual if slope or outside else "",
    )


def _worst(breaches: Array) -> tuple[float, int]:
    place = int(breaches.argmax())
    # Adding zero turns −0.0 into 0.0.
    return float(np.maximum(breaches[place], 0)) + 0.0, place


def _breaches(form: StandardForm, vector: Array, *, dual: bool) -> Array:
    """Return, in each row, how far that row's cone is breached."""
    by_cone = ((b, _breach(b, vector[b.rows].reshape(b.count, -1), dual)) for b in form.blocks)
    return np.concatenate([np.repeat(breach, block.size) for block, breach in by_cone])


def _breach(block: ConeBlock, points: Array, dual: bool) -> Array:
    if block.kind == "zero":
        return np.zeros(block.count) if dual else np.abs(points[:, 0])
    if block.kind == "nonnegative":
        return -points[:, 0]
    if block.kind == "second-order":
        return np.linalg.norm(points[:, 1:], axis=1) - points[:, 0]
    if block.kind == "power" and block.exponents is not None:
        powers = np.column_stack([block.exponents, 1 - block.exponents])
        bases = points[:, :2] / powers if dual else points[:, :2]
        mean = np.prod(bases.clip(min=0) ** powers, axis=1)
        return np.maximum(np.abs(points[:, 2]) - mean, -points[:, :2].min(axis=1))
    if block.kind == "exponential":
        # (u, v, w) is in the dual cone where (u − v, −u, w) is in the cone.
        x, y, z = (points[:, 0] - points[:, 1], -points[:, 0], points[:, 2]) if dual else points.T
        y_inside, z_inside = np.maximum(y, 1e-300), np.maximum(z, 1e-300)
        along_z = y_inside * np.exp(np.minimum(x, 700 * y_inside) / y_inside) - z
        along_x = x - y_inside * (np.log(z_inside) - np.log(y_inside))
        return np.maximum(np.minimum(along_x, along_z), -np.minimum(y, z))
    raise InputError(
        f"The {block.name} constraint is of the kind {block.kind}: it has no residual."
    )
