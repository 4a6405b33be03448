"""The base of every estimator of bags, and of those whose model is one hyperplane."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import Tags

from mil_socp.backends.protocol import Backend
from mil_socp.data.bag_input import new_batches, remember_columns, training_bags
from mil_socp.data.bags import Bags, BlockRows
from mil_socp.data.covariates import check_constant, find_covariates, split_covariates
from mil_socp.data.outliers import far_value
from mil_socp.data.segments import linear_scores, offsets_of
from mil_socp.data.targets import Targets, squeeze_scores
from mil_socp.estimators.base import Estimator, ModelT, Training, TrainingT
from mil_socp.exceptions import InputError
from mil_socp.kernels.feature_map import KernelMap
from mil_socp.kernels.functions import KERNELS, KernelFunction, takes_series
from mil_socp.loops.lbfgs import LBFGS
from mil_socp.loops.loop import DESCENT_NEEDS, Loop, Result
from mil_socp.models.ellipsoids import bag_score
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.penalties import BoundsLike, ConstraintFunction, PenaltyFunction
from mil_socp.models.poolings import PoolingLike, as_pooling
from mil_socp.models.scores import Pooling, Score, column_moments
from mil_socp.support.checks import check_choice, check_number, check_weights, is_word
from mil_socp.support.types import Array, Indices, Matrix
from mil_socp.tuning.search import l1_grid, lam_grid

_KERNEL_SETTINGS = ("kernel", "gamma", "degree", "coef0", "max_basis")
# Past this many columns, and this many for each entry, a vector costs more than the sparse data.
_WIDE, _COLUMNS_AN_ENTRY = 200_000, 2


class BagEstimator(Estimator[TrainingT, ModelT]):
    """Scores a bag by pooling its instances' scores."""

    pooling: PoolingLike = "ellipsoid"
    kappa: float | Callable[[Matrix], float] = 1.0

    _unit, _takes_sparse = "bag", True
    # Whether its fit can read large bags as `BlockRows`, with no copy.
    _in_place: ClassVar[bool] = False

    @abstractmethod
    def _score_rows(self, rows: Matrix) -> Array:
        """Score stacked instances, with a column for each problem."""

    def instance_scores(self, X: Any) -> list[Array]:
        """Score each instance, to see which ones make a bag positive.

        With two classes the scores are high for `pos_label_`. They are never calibrated.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array

        Returns
        -------
        list of ndarray, each of shape (n_i,), or (n_i, n_problems) for several problems
        """
        return list(self._pooled(X)[1])

    def instance_shares(self, X: Any) -> list[Array]:
        """Give each instance's share of its bag's score: the slope of the one by the other.

        With a built-in pooling they add up to one. Under the ellipsoid some may be negative.

        Parameters
        ----------
        X : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array

        Returns
        -------
        list of ndarray, each of shape (n_i,), or (n_i, n_problems) for several problems
        """
        return list(self._pooled(X)[2])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse and not self._takes_series()
        tags.input_tags.three_d_array = True
        return tags

    def _takes_series(self) -> bool:
        """Tell whether instances are time series rather than rows."""
        return False

    def _training_bags(self, X: Any) -> Bags:
        return training_bags(self, X, series=self._takes_series(), in_place=self._in_place)

    def _test_batches(self, X: Any) -> Iterator[Bags]:
        return new_batches(self, X, series=self._takes_series())

    def _check_values(self) -> None:
        self._pooling(check_estimator_kappa(self.kappa))
        super()._check_values()

    def _make_loop(self, model: ModelT | None = None) -> Loop:
        if is_word(self.method, "auto"):
            return self._loop_of(self._auto_method(cast("EMIL | None", model)))
        return self._loop_of(self.method)

    def _auto_method(self, model: EMIL | None) -> str:
        """CCCP certifies its steps, so it runs unless L-BFGS may, and is much the faster."""
        is_named = getattr(self, "step", None) or self.solver != "auto"
        if model is None or is_named or not DESCENT_NEEDS.allows(model.parts):
            return "cccp"
        kinds, pooling = {part.kind for part in model.parts}, model.score.pooling
        is_pooled = pooling is not None and pooling.kind not in ("ellipsoid", "mean")
        slow_steps = is_pooled and (model.score.is_large or "own" in kinds)
        return "lbfgs" if slow_steps or kinds & {"cox", "l1", "bounds"} else "cccp"

    def _own_terms_given(self) -> list[str]:
        """List the settings that may tell w from −w."""
        names = ("constraints", "penalty", "bounds")
        return [name for name in names if getattr(self, name, None) is not None]

    def _is_symmetric(self, training: Training) -> bool:
        """Tell whether swapping the classes only changes the sign of the model."""
        by_mean = self._pooling(1.0).kind == "mean"
        return hasattr(training, "score") and (by_mean or vars(self)["fitted_on_table_"])

    def _training_scores(self, training: TrainingT) -> Array:
        planes = [result.solution for result in self.result_]
        score = cast(MappedTraining, training).score
        return np.column_stack([score.scores(plane.w, plane.b) for plane in planes])

    def _pooling(self, kappa: Any) -> Pooling:
        return as_pooling(self.pooling, kappa)

    def _scores(self, X: Any) -> Array:
        return self._pooled(X)[0]

    def _pooled(self, X: Any) -> tuple[Array, Bags, Bags]:
        """Return the bags' scores, and their instances' scores and shares."""
        kappa, parts, sizes, kappas = self.kappa, [], [], []
        for batch in self._test_batches(X):
            parts.append(self._score_rows(batch.rows))
            sizes.append(batch.sizes)
            kappas += [kappa(self._seen_by_kappa(bag)) for bag in batch] if callable(kappa) else []
        scores, offsets = np.concatenate(parts), offsets_of(np.concatenate(sizes))
        reach = check_weights(kappas, len(kappas), "bag", name="kappa") if kappas else kappa
        pooling = self._pooling(reach)
        # What was fitted is pool(z − b) + b.
        b = 0.0 if pooling.follows_shifts else self.intercept_
        pooled = [pooling(z, offsets) for z in (scores - b).T]
        values, shares = map(np.column_stack, zip(*pooled, strict=True))
        z, slopes = (Bags(squeeze_scores(each), offsets) for each in (scores, shares))
        return values + b, z, slopes

    def _seen_by_kappa(self, bag: Matrix) -> Matrix:
        return bag

    def _weighed_bags(self, X: Any, y: Any, sample_weight: Any) -> tuple[Bags, Targets]:
        """Check the training data, and drop the bags of no weight, so that they touch nothing."""
        bags = self._training_bags(X)
        targets = self._targets(y, len(bags), "bag", sample_weight)
        counted = np.flatnonzero(targets.weights)
        if len(counted) < len(bags):
            bags, targets = bags.take(counted), targets.weighed()
        self._far_value = far_value(
            bags.rows, lambda row: f"Bag {counted[bags.owners[row]]}", bags.feature_names
        )
        return bags, targets


