"""The Newton equations of the kernel dual at one point, and the directions that solve them."""

from dataclasses import dataclass

import numpy as np

from mil_socp.backends.native.kernel.dual import KernelDual, Multipliers
from mil_socp.backends.native.kernel.system import Products, factorise
from mil_socp.support.types import Array

# The constraints give way by this much, relative to τ, for a unit change in their multipliers.
# That bounds η / slack, which would otherwise drown every other term of the matrix.
_DUAL_REGULARISATION = 1e-5
# A step may bend the constraints this many times more than their Hessian predicts.
_TRUSTED_BEND = 2.0


@dataclass(frozen=True, eq=False)
class Variables:
    """A point of the method, or a direction.

    Attributes
    ----------
    a : ndarray of shape (n_terms,)
    primal : ndarray of shape (2 n_bounded + n_units,)
        What must stay positive: a, caps − a and the slacks τ − h.
    dual : ndarray of shape (2 n_bounded + n_units,)
        Their multipliers, of which the last are η.
    tau, b : float
    """

    a: Array
    primal: Array
    dual: Array
    tau: float
    b: float

    def plus(self, length: float, direction: "Variables") -> "Variables":
        """Return the point a step away."""
        return Variables(
            self.a + length * direction.a,
            self.primal + length * direction.primal,
            self.dual + length * direction.dual,
            self.tau + length * direction.tau,
            self.b + length * direction.b,
        )

    def reach(self, direction: "Variables") -> float:
        """Return the step at which the first positive variable meets zero."""
        worst = min((direction.primal / self.primal).min(), (direction.dual / self.dual).min())
        return -1 / worst if worst < 0 else np.inf


def parts(vector: Array, n_bounded: int) -> tuple[Array, Array, Array]:
    """Split `primal` or `dual` into the views for a ≥ 0, for a ≤ caps and for the units."""
    return vector[:n_bounded], vector[n_bounded : 2 * n_bounded], vector[2 * n_bounded :]


class NewtonEquations:
    """One factorisation, which serves the predictor and every corrector.

    Parameters
    ----------
    problem : KernelDual
    terms : Multipliers
    point : Variables
    products : Products

    Attributes
    ----------
    infeasibility : float
        What the unmet equations add to the duality gap, roughly.
    """

    def __init__(
        self, problem: KernelDual, terms: Multipliers, point: Variables, products: Products
    ) -> None:
        a, (_, room, slacks) = point.a, parts(point.primal, terms.n_bounded)
        floors, caps, eta = parts(point.dual, terms.n_bounded)
        self._problem, self._point, self._products, self._eta = problem, point, products, eta
        self._terms, self._beta = terms, terms.beta(a)
        self._squares = products.dot(self._beta)
        self._values = problem.values(self._squares)
        self._sigma = problem.by_kernel(problem.leaf_sigma(self._values, eta))
        self._maps = problem.gradient_maps(self._values)
        self._curvatures = problem.curvatures(self._values, eta)

        levels = 0.5 * self._values[0]
        self._shortfalls = terms.shortfalls(a, room, products.combine(self._sigma) + point.b)
        self._diagonal = np.zeros(len(a)) + terms.curvatures(a, room)
        if terms.free:
            unmet = terms.caps @ self._shortfalls**2 / 2
        else:
            self._shortfalls += floors - caps
            self._diagonal += floors / a + caps / room
            unmet = np.abs(self._shortfalls) @ (a * room / terms.caps)
        self._overrun = levels + slacks - point.tau
        self._stiffness = 1 / (slacks / eta + _DUAL_REGULARISATION * levels.max())
        self.infeasibility = levels.max() - eta @ levels + unmet

        weights = [self._curvatures[0] + self._stiffness, *self._curvatures[1:]]
        low_rank = list(zip(self._maps, weights, strict=True))
        diagonal = terms.merge(self._diagonal)
        self._solve = factorise(
            problem.kernels, diagonal, self._sigma, low_rank, products, self._squares
        )
        # The equalities Σβ = 0 and Ση = 1 border the matrix, with the unknowns b and τ.
        self._border = np.column_stack(
            [np.ones(len(diagonal)), -self._gradient_of(self._stiffness)]
        )
        self._solved_border = self._solve(self._border)
        self._schur = self._border.T @ self._solved_border - np.diag([0, self._stiffness.sum()])

    def direction(self, change: Array) -> Variables:
        """Return the direction that meets the equations and moves primal × dual by `change`."""
        terms, point, eta, bounded = self._terms, self._point, self._eta, self._terms.n_bounded
        up, down, _ = parts(change / point.primal, bounded)
        slacks, of_units = point.primal[2 * bounded :], change[2 * bounded :]
        pulls = self._stiffness * (of_units / eta + self._overrun)
        by_term = self._shortfalls + (up - down if bounded else 0)
        side = terms.merge_side(by_term, self._diagonal) - self._gradient_of(pulls)
        free = self._solve(side[:, None])[:, 0]
        wanted = [-self._beta.sum(), pulls.sum() + eta.sum() - 1]
        b, tau = _solve_two(self._schur, self._border.T @ free - wanted)
        beta = free - self._solved_border @ [b, tau]
        d_eta = pulls + self._stiffness * (self._maps[0] @ self._products.dot(beta) - tau)
        a = terms.split(beta, by_term, self._diagonal)
        primal = np.concatenate([a[:bounded], -a[:bounded], (of_units - slacks * d_eta) / eta])
        dual = (change - point.dual * primal) / point.primal
        dual[2 * bounded :] = d_eta
        return Variables(a, primal, dual, tau, b)

    def trusts(self, slopes: Array, bends: Array, length: float) -> bool:
        """Tell whether Σ η h, a step ahead, is near enough to its quadratic model.

        `slopes` and `bends` are dᵀK_mβ and dᵀK_m d, for the direction d of β.
        """
        ahead = self._problem.values(self._squares + length * (2 * slopes + length * bends))[0]
        rise = 0.5 * self._eta @ (ahead - self._values[0]) - length * self._sigma @ slopes
        tiers = zip(self._maps, self._curvatures, strict=True)
        model = self._sigma @ bends + sum(c @ (mixing @ slopes) ** 2 for mixing, c in tiers)
        harmless = 0.1 * self._point.primal @ self._point.dual + 1e-13 * self._values[0].max()
        return bool(rise <= 0.5 * _TRUSTED_BEND * length**2 * model + harmless)

    def _gradient_of(self, weights: Array) -> Array:
        """Return the gradient of Σ weights_l h_l by β."""
        top = self._maps[0]
        entries = top.data * np.repeat(weights, np.diff(top.indptr))
        return self._products.combine(np.bincount(top.indices, entries).astype(float))


def _solve_two(matrix: Array, side: Array) -> tuple[float, float]:
    """Solve a symmetric system of order two, giving NaN where it is singular."""
    (a, c), (_, d) = matrix
    second = (side[1] - c / a * side[0]) / (d - c / a * c)
    return (side[0] - c * second) / a, second
