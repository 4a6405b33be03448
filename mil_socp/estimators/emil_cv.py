"""eMIL that tunes itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mil_socp.data.bag_input import looks_like_series
from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of
from mil_socp.data.targets import squeeze_scores
from mil_socp.estimators.bags import BagEstimator
from mil_socp.estimators.diagnosis import FitDiagnostics
from mil_socp.estimators.predictors import Classifier
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import KERNELS, KernelFunction, takes_series
from mil_socp.models.poolings import PoolingLike, SoftMax, as_pooling
from mil_socp.support.checks import check_choice, check_count, check_number, check_seed, is_word
from mil_socp.support.types import Array, Matrix, Seed
from mil_socp.tuning.batch import Variant
from mil_socp.tuning.ensemble import MOST_EXTRA_LOSS, EnsembleSearch
from mil_socp.tuning.folds import Folds
from mil_socp.tuning.representation import plans_for
from mil_socp.tuning.search import tabulate

_KAPPAS = (1.0, 3.0)
_POOLINGS = ("mean", "ellipsoid", SoftMax(0.25))
# λ for each unit of bag weight, on features of total variance one.
_RIDGES = (1e-2, 1e-3, 1e-4, 1e-5)


@dataclass(kw_only=True, repr=False, eq=False)
class EMILClassifierCV(Classifier, BagEstimator):
    """eMIL with its representation, pooling, direction and λ chosen by cross-validation.

    Each representation, which is a scaling of the columns and a kernel, is computed once. In it,
    all folds and poolings follow a path of falling λ in short, warm-started L-BFGS runs on the
    logistic loss. Each setting's held-out scores turn its scores into log-odds, and those of the
    best settings, fitted on all bags, are averaged.

    Parameters
    ----------
    kernel : {"auto", "linear", "rbf", "poly", "gak"}, callable, or a list of these
        "auto" tries linear and RBF kernels, or "gak" where a bag's instances differ in length or
        have channels. A callable sees the instances as given.
    lams : sequence of float, optional
        λ, on features of total variance one. By default four, in proportion to the number of bags.
    kappas : sequence of float, optional
        The ellipsoid's values of κ. By default 1 and 3.
    poolings : list of str or Pooling, optional
        By default "mean", "ellipsoid" and ``SoftMax(0.25)``; with `kappas`, the ellipsoid.
    n_best : int
        The most settings to average. 1 gives a single model. One whose held-out log loss is 0.2
        above the best one's is left out.
    cv : int, splitter or iterable of splits
        An integer means shuffled, stratified folds; fewer where there are very few bags.
    scoring : str or callable, optional
        What the settings are ranked by. By default that is their held-out log loss, and the
        scores that are reported are accuracies. A scorer may use `predict` and `decision_function`.
    max_basis : int, "auto" or None
        The most instances in each kernel map's basis. "auto" falls from 500 to 200 as they grow.
    class_weight : dict or "balanced", optional
        Weighs the fits and their scores, as `sample_weight` does.
    pos_label : optional
        Of two classes, the one whose bags hold a witness. By default both are tried.
    probability : bool
        Offer `predict_proba`.
    random_state : int, Generator or None
        Seeds the folds and the bases.
    n_jobs : int, optional
        Threads that share the data, unless joblib has another backend. No fit depends on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    pos_label_
        With two classes, the one for which `instance_scores` are high. Where the labels do not say
        which is positive, it is the one in which the best pooled setting found witnesses.
    cv_results_ : dict
        One row for each setting that was reached, as in `GridSearchCV`. ``mean_test_loss`` is the
        held-out log loss, and ``error`` says why a setting failed.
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

    kernel: str | KernelFunction | Sequence[str | KernelFunction] = "auto"
    lams: Sequence[float] | None = None
    kappas: Sequence[float] | None = None
    poolings: Sequence[PoolingLike] | None = None
    n_best: int = 10
    scoring: str | Callable[..., float] | None = None
    max_basis: int | str | None = "auto"
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool = False
    pos_label: Any = None
    _in_place = True
    # Under metadata routing, the caller must say whether its folds get the groups.
    __metadata_request__fit = {"groups": None}  # type: ignore[dict-item]  # noqa: RUF012

    @property
    def coef_(self) -> Array:
        """The weights of `instance_scores` on the input columns, where every model is linear."""
        return self._mean_plane()[0]

    @property
    def intercept_(self) -> Array:  # type: ignore[override]
        """The constant that goes with `coef_`."""
        return self._mean_plane()[1]

    def _mean_plane(self) -> tuple[Array, Array]:
        check_is_fitted(self)
        coefs, intercepts = [], []
        for model in self.models_:
            representation = self.representations_[model.representation]
            w, b = representation.on_columns(model.coef, self.n_features_in_)
            coefs.append(np.reshape(model.slope, (-1, 1)) * w)
            intercepts.append(model.slope * (b + model.intercept) + model.offset)
        return np.mean(coefs, axis=0), np.mean(intercepts, axis=0)

    def _check_values(self) -> None:
        check_count("n_best", self.n_best)
        if self.max_basis is not None and not is_word(self.max_basis, "auto"):
            check_count("max_basis", self.max_basis)
        self._variants(False)
        self._kernels()

    def _idle_settings(self) -> dict[str, str]:
        idle = all(is_word(kernel, "linear") for kernel in self._kernels())
        return {"max_basis": "`kernel='rbf'`, or another that is not linear"} if idle else {}

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Self
    ) -> FitDiagnostics:
        seed, kernels = int(check_seed(self.random_state).integers(2**31)), self._kernels()
        guess = set(map(str, kernels)) == {"auto"} and looks_like_series(X)
        # Bags of shape (1, n, d) are more likely a data loader's, and are refused as such.
        guess = guess and any(len(bag) > 1 for bag in getattr(X, "bags", X))
        self.fitted_on_series_ = guess or any(map(takes_series, kernels))
        bags, targets = self._weighed_bags(X, y, sample_weight)
        if is_open := self._lacks_positive:
            # The first bag's class leads, so that the labels' names change nothing.
            self.pos_label_ = self.classes_[targets.codes[0]]
            targets = targets.facing(self.pos_label_)
        folds = Folds(targets, self._splits(targets, groups, seed), self.scoring, log_odds=True)
        usual = targets.weights.sum() * np.array(_RIDGES)
        lams = usual if self.lams is None else _grid("lams", self.lams)
        search = EnsembleSearch(bags, folds, lams, self.max_basis, seed)
        variants = self._variants(len(self.classes_) == 2 and self.pos_label is None)
        trials = search.run(plans_for(bags, kernels), variants, self.n_jobs, bool(self.verbose))
        table = self.cv_results_ = tabulate(folds, trials)
        self.n_splits_ = len(folds.splits)
        ranked, losses = np.argsort(table["rank_test_score"]), table["mean_test_loss"]
        ranked = ranked[~np.isnan(table["mean_test_score"][ranked])]
        top = self.best_index_ = int(ranked[0])
        self.best_params_ = trials[top].params
        self.best_score_ = float(table["mean_test_score"][top])
        close = ranked[losses[ranked] <= losses[top] + MOST_EXTRA_LOSS]
        best, side = [trials[row] for row in close[: self.n_best]], 1.0
        pooled = [p for p in (trials[row].params for row in ranked) if p["pooling"] != "mean"]
        if is_open and pooled and pooled[0]["pos_label"] != self.pos_label_:
            side, self.pos_label_ = -1.0, self.classes_[1 - targets.codes[0]]
            folds = Folds(targets.facing(self.pos_label_), folds.splits)
        models, fitted, scores = zip(*(trial.fit for trial in best), strict=True)
        self.models_ = [replace(m, slope=side * m.slope, offset=side * m.offset) for m in models]
        self.representations_ = dict(zip((m.representation for m in models), fitted, strict=True))
        held_out = side * np.mean([trial.held_out for trial in best], axis=0)
        return FitDiagnostics(folds.targets, side * np.mean(scores, axis=0), list, folds, held_out)

    def _kernels(self) -> list[Any]:
        """Check `kernel`, and return it as a list."""
        kernels = list(self.kernel) if isinstance(self.kernel, list | tuple) else [self.kernel]
        for entry in kernels or [kernels]:
            if not callable(entry):
                check_choice("kernel", entry, ("auto", *KERNELS))
        if len({takes_series(entry) for entry in kernels if entry != "auto"}) > 1:
            raise InputError("`kernel` mixes kernels on time series with kernels on rows.")
        return kernels

    def _variants(self, both_ways: bool) -> list[Variant]:
        """Return each way to score a bag. The mean is the same in both directions."""
        kappas, poolings = list(_KAPPAS), _POOLINGS if self.poolings is None else self.poolings
        if self.kappas is not None:
            kappas = _grid("kappas", self.kappas, True)[::-1].tolist()
            poolings = ["ellipsoid"] if self.poolings is None else poolings
        signs = (1.0, -1.0) if both_ways else (1.0,)
        return [
            Variant(pooling, kappa, sign)
            for pooling in _listed("poolings", poolings)
            for kappa in (kappas if is_word(pooling, "ellipsoid") else [1.0])
            for sign in (signs[:1] if as_pooling(pooling).kind == "mean" else signs)
        ]

    def _takes_series(self) -> bool:
        return getattr(self, "fitted_on_series_", False)

    def _score_rows(self, rows: Matrix) -> Array:
        """Return w·x, of shape (n_models, n_rows, n_problems)."""
        columns: dict[int, Array] = {}
        for name, representation in self.representations_.items():
            own = {k: model for k, model in enumerate(self.models_) if model.representation == name}
            scores = representation.scores(rows, np.vstack([model.coef for model in own.values()]))
            columns.update(zip(own, np.hsplit(scores, len(own)), strict=True))
        return np.array([columns[k] for k in range(len(self.models_))])

    def _pooled(self, X: Any) -> tuple[Array, Bags, Bags]:
        found = [(self._score_rows(batch.rows), batch.sizes) for batch in self._test_batches(X)]
        scores, sizes = map(np.hstack, zip(*found, strict=True))
        offsets = offsets_of(sizes)
        each = (model.pooled(z, offsets) for model, z in zip(self.models_, scores, strict=True))
        values, z, shares = (np.mean(part, axis=0) for part in zip(*each, strict=True))
        return values, Bags(squeeze_scores(z), offsets), Bags(squeeze_scores(shares), offsets)


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values) or not (listed := list(values)):
        raise InputError(f"`{name}` must be a list of one or more, not {values!r}.")
    return listed


def _grid(name: str, values: Any, allow_zero: bool = False) -> Array:
    """Return the distinct values, largest first."""
    check = partial(check_number, f"Each of {name}", allow_zero=allow_zero)
    return np.unique([check(value) for value in _listed(name, values)])[::-1]
