"""A model's held-out predictions, their measures, and the measures' confidence intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit
from sklearn.base import BaseEstimator

from mil_socp.data.survival import is_survival, ranked_pairs
from mil_socp.data.targets import predict_classes
from mil_socp.estimators.base import Estimator
from mil_socp.estimators.pipelines import last_step
from mil_socp.evaluation.design import Design
from mil_socp.support.types import Array, Indices, Mask

TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "log_loss": "log loss",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "correlation": "correlation",
    "concordance": "Harrell's C",
    "instance_auc": "instance AUC",
}
# These are means of long-tailed values, and their intervals are widened by as much as simulations
# with few groups showed to be needed. The other measures are proportions.
_WIDENING = {"log_loss": 1.12, "rmse": 1.15, "mae": 1.1, "r2": 1.25, "correlation": 1.18}
_SIDES = np.array([-1, 1])


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's answers for n rows.

    Attributes
    ----------
    predicted : ndarray of shape (n,)
    positives : list
        The positive class of two, or all classes where there are more. Empty for a regressor.
    scores, probabilities : ndarray of shape (n, n_positives)
        High for that class. A model with no probabilities has no columns of them.
    scaled : ndarray of shape (n, 2), or empty
        In a study of a regressor: y and the predictions, standardised by the fold's training rows.
    """

    predicted: NDArray[Any]
    positives: list[Any]
    scores: Array
    probabilities: Array
    scaled: Array = field(default_factory=lambda: np.empty((0, 2)))

    @classmethod
    def of(cls, model: BaseEstimator, X: Any, positive: Any = None) -> "Predictions":
        """Ask a fitted model. Of two classes, `positive` is by default the later."""
        if not hasattr(model, "classes_"):
            predicted = np.ravel(model.predict(X))
            return cls(predicted, [], *np.empty((2, len(predicted), 0)))
        classes = np.asarray(model.classes_)
        chances = model.predict_proba(X) if hasattr(model, "predict_proba") else None
        if hasattr(model, "decision_function"):
            scores = model.decision_function(X)
        else:
            shares = model.predict(X)[:, None] == classes if chances is None else chances
            scores = shares[:, 1] - 0.5 if len(classes) == 2 else shares
        # This package's own predictions follow from their scores, which are costly to repeat.
        is_own = isinstance(last_step(model), Estimator)
        predicted = predict_classes(classes, scores) if is_own else model.predict(X)
        kept, scores = slice(len(classes) == 2, None), np.reshape(scores, (len(scores), -1))
        chances = np.empty((len(scores), 0)) if chances is None else chances[:, kept]
        found = cls(predicted, classes[kept].tolist(), scores.astype(float), chances)
        return found.facing(positive)

    def facing(self, positive: Any) -> "Predictions":
        """Return the answers for two classes with this one positive. None changes nothing."""
        if positive is None or [positive] == self.positives or len(self.positives) != 1:
            return self
        positives = np.array([positive]).tolist()
        return Predictions(self.predicted, positives, -self.scores, 1 - self.probabilities)

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """Put several one after another."""
        keys = ("predicted", "scores", "probabilities", "scaled")
        whole = {key: np.concatenate([getattr(part, key) for part in parts]) for key in keys}
        return cls(positives=parts[0].positives, **whole)

    @property
    def ranking(self) -> Array:
        """What orders the rows for each class. Past two, a probability also weighs the others."""
        return self.probabilities if self.probabilities.shape[1] > 1 else self.scores

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return the scores, the probabilities and the predictions, as a table's columns."""
        scores = by_class("score", self.scores, self.positives)
        chances = by_class("probability", self.probabilities, self.positives)
        return scores | chances | {"prediction": self.predicted}


def standardised(values: Array, by: Array) -> Array:
    """Measure `values` in deviations of `by` from its mean. Where `by` is constant, give zeros."""
    varies = by.std() > 1e-12 * np.abs(by).max()
    return (values - by.mean()) / by.std() if varies else np.zeros(len(values))


