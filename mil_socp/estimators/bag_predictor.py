"""What every estimator that scores bags shares."""

from abc import abstractmethod
from typing import Any

from mil_socp.data.bag_estimator import BagEstimator
from mil_socp.data.bags import Bags
from mil_socp.data.targets import squeeze_scores
from mil_socp.estimators.base import Estimator
from mil_socp.support.types import Array


class BagPredictor(BagEstimator, Estimator):
    """Scores bags, and their instances."""

    @abstractmethod
    def _score_bags(self, bags: Bags) -> Array:
        """Return scores of shape (n_bags, n_problems)."""

    @abstractmethod
    def _score_instances(self, bags: Bags) -> Array:
        """Return scores of shape (n_instances, n_problems)."""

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

    def _scores(self, X: Any) -> Array:
        return self._score_bags(self._test_bags(X))
