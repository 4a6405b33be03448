"""Composite eMIL as a scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.bags import Bags
from mil_socp.data.segments import scale_columns
from mil_socp.data.targets import Targets
from mil_socp.estimators.bag_classifier import BagClassifier
from mil_socp.estimators.composite_features import BlockFeatures, block_features, instance_view
from mil_socp.estimators.composite_input import flatten_channels, kernel_design
from mil_socp.estimators.from_results import check_estimator_kappa
from mil_socp.estimators.named_weights import NamedWeights
from mil_socp.kernels.design import is_word
from mil_socp.kernels.kernel import Kernel
from mil_socp.kernels.scaling import check_scaling, linear_scales
from mil_socp.loops.composite import CompositeCCCP
from mil_socp.loops.loop import Loop
from mil_socp.loops.result import Result
from mil_socp.models.composite import CompositeEMIL
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.support.checks import check_choice, check_number, check_weights
from mil_socp.support.refit import all_or_nothing
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False)
class _Training:
    """One model for each binary problem, and how their columns were made."""

    models: list[CompositeEMIL]
    targets: Targets
    kernels: list[Kernel]
    features: BlockFeatures
    scales: Array


class CompositeEMILClassifier(NamedWeights, BagClassifier):
    """eMIL that learns which groups of columns, or of kernels, matter.

    It minimises Σ ω_i max(0, 1 − y_i f_i) + (λ/2) Ω², where f_i is eMIL's score of a bag and Ω is
    the mixed norm of a `Hierarchy`. More than two classes are fitted one against the rest, each
    with its own weights.

    Parameters
    ----------
    lam : float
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
    method : "cccp" or Loop
        "cccp" is `CompositeCCCP`. A loop object replaces the settings from `solver` to `verbose`.
    solver, step, tol, max_iter, time_limit, restarts, random_state, n_jobs, verbose, class_weight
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
    kernel_maps_ : list of KernelMap or None
        One for each kernel: None where it is linear, or was dropped.
    kernels_, kernel_names_, group_names_, hierarchy_, leaf_norms_, kernel_scales_, gamma_, n_iter_
        As for `CKLClassifier`.
    """

    def __init__(
        self,
        *,
        lam: float = 1.0,
        p: float | Sequence[float] = 0.5,
        q: float = 0.5,
        feature_groups: Any = None,
        kernels: Any = None,
        views: Any = None,
        names: Any = None,
        kernel_scaling: str | None = "variance",
        kappa: Any = 1.0,
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        max_basis: int | None = 1000,
        method: Any = "cccp",
        solver: Any = "auto",
        step: str = "tight",
        tol: float | None = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        restarts: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        class_weight: Any = None,
        warm_start: bool = False,
    ) -> None:
        self.lam, self.p, self.q = lam, p, q
        self.feature_groups, self.kernels, self.views = feature_groups, kernels, views
        self.names, self.kernel_scaling, self.kappa = names, kernel_scaling, kappa
        self.gamma, self.degree, self.coef0, self.max_basis = gamma, degree, coef0, max_basis
        self.method, self.solver, self.step = method, solver, step
        self.tol, self.max_iter, self.time_limit = tol, max_iter, time_limit
        self.restarts, self.random_state, self.n_jobs = restarts, random_state, n_jobs
        self.verbose, self.class_weight, self.warm_start = verbose, class_weight, warm_start

    # These read only the fitted attributes that the two families have in common.
    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the groups' weights and the classifier from labelled bags.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array
            A plain 2-D table is read as bags of one instance.
        y : array-like of shape (n_bags,)
        sample_weight : array-like of shape (n_bags,), optional
        """
        loop = self._loop()
        earlier = getattr(self, "classes_", []) if self.warm_start else []
        training = self._prepare(X, y, sample_weight)
        warm = np.array_equal(earlier, training.targets.classes) and self._can_resume(training)
        results = [
            loop.run(model, self.result_[problem].solution if warm else None)
            for problem, model in enumerate(training.models)
        ]
        self._keep_weights(training, results)
        self._keep_predictor(training, results)
        self.classes_ = training.targets.classes
        return self

    def make_models(self, X: Any, y: Any, sample_weight: Any = None) -> list[CompositeEMIL]:
        """Return each binary problem's model, for ``result_[k].subproblem``. Nothing is fitted."""
        return type(self)(**self.get_params(deep=False))._prepare(X, y, sample_weight).models

    @property
    def coef_(self) -> Array:
        """The weights on the input columns, where every kernel is linear."""
        check_is_fitted(self)
        if not all(kernel.is_linear for kernel in self.kernels_):
            raise AttributeError("coef_ exists only where every kernel is linear.")
        return self.linear_coef_

    def _loop(self) -> Loop:
        if isinstance(self.method, Loop):
            return self.method
        check_choice("method", self.method, ("cccp",))
        settings = self.get_params(deep=False) | {"progress": bool(self.verbose)}
        names = [field.name for field in fields(CompositeCCCP)]
        return CompositeCCCP(**{n: settings[n] for n in names if settings.get(n) is not None})

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> _Training:
        check_number("lam", self.lam)
        check_scaling(self.kernel_scaling)
        check_estimator_kappa(self.kappa)
        bags = self._training_bags(X)
        targets = self._targets(bags, y, sample_weight)
        design = kernel_design(bags, self.instance_shape_, self.get_params(deep=False))
        names = [kernel.name for kernel in design.kernels]
        hierarchy = Hierarchy(design.groups, p=self.p, q=self.q, kernels=names, unit=design.unit)
        features = block_features(bags, design.kernels, self.max_basis)
        counts = np.repeat(check_weights(sample_weight, len(bags), "bag"), bags.sizes)
        blocks = features.blocks
        scales = linear_scales(
            features.instances, self.kernel_scaling, owners=blocks, weights=counts
        )
        shapes = self._ellipsoids(bags, scale_columns(features.instances, np.sqrt(scales)[blocks]))
        models = [
            CompositeEMIL(
                shapes, s, hierarchy, lam=self.lam, weights=targets.weights, blocks=blocks
            )
            for s in targets.signs
        ]
        return _Training(models, targets, design.kernels, features, scales)

    def _ellipsoids(self, bags: Bags, features: Any) -> Ellipsoids:
        """Make the ellipsoids of the bags' features, with κ taken from the bags themselves."""
        kappa = [self.kappa(bag) for bag in bags] if callable(self.kappa) else self.kappa
        return Ellipsoids.from_bags(Bags(features, bags.offsets), kappa=kappa)

    def _can_resume(self, training: _Training) -> bool:
        model, last = training.models[0], self.result_[0].solution
        if (len(last.w), len(last.sigma)) != (model.n_features, len(training.kernels)):
            return False
        for m, old in enumerate(self.kernel_maps_):
            new = training.features.maps.get(m)
            if old is not None and not (new and np.array_equal(old.projection_, new.projection_)):
                return False
        # Where Ω is not convex a dropped group stays dropped, so the fit must not need more.
        same = self.hierarchy_.exponents == model.hierarchy.exponents
        return model.hierarchy.is_convex or (
            same and model.lam >= self.lam_ and self._was_fitted_on(training.models)
        )

    def _was_fitted_on(self, models: list[CompositeEMIL]) -> bool:
        """Tell whether these are the last fit's data: its solutions then have the same F."""
        now = []
        for model, result in zip(models, self.result_, strict=True):
            w, b, split = result.solution.w, result.solution.b, result.solution.split
            if split is not None and len(split) != model.hierarchy.n_leaves:
                return False
            penalty = 0.5 * model.hierarchy.norm(model.norms(w, split)) ** 2
            now.append(model.objective(w, b, split) + (self.lam_ - model.lam) * penalty)
        return np.allclose(now, self.objective_, rtol=1e-6, atol=0)

    def _keep_weights(self, training: _Training, results: list[Result]) -> None:
        model, planes = training.models[0], [result.solution for result in results]
        self.result_: list[Result] = results
        self.lam_: float = model.lam
        self.hierarchy_ = model.hierarchy
        self.objective_ = np.array([result.objective for result in results])
        self.n_iter_ = max(1, *(result.rounds for result in results))
        self.sigma_ = np.array([plane.sigma for plane in planes])
        self.leaf_norms_ = np.array([model.norms(plane.w, plane.split) for plane in planes])
        self.group_relevance_ = np.array([self.hierarchy_.relevance(a) for a in self.leaf_norms_])
        self.group_names_, self.kernel_scales_ = self.hierarchy_.group_names, training.scales
        self.kernels_: list[Kernel] = training.kernels
        self.kernel_names_ = [kernel.name for kernel in self.kernels_]
        self.gamma_ = np.array([getattr(k.function, "gamma", np.nan) for k in self.kernels_])

    def _keep_predictor(self, training: _Training, results: list[Result]) -> None:
        """Fold the scales into the weights, and keep the maps of the kernels in use."""
        features, count = training.features, len(training.kernels)
        slopes = np.array([result.solution.w for result in results])
        slopes *= np.sqrt(training.scales)[features.blocks]
        self.intercept_ = np.array([result.solution.b for result in results])
        self.linear_coef_: Array = np.zeros((len(results), self.n_features_in_))
        np.add.at(self.linear_coef_.T, features.sources, slopes.T[: len(features.sources)])
        self.kernel_maps_: list[Any] = [None] * count
        self.mapped_coef_: list[Any] = [None] * count
        for m, kernel_map in features.maps.items():
            if (block := slopes[:, features.blocks == m]).any():
                self.kernel_maps_[m], self.mapped_coef_[m] = kernel_map, block

    def _training_bags(self, X: Any) -> Bags:
        self.instance_shape_: tuple[int, ...] | None = None
        if is_word(self.feature_groups, "channels") or is_word(self.views, "channels"):
            X, self.instance_shape_ = flatten_channels(X, None)
        return super()._training_bags(X)

    def _test_bags(self, X: Any) -> Bags:
        check_is_fitted(self)
        if self.instance_shape_ is not None:
            X, _ = flatten_channels(X, tuple(self.instance_shape_))
        return super()._test_bags(X)

    def _score_instances(self, bags: Bags) -> Array:
        used = np.flatnonzero(self.linear_coef_.any(axis=0))
        scores = bags.instances[:, used] @ self.linear_coef_[:, used].T + self.intercept_
        for m, kernel_map in enumerate(self.kernel_maps_):
            if kernel_map is not None:
                view = instance_view(self.kernels_[m], bags.instances)
                scores += kernel_map.features(view) @ self.mapped_coef_[m].T
        return scores

    def _score_bags(self, bags: Bags) -> Array:
        # A bag's score depends on its instances' scores alone: their mean plus κ deviations.
        shapes = self._ellipsoids(bags, self._score_instances(bags))
        return np.column_stack([shapes.scores(axis, 0.0) for axis in np.eye(shapes.n_features)])
