"""What the text of a cell means: a number, a label, or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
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


def loosely(name: str) -> str:
    """Drop what spreadsheets and R change in an id: its case, punctuation and leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\W_]+", " ", name.casefold())).strip()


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
        cause = f"the mark in {cell!r} may set off decimals or thousands. Give `decimal=`."
    elif (_PLAIN.fullmatch(text) and set(text) & set(".,") <= {decimal}) or text in ("inf", "-inf"):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
        cause = f"{cell!r} is not a finite number."
    elif is_number(text):
        cause = f"{cell!r} is no number with the decimal mark {decimal!r}. Keep to one `decimal=`."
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
    if not (line_of := _present(values, lines, source)):
        return None
    for line in (line for cell, line in zip(values, lines, strict=True) if cell not in line_of):
        raise source.error("the label is missing. Fill it in, or pass `label=False`.", line)
    meaning = {} if as_text or source.is_typed else _natural(line_of, decimal, source)
    if not meaning and not source.is_typed:
        refuse_lookalikes("label", pd.Series(values, lines), source)
        words = [text for text in line_of if not is_number(text)]
        if not as_text and 0 < len(words) < len(line_of) / 4:
            word = f"{words[0][:40]!r} on {source.place(line_of[words[0]])}"
            source.remark(f"the labels are numbers, but for {word}, so all are read as text.")
    return np.array([meaning.get(cell, cell) for cell in values])


def refuse_lookalikes(what: str, texts: pd.Series, source: Source) -> None:
    """Refuse two spellings of one class or group, among texts that are indexed by line."""
    spellings: dict[str, tuple[int, str]] = {}
    for line, text in texts.drop_duplicates().items():
        key = unicodedata.normalize("NFKC", text).casefold().rstrip("." * (what == "group"))
        if (first := spellings.setdefault(key, (line, text)))[1] != text:
            cause = f"{text!r} and {first[1]!r} look like one {what}: see {source.place(first[0])}"
            raise source.error(f"{cause}. Spell them alike.", line)


def to_metadata(values: NDArray[Any], lines: Indices, source: Source, decimal: str) -> NDArray[Any]:
    """Give a column its natural type, unless two values would merge. What is missing is None."""
    line_of, meaning = _present(values, lines, source), {}
    with suppress(FileFormatError):
        meaning = {} if source.is_typed else _natural(line_of, decimal, source)
    if len(set(meaning.values())) < len(line_of):
        meaning = {value: value for value in line_of}
    return np.array([meaning.get(value) for value in values])


def _present(values: NDArray[Any], lines: Indices, source: Source) -> dict[Any, int]:
    """Return the values that are not missing, in order, each with its first line."""
    firsts = pd.Series(values, lines, object).drop_duplicates().items()
    return {v: line for line, v in firsts if id_text(v) and (source.is_typed or not is_missing(v))}


def _natural(line_of: dict[str, int], decimal: str, source: Source) -> dict[str, Any]:
    """Return the boolean, integer or float that each text spells, if all of them spell one."""
    if all(text.lower() in _TRUTH for text in line_of):
        return {text: _TRUTH[text.lower()] for text in line_of}
    decimal = source.decimal or find_decimal(line_of, decimal)
    for text in (text.replace("−", "-") for text in line_of):
        if _CODE.match(text) or not (_PLAIN.fullmatch(text) or _THOUSANDS[decimal].fullmatch(text)):
            return {}
    numbers = {
        text: int(text) if text.isdecimal() else _to_number(text, line, None, decimal, source)
        for text, line in line_of.items()
    }
    is_whole = all(number % 1 == 0 and abs(number) < 2**63 for number in numbers.values())
    return {text: int(number) if is_whole else float(number) for text, number in numbers.items()}
