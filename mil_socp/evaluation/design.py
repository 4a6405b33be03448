"""What all the models of a study share: the labels, the groups and the folds."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array, Indices
from mil_socp.tuning.folds import Split, draw_splits, given_splits

_FOLDS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """The n bags or samples of a study, and how they are split.

    Attributes
    ----------
    y, ids : ndarray of shape (n,)
    groups : ndarray of shape (n,) or None
    unit : {"bag", "sample"}
    classes : list
        Empty where y is numeric.
    positive : object
        The positive class of two, and otherwise None.
    counts : dict
        How many bags, instances and features there are, where that is known.
    feature_names : list of str or None
    coordinates : list of ndarray, each of shape (n_i, 2), or None
    cv, repeats, seed
        As `evaluate` takes them.
    """

    y: NDArray[Any]
    ids: NDArray[Any]
    groups: NDArray[Any] | None
    unit: str
    classes: list[Any]
    positive: Any
    counts: dict[str, int]
    feature_names: list[str] | None
    coordinates: list[Array] | None
    cv: Any
    repeats: int
    seed: int

    @cached_property
    def owners(self) -> Indices:
        """The number of each row's group. Without groups, each row is its own."""
        if self.groups is None:
            return np.arange(len(self.y))
        return np.unique(list(map(str, self.groups)), return_inverse=True)[1]

    @cached_property
    def splits(self) -> list[Split]:
        """The training rows and the test rows of each fold, over all repeats."""
        if self.is_drawn:
            count, rng = self._count_folds(), np.random.RandomState(self.seed)
            strata = self.y if self.classes else np.zeros(len(self.y))
            draws = (draw_splits(count, strata, self.groups, rng) for _ in range(self.repeats))
            splits = [split for drawn in draws for split in drawn]
        elif self.repeats > 1:
            raise InputError("`repeats` is for a number of folds. Give a splitter that repeats.")
        else:
            splits = given_splits(self.cv, self.y, self.groups)
        if not splits or not all(len(test) for _, test in splits):
            raise InputError("`cv` gives no folds, or an empty one. A generator is read only once.")
        for train, test in splits:
            self._check(train, test)
        return splits

    @property
    def is_drawn(self) -> bool:
        """Whether the folds are drawn here, and not by the user's splitter."""
        return self.cv is None or isinstance(self.cv, Integral)

    @cached_property
    def rows(self) -> Indices:
        """The test rows of all the folds, end to end."""
        return np.concatenate([test for _, test in self.splits])

    @cached_property
    def folds(self) -> Indices:
        """The position in `splits` that each of `rows` came from."""
        return np.repeat(np.arange(len(self.splits)), [len(test) for _, test in self.splits])

    @cached_property
    def places(self) -> Indices:
        """Each split's repeat, and its fold in that. A repeat ends where a row would come again."""
        places, repeat, fold, seen = [], 0, 0, set[int]()
        for _, test in self.splits:
            if seen.intersection(test.tolist()):
                repeat, fold, seen = repeat + 1, 0, set()
            places.append((repeat, fold))
            seen.update(test.tolist())
            fold += 1
        return np.array(places)

    def describe(self) -> str:
        """Say how the folds were made."""
        apart = "" if self.groups is None else f", each of {self.owners.max() + 1} groups whole"
        if not self.is_drawn:
            return f"{len(self.splits)}, as given{apart}"
        kind = "stratified" if self.classes else "shuffled"
        count = len(self.splits) // self.repeats
        return f"{self.repeats} × {count}, {kind}{apart}, with seed {self.seed}"

    def _count_folds(self) -> int:
        asked = 2 if self.cv is None else check_count("The number of folds", self.cv, least=2)
        what = f"{self.unit}s" if self.groups is None else "groups"
        sizes = {name: len(set(self.owners[self.y == name])) for name in self.classes}
        rarest = min(sizes, key=sizes.__getitem__, default=None)
        fewest = sizes[rarest] if sizes else int(self.owners.max()) + 1
        if fewest < asked:
            lack = f" of each class, but class {rarest!r} has" if sizes else ", but there are"
            advice = " Ask for fewer folds." * (fewest > 1)
            raise InputError(f"{asked} folds need as many {what}{lack} {fewest}.{advice}")
        # A fold of one number would have no R² and no correlation.
        most = fewest if sizes else min(fewest, max(2, len(self.y) // 3))
        return min(_FOLDS, most) if self.cv is None else asked

    def _check(self, train: Indices, test: Indices) -> None:
        if (shared := test[np.isin(self.owners[test], self.owners[train])]).size:
            what, names = (self.unit, self.ids) if self.groups is None else ("group", self.groups)
            raise InputError(
                f"`cv` puts the {what} {names.tolist()[shared[0]]!r} on both sides of a fold, "
                "which is a leak. Give a number of folds, or a splitter of groups."
            )
        if absent := [name for name in self.classes if name not in self.y[train]]:
            raise InputError(
                f"One fold tests on every {self.unit} of class {absent[0]!r}, and leaves none to "
                "learn from. Use other folds, or leave that class out."
            )
