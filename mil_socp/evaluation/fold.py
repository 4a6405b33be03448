"""Fit one model on one fold, and keep only what a study needs of it."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing, get_tags

from mil_socp.data.bags import column_names
from mil_socp.estimators.named_weights import WeightLearner
from mil_socp.estimators.pipelines import groups_keywords, last_step, steps_of, transformed
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.measures import Predictions, standardised
from mil_socp.evaluation.workers import recorded_warnings
from mil_socp.support.types import Array, Indices, Matrix

# A model of a study, and the table that it sees in place of X, if any.
Entry = tuple[BaseEstimator, Matrix | None]
_ROWS_FOR_SCALE = 500


@dataclass(frozen=True, eq=False)
class Fold:
    """One fit's answers on its test rows.

    Attributes
    ----------
    predictions : Predictions
    seconds : float
        The time of the fit.
    warnings : list of Warning
    nodes : DataFrame
        Each group's and kernel's "relevance" and "strength", by level and name, for each problem.
    weights : DataFrame or None
        A linear model's, with a row for each positive class and a column for each feature.
    instances : dict
        The "score" and "share" of the test instances, each of shape (n_instances, n_problems).
    pos_label : optional
        The class in which the estimator sought witnesses, if it did.
    """

    predictions: Predictions
    seconds: float
    warnings: list[Warning]
    nodes: pd.DataFrame
    weights: pd.DataFrame | None
    instances: dict[str, Array]
    pos_label: Any

    def facing(self, positive: Any) -> "Fold":
        """Return the fold with every score and weight high for this one of two classes."""
        if (found := self.predictions.facing(positive)) is self.predictions:
            return self
        weights = None if self.weights is None else -self.weights.set_axis([positive])
        instances = {key: -own if key == "score" else own for key, own in self.instances.items()}
        return replace(self, predictions=found, weights=weights, instances=instances)


def run_fold(entry: Entry, design: Design, split: int, X: Any, *, in_full: bool = True) -> Fold:
    """Fit a clone on the training rows of one of the design's splits, and ask it of the others."""
    (train, test), (model, table) = design.splits[split], entry
    model, X = clone(model), X if table is None else table
    against = train if get_tags(model).input_tags.pairwise else None
    groups = None if design.groups is None else design.groups[train]
    X_test, y, instances = _take(X, test, against), design.y[train], {}
    # The groups are addressed by the steps' names, which routing would refuse.
    with recorded_warnings() as said, config_context(enable_metadata_routing=False):
        keywords, began = groups_keywords(model, groups, y), time.perf_counter()
        model.fit(_take(X, train, against), y, **keywords)
        seconds = time.perf_counter() - began
        if hasattr(estimator := last_step(model), "decision_function_shape"):
            # libsvm's classifiers must score each class, and not each pair. They predict the same.
            estimator.decision_function_shape = "ovr"
        found = Predictions.of(model, X_test, pos_label := getattr(estimator, "pos_label_", None))
        if in_full and design.main_measure == "r2":
            some = train[:: len(train) // _ROWS_FOR_SCALE + 1]
            fitted = np.ravel(model.predict(_take(X, some, against)))
            pair = map(standardised, (design.y[test], found.predicted), (design.y[some], fitted))
            found = replace(found, scaled=np.column_stack(list(pair)))
        if in_full and design.unit == "bag" and hasattr(estimator, "instance_scores"):
            bags = transformed(model, X_test)
            for key in ("score", "share"):
                if method := getattr(estimator, f"instance_{key}s", None):
                    instances[key] = np.vstack([own.reshape(len(own), -1) for own in method(bags)])
    names = column_names(table) or design.feature_names
    weights = _weights(model, names, found.positives) if in_full else None
    return Fold(found, seconds, said, _nodes(estimator), weights, instances, pos_label)


def relevance_of(estimator: BaseEstimator) -> dict[str, pd.DataFrame]:
    """Return each problem's share of each "group" and "kernel", where there are several."""
    if not isinstance(estimator, WeightLearner):
        return {}
    tree, leaves = estimator.hierarchy_, estimator.relevance(-1)
    by_kernel = [tree.sum_by_kernel(row) for row in leaves.to_numpy()]
    kernels = pd.DataFrame(by_kernel, leaves.index, list(map(str, estimator.kernel_names_)))
    groups = estimator.relevance(0).rename(columns=str) if tree.depth > 1 else pd.DataFrame()
    return {key: v for key, v in (("group", groups), ("kernel", kernels)) if v.shape[1] > 1}


def _nodes(fit: BaseEstimator) -> pd.DataFrame:
    """Return the relevances, and the strengths that permutations test.

    As in an F test, a signal raises a norm and lowers the objective. It lowers that for the other
    groups too, so each norm is weighed by its share. The fourth root evens out the variances.
    """
    keys, rows = [], list[tuple[float, float]]()
    for level, shares in relevance_of(fit).items():
        of = fit.hierarchy_.node_norms if level == "group" else fit.hierarchy_.sum_by_kernel
        norms = np.array(list(map(of, fit.leaf_norms_)))
        # Over λ, the objective of bags has the same penalty as that of kernels.
        scales = norms.sum(axis=1) * np.sqrt(fit.objective_.clip(0) / getattr(fit, "lam_", 1))
        strengths = (norms**2 / np.where(scales > 0, scales, np.inf)[:, None]) ** 0.25
        keys += [(level, name) for name in shares] * len(shares)
        rows += zip(shares.to_numpy().flat, strengths.flat, strict=True)
    index = pd.MultiIndex.from_tuples(keys, names=["level", "name"])
    return pd.DataFrame(rows, index, ["relevance", "strength"], float)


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
    # A step that does not name its output leaves the columns with their positions.
    table = pd.DataFrame(coef, positives or [""]).add_prefix("x")
    with suppress(AttributeError, TypeError, ValueError):
        for step in steps:
            names = step.get_feature_names_out(names)
        table.columns = list(map(str, names))
    return table
