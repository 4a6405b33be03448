"""The splits of a search or a study, and the judging and calibration of what they hold out."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas import factorize
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold, check_cv
from sklearn.utils import check_random_state

from mil_socp.data.survival import as_survival, concordance
from mil_socp.data.targets import Targets, predict_classes, squeeze_scores
from mil_socp.exceptions import FitWarning, InputError, warn_caller
from mil_socp.models.cox import CoxDatafit
from mil_socp.models.losses import Cox
from mil_socp.support.checks import check_count, first_missing
from mil_socp.support.types import Array, Indices

Split = tuple[Indices, Indices]
# Groups are placed largest first, which balances the folds, after each size is multiplied by a
# random factor with this standard deviation in its logarithm, which makes seeds differ.
_SIZE_JITTER = 0.5
# Scores that differ by less than this share of the margin differ by the solver's tolerance alone.
_LEVEL_SCORES = 1e-5
_NEWTON_STEPS = 12


class Folds:
    """Splits, and the judge of the scores that they hold out.

    `held` lists the held-out rows of each split in turn, and held-out scores follow that order.
    `log_odds` and the risks of survival are ranked by their likelihood, unless `scoring` is given.
    """

    def __init__(
        self, targets: Targets, splits: list[Split], scoring: Any = None, log_odds: bool = False
    ) -> None:
        self.targets, self.splits, self._log_odds = targets, splits, log_odds
        self.ranks_by_loss = scoring is None and (log_odds or targets.events is not None)
        self.tests = [test for _, test in splits]
        self.held, self._scorer = np.concatenate(self.tests), scoring
        if scoring is None:
            return
        if not isinstance(scoring, str) and not callable(scoring):
            raise InputError(f"`scoring` must be one scorer or its name, not {scoring!r}.")
        # A scorer that cannot work, such as one that needs probabilities, fails before the search.
        try:
            self._scorer, self._is_named = check_scoring(None, scoring), isinstance(scoring, str)
            self._by_scorer(targets.values.T, np.arange(len(targets.weights)))
        except (AttributeError, TypeError, ValueError) as error:
            cause = "it needs probabilities, which come after the choice. Use `scoring='roc_auc'`."
            cause = cause if "predict_proba" in str(error) else str(error)
            raise InputError(f"`scoring` is {scoring!r}, which cannot judge: {cause}") from error

    def by_split(self, held_out: Array) -> list[Array]:
        """Cut scores of shape (..., len(held), n_problems) into those of each split."""
        return np.split(held_out, np.cumsum(list(map(len, self.tests)))[:-1], axis=-2)

    def scores(self, held_out: Array) -> Array:
        """Return each split's score, of shape (n_splits, 1), or one for each numeric target."""
        judge = self._usual_score if self._scorer is None else self._by_scorer
        return np.vstack(list(map(judge, self.by_split(held_out), self.tests)), dtype=float)

    def loss(self, held_out: Array) -> float:
        """Return the mean hinge, log loss, squared error or Cox's loss, taken split by split."""
        total = sum(map(self._summed_loss, self.by_split(held_out), self.tests))
        return float(np.mean(total) / self.targets.weights[self.held].sum())

    def _summed_loss(self, scores: Array, rows: Indices) -> Array | float:
        targets, weights = self.targets, self.targets.weights[rows]
        if targets.events is not None:
            y = targets.ys[0][rows]
            return CoxDatafit(Cox(), y, weights).value(scores[:, 0]) if y[:, 0].any() else 0.0
        if targets.classes is None:
            return weights @ (scores - targets.values.T[rows]) ** 2
        excess = -targets.values.T[rows] * scores
        return weights @ (np.logaddexp(0, excess) if self._log_odds else np.maximum(1 + excess, 0))

    def _usual_score(self, scores: Array, rows: Indices) -> ArrayLike:
        """Return accuracy, Harrell's C or R²; in folds of one row, minus the squared error."""
        targets, y, weights = self.targets, self.targets.values.T[rows], self.targets.weights[rows]
        if targets.classes is not None:
            return np.average(targets.decode(scores) == targets.codes[rows], 0, weights)
        if targets.events is not None:
            return concordance(targets.events[rows], y[:, 0], scores[:, 0], weights)
        errors, spreads = (self._summed_loss(z, rows) for z in (scores, np.average(y, 0, weights)))
        if min(map(len, self.tests)) == 1:
            return -errors / weights.sum()
        return 1 - errors / np.where(np.ptp(y, 0) > 0, spreads, np.nan)

    def _by_scorer(self, scores: Array, rows: Indices) -> ArrayLike:
        targets, score = self.targets, self._scorer
        # A plain function of (estimator, X, y) judges without weights.
        if np.ptp(targets.weights) > 0 and "sample_weight" in inspect.signature(score).parameters:
            score = partial(score, sample_weight=targets.weights[rows])
        if (classes := targets.classes) is None:
            ys: NDArray[Any] = targets.values
            ys = ys if targets.events is None else as_survival(targets.events, ys)
            return list(map(partial(score, _ScoredRegressor()), scores.T, ys[:, rows]))
        if self._is_named and len(classes) == 2:
            # Named scorers, such as "recall", take the label 1 as the positive class.
            targets = replace(targets, classes=(classes := np.arange(2)), sign=1.0)
        stand_in = _ScoredClassifier(classes)
        return score(stand_in, targets.sign * scores, classes[targets.codes[rows]])


