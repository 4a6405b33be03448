"""Kernel functions, their names, and the bandwidths that the data suggest for them."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import sparse

from mil_socp.data.bag_input import as_series
from mil_socp.data.segments import dense
from mil_socp.exceptions import BandwidthWarning, warn_caller
from mil_socp.support.checks import check_choice, check_count, check_number, import_extra
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Matrix

KernelFunction: TypeAlias = Callable[[Any, Any], Array]
KERNELS = ("linear", "poly", "rbf", "gak")
# The named kernels on which each setting acts.
_KERNELS_OF = {"gamma": ("gak", "poly", "rbf"), "degree": ("poly",), "coef0": ("poly",)}
_ROWS_FOR_ORIGIN, _ROWS_FOR_MEDIAN = 9, 500
# Aligning a pair of series holds about this many tables of one length by the other.
_ALIGNMENT_TABLES = 4
PROBED_SAMPLES = 300
# A sample is isolated if its similarity to every different sample is below the first of these.
_ISOLATED, _IDENTICAL = 1e-3, 1 - 1e-9


def inner_products(left: Matrix, right: Matrix) -> Array:
    """Return x·x′ for every row x of `left` and x′ of `right`."""
    return np.asarray(dense(left @ right.T), dtype=float)


def _origin_of(samples: Matrix) -> Array | float:
    """Return a point amid dense samples, which one huge value cannot drag away."""
    if sparse.issparse(samples):
        return 0.0
    few = samples[:: len(samples) // _ROWS_FOR_ORIGIN + 1]
    return np.sort(few, axis=0)[len(few) // 2]


def squared_distances(left: Matrix, right: Matrix) -> Array:
    """Return ‖x − x′‖² for every row x of `left` and x′ of `right`."""
    # Far from the origin, the expansion below would cancel to noise.
    origin = 0.0 if sparse.issparse(left) else _origin_of(right)
    left, right = left - origin, right - origin
    distances = inner_products(left, right)
    distances *= -2
    distances += (left * left).sum(axis=1)[:, None]
    distances += (right * right).sum(axis=1)
    return np.maximum(distances, 0, out=distances)


@dataclass(frozen=True)
class Linear:
    """k(x, x′) = x·x′."""

    __call__ = staticmethod(inner_products)


@dataclass(frozen=True)
class Polynomial:
    """k(x, x′) = (gamma x·x′ + coef0)^degree."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0
    basis = staticmethod(inner_products)

    def __call__(self, left: Matrix, right: Matrix) -> Array:
        """Return the (n_left, n_right) kernel matrix."""
        return self.of_basis(self.basis(left, right))

    def of_basis(self, products: Array, out: Array | None = None) -> Array:
        """Return the kernel's values, given x·x′."""
        values = np.multiply(products, self.gamma, out=out)
        values += self.coef0
        # NumPy's cube is many times slower than a product.
        values *= values ** (self.degree - 1)
        return values


@dataclass(frozen=True)
class Gaussian:
    """k(x, x′) = exp(−gamma ‖x − x′‖²)."""

    gamma: float
    basis = staticmethod(squared_distances)

    def __call__(self, left: Matrix, right: Matrix) -> Array:
        """Return the (n_left, n_right) kernel matrix."""
        return self.of_basis(distances := self.basis(left, right), out=distances)

    def of_basis(self, distances: Array, out: Array | None = None) -> Array:
        """Return the kernel's values, given ‖x − x′‖²."""
        exponents = np.multiply(distances, -self.gamma, out=out)
        return np.exp(exponents, out=exponents)


@dataclass(frozen=True)
class GlobalAlignment:
    """The sum over all alignments of two series, normalised so that k(x, x) = 1.

    An alignment weighs the product, over its pairs of steps, of g / (2 − g) with
    g = exp(−gamma ‖x_s − x′_t‖²). It needs tslearn, whose σ is 1 / sqrt(2 gamma).

    Parameters
    ----------
    gamma : float
    """

    gamma: float
    takes_series: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma)

    @classmethod
    def for_series(cls, samples: Any, *, weights: Array | None = None) -> "GlobalAlignment":
        """Take σ = the median distance between steps × sqrt(the median length)."""
        series = as_series(samples)
        weights = np.ones(len(series)) if weights is None else weights
        present = ~np.isnan(series[:, :, 0])
        lengths = present.sum(axis=1)
        distance = _median_squared_distance(series[present], np.repeat(weights, lengths))
        return cls(1 / (2 * _weighted_median(lengths, weights) * distance))

    def __call__(self, left: Any, right: Any) -> Array:
        """Return the (n_left, n_right) kernel matrix.

        Parameters
        ----------
        left, right : list of (length,) or (length, channels) arrays
            Or one (n, length[, channels]) array, in which short series end in NaN.
        """
        metrics = import_extra("tslearn.metrics", extra="series", purpose="The alignment kernel")
        rows, columns = as_series(left), as_series(right)
        longest = max(rows.shape[1], columns.shape[1])
        what = f"Aligning series of {longest} steps"
        require_memory(8.0 * _ALIGNMENT_TABLES * longest**2, what, "Downsample them.")
        # Given one collection, tslearn computes one triangle.
        other = None if np.array_equal(rows, columns, equal_nan=True) else columns
        return np.asarray(metrics.cdist_gak(rows, other, sigma=(2 * self.gamma) ** -0.5))


