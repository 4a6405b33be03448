"""Warm-started paths over λ, for every fold and pooling of a search in step."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from mil_socp.models.losses import Entrywise
from mil_socp.models.poolings import SoftMax, Spread
from mil_socp.models.scores import Pooling
from mil_socp.support.types import Array
from mil_socp.tuning.batch import PRECISION, EMILBatch
from mil_socp.tuning.defaults import LARGE_BAG

_MEMORY = 5
_SUFFICIENT_FALL = 1e-4
_SHRINK = 0.3
# The loss's curvature along a column, for each unit of that column's variance.
_CURVATURE = 0.3
# Enough to leave w = 0, which is stationary where the classes differ in spread alone.
_NUDGE = 1e-4
# With a large κ every instance contributes to the gradient, which points to rare witnesses.
_GUIDE = Spread(3.0)
# Wider features cost too much to decompose.
_MOST_FEATURES = 2048
# The lines that are tried, and the spread of the instances' scores along them, in margins.
_LINES, _LENGTHS = 4, (0.25, 0.5, 1.0)
# Stands for λ, so that no line runs where the features hardly vary.
_FLOOR = 1e-5


class Ends(NamedTuple):
    """w and then b, and the bags' scores. Both begin with the axes (n_poolings, n_folds)."""

    planes: Array
    scores: Array


