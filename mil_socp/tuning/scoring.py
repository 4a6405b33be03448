"""Judge scores that were held out, by default or through any of scikit-learn's scorers."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring

from mil_socp.data.survival import as_survival, concordance
from mil_socp.data.targets import Targets, predict_classes, squeeze_scores
from mil_socp.exceptions import InputError
from mil_socp.models.losses import as_loss
from mil_socp.support.types import Array, Indices

# Takes scores of shape (len(rows), n_problems) and their rows. Numeric targets get a figure each.
Judge = Callable[[Array, Indices], Array]


class _ScoredClassifier(ClassifierMixin, BaseEstimator):
    """Stands for a fitted classifier before scikit-learn. Its X is the scores."""

    def fit(self, X: Any, y: Any) -> Self:
        """Note the classes."""
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X: Array) -> Array:
        """Return the scores."""
        return squeeze_scores(np.asarray(X))

    def predict(self, X: Array) -> NDArray[Any]:
        """Return the classes that they mean."""
        return predict_classes(self.classes_, self.decision_function(X))


class _ScoredRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X: Any, y: Any) -> Self:
        return self

    def predict(self, X: Array) -> Array:
        return X


def make_judge(scoring: Any, targets: Targets, smallest_fold: int) -> Judge:
    """Return the judge that `scoring` means. None is accuracy, R² or Harrell's C."""
    if scoring is None:
        return partial(_usual_score, targets, smallest_fold > 1)
    if not isinstance(scoring, str) and not callable(scoring):
        raise InputError(f"`scoring` must be one scorer or its name, not {scoring!r}.")
    if isinstance(scoring, str) and targets.classes is not None and len(targets.classes) == 2:
        # Named scorers, such as "recall", take the label 1 as the positive class.
        targets = replace(targets, classes=np.arange(2), sign=1.0)
    classes = targets.classes
    stand_in = _ScoredRegressor() if classes is None else _ScoredClassifier().fit(None, classes)
    # A scorer that cannot work, such as one that needs probabilities, fails before the search.
    try:
        judge = partial(_by_scorer, check_scoring(stand_in, scoring), stand_in, targets)
        judge(targets.values.T, np.arange(len(targets.weights)))
    except (AttributeError, TypeError, ValueError) as error:
        cause = "it needs probabilities, which come only after the choice. Use `scoring='roc_auc'`."
        cause = cause if "predict_proba" in str(error) else str(error)
        raise InputError(
            f"`scoring` is {scoring!r}, which cannot judge this search: {cause}"
        ) from error
    return judge


def summed_loss(targets: Targets, scores: Array, rows: Indices, log_odds: bool = False) -> Array:
    """Return each problem's weighted sum of the hinge, log loss, squared error or Cox's loss."""
    values, weights = targets.values.T[rows], targets.weights[rows]
    if targets.events is not None:
        cox, y = as_loss("cox", regression=True), targets.ys[0][rows]
        return np.array([cox.datafit(y, weights).value(scores[:, 0]) if y[:, 0].any() else 0.0])
    if targets.classes is None:
        return weights @ (scores - values) ** 2
    margins = values * scores
    return weights @ (np.logaddexp(0, -margins) if log_odds else np.maximum(1 - margins, 0))


def _usual_score(targets: Targets, has_pairs: bool, scores: Array, rows: Indices) -> Array:
    """Return accuracy, Harrell's C or R²; in folds of one row, minus the squared error."""
    values, weights = targets.values.T[rows], targets.weights[rows]
    if targets.classes is not None:
        return np.array([np.average(targets.decode(scores) == targets.codes[rows], 0, weights)])
    if targets.events is not None:
        return np.array([concordance(targets.events[rows], values[:, 0], scores[:, 0], weights)])
    errors, spreads = (
        summed_loss(targets, z, rows) for z in (scores, np.average(values, 0, weights))
    )
    if not has_pairs:
        return -errors / weights.sum()
    return 1 - errors / np.where(np.ptp(values, 0) > 0, spreads, np.nan)


def _by_scorer(
    scorer: Callable[..., float], stand_in: Any, targets: Targets, scores: Array, rows: Indices
) -> Array:
    # A plain function of (estimator, X, y) judges without weights.
    weighs = np.ptp(targets.weights) > 0 and "sample_weight" in inspect.signature(scorer).parameters
    score = partial(scorer, stand_in, **{"sample_weight": targets.weights[rows]} if weighs else {})
    if targets.classes is None:
        ys = (
            targets.values
            if targets.events is None
            else as_survival(targets.events, targets.values)
        )
        return np.array(list(map(score, scores.T, ys[:, rows])), dtype=float)
    return np.array([score(targets.sign * scores, targets.classes[targets.codes[rows]])], float)
