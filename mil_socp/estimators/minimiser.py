"""Estimators that run one loop on one model for each problem, and can tune its settings."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from mil_socp.data.targets import Targets
from mil_socp.estimators.base import Estimator
from mil_socp.estimators.diagnosis import Evidence
from mil_socp.exceptions import InputError, SolverError
from mil_socp.kernels.design import is_word
from mil_socp.kernels.kernel import Kernel
from mil_socp.kernels.named import Sharpness
from mil_socp.loops.loop import Loop
from mil_socp.loops.result import Result
from mil_socp.support.not_stored import require_stored
from mil_socp.support.types import Array
from mil_socp.tuning.folds import Folds, Split, trainable
from mil_socp.tuning.results import Trial
from mil_socp.tuning.search import GAMMA_FACTOR, GAMMA_FACTORS, candidates_of, choose

# The settings that can be "auto". A path runs along the last, and only gamma changes the Training.
_TUNABLE = ("gamma", "norm", "C", "lam")
# A setting is blamed where it regularises this many times more than the middle of its grid.
_BLAMED_PAST = 4


@dataclass(frozen=True, eq=False)
class Training:
    """The checked data, as a family's models take it. It does not depend on λ or C."""

    targets: Targets


TrainingT = TypeVar("TrainingT", bound=Training)
ModelT = TypeVar("ModelT")


