"""From held-out scores to log-odds, by Platt's sigmoid."""

import numpy as np
from scipy.special import expit, logit

from mil_socp.exceptions import FitWarning, warn_caller
from mil_socp.support.types import Array
from mil_socp.tuning.folds import Folds

# Scores that differ by less than this share of the margin differ by the solver's tolerance alone.
_LEVEL_SCORES = 1e-5
_NEWTON_STEPS = 12


def calibrate(folds: Folds, held_out: Array, scores: Array) -> Array:
    """Return each problem's slope and offset, of shape (2, n_problems), from score to log-odds.

    `scores` are those of the fit on all the data. Class weights play no part, since a probability
    is of the data as they come.
    """
    varies = np.ptp(scores, axis=0) > _LEVEL_SCORES
    lines = fit_sigmoids(folds, varies * held_out, folds.targets.sample_weights)
    if not lines[0].any():
        text = (
            "The held-out scores do not rise with the class, so `probability=True` gives each "
            "class its share of the training data, whatever X is. Tune the model first."
        )
        warn_caller(text, FitWarning)
    return lines


def fit_sigmoids(folds: Folds, held_out: Array, weights: Array) -> Array:
    """Fit a slope and an offset to each column of `held_out`, (..., len(folds.held), n_problems).

    The answer has shape (2, ..., n_problems). Scores that fall with the class, or are level within
    every fold, get a slope of zero and the log-odds of the class's share.
    """
    positive, weights = folds.targets.values.T[folds.held] > 0, weights[folds.held]
    above, below = weights @ positive, weights @ ~positive
    # Platt's targets keep the slope finite where the classes are separated.
    wanted = np.where(positive, (above + 1) / (above + 2), 1 / (below + 2))
    centre, spread = held_out.mean(axis=-2), np.maximum(held_out.std(axis=-2), 1e-100)
    z = (held_out - centre[..., None, :]) / spread[..., None, :]
    slope, offset = np.zeros((2, *centre.shape))
    for _ in range(_NEWTON_STEPS):
        chances = expit(slope[..., None, :] * z + offset[..., None, :])
        errors, bends = chances - wanted, chances * (1 - chances) + 1e-12
        middle = weights @ (bends * z) / (weights @ bends)
        deviations = z - middle[..., None, :]
        step = weights @ (errors * deviations) / (weights @ (bends * deviations**2) + 1e-12)
        slope, offset = slope - step, offset + step * middle - weights @ errors / (weights @ bends)
    # Each fold has its own intercept, so only differences within a fold tell of w.
    parts = [part for part in folds.by_split(held_out) if part.shape[-2] > 1] or [held_out]
    varies = np.max([np.ptp(part, axis=-2) for part in parts], axis=0) > _LEVEL_SCORES
    rises, slope = varies & (slope > 0), slope / spread
    share = logit(np.clip(above / (above + below), 1e-12, 1 - 1e-12))
    return np.array([np.where(rises, slope, 0), np.where(rises, offset - slope * centre, share)])
