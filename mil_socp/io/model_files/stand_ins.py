"""What a loaded model holds in place of scikit-learn's private classes, which any release may move.

Each has the attributes and the one method that its fitted owner uses.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator

from mil_socp.support.types import Array, Indices


class ImputerStep(NamedTuple):
    """An `IterativeImputer`'s model of one column, from others."""

    feat_idx: int
    neighbor_feat_idx: Indices
    estimator: BaseEstimator


@dataclass(frozen=True)
class Sigmoid:
    """Platt's curve."""

    a_: float
    b_: float

    def predict(self, scores: Array) -> Array:
        """Turn one class's scores into its probabilities."""
        return expit(-(self.a_ * scores + self.b_))


@dataclass(frozen=True)
class Temperature:
    """The factor on all classes' logits."""

    beta_: float


@dataclass(frozen=True, eq=False)
class CalibratedFold:
    """One fitted classifier of a `CalibratedClassifierCV`, with its calibration."""

    estimator: BaseEstimator
    calibrators: list[Any]
    classes: np.ndarray
    method: str = "sigmoid"

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities of shape (n, n_classes)."""
        has_scores = hasattr(self.estimator, "decision_function")
        raw = (self.estimator.decision_function if has_scores else self.estimator.predict_proba)(X)
        if self.method == "temperature":
            logits = np.outer(raw, [-1, 1]) if raw.ndim == 1 else raw
            logits = logits if has_scores else np.log(raw + 1e-12)
            return softmax(self.calibrators[0].beta_ * logits, axis=1)
        columns = raw.reshape(len(raw), -1).T
        if len(self.classes) == 2:
            chances = self.calibrators[0].predict(columns[-1])
            return np.column_stack([1 - chances, chances])
        chances = np.zeros((len(raw), len(self.classes)))
        places = np.searchsorted(self.classes, self.estimator.classes_)
        for place, column, calibrator in zip(places, columns, self.calibrators, strict=False):
            chances[:, place] = calibrator.predict(column)
        chances[~chances.any(axis=1)] = 1
        return chances / chances.sum(axis=1, keepdims=True)
