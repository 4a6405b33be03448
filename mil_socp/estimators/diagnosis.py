"""The check that follows every fit, for a model that is finished but of no use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mil_socp.data.targets import Targets
from mil_socp.exceptions import FitWarning, warn_caller
from mil_socp.models.losses import Loss
from mil_socp.support.types import Array
from mil_socp.tuning.folds import Folds

# Scores that differ by less than this, or this share of a numeric target's range, are level.
_LEVEL, _LEVEL_OF_NUMBERS = 2e-5, 1e-2
# A class with less than this share of an even weight is rare.
_RARE = 0.7
# A setting is blamed where it regularises this many times more than the middle of its grid.
_BLAMED_PAST = 4
# Predictions are shrunk if they would have to be stretched by this factor to match y.
_SHRUNK = 1.5
_UNITS = "the units of y"


class FitDiagnostics(NamedTuple):
    """What the check after a fit, and the calibration, need of it.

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


def warn_if_degenerate(fit: FitDiagnostics, problems: Sequence[Any], far_value: str) -> None:
    """Warn of w = 0, of one class for all the training data, or of a shrunken fit, with causes.

    A `far_value` is reason enough, unless the fit has every training label right in spite of it.
    """
    targets, classes, counted = fit.targets, fit.targets.classes, fit.targets.weights > 0
    scores, values = fit.scores[counted], targets.values[:, counted]
    is_numeric = classes is None and targets.events is None
    least = _LEVEL_OF_NUMBERS * np.ptp(values, axis=1) if is_numeric else _LEVEL
    centred = scores - scores.mean(axis=0)
    is_shrunk = is_numeric and ((values.T - _SHRUNK * centred) * centred).sum(axis=0).max() > 0
    if (level := np.ptp(scores, axis=0) <= least).any():
        which = f" for {np.array(problems)[level].tolist()}" if len(problems) > 1 else ""
        symptom = f"The fit ended at w = 0{which}, or next to it: its scores barely differ."
    elif classes is not None and len(given := set(classes[targets.decode(scores)].tolist())) == 1:
        symptom = f"The fit gives one class, {given.pop()!r}, to all the training data."
    elif far_value and (classes is None or (scores * values.T <= 0).any()):
        symptom = "The fit may be spoilt."
    elif is_shrunk and any(_UNITS in cause for cause in fit.causes()):
        symptom = "The predictions vary far too little."
    else:
        return
    causes = [far_value] if far_value else [*_rare_class(targets), *fit.causes()]
    otherwise = "The columns may say little about y to this model: check them, or try a kernel."
    warn_caller(" ".join([symptom, *(causes or [otherwise])]), FitWarning)


def _rare_class(targets: Targets) -> Iterator[str]:
    if targets.classes is not None:
        shares = np.bincount(targets.codes, targets.weights) / targets.weights.sum()
        if shares.min() * len(shares) < _RARE:
            yield (
                f"The class {targets.classes.tolist()[shares.argmin()]!r} has only "
                f"{shares.min():.0%} of the weight: pass `class_weight='balanced'`."
            )


def likely_causes(
    fit: Mapping[str, Any], loss: Loss, targets: Targets, name: str, usual: float
) -> list[str]:
    """Blame a fit's settings. `name` is "lam" or "C", and `usual` the middle of its grid."""
    for result in (result for result in fit["result_"] if not result.converged):
        return [f"The likely cause is that the run ended with status {result.status!r}."]
    if loss.kind == "epsilon" and -loss.level >= (spread := targets.values.std(axis=1).min()):
        return [f"y has a standard deviation of only {spread:.3g}: lower `epsilon`, in its units."]
    owns = [own for own in ("constraints", "penalty", "bounds") if fit.get(own)]
    owns += ["l1"] if np.any(fit.get("l1")) else []
    causes, given = [f"Your `{own}` may allow no better model." for own in owns], np.max(fit[name])
    is_strong = (given / usual if name == "lam" else usual / given) > _BLAMED_PAST
    if is_strong and name not in fit.get("best_params_", {}):
        # A loss of bounded slope grows with y, and the penalty with its square.
        scale = _UNITS if loss.regression and np.isfinite(loss.steepest) else "data of this scale"
        causes.append(
            f"At {given:.3g}, `{name}` regularises strongly for {scale}: try `{name}={usual:.1g}` "
            f"or `{name}='auto'`, or standardise the data."
        )
    return causes
