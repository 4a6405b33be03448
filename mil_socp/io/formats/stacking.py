"""Read the files of many bags into one array, of which the bags are views."""

import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import InputError, ReadingWarning
from mil_socp.io.formats.single_bag import ARRAY_FORMATS, BagFile
from mil_socp.io.tables.columns import listing, select_features
from mil_socp.io.tables.rows import as_features
from mil_socp.io.tables.suspects import remark_on_columns
from mil_socp.support.memory import require_memory


def stacked(bags: list[BagFile], folder: Path) -> tuple[list[Any], list[str] | None]:
    """Return the bags, in float32 if all the files are, and the names of their features."""
    # The odd one out is named, wherever it comes.
    width = Counter(bag.shape[1] for bag in bags).most_common(1)[0][0]
    usual = next(bag for bag in bags if bag.shape[1] == width)
    if odd := [bag for bag in bags if bag.shape[1] != width]:
        more = (
            f" These differ too: {listing([bag.source.path.name for bag in odd[1:]])}."
            if odd[1:]
            else ""
        )
        raise odd[0].source.error(
            f"the bag has {odd[0].shape[1]} features, but {usual.source.path.name} "
            f"has {width}.{more}"
        )
    named = next((bag for bag in bags if bag.names), usual)
    columns = [_columns(bag, named) for bag in bags]
    remark_on_columns(named.names, named.source)
    is_single = all(bag.dtype.kind == "f" and bag.dtype.itemsize <= 4 for bag in bags)
    dtype = np.dtype(np.float32 if is_single else float)
    offsets = offsets_of([bag.shape[0] for bag in bags])
    widths = {width if chosen is None else len(chosen) for chosen in columns}
    if len(widths) > 1:
        raise InputError("`features=` and `ignore=` need the bags' files to be all of one kind.")
    shape = (int(offsets[-1]), widths.pop())
    way_out = "Give fewer files, or pass the bags one at a time to Ellipsoids.from_stream."
    require_memory(shape[0] * shape[1] * dtype.itemsize, f"Reading {folder}", way_out)
    stack = np.empty(shape, dtype)
    views = np.split(stack, offsets[1:-1])
    for bag, chosen, view in zip(bags, columns, views, strict=True):
        view[:] = bag.instances() if chosen is None else bag.instances()[:, chosen]
        if not np.isfinite(view).all():
            as_features(view, bag.source, np.arange(len(view)) + 1, named.names)
    return views, named.names


def _columns(bag: BagFile, named: BagFile) -> list[int] | None:
    """Return the columns to take from a bag, where that is not all of them as they are."""
    source = bag.source
    if source.format in ARRAY_FORMATS:
        if source.features is None and source.ignore is None:
            return None
        return select_features(None, bag.shape[1], replace(source, coordinates=None))
    if not bag.names or not named.names or bag.names == named.names:
        return None
    if odd := sorted(set(bag.names) ^ set(named.names)):
        raise source.error(
            f"this file and {named.source.path.name} differ in the columns {listing(odd)}."
        )
    return [bag.names.index(name) for name in named.names]


def coordinates_of(bags: list[BagFile]) -> list[Any] | None:
    """Return each bag's coordinates, if all of them have some."""
    lacking = [bag.source.path.name for bag in bags if bag.coordinates is None]
    if lacking and (len(lacking) < len(bags) or bags[0].source.coordinates is not None):
        text = f"No coordinates are kept, since there are none in {listing(lacking)}."
        warnings.warn(text, ReadingWarning, stacklevel=4)
    return None if lacking else [bag.coordinates for bag in bags]
