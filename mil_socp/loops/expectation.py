"""EM-DD's loop: hold each bag's nearest instance, fit the concept to those, and repeat."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from mil_socp.data.segments import dense
from mil_socp.loops.loop import Loop, Trace
from mil_socp.loops.result import Status
from mil_socp.models.diverse_density import Concept, DiverseDensity
from mil_socp.support.checks import check_count, check_seed
from mil_socp.support.types import Seed

# The first scales, which past this many columns shrink so that a start still reaches other bags.
_FIRST_SCALE, _WIDE = 0.1, 250
# With two unknowns for each column, a full descent would fit the held instances alone.
_STEPS_A_ROUND = 30


@dataclass(frozen=True, kw_only=True)
class ExpectationMaximisation(Loop[DiverseDensity]):
    """Descend from several instances of positive bags, on standardised columns.

    The objective may rise in a round, as other instances of negative bags come near the concept.
    The best round of all is returned.
    """

    tol: float = 0.01
    max_iter: int = 50
    n_starts: int = 10
    random_state: Seed = 0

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
