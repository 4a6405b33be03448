"""A primal–dual interior-point method for `Hinges`: Nesterov–Todd scaling, Mehrotra's corrector.

With the notation of terms.py, it follows the slack s and the multipliers z to

    λ w + c + Mᵀz = 0,    Cᵀs + h + M w + e b = ∇ψ(z),    s ∘ ((ω, 0, …) + C z) = 0.

The multipliers are always feasible, so every iterate gives a value and a lower bound.
A free column keeps the ridge, but about its latest weight, so that only its steps are damped.
The step is written twice: in C (core/), and in NumPy for installs with no compiler.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cython_blas, cython_lapack

from mil_socp.backends.native.hinge.cones import NesterovTodd
from mil_socp.backends.native.hinge.newton_system import (
    Form,
    NewtonSystem,
    gram_of_rows,
    images_of,
)
from mil_socp.backends.native.hinge.terms import DualTerms, PoolTerms
from mil_socp.backends.protocol import Goal
from mil_socp.builders.hinges import HingePoint, Hinges, usual_shares
from mil_socp.models.penalties import Penalties
from mil_socp.support.types import Array, Matrix

_MOST_RETREAT = 0.3
# The method gives up after this many iterations that bring it no nearer.
_PATIENCE = 12
_NEAR_THE_END = 1e-5


class InteriorPoint(ABC):
    """The iterate, and the loop that moves it. A subclass takes the steps.

    Attributes
    ----------
    plane : ndarray of shape (n_features + 1,)
        w, and then b.
    pair : ndarray of shape (2, length)
        The slack and the multipliers, as they lie in the cones.
    value, bound : float
        The objective at the iterate, and the dual objective.
    """

    value: float
    bound: float

    def __init__(self, hinges: Hinges, near: HingePoint | None) -> None:
        pooled = hinges.pooling is not None and hinges.factors.offsets[-1]
        self.terms, self._free = (PoolTerms if pooled else DualTerms)(hinges), hinges.penalty.free
        self.hinges = replace(hinges, linear=hinges.linear.astype(float), penalty=Penalties())
        # A linear term whose pull would drown the others' starts with a smaller multiplier.
        terms, damping = self.terms, np.sqrt(usual_shares(hinges.slopes, hinges.lam))
        damping = np.where(hinges.linear_bias or hinges.factors.sizes, 1.0, damping)
        start, room = _interior_start(terms, near, damping)
        duals = terms.spread(np.concatenate([start.a, start.u]))
        duals[: terms.count] += hinges.weights if terms.capped else start.a
        excess = terms.excess(images_of(hinges, start.w, start.b), duals)
        self.plane = np.append(start.w, start.b)
        self.pair = np.array([terms.slack_at(excess, room, damping), duals])

    @property
    def point(self) -> HingePoint:
        """A copy of the iterate."""
        count = self.terms.count
        z = self.pair[1, count : count + self.terms.size].copy()
        return HingePoint(self.plane[:-1].copy(), float(self.plane[-1]), z[:count], z[count:])

    @abstractmethod
    def step(self) -> bool:
        """Move the iterate, and measure it. False means that rounding prevented that."""

    @abstractmethod
    def measure(self) -> None:
        """Find the value, the bound and the residuals."""

    def _recentre(self) -> None:
        """Put the ridge of the free columns about their weights, through the linear part."""
        if self._free.size:
            lam, w = self.hinges.lam, self.plane[self._free]
            self.hinges.linear[self._free] = self.terms.hinges.linear[self._free] - lam * w
            self.measure()
            self.value, self.bound = np.array([self.value, self.bound]) + lam / 2 * (w @ w)

    def run(self, goal: Goal, pause_at: float = 0.0) -> tuple[HingePoint, str]:
        """Step until `goal` ends it, or the relative gap is below `pause_at`, which gives "paused".

        Returns the best primal point together with the best multipliers.
        """
        self._recentre()
        value, bound, nearest, idle = self.value, self.bound, math.inf, 0
        primal = dual = self.point
        while not (ending := goal.ending(value, bound)):
            if value - bound <= pause_at * abs(value):
                return self.point, "paused"
            # From a warm start far off the central path, the products fall long before the gap.
            products = float(self.pair[0] @ self.pair[1])
            distance = max(value - bound, products)
            idle = 0 if distance < 0.99 * nearest else idle + 1
            nearest = min(nearest, distance)
            if idle >= _PATIENCE or not self.step():
                near_the_end = products <= _NEAR_THE_END * abs(value)
                ending = "limited by rounding" if near_the_end else "no further progress"
                break
            goal.iterations += 1
            self._recentre()
            point = self.point
            if self.value < value:
                value, primal = self.value, point
            if self.bound > bound:
                bound, dual = self.bound, point
        return HingePoint(primal.w, primal.b, dual.a, dual.u), ending


def _interior_start(
    terms: DualTerms, near: HingePoint | None, damping: Array
) -> tuple[HingePoint, float]:
    """Return a point whose multipliers are well inside every cone, and the slacks' room.

    A warm start backs away from the boundary by its own gap for each unit of weight, which puts
    it near the central path at the accuracy that it already has.
    """
    hinges = terms.hinges
    positive, weights = hinges.signs > 0, hinges.weights * damping
    unit, mean = hinges.penalty.unit, weights @ (hinges.signs * hinges.levels) / weights.sum()
    slope = 1.0 if terms.capped else unit
    # One share of ω for each sign gives 0 < a < ω and c₀ + e·a = 0.
    share = (weights[~positive].sum() - hinges.linear_bias) / weights.sum()
    a = slope * weights * np.where(positive, share, 1 - share)
    u, worst = terms.even_tails(a), hinges.weights.sum() * slope * unit
    if near is None or (value := hinges.value(near.w, near.b)) > 2 * worst:
        return HingePoint(np.zeros(hinges.n_features), -mean * hinges.loss.regression, a, u), unit
    near_a, near_u = hinges.feasible_duals(near.a, near.u)
    back = min(max((value - hinges.dual_value(near_a, near_u)) / worst, 1e-9), _MOST_RETREAT)
    a, u = near_a + back * (a - near_a), near_u + back * (u - near_u)
    return HingePoint(near.w, near.b, a, u), back * unit


_TO_BOUNDARY = 0.99


class Step(NamedTuple):
    """A direction for the whole iterate, and how far along it the cones reach."""

    plane: Array
    pair: Array
    longest: float


class ReferencePoint(InteriorPoint):
    """An iterate that NumPy moves."""

    def __init__(self, hinges: Hinges, form: Form, near: HingePoint | None) -> None:
        super().__init__(hinges, near)
        self._cones, self._corrections = self.terms.cones(), form.corrections
        self._system = NewtonSystem(hinges, form)
        self._images = images_of(hinges, self.plane[:-1], self.plane[-1])
        self.measure()

    @np.errstate(divide="raise", invalid="raise", over="raise")
    def step(self) -> bool:
        """Scale, factor, predict, correct and move."""
        try:
            scaling = NesterovTodd(self._cones, self.pair)
            self._system.factor(self.terms.weighting(scaling))
            predictor = self._direction(scaling, np.zeros_like(self.pair[0]))
            step = self._correct(scaling, predictor)
            length = min(1.0, _TO_BOUNDARY * step.longest)
            self.plane += length * step.plane
            self.pair += length * step.pair
            self._images = images_of(self.hinges, self.plane[:-1], self.plane[-1])
            self.terms.settle(self.pair, self._images)
            self.measure()
        except (np.linalg.LinAlgError, FloatingPointError):
            return False
        return True

    def _direction(self, scaling: NesterovTodd, target: Array) -> Step:
        """Solve the Newton equations with s + ds + W² C dz = target."""
        plane, z = self._system.solve(self._excess + self.terms.gather(target), self._residual)
        duals = self.terms.spread(z)
        pair = np.array([target - self.pair[0] - scaling.apply_twice(duals), duals])
        return Step(plane, pair, scaling.longest_step(pair))

    def _correct(self, scaling: NesterovTodd, step: Step) -> Step:
        """Aim nearer the central path the less the predictor gained, and undo its curvature.

        The corrector has a curvature of its own, which is undone in turn while that helps.
        """
        cones, products = self._cones, self.pair[0] @ self.pair[1]
        reached = self.pair + min(1.0, step.longest) * step.pair
        barrier = (reached[0] @ reached[1] / products) ** 3 * products / cones.count
        scaled = scaling.apply(self.pair[1])
        for repeated in range(self._corrections):
            wanted = -cones.product(
                scaling.apply_inverse(step.pair[0]), scaling.apply(step.pair[1])
            )
            wanted[: cones.count] += barrier
            target = scaling.apply(cones.divide(wanted, scaled, scaling.determinants))
            trial = self._direction(scaling, target)
            if repeated and trial.longest <= step.longest:
                break
            step = trial
            if _TO_BOUNDARY * step.longest >= 1:
                break
        return step

    def measure(self) -> None:
        """Find the value, the bound and the residuals."""
        hinges, point = self.hinges, self.point
        rest, pull = hinges.dual_parts(point.a, point.u)
        imbalance = hinges.linear_bias + float(hinges.signs @ point.a)
        self._residual = np.append(hinges.lam * point.w + pull, imbalance)
        self._excess = self.terms.excess(self._images, self.pair[1])
        self.value = hinges.value(point.w, point.b)
        # Rounding leaves c₀ + e·a slightly off zero, and restoring it costs about the last part.
        ridge = float(pull @ pull) / (2 * hinges.lam)
        self.bound = rest - ridge - abs(imbalance) * (1 + abs(point.b))


_EXPORTS = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
ROUTINES = tuple(_EXPORTS[name] for name in ("dgemv", "dtrsv", "dsyrk", "ssyrk", "dpotrf"))

try:
    from mil_socp.backends.native.hinge import _core

    # A capsule is named by its C signature, and the core passes 32-bit integers.
    COMPILED = all(", int *" in repr(routine) for routine in ROUTINES)
except ImportError:  # Installed where there was no C compiler.
    COMPILED = False

# The enumerations of core.h.
_LOSSES = {"hinge": 0, "epsilon": 0, "logistic": 1, "squared": 2}
_FORMS = ("columns", "rows", "iteration")
_DONE, _OUT_OF_PATIENCE = 0, 2
_NOTHING = np.empty(0)


def begin(hinges: Hinges, form: Form, near: HingePoint | None) -> InteriorPoint:
    """Return the first iterate, which the compiled core moves if it is there."""
    return (CompiledPoint if COMPILED else ReferencePoint)(hinges, form, near)


class CompiledPoint(InteriorPoint):
    """An iterate that the core moves in place.

    Each step is one call, which releases the GIL. Signals and the clock are seen between calls.
    """

    def __init__(self, hinges: Hinges, form: Form, near: HingePoint | None) -> None:
        super().__init__(hinges, near)
        self._create(form)

    def step(self) -> bool:
        """Take the step that `ReferencePoint` takes."""
        outcome, self.value, self.bound = _core.step(self._core)
        if outcome == _OUT_OF_PATIENCE:
            self._create(Form("rows"))
            return self.step()
        return outcome == _DONE

    def _create(self, form: Form) -> None:
        hinges, terms = self.hinges, self.terms
        gram = gram_of_rows(hinges) if form.by == "rows" else _NOTHING
        vectors = (hinges.weights, hinges.levels, hinges.signs, hinges.linear, gram)
        arrays = (
            *_arrays_of(hinges.slopes),
            *_arrays_of(hinges.factors.rows),
            np.ascontiguousarray(hinges.factors.offsets, np.intp),
            *(np.ascontiguousarray(vector, float) for vector in vectors),
            self.pair,
            self.plane,
        )
        loss = _LOSSES[hinges.loss.kind]
        numbers = (hinges.lam, hinges.linear_bias, hinges.constant, loss, terms.k, terms.tau)
        method = (_FORMS.index(form.by), form.patience or 0, form.corrections)
        self._core = _core.create(ROUTINES, arrays, numbers, method)
        self.measure()

    def measure(self) -> None:
        """Find the value, the bound and the residuals."""
        outcome, value, bound = _core.measure(self._core)
        self.value, self.bound = (value, bound) if outcome == _DONE else (math.nan, math.nan)


def _arrays_of(matrix: Matrix) -> list[Matrix]:
    if not sparse.issparse(matrix):
        return [np.ascontiguousarray(matrix, float), _NOTHING, _NOTHING]
    parts = ((matrix.data, float), (matrix.indices, np.int32), (matrix.indptr, np.intp))
    return [np.ascontiguousarray(*part) for part in parts]
