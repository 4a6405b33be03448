"""How y becomes problems, and scores become labels, probabilities or numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.targets import (
    Targets,
    encode_targets,
    numeric_targets,
    positive_class,
    predict_classes,
    squeeze_scores,
)
from mil_socp.estimators.base import Estimator
from mil_socp.estimators.diagnosis import FitDiagnostics
from mil_socp.exceptions import InputError
from mil_socp.models.losses import Loss, LossLike, as_loss
from mil_socp.support.types import Array
from mil_socp.tuning.calibration import calibrate


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, Estimator):
    """Fits one problem for two classes, and otherwise one for each class against the rest."""

    class_weight: Mapping[Any, float] | str | None = None
    probability: bool = False
    cv: Any = 5

    # Where the scores are log-odds already, `predict_proba` needs no calibration.
    _scores_are_odds: ClassVar[bool] = False

    def decision_function(self, X: Any) -> Array:
        """Score bags or samples. With two classes, a score above zero means ``classes_[1]``.

        With ``probability=True`` the scores are calibrated log-odds.

        Parameters
        ----------
        X : bags or samples
            As for `fit`. Precomputed kernels have shape (n, n_training_samples, n_kernels).

        Returns
        -------
        ndarray of shape (n,), or (n, n_classes) for more than two classes
        """
        check_is_fitted(self)
        scores = self._scores(X)
        if hasattr(self, "calibration_"):
            scores = self.calibration_[0] * scores + self.calibration_[1]
        flipped = scores.shape[1] == 1 and self._problem_names()[0] == self.classes_[0]
        return squeeze_scores(-scores if flipped else scores)

    @available_if(lambda self: self.probability or self._scores_are_odds)
    def predict_proba(self, X: Any) -> Array:
        """Give the probability of each class. It needs ``probability=True``.

        Parameters
        ----------
        X : bags or samples
            As for `decision_function`.

        Returns
        -------
        ndarray of shape (n, n_classes)
        """
        if not hasattr(self, "calibration_"):
            raise NotFittedError("predict_proba needs a fit that was made with probability=True.")
        odds = self.decision_function(X)
        return softmax(log_expit(odds if odds.ndim > 1 else np.outer(odds, [-1, 1])), axis=1)

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each bag or sample a member of `classes_`.

        Parameters
        ----------
        X : bags or samples
            As for `decision_function`.

        Returns
        -------
        ndarray of shape (n,)
        """
        scores = self.decision_function(X)
        return predict_classes(self.classes_, scores)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. The arguments are as for `fit`."""
        self._check_rows(X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def _targets(self, y: Any, count: int, unit: str, sample_weight: Any) -> Targets:
        targets = encode_targets(
            y, count, unit, class_weight=self.class_weight, sample_weight=sample_weight
        )
        self.classes_ = np.asarray(targets.classes)
        # Only for bags does it matter which class is the positive one.
        if unit != "bag" or (positive := positive_class(self.classes_, self.pos_label)) is None:
            return targets
        self.pos_label_ = positive
        if positive == self.classes_[1]:
            return targets
        return replace(targets, values=-targets.values, sign=-1.0)

    def _loss(self) -> Loss:
        return as_loss(getattr(self, "loss", "hinge"))

    def _problem_names(self) -> list[Any]:
        if len(self.classes_) > 2:
            return list(self.classes_)
        return [getattr(self, "pos_label_", self.classes_[1])]

    @property
    def _calibrates(self) -> bool:
        if self.probability not in (True, False):
            raise InputError(f"`probability` must be True or False, not {self.probability!r}.")
        return bool(self.probability)

    def _review(self, diagnostics: FitDiagnostics) -> None:
        super()._review(diagnostics)
        if self.probability and diagnostics.folds is not None and diagnostics.held_out is not None:
            self.calibration_ = calibrate(diagnostics.folds, diagnostics.held_out)
        elif self._scores_are_odds:
            self.calibration_ = np.outer([1.0, 0.0], np.ones(diagnostics.scores.shape[1]))


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, Estimator):
    """Fits one problem for each column of y."""

    loss: LossLike = "squared"
    epsilon: float = 0.1
    cv: Any = 5

    def predict(self, X: Any) -> Array:
        """Predict the target of each bag or sample.

        Parameters
        ----------
        X : bags or samples
            As for `fit`. Precomputed kernels have shape (n, n_training_samples, n_kernels).

        Returns
        -------
        ndarray of shape (n,), or (n, n_targets) where y had two dimensions
        """
        check_is_fitted(self)
        scores = self._scores(X)
        return scores[:, 0] if self.target_names_ is None else scores

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R². The arguments are as for `fit`."""
        self._check_rows(X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any, count: int, unit: str, sample_weight: Any) -> Targets:
        targets = numeric_targets(y, count, unit, sample_weight=sample_weight)
        names = list(getattr(y, "columns", range(len(targets.values))))
        self.target_names_ = names if len(names) > 1 or np.asarray(y).ndim > 1 else None
        return targets

    def _loss(self) -> Loss:
        return as_loss(self.loss, regression=True, epsilon=self.epsilon)

    def _problem_names(self) -> list[Any]:
        return self.target_names_ or [0]
