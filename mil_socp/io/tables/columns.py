"""Which column is the bag, which the label, and which are features."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.io.tables.source import Source

# Names are compared without case, spaces or punctuation.
BAG_NAMES = frozenset(
    {"bag", "bags", "bagid", "bagids", "bagname", "bagno", "bagnumber", "bagindex", "milbag"}
    | {"molecule", "moleculename"}
)
LABEL_NAMES = frozenset(
    {"label", "labels", "class", "target", "baglabel", "bagclass", "classlabel"}
)
SAMPLE_NAMES = frozenset({"id", "sample", "sampleid", "samplename", "name"})
# What pandas calls an index that has no name.
INDEX_NAMES = frozenset({"unnamed0", "indexlevel0"})
INSTANCE_NAMES = frozenset(
    {"id", "instance", "instanceid", "instancename", "instanceno", "instanceindex"}
    | {"instancelabel", "instanceclass", "instlabel", "conformation", "conformationname"}
    | INDEX_NAMES
)


@dataclass(frozen=True)
class Roles:
    """The positions of a table's columns, by what they hold. Coordinates end the features."""

    bag: int | None
    label: int | None
    features: list[int]
    metadata: dict[str, int]

    def by_name(self, names: Sequence[str] | None) -> dict[str, str | int]:
        """Return the bag's and the label's columns, where there are any, as settings give them."""
        found = {"bag": self.bag, "label": self.label}
        titles = dict(enumerate(names or ()))
        return {role: titles.get(j) or j for role, j in found.items() if j is not None}


