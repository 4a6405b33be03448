"""What every estimator that scores bags shares."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mil_socp.data.bag_estimator import BagEstimator
from mil_socp.data.bags import Bags
from mil_socp.data.targets import squeeze_scores
from mil_socp.estimators.base import Estimator
from mil_socp.exceptions import InputError
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.support.checks import check_number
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


def check_estimator_kappa(kappa: Any) -> Any:
    """Return `kappa` if it applies to new bags: a number, or a function of the bag."""
    if not callable(kappa) and np.ndim(kappa) > 0:
        raise InputError(
            "An estimator's kappa is a number or a function of the bag, so that it applies to new "
            "bags. Ellipsoids.from_bags takes one a bag."
        )
    return kappa if callable(kappa) else check_number("kappa", kappa, allow_zero=True)


def ellipsoids_of(rows: Array, bags: Bags, kappa: Any) -> Ellipsoids:
    """Make the ellipsoids of `rows`, one for each instance, with κ taken from `bags` themselves."""
    kappas = [kappa(bag) for bag in bags] if callable(check_estimator_kappa(kappa)) else kappa
    return Ellipsoids.from_bags(Bags(rows, bags.offsets), kappa=kappas)


def pool_scores(scores: Array, bags: Bags, kappa: Any) -> Array:
    """Return each bag's mean plus κ deviations, for each column of its instances' scores."""
    shapes = ellipsoids_of(scores, bags, kappa)
    return np.column_stack([shapes.scores(axis, 0.0) for axis in np.eye(shapes.n_features)])
