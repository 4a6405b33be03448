"""Which column is the bag, which the label, and which are features."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.io.tables.source import Column, Source

# Names are compared without case, spaces or punctuation.
BAG_NAMES = {"bag", "bags", "bagid", "bagids", "bagname", "bagno", "bagnumber", "bagindex"}
BAG_NAMES |= {"milbag", "molecule", "moleculename"}
LABEL_NAMES = {"label", "labels", "class", "target", "baglabel", "bagclass", "classlabel"}
SAMPLE_NAMES = {"id", "sample", "sampleid", "samplename", "name"}
ID_NAMES = BAG_NAMES | SAMPLE_NAMES | {"slide", "slideid", "file", "filename", "image", "imageid"}
# What pandas calls an index that has no name.
INDEX_NAMES = {"unnamed0", "indexlevel0"}
INSTANCE_NAMES = {"id", "instance", "instanceid", "instancename", "instanceno", "instanceindex"}
INSTANCE_NAMES |= {"conformation", "conformationname", *INDEX_NAMES}
INSTANCE_NAMES |= {"instancelabel", "instanceclass", "instlabel"}
# These are matched in lower case, with one space between a name's words.
_SUSPECTS = re.compile(
    r"y|y (true|pred)|(.* )?(labels?|outcome|diagnosis|id|uuid)|class|target|response|truth"
    r"|(patient|subject|case|slide|sample)( ?(id|no|nr|number))?|index|fold|latitude|longitude"
    r"|(.* )?coord(inate)?s?( .*)?|[xyz] ?(pos|position|coord)"
    r"|(pos|position|coord|tile|patch|centroid) ?([xyz]|row|col)"
)


@dataclass(frozen=True)
class Roles:
    """The positions of a table's columns, by what they hold. `axes` are the coordinates."""

    features: list[int]
    axes: list[int]
    bag: int | None = None
    label: int | None = None
    metadata: list[int] = field(default_factory=list)


