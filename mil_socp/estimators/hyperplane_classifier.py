"""Classifiers of bags that run one loop on one model for each binary problem."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mil_socp.data.bags import Bags
from mil_socp.data.targets import Targets
from mil_socp.estimators.bag_classifier import BagClassifier
from mil_socp.kernels.feature_map import KernelMap
from mil_socp.kernels.named import is_linear, takes_series
from mil_socp.loops.loop import Loop
from mil_socp.support.refit import all_or_nothing
from mil_socp.support.types import Array

_KERNEL_SETTINGS = ("kernel", "gamma", "degree", "coef0", "max_basis")


class HyperplaneClassifier(BagClassifier):
    """Fits `coef_` and `intercept_`, on the columns or on a kernel map of them.

    A subclass names its loop and models, and scores bags. It sees mapped bags only.
    """

    kernel: Any
    warm_start: bool
    coef_: Array
    intercept_: Array
    kernel_map_: KernelMap | None

    @abstractmethod
    def _loop(self) -> Loop:
        """Make the loop, which checks the settings."""

    @abstractmethod
    def _models(self, bags: Bags, targets: Targets) -> Sequence[Any]:
        """Make one model for each binary problem."""

    @abstractmethod
    def _score_mapped_bags(self, bags: Bags) -> Array:
        """Return scores of shape (n_bags, n_problems)."""

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to labelled bags.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array
            A plain 2-D table is read as bags of one instance. With ``kernel="gak"``, a bag is a
            list of (length,) or (length, channels) series, or an array of them padded with NaN.
        y : array-like of shape (n_bags,)
        sample_weight : array-like of shape (n_bags,), optional
        """
        loop = self._loop()
        earlier = getattr(self, "classes_", []) if self.warm_start else []
        kernel_map, targets, models = self._prepare(X, y, sample_weight)
        warm = self._carried_coef(kernel_map) if np.array_equal(earlier, targets.classes) else None
        results = [
            loop.run(model, None if warm is None else (warm[problem], self.intercept_[problem]))
            for problem, model in enumerate(models)
        ]
        self.kernel_map_ = kernel_map
        self.gamma_ = None if kernel_map is None else kernel_map.gamma_
        self.result_ = results
        self.coef_ = np.array([result.solution.w for result in results])
        self.intercept_ = np.array([result.solution.b for result in results])
        self.objective_ = np.array([result.objective for result in results])
        self.n_iter_ = max(1, *(result.rounds for result in results))
        self.classes_ = targets.classes
        return self

    def make_models(self, X: Any, y: Any, sample_weight: Any = None) -> list[Any]:
        """Return each binary problem's model, for ``result_[k].subproblem``. Nothing is fitted."""
        return list(type(self)(**self.get_params(deep=False))._prepare(X, y, sample_weight)[2])

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[KernelMap | None, Targets, Sequence[Any]]:
        bags = self._training_bags(X)
        targets = self._targets(bags, y, sample_weight)
        kernel_map = None
        if not is_linear(self.kernel):
            kernel_map = KernelMap(**{name: getattr(self, name) for name in _KERNEL_SETTINGS})
            bags = kernel_map.fit_map(bags)
        return kernel_map, targets, self._models(bags, targets)

    def _carried_coef(self, new: KernelMap | None) -> Array | None:
        """Express the last fit's weights in the new features, where the two are alike."""
        old = self.kernel_map_
        if old is None or new is None:
            return self.coef_ if old is new and self.coef_.shape[1] == self.n_features_in_ else None
        if (old.n_features_in_, old.basis_.ndim) != (new.n_features_in_, new.basis_.ndim):
            return None
        return self.coef_ @ old.features(new.basis_).T @ new.projection_

    def _takes_series(self) -> bool:
        return takes_series(self.kernel)

    def _mapped(self, bags: Bags) -> Bags:
        if self.kernel_map_ is None:
            return bags
        return Bags(self.kernel_map_.features(bags.instances), bags.offsets)

    def _score_bags(self, bags: Bags) -> Array:
        return self._score_mapped_bags(self._mapped(bags))

    def _score_instances(self, bags: Bags) -> Array:
        return self._score_mapped_instances(self._mapped(bags))

    def _score_mapped_instances(self, bags: Bags) -> Array:
        return bags.instances @ self.coef_.T + self.intercept_
