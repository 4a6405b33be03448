"""Regions that hold a positive bag's witness: a box (APR), or a concept point (diverse density).

Lengths are in the units of the columns, which the caller standardises.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from mil_socp.data.bags import Bags
from mil_socp.data.segments import argmax_by_segment, ranges
from mil_socp.support.types import Array, Indices, Matrix

# A side of no length is given this one, so that its own instances lie strictly inside.
_SHORTEST = 1e-3
_NO_GAIN = 1e-9
_MOST_HELD = 0.5
_BISECTIONS = 40
# This many negative instances stand for them all, in finding the remotest rows.
_SAMPLE = 500
# A negative instance at the very concept would cost infinitely much.
_NEAREST = 1e-12


class Box(NamedTuple):
    """The bounds of each column; both are infinite for one that plays no part."""

    lower: Array
    upper: Array

    def outside(self, rows: Array) -> Array:
        """Return how far each entry lies beyond its column's bounds, which is negative within."""
        return np.maximum(self.lower - rows, rows - self.upper)

    def depths(self, rows: Array) -> Array:
        """Return 1 at the centre and 0 on a face, by each row's worst column."""
        used = np.isfinite(self.lower)
        box = Box(self.lower[used], self.upper[used])
        return -2 * (box.outside(rows[:, used]) / (box.upper - box.lower)).max(axis=1, initial=-0.5)


def find_box(
    positives: Bags, negatives: Bags, *, margin: float, tau: float, epsilon: float
) -> tuple[Box, int]:
    """Return the box, and the rounds that it took.

    The published growth leads into the background wherever that is denser than the witnesses. So
    where its box holds negative bags, a second is shrunk from the instances that are least like
    negative ones, and kept if it holds under half as many. So is either box as it was before
    it was widened, where the widened one holds most negative bags.
    """
    found, least = [], np.inf
    for enclose in (_grown, _shrunk):
        columns, tight, rounds = _discriminate(positives, negatives.rows, enclose, margin)
        for share in (epsilon, 1.0):
            bounds = np.outer([-np.inf, np.inf], np.ones(positives.n_features))
            bounds[:, columns] = expand(tight, positives.rows[:, columns], tau, share)
            inside = Box(*bounds).depths(negatives.rows) > 0
            held = np.logical_or.reduceat(inside, negatives.offsets[:-1]).mean()
            if held < least / 2:
                found.append((Box(*bounds), rounds))
                least = held
            if least <= _MOST_HELD:
                break
        if not least:
            break
    return found[-1]


def grow(bags: Bags, seed: int) -> Box:
    """Return a box with short sides that holds an instance of every bag, grown from this row."""
    rows, owners, chosen = bags.rows, bags.owners, np.array([seed])
    waiting = np.flatnonzero(owners != owners[chosen[0]])
    while waiting.size:
        costs = _lengthening(_hull(rows[chosen]), rows[waiting])
        # Instances that are inside already join together, one of each bag.
        cheapest = waiting[costs == 0 if costs.min() == 0 else [costs.argmin()]]
        joining, firsts = np.unique(owners[cheapest], return_index=True)
        chosen = _backfit(bags, np.append(chosen, cheapest[firsts]))
        waiting = waiting[~np.isin(owners[waiting], joining)]
    return _hull(rows[chosen])


def select(outside: Array, margin: float) -> Indices:
    """Return columns that reject every negative instance outside the box, chosen greedily.

    A column rejects one that is `margin` outside on it, or farther outside than on any other.
    """
    farthest = outside.max(axis=1, keepdims=True)
    rejects = (outside > 0) & (outside >= np.minimum(margin, farthest))
    kept = []
    while (counts := rejects.sum(axis=0)).any():
        kept.append(counts.argmax())
        rejects = rejects[~rejects[:, kept[-1]]]
    return np.sort(kept) if kept else np.arange(outside.shape[1])


def expand(box: Box, rows: Array, tau: float, epsilon: float) -> Box:
    """Widen each side to hold all but `epsilon` of a mixture of Gaussians on the rows inside.

    One such Gaussian in the middle of a side has the share `tau` within it.
    """
    inside = rows[(box.outside(rows) <= 0).all(axis=1)]
    widths = np.maximum(box.upper - box.lower, _SHORTEST) / (2 * ndtri((1 + tau) / 2))
    lower, upper = (sign * _quantile(sign * inside, widths, epsilon / 2) for sign in (1, -1))
    return Box(
        np.minimum(lower, box.lower - _SHORTEST / 2), np.maximum(upper, box.upper + _SHORTEST / 2)
    )


def _discriminate(
    positives: Bags, negatives: Array, enclose: Callable[[Bags, Array], Box], margin: float
) -> tuple[Indices, Box, int]:
    """Grow and select in turn, until no column drops out."""
    columns, rounds = np.arange(positives.n_features), 1
    while True:
        bags, others = Bags(positives.rows[:, columns], positives.offsets), negatives[:, columns]
        box = enclose(bags, others)
        kept = select(box.outside(others), margin)
        if len(kept) == len(columns):
            return columns, box, rounds
        columns, rounds = columns[kept], rounds + 1


