"""The kernels K_1 … K_M on one set of samples."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from sklearn.utils import assert_all_finite, check_array, gen_batches

from mil_socp.data.segments import dense, offsets_of, scale_rows, summing_matrix
from mil_socp.exceptions import InputError, MemoryLimitError
from mil_socp.kernels.functions import evenly_spaced
from mil_socp.kernels.grams import (
    ComputedGram,
    StoredGram,
    add_outer_products,
    checked_gram,
    read_grams,
    store_all,
    triangle_size,
)
from mil_socp.kernels.kernel import (
    ColumnKernels,
    column_names,
    linear_columns,
    read_kernels,
    read_names,
)
from mil_socp.kernels.views import column_means, with_means
from mil_socp.support.checks import check_choice, check_number, check_weights
from mil_socp.support.resources import format_bytes, require_memory
from mil_socp.support.types import Array, Indices, Mask, Matrix

# A function whose Gram matrix is never held whole is checked on this many samples.
_CHECKED_SAMPLES = 500
# A variance that is this small a part of the mean square is rounding error.
_CANCELLED = 1e-13
_STRIP_ENTRIES = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class KernelStack:
    """Kernels on one set of samples. Make one with `linear`, `from_grams` or `from_kernels`.

    Attributes
    ----------
    names : list
        One for each kernel.
    features : ndarray or csr_array of shape (n_features, n_samples)
        The columns of the linear kernels, which never become Gram matrices.
    owners : ndarray of shape (n_features,)
        The kernel of each feature, in rising order.
    grams : dict
        The other kernels by position, each stored or computed on demand.
    scales : ndarray of shape (n_kernels,)
        The multiplier of each kernel, which `scaled` sets and every method applies.
    memory_gb : float or None
        The budget for Gram matrices, where one was stated.
    """

    names: list[Any]
    features: Matrix
    owners: Indices
    grams: dict[int, StoredGram | ComputedGram]
    scales: Array
    memory_gb: float | None = None

    @classmethod
    def linear(cls, X: Any, *, names: Iterable[Any] | None = None) -> KernelStack:
        """Make one linear kernel of each column of X, of shape (n_samples, n_columns)."""
        count = (table := read_table(X)).shape[1]
        listed = read_names(column_names(X, count) if names is None else names, count)
        return cls.of_features(listed, table.T, np.arange(count))

    @classmethod
    def from_grams(cls, grams: Any, *, names: Iterable[Any] | None = None) -> KernelStack:
        """Take Gram matrices: a list, a dict by name, or an array of shape (n, n, n_kernels).

        Each must be symmetric and positive semidefinite, to single precision.
        """
        named = read_grams(grams, names)
        order = max(np.shape(next(iter(named.values()))), default=0)
        _may_store(len(named), order, None)
        stored = (StoredGram.of(checked_gram(matrix, name)) for name, matrix in named.items())
        none, ones = np.empty((0, order)), np.ones(len(named))
        return cls(list(named), none, np.arange(0), dict(enumerate(stored)), ones)

    @classmethod
    def from_kernels(
        cls,
        X: Any,
        kernels: Any,
        *,
        memory_gb: float | None = None,
        missing: Mapping[int, Mask] | None = None,
        weights: Array | None = None,
    ) -> KernelStack:
        """Compute kernels from the data.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_columns)
        kernels : list, or dict by name
            Each is a `Kernel`, a function of all the columns, or a pair (function, columns).
        memory_gb : float, optional
            The most gigabytes for Gram matrices, a loop's own included. Where they need more,
            they are computed on demand. With no budget, those that do not fit are refused.
        missing : dict, optional
            By a kernel's position, a mask of the samples that lack its view. Each stands at the
            mean of the others in that kernel's feature space, under `weights`.
        weights : array of shape (n_samples,), optional
        """
        if isinstance(kernels, ColumnKernels):
            table = X if kernels.columns is None else X[:, kernels.columns]
            return replace(cls.linear(table, names=kernels.names), memory_gb=memory_gb)
        table, missing = read_table(X), missing or {}
        listed = read_kernels(kernels, column_names(X, table.shape[1]))
        weights = check_weights(weights, table.shape[0], "sample")
        every = np.arange(len(weights))
        grams = {m: ComputedGram(k, table, every) for m, k in enumerate(listed) if not k.is_linear}
        store = _may_store(len(grams), len(every), memory_gb)
        for m, gram in grams.items():
            if not callable(gram.kernel.function):
                raise InputError(f"The kernel {gram.kernel.name!r} must be a function.")
            grams[m] = gram.with_missing(missing[m], weights) if m in missing else gram
            if not (store or gram.kernel.is_known_definite):
                grams[m].take(evenly_spaced(every, _CHECKED_SAMPLES)).checked()
        held = store_all(list(grams.values())) if store else grams.values()
        columns, owners = linear_columns(listed, table.shape[1])
        features = table[:, columns]
        features = with_means(features, column_means(features, weights)) if missing else features
        stack = cls.of_features([kernel.name for kernel in listed], features.T, owners)
        return replace(stack, grams=dict(zip(grams, held, strict=True)), memory_gb=memory_gb)

    @classmethod
    def of_features(cls, names: list[Any], features: Matrix, owners: Indices) -> KernelStack:
        """Make linear kernels of the attributes by these names, with no copy where it can."""
        features = features.tocsr() if sparse.issparse(features) else np.ascontiguousarray(features)
        assert_all_finite(features, input_name="X")
        return cls(names, features, owners, {}, np.ones(len(names)))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"KernelStack({len(self)} kernels, {self.n_samples} samples)"

    @property
    def n_samples(self) -> int:
        """The order of each Gram matrix."""
        return self.features.shape[1]

    @property
    def on_demand(self) -> bool:
        """Whether some Gram matrices are computed anew at each use."""
        return any(isinstance(gram, ComputedGram) for gram in self.grams.values())

    @cached_property
    def single_features(self) -> np.ndarray:
        """The features in single precision, for a solver's early steps."""
        return self.features.astype(np.float32)

    @cached_property
    def by_column(self) -> bool:
        """Whether every kernel is linear, on one column."""
        return bool((self.widths == 1).all())

    @cached_property
    def widths(self) -> Indices:
        """The number of columns of each kernel; zero for a Gram matrix."""
        return np.bincount(self.owners, minlength=len(self))

    @cached_property
    def factors(self) -> tuple[Array, Indices]:
        """Each K_m as F_m F_mᵀ: the F_m side by side, and their widths."""
        blocks = []
        for m in range(len(self)):
            triangle, pivots, rank, _ = lapack.dpstrf(self.gram(m), lower=True)
            blocks.append(np.tril(triangle)[pivots.argsort(), : max(rank, 1)])
        return np.hstack(blocks), np.array([block.shape[1] for block in blocks])

    def scaled(self, scaling: str | None = "variance", *, weights: Any = None) -> KernelStack:
        """Give each kernel unit "variance" in feature space, or unit "trace". Nothing is copied.

        `weights` say how many times each sample counts.
        """
        if scaling is None:
            return self
        weights = check_weights(weights, self.n_samples, "sample")
        table, shares = self.features.T, weights / weights.sum()
        is_trace = check_choice("kernel_scaling", scaling, ("variance", "trace")) == "trace"
        spreads = self._by_kernel(weights @ (table * table) if is_trace else self.variances(shares))
        for m, gram in self.grams.items():
            spreads[m] = weights @ gram.diagonal()
            if scaling == "variance":
                spreads[m] = _variance_from(spreads[m] / weights.sum(), gram.square(shares))
        # A constant kernel is left as it is.
        return replace(self, scales=1 / np.where(spreads > 0, spreads, 1))

    def variances(self, weights: Array) -> Array:
        """Return each feature's variance, before scaling."""
        means = (shares := weights / weights.sum()) @ (table := self.features.T)
        if sparse.issparse(table):
            return _variance_from(shares @ (table * table), means**2)
        strips = gen_batches(self.n_samples, _STRIP_ENTRIES // (len(means) + 1) + 1)
        variances = sum(shares[at] @ (table[at] - means) ** 2 for at in strips)
        return np.where(variances > (_CANCELLED * means) ** 2, variances, 0)

    def varying(self, weights: Array) -> Mask:
        """Tell which kernels are not linear ones of constant columns."""
        return (self._by_kernel(self.variances(weights)) > 0) | (self.widths == 0)

    def gram(self, kernel: int) -> Array:
        """Return one kernel's Gram matrix, of shape (n_samples, n_samples)."""
        return self.take(np.array([kernel])).combine(np.ones(1))

    def combine(self, sigma: Array) -> Array:
        """Return Σ σ_m K_m, of shape (n_samples, n_samples)."""
        upper = self.combine_upper(sigma)
        upper += np.triu(upper, 1).T
        return upper.T

    def combine_upper(self, sigma: Array) -> Array:
        """Return the upper triangle of Σ σ_m K_m, in Fortran order for LAPACK."""
        order, weights = self.n_samples, sigma * self.scales
        what = f"The combined kernel of {order} samples"
        require_memory(_work_bytes(order), what, "Fit on fewer samples.")
        packed = np.zeros(triangle_size(order) if self.grams else 0)
        for m, gram in self.grams.items():
            if weights[m]:
                packed = blas.daxpy(gram.triangle(), packed, a=weights[m])
        upper = lapack.dtpttr(order, packed)[0] if self.grams else np.zeros((order, order)).T
        return add_outer_products(upper, self.weighted_features(sigma))

    def weighted_features(self, sigma: Array) -> Matrix:
        """Return the features of the linear kernels with σ > 0, each times sqrt(σ)."""
        roots = np.sqrt(sigma * self.scales)[self.owners]
        rows = self.features if roots.all() else self.features[np.flatnonzero(roots)]
        return scale_rows(rows, roots[roots > 0])

    def products(self, vector: Array) -> Matrix:
        """Return K_m v for every kernel, of shape (n_kernels, n_samples).

        It is sparse where the features are, and the kernels outnumber the samples.
        """
        slopes = self.features @ vector * self.scales[self.owners]
        if len(self) == 1 or not slopes.size:
            # With one linear kernel or none, making a sparse matrix would cost most of the time.
            products = np.zeros((len(self), 1)) + slopes @ self.features
        else:
            products = summing_matrix(offsets_of(self.widths), slopes) @ self.features
        products = dense(products) if self.grams or len(self) <= self.n_samples else products
        for m, gram in self.grams.items():
            products[m] = self.scales[m] * gram.times(vector)
        return products

    def squares(self, vector: Array) -> Array:
        """Return vᵀK_m v for every kernel."""
        return self.measure(vector, np.zeros(len(self)))[0]

    def measure(self, vector: Array, sigma: Array, *, idle: bool = True) -> tuple[Array, Array]:
        """Return `squares` and Σ σ_m K_m v, in one pass.

        With ``idle=False`` the Gram matrices without a weight are skipped, and show zero.
        """
        slopes, weights = self.features @ vector, sigma * self.scales
        squares = self._by_kernel(slopes**2)
        scores = (weights[self.owners] * slopes) @ self.features if weights.any() else 0.0 * vector
        for m, gram in self.grams.items() if vector.any() else ():
            if weights[m]:
                product = gram.times(vector)
                scores += weights[m] * product
                squares[m] = vector @ product
            elif idle:
                squares[m] = gram.square(vector)
        return np.maximum(squares * self.scales, 0), scores

    def merged(self, sigma: Array) -> KernelStack:
        """Return the stack whose one kernel is Σ σ_m K_m."""
        if any(sigma[m] for m in self.grams):
            gram, none = StoredGram.of(self.combine_upper(sigma)), np.empty((0, self.n_samples))
            return KernelStack(["merged"], none, self.owners[:0], {0: gram}, np.ones(1))
        rows = self.weighted_features(sigma)
        return self.of_features(["merged"], rows, np.zeros(rows.shape[0], dtype=np.intp))

    def take(self, kernels: Indices, samples: Indices | None = None) -> KernelStack:
        """Keep some kernels, and some samples. Both are positions, in rising order."""
        if len(kernels) == len(self) and (samples is None or len(samples) == self.n_samples):
            return self
        chosen = np.arange(len(self))[kernels].tolist()
        rows = np.flatnonzero(np.isin(self.owners, chosen))
        features = self.features if len(rows) == len(self.owners) else self.features[rows]
        grams = {new: self.grams[old] for new, old in enumerate(chosen) if old in self.grams}
        if samples is not None and len(samples) < self.n_samples:
            is_sparse = sparse.issparse(features)
            features = features[:, samples] if is_sparse else features.take(samples, axis=1)
            grams = {m: gram.take(samples) for m, gram in grams.items()}
        names, scales = [self.names[m] for m in chosen], self.scales[kernels]
        owners = np.repeat(np.arange(len(chosen)), self.widths[kernels])
        return KernelStack(names, features, owners, grams, scales, self.memory_gb)

    def fits(self, n_samples: int) -> bool:
        """Tell whether the budget holds every Gram matrix on so many samples."""
        return self._capacity(n_samples) >= len(self.grams)

    def within_budget(self) -> KernelStack:
        """Store as many of the Gram matrices that are made on demand as the budget holds."""
        first = list(self.grams.items())[: self._capacity(self.n_samples)]
        stored = {m: StoredGram(gram.order, gram.triangle()) for m, gram in first}
        return replace(self, grams=self.grams | stored)

    def centred(self, weights: Array, *, in_place: bool = False) -> tuple[KernelStack, Array]:
        """Return the stack with its features centred, unless they are sparse, and the shifts."""
        if sparse.issparse(self.features):
            return self, np.zeros(len(self.owners))
        means, out = self.features @ weights / weights.sum(), self.features if in_place else None
        return replace(self, features=np.subtract(self.features, means[:, None], out=out)), means

    def _capacity(self, n_samples: int) -> int:
        spare = (self.memory_gb or np.inf) * 1e9 - _work_bytes(n_samples)
        return int(np.clip(spare / (8 * triangle_size(n_samples)), 0, len(self)))

    def _by_kernel(self, feature_values: Array) -> Array:
        return np.bincount(self.owners, feature_values, len(self)).astype(float, copy=False)


def _may_store(n_grams: int, n_samples: int, memory_gb: float | None) -> bool:
    """Tell whether every Gram matrix is to be stored, and refuse what cannot fit either way."""
    budget = np.inf if memory_gb is None else 1e9 * check_number("memory_gb", memory_gb)
    work = _work_bytes(n_samples) if n_grams else 0
    if work > budget:
        raise MemoryLimitError(
            f"`memory_gb={memory_gb}` is too little for {n_samples} samples: the combined kernel "
            f"and its factor alone need {format_bytes(work)}. `max_basis=500` needs neither."
        )
    needed = 8 * n_grams * triangle_size(n_samples) + work
    require_memory(
        min(needed, budget),
        f"The {n_grams} Gram matrices of {n_samples} samples",
        "Give the kernels as functions, with `max_basis=500`, which approximates each in memory "
        "that grows linearly; or with a budget in `memory_gb=`, which computes them on demand.",
    )
    return needed <= budget


def _variance_from(mean_square: Any, squared_mean: Any) -> Any:
    """Subtract the two, giving zero where only rounding error would be left."""
    variance = mean_square - squared_mean
    return np.where(variance > _CANCELLED * mean_square, variance, 0.0)


def read_table(X: Any) -> Matrix:
    """Return a copy of X as a 2-D array of floats, which is sparse if X is."""
    table = check_array(X, "csr", dtype=float, copy=True, ensure_all_finite=False, input_name="X")
    if sparse.issparse(table):
        table = sparse.csr_array(table)
        table.sum_duplicates()
    return table


def _work_bytes(n_samples: int) -> float:
    """Return the memory that a loop needs for the combined kernel and its factor."""
    return 16.0 * n_samples**2
