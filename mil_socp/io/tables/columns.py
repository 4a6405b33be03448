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
from mil_socp.io.tables.cells import is_number
from mil_socp.io.tables.source import Column, Source

# Names are compared without case, spaces or punctuation.
BAG_NAMES = {"bag", "bags", "bagid", "bagids", "bagname", "bagno", "bagnumber", "bagindex"}
BAG_NAMES |= {"milbag", "molecule", "moleculename"}
LABEL_NAMES = {"label", "labels", "class", "target", "baglabel", "bagclass", "classlabel"}
SAMPLE_NAMES = {"id", "sample", "sampleid", "samplename", "name"}
ID_NAMES = BAG_NAMES | SAMPLE_NAMES | {"slide", "slideid", "file", "filename", "image", "imageid"}
ID_NAMES |= {"patient", "patientid", "caseid"}
# What pandas calls an index that has no name.
INDEX_NAMES = {"unnamed0", "indexlevel0"}
INSTANCE_NAMES = {"id", "instance", "instanceid", "instancename", "instanceno", "instanceindex"}
INSTANCE_LABEL_NAMES = {"instancelabel", "instanceclass", "instlabel"}
INSTANCE_NAMES |= {"conformation", "conformationname", *INDEX_NAMES, *INSTANCE_LABEL_NAMES}
# These are matched in lower case, with one space between a name's words.
_OUTCOMES = r"y|y (true|pred)|(.* )?(labels?|outcome|diagnosis)|class|target|response|truth"
_NUMBER = r"( ?(submitter|ids?|uuid|identifier|n[or]|num|number|name|(bar)?code|key))*"
_PEOPLE = "(patient|case|subject|donor|participant|individual)"
PERSON = rf"((.* )?{_PEOPLE}|{_PEOPLE}s|(animal|mouse|pt|u?subj) ?id|mrn){_NUMBER}"
_IDS = (
    rf"{PERSON}|(slide|sample){_NUMBER}|(.* )?(id|uuid|barcode)|index|fold|split|data ?set"
    r"|file ?name|remarks?|notes|comments?"
)
_POSITIONS = (
    r"(.* )?coord(inate)?s?( .*)?|[xyz] ?(pos|position|coord|centroid)|latitude|longitude"
    r"|(pos|position|coord|tile|patch|centroid) ?([xyz]|row|col)"
)


@dataclass(frozen=True)
class Roles:
    """The positions of a table's columns, by what they hold.

    `axes` are the coordinates. `targets` is empty, or the label, or the event and the time.
    """

    features: list[int]
    axes: list[int]
    bag: int | None = None
    targets: list[int] = field(default_factory=list)
    metadata: list[int] = field(default_factory=list)
    instance_label: int | None = None


