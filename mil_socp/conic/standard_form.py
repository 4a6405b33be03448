"""The matrices that a conic solver sees, traced to the model, and written as CBF or as JSON."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from scipy import sparse

from mil_socp.exceptions import InputError
from mil_socp.support.atomic import atomic_path
from mil_socp.support.checks import check_choice, check_count
from mil_socp.support.types import Array, Indices, Matrix

LINEAR = ("zero", "nonnegative")
# Each kind of cone's name in CBF, and in Clarabel's JSON.
_NAMES = {
    "zero": ("L=", "ZeroConeT"),
    "nonnegative": ("L+", "NonnegativeConeT"),
    "second-order": ("Q", "SecondOrderConeT"),
    "power": ("POW", "PowerConeT"),
    "exponential": ("EXP", "ExponentialConeT"),
}


@dataclass(frozen=True)
class Cone:
    """One cone of the product.

    Attributes
    ----------
    kind : str
        "zero", "nonnegative", "second-order" (s₀ ≥ ‖s₁…‖), "power" (s₀^α s₁^(1−α) ≥ |s₂|) or
        "exponential" (s₁ exp(s₀/s₁) ≤ s₂).
    size : int
    exponent : float or None
        The α of a power cone.
    """

    kind: str
    size: int
    exponent: float | None = None


@dataclass(frozen=True)
class Columns:
    """The entries of x that one variable takes."""

    name: str
    start: int
    size: int

    @property
    def columns(self) -> slice:
        """Its place in x."""
        return slice(self.start, self.start + self.size)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConeBlock:
    """`count` cones of one kind and size, one after another. A linear row is a cone of size one.

    Attributes
    ----------
    name : str
        Their role, such as "margin". Rows that cvxpy adds are "auxiliary".
    kind : str
        As in `Cone`.
    start, count, size : int
    owners : ndarray of int of shape (count,), or None
        The bag, sample, kernel or group behind each cone.
    unit : str
        Which of those the owners count.
    exponents : ndarray of shape (count,), or None
        For power cones.
    """

    name: str
    kind: str
    start: int
    count: int
    size: int
    owners: Indices | None = None
    unit: str = ""
    exponents: Array | None = None

    @property
    def rows(self) -> slice:
        """Their place in A and b."""
        return slice(self.start, self.start + self.count * self.size)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StandardForm:
    """Minimise ½xᵀPx + cᵀx + offset, subject to Ax + s = b with s in a product of cones.

    Attributes
    ----------
    P : csc_array of shape (n_variables, n_variables)
        Symmetric, with both triangles. Empty where the objective is linear.
    c : ndarray of shape (n_variables,)
    A : csc_array of shape (n_rows, n_variables)
    b : ndarray of shape (n_rows,)
    offset : float
    negated : bool
        True where the subproblem maximises, so that this objective is the negative of its own.
    variables : list of Columns
    blocks : list of ConeBlock
        In the order of A's rows.
    """

    P: Matrix
    c: Array
    A: Matrix
    b: Array
    offset: float
    negated: bool
    variables: list[Columns]
    blocks: list[ConeBlock]

    @property
    def cones(self) -> list[Cone]:
        """The cones in the order of A's rows, with adjacent linear rows joined."""
        cones = []
        for kind, blocks in groupby(self.blocks, lambda block: block.kind):
            if kind in LINEAR:
                cones.append(Cone(kind, sum(block.count for block in blocks)))
                continue
            for block in blocks:
                if block.exponents is None:
                    cones += [Cone(kind, block.size)] * block.count
                else:
                    cones += [Cone(kind, block.size, alpha) for alpha in block.exponents.tolist()]
        return cones

    def columns_of(self, variable: str) -> slice:
        """Return the entries of x that the variable of this name takes."""
        places = {entry.name: entry.columns for entry in self.variables}
        return places[check_choice("variable", variable, places)]

    def rows_of(self, owner: int, *, unit: str | None = None) -> Indices:
        """Return every row of one bag or sample or, with `unit`, of one "kernel" or "group"."""
        units = list(dict.fromkeys(block.unit for block in self.blocks if block.unit))
        if unit is None:
            unit = "sample" if "sample" in units else "bag"
        check_choice("unit", unit, units)
        check_count(unit, owner, least=0)
        rows = np.concatenate(
            [
                block.start + np.flatnonzero(np.repeat(block.owners == owner, block.size))
                for block in self.blocks
                if block.unit == unit
            ]
        )
        if not rows.size:
            raise InputError(f"No row belongs to {unit} {owner}: positions count from 0.")
        return rows

    def source_of(self, row: int) -> str:
        """Return what one row of A stands for, such as "margin of bag 7"."""
        check_count("row", row, least=0)
        for block in self.blocks:
            if row < block.rows.stop:
                if block.owners is None:
                    return block.name
                owner = block.owners[(row - block.start) // block.size]
                return f"{block.name} of {block.unit} {owner}"
        raise InputError(f"There is no row {row}: A has {len(self.b)} rows.")

    def entry_name(self, column: int) -> str:
        """Return the name of one entry of x, such as "w[3]"."""
        check_count("column", column, least=0)
        for entry in self.variables:
            if column < entry.columns.stop:
                return entry.name if entry.size == 1 else f"{entry.name}[{column - entry.start}]"
        raise InputError(f"There is no column {column}: A has {len(self.c)} columns.")

    def __repr__(self) -> str:
        rows, columns = self.A.shape
        return f"StandardForm({columns} variables, {rows} rows, {self.A.nnz} non-zeros in A)"


def write_form(form: StandardForm, path: Path, format: str) -> None:
    """Write the whole file as "cbf" or "json", or leave the path as it was."""
    for name, values in {"P": form.P.data, "c": form.c, "A": form.A.data, "b": form.b}.items():
        if not np.isfinite(values).all():
            raise InputError(f"Cannot write {path}: {name} holds a number that is not finite.")
    with atomic_path(path) as staged, staged.open("w", encoding="ascii", newline="\n") as file:
        (_dump_cbf if format == "cbf" else _dump_clarabel)(form, file)


def _dump_cbf(form: StandardForm, file: TextIO) -> None:
    def section(keyword: str, head: object, lines: Iterable[str] = ()) -> None:
        file.write(f"\n{keyword}\n{head}\n")
        file.writelines(lines)

    def coordinates(keyword: str, array: Matrix) -> None:
        entries = sparse.coo_array(array)
        if entries.nnz:
            line = ("{} " * entries.ndim + "{!r}\n").format
            section(keyword, entries.nnz, map(line, *entries.coords, map(float, entries.data)))

    file.write("# Written by mil_socp. The objective includes the offset.\n")
    for each in form.variables:
        file.write(f"# Variables {each.start} to {each.columns.stop - 1}: {each.name!a}\n")
    cones, width, sign = form.cones, len(form.c), -1 if form.negated else 1
    exponents = sorted({cone.exponent for cone in cones if cone.exponent is not None})
    order = np.arange(len(form.b))
    for block in form.blocks:
        if block.kind == "exponential":
            # CBF lists this cone's three entries the other way round.
            order[block.rows] = order[block.rows].reshape(-1, 3)[:, ::-1].ravel()
    # More programs read the first version, which has neither power nor exponential cones.
    section("VER", 3 if exponents or any(cone.kind == "exponential" for cone in cones) else 1)
    if exponents:
        table = (f"2\n{alpha!r}\n{1 - alpha!r}\n" for alpha in exponents)
        section("POWCONES", f"{len(exponents)} {2 * len(exponents)}", table)
    section("OBJSENSE", "MAX" if form.negated else "MIN")
    section("VAR", f"{width} 1", [f"F {width}\n"])
    prefixes: dict[float | None, str] = {alpha: f"@{k}:" for k, alpha in enumerate(exponents)}
    prefixes[None] = ""
    listed = (f"{prefixes[cone.exponent]}{_NAMES[cone.kind][0]} {cone.size}\n" for cone in cones)
    section("CON", f"{len(form.b)} {len(cones)}", listed)
    coordinates("OBJACOORD", sign * form.c)
    if form.offset:
        section("OBJBCOORD", sign * form.offset)
    # CBF puts Ax + b in the cone, where the standard form has b − Ax.
    coordinates("ACOORD", -form.A[order])
    coordinates("BCOORD", form.b[order])


def _dump_clarabel(form: StandardForm, file: TextIO) -> None:
    cones = form.cones
    sizes: list[object] = [[] if c.kind == "exponential" else c.exponent or c.size for c in cones]
    problem = {
        "P": _compressed(sparse.triu(form.P, format="csc")),
        "q": form.c.tolist(),
        "A": _compressed(form.A),
        "b": form.b.tolist(),
        "cones": [{_NAMES[c.kind][1]: size} for c, size in zip(cones, sizes, strict=True)],
        "settings": {},
        # Clarabel has no place for these two, and passes over them.
        "offset": form.offset,
        "negated": form.negated,
    }
    file.write(json.dumps(problem, separators=(",", ":")) + "\n")


def _compressed(matrix: Matrix) -> dict[str, Any]:
    return {
        "m": int(matrix.shape[0]),
        "n": int(matrix.shape[1]),
        "colptr": matrix.indptr.tolist(),
        "rowval": matrix.indices.tolist(),
        "nzval": matrix.data.tolist(),
    }
