"""Fit one model on one fold, and keep only what a study needs of it."""

import threading
import time
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing, get_tags

from mil_socp.estimators.named_weights import WeightLearner
from mil_socp.estimators.pipelines import groups_keywords, instance_scores, last_step, steps_of
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.predictions import Predictions
from mil_socp.support.types import Array, Indices

Folds = dict[str, list["Fold"]]


@dataclass(frozen=True, eq=False)
class Fold:
    """One fit's answers on its test rows.

    Attributes
    ----------
    predictions : Predictions
    seconds : float
        The time of the fit.
    warnings : list of Warning
    relevance : dict of DataFrame
        As `relevance_of` gives it.
    weights : DataFrame or None
        A linear model's, with a row for each positive class and a column for each feature.
    instance_scores : dict from row to ndarray
        For the first repeat, where there are coordinates.
    """

    predictions: Predictions
    seconds: float
    warnings: list[Warning | str]
    relevance: dict[str, pd.DataFrame]
    weights: pd.DataFrame | None
    instance_scores: dict[int, Array]


def run_fold(model: BaseEstimator, X: Any, design: Design, split: int) -> Fold:
    """Fit a clone on the training rows of one of the design's splits, and ask it of the others."""
    train, test = design.splits[split]
    model, against = clone(model), train if get_tags(model).input_tags.pairwise else None
    groups = None if design.groups is None else design.groups[train]
    X_test = _take(X, test, against)
    # Warnings are held back, to be shown once. The filters are global, so only one thread may.
    is_main = threading.current_thread() is threading.main_thread()
    recording = warnings.catch_warnings(record=True) if is_main else nullcontext([])
    # The groups are addressed by the steps' names, which routing would refuse.
    with recording as caught, config_context(enable_metadata_routing=False):
        keywords = groups_keywords(model, groups, design.y[train])
        began = time.perf_counter()
        model.fit(_take(X, train, against), design.y[train], **keywords)
        seconds = time.perf_counter() - began
        if hasattr(estimator := last_step(model), "decision_function_shape"):
            # libsvm's classifiers must score each class, and not each pair. They predict the same.
            estimator.decision_function_shape = "ovr"
        found = Predictions.of(model, X_test, design.positive)
    is_mapped = design.coordinates is not None and design.places[split, 0] == 0
    is_mapped &= hasattr(estimator, "instance_scores")
    by_row = dict(zip(test, instance_scores(model, X_test), strict=True)) if is_mapped else {}
    weights = _weights(model, design.feature_names, found.positives)
    said = [entry.message for entry in caught]
    return Fold(found, seconds, said, relevance_of(estimator), weights, by_row)


def relevance_of(estimator: BaseEstimator) -> dict[str, pd.DataFrame]:
    """Return the share of each "group" and each "kernel", where there are several of them.

    Each table has a row for each problem, and a column for each name.
    """
    if not isinstance(estimator, WeightLearner):
        return {}
    tree, leaves = estimator.hierarchy_, estimator.relevance(-1)
    by_kernel = [tree.sum_by_kernel(row) for row in leaves.to_numpy()]
    kernels = pd.DataFrame(by_kernel, leaves.index, list(map(str, estimator.kernel_names_)))
    groups = estimator.relevance(0).rename(columns=str) if tree.depth > 1 else pd.DataFrame()
    return {key: v for key, v in (("group", groups), ("kernel", kernels)) if v.shape[1] > 1}


def _take(X: Any, rows: Indices, against: Indices | None) -> Any:
    """Return some rows. Precomputed kernels keep only the columns that they are `against`."""
    if against is None:
        return _safe_indexing(X, rows)
    if isinstance(X, dict):
        return {name: _take(gram, rows, against) for name, gram in X.items()}
    if isinstance(X, list | tuple) and np.ndim(X[0]) == 2:
        return [_take(gram, rows, against) for gram in X]
    return np.asarray(X)[np.ix_(rows, against)]


def _weights(model: BaseEstimator, names: Any, positives: list[Any]) -> pd.DataFrame | None:
    *steps, estimator = steps_of(model)
    coef: Array = np.atleast_2d(getattr(estimator, "coef_", []))
    shape = (max(1, len(positives)), getattr(estimator, "n_features_in_", None))
    # libsvm's weights are for pairs of classes, of which three classes have three.
    by_pair = len(positives) > 1 and hasattr(estimator, "decision_function_shape")
    if by_pair or getattr(estimator, "kernel_map_", None) is not None or coef.shape != shape:
        return None
    try:
        for step in steps:
            names = step.get_feature_names_out(names)
    except (AttributeError, ValueError):
        # A step that does not name its output leaves the columns with their positions.
        names = None
    if names is None or len(names) != coef.shape[1]:
        names = [f"x{j}" for j in range(len(coef.T))]
    # A bag estimator's own weights are already towards its pos_label.
    is_first = len(positives) == 1 and positives[0] == estimator.classes_[0]
    coef = -coef if is_first and not hasattr(estimator, "pos_label") else coef
    return pd.DataFrame(coef, positives or [""], list(map(str, names)))
