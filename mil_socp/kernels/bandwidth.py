"""Give each named kernel its bandwidth, and notice one that does not suit the data."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mil_socp.exceptions import BandwidthWarning, InputError, warn_caller
from mil_socp.kernels.design import sweep
from mil_socp.kernels.functions import Linear, Polynomial, evenly_spaced, make_kernel
from mil_socp.kernels.kernel import ColumnKernels, Kernel
from mil_socp.support.checks import is_word
from mil_socp.support.types import Array, Indices, Mask, Matrix

_PROBED_SAMPLES = 300
# A sample is isolated if its similarity to every different sample is below the first of these.
_ISOLATED, _IDENTICAL = 1e-3, 1 - 1e-9


def with_functions(
    kernels: Sequence[Kernel],
    table: Matrix,
    weights: Array,
    missing: Mapping[int, Mask],
    gamma: Any,
    **settings: Any,
) -> Sequence[Kernel]:
    """Turn names such as "rbf" into functions, from the rows that have a weight and the view."""
    if isinstance(kernels, ColumnKernels):
        return kernels
    if np.ndim(gamma) and np.shape(gamma) != (len(kernels),):
        raise InputError(f"`gamma` must be one number, or one for each of {len(kernels)} kernels.")
    made = list(kernels)
    for m, kernel in enumerate(kernels):
        rows = np.flatnonzero(weights * ~missing[m] if m in missing else weights)
        if not rows.size:
            raise InputError(
                f"No sample with any weight has the view of the kernel {kernel.name!r}."
            )
        if callable(kernel.function):
            continue
        own = gamma if not np.ndim(gamma) else None if gamma[m] != gamma[m] else gamma[m]
        view = None if is_word(kernel.function, "linear") else kernel.view(table)[rows]
        try:
            found = make_kernel(kernel.function, view, weights=weights[rows], gamma=own, **settings)
        except InputError as error:
            raise type(error)(f"In the kernel {kernel.name!r}: {error.template}") from None
        made[m] = replace(kernel, function=found)
    return made


def probe_samples(weights: Array) -> Indices:
    """Return evenly spaced samples that have a weight, enough to judge a bandwidth by."""
    return evenly_spaced(np.flatnonzero(weights), _PROBED_SAMPLES)


def probe_grams(
    kernels: Sequence[Kernel], table: Matrix, weights: Array, missing: Mapping[int, Mask]
) -> Iterator[tuple[Hashable, Array]]:
    """Yield the name and a small Gram matrix of each kernel that has a bandwidth to get wrong."""
    # The usual dictionary runs from too narrow to too wide on purpose.
    usual = tuple(f": {kernel.name}" for kernel in sweep())
    for m, kernel in enumerate(() if isinstance(kernels, ColumnKernels) else kernels):
        if isinstance(kernel.function, Linear | Polynomial) or str(kernel.name).endswith(usual):
            continue
        rows = probe_samples(weights * ~missing[m] if m in missing else weights)
        probe = kernel.view(table[rows])
        yield kernel.name, kernel.between(probe, probe)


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
