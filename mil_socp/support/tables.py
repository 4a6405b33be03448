"""Tables as text, HTML and LaTeX, in which users' names stay text."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from html import escape

import pandas as pd

from mil_socp.exceptions import InputError

_LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a row's line break, these two would be read as its options.
        "[": "{[}",
        "*": "{*}",
    }
)


class Table(ABC):
    """A result that prints as a caption and a DataFrame, in a terminal and in a notebook."""

    @abstractmethod
    def _display(self) -> tuple[str, pd.DataFrame]:
        """Return the caption, and the cells as they should be shown."""

    def __repr__(self) -> str:
        caption, frame = self._display()
        return f"{caption}\n{_as_text(frame)}".lstrip("\n")

    def _repr_html_(self) -> str:
        caption, frame = self._display()
        # Notebooks would otherwise typeset whatever stands between two dollar signs.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<pre>{escape(caption)}</pre>{frame.to_html(border=0)}</div>"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out cells in columns, with the first to the left."""
    return _as_text(frame_of(header, rows))


def frame_of(header: Sequence[str], rows: Iterable[Sequence[object]]) -> pd.DataFrame:
    """Return cells as a DataFrame that is indexed by the first of each row."""
    frame = pd.DataFrame(list(rows), columns=list(header), dtype=object)
    return frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))


def _as_text(frame: pd.DataFrame) -> str:
    if frame.empty:
        return ""
    spaced = frame.map(" {}".format).set_axis(frame.index.tolist())
    # An index's name would take a line of its own, and the columns' name shares the header's.
    widths = [len(str(name)) + 1 for name in frame.columns]
    lines = spaced.rename_axis(columns=frame.index.name).to_string(col_space=widths).splitlines()
    return "\n".join(map(str.rstrip, lines))


def escape_latex(text: object) -> str:
    """Return LaTeX that prints as `text`."""
    return " ".join(str(text).split()).translate(_LATEX_ESCAPES)


def check_names(names: Iterable[object] | None, count: int, unit: str) -> list[str]:
    """Return one name, as text, for each of `count` things. None numbers them from 0."""
    if names is None:
        names = range(count)
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"names must be a list with one name for each {unit}, not {names!r}.")
    listed = [str(name) for name in names]
    if len(listed) != count:
        raise InputError(f"There are {count} {unit}s, but {len(listed)} names.")
    return listed
