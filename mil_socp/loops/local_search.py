"""What CCCP and L-BFGS share: the starts, and seeded restarts."""

import math
import time
from abc import abstractmethod
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, cast

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from mil_socp.backends.protocol import Backend, Report
from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.composite import CompositeStep
from mil_socp.builders.steps import steps_for
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import Message
from mil_socp.loops.descent import descent_for
from mil_socp.loops.loop import DESCENT_NEEDS, Loop, Result, Status, Trace
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import (
    BagModel,
    ColumnMoments,
    Hyperplane,
    SupervisedBags,
    as_hyperplane,
)
from mil_socp.models.penalties import Penalties
from mil_socp.models.poolings import SoftMax, Spread
from mil_socp.models.scores import images_of, pool_images
from mil_socp.support.checks import check_count, check_seed
from mil_socp.support.resources import blas_threads_for, return_as
from mil_socp.support.types import Array, Seed

# Doubling the solution must gain this share before a penalty counts as falling without limit.
_LEAST_FALL = 1e-3
# The length of a restart's perturbation, relative to the solution that it perturbs.
_PERTURBATION = 2.0
# The losses that the native backend does not take.
_SLOW = ("own", "cox")
_CUT_SHORT = (Status.TIME_LIMIT, Status.ITERATION_LIMIT)
# A fit that gains less than this share over w = 0 may be stuck beside it.
_LEAST_GAIN = 0.01
# Scores that differ by less than this share of a margin are those of w = 0.
_LEAST_SPREAD = 0.03
# With a large κ every instance contributes to the gradient, so rare witnesses are found.
_KAPPA = 3.0
# The maximum is approached through soft maxima, whose slopes reach more than one instance.
_TAUS = (0.5, 0.1)
# The lines that are tried, and the spread of the instances' scores along them, in margins.
_LINES, _LENGTHS = 4, (0.5, 1.0)
_TOL, _ITERATIONS = 1e-2, 30
# Among this many instances a bag, the centres' fit is far too long for a pooling of the highest.
_MANY, _SHORTENINGS = 100, np.array([0.3, 0.1, 0.03, 0.01])
# Where the centres alone tell the bags apart, a descent from their fit can learn them by heart, and
# end somewhat below the true witnesses. It must then gain this share.
_CLEAR_GAIN = 0.5