@dataclass(repr=False, eq=False)
class _ScoredClassifier(ClassifierMixin, BaseEstimator):
    """Stands for a fitted classifier before scikit-learn. Its X is the scores."""

    classes_: NDArray[Any]

    def decision_function(self, X: Array) -> Array:
        return squeeze_scores(np.asarray(X))

    def predict(self, X: Array) -> NDArray[Any]:
        return predict_classes(self.classes_, self.decision_function(X))


class _ScoredRegressor(RegressorMixin, BaseEstimator):
    def predict(self, X: Array) -> Array:
        return X


def draw_splits(
    n_folds: int,
    strata: ArrayLike,
    groups: ArrayLike | None = None,
    random_state: int | np.random.RandomState = 0,
) -> list[Split]:
    """Draw shuffled folds that share out each of the `strata`, and keep each of the `groups` whole.

    Both hold a label for each row. There must be at least `n_folds` rows, and as many groups.
    """
    strata, rng = _numbered(strata), check_random_state(random_state)
    if groups is not None:
        # StratifiedGroupKFold shuffles ties alone, so groups of unlike sizes would never move.
        splitter = PredefinedSplit(_balanced_folds(n_folds, strata, _numbered(groups), rng))
    elif np.bincount(strata).min() >= n_folds:
        kind = StratifiedKFold if strata.any() else KFold
        splitter = kind(n_folds, shuffle=True, random_state=rng)
    else:
        # scikit-learn warns of a class with fewer rows than folds. Dealing spreads it all the same.
        splitter = PredefinedSplit(np.lexsort((rng.rand(len(strata)), strata)).argsort() % n_folds)
    return list(splitter.split(strata, strata))


def given_splits(cv: Any, y: ArrayLike, groups: ArrayLike | None = None) -> list[Split]:
    """Return the splits of a user's splitter or iterable, as positions."""
    rows = np.arange(len(np.asarray(y)))
    try:
        return [(rows[a], rows[b]) for a, b in check_cv(cv).split(rows[:, None], y, groups)]
    except (ValueError, IndexError) as error:
        raise InputError(f"`cv` cannot split these {len(rows)} rows: {error}") from None


