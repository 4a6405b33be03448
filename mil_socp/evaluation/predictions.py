"""What any fitted model says about some bags or samples, in one form."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from mil_socp.data.targets import predict_classes
from mil_socp.estimators.base import Estimator
from mil_socp.estimators.pipelines import last_step
from mil_socp.support.types import Array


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
        chances = 1 - self.probabilities
        return replace(
            self,
            positives=np.array([positive]).tolist(),
            scores=-self.scores,
            probabilities=chances,
        )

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
