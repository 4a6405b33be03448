"""Warm-started paths over λ, for every fold and variant of a search in step."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from mil_socp.models.poolings import SoftMax
from mil_socp.support.types import Array
from mil_socp.tuning.batch import EMILBatch, Variant
from mil_socp.tuning.representation import LARGE, PRECISION, bag_means

# The L-BFGS steps at each λ, by whether the features are `LARGE`.
_STEPS = {False: 10, True: 7}
_MEAN = (Variant("mean"),)
# Enough to leave w = 0, which is stationary where the classes differ in spread alone.
_NUDGE = 1e-4
# This many of the widest lines are tried.
_LINES = 4
# Added to each variance, so that no line runs where the features hardly vary.
_VARIANCE_FLOOR = 1e-5


class Path:
    """The points of a batch, carried from one λ to the next.

    Mean pooling needs the bags' means alone, and its fit at the first λ starts the other variants.
    """

    def __init__(self, batch: EMILBatch) -> None:
        self._batch = batch
        self._on_means = EMILBatch([bag_means(batch.runs)], batch.y, batch.weights)
        self._mean = np.zeros((1, len(batch.weights), len(batch.means) + 1), PRECISION)
        self._points: dict[Variant, Array] = {}

    def advance(self, ridge: float, variants: Sequence[Variant]) -> tuple[Array, Array]:
        """Descend at this `ridge`.

        Return w and then b, and the bags' scores. Both begin with the axes (n_variants, n_folds).
        """
        self._mean = self._on_means.descend(self._mean, _MEAN, ridge, _STEPS[False])
        (mean,) = self._on_means.ends(self._mean, _MEAN)
        ends: dict[Variant, tuple[Array, Array]] = {}
        if pooled := [variant for variant in variants if not variant.is_mean]:
            starts = np.array([self._start(variant, mean[0]) for variant in pooled])
            is_large = sum(run.rows.size for run in self._batch.runs) >= LARGE
            points = self._batch.descend(starts, pooled, ridge, _STEPS[is_large])
            self._points = dict(zip(pooled, points, strict=True))
            ends = dict(zip(pooled, self._batch.ends(points, pooled), strict=True))
        planes, scores = zip(*(ends.get(variant, mean) for variant in variants), strict=True)
        return np.array(planes), np.array(scores)

    def _start(self, variant: Variant, plane: Array) -> Array:
        if variant.start == "widest":
            # At a large λ it falls back to the means, from which no smaller λ would return.
            return self._widest[variant.sign]
        if variant in self._points:
            return self._points[variant]
        start, means = plane.copy(), self._batch.means
        start[:, -1] += plane[:, :-1] @ means
        start[:, :-1] += variant.sign * _NUDGE * np.random.default_rng(0).normal(size=len(means))
        return start

    @cached_property
    def _widest(self) -> dict[float, Array]:
        """For each sign, each fold's line along which that side's bags are wider than the other's.

        Rare witnesses widen a bag far more than they move its mean. Of the few widest lines, this
        is the one whose soft maximum best follows the fold's labels.
        """
        batch, found = self._batch, {}
        floor = _VARIANCE_FLOOR * np.eye(len(batch.means))
        pairs = ((high - low, (high + low) / 2 + floor) for high, low in _scatters(batch))
        vectors = np.array([linalg.eigh(*pair)[1] for pair in pairs], PRECISION).transpose(2, 0, 1)
        for sign, lines in ((1.0, vectors[-_LINES:]), (-1.0, vectors[:_LINES])):
            points = np.pad(np.concatenate([lines, -lines]), [(0, 0), (0, 0), (0, 1)])
            scores = batch.scores(points, [Variant(SoftMax(0.5), sign=sign)] * len(points))
            points[..., -1] = -(scores * batch.weights).sum(axis=2)
            scores += points[..., -1:]
            spreads = np.sqrt((scores**2 * batch.weights).sum(axis=2))
            correlations = np.nan_to_num((scores * batch.y * batch.weights).sum(axis=2) / spreads)
            found[sign] = points[correlations.argmax(axis=0), np.arange(len(batch.weights))]
        return found


def _scatters(batch: EMILBatch) -> Array:
    """Return each fold's mean covariance of the positive bags, and of the negative ones."""
    sides = np.stack([batch.weights * (batch.y > 0), batch.weights * (batch.y < 0)], axis=1)
    sides /= np.maximum(sides.sum(axis=2, keepdims=True), 1e-30)
    width = len(batch.means)
    total = np.zeros((*sides.shape[:2], width, width), PRECISION)
    for number, bag in enumerate(bag for run in batch.runs for bag in run):
        deviations, side = bag - bag.mean(axis=0), int(batch.y[number] < 0)
        shares = sides[:, side, number, None, None] / len(bag)
        total[:, side] += shares * (deviations.T @ deviations)
    return total
