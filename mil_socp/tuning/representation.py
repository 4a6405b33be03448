"""The ways of turning instances into features that a search chooses among."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares, scale_rows
from mil_socp.kernels.feature_map import KernelMap
from mil_socp.kernels.named import Sharpness, is_linear
from mil_socp.support.types import Array, Indices, Matrix

# Centring a constant column leaves rounding of about this size, relative to the constant.
_ROUNDING = 1e-12
SPARSE_SCALINGS = ("used", "unit", "binary")


@dataclass(frozen=True, eq=False)
class Scaler:
    """A fitted change of scale. Every kind but "none" leaves out the columns that say nothing.

    ========== ==========================================================================
    "none"     the instances as given
    "centred"  columns less their means
    "standard" those over their standard deviations
    "damped"   arcsinh of twice those, which draws in heavy tails
    "used"     the columns that are not all zero, kept sparse
    "unit"     those, with each row scaled to length one
    "binary"   their signs, with each row scaled to length one
    ========== ==========================================================================
    """

    kind: str
    columns: Indices | None = None
    means: Array | float = 0.0
    spreads: Array | float = 1.0

    @classmethod
    def of(cls, kind: str, instances: Matrix) -> "Scaler":
        """Fit to stacked instances."""
        if kind == "none":
            return cls(kind)
        if kind in SPARSE_SCALINGS:
            return cls(kind, _some_columns(column_squares(instances) > 0))
        used = _some_columns(column_squares(instances) > 0)
        table = _dense(instances[:, used])
        means, spreads = table.mean(axis=0), table.std(axis=0)
        kept = _some_columns(spreads > _ROUNDING * np.abs(means))
        return cls(kind, used[kept], means[kept], np.where(spreads > 0, spreads, 1.0)[kept])

    def __call__(self, instances: Matrix) -> Matrix:
        """Return the scaled instances."""
        if self.kind == "none":
            return instances
        table = instances[:, self.columns]
        if self.kind in SPARSE_SCALINGS:
            table = sparse.csr_array(table)
            table = table.sign() if self.kind == "binary" else table
            return table if self.kind == "used" else _unit_rows(table)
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
    ) -> tuple[Representation, Bags]:
        """Return the fitted representation, and the bags in it."""
        scaler, kernel_map = Scaler.of(self.scaling, bags.instances), None
        mapped = Bags(scaler(bags.instances), bags.offsets)
        if not is_linear(self.kernel):
            gamma = None if callable(self.kernel) else Sharpness(self.sharpness)
            kernel_map = KernelMap(kernel=self.kernel, gamma=gamma, **map_settings)
            mapped = kernel_map.fit_map(mapped, weights)
        gain = _gain(mapped.instances)
        return Representation(scaler, kernel_map, gain), Bags(gain * mapped.instances, bags.offsets)


def _gain(features: Matrix) -> float:
    mean_square = column_squares(features).sum() / features.shape[0]
    variance = mean_square - np.square(features.mean(axis=0)).sum()
    return float(variance**-0.5) if variance > _ROUNDING * mean_square else 1.0


def _some_columns(mask: Any) -> Indices:
    """Return the masked columns, or the first if there are none, since a model needs one."""
    return np.flatnonzero(mask) if mask.any() else np.arange(1)


def _dense(table: Matrix) -> Array:
    return table.toarray() if sparse.issparse(table) else table


def _unit_rows(table: Matrix) -> Matrix:
    lengths = np.sqrt((table * table).sum(axis=1))
    return scale_rows(table, 1 / np.where(lengths > 0, lengths, 1))
