"""Paths over λ for many eMIL objectives on the same bags. One matrix product serves them all."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of
from mil_socp.models.losses import Entrywise, Logistic
from mil_socp.models.poolings import Pooling, PoolingLike, SoftMax, as_pooling
from mil_socp.support.types import Array
from mil_socp.tuning.representation import LARGE, PRECISION, bag_means, column_moments

# `map`, or that of a pool of threads.
Mapper = Callable[..., Iterator]
# L-BFGS takes so many steps at each λ.
_STEPS, _STEPS_WHEN_LARGE = 10, 7
_MEMORY, _SUFFICIENT_FALL, _SHRINK = 5, 1e-4, 0.3
# Enough to leave w = 0, which is stationary where the classes differ in spread alone.
_NUDGE = 1e-4
# So many widest lines are tried. The floor keeps them from where the features hardly vary.
_LINES, _VARIANCE_FLOOR = 4, 1e-5
# The loss's curvature along a column, for each unit of that column's variance.
_CURVATURE = 0.15


@dataclass(frozen=True, eq=False)
class Variant:
    """One way to score a bag, and to start its fit.

    With a `sign` of −1 the score is −pool(−z), so the witnesses are in the negative bags. `start`
    is "means", for the fit to the bags' means, or "widest", for the line of greatest spread.
    """

    pooling: PoolingLike
    kappa: float = 1.0
    sign: float = 1.0
    start: str = "means"

    @cached_property
    def pool(self) -> Pooling:
        """The pooling as a function."""
        return as_pooling(self.pooling, self.kappa)

    @property
    def is_mean(self) -> bool:
        """Whether it needs the bags' means alone, and is the same in both directions."""
        return self.pool.kind == "mean"


class EMILBatch:
    """The logistic eMIL objective for each variant and fold, divided by its total weight.

    Points have shape (n_variants, n_folds, n_features + 1). Each ends with the score of the mean
    instance, which unlike b is nearly independent of w.

    Parameters
    ----------
    runs : list of Bags
        The bags in turn, in `PRECISION`.
    y : ndarray of shape (n_bags,)
        ±1.
    weights : ndarray of shape (n_folds, n_bags)
        A bag of weight zero has no effect on that objective, which is how a fold leaves it out.
    mapper : callable
        Takes the runs in turn, or in threads.
    """

    def __init__(self, runs: list[Bags], y: Array, weights: Array, mapper: Mapper = map) -> None:
        self.runs, self._firsts, self._map = runs, offsets_of(list(map(len, runs))), mapper
        self.means, self._variances = (each.astype(PRECISION) for each in column_moments(runs))
        self.y = y.astype(PRECISION)
        self.weights = (weights / weights.sum(axis=1, keepdims=True)).astype(PRECISION)

    def intercepts(self, points: Array) -> Array:
        """Return b for each point."""
        return points[..., -1] - points[..., :-1] @ self.means

    def scores(self, points: Array, variants: Sequence[Variant]) -> Array:
        """Return f_i of shape (n_variants, n_folds, n_bags), for bags of no weight too."""
        w = points[..., :-1].reshape(-1, points.shape[-1] - 1)
        runs = self._map(lambda run: _pool(variants, w, run)[0], self.runs)
        values = np.hstack(list(runs)).reshape(*points.shape[:2], -1)
        return values + self.intercepts(points)[..., None]

    def ends(self, points: Array, variants: Sequence[Variant]) -> list[tuple[Array, Array]]:
        """Return each variant's w with b after it, and its scores."""
        planes = np.concatenate([points[..., :-1], self.intercepts(points)[..., None]], axis=-1)
        return list(zip(planes, self.scores(points, variants), strict=True))

    def smoothed(
        self, points: Array, variants: Sequence[Variant], ridge: float
    ) -> tuple[Array, Array]:
        """Return each point's value and gradient. `ridge` is λ over the total weight."""
        flat = points.reshape(-1, points.shape[-1])
        w, b = flat[:, :-1], self.intercepts(flat)[:, None]
        weights = np.tile(self.weights, (len(variants), 1))

        def loss_of(run: Bags, first: int) -> tuple[Array, Array, Array]:
            """Read a run for its scores and its gradient while it is in the cache."""
            own, (pooled, shares) = slice(first, first + len(run)), _pool(variants, w, run)
            datafit = Entrywise(Logistic(), self.y[own], weights[:, own])
            value, slopes = datafit.smoothed(pooled + b, 0.0)
            shares *= slopes.repeat(run.sizes, axis=1)
            return value, shares @ run.rows, slopes

        values, gradients = 0.5 * ridge * _dots(w, w)[:, 0], ridge * flat
        gradients[:, -1] = 0
        for value, by_w, by_score in self._map(loss_of, self.runs, self._firsts):
            values += value
            gradients[:, :-1] += by_w
            gradients[:, -1] += by_score.sum(axis=1)
        gradients[:, :-1] -= np.outer(gradients[:, -1], self.means)
        return values.reshape(*points.shape[:2], 1), gradients.reshape(points.shape)

    def descend(
        self, points: Array, variants: Sequence[Variant], ridge: float, steps: int
    ) -> Array:
        """Run an independent L-BFGS from each of the `points`, with one evaluation a step.

        A point whose trial does not fall stays where it is, and tries a shorter one next time, so
        that none waits for another's line search.
        """
        units = 1 / np.append(ridge + _CURVATURE * self._variances, _CURVATURE).astype(PRECISION)
        objective = partial(self.smoothed, variants=variants, ridge=float(ridge))
        values, gradients = objective(points)
        pairs: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
        lengths, scales = np.ones_like(values), np.ones_like(values)
        for _ in range(steps):
            # The two-loop recursion.
            moves, shares = gradients * -lengths, []
            for earlier, changes, inverses in reversed(pairs):
                shares.append(inverses * _dots(earlier, moves))
                moves -= shares[-1] * changes
            moves *= units * scales
            for earlier, changes, inverses in pairs:
                moves += (shares.pop() - inverses * _dots(changes, moves)) * earlier
            trial_values, trial_gradients = objective(points + moves)
            accepted = trial_values < values + _SUFFICIENT_FALL * _dots(gradients, moves)
            changes = trial_gradients - gradients
            # A refused trial still tells the curvature along its move.
            curvatures, sizes = _dots(moves, changes), _dots(changes, units * changes)
            convex = (curvatures > 1e-20) & (sizes > 1e-20)
            pairs.append((moves, changes, convex / np.where(convex, curvatures, 1)))
            scales = np.where(convex, curvatures / np.where(convex, sizes, 1), scales)
            lengths = np.where(accepted, 1, lengths * _SHRINK)
            values = np.where(accepted, trial_values, values)
            points = points + moves * accepted
            gradients = np.where(accepted, trial_gradients, gradients)
        return points


