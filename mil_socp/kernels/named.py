"""Kernels by name, with default bandwidths. Both model families take the same ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mil_socp.kernels.alignment import GlobalAlignment
from mil_socp.kernels.bandwidth import median_squared_distance
from mil_socp.kernels.functions import Gaussian, KernelFunction, Linear, Polynomial
from mil_socp.support.checks import check_choice, check_count, check_number
from mil_socp.support.types import Array

KERNELS = ("linear", "poly", "rbf", "gak")


@dataclass(frozen=True)
class Sharpness:
    """A `gamma` that is this many times the one that the data suggest."""

    factor: float


def make_kernel(
    kernel: Any,
    samples: Any,
    *,
    weights: Array | None = None,
    gamma: float | Sharpness | None = None,
    degree: int = 3,
    coef0: float = 1.0,
) -> KernelFunction:
    """Return the kernel function that a name means, or `kernel` itself if it is callable.

    With `gamma=None`, the bandwidth is chosen from `samples`, each counted as often as its weight
    says, and shows as the result's `gamma`.
    """
    if callable(kernel):
        return kernel
    check_choice("kernel", kernel, KERNELS)
    if gamma is not None and not isinstance(gamma, Sharpness):
        gamma = check_number("gamma", gamma)
    if kernel == "linear":
        return Linear()
    if not isinstance(gamma, float | int):
        gamma = (gamma.factor if gamma else 1) * _suggested_gamma(kernel, samples, weights)
    if kernel == "poly":
        coef0 = check_number("coef0", coef0, allow_zero=True)
        return Polynomial(check_count("degree", degree), gamma, coef0)
    return Gaussian(gamma) if kernel == "rbf" else GlobalAlignment(gamma)


def _suggested_gamma(kernel: str, samples: Any, weights: Array | None) -> float:
    if kernel == "gak":
        return GlobalAlignment.for_series(samples, weights=weights).gamma
    if kernel == "rbf":
        return 1 / median_squared_distance(samples, weights)
    return 1 / (float(np.average((samples * samples).sum(axis=1), weights=weights)) or 1.0)


def takes_series(kernel: Any) -> bool:
    """Tell whether a kernel's samples are time series. A callable says so by `takes_series`."""
    return kernel == "gak" if isinstance(kernel, str) else getattr(kernel, "takes_series", False)


def is_linear(kernel: Any) -> bool:
    """Tell whether this is the name "linear", which needs no feature map."""
    return isinstance(kernel, str) and kernel == "linear"