class Path:
    """The points of a batch under several poolings, carried from one λ to the next.

    The ellipsoids start from the SVM on the centres (Eq. 18). Any other pooling could lock on to
    the wrong instances, so it goes on from a wide ellipsoid's last end wherever that is lower. On
    large bags it starts each λ from the line along which the positive ones are widest, and the
    ellipsoids do so where that is lower.
    """

    def __init__(self, batch: EMILBatch, poolings: Sequence[Pooling]) -> None:
        self._batch, self._poolings = batch, [*poolings, _GUIDE]
        self._guide = [getattr(one, "kappa", None) for one in self._poolings].index(_GUIDE.kappa)
        self._points: dict[int, Array] = {}
        self._offers = wide_points(batch, self._poolings)

    def advance(self, ridge: float, live: Sequence[int], steps: int) -> Ends:
        """Take `steps` evaluations at this `ridge`, for the poolings at the `live` positions."""
        batch, points, poolings = self._batch, self._points, self._poolings
        guided = [k for k in live if not (self._offers or isinstance(poolings[k], Spread))]
        moving = sorted({*live, *([self._guide] if guided else [])})
        if not points:
            start = np.zeros((len(batch.means) + 1, batch.n_folds), dtype=PRECISION)
            start = self._descend(start, [Spread(0.0)], ridge, steps // 4)
            start[:-1] += _NUDGE * np.random.default_rng(0).normal(size=(len(batch.means), 1))
            points.update(dict.fromkeys(moving, start))
            self._move([k for k in moving if k not in guided], ridge, steps)
            self._mirror([k for k in moving if isinstance(poolings[k], Spread)], ridge)
            moving = guided
        for k in guided:
            starts = (points[k], points[self._guide])
            own, guide = batch.smoothed(np.hstack(starts), [poolings[k]] * 2, ridge)[0].reshape(
                2, -1
            )
            points[k] = np.where(own <= guide, *starts)
        self._move(moving, ridge, steps)
        ends = np.hstack([points[k] for k in live])
        planes = np.vstack([ends[:-1], batch.intercepts(ends)]).T
        scores = batch.scores(ends, [poolings[k] for k in live])
        return Ends(*(each.reshape(len(live), batch.n_folds, -1) for each in (planes, scores)))

    def starts_afresh(self, k: int) -> bool:
        """Tell whether a pooling's ends at one λ say nothing of those at the next."""
        return bool(self._offers) and not isinstance(self._poolings[k], Spread)

    def _mirror(self, which: Sequence[int], ridge: float) -> None:
        """Take −w where that is lower. It has the same spread, so a descent may end at either."""
        if which:
            ends = np.hstack([self._points[k] for k in which])
            sides = ends, np.vstack([-ends[:-1], ends[-1:]])
            poolings = [self._poolings[k] for k in which]
            own, mirrored = (self._batch.smoothed(side, poolings, ridge)[0] for side in sides)
            ends = np.where(own <= mirrored, *sides)
            self._points.update(zip(which, np.hsplit(ends, len(which)), strict=True))

    def _move(self, which: Sequence[int], ridge: float, steps: int) -> None:
        if which:
            starts = np.hstack([self._points[k] for k in which])
            poolings = [self._poolings[k] for k in which]
            if self._offers:
                # A fit to the bags' means may be lower on the training bags, and is of no use.
                afresh = [self.starts_afresh(k) for k in which]
                lowest = self._batch.smoothed(starts, poolings, ridge)[0]
                lowest[np.repeat(afresh, self._batch.n_folds)] = np.inf
            for offers, losses in self._offers:
                offer = np.hstack([offers[k] for k in which])
                values = losses[list(which)].ravel() + 0.5 * ridge * _dots(offer[:-1], offer[:-1])
                starts, lowest = (
                    np.where(values < lowest, offer, starts),
                    np.minimum(values, lowest),
                )
            ends = self._descend(starts, poolings, ridge, steps)
            self._points.update(zip(which, np.hsplit(ends, len(which)), strict=True))

    def _descend(self, starts: Array, poolings: list[Pooling], ridge: float, steps: int) -> Array:
        units = 1 / np.append(ridge + _CURVATURE * self._batch.variances, _CURVATURE)
        objective = partial(self._batch.smoothed, poolings=poolings, ridge=float(ridge))
        return descend_together(objective, starts, units[:, None].astype(PRECISION), steps)


def wide_points(batch: EMILBatch, poolings: Sequence[Pooling]) -> list[tuple[list[Array], Array]]:
    """Offer points on each fold's widest line, found from its own training bags alone.

    An offer holds each pooling's points, and their losses of shape (n_poolings, n_folds).
    """
    size = sum(part.offsets[-1] for part in batch.parts) / len(batch.y)
    is_sparse = sparse.issparse(batch.parts[0].instances)
    if is_sparse or size < LARGE_BAG or len(batch.means) > _MOST_FEATURES:
        return []
    lines, offers = _best_lines(batch), []
    weights = np.tile(batch.weights, (len(poolings), 1))
    for length in _LENGTHS:
        points = np.tile(length * lines, len(poolings))
        rows = zip(weights, batch.scores(points, poolings), strict=True)
        points[-1] += [Entrywise(batch.loss, batch.y, own).best_bias(row) for own, row in rows]
        losses = batch.smoothed(points, poolings, 0.0)[0].reshape(len(poolings), -1)
        offers.append((np.hsplit(points, len(poolings)), losses))
    return offers


def _best_lines(batch: EMILBatch) -> Array:
    """Of each fold's few widest lines, keep the one whose soft maximum best follows the labels."""
    floor = _FLOOR * np.eye(len(batch.means))
    found = [linalg.eigh(high - low, (high + low) / 2 + floor)[1] for high, low in _scatters(batch)]
    lines = np.stack(found, axis=-1)[:, -_LINES:]
    lines = np.concatenate([lines, -lines], axis=1).astype(PRECISION)
    points = np.vstack([lines.reshape(len(lines), -1), np.zeros(lines[0].size, PRECISION)])
    scores = batch.scores(points, [SoftMax(0.5)] * lines.shape[1]).reshape(*lines.shape[1:], -1)
    scores -= (scores * batch.weights).sum(axis=2, keepdims=True)
    spreads = np.sqrt((scores**2 * batch.weights).sum(axis=2))
    best = np.nan_to_num((scores * batch.y * batch.weights).sum(axis=2) / spreads).argmax(axis=0)
    return points[:, best * batch.n_folds + np.arange(batch.n_folds)]


def _scatters(batch: EMILBatch) -> Array:
    """Return each fold's mean covariance of the positive bags, and of the negative ones."""
    sides = np.stack([batch.weights * (batch.y > 0), batch.weights * (batch.y < 0)], axis=1)
    sides /= np.maximum(sides.sum(axis=2, keepdims=True), 1e-300)
    total = np.zeros((*sides.shape[:2], len(batch.means), len(batch.means)), PRECISION)
    for number, bag in enumerate(bag for part in batch.parts for bag in part):
        deviations, side = bag - bag.mean(axis=0), int(batch.y[number] < 0)
        shares = (sides[:, side, number] / len(bag)).astype(PRECISION)
        total[:, side] += shares[:, None, None] * (deviations.T @ deviations)
    return total.astype(float)


def descend_together(
    objective: Callable[[Array], tuple[Array, Array]], points: Array, units: Array, steps: int
) -> Array:
    """Run an independent L-BFGS in each column of `points`, with one evaluation a step.

    A column whose trial does not fall stays where it is, and tries a shorter one next time, so
    that no column waits for another's line search. `units` estimates the inverse curvatures.
    """
    values, gradients = objective(points)
    pairs: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
    lengths, scales = np.ones_like(values), np.ones_like(values)
    for _ in range(steps):
        moves = _inverse_hessian_times(gradients * -lengths, pairs, units, scales)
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
        trial_gradients[:, ~accepted] = gradients[:, ~accepted]
        gradients = trial_gradients
    return points


def _inverse_hessian_times(
    vectors: Array, pairs: Sequence[tuple[Array, Array, Array]], units: Array, scales: Array
) -> Array:
    """Apply the two-loop recursion, in place."""
    shares = []
    for moves, changes, inverses in reversed(pairs):
        shares.append(inverses * _dots(moves, vectors))
        vectors -= shares[-1] * changes
    vectors *= units
    vectors *= scales
    for (moves, changes, inverses), share in zip(pairs, reversed(shares), strict=True):
        vectors += (share - inverses * _dots(changes, vectors)) * moves
    return vectors


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