@dataclass(frozen=True, kw_only=True)
class LocalSearch(Loop[BagModel]):
    """A loop that finds a local minimum over hyperplanes. A subclass writes `descend`.

    A model may give its own start through `initial_hyperplane()`; otherwise the start solves
    the first of its registered `Steps`. Its `largest_product`, if it has one, decides whether
    BLAS may use several threads.
    """

    solver: str | Backend = "auto"
    restarts: int = 0
    random_state: Seed = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_backend(self.solver)
        check_count("restarts", self.restarts, least=0)

    @abstractmethod
    def descend(self, model: BagModel, trace: Trace) -> Status:
        """Go down from the last round in `trace`, recording each new one."""

    def initial(self, model: BagModel) -> Hyperplane:
        """Return the start: for eMIL, the SVM on the centres (Eq. 18)."""
        self.check_model(model)
        trace = Trace(None)
        self._record_start(model, None, trace)
        return trace.best.solution

    def iterate(self, model: BagModel, start: Any, trace: Trace) -> Status:
        """Descend from the start, and then from each restart."""
        with blas_threads_for(getattr(model, "largest_product", math.inf)):
            others = self._record_start(model, start, trace)
            status = self._improve(model, others, trace, self.descend(model, trace))
            status = self._restart(model, trace, status)
        if status not in _CUT_SHORT and self._falls_outwards(model, trace):
            trace.message = Message(
                "The objective still falls when w and b are doubled, so the `penalty` may fall "
                "without limit. Bound it below, or raise `lam`."
            )
            return Status.STALLED
        return status

    def _falls_outwards(self, model: BagModel, trace: Trace) -> bool:
        """A penalty that falls ever more slowly, as −log does, looks level to a solver."""
        extra, best = _extra_of(model), trace.best
        if extra.own is None or extra.own.penalty is None:
            return False
        w, b = 2 * best.solution.w, 2 * best.solution.b
        fall = max(10 * self.tol, _LEAST_FALL) * max(abs(best.objective), trace.scale)
        return extra.admits(w, b) and model.objective(w, b) < best.objective - fall

    def _record_start(self, model: BagModel, start: Any, trace: Trace) -> list[Hyperplane]:
        """Record the start as round 0, and return any others that deserve a whole descent."""
        subproblem, report, others = None, None, []
        if start is None and hasattr(model, "initial_hyperplane"):
            start = model.initial_hyperplane()
        elif start is None or not isinstance(model, BagModel):
            # Before a descent, a rough fit of the centres serves where a solver's would be slow.
            may_descend = self.needs is DESCENT_NEEDS and self.solver == "auto"
            if (
                may_descend
                and isinstance(model, EMIL)
                and (model.extra or model.loss.kind in _SLOW)
            ):
                start = _descend(model.on_centres(), np.zeros(model.n_features), 1.0, _TOL / 10)
            else:
                start, report = self._solve(subproblem := steps_for(model).first(model), trace)
            if better := pooled_starts(model, start):
                (start, *others), subproblem, report = better, None, None
        point = as_hyperplane(start, model.n_features)
        point = replace(point, w=_extra_of(model).clip(point.w))
        if report is None and not _extra_of(model).admits(point.w, point.b):
            subproblem = steps_for(model).bound(model, point, step="tight", form="quadratic")
            point, report = self._solve(subproblem, trace)
        # The gap of a composite start is that of a fixed σ.
        is_whole = getattr(model, "is_convex", False) and not isinstance(subproblem, CompositeStep)
        gap = report.gap if report and is_whole else None
        trace.record(*evaluated(model, point), subproblem=subproblem, report=report, gap=gap)
        return others

    def _solve(self, subproblem: Subproblem, trace: Trace) -> tuple[Hyperplane, Report]:
        outcome = trace.solve(resolve_backend(self.solver), subproblem)
        found = outcome.solution
        found = subproblem.restore(found) if isinstance(subproblem, CompositeStep) else found
        return Hyperplane(found.w, found.b), outcome.report

    def _improve(
        self, model: BagModel, others: list[Hyperplane], trace: Trace, status: Status
    ) -> Status:
        """Descend from the `others`, and record only the rounds that do better.

        With a rare class or a large `l1`, w = 0 is a local minimum. So where the descent has
        learnt next to nothing, the fits of easier models are further starts.
        """
        if not isinstance(model, SupervisedBags) or status in (Status.OPTIMAL, *_CUT_SHORT):
            return status
        easier = [] if has_learnt(model, trace.best.objective) else model.easier()
        fits = (self._aside(each, None, _deadline(trace)).solution for each in easier)
        by_heart = others and _centres_suffice(cast(EMIL, model), others[-1])
        for number, start in enumerate(chain(others, fits)):
            gain = _CLEAR_GAIN if by_heart and number < len(others) else self.tol
            result = self._aside(model, start, _deadline(trace))
            if result.objective < trace.best.objective - gain * abs(trace.best.objective):
                status, trace.message = result.status, result.message
                for entry in result.history:
                    if entry.objective <= trace.best.objective:
                        trace.repeat(entry)
            if trace.out_of_time:
                return Status.TIME_LIMIT
        return status

    def _restart(self, model: BagModel, trace: Trace, status: Status) -> Status:
        """Add each restart to `trace`. Return the best run's status, unless time ran out."""
        if not self.restarts:
            return status

        descend, deadline = delayed(replace(self, callback=None)._aside), _deadline(trace)
        starts = _perturbed(model, trace.best.solution, self.restarts, self.random_state)
        jobs = (descend(model, start, deadline) for start in starts if not trace.out_of_time)
        # A model that holds a connection cannot be sent to another process.
        require = "sharedmem" if getattr(model, "holds_connection", False) else None
        results = Parallel(self.n_jobs, return_as=return_as(), require=require)(jobs)
        for number, result in enumerate(results, 1):
            if result.objective < trace.best.objective:
                status, trace.message = result.status, result.message
            began = max(trace.seconds - result.seconds, trace.history[-1].seconds)
            for entry in result.history:
                seconds = min(began + entry.seconds, trace.seconds)
                trace.repeat(entry, restart=number, seconds=seconds)
        return Status.TIME_LIMIT if trace.out_of_time else status

    def _aside(self, model: BagModel, start: Hyperplane | None, deadline: float | None) -> Result:
        """Run one descent, in a trace of its own."""
        aside = Trace(deadline and max(deadline - time.time(), 0), model=model)
        self._record_start(model, start, aside)
        return aside.result(self.descend(model, aside))


