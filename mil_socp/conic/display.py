"""Users' names for things, and HTML and LaTeX in which they stay text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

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
# Notebooks would otherwise typeset whatever stands between two dollar signs.
_NO_MATHJAX = 'class="tex2jax_ignore mathjax_ignore"'


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> str:
    """Lay out cells as an HTML table."""

    def line(cells: Sequence[object], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    above = f"<p>{escape(caption)}</p>" if caption else ""
    body = "".join(line(row, "td") for row in rows)
    table = f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
    return f"<div {_NO_MATHJAX}>{above}{table}</div>"


def latex_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out cells as a LaTeX tabular, with the first column to the left."""

    def line(cells: Sequence[object]) -> str:
        words = map(_escaped, cells)
        return " & ".join(words) + r" \\"

    opening = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([opening, line(header), r"\hline", *map(line, rows), r"\end{tabular}"])


def latex_text(text: object) -> str:
    """Set text, as it is, within a formula."""
    return rf"\text{{{_escaped(text)}}}"


def _escaped(text: object) -> str:
    return " ".join(str(text).split()).translate(_LATEX_ESCAPES)


def check_names(names: Any, count: int, unit: str) -> list[str]:
    """Return one name, as text, for each of `count` things. None numbers them from 0."""
    if names is None:
        names = range(count)
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"names must be a list with one name for each {unit}, not {names!r}.")
    listed = [str(name) for name in names]
    if len(listed) != count:
        raise InputError(f"There are {count} {unit}s, but {len(listed)} names.")
    return listed
