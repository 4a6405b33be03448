"""Further descents from perturbed starts, through joblib."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from mil_socp.exceptions import SolverError
from mil_socp.loops.loop import Loop
from mil_socp.loops.result import Result, Status
from mil_socp.loops.trace import Trace
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.protocols import BagModel
from mil_socp.support.jobs import check_seed, return_as

# The length of a perturbation, relative to the solution that it perturbs.
_KICK = 2.0


def perturbed_starts(model: BagModel, point: Hyperplane, count: int, seed: Any) -> list[Hyperplane]:
    """Draw every start here, so that the fit does not depend on the number of jobs."""
    columns = getattr(model, "columns", None)
    spreads = np.sqrt(columns.variances) if columns else np.ones(model.n_features)
    varying = spreads > 0
    size = _KICK * (np.linalg.norm(point.w * spreads) or 1.0) / np.sqrt(max(varying.sum(), 1))
    noise = check_seed(seed).normal(size=(count, varying.sum()))
    kicks = np.zeros((count, model.n_features))
    kicks[:, varying] = size * noise / spreads[varying]
    shifts = kicks @ columns.means if columns else np.zeros(count)
    return [Hyperplane(point.w + k, point.b - s) for k, s in zip(kicks, shifts, strict=True)]


def run_restarts(
    loop: Loop,
    model: BagModel,
    starts: list[Hyperplane],
    trace: Trace,
    status: Status,
    n_jobs: int | None,
) -> Status:
    """Add each start's run to `trace`. Return the best run's status, unless time ran out."""
    from joblib import Parallel, delayed

    left = trace.seconds_left
    deadline = None if left is None else time.time() + left
    pool = Parallel(n_jobs, return_as=return_as())
    try:
        runs = pool(delayed(_run_until)(loop, model, start, deadline) for start in starts)
        for number, result in enumerate(runs, 1):
            if result is None or result.status == Status.TIME_LIMIT:
                status, trace.message = Status.TIME_LIMIT, ""
            elif result.objective < trace.best.objective and status != Status.TIME_LIMIT:
                status, trace.message = result.status, result.message
            _append(trace, result, number)
    except SolverError as error:
        _append(trace, error.result, trace.history[-1].restart + 1)
        error.result = trace.result(Status.FAILED, str(error))
        raise
    return status


def _run_until(
    loop: Loop, model: BagModel, start: Hyperplane, deadline: float | None
) -> Result | None:
    left = None if deadline is None else deadline - time.time()
    if left is not None and left <= 0:
        return None
    return replace(loop, time_limit=left).run(model, start)


def _append(trace: Trace, result: Result | None, restart: int) -> None:
    if result is None:
        return
    began = max(trace.seconds - result.seconds, trace.history[-1].seconds)
    for entry in result.history:
        seconds = min(began + entry.seconds, trace.seconds)
        trace.add(replace(entry, index=len(trace.history), seconds=seconds, restart=restart))
