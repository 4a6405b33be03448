"""Warm-started paths over λ, for every fold and κ of a search in step."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mil_socp.support.types import Array
from mil_socp.tuning.batch import PRECISION, EMILBatch

_MEMORY = 5
_SUFFICIENT_FALL = 1e-4
_SHRINK = 0.3
# The loss's curvature along a column, for each unit of that column's variance.
_CURVATURE = 0.3
# Enough to leave w = 0, which is stationary where the classes differ in spread alone.
_NUDGE = 1e-4


def follow_path(batch: EMILBatch, kappas: Array, ridges: Array, steps: int) -> Iterator[Array]:
    """Yield a batch of points for each of the falling `ridges`, each started from the last.

    The first starts from the SVM on the centres (Eq. 18). Each takes `steps` evaluations.
    """
    kappas = kappas.astype(PRECISION)
    points: Array = np.zeros((len(batch.means) + 1, len(kappas)), dtype=PRECISION)

    def descend(start: Array, reach: Array, ridge: float, count: int) -> Array:
        units = 1 / np.append(ridge + _CURVATURE * batch.variances, _CURVATURE)
        objective = partial(batch.smoothed, kappas=reach, ridge=float(ridge))
        return descend_together(objective, start, units[:, None].astype(PRECISION), count)

    points = descend(points, 0 * kappas, ridges[0], steps // 4)
    points[:-1] += _NUDGE * np.random.default_rng(0).normal(size=(len(batch.means), 1))
    for ridge in ridges:
        points = descend(points, kappas, ridge, steps)
        yield points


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
