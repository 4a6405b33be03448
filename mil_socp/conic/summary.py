"""Tables that describe a subproblem and its solution: sizes, ranges, residuals and dual values."""

from collections import Counter
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mil_socp.conic.standard_form import LINEAR, ConeBlock, StandardForm
from mil_socp.support.tables import Table, escape_latex, frame_of
from mil_socp.support.types import Array, Indices

_MOST_SHOWN = 20
# Clarabel and SCS rescale a row or column by at most this factor.
_WIDEST_SPREAD = 1e4
# They rescale a cone as a whole, so nothing evens out the rows inside one.
_WIDEST_CONE = 1e5
# Past this ratio, one part of the objective is below the solvers' default tolerance of the other.
_WIDEST_OBJECTIVE = 1e8


class Description(Table):
    """Facts about a subproblem. They print as a table, and each is an attribute."""

    def __init__(self, caption: str, frame: pd.DataFrame, **facts: Any) -> None:
        self._caption, self._frame, self._facts = caption, frame, facts
        vars(self).update(facts)

    def to_dict(self) -> dict[str, Any]:
        """Return the facts as plain values, ready for `json.dumps`."""
        return deepcopy(self._facts)

    def _display(self) -> tuple[str, pd.DataFrame]:
        return self._caption, self._frame


def summarise(form: StandardForm, title: str, offset: float) -> Description:
    """Count a standard form's variables, cones and non-zeros. A linear row is a cone of size 1."""
    variables: Counter[str] = Counter()
    for variable in form.variables:
        variables[variable.name] += variable.size
    cones: Counter[str] = Counter()
    alike: dict[tuple[str, str, str], list[ConeBlock]] = {}
    for block in form.blocks:
        cones[block.kind] += block.count
        alike.setdefault((block.name, block.kind, block.unit), []).append(block)
    (height, width), by_row = form.A.shape, np.bincount(form.A.indices, minlength=len(form.b))
    constraints = [
        dict(zip(("name", "cone", "unit"), role, strict=True))
        | {
            "count": sum(block.count for block in blocks),
            "smallest": min(block.size for block in blocks),
            "largest": max(block.size for block in blocks),
            "rows": sum(block.count * block.size for block in blocks),
            "nonzeros": sum(int(by_row[block.rows].sum()) for block in blocks),
        }
        for role, blocks in alike.items()
    ]
    objective = "quadratic" if form.P.nnz else "linear"
    kinds = (
        f"{count:,} {kind} {'row' if kind in LINEAR else 'cone'}{'s' * (count != 1)}"
        for kind, count in cones.items()
    )
    density = 100 * form.A.nnz / (height * width)
    in_p = f", {form.P.nnz:,} in P" if form.P.nnz else ""
    header = ("constraint", "cone", "per", "count", "min size", "max size", "rows", "non-zeros")
    return Description(
        f"{title}\nobjective  {objective}, with an offset of {offset:g}\n"
        f"variables  {width:,} ({', '.join(f'{name} {n:,}' for name, n in variables.items())})\n"
        f"rows       {height:,} ({', '.join(kinds)})\n"
        f"non-zeros  {form.A.nnz:,} in A ({density:.3g} % full){in_p}\n",
        frame_of(header, (list(row.values()) for row in constraints)),
        title=title,
        objective=objective,
        offset=float(offset),
        variables=dict(variables),
        cones=dict(cones),
        constraints=constraints,
        n_variables=width,
        n_rows=height,
        nonzeros=form.A.nnz,
        quadratic_nonzeros=form.P.nnz,
    )


