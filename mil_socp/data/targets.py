"""From any labels, or numbers, and weights to problems, and from their scores back to labels."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import column_or_1d

from mil_socp.data.survival import is_survival, read_survival
from mil_socp.exceptions import InputError, LabelWarning, warn_caller
from mil_socp.support.checks import check_weights, first_missing, is_word
from mil_socp.support.types import Array, Indices, Mask

_NEGATIVE_OF = {"yes": "no", "true": "false", "positive": "negative"}
# More classes than this, with fewer members each, look like measurements.
_MANY = 10
_STANDS_FOR_MISSING = re.compile(r"|nan|n/a|\[.*\]|#.*[!?]|#n/a")
_NAMES_AN_EVENT = re.compile("event|status|censor|dead|death", re.IGNORECASE)
_NAMES_A_TIME = re.compile("time|duration|surv|day|week|month|year", re.IGNORECASE)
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
        ±1, the numbers, or the times of survival.
    weights : ndarray of shape (n,)
        The `sample_weights` times the class weights.
    unit : {"bag", "sample"}
    sign : float
        With two classes, the value of ``classes[1]``.
    whole : Targets or None
        Where rows of no weight were dropped, the targets with them.
    events : ndarray of shape (n,) or None
        For survival, whether each time ended in an event.
    """

    classes: NDArray[Any] | None
    values: Array
    weights: Array
    sample_weights: Array
    unit: str
    sign: float = 1.0
    whole: "Targets | None" = None
    events: Mask | None = None

    @property
    def ys(self) -> list[Array]:
        """Each problem's y, as the models take it. Survival's has rows of an event and a time."""
        return list(self.values) if self.events is None else [np.c_[self.events, self.values[0]]]

    @property
    def strata(self) -> Indices:
        """What folds should share out: each row's class, its event, or zero."""
        events = np.zeros(len(self.weights)) if self.events is None else self.events
        return events.astype(np.intp) if self.classes is None else self.codes

    @cached_property
    def codes(self) -> Indices:
        """Each row's position in `classes`."""
        return self.decode(self.values.T)

    def decode(self, scores: Array) -> Indices:
        """Return the position in `classes` that each row of (n, n_problems) scores means."""
        return predict_classes(np.arange(len(scores.T) + 1), squeeze_scores(self.sign * scores))

    def facing(self, positive: object) -> "Targets":
        """Return two classes with +1 for the one that is `positive`."""
        sign = 1.0 if positive == np.asarray(self.classes)[1] else -1.0
        return replace(self, values=self.values * sign * self.sign, sign=sign)

    def only(self, rows: Indices) -> "Targets":
        """Give every other row a weight of zero, which is how a fold leaves it out."""
        times = np.bincount(rows, minlength=len(self.weights))
        weights, given = self.weights * times, self.sample_weights * times
        return replace(self, weights=weights, sample_weights=given)

    def weighed(self) -> "Targets":
        """Drop the rows of no weight."""
        rows = np.flatnonzero(self.weights)
        kept = self.values[:, rows], self.weights[rows], self.sample_weights[rows]
        events = None if self.events is None else self.events[rows]
        return Targets(self.classes, *kept, self.unit, self.sign, self, events)


def encode_targets(
    y: Any, count: int, unit: str, *, class_weight: Any = None, sample_weight: Any = None
) -> Targets:
    """Check the labels of `count` of a `unit` ("bag" or "sample"), and make the binary problems."""
    if (labels := _entries(y, count, unit, "label")).shape[1:] not in ((), (1,)):
        raise InputError(_SEVERAL.format(unit))
    labels = labels if labels.ndim == 1 else column_or_1d(labels, warn=True)
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        raise InputError(
            "Unknown label type: y is an array of objects, not all of them text. Make them all "
            "text, or give numbers and booleans their type, as with y.astype(int)."
        )
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise InputError("Unknown label type: continuous. For quantities, use a regressor.")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"y has one class only: every {unit} is labelled {classes.tolist()[0]!r}.")
    _check_classes(classes, count, unit)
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


