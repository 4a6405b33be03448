"""What MKLClassifier and CKLClassifier share: reading X, fitting and predicting."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mil_socp.data.targets import Targets, encode_targets, predict_classes, squeeze_scores
from mil_socp.estimators.named_weights import NamedWeights
from mil_socp.exceptions import InputError
from mil_socp.kernels import design as designs
from mil_socp.kernels.design import is_word
from mil_socp.kernels.grams import kernel_times
from mil_socp.kernels.kernel import Kernel
from mil_socp.kernels.named import takes_series
from mil_socp.kernels.precomputed import prediction_kernels, training_grams
from mil_socp.kernels.scaling import check_scaling
from mil_socp.kernels.sources import column_names
from mil_socp.kernels.stack import KernelStack
from mil_socp.loops.loop import Loop
from mil_socp.loops.registry import make_loop
from mil_socp.loops.result import Result
from mil_socp.models.ckl import CKL
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.support.checks import check_number
from mil_socp.support.refit import all_or_nothing
from mil_socp.support.savable import Savable
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False)
class Training:
    """The training data as the loops take it. It does not depend on C.

    The linear kernels of `stack` are centred on `means`, which changes nothing but b.
    `kernels` and `table` are None for precomputed kernels.
    """

    stack: KernelStack
    means: Array
    hierarchy: Hierarchy
    targets: Targets
    kernels: list[Kernel] | None
    table: Array | None

    def models(self, C: float) -> list[CKL]:
        """Return one model for each binary problem."""
        signs, weights = self.targets.signs, self.targets.weights
        return [CKL(self.stack, y, self.hierarchy, C=C, weights=weights) for y in signs]


class KernelClassifier(NamedWeights, Savable, ClassifierMixin, BaseEstimator, ABC):
    """A classifier that learns the weights of its kernels. A subclass gives the exponents."""

    sample_shape_: tuple[int, ...]

    @abstractmethod
    def _exponents(self) -> dict[str, Any]:
        """Return `p` and `q`."""

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the kernel weights and the classifier.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_columns)
            Or (n_samples, n_channels, n_frames) with "channels"; or, with
            ``kernels="precomputed"``, (n_samples, n_samples, n_kernels), a list or a dict.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
        """
        loop = self._loop()
        return self._learn(
            self._prepare(X, y, sample_weight), loop, self if self.warm_start else None
        )

    def make_models(self, X: Any, y: Any, sample_weight: Any = None) -> list[CKL]:
        """Return the `CKL` model of each binary problem, as `fit` would minimise it.

        ``result_[k].subproblem`` takes these. Their linear kernels are centred, which changes
        nothing but b. The estimator is left as it is.
        """
        return (
            self.__class__(**self.get_params(deep=False))
            ._prepare(X, y, sample_weight)
            .models(self.C)
        )

    def decision_function(self, X: Any) -> Array:
        """Return scores of shape (n_samples,), or (n_samples, n_classes) past two classes.

        Precomputed kernels have shape (n_samples, n_training_samples, n_kernels). Otherwise the
        kernels are computed here, and only those with a weight above zero.
        """
        check_is_fitted(self, "sigma_")
        weights, coefficients = self.sigma_ * self.kernel_scales_, self.dual_coef_.T
        used = np.flatnonzero(weights.any(axis=0))
        if self.kernels_ is None:
            matrices = prediction_kernels(X, self.kernel_names_, self.n_features_in_)
            scores = np.zeros((len(matrices[0]), len(weights)))
            for m in used:
                scores += matrices[m][:, self.support_] @ coefficients * weights[:, m]
            return squeeze_scores(scores + self.intercept_)
        table = self._read_table(X, reset=False)
        _check_finite(table, self.kernels_)
        columns = np.flatnonzero(self.linear_coef_.any(axis=0))
        scores = table[:, columns] @ self.linear_coef_[:, columns].T
        for m in used:
            if not (kernel := self.kernels_[m]).is_linear and len(coefficients):
                views = kernel.view(table), kernel.view(self.support_vectors_)
                scores += kernel_times(kernel, *views, coefficients) * weights[:, m]
        return squeeze_scores(scores + self.intercept_)

    def predict(self, X: Any) -> np.ndarray:
        """Return a member of `classes_` for each sample."""
        scores = self.decision_function(X)
        return predict_classes(self.classes_, scores)

    @property
    def coef_(self) -> Array:
        """The weights on the input columns, where every kernel is linear."""
        check_is_fitted(self, "sigma_")
        if self.kernels_ is None or not all(kernel.is_linear for kernel in self.kernels_):
            raise AttributeError("coef_ exists only where every kernel is linear.")
        return self.linear_coef_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_word(self.kernels, "precomputed")
        return tags

    def _loop(self) -> Loop:
        check_number("C", self.C)
        check_scaling(self.kernel_scaling)
        method = self.method
        own_solver = is_word(self.solver, "auto") or is_word(self.solver, "native")
        if is_word(method, "auto"):
            q = check_number("q", self._exponents()["q"], allow_zero=True)
            method = "newton" if own_solver and q <= 1 else "wrapper"
        elif is_word(method, "newton") and not own_solver:
            raise InputError(f"Newton has its own solver: for {self.solver!r}, use the wrapper.")
        settings = self.get_params(deep=False)
        return make_loop(method, "kernels", progress=bool(self.verbose), **settings)

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Training:
        """Check everything that is cheap to check, and only then build the kernels."""
        kernels = table = None
        if is_word(self.kernels, "precomputed"):
            if self.views is not None:
                raise InputError("Precomputed kernels take no views: name them with names=.")
            grams = training_grams(X, self.names)
            names, groups, unit = list(grams), self.feature_groups, "kernel"
            count = self.n_features_in_ = len(grams[names[0]])
        else:
            table = self._read_table(X, reset=True)
            design = self._design(X, table)
            names = [kernel.name for kernel in design.kernels]
            groups, unit, count = design.groups, design.unit, len(table)
        hierarchy = Hierarchy(groups, kernels=names, unit=unit, **self._exponents())
        targets = encode_targets(
            y, count, "sample", class_weight=self.class_weight, sample_weight=sample_weight
        )
        if table is None:
            stack = KernelStack.from_grams(grams)
            probe = np.ix_(*[designs.probe_samples(count)] * 2)
            designs.check_bandwidths((name, np.asarray(K)[probe]) for name, K in grams.items())
        else:
            _check_finite(table, design.kernels)
            settings = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
            kernels = designs.with_functions(design.kernels, table, **settings)
            stack = KernelStack.from_kernels(table, kernels, memory_gb=self.memory_gb)
            designs.check_bandwidths(designs.probe_grams(kernels, table))
        stack = stack.scaled(self.kernel_scaling, weights=sample_weight)
        means = stack.features.mean(axis=1)
        stack = replace(stack, features=stack.features - means[:, None])
        return Training(stack, means, hierarchy, targets, kernels, table)

    def _design(self, X: Any, table: Array) -> designs.Design:
        given = column_names(X, table.shape[1])
        columns, channels = designs.name_columns(self.names, given, self.sample_shape_)
        return designs.design_kernels(
            self.kernels, self.views, self.feature_groups, columns, channels
        )

    def _read_table(self, X: Any, *, reset: bool) -> Array:
        """Return X with one row for each sample, and one column for each channel's frame."""
        by_channel = is_word(self.feature_groups, "channels") or is_word(self.views, "channels")
        by_channel = by_channel if reset else len(self.sample_shape_) == 2
        table = validate_data(
            self, X, reset=reset, dtype=np.float64, allow_nd=True, ensure_all_finite=False
        )
        if table.ndim != (3 if by_channel else 2):
            raise InputError(
                f"X has shape {table.shape}. It must be (samples, channels, frames) with "
                'feature_groups="channels", Gram matrices with kernels="precomputed", and '
                "otherwise (samples, columns)."
            )
        if reset:
            self.sample_shape_ = table.shape[1:]
        elif table.shape[1:] != tuple(self.sample_shape_):
            raise InputError(
                f"Each sample has shape {table.shape[1:]}, but had {self.sample_shape_} in fit."
            )
        return table.reshape(len(table), -1)

    def _learn(self, training: Training, loop: Loop, earlier: KernelClassifier | None) -> Self:
        models = training.models(self.C)
        starts = earlier._starts_for(models) if earlier is not None else [None] * len(models)
        results = [loop.run(model, start) for model, start in zip(models, starts, strict=True)]
        self._keep(training, models, results)
        return self

    def _starts_for(self, models: list[CKL]) -> list[Any]:
        """Offer this fit's solutions, where they suit these models."""
        solutions, model = [result.solution for result in getattr(self, "result_", [])], models[0]
        shapes = [(len(solution.sigma), len(solution.alpha)) for solution in solutions]
        suits = shapes == [(len(model.kernels), len(model.y))] * len(models)
        if suits and not model.is_convex:
            # A dropped group stays dropped, which is wrong for a fit that should keep more.
            suits = self.hierarchy_.exponents == model.hierarchy.exponents and self.C_ >= model.C
            suits = suits and self._was_fitted_on(models)
        return solutions if suits else [None] * len(models)

    def _was_fitted_on(self, models: list[CKL]) -> bool:
        """Tell whether these are the last fit's data: its solutions then have the same J."""
        then = [CKL(m.kernels, m.y, m.hierarchy, C=self.C_, weights=m.weights) for m in models]
        now = [m.evaluate(r.solution).objective for m, r in zip(then, self.result_, strict=True)]
        return np.allclose(now, self.objective_, rtol=1e-6, atol=0)

    def _keep(self, training: Training, models: list[CKL], results: list[Result]) -> None:
        stack, hierarchy = training.stack, training.hierarchy
        solutions = [result.solution for result in results]
        signed = np.array([solution.alpha for solution in solutions]) * training.targets.signs
        norms = [model.norms(found) for model, found in zip(models, solutions, strict=True)]
        self.classes_, self.C_, self.result_ = training.targets.classes, models[0].C, results
        self.objective_ = np.array([result.objective for result in results])
        self.n_iter_ = max(1, *(result.rounds for result in results))
        self.kernels_, self.kernel_names_ = training.kernels, stack.names
        self.kernel_scales_, self.hierarchy_ = stack.scales, hierarchy
        self.sigma_ = np.array([solution.sigma for solution in solutions])
        self.leaf_norms_, self.group_names_ = np.array(norms), hierarchy.group_names
        self.group_relevance_ = np.array([hierarchy.relevance(leaves) for leaves in norms])
        self.support_ = np.flatnonzero(signed.any(axis=0))
        self.dual_coef_ = signed[:, self.support_]
        slopes = signed @ stack.features.T * (self.sigma_ * stack.scales)[:, stack.owners]
        self.intercept_ = np.array([solution.b for solution in solutions]) - slopes @ training.means
        if training.table is None or training.kernels is None:
            return
        positions = np.arange(training.table.shape[1])[None]
        read = [kernel.view(positions).ravel() for kernel in training.kernels if kernel.is_linear]
        self.linear_coef_ = np.zeros((len(results), positions.size))
        np.add.at(self.linear_coef_.T, np.concatenate([positions[0, :0], *read]), slopes.T)
        self.support_vectors_ = training.table[self.support_ if stack.grams else slice(0, 0)].copy()
        self.gamma_ = np.array([getattr(k.function, "gamma", np.nan) for k in training.kernels])


def _check_finite(table: Array, kernels: list[Kernel]) -> None:
    """Refuse NaN and infinity, except the NaN that pads time series."""
    if np.isfinite(table).all():
        return
    for kernel in kernels:
        view = kernel.view(table).reshape(len(table), -1)
        wrong = np.isinf(view) if takes_series(kernel.function) else ~np.isfinite(view)
        for sample in np.flatnonzero(wrong.any(axis=1))[:1]:
            raise InputError(
                f"The kernel {kernel.name!r} reads NaN or infinity in sample {sample}."
            )
