"""The ways of turning instances into features that a search chooses among."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from mil_socp.data.bags import Bags, batches_of
from mil_socp.data.segments import column_squares, stack_rows
from mil_socp.kernels.feature_map import KernelMap
from mil_socp.kernels.functions import Sharpness
from mil_socp.support.checks import is_word
from mil_socp.support.types import Array, Indices, Matrix
from mil_socp.tuning.batch import PRECISION

# Centring a constant column leaves rounding of about this size, relative to the constant.
_CENTRING_ERROR = 1e-12
# The features of this many instances, and their scores, stay in the cache.
_MOST_ROWS = 4096
SPARSE_SCALINGS = ("used", "sized", "unit", "binary")
# Data are sparse if less than this share of their used columns' entries is filled.
_SPARSE_BELOW = 0.1
# Data of this many numbers get fewer steps, and if they are dense, no kernel unless it is named.
LARGE = 2**23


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
        """Fit to the instances of these bags, a few at a time."""
        if kind == "none":
            return cls(kind)
        used = _used_columns(bags)
        if kind in SPARSE_SCALINGS:
            return cls(kind, used)
        means, variances = _moments(_dense(part.rows[:, used]) for part in batches_of(bags))
        spreads = np.sqrt(variances)
        kept = _some_columns(spreads > _CENTRING_ERROR * np.abs(means))
        return cls(kind, used[kept], means[kept], np.where(spreads > 0, spreads, 1.0)[kept])

    def __call__(self, instances: Matrix) -> Matrix:
        """Return the scaled instances."""
        if self.kind == "none":
            return instances
        every = self.columns is None or len(self.columns) == instances.shape[1]
        table = instances if every else instances[:, self.columns]
        if self.kind in SPARSE_SCALINGS:
            table = sparse.csr_array(table)
            if self.kind == "sized":
                # Columns that no training row used count towards a new row's length.
                lengths = sparse.csr_array(np.sqrt((instances * instances).sum(axis=1))[:, None])
                return sparse.hstack([table, lengths], "csr")
            table = table.sign() if self.kind == "binary" else table
            return table if self.kind == "used" else sparse.csr_array(normalize(table))
        table = _dense(table) - self.means
        if self.kind != "centred":
            table /= self.spreads
        return np.arcsinh(2 * table) if self.kind == "damped" else table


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
    """A representation before it is fitted. `sharpness` multiplies the kernel's default gamma."""

    scaling: str
    kernel: Any = "linear"
    sharpness: float = 1.0

    @property
    def name(self) -> str:
        """Such as "standard linear" or "centred rbf×2"."""
        kernel = self.kernel
        if callable(kernel):
            kernel = getattr(kernel, "__name__", type(kernel).__name__)
        scaling = "" if self.scaling == "none" else f"{self.scaling} "
        return scaling + kernel + (f"×{self.sharpness:g}" if self.sharpness != 1 else "")

    def fit(
        self, bags: Bags, weights: Array | None = None, **map_settings: Any
    ) -> tuple[Representation, list[Bags]]:
        """Return the fitted representation, and the bags in it: a few to a part, in `PRECISION`."""
        scaler, kernel_map = Scaler.of(self.scaling, bags), None
        if not is_word(self.kernel, "linear"):
            gamma: Any = None if callable(self.kernel) else Sharpness(self.sharpness)
            kernel_map = KernelMap(kernel=self.kernel, gamma=gamma, **map_settings)
            features = kernel_map._fit_scaled(bags, scaler, weights)
        parts: list[Bags] = []
        gain, first = 1.0, 0
        for part in batches_of(bags, _MOST_ROWS):
            rows = scaler(part.rows) if kernel_map is None else features(scaler(part.rows), first)
            first += rows.shape[0]
            # Columns in their own units may lie beyond the range of single precision.
            gain = gain if parts else 1 / float(abs(rows).max() or 1)
            parts.append(Bags((gain * rows).astype(PRECISION), part.offsets))
        if sparse.issparse(parts[0].rows):
            parts = [Bags(stack_rows([part.rows for part in parts]), bags.offsets)]
        means, variances = _moments(part.rows for part in parts)
        rest = (
            float(variances.sum() ** -0.5)
            if variances.sum() > _CENTRING_ERROR * means @ means
            else 1.0
        )
        for part in parts:
            numbers = part.rows.data if sparse.issparse(part.rows) else part.rows
            numbers *= rest
        return Representation(scaler, kernel_map, gain * rest), parts


def plans_for(bags: Bags, kernels: list[Any]) -> dict[str, Plan]:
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
    filled = sum((part.rows != 0).sum() for part in batches_of(bags))
    if filled >= _SPARSE_BELOW * bags.rows.shape[0] * len(_used_columns(bags)):
        plans = [Plan("damped"), Plan("centred"), Plan("damped", "rbf"), Plan("centred", "rbf", 2)]
        return plans if filled < LARGE else [Plan("standard")]
    return [Plan("sized"), Plan("unit"), Plan("binary")]


def _used_columns(bags: Bags) -> Indices:
    return _some_columns(sum(column_squares(part.rows) for part in batches_of(bags)) > 0)


def _moments(tables: Iterable[Matrix]) -> tuple[Array, Array]:
    """Return the mean and the variance of each column, over the rows of all the tables."""
    counts, means, variances = [], [], []
    for table in tables:
        counts.append(table.shape[0])
        means.append(np.asarray(table.mean(axis=0, dtype=float)))
        if sparse.issparse(table):
            variances.append(np.maximum(column_squares(table) / counts[-1] - means[-1] ** 2, 0))
        else:
            variances.append(table.var(axis=0, dtype=float))
    mean = np.average(means, axis=0, weights=counts)
    return mean, np.average(variances + (np.array(means) - mean) ** 2, axis=0, weights=counts)


def _some_columns(mask: Any) -> Indices:
    """Return the masked columns, or the first if there are none, since a model needs one."""
    return np.flatnonzero(mask) if mask.any() else np.arange(1)


def _dense(table: Matrix) -> Array:
    return table.toarray() if sparse.issparse(table) else table
