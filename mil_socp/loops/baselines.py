"""The baselines' own loops: deterministic annealing, and EM-DD's expectation–maximisation."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.optimize import minimize

from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.steps import Steps, annealed_svm, register_model, relabelled_svm
from mil_socp.data.segments import dense
from mil_socp.exceptions import InputError
from mil_socp.loops.cccp import CCCP
from mil_socp.loops.loop import Loop, Status, Trace
from mil_socp.models.hyperplane import BagModel
from mil_socp.models.instance_svms import Annealed
from mil_socp.models.regions import Concept, DiverseDensity
from mil_socp.support.checks import check_count, check_number, check_seed
from mil_socp.support.types import Seed

_ROUNDS_A_TEMPERATURE = 3
# Above T = 0 a fall is negligible at this many times `tol`.
_HOT_SLACK = 10
# Beliefs are frozen below this mean entropy. Ties never freeze, so it bounds the temperature too.
_FROZEN = 1e-3
# The first scales, which past this many columns shrink so that a start still reaches other bags.
_FIRST_SCALE, _WIDE = 0.1, 250
# With two unknowns for each column, a full descent would fit the held instances alone.
_STEPS_A_ROUND = 30


@dataclass(frozen=True, kw_only=True)
class Annealing(CCCP):
    """Alternate beliefs and a weighted SVM at falling temperatures, and end with CCCP at zero.

    A round's `objective` is the model's own, which may rise while it is hot. Its ``report.value``
    is the annealed objective, which at one temperature never does.

    Parameters
    ----------
    temperature : float, optional
        The first one, in units of the margin. By default it is the model's own.
    cooling : float
        Each temperature is the last one divided by this.
    solver, loose, tol, max_iter, time_limit, callback, progress, warn
        As for `CCCP`.
    """

    temperature: float | None = None
    cooling: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature is not None:
            check_number("temperature", self.temperature)
        if check_number("cooling", self.cooling) <= 1:
            raise InputError(f"`cooling` must be above 1, such as 1.5, not {self.cooling!r}.")

    def descend(self, model: BagModel, trace: Trace) -> Status:
        """Cool until the beliefs freeze, and then descend from the best round."""
        self._cool(cast("Annealed", model), trace)
        if (left := self.max_iter + 1 - len(trace.history)) <= 0:
            return Status.ITERATION_LIMIT
        if (best := trace.best) is not trace.history[-1]:
            trace.repeat(best)
        return CCCP.descend(replace(self, max_iter=left), model, trace)

    def _cool(self, model: Annealed, trace: Trace) -> None:
        """Record rounds above T = 0."""
        backend, point, outcome = resolve_backend(self.solver), trace.history[-1].solution, None
        temperature = self.temperature or model.first_temperature
        while temperature >= _FROZEN:
            for _ in range(_ROUNDS_A_TEMPERATURE):
                if trace.out_of_time or len(trace.history) > self.max_iter:
                    return
                beliefs = model.beliefs(point.w, point.b, temperature)
                step = annealed_svm(model, beliefs, temperature, form=self.form)
                before = step.hinges.value(point.w, point.b)
                slack = _HOT_SLACK * self.tol * abs(before - step.offset)
                # Aiming above `before` spares the last digits of a step that has nothing to gain.
                aim = before + slack if self.loose else None
                outcome = trace.solve(backend, step, previous=outcome, near=point, to_beat=aim)
                if outcome.report.value <= before:
                    point, objective = model.evaluate(outcome.solution)
                    trace.record(point, objective, subproblem=step, report=outcome.report)
                if outcome.report.value >= before - slack:
                    break
            if model.entropies(beliefs).mean() < _FROZEN:
                return
            temperature /= self.cooling


_STEPS = Steps(
    first=lambda model: annealed_svm(model, model.first_beliefs(), 0.0),
    bound=lambda model, point, step, form: relabelled_svm(model, point.w, point.b, form=form),
)
register_model(Annealed, _STEPS)


@dataclass(frozen=True, kw_only=True)
class ExpectationMaximisation(Loop[DiverseDensity]):
    """Descend from several instances of positive bags, on standardised columns.

    The objective may rise in a round, as other instances of negative bags come near the concept.
    The best round of all is returned.
    """

    tol: float = 0.01
    max_iter: int = 50
    n_starts: int = 10
    random_state: Seed = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_starts", self.n_starts)
        check_seed(self.random_state)

    def iterate(self, model: DiverseDensity, start: Any, trace: Trace) -> Status:
        """Descend from `start`, or else from each drawn one. The status is that of the best."""
        statuses, options = {}, {"maxiter": _STEPS_A_ROUND}
        for number, concept in enumerate(self._starts(model) if start is None else [start]):
            trace.record(concept, model.objective(concept), restart=number)
            before, statuses[number] = np.inf, Status.ITERATION_LIMIT
            for _ in range(self.max_iter):
                if trace.out_of_time:
                    return Status.TIME_LIMIT
                rows = model.bags.rows[model.nearest(concept)]
                flat, held = np.concatenate([concept.point, concept.scales]), (rows, rows * rows)
                found = minimize(model.held, flat, held, "L-BFGS-B", True, options=options)
                concept = Concept(*found.x.reshape(2, -1))
                trace.record(concept, model.objective(concept), restart=number)
                if found.fun >= (1 - self.tol) * before:
                    statuses[number] = Status.CONVERGED
                    break
                before = found.fun
        return statuses[trace.best.restart]

    def _starts(self, model: DiverseDensity) -> list[Concept]:
        bags = model.bags
        chances = np.repeat(model.weights * (model.y > 0) / bags.sizes, bags.sizes)
        count = min(self.n_starts, int(np.count_nonzero(chances)))
        rng = check_seed(self.random_state)
        rows = bags.rows[rng.choice(len(chances), count, False, chances / chances.sum())]
        scale = _FIRST_SCALE * min(np.sqrt(_WIDE / bags.n_features), 1)
        return [Concept(point, np.full(len(point), scale)) for point in dense(rows)]
