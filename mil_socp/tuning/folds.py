"""The splits of a search or a calibration."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from mil_socp.data.targets import Targets
from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_count, first_missing
from mil_socp.support.types import Array, Indices
from mil_socp.tuning.scoring import make_judge, mean_loss

Split = tuple[Indices, Indices]


class Folds:
    """Splits, and the judge of the scores that they hold out.

    `held` lists the held-out rows of each split in turn, and held-out scores follow that order.
    """

    def __init__(self, targets: Targets, splits: list[Split], scoring: Any = None) -> None:
        self.targets, self.splits = targets, splits
        self.held = np.concatenate([test for _, test in splits])
        self._judge = make_judge(scoring, targets, min(len(test) for _, test in splits))

    def scores(self, held_out: Array) -> Array:
        """Return each split's score, of shape (n_splits, 1), or one for each numeric target."""
        tests = [test for _, test in self.splits]
        parts = np.split(held_out, np.cumsum([len(test) for test in tests])[:-1])
        return np.array(list(map(self._judge, parts, tests)))

    def loss(self, held_out: Array) -> Array:
        """Return the mean hinge, of shape (1,), or each numeric target's mean squared error."""
        return mean_loss(self.targets, held_out, self.held)


def make_splits(cv: Any, targets: Targets, groups: Any, seed: int) -> list[Split]:
    """Return the training and the held-out rows of each split. Rows of no weight are in neither.

    `groups`, and the splits that `cv` gives, number the rows as the user gave them.
    """
    whole = targets.whole or targets
    count, counted = len(whole.weights), np.flatnonzero(whole.weights)
    if groups is not None:
        if (groups := np.asarray(groups)).shape != (count,):
            raise InputError(
                f"`groups` must hold one label for each of the {count} {targets.unit}s, "
                f"but has shape {groups.shape}."
            )
        if (missing := first_missing(groups)) is not None:
            raise InputError(f"`groups` has no label for {targets.unit} {missing}.")
    if cv is None or isinstance(cv, Integral):
        folds = check_count("cv", 5 if cv is None else cv, least=2)
        pairs = _default_splits(folds, whole, counted, groups, seed)
    else:
        y = whole.values[0] if whole.classes is None else whole.classes[whole.codes]
        everything = np.arange(count)
        try:
            given = check_cv(cv).split(everything[:, None], y, groups)
            pairs = [(everything[train], everything[test]) for train, test in given]
        except (ValueError, IndexError) as error:
            raise InputError(f"`cv` cannot split these {count} {targets.unit}s: {error}") from None
    place = np.arange(count) if targets.whole is None else np.cumsum(whole.weights > 0) - 1
    splits = [(place[a[whole.weights[a] > 0]], place[b[whole.weights[b] > 0]]) for a, b in pairs]
    if not (splits := [(train, test) for train, test in splits if len(train) and len(test)]):
        raise InputError("`cv` gave no split with weight both to train on and to hold out.")
    return splits


def trainable(splits: list[Split], targets: Targets) -> list[Split]:
    """Return the splits whose training rows vary in every problem, as an exact fit needs."""
    if kept := [split for split in splits if np.ptp(targets.values[:, split[0]], axis=1).all()]:
        return kept
    raise InputError(
        f"No split of `cv` trains on every class, or on a target that varies: there are too few "
        f"{targets.unit}s or groups to cross-validate."
    )


def check_calibration(cv: Any, splits: list[Split], targets: Targets) -> None:
    """Refuse a class that is too small to have held-out scores worth calibrating."""
    assert targets.classes is not None
    held = np.unique(np.concatenate([test for _, test in splits]))
    least = int(cv) if isinstance(cv, Integral) else 2
    for code, name in enumerate(targets.classes.tolist()):
        members = targets.codes == code
        if (count := members[held].sum()) < least:
            cause = f"it has {count} to hold out, and needs {least}"
        elif not all(members[train].any() for train, _ in splits):
            cause = "one fold holds it all, and leaves none to train on"
        else:
            continue
        raise InputError(
            f"The class {name!r} is too small to calibrate: {cause}. Add {targets.unit}s, "
            "lower `cv`, or leave out `probability=True`."
        )


def _default_splits(
    count: int, targets: Targets, rows: Indices, groups: Any, seed: int
) -> list[Split]:
    """Stratify where that is possible, with fewer folds where there are few rows or groups."""
    if len(rows) < 2:
        raise InputError(f"There is 1 {targets.unit} only, so none can be held out.")
    strata = np.zeros(len(rows), dtype=np.intp)
    if targets.classes is not None:
        # These codes follow the positive class, and so not the labels' spelling.
        strata = (targets.codes if targets.sign > 0 else 1 - targets.codes)[rows]
    sizes = np.bincount(strata)
    count = max(min(count, sizes.max()), 2)
    if groups is not None:
        groups = np.unique(
            groups[rows].astype(str) if groups.dtype == object else groups[rows],
            return_inverse=True,
        )[1]
        if not groups.any():
            raise InputError("`groups` has one group only, so none can be held out.")
        count = min(count, groups.max() + 1)
    if groups is not None and sizes.min() >= count:
        splitter = (GroupKFold if targets.classes is None else StratifiedGroupKFold)(count)
    elif groups is not None:
        splitter = GroupKFold(count)
    elif sizes.min() >= count:
        kind = KFold if targets.classes is None else StratifiedKFold
        splitter = kind(count, shuffle=True, random_state=seed)
    else:
        # scikit-learn warns of a class with fewer rows than folds. Dealing spreads it all the same.
        order = np.lexsort((np.random.default_rng(seed).random(len(rows)), strata))
        splitter = PredefinedSplit(np.argsort(order) % count)
    return [(rows[a], rows[b]) for a, b in splitter.split(strata, strata, groups)]
