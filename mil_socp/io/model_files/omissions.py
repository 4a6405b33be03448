"""What a model file leaves out: the user's own code, and paths that a later fit would write to."""

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from mil_socp.io.model_files import tags
from mil_socp.support.savable import NotStored

# A Pipeline's cache is a folder of pickles, which no file may point a later fit to.
NEVER_STORED = {"pipeline": ("memory",)}
# Prediction needs none of these.
_FOR_FITTING = ("constraints", "penalty", "loss")
_NAMES_A_PATH = re.compile(r"file|dir(?!ect)|folder|path|log|write|save|dump|output", re.IGNORECASE)


def without_code(tag: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's settings, with a marker for each function or loss of the user's own."""
    kept = {
        name: value for name, value in settings.items() if name not in NEVER_STORED.get(tag, ())
    }
    for name in _FOR_FITTING if tags.TAGS[tag].startswith("mil_socp") else ():
        value = kept.get(name)
        if not isinstance(value, str | None) and not tags.tag_of(value.__class__):
            kept[name] = NotStored(name, str(getattr(value, "__name__", type(value).__name__)))
    return kept


def without_paths(options: Mapping[str, Any], solver: str) -> dict[str, Any]:
    """Return a solver's options, less those that name a path, with a warning for each of them."""
    kept = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            kept[name] = without_paths(value, solver)
        elif _names_a_path(str(name), value):
            warnings.warn(
                f"The option {name}={value!r} of {solver} names a path, so it is dropped: a model "
                "file must not make a later fit write there. Give the solver again to use it.",
                stacklevel=2,
            )
        else:
            kept[name] = value
    return kept


def _names_a_path(name: str, value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(_names_a_path(name, item) for item in value)
    if isinstance(value, str | bytes):
        return bool(_NAMES_A_PATH.search(name) or re.search(r"[/\\]", os.fsdecode(value)))
    return isinstance(value, os.PathLike)
