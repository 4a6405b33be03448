"""A flat view of ellipsoids in any number of dimensions."""

from typing import Any

import numpy as np

from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.support.types import Array

_POWER_STEPS = 30


def choose_plane(shapes: Ellipsoids, w: Array | None, names: Any) -> tuple[Array, list[str]]:
    """Return the columns themselves if there are at most two, and otherwise a plane through `w`.

    They come as an orthonormal basis of shape (n_features, 2), with a label for each direction.
    In a plane through w every distance to the hyperplane is true, as it is in no other.
    """
    width = shapes.n_features
    if width <= 2:
        return np.eye(width, 2), [*(names or [f"feature {j}" for j in range(width)]), ""]
    if w is None or not w.any():
        along = _widest(shapes, np.zeros(width))
        labels = ["first principal direction", "second principal direction"]
    else:
        along, labels = w / np.linalg.norm(w), ["along w", "widest direction across w"]
    return np.column_stack([along, _widest(shapes, along)]), labels


def _widest(shapes: Ellipsoids, across: Array) -> Array:
    """Return the direction of most spread at right angles to `across`, by power iteration."""
    direction = _unit_across(np.random.default_rng(0).normal(size=len(across)), across)
    for _ in range(_POWER_STEPS):
        places, reaches = shapes.centres @ direction, shapes.factors.rows @ direction
        pulled = (places - places.mean()) @ shapes.centres + reaches @ shapes.factors.rows
        # With no spread left across, any direction will do.
        if np.linalg.norm(pulled - (pulled @ across) * across) <= 1e-9 * np.linalg.norm(pulled):
            break
        direction = _unit_across(pulled, across)
    return direction


def _unit_across(vector: Array, across: Array) -> Array:
    vector = vector - (vector @ across) * across
    return vector / np.linalg.norm(vector)
