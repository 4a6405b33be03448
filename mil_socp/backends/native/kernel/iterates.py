"""Turn the interior-point steps, which are never zero, into solutions with exact zeros."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mil_socp.backends.native.kernel.dual import KernelDual
from mil_socp.backends.native.kernel.interior_point import KernelInteriorPoint
from mil_socp.backends.native.kernel.system import Products
from mil_socp.backends.protocol import relative_gap
from mil_socp.support.types import Array

_MOST_ITERATIONS = 200
# From this gap on, the units that vanish can be told from the others.
_SEPARATED = 1e-2
# Past this, double precision has nothing more to give.
_EXHAUSTED = 1e-14


@dataclass(frozen=True, eq=False, kw_only=True)
class Iterate:
    """A solution of a `KernelDual`'s problem, with its objective and a lower bound.

    Attributes
    ----------
    levels : ndarray of shape (n_units,)
        h.
    margins : ndarray of shape (n_samples,)
        Above one where a sample has room to spare, and so needs no α.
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
    finished: bool = False

    @property
    def gap(self) -> float:
        """The relative duality gap."""
        return relative_gap(self.value, self.bound)


def iterates(
    problem: KernelDual, tol: float, alpha: Array | None = None, eta: Array | None = None
) -> Iterator[Iterate]:
    """Yield one iterate a step, from the start (α, η), until no step can be taken."""
    method = KernelInteriorPoint(problem, alpha, eta)
    risk = problem.risk
    for count in range(_MOST_ITERATIONS):
        # The squared loss starts at a ridge regression, which for fixed weights is the answer.
        moved = (method.terms.free and not count) or method.step()
        complementarity = method.complementarity
        last = not moved or complementarity < _EXHAUSTED
        near = problem.n_units == 1 and method.terms.free
        near = near or complementarity <= max(_SEPARATED, 10 * tol)
        eta = method.live_units() if near else method.eta
        iterate = _from_products(problem, method.alpha, eta, method.products)
        if near and iterate.gap <= tol and risk.loss.has_corner:
            alpha = risk.feasible(method.live_samples())
            tidy = _from_products(
                problem, alpha, eta, Products.of(problem.kernels, alpha * risk.signs)
            )
            # With very large kernels, even the last traces of α move the margins.
            keep_traces = tidy.gap > tol and (last or complementarity < tol / 100)
            iterate = iterate if keep_traces else tidy
        yield replace(iterate, finished=near and iterate.gap <= tol)
        if last:
            return


def judge(
    problem: KernelDual, alpha: Array, eta: Array, leaf_sigma: Array, squares: Array, scores: Array
) -> Iterate:
    """Choose b, and bound the optimum from both sides. η must add up to one."""
    levels, b = 0.5 * problem.values(squares)[0], problem.risk.best_bias(scores)
    risk = problem.risk
    excess = risk.terms.excess(scores + b).reshape(-1, len(scores)).max(axis=0)
    return Iterate(
        alpha=alpha,
        eta=eta,
        leaf_sigma=leaf_sigma,
        b=b,
        levels=levels,
        margins=1 - excess / risk.unit if risk.loss.has_corner else np.zeros(len(scores)),
        value=float(eta @ np.sqrt(levels)) ** 2 + problem.risk.value(scores + b),
        bound=problem.risk.dual_value(alpha) - float(levels.max()),
    )


def _from_products(problem: KernelDual, alpha: Array, eta: Array, products: Products) -> Iterate:
    eta, squares = eta / eta.sum(), products.dot(alpha * problem.risk.signs)
    leaf_sigma = problem.leaf_sigma(problem.values(squares), eta)
    return judge(
        problem, alpha, eta, leaf_sigma, squares, products.combine(problem.by_kernel(leaf_sigma))
    )
