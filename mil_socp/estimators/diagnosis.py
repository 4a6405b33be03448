"""The check that follows every fit, for a model that is finished but of no use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mil_socp.data.targets import Targets
from mil_socp.exceptions import FitWarning, warn_caller
from mil_socp.models.losses import Loss
from mil_socp.support.types import Array, Matrix
from mil_socp.tuning.folds import Folds

# Scores that differ by less than this share of the margin, or of the target's range, are level.
_LEVEL, _LEVEL_OF_NUMBERS = 1e-5, 1e-2
# A class with less than this share of an even weight is rare.
_RARE = 0.7
# A setting is blamed where it regularises this many times more than the middle of its grid.
_BLAMED_PAST = 4
_SAMPLED_ROWS, _SAMPLED_ENTRIES = 64, 1000
# A value is far if it lies this many times the widest column's usual range outside all columns.
_FAR = 100
# It must also stand this many times the others' range apart, or it is only the end of a long tail.
_APART = 30


@dataclass(frozen=True, eq=False)
class FitDiagnostics:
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


def warn_if_degenerate(
    diagnostics: FitDiagnostics, problems: Sequence[Any], far_value: str
) -> None:
    """Warn of w = 0, or of one class for all the training data, with the likely causes.

    A `far_value` is reason enough, unless the fit has every training label right in spite of it.
    """
    targets = diagnostics.targets
    counted = targets.weights > 0
    scores, values = diagnostics.scores[counted], targets.values[:, counted]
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
    causes = [far_value] if far_value else [*_rare_class(targets), *diagnostics.causes()]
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


def likely_causes(
    fit: Mapping[str, Any], loss: Loss, targets: Targets, name: str, usual: float
) -> list[str]:
    """Blame a fit's settings. `name` is "lam" or "C", and `usual` the middle of its grid."""
    for result in (result for result in fit["result_"] if not result.converged):
        return [f"The likely cause is that the run ended with status {result.status!r}."]
    spread = targets.values.std(axis=1).min()
    if loss.regression and -loss.level >= spread:
        return [
            f"Errors below {-loss.level:.3g} cost nothing, and y has a standard deviation of "
            f"only {spread:.3g}: lower `epsilon`, which is in the units of y."
        ]
    if name in fit.get("best_params_", {}):
        return [f"No other `{name}` did better on held-out data: try another kernel or columns."]
    given, causes = np.max(fit[name]), []
    if (given / usual if name == "lam" else usual / given) > _BLAMED_PAST:
        causes.append(
            f"At {given:.3g}, `{name}` regularises strongly for data of this scale: try "
            f"`{name}={usual:.1g}` or `{name}='auto'`, or standardise the columns."
        )
    for own in ("constraints", "penalty"):
        if fit.get(own) is not None:
            causes.append(f"Your `{own}` may allow no better model.")
    return causes or [
        f"The columns' scale suits `{name}`, so they may say little to this model: try "
        f"`{name}='auto'`, or another kernel."
    ]


class FarValue(NamedTuple):
    """Where the value is."""

    row: int
    column: int
    value: float

    def describe(self, owner: str, names: Sequence[Any] | None) -> str:
        """Say so to the user, given the bag or sample that holds it."""
        column = self.column if names is None else names[self.column]
        return (
            f"{owner} has the value {self.value:g} in column {column!r}, far out of scale with the "
            "rest, and one such value can spoil a fit. Correct or clip it, or transform the column."
        )


def far_value(table: Matrix) -> FarValue | None:
    """Find a value that dwarfs the table, as a code for "missing" or a slip of units does.

    NaN and `BlockRows` are passed over.
    """
    if sparse.issparse(table):
        values, count = table.data[:, None], _SAMPLED_ENTRIES
    elif isinstance(table, np.ndarray) and table.ndim == 2:
        values, count = table, _SAMPLED_ROWS
    else:
        return None
    if not values.size:
        return None
    sample = np.sort(values[:: len(values) // count + 1], axis=0)
    # NaN sorts last. An eighth at each end is left out, in case the value is frequent.
    known, columns = (sample == sample).sum(axis=0), np.arange(sample.shape[1])
    low, high = sample[(known + 6) // 8, columns], sample[known - 1 - (known + 6) // 8, columns]
    ends = np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)], dtype=float)
    reach = _FAR * np.fmax.reduce(high - low)
    floor, ceiling = np.fmin.reduce(low) - reach, np.fmax.reduce(high) + reach
    if not reach > 0 or floor <= ends[0] <= ends[1] <= ceiling:
        return None
    rest = values[(floor <= values) & (values <= ceiling)]
    gaps = np.abs(ends - [rest.min(), rest.max()])
    if gaps.max() < _APART * np.ptp(rest):
        return None
    value = ends[gaps.argmax()]
    rows, columns = (table == value).nonzero()
    return FarValue(int(rows[0]), int(columns[0]), float(value))