def simplify(name: str) -> str:
    """Drop a name's case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def as_list(columns: Any) -> list[Any]:
    """Return a setting that names no column, one column or several as a list."""
    if columns is None or columns is False:
        return []
    return [columns] if isinstance(columns, str) or not np.iterable(columns) else list(columns)


def listing(names: Sequence[object]) -> str:
    """Quote names for a message, and leave out the middle of a long list."""
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= 10 else [*shown[:5], "…", *shown[-3:]])


@dataclass(frozen=True, eq=False)
class Columns:
    """A file's columns, which have `names` if it has a header."""

    source: Source
    names: list[str] | None
    width: int

    def title(self, position: int) -> Column:
        """Return a column's name, or else its position."""
        return (self.names and self.names[position]) or position

    def titles(self, positions: Sequence[int]) -> str:
        """List some columns for a message."""
        return listing([self.title(j) for j in positions])

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for j, name in enumerate(self.names or ()):
            places.setdefault(name, []).append(j)
        return places

    def locate(self, setting: str, columns: Any = None) -> list[int]:
        """Return the positions of the columns that a setting gives, by default the source's."""
        if setting == "features" and setting in self.source.may_lack and not self.names:
            return []
        columns = as_list(getattr(self.source, setting) if columns is None else columns)
        setting = "id" if setting == "bag" and self.source.samples else setting
        if len(columns) > 1 and setting in ("bag", "id", "label"):
            raise InputError(f"`{setting}` takes one column, not {columns!r}.")
        return [j for column in columns for j in self._find(column, setting)]

    def _find(self, column: Column, setting: str) -> list[int]:
        source, places, width = self.source, self._places, self.width
        if not isinstance(column, str):
            if isinstance(column, bool) or column not in range(-width, width):
                raise source.error(f"`{setting}={column}`, but the columns are 0 to {width - 1}.")
            return [int(column) % width]
        alike = (j for k in places if k.casefold() == column.strip().casefold() for j in places[k])
        if len(found := places.get(column) or list(alike)) > 1:
            raise source.error(
                f"columns {found} are named {column!r}. Give `{setting}=` a position."
            )
        may_lack = source.view or setting in source.may_lack
        if found or (may_lack and setting not in ("id", "features")):
            return found
        text = (
            f"no column is named {column!r} (`{setting}=`). The columns are {listing([*places])}."
        )
        text += "".join(f" Did you mean {n!r}?" for n in get_close_matches(column, places, 1))
        if not places:
            text = f"the columns have no names, so `{setting}={column!r}` must be a position."
        elif setting in source.may_lack:
            text = f"no column is named {column!r}, which the model needs. Name it in `{setting}=`."
        raise source.error(text, cause="no_such_column")

    def only(self, found: Sequence[int], setting: str, advice: str = "") -> int | None:
        """Return the column that could play a role, if there is one, and refuse several."""
        if len(found) > 1:
            cause = f"{self.titles(found)} could each be the {setting}"
            raise self.source.error(f"{cause}. Name one with `{setting}=`{advice}.")
        return found[0] if found else None

    def select(self, skip: Collection[int] = (), metadata: Sequence[int] = ()) -> Roles:
        """Apply `features`, `ignore` and `coordinates`. Those in `skip` count only on request."""
        source, axes = self.source, self.locate("coordinates")
        left_out = {*self.locate("ignore"), *axes, *metadata}
        chosen = self.locate("features") or [j for j in range(self.width) if j not in skip]
        if not (features := [j for j in chosen if j not in left_out]):
            raise source.error("no column is left to be a feature.")
        if self.names:
            for j in (j for j in features if not self.names[j]):
                cause = "the column has values but no name. Name it, or list it in `ignore=`."
                raise source.error(cause, column=j)
            name, count = Counter(self.names[j] for j in features).most_common(1)[0]
            if count > 1:
                raise source.error(f"{count} features are named {name!r}. Give each its own name.")
        return Roles(features, axes)

    def roles(self, skip: Collection[int] = (), index: int | None = None) -> Roles:
        """Apply all the settings and the usual names. An unnamed `index` may name the samples."""
        source, bags, labels = self.source, self.locate("bag"), self.locate("label")
        metadata = self.locate("metadata")
        if not self.names and not source.samples and (not bags or source.label is None):
            raise source.error(
                "the table has no header, so give both `bag=` and `label=` as positions from 0 "
                "(`label=False` if there are no labels)."
            )
        given = [j for key in ("ignore", "features", "coordinates") for j in self.locate(key)]
        taken = {*bags, *labels, *metadata, *given}
        free = {j: simplify(name) for j, name in enumerate(self.names or ()) if j not in taken}

        def named(names: Collection[str]) -> list[int]:
            return [j for j, name in free.items() if name in names]

        if not bags and source.samples:
            bags = [] if source.bag is False else (named(SAMPLE_NAMES) + as_list(index))[:1]
        elif not (bags := bags or named(BAG_NAMES)):
            raise source.error(
                "no column says which bag a row belongs to: the columns are "
                f"{listing(self.names or ())}. Name it with `bag=`. A table that has no bag column "
                "cannot be read as bags.",
                cause="no_bag_column",
            )
        bag = self.only(bags, "bag", ", and the others with `ignore=`")
        strays = [j for j in named(BAG_NAMES) if source.samples and source.features is None]
        if strays and not source.one_bag:
            raise source.error(
                "this looks like a table of bags, and its bag ids would become a feature. "
                "Use a model of bags, or name the column in `ignore=` or `features=`.",
                column=self.title(strays[0]),
            )
        usual = named(LABEL_NAMES) or ([] if labels else named({"y"}))
        if usual and usual == named({"y"}) and named({"x"}):
            cause = "this may be the label or a coordinate. Name it in `label=` or `coordinates=`."
            raise source.error(cause, column=self.title(usual[0]))
        if source.label is None or (labels and source.features is None):
            labels = labels + usual
        advice = ", and the others with `ignore=` or, if they are features, with `features=`"
        label = self.only(labels, "label", advice)
        keys = [j for j in (bag, label) if j is not None]
        roles = self.select({*skip, *keys, *usual, *strays, *named(INSTANCE_NAMES)}, metadata)
        for j in (j for j in keys if j in roles.features or bag == label):
            cause = "the id and the label are two columns, and cannot be features too."
            raise source.error(cause, column=self.title(j))
        return Roles(roles.features, roles.axes, bag, label, metadata)


def remark_on_columns(names: list[str] | None, source: Source) -> None:
    """Name the features that look like labels, ids or positions, unless the user chose them."""
    words = {n: re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", n).strip().lower() for n in names or ()}
    found = [name for name, text in words.items() if _SUSPECTS.fullmatch(text)]
    if found and source.features is None:
        source.remark(
            f"the features {listing(found)} are named like labels, ids or positions. Leave them "
            "out with `ignore=`, `metadata=` or `coordinates=`, or confirm them with `features=`."
        )