def _deadline(trace: Trace) -> float | None:
    """Return the end of the time limit, by a clock that other processes share."""
    return None if trace.seconds_left is None else time.time() + trace.seconds_left


def evaluated(model: BagModel, point: Hyperplane) -> tuple[Hyperplane, float]:
    """Return the solution to record for `point`, and its objective."""
    if isinstance(model, SupervisedBags):
        return model.evaluate(point)
    return point, model.objective(point.w, point.b)


def _extra_of(model: BagModel) -> Penalties:
    return model.extra if isinstance(model, SupervisedBags) else Penalties()


def _perturbed(model: BagModel, point: Hyperplane, count: int, seed: Seed) -> list[Hyperplane]:
    """Draw every start here, so that the fit does not depend on the number of jobs."""
    width = model.n_features
    columns = getattr(model, "columns", None) or ColumnMoments(np.zeros(width), np.ones(width))
    spreads = np.sqrt(columns.variances)
    varying = np.flatnonzero(spreads)
    size = _PERTURBATION * (np.linalg.norm(point.w * spreads) or 1.0) / np.sqrt(len(varying) or 1)
    moves, noise = np.zeros((count, width)), check_seed(seed).normal(size=(count, len(varying)))
    moves[:, varying] = size * noise / spreads[varying]
    return [Hyperplane(point.w + move, float(point.b - move @ columns.means)) for move in moves]


def has_learnt(model: SupervisedBags, objective: float) -> bool:
    """Tell whether this objective is clearly below the least one at w = 0."""
    return objective < (least := model.constant_objective) * (1 - np.sign(least) * _LEAST_GAIN)


def leave_origin(model: BagModel, point: Hyperplane, objective: float) -> Hyperplane:
    """Return `point`, or a lower one along the widest directions where it sits at w = 0.

    That point is stationary for eMIL where the classes differ in spread alone.
    """
    if not isinstance(model, EMIL) or has_learnt(model, objective):
        return point
    if np.ptp(model.scores(point.w, 0.0)) > _LEAST_SPREAD * model.datafit.unit:
        return point
    lowest, moved = _along_widest(model, 2.0 ** np.arange(-16, 6))
    return moved if moved and lowest < objective else point


def pooled_starts(model: BagModel, centres: Hyperplane) -> list[Hyperplane]:
    """Return starts for pooled bags, whose tangents would settle on the wrong instances.

    The first is the best of three short descents: from the direction in which positive bags are
    widest, from the fit on the `centres`, and from a fit of wide ellipsoids. Large bags take that
    direction alone. Among many instances a short descent does not foretell the end, so unless the
    direction halves the objective, the centres' fit follows: shortened, and as it is.
    """
    if not isinstance(model, EMIL) or (pooling := model.score.pooling) is None:
        return []
    if pooling.kind in ("mean", "ellipsoid") or not (model.lam or model.penalty.l1):
        return []
    is_max = pooling.kind == "top-k" and vars(pooling)["k"] == 1
    stages = [SoftMax(tau * model.datafit.unit) for tau in _TAUS] if is_max else [pooling]
    first, *later, wide = map(model.repooled, [*stages, Spread(_KAPPA)])
    lowest, point = _along_widest(first, _LENGTHS) if model.scatters else (np.inf, None)
    if point and model.stride > 1 and lowest > first.constant_objective / 2:
        # Faint witnesses show only among all the instances.
        lowest, point = _along_widest(first.changed(scatters=model.find_scatters(1)), _LENGTHS)
    if point is None or not model.score.is_large:
        moved = leave_origin(wide, centres, wide.objective(centres.w, centres.b))
        raced = filter(None, [point, centres, _descend(wide, moved.w, 1.0)])
        ends = (_descend(first, start.w, 0.5) for start in raced)
        point = min(ends, key=lambda end: first.objective(end.w, end.b))
    elif later:
        point = _descend(first, point.w, 0.5)
    for stage in later:
        point = _descend(stage, point.w, 0.1)
    starts = [_with_best_bias(model, point.w)]
    if model.score.factors.sizes.mean() >= _MANY and lowest > first.constant_objective / 2:
        starts += [_best_along(model.as_ridge(), [centres.w], _SHORTENINGS)[1], centres]
    return starts


