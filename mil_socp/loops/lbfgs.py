"""L-BFGS on the smoothed hinge (§3.3)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from mil_socp.data.outliers import far_value
from mil_socp.exceptions import InputError
from mil_socp.loops.descent import descent_for
from mil_socp.loops.local_search import LocalSearch, evaluated, leave_origin
from mil_socp.loops.loop import DESCENT_NEEDS, Status, Trace
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import BagModel, Hyperplane, SmoothModel
from mil_socp.models.parts import require
from mil_socp.support.checks import check_number

# Keeping every iterate of a wide problem would take more memory than its data.
_ITERATIONS_A_ROUND = 25


@dataclass(frozen=True, kw_only=True)
class LBFGS(LocalSearch):
    """Quasi-Newton descent, with the hinge's corner rounded less in each stage.

    A round in the history is about 25 iterations (more, late in a long run), or the end of a
    stage. Its objective is the exact one (Eq. 6), which may rise on the way; the best
    iterate is returned. `bounds` and `l1` give weights of exactly zero.

    Parameters
    ----------
    deltas : sequence of float
        The width δ of the rounded corner in each stage, in margins or in standard deviations of
        numeric targets.
    tol : float, default 1e-5
        A stage ends when five iterations lower the smoothed objective by less than this share.
    large_tol : float, optional
        The same on `PooledBags` of four million numbers or more, where each iteration is a long
        pass. By default it is `tol` where that is given, and otherwise 3e-3.
    max_iter : int
        The most iterations, over all stages. On large bags of 512 rows or more, each is a pass.
    solver : str or Backend
        Solves the start (Eq. 18). Under "auto", descent does for `l1`, `bounds`, Cox's loss and
        one of your own.
    restarts, random_state, n_jobs, time_limit, callback, progress, warn
        As for `CCCP`.
    """

    deltas: Sequence[float] = (1.0, 0.1, 0.01, 0.001)
    tol: float = None  # type: ignore[assignment]
    large_tol: float | None = None
    max_iter: int = 50_000
    needs = DESCENT_NEEDS

    def __post_init__(self) -> None:
        if self.tol is None:
            object.__setattr__(self, "tol", 1e-5)
            object.__setattr__(self, "large_tol", self.large_tol or 3e-3)
        super().__post_init__()
        if self.large_tol is not None:
            check_number("large_tol", self.large_tol)
        if np.ndim(self.deltas) != 1 or not len(self.deltas):
            raise InputError(f"deltas must be a list of widths, not {self.deltas!r}.")
        for delta in self.deltas:
            check_number("Each of deltas", delta)

    def check_model(self, model: BagModel) -> None:
        """Refuse a model that has no smoothed objective."""
        require(model, SmoothModel, "LBFGS", "a model with a smooth objective")
        super().check_model(model)

    def descend(self, model: BagModel, trace: Trace) -> Status:
        """Run the stages."""
        descent, start = descent_for(cast("SmoothModel", model)), trace.history[-1]
        point = leave_origin(model, start.solution, start.objective)
        recorded_at = -1
        tol = (isinstance(model, EMIL) and model.score.is_large and self.large_tol) or self.tol

        def record(iterate: Hyperplane) -> None:
            nonlocal recorded_at
            if recorded_at < descent.iterations:
                recorded_at = descent.iterations
                trace.record(*evaluated(model, iterate))

        def watch(iterate: Callable[[], Hyperplane]) -> bool:
            if descent.iterations - recorded_at > max(_ITERATIONS_A_ROUND, recorded_at / 10):
                record(iterate())
            return trace.out_of_time

        for stage, delta in enumerate([*self.deltas, self.deltas[-1]]):
            is_extra = stage == len(self.deltas)
            if trace.out_of_time or (is_extra and not descent.hold_near_zeros(point)):
                break
            left = self.max_iter - descent.iterations
            point = descent.run(point, delta, tol=tol, max_iter=left, watch=watch)
            record(point)
            if descent.iterations >= self.max_iter:
                return Status.ITERATION_LIMIT
        if trace.out_of_time:
            return Status.TIME_LIMIT
        # One huge value makes its column's variance a useless unit, and the descent stops early.
        owner_of = "The mean of bag {}".format
        if isinstance(model, EMIL) and (far := far_value(model.score.centres, owner_of)):
            trace.message = far
            return Status.STALLED
        return Status.CONVERGED
