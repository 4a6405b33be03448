"""Estimators of bags whose model is one hyperplane, on the columns or on a kernel map of them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mil_socp.data.bags import Bags
from mil_socp.estimators.bag_predictor import BagPredictor
from mil_socp.estimators.minimiser import Minimiser, ModelT, Training
from mil_socp.kernels.feature_map import KernelMap, MapSettings
from mil_socp.kernels.named import is_linear, takes_series
from mil_socp.support.types import Array

_KERNEL_SETTINGS = ("kernel", "gamma", "degree", "coef0", "max_basis")


@dataclass(frozen=True, eq=False)
class MappedTraining(Training):
    """`bags` is what `_summarise` made of the mapped bags."""

    bags: Any
    kernel_map: KernelMap | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class HyperplaneEstimator(MapSettings, BagPredictor, Minimiser[MappedTraining, ModelT]):
    """Fits `coef_` and `intercept_`. A subclass names its loop and models, and scores bags."""

    lam: float = 1.0
    kernel: Any = "linear"

    @abstractmethod
    def _pool(self, scores: Array, bags: Bags) -> Array:
        """Turn the instance scores of mapped bags into shape (n_bags, n_problems)."""

    def _summarise(self, bags: Bags) -> Any:
        """Return what the models keep of the mapped bags."""
        return bags

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> MappedTraining:
        bags, kernel_map = self._training_bags(X), None
        targets = self._targets(y, len(bags), "bag", sample_weight)
        if not is_linear(self.kernel):
            kernel_map = KernelMap(**{name: getattr(self, name) for name in _KERNEL_SETTINGS})
            bags = kernel_map.fit_map(bags)
        return MappedTraining(targets, self._summarise(bags), kernel_map)

    def _starts(self, earlier: Self, training: MappedTraining) -> list[tuple[Array, float]] | None:
        """Express the earlier weights in the new features, where the two are alike."""
        old, new, coef = earlier.kernel_map_, training.kernel_map, earlier.coef_
        if earlier.n_features_in_ != self.n_features_in_:
            return None
        if old is not new:
            if old is None or new is None or old.basis_.ndim != new.basis_.ndim:
                return None
            coef = coef @ old.features(new.basis_).T @ new.projection_
        return list(zip(coef, earlier.intercept_, strict=True))

    def _keep(self, training: MappedTraining, models: list[ModelT]) -> None:
        self._keep_planes(training.kernel_map)

    def _keep_planes(self, kernel_map: KernelMap | None) -> None:
        self.kernel_map_ = kernel_map
        self.gamma_ = None if kernel_map is None else kernel_map.gamma_
        self.coef_ = np.array([result.solution.w for result in self.result_])

    def _takes_series(self) -> bool:
        return takes_series(self.kernel)

    def _mapped(self, bags: Bags) -> Bags:
        if self.kernel_map_ is None:
            return bags
        return Bags(self.kernel_map_.features(bags.instances), bags.offsets)

    def _score_bags(self, bags: Bags) -> Array:
        mapped = self._mapped(bags)
        return self._pool(mapped.instances @ self.coef_.T + self.intercept_, mapped)

    def _score_instances(self, bags: Bags) -> Array:
        return self._mapped(bags).instances @ self.coef_.T + self.intercept_