def simplify(name: str) -> str:
    """Drop a name's case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _as_words(name: str) -> str:
    return (
        re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
        .strip()
        .casefold()
    )


def names_person(name: str) -> bool:
    """Tell whether a column is named like the id of a patient, a donor or another subject."""
    return re.fullmatch(PERSON, _as_words(name)) is not None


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
        if len(columns) > 1 and setting in ("bag", "id", "label", "time", "event"):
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
            raise source.error(f"columns {found} are all named {column!r}. Give a position.")
        may_lack = source.view or setting in (*source.may_lack, "metadata")
        if found or (may_lack and setting not in ("id", "features")):
            return found
        text = f"no column is named {column!r} (`{setting}=`). There are {listing([*places])}."
        text += "".join(f" Did you mean {n!r}?" for n in get_close_matches(column, places, 1))
        if not places:
            text = f"the columns have no names, so `{setting}={column!r}` must be a position."
        elif setting in source.may_lack:
            text = f"no column is named {column!r}, which the model needs. Name it in `{setting}=`."
        raise source.error(text, cause="no_such_column")

    def named(self, names: Collection[str]) -> list[int]:
        """Return the columns whose simplified name is one of these."""
        return [j for j, words in enumerate(self._words) if words.replace(" ", "") in names]

    def like(self, pattern: str) -> list[int]:
        """Return the columns whose name, as words in lower case, matches a pattern."""
        return [j for j, words in enumerate(self._words) if re.fullmatch(pattern, words)]

    @cached_property
    def _words(self) -> list[str]:
        return list(map(_as_words, self.names or ()))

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

    def _targets(self, usual: list[int]) -> list[int]:
        """Return the columns that the settings make the target, or else the `usual` one."""
        source, pair = self.source, self.locate("event") + self.locate("time")
        if source.time is not None:
            return pair if len(pair) == 2 and source.label is not False else []
        if source.label is not None or (source.may_lack and len(usual) > 1):
            return self.locate("label")
        return as_list(self.only(usual, "label"))

    def sheet_roles(self, key: int, skip: Collection[int] = ()) -> Roles:
        """Return the roles in a table of no features. Columns in `skip` count only on request."""
        source, asked, ids = self.source, self.locate("metadata"), self.like(_IDS)
        others = [j for j in range(self.width) if j not in (key, *skip, *self.named({""}), *asked)]
        free = [j for j in others if j not in ids]
        usual = [j for j in self.named(LABEL_NAMES | {"y"}) if j in free]
        if key in (targets := self._targets(usual or free)):
            raise source.error("one column cannot be both the id and the label.")
        if others and not (free or targets or source.may_lack) and source.label is None:
            cause = f"there is no label, only the ids {self.titles([key, *others])}"
            raise source.error(f"{cause}. Add a sheet to `labels=`, or pass `label=False`.")
        kept = [j for j in others if j not in targets and (source.metadata is None or j in ids)]
        return Roles([], [], key, targets, asked + kept)

    def roles(self, head: list[list[str]], skip: Collection[int] = ()) -> Roles:
        """Apply all the settings and the usual names, given the table's first rows."""
        source, bags, asked = self.source, self.locate("bag"), self.locate("metadata")
        is_bare = source.label is None and source.time is None
        if not self.names and not source.samples and (not bags or is_bare):
            cause = "the table has no header, so give both `bag=` and `label=` as positions from 0"
            raise source.error(f"{cause} (`label=False` if there are no labels).")
        keys = ("bag", "label", "time", "event", "metadata", "ignore", "features", "coordinates")
        taken = {j for key in keys for j in self.locate(key)}

        def free(columns: list[int]) -> list[int]:
            return [j for j in columns if j not in taken]

        unnamed, index = self._row_names(head)
        if not bags and source.samples:
            bags = [] if source.bag is False else (free(self.named(SAMPLE_NAMES)) + index)[:1]
        elif not (bags := bags or free(self.named(BAG_NAMES))):
            cause = f"no column says which bag a row belongs to, among {listing(self.names or ())}"
            advice = "Name it with `bag=`. A table that has no bag column cannot be read as bags."
            raise source.error(f"{cause}. {advice}", cause="no_bag_column")
        bag = self.only(bags, "bag", ", and the others with `ignore=`")
        strays = free(self.named(BAG_NAMES)) if source.samples and source.features is None else []
        if strays and not source.one_bag:
            cause = "this looks like a table of bags, and its bag ids would become a feature"
            advice = "Use a model of bags, or name the column in `ignore=` or `features=`."
            raise source.error(f"{cause}. {advice}", column=self.title(strays[0]))
        usual, plane = free(self.named(LABEL_NAMES)), free(self.named({"x", "y"}))
        if is_bare and not usual and (usual := free(self.named({"y"}))) and len(plane) > 1:
            cause = "this may be the label or a coordinate. Name it in `label=` or `coordinates=`."
            raise source.error(cause, column=self.title(usual[0]))
        targets = self._targets(usual)
        marks = free(self.named(INSTANCE_LABEL_NAMES))
        taken |= {*skip, *unnamed, *bags, *targets, *strays, *self.named(INSTANCE_NAMES)}
        taken |= set(usual if source.label is False else ())
        places = free(sorted(self.like(_POSITIONS + "|[xyz]" * (len(plane) > 1))))
        notes = [j for j in free(self.like(f"{_IDS}|{_OUTCOMES}") + usual) if j not in places]
        # A sample has no instances to place, and positions may be all that a table measures.
        is_all = len(taken.union(places, notes)) == self.width and source.features is None
        places = [] if is_all or (source.samples and not source.one_bag) else places
        aside = sorted({*places, *notes})
        roles = self.select(taken.union(aside), asked)
        for j in (j for j in bags + targets if j in roles.features or bag in targets):
            cause = "the id and the label are two columns, and cannot be features too."
            raise source.error(cause, column=self.title(j))
        if aside and source.features is None:
            source.remark(
                f"no feature is made of {self.titles(aside)}: such names mean labels, ids or "
                "positions. To learn from one, list the features with `features=`."
            )
        axes = roles.axes or [j for j in places if all(is_number(cells[j]) for cells in head)]
        if source.one_bag or not source.samples:
            # An instance's own id is dropped here, since its many values would be slow to type.
            ids = ["" if bag is None else cells[bag] for cells in head]
            pairs = {j: set(zip(ids, (cells[j] for cells in head), strict=True)) for j in notes}
            notes = [j for j in notes if len(pairs[j]) == len(set(ids))]
        # The patient keeps bags in one fold even where `ignore=` has it, unless it is a feature.
        people = [j for j in self.like(PERSON) if j not in (bag, *targets, *roles.features)]
        metadata = list(dict.fromkeys(asked + sorted(notes + people)))
        return Roles(roles.features, axes, bag, targets, metadata, marks[0] if marks else None)

    def _row_names(self, head: list[list[str]]) -> tuple[list[int], list[int]]:
        """Return the unnamed columns that are empty or an index, and those that may hold ids."""
        unnamed, worded = self.named({"", *INDEX_NAMES}), []
        values = {j: [cells[j] for cells in head] for j in (0, *unnamed)}
        for j in [j for j in values if j in unnamed or self.source.view]:
            # A leading zero marks a code, such as 007, where other numbers may only count the rows.
            has_words = any(not is_number(cell) or re.match(r"0\d", cell) for cell in values[j])
            worded += [j] * (has_words and all(values[j]) and (j == 0 or bool(self._words[j])))
        is_index = all(cell.isdigit() or not is_number(cell) for cell in values[0])
        return [j for j in unnamed if not any(values[j]) or (j == 0 and is_index)], worded
