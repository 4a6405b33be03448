"""Kernels by name, with default bandwidths. Both model families take the same ones."""

from typing import Any

from mil_socp.kernels.alignment import GlobalAlignment
from mil_socp.kernels.bandwidth import median_squared_distance
from mil_socp.kernels.functions import Gaussian, KernelFunction, Linear, Polynomial
from mil_socp.support.checks import check_choice, check_count, check_number

KERNELS = ("linear", "poly", "rbf", "gak")


def make_kernel(
    kernel: Any, samples: Any, *, gamma: float | None = None, degree: int = 3, coef0: float = 1.0
) -> KernelFunction:
    """Return the kernel function that a name means, or `kernel` itself if it is callable.

    With `gamma=None`, the bandwidth is chosen from `samples`, and shows as the result's `gamma`.
    """
    if callable(kernel):
        return kernel
    check_choice("kernel", kernel, KERNELS)
    gamma = None if gamma is None else check_number("gamma", gamma)
    if kernel == "linear":
        return Linear()
    if kernel == "gak":
        return GlobalAlignment.for_series(samples, gamma=gamma)
    if kernel == "rbf":
        return Gaussian(gamma or 1 / median_squared_distance(samples))
    gamma = gamma or 1 / (float((samples * samples).sum()) / samples.shape[0] or 1.0)
    return Polynomial(
        check_count("degree", degree), gamma, check_number("coef0", coef0, allow_zero=True)
    )


def takes_series(kernel: Any) -> bool:
    """Tell whether a kernel's samples are time series. A callable says so by `takes_series`."""
    return kernel == "gak" if isinstance(kernel, str) else getattr(kernel, "takes_series", False)


def is_linear(kernel: Any) -> bool:
    """Tell whether this is the name "linear", which needs no feature map."""
    return isinstance(kernel, str) and kernel == "linear"
