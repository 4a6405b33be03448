"""Run several loops from one start, and set them side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

import pandas as pd

from mil_socp.exceptions import InputError
from mil_socp.loops.cccp import CCCP
from mil_socp.loops.loop import Loop, Result
from mil_socp.models.parts import Model
from mil_socp.support.tables import Table

_FORMATS = {"objective": ".6g", "rounds": "d", "seconds": ".3f", "status": "", "gap": ".1e"}


class Comparison(Table, dict[str, Result]):
    """Each loop's `Result` by name. It prints as a table."""

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One dict a loop, with its name, objective, rounds, seconds, status and gap."""
        return [
            {"name": name} | {key: getattr(result, key) for key in _FORMATS}
            for name, result in self.items()
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return `rows` as a DataFrame indexed by name."""
        return pd.DataFrame(self.rows).set_index("name")

    def _display(self) -> tuple[str, pd.DataFrame]:
        frame = self.to_frame().dropna(axis=1, how="all")
        for key, column in frame.items():
            frame[key] = ["" if pd.isna(cell) else format(cell, _FORMATS[key]) for cell in column]
        return "", frame


def compare(
    model: Model, loops: Mapping[str, Loop] | Iterable[Loop], *, start: Any = None
) -> Comparison:
    """Run each loop on `model` from the same start.

    Loops that differ only in their solver take no `loose` steps, so that they follow one path.

    Parameters
    ----------
    model : EMIL, CKL or any other model that all the loops take
    loops : dict from name to loop, or list of loops
    start : optional
        The common start. By default the first loop chooses it, outside everyone's time.

    Returns
    -------
    Comparison
    """
    named = dict(loops) if isinstance(loops, Mapping) else {}
    for position, loop in enumerate(() if isinstance(loops, Mapping) else loops, 1):
        name = type(loop).__name__.lower()
        named[f"{name} {position}" if name in named else name] = loop
    if not named or not all(isinstance(loop, Loop) for loop in named.values()):
        raise InputError(f"compare needs one or more loops, such as CCCP(), not {named!r}.")
    if start is None:
        start = next(iter(named.values())).initial(model)
    return Comparison({name: loop.run(model, start) for name, loop in paired(named).items()})


def paired(loops: Mapping[str, Loop]) -> dict[str, Loop]:
    """Return the loops, with no `loose` steps in those that differ only in their solver.

    Only the native backend can end a step early, which would send it on a path of its own.
    """
    rest = {name: vars(loop) | {"solver": type(loop)} for name, loop in loops.items()}
    twins = [n for n, own in rest.items() if "loose" in own and [*rest.values()].count(own) > 1]
    return {**loops} | {name: replace(cast(CCCP, loops[name]), loose=False) for name in twins}