@dataclass(frozen=True, eq=False)
class Summarised:
    """Stands for bags of which a stream has kept only the ellipsoids, made with the same κ."""

    ellipsoids: Score
    feature_names: Sequence[str] | None


@dataclass(frozen=True, eq=False)
class MappedTraining(Training):
    """The mapped bags, as the estimator scores them.

    `columns` are those kept, unless all are. `covariates` gives their places in w, by name.
    """

    score: Score
    kernel_map: KernelMap | None = None
    columns: Indices | None = None
    covariates: dict[str, int] = field(default_factory=dict)


@dataclass(kw_only=True, repr=False, eq=False)
class HyperplaneEstimator(BagEstimator[MappedTraining, ModelT]):
    """Fits one hyperplane, on the columns or on a kernel map of them. By default it is eMIL's."""

    lam: Any = 1.0
    l1: Any = 0.0
    bounds: BoundsLike | None = None
    kernel: str | KernelFunction = "linear"
    gamma: Any = None
    degree: int = 3
    coef0: float = 1.0
    max_basis: int | None = 1000
    constraints: ConstraintFunction | None = None
    penalty: PenaltyFunction | None = None
    solver: str | Backend = "auto"
    time_limit: float | None = None
    warm_start: bool = False
    scoring: str | Callable[..., float] | None = None
    n_jobs: int | None = None

    @property
    def _is_linear(self) -> bool:
        return is_word(self.kernel, "linear")

    @property
    def _covariates(self) -> dict[str, int]:
        return getattr(self, "covariate_columns_", {})

    def _bag_score(self, bags: Bags) -> Score:
        """Return what the models keep of the mapped bags."""
        descends = is_word(self.method, "lbfgs") or isinstance(self.method, LBFGS)
        steps = not (descends and isinstance(bags.rows, BlockRows))
        return bag_score(bags, self.pooling, self.kappa, steps=steps)

    def _model(self, score: Score, y: Array, **settings: Any) -> Any:
        """Make one problem's model, given `lam`, `weights` and the other penalties."""
        return EMIL(score, y, loss=self._loss(), **settings)

    def _check_values(self) -> None:
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS)
        terms = self._own_terms_given() + (["l1"] if np.any(self.l1) else [])
        if terms and not self._is_linear:
            raise InputError(
                f"`{terms[0]}` needs `kernel='linear'`. To act on a kernel's own features, put a "
                "KernelMap before the estimator in a Pipeline."
            )
        if self._takes_series() and getattr(self, "covariates", None) is not None:
            raise InputError("`covariates` are columns, and bags of time series have none.")
        super()._check_values()

    def _idle_settings(self) -> dict[str, str]:
        idle = {"max_basis": "a `kernel` that is not linear"} if self._is_linear else {}
        return super()._idle_settings() | idle

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> MappedTraining:
        if isinstance(X, Summarised):
            if not (self._is_linear and is_word(self.pooling, "ellipsoid")):
                name = "pooling" if self._is_linear else "kernel"
                raise InputError(f"That `{name}` needs the instances, which streamed bags lack.")
            remember_columns(self, X.ellipsoids.n_features, X.feature_names)
            targets = self._targets(y, len(X.ellipsoids), "bag", sample_weight)
            return MappedTraining(targets, X.ellipsoids, covariates=self._find_columns())
        bags, targets = self._weighed_bags(X, y, sample_weight)
        rows, named, kernel_map, columns = bags.rows, self._find_columns(), None, None
        check_constant(bags, named)
        by_position = named or self._own_terms_given() or callable(self.kappa)
        if not self._is_linear:
            kernel_map = KernelMap(**{name: getattr(self, name) for name in _KERNEL_SETTINGS})
            others, Z = split_covariates(rows, named)
            others = Bags(others, bags.offsets) if named else bags
            bags = kernel_map.fit_map(others, targets.sample_weights)
            named = {name: bags.n_features + at for at, name in enumerate(named)}
            bags = Bags(np.hstack([bags.rows, Z]), bags.offsets) if named else bags
        elif not by_position and 0 < _COLUMNS_AN_ENTRY * rows.size < rows.shape[1] > _WIDE:
            columns, places = np.unique(rows.indices, return_inverse=True)
            bags = Bags(sparse.csr_array((rows.data, places, rows.indptr)), bags.offsets)
        return MappedTraining(targets, self._bag_score(bags), kernel_map, columns, named)

    def _find_columns(self) -> dict[str, int]:
        """Check the settings that name columns, and remember and return the covariates."""
        names = getattr(self, "feature_names_in_", None)
        for end in self.bounds if isinstance(self.bounds, tuple | list) else ():
            if isinstance(end, pd.Series) and names is not None and list(end.index) != list(names):
                raise InputError("A Series in `bounds` must list X's columns, in their order.")
        if (covariates := getattr(self, "covariates", None)) is None:
            return {}
        named = find_covariates(covariates, names, self.n_features_in_)
        self.covariate_names_, self.covariate_columns_ = list(named), named
        return named

    def _models(self, training: MappedTraining) -> list[ModelT]:
        targets, count = training.targets, len(training.targets.values)
        shared = {name: getattr(self, name) for name in self._own_terms_given()}
        shared |= {"covariates": training.covariates} if training.covariates else {}
        lams, l1s = (
            given if isinstance(given, np.ndarray) and given.shape == (count,) else [given] * count
            for given in (self.lam, self.l1)
        )
        return [
            self._model(training.score, y, lam=lam, l1=l1, weights=targets.weights, **shared)
            for y, lam, l1 in zip(targets.ys, lams, l1s, strict=True)
        ]

    def _grid(self, name: str, training: MappedTraining) -> list[float]:
        free = list(training.covariates.values())
        variances = np.delete(column_moments(training.score).variances, free)
        # A map's components shrink without limit, and none of them is a column of the user's.
        variances = variances.sum(keepdims=True) if training.kernel_map else variances
        return (l1_grid if name == "l1" else lam_grid)(training.targets, self._loss(), variances)

    def _next_start(self, result: Result) -> Hyperplane | None:
        """Pass over w = 0, which names no witnesses."""
        return result.solution if result.solution.w.any() else None

    def _starts(self, earlier: Self, training: MappedTraining) -> list[tuple[Array, float]] | None:
        """Take the earlier weights, where they weigh the same features."""
        old, new, coef = earlier.kernel_map_, training.kernel_map, earlier.coef_
        same_map = np.array_equal(old.projection_, new.projection_) if old and new else old is new
        if earlier.n_features_in_ != self.n_features_in_ or not (same_map and coef.any(1).all()):
            return None
        coef = coef if training.columns is None else coef[:, training.columns]
        return list(zip(coef, earlier.intercept_, strict=True))

    def _keep(self, training: MappedTraining | None, models: list[ModelT]) -> None:
        self.kernel_map_ = training.kernel_map if training else None
        self.lam_, self.l1_ = self.lam, self.l1
        self.gamma_ = None if self.kernel_map_ is None else self.kernel_map_.gamma_
        self.coef_: Array = np.array([result.solution.w for result in self.result_])
        if training and training.columns is not None:
            narrow, self.coef_ = self.coef_, np.zeros((len(models), self.n_features_in_))
            self.coef_[:, training.columns] = narrow
        if hasattr(self, "covariate_names_"):
            places = training.covariates if training else self._covariates
            self.covariate_coef_ = self.coef_[:, list(places.values())]

    def _test_batches(self, X: Any) -> Iterator[Bags]:
        for bags in super()._test_batches(X):
            check_constant(bags, self._covariates)
            yield bags

    def _takes_series(self) -> bool:
        return not self._is_linear and takes_series(self.kernel)

    def _score_rows(self, rows: Matrix) -> Array:
        if self.kernel_map_ is None:
            return linear_scores(rows, self.coef_) + self.intercept_
        others, Z = split_covariates(rows, self._covariates)
        mapped, free = np.hsplit(self.coef_, [self.coef_.shape[1] - Z.shape[1]])
        return self.kernel_map_.scores(others, mapped) + Z @ free.T + self.intercept_

    def _seen_by_kappa(self, bag: Matrix) -> Matrix:
        others, Z = split_covariates(bag, self._covariates)
        return np.hstack([self.kernel_map_.features(others), Z]) if self.kernel_map_ else bag


def check_estimator_kappa(kappa: Any) -> Any:
    """Return `kappa` if it applies to new bags: a number, or a function of the bag."""
    if not callable(kappa) and np.ndim(kappa) > 0:
        raise InputError(
            "An estimator's `kappa` is a number or a function of the bag, so that it applies to "
            "new bags. Ellipsoids.from_bags takes one a bag."
        )
    return kappa if callable(kappa) else check_number("kappa", kappa, allow_zero=True)
