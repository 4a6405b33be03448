"""The usual measures, each for many weightings of the rows at once.

They are scikit-learn's with `sample_weight`. A bootstrap needs thousands of weightings, which
one call for each would make slower than the fits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.evaluation.predictions import Predictions
from mil_socp.support.types import Array, Indices, Mask

TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "log_loss": "log loss",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "correlation": "correlation",
}


def measure(y: NDArray[Any], found: Predictions, folds: Indices, w: Array) -> dict[str, Array]:
    """Return each measure for each row of weights `w`. One that is undefined there is NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if not found.positives:
            return _of_numbers(y, found.predicted, folds, w)
        return _of_classes(y, found, folds, w)


def comparable(hit: Mask, folds: Indices) -> list[Mask]:
    """Return the sets of rows whose scores may be ranked together.

    Each fold's model has a scale and an intercept of its own, so these are the folds that hold
    both classes. Where most rows lie in other folds, as in leave-one-out, all are taken together.
    """
    mixed = np.intersect1d(folds[hit], folds[~hit])
    if np.isin(folds, mixed).mean() <= 0.5:
        return [np.ones_like(hit)]
    return [folds == fold for fold in mixed]


def _mean(values: NDArray[Any], w: Array) -> Array:
    return w @ values / w.sum(axis=1)


def _mean_of_defined(values: list[Array]) -> Array:
    return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)


def _of_numbers(y: Array, predicted: Array, folds: Indices, w: Array) -> dict[str, Array]:
    errors = predicted - y
    return {
        "r2": 1 - _mean(errors**2, w) / _variance(y, w),
        "rmse": np.sqrt(_mean(errors**2, w)),
        "mae": _mean(np.abs(errors), w),
        "correlation": _correlation(y, predicted, folds, w),
    }


def _covariance(a: Array, b: Array, w: Array) -> Array:
    a, b = a - a.mean(), b - b.mean()
    return _mean(a * b, w) - _mean(a, w) * _mean(b, w)


def _variance(values: Array, w: Array) -> Array:
    variance = _covariance(values, values, w)
    # What rounding leaves of a constant's variance must not be divided by.
    return np.where(variance > 1e-12 * values.var() + 1e-24 * np.mean(values**2), variance, np.nan)


def _pearson(a: Array, b: Array, w: Array) -> Array:
    return _covariance(a, b, w) / np.sqrt(_variance(a, w) * _variance(b, w))


def _correlation(y: Array, predicted: Array, folds: Indices, w: Array) -> Array:
    """Average the folds' own, as a model's intercept is low just where its test rows are high.

    Where most of y's variance lies between the folds, as in leave-one-out, all rows are taken
    together. The intercepts then pull the result down, so a negative one means nothing.
    """
    sets = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    sizes = np.array(list(map(len, sets)))
    if sizes @ [y[at].var() for at in sets] < len(y) * y.var() / 2:
        is_positive = np.cov(y, predicted)[0, 1] > 0
        return _pearson(y, predicted, w) if is_positive else np.full(len(w), np.nan)
    each = np.array([_pearson(y[at], predicted[at], w[:, at]) for at in sets])
    return sizes @ np.nan_to_num(each) / (sizes @ np.isfinite(each))


def _of_classes(y: NDArray[Any], found: Predictions, folds: Indices, w: Array) -> dict[str, Array]:
    right, hits = found.predicted == y, np.array([y == name for name in found.positives])
    members = [hits[0], ~hits[0]] if len(hits) == 1 else hits
    recalls = [_mean(right, w * member) for member in members]
    areas = [
        _mean_of_defined([_auc(hit[at], scores[at], w[:, at]) for at in comparable(hit, folds)])
        for hit, scores in zip(hits, found.ranking.T, strict=True)
    ]
    values = {"accuracy": _mean(right, w), "balanced_accuracy": _mean_of_defined(recalls)}
    values["auc"] = _mean_of_defined(areas)
    if len(hits) == 1:
        values["sensitivity"], values["specificity"] = recalls
    if (chances := found.probabilities.T).size:
        of_truth = np.where(hits, chances, 1 - chances if len(hits) == 1 else 0).sum(axis=0)
        values["log_loss"] = _mean(-np.log(of_truth.clip(np.finfo(float).eps)), w)
    return values


def _auc(hit: Mask, scores: Array, w: Array) -> Array:
    order = np.argsort(scores)
    ties = np.unique(scores[order], return_index=True)[1]
    ups, downs = (np.add.reduceat((w * side)[:, order], ties, axis=1) for side in (hit, ~hit))
    beaten = downs.cumsum(axis=1) - downs / 2
    return (ups * beaten).sum(axis=1) / (ups.sum(axis=1) * downs.sum(axis=1))
