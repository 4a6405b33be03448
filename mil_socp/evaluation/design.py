"""What all the models of a study share: the labels, the groups and the folds."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mil_socp.data.segments import offsets_of, owners_of
from mil_socp.data.survival import is_survival
from mil_socp.exceptions import InputError
from mil_socp.io.tables.columns import names_person
from mil_socp.support.checks import check_choice, check_count, is_word
from mil_socp.tuning.folds import Split, draw_splits, given_splits

_FOLDS = 10
_STATUSES = {0, 1, "case", "control", "yes", "no", "y", "n", "true", "false"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")


def find_groups(
    metadata: pd.DataFrame | None, groups: ArrayLike | str | None
) -> tuple[str | None, NDArray[Any] | None]:
    """Return the name of the column that makes the groups, if one does, and each row's group.

    `groups` is as `evaluate` takes it. Blanks are refused, and so are two spellings of one name.
    """
    table = pd.DataFrame() if metadata is None else pd.DataFrame(metadata).rename(columns=str)
    if groups is None:
        counts = {name: own.nunique() for name, own in table.items() if _names_people(name, own)}
        groups = min(counts, key=counts.__getitem__, default="none")
    if is_word(groups, "none"):
        return None, None
    name = check_choice("groups", groups, [*table, "none"]) if isinstance(groups, str) else None
    values, spellings = np.atleast_1d(groups if name is None else table[name]), dict[object, str]()
    what = "`groups`" if name is None else f"The column {name!r}, which makes the groups,"
    way_out = "" if name is None else ", or pass `groups='none'`"
    for row, value in enumerate(values.ravel().tolist()):
        if pd.isna(value) or not str(value).strip():
            raise InputError(f"{what} has no entry for row {row}. Fill it in{way_out}.")
        if (first := spellings.setdefault(_meaning(value), str(value))) != str(value):
            raise InputError(
                f"{what} has both {first!r} and {str(value)!r}, which differ only in letter case, "
                f"spaces or the form of a number. Spell each group one way{way_out}."
            )
    return name, values


def _meaning(name: object) -> Decimal | str:
    text = str(name).strip().casefold()
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def _names_people(name: str, column: pd.Series) -> bool:
    """Tell whether a column is named like a patient's id, and repeats in any spelling."""
    people = set(map(_meaning, column.dropna())) if names_person(name) else set()
    # "case" may also be the opposite of "control".
    return 0 < len(people) < column.count() and not ("case" in name.lower() and people <= _STATUSES)


