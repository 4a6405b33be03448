"""The one place that brings older model files up to date.

A new setting or field with a default needs nothing here. For any other change to what is stored
(a fitted attribute that is new or renamed, a default that changes its meaning):

1. raise `FORMAT_VERSION`;
2. add a step to `migrate`;
3. store files of the new version beside the old ones, in tests/io/model_files.
"""

from typing import Any

from mil_socp.data.targets import positive_class

FORMAT_VERSION = 3
_WITH_ONE_LAM = ("emil", "robust_svm", "witness_svm", "relabelled_svm", "instance_svm")


def migrate(version: int, tag: str, settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Bring one object's settings and state from `version` to today's, in place."""
    if version < 2 and "classes_" in state:
        # A fit could not yet choose the positive class, λ, or MKL's norm.
        if tag in (*_WITH_ONE_LAM, "emil_cv", "composite_emil") and len(state["classes_"]) == 2:
            state["pos_label_"] = state["classes_"][1]
            if positive_class(state["classes_"], None) == state["classes_"][0]:
                settings["pos_label"] = state["pos_label_"]
        if tag in _WITH_ONE_LAM:
            state["lam_"] = settings["lam"]
        if tag == "mkl":
            state["norm_"] = float(settings["norm"])
    if version < 3 and "kernel_map_" in state:
        state["l1_"] = 0.0
    if version < 3 and tag in ("ckl", "ckl_regressor", "composite_emil"):
        settings["group_weights"] = None
    if version < 3 and "support_vectors_" in state:
        state["kernel_maps_"] = state["mapped_coef_"] = [None] * len(state["kernels_"])
