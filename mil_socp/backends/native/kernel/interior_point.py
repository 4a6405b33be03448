"""A primal–dual interior-point method for `KernelDual`, with Mehrotra's and Gondzio's correctors.

Each iteration takes one Cholesky factorisation and two passes over the kernels. The K_mβ are
linear in the step, so the line search needs no further pass.
"""

import numpy as np

from mil_socp.backends.native.kernel.directions import NewtonEquations, Variables, parts
from mil_socp.backends.native.kernel.dual import KernelDual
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
    products : ndarray of shape (n_kernels, n_samples)
        K_mβ.
    """

    def __init__(
        self, problem: KernelDual, alpha: Array | None = None, eta: Array | None = None
    ) -> None:
        self._problem = problem
        self._sharpness = 2.0
        y, caps = problem.risk.y, problem.risk.caps
        totals = np.where(y > 0, caps[y > 0].sum(), caps[y < 0].sum())
        centre = 0.5 * caps * totals.min() / totals
        alpha = None if alpha is None else problem.risk.feasible(alpha)
        if alpha is None or eta is None or not (alpha.any() and eta.any()):
            self.point = self._cold_start(centre)
        else:
            self._sharpness = 1 / _WARM_BLEND
            self.point = self._warm_start(centre, alpha, eta)

    @property
    def alpha(self) -> Array:
        """The multipliers of the margins."""
        return parts(self.point.primal, len(self._problem.risk.y))[0]

    @property
    def eta(self) -> Array:
        """The units' weights."""
        return parts(self.point.dual, len(self._problem.risk.y))[2]

    @property
    def complementarity(self) -> float:
        """The duality gap that the method believes it has, relative to Σα."""
        return float(self.point.primal @ self.point.dual / self.alpha.sum())

    def live_units(self) -> Array:
        """Return η, with zero wherever it is below the unit's slack relative to τ."""
        slacks = parts(self.point.primal, len(self._problem.risk.y))[2]
        live = self.eta * self._levels(self.alpha).max() >= slacks
        live[self.eta.argmax()] = True
        return np.where(live, self.eta, 0.0)

    def live_samples(self) -> Array:
        """Return α, with zero wherever it is small beside the room in the sample's margin."""
        room = parts(self.point.dual, len(self._problem.risk.y))[0]
        return np.where(
            self.alpha >= _SUPPORT_THRESHOLD * room * self.alpha.mean(), self.alpha, 0.0
        )

    def step(self) -> bool:
        """Take one step. False means that none could be taken."""
        top = self._levels(self.alpha).max()
        if top < _REFRESH_AFTER_FALL * self._measured_at:
            self._measure(self.alpha)
        # A high power is nearly a maximum, whose kinks Newton's method cannot see coming. It is
        # approached as the gap closes, as the barrier approaches the bounds.
        wanted = 3 * top / (self.point.primal @ self.point.dual)
        self._sharpness = float(np.clip(wanted, self._sharpness, 2 * self._sharpness))
        with np.errstate(all="ignore"):
            try:
                softened = self._problem.softened(self._sharpness)
                equations = NewtonEquations(softened, self.point, self.products)
            except np.linalg.LinAlgError:
                return False
            return self._advance(equations, self._direction(equations))

    def _direction(self, equations: NewtonEquations) -> Variables:
        point = self.point
        pairs = point.primal * point.dual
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
        beta = self._problem.risk.y * parts(direction.primal, len(self._problem.risk.y))[0]
        changes = self._problem.kernels.products(beta)
        slopes, bends = self.products @ beta, changes @ beta
        length = min(_TO_BOUNDARY * self.point.reach(direction), 1.0)
        while length > _SHORTEST_STEP and not equations.trusts(slopes, bends, length):
            length *= 0.6
        if length <= _SHORTEST_STEP:
            return False
        self.point = self.point.plus(length, direction)
        changes *= length
        self.products += changes
        return True

    def _cold_start(self, alpha: Array) -> Variables:
        """Start in the middle of the box, with multipliers that are as large as its residuals."""
        count = self._problem.n_units
        self._measure(alpha)
        levels, b, excess = self._survey(alpha, np.full(count, 1 / count))
        target = max(np.abs(excess).mean(), 0.1) * alpha.mean()
        tau = levels.max() + target * count
        slacks = levels.max() - levels + target * count
        primal = np.concatenate([alpha, self._problem.risk.caps - alpha, slacks])
        dual = target / primal + np.concatenate([excess, -excess, np.zeros(count)]).clip(min=0)
        dual[-count:] /= dual[-count:].sum()
        return Variables(primal, dual, tau, b)

    def _warm_start(self, centre: Array, alpha: Array, eta: Array) -> Variables:
        """Start near an earlier solution, with multipliers that fit its margins."""
        centre = centre * min(alpha.sum() / centre.sum(), 1.0)
        alpha = (1 - _WARM_BLEND) * alpha + _WARM_BLEND * centre
        eta = (1 - _WARM_BLEND) * eta / eta.sum() + _WARM_BLEND / len(eta)
        self._measure(alpha)
        levels, b, excess = self._survey(alpha, eta)
        target, tau = _WARM_BLEND * alpha.mean(), float(levels.max())
        slacks = np.maximum(tau - levels, target / eta)
        primal = np.concatenate([alpha, self._problem.risk.caps - alpha, slacks])
        dual = target / primal + np.concatenate([excess, -excess, 0 * eta]).clip(min=0)
        dual[-len(eta) :] = eta
        return Variables(primal, dual, tau, b)

    def _survey(self, alpha: Array, eta: Array) -> tuple[Array, float, Array]:
        """Return h, a value for b, and by how much each margin exceeds one."""
        problem = self._problem.softened(self._sharpness)
        values = problem.values(self.products @ (alpha * problem.risk.y))
        scores = problem.by_kernel(problem.leaf_sigma(values, eta)) @ self.products
        b = float(np.average(problem.risk.y - scores, weights=alpha * (problem.risk.caps - alpha)))
        return 0.5 * values[0], b, problem.risk.y * (scores + b) - 1

    def _measure(self, alpha: Array) -> None:
        self.products = self._problem.kernels.products(alpha * self._problem.risk.y)
        self._measured_at = self._levels(alpha).max()

    def _levels(self, alpha: Array) -> Array:
        """Return h for each unit."""
        return 0.5 * self._problem.values(self.products @ (alpha * self._problem.risk.y))[0]
