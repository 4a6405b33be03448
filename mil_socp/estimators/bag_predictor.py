"""What every estimator that scores bags shares: instance scores, pooled a batch at a time."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mil_socp.data.bag_estimator import BagEstimator
from mil_socp.data.bags import Bags
from mil_socp.data.labels import positive_class
from mil_socp.data.outliers import far_value
from mil_socp.data.segments import offsets_of
from mil_socp.data.targets import Targets, squeeze_scores
from mil_socp.estimators.base import Classifier, Estimator
from mil_socp.exceptions import InputError
from mil_socp.models.poolings import is_own
from mil_socp.models.scores import Pooling
from mil_socp.support.checks import check_number, check_weights
from mil_socp.support.types import Array, Indices, Matrix


class _Pooled(NamedTuple):
    """Arrays of shape (n_problems, n_instances or n_bags), and the bags that they belong to."""

    scores: Array
    values: Array
    shares: Array
    bags: Bags


class BagPredictor(BagEstimator, Estimator):
    """Scores a bag by pooling its instances' scores, or by the mean of several such models."""

    @abstractmethod
    def _score_rows(self, rows: Matrix) -> Array:
        """Score stacked instances, with a column for each problem of each model in turn."""

    @abstractmethod
    def _poolings(self, kappa: float | Array) -> list[Pooling]:
        """Return each model's pooling, given κ as a number or as one for each bag."""

    def instance_scores(self, X: Any) -> list[Array]:
        """Score each instance, to see which ones make a bag positive.

        With two classes the scores are high for `pos_label_`. They are never calibrated.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array

        Returns
        -------
        list of ndarray, each of shape (n_i,), or (n_i, n_problems) for several problems
        """
        pooled = self._pooled(X)
        return pooled.bags.split(squeeze_scores(pooled.scores.T))

    def instance_shares(self, X: Any) -> list[Array]:
        """Give each instance's share of its bag's score: the slope of the one by the other.

        With a built-in pooling they add up to one. Under the ellipsoid some may be negative.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array

        Returns
        -------
        list of ndarray, each of shape (n_i,), or (n_i, n_problems) for several problems
        """
        pooled = self._pooled(X)
        return pooled.bags.split(squeeze_scores(pooled.shares.T))

    def _scores(self, X: Any) -> Array:
        return self._pooled(X).values.T

    def _pooled(self, X: Any) -> _Pooled:
        kappa = getattr(self, "kappa", 1.0)
        parts, sizes, kappas = [], [], []
        for batch in self._test_batches(X):
            parts.append(self._score_rows(batch.instances))
            sizes.append(batch.sizes)
            if callable(kappa):
                kappas += [kappa(self._seen_by_kappa(bag)) for bag in batch]
        bags = Bags(np.concatenate(parts), offsets_of(np.concatenate(sizes)))
        if callable(kappa):
            kappa = check_weights(kappas, len(bags), "bag", name="kappa")
        poolings = self._poolings(kappa)
        scores = bags.instances.T.reshape(len(poolings), -1, len(bags.instances))
        values, shares = zip(
            *(
                self._pool(pooling, z, bags.offsets, model, problem)
                for model, pooling in enumerate(poolings)
                for problem, z in enumerate(scores[model])
            ),
            strict=True,
        )
        means = (np.reshape(each, (*scores.shape[:2], -1)).mean(0) for each in (values, shares))
        return _Pooled(scores.mean(axis=0), next(means), next(means), bags)

    def _pool(
        self, pooling: Pooling, z: Array, offsets: Indices, model: int, problem: int
    ) -> tuple[Array, Array]:
        """Return pool(z − b) + b, which is what was fitted, and its slopes."""
        b = self._intercepts(model)[problem] if is_own(pooling) else 0.0
        values, shares = pooling(z - b, offsets)
        return values + b, shares

    def _intercepts(self, model: int) -> Array:
        return vars(self)["intercept_"]

    def _seen_by_kappa(self, bag: Matrix) -> Matrix:
        return bag

    def _weighed_bags(self, X: Any, y: Any, sample_weight: Any) -> tuple[Bags, Targets]:
        """Check the training data, and drop the bags of no weight, so that they touch nothing."""
        bags = self._training_bags(X)
        targets = self._targets(y, len(bags), "bag", sample_weight)
        counted = np.flatnonzero(targets.weights)
        if len(counted) < len(bags):
            bags, targets = bags.take(counted), targets.weighed()
        if found := far_value(bags.instances):
            bag = counted[np.searchsorted(bags.offsets, found.row, "right") - 1]
            self._far_value = found.describe(f"Bag {bag}", bags.feature_names)
        return bags, targets


@dataclass(kw_only=True, repr=False, eq=False)
class BagClassifier(Classifier, BagPredictor):
    """A classifier of bags, for which it matters which class is the positive one."""

    pos_label: Any = None

    def _targets(self, y: Any, count: int, unit: str, sample_weight: Any) -> Targets:
        targets = super()._targets(y, count, unit, sample_weight)
        if (positive := positive_class(self.classes_, self.pos_label)) is None:
            return targets
        self.pos_label_ = positive
        return targets if positive == self.classes_[1] else targets.flipped()


def check_estimator_kappa(kappa: Any) -> Any:
    """Return `kappa` if it applies to new bags: a number, or a function of the bag."""
    if not callable(kappa) and np.ndim(kappa) > 0:
        raise InputError(
            "An estimator's `kappa` is a number or a function of the bag, so that it applies to "
            "new bags. Ellipsoids.from_bags takes one a bag."
        )
    return kappa if callable(kappa) else check_number("kappa", kappa, allow_zero=True)