def simplify(name: str) -> str:
    """Drop a name's case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def as_list(columns: Any) -> list[Any]:
    """Return a setting that names no column, one column or several as a list."""
    if columns is None or columns is False:
        return []
    return [columns] if isinstance(columns, str) or not np.iterable(columns) else list(columns)


def assign_roles(
    names: Sequence[str] | None,
    width: int,
    source: Source,
    *,
    skip: Collection[int] = (),
    worded: Collection[int] = (),
) -> Roles:
    """Apply the settings and the obvious names. Columns in `skip` are features only on request.

    An unnamed index gives the samples' ids if it is among the columns of text, `worded`.
    """
    bag = _position(source.bag, "id" if source.samples else "bag", names, width, source)
    label = _position(source.label, "label", names, width, source)
    ignored = locate(source.ignore, "ignore", names, width, source)
    chosen = locate(source.features, "features", names, width, source)
    metadata = locate(source.metadata, "metadata", names, width, source)
    axes = locate(source.coordinates, "coordinates", names, width, source)
    if names is None:
        if not source.samples and (bag is None or source.label is None):
            raise source.error(
                "the table has no header, so give both `bag=` and `label=` as positions from 0 "
                "(`label=False` if there are no labels)."
            )
    else:
        free = {j: simplify(name) for j, name in enumerate(names)}
        for j in (bag, label, *ignored, *chosen, *metadata, *axes):
            free.pop(j, None)  # type: ignore[arg-type]
        if bag is None and not (source.samples and source.bag is False):
            index = [
                j for j in worded if free.get(j) in INDEX_NAMES or (j in free and not names[j])
            ]
            bag = _obvious_bag(free, names, source)
            bag = index[0] if bag is None and index else bag
        if source.one_bag:
            skip = {*skip, *(j for j, name in free.items() if name in BAG_NAMES)}
        elif source.samples and source.features is None:
            for j in (j for j, name in free.items() if name in BAG_NAMES and j != bag):
                raise source.error(
                    "this looks like a table of bags, and its bag ids would become a feature. "
                    "Use a model of bags, or name the column in `ignore=` or `features=`.",
                    column=names[j],
                )
        label, others = _obvious_label(label, free, names, source)
        skip = {*skip, *others, *(j for j, name in free.items() if name in INSTANCE_NAMES)}
    if bag is not None and bag == label:
        raise source.error("one column cannot be both the id and the label.", column=bag)
    if both := [j for j in chosen if j in (bag, label)]:
        raise source.error(
            "the id and the label cannot be features too.",
            column=names[both[0]] if names else both[0],
        )
    if source.features is None:
        chosen = [j for j in range(width) if j not in (bag, label) and j not in skip]
    features = _checked_features(chosen, [*ignored, *metadata, *axes], names, source)
    titles = {(names[j] if names else "") or str(j): j for j in metadata}
    return Roles(bag, label, features + axes, titles)


def select_features(names: Sequence[str] | None, width: int, source: Source) -> list[int]:
    """Apply `features`, `ignore` and `coordinates`, which come last, to columns of numbers."""
    chosen = locate(source.features, "features", names, width, source)
    ignored = locate(source.ignore, "ignore", names, width, source)
    axes = locate(source.coordinates, "coordinates", names, width, source)
    every = source.features is None
    return (
        _checked_features(range(width) if every else chosen, ignored + axes, names, source) + axes
    )


def locate(
    columns: Any, setting: str, names: Sequence[str] | None, width: int, source: Source
) -> list[int]:
    """Return the positions of the columns that a setting gives by name or position."""
    exact: dict[str, list[int]] = {}
    for j, name in enumerate(names or ()):
        exact.setdefault(name, []).append(j)
    positions = []
    for column in as_list(columns):
        if isinstance(column, str):
            positions.append(_by_name(column, setting, exact, source))
        elif isinstance(column, bool) or not isinstance(column, Integral):
            raise InputError(f"`{setting}` takes a name or a position from 0, not {column!r}.")
        elif -width <= int(column) < width:
            positions.append(int(column) % width)
        else:
            raise source.error(f"`{setting}={column}`, but the columns are 0 to {width - 1}.")
    return positions


def _position(
    column: Any, setting: str, names: Sequence[str] | None, width: int, source: Source
) -> int | None:
    positions = locate(column, setting, names, width, source)
    if len(positions) > 1:
        raise InputError(f"`{setting}` takes one column, not {column!r}.")
    return positions[0] if positions else None


def _by_name(name: str, setting: str, exact: dict[str, list[int]], source: Source) -> int:
    if not exact:
        raise source.error(
            f"the columns have no names, so `{setting}={name!r}` must be a position.",
            cause="no_names",
        )
    wanted = name.strip().casefold()
    matches = exact.get(name) or [
        j for key in exact if key.casefold() == wanted for j in exact[key]
    ]
    if len(matches) > 1:
        raise source.error(
            f"columns {matches} are all named {name!r}. Give `{setting}=` a position."
        )
    if not matches:
        nearest = difflib.get_close_matches(name, list(exact), n=1)
        guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise source.error(
            f"no column is named {name!r} (`{setting}=`). "
            f"The columns are {listing(list(exact))}.{guess}",
            cause="no_such_column",
            value=name,
        )
    return matches[0]


def _obvious_bag(free: dict[int, str], names: Sequence[str], source: Source) -> int | None:
    if source.samples:
        return next((j for j, name in free.items() if name in SAMPLE_NAMES), None)
    found = [j for j, name in free.items() if name in BAG_NAMES]
    if not found:
        raise source.error(
            f"no column says which bag a row belongs to: the columns are {listing(names)}. "
            "Name it with `bag=`. A table that has no bag column cannot be read as bags.",
            cause="no_bag_column",
        )
    if len(found) > 1:
        raise source.error(
            f"{listing([names[j] for j in found])} could each be the bag. "
            "Name one with `bag=`, and the others with `ignore=`."
        )
    return found[0]


def _obvious_label(
    label: int | None, free: dict[int, str], names: Sequence[str], source: Source
) -> tuple[int | None, list[int]]:
    """Return the label column, and the columns to leave out because they look like labels."""
    found = [j for j, name in free.items() if name in LABEL_NAMES]
    if not found and label is None:
        found = [j for j, name in free.items() if name == "y"]
        if found and "x" in free.values():
            raise source.error(
                "this may be the label or a coordinate. Name it with `label=` or `coordinates=`, "
                "or list the features with `features=`.",
                column=names[found[0]],
            )
    if source.label is False or (label is not None and source.features is not None):
        return label, found
    if label is not None:
        found.insert(0, label)
    if len(found) > 1:
        raise source.error(
            f"{listing([names[j] for j in found])} could each be the label. Name one with "
            "`label=`, and the others with `ignore=` or, if they are features, with `features=`."
        )
    return (found[0] if found else None), []


def _checked_features(
    chosen: Sequence[int], ignored: list[int], names: Sequence[str] | None, source: Source
) -> list[int]:
    left_out = set(ignored)
    features = [j for j in chosen if j not in left_out]
    if not features:
        raise source.error("no column is left to be a feature.")
    if names is not None:
        if unnamed := [j for j in features if not names[j]]:
            raise source.error(
                "the column has values but no name. Name it, or leave it out with `ignore=`.",
                column=unnamed[0],
            )
        name, count = Counter(names[j] for j in features).most_common(1)[0]
        if count > 1:
            raise source.error(f"{count} features are named {name!r}. Give each its own name.")
    return features


def listing(names: Sequence[str]) -> str:
    """Quote names for a message, and leave out the middle of a long list."""
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= 10 else [*shown[:5], "…", *shown[-3:]])