def make_splits(cv: Any, targets: Targets, groups: Any, seed: int) -> list[Split]:
    """Return the training and the held-out rows of each split. Rows of no weight are in neither.

    `groups`, and the splits that `cv` gives, number the rows as the user gave them.
    """
    whole = targets.whole or targets
    count, counted = len(whole.weights), np.flatnonzero(whole.weights)
    if groups is not None:
        if (groups := np.asarray(groups)).shape != (count,):
            raise InputError(
                f"`groups` must hold one label for each of the {count} {targets.unit}s, "
                f"but has shape {groups.shape}."
            )
        if (missing := first_missing(groups)) is not None:
            raise InputError(f"`groups` has no label for {targets.unit} {missing}.")
    if cv is None or isinstance(cv, Integral):
        folds = check_count("cv", 5 if cv is None else cv, least=2)
        pairs = _default_splits(folds, whole, counted, groups, seed)
    else:
        y = whole.values[0] if whole.classes is None else whole.classes[whole.codes]
        pairs = given_splits(cv, y if whole.events is None else whole.events, groups)
    place = np.arange(count) if targets.whole is None else np.cumsum(whole.weights > 0) - 1
    splits = [(place[a[whole.weights[a] > 0]], place[b[whole.weights[b] > 0]]) for a, b in pairs]
    if not (splits := [(train, test) for train, test in splits if len(train) and len(test)]):
        raise InputError("`cv` gave no split with weight both to train on and to hold out.")
    return splits


def trainable(splits: list[Split], targets: Targets) -> list[Split]:
    """Return the splits whose training rows vary in every problem, as an exact fit needs."""
    y = targets.values if targets.events is None else targets.values * targets.events
    if kept := [split for split in splits if np.ptp(y[:, split[0]], axis=1).all()]:
        return kept
    raise InputError(
        "No split of `cv` trains on every class, on an event, or on a target that varies: there "
        f"are too few {targets.unit}s or groups to cross-validate."
    )


def check_calibration(cv: Any, splits: list[Split], targets: Targets) -> None:
    """Refuse a class that is too small to have held-out scores worth calibrating."""
    assert targets.classes is not None
    least = int(cv) if isinstance(cv, Integral) else 2
    for code, name in enumerate(targets.classes.tolist()):
        members = targets.codes == code
        tests = [test for train, test in splits if members[train].any()]
        held = {row for test in tests for row in test if members[row]}
        if len(held) < least:
            raise InputError(
                f"The class {name!r} is too small to calibrate: folds that train on it hold out "
                f"{len(held)}, and {least} are needed. Add {targets.unit}s, lower `cv`, or leave "
                "out `probability=True`."
            )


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
    """Fit Platt's sigmoid to each column of `held_out`, (..., len(folds.held), n_problems).

    Return slopes and offsets, (2, ..., n_problems). Scores that fall with the class, or are level
    within every fold, get a slope of zero and the log-odds of the class's share.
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


def _default_splits(
    count: int, targets: Targets, rows: Indices, groups: Any, seed: int
) -> list[Split]:
    """Split the `rows`, into fewer folds where there are few rows or groups."""
    if targets.events is not None and (events := targets.events[rows].sum()) < count:
        raise InputError(
            f"There are too few events for the folds: {events}, where `cv={count}` needs one in "
            "each. Lower `cv`, or give a number for each setting that is 'auto'."
        )
    count = max(min(count, np.bincount(strata := targets.strata[rows]).max()), 2)
    if groups is not None:
        if not (groups := _numbered(groups[rows])).any():
            raise InputError("`groups` has one group only, so none can be held out.")
        count = min(count, groups.max() + 1)
    return [(rows[a], rows[b]) for a, b in draw_splits(count, strata, groups, seed)]


def _balanced_folds(
    n_folds: int, strata: Indices, groups: Indices, rng: np.random.RandomState
) -> Indices:
    """Put each group in turn into the fold that has least of its strata, or else fewest rows."""
    counts = np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(counts, (groups, strata), 1)
    shares = counts / counts.sum(axis=0)
    loads, folds = np.zeros((n_folds, shares.shape[1])), np.empty(len(shares), np.intp)
    for group in np.argsort(-shares.max(axis=1) * rng.lognormal(0, _SIZE_JITTER, len(shares))):
        folds[group] = np.lexsort((loads.sum(axis=1), loads @ shares[group]))[0]
        loads[folds[group]] += shares[group]
    return folds[groups]


def _numbered(labels: ArrayLike) -> Indices:
    """Number labels in order of appearance, so that their spelling cannot change a fold."""
    return factorize(np.asarray(labels), use_na_sentinel=False)[0]
