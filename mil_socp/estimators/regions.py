"""EM-DD and APR, which call a bag positive if an instance lies in one region of the columns."""

from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares, scale_columns
from mil_socp.estimators.bags import BagEstimator
from mil_socp.estimators.base import Candidate, Training
from mil_socp.estimators.predictors import Classifier
from mil_socp.exceptions import InputError
from mil_socp.loops.baselines import ExpectationMaximisation
from mil_socp.loops.loop import Loop
from mil_socp.models.regions import Box, Concept, DiverseDensity, find_box
from mil_socp.support.checks import check_number, check_share
from mil_socp.support.types import Array, Indices, Matrix, Seed
from mil_socp.tuning.folds import Split

# A constant sparse column has a variance of about this, relative to the constant's square.
_CONSTANT_VARIANCE = 1e-12
# A value this many times its column's usual deviation has no say in the column's unit.
_HUGE = 1e3


@dataclass(frozen=True, eq=False)
class _BagTraining(Training):
    bags: Bags


@dataclass(kw_only=True, repr=False, eq=False)
class _RegionClassifier(Classifier, BagEstimator[_BagTraining, DiverseDensity]):
    """Searches in standard units, so that the columns' own do not matter."""

    pooling = "max"

    pos_label: Any = None

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> _BagTraining:
        bags, targets = self._weighed_bags(X, y, sample_weight)
        return _BagTraining(targets, bags)

    def _held_out(self, training: _BagTraining, candidates: list[Candidate], split: Split) -> Array:
        (train, test), bags = split, training.bags
        fold = _BagTraining(training.targets.only(train).weighed(), bags.take(np.unique(train)))
        (fit := copy(self))._learn(fold)
        return fit._scores(bags.take(test))[None]

    def _training_scores(self, training: _BagTraining) -> Array:
        return self._scores(training.bags)

    def _causes(self, training: _BagTraining) -> list[str]:
        return ["It needs a region that only positive bags share: check `pos_label`, or try eMIL."]


@dataclass(kw_only=True, repr=False, eq=False)
class EMDDClassifier(_RegionClassifier):
    """EM-DD (Zhang and Goldman 2001): positive bags have an instance near one point.

    An instance is positive with the probability exp(−Σ_k s_k² (x_k − c_k)²), and a bag with that
    of its nearest instance. Scores are log-odds, and `predict_proba` needs no calibration.

    Parameters
    ----------
    n_starts : int
        Descents, each from an instance of a positive bag. The least training loss is kept.
    random_state : int, Generator or None
        Seeds the draw of those instances.
    tol : float
        A descent ends when a round lowers its loss by less than this share.
    max_iter : int
        The most rounds in one descent.
    probability : bool
        Calibrate the model's own probabilities on held-out scores.
    time_limit, verbose, class_weight, pos_label, cv
        As for `EMILClassifier`.

    Attributes
    ----------
    point_, scales_ : ndarray of shape (n_problems, n_features)
        c and s, in the units of your columns. A constant column has zero in both.
    objective_ : ndarray of shape (n_problems,)
        Minus the log-likelihood of the training bags.
    result_ : list of Result
        Each problem's status and history. Its solutions are in standard units.
    classes_, pos_label_, n_iter_
        As for `EMILClassifier`.
    """

    n_starts: int = 10
    random_state: Seed = 0
    tol: float = 0.01
    max_iter: int = 50
    time_limit: float | None = None
    verbose: bool = False
    _scores_are_odds = True

    def _make_loop(self, model: DiverseDensity | None = None) -> Loop:
        return self._loop_of(ExpectationMaximisation)

    def _learn(self, training: _BagTraining, starts: object = None) -> None:
        standard, columns, origins, spreads = _standardised(training.bags)
        ys, weights = training.targets.values, training.targets.weights
        models = [DiverseDensity(standard, y, weights) for y in ys]
        self.result_ = list(map(self._make_loop().run, models))
        self.objective_ = np.array([result.objective for result in self.result_])
        self.n_iter_ = max(1, *(result.rounds for result in self.result_))
        self.point_, self.scales_ = np.zeros((2, len(models), self.n_features_in_))
        for point, scales, result in zip(self.point_, self.scales_, self.result_, strict=True):
            point[columns] = origins + spreads * result.solution.point
            scales[columns] = np.abs(result.solution.scales) / spreads

    def _score_rows(self, rows: Matrix) -> Array:
        concepts = map(Concept, self.point_, self.scales_)
        return np.column_stack([concept.log_odds(rows) for concept in concepts])


