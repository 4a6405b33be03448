"""What the subproblems of MKL and CKL share."""

import numpy as np

from mil_socp.builders.subproblem import Subproblem
from mil_socp.conic.encoding import Line
from mil_socp.exceptions import InputError
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array

# Eigenvalues below this part of the largest are rounding error.
_NEGLIGIBLE = 1e-13

LOSS = Line("C Σ ω_i ξ_i", r"C \sum_i \omega_i \xi_i")
SLACK = Line("ξ ≥ 0", r"\xi \ge 0")


class KernelProblem(Subproblem):
    """A convex problem on a `CKL` model, whose solution is a `KernelMachine`."""

    unit = "sample"

    def __init__(self, model: CKL, title: str) -> None:
        self.model = check_ckl(model, title)
        self.title = title

    def multipliers(self, solution: KernelMachine) -> Array:
        """Return α."""
        return solution.alpha


def check_ckl(model: object, user: str) -> CKL:
    """Return `model` if it is a `CKL`, which `user` needs."""
    if not isinstance(model, CKL):
        raise InputError(f"{user} needs a CKL model, not {type(model).__name__}.")
    return model


def kernel_factor(kernels: KernelStack, sigma: Array) -> Array:
    """Return Φ, of shape (n_samples, width), with ΦΦᵀ = Σ σ_m K_m. Linear kernels keep columns."""
    if not any(sigma[m] for m in kernels.grams):
        return kernels.weighted_features(sigma).T
    return gram_factor(kernels.combine(sigma))


def gram_factor(gram: Array) -> Array:
    """Return a factor with one column for each eigenvalue above zero, and at least one."""
    require_memory(4 * gram.nbytes, f"A factor of order {len(gram)}", "Use Newton, or libsvm.")
    eigenvalues, vectors = np.linalg.eigh(gram)
    kept = eigenvalues > _NEGLIGIBLE * eigenvalues[-1]
    if eigenvalues[-1] <= 0:
        return np.zeros((len(gram), 1))
    return vectors[:, kept] * np.sqrt(eigenvalues[kept])
