"""Give each named kernel its bandwidth, and notice one that does not suit the data."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mil_socp.exceptions import BandwidthWarning, InputError, warn_caller
from mil_socp.kernels.design import sweep
from mil_socp.kernels.functions import (
    KERNELS,
    Linear,
    Polynomial,
    Sharpness,
    evenly_spaced,
    make_kernel,
)
from mil_socp.kernels.kernel import ColumnKernels, Kernel
from mil_socp.support.checks import check_choice
from mil_socp.support.types import Array, Mask, Matrix

PROBED_SAMPLES = 300
# A sample is isolated if its similarity to every different sample is below the first of these.
_ISOLATED, _IDENTICAL = 1e-3, 1 - 1e-9


def with_functions(
    kernels: Sequence[Kernel],
    table: Matrix,
    weights: Array,
    missing: Mapping[int, Mask],
    gamma: Any,
    degree: int,
    coef0: float,
) -> Sequence[Kernel]:
    """Turn names such as "rbf" into functions, from the rows that have a weight and the view."""
    if isinstance(kernels, ColumnKernels):
        return kernels
    if np.ndim(gamma) and np.shape(gamma) != (len(kernels),):
        raise InputError(f"`gamma` must be one number, or one for each of {len(kernels)} kernels.")
    # The usual dictionary runs from too narrow to too wide on purpose, and a search judges its own.
    exempt = "" if isinstance(gamma, Sharpness) else tuple(f": {k.name}" for k in sweep())
    made, probed = [], []
    for m, kernel in enumerate(kernels):
        if not (rows := np.flatnonzero(weights * ~missing[m] if m in missing else weights)).size:
            raise InputError(f"No sample with any weight has the view of {kernel.name!r}.")
        function = kernel.function
        if not callable(function):
            own = gamma if not np.ndim(gamma) else None if gamma[m] != gamma[m] else gamma[m]
            check_choice(f"The kernel {kernel.name!r}", function, KERNELS)
            view = None if function == "linear" else kernel.view(table)[rows]
            function = make_kernel(function, view, weights[rows], own, degree, coef0)
        made.append(replace(kernel, function=function))
        if not (isinstance(function, Linear | Polynomial) or str(kernel.name).endswith(exempt)):
            probed.append((made[m], evenly_spaced(rows, PROBED_SAMPLES)))
    check_bandwidths((k.name, k.between(*[k.view(table[rows])] * 2)) for k, rows in probed)
    return made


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
