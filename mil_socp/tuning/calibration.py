"""Probabilities, by scikit-learn's sigmoid calibration of held-out scores."""

import numpy as np
from scipy.special import logit

from mil_socp.exceptions import FitWarning, warn_caller
from mil_socp.support.types import Array
from mil_socp.tuning.folds import Folds
from mil_socp.tuning.scoring import ScoredClassifier


def calibrate(folds: Folds, held_out: Array) -> Array:
    """Return each problem's slope and offset, of shape (2, n_problems), from score to log-odds.

    Class weights play no part, since a probability is of the data as they come.
    """
    signs, weights = folds.targets.values[:, folds.held], folds.targets.sample_weights[folds.held]
    lines = np.array([_log_odds(s, y, weights) for s, y in zip(held_out.T, signs, strict=True)]).T
    if not lines[0].any():
        text = (
            "The held-out scores do not rise with the class, so `probability=True` gives each "
            "class its share of the training data, whatever X is. Tune the model first."
        )
        warn_caller(text, FitWarning)
    return lines


def _log_odds(scores: Array, signs: Array, weights: Array) -> tuple[float, float]:
    from sklearn.calibration import CalibratedClassifierCV

    centre, spread, rows = scores.mean(), scores.std(), np.arange(len(scores))
    if spread > 0:
        sigmoid = CalibratedClassifierCV(ScoredClassifier(), cv=[(rows, rows)], ensemble=True)
        sigmoid.fit((scores[:, None] - centre) / spread, signs, weights)
        at_zero, at_one = logit(sigmoid.predict_proba([[0.0], [1.0]])[:, 1])
        # A falling curve is noise, and would turn the model's ranking upside down.
        if (slope := (at_one - at_zero) / spread) > 0:
            return slope, at_zero - slope * centre
    return 0.0, logit(np.average(signs > 0, weights=weights))
