"""The one `fit` of every estimator, and how scores become labels, probabilities or numbers.

Estimators are keyword-only dataclasses, so each setting is declared once, in the class that acts
on it. A public class joins `Classifier` or `Regressor` to the class that names its problem.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.targets import (
    Targets,
    encode_targets,
    numeric_targets,
    predict_classes,
    squeeze_scores,
)
from mil_socp.estimators.diagnosis import Evidence, warn_if_degenerate
from mil_socp.exceptions import InputError
from mil_socp.models.losses import Loss, as_loss
from mil_socp.support.not_stored import require_stored
from mil_socp.support.savable import Savable
from mil_socp.support.types import Array
from mil_socp.tuning.calibration import calibrate
from mil_socp.tuning.folds import Split, check_calibration, make_splits


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(Savable, BaseEstimator, ABC):
    """Fits a blank copy of itself, and takes over the copy's fitted attributes.

    So a fit that fails changes nothing, and one that succeeds leaves nothing of the fit before.
    """

    cv: Any = 5
    # Where the training data hold a value far out of scale, a fit says here which.
    _far_value = ""

    @abstractmethod
    def _targets(self, y: Any, count: int, unit: str, sample_weight: Any) -> Targets:
        """Check y for `count` of a `unit` ("bag" or "sample"), and split it into problems."""

    @abstractmethod
    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Self) -> Evidence:
        """Fit this blank copy of `earlier`. Where it `_calibrates`, hold out scores too."""

    @abstractmethod
    def _problem_names(self) -> list[Any]:
        """Return each problem's positive class, or its target's name."""

    @abstractmethod
    def _loss(self) -> Loss:
        """Return the checked loss."""

    @abstractmethod
    def _scores(self, X: Any) -> Array:
        """Check X against the fit, and return scores of shape (n, n_problems)."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to n bags, or to n samples.

        Parameters
        ----------
        X : bags or samples
            Bags are a list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array; a
            plain 2-D table is read as bags of one. With ``kernel="gak"``, a bag is a list of
            (length,) or (length, channels) series, or an array of them padded with NaN.

            Samples, for MKL and CKL, are an array or DataFrame of shape (n, n_columns); or
            (n, n_channels, n_frames) with "channels"; or, with ``kernels="precomputed"``,
            (n, n, n_kernels), a list or a dict.
        y : array-like of shape (n,)
            A regressor also takes (n, n_targets).
        sample_weight : array-like of shape (n,), optional
        groups : array-like of shape (n,), optional
            Where the fit cross-validates, those with the same label stay in the same fold.
        """
        require_stored(self.get_params(deep=False))
        fresh = self._blank()
        X = list(X) if isinstance(X, Iterator) else X
        fresh._review(fresh._fit(X, y, sample_weight, groups, self))
        return self._adopt(fresh)

    def _adopt(self, fresh: Self) -> Self:
        self.__dict__ = vars(self._blank()) | _fitted_attributes(fresh)
        return self

    @property
    def _calibrates(self) -> bool:
        return False

    def _splits(self, targets: Targets, groups: Any, seed: int = 0) -> list[Split]:
        splits = make_splits(self.cv, targets, groups, seed)
        if self._calibrates:
            check_calibration(self.cv, splits, targets)
        return splits

    def _review(self, evidence: Evidence) -> None:
        """Finish a fit by looking at what it gave."""
        warn_if_degenerate(evidence, self._problem_names(), self._far_value)

    def _blank(self) -> Self:
        """Return a copy that shares the settings, and has nothing fitted."""
        blank = copy(self)
        for name in _fitted_attributes(blank):
            delattr(blank, name)
        return blank


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, Estimator):
    """Fits one problem for two classes, and otherwise one for each class against the rest."""

    class_weight: Any = None
    probability: bool = False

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

    @available_if(lambda self: self._offers_probabilities())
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

    def _targets(self, y: Any, count: int, unit: str, sample_weight: Any) -> Targets:
        targets = encode_targets(
            y, count, unit, class_weight=self.class_weight, sample_weight=sample_weight
        )
        self.classes_ = np.asarray(targets.classes)
        return targets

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

    def _offers_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return True

    def _review(self, evidence: Evidence) -> None:
        super()._review(evidence)
        if self.probability and evidence.folds is not None and evidence.held_out is not None:
            self.calibration_ = calibrate(evidence.folds, evidence.held_out)


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, Estimator):
    """Fits one problem for each column of y."""

    loss: Any = "squared"
    epsilon: float = 0.1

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

    def __sklearn_tags__(self) -> Any:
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


def _fitted_attributes(estimator: Estimator) -> dict[str, Any]:
    return {name: value for name, value in vars(estimator).items() if name.endswith("_")}
