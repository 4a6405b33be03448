"""Write a standard form as CBF, or as Clarabel's JSON."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from scipy import sparse

from mil_socp.conic.standard_form import StandardForm
from mil_socp.exceptions import InputError
from mil_socp.support.atomic import atomic_path
from mil_socp.support.types import Matrix

_CBF_CONES = {
    "zero": "L=",
    "nonnegative": "L+",
    "second-order": "Q",
    "power": "POW",
    "exponential": "EXP",
}
_CLARABEL_CONES = {
    "zero": "ZeroConeT",
    "nonnegative": "NonnegativeConeT",
    "second-order": "SecondOrderConeT",
    "power": "PowerConeT",
    "exponential": "ExponentialConeT",
}


def write_form(form: StandardForm, path: Path, format: str) -> None:
    """Write the whole file as "cbf" or "json", or leave the path as it was."""
    for block in form.blocks:
        if block.kind not in _CBF_CONES:
            raise InputError(
                f"Cannot write {path}: the {block.name} constraint is of the kind {block.kind}, "
                f"and only {', '.join(_CBF_CONES)} cones can be written."
            )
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
    listed = (f"{prefixes[cone.exponent]}{_CBF_CONES[cone.kind]} {cone.size}\n" for cone in cones)
    section("CON", f"{len(form.b)} {len(cones)}", listed)
    coordinates("OBJACOORD", sign * form.c)
    if form.offset:
        section("OBJBCOORD", sign * form.offset)
    # CBF puts Ax + b in the cone, where the standard form has b − Ax.
    coordinates("ACOORD", -form.A[order])
    coordinates("BCOORD", form.b[order])


def _dump_clarabel(form: StandardForm, file: TextIO) -> None:
    cones = form.cones
    sizes = [[] if c.kind == "exponential" else c.exponent or c.size for c in cones]
    problem = {
        "P": _compressed(sparse.triu(form.P, format="csc")),
        "q": form.c.tolist(),
        "A": _compressed(form.A),
        "b": form.b.tolist(),
        "cones": [{_CLARABEL_CONES[c.kind]: size} for c, size in zip(cones, sizes, strict=True)],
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