@dataclass(kw_only=True, repr=False, eq=False)
class Minimiser(Estimator, Generic[TrainingT, ModelT]):
    """Data → `Training` → models → results → fitted attributes. A subclass writes each arrow.

    It never sees "auto": a search hands it copies with numbers in that place.
    """

    solver: Any = "auto"
    time_limit: float | None = None
    warm_start: bool = False
    scoring: Any = None
    n_jobs: int | None = None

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
        """Make one model for each problem. λ, C and `norm` may be arrays, with one for each."""

    @abstractmethod
    def _starts(self, earlier: Self, training: TrainingT) -> Sequence[Any] | None:
        """Return a start for each problem from a fit to the same ones, or None if none suits."""

    @abstractmethod
    def _keep(self, training: TrainingT, models: list[ModelT]) -> None:
        """Set the family's own fitted attributes from `result_`."""

    @abstractmethod
    def _training_scores(self, training: TrainingT) -> Array:
        """Return this fit's scores of shape (n, n_problems), for the rows of no weight too."""

    @abstractmethod
    def _grid(self, name: str, training: TrainingT) -> Sequence[float]:
        """Return the values to try for "lam", "C" or "norm", in the order of a warm path."""

    def make_models(self, X: Any, y: Any, sample_weight: Any = None) -> list[ModelT]:
        """Return each problem's model, as `fit` would minimise it. The estimator is left as it is.

        ``result_[k].subproblem`` takes these. A setting that is "auto" has the value that `fit`
        chose. Bags of no weight are left out. The linear kernels of MKL and CKL are centred, which
        changes nothing but b.
        """
        require_stored(self.get_params(deep=False))
        chosen = getattr(self, "best_params_", {})
        for name in set(self._auto_settings()) - chosen.keys():
            raise InputError(f"`{name}` is 'auto', and has no value before `fit` has chosen one.")
        blank = self._blank()._concrete()
        blank._set({name: chosen[name] for name in self._auto_settings()})
        return blank._models(blank._prepare(X, y, sample_weight))

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Self) -> Evidence:
        return self._fit_prepared(
            lambda fresh: fresh._prepare(X, y, sample_weight), groups, earlier
        )

    def _fit_prepared(
        self, prepare: Callable[[Self], TrainingT], groups: Any, earlier: Self
    ) -> Evidence:
        auto = self._auto_settings()
        self._set(vars(self._concrete()))
        self._loop()
        training, folds, held_out = prepare(self), None, None
        if auto or self._calibrates:
            splits = trainable(self._splits(training.targets, groups), training.targets)
            folds = Folds(training.targets, splits, self.scoring if auto else None)
            if auto:
                training, held_out = self._tune(auto, folds, training, prepare)
            else:
                held_out = np.concatenate(self._held_out(training, [{}], splits), axis=1)[0]
        # After a search the fit is the very one that the chosen numbers would give.
        warm = self.warm_start and not auto and hasattr(earlier, "result_")
        warm = warm and earlier._problem_names() == self._problem_names()
        self._learn(training, earlier if warm else None)
        scores = self._training_scores(training)
        return Evidence(training.targets, scores, lambda: self._causes(training), folds, held_out)

    def _learn(
        self, training: TrainingT, earlier: Self | None = None, loop: Loop | None = None
    ) -> Self:
        """Minimise each problem's model, from where `earlier` ended if that suits."""
        loop, models = loop or self._loop(), self._models(training)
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

    def _causes(self, training: TrainingT) -> list[str]:
        """Name the settings that may have kept a fit from learning."""
        for result in (result for result in self.result_ if not result.converged):
            return [f"The likely cause is that the run ended with status {result.status!r}."]
        loss, spread = self._loss(), training.targets.values.std(axis=1).min()
        if loss.regression and -loss.level >= spread:
            return [
                f"Errors below {-loss.level:.3g} cost nothing, and y has a standard deviation of "
                f"only {spread:.3g}: lower `epsilon`, which is in the units of y."
            ]
        name, causes = "lam" if hasattr(self, "lam") else "C", []
        if name in getattr(self, "best_params_", {}):
            return [
                f"No other `{name}` did better on held-out data: try another kernel or columns."
            ]
        given, usual = np.max(getattr(self, name)), np.median(self._grid(name, training))
        if (given / usual if name == "lam" else usual / given) > _BLAMED_PAST:
            causes.append(
                f"At {given:.3g}, `{name}` regularises strongly for data of this scale: try "
                f"`{name}={usual:.1g}` or `{name}='auto'`, or standardise the columns."
            )
        for own in ("constraints", "penalty"):
            if getattr(self, own, None) is not None:
                causes.append(f"Your `{own}` may allow no better model.")
        return causes or [
            f"The columns' scale suits `{name}`, so they may say little to this model: try "
            f"`{name}='auto'`, or another kernel."
        ]

    def _auto_settings(self) -> list[str]:
        """List the settings to search for, by their names in `cv_results_`."""
        auto = [name for name in _TUNABLE if is_word(getattr(self, name, None), "auto")]
        if not _has_bandwidth(getattr(self, "kernels", getattr(self, "kernel", None))):
            return [name for name in auto if name != "gamma"]
        return [GAMMA_FACTOR if name == "gamma" else name for name in auto]

    def _concrete(self) -> Self:
        """Return a copy with a stand-in for each "auto", so that the rest can be checked."""
        other = copy(self)._set(dict.fromkeys(self._auto_settings(), 1.0))
        return other._set({"gamma": None} if is_word(vars(other).get("gamma"), "auto") else {})

    def _set(self, params: Mapping[str, Any]) -> Self:
        for name, value in params.items():
            setattr(self, *(("gamma", Sharpness(value)) if name == GAMMA_FACTOR else (name, value)))
        return self

    def _tune(
        self,
        auto: list[str],
        folds: Folds,
        training: TrainingT,
        prepare: Callable[[Self], TrainingT],
    ) -> tuple[TrainingT, Array]:
        """Take on the best settings. Return their Training, and the scores that they held out."""
        widths = [{GAMMA_FACTOR: one} for one in GAMMA_FACTORS] if GAMMA_FACTOR in auto else [{}]
        trials = []
        for width in widths:
            if width != widths[0]:
                training = prepare(self._set(width))
            grids = {name: self._grid(name, training) for name in auto if name != GAMMA_FACTOR}
            candidates = candidates_of(grids)
            scores = np.concatenate(self._held_out(training, candidates, folds.splits), axis=1)
            trials += [Trial(width | one, s) for one, s in zip(candidates, scores, strict=True)]
        choice = choose(folds, trials)
        self.cv_results_, self.best_params_ = choice.table, choice.params
        self.best_score_, self.n_splits_ = choice.score, len(folds.splits)
        self._set(choice.params)
        stale = choice.params.get(GAMMA_FACTOR) != widths[-1].get(GAMMA_FACTOR)
        return prepare(self) if stale else training, choice.held_out

    def _held_out(
        self, training: TrainingT, candidates: list[dict[str, float]], splits: list[Split]
    ) -> list[Array]:
        """Return each split's scores, of shape (n_candidates, n_held_out, n_problems)."""
        from joblib import Parallel, delayed

        paths = (delayed(self._follow_path)(training, candidates, split) for split in splits)
        return Parallel(self.n_jobs)(paths)

    def _follow_path(
        self, training: TrainingT, candidates: list[dict[str, float]], split: Split
    ) -> Array:
        """Start each candidate from the last. One on which the solver fails has NaN scores."""
        train, test = split
        fold, earlier = replace(training, targets=training.targets.only(train)), None
        scores = np.full((len(candidates), len(test), len(fold.targets.values)), np.nan)
        for row, candidate in zip(scores, candidates, strict=True):
            trial = copy(self)._set(candidate)
            loop = replace(trial._loop(), warn=False, progress=False, callback=None)
            try:
                earlier = trial._learn(fold, earlier, loop)
            except SolverError:
                if len(candidates) == 1:
                    raise
            else:
                row[:] = trial._training_scores(training)[test]
        return scores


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


def _has_bandwidth(kernels: Any) -> bool:
    """Tell whether `gamma` acts on any of these kernels, which it does on those given by name."""
    if isinstance(kernels, Mapping | list | tuple):
        return any(
            map(_has_bandwidth, kernels.values() if isinstance(kernels, Mapping) else kernels)
        )
    named = kernels.function if isinstance(kernels, Kernel) else kernels
    return isinstance(named, str) and named in ("rbf", "poly", "gak")