@dataclass(frozen=True)
class Sharpness:
    """A `gamma` that is this many times the one that the data suggest."""

    factor: float


Gamma: TypeAlias = float | Sharpness | None


def make_kernel(
    kernel: Any, samples: Any, weights: Array | None, gamma: Gamma, degree: int, coef0: float
) -> KernelFunction:
    """Return the kernel function that a name means, or `kernel` itself if it is callable.

    With `gamma=None`, the bandwidth is chosen from `samples`, each counted as often as its weight
    says, and shows as the result's `gamma`.
    """
    if callable(kernel):
        return kernel
    check_choice("kernel", kernel, KERNELS)
    if kernel == "linear":
        return Linear()
    if gamma is None or isinstance(gamma, Sharpness):
        weights = np.ones(samples.shape[0]) if weights is None else weights
        if kernel == "poly":
            usual = 1 / (float(np.average((samples * samples).sum(axis=1), weights=weights)) or 1.0)
        elif kernel == "rbf":
            usual = 1 / _median_squared_distance(samples, weights)
        else:
            usual = GlobalAlignment.for_series(samples, weights=weights).gamma
        gamma = usual * (gamma.factor if gamma else 1)
    gamma = check_number("gamma", gamma)
    if kernel == "poly":
        coef0 = check_number("coef0", coef0, allow_zero=True)
        return Polynomial(check_count("degree", degree), gamma, coef0)
    return Gaussian(gamma) if kernel == "rbf" else GlobalAlignment(gamma)


def idle_shape_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return those of `gamma`, `degree` and `coef0` that act on no kernel, with what each needs."""
    named = _names_among([settings.get("kernel"), settings.get("kernels")])
    idle = {name: kernels for name, kernels in _KERNELS_OF.items() if named.isdisjoint(kernels)}
    return {name: " or ".join(f"`kernel={kernel!r}`" for kernel in idle[name]) for name in idle}


def _names_among(kernels: object) -> set[str]:
    if isinstance(kernels, Mapping | list | tuple):
        members = kernels.values() if isinstance(kernels, Mapping) else kernels
        return set().union(*map(_names_among, members))
    named = getattr(kernels, "function", kernels)
    return {named} if isinstance(named, str) else set()


def _median_squared_distance(samples: Matrix, weights: Array) -> float:
    """Take the median over distinct pairs of evenly spaced samples, or 1 if all are equal."""
    rows = evenly_spaced(np.flatnonzero(weights), _ROWS_FOR_MEDIAN)
    chosen, weights = samples[rows] - _origin_of(samples[rows]), weights[rows]
    distances, squares = squared_distances(chosen, chosen), (chosen * chosen).sum(axis=1)
    # Each distance has a rounding error in proportion to its own two samples' size.
    distinct = np.triu(distances > 1e-12 * (squares[:, None] + squares), 1)
    if not distinct.any():
        return 1.0
    return _weighted_median(distances[distinct], np.outer(weights, weights)[distinct])


def check_bandwidths(grams: Iterable[tuple[Hashable, Array]]) -> None:
    """Give one `BandwidthWarning` for all the named Gram matrices that earn one."""
    if faults := [(name, fault) for name, gram in grams if (fault := _fault(gram))]:
        others = f" {len(faults) - 1} more kernels have such a bandwidth." if faults[1:] else ""
        warn_caller(
            f"The Gram matrix of {faults[0][0]!r} is nearly {faults[0][1]}, or let `gamma=None` "
            f"choose the bandwidth.{others}",
            BandwidthWarning,
        )


def _fault(gram: Array) -> str | None:
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    if len(gram) < 3 or not lengths.all():
        return None
    similarities = np.abs(gram) / lengths / lengths[:, None]
    # A linear kernel on one column has cosines of ±1 too, but its entries vary.
    if similarities.min() > _IDENTICAL:
        is_constant = gram.min() >= _IDENTICAL * gram.max()
        return "constant, so all samples look alike. Raise `gamma`" if is_constant else None
    nearest = np.where(similarities > _IDENTICAL, 0, similarities).max(axis=1)
    if np.mean(nearest < _ISOLATED) > 0.9:
        return "the identity, so nothing learnt carries over to new samples. Lower `gamma`"
    return None


def _weighted_median(values: np.ndarray, weights: Array) -> float:
    """Return the median of `values`, each repeated as often as its weight says."""
    if weights.min() == weights.max():
        return float(np.median(values))
    middle = [0.5 - 1e-12, 0.5 + 1e-12]
    return float(np.quantile(values, middle, weights=weights, method="inverted_cdf").mean())


def evenly_spaced(rows: Indices, most: int) -> Indices:
    """Return at most so many of `rows`."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(np.intp)]


def takes_series(kernel: Any) -> bool:
    """Tell whether a kernel's samples are time series. A callable says so by `takes_series`."""
    return kernel == "gak" if isinstance(kernel, str) else getattr(kernel, "takes_series", False)
