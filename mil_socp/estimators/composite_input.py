"""Read composite eMIL's bags of channels, and its settings for kernels and groups."""

from dataclasses import replace
from typing import Any

import numpy as np

from mil_socp.data.bags import Bags
from mil_socp.exceptions import InputError
from mil_socp.kernels.design import (
    Design,
    design_kernels,
    is_word,
    name_columns,
    with_functions,
)
from mil_socp.kernels.sources import column_names
from mil_socp.support.types import Array


def flatten_channels(X: Any, shape: tuple[int, ...] | None) -> tuple[list[Array], tuple[int, ...]]:
    """Return bags of (instances, channels, frames) as tables, and the shape of one instance."""
    tables = []
    for number, bag in enumerate(X):
        try:
            epochs = np.asarray(bag, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"Bag {number} is not an array of numbers: {error}") from None
        shape = shape or epochs.shape[1:]
        if epochs.ndim != 3 or epochs.shape[1:] != shape:
            wanted = f"{shape[0]}, {shape[1]}" if len(shape) == 2 else "channels, frames"
            raise InputError(
                f'With "channels", every bag must have shape (instances, {wanted}), but bag '
                f"{number} has shape {epochs.shape}."
            )
        tables.append(epochs.reshape(len(epochs), shape[0] * shape[1]))
    return tables, shape or ()


def kernel_design(bags: Bags, shape: tuple[int, ...] | None, settings: dict[str, Any]) -> Design:
    """Work out the kernels, as functions, and their groups. `shape` is (channels, frames)."""
    if is_word(settings["kernels"], "precomputed"):
        raise InputError(
            "Composite eMIL takes no precomputed kernels, since it maps each instance. "
            "Give each kernel as a function of two arrays of instances."
        )
    given = bags.feature_names or column_names(None, bags.n_features)
    columns, channels = name_columns(settings["names"], given, shape or (bags.n_features,))
    design = design_kernels(
        settings["kernels"], settings["views"], settings["feature_groups"], columns, channels
    )
    widths = {name: settings[name] for name in ("gamma", "degree", "coef0")}
    return replace(design, kernels=with_functions(design.kernels, bags.instances, **widths))
