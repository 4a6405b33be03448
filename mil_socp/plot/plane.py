"""A flat view of bags in any number of dimensions."""

from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from mil_socp.data.bags import Bags, as_bags
from mil_socp.data.factors import Factors
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.scores import Pooling
from mil_socp.support.types import Array, Mask

_POWER_STEPS = 30
_TURN = np.linspace(0, 2 * np.pi, 97)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])


class FlatBags:
    """Bags and a normal `w`, projected on a plane. `pooling` is None for the ellipsoid."""

    def __init__(
        self, shapes: Ellipsoids, bags: Bags | None, w: Array | None, pooling: Pooling | None
    ) -> None:
        basis, self.titles = _choose_plane(shapes, w, None if bags is None else bags.feature_names)
        factors = Factors(shapes.factors.rows @ basis, shapes.factors.offsets)
        self.shapes, self.pooling = Ellipsoids(shapes.centres @ basis, factors), pooling
        self.points = [] if bags is None else bags.split(bags.instances @ basis)
        self.normal = np.zeros(2) if w is None else w @ basis
        extent = np.ptp(self.shapes.centres, axis=0).max() + np.abs(factors.rows).max(initial=0)
        # Whether the score changes across the picture, beside the margin of one.
        self.has_line = bool(np.linalg.norm(self.normal) * extent >= 1e-4)

    def witnesses(self, mirrored: Mask) -> Array:
        """Return the point that has each bag's score; for those `mirrored`, its lowest point."""
        shapes, normal = self.shapes, self.normal
        if not self.has_line:
            return shapes.centres
        if self.pooling is None:
            points = shapes.witnesses(normal)
            points[mirrored] = shapes.witnesses(-normal)[mirrored]
            return points
        bags = as_bags(self.points)
        values, shares = self.pooling(bags.instances @ normal, bags.offsets)
        means = np.add.reduceat(shares[:, None] * bags.instances, bags.offsets[:-1])
        # A soft-max scores a little below the mean of its instances by their shares.
        return means + np.outer(values - means @ normal, normal / (normal @ normal))

    def outline(self, index: int) -> Array:
        """Return the corners of a bag's ellipse or, under another pooling, of its hull."""
        if self.pooling is None:
            factor = self.shapes.factors[index]
            squares, turn = np.linalg.eigh(factor.T @ factor)
            return self.shapes.centres[index] + (_CIRCLE * np.sqrt(squares.clip(min=0))) @ turn.T
        own = self.points[index]
        # Joggling lets points on one line have a hull too.
        return own if len(own) < 4 else own[ConvexHull(own, qhull_options="QJ").vertices]


def _choose_plane(shapes: Ellipsoids, w: Array | None, names: Any) -> tuple[Array, list[str]]:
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
