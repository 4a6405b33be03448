"""Turn the interior-point iterates, which are never zero, into solutions with exact zeros."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mil_socp.backends.native.kernel.dual import KernelDual
from mil_socp.backends.native.kernel.interior_point import KernelInteriorPoint
from mil_socp.backends.protocol import relative_gap
from mil_socp.models.kernel_machine import best_bias, feasible_alpha, hinge_loss
from mil_socp.support.types import Array

_MOST_ITERATIONS = 200
# From this gap on, the units that vanish can be told from the others.
_SEPARATED = 1e-2
# Past this, double precision has nothing more to give.
_EXHAUSTED = 1e-14


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    """A solution of a `KernelDual`'s problem, with its objective and a lower bound.

    Attributes
    ----------
    levels : ndarray of shape (n_units,)
        h.
    margins : ndarray of shape (n_samples,)
    finished : bool
        Its zeros are exact, and its gap is within the tolerance all the same.
    """

    alpha: Array
    eta: Array
    leaf_sigma: Array
    b: float
    levels: Array
    margins: Array
    value: float
    bound: float
    iterations: int = 0
    finished: bool = False

    @property
    def gap(self) -> float:
        """The relative duality gap."""
        return relative_gap(self.value, self.bound)


def candidates(
    problem: KernelDual, tol: float, alpha: Array | None = None, eta: Array | None = None
) -> Iterator[Candidate]:
    """Yield one candidate an iteration, from the start (α, η), until no step can be taken."""
    method = KernelInteriorPoint(problem, alpha, eta)
    for iteration in range(1, _MOST_ITERATIONS + 1):
        moved = method.step()
        last = not moved or method.complementarity < _EXHAUSTED
        near = method.complementarity <= max(_SEPARATED, 10 * tol)
        eta = method.live_units() if near else method.eta
        candidate = _from_products(problem, method.alpha, eta, method.products)
        if near and candidate.gap <= tol:
            alpha = feasible_alpha(method.live_samples(), problem.y, problem.caps)
            tidy = _from_products(problem, alpha, eta, problem.kernels.products(alpha * problem.y))
            # With very large kernels, even the last traces of α move the margins.
            keep_traces = tidy.gap > tol and (last or method.complementarity < tol / 100)
            candidate = candidate if keep_traces else tidy
        yield replace(candidate, iterations=iteration, finished=near and candidate.gap <= tol)
        if last:
            return


def judge(
    problem: KernelDual, alpha: Array, eta: Array, leaf_sigma: Array, squares: Array, scores: Array
) -> Candidate:
    """Choose b, and bound the optimum from both sides. η must add up to one."""
    levels, b = 0.5 * problem.values(squares)[0], best_bias(scores, problem.y, problem.caps)
    return Candidate(
        alpha=alpha,
        eta=eta,
        leaf_sigma=leaf_sigma,
        b=b,
        levels=levels,
        margins=problem.y * (scores + b),
        value=float(eta @ np.sqrt(levels)) ** 2 + hinge_loss(scores + b, problem.y, problem.caps),
        bound=float(alpha.sum() - levels.max()),
    )


def _from_products(problem: KernelDual, alpha: Array, eta: Array, products: Array) -> Candidate:
    eta, squares = eta / eta.sum(), products @ (alpha * problem.y)
    leaf_sigma = problem.leaf_sigma(problem.values(squares), eta)
    return judge(problem, alpha, eta, leaf_sigma, squares, problem.by_kernel(leaf_sigma) @ products)
