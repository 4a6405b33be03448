"""The base of MKL and CKL: from X to kernels, to models, and back to predictions."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from mil_socp.backends.native.kernel.ridge import RidgePaths, suits
from mil_socp.data.bags import Bags
from mil_socp.data.covariates import CovariatesLike
from mil_socp.data.outliers import far_value
from mil_socp.data.segments import dense
from mil_socp.estimators.base import Candidate, Training
from mil_socp.estimators.named_weights import WeightLearner
from mil_socp.exceptions import InputError
from mil_socp.kernels.design import design_kernels, with_functions
from mil_socp.kernels.feature_map import Maps, block_features
from mil_socp.kernels.functions import PROBED_SAMPLES, check_bandwidths, evenly_spaced
from mil_socp.kernels.grams import prediction_kernels, read_grams
from mil_socp.kernels.kernel import ColumnKernels, Kernel, column_names, names_of
from mil_socp.kernels.stack import KernelStack, read_table
from mil_socp.kernels.views import (
    all_nan,
    column_means,
    find_missing,
    joined_names,
    read_separate_views,
    refuse_categories,
    with_means,
)
from mil_socp.loops.loop import Loop
from mil_socp.models.ckl import CKL, KernelMachine
from mil_socp.models.covariates import check_covariates
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.models.losses import Loss
from mil_socp.support.checks import check_count, check_number, is_word
from mil_socp.support.types import Array, Mask, Matrix
from mil_socp.tuning.folds import Split
from mil_socp.tuning.search import narrow_powers

# From the plain sum of the kernels to their selection. Of equal scores, the first is taken.
_NORMS = (np.inf, 2.0, 4 / 3, 1.0)
# A search's range of C, for a combined kernel of unit variance, in steps of half a decade.
_LOWEST_C, _HIGHEST_C = 0.03, 100.0
# Held-out scores settle long before the weights do.
_SEARCH_TOL, _CONSTRAINED_TOL = 1e-3, 1e-4
# From so many targets on, one factorisation for all is quicker than each one's own.
_MANY_TARGETS = 8


@dataclass(frozen=True, eq=False)
class KernelTraining(Training):
    """The training data as the loops take it. It depends on neither C nor `norm`.

    The linear kernels of `stack` are centred on `means`, which changes nothing but b. So are the
    `covariates`, whose columns `free` gives by name. `kernels` and `table` are None for
    precomputed kernels, and `missing` is None unless views were named.
    """

    loss: Loss
    stack: KernelStack
    means: Array
    hierarchy: Hierarchy
    kernels: Sequence[Kernel] | None = None
    table: Matrix | None = None
    missing: dict[int, Mask] | None = None
    maps: Maps = field(default_factory=dict)
    free: dict[str, int] = field(default_factory=dict)
    covariates: Array | None = None

    @cached_property
    def checked_covariates(self) -> Array | None:
        """The covariates, once the rows that have a weight are known to determine them."""
        for y in self.targets.ys if self.free else ():
            datafit = self.loss.datafit(y, self.targets.weights, "sample")
            check_covariates(np.asarray(self.covariates), datafit, list(self.free))
        return self.covariates


@dataclass(kw_only=True, repr=False, eq=False)
class KernelEstimator(WeightLearner[KernelTraining, CKL]):
    """An estimator that learns the weights of kernels on samples. A subclass gives p and q."""

    C: Any = 1.0
    memory_gb: float | None = None
    max_basis: int | None = None
    covariates: CovariatesLike = None
    constraints: Callable[..., Any] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_word(self.kernels, "precomputed")
        tags.input_tags.sparse = not (tags.input_tags.pairwise or self._by_channel())
        return tags

    def _check_values(self) -> None:
        for C in self.C if isinstance(self.C, np.ndarray) else [self.C]:
            check_number("C", C)
        check_count("max_basis", 1 if self.max_basis is None else self.max_basis)
        super()._check_values()

    def _make_loop(self, model: CKL | None = None) -> Loop:
        method = self.method
        if is_word(method, "auto"):
            q = max(check_number("q", q, allow_zero=True) for _, q in self._exponents())
            is_native = self.solver in ("auto", "native") and self.constraints is None
            method = "newton" if is_native and q <= 1 else "wrapper"
        tol = _CONSTRAINED_TOL if self.constraints and self.tol is None else self.tol
        return self._loop_of(method, tol=tol)

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> KernelTraining:
        """Check everything that is cheap to check, and only then build the kernels."""
        if is_word(self.kernels, "precomputed"):
            return self._prepare_grams(X, y, sample_weight)
        table, samples = self._read_table(X, reset=True)
        columns, kernels, groups, free = self._design(X, table.shape[1])
        hierarchy = self._hierarchy(groups, kernels)
        targets = self._targets(y, table.shape[0], "sample", sample_weight)
        weights = targets.sample_weights
        named = self.views is not None or hasattr(self, "view_columns_")
        counted = np.flatnonzero(weights)
        weighed = table if weights.all() else table[counted]
        self._far_value = far_value(weighed, lambda row: f"Sample {counted[row]}", columns)
        if (Z := _covariates(table, free, samples)) is not None:
            Z -= np.average(Z, axis=0, weights=weights)
        missing = find_missing(table, kernels, samples, allowed=named)
        shape = self.gamma, self.degree, self.coef0
        kernels = with_functions(kernels, table, weights, missing, *shape)
        maps = Maps()
        if self.max_basis is None:
            stack = KernelStack.from_kernels(
                table, kernels, memory_gb=self.memory_gb, missing=missing, weights=weights
            )
        else:
            rows = Bags(table, np.arange(len(weights) + 1))
            features, blocks, maps = block_features(rows, weights, kernels, self.max_basis, missing)
            stack = KernelStack.of_features(names_of(kernels), features.T, blocks)
        stack = stack.scaled(self.kernel_scaling, weights=weights)
        for m, absent in missing.items() if self.kernel_scaling == "variance" else ():
            # Unit variance among the samples that have the view, however few they are.
            stack.scales[m] *= weights[~absent].sum() / weights.sum()
        if hierarchy.counted is not None:
            hierarchy = hierarchy.counting(stack.varying(weights))
        given: tuple[Any, ...] = kernels, table, missing if named else None, maps, free, Z
        centred = stack.centred(weights, in_place=True)
        return KernelTraining(targets, self._loss(), *centred, hierarchy, *given)

    def _prepare_grams(self, X: Any, y: Any, sample_weight: Any) -> KernelTraining:
        for name in ("views", "max_basis", "covariates"):
            if getattr(self, name) is not None:
                raise InputError(f"`{name}` needs columns, which precomputed kernels lack.")
        grams = read_grams(X, self.names)
        hierarchy = self._hierarchy(self.feature_groups, [Kernel(None, name=k) for k in grams])
        stack = KernelStack.from_grams(grams)
        self.n_features_in_ = stack.n_samples
        targets = self._targets(y, stack.n_samples, "sample", sample_weight)
        stack = stack.scaled(self.kernel_scaling, weights=targets.sample_weights)
        probe = np.ix_(*[evenly_spaced(np.flatnonzero(targets.weights), PROBED_SAMPLES)] * 2)
        check_bandwidths((name, K[probe]) for name, K in grams.items())
        return KernelTraining(targets, self._loss(), stack, np.zeros(0), hierarchy)

    def _design(
        self, X: Any, width: int
    ) -> tuple[list[Any], Sequence[Kernel], Any, dict[str, int]]:
        """Return the columns' names, and `design_kernels`. Separate tables are the views."""
        columns, settings = column_names(X, width), dict(vars(self))
        if named := getattr(self, "view_columns_", None):
            tables = {"others" if v == "" else v: joined_names({v: named[v]}) for v in named}
            views = tables if self.views is None else self.views
            columns, settings = joined_names(named), settings | {"views": views, "names": None}
        return columns, *design_kernels(settings, columns, self.sample_shape_)

    def _read_table(self, X: Any, *, reset: bool) -> tuple[Matrix, Sequence[Any]]:
        """Return X with one column for each channel's frame, and the samples' ids."""
        fitted = getattr(self, "view_columns_", None)
        views = read_separate_views(X) if reset or fitted or isinstance(X, Mapping) else None
        ids = views.ids if views else X.index if hasattr(X, "loc") else None
        if views is not None:
            if not (reset or fitted):
                raise InputError("X holds separate views, but the fit was on one table.")
            self.view_columns_ = fitted or views.names
            X = views.table(self.view_columns_)
        elif fitted and hasattr(X, "columns"):
            raise InputError(
                f"The fit was on the views {list(fitted)}, and this one table does not say which "
                "column is in which. Give a dict of tables, or use join_views."
            )
        refuse_categories(X)
        checks = {"allow_nd": True, "ensure_all_finite": False, "accept_sparse": "csr"}
        table = validate_data(self, X, reset=reset, dtype=np.float64, **checks)
        if reset:
            self.sample_shape_: tuple[int, ...] = table.shape[1:]
        if table.shape[1:] != tuple(self.sample_shape_):
            raise InputError(
                f"Each sample has shape {table.shape[1:]}, but had {self.sample_shape_} in fit."
            )
        if reset and table.ndim != 2 + self._by_channel():
            raise InputError(
                f"X has shape {table.shape}. It must be (samples, channels, frames) with "
                '`feature_groups="channels"`, Gram matrices with `kernels="precomputed"`, and '
                "otherwise (samples, columns)."
            )
        ids = range(table.shape[0]) if ids is None else ids.tolist()
        return read_table(table) if sparse.issparse(table) else table.reshape(len(table), -1), ids

    def _models(self, training: KernelTraining) -> list[CKL]:
        targets, stack, loss = training.targets, training.stack, self._loss()
        count = len(targets.values)
        hierarchies = [training.hierarchy.with_exponents(*pair) for pair in self._exponents()]
        if {np.size(self.C), len(hierarchies)} - {1, count}:
            raise InputError(f"An array of `C` or `norm` needs {count} entries, one a problem.")
        Z, weights = training.checked_covariates, targets.weights
        make = partial(CKL, weights=weights, loss=loss, covariates=Z, constraints=self.constraints)
        each = zip(targets.ys, hierarchies * count, np.resize(self.C, count), strict=False)
        return [make(stack, y, tree, C=C) for y, tree, C in each]

    def _run(self, training: KernelTraining, starts: Any, quiet: bool = False) -> list[CKL]:
        """Where problems can share a factorisation, the loop need only certify their solutions."""
        stack, y, weights = training.stack, training.targets.values, training.targets.weights
        shared = len(y) >= _MANY_TARGETS or self.max_basis is not None
        norms = self._ridge_norms(training) if shared and not starts else None
        if norms and suits(stack, len(weights), len(y)):
            ridges, tol = RidgePaths(stack, y.T, weights, np.arange(0)), self._make_loop().tol
            found = ridges.solutions(np.resize(self.C, len(y)), np.resize(norms, len(y)), tol / 2)
            starts = [KernelMachine(sigma=s, alpha=a, b=b) for s, a, b in zip(*found, strict=True)]
        return super()._run(training, starts, quiet)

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
        pulls = signed @ stack.features.T
        slopes = pulls * (self.sigma_ * stack.scales)[:, stack.owners]
        self.intercept_ -= slopes @ training.means
        if table is None or training.kernels is None:
            self.kernels_, self.kernel_names_ = None, stack.names
            return
        self._keep_kernels(training.kernels, training.maps, slopes, stack.owners, table.shape[1])
        if training.free:
            self.covariate_names_, columns = list(training.free), list(training.free.values())
            self.covariate_columns_ = training.free
            self.covariate_coef_ = np.array([found.covariate_coef for _, found in runs])
            self.linear_coef_[:, columns] = self.covariate_coef_
            self.intercept_ -= self.covariate_coef_ @ (weights @ table[:, columns]) / weights.sum()
        self.support_vectors_ = table[self.support_ if stack.grams else self.support_[:0]]
        if training.missing is not None:
            self.column_means_ = column_means(table, weights)
            self.support_weights_ = weights[self.support_]
            self.kernel_means_ = np.zeros_like(self.sigma_)
            for m in (m for m in stack.grams if self.sigma_[:, m].any()):
                self.kernel_means_[:, m] = signed @ stack.grams[m].times(weights / weights.sum())
            means = pulls * (stack.features @ weights / weights.sum() + training.means)
            for m in training.maps:
                self.kernel_means_[:, m] = means[:, stack.owners == m].sum(axis=1)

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
        table, samples = self._read_table(X, reset=False)
        _covariates(table, getattr(self, "covariate_columns_", {}), samples)
        allowed = hasattr(self, "column_means_")
        missing = find_missing(table, self.kernels_, samples, allowed=allowed)
        columns = np.flatnonzero(self.linear_coef_.any(axis=0))
        linear = table if len(columns) == table.shape[1] else table[:, columns]
        linear = with_means(linear, self.column_means_[columns]) if missing else linear
        scores = linear @ self.linear_coef_[:, columns].T + self.intercept_
        listed = () if isinstance(self.kernels_, ColumnKernels) else used
        for m in (m for m in listed if not self.kernels_[m].is_linear):
            if (absent := missing.get(m, np.zeros(len(scores), bool))).any():
                scores[absent] += self.kernel_means_[:, m] * weights[:, m]
            view = self.kernels_[m].view(table[~absent] if absent.any() else table)
            scores[~absent] += self._kernel_scores(m, view, weights[:, m])
        return scores

    def _kernel_scores(self, m: int, view: Matrix, weights: Array) -> Array | float:
        """Return σ_m Σ β_i k_m(x, x_i). A training sample that lacked the view is its mean."""
        assert self.kernels_ is not None
        if any(maps := self.kernel_maps_):
            return maps[m].scores(view, self.mapped_coef_[m]) if maps[m] else 0.0
        if not self.support_vectors_.shape[0]:
            return 0.0
        kernel, coefficients = self.kernels_[m], self.dual_coef_.T * weights
        if (lacking := all_nan(support := kernel.view(self.support_vectors_))).any():
            shares = self.support_weights_[~lacking] / self.support_weights_[~lacking].sum()
            spread = np.outer(shares, coefficients[lacking].sum(axis=0))
            support, coefficients = support[~lacking], coefficients[~lacking] + spread
        return kernel.times(view, support, coefficients)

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
        if loss.regression and loss.has_corner:
            spreads = targets.values[:, targets.weights > 0].std(axis=1)
            low, high = low * spreads.min(), high * spreads.max()
        # Cox fits with little penalty are slow and seldom best, so the search must ask for them.
        high /= 1 if targets.events is None else 10
        low, high = np.round(2 * np.log10([low, high]))
        # A column that is far narrower than the others counts only at a higher C.
        columns = stack.variances(targets.weights)
        columns = (columns * stack.scales[stack.owners])[~np.isin(stack.owners, [*training.maps])]
        usual = np.round(2 * np.log10(_HIGHEST_C * (len(columns) or 1)))
        beyond = high - usual + narrow_powers(columns, 10**0.5)
        steps = np.union1d(np.arange(low, high + 1), beyond[beyond > high])[::-1]
        return (10 ** (steps / 2) / targets.weights[targets.weights > 0].mean()).tolist()

    def _held_out(
        self, training: KernelTraining, candidates: list[Candidate], split: Split
    ) -> Array:
        """Follow one path along C for each norm; under the squared loss, all of it at once."""
        fold, paths = replace(training, targets=training.targets.only(split[0])), []
        y, weights = fold.targets.values.T, fold.targets.weights
        ridges = cache(lambda: RidgePaths(fold.stack, y, weights, split[1]))
        for run in (list(run) for _, run in groupby(candidates, lambda one: one.get("norm"))):
            first, path, tol = copy(self)._set(run[0]), None, self.tol or _SEARCH_TOL
            if len(run) > 1 and isinstance(self.method, str):
                first.tol = tol
                if norms := first._ridge_norms(fold):
                    path = ridges().scores([one["C"] for one in run], norms[0], tol)
            paths.append(first._path_scores(fold, run)[:, split[1]] if path is None else path)
        return np.concatenate(paths)

    def _path_scores(self, fold: KernelTraining, run: list[Candidate]) -> Array:
        """Score every row. Those of no weight are dropped once, unless a budget forbids a copy."""
        stack, Z, wholes = fold.stack, fold.covariates, self._models(fold)
        rows, alpha = np.arange(stack.n_samples), np.zeros(stack.n_samples)
        if stack.memory_gb is None or not stack.grams:
            rows, targets = np.flatnonzero(fold.targets.weights), fold.targets.weighed()
            stack, Z = stack.take(np.arange(len(stack)), rows), None if Z is None else Z[rows]
            fold = replace(fold, stack=stack, targets=targets, covariates=Z)
        path = np.full((len(run), len(alpha), len(wholes)), np.nan)
        for scores, fit in zip(path, self._path(fold, run), strict=True):
            for k, result in enumerate(fit.result_ if fit else ()):
                alpha[rows] = result.solution.alpha
                scores[:, k] = wholes[k].scores(replace(result.solution, alpha=alpha))
        return path

    def _ridge_norms(self, training: KernelTraining) -> list[float] | None:
        """Return the norms on σ, if this is flat MKL under the squared loss, by any method."""
        free = self.method == "auto" and self.solver in ("auto", "native") and not self.memory_gb
        flat = all(not np.any(p) and q <= 1 for p, q in self._exponents())
        plain = not (training.hierarchy.overlaps or training.free or self.constraints)
        if free and flat and plain and self._loss().kind == "squared":
            return [1 / q if q else np.inf for _, q in self._exponents()]
        return None


def _covariates(table: Matrix, free: dict[str, int], samples: Sequence[Any]) -> Array | None:
    """Return the covariates' columns, in which nothing may be missing."""
    Z = dense(table[:, list(free.values())]) if free else np.zeros((0, 0))
    for row, column in np.argwhere(~np.isfinite(Z))[:1]:
        raise InputError(
            f"The covariate {list(free)[column]!r} is missing or infinite in sample "
            f"{samples[row]!r}. Fill it in, or leave that sample out."
        )
    return Z if free else None
