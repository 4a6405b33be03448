"""Write a standard form as CBF, or as Clarabel's JSON."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from scipy import sparse

from mil_socp.conic.standard_form import (
    EXPONENTIAL,
    NONNEGATIVE,
    POWER,
    SECOND_ORDER,
    ZERO,
    Cone,
    StandardForm,
)
from mil_socp.exceptions import InputError
from mil_socp.support.atomic import atomic_path
from mil_socp.support.checks import check_choice
from mil_socp.support.types import Matrix

_FORMATS = ("cbf", "json")
_CBF_CONES = {ZERO: "L=", NONNEGATIVE: "L+", SECOND_ORDER: "Q", POWER: "POW", EXPONENTIAL: "EXP"}
_CLARABEL_CONES = {
    ZERO: "ZeroConeT",
    NONNEGATIVE: "NonnegativeConeT",
    SECOND_ORDER: "SecondOrderConeT",
    POWER: "PowerConeT",
    EXPONENTIAL: "ExponentialConeT",
}
_LINES_AT_ONCE = 2**16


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


def format_for(path: Path, name: str | None) -> str:
    """Return the format of this name or, without one, of the path's extension."""
    if name is None and (name := path.suffix.lower().removeprefix(".")) not in _FORMATS:
        raise InputError(
            f"Cannot tell which format to write {path} in: end its name in .cbf (the Conic "
            "Benchmark Format) or .json (Clarabel's)."
        )
    return check_choice("format", name, _FORMATS)


def _dump_cbf(form: StandardForm, file: TextIO) -> None:
    def section(keyword: str, head: object, lines: Iterable[str] = ()) -> None:
        file.write(f"\n{keyword}\n{head}\n")
        file.writelines(lines)

    def coordinates(keyword: str, array: Matrix) -> None:
        entries = sparse.coo_array(array)
        if entries.nnz:
            section(keyword, entries.nnz, _coordinate_lines(entries))

    file.writelines(_cbf_comments(form))
    cones, width, sign = form.cones, len(form.c), -1 if form.negated else 1
    exponents = sorted({cone.exponent for cone in cones if cone.exponent is not None})
    order = np.arange(len(form.b))
    for block in form.blocks:
        if block.kind == EXPONENTIAL:
            # CBF lists this cone's three entries the other way round.
            order[block.rows] = order[block.rows].reshape(-1, 3)[:, ::-1].ravel()
    # More programs read the first version, which has neither power nor exponential cones.
    section("VER", 3 if exponents or any(cone.kind == EXPONENTIAL for cone in cones) else 1)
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


def _cbf_comments(form: StandardForm) -> Iterator[str]:
    yield "# Written by mil_socp. The objective includes the offset.\n"
    for variable in form.variables:
        last = variable.columns.stop - 1
        yield f"# Variables {variable.start} to {last}: {variable.name!a}\n"


def _coordinate_lines(entries: sparse.coo_array) -> Iterator[str]:
    line = ("{} " * entries.ndim + "{!r}\n").format
    for start in range(0, entries.nnz, _LINES_AT_ONCE):
        part = slice(start, start + _LINES_AT_ONCE)
        yield "".join(map(line, *(each[part].tolist() for each in (*entries.coords, entries.data))))


def _dump_clarabel(form: StandardForm, file: TextIO) -> None:
    problem = {
        "P": _compressed(sparse.triu(form.P, format="csc")),
        "q": form.c.tolist(),
        "A": _compressed(form.A),
        "b": form.b.tolist(),
        "cones": [_clarabel_cone(cone) for cone in form.cones],
        "settings": {},
        # Clarabel has no place for these two, and passes over them.
        "offset": form.offset,
        "negated": form.negated,
    }
    file.write(json.dumps(problem, separators=(",", ":")) + "\n")


def _clarabel_cone(cone: Cone) -> dict[str, Any]:
    size: object = [] if cone.kind == EXPONENTIAL else cone.exponent or cone.size
    return {_CLARABEL_CONES[cone.kind]: size}


def _compressed(matrix: Matrix) -> dict[str, Any]:
    return {
        "m": int(matrix.shape[0]),
        "n": int(matrix.shape[1]),
        "colptr": matrix.indptr.tolist(),
        "rowval": matrix.indices.tolist(),
        "nzval": matrix.data.tolist(),
    }
