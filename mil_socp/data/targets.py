"""From any labels and weights to binary problems, and from their scores back to labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_weights, first_missing
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False)
class Targets:
    """Labels as binary problems: one for two classes, and otherwise one against the rest.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    signs : ndarray of shape (n_problems, n)
        ±1. With two classes, +1 is ``classes[1]``.
    weights : ndarray of shape (n,)
        The sample weights times the class weights.
    """

    classes: NDArray[Any]
    signs: Array
    weights: Array


def encode_targets(
    y: Any, count: int, unit: str, *, class_weight: Any = None, sample_weight: Any = None
) -> Targets:
    """Check the labels of `count` of a `unit` ("bag" or "sample"), and make the binary problems."""
    labels = _one_label_each(y, count, unit)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"y has one class only: every {unit} is labelled {classes.tolist()[0]!r}.")
    weights = check_weights(sample_weight, count, unit, name="sample_weight")
    if not weights.any():
        raise InputError("Every sample_weight is zero: at least one weight must be above zero.")
    if class_weight is not None:
        balanced = isinstance(class_weight, str) and class_weight == "balanced"
        totals = np.bincount(codes, weights)
        if balanced:
            by_class = totals.mean() / np.where(totals > 0, totals, np.inf)
        else:
            by_class = compute_class_weight(class_weight, classes=classes, y=labels)
        weights *= check_weights(by_class, len(classes), "class", name="class_weight")[codes]
    if (empty := np.flatnonzero(np.bincount(codes, weights) == 0)).size:
        raise InputError(
            f"Every {unit} of class {classes.tolist()[empty[0]]!r} has a weight of zero. "
            "Leave that class out, or give it weight."
        )
    positives = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
    return Targets(classes, np.where(codes == positives[:, None], 1.0, -1.0), weights)


def squeeze_scores(scores: Array) -> Array:
    """Turn (n, n_problems) scores into scikit-learn's shape: (n,) for two classes."""
    return scores[:, 0] if scores.shape[1] == 1 else scores


def predict_classes(classes: NDArray[Any], scores: Array) -> NDArray[Any]:
    """Return the class that each row of `decision_function` means."""
    return classes[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]


def _one_label_each(y: Any, count: int, unit: str) -> NDArray[Any]:
    if y is None:
        raise InputError("This classifier requires y to be passed, but the target y is None.")
    several = (
        f"y has several labels for a {unit}. For labels on instances, give each bag one, such as "
        "their maximum. For several labels at once, wrap the estimator in scikit-learn's "
        "OneVsRestClassifier (one-vs-rest), and pass an indicator matrix."
    )
    try:
        labels = np.atleast_1d(np.asarray(y))
    except ValueError:
        raise InputError(several) from None
    if sparse.issparse(y) or labels.ndim > 2 or (labels.ndim == 2 and labels.shape[1] != 1):
        raise InputError(several)
    if len(labels) != count:
        cause = " Give one label a bag, not one an instance." if unit == "bag" else ""
        raise InputError(f"There are {count} {unit}s, but y has {len(labels)} labels.{cause}")
    if labels.dtype == object and any(np.ndim(label) for label in labels.ravel()):
        raise InputError(several)
    if (index := first_missing(labels.ravel())) is not None:
        raise InputError(f"The label of {unit} {index} is missing (NaN or None).")
    labels = column_or_1d(labels, warn=True)
    if labels.dtype == object and len({isinstance(label, str) for label in labels}) > 1:
        raise InputError("y mixes text with other labels. Make them all text, or all numbers.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise InputError(f"The label of {unit} {np.isinf(labels).argmax()} is infinite.")
    if (kind := type_of_target(labels)) not in ("binary", "multiclass"):
        raise InputError(
            f"Unknown label type: {kind}. y must hold classes: text, or an integer type."
        )
    return labels
