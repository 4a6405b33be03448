"""The settings and manners that every outer loop shares."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mil_socp.exceptions import InputError, Message
from mil_socp.loops.result import Result, Round, Status
from mil_socp.loops.trace import Trace
from mil_socp.models.protocols import Model
from mil_socp.support.checks import check_count, check_number

ModelT = TypeVar("ModelT", bound=Model)


@dataclass(frozen=True, kw_only=True)
class Loop(ABC, Generic[ModelT]):
    """An outer loop. A subclass writes `initial` and `iterate`.

    Parameters
    ----------
    tol : float
        The relative fall of the objective, or the relative gap, at which to stop.
    max_iter : int
        The most rounds.
    time_limit : float, optional
        The most seconds. The best iterate so far is returned.
    callback : callable, optional
        Called with each `Round`, the start included.
    progress : bool
        Show the rounds on standard error.
    warn : bool
        Give a `ConvergenceWarning` where the run stops short.
    """

    tol: float = 1e-4
    max_iter: int = 100
    time_limit: float | None = None
    callback: Callable[[Round], object] | None = None
    progress: bool = False
    warn: bool = True

    def __post_init__(self) -> None:
        check_number("tol", self.tol, allow_zero=True)
        check_count("max_iter", self.max_iter)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, allow_zero=True)
        if self.callback is not None and not callable(self.callback):
            raise InputError(f"callback must be a function of one Round, not {self.callback!r}.")

    @abstractmethod
    def initial(self, model: ModelT) -> Any:
        """Return the start that `run` would choose. `compare` gives it to every loop."""

    @abstractmethod
    def iterate(self, model: ModelT, start: Any, trace: Trace) -> Status:
        """Record the start (chosen here if None) and each round in `trace`; say why it ended."""

    def run(self, model: ModelT, start: Any = None) -> Result:
        """Minimise the model's objective.

        Parameters
        ----------
        model
            A model of this loop's family.
        start : optional
            The `solution` of an earlier Result.

        Returns
        -------
        Result

        Raises
        ------
        SolverError
            If a backend fails. Its `result` holds the best iterate.
        KeyboardInterrupt
            On Ctrl-C, also inside a solver. Its `result` holds the best iterate.
        """
        with self._listeners() as listeners:
            trace = Trace(self.time_limit, *listeners)
            try:
                status = self.iterate(model, start, trace)
            except KeyboardInterrupt as interrupt:
                if trace.history:
                    vars(interrupt)["result"] = trace.result(Status.INTERRUPTED)
                raise
        cause = Message(trace.message or self._advice(status)).template
        result = trace.result(status, cause)
        if self.warn and not result.converged:
            from sklearn.exceptions import ConvergenceWarning

            text = Message(f"{type(self).__name__} stopped with status {status!r}. {cause}")
            warnings.warn(text, ConvergenceWarning, stacklevel=2)
        return result

    def _advice(self, status: Status) -> str:
        return {
            Status.ITERATION_LIMIT: f"It did not converge within `max_iter={self.max_iter}`.",
            Status.TIME_LIMIT: f"It did not converge within `time_limit={self.time_limit}` s.",
        }.get(status, "")

    @contextmanager
    def _listeners(self) -> Iterator[list[Callable[[Round], object]]]:
        listeners = [self.callback] if self.callback else []
        if not self.progress:
            yield listeners
            return
        from tqdm.auto import tqdm

        with tqdm(desc=type(self).__name__, unit=" rounds") as bar:

            def show(entry: Round) -> None:
                bar.set_postfix(objective=f"{entry.objective:.6g}", refresh=False)
                bar.update(entry.index > 0)

            yield [show, *listeners]