def measure_coefficients(form: StandardForm) -> Description:
    """Measure the coefficients, and say in `warning` what will hurt.

    The `spread` is the largest coefficient of one variable over the largest of another, at its
    worst. Unlike the `spans`, it ignores the odd entry that happens to lie near zero.
    """
    arrays = {"P": form.P.data, "c": form.c, "A": form.A.data, "b": form.b}
    spans = {name: _span(values) for name, values in arrays.items() if values.any()}
    sizes = abs(sparse.vstack([form.A, form.P], format="csc")).max(axis=0).toarray()
    largest = int(sizes.argmax())
    # A variable that only the penalty holds, as on a column of zeros, is no trouble to anyone.
    constrained = np.diff(form.A.indptr) > 0
    smallest = int(np.where(constrained, sizes, np.inf).argmin())
    spread = float(sizes[largest] / sizes[smallest])
    fault = _weak_penalty(form)
    if spread > _WIDEST_SPREAD:
        fault = (
            f"The coefficients of {form.entry_name(largest)} reach {sizes[largest]:.1e}, and those "
            f"of {form.entry_name(smallest)} only {sizes[smallest]:.1e}. Centre and scale the "
            "features, and keep λ and the weights near one."
        )
    warning = fault and f"A general solver may fail on this problem, or lose accuracy. {fault}"
    caption = f"The spread between variables is {spread:.1e}. {warning}".rstrip()
    rows = [(name, *map("{:.1e}".format, span.values())) for name, span in spans.items()]
    frame = frame_of(("array", "smallest", "largest"), rows)
    return Description(caption, frame, spans=spans, spread=spread, warning=warning)


def _weak_penalty(form: StandardForm) -> str:
    """Describe a penalty that the loss drowns, in the objective or in the cone that bounds it."""
    pairs = []
    if form.P.nnz:
        pairs.append((np.abs(form.c).max(), abs(form.P).max(), _WIDEST_OBJECTIVE))
    for block in form.blocks:
        if block.kind == "second-order" and block.name == "objective":
            span = _span(abs(form.A[block.rows]).max(axis=1).toarray())
            pairs.append((span["largest"], span["smallest"], _WIDEST_CONE))
    return " ".join(
        f"The loss has coefficients of up to {loss:.1e}, and the penalty only {penalty:.1e}. "
        "Raise λ, or lower C."
        for loss, penalty, widest in pairs
        if loss >= widest * penalty
    )


def _span(values: Array) -> dict[str, float]:
    sizes = np.abs(values[values != 0])
    return {"smallest": float(sizes.min()), "largest": float(sizes.max())}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Duals(Table):
    """The dual value of each bag or sample. It prints the support, from the largest value down.

    Attributes
    ----------
    values : ndarray of shape (n,)
    names : list of str
    support : ndarray of int
        The positions, in rising order, of those that hold the solution in place.
    unit : str
        "bag" or "sample".
    constraints : list of ndarray
        The multipliers of your own constraints, by position, as cvxpy's `dual_value` gives them.
        The parts of a cone's are joined.
    """

    values: Array
    names: list[str]
    support: Indices
    unit: str
    constraints: list[Array]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values, ready for `json.dumps`."""
        lists = {"values": self.values.tolist(), "support": self.support.tolist()}
        lists["constraints"] = [multipliers.tolist() for multipliers in self.constraints]
        return {"unit": self.unit, "names": list(self.names), **lists}

    def to_frame(self) -> pd.DataFrame:
        """Return the columns "dual" and "support", with a row for every name."""
        held = np.isin(np.arange(len(self.values)), self.support)
        index = pd.Index(self.names, name=self.unit)
        return pd.DataFrame({"dual": self.values, "support": held}, index)

    def to_latex(self) -> str:
        """Return the whole support as a LaTeX tabular."""
        frame = self._ranked().rename(index=escape_latex).reset_index()
        return str(frame.style.hide().to_latex(column_format="lr"))

    def _display(self) -> tuple[str, pd.DataFrame]:
        shown = f"; these are the first {_MOST_SHOWN}" if len(self.support) > _MOST_SHOWN else ""
        caption = f"The support is {len(self.support)} of {len(self.values)} {self.unit}s{shown}."
        return caption, self._ranked()[:_MOST_SHOWN]

    def _ranked(self) -> pd.DataFrame:
        # Values that print alike keep their order, whatever the solver's last digits.
        rows = [(self.names[i], f"{self.values[i]:#.4g}") for i in self.support]
        return frame_of((self.unit, "dual"), sorted(rows, key=lambda row: -float(row[1])))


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
    # The cone is exponential. (u, v, w) is in its dual where (u − v, −u, w) is in it.
    x, y, z = (points[:, 0] - points[:, 1], -points[:, 0], points[:, 2]) if dual else points.T
    y_inside, z_inside = np.maximum(y, 1e-300), np.maximum(z, 1e-300)
    along_z = y_inside * np.exp(np.minimum(x, 700 * y_inside) / y_inside) - z
    along_x = x - y_inside * (np.log(z_inside) - np.log(y_inside))
    return np.maximum(np.minimum(along_x, along_z), -np.minimum(y, z))
