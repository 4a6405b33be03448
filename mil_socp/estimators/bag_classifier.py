"""What every classifier of bags shares: turning scores into labels."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from mil_socp.data.bag_estimator import BagEstimator
from mil_socp.data.bags import Bags
from mil_socp.data.targets import Targets, encode_targets, predict_classes, squeeze_scores
from mil_socp.support.types import Array


class BagClassifier(ClassifierMixin, BagEstimator, ABC):
    """A classifier of bags. A subclass writes `fit`, and the two methods that score."""

    class_weight: Any

    @abstractmethod
    def _score_bags(self, bags: Bags) -> Array:
        """Return scores of shape (n_bags, n_problems)."""

    @abstractmethod
    def _score_instances(self, bags: Bags) -> Array:
        """Return scores of shape (n_instances, n_problems)."""

    def decision_function(self, X: Any) -> Array:
        """Score bags. With two classes, a score above zero means ``classes_[1]``.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array

        Returns
        -------
        ndarray of shape (n_bags,), or (n_bags, n_classes) for more than two classes
        """
        return squeeze_scores(self._score_bags(self._test_bags(X)))

    def instance_scores(self, X: Any) -> list[Array]:
        """Score each instance, to see which ones make a bag positive.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array

        Returns
        -------
        list of ndarray, each of shape (n_i,), or (n_i, n_classes) for more than two classes
        """
        bags = self._test_bags(X)
        return bags.split(squeeze_scores(self._score_instances(bags)))

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each bag a member of `classes_`.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array

        Returns
        -------
        ndarray of shape (n_bags,)
        """
        scores = self.decision_function(X)
        return predict_classes(self.classes_, scores)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _targets(self, bags: Bags, y: Any, sample_weight: Any) -> Targets:
        return encode_targets(
            y, len(bags), "bag", class_weight=self.class_weight, sample_weight=sample_weight
        )
