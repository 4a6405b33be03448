"""The hinge loss of a shard."""

from mil_socp.models.hyperplane import Slope
from mil_socp.models.losses import Entrywise, Hinge
from mil_socp.models.scores import Score
from mil_socp.support.types import Array


def smoothed_loss(
    score: Score, y: Array, weights: Array, w: Array, b: float, delta: float
) -> Slope:
    """Return `Score.smoothed` under the hinge."""
    return score.smoothed(Entrywise(Hinge(), y, weights), w, b, delta)
