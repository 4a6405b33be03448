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
from mil_socp.support.checks import check_weights, first_missing, is_word
from mil_socp.support.types import Array, Indices

_NEGATIVE_OF = {"yes": "no", "true": "false", "positive": "negative"}
# More classes than this, with fewer members each, look like measurements.
_MANY = 10
_SEVERAL = (
    "y has several labels for a {}. For labels on instances, give each bag one, such as their "
    "maximum. For several labels at once, wrap the estimator in scikit-learn's "
    "OneVsRestClassifier (one-vs-rest), and pass an indicator matrix."
)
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
        if is_word(class_weight, "balanced"):
            totals = np.bincount(codes, weights)
            by_class = totals.mean() / np.where(totals > 0, totals, np.inf)
        else:
            by_class = compute_class_weight(class_weight, classes=classes, y=labels)
        weights = given * check_weights(by_class, len(classes), "class", name="class_weight")[codes]
    for name in classes[np.bincount(codes, weights) == 0].tolist():
        raise InputError(f"Every {unit} of class {name!r} has a weight of zero: leave it out.")
    positives = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
    return Targets(classes, np.where(codes == positives[:, None], 1.0, -1.0), weights, given, unit)


def numeric_targets(y: Any, count: int, unit: str, *, sample_weight: Any = None) -> Targets:
    """Check a numeric y of shape (count,) or (count, n_targets), and make a problem a target."""
    given = _entries(y, count, unit, "target")
    try:
        if given.dtype.kind in "cMm" or given.ndim > 2 or not given.size:
            raise TypeError(f"it is an array of {given.dtype}, of shape {given.shape}")
        values = given.astype(float).reshape(count, -1).T.copy()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"y must hold one number for each {unit}, but {error}. For classes, use a classifier."
        ) from None
    weights = _sample_weights(sample_weight, count, unit)
    counted = values[:, weights > 0]
    for column in np.flatnonzero(np.ptp(counted, axis=1) == 0):
        raise InputError(
            f"{f'Column {column} of y' if len(values) > 1 else 'y'} is constant: it is "
            f"{counted[column, 0]:g} for all n_samples={counted.shape[1]}, so there is nothing "
            "to learn."
        )
    return Targets(None, values, weights, weights, unit)


def _entries(y: Any, count: int, unit: str, noun: str) -> NDArray[Any]:
    """Return y as an array of `count` rows, in which no `noun` is missing or infinite."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    try:
        given = np.atleast_1d(y.toarray() if sparse.issparse(y) else np.asarray(y))
    except ValueError:
        raise InputError(_SEVERAL.format(unit)) from None
    if len(given) != count:
        cause = f" Give one {noun} a bag, not one an instance." if unit == "bag" else ""
        raise InputError(f"There are {count} {unit}s, but y has {len(given)} {noun}s.{cause}")
    flat = given.ravel()
    if given.dtype == object and any(map(np.ndim, flat)):
        raise InputError(_SEVERAL.format(unit))
    if (at := first_missing(flat)) is not None:
        raise InputError(
            f"The {noun} of {unit} {at * count // flat.size} is missing (NaN or None)."
        )
    for at in np.flatnonzero((flat == np.inf) | (flat == -np.inf)):
        raise InputError(f"The {noun} of {unit} {at * count // flat.size} is infinite.")
    return given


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
    if (labels := _entries(y, count, unit, "label")).shape[1:] not in ((), (1,)):
        raise InputError(_SEVERAL.format(unit))
    labels = column_or_1d(labels, warn=True)
    if labels.dtype == object and len({isinstance(label, str) for label in labels}) > 1:
        raise InputError("y mixes text with other labels. Make them all text, or all numbers.")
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
            warn_caller(
                f"{listed[1]!r} was taken as the positive class, whose bags hold a witness, only "
                f"because it sorts after {listed[0]!r}. Name the positive class with `pos_label=`.",
                LabelWarning,
            )
    return classes[1]


def warn_about_labels(classes: NDArray[Any], count: int, unit: str) -> None:
    """Warn of classes that are spellings of one, or that look like a numeric target."""
    seen: dict[Any, Any] = {}
    for label in classes.tolist():
        if (other := seen.setdefault(_meaning(label), label)) != label:
            warn_caller(
                f"The labels {other!r} and {label!r} nearly coincide, but are fitted as different "
                "classes. If they mean the same, spell them alike.",
                LabelWarning,
            )
            return
    numeric = not any(isinstance(meaning, str) for meaning in seen)
    if numeric and len(classes) > max(_MANY, count / _MANY):
        regressors = "EMILRegressor" if unit == "bag" else "MKLRegressor or CKLRegressor"
        warn_caller(
            f"y has {len(classes)} different numbers for {count} {unit}s, and each is fitted as a "
            f"class. This looks like regression: to predict a quantity, use {regressors}.",
            LabelWarning,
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
