"""A primal–dual interior-point method for `KernelDual`, with Mehrotra's and Gondzio's correctors.

Each iteration takes one Cholesky factorisation and two passes over the kernels. The K_mβ are
linear in the step, so the line search needs no further pass.
"""

import numpy as np

from mil_socp.backends.native.kernel.directions import NewtonEquations, Variables, parts
from mil_socp.backends.native.kernel.dual import KernelDual, Multipliers
from mil_socp.backends.native.kernel.system import Products, factorise
from mil_socp.support.types import Array

_TO_BOUNDARY = 0.99
_SHORTEST_STEP = 1e-8
_CENTRALITY_CORRECTORS = 2
# How much of the central point goes into a warm start, which would otherwise lie on the boundary.
_WARM_BLEND = 0.05
# Keeping a doubtful support vector costs nothing, but dropping one reopens the gap.
_SUPPORT_THRESHOLD = 1e-3
# The updated K_mβ carry the rounding errors of their largest past values.
_REFRESH_AFTER_FALL = 1e-6


class KernelInteriorPoint:
    """The iterate, and the step that moves it.

    Parameters
    ----------
    problem : KernelDual
    alpha, eta : ndarray, optional
        An earlier solution to start near.

    Attributes
    ----------
    point : Variables
    products : Products
    """

    products: Products

    def __init__(
        self, problem: KernelDual, alpha: Array | None = None, eta: Array | None = None
    ) -> None:
        self._problem, self.terms = problem, Multipliers(problem.risk)
        self._sharpness, self._infeasibility = 2.0, np.inf
        # With no bounds and no choice among units, this is Newton's method with no barrier.
        self._unconstrained = self.terms.free and problem.n_units == 1
        a = None if alpha is None else self.terms.of(problem.risk.feasible(alpha))
        if a is None or eta is None or not (a.any() and eta.any()):
            self.point = self._free_start() if self.terms.free else self._cold_start()
        else:
            self._sharpness = 1 / _WARM_BLEND
            eta = (1 - _WARM_BLEND) * eta / eta.sum() + _WARM_BLEND / len(eta)
            self.point = self._free_start(a, eta) if self.terms.free else self._warm_start(a, eta)

    @property
    def alpha(self) -> Array:
        """The samples' multipliers."""
        return self.terms.beta(self.point.a) * self._problem.risk.signs

    @property
    def eta(self) -> Array:
        """The units' weights."""
        return parts(self.point.dual, self.terms.n_bounded)[2]

    @property
    def complementarity(self) -> float:
        """The duality gap that the method believes it has, relative to the size of J."""
        a, risk, pairs = self.point.a, self._problem.risk, self.point.primal @ self.point.dual
        if not risk.loss.regression:
            return float(pairs / a.sum())
        unmet = max(float(pairs), self._infeasibility if self.terms.free else 0)
        return float(unmet / max(abs(risk.dual_value(self.alpha)), self._top, 1e-300))

    def live_units(self) -> Array:
        """Return η, with zero wherever it is below the unit's slack relative to τ."""
        live = self.eta * self._top >= parts(self.point.primal, self.terms.n_bounded)[2]
        live[self.eta.argmax()] = True
        return np.where(live, self.eta, 0.0)

    def live_samples(self) -> Array:
        """Return α, with zero wherever it is small beside the room in the sample's margin."""
        a, room = self.point.a, self.point.dual[: self.terms.n_bounded] / self.terms.unit
        live = np.where(a >= _SUPPORT_THRESHOLD * room * a.mean(), a, 0.0)
        return self.terms.beta(live) * self._problem.risk.signs

    def step(self) -> bool:
        """Take one step. False means that none could be taken."""
        if self._top < _REFRESH_AFTER_FALL * self._measured_at:
            self._measure(self.point.a)
        # A high power is nearly a maximum, whose kinks Newton's method cannot see coming. It is
        # approached as the gap closes, as the barrier approaches the bounds.
        unmet = self._infeasibility if self._unconstrained else self.point.primal @ self.point.dual
        wanted = 3 * self._top / max(unmet, 1e-200)
        self._sharpness = float(np.clip(wanted, self._sharpness, 2 * self._sharpness))
        with np.errstate(all="ignore"):
            try:
                softened = self._problem.softened(self._sharpness)
                equations = NewtonEquations(softened, self.terms, self.point, self.products)
            except np.linalg.LinAlgError:
                return False
            self._infeasibility = equations.infeasibility
            return self._advance(equations, self._direction(equations))

    def _direction(self, equations: NewtonEquations) -> Variables:
        point = self.point
        pairs = point.primal * point.dual
        if self._unconstrained:
            return equations.direction(-0.9 * pairs)
        predictor = equations.direction(-pairs)
        reach = min(point.reach(predictor), 1.0)
        ahead = point.plus(reach, predictor)
        centring = (ahead.primal @ ahead.dual / pairs.sum()) ** 3
        # The constraints are curved, so their residuals fall more slowly than the predictor
        # says. A barrier that ran ahead of them would jam the iterate against the bounds.
        target = pairs.mean() * max(centring, min(0.1 * equations.infeasibility / pairs.sum(), 0.5))
        change = target - pairs - reach * predictor.primal * predictor.dual
        direction = equations.direction(change)
        for _ in range(_CENTRALITY_CORRECTORS):
            if (reach := point.reach(direction)) > 0.95:
                break
            ahead = point.plus(min(1.5 * reach + 0.2, 1.0), direction)
            pairs = ahead.primal * ahead.dual
            change = change + np.maximum(
                pairs.clip(0.1 * target, 10 * target) - pairs, -10 * target
            )
            corrected = equations.direction(change)
            if not point.reach(corrected) > 1.01 * reach:
                break
            direction = corrected
        return direction

    def _advance(self, equations: NewtonEquations, direction: Variables) -> bool:
        if not np.isfinite(direction.dual).all():
            return False
        beta = self.terms.beta(direction.a)
        changes = Products.of(self._problem.kernels, beta)
        slopes, bends = self.products.dot(beta), changes.dot(beta)
        length = min(_TO_BOUNDARY * self.point.reach(direction), 1.0)
        while length > _SHORTEST_STEP and not equations.trusts(slopes, bends, length):
            length *= 0.6
        if length <= _SHORTEST_STEP:
            return False
        self.point = self.point.plus(length, direction)
        self.products = self.products.plus(length, changes)
        self._top = self._levels(self.point.a).max()
        return True

    def _cold_start(self) -> Variables:
        """Start in the middle of the box, with multipliers that are as large as its residuals."""
        a, count = self.terms.centre(), self._problem.n_units
        levels, b, excess = self._survey(a, np.full(count, 1 / count))
        target = max(np.abs(excess).mean(), 0.1 * self.terms.unit) * a.mean()
        tau = levels.max() + target * count
        primal = np.concatenate([self.terms.positives(a), tau - levels])
        dual = target / primal + np.concatenate([excess, -excess, np.zeros(count)]).clip(min=0)
        dual[-count:] /= dual[-count:].sum()
        return Variables(a, primal, dual, tau, b)

    def _warm_start(self, a: Array, eta: Array) -> Variables:
        """Start near an earlier solution, with multipliers that fit its margins."""
        centre = self.terms.centre()
        a = (1 - _WARM_BLEND) * a + _WARM_BLEND * centre * min(a.sum() / centre.sum(), 1.0)
        levels, b, excess = self._survey(a, eta)
        target, tau = _WARM_BLEND * a.mean() * self.terms.unit, float(levels.max())
        primal = np.concatenate([self.terms.positives(a), np.maximum(tau - levels, target / eta)])
        dual = target / primal + np.concatenate([excess, -excess, 0 * eta]).clip(min=0)
        dual[-len(eta) :] = eta
        return Variables(a, primal, dual, tau, b)

    def _free_start(self, a: Array | None = None, eta: Array | None = None) -> Variables:
        """Start at the ridge regression on the weights of an earlier solution, or on equal ones."""
        problem, terms = self._problem, self.terms
        eta = np.full(problem.n_units, 1 / problem.n_units) if eta is None else eta
        blend = 1.0 if a is None else _WARM_BLEND
        if a is None or not self._unconstrained:
            products = Products.of(problem.kernels, terms.levels if a is None else a)
            squares = np.ones(len(problem.kernels)) if a is None else products.dot(a)
            sigma = problem.by_kernel(problem.leaf_sigma(problem.values(squares), eta))
            solve = factorise(problem.kernels, 1 / terms.caps, sigma, [], products, squares)
            free, constant = solve(np.column_stack([terms.levels, np.ones(len(terms.caps))])).T
            a = free - constant * free.sum() / constant.sum()
        levels, b, _ = self._survey(a, eta)
        tau = float(levels.max())
        slacks = np.maximum(tau - levels, blend * (tau or terms.unit**2) / (len(eta) * eta))
        return Variables(a, slacks, eta, tau, b)

    def _survey(self, a: Array, eta: Array) -> tuple[Array, float, Array]:
        """Measure a start. Return h, a value for b, and the room in each term's margin."""
        self._measure(a)
        problem, terms = self._problem.softened(self._sharpness), self.terms
        values = problem.values(self.products.dot(terms.beta(a)))
        scores = self.products.combine(problem.by_kernel(problem.leaf_sigma(values, eta)))
        shortfalls = terms.shortfalls(a, terms.caps - a, scores)
        weights = terms.caps if terms.free else a * (terms.caps - a)
        b = float(np.average(terms.pulls * shortfalls, weights=weights))
        return 0.5 * values[0], b, terms.pulls * b - shortfalls

    def _measure(self, a: Array) -> None:
        self.products = Products.of(self._problem.kernels, self.terms.beta(a))
        self._top = self._measured_at = self._levels(a).max()

    def _levels(self, a: Array) -> Array:
        """Return h for each unit."""
        return 0.5 * self._problem.values(self.products.dot(self.terms.beta(a)))[0]
