"""eMIL that tunes itself."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.series import looks_like_series
from mil_socp.estimators.bags import BagEstimator
from mil_socp.estimators.diagnosis import FitDiagnostics
from mil_socp.estimators.predictors import Classifier
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import KERNELS, takes_series
from mil_socp.models.poolings import Pooling, PoolingLike, SoftMax, as_pooling
from mil_socp.support.checks import check_choice, check_count, check_number, check_seed, is_word
from mil_socp.support.types import Array, Matrix
from mil_socp.tuning.ensemble import EnsembleSearch
from mil_socp.tuning.folds import Folds
from mil_socp.tuning.path import LARGE_BAG
from mil_socp.tuning.representation import LARGE, plans_for
from mil_socp.tuning.search import tabulate

_KAPPAS, _POOLINGS = (0.5, 1.0, 2.0, 3.0), ("ellipsoid", SoftMax(0.5))
# λ for each unit of bag weight, on features of total variance one.
_RIDGES = (1e-2, 2.5e-3, 6e-4, 1.5e-4, 4e-5)
# The L-BFGS steps at each λ.
_STEPS, _STEPS_WHEN_LARGE = 15, 8


@dataclass(frozen=True, eq=False)
class TunedModel:
    """One of the eMIL models that a search kept.

    Attributes
    ----------
    representation : str
        A key of the search's `representations_`, whose features `coef` weighs.
    lam, kappa : float
    coef : ndarray of shape (n_problems, n_components)
    intercept : ndarray of shape (n_problems,)
    pooling : str or Pooling
        `kappa` is 1 unless this is "ellipsoid".
    """

    representation: str
    lam: float
    kappa: float
    coef: Array
    intercept: Array
    pooling: PoolingLike = "ellipsoid"


@dataclass(kw_only=True, repr=False, eq=False)
class EMILClassifierCV(Classifier, BagEstimator):
    """eMIL with its representation, pooling, λ and κ chosen by cross-validation.

    Each representation, which is a scaling of the columns and a kernel, is computed once. In it,
    all folds and poolings follow a path of falling λ in short, warm-started L-BFGS runs. The scores
    of the best settings, fitted on all bags, are averaged.

    Parameters
    ----------
    kernel : {"auto", "linear", "rbf", "poly", "gak"}, callable, or a list of these
        "auto" tries linear and RBF kernels on several scalings, or "gak" where a bag's instances
        differ in length or have channels. A callable sees the instances as given.
    lams : sequence of float, optional
        λ, on features of total variance one. By default five, in proportion to the number of bags.
    kappas : sequence of float
        The reaches that the ellipsoid is tried with.
    poolings : list of str or Pooling, optional
        By default "ellipsoid", and ``SoftMax(0.5)`` unless other `kappas` are given.
    n_best : int
        How many settings to average. 1 gives a single model. On bags of 200 instances or more,
        only those close to the best count.
    cv : int, splitter or iterable of splits
        An integer means shuffled, stratified folds; fewer where there are very few bags.
    scoring : str or callable, optional
        Accuracy by default. A scorer may use `predict` and `decision_function`.
    max_basis : int or None
        The most instances in each kernel map's basis.
    class_weight : dict or "balanced", optional
        Weighs the fits and their scores, as `sample_weight` does.
    pos_label, probability
        As for `EMILClassifier`.
    random_state : int, Generator or None
        Seeds the folds and the bases.
    n_jobs : int, optional
        Through joblib. The fit does not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    cv_results_ : dict
        One row for each setting, as in `GridSearchCV`. Equal scores are ranked by
        ``mean_test_loss``, the held-out hinge. ``error`` says why a setting failed.
    best_params_ : dict
    best_index_ : int
    best_score_ : float
        The best setting's mean score. The best of many scores is biased upwards.
    n_splits_ : int
    coef_ : ndarray of shape (n_problems, n_features)
    intercept_ : ndarray of shape (n_problems,)
        Only where every one of `models_` is linear in the input columns.
    models_ : list of TunedModel
        Best first.
    representations_ : dict of Representation
        Those that `models_` use, by name.
    """

    kernel: Any = "auto"
    lams: Any = None
    kappas: Any = _KAPPAS
    poolings: Any = None
    n_best: int = 10
    scoring: Any = None
    max_basis: int | None = 500
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: bool = False
    pos_label: Any = None
    _in_place = True
    # Under metadata routing, the caller must say whether its folds get the groups.
    __metadata_request__fit = {"groups": None}  # noqa: RUF012

    @property
    def coef_(self) -> Array:
        """The weights of `instance_scores` on the input columns, where every model is linear."""
        return self._mean_plane()[0]

    @property
    def intercept_(self) -> Array:
        """The constant that goes with `coef_`."""
        return self._mean_plane()[1]

    def _mean_plane(self) -> tuple[Array, Array]:
        check_is_fitted(self)
        coefs, intercepts = [], []
        for model in self.models_:
            representation = self.representations_[model.representation]
            w, b = representation.on_columns(model.coef, self.n_features_in_)
            coefs.append(w)
            intercepts.append(b + model.intercept)
        return np.mean(coefs, axis=0), np.mean(intercepts, axis=0)

    def _check_values(self) -> None:
        check_count("n_best", self.n_best)
        if self.max_basis is not None:
            check_count("max_basis", self.max_basis)
        self._pooling_grid()
        self._kernels()

    def _idle_settings(self) -> dict[str, str]:
        idle = all(is_word(kernel, "linear") for kernel in self._kernels())
        return {"max_basis": "`kernel='rbf'`, or another that is not linear"} if idle else {}

    def _kernels(self) -> list[Any]:
        """Check `kernel`, and return it as a list."""
        kernels = list(self.kernel) if isinstance(self.kernel, list | tuple) else [self.kernel]
        for entry in kernels or [None]:
            if not callable(entry):
                check_choice("kernel", entry, ("auto", *KERNELS))
        if len({takes_series(entry) for entry in kernels if entry != "auto"}) > 1:
            raise InputError("`kernel` mixes kernels on time series with kernels on rows.")
        return kernels

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Self
    ) -> FitDiagnostics:
        n_best, poolings = self.n_best, self._pooling_grid()
        seed = int(check_seed(self.random_state).integers(2**31))
        kernels = self._kernels()
        guess = set(map(str, kernels)) == {"auto"} and looks_like_series(X)
        # Bags of shape (1, n, d) are more likely a data loader's, and are refused as such.
        guess = guess and any(len(bag) > 1 for bag in getattr(X, "bags", X))
        self.fitted_on_series_ = guess or any(map(takes_series, kernels))
        bags, targets = self._weighed_bags(X, y, sample_weight)
        folds = Folds(targets, self._splits(targets, groups, seed), self.scoring)
        usual = targets.weights.sum() * np.array(_RIDGES)
        large = bags.rows.size >= LARGE
        search = EnsembleSearch(
            folds=folds,
            lams=usual if self.lams is None else _grid("lams", self.lams),
            poolings=poolings,
            steps=_STEPS_WHEN_LARGE if large else _STEPS,
            map_settings={"max_basis": self.max_basis, "random_state": seed},
        )
        trials = search.run(bags, plans_for(bags, kernels), self.n_jobs, bool(self.verbose))
        self.cv_results_, self.n_splits_ = tabulate(folds, trials), len(folds.splits)
        means, ranked = (self.cv_results_[f"{of}_test_score"] for of in ("mean", "rank"))
        top = self.best_index_ = int(ranked.argmin())
        self.best_score_, self.best_params_ = float(means[top]), dict(trials[top].params)
        # On large bags, settings that are not near the best have missed the witnesses.
        error = self.cv_results_["std_test_score"][top] / np.sqrt(self.n_splits_)
        gap = max(2 * error, 0.02 * abs(means[top])) if bags.sizes.mean() >= LARGE_BAG else np.inf
        best = [trials[row] for row in np.argsort(ranked) if means[row] >= means[top] - gap][
            :n_best
        ]
        self.models_, self.representations_ = [], {}
        for params, fit in ((trial.params, trial.fit) for trial in best):
            self.representations_[params["representation"]], plane, _ = fit
            self.models_.append(TunedModel(**params, coef=plane[:-1].T.copy(), intercept=plane[-1]))
        scores = np.mean([trial.fit.scores for trial in best], axis=0)
        held_out = np.mean([np.asarray(trial.held_out) for trial in best], axis=0)
        return FitDiagnostics(targets, scores, folds=folds, held_out=held_out)

    def _pooling_grid(self) -> list[dict[str, Any]]:
        """Return the `kappa` and `pooling` of each way to score a bag."""
        kappas, poolings = _grid("kappas", self.kappas, True)[::-1].tolist(), self.poolings
        if poolings is None:
            poolings = _POOLINGS if kappas == list(_KAPPAS) else ["ellipsoid"]
        if not isinstance(poolings, list | tuple) or not poolings:
            raise InputError(
                f"`poolings` must be a list of one or more, such as ['ellipsoid', SoftMax(0.5)], "
                f"not {poolings!r}."
            )
        for pooling in poolings:
            as_pooling(pooling)
        return [
            {"kappa": kappa, "pooling": pooling}
            for pooling in poolings
            for kappa in (kappas if is_word(pooling, "ellipsoid") else [1.0])
        ]

    def _takes_series(self) -> bool:
        return getattr(self, "fitted_on_series_", False)

    def _score_rows(self, rows: Matrix) -> Array:
        columns: dict[int, Array] = {}
        for name, representation in self.representations_.items():
            own = {k: model for k, model in enumerate(self.models_) if model.representation == name}
            scores = representation.scores(rows, np.vstack([model.coef for model in own.values()]))
            columns.update(zip(own, np.hsplit(scores, len(own)), strict=True))
        return np.hstack([columns[k] + model.intercept for k, model in enumerate(self.models_)])

    def _intercepts(self, model: int) -> Array:
        return self.models_[model].intercept

    def _poolings(self, kappa: float | Array) -> list[Pooling]:
        return [as_pooling(model.pooling, model.kappa) for model in self.models_]


def _grid(name: str, values: Any, allow_zero: bool = False) -> Array:
    """Return the distinct values, largest first."""
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else []
    if not listed:
        raise InputError(f"{name} must be a list of one or more numbers, not {values!r}.")
    checked = [check_number(f"Each of {name}", value, allow_zero=allow_zero) for value in listed]
    return np.unique(checked)[::-1]
