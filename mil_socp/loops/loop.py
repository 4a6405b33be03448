"""What every outer loop shares: its settings, its trace, its result, and its name."""

import pkgutil
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any, ClassVar, Generic, TypeVar

from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from mil_socp.backends.protocol import Backend, Hints, Outcome, Report, SolveStatus
from mil_socp.builders.subproblem import Recipe, Subproblem
from mil_socp.exceptions import InputError, Message, SolverError
from mil_socp.models.parts import Model, Needs
from mil_socp.support.checks import check_choice, check_count, check_number

ModelT = TypeVar("ModelT", bound=Model)
# No solver certifies a fall smaller than this, as a share of the objective or of one typical loss.
_RESOLUTION = 1e-7
DESCENT_NEEDS = Needs(
    penalty=("ridge", "l1", "bounds", "smooth mixed norm"),
    instead="That takes convex steps: use CCCP (`method='cccp'`).",
)


class Status(StrEnum):
    """Why a loop stopped. Each member equals its text."""

    OPTIMAL = "optimal"
    """The duality gap of the whole problem is closed."""
    CONVERGED = "converged"
    """The objective has stopped falling."""
    ITERATION_LIMIT = "iteration limit"
    TIME_LIMIT = "time limit"
    STALLED = "stalled"
    """No better point was found, though one may exist."""
    INTERRUPTED = "interrupted"
    """Only on the Result that a KeyboardInterrupt carries."""
    FAILED = "failed"
    """Only on the Result that a SolverError carries."""

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Round:
    """One round of a loop.

    Attributes
    ----------
    index : int
        Its place in the history; 0 is the start.
    solution
        The iterate: a `Hyperplane` for eMIL, kernel weights and an SVM for MKL and CKL.
    objective : float
        The model's objective, recomputed from `solution`.
    seconds : float
        The time since the run began.
    report : Report or None
        The backend's report, where a subproblem was solved.
    gap : float or None
        The relative duality gap of the whole problem, where it is convex.
    restart : int
        0 in the first descent, and k in the k-th restart.
    subproblem : Subproblem or None
        Given to callbacks only. Afterwards use `Result.subproblem`.
    recipe : Recipe or None
        What `Result.subproblem` needs.
    """

    index: int
    solution: Any = field(repr=False)
    objective: float
    seconds: float
    report: Report | None = None
    gap: float | None = None
    restart: int = 0
    subproblem: Subproblem | None = field(default=None, repr=False)
    recipe: Recipe | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The end of a run. It holds arrays and numbers only, so it pickles.

    Attributes
    ----------
    solution
        The best iterate.
    objective : float
        The model's objective there.
    gap : float or None
        The relative duality gap there, where the whole problem is convex.
    status : Status
    message : str
        The cause in a sentence, where the run stopped short.
    seconds : float
    history : tuple of Round
        ``history[0]`` is the start.
    """

    solution: Any = field(repr=False)
    objective: float
    gap: float | None
    status: Status
    message: str
    seconds: float
    history: tuple[Round, ...] = field(repr=False)

    @property
    def rounds(self) -> int:
        """The number of rounds after the start."""
        return len(self.history) - 1

    @property
    def converged(self) -> bool:
        """Whether the status is "optimal" or "converged"."""
        return self.status in (Status.OPTIMAL, Status.CONVERGED)

    def subproblem(self, model: Model, k: int) -> Subproblem:
        """Build again the convex problem that round `k` solved.

        Parameters
        ----------
        model
            The model that was run.
        k : int
            A position in `history`; −1 is the last round.
        """
        if not -len(self.history) <= k < len(self.history):
            raise InputError(f"There is no round {k}: the rounds are 0 to {self.rounds}.")
        recipe = self.history[k].recipe
        if recipe is None:
            raise InputError(
                f"Round {k} solved no subproblem: it is a given start or a gradient step."
            )
        return recipe.build(model)


class Trace:
    """What a loop writes its rounds to, and solves its subproblems through.

    Attributes
    ----------
    history : list of Round
    message : str
        A loop sets this to say why it stopped short.
    scale : float
        The size of one typical loss, beside which an objective can be as good as zero.
    """

    def __init__(
        self, time_limit: float | None, *listeners: Callable[[Round], object], model: object = None
    ) -> None:
        self._began = time.perf_counter()
        self._time_limit = time_limit
        self._listeners = listeners
        self.history: list[Round] = []
        fit, self.message = getattr(model, "datafit", None), ""
        self.scale = fit.scale * float(fit.weights.mean()) if fit else 1.0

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

    def record(self, solution: object, objective: float, **details: Any) -> Round:
        """Add a round, with any other fields of a `Round`.

        Give `recipe` where building its `subproblem` would be wasted work.
        """
        if subproblem := details.get("subproblem"):
            details["recipe"] = subproblem.recipe
        details = {"index": len(self.history), "seconds": self.seconds, **details}
        entry = Round(solution=solution, objective=float(objective), **details)
        self.history.append(replace(entry, subproblem=None))
        for listener in self._listeners:
            listener(entry)
        return self.history[-1]

    def repeat(self, entry: Round, **changes: float) -> None:
        """Record an earlier round again, or one of another run."""
        kept = {"report": entry.report, "gap": entry.gap, "recipe": entry.recipe}
        self.record(entry.solution, entry.objective, **kept, **changes)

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
            if self.history:
                message += " The best iterate is in .result."
            raise SolverError(message, name, native, index) from error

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


def final_status(trace: Trace, report: Report, before: float, after: float, tol: float) -> Status:
    """Tell convergence from a solver that fell short, and write the cause in `trace`."""
    negligible = 2 * tol * abs(before) + _RESOLUTION * max(abs(before), trace.scale)
    certified = report.status == SolveStatus.OPTIMAL
    if before - report.bound <= negligible or (certified and after - before <= negligible):
        return Status.CONVERGED
    outcome = f"raised the objective to {after:.6g}, and was refused"
    remedy = (
        "Raise the solver's limits, tighten its tolerance, or choose another."
        if report.status.cut_short and report.status != SolveStatus.STALLED
        else "The usual cause is the data's scale: look for huge values, standardise the columns, "
        "or raise `lam`. Another `solver` may do better."
    )
    trace.message = Message(
        f"{report.solver} ended with status {report.status!r} ({report.native_status!r}) and a "
        f"relative gap of {report.gap:.1e}; its step "
        f"{outcome if after > before else 'gained almost nothing'}. {remedy}"
    )
    return Status.TIME_LIMIT if report.status == SolveStatus.TIME_LIMIT else Status.STALLED


@dataclass(frozen=True, kw_only=True)
class Loop(ABC, Generic[ModelT]):
    """An outer loop. A subclass writes `iterate`.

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
    needs: ClassVar[Needs] = Needs()

    def __post_init__(self) -> None:
        check_number("tol", self.tol, allow_zero=True)
        check_count("max_iter", self.max_iter)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, allow_zero=True)
        if self.callback is not None and not callable(self.callback):
            raise InputError(f"`callback` must be a function of one Round, not {self.callback!r}.")

    def check_model(self, model: ModelT) -> None:
        """Refuse a model that this loop cannot run, before any work is done."""
        self.needs.check(getattr(model, "parts", ()), type(self).__name__)

    def initial(self, model: ModelT) -> Any:
        """Return the start that `run` would choose, if any. `compare` gives it to every loop."""
        return None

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
        self.check_model(model)
        with tqdm(desc=type(self).__name__, unit=" rounds", disable=not self.progress) as bar:

            def show(entry: Round) -> None:
                bar.set_postfix(objective=f"{entry.objective:.6g}", refresh=False)
                bar.update(entry.index > 0)

            trace = Trace(self.time_limit, *filter(None, [show, self.callback]), model=model)
            try:
                status = self.iterate(model, start, trace)
            except (KeyboardInterrupt, SolverError) as error:
                if trace.history:
                    status = Status.FAILED if isinstance(error, Exception) else Status.INTERRUPTED
                    vars(error)["result"] = trace.result(status, str(error))
                raise
        limit = {Status.ITERATION_LIMIT: "max_iter", Status.TIME_LIMIT: "time_limit"}.get(status)
        advice = f"It did not converge within `{limit}={getattr(self, limit)}`." if limit else ""
        cause = Message(trace.message or advice).template
        result = trace.result(status, cause)
        if self.warn and not result.converged:
            text = Message(f"{type(self).__name__} stopped with status {status!r}. {cause}")
            warnings.warn(text, ConvergenceWarning, stacklevel=2)
        return result


