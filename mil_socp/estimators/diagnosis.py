"""The check that follows every fit, for a model that is finished but of no use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mil_socp.data.targets import Targets
from mil_socp.exceptions import FitWarning
from mil_socp.support.types import Array
from mil_socp.support.warning import warn_caller
from mil_socp.tuning.folds import Folds

# Scores that differ by less than this share of the margin, or of the target's range, are level.
_LEVEL, _LEVEL_OF_NUMBERS = 1e-5, 1e-2
# A class with less than this share of an even weight is rare.
_RARE = 0.7


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a fit knows of itself.

    Attributes
    ----------
    targets : Targets
    scores : ndarray of shape (n, n_problems)
        On the training data.
    causes : callable
        Lists the settings that may have kept the model from learning, as sentences.
    folds : Folds or None
    held_out : ndarray of shape (len(folds.held), n_problems) or None
    """

    targets: Targets
    scores: Array
    causes: Callable[[], list[str]] = list
    folds: Folds | None = None
    held_out: Array | None = None


def warn_if_degenerate(evidence: Evidence, problems: Sequence[Any], far_value: str) -> None:
    """Warn of w = 0, or of one class for all the training data, with the likely causes.

    A `far_value` is reason enough, unless the fit has every training label right in spite of it.
    """
    targets = evidence.targets
    counted = targets.weights > 0
    scores, values = evidence.scores[counted], targets.values[:, counted]
    share = _LEVEL_OF_NUMBERS if targets.classes is None else _LEVEL
    level = np.flatnonzero(np.ptp(scores, axis=0) <= share * np.ptp(values, axis=1))
    if level.size:
        which = f" for {np.array(problems)[level].tolist()}" if len(problems) > 1 else ""
        symptom = f"The fit ended at w = 0{which}: all the training data have the same score."
        if targets.classes is None:
            symptom = (
                f"The fit ended at w = 0{which}, or next to it: its predictions span less than "
                f"{share:.0%} of the range of y."
            )
    elif targets.classes is not None and len(given := np.unique(targets.labels(scores))) == 1:
        symptom = f"The fit gives one class, {given.tolist()[0]!r}, to all the training data."
    else:
        if far_value and (targets.classes is None or (scores * values.T <= 0).any()):
            warn_caller(far_value, FitWarning)
        return
    causes = [far_value] if far_value else [*_rare_class(targets), *evidence.causes()]
    causes = causes or [
        "The columns may say nothing about y to this model: check them, or try another kernel."
    ]
    warn_caller(" ".join([symptom, *causes]), FitWarning)


def _rare_class(targets: Targets) -> list[str]:
    if targets.classes is None:
        return []
    shares = np.bincount(targets.codes, targets.weights) / targets.weights.sum()
    if shares.min() * len(shares) >= _RARE:
        return []
    return [
        f"The class {targets.classes.tolist()[shares.argmin()]!r} has only {shares.min():.0%} of "
        "the weight, so ignoring it costs little: pass `class_weight='balanced'`."
    ]