def _centres_suffice(model: EMIL, fit: Hyperplane) -> bool:
    """Tell whether this fit of the centres halves, on them alone, the objective at w = 0."""
    return model.on_centres().objective(fit.w, fit.b) < model.constant_objective / 2


def _along_widest(model: EMIL, lengths: ArrayLike) -> tuple[float, Hyperplane | None]:
    """Search both ways along each widest direction, at these `lengths` in margins."""
    steps = np.kron([-1, 1], np.asarray(lengths)) * np.ptp(model.datafit.residuals) / 2
    lines = _widest_directions(model)
    return _best_along(model, lines, steps) if lines else (np.inf, None)


def _best_along(model: EMIL, lines: list[Array], steps: Array) -> tuple[float, Hyperplane]:
    """Return the least objective among these multiples of the `lines`, and its point."""
    score, datafit, found = model.score, model.datafit, []
    for k, images in enumerate(images_of(score.factors.rows, np.transpose(lines)).T):
        line, linear = lines[k], score.linear @ lines[k]
        for step in steps:
            w = model.penalty.clip(step * line)
            scores = pool_images(score.pooling, step * images, score.factors)[0] + step * linear
            scores = scores if model.penalty.bounds is None else score.scores(w, 0.0)
            b = datafit.best_bias(scores)
            found.append((datafit.value(scores + b) + model.penalty.value(w, b), Hyperplane(w, b)))
    return min(found, key=lambda entry: entry[0])


def _widest_directions(model: EMIL) -> list[Array]:
    """Return directions in which bags with high targets have more spread than those with low ones.

    Spread is measured against that of all bags, so a few witnesses show beside large, shared
    differences between instances. Without the covariances, only the variances measure it.
    """
    datafit, variances = model.datafit, model.columns.variances
    floor = model.lam * datafit.unit**2 / (datafit.scale * model.weights.sum())
    if model.scatters:
        high, low = model.scatters
        shared = (high + low) / 2 + np.diag(floor + 1e-5 * (variances + (variances == 0)))
        return list(linalg.eigh(high - low, shared)[1].T[-_LINES:])
    weights, width = model.weights * datafit.residuals, model.n_features
    if not model.score.factors.sizes[weights > 0].any():
        return []
    line = units = (variances > 0) / np.sqrt(variances + floor + (variances == 0))
    if width > 1:
        contrast = LinearOperator(
            (width, width),
            lambda v: units * model.score.scatter_times(weights, units * v),
            dtype=float,
        )
        guess = np.random.default_rng(0).normal(size=width)
        try:
            line = units * eigsh(contrast, k=1, which="LA", v0=guess, tol=1e-3)[1][:, 0]
        except ArpackError:
            return []
    return [line / (model.scores(line, 0.0).std() or 1.0)]


def _descend(model: EMIL, w: Array, delta: float, tol: float = _TOL) -> Hyperplane:
    start = _with_best_bias(model, model.penalty.clip(w))
    return descent_for(model).run(start, delta, tol=tol, max_iter=_ITERATIONS)


def _with_best_bias(model: EMIL, w: Array) -> Hyperplane:
    return Hyperplane(w, model.datafit.best_bias(model.scores(w, 0.0)))