def survival_targets(y: Any, count: int, unit: str, *, sample_weight: Any = None) -> Targets:
    """Check the events and the times of `count` of a `unit`, and make Cox's one problem."""
    events, times = read_survival(y)
    values = _entries(times, count, unit, "time")[None]
    if not events[(weights := _sample_weights(sample_weight, count, unit)) > 0].any():
        raise InputError(f"There are no events: every {unit} is censored, or has no weight.")
    return Targets(None, values, weights, weights, unit, events=events)


def _entries(y: Any, count: int, unit: str, noun: str) -> NDArray[Any]:
    """Return y as an array of `count` rows, in which no `noun` is missing or infinite."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    names = list(getattr(y, "columns", ()))
    flags = [name for name in names if _NAMES_AN_EVENT.search(str(name)) and len(set(y[name])) < 3]
    timed = any(_NAMES_A_TIME.search(str(name)) for name in names if name not in flags)
    if is_survival(y) or (len(names) == 2 and flags and timed):
        raise InputError(
            "y holds events and times, and a censored time is no target. Use a regressor with "
            "`loss='cox'`, and name the columns 'event' and 'time'."
        )
    try:
        given = np.atleast_1d(y.toarray() if sparse.issparse(y) else np.asarray(y))
    except ValueError:
        raise InputError(_SEVERAL.format(unit)) from None
    if len(given) != count:
        cause = f" Give one {noun} a bag, not one an instance." if unit == "bag" else ""
        raise InputError(f"There are {count} {unit}s, but y has {len(given)} {noun}s.{cause}")
    flat, width = given.ravel(), given[:1].size
    if given.dtype == object and any(map(np.ndim, flat)):
        raise InputError(_SEVERAL.format(unit))
    if (at := first_missing(flat)) is not None:
        raise InputError(f"The {noun} of {unit} {at // width} is missing (NaN). Leave it out.")
    for entry in np.flatnonzero((flat == np.inf) | (flat == -np.inf)):
        raise InputError(f"The {noun} of {unit} {entry // width} is infinite.")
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


def positive_class(classes: NDArray[Any], pos_label: Any) -> Any:
    """Return the class whose bags hold a witness. It is None unless two labels say which."""
    listed = classes.tolist()
    if pos_label is not None:
        if len(listed) == 2 and not np.ndim(pos_label) and pos_label in listed:
            return classes[listed.index(pos_label)]
        cause = _RECODED if repr(listed) == "[0, 1]" else ""
        cause = f" It is for two classes: fit to y == {pos_label!r}." if listed[2:] else cause
        raise InputError(f"`pos_label` is {pos_label!r}, but the classes are {listed}.{cause}")
    if len(listed) > 2:
        return None
    first, last = map(_meaning, listed)
    if not isinstance(first, str) and not isinstance(last, str):
        return classes[int(last >= first)]
    says = [_NEGATIVE_OF.get(first) == last, _NEGATIVE_OF.get(last) == first]
    return classes[says.index(True)] if any(says) else None


def _check_classes(classes: NDArray[Any], count: int, unit: str) -> None:
    """Refuse a further class that is another's spelling or a gap, and warn of a numeric target."""
    seen: dict[Any, Any] = {}
    for label in classes.tolist() if len(classes) > 2 else ():
        if (other := seen.setdefault(meaning := _meaning(label), label)) != label:
            raise InputError(
                f"The labels {other!r} and {label!r} nearly coincide. Spell them alike if they "
                "mean the same, and otherwise give them names that differ more, or numbers."
            )
        if _STANDS_FOR_MISSING.fullmatch(str(meaning)):
            raise InputError(
                f"The label {label!r} stands for a missing one. Leave those {unit}s out, or give "
                "that class another name."
            )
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
