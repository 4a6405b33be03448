"""The positive class, as the user types it and as a file holds it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.cli.flags import UsageError
from mil_socp.io.tables.cells import tidy


def label_of(text: str) -> Any:
    """Return what a reader would make of this label: a number, a truth value or text."""
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)


def class_named(text: str, classes: list[Any]) -> Any:
    """Return the class that --positive means: by its text, or else by its value."""
    found = [label for label in classes if tidy(str(label)) == tidy(text)]
    found += [label for label in classes if label == label_of(text)]
    if not found:
        raise UsageError(f"--positive must be {' or '.join(map(str, classes))} here, not {text}.")
    return found[0]


def against_the_rest(y: NDArray[Any], positive: str) -> NDArray[Any]:
    """Return the labels as text, with one name for all but the positive class."""
    return np.where(y.astype(str) == positive, positive, "others" if positive == "rest" else "rest")