def by_class(title: str, values: Array, positives: list[Any]) -> dict[str, NDArray[Any]]:
    """Name each column of `values`: by `title` alone, or past two classes with its class too."""
    titles = [f"{title}_{name}" for name in positives] if len(positives) > 1 else [title]
    return dict(zip(titles, values.T, strict=False))


class Estimate(NamedTuple):
    """A measure. To first order, its error is the sum of the rows' `influence`.

    `shares` are the rows' weights in it, which add up to one.
    """

    value: float
    influence: Array
    shares: Array


def measure(
    y: NDArray[Any], found: Predictions, folds: Indices, groups: Indices | None = None
) -> dict[str, Estimate]:
    """Return each measure over these held-out rows. One that is undefined is NaN.

    `groups` numbers the rows that share a group and a fold. It bears on the influences alone.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        if is_survival(y):
            count = partial(ranked_pairs, y["event"], y["time"], found.predicted)
            return {"concordance": _of_pairs(count, folds, groups)}
        return _of_classes(y, found, folds, groups) if found.positives else _of_numbers(y, found)


def estimates(y: NDArray[Any], found: Predictions) -> dict[str, float]:
    """Return each measure of one model's predictions."""
    return {key: own.value for key, own in measure(y, found, np.zeros(len(y), int)).items()}


def instance_auc(hit: Mask, scores: Array, rows: Indices, design: Design) -> Estimate:
    """Return the AUC of instances, given the place of each one's bag in `design.rows`."""

    def count(sets: Indices) -> Array:
        pairs = ranked_pairs(hit, (~hit).astype(float), scores, sets[rows])
        return np.array([np.bincount(rows, own, len(sets)) for own in pairs])

    with np.errstate(invalid="ignore"):
        return _of_pairs(count, design.folds, design.units)


def interval(key: str, own: Estimate, design: Design) -> tuple[float, float, float]:
    """Return a measure, and the ends of its 95 % interval."""
    value, (variance, factor, count) = own.value, _variance(own, design)
    reach = _WIDENING.get(key, 1) * np.sqrt(factor * variance) * _SIDES
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        if key in ("log_loss", "rmse", "mae"):
            ends = value * np.exp(reach / (value or 1))
        elif key == "r2":
            # Even a constant prediction is off by the error of a mean, which no row shows.
            ends = 1 - (1 - value) * np.exp(-_SIDES * max(reach[1] / (1 - value or 1), 3 / count))
        elif key == "correlation":
            ends = np.tanh(np.arctanh(value) + reach / (1 - value**2 or 1))
        else:
            # Wilson's interval, with the variance at the value under test raised as if the further
            # errors came a group at a time. That keeps a width where there are no errors.
            shrink, pull = 1 + factor / count, factor / count * (0.5 - value)
            wilson = (pull + np.sqrt(pull**2 + shrink * factor * variance) * _SIDES) / shrink
            ends = np.clip(value + np.sort([*reach, *wilson])[[0, -1]], 0, 1)
    return value, ends[0], ends[1]


def difference(key: str, a: Estimate, b: Estimate, design: Design) -> tuple[float, float, float]:
    """Return one model's measure less another's, and the ends of its paired 95 % interval."""
    paired = Estimate(a.value - b.value, a.influence - b.influence, a.shares)
    variance, factor, _ = _variance(paired, design)
    if key in _WIDENING:
        reach = _WIDENING[key] * np.sqrt(factor * variance)
    else:
        # Two models may agree on every row by chance, so one disagreement is added each way.
        reach = min(np.sqrt(factor * (variance + 2 * (design.times * a.shares @ a.shares) ** 2)), 1)
    return paired.value, paired.value - reach, paired.value + reach


