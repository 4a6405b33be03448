"""Tables that describe a subproblem: its size, its coefficients' range, and its dual values."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from mil_socp.conic.standard_form import LINEAR, SECOND_ORDER, ConeBlock, StandardForm
from mil_socp.support.tables import Table, escape_latex, frame_of
from mil_socp.support.types import Array, Indices

if TYPE_CHECKING:
    import pandas as pd

_MOST_SHOWN = 20
# Clarabel and SCS rescale a row or column by at most this factor.
_WIDEST_SPREAD = 1e4
# They rescale a cone as a whole, so nothing evens out the rows inside one.
_WIDEST_CONE = 1e5
# Past this ratio, one part of the objective is below the solvers' default tolerance of the other.
_WIDEST_OBJECTIVE = 1e8


@dataclass(frozen=True, repr=False, kw_only=True)
class Summary(Table):
    """The size of a subproblem's standard form. It prints as a table.

    Attributes
    ----------
    title : str
    objective : {"linear", "quadratic"}
    offset : float
        What ``problem.value`` leaves out.
    variables : dict of str to int
        The size of each.
    cones : dict of str to int
        How many there are of each kind. A linear row counts as a cone of size one.
    constraints : list of dict
        For the cones of each role ("name") and kind ("cone"): what each belongs to ("unit"), their
        "count", their "smallest" and "largest" size, and their "rows" and "nonzeros" in A.
    n_variables, n_rows, nonzeros : int
        The columns, rows and non-zeros of A.
    quadratic_nonzeros : int
        The non-zeros of P.
    """

    title: str
    objective: str
    offset: float
    variables: dict[str, int]
    cones: dict[str, int]
    constraints: list[dict[str, str | int]]
    n_variables: int
    n_rows: int
    nonzeros: int
    quadratic_nonzeros: int

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values, ready for `json.dumps`."""
        return asdict(self)

    def _display(self) -> tuple[str, pd.DataFrame]:
        variables = ", ".join(f"{name} {size:,}" for name, size in self.variables.items())
        cones = ", ".join(
            f"{count:,} {kind} {'row' if kind in LINEAR else 'cone'}{'s' * (count != 1)}"
            for kind, count in self.cones.items()
        )
        density = 100 * self.nonzeros / max(self.n_rows * self.n_variables, 1)
        in_p = f", {self.quadratic_nonzeros:,} in P" if self.quadratic_nonzeros else ""
        caption = (
            f"{self.title}\n"
            f"objective  {self.objective}, with an offset of {self.offset:g}\n"
            f"variables  {self.n_variables:,} ({variables})\n"
            f"rows       {self.n_rows:,} ({cones})\n"
            f"non-zeros  {self.nonzeros:,} in A ({density:.3g} % full){in_p}\n"
        )
        header = ("constraint", "cone", "per", "count", "min size", "max size", "rows", "non-zeros")
        return caption, frame_of(header, (list(row.values()) for row in self.constraints))


def summarise(form: StandardForm, title: str, offset: float) -> Summary:
    """Count a standard form's variables, cones and non-zeros."""
    variables: Counter[str] = Counter()
    for variable in form.variables:
        variables[variable.name] += variable.size
    cones: Counter[str] = Counter()
    alike: dict[tuple[str, str, str], list[ConeBlock]] = {}
    for block in form.blocks:
        cones[block.kind] += block.count
        alike.setdefault((block.name, block.kind, block.unit), []).append(block)
    by_row = np.bincount(form.A.indices, minlength=len(form.b))
    return Summary(
        title=title,
        objective="quadratic" if form.P.nnz else "linear",
        offset=float(offset),
        variables=dict(variables),
        cones=dict(cones),
        constraints=[
            {
                "name": name,
                "cone": kind,
                "unit": unit,
                "count": sum(block.count for block in blocks),
                "smallest": min(block.size for block in blocks),
                "largest": max(block.size for block in blocks),
                "rows": sum(block.count * block.size for block in blocks),
                "nonzeros": sum(int(by_row[block.rows].sum()) for block in blocks),
            }
            for (name, kind, unit), blocks in alike.items()
        ],
        n_variables=len(form.c),
        n_rows=len(form.b),
        nonzeros=int(form.A.nnz),
        quadratic_nonzeros=int(form.P.nnz),
    )


