"""The ways of turning instances into features that a search chooses among."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.sparsefuncs import mean_variance_axis

from mil_socp.data.bags import Bags, batches_of
from mil_socp.data.segments import column_squares, dense, means_by_segment, stack_rows
from mil_socp.kernels.feature_map import KernelMap
from mil_socp.kernels.functions import KernelFunction, Sharpness
from mil_socp.support.checks import is_word
from mil_socp.support.types import Array, Indices, Matrix

# A search only ranks settings, and single precision doubles its speed.
PRECISION: Any = np.float32
_SPARSE_SCALINGS = ("used", "sized", "unit", "binary")
# Centring a constant column leaves rounding of about this size, relative to the constant.
_CENTRING_ERROR = 1e-12
# The features of this many instances, and their scores, stay in the cache.
_RUN_ROWS = 4096
# Data are sparse if less than this share of their used columns' entries is filled.
_SPARSE_BELOW = 0.1
# Dense data of this many numbers get a kernel only if it is named.
LARGE = 2**23
# On more instances than this, a second kernel map costs much and has gained nothing.
_MOST_FOR_TWO_KERNELS = 10_000


@dataclass(frozen=True, eq=False)
class Scaler:
    """A fitted change of scale. Every kind but "none" leaves out the columns that say nothing.

    ========== ==========================================================================
    "none"     the instances as given
    "centred"  columns less their means
    "standard" those over their standard deviations
    "damped"   arcsinh of twice those, which draws in heavy tails
    "used"     the columns that are not all zero, kept sparse
    "sized"    those, and the row's length, which no linear function of them can tell
    "unit"     the used columns, with each row scaled to length one
    "binary"   their signs, with each row scaled to length one
    ========== ==========================================================================
    """

    kind: str
    columns: Indices | None = None
    means: Array | float = 0.0
    spreads: Array | float = 1.0

    @classmethod
    def of(cls, kind: str, bags: Bags) -> "Scaler":
        """Fit to the instances of these bags."""
        if kind == "none":
            return cls(kind)
        means, variances = column_moments(batches_of(bags, _RUN_ROWS))
        varies = (spreads := np.sqrt(variances)) > _CENTRING_ERROR * np.abs(means)
        mask = varies | (means != 0) if kind in _SPARSE_SCALINGS else varies
        # A model needs one column at least.
        kept = np.flatnonzero(mask) if mask.any() else np.arange(1)
        if kind in _SPARSE_SCALINGS:
            return cls(kind, kept)
        return cls(kind, kept, means[kept], np.where(varies, spreads, 1.0)[kept])

    def __call__(self, instances: Matrix) -> Matrix:
        """Return the scaled instances."""
        if self.kind == "none":
            return instances
        every = self.columns is None or len(self.columns) == instances.shape[1]
        table = instances if every else instances[:, self.columns]
        if self.kind in _SPARSE_SCALINGS:
            table = sparse.csr_array(table)
            if self.kind == "sized":
                # Columns that no training row used count towards a new row's length.
                lengths = np.sqrt((instances * instances).sum(axis=1))
                return sparse.hstack([table, sparse.csr_array(lengths[:, None])], "csr")
            table = table.sign() if self.kind == "binary" else table
            return table if self.kind == "used" else sparse.csr_array(normalize(table))
        table = dense(table) - self.means
        if self.kind != "centred":
            table /= self.spreads / (2 if self.kind == "damped" else 1)
        return np.arcsinh(table, out=table) if self.kind == "damped" else table


@dataclass(frozen=True, eq=False)
class Representation:
    """x ↦ gain · kernel_map(scaler(x)).

    Attributes
    ----------
    scaler : Scaler
    kernel_map : KernelMap or None
        None for the linear kernel.
    gain : float
        Gives the training instances a total variance of one, so that one grid of λ suits all.
    """

    scaler: Scaler
    kernel_map: KernelMap | None
    gain: float

    def features(self, instances: Matrix) -> Matrix:
        """Map stacked instances to the features that a model's `coef` weighs."""
        scaled = self.scaler(instances)
        return self.gain * (scaled if self.kernel_map is None else self.kernel_map.features(scaled))

    def scores(self, instances: Matrix, coef: Array) -> Array:
        """Return ``features(instances) @ coef.T``, without forming a kernel's features."""
        scaled, coef = self.scaler(instances), self.gain * coef
        return scaled @ coef.T if self.kernel_map is None else self.kernel_map.scores(scaled, coef)

    def on_columns(self, coef: Array, width: int) -> tuple[Array, Array]:
        """Return the weights and the offsets that give `scores` from the instances."""
        scaler, weights = self.scaler, np.zeros((len(coef), width))
        if self.kernel_map is not None or scaler.kind not in ("used", "centred", "standard"):
            raise AttributeError("There is no coef_: a model is not linear in the columns.")
        scaled = self.gain * coef / (scaler.spreads if scaler.kind == "standard" else 1)
        weights[:, scaler.columns] = scaled
        return weights, -(scaled * scaler.means).sum(axis=1)