def _variance(own: Estimate, design: Design) -> tuple[float, float, float]:
    """Return one repeat's variance, the factor on it for 95 %, and the effective number of groups.

    Repeats test the same rows again, so they are not counted as more data. Every held-out row also
    trains the other folds' models, for which Nadeau and Bengio's correction allows.
    """
    sums, shares = (np.bincount(design.units, part) for part in (own.influence, own.shares))
    count = 1 / (design.times * shares @ shares)
    if not count > 1.001:
        return np.nan, np.nan, np.nan
    trained = np.mean([len(train) for train, _ in design.splits])
    factor = stdtrit(count - 1, 0.975) ** 2 * (1 + len(design.rows) / design.times / trained)
    return design.times * sums @ sums * count / (count - 1), factor, float(count)


def _ratio(tops: NDArray[Any], bottoms: NDArray[Any] | None = None) -> Estimate:
    bottoms = np.ones(len(tops)) if bottoms is None else bottoms
    value = tops.sum() / (total := bottoms.sum())
    return Estimate(float(value), (tops - value * bottoms) / total, bottoms / total)


def _mean_of_defined(several: list[Estimate]) -> Estimate:
    defined = [own for own in several if np.isfinite(own.value)] or several
    return Estimate(*(np.mean(part, axis=0) for part in zip(*defined, strict=True)))


def _of_numbers(y: Array, found: Predictions) -> dict[str, Estimate]:
    squares, spread = (found.predicted - y) ** 2, standardised(y, y) ** 2 * y.var()
    mse, unexplained = _ratio(squares), _ratio(squares, spread if spread.any() else np.nan * y)
    pair = found.scaled.T if found.scaled.size else (y, found.predicted)
    u, v = (standardised(values, values) for values in pair)
    r, root = np.clip(np.mean(u * v), -1, 1) if u.any() else np.nan, np.sqrt(mse.value)
    return {
        "r2": Estimate(1 - unexplained.value, -unexplained.influence, mse.shares),
        "rmse": Estimate(root, mse.influence / (2 * root or 1), mse.shares),
        "mae": _ratio(np.sqrt(squares)),
        "correlation": Estimate(r, (u * v - r * (u**2 + v**2) / 2) / len(y), mse.shares),
    }


def _of_classes(
    y: NDArray[Any], found: Predictions, folds: Indices, groups: Indices | None
) -> dict[str, Estimate]:
    right, hits = found.predicted == y, np.array([y == name for name in found.positives])
    members = [hits[0], ~hits[0]] if len(hits) == 1 else hits
    recalls = [_ratio(right & member, member) for member in members]
    # The AUC is Harrell's C where the positives are the events, and come first.
    areas = [
        _of_pairs(partial(ranked_pairs, hit, ~hit, scores), folds, groups)
        for hit, scores in zip(hits, found.ranking.T, strict=True)
    ]
    values = {"accuracy": _ratio(right), "balanced_accuracy": _mean_of_defined(recalls)}
    values["auc"] = _mean_of_defined(areas)
    if len(hits) == 1:
        values["sensitivity"], values["specificity"] = recalls
    if (chances := found.probabilities.T).size:
        of_truth = np.where(hits, chances, 1 - chances if len(hits) == 1 else 0).sum(axis=0)
        values["log_loss"] = _ratio(-np.log(of_truth.clip(np.finfo(float).eps)))
    return values


def _of_pairs(
    count: Callable[[Indices], Array], folds: Indices, groups: Indices | None
) -> Estimate:
    """Average the folds' shares of pairs in the right order, as each fit has a scale of its own.

    `count` pairs the rows within sets, and gives each row's number of right pairs, and of all.
    """
    pairs = count(folds)
    totals = np.bincount(folds, pairs[1])[folds]
    found = _ratio(*pairs / np.where(totals > 0, totals, 1))
    # A pair has a half at each of its rows. It is lost whole with either, but once with a group.
    right, total = 2 * pairs - (0 if groups is None else count(groups))
    influence = (right - found.value * total) / totals.clip(1) / len(np.unique(folds[totals > 0]))
    if groups is not None:
        # Squared influences count a pair's own variance at both of its ends, which tells where a
        # fold has few groups. Simulations allow this much of it to be taken back.
        held = pd.Series(groups).groupby(folds).transform("nunique").to_numpy()
        influence *= np.sqrt((held + 1) / (held + 2))
    return found._replace(influence=influence)
