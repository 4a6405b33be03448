"""Which column is the bag, which the label, and which are features."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.io.tables.source import Column, Source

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
_NEEDED = ("id", "features")
# These are matched in lower case, with one space between a name's words.
_SUSPECTS = {
    "labels": r"y|y (true|pred)|(.* )?(labels?|outcome|diagnosis)|class|target|response|truth",
    "ids": r"(.* )?(id|uuid)|(patient|subject|case|slide|sample)( ?(id|no|nr|number))?|index|fold",
    "positions": r"(.* )?coord(inate)?s?( .*)?|[xyz] ?(pos|position|coord)"
    r"|(pos|position|coord|tile|patch|centroid) ?([xyz]|row|col)|latitude|longitude",
}
_ANY_SUSPECT = re.compile("|".join(f"(?P<{kind}>{names})" for kind, names in _SUSPECTS.items()))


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

    def locate(self, setting: str, columns: Any = None) -> list[int]:
        """Return the positions of the columns that a setting gives, by default the source's."""
        source, exact, positions = self.source, dict[str, list[int]](), []
        if setting == "features" and setting in source.may_lack and not self.names:
            return []
        columns = as_list(getattr(source, setting) if columns is None else columns)
        setting = "id" if setting == "bag" and source.samples else setting
        if len(columns) > 1 and setting in ("bag", "id", "label"):
            raise InputError(f"`{setting}` takes one column, not {columns!r}.")
        for j, name in enumerate(self.names or () if columns else ()):
            exact.setdefault(name, []).append(j)
        for column in columns:
            if isinstance(column, str):
                positions += self._by_name(column, setting, exact)
            elif isinstance(column, bool) or not isinstance(column, Integral):
                raise InputError(f"`{setting}` takes a name or a position from 0, not {column!r}.")
            elif -self.width <= int(column) < self.width:
                positions.append(int(column) % self.width)
            else:
                last = self.width - 1
                raise source.error(f"`{setting}={column}`, but the columns are 0 to {last}.")
        return positions

    def _by_name(self, name: str, setting: str, exact: dict[str, list[int]]) -> list[int]:
        source, wanted = self.source, name.strip().casefold()
        found = exact.get(name) or [j for k in exact if k.casefold() == wanted for j in exact[k]]
        is_optional = setting not in _NEEDED and (source.view or setting in source.may_lack)
        if len(found) > 1:
            raise source.error(
                f"columns {found} are all named {name!r}. Give `{setting}=` a position."
            )
        if found or is_optional:
            return found
        if not exact:
            cause = f"the columns have no names, so `{setting}={name!r}` must be a position."
            raise source.error(cause)
        if setting in source.may_lack:
            raise source.error(
                f"no column is named {name!r}, which the model needs. "
                "Give its name in this file with `features=`."
            )
        guess = "".join(f" Did you mean {n!r}?" for n in difflib.get_close_matches(name, exact, 1))
        raise source.error(
            f"no column is named {name!r} (`{setting}=`). "
            f"The columns are {listing(list(exact))}.{guess}",
            cause="no_such_column",
            value=name,
        )

    def only(self, found: Sequence[int], setting: str, advice: str = "") -> int | None:
        """Return the column that could play a role, if there is one, and refuse several."""
        if len(found) > 1:
            raise self.source.error(
                f"{self.titles(found)} could each be the {setting}. "
                f"Name one with `{setting}=`{advice}."
            )
        return found[0] if found else None

    def select(self, skip: Collection[int] = (), metadata: Sequence[int] = ()) -> Roles:
        """Apply `features`, `ignore` and `coordinates`. Those in `skip` count only on request."""
        source, axes = self.source, self.locate("coordinates")
        left_out = {*self.locate("ignore"), *axes, *metadata}
        unasked = [j for j in range(self.width) if j not in skip]
        chosen = self.locate("features") or unasked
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

        bag = bags[0] if bags else self._usual_bag(named(BAG_NAMES), named(SAMPLE_NAMES), index)
        strays = [j for j in named(BAG_NAMES) if source.samples and source.features is None]
        if strays and not source.one_bag:
            raise source.error(
                "this looks like a table of bags, and its bag ids would become a feature. "
                "Use a model of bags, or name the column in `ignore=` or `features=`.",
                column=self.title(strays[0]),
            )
        usual = named(LABEL_NAMES) or ([] if labels else named({"y"}))
        if usual and usual == named({"y"}) and named({"x"}):
            raise source.error(
                "this may be the label or a coordinate. Name it with `label=` or `coordinates=`, "
                "or list the features with `features=`.",
                column=self.title(usual[0]),
            )
        if source.label is None or (labels and source.features is None):
            labels = labels + usual
        advice = ", and the others with `ignore=` or, if they are features, with `features=`"
        label = self.only(labels, "label", advice)
        if bag is not None and bag == label:
            raise source.error("one column cannot be both the id and the label.", column=bag)
        keys = [j for j in (bag, label) if j is not None]
        roles = self.select({*skip, *keys, *usual, *strays, *named(INSTANCE_NAMES)}, metadata)
        for j in set(keys).intersection(roles.features):
            raise source.error("the id and the label cannot be features too.", column=self.title(j))
        return Roles(roles.features, roles.axes, bag, label, metadata)

    def _usual_bag(self, bags: list[int], samples: list[int], index: int | None) -> int | None:
        if self.source.samples:
            return None if self.source.bag is False else next(iter(samples), index)
        if not bags:
            raise self.source.error(
                "no column says which bag a row belongs to: the columns are "
                f"{listing(self.names or ())}. Name it with `bag=`. A table that has no bag column "
                "cannot be read as bags.",
                cause="no_bag_column",
            )
        return self.only(bags, "bag", ", and the others with `ignore=`")


def remark_on_columns(names: list[str] | None, source: Source) -> None:
    """Name the features that look like labels, ids or positions, unless the user chose them."""
    if source.features is not None or not names:
        return
    words = {
        name: re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower() for name in names
    }
    is_plane = {"x", "y"} <= set(words.values())
    found: dict[str, list[str]] = {}
    for name, text in words.items():
        if is_plane and text in ("x", "y"):
            found.setdefault("positions", []).append(name)
        elif match := _ANY_SUSPECT.fullmatch(text):
            found.setdefault(match.lastgroup or "", []).append(name)
    if found:
        kinds = "; ".join(f"{kind}: {listing(own)}" for kind, own in found.items())
        source.remark(
            f"some columns are read as features, but are named like {kinds}. A model would learn "
            "from them. Leave them out with `ignore=`, `metadata=` or `coordinates=`, or list the "
            "features with `features=`."
        )