def _grown(bags: Bags, negatives: Array) -> Box:
    """Grow from the row nearest the middle of the minimax box, which every answer must reach."""
    rows, starts = bags.rows, bags.offsets[:-1]
    minimax = np.maximum.reduceat(rows, starts).min(0), np.minimum.reduceat(rows, starts).max(0)
    return grow(bags, int(np.square(rows - np.mean(minimax, axis=0)).sum(axis=1).argmin()))


def _shrunk(bags: Bags, negatives: Array) -> Box:
    """Enclose the row of each bag that is much nearer to the remote rows than to a negative."""
    sample = negatives[:: len(negatives) // _SAMPLE + 1]
    gaps = np.concatenate([cdist(bag, sample, "sqeuclidean").min(axis=1) for bag in bags])
    remote = argmax_by_segment(gaps, bags.offsets)
    distances = np.square(bags.rows - np.median(bags.rows[remote], axis=0)).sum(axis=1)
    # A huge value is as far from the one as from the other, and must not win by rounding.
    chosen = argmax_by_segment((1 - _NO_GAIN) * gaps - distances, bags.offsets)
    return _hull(bags.rows[chosen])


def _hull(rows: Array) -> Box:
    return Box(rows.min(axis=0), rows.max(axis=0))


def _lengthening(box: Box, rows: Array) -> Array:
    """Return by how much the sum of the sides would grow to hold each row."""
    return np.maximum(box.outside(rows), 0).sum(axis=1)


def _backfit(bags: Bags, chosen: Indices) -> Indices:
    """Swap chosen instances for others of their bags, for as long as that shortens the sides."""
    while True:
        points = bags.rows[chosen]
        ordered = np.sort(points, axis=0)
        # Only an instance on a face can shorten anything by leaving.
        faces = np.union1d(points.argmin(axis=0), points.argmax(axis=0))
        lower = np.where(points[faces] == ordered[0], ordered[1], ordered[0])
        upper = np.where(points[faces] == ordered[-1], ordered[-2], ordered[-1])
        owner = bags.owners[chosen[faces]]
        sizes = bags.sizes[owner]
        rivals, face = ranges(bags.offsets[owner], sizes), np.repeat(np.arange(len(faces)), sizes)
        gains = _lengthening(Box(lower, upper), points[faces])[face]
        gains -= _lengthening(Box(lower[face], upper[face]), bags.rows[rivals])
        if gains.max() <= _NO_GAIN:
            return chosen
        chosen[faces[face[gains.argmax()]]] = rivals[gains.argmax()]


def _quantile(centres: Array, widths: Array, share: float) -> Array:
    """Return, for each column, the point with this share of the Gaussians' mixture below it."""
    low, high = (end + ndtri(share) * widths for end in _hull(centres))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        below = ndtr((middle - centres) / widths).mean(axis=0) < share
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low


@dataclass(frozen=True, eq=False)
class Concept:
    """The distance q(x) = Σ_k scales_k² (x_k − point_k)². An instance is positive with exp(−q).

    Attributes
    ----------
    point, scales : ndarray of shape (n_features,)
    """

    point: Array
    scales: Array

    def distances(self, rows: Matrix) -> Array:
        """Return each row's q."""
        squares = self.scales**2
        if sparse.issparse(rows):
            shift = rows.power(2) @ squares - 2 * (rows @ (squares * self.point))
            return np.maximum(shift + squares @ self.point**2, _NEAREST)
        return np.maximum(np.square(rows - self.point) @ squares, _NEAREST)

    def log_odds(self, rows: Matrix) -> Array:
        """Return each row's log-odds of being positive."""
        distances = self.distances(rows)
        return -distances - np.log(-np.expm1(-distances))


@dataclass(frozen=True, eq=False)
class DiverseDensity:
    """Minus the log-likelihood, Σ₊ ω q − Σ₋ ω log(1 − exp(−q)), at each bag's nearest instance."""

    bags: Bags
    y: Array
    weights: Array

    def objective(self, concept: Concept) -> float:
        """Return the objective."""
        return self._loss(concept.distances(self.bags.rows[self.nearest(concept)]))[0]

    def nearest(self, concept: Concept) -> Indices:
        """Return the row of each bag's nearest instance."""
        return argmax_by_segment(-concept.distances(self.bags.rows), self.bags.offsets)

    def held(self, flat: Array, rows: Matrix, squares: Matrix) -> tuple[float, Array]:
        """Return the objective and its gradient, with one of `rows` held for each bag.

        `flat` is the point and then the scales, and `squares` the squares of the rows' entries.
        """
        point, scales = flat.reshape(2, -1)
        metric = scales * scales
        pulled = metric * point
        distances = squares @ metric - 2 * (rows @ pulled) + pulled @ point
        value, slopes = self._loss(np.maximum(distances, _NEAREST))
        moment = slopes @ rows
        offset = slopes.sum() * point - moment
        spread = slopes @ squares + point * (offset - moment)
        return value, 2 * np.concatenate([metric * offset, scales * spread])

    def _loss(self, distances: Array) -> tuple[float, Array]:
        misses, positive = -np.expm1(-distances), self.y > 0
        value = self.weights @ np.where(positive, distances, -np.log(misses))
        return float(value), self.weights * np.where(positive, 1.0, 1 - 1 / misses)
