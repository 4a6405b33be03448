"""Composite eMIL as a scikit-learn classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.bags import Bags
from mil_socp.data.segments import linear_scores, scale_columns
from mil_socp.estimators.bag_predictor import BagClassifier, check_estimator_kappa
from mil_socp.estimators.composite_features import (
    BlockFeatures,
    block_features,
    flatten_channels,
    instance_view,
)
from mil_socp.estimators.minimiser import LocalSearchSettings, Training
from mil_socp.estimators.named_weights import WeightLearner
from mil_socp.exceptions import InputError
from mil_socp.kernels.design import is_word
from mil_socp.kernels.kernel import Kernel, names_of
from mil_socp.kernels.named import Sharpness
from mil_socp.kernels.scaling import check_scaling, linear_scales
from mil_socp.kernels.sources import column_names
from mil_socp.loops.loop import Loop
from mil_socp.loops.registry import make_loop
from mil_socp.models.columns import column_moments
from mil_socp.models.composite import CompositeEMIL
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.models.losses import Loss, LossLike
from mil_socp.models.pooled_bags import bag_score
from mil_socp.models.poolings import PoolingLike, as_pooling
from mil_socp.models.scores import Pooling, Score
from mil_socp.support.checks import check_number
from mil_socp.support.types import Array, Matrix
from mil_socp.tuning.defaults import lam_grid


@dataclass(frozen=True, eq=False)
class _Training(Training):
    """The bags of scaled features, and how their columns were made."""

    score: Score
    hierarchy: Hierarchy
    kernels: Sequence[Kernel]
    features: BlockFeatures
    scales: Array

    def models(self, lam: float, loss: Loss) -> list[CompositeEMIL]:
        shared: dict[str, Any] = {
            "lam": lam,
            "weights": self.targets.weights,
            "blocks": self.features.blocks,
        }
        signs = self.targets.values
        return [CompositeEMIL(self.score, y, self.hierarchy, loss=loss, **shared) for y in signs]


@dataclass(kw_only=True, repr=False, eq=False)
class CompositeEMILClassifier(
    LocalSearchSettings, BagClassifier, WeightLearner[_Training, CompositeEMIL]
):
    """eMIL that learns which groups of columns, or of kernels, matter.

    It minimises Σ ω_i loss(y_i f_i) + (λ/2) Ω², where f_i is eMIL's score of a bag and Ω is
    the mixed norm of a `Hierarchy`. More than two classes are fitted one against the rest, each
    with its own weights.

    Parameters
    ----------
    lam : float or "auto"
        λ. Larger values keep fewer groups.
    p, q, kernels, views, feature_groups, names, gamma, degree, coef0
        As for `CKLClassifier`, with instances for samples and no precomputed kernels. By default
        each column is a linear kernel. With "channels", a bag is (instances, channels, frames).
    kernel_scaling : {"variance", "trace", None}
        Measured over the training instances. "variance" leaves standardised columns as they are.
    kappa : float or function of a bag
        The ellipsoids' reach in standard deviations. A function sees the input columns.
    max_basis : int or None
        The most instances in the `KernelMap` of each kernel that is not linear.
    method : {"auto", "cccp"} or Loop
        Both are `CompositeCCCP`. A loop object replaces the settings from `solver` to `verbose`.
    solver, step, tol, max_iter, time_limit, restarts, random_state, n_jobs, verbose, class_weight
        As for `EMILClassifier`.
    pooling, loss, pos_label, probability, cv, scoring
        As for `EMILClassifier`.
    warm_start : bool
        Start from the last fit, where its classes and features are the same. Where Ω is not
        convex, the data, p and q must be the same too, and λ no smaller.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_problems, n_columns)
        On the input columns, and only where every kernel is linear. There is one problem for two
        classes, and otherwise one a class.
    intercept_, objective_ : ndarray of shape (n_problems,)
    sigma_ : ndarray of shape (n_problems, n_kernels)
        The weights of the scaled kernels. `kernel_weights` gives them by name.
    group_relevance_ : ndarray of shape (n_problems, n_groups)
        The top groups' shares, which add up to one. `relevance` gives any level by name.
    result_ : list of Result
        Each problem's status and history, on the models that `make_models` gives.
    pos_label_, lam_, cv_results_, best_params_, best_score_, calibration_
        As for `EMILClassifier`.
    kernel_maps_ : list of KernelMap or None
        One for each kernel: None where it is linear, or was dropped.
    kernels_, kernel_names_, group_names_, hierarchy_, leaf_norms_, kernel_scales_, gamma_, n_iter_
        As for `CKLClassifier`.
    """

    lam: Any = 1.0
    pooling: PoolingLike = "ellipsoid"
    loss: LossLike = "hinge"
    p: float | Sequence[float] = 0.5
    q: float = 0.5
    kappa: Any = 1.0
    max_basis: int | None = 1000

    def _loop(self) -> Loop:
        self._poolings(check_estimator_kappa(self.kappa))
        self._loss()
        method = "cccp" if is_word(self.method, "auto") else self.method
        return make_loop(method, "composite", **self._loop_settings())

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> _Training:
        check_number("lam", self.lam)
        check_scaling(self.kernel_scaling)
        if is_word(self.kernels, "precomputed"):
            raise InputError(
                "Composite eMIL takes no precomputed kernels, since it maps each instance. "
                "Give each kernel as a function of two arrays of instances."
            )
        bags, targets = self._weighed_bags(X, y, sample_weight)
        counts = np.repeat(targets.sample_weights, bags.sizes)
        given = bags.feature_names or column_names(None, bags.n_features)
        design = self._design(given, self.instance_shape_ or (bags.n_features,))
        kernels = self._with_functions(design.kernels, bags.instances, counts)
        names = names_of(kernels)
        hierarchy = Hierarchy(design.groups, p=self.p, q=self.q, kernels=names, unit=design.unit)
        quiet = isinstance(self.gamma, Sharpness)
        features = block_features(bags, targets.sample_weights, kernels, self.max_basis, quiet)
        blocks = features.blocks
        scales = linear_scales(
            features.instances, self.kernel_scaling, owners=blocks, weights=counts
        )
        scaled = scale_columns(features.instances, np.sqrt(scales)[blocks])
        kappa = [self.kappa(bag) for bag in bags] if callable(self.kappa) else self.kappa
        score = bag_score(Bags(scaled, bags.offsets), self.pooling, kappa)
        return _Training(targets, score, hierarchy, kernels, features, scales)

    def _grid(self, name: str, training: _Training) -> list[float]:
        hierarchy = training.hierarchy
        even = hierarchy.sum_by_kernel(hierarchy.sigma())[training.features.blocks]
        variance = float(column_moments(training.score).variances @ even)
        lams = lam_grid(training.targets, self._loss(), variance)[:-2]
        # Where a dropped group stays dropped, a path must begin with the fit that keeps most.
        return lams if hierarchy.is_convex else lams[::-1]

    def _training_scores(self, training: _Training) -> Array:
        planes = [result.solution for result in self.result_]
        return np.column_stack([training.score.scores(plane.w, plane.b) for plane in planes])

    def _models(self, training: _Training) -> list[CompositeEMIL]:
        return training.models(self.lam, self._loss())

    def _starts(self, earlier: Self, training: _Training) -> list[Any] | None:
        last, features = earlier.result_[0].solution, training.features
        if (len(last.w), len(last.sigma)) != (len(features.blocks), len(training.kernels)):
            return None
        for m, old in enumerate(earlier.kernel_maps_):
            new = features.maps.get(m)
            if old is not None and not (new and np.array_equal(old.projection_, new.projection_)):
                return None
        return self._solutions_of(earlier, training, training.hierarchy)

    def _earlier_objectives(self, earlier: Self, training: _Training) -> list[float] | None:
        if earlier.lam_ > self.lam:
            return None
        planes = [result.solution for result in earlier.result_]
        runs = zip(training.models(earlier.lam_, self._loss()), planes, strict=True)
        return [model.objective(plane.w, plane.b, plane.split) for model, plane in runs]

    def _keep(self, training: _Training, models: list[CompositeEMIL]) -> None:
        """Fold the scales into the weights, and keep the maps of the kernels in use."""
        features, count = training.features, len(training.kernels)
        planes = [result.solution for result in self.result_]
        norms = [models[0].norms(plane.w, plane.split) for plane in planes]
        slopes = np.array([plane.w for plane in planes]) * np.sqrt(training.scales)[features.blocks]
        self._keep_weights(training.hierarchy, norms, training.scales)
        self._keep_kernels(training.kernels, slopes, self.n_features_in_)
        self.lam_: float = models[0].lam
        self.kernel_maps_: list[Any] = [None] * count
        self.mapped_coef_: list[Any] = [None] * count
        for m, kernel_map in features.maps.items():
            if (block := slopes[:, features.blocks == m]).any():
                self.kernel_maps_[m], self.mapped_coef_[m] = kernel_map, block

    def _training_bags(self, X: Any) -> Bags:
        self.instance_shape_: tuple[int, ...] | None = None
        if self._by_channel():
            X, self.instance_shape_ = flatten_channels(X, None)
        return super()._training_bags(X)

    def _test_batches(self, X: Any) -> Iterator[Bags]:
        check_is_fitted(self)
        if self.instance_shape_ is not None:
            X, _ = flatten_channels(X, tuple(self.instance_shape_))
        return super()._test_batches(X)

    def _score_rows(self, rows: Matrix) -> Array:
        scores = linear_scores(rows, self.linear_coef_) + self.intercept_
        for m in (m for m, kernel_map in enumerate(self.kernel_maps_) if kernel_map is not None):
            view = instance_view((self.kernels_ or [])[m], rows)
            scores += self.kernel_maps_[m].scores(view, self.mapped_coef_[m])
        return scores

    def _poolings(self, kappa: float | Array) -> list[Pooling]:
        return [as_pooling(self.pooling, kappa)]
