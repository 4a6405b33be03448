"""The kernels K_1 … K_M on one set of samples."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas

from mil_socp.data.segments import offsets_of, summing_matrix
from mil_socp.exceptions import InputError, MemoryLimitError
from mil_socp.kernels import sources
from mil_socp.kernels.grams import (
    ComputedGram,
    StoredGram,
    checked_gram,
    mirrored,
    triangle_size,
    unpack_upper,
)
from mil_socp.kernels.kernel import Kernel
from mil_socp.kernels.scaling import check_scaling, column_spreads, scales_from, variance_from
from mil_socp.support.checks import check_number, check_weights
from mil_socp.support.memory import format_bytes, require_memory
from mil_socp.support.types import Array, Indices

# A function whose Gram matrix is never held whole is checked on about this many samples.
_CHECKED_SAMPLES = 500


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KernelStack:
    """Kernels on one set of samples. Make one with `linear`, `from_grams` or `from_kernels`.

    Attributes
    ----------
    names : list
        One for each kernel.
    features : ndarray of shape (n_features, n_samples)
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
    features: Array
    owners: Indices
    grams: dict[int, StoredGram | ComputedGram]
    scales: Array
    memory_gb: float | None = None

    @classmethod
    def linear(cls, X: Any, *, names: Iterable[Any] | None = None) -> KernelStack:
        """Make one linear kernel of each column of X, of shape (n_samples, n_columns)."""
        table = sources.read_table(X)
        count = table.shape[1]
        listed = sources.column_names(X, count) if names is None else names
        return cls._of(sources.read_names(listed, count), table.T, np.arange(count), {})

    @classmethod
    def from_grams(cls, grams: Any, *, names: Iterable[Any] | None = None) -> KernelStack:
        """Take Gram matrices: a list, a dict by name, or an array of shape (n, n, n_kernels).

        Each must be symmetric and positive semidefinite, to single precision.
        """
        named = sources.read_grams(grams, names)
        order = max(np.shape(next(iter(named.values()))), default=0)
        require_memory(
            sources.gram_bytes(len(named), order) + sources.work_bytes(order),
            f"A copy of {len(named)} Gram matrices of {order} samples",
            "Give the kernels as functions, with a budget in memory_gb=.",
        )
        stored: dict[int, StoredGram | ComputedGram] = {
            m: StoredGram.of(checked_gram(matrix, name))
            for m, (name, matrix) in enumerate(named.items())
        }
        return cls._of(list(named), np.empty((0, order)), np.empty(0, dtype=np.intp), stored)

    @classmethod
    def from_kernels(cls, X: Any, kernels: Any, *, memory_gb: float | None = None) -> KernelStack:
        """Compute kernels from the data.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_columns)
        kernels : list, or dict by name
            Each is a `Kernel`, a function of all the columns, or a pair (function, columns).
        memory_gb : float, optional
            The most gigabytes for Gram matrices, a loop's own included. Where they need more,
            they are computed on demand. With no budget, those that do not fit are refused.
        """
        table = sources.read_table(X)
        listed = sources.read_kernels(kernels, sources.column_names(X, table.shape[1]))
        n_samples, n_grams = len(table), sum(not kernel.is_linear for kernel in listed)
        store = _may_store(n_grams, n_samples, memory_gb)
        views = [
            kernel.view(table).reshape(n_samples, -1) if kernel.is_linear else table[:, :0]
            for kernel in listed
        ]
        owners = np.repeat(np.arange(len(listed)), [view.shape[1] for view in views])
        grams = {m: _gram_of(k, table, store) for m, k in enumerate(listed) if not k.is_linear}
        stack = cls._of([kernel.name for kernel in listed], np.hstack(views).T, owners, grams)
        return replace(stack, memory_gb=memory_gb)

    @classmethod
    def _of(
        cls, names: list[Any], features: Array, owners: Indices, grams: dict[int, Any]
    ) -> KernelStack:
        for feature, sample in np.argwhere(~np.isfinite(features))[:1]:
            name = names[owners[feature]]
            raise InputError(f"The kernel {name!r} has NaN or infinity in sample {sample}.")
        features, scales = np.ascontiguousarray(features), np.ones(len(names))
        return cls(names=names, features=features, owners=owners, grams=grams, scales=scales)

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
    def widths(self) -> Indices:
        """The number of columns of each kernel; zero for a Gram matrix."""
        return np.bincount(self.owners, minlength=len(self))

    def scaled(self, scaling: str | None = "variance", *, weights: Any = None) -> KernelStack:
        """Give each kernel unit "variance" in feature space, or unit "trace". Nothing is copied.

        `weights` say how many times each sample counts.
        """
        if (scaling := check_scaling(scaling)) is None:
            return self
        weights = check_weights(weights, self.n_samples, "sample")
        spreads = self._by_kernel(column_spreads(self.features.T, scaling, weights))
        total = weights.sum()
        for m, gram in self.grams.items():
            spreads[m] = weights @ gram.diagonal()
            if scaling == "variance":
                spreads[m] = variance_from(spreads[m] / total, gram.square(weights / total))
        return replace(self, scales=scales_from(spreads))

    def gram(self, kernel: int) -> Array:
        """Return one kernel's Gram matrix, of shape (n_samples, n_samples)."""
        return self.take(np.array([kernel])).combine(np.ones(1))

    def combine(self, sigma: Array) -> Array:
        """Return Σ σ_m K_m, of shape (n_samples, n_samples)."""
        return mirrored(self.combine_upper(sigma))

    def combine_upper(self, sigma: Array) -> Array:
        """Return the upper triangle of Σ σ_m K_m, in Fortran order for LAPACK."""
        order, weights = self.n_samples, sigma * self.scales
        what = f"The combined kernel of {order} samples"
        require_memory(sources.work_bytes(order), what, "Fit on fewer samples.")
        packed = np.zeros(triangle_size(order) if self.grams else 0)
        for m, gram in self.grams.items():
            if weights[m]:
                packed = blas.daxpy(gram.triangle(), packed, a=weights[m])
        upper = unpack_upper(packed, order) if self.grams else np.zeros((order, order), order="F")
        rows = self.weighted_features(sigma)
        return blas.dsyrk(1.0, rows.T, 1.0, upper, overwrite_c=True) if len(rows) else upper

    def weighted_features(self, sigma: Array) -> Array:
        """Return the features of the linear kernels with σ > 0, each times sqrt(σ)."""
        roots = np.sqrt(sigma * self.scales)[self.owners]
        kept = slice(None) if roots.all() else roots > 0
        return self.features[kept] * roots[kept, None]

    def products(self, vector: Array) -> Array:
        """Return K_m v for every kernel, of shape (n_kernels, n_samples)."""
        slopes = self.features @ vector * self.scales[self.owners]
        if len(self.features) == len(self) and not self.grams:
            return self.features * slopes[:, None]
        products = summing_matrix(offsets_of(self.widths), slopes) @ self.features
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
        scores = (weights[self.owners] * slopes) @ self.features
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
            gram = StoredGram.of(self.combine_upper(sigma))
            return self._of(["merged"], self.features[:0], self.owners[:0], {0: gram})
        rows = self.weighted_features(sigma)
        return self._of(["merged"], rows, np.zeros(len(rows), dtype=np.intp), {})

    def take(self, kernels: Indices, samples: Indices | None = None) -> KernelStack:
        """Keep some kernels, and some samples. Both are positions, in rising order."""
        rows = np.isin(self.owners, np.arange(len(self))[kernels])
        features = self.features if rows.all() else self.features[rows]
        chosen = np.arange(len(self))[kernels].tolist()
        grams = {new: self.grams[old] for new, old in enumerate(chosen) if old in self.grams}
        if samples is not None and len(samples) < self.n_samples:
            features = np.ascontiguousarray(features[:, samples])
            grams = {m: gram.take(samples) for m, gram in grams.items()}
        return replace(
            self,
            names=[self.names[m] for m in chosen],
            features=features,
            owners=np.repeat(np.arange(len(chosen)), self.widths[kernels]),
            grams=grams,
            scales=self.scales[kernels],
        )

    def fits(self, n_samples: int) -> bool:
        """Tell whether the budget holds every Gram matrix on so many samples."""
        return self._capacity(n_samples) >= len(self.grams)

    def within_budget(self) -> KernelStack:
        """Store as many of the Gram matrices that are made on demand as the budget holds."""
        grams = dict(self.grams)
        for m, gram in list(grams.items())[: self._capacity(self.n_samples)]:
            grams[m] = gram.stored() if isinstance(gram, ComputedGram) else gram
        return replace(self, grams=grams)

    def _capacity(self, n_samples: int) -> int:
        if self.memory_gb is None:
            return len(self)
        spare = self.memory_gb * 1e9 - sources.work_bytes(n_samples)
        return max(int(spare // sources.gram_bytes(1, n_samples)), 0)

    def _by_kernel(self, feature_values: Array) -> Array:
        return np.bincount(self.owners, feature_values, len(self)).astype(float, copy=False)


def _may_store(n_grams: int, n_samples: int, memory_gb: float | None) -> bool:
    """Tell whether every Gram matrix is to be stored, and refuse what cannot fit either way."""
    budget = np.inf if memory_gb is None else 1e9 * check_number("memory_gb", memory_gb)
    work = sources.work_bytes(n_samples) if n_grams else 0
    if work > budget:
        raise MemoryLimitError(
            f"memory_gb={memory_gb} is too little for {n_samples} samples: the combined kernel "
            f"and its factor alone need {format_bytes(work)}."
        )
    needed = sources.gram_bytes(n_grams, n_samples) + work
    require_memory(
        min(needed, budget),
        f"The {n_grams} Gram matrices of {n_samples} samples",
        "State a budget that fits with memory_gb=, and they are computed on demand instead.",
    )
    return needed <= budget


def _gram_of(kernel: Kernel, table: Array, store: bool) -> StoredGram | ComputedGram:
    if not callable(kernel.function):
        raise InputError(
            f"The kernel {kernel.name!r} must be a function, not {kernel.function!r}. "
            "The estimators take names, and kernel_dictionary gives the usual functions."
        )
    gram = ComputedGram(kernel, table, np.arange(len(table)))
    if kernel.is_known_definite:
        return gram.stored() if store else gram
    if store:
        return StoredGram.of(checked_gram(gram.dense(), kernel.name))
    probe = gram.samples[:: max(gram.order // _CHECKED_SAMPLES, 1)]
    checked_gram(gram.take(probe).dense(), kernel.name)
    return gram
