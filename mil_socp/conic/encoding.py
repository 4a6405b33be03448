"""A subproblem in cvxpy and in symbols, with the notes that trace its parts back to the model."""

from __future__ import annotations

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mil_socp.models.parts import Line as Line
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices

_LATEX = {
    **{"sqrt(λ/2)": r"\sqrt{\lambda/2}\,", "_(n+i)": "_{n+i}", "pool": r"\operatorname{pool}"},
    **{"Σ₊": r"\sum_{y_i = +1}", "Σ_m": r"\sum_m", "Σ": r"\sum_i", "log": r"\log", "exp": r"\exp"},
    **{"‖": r"\|", "·": r"^\top ", "ᵀ": r"^\top ", "²": "^2", "−": "-", "½": r"\tfrac12"},
    **{"≤": r"\le", "≥": r"\ge"},
}
_TO_TYPESET = "|".join([*map(re.escape, _LATEX), "[αβγεθξσφωΩ]"])


@dataclass(frozen=True, eq=False)
class Block:
    """One cvxpy constraint, and what it stands for.

    Attributes
    ----------
    name : str
        Its role, such as "margin".
    constraint : cvxpy.Constraint
    owners : ndarray of int or None
        The bag, sample, kernel or group behind each cone, or behind each row of a linear
        constraint. None where the constraint belongs to the whole problem.
    unit : str
        What the owners count: "bag", "sample", "kernel" or "group".
    """

    name: str
    constraint: cp.Constraint
    owners: Indices | None = None
    unit: str = ""


class Encoding(ABC):
    """A cvxpy minimisation and the way back from it. Whoever encodes a problem decodes it.

    Attributes
    ----------
    problem : cvxpy.Problem
    blocks : list of Block
        One for each constraint of `problem`.
    """

    problem: cp.Problem
    blocks: list[Block]

    @abstractmethod
    def decode(self) -> Any:
        """Read the subproblem's solution, duals included, from the solved `problem`."""

    def constraint_duals(self) -> tuple[Array, ...]:
        """Read the multipliers of the user's constraints, with the parts of a cone's joined."""
        own = (each.constraint.dual_value for each in self.blocks if each.name == "own constraint")
        return tuple(np.concatenate(z, None) if isinstance(z, list) else np.array(z) for z in own)

    def update(self, subproblem: Any) -> bool:
        """Take on the data of a later round without a new compilation, if that is possible."""
        return False

    def complete(self, data: dict[str, Any]) -> dict[str, Any]:
        """Finish the arrays that cvxpy compiled for a solver, with what `update` took on."""
        return data


@dataclass(frozen=True, repr=False)
class Formulation:
    """A subproblem in symbols. It prints as `text`, and a notebook typesets it.

    Attributes
    ----------
    text : str
    latex : str
        An `aligned` environment of amsmath, to go in mathematics mode.
    """

    text: str
    latex: str

    def __repr__(self) -> str:
        return self.text

    def _repr_latex_(self) -> str:
        return f"$${self.latex}$$"


def _latex_of(found: re.Match[str]) -> str:
    if found[0] in _LATEX:
        return _LATEX[found[0]]
    _, case, _, letter = unicodedata.name(found[0]).lower().split()
    return rf"{{\{letter if case == 'small' else letter.title()}}}"


def symbols(formula: str, *parts: Line) -> Line:
    """Return a formula with LaTeX. "{}" stands for each of the `parts`; "; " starts a note."""
    formula, _, note = formula.partition("; ")
    pieces = formula.split("{}")
    typeset = [re.sub(_TO_TYPESET, _latex_of, piece) for piece in pieces]
    text, latex = pieces[0], typeset[0]
    for part, piece, in_latex in zip(parts, pieces[1:], typeset[1:], strict=True):
        text, latex = text + part.text + piece, latex + part.latex + in_latex
    return Line(f"{text}    {note}".rstrip(), latex + rf" \quad \text{{{note}}}" * bool(note))


def formulate(lines: Sequence[Line]) -> Formulation:
    """Lay out an objective and its constraints."""
    labelled = list(zip(["minimise", "subject to", *[""] * len(lines)], lines, strict=False))
    text = "\n".join(f"{label:<12}{line.text}" for label, line in labelled)
    rows = [
        (rf"\text{{{label}}} \quad " if label else "") + f"& {line.latex}"
        for label, line in labelled
    ]
    return Formulation(text, "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}")
