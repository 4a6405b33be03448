"""From any labels, or numbers, and weights to problems, and from their scores back to labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from mil_socp.exceptions import InputError, LabelWarning, warn_caller
from mil_socp.support.checks import check_weights, first_missing
from mil_socp.support.types import Array, Indices

_NEGATIVE_OF = {"yes": "no", "true": "false", "positive": "negative"}
# More classes than this, with fewer members each, look like measurements.
_MANY = 10
_RECODED = (
    " scikit-learn's cross_val_predict and its wrappers may number the labels before a fit: give "
    "them y == the positive class, and no `pos_label`."
)


@dataclass(frozen=True, eq=False)
class Targets:
    """y as problems: one for two classes, one a class past two, or one a numeric target.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,) or None
        None for numeric targets.
    values : ndarray of shape (n_problems, n)
        ±1, or the numbers.
    weights : ndarray of shape (n,)
        The `sample_weights` times the class weights.
    unit : {"bag", "sample"}
    sign : float
        With two classes, the value of ``classes[1]``.
    whole : Targets or None
        Where rows of no weight were dropped, the targets with them.
    """

    classes: NDArray[Any] | None
    values: Array
    weights: Array
    sample_weights: Array
    unit: str
    sign: float = 1.0
    whole: "Targets | None" = None

    @cached_property
    def codes(self) -> Indices:
        """Each row's position in `classes`."""
        return self.decode(self.values.T)

    def decode(self, scores: Array) -> Indices:
        """Return the position in `classes` that each row of (n, n_problems) scores means."""
        return predict_classes(np.arange(len(scores.T) + 1), squeeze_scores(self.sign * scores))

    def labels(self, scores: Array) -> NDArray[Any]:
        """Return the class that each row of scores means."""
        return np.asarray(self.classes)[self.decode(scores)]

    def flipped(self) -> "Targets":
        """Return two classes with the other one positive."""
        return replace(self, values=-self.values, sign=-self.sign)

    def only(self, rows: Indices) -> "Targets":
        """Give every other row a weight of zero, which is how a fold leaves it out."""
        times = np.bincount(rows, minlength=len(self.weights))
        return replace(
            self, weights=self.weights * times, sample_weights=self.sample_weights * times
        )

    def weighed(self) -> "Targets":
        """Drop the rows of no weight."""
        rows = np.flatnonzero(self.weights)
        kept = self.values[:, rows], self.weights[rows], self.sample_weights[rows]
        return Targets(self.classes, *kept, self.unit, self.sign, self)


def encode_targets(
    y: Any, count: int, unit: str, *, class_weight: Any = None, sample_weight: Any = None
) -> Targets:
    """Check the labels of `count` of a `unit` ("bag" or "sample"), and make the binary problems."""
    labels = _one_label_each(y, count, unit)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"y has one class only: every {unit} is labelled {classes.tolist()[0]!r}.")
    warn_about_labels(classes, count, unit)
    weights = given = _sample_weights(sample_weight, count, unit)
    if class_weight is not None:
        balanced = isinstance(class_weight, str) and class_weight == "balanced"
        totals = np.bincount(codes, weights)
        if balanced:
            by_class = totals.mean() / np.where(totals > 0, totals, np.inf)
        else:
            by_class = compute_class_weight(class_weight, classes=classes, y=labels)
        weights = given * check_weights(by_class, len(classes), "class", name="class_weight")[codes]
    if (empty := np.flatnonzero(np.bincount(codes, weights) == 0)).size:
        raise InputError(
            f"Every {unit} of class {classes.tolist()[empty[0]]!r} has a weight of zero. "
            "Leave that class out, or give it weight."
        )
    positives = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
    return Targets(classes, np.where(codes == positives[:, None], 1.0, -1.0), weights, given, unit)