@dataclass(frozen=True)
class Plan:
    """A representation before it is fitted.

    `sharpness` multiplies the kernel's default gamma. A plan `on_means` is fitted to the bags'
    means in place of their instances, and serves mean pooling alone.
    """

    scaling: str
    kernel: str | KernelFunction = "linear"
    sharpness: float = 1.0
    on_means: bool = False

    @property
    def name(self) -> str:
        """Such as "damped linear" or "centred rbf×2"."""
        kernel = self.kernel
        if callable(kernel):
            kernel = getattr(kernel, "__name__", type(kernel).__name__)
        name = f"{self.scaling} {'means' if self.on_means else kernel}".removeprefix("none ")
        return name + (f"×{self.sharpness:g}" if self.sharpness != 1 else "")

    def fit(
        self, bags: Bags, weights: Array, basis: int | None, seed: int
    ) -> tuple[Representation, list[Bags]]:
        """Return the fitted representation, and the bags in it: a few to a run, in `PRECISION`."""
        bags = bag_means(batches_of(bags)) if self.on_means else bags
        scaler, kernel_map, runs = Scaler.of(self.scaling, bags), None, list[Bags]()
        if not is_word(self.kernel, "linear"):
            gamma = None if callable(self.kernel) else Sharpness(self.sharpness)
            kernel_map = KernelMap(
                kernel=self.kernel, gamma=gamma, max_basis=basis, random_state=seed
            )
            mapped = kernel_map._fit_scaled(bags, scaler, weights)
        gain, first = 1.0, 0
        for run in batches_of(bags, _RUN_ROWS):
            rows = scaler(run.rows) if kernel_map is None else mapped(scaler(run.rows), first)
            # Columns in their own units may lie beyond the range of single precision.
            gain, first = gain if runs else 1 / float(abs(rows).max() or 1), first + rows.shape[0]
            runs.append(Bags((gain * rows).astype(PRECISION), run.offsets))
        if sparse.issparse(runs[0].rows):
            runs = [Bags(stack_rows([run.rows for run in runs]), bags.offsets)]
        means, variances = column_moments(runs)
        total = variances.sum()
        rest = float(total**-0.5) if total > _CENTRING_ERROR * means @ means else 1.0
        for table in (run.rows for run in runs):
            table *= rest
        return Representation(scaler, kernel_map, gain * rest), runs


def column_moments(runs: Iterable[Bags]) -> tuple[Array, Array]:
    """Return the mean and the variance of each column, over the instances of all the runs."""

    def measure(table: Matrix) -> tuple[int, Array, Array]:
        if sparse.issparse(table):
            return table.shape[0], *mean_variance_axis(table.astype(float), axis=0)
        means = table.mean(axis=0, dtype=float)
        return len(table), means, column_squares(table - means.astype(table.dtype)) / len(table)

    counts, means, variances = map(np.array, zip(*(measure(run.rows) for run in runs), strict=True))
    mean = (shares := counts / counts.sum()) @ means
    return mean, shares @ (variances + (means - mean) ** 2)


def bag_means(runs: Iterable[Bags]) -> Bags:
    """Return bags that each hold one bag's mean."""
    table = stack_rows([means_by_segment(run.rows, run.offsets) for run in runs])
    return Bags(table, np.arange(table.shape[0] + 1))


def plans_for(bags: Bags, kernels: list[str | KernelFunction]) -> dict[str, Plan]:
    """Return the representations to try, by name."""
    usual, named = _usual_plans(bags), {}
    for number, entry in enumerate(kernels, 1):
        matching = [plan for plan in usual if entry in ("auto", plan.kernel)]
        for plan in matching or [Plan("none" if callable(entry) else usual[0].scaling, entry)]:
            named[plan.name + f" ({number})" * (callable(entry) and plan.name in named)] = plan
    return named


def _usual_plans(bags: Bags) -> list[Plan]:
    """Judge sparsity by the values, so that how they are stored does not change the search."""
    if bags.rows.ndim == 3:
        return [Plan("none", "gak", sharpness) for sharpness in (1.0, 4.0, 16.0)]
    filled = np.sum([(run.rows != 0).sum(axis=0) for run in batches_of(bags, _RUN_ROWS)], axis=0)
    if filled.sum() < _SPARSE_BELOW * bags.rows.shape[0] * np.count_nonzero(filled):
        return [Plan("unit"), Plan("sized"), Plan("binary")]
    plans = [Plan("damped"), Plan("standard", on_means=True)]
    if filled.sum() < LARGE:
        plans += [Plan("damped", "rbf"), Plan("centred")]
        plans += [Plan("centred", "rbf", 2.0)] if bags.offsets[-1] < _MOST_FOR_TWO_KERNELS else []
    return plans
