"""What the text of a cell means: a number, a label, or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mil_socp.io.tables.source import Column, Source
from mil_socp.support.types import Array

# The usual marks, and those of TCGA's and the GDC's clinical sheets, and Excel's errors.
_MISSING = re.compile(
    r"|\?|na|n/a|nan|null|<na>|<null>|'--|not (available|reported)"
    r"|\[(not .*|unknown|discrepancy|pending)\]|#(n/a|name\?|(value|div/0|ref|num|null)!)"
)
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
    """Drop what spreadsheets and R change in an id: its case, punctuation and spare zeros."""
    words = re.sub(r"(?<=\d)\.0+$|[\W_]+", " ", name.casefold())
    return re.sub(r"(?<!\d)0+(?=\d)", "", words).strip()


def id_text(value: object) -> str:
    """Write an id that was stored as a number or as text. A missing one is empty."""
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_missing(cell: str) -> bool:
    """Tell whether a cell is empty, or holds one of the usual marks for a missing value."""
    return _MISSING.fullmatch(cell.strip().lower()) is not None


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


def refuse_lookalikes(what: str, line_of: dict[str, int], source: Source) -> None:
    """Refuse two spellings of one class or group, given each text's first line."""
    spellings: dict[str, str] = {}
    for text, line in line_of.items():
        key = unicodedata.normalize("NFKC", text).casefold().rstrip(".,;:")
        key = re.sub(r"(?<=[a-z])[\s_-]+(?=[a-z])|[\u200b-\u200d\ufeff]", "", key)
        if (first := spellings.setdefault(key, text)) != text:
            cause = f"{text!r} and {first!r} look like one {what} ({source.place(line_of[first])})"
            raise source.error(f"{cause}. Spell them alike.", line)


def natural(line_of: dict[str, int], decimal: str, source: Source) -> dict[str, Any]:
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
