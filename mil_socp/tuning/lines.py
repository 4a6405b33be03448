"""Starts for large bags, whose rare witnesses a descent from the centres would never find."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from mil_socp.models.losses import Hinge, best_bias, terms_of
from mil_socp.models.poolings import SoftMax
from mil_socp.models.scores import Pooling
from mil_socp.support.types import Array
from mil_socp.tuning.batch import PRECISION, EMILBatch
from mil_socp.tuning.defaults import LARGE_BAG

# Wider features cost too much to decompose.
_MOST_FEATURES = 2048
# The lines that are tried, and the spread of the instances' scores along them, in margins.
_LINES, _LENGTHS = 4, (0.25, 0.5, 1.0)
# Stands for λ, so that no line runs where the features hardly vary.
_FLOOR = 1e-5


def wide_points(batch: EMILBatch, poolings: Sequence[Pooling]) -> list[tuple[list[Array], Array]]:
    """Offer points on each fold's widest line, found from its own training bags alone.

    An offer holds each pooling's points, and their losses of shape (n_poolings, n_folds).
    """
    size = sum(part.offsets[-1] for part in batch.parts) / len(batch.y)
    is_sparse = sparse.issparse(batch.parts[0].instances)
    if is_sparse or size < LARGE_BAG or len(batch.means) > _MOST_FEATURES:
        return []
    lines, terms, offers = _best_lines(batch), terms_of(Hinge(), batch.y), []
    weights = np.tile(batch.weights, (len(poolings), 1))
    for length in _LENGTHS:
        points = np.tile(length * lines, len(poolings))
        rows = zip(weights, batch.scores(points, poolings), strict=True)
        points[-1] += [best_bias(Hinge(), terms, *row) for row in rows]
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
