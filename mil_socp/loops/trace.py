"""The bookkeeping of a run: clock, history, callback, progress and the best iterate."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mil_socp.backends.protocol import Backend, Hints, Outcome, Report
from mil_socp.builders.subproblem import Recipe, Subproblem
from mil_socp.exceptions import InputError, Message, SolverError
from mil_socp.loops.result import Result, Round, Status


class Trace:
    """What a loop writes its rounds to, and solves its subproblems through.

    Attributes
    ----------
    history : list of Round
    message : str
        A loop sets this to say why it stopped short.
    """

    def __init__(self, time_limit: float | None, *listeners: Callable[[Round], object]) -> None:
        self._began = time.perf_counter()
        self._time_limit = time_limit
        self._listeners = listeners
        self.history: list[Round] = []
        self.message = ""

    @property
    def seconds(self) -> float:
        """The time since the run began."""
        return time.perf_counter() - self._began

    @property
    def seconds_left(self) -> float | None:
        """The time until the limit, or None if there is none."""
        return None if self._time_limit is None else max(self._time_limit - self.seconds, 0.0)

    @property
    def out_of_time(self) -> bool:
        """Whether the time limit has passed."""
        return self.seconds_left == 0

    @property
    def best(self) -> Round:
        """The round with the lowest objective; of equals, the latest."""
        return min(reversed(self.history), key=lambda entry: entry.objective)

    def record(
        self,
        solution: Any,
        objective: float,
        *,
        subproblem: Subproblem | None = None,
        report: Report | None = None,
        gap: float | None = None,
        recipe: Recipe | None = None,
    ) -> Round:
        """Add a round. Give `recipe` where building its subproblem would be wasted work."""
        return self.add(
            Round(
                index=len(self.history),
                solution=solution,
                objective=float(objective),
                seconds=self.seconds,
                report=report,
                gap=gap,
                subproblem=subproblem,
                recipe=subproblem.recipe if subproblem else recipe,
            )
        )

    def add(self, entry: Round) -> Round:
        """Keep a round without its subproblem, and show it whole to the listeners."""
        self.history.append(replace(entry, subproblem=None))
        for listener in self._listeners:
            listener(entry)
        return self.history[-1]

    def solve(self, backend: Backend, subproblem: Subproblem, **hints: Any) -> Outcome:
        """Solve within the time left. A failure names the round and carries the run so far."""
        try:
            outcome = backend.solve(subproblem, Hints(time_limit=self.seconds_left, **hints))
            if not subproblem.admits(outcome.solution):
                native = f"{outcome.report.native_status}, at a point that breaks the constraints"
                raise SolverError(native, native_status=native)
            return outcome
        except (InputError, MemoryError):
            raise
        except Exception as error:
            native = getattr(error, "native_status", "") or f"{type(error).__name__}: {error}"
            index = len(self.history)
            name = getattr(error, "solver", "") or backend.name
            message = f"{name} failed in round {index}, with native status {native!r}."
            if isinstance(error, SolverError) and subproblem.has_own_terms:
                message += (
                    " Standardise the columns, and check that your own terms suit their scale and "
                    "that the `penalty` has a lower bound."
                )
            result = self.result(Status.FAILED, message) if self.history else None
            if result:
                message += f" The best iterate (objective {result.objective:.6g}) is in .result."
            raise SolverError(message, name, native, index, result) from error

    def result(self, status: Status, message: str = "") -> Result:
        """Freeze the run."""
        best = self.best
        return Result(
            solution=best.solution,
            objective=best.objective,
            gap=best.gap,
            status=status,
            message=str.__str__(Message(message or self.message)),
            seconds=self.seconds,
            history=tuple(self.history),
        )