@dataclass(eq=False, kw_only=True)
class Design:
    """The n bags or samples of a study, and how they are split.

    Attributes
    ----------
    y, ids, groups : ndarray of shape (n,)
    groups_column : str or None
    unit : {"bag", "sample"}
    classes : list
        Empty where y is numeric, or censored times.
    counts : dict
        How many bags, instances and features there are, where that is known.
    cv, repeats, seed
        As `evaluate` takes them.
    strata, owners : ndarray of shape (n,)
        What the folds share out evenly; and the number of each row's group, or of the row.
    splits : list
        The training rows and the test rows of each fold, over all repeats.
    places : ndarray of shape (n_splits, 2)
        Each one's repeat, of `times`, and its fold in that. A repeat ends where a row comes again.
    rows, folds, units : ndarray
        The test rows end to end, each one's split, and a number for its group in its repeat.
    """

    y: NDArray[Any]
    ids: NDArray[Any]
    groups: NDArray[Any] | None = None
    groups_column: str | None = None
    unit: str = "sample"
    classes: list[Any] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    feature_names: list[str] | None = None
    cv: Any = None
    repeats: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        count, is_censored = len(self.y), is_survival(self.y)
        self.main_measure = "auc" if self.classes else "concordance" if is_censored else "r2"
        self.strata = self.y["event"] if is_censored else self.y if self.classes else 0 * self.y
        names = range(count) if self.groups is None else self.groups
        self.owners = pd.factorize(np.array(list(map(str, names))))[0]
        self.is_drawn = self.cv is None or isinstance(self.cv, Integral)
        self.splits = self._split()
        if not (tests := [test for _, test in self.splits]) or not all(map(len, tests)):
            raise InputError("`cv` gives no folds, or an empty one. A generator is read only once.")
        self.rows, self.folds = np.concatenate(tests), owners_of(offsets_of(list(map(len, tests))))
        places, repeat, fold, seen = [], 0, 0, set[int]()
        for test in tests:
            if seen.intersection(test.tolist()):
                repeat, fold, seen = repeat + 1, 0, set()
            places.append((repeat, fold))
            seen.update(test.tolist())
            fold += 1
        self.places, self.times = np.array(places), repeat + 1
        self.units = self.places[self.folds, 0] * count + self.owners[self.rows]

    def describe(self) -> str:
        """Say how the folds were made."""
        named = f" by {self.groups_column!r}" if self.groups_column else ""
        apart = f", each of {self.owners.max() + 1} groups{named} whole" * (self.groups is not None)
        if not self.is_drawn:
            return f"{len(self.splits)}, as given{apart}"
        kind = "shuffled" if self.main_measure == "r2" else "stratified"
        count = len(self.splits) // self.repeats
        return f"{self.repeats} × {count}, {kind}{apart}, with seed {self.seed}"

    def check(self) -> None:
        """Refuse folds that leak, that cannot be learnt from, or whose measures would be biased."""
        what, names = (self.unit, self.ids) if self.groups is None else ("group", self.groups)
        for train, test in self.splits:
            if (shared := test[np.isin(self.owners[test], self.owners[train])]).size:
                raise InputError(
                    f"`cv` puts the {what} {names.tolist()[shared[0]]!r} on both sides of a fold, "
                    "which is a leak. Give a number of folds, or a splitter of groups."
                )
            if absent := [name for name in self.classes if name not in self.y[train]]:
                raise InputError(
                    f"One fold tests on every {self.unit} of class {absent[0]!r}, and leaves none "
                    "to learn from. Use other folds, or leave that class out."
                )
        held = [self.strata[test] for _, test in self.splits]
        paired = [len(set(own)) > 1 if self.classes else own.any() and len(own) > 1 for own in held]
        if self.main_measure != "r2" and np.array(paired)[self.folds].mean() < 0.5:
            raise InputError(
                "Most folds of `cv` hold out one class only, or no pair with an event, as in "
                "leave-one-out. Scores from different fits cannot be ranked together without bias. "
                "Give a number of folds, such as `cv=10`, which are then stratified."
            )

    def _split(self) -> list[Split]:
        if self.is_drawn:
            count, rng = self._count_folds(), np.random.RandomState(self.seed)
            draws = (draw_splits(count, self.strata, self.groups, rng) for _ in range(self.repeats))
            return [split for drawn in draws for split in drawn]
        if self.repeats > 1:
            raise InputError("`repeats` is for a number of folds. Give a splitter that repeats.")
        return given_splits(self.cv, self.y, self.groups)

    def _count_folds(self) -> int:
        asked = 2 if self.cv is None else check_count("The number of folds", self.cv, least=2)
        what = f"{self.unit}s" if self.groups is None else "groups"
        kinds = {f" of each class, but class {name!r} has": self.y == name for name in self.classes}
        if self.main_measure == "concordance":
            kinds = {" with an event, but there are": self.strata}
        sizes = {lack: len(set(self.owners[members])) for lack, members in kinds.items()}
        sizes = sizes or {", but there are": int(self.owners.max()) + 1}
        lack, fewest = min(sizes.items(), key=lambda item: item[1])
        if fewest < asked:
            advice = " Ask for fewer folds." * (fewest > 1)
            raise InputError(f"{asked} folds need as many {what}{lack} {fewest}.{advice}")
        # A fold of one number would have no R², and no pair.
        most = fewest if self.classes else min(fewest, max(2, len(self.y) // 3))
        return min(_FOLDS, most) if self.cv is None else asked
