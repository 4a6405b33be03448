"""What MKL and CKL share: their models, their search, and their predictions."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np

from mil_socp.backends.native.kernel.ridge import RidgePaths
from mil_socp.estimators.diagnosis import Evidence
from mil_socp.estimators.kernel_input import KernelInput, KernelTraining
from mil_socp.estimators.minimiser import LoopSettings
from mil_socp.exceptions import InputError, SolverError
from mil_socp.kernels.design import is_word
from mil_socp.kernels.grams import kernel_times
from mil_socp.kernels.missing import all_nan, column_means, find_missing, with_means
from mil_socp.kernels.precomputed import prediction_kernels
from mil_socp.kernels.scaling import check_scaling
from mil_socp.kernels.views import in_order_of, read_separate_views
from mil_socp.loops.loop import Loop
from mil_socp.loops.registry import make_loop
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.losses import Squared, has_corner, is_built_in
from mil_socp.support.checks import check_number
from mil_socp.support.types import Array, Indices, Mask, Matrix
from mil_socp.tuning.folds import Split

# From the plain sum of the kernels to their selection. Of equal scores, the first is taken.
_NORMS = (np.inf, 2.0, 4 / 3, 1.0)
# A search's range of C, for a combined kernel of unit variance, in steps of half a decade.
_LOWEST_C, _HIGHEST_C = 0.03, 100.0
# Held-out scores settle long before the weights do.
_SEARCH_TOL = 1e-3


@dataclass(kw_only=True, repr=False, eq=False)
class KernelEstimator(LoopSettings, KernelInput):
    """An estimator that learns the weights of kernels on samples. A subclass gives p and q."""

    C: Any = 1.0

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Self) -> Evidence:
        if groups is not None and not is_word(self.kernels, "precomputed"):
            groups = in_order_of(read_separate_views(X, y), groups, "groups")
        return super()._fit(X, y, sample_weight, groups, earlier)

    def _loop(self) -> Loop:
        for C in self.C if isinstance(self.C, np.ndarray) else [self.C]:
            check_number("C", C)
        check_scaling(self.kernel_scaling)
        self._loss()
        method, settings = self.method, self._loop_settings()
        if is_word(method, "auto"):
            q = max(check_number("q", q, allow_zero=True) for _, q in self._exponents())
            method = "newton" if self._uses_own_solver() and q <= 1 else "wrapper"
        elif is_word(method, "newton") and not self._uses_own_solver():
            raise InputError(f"Newton has its own solver: for {self.solver!r}, use the wrapper.")
        return make_loop(method, "kernels", **settings)

    def _uses_own_solver(self) -> bool:
        if is_word(self.solver, "native") and not is_built_in(self._loss()):
            raise InputError("The native `solver` knows only the built-in losses: leave it 'auto'.")
        return is_word(self.solver, "auto") or is_word(self.solver, "native")

    def _models(self, training: KernelTraining) -> list[CKL]:
        targets, stack, loss = training.targets, training.stack, self._loss()
        count = len(targets.values)
        hierarchies = [training.hierarchy.with_exponents(*pair) for pair in self._exponents()]
        if {np.size(self.C), len(hierarchies)} - {1, count}:
            raise InputError(f"An array of `C` or `norm` needs {count} entries, one a problem.")
        settings = zip(targets.values, hierarchies * count, np.resize(self.C, count), strict=False)
        return [
            CKL(stack, y, tree, C=C, weights=targets.weights, loss=loss) for y, tree, C in settings
        ]

    def _starts(self, earlier: Self, training: KernelTraining) -> list[Any] | None:
        last, stack = earlier.result_[0].solution, training.stack
        if (len(last.sigma), len(last.alpha)) != (len(stack), stack.n_samples):
            return None
        return self._solutions_of(earlier, training, self._models(training)[0].hierarchy)

    def _earlier_objectives(self, earlier: Self, training: KernelTraining) -> list[float] | None:
        if np.any(earlier.C_ < self.C):
            return None
        runs = zip(
            copy(self)._set({"C": earlier.C_})._models(training), earlier.result_, strict=True
        )
        return [model.objective(result.solution) for model, result in runs]

    def _keep(self, training: KernelTraining, models: list[CKL]) -> None:
        stack, table, weights = training.stack, training.table, training.targets.sample_weights
        runs = list(zip(models, (result.solution for result in self.result_), strict=True))
        signed = np.array([found.alpha * model.risk.signs for model, found in runs])
        norms = [model.norms(found) for model, found in runs]
        self._keep_weights([model.hierarchy for model in models], norms, stack.scales)
        self.C_: Any = self.C.astype(float) if isinstance(self.C, np.ndarray) else models[0].C
        # A sample that lacks a view leans on all those that have it.
        leaning = bool((training.missing or {}).keys() & stack.grams.keys())
        self.support_ = np.flatnonzero(signed.any(axis=0) | (leaning & (weights > 0)))
        self.dual_coef_ = signed[:, self.support_]
        slopes = signed @ stack.features.T * (self.sigma_ * stack.scales)[:, stack.owners]
        self.intercept_ -= slopes @ training.means
        if table is None or training.kernels is None:
            self.kernels_, self.kernel_names_ = None, stack.names
            return
        self._keep_kernels(training.kernels, slopes, table.shape[1])
        self.support_vectors_ = table[self.support_ if stack.grams else self.support_[:0]]
        if training.missing is not None:
            self.column_means_ = column_means(table, weights)
            self.support_weights_ = weights[self.support_]
            self.kernel_means_ = np.zeros_like(self.sigma_)
            for m in (m for m in stack.grams if self.sigma_[:, m].any()):
                self.kernel_means_[:, m] = signed @ stack.grams[m].times(weights / weights.sum())

    def _scores(self, X: Any) -> Array:
        """Compute only the kernels that have a weight above zero, a few rows at a time."""
        weights = self.sigma_ * self.kernel_scales_
        used = np.flatnonzero(weights.any(axis=0)).tolist()
        if self.kernels_ is None:
            matrices = prediction_kernels(X, self.kernel_names_, self.n_features_in_)
            coefficients = np.zeros((self.n_features_in_, len(weights)))
            coefficients[self.support_] = self.dual_coef_.T
            scores = np.zeros((len(matrices[0]), len(weights))) + self.intercept_
            return sum((matrices[m] @ coefficients * weights[:, m] for m in used), scores)
        table, samples = self._read_table(X, read_separate_views(X), reset=False)
        missing = find_missing(
            table, self.kernels_, samples, allowed=hasattr(self, "column_means_")
        )
        columns = np.flatnonzero(self.linear_coef_.any(axis=0))
        linear = table if len(columns) == table.shape[1] else table[:, columns]
        linear = with_means(linear, self.column_means_[columns]) if missing else linear
        scores = linear @ self.linear_coef_[:, columns].T + self.intercept_
        for m in used if self.support_vectors_.shape[0] else ():
            if not self.kernels_[m].is_linear:
                scores += self._kernel_scores(m, table, missing.get(m)) * weights[:, m]
        return scores

    def _kernel_scores(self, m: int, table: Matrix, absent: Mask | None) -> Array:
        """Return Σ β_i k_m(x, x_i). Whoever lacks the view stands at its mean, on either side."""
        assert self.kernels_ is not None
        kernel, coefficients = self.kernels_[m], self.dual_coef_.T
        view, support = kernel.view(table), kernel.view(self.support_vectors_)
        if (lacking := all_nan(support)).any():
            shares = self.support_weights_[~lacking] / self.support_weights_[~lacking].sum()
            spread = np.outer(shares, coefficients[lacking].sum(axis=0))
            support, coefficients = support[~lacking], coefficients[~lacking] + spread
        if absent is None:
            return kernel_times(kernel, view, support, coefficients)
        scores = np.tile(self.kernel_means_[:, m], (len(absent), 1))
        if not absent.all():
            scores[~absent] = kernel_times(kernel, view[~absent], support, coefficients)
        return scores

    def _training_scores(self, training: KernelTraining) -> Array:
        runs = zip(self._models(training), self.result_, strict=True)
        return np.array([model.scores(result.solution) for model, result in runs]).T

    def _grid(self, name: str, training: KernelTraining) -> Sequence[float]:
        """C runs downwards, since where J is not convex a dropped group stays dropped."""
        stack, targets, loss = training.stack, training.targets, self._loss()
        if name == "norm":
            return _NORMS if len(stack) > 1 else _NORMS[:1]
        variances = stack.scales / stack.scaled(weights=targets.sample_weights).scales
        # The kernels' weights lie between all ones and a few that add up to one.
        low, high = _LOWEST_C / variances.sum(), _HIGHEST_C / variances.mean()
        if loss.regression and has_corner(loss):
            spreads = targets.values[:, targets.weights > 0].std(axis=1)
            low, high = low * spreads.min(), high * spreads.max()
        steps = np.arange(np.round(2 * np.log10(high)), np.round(2 * np.log10(low)) - 1, -1)
        return (10 ** (steps / 2) / targets.weights[targets.weights > 0].mean()).tolist()

    def _follow_path(
        self, training: KernelTraining, candidates: list[dict[str, float]], split: Split
    ) -> Array:
        """Score each candidate on the held-out rows, with one run along C for each norm."""
        train, test = split
        fold = replace(training, targets=training.targets.only(train))
        y, weights, part = fold.targets.values.T, fold.targets.weights, None
        ridges, paths = RidgePaths(fold.stack, y, weights, test), []
        for _, run in groupby(candidates, lambda candidate: candidate.get("norm")):
            trials, path = [copy(self)._set(candidate) for candidate in run], None
            if len(trials) > 1 and (norm := trials[0]._ridge_norm(fold)):
                path = ridges.scores([trial.C for trial in trials], norm, self.tol or _SEARCH_TOL)
            if path is None:
                part = part or _without_idle_rows(fold)
                path = _warm_path(trials, fold, part, test)
            paths.append(path)
        return np.concatenate(paths)

    def _ridge_norm(self, training: KernelTraining) -> float | None:
        """Return the norm on σ, if this is flat MKL under the squared loss, by any method."""
        ((p, q),), stack = self._exponents(), training.stack
        free = is_word(self.method, "auto") and self._uses_own_solver() and stack.memory_gb is None
        flat = not np.any(p) and q <= 1 and training.hierarchy.n_leaves == len(stack)
        if free and flat and type(self._loss()) is Squared:
            return 1 / q if q else np.inf
        return None


def _without_idle_rows(fold: KernelTraining) -> KernelTraining:
    """Drop the held-out rows once for all solves, unless a budget forbids the copy."""
    if fold.stack.memory_gb is not None and fold.stack.grams:
        return fold
    stack = fold.stack.take(np.arange(len(fold.stack)), np.flatnonzero(fold.targets.weights))
    return replace(fold, stack=stack, targets=fold.targets.weighed())


def _warm_path(
    trials: list[KernelEstimator], fold: KernelTraining, part: KernelTraining, test: Indices
) -> Array:
    """Start each trial from the last. One on which the solver fails has NaN scores."""
    rows = slice(None) if part is fold else np.flatnonzero(fold.targets.weights)
    loop = replace(trials[0]._loop(), warn=False, progress=False, callback=None)
    if len(trials) > 1 and trials[0].tol is None and isinstance(trials[0].method, str):
        loop = replace(loop, tol=max(loop.tol, _SEARCH_TOL))
    latest: list[KernelMachine | None] = [None] * len(fold.targets.values)
    scores = np.full((len(trials), len(test), len(latest)), np.nan)
    for trial, row in zip(trials, scores, strict=True):
        for k, model in enumerate(trial._models(part)):
            try:
                found = latest[k] = loop.run(model, latest[k]).solution
            except SolverError:
                if len(trials) == 1:
                    raise
                continue
            beta = np.zeros(fold.stack.n_samples)
            beta[rows] = found.alpha * model.risk.signs
            row[:, k] = fold.stack.measure(beta, found.sigma, idle=False)[1][test] + found.b
    return scores