@dataclass(kw_only=True, repr=False, eq=False)
class APRClassifier(_RegionClassifier):
    """APR (Dietterich et al. 1997): positive bags have an instance in one axis-parallel box.

    The box holds an instance of *every* positive training bag, so one wrong label can spoil it,
    and it takes no weights. It takes no sparse bags either. An instance scores 1 at the box's
    centre and 0 on its faces.

    Parameters
    ----------
    margin : float
        A column rejects a negative instance that is this many standard deviations outside the box.
        Larger values keep more columns.
    tau, epsilon : float
        Between 0 and 1. Each side is widened to hold all but `epsilon` of Gaussians on the positive
        instances inside, each so wide that `tau` of it would fit. Lower values widen more.
    pos_label, probability, cv
        As for `EMILClassifier`.

    Attributes
    ----------
    lower_, upper_ : ndarray of shape (n_problems, n_features)
        The box, in the units of your columns. Both are infinite for a column that was dropped.
    classes_, pos_label_, n_iter_
        As for `EMILClassifier`.
    """

    class_weight: ClassVar[None] = None  # type: ignore[misc]
    _takes_sparse = False
    margin: float = 1.0
    tau: float = 0.999
    epsilon: float = 0.01

    def fit(self, X: Any, y: Any, *, groups: Any = None, **weights: Any) -> Self:  # type: ignore[override]
        """Fit to bags, as `EMILClassifier` does, but with no `sample_weight`."""
        for name in (name for name, value in weights.items() if value is not None):
            raise InputError(f"APR takes no `{name}`: leave those bags out, or use EMDDClassifier.")
        return super().fit(X, y, groups=groups)

    def _check_values(self) -> None:
        check_number("margin", self.margin, allow_zero=True)
        check_share("tau", self.tau)
        check_share("epsilon", self.epsilon)

    def _learn(self, training: _BagTraining, starts: object = None) -> None:
        _require_dense(training.bags.rows)
        standard, columns, origins, spreads = _standardised(training.bags)
        shape, self.n_iter_ = (len(training.targets.values), self.n_features_in_), 1
        self.lower_, self.upper_ = np.full(shape, -np.inf), np.full(shape, np.inf)
        settings = {"margin": self.margin, "tau": self.tau, "epsilon": self.epsilon}
        for lower, upper, y in zip(self.lower_, self.upper_, training.targets.values, strict=True):
            positives, negatives = (standard.take(np.flatnonzero(y == side)) for side in (1, -1))
            box, rounds = find_box(positives, negatives, **settings)
            lower[columns], upper[columns] = origins + spreads * box
            self.n_iter_ = max(self.n_iter_, rounds)

    def _score_rows(self, rows: Matrix) -> Array:
        _require_dense(rows)
        return np.column_stack([box.depths(rows) for box in map(Box, self.lower_, self.upper_)])


def _require_dense(rows: Matrix) -> None:
    if sparse.issparse(rows):
        raise InputError("APR takes no sparse bags: give [bag.toarray() for bag in X].")


def _standardised(bags: Bags) -> tuple[Bags, Indices, Array, Array]:
    """Return standard values z of the columns that vary, and those columns, origins and spreads.

    z stands for origin + spread · z. Sparse columns are not centred. If none varies, one is kept.
    """
    rows, count = bags.rows, bags.rows.shape[0]
    if sparse.issparse(rows):
        columns, places = np.unique(np.append(rows.indices, 0), return_inverse=True)
        rows = sparse.csr_array((rows.data, places[:-1], rows.indptr), (count, len(columns)))
        origins, variances = np.zeros(len(columns)), mean_variance_axis(rows, axis=0)[1]
        variances[variances <= _CONSTANT_VARIANCE * column_squares(rows) / count] = 0
    else:
        columns, origins = np.arange(rows.shape[1]), np.median(rows, axis=0)
        rows = rows - origins
        usual = np.quantile(np.abs(rows), 0.9, axis=0, method="lower")
        variances = rows.var(axis=0, where=(np.abs(rows) <= _HUGE * usual) | (usual == 0))
    kept = np.flatnonzero(variances) if variances.any() else np.arange(1)
    spreads = np.sqrt(variances[kept]) if variances.any() else np.ones(1)
    standard = Bags(scale_columns(rows[:, kept], 1 / spreads), bags.offsets)
    return standard, columns[kept], origins[kept], spreads
