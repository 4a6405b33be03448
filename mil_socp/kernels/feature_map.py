"""The kernel PCA map (§4.1), which makes a kernel model of any linear one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.bag_input import new_batches, training_bags
from mil_socp.data.bags import Bags, is_flat
from mil_socp.data.segments import dense, offsets_of, owners_of, ranges, stack_rows
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import (
    KernelFunction,
    Sharpness,
    check_bandwidths,
    make_kernel,
    takes_series,
)
from mil_socp.kernels.grams import checked_gram
from mil_socp.kernels.kernel import Kernel, linear_columns
from mil_socp.kernels.views import column_means, side_by_side, with_means
from mil_socp.support.checks import check_choice, check_count, check_seed, check_weights
from mil_socp.support.resources import require_memory
from mil_socp.support.savable import Savable
from mil_socp.support.types import Array, Indices, Mask, Matrix, Seed

# Checking and decomposing the basis's Gram matrix holds about this many copies of it.
_GRAM_COPIES = 5
Scaler = Callable[[Matrix], Matrix]


@dataclass(kw_only=True, repr=False, eq=False)
class KernelMap(TransformerMixin, Savable, auto_wrap_output_keys=None):  # type: ignore[call-arg]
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

    kernel: str | KernelFunction = "rbf"
    gamma: float | Sharpness | None = None
    degree: int = 3
    coef0: float = 1.0
    max_basis: int | None = 1000
    random_state: Seed = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the basis and the bandwidth from the bags `X`. Labels play no part."""
        self._fit_scaled(training_bags(self, X, series=takes_series(self.kernel)), warn=True)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the mapped bags."""
        X = list(X) if isinstance(X, Iterator) else X
        return self._output(self.fit_map(X), X)

    def transform(self, X: Any) -> Any:
        """Return the mapped bags: a list of (n_i, n_components) arrays, or a table for a table."""
        X = list(X) if isinstance(X, Iterator) else X
        batches = list(new_batches(self, X, series=takes_series(self.kernel)))
        sizes = np.concatenate([batch.sizes for batch in batches])
        rows = stack_rows([batch.rows for batch in batches])
        return self._output(Bags(self.features(rows), offsets_of(sizes)), X)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of a table, or of each bag: "default", "pandas" or "polars"."""
        if transform is not None:
            check_choice("transform", transform, ("default", "pandas", "polars"))
            # scikit-learn's clone keeps the attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    def fit_map(self, X: Any, sample_weight: Any = None) -> Bags:
        """Fit, and return the mapped bags in one stack, which every estimator takes as X.

        The basis and the bandwidth follow the bags' `sample_weight`.
        """
        bags = training_bags(self, X, series=takes_series(self.kernel))
        mapped = self._fit_scaled(bags, None, sample_weight, warn=True)
        return Bags(mapped(bags.rows, 0), bags.offsets)

    def _mapped_again(
        self, chosen: Indices, gram: Array, rows: Matrix, first: int, out: Array | None = None
    ) -> Array:
        """Map a run of the fitted rows. Those in the basis have their kernel values already."""
        known = (chosen >= first) & (chosen < first + rows.shape[0])
        others = np.setdiff1d(np.arange(rows.shape[0]), chosen - first, assume_unique=True)
        features = self._kernel.times(rows, self.basis_, self.projection_, others, out)
        features[chosen[known] - first] = gram[known] @ self.projection_
        return features

    def features(self, instances: Matrix) -> Array:
        """Map stacked instances, which are not checked, to (n_instances, n_components)."""
        return self._kernel.times(instances, self.basis_, self.projection_)

    def scores(self, instances: Matrix, coef: Array) -> Array:
        """Return ``features(instances) @ coef.T``, without ever holding the features."""
        instances = np.atleast_3d(instances) if self.basis_.ndim == 3 else instances
        return self._kernel.times(instances, self.basis_, self.projection_ @ coef.T)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return "kernelmap0", "kernelmap1" and so on."""
        check_is_fitted(self)
        return np.array([f"kernelmap{j}" for j in range(self.projection_.shape[1])], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.three_d_array = not takes_series(self.kernel), True
        return tags

    def _output(self, mapped: Bags, X: Any) -> Any:
        """Return a table for a table and a list for bags, as frames where those were asked for."""
        config = getattr(self, "_sklearn_output_config", {})
        library, flat = config.get("transform", get_config()["transform_output"]), is_flat(X)
        tables, given = ([mapped.rows], [X]) if flat else (list(mapped), getattr(X, "bags", X))
        if library != "default":
            frame, names = import_module(library).DataFrame, list(self.get_feature_names_out())
            tables = [
                frame(table, own.index if hasattr(own, "iloc") else None, names)
                if library == "pandas"
                else frame(table, names, orient="row")
                for table, own in zip(tables, given, strict=True)
            ]
        return tables[0] if flat else tables

    def _fit_scaled(
        self, bags: Bags, scale: Scaler | None = None, weights: Any = None, warn: bool = False
    ) -> Callable[..., Array]:
        """Fit to ``scale(bags.rows)`` without making it.

        Return the function that maps a run of those rows, given the position of its first.
        """
        if scale is not None:
            self.fitted_on_table_, self.n_features_in_ = False, bags.rows.shape[-1]
        weights = check_weights(weights, len(bags), "bag", name="sample_weight")
        chosen = _draw_basis(bags, weights, self.max_basis, self.random_state)
        what = f"A kernel map with {len(chosen)} basis vectors"
        require_memory(8.0 * _GRAM_COPIES * len(chosen) ** 2, what, "Lower max_basis.")
        self.basis_ = bags.rows[chosen] if scale is None else scale(bags.rows[chosen])
        # A basis that was drawn has followed the weights already.
        drawn = len(chosen) < bags.sizes[weights > 0].sum()
        counts = None if drawn or not np.ptp(weights) else np.repeat(weights, bags.sizes)[chosen]
        shape = self.gamma, self.degree, self.coef0
        self.kernel_ = make_kernel(self.kernel, self.basis_, counts, *shape)
        self.gamma_ = getattr(self.kernel_, "gamma", None)
        gram = checked_gram(self._kernel.between(self.basis_, self.basis_), self._kernel.name)
        if isinstance(self.gamma, Sharpness):
            # A search chose it, and its score will tell whether it suits. Keep what it came to.
            self.gamma = self.gamma_
        elif warn and (callable(self.kernel) or self.kernel in ("rbf", "gak")):
            check_bandwidths([(self._kernel.name, gram)])
        values, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
        # A negative eigenvalue shows how much rounding there is in the positive ones.
        noise = max(len(gram) * np.finfo(float).eps * values[-1], -10 * values[0])
        kept = np.flatnonzero(values > noise)[::-1]
        roots = vectors[:, kept] / np.sqrt(values[kept])
        self.projection_ = roots if kept.size else np.zeros((len(gram), 1))
        return partial(self._mapped_again, chosen, gram)

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self.kernel_, name=getattr(self.kernel_, "__name__", self.kernel_))


Maps = dict[int, KernelMap]


def block_features(
    bags: Bags,
    weights: Array,
    kernels: Sequence[Kernel],
    max_basis: int | None,
    missing: Mapping[int, Mask] | None = None,
) -> tuple[Matrix, Indices, Maps]:
    """Turn each kernel into a block of columns: its own if it is linear, or else a map's.

    Return the columns, the kernel of each, and the maps by kernel. The linear kernels come first,
    unless the bags are samples, for which `missing` is given and the layout is `KernelStack`'s.
    """
    sources, owners = linear_columns(kernels, bags.n_features)
    same = np.array_equal(sources, np.arange(bags.n_features))
    linear = bags.rows if same else bags.rows[:, sources]
    linear = with_means(linear, column_means(linear, weights)) if missing else linear
    maps, fills, present = {}, {}, {m: ~absent for m, absent in (missing or {}).items()}
    for m in np.setdiff1d(np.arange(len(kernels)), owners).tolist():
        maps[m] = one = KernelMap(kernel=kernels[m].function, max_basis=max_basis)
        view = kernels[m].view(bags.rows)
        if m in present:
            view = view[np.where(present[m], np.arange(len(bags)), present[m].argmax())]
        try:
            read = training_bags(one, Bags(view, bags.offsets), series=takes_series(one.kernel))
            fills[m] = partial(one._fit_scaled(read, None, weights * present.get(m, 1)), read.rows)
        except InputError as error:
            raise type(error)(f"In the kernel {kernels[m].name!r}: {error.template}") from None
    if not maps:
        return linear.copy() if same and missing is not None else linear, owners, maps

    # One array is filled in place, since a copy would double the memory of a large fit.
    beside = len(owners) if sparse.issparse(linear) else 0
    widths = [one.projection_.shape[1] for one in maps.values()]
    blocks = np.r_[owners, np.repeat(list(maps), widths)]
    order = np.arange(len(blocks)) if missing is None else blocks.argsort(kind="stable")
    held = blocks[order[order >= beside]]
    require_memory(8.0 * linear.shape[0] * len(held), "The kernels' features", "Lower `max_basis`.")
    columns = np.empty((linear.shape[0], len(held)), order="C" if missing is None else "F")
    columns[:, np.isin(held, owners)] = dense(linear[:, beside:])
    for m, fill in fills.items():
        block = fill(0, columns[:, (at := np.flatnonzero(held == m))[0] : at[-1] + 1])
        if m in present:
            block[~present[m]] = np.average(block, axis=0, weights=weights * present[m])
    return side_by_side([linear, columns])[:, order] if beside else columns, blocks[order], maps


def _draw_basis(bags: Bags, weights: Array, most: int | None, random_state: Seed) -> Indices:
    """Draw instances so that bags give them in turn, each at a rate in proportion to its weight."""
    counted = np.flatnonzero(weights)
    sizes = bags.sizes[counted]
    rows, offsets = ranges(bags.offsets[counted], sizes), offsets_of(sizes)
    if most is None or check_count("max_basis", most) >= len(rows):
        return rows
    generator, owners = check_seed(random_state), owners_of(offsets)
    shuffled = np.lexsort((generator.random(len(rows)), owners))
    turns = np.arange(len(rows)) - offsets[owners] + generator.random(len(rows))
    return rows[np.sort(shuffled[np.argsort(turns / weights[counted][owners])[:most]])]