class Path:
    """The points of a batch, carried from one λ to the next.

    Mean pooling needs the bags' means alone, and its fit at the first λ starts the other variants.
    """

    def __init__(self, batch: EMILBatch) -> None:
        numbers = sum(run.rows.size for run in batch.runs)
        self._batch, self._steps = batch, _STEPS if numbers < LARGE else _STEPS_WHEN_LARGE
        self._on_means = EMILBatch([bag_means(batch.runs)], batch.y, batch.weights)
        self._mean = np.zeros((1, len(batch.weights), len(batch.means) + 1), PRECISION)
        self._points: dict[Variant, Array] = {}

    def advance(self, ridge: float, variants: Sequence[Variant]) -> tuple[Array, Array]:
        """Descend at this `ridge`.

        Return w and then b, and the bags' scores. Both begin with the axes (n_variants, n_folds).
        """
        means = [Variant("mean")]
        self._mean = self._on_means.descend(self._mean, means, ridge, _STEPS)
        (mean,) = self._on_means.ends(self._mean, means)
        ends: dict[Variant, tuple[Array, Array]] = {}
        if pooled := [variant for variant in variants if not variant.is_mean]:
            starts = np.array([self._start(variant, mean[0]) for variant in pooled])
            points = self._batch.descend(starts, pooled, ridge, self._steps)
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


def _pool(variants: Sequence[Variant], w: Array, run: Bags) -> tuple[Array, Array]:
    """Pool all the folds' scores in one call, as if they were further bags."""
    images = np.ascontiguousarray(w.astype(run.rows.dtype) @ run.rows.T)
    blocks, values = images.reshape(len(variants), -1), []
    offsets = offsets_of(np.tile(run.sizes, len(images) // len(variants)))
    for variant, z in zip(variants, blocks, strict=True):
        pooled, z[:] = variant.pool(z if variant.sign > 0 else -z, offsets)
        values.append(variant.sign * pooled)
    return np.array(values, images.dtype).reshape(len(images), -1), images


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("...j,...j->...", left, right)[..., None]
