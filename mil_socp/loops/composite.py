"""Composite eMIL's alternation between a CCCP step and the weights σ."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mil_socp.backends.protocol import Outcome, relative_gap
from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.composite import CompositeStep, composite_socp, composite_start
from mil_socp.builders.emil import check_step
from mil_socp.loops.cccp import CCCP
from mil_socp.loops.composite_weights import WeightSearch
from mil_socp.loops.result import Status
from mil_socp.loops.starts import pooled_start
from mil_socp.loops.stopping import final_status
from mil_socp.loops.trace import Trace
from mil_socp.models.composite import CompositeEMIL, CompositePlane, check_composite
from mil_socp.models.hyperplane import Hyperplane, as_hyperplane
from mil_socp.models.origin import leave_origin
from mil_socp.models.protocols import BagModel
from mil_socp.support.types import Array

# σ moves in short steps, so its own gain must fall this far below tol before it counts as settled.
_SETTLED = 0.1
# In a convex problem the gap should end the run, so the other rule is this much stricter.
_CONVEX = 1e-3
# The most level rounds in a row that are spent on dropping and reviving nodes.
_PATIENCE = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class _Step:
    """One solved subproblem, as the whole problem sees it."""

    subproblem: CompositeStep
    outcome: Outcome
    plane: CompositePlane
    objective: float
    norms: Array
    pulls: Array
    sigma_gain: float
    bound: float


@dataclass(frozen=True, kw_only=True)
class CompositeCCCP(CCCP):
    """Minimise a `CompositeEMIL`: take a CCCP step with σ fixed, update σ, and repeat.

    σ is carried beyond its closed form by momentum. Groups that are dying out are set to exactly
    zero, and where the penalty allows it they return if their dual condition fails. A step that
    would raise the objective is refused and taken again with the closed form, so it never rises.

    Parameters
    ----------
    tol : float
        Stop when a round lowers the objective by less than this share, and σ has settled. Where
        the whole problem is convex, it is the relative duality gap at which to stop.
    max_iter : int
        The most steps in one descent, refused ones included.
    loose : bool
        As for `CCCP`. A step with a bolder σ also ends once it has no gain to offer.
    solver, step, form, time_limit, restarts, random_state, n_jobs, callback, progress, warn
        As for `CCCP`.
    """

    max_iter: int = 1000

    def check_model(self, model: BagModel) -> None:
        """Refuse any model but a `CompositeEMIL`."""
        check_step(self.step, check_composite(model, "CompositeCCCP").plain.loss)

    def descend(self, model: BagModel, trace: Trace) -> Status:
        """Alternate until the objective stops falling, or the gap closes."""
        model = check_composite(model, "CompositeCCCP")
        last, step = trace.history[-1], None
        anchor = _leave_origin(model, last.solution, last.objective)
        search = _search_from(model, anchor)
        tol = self.tol * (_CONVEX if model.is_convex else 1)
        bound, level_rounds, ahead = -np.inf, 0, None
        looks_ahead = self.loose and self.step == "tight" and not model.is_convex
        for _ in range(self.max_iter):
            if trace.out_of_time:
                return Status.TIME_LIMIT
            before, was_ahead = last.objective, ahead is not None
            was_plain = search.is_plain and not was_ahead
            # Only a plain step's failure ends the run, so only that one need be solved in full.
            to_beat = (1 - tol) * before if search.is_plain else before
            step = self._take(model, anchor, ahead, search, to_beat, step, trace)
            if looks_ahead:
                ahead = self._ahead(anchor, step.plane, before, step.objective)
            report, bound = step.outcome.report, max(bound, step.bound)
            gap = relative_gap(min(before, step.objective), bound) if model.is_convex else None
            closed = gap is not None and gap <= self.tol
            if step.objective <= before:
                anchor = step.plane
                last = trace.record(
                    anchor, step.objective, subproblem=step.subproblem, report=report, gap=gap
                )
                search.advance(step.norms, step.pulls)
            elif closed:
                trace.record(
                    last.solution, before, subproblem=step.subproblem, report=report, gap=gap
                )
                return Status.OPTIMAL
            elif was_plain:
                return final_status(trace, report, before, step.objective, self.tol)
            else:
                search.retreat()
                continue
            fall = max(before - step.objective, step.sigma_gain / _SETTLED)
            level_rounds = level_rounds + 1 if closed or fall <= tol * before else 0
            patience = _PATIENCE if search.changes_support else 0
            if level_rounds > patience and not was_ahead and not search.sweep():
                if closed:
                    return Status.OPTIMAL
                return final_status(trace, report, before, step.objective, self.tol)
        return Status.ITERATION_LIMIT

    def _record_start(self, model: BagModel, start: Any, trace: Trace) -> None:
        self.check_model(model)
        model = check_composite(model, "CompositeCCCP")
        subproblem: CompositeStep | None = None
        report = None
        split = getattr(getattr(start, "solution", start), "split", None)
        if start is None:
            subproblem = composite_start(model)
            outcome = trace.solve(resolve_backend(self.solver), subproblem)
            start, report = subproblem.restore(outcome.solution), outcome.report
            # Under equal weights the mixed norm is nearly a ridge, of this strength.
            plain = model.plain.changed(lam=model.lam / np.mean(subproblem.scales**2))
            if (better := pooled_start(plain, start)) is not None:
                start, subproblem, report = better, None, None
        point = as_hyperplane(start, model.n_features)
        suits = split is not None and len(split) == model.hierarchy.n_leaves
        plane = model.plane(point.w, point.b, split if suits else None)
        objective = model.objective(plane.w, plane.b, plane.split)
        trace.record(plane, objective, subproblem=subproblem, report=report)

    def _take(
        self,
        model: CompositeEMIL,
        anchor: Hyperplane,
        ahead: Hyperplane | None,
        search: WeightSearch,
        to_beat: float,
        earlier: _Step | None,
        trace: Trace,
    ) -> _Step:
        """Solve the step with the search's σ, and the witnesses of `ahead` or else the anchor's."""
        hierarchy, live = search.hierarchy, search.leaves
        leaf_sigma = np.zeros(model.hierarchy.n_leaves)
        leaf_sigma[live] = hierarchy.sigma(search.proposal)
        sigma = model.hierarchy.sum_by_kernel(leaf_sigma)
        subproblem = composite_socp(
            model, (ahead or anchor).w, sigma, step=self.step, form=self.form
        )
        outcome = trace.solve(
            resolve_backend(self.solver),
            subproblem,
            previous=earlier.outcome if earlier else None,
            near=subproblem.forward(anchor),
            to_beat=to_beat if self.loose and self.step == "tight" else None,
            is_trial=bool(ahead) or not (search.is_plain or model.is_convex),
        )
        point, scaled = subproblem.restore(outcome.solution), outcome.solution.w
        plane = model.plane(point.w, point.b, leaf_sigma)
        norms = model.norms(plane.w, plane.split)[live]
        penalty = 0.5 * model.lam * hierarchy.norm(norms) ** 2
        linear, slope = subproblem.dual_parts(outcome.solution)
        pulls = model.block_norms(slope)[hierarchy.leaf_kernels] / model.lam
        reach = hierarchy.dual_norm(pulls) if model.is_convex else np.inf
        return _Step(
            subproblem=subproblem,
            outcome=outcome,
            plane=plane,
            objective=model.plain.total_loss(plane.w, plane.b) + penalty,
            norms=norms,
            pulls=pulls,
            sigma_gain=0.5 * model.lam * (scaled @ scaled) - penalty,
            bound=linear - 0.5 * model.lam * reach**2,
        )


def _search_from(model: CompositeEMIL, plane: CompositePlane) -> WeightSearch:
    """Leave out the blocks that are all zeros, as most of a sparse vocabulary is."""
    filled = np.bincount(model.blocks, model.columns.variances + np.abs(model.columns.means)) > 0
    norms = model.norms(plane.w, plane.split)
    return WeightSearch(model.hierarchy, norms, filled[model.hierarchy.leaf_kernels])


def _leave_origin(model: CompositeEMIL, plane: CompositePlane, objective: float) -> CompositePlane:
    """Return `plane`, or a lower point if it sits at the stationary w = 0."""
    hierarchy = model.hierarchy
    moved = leave_origin(
        model.plain, plane, objective, partial(model.penalty, split=hierarchy.sigma())
    )
    return plane if moved is plane else model.plane(moved.w, moved.b, hierarchy.sigma())
