"""The types of labels and metadata, and what is left out for want of a label."""

import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mil_socp.data.survival import as_survival, event_flags
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.tables import cells
from mil_socp.io.tables.columns import as_list, listing
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Source

_MAYBE_MISSING = re.compile(r"[-–—]+|\.|unknown|unk|missing|n\.?d\.?|not applicable", re.IGNORECASE)


class Missing(str):
    """Stands for a label that is not there, and says what was found in its place."""


def with_types(rows: Rows, *, as_text: bool = False) -> Rows:
    """Give labels and metadata their natural types. `labelled` settles the missing ones."""
    labels, marks = rows.labels, rows.instance_labels
    if labels is not None and labels.dtype == object:
        labels = None
        with suppress(FileFormatError) if "label" in rows.source.may_lack else nullcontext():
            labels = _labels(rows, np.asarray(rows.labels), as_text)
    metadata = {name: _metadata(rows, values) for name, values in rows.metadata.items()}
    if marks is not None and (marks := _metadata(rows, marks)).dtype == object:
        marks = None
    return replace(rows, labels=labels, metadata=metadata, instance_labels=marks)


def _first_lines(rows: Rows, values: NDArray[Any]) -> tuple[dict[Any, int], dict[Any, Missing]]:
    """Return the line where each value first stands, and apart from those, the missing values."""
    source, present, missing = rows.source, {}, {}
    stated = {cells.id_text(text).casefold() for text in as_list(source.missing)} | {""}

    def is_missing(text: str) -> bool:
        # A format with nulls of its own can mean NA, and our own .npz means all that it says.
        is_meant = source.format == "npz" or (source.is_typed and text == "NA")
        return text.casefold() in stated or (cells.is_missing(text) and not is_meant)

    for line, value in pd.Series(values, rows.lines, object).drop_duplicates().items():
        parts = map(cells.id_text, value if isinstance(value, tuple) else [value])
        if gaps := list(filter(is_missing, parts)):
            missing[value] = Missing(f"{gaps[0]!r} on {source.place(line)}")
        else:
            present[value] = line
    return present, missing


def _metadata(rows: Rows, values: NDArray[Any]) -> NDArray[Any]:
    """Give a column its natural type, unless two values would merge. What is missing is None."""
    line_of, meaning = _first_lines(rows, values)[0], {}
    with suppress(FileFormatError):
        meaning = {} if rows.source.is_typed else cells.natural(line_of, rows.decimal, rows.source)
    if len(set(meaning.values())) < len(line_of):
        meaning = {value: value for value in line_of}
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.array([meaning.get(value) for value in distinct.tolist()])[codes]


def _labels(rows: Rows, values: NDArray[Any], as_text: bool) -> NDArray[Any]:
    source, (line_of, missing) = rows.source, _first_lines(rows, values)
    if source.time is not None:
        meaning = _survival(line_of, rows.decimal, source)
    else:
        meaning = {} if as_text or source.is_typed else cells.natural(line_of, rows.decimal, source)
    if not meaning and source.format != "npz":
        _check_classes({k: line for k, line in line_of.items() if isinstance(k, str)}, source)
    codes, distinct = pd.factorize(values)
    meant = [missing.get(value) or meaning.get(value, value) for value in distinct]
    is_final = source.time is None and not missing
    return (np.array(meant) if is_final else np.fromiter(meant, object))[codes]


def _check_classes(line_of: dict[str, int], source: Source) -> None:
    """Refuse text that may not be a class of its own."""
    words = [text for text in line_of if not cells.is_number(text)]
    is_signed = any("+" in text for text in words)
    for text in () if "" in as_list(source.missing) else words:
        is_mark = _MAYBE_MISSING.fullmatch(text) and not (is_signed and text[0] in "-–")
        if is_mark or 4 * len(words) < len(line_of):
            raise source.error(
                f"{text[:40]!r}{'' if is_mark else ', among numbers,'} may be a class or a missing "
                f"label. Correct it, or pass `missing={text!r}` to leave such rows out, or "
                "`missing=''` if it is a class.",
                line_of[text],
            )
    cells.refuse_lookalikes("label", line_of, source)


def _survival(line_of: dict[Any, int], decimal: str, source: Source) -> dict[Any, Any]:
    """Return the event and the time that each pair of cells spells."""
    times = [[cells.id_text(time)] for _, time in line_of]
    decimal = source.decimal or cells.find_decimal((time for (time,) in times), decimal)
    numbers = cells.to_numbers(times, line_of.values(), as_list(source.time), decimal, source)
    meaning = {}
    for (pair, line), (time,) in zip(line_of.items(), numbers, strict=True):
        if time < 0:
            raise source.error(f"the time is {time:g}, but cannot be negative.", line, source.time)
        try:
            meaning[pair] = bool(event_flags(pair[:1], str(source.event))[0]), time
        except InputError as error:
            raise source.error(error.template, line) from None
    return meaning


def labelled(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Leave out the bags or samples whose label is `Missing`, and then say which they were.

    Rows to be scored are never left out: one missing label then means that there are none.
    """
    kept, lost = set[str](), dict[str, Missing]()
    for rows in chunks:
        source, y, gaps = rows.source, rows.labels, np.zeros(len(rows.lines), bool)
        if y is not None and y.dtype == object:
            gaps = np.array([type(label) is Missing for label in y])
        if y is None or (gaps.any() and (source.may_lack or (gaps.all() and not kept))):
            yield replace(rows, labels=None)
            continue
        ids = np.arange(len(y)).astype(str) if rows.ids is None else rows.ids
        lost |= zip(ids[gaps].tolist(), y[gaps], strict=True)
        kept.update(compress(rows.names or ids, (~gaps).tolist()))
        for name in () if source.samples else kept & lost.keys():
            line = rows.lines[np.argmax((ids == name) * (1 + gaps))]
            raise source.error(f"the label is missing in only some rows of bag {name!r}.", line)
        if y.dtype != object:
            yield rows
        elif not gaps.all():
            y = np.array(y[~gaps].tolist())
            rows = replace(rows, ids=ids).take(~gaps) if gaps.any() else rows
            yield replace(rows, labels=y if source.time is None else as_survival(*y.T))
    if lost:
        what = "label" if source.time is None else "time or event"
        marks = ", ".join(list(dict.fromkeys(lost.values()))[:5])
        report_left_out(source, list(lost), len(kept), f"no {what} ({marks})")


def report_left_out(source: Source, names: list[str], kept: int, lack: str) -> None:
    """Count and name the bags or samples that are left out, and refuse if they are the most."""
    unit = "samples" if source.samples else "bags"
    text = f"{len(names)} of {len(names) + kept} {unit} have {lack}: {listing(names)}."
    if len(names) > kept:
        raise source.error(f"{text} Under half would remain. If that is meant, remove the others.")
    source.remark(f"{text} They are left out.")