@dataclass(frozen=True, repr=False, kw_only=True)
class CoefficientRange(Table):
    """The sizes of the coefficients. It prints as a table.

    Attributes
    ----------
    spans : dict
        The "smallest" and "largest" magnitude among the non-zeros of "P", "c", "A" and "b".
    spread : float
        The largest coefficient of one variable over the largest of another, at its worst. Unlike
        the spans, it is blind to the odd entry that happens to lie near zero.
    warning : str
        What will hurt, and what to do. Empty where the scaling is sound.
    """

    spans: dict[str, dict[str, float]]
    spread: float
    warning: str

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values, ready for `json.dumps`."""
        return asdict(self)

    def _display(self) -> tuple[str, pd.DataFrame]:
        rows = [(name, *map("{:.1e}".format, span.values())) for name, span in self.spans.items()]
        caption = f"The spread between variables is {self.spread:.1e}. {self.warning}".rstrip()
        return caption, frame_of(("array", "smallest", "largest"), rows)


def measure_coefficients(form: StandardForm) -> CoefficientRange:
    """Measure the coefficients, and say what will hurt."""
    arrays = {"P": form.P.data, "c": form.c, "A": form.A.data, "b": form.b}
    spans = {name: _span(values) for name, values in arrays.items() if values.any()}
    sizes = abs(sparse.vstack([form.A, form.P], format="csc")).max(axis=0).toarray()
    largest = int(sizes.argmax())
    # A variable that only the penalty holds, as on a column of zeros, is no trouble to anyone.
    constrained = np.diff(form.A.indptr) > 0
    smallest = int(np.where(constrained, sizes, np.inf).argmin())
    spread = float(sizes[largest] / sizes[smallest])
    faults = []
    if spread > _WIDEST_SPREAD:
        faults.append(
            f"The coefficients of {form.entry_name(largest)} reach {sizes[largest]:.1e}, and those "
            f"of {form.entry_name(smallest)} only {sizes[smallest]:.1e}. Centre and scale the "
            "features, and keep λ and the weights near one."
        )
    faults = faults or _weak_penalty(form)
    if faults:
        faults.insert(0, "A general solver may fail on this problem, or lose accuracy.")
    return CoefficientRange(spans=spans, spread=spread, warning=" ".join(faults))


def _weak_penalty(form: StandardForm) -> list[str]:
    """Describe a penalty that the loss drowns, in the objective or in the cone that bounds it."""
    pairs = []
    if form.P.nnz:
        pairs.append((np.abs(form.c).max(), abs(form.P).max(), _WIDEST_OBJECTIVE))
    for block in form.blocks:
        if block.kind == SECOND_ORDER and block.name == "objective":
            span = _span(abs(form.A[block.rows]).max(axis=1).toarray())
            pairs.append((span["largest"], span["smallest"], _WIDEST_CONE))
    return [
        f"The loss has coefficients of up to {loss:.1e}, and the penalty only {penalty:.1e}. "
        "Raise λ, or lower C."
        for loss, penalty, widest in pairs
        if loss >= widest * penalty
    ]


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
    """

    values: Array
    names: list[str]
    support: Indices
    unit: str

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values, ready for `json.dumps`."""
        lists = {"values": self.values.tolist(), "support": self.support.tolist()}
        return {"unit": self.unit, "names": list(self.names), **lists}

    def to_frame(self) -> pd.DataFrame:
        """Return the columns "dual" and "support", with a row for every name."""
        held = np.isin(np.arange(len(self.values)), self.support)
        rows = zip(self.names, self.values, held, strict=True)
        return frame_of((self.unit, "dual", "support"), rows).infer_objects()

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
