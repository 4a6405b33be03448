"""Estimators that run one loop on one model for each problem."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from mil_socp.data.targets import Targets
from mil_socp.estimators.base import Estimator
from mil_socp.loops.loop import Loop
from mil_socp.loops.result import Result


@dataclass(frozen=True, eq=False)
class Training:
    """The checked data, as a family's models take it. It does not depend on λ or C."""

    targets: Targets


TrainingT = TypeVar("TrainingT", bound=Training)
ModelT = TypeVar("ModelT")


@dataclass(kw_only=True, repr=False, eq=False)
class Minimiser(Estimator, Generic[TrainingT, ModelT]):
    """Data → `Training` → models → results → fitted attributes. A subclass writes each arrow."""

    solver: Any = "auto"
    time_limit: float | None = None
    warm_start: bool = False

    # Under metadata routing, groups that are meant for an outer splitter need no refusal here.
    __metadata_request__fit = {"groups": False}  # noqa: RUF012

    @abstractmethod
    def _loop(self) -> Loop:
        """Make the loop, which checks the settings before any work is done."""

    @abstractmethod
    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> TrainingT:
        """Check the data, remember its columns, and compute what the models share."""

    @abstractmethod
    def _models(self, training: TrainingT) -> list[ModelT]:
        """Make one model for each problem."""

    @abstractmethod
    def _starts(self, earlier: Self, training: TrainingT) -> Sequence[Any] | None:
        """Return a start for each problem from a fit to the same classes, or None if none suits."""

    @abstractmethod
    def _keep(self, training: TrainingT, models: list[ModelT]) -> None:
        """Set the family's own fitted attributes from `result_`."""

    def make_models(self, X: Any, y: Any, sample_weight: Any = None) -> list[ModelT]:
        """Return each problem's model, as `fit` would minimise it. The estimator is left as it is.

        ``result_[k].subproblem`` takes these. The linear kernels of MKL and CKL are centred, which
        changes nothing but b.
        """
        blank = self._blank()
        return blank._models(blank._prepare(X, y, sample_weight))

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Self) -> None:
        self._loop()
        training = self._prepare(X, y, sample_weight)
        warm = self.warm_start and np.array_equal(getattr(earlier, "classes_", []), self.classes_)
        self._learn(training, earlier if warm else None)

    def _learn(self, training: TrainingT, earlier: Self | None = None) -> Self:
        """Minimise each problem's model, from where `earlier` ended if that suits."""
        loop, models = self._loop(), self._models(training)
        starts = None if earlier is None else self._starts(earlier, training)
        self._keep_results(list(map(loop.run, models, starts or [None] * len(models))))
        self._keep(training, models)
        return self

    def _keep_results(self, results: list[Result]) -> None:
        self.result_ = results
        self.intercept_ = np.array([result.solution.b for result in results])
        self.objective_ = np.array([result.objective for result in results])
        self.n_iter_ = max(1, *(result.rounds for result in results))

    def _loop_settings(self) -> dict[str, Any]:
        """Return the settings under the names that loops give them, for `make_loop`."""
        settings = self.get_params(deep=False)
        return settings | {"progress": bool(settings.get("verbose"))}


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

    method: Any = "cccp"
    step: str = "tight"
    restarts: int = 0
    random_state: Any = None
    n_jobs: int | None = None
