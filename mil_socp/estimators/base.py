"""The one `fit` of every estimator: data, then models, then results, then fitted attributes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from mil_socp.backends.protocol import Backend
from mil_socp.data.targets import Targets
from mil_socp.estimators.diagnosis import FitDiagnostics, likely_causes, warn_if_degenerate
from mil_socp.exceptions import InputError, SolverError
from mil_socp.kernels.functions import Sharpness, idle_shape_settings
from mil_socp.kernels.views import check_row_order
from mil_socp.loops.loop import Loop, Result, make_loop
from mil_socp.models.losses import Loss
from mil_socp.support.checks import is_word
from mil_socp.support.savable import NotStored, Savable
from mil_socp.support.types import Array
from mil_socp.tuning.folds import Folds, Split, check_calibration, make_splits, trainable
from mil_socp.tuning.search import GAMMA_FACTOR, GAMMA_FACTORS, choose, tabulate, try_grid

# The settings that can be "auto". A path runs along the last, and only gamma changes the Training.
_TUNABLE = ("gamma", "norm", "C", "lam", "l1")
# An estimator has these for its loop's sake alone.
_LOOP_SETTINGS = ("solver", "step", "tol", "max_iter", "time_limit", "restarts")

Candidate = dict[str, float]
# X, y and sample_weight, as they were given.
Data = tuple[Any, Any, Any]
Splits = Sequence[Split]
# The Training of the chosen settings, and any folds with the scores that they held out.
Selection = tuple[Any, Folds | None, Array | None]


@dataclass(frozen=True, eq=False)
class Training:
    """The checked data, as a family's models take it. It does not depend on λ or C."""

    targets: Targets


TrainingT = TypeVar("TrainingT", bound=Training)
ModelT = TypeVar("ModelT")


