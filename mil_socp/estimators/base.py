"""The one `fit` of every estimator, and how a classifier turns scores into labels.

Estimators are keyword-only dataclasses, so each setting is declared once, in the class that acts
on it. A public class joins `Classifier` to the class that names its problem.
"""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.targets import Targets, encode_targets, predict_classes, squeeze_scores
from mil_socp.support.savable import Savable
from mil_socp.support.types import Array


class Estimator(Savable, BaseEstimator, ABC):
    """Fits a blank copy of itself, and takes over the copy's fitted attributes.

    So a fit that fails changes nothing, and one that succeeds leaves nothing of the fit before.
    """

    classes_: NDArray[Any]

    @abstractmethod
    def _targets(self, y: Any, count: int, unit: str, sample_weight: Any) -> Targets:
        """Check y for `count` of a `unit` ("bag" or "sample"), and split it into problems."""

    @abstractmethod
    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Self) -> None:
        """Fit this blank copy of `earlier`."""

    @abstractmethod
    def _scores(self, X: Any) -> Array:
        """Check X against the fit, and return scores of shape (n, n_problems)."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to n labelled bags, or to n samples.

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
        sample_weight : array-like of shape (n,), optional
        groups : array-like of shape (n,), optional
            Where the fit cross-validates, those with the same label stay in the same fold.
        """
        fresh = self._blank()
        fresh._fit(X, y, sample_weight, groups, self)
        self.__dict__ = vars(self._blank()) | _fitted_attributes(fresh)
        return self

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

    def decision_function(self, X: Any) -> Array:
        """Score bags or samples. With two classes, a score above zero means ``classes_[1]``.

        Parameters
        ----------
        X : bags or samples
            As for `fit`. Precomputed kernels have shape (n, n_training_samples, n_kernels).

        Returns
        -------
        ndarray of shape (n,), or (n, n_classes) for more than two classes
        """
        check_is_fitted(self)
        return squeeze_scores(self._scores(X))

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
        self.classes_ = targets.classes
        return targets


def _fitted_attributes(estimator: Estimator) -> dict[str, Any]:
    return {name: value for name, value in vars(estimator).items() if name.endswith("_")}
