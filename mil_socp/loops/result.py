"""What every loop gives back."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from mil_socp.backends.protocol import Report
from mil_socp.builders.subproblem import Recipe, Subproblem
from mil_socp.exceptions import InputError
from mil_socp.models.parts import Model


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
