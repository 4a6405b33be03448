"""Read composite eMIL's bags of channels."""

from typing import Any

import numpy as np

from mil_socp.exceptions import InputError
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
