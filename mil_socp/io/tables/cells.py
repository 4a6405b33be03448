"""What the text of a cell means: a number, a label, or nothing."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.io.tables.source import Source
from mil_socp.support.types import Array

# A row's line in its file, and its cells.
Row = tuple[int, list[str]]

_MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "<null>"})
_TRUTH = {"true": True, "false": False}
_NUMBER = re.compile(r"[-+−]?(?:\d+(?:[.,'’\s]\d+)*\.?|[.,]\d+)(?:[eE][-+]?\d+)?")
# 1.234 and 1,234 are each either a little over one, or a little over a thousand.
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = {
    mark: re.compile(rf"[-+]?(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?") for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+(?:[{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
# Where fewer than one in this many labels is a word, the words are probably slips.
_FEW = 4
_ENOUGH_VOTES = 500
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


def is_missing(cell: str) -> bool:
    """Tell whether a cell is empty, or holds one of the usual marks for a missing value."""
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number in some country's spelling."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def find_decimal(
    rows: Iterable[Row], columns: Sequence[int], separator: str | None, source: Source
) -> str:
    """Return the decimal mark that these rows show, or ask where they could mean either."""
    if source.decimal:
        return source.decimal
    votes: Counter[str] = Counter()
    doubtful: dict[str, tuple[int, str]] = {}
    for line, cells in rows:
        if len(votes) == 1 and votes.total() > _ENOUGH_VOTES:
            break
        for cell in (cells[j].strip() for j in columns if j < len(cells)):
            at = max(cell.rfind("."), cell.rfind(","))
            if at < 0 or cell.count(cell[at]) > 1 or not is_number(cell):
                continue
            if _EITHER.fullmatch(cell):
                doubtful.setdefault(cell[at], (line, cell))
            else:
                votes[cell[at]] += 1
    if votes:
        return votes.most_common(1)[0][0]
    usual, other = (",", ".") if separator == ";" else (".", ",")
    if other in doubtful:
        raise _either_error(*doubtful[other], source)
    return usual


def to_numbers(
    cells: Sequence[Sequence[str]],
    lines: Sequence[int],
    columns: Sequence[Any],
    decimal: str,
    source: Source,
) -> Array:
    """Return rows of cells as finite numbers, or name the first cell that is not one."""
    numbers = np.empty((len(cells), len(columns)))
    foreign = "." if decimal == "," else ","
    for index, (line, row) in enumerate(zip(lines, cells, strict=True)):
        joined = "".join(row)
        # Python would read the name 188_1 as the number 1881.
        if "_" not in joined and foreign not in joined:
            with suppress(ValueError):
                numbers[index] = [float(cell.replace(",", ".")) for cell in row]
                if np.isfinite(numbers[index]).all():
                    continue
        numbers[index] = [
            _to_number(cell, line, column, decimal, source)
            for cell, column in zip(row, columns, strict=True)
        ]
    return numbers


def _to_number(cell: str, line: int, column: Any, decimal: str, source: Source) -> float:
    cell = cell.strip()
    text = cell.replace("−", "-")
    if is_missing(text):
        if source.allow_missing:
            return math.nan
        mark = f" ({cell!r})" if cell else ""
        raise source.error(
            f"the cell is missing{mark}. Fill it in, or remove its row.", line, column
        )
    if text.lower() in _TRUTH:
        return float(_TRUTH[text.lower()])
    if _PLAIN[decimal].fullmatch(text) or text.lower().lstrip("+-") in ("inf", "infinity"):
        number = float(text.replace(",", "."))
        if not math.isfinite(number):
            raise source.error(f"{cell!r} is not a finite number.", line, column)
        return number
    if _GROUPED[decimal].fullmatch(text):
        if source.decimal is None and _EITHER.fullmatch(text):
            raise _either_error(line, cell, source)
        return float(re.sub(rf"[^-\d{decimal}]", "", text).replace(",", "."))
    if is_number(text):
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


def _either_error(line: int, cell: str, source: Source) -> Exception:
    return source.error(
        f"the mark in {cell!r} may be a decimal mark or may set off thousands. "
        "Name the decimal mark with `decimal='.'` or `decimal=','`.",
        line,
    )


def to_labels(
    values: NDArray[Any], lines: Any, source: Source, *, as_text: bool = False, decimal: str = "."
) -> NDArray[Any] | None:
    """Give labels their natural type. None means that every one of them is missing.

    Text becomes integers, floats or booleans where all of it spells them, unless `as_text`.
    """
    raw = values.tolist()
    # Parquet has types and nulls of its own, so its text is meant as text.
    typed = source.format == "parquet"
    distinct = list(dict.fromkeys(raw))
    missing = [
        value
        for value in distinct
        if value in (None, "") or value != value or (not typed and is_missing(str(value)))
    ]
    if len(missing) == len(distinct):
        return None
    if missing:
        mark = f" ({missing[0]!r})" if missing[0] else ""
        raise source.error(
            f"the label is missing{mark}. Give every row its label, or pass `label=False`.",
            lines[raw.index(missing[0])],
        )
    if typed:
        return np.array(raw)
    line_of = dict(zip(raw, np.asarray(lines).tolist(), strict=True))
    natural = None if as_text else _natural(_ungrouped(line_of, decimal, source))
    if natural is None:
        _check_letter_case(distinct, raw, lines, source)
        words = [text for text in distinct if not is_number(text)]
        if not as_text and 0 < _FEW * len(words) < len(distinct):
            source.remark(
                f"the labels are numbers, but for {words[0][:40]!r} on "
                f"{source.place(line_of[words[0]])}, so all of them are read as text. If they are "
                "measurements, write that one as a plain number."
            )
        return np.array(raw)
    meaning = dict(zip(distinct, natural, strict=True))
    return np.array([meaning[text] for text in raw])


def to_metadata(values: NDArray[Any], source: Source) -> NDArray[Any]:
    """Give a column its natural type, unless two values would merge. What is missing is None."""
    raw = values.tolist()
    typed = source.format in ("parquet", "npz")
    distinct = [
        v
        for v in dict.fromkeys(raw)
        if v not in (None, "") and v == v and (typed or not is_missing(v))
    ]
    natural = None if typed or not distinct else _natural(distinct)
    keeps_apart = natural is not None and len(set(natural)) == len(distinct)
    meaning = dict(zip(distinct, natural if natural and keeps_apart else distinct, strict=True))
    return np.array([meaning.get(value) for value in raw])


def _ungrouped(line_of: dict[str, int], decimal: str, source: Source) -> list[str]:
    """Take the marks between thousands out of labels that are all numbers."""
    texts = list(line_of)
    if not all(map(is_number, texts)):
        return texts
    if source.decimal is None:
        # Where the features are whole numbers, only the labels show the decimal mark.
        marked = [text for text in texts if not _EITHER.fullmatch(text)]
        shown = {
            m for m in ".," for text in marked if text.count(m) == 1 and _PLAIN[m].fullmatch(text)
        }
        decimal = shown.pop() if len(shown) == 1 else decimal
    return [
        repr(_to_number(text, line_of[text], None, decimal, source))
        if _GROUPED[decimal].fullmatch(text.replace("−", "-"))
        else text
        for text in texts
    ]


def _natural(texts: list[str]) -> list[Any] | None:
    if all(text.lower() in _TRUTH for text in texts):
        return [_TRUTH[text.lower()] for text in texts]
    spelt = [text.replace("−", "-").replace(",", ".") for text in texts]
    # A leading zero marks a code, such as 007.
    if not all(_PLAIN["."].fullmatch(text) and not re.match(r"0\d", text) for text in spelt):
        return None
    numbers = [int(text) if text.lstrip("+-").isdigit() else float(text) for text in spelt]
    largest = max(numbers, key=abs)
    # A long run of digits is a code too.
    if abs(largest) >= 2**63 and (isinstance(largest, int) or math.isinf(largest)):
        return None
    whole = abs(largest) < 2**63 and all(number == int(number) for number in numbers)
    return [int(number) if whole else float(number) for number in numbers]


def _check_letter_case(distinct: list[str], raw: list[str], lines: Any, source: Source) -> None:
    spellings: dict[str, str] = {}
    for text in distinct:
        if (first := spellings.setdefault(text.casefold(), text)) != text:
            raise source.error(
                f"the label {text!r} differs only in letter case from {first!r} on "
                f"{source.place(lines[raw.index(first)])}. Spell each class one way.",
                lines[raw.index(text)],
            )