class Estimator(Savable, ABC, Generic[TrainingT, ModelT]):
    """Runs one loop on one model for each problem, and tunes the settings that are "auto".

    A public class joins `Classifier` or `Regressor` to the base of its family, which writes the
    steps from `_make_loop` to `_scores`. Those never see "auto": a search hands them copies with
    numbers in that place. A subclass offers a setting by declaring it as a field of a keyword-only
    dataclass, and one that it does not offer keeps the value below.

    `fit` works on a blank copy, and takes over its fitted attributes. So a fit that fails changes
    nothing, and one that succeeds leaves nothing of the fit before.
    """

    method: str | Loop = "auto"
    solver: str | Backend = "auto"
    verbose: bool = False
    warm_start: bool = False
    cv: Any = 5
    scoring: str | Callable[..., float] | None = None
    n_jobs: int | None = None

    # What carries a label: "bag" or "sample".
    _unit: ClassVar[str] = "sample"
    # Where the training data hold a value far out of scale, a fit says here which.
    _far_value = ""
    covariate_names_: list[str]
    covariate_coef_: Array
    # Under metadata routing, groups that an outer splitter keeps whole stay whole in here too.
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    @abstractmethod
    def _targets(self, y: Any, count: int, unit: str, sample_weight: Any) -> Targets:
        """Check y for `count` of a `unit` ("bag" or "sample"), and split it into problems."""

    @abstractmethod
    def _problem_names(self) -> list[Any]:
        """Return each problem's positive class, or its target's name."""

    @abstractmethod
    def _loss(self) -> Loss:
        """Return the checked loss."""

    @abstractmethod
    def _scores(self, X: Any) -> Array:
        """Check X against the fit, and return scores of shape (n, n_problems)."""

    def _make_loop(self, model: ModelT | None = None) -> Loop:
        """Make the loop for the first problem's model. Without one, this checks its settings."""
        raise NotImplementedError

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> TrainingT:
        """Check the data, remember its columns, and compute what the models share."""
        raise NotImplementedError

    def _models(self, training: TrainingT) -> list[ModelT]:
        """Make one model for each problem. λ, C and `norm` may be arrays, with one for each."""
        raise NotImplementedError

    def _grid(self, name: str, training: TrainingT) -> Sequence[float]:
        """Return the values to try for "lam", "l1", "C" or "norm", in the order of a warm path."""
        raise NotImplementedError

    def _starts(self, earlier: Self, training: TrainingT) -> Sequence[Any] | None:
        """Return a start for each problem from an earlier fit, or None if none suits."""
        return None

    def _next_start(self, result: Result) -> Any:
        """Return the start of the next fit along a path, or None for the loop's own."""
        return result.solution

    def _keep(self, training: TrainingT, models: list[ModelT]) -> None:
        """Set the family's own fitted attributes from `result_`."""

    def _training_scores(self, training: TrainingT) -> Array:
        """Return the scores of `result_`, of shape (n, n_problems), for rows of no weight too."""
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to n bags, or to n samples.

        Parameters
        ----------
        X : bags or samples
            Bags are a list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array; a
            plain 2-D table is read as bags of one. With ``kernel="gak"``, a bag is a list of
            (length,) or (length, channels) series, or an array of them padded with NaN.

            Samples, for MKL and CKL, are an array or DataFrame of shape (n, n_columns); or
            (n, n_channels, n_frames) with "channels"; or, with ``kernels="precomputed"``,
            (n, n, n_kernels), a list or a dict.
        y : array-like of shape (n,)
            A regressor also takes (n, n_targets). Under ``loss="cox"`` it takes a DataFrame with
            the columns "event" and "time", or scikit-survival's structured array.
        sample_weight : array-like of shape (n,), optional
        groups : array-like of shape (n,), optional
            Where the fit cross-validates, those with the same label stay in the same fold.
        """
        self._check_settings()
        self._refuse_unused_settings()
        self._check_rows(X, y=y, sample_weight=sample_weight, groups=groups)
        fresh = self._blank()
        X = list(X) if isinstance(X, Iterator) else X
        # The scorers and calibrations within take their weights directly.
        with config_context(enable_metadata_routing=False):
            diagnostics = fresh._fit(X, y, sample_weight, groups, self)
            fresh._finish(diagnostics)
        warn_if_degenerate(diagnostics, fresh._problem_names(), fresh._far_value)
        fitted = {name: value for name, value in vars(fresh).items() if name.endswith("_")}
        self.__dict__ = vars(self._blank()) | fitted
        return self

    @available_if(lambda self: type(self)._models is not Estimator._models)
    def make_models(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> list[ModelT]:
        """Return each problem's model, as `fit` would minimise it. The estimator is left as it is.

        ``result_[k].subproblem`` takes these. The positive class, and a setting that is "auto", are
        as `fit` chose them. Bags of no weight are left out. The linear kernels of MKL and CKL are
        centred, which changes nothing but b.
        """
        self._check_settings()
        self._check_rows(X, y=y, sample_weight=sample_weight)
        chosen = getattr(self, "best_params_", {})
        for name in set(self._auto_settings()) - chosen.keys():
            raise InputError(f"`{name}` is 'auto', and has no value before `fit` has chosen one.")
        blank = self._blank()._concrete()
        blank._set({name: chosen[name] for name in self._auto_settings()})
        training = blank._prepare(X, y, sample_weight)
        return blank._models(blank._oriented(training, getattr(self, "pos_label_", None)))

    @available_if(lambda self: getattr(self, "covariates", None) is not None)
    def covariate_weights(self) -> pd.DataFrame:
        """Give the coefficients of the `covariates` by name, with a row for each problem."""
        check_is_fitted(self, "covariate_coef_")
        return pd.DataFrame(self.covariate_coef_, self._problem_names(), self.covariate_names_)

    def _oriented(self, training: TrainingT, known: object = None) -> TrainingT:
        """Settle a positive class that the labels leave open: the `known` one, or by folds."""
        return training

    def _check_settings(self) -> None:
        """Refuse bad settings, before any data are read."""
        for value in vars(self).values():
            if isinstance(value, NotStored):
                raise value.refusal()
        if (probability := vars(self).get("probability", False)) not in (True, False):
            raise InputError(f"`probability` must be True or False, not {probability!r}.")
        self._concrete()._check_values()

    def _check_values(self) -> None:
        """Do the family's part of `_check_settings`."""
        self._loss()
        self._make_loop()

    def _refuse_unused_settings(self) -> None:
        """Refuse a setting that the named `method` would pass over. A loop object takes none."""
        if "method" not in vars(self) or is_word(self.method, "auto"):
            return
        loop = self._concrete()._make_loop()
        used = [] if isinstance(self.method, Loop) else [field.name for field in fields(loop)]
        for name in _LOOP_SETTINGS:
            if name not in used and getattr(self, name, None) != getattr(type(self), name, None):
                way = "Leave it out." if used else "A loop object carries its own settings."
                raise InputError(f"`{name}` has no effect with `method={self.method!r}`. {way}")

    def _check_rows(self, X: Any, **columns: Any) -> None:
        """Refuse ids that are not those of X's rows. Only pandas objects have any."""
        if any(hasattr(column, "loc") for column in columns.values()):
            check_row_order(X, **columns)

    def _idle_settings(self) -> dict[str, str]:
        """Return the settings that the others leave without effect, each with what it needs.

        `fit` allows them, since a grid search crosses them with the settings that they need.
        """
        idle = idle_shape_settings(vars(self))
        if not self._auto_settings():
            idle["scoring"] = "a setting that is 'auto'"
            if not vars(self).get("probability"):
                idle["cv"] = "a setting that is 'auto', or `probability=True`"
        if not is_word(getattr(self, "loss", "epsilon"), "epsilon"):
            idle["epsilon"] = "`loss='epsilon'`"
        return idle

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Self
    ) -> FitDiagnostics:
        """Fit this blank copy of `earlier`."""
        auto, data = self._auto_settings(), (X, y, sample_weight)
        self._set(vars(self._concrete()))
        training, folds, held_out = self._select(self._prepare(*data), auto, data, groups)
        # After a search the fit is the very one that the chosen numbers would give.
        warm = self.warm_start and not auto and hasattr(earlier, "result_")
        warm = warm and earlier._problem_names() == self._problem_names()
        self._learn(training, self._starts(earlier, training) if warm else None)
        scores, causes = self._training_scores(training), partial(self._causes, training)
        return FitDiagnostics(training.targets, scores, causes, folds, held_out)

    def _select(
        self, training: TrainingT, auto: list[str], data: Data, groups: Any, splits: Splits = ()
    ) -> Selection:
        """Cross-validate if that is needed, and take on the best value of each `auto` setting."""
        if not (auto or splits or vars(self).get("probability")):
            return training, None, None
        splits = trainable([*splits] or self._splits(training.targets, groups), training.targets)
        if getattr(self, "covariates", None) is not None:
            splits = [split for split in splits if self._can_train(training, split)] or splits
        folds = Folds(training.targets, splits, self.scoring if auto else None)
        if auto:
            return self._tune(auto, folds, training, data)
        return training, folds, self._all_held_out(training, [{}], splits)[0]

    def _can_train(self, training: TrainingT, split: Split) -> bool:
        """Tell whether a fold determines the covariates. A rare one may be constant in it."""
        try:
            return bool(self._models(replace(training, targets=training.targets.only(split[0]))))
        except InputError:
            return False

    def _learn(self, training: TrainingT, starts: Sequence[Any] | None = None) -> None:
        """Minimise each problem's model, and set the fitted attributes."""
        self._keep(training, self._run(training, starts))

    def _run(self, training: TrainingT, starts: Any, quiet: bool = False) -> list[ModelT]:
        loop = self._make_loop((models := self._models(training))[0])
        loop = replace(loop, warn=False, progress=False, callback=None) if quiet else loop
        self._keep_results(list(map(loop.run, models, starts or [None] * len(models))))
        return models

    def _keep_results(self, results: list[Result]) -> None:
        self.result_ = results
        self.intercept_ = np.array([result.solution.b for result in results])
        self.objective_ = np.array([result.objective for result in results])
        self.n_iter_ = max(1, *(result.rounds for result in results))

    def _loop_of(self, method: str | Loop | type[Loop], **more: Any) -> Loop:
        """Make the loop of this name or class, with the settings that it has fields for."""
        family = "bags" if self._unit == "bag" else "kernels"
        return make_loop(method, family, vars(self) | {"progress": bool(self.verbose)} | more)

    def _finish(self, fit: FitDiagnostics) -> None:
        """Set the fitted attributes that come from the training or the held-out scores."""

    def _causes(self, training: TrainingT) -> list[str]:
        """Name the settings that may have kept a fit from learning."""
        name = "lam" if hasattr(self, "lam") else "C"
        usual = float(np.median(self._grid(name, training)))
        return likely_causes(vars(self), self._loss(), training.targets, name, usual)

    def _blank(self) -> Self:
        """Return a copy that shares the settings, and has nothing fitted."""
        blank = copy(self)
        blank.__dict__ = {name: v for name, v in vars(self).items() if not name.endswith("_")}
        return blank

    def _splits(self, targets: Targets, groups: Any, seed: int = 0) -> list[Split]:
        splits = make_splits(self.cv, targets, groups, seed)
        if vars(self).get("probability"):
            check_calibration(self.cv, splits, targets)
        return splits

    def _auto_settings(self) -> list[str]:
        """List the settings to search for, by their names in `cv_results_`."""
        auto = [name for name in _TUNABLE if is_word(getattr(self, name, None), "auto")]
        if "gamma" in auto and "gamma" in idle_shape_settings(vars(self)):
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

    def _tune(self, auto: list[str], folds: Folds, training: TrainingT, data: Data) -> Selection:
        """Take on the best value of each `auto` setting."""
        widths = [{GAMMA_FACTOR: one} for one in GAMMA_FACTORS] if GAMMA_FACTOR in auto else [{}]
        trials = []
        for width in widths:
            training = training if width == widths[0] else self._set(width)._prepare(*data)
            grids = {name: self._grid(name, training) for name in auto if name != GAMMA_FACTOR}
            held_out = partial(self._all_held_out, training, splits=folds.splits)
            trials += try_grid(folds, grids, held_out, fixed=width)
        self.cv_results_, self.n_splits_ = tabulate(folds, trials), len(folds.splits)
        self.best_params_, self.best_score_, scores = choose(folds, trials, self.cv_results_)
        self._set(self.best_params_)
        return self._prepare(*data) if GAMMA_FACTOR in auto else training, folds, scores

    def _all_held_out(
        self, training: TrainingT, candidates: list[Candidate], splits: list[Split]
    ) -> Array:
        """Return each split's `_held_out` in turn, along the second axis."""
        paths = (delayed(self._held_out)(training, candidates, split) for split in splits)
        return np.concatenate(Parallel(self.n_jobs)(paths), axis=1)

    def _held_out(self, training: TrainingT, candidates: list[Candidate], split: Split) -> Array:
        """Return scores of shape (n_candidates, n_held_out, n_problems), NaN for a failed fit."""
        train, test = split
        fold = replace(training, targets=training.targets.only(train))
        scores = np.full((len(candidates), len(test), len(fold.targets.values)), np.nan)
        for row, fit in zip(scores, self._path(fold, candidates), strict=True):
            if fit is not None:
                row[:] = fit._training_scores(training)[test]
        return scores

    def _path(
        self, training: TrainingT, candidates: list[Candidate], quiet: bool = True
    ) -> Iterator[Self | None]:
        """Yield a copy with `result_` for each candidate, started from the one before.

        A `quiet` path gives no warnings or progress, and None where the solver fails on one of
        several candidates.
        """
        starts = None
        for candidate in candidates:
            fit = copy(self)._set(candidate)
            try:
                fit._run(training, starts, quiet)
            except SolverError:
                if len(candidates) == 1 or not quiet:
                    raise
                yield None
            else:
                starts = list(map(self._next_start, fit.result_))
                yield fit