def numeric_targets(y: Any, count: int, unit: str, *, sample_weight: Any = None) -> Targets:
    """Check a numeric y of shape (count,) or (count, n_targets), and make a problem a target."""
    if y is None:
        raise InputError("This regressor requires y to be passed, but the target y is None.")
    try:
        given = np.atleast_1d(y.toarray() if sparse.issparse(y) else np.asarray(y))
        missing = first_missing(given.ravel())
        if given.dtype.kind in "cMm":
            raise TypeError(f"it holds {given.dtype}")
        values = np.zeros(0) if missing is not None else given.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"y must hold one number for each {unit}, but {error}. For classes, use a classifier."
        ) from None
    if given.ndim > 2 or len(given) != count or not given.size:
        raise InputError(f"There are {count} {unit}s, but y has shape {given.shape}.")
    width = given.size // count
    if missing is not None:
        raise InputError(f"The target of {unit} {missing // width} is missing (NaN or None).")
    if np.isinf(values).any():
        raise InputError(f"The target of {unit} {np.isinf(values).argmax() // width} is infinite.")
    values, weights = (
        values.reshape(count, -1).T.copy(),
        _sample_weights(sample_weight, count, unit),
    )
    counted = values[:, weights > 0]
    for column in np.flatnonzero(np.ptp(counted, axis=1) == 0)[:1]:
        raise InputError(
            f"{f'Column {column} of y' if width > 1 else 'y'} is constant: it is "
            f"{counted[column, 0]:g} for all n_samples={counted.shape[1]}, so there is nothing "
            "to learn."
        )
    return Targets(None, values, weights, weights, unit)


def _sample_weights(sample_weight: Any, count: int, unit: str) -> Array:
    weights = check_weights(sample_weight, count, unit, name="sample_weight")
    if not weights.any():
        raise InputError("Every sample_weight is zero: at least one weight must be above zero.")
    return weights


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
            f"Unknown label type: {kind}. y must hold classes: text, or an integer type. To "
            "predict a quantity, use a regressor."
        )
    return labels


def positive_class(classes: NDArray[Any], pos_label: Any) -> Any:
    """Return the class whose bags hold a witness, or None past two classes."""
    listed = classes.tolist()
    if len(listed) > 2:
        if pos_label is None:
            return None
        raise InputError(
            f"`pos_label` is for two classes, but y has {len(listed)}, and each is fitted against "
            f"the rest. For {pos_label!r} alone, fit to y == {pos_label!r}."
        )
    if pos_label is not None:
        if np.ndim(pos_label) or pos_label not in listed:
            recoded = _RECODED if repr(listed) == "[0, 1]" else ""
            raise InputError(
                f"`pos_label` is {pos_label!r}, but the classes are {listed}.{recoded}"
            )
        return classes[listed.index(pos_label)]
    if isinstance(listed[0], str | bytes):
        first, last = map(_meaning, listed)
        if isinstance(first, float) and isinstance(last, float):
            return classes[int(last >= first)]
        if _NEGATIVE_OF.get(first) == last:
            return classes[0]
        if _NEGATIVE_OF.get(last) != first:
            _warn(
                f"{listed[1]!r} was taken as the positive class, whose bags hold a witness, only "
                f"because it sorts after {listed[0]!r}. Name the positive class with `pos_label=`."
            )
    return classes[1]


def warn_about_labels(classes: NDArray[Any], count: int, unit: str) -> None:
    """Warn of classes that are spellings of one, or that look like a numeric target."""
    seen: dict[Any, Any] = {}
    for label in classes.tolist():
        if (other := seen.setdefault(_meaning(label), label)) != label:
            _warn(
                f"The labels {other!r} and {label!r} nearly coincide, but are fitted as different "
                "classes. If they mean the same, spell them alike."
            )
            return
    numeric = not any(isinstance(meaning, str) for meaning in seen)
    if numeric and len(classes) > max(_MANY, count / _MANY):
        regressors = "EMILRegressor" if unit == "bag" else "MKLRegressor or CKLRegressor"
        _warn(
            f"y has {len(classes)} different numbers for {count} {unit}s, and each is fitted as a "
            f"class. This looks like regression: to predict a quantity, use {regressors}."
        )


def _meaning(label: Any) -> Any:
    """Set aside a text's case, spaces and stray punctuation, and read a number as one."""
    if not isinstance(label, str | bytes):
        return label
    text = label.decode(errors="replace") if isinstance(label, bytes) else label
    try:
        return float(text)
    except ValueError:
        return "".join(text.casefold().split()).strip(".,;:'\"\ufeff")


def _warn(text: str) -> None:
    warn_caller(text, LabelWarning)
