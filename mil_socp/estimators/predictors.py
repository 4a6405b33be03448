"""How y becomes problems, and scores become labels, probabilities or numbers."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, softmax
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from mil_socp.data.survival import concordance, read_survival
from mil_socp.data.targets import (
    Targets,
    encode_targets,
    numeric_targets,
    positive_class,
    predict_classes,
    squeeze_scores,
    survival_targets,
)
from mil_socp.estimators.base import Data, Estimator, Selection, Splits, Training
from mil_socp.estimators.diagnosis import FitDiagnostics
from mil_socp.exceptions import InputError
from mil_socp.models.cox import CoxDatafit
from mil_socp.models.losses import Loss, LossLike, as_loss
from mil_socp.support.checks import check_weights
from mil_socp.support.types import Array
from mil_socp.tuning.folds import calibrate

# With fewer bags in a class, held-out scores cannot tell which class holds the witnesses.
_FEWEST_TO_CHOOSE = 3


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
        weights = {"class_weight": self.class_weight, "sample_weight": sample_weight}
        targets = encode_targets(y, count, unit, **weights)
        self.classes_ = np.asarray(targets.classes)
        # Only for bags does it matter which class is the positive one.
        if unit != "bag" or (positive := positive_class(self.classes_, self.pos_label)) is None:
            return targets
        self.pos_label_ = positive
        return targets.facing(positive)

    def _choose_positive(self, X: Any, y: Any, weights: Any = None, groups: Any = None) -> Any:
        """Return the `pos_label_` that a fit with nothing "auto" would find, if there is one."""
        blank = self._blank()._concrete()
        blank._oriented(blank._prepare(X, y, weights), None, groups)
        return getattr(blank, "pos_label_", None)

    @property
    def _lacks_positive(self) -> bool:
        return self._unit == "bag" and len(self.classes_) == 2 and not hasattr(self, "pos_label_")

    def _oriented(self, training: Training, known: object = None, groups: Any = None) -> Training:
        if not self._lacks_positive:
            return training
        if known not in self.classes_.tolist():
            return self._select(training, [], (None, None, None), groups)[0]
        self._set({"pos_label": known, "pos_label_": known})
        return replace(training, targets=training.targets.facing(known))

    def _select(
        self, training: Training, auto: list[str], data: Data, groups: Any, splits: Splits = ()
    ) -> Selection:
        """Where the labels do not say which class holds the witnesses, try both on held-out bags.

        The objective cannot tell: it favours the wrong side where the classes are unequal.
        """
        if not self._lacks_positive:
            return super()._select(training, auto, data, groups, splits)
        # Ties go to the rarer class, and then to that of the first bag, whatever their names.
        codes, counts = training.targets.codes, np.bincount(training.targets.codes)
        labels = self.classes_[sorted((0, 1), key=lambda code: (counts[code], code != codes[0]))]
        if not (terms := self._own_terms_given()) and self._is_symmetric(training):
            return super()._select(self._oriented(training, labels[0]), auto, data, groups)
        splits = [one for one in self._splits(training.targets, groups) if np.ptp(codes[one[0]])]
        held = list({row for _, test in splits for row in test})
        if terms or np.bincount(codes[held], minlength=2).min() < _FEWEST_TO_CHOOSE:
            cause = f"folds need {_FEWEST_TO_CHOOSE} bags of each class, in several groups if any"
            cause = f"that would reverse the meaning of `{terms[0]}`" if terms else cause
            raise InputError(
                f"The labels {self.classes_.tolist()} do not say which class holds the witnesses. "
                f"Name it with `pos_label=`. Both cannot be tried, since {cause}.",
                cause="no_positive_class",
            )
        sides = copy(self), copy(self)
        found = [
            side._select(side._oriented(training, label), auto, data, groups, splits)
            for side, label in zip(sides, labels, strict=True)
        ]
        better = int(_merit(found[1]) > _merit(found[0]))
        self._set(vars(sides[better]))
        return found[better]

    def _loss(self) -> Loss:
        return as_loss(getattr(self, "loss", "hinge"))

    def _problem_names(self) -> list[Any]:
        if len(self.classes_) > 2:
            return list(self.classes_)
        return [getattr(self, "pos_label_", self.classes_[1])]

    def _finish(self, fit: FitDiagnostics) -> None:
        if self.probability and fit.folds is not None and fit.held_out is not None:
            self.calibration_ = calibrate(fit.folds, fit.held_out, fit.scores)
        elif self._scores_are_odds:
            self.calibration_ = np.outer([1.0, 0.0], np.ones(fit.scores.shape[1]))


def _merit(selection: Any) -> tuple[float, float]:
    """Return the held-out AUC and, for ties, minus the hinge with equal weight on both classes."""
    _, folds, held_out = selection
    signs, weights = folds.targets.values[0, folds.held], folds.targets.sample_weights[folds.held]
    hinges = np.maximum(1 - signs * held_out[:, 0], 0)
    loss = sum(np.average(hinges, weights=weights * (signs == sign)) for sign in set(signs))
    return round(roc_auc_score(signs, held_out[:, 0], sample_weight=weights), 9), -loss


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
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
            Under ``loss="cox"``, the log of the relative risk.
        """
        check_is_fitted(self)
        scores = self._scores(X)
        return scores[:, 0] if self.target_names_ is None else scores

    @available_if(lambda self: getattr(self.loss, "kind", self.loss) == "cox")
    def predict_survival(self, X: Any, times: ArrayLike | None = None) -> Array:
        """Give the probability of no event up to each time, from Breslow's baseline hazard.

        Parameters
        ----------
        X : bags or samples
            As for `predict`.
        times : array-like of shape (n_times,), optional
            By default `event_times_`, at which the curves step. They are level past the last.

        Returns
        -------
        ndarray of shape (n, n_times)
        """
        check_is_fitted(self, "event_times_")
        times = np.ravel(self.event_times_ if times is None else times)
        times = check_weights(times, len(times), "entry", name="times")
        steps = np.searchsorted(self.event_times_, times, side="right")
        logs = self.predict(X)[:, None] + np.append(-np.inf, self.log_baseline_hazard_)[steps]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(logs))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², or Harrell's C under ``loss="cox"``. The arguments are as for `fit`."""
        self._check_rows(X, y=y, sample_weight=sample_weight)
        if not hasattr(self, "event_times_"):
            return super().score(X, y, sample_weight)
        check_consistent_length(risks := self.predict(X), y)
        weights = check_weights(sample_weight, len(risks), self._unit, name="sample_weight")
        return concordance(*read_survival(y), risks, weights)

    def _targets(self, y: Any, count: int, unit: str, sample_weight: Any) -> Targets:
        if self._loss().kind == "cox":
            self.target_names_: list[Any] | None = None
            return survival_targets(y, count, unit, sample_weight=sample_weight)
        targets = numeric_targets(y, count, unit, sample_weight=sample_weight)
        names = list(getattr(y, "columns", range(len(targets.values))))
        self.target_names_ = names if len(names) > 1 or np.asarray(y).ndim > 1 else None
        return targets

    def _loss(self) -> Loss:
        return as_loss(self.loss, regression=True, epsilon=self.epsilon)

    def _problem_names(self) -> list[Any]:
        return self.target_names_ or [0]

    def _finish(self, fit: FitDiagnostics) -> None:
        if fit.targets.events is not None:
            datafit = CoxDatafit(self._loss(), fit.targets.ys[0], fit.targets.weights)
            self.event_times_, self.log_baseline_hazard_ = datafit.baseline_hazard(fit.scores[:, 0])
