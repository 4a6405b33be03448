"""Estimators of bags whose model is one hyperplane, on the columns or on a kernel map of them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import linear_scores
from mil_socp.estimators.bag_predictor import BagPredictor
from mil_socp.estimators.minimiser import Minimiser, ModelT, Training
from mil_socp.exceptions import InputError
from mil_socp.kernels.feature_map import KernelMap, MapSettings
from mil_socp.kernels.named import is_linear, takes_series
from mil_socp.models.columns import column_moments
from mil_socp.models.own_terms import ConstraintFunction, PenaltyFunction
from mil_socp.models.scores import Score
from mil_socp.support.types import Array, Indices, Matrix
from mil_socp.tuning.defaults import lam_grid

_KERNEL_SETTINGS = ("kernel", "gamma", "degree", "coef0", "max_basis")
# Past this many columns, and this many for each entry, a vector costs more than the sparse data.
_WIDE, _COLUMNS_AN_ENTRY = 200_000, 2


@dataclass(frozen=True, eq=False)
class MappedTraining(Training):
    """The mapped bags, as the estimator scores them. `columns` are those kept, unless all are."""

    score: Score
    kernel_map: KernelMap | None = None
    columns: Indices | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class HyperplaneEstimator(MapSettings, BagPredictor, Minimiser[MappedTraining, ModelT]):
    """Fits `coef_` and `intercept_`. A subclass names its loop, its score and its model."""

    lam: Any = 1.0
    kernel: Any = "linear"
    constraints: ConstraintFunction | None = None
    penalty: PenaltyFunction | None = None

    @abstractmethod
    def _bag_score(self, bags: Bags) -> Score:
        """Return what the models keep of the mapped bags."""

    @abstractmethod
    def _model(self, score: Score, y: Array, **settings: Any) -> ModelT:
        """Make one problem's model, given `lam`, `weights`, `constraints` and `penalty`."""

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> MappedTraining:
        if not is_linear(self.kernel) and self._has_own_terms:
            raise InputError(
                "`constraints` and `penalty` speak of the weights of your columns, and a kernel "
                "has none. Use `kernel='linear'`; to constrain a kernel's own features, put a "
                "KernelMap before it in a Pipeline."
            )
        (bags, targets), kernel_map = self._weighed_bags(X, y, sample_weight), None
        if not is_linear(self.kernel):
            kernel_map = KernelMap(**{name: getattr(self, name) for name in _KERNEL_SETTINGS})
            bags = kernel_map.fit_map(bags, targets.sample_weights)
        elif self._can_narrow(rows := bags.instances):
            columns, places = np.unique(rows.indices, return_inverse=True)
            rows = sparse.csr_array((rows.data, places, rows.indptr))
            return MappedTraining(targets, self._bag_score(Bags(rows, bags.offsets)), None, columns)
        return MappedTraining(targets, self._bag_score(bags), kernel_map)

    @property
    def _has_own_terms(self) -> bool:
        return self.constraints is not None or self.penalty is not None

    def _can_narrow(self, rows: Matrix) -> bool:
        """Tell whether to leave out the empty columns, which no function of the user's may see."""
        if not sparse.issparse(rows) or self._has_own_terms or callable(getattr(self, "kappa", 1)):
            return False
        return bool(rows.nnz and rows.shape[1] > max(_WIDE, _COLUMNS_AN_ENTRY * rows.nnz))

    def _models(self, training: MappedTraining) -> list[ModelT]:
        values, own = (
            training.targets.values,
            {"constraints": self.constraints, "penalty": self.penalty},
        )
        each = isinstance(self.lam, np.ndarray) and self.lam.shape == (len(values),)
        return [
            self._model(training.score, y, lam=lam, weights=training.targets.weights, **own)
            for y, lam in zip(values, self.lam if each else [self.lam] * len(values), strict=True)
        ]

    def _grid(self, name: str, training: MappedTraining) -> list[float]:
        variance = column_moments(training.score).variances.sum()
        return lam_grid(training.targets, self._loss(), variance)

    def _starts(self, earlier: Self, training: MappedTraining) -> list[tuple[Array, float]] | None:
        """Express the earlier weights in the new features, where the two are alike."""
        old, new, coef = earlier.kernel_map_, training.kernel_map, earlier.coef_
        if earlier.n_features_in_ != self.n_features_in_:
            return None
        if old is not new:
            if old is None or new is None or old.basis_.ndim != new.basis_.ndim:
                return None
            coef = old.scores(new.basis_, coef).T @ new.projection_
        coef = coef if training.columns is None else coef[:, training.columns]
        return list(zip(coef, earlier.intercept_, strict=True))

    def _keep(self, training: MappedTraining, models: list[ModelT]) -> None:
        self._keep_planes(training.kernel_map)
        if training.columns is not None:
            self._widen(training.columns)

    def _keep_planes(self, kernel_map: KernelMap | None) -> None:
        self.kernel_map_, self.lam_ = kernel_map, self.lam
        self.gamma_ = None if kernel_map is None else kernel_map.gamma_
        self.coef_: Array = np.array([result.solution.w for result in self.result_])

    def _widen(self, columns: Indices) -> None:
        wide = np.zeros((len(self.coef_), self.n_features_in_))
        wide[:, columns] = self.coef_
        self.coef_ = wide

    def _training_scores(self, training: MappedTraining) -> Array:
        planes = [result.solution for result in self.result_]
        return np.column_stack([training.score.scores(plane.w, plane.b) for plane in planes])

    def _takes_series(self) -> bool:
        return takes_series(self.kernel)

    def _score_rows(self, rows: Matrix) -> Array:
        if self.kernel_map_ is None:
            return linear_scores(rows, self.coef_) + self.intercept_
        return self.kernel_map_.scores(rows, self.coef_) + self.intercept_

    def _seen_by_kappa(self, bag: Matrix) -> Matrix:
        return bag if self.kernel_map_ is None else self.kernel_map_.features(bag)
