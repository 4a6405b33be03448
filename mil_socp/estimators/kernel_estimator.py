"""What MKL and CKL share: reading X, fitting and predicting."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import validate_data

from mil_socp.estimators.minimiser import LoopSettings, Training
from mil_socp.estimators.named_weights import WeightLearner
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
from mil_socp.models.ckl import CKL
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.support.checks import check_number
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False)
class KernelTraining(Training):
    """The training data as the loops take it. It does not depend on C.

    The linear kernels of `stack` are centred on `means`, which changes nothing but b.
    `kernels` and `table` are None for precomputed kernels.
    """

    stack: KernelStack
    means: Array
    hierarchy: Hierarchy
    kernels: list[Kernel] | None
    table: Array | None

    def models(self, C: float) -> list[CKL]:
        """Return one model for each binary problem."""
        signs, weights = self.targets.signs, self.targets.weights
        return [CKL(self.stack, y, self.hierarchy, C=C, weights=weights) for y in signs]


@dataclass(kw_only=True, repr=False, eq=False)
class KernelEstimator(LoopSettings, WeightLearner[KernelTraining, CKL]):
    """An estimator that learns the weights of kernels on samples. A subclass gives p and q."""

    C: float = 1.0
    memory_gb: float | None = None

    @abstractmethod
    def _exponents(self) -> dict[str, Any]:
        """Return `p` and `q`."""

    def _scores(self, X: Any) -> Array:
        """Compute only the kernels that have a weight above zero."""
        weights, coefficients = self.sigma_ * self.kernel_scales_, self.dual_coef_.T
        used = np.flatnonzero(weights.any(axis=0))
        if self.kernels_ is None:
            matrices = prediction_kernels(X, self.kernel_names_, self.n_features_in_)
            scores = np.zeros((len(matrices[0]), len(weights)))
            for m in used:
                scores += matrices[m][:, self.support_] @ coefficients * weights[:, m]
            return scores + self.intercept_
        table = self._read_table(X, reset=False)
        _check_finite(table, self.kernels_)
        columns = np.flatnonzero(self.linear_coef_.any(axis=0))
        scores = table[:, columns] @ self.linear_coef_[:, columns].T
        for m in used:
            if not (kernel := self.kernels_[m]).is_linear and len(coefficients):
                views = kernel.view(table), kernel.view(self.support_vectors_)
                scores += kernel_times(kernel, *views, coefficients) * weights[:, m]
        return scores + self.intercept_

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
        return make_loop(method, "kernels", **self._loop_settings())

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> KernelTraining:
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
            design = self._design(column_names(X, table.shape[1]), self.sample_shape_)
            names = [kernel.name for kernel in design.kernels]
            groups, unit, count = design.groups, design.unit, len(table)
        hierarchy = Hierarchy(groups, kernels=names, unit=unit, **self._exponents())
        targets = self._targets(y, count, "sample", sample_weight)
        if table is None:
            stack = KernelStack.from_grams(grams)
            probe = np.ix_(*[designs.probe_samples(count, targets.weights)] * 2)
            designs.check_bandwidths((name, np.asarray(K)[probe]) for name, K in grams.items())
        else:
            _check_finite(table, design.kernels)
            kernels = self._with_functions(design.kernels, table)
            stack = KernelStack.from_kernels(table, kernels, memory_gb=self.memory_gb)
            designs.check_bandwidths(designs.probe_grams(kernels, table, targets.weights, {}))
        stack = stack.scaled(self.kernel_scaling, weights=sample_weight)
        means = stack.features.mean(axis=1)
        stack = replace(stack, features=stack.features - means[:, None])
        return KernelTraining(targets, stack, means, hierarchy, kernels, table)

    def _read_table(self, X: Any, *, reset: bool) -> Array:
        """Return X with one row for each sample, and one column for each channel's frame."""
        by_channel = self._by_channel() if reset else len(self.sample_shape_) == 2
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
            self.sample_shape_: tuple[int, ...] = table.shape[1:]
        elif table.shape[1:] != tuple(self.sample_shape_):
            raise InputError(
                f"Each sample has shape {table.shape[1:]}, but had {self.sample_shape_} in fit."
            )
        return table.reshape(len(table), -1)

    def _models(self, training: KernelTraining) -> list[CKL]:
        return training.models(self.C)

    def _starts(self, earlier: Self, training: KernelTraining) -> list[Any] | None:
        last, shape = (
            earlier.result_[0].solution,
            (len(training.stack), len(training.targets.weights)),
        )
        suits = (len(last.sigma), len(last.alpha)) == shape
        return self._solutions_of(earlier, training, training.hierarchy) if suits else None

    def _earlier_objectives(self, earlier: Self, training: KernelTraining) -> list[float] | None:
        if earlier.C_ < self.C:
            return None
        runs = zip(training.models(earlier.C_), earlier.result_, strict=True)
        return [model.evaluate(result.solution).objective for model, result in runs]

    def _keep(self, training: KernelTraining, models: list[CKL]) -> None:
        stack, solutions = training.stack, [result.solution for result in self.result_]
        signed = np.array([solution.alpha for solution in solutions]) * training.targets.signs
        norms = [model.norms(found) for model, found in zip(models, solutions, strict=True)]
        self._keep_weights(training.hierarchy, norms, stack.scales)
        self.C_: float = models[0].C
        self.support_ = np.flatnonzero(signed.any(axis=0))
        self.dual_coef_ = signed[:, self.support_]
        slopes = signed @ stack.features.T * (self.sigma_ * stack.scales)[:, stack.owners]
        self.intercept_ -= slopes @ training.means
        if training.table is None or training.kernels is None:
            self.kernels_, self.kernel_names_ = None, stack.names
            return
        self._keep_kernels(training.kernels, slopes, training.table.shape[1])
        self.support_vectors_ = training.table[self.support_ if stack.grams else slice(0, 0)].copy()

    def _training_scores(self, training: KernelTraining) -> Array:
        runs = zip(self._models(training), self.result_, strict=True)
        return np.column_stack([model.evaluate(result.solution).scores for model, result in runs])

    def _grid(self, name: str, training: KernelTraining) -> list[float]:
        return [1.0, 2.0, np.inf] if name == "norm" else [10.0**power for power in range(2, -4, -1)]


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
