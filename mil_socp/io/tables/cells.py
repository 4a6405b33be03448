"""What the text of a cell means: a number, a label, or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.exceptions import FileFormatError
from mil_socp.io.tables.source import Column, Source
from mil_socp.support.types import Array, Indices

_MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "<null>"})
_TRUTH = {"true": True, "false": False}
_NUMBER = re.compile(r"[-+−]?(?:\d+(?:[.,'’ \xa0\u2009\u202f]\d+)*\.?|[.,]\d+)(?:[eE][-+]?\d+)?")
_PLAIN = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
# 1.234 and 1,234 are each either a little over one, or a little over a thousand.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+(?:[{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
# A leading zero, as in 007, or more digits than an integer holds.
_CODE = re.compile(r"0\d|[-+]?\d{19,}$")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text.lstrip(" ")) else text


def unescape(text: str) -> str:
    """Undo `escape`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def tidy(text: str) -> str:
    """Strip a cell, and spell its accents one way, so that what looks the same is the same."""
    return unicodedata.normalize("NFC", text.strip())


def id_text(value: object) -> str:
    """Write an id that was stored as a number or as text. A missing one is empty."""
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_missing(cell: str) -> bool:
    """Tell whether a cell is empty, or holds one of the usual marks for a missing value."""
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number in some country's spelling."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def find_decimal(cells: Iterable[str], default: str) -> str:
    """Return the decimal mark of the first number that shows one beyond doubt."""
    for cell in cells:
        at = max(cell.rfind("."), cell.rfind(","))
        is_marked = at >= 0 and cell.count(cell[at]) == 1
        if is_marked and is_number(cell) and not _AMBIGUOUS.fullmatch(cell.replace("−", "-")):
            return cell[at]
    return default


def to_numbers(
    cells: Sequence[Sequence[str]],
    lines: Iterable[int],
    columns: Sequence[Column],
    decimal: str,
    source: Source,
) -> Array:
    """Return rows of cells as finite numbers, or name the first cell that is not one."""
    numbers = np.empty((len(cells), len(columns)))
    # Python would read the name 188_1 as the number 1881.
    odd = re.compile("[_.]" if decimal == "," else "[_,]")
    for index, (line, row) in enumerate(zip(lines, cells, strict=True)):
        if not odd.search("".join(row)):
            with suppress(ValueError):
                numbers[index] = [float(cell.replace(",", ".")) for cell in row]
                if np.isfinite(numbers[index]).all():
                    continue
        numbers[index] = [
            _to_number(cell.strip(), line, column, decimal, source)
            for cell, column in zip(row, columns, strict=True)
        ]
    return numbers


def _to_number(cell: str, line: int, column: Column | None, decimal: str, source: Source) -> float:
    text = cell.replace("−", "-")
    if is_missing(text):
        if source.allow_missing:
            return math.nan
        cause = f"the cell is missing{f' ({cell!r})' * bool(cell)}. Fill it in, or remove its row."
    elif text.lower() in _TRUTH:
        return float(_TRUTH[text.lower()])
    elif _THOUSANDS[decimal].fullmatch(text):
        if source.decimal or not _AMBIGUOUS.fullmatch(text):
            return float(re.sub(rf"[^-\d{decimal}]", "", text).replace(",", "."))
        cause = (
            f"the mark in {cell!r} may be a decimal mark or may set off thousands. "
            "Name the decimal mark with `decimal='.'` or `decimal=','`."
        )
    elif _PLAIN.fullmatch(text) and set(text) & set(".,") <= {decimal}:
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
        cause = f"{cell!r} is not a finite number."
    elif is_number(text):
        cause = (
            f"{cell!r} is not a number where the decimal mark is {decimal!r}. "
            "Use one mark throughout, and name it with `decimal=`."
        )
    else:
        cause = (
            f"{cell[:60]!r} is not a number. Correct it or, if the column is not a feature, "
            "name the column with `label=` or `ignore=`. Categories need an encoder first, such as "
            "pandas.get_dummies or scikit-learn's OneHotEncoder."
        )
    raise source.error(cause, line, column)


def to_labels(
    values: NDArray[Any], lines: Indices, source: Source, decimal: str = ".", as_text: bool = False
) -> NDArray[Any] | None:
    """Give labels their natural type, unless `as_text`. None means that all are missing."""
    raw = values.tolist()
    line_of = _present(raw, lines, source)
    if not line_of:
        return None
    for value, line in zip(raw, lines, strict=True):
        if value not in line_of:
            raise source.error(
                f"the label is missing{f' ({value!r})' * bool(value)}. Give every row its label, "
                "or pass `label=False`.",
                line,
            )
    if source.is_typed:
        return np.array(raw)
    if not as_text and (meaning := _natural(line_of, decimal, source)):
        return np.array([meaning[text] for text in raw])
    spellings: dict[str, str] = {}
    for text, line in line_of.items():
        if (first := spellings.setdefault(text.casefold(), text)) != text:
            raise source.error(
                f"the label {text!r} differs only in letter case from {first!r} on "
                f"{source.place(line_of[first])}. Spell each class one way.",
                line,
            )
    words = [text for text in line_of if not is_number(text)]
    if not as_text and 0 < len(words) < len(line_of) / 4:
        source.remark(
            f"the labels are numbers, but for {words[0][:40]!r} on "
            f"{source.place(line_of[words[0]])}, so all of them are read as text. If they are "
            "measurements, write that one as a plain number."
        )
    return np.array(raw)


def to_metadata(values: NDArray[Any], lines: Indices, source: Source, decimal: str) -> NDArray[Any]:
    """Give a column its natural type, unless two values would merge. What is missing is None."""
    raw, meaning = values.tolist(), {}
    line_of = _present(raw, lines, source)
    with suppress(FileFormatError):
        meaning = {} if source.is_typed else _natural(line_of, decimal, source)
    if len(set(meaning.values())) < len(line_of):
        meaning = {value: value for value in line_of}
    return np.array([meaning.get(value) for value in raw])


def _present(raw: list[Any], lines: Indices, source: Source) -> dict[Any, int]:
    """Return the values that are not missing, in order, each with its first line."""
    line_of = dict(zip(raw[::-1], lines[::-1].tolist(), strict=True))
    return {
        value: line_of[value]
        for value in dict.fromkeys(raw)
        if id_text(value) and (source.is_typed or not is_missing(value))
    }


def _natural(line_of: dict[str, int], decimal: str, source: Source) -> dict[str, Any]:
    """Return the boolean, integer or float that each text spells, if all of them spell one."""
    if all(text.lower() in _TRUTH for text in line_of):
        return {text: _TRUTH[text.lower()] for text in line_of}
    decimal = source.decimal or find_decimal(line_of, decimal)
    spelt = {text: text.replace("−", "-") for text in line_of}
    if any(
        _CODE.match(text) or not (_PLAIN.fullmatch(text) or _THOUSANDS[decimal].fullmatch(text))
        for text in spelt.values()
    ):
        return {}
    numbers = {
        text: int(text) if text.isdecimal() else _to_number(text, line, None, decimal, source)
        for text, line in line_of.items()
    }
    is_whole = all(number % 1 == 0 and abs(number) < 2**63 for number in numbers.values())
    return {text: int(number) if is_whole else float(number) for text, number in numbers.items()}
