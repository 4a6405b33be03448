"""A subproblem's size: its variables, cones and non-zeros."""

from collections import Counter
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

import numpy as np

from mil_socp.conic.display import html_table
from mil_socp.conic.standard_form import LINEAR, ConeBlock, StandardForm
from mil_socp.support.tables import format_table

_HEADER = ("constraint", "cone", "count", "size", "rows", "non-zeros", "belongs to")


@dataclass(frozen=True, kw_only=True)
class ConstraintSummary:
    """All the cones of one role and kind. A linear row counts as a cone of size one.

    Attributes
    ----------
    name, cone, unit : str
        Their role, their kind, and what each belongs to ("bag"), if anything.
    count, smallest, largest : int
        How many cones there are, and the range of their sizes.
    rows, nonzeros : int
        Their share of A.
    """

    name: str
    cone: str
    unit: str
    count: int
    smallest: int
    largest: int
    rows: int
    nonzeros: int


@dataclass(frozen=True, repr=False, kw_only=True)
class Summary:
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
        How many there are of each kind. A linear row counts as one.
    constraints : list of ConstraintSummary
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
    constraints: list[ConstraintSummary]
    n_variables: int
    n_rows: int
    nonzeros: int
    quadratic_nonzeros: int

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values, ready for `json.dumps`."""
        return asdict(self)

    def __repr__(self) -> str:
        facts = [f"{name:<11}{fact}" for name, fact in self._facts().items()]
        return "\n".join([self.title, *facts, "", format_table(_HEADER, self._table())])

    def _repr_html_(self) -> str:
        facts = "".join(f"<br>{name}: {escape(fact)}" for name, fact in self._facts().items())
        return f"<p><b>{escape(self.title)}</b>{facts}</p>{html_table(_HEADER, self._table())}"

    def _facts(self) -> dict[str, str]:
        variables = ", ".join(f"{name} {size:,}" for name, size in self.variables.items())
        cones = ", ".join(
            f"{count:,} {kind} {'row' if kind in LINEAR else 'cone'}{'s' * (count != 1)}"
            for kind, count in self.cones.items()
        )
        density = 100 * self.nonzeros / max(self.n_rows * self.n_variables, 1)
        in_p = f", {self.quadratic_nonzeros:,} in P" if self.quadratic_nonzeros else ""
        return {
            "objective": f"{self.objective}, with an offset of {self.offset:g}",
            "variables": f"{self.n_variables:,} ({variables})",
            "rows": f"{self.n_rows:,} ({cones})",
            "non-zeros": f"{self.nonzeros:,} in A ({density:.3g} % full){in_p}",
        }

    def _table(self) -> list[list[str]]:
        return [
            [
                entry.name,
                entry.cone,
                f"{entry.count:,}",
                " to ".join(f"{size:,}" for size in sorted({entry.smallest, entry.largest})),
                f"{entry.rows:,}",
                f"{entry.nonzeros:,}",
                f"a {entry.unit}" if entry.unit else "the problem",
            ]
            for entry in self.constraints
        ]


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
    constraints = [
        ConstraintSummary(
            name=name,
            cone=kind,
            unit=unit,
            count=sum(block.count for block in blocks),
            smallest=min(block.size for block in blocks),
            largest=max(block.size for block in blocks),
            rows=sum(block.count * block.size for block in blocks),
            nonzeros=sum(int(by_row[block.rows].sum()) for block in blocks),
        )
        for (name, kind, unit), blocks in alike.items()
    ]
    return Summary(
        title=title,
        objective="quadratic" if form.P.nnz else "linear",
        offset=float(offset),
        variables=dict(variables),
        cones=dict(cones),
        constraints=constraints,
        n_variables=len(form.c),
        n_rows=len(form.b),
        nonzeros=int(form.A.nnz),
        quadratic_nonzeros=int(form.P.nnz),
    )
