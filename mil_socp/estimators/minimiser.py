"""The earlier names of the bases, for the kernel estimators."""

from dataclasses import dataclass
from typing import Any

from mil_socp.estimators.base import Estimator, ModelT, TrainingT
from mil_socp.estimators.base import Training as Training


@dataclass(kw_only=True, repr=False, eq=False)
class Minimiser(Estimator[TrainingT, ModelT]):
    """An estimator with the earlier hooks."""

    solver: Any = "auto"
    time_limit: float | None = None
    warm_start: bool = False
    scoring: Any = None
    n_jobs: int | None = None

    def _make_loop(self, model: ModelT | None = None) -> Any:
        return self._loop()

    def _held_out(self, *arguments: Any) -> Any:
        return getattr(self, "_follow_path", super()._held_out)(*arguments)


@dataclass(kw_only=True, repr=False, eq=False)
class LoopSettings:
    """The settings of an estimator whose loop can be chosen."""

    method: Any = "auto"
    tol: float | None = None
    max_iter: int | None = None
    verbose: bool = False


@dataclass(kw_only=True, repr=False, eq=False)
class LocalSearchSettings(LoopSettings):
    """Those, and the settings of a loop that finds a local minimum."""

    step: str | None = None
    restarts: int = 0
    random_state: Any = None
