"""Which of two classes is the positive one, and labels that may not mean what was intended."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.exceptions import InputError, LabelWarning
from mil_socp.support.warning import warn_caller

_NEGATIVE_OF = {"yes": "no", "true": "false", "positive": "negative"}
# More classes than this, with fewer members each, look like measurements.
_MANY = 10
_RECODED = (
    " scikit-learn's cross_val_predict and its wrappers may number the labels before a fit: give "
    "them y == the positive class, and no `pos_label`."
)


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
