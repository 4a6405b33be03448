"""The kernel PCA map (§4.1), which makes a kernel model of any linear one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.bag_estimator import BagEstimator
from mil_socp.data.bags import Bags, is_flat
from mil_socp.data.segments import owners_of
from mil_socp.exceptions import InputError
from mil_socp.kernels.bandwidth import warn_about_bandwidth
from mil_socp.kernels.grams import checked_gram
from mil_socp.kernels.named import make_kernel, takes_series
from mil_socp.support.checks import check_count
from mil_socp.support.jobs import check_seed
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices, Matrix

# Kernel values are computed in strips of about this many, and never for all instances at once.
_STRIP_ENTRIES = 2**21
# Checking and decomposing the basis's Gram matrix holds about this many copies of it.
_GRAM_COPIES = 5


@dataclass(kw_only=True, repr=False, eq=False)
class MapSettings:
    """The settings of an estimator that maps instances through kernels."""

    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    max_basis: int | None = 1000


@dataclass(kw_only=True, repr=False, eq=False)
class KernelMap(MapSettings, TransformerMixin, BagEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Map each instance x to k(x, basis) V Λ^(−1/2), where VΛVᵀ is the basis's Gram matrix.

    Inner products of mapped instances equal the kernel wherever one of the two is in the basis.
    This is Nyström's map, for bags and time series, and with the kernel checked. Bags come out
    as a list of (n_i, n_components) arrays; a plain table is bags of one, and comes out a table.

    Parameters
    ----------
    kernel : {"rbf", "poly", "gak", "linear"} or callable
        A callable takes two arrays of instances, and returns their (n_left, n_right) matrix.
    gamma : float, optional
        By default it is chosen from the data.
    degree : int
    coef0 : float
        "poly" is (gamma x·x′ + coef0)^degree.
    max_basis : int or None
        The most instances in the basis, which are drawn evenly from the bags. None takes them all.
    random_state : int, Generator or None
        Seeds that draw.

    Attributes
    ----------
    kernel_ : callable
    gamma_ : float or None
        The bandwidth in use, where the kernel has one.
    basis_ : ndarray or csr_array of shape (n_basis, n_features)
        For series, (n_basis, longest, channels), padded with NaN.
    projection_ : ndarray of shape (n_basis, n_components)
        V Λ^(−1/2), largest eigenvalue first, without those that are lost in rounding.
    """

    kernel: Any = "rbf"
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the basis and the bandwidth from the bags `X`. Labels play no part."""
        self._fit(self._training_bags(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the mapped bags."""
        mapped = self.fit_map(X)
        return mapped.instances if self.fitted_on_table_ else list(mapped)

    def transform(self, X: Any) -> Any:
        """Return the mapped bags: a list of (n_i, n_components) arrays, or a table for a table."""
        bags = self._test_bags(X)
        features = self.features(bags.instances)
        return features if is_flat(X) else bags.split(features)

    def fit_map(self, X: Any) -> Bags:
        """Fit, and return the mapped bags in one stack, which every estimator takes as X."""
        bags = self._training_bags(X)
        chosen, gram = self._fit(bags)
        features = self._empty_features(bags.instances)
        features[chosen] = gram @ self.projection_
        others = np.setdiff1d(np.arange(len(features)), chosen, assume_unique=True)
        return Bags(self._fill(features, bags.instances, others), bags.offsets)

    def features(self, instances: Matrix) -> Array:
        """Map stacked instances, which are not checked, to (n_instances, n_components)."""
        features = self._empty_features(instances)
        return self._fill(features, instances, np.arange(len(features)))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return "kernelmap0", "kernelmap1" and so on."""
        check_is_fitted(self)
        return np.array([f"kernelmap{j}" for j in range(self.projection_.shape[1])], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "projection_")

    def _takes_series(self) -> bool:
        return takes_series(self.kernel)

    def _fit(self, bags: Bags) -> tuple[Indices, Array]:
        """Return the rows of the basis, and its Gram matrix."""
        self.__dict__.pop("projection_", None)
        chosen = _draw_basis(bags, self.max_basis, self.random_state)
        require_memory(
            8.0 * _GRAM_COPIES * len(chosen) ** 2,
            f"A kernel map with {len(chosen)} basis vectors",
            "Lower max_basis.",
        )
        self.basis_ = bags.instances[chosen]
        self.kernel_ = make_kernel(
            self.kernel, self.basis_, gamma=self.gamma, degree=self.degree, coef0=self.coef0
        )
        self.gamma_ = getattr(self.kernel_, "gamma", None)
        gram = checked_gram(self._against_basis(self.basis_), self._kernel_name)
        if callable(self.kernel) or self.kernel in ("rbf", "gak"):
            warn_about_bandwidth(gram, self._kernel_name)
        self.projection_ = _inverse_root(gram)
        return chosen, gram

    @property
    def _kernel_name(self) -> Any:
        return getattr(self.kernel_, "__name__", self.kernel_)

    def _against_basis(self, instances: Matrix) -> Array:
        values: Any = self.kernel_(instances, self.basis_)
        values = np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=float)
        if values.shape != (expected := (instances.shape[0], self.basis_.shape[0])):
            raise InputError(
                f"The kernel {self._kernel_name!r} gave shape {values.shape}, not {expected}. It "
                "must take two arrays of instances, and return the matrix of all their pairs."
            )
        if not np.isfinite(values).all():
            raise InputError(f"The kernel {self._kernel_name!r} gave NaN or infinity.")
        return values

    def _empty_features(self, instances: Matrix) -> Array:
        shape = (instances.shape[0], self.projection_.shape[1])
        require_memory(8.0 * shape[0] * shape[1], "The mapped instances", "Lower max_basis.")
        return np.empty(shape)

    def _fill(self, features: Array, instances: Matrix, rows: Indices) -> Array:
        height = max(_STRIP_ENTRIES // len(self.projection_), 1)
        for start in range(0, len(rows), height):
            strip = rows[start : start + height]
            features[strip] = self._against_basis(instances[strip]) @ self.projection_
        return features


def _draw_basis(bags: Bags, most: int | None, random_state: Any) -> Indices:
    """Draw instances so that every bag gives one before any gives another."""
    count = int(bags.offsets[-1])
    if most is None or check_count("max_basis", most) >= count:
        return np.arange(count)
    generator = check_seed(random_state)
    owners = owners_of(bags.offsets)
    shuffled = np.lexsort((generator.random(count), owners))
    turns = np.arange(count) - bags.offsets[owners]
    return np.sort(shuffled[np.argsort(turns + generator.random(count))[:most]])


def _inverse_root(gram: Array) -> Array:
    values, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
    # A negative eigenvalue shows how much rounding there is in the positive ones.
    noise = max(len(gram) * np.finfo(float).eps * values[-1], -10 * values[0])
    kept = np.flatnonzero(values > noise)[::-1]
    return vectors[:, kept] / np.sqrt(values[kept]) if kept.size else np.zeros((len(gram), 1))
