"""The one place that brings older model files up to date.

A new setting or field with a default needs nothing here. For any other change to what is stored
(a fitted attribute that is new or renamed, a default that changes its meaning):

1. raise `FORMAT_VERSION`;
2. add a function to `MIGRATIONS` under the old version;
3. store files of the new version beside the old ones, in tests/io/model_files.
"""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 2

Migration = Callable[[str, dict[str, Any], dict[str, Any]], None]
_WITH_ONE_LAM = ("emil", "robust_svm", "witness_svm", "relabelled_svm", "instance_svm")


def _from_version_1(tag: str, settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Record what a fit could not yet choose: the positive class, λ, and MKL's norm."""
    if "classes_" not in state:
        return
    if tag in (*_WITH_ONE_LAM, "emil_cv", "composite_emil") and len(state["classes_"]) == 2:
        state["pos_label_"] = state["classes_"][1]
    if tag in _WITH_ONE_LAM:
        state["lam_"] = settings["lam"]
    if tag == "mkl":
        state["norm_"] = float(settings["norm"])


# MIGRATIONS[n](tag, settings, state) changes one object of version n, in place, to version n + 1.
MIGRATIONS: dict[int, Migration] = {1: _from_version_1}


def migrate(version: int, tag: str, settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Bring one object's settings and state from `version` to today's."""
    for step in range(version, FORMAT_VERSION):
        MIGRATIONS[step](tag, settings, state)
