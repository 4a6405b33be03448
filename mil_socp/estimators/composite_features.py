"""Turn kernels on views of the instances into blocks of columns, for composite eMIL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.exceptions import InputError
from mil_socp.kernels.design import check_bandwidths, probe_grams, probe_samples
from mil_socp.kernels.feature_map import KernelMap
from mil_socp.kernels.kernel import Kernel, linear_columns
from mil_socp.kernels.named import takes_series
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices, Matrix


@dataclass(frozen=True, eq=False)
class BlockFeatures:
    """The instances with one block of columns for each kernel, the linear kernels' first.

    Attributes
    ----------
    instances : ndarray or csr_array of shape (n_instances, n_features)
    blocks : ndarray of shape (n_features,)
        The kernel of each column.
    maps : dict
        The fitted `KernelMap` of each other kernel, by its position.
    """

    instances: Matrix
    blocks: Indices
    maps: dict[int, KernelMap]


def block_features(
    bags: Bags, weights: Array, kernels: Sequence[Kernel], max_basis: int | None, quiet: bool
) -> BlockFeatures:
    """Copy the columns of each linear kernel, and fit a map for each of the others.

    Unless `quiet`, one warning names the kernels whose bandwidth does not suit the data.
    """
    sources, owners = linear_columns(kernels, bags.n_features)
    same = np.array_equal(sources, np.arange(bags.n_features))
    parts, blocks, maps = [bags.instances if same else bags.instances[:, sources]], [owners], {}
    mapped = np.flatnonzero(np.bincount(owners, minlength=len(kernels)) == 0).tolist()
    if mapped and not quiet:
        probe = bags.instances[probe_samples(bags.instances.shape[0])]
        check_bandwidths(probe_grams(kernels, probe.toarray() if sparse.issparse(probe) else probe))
    for m in mapped:
        maps[m] = KernelMap(kernel=kernels[m].function, max_basis=max_basis)
        parts.append(_fit_map(maps[m], kernels[m], bags, weights))
        blocks.append(np.full(parts[-1].shape[1], m))
        what = f"The features of the kernels up to {kernels[m].name!r}"
        size = 8.0 * sum(part.size for part in parts)
        require_memory(3 * size, what, "Lower max_basis, or use fewer kernels.")
    return BlockFeatures(_side_by_side(parts), np.concatenate(blocks), maps)


def flatten_channels(X: Any, shape: tuple[int, ...] | None) -> tuple[list[Array], tuple[int, ...]]:
    """Return bags of (instances, channels, frames) as tables, and the shape of one instance."""
    tables = []
    for number, bag in enumerate(X):
        try:
            epochs = np.asarray(bag, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"Bag {number} is not an array of numbers: {error}") from None
        shape = shape or epochs.shape[1:]
        if epochs.ndim != 3 or epochs.shape[1:] != shape:
            wanted = f"{shape[0]}, {shape[1]}" if len(shape) == 2 else "channels, frames"
            raise InputError(
                f'With "channels", every bag must have shape (instances, {wanted}), but bag '
                f"{number} has shape {epochs.shape}."
            )
        tables.append(epochs.reshape(len(epochs), shape[0] * shape[1]))
    return tables, shape or ()


def instance_view(kernel: Kernel, instances: Matrix) -> Matrix:
    """Return what a kernel reads, with an axis of channels where it takes time series."""
    view = kernel.view(instances)
    if not takes_series(kernel.function):
        return view
    return np.atleast_3d(view.toarray() if sparse.issparse(view) else view)


def _fit_map(kernel_map: KernelMap, kernel: Kernel, bags: Bags, weights: Array) -> Matrix:
    view = Bags(instance_view(kernel, bags.instances), bags.offsets)
    try:
        return kernel_map.fit_map(view, weights, warn=False).instances
    except InputError as error:
        raise type(error)(f"In the kernel {kernel.name!r}: {error.template}") from None


def _side_by_side(parts: list[Matrix]) -> Matrix:
    parts = [part for part in parts if part.shape[1]]
    if len(parts) == 1:
        return parts[0]
    if sparse.issparse(parts[0]):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.hstack(parts)
