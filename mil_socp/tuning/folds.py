"""Split bags for a search, and judge the scores of those that were held out."""

import inspect
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, StratifiedGroupKFold, StratifiedKFold, check_cv

from mil_socp.data.targets import Targets, predict_classes, squeeze_scores
from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array, Indices

Split = tuple[Indices, Indices]


class Folds:
    """The splits of a search, and the judge of the scores that they hold out.

    `held` lists the held-out rows of each split in turn, and held-out scores follow that order.
    """

    def __init__(self, targets: Targets, cv: Any, groups: Any, scoring: Any, seed: int) -> None:
        self.targets, self._judge = targets, _make_judge(scoring, targets)
        self.splits = make_splits(cv, targets, groups, seed)
        self.held = np.concatenate([test for _, test in self.splits])

    def scores(self, held_out: Array) -> list[float]:
        """Return the score of each split."""
        parts = np.split(
            held_out, np.cumsum([len(test) for _, test in self.splits[:-1]], dtype=int)
        )
        return [self._judge(part, test) for part, (_, test) in zip(parts, self.splits, strict=True)]

    def loss(self, held_out: Array) -> float:
        """Return the mean hinge."""
        hinges = np.maximum(1 - self.targets.signs.T[self.held] * held_out, 0)
        return float(np.average(hinges.mean(axis=1), weights=self.targets.weights[self.held]))


def make_splits(cv: Any, targets: Targets, groups: Any, seed: int) -> list[Split]:
    """Return the training and the held-out bags of each split."""
    codes = _codes(targets.signs.T)
    everything = np.arange(len(codes))
    if groups is not None and np.shape(groups) != codes.shape:
        raise InputError(
            f"groups must hold one label for each of the {len(codes)} bags, "
            f"but has shape {np.shape(groups)}."
        )
    cv = 5 if cv is None else cv
    with warnings.catch_warnings():
        if isinstance(cv, Integral):
            # A class with fewer bags than there are folds is simply absent from some.
            warnings.filterwarnings("ignore", "The least populated class")
            cv = _default_splitter(check_count("cv", cv, least=2), codes, groups, seed)
        pairs = list(check_cv(cv).split(everything[:, None], targets.classes[codes], groups))
    splits = [(everything[train], everything[test]) for train, test in pairs]
    splits = [split for split in splits if all(targets.weights[part].any() for part in split)]
    if not splits:
        raise InputError("cv gave no split with weighted bags both to train on and to hold out.")
    return splits


def _default_splitter(count: int, codes: Indices, groups: Any, seed: int) -> Any:
    """Stratify where that is possible, with fewer folds where there are few bags or groups."""
    largest = int(np.bincount(codes).max())
    if groups is None:
        kind = StratifiedKFold if largest > 1 else KFold
        return kind(max(min(count, largest), 2), shuffle=True, random_state=seed)
    if (distinct := len(np.unique(groups))) < 2:
        raise InputError("groups has one group only, so none can be held out.")
    return StratifiedGroupKFold(max(min(count, largest, distinct), 2))


def _codes(scores: Array) -> Indices:
    return predict_classes(np.arange(max(scores.shape[1], 2)), squeeze_scores(scores))


class _Scored(ClassifierMixin, BaseEstimator):
    """Stands for a fitted classifier before a scorer. Its X is the bags' scores."""

    classes_: NDArray[Any]

    def fit(self, X: Any, y: Any) -> "_Scored":
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X: Array) -> Array:
        return squeeze_scores(X)

    def predict(self, X: Array) -> NDArray[Any]:
        return predict_classes(self.classes_, squeeze_scores(X))


def _make_judge(scoring: Any, targets: Targets) -> Callable[[Array, Indices], float]:
    """Return ``judge(scores, which)``, for scores of shape (len(which), n_problems)."""
    codes, weights = _codes(targets.signs.T), targets.weights
    if scoring is None:
        return lambda scores, which: float(
            np.average(_codes(scores) == codes[which], weights=weights[which])
        )
    if not isinstance(scoring, str) and not callable(scoring):
        raise InputError(f"scoring must be one scorer or its name, not {scoring!r}.")
    stand_in = _Scored().fit(None, targets.classes)
    scorer, labels = check_scoring(stand_in, scoring), targets.classes[codes]
    # A plain function of (estimator, X, y) judges without weights.
    weighs = np.ptp(weights) > 0 and "sample_weight" in inspect.signature(scorer).parameters

    def judge(scores: Array, which: Indices) -> float:
        weighted = {"sample_weight": weights[which]} if weighs else {}
        return float(scorer(stand_in, scores, labels[which], **weighted))

    # A scorer that cannot work, such as one that needs probabilities, fails before the search.
    try:
        judge(targets.signs.T, np.arange(len(codes)))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"scoring={scoring!r} cannot judge these labels from predict and decision_function: "
            f"{error}"
        ) from error
    return judge