# Built-in loops are named by path, so that only the one in use is imported.
_LOOPS: dict[str, dict[str, type[Loop] | str]] = {
    "bags": {"cccp": "mil_socp.loops.cccp:CCCP", "lbfgs": "mil_socp.loops.lbfgs:LBFGS"},
    "kernels": {
        "wrapper": "mil_socp.loops.kernel_learning:Wrapper",
        "newton": "mil_socp.loops.kernel_learning:Newton",
    },
}


def register_loop(name: str, loop: type[Loop], *, family: str = "bags") -> None:
    """Make ``method=name`` mean this loop, in the estimators of one family.

    Parameters
    ----------
    name : str
    loop : type
        A subclass of `Loop`. It gets those of an estimator's settings that it has fields for.
    family : {"bags", "kernels"}
    """
    _LOOPS[check_choice("family", family, _LOOPS)][name] = loop


def loop_names(family: str) -> list[str]:
    """List the loops of one family."""
    return list(_LOOPS[family])


def make_loop(method: str | Loop | type[Loop], family: str, settings: Mapping[str, Any]) -> Loop:
    """Return `method` if it is a loop; otherwise make the one of that name or class.

    Settings that are None, or that the loop has no field for, are left out.
    """
    if isinstance(method, Loop):
        return method
    if not (isinstance(method, type) and issubclass(method, Loop)):
        method = _LOOPS[family][check_choice("method", method, _LOOPS[family])]
    kind = pkgutil.resolve_name(method) if isinstance(method, str) else method
    known = {field.name for field in fields(kind)}
    return kind(**{name: v for name, v in settings.items() if name in known and v is not None})
