"""eMIL as a scikit-learn classifier and regressor, fitted to bags or made from a finished run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.backends.native.kernel.ridge import RidgePaths
from mil_socp.data.bag_input import remember_columns
from mil_socp.data.covariates import CovariatesLike
from mil_socp.estimators.bags import HyperplaneEstimator, MappedTraining, check_estimator_kappa
from mil_socp.estimators.base import Candidate
from mil_socp.estimators.predictors import Classifier, Regressor
from mil_socp.exceptions import InputError
from mil_socp.kernels.stack import KernelStack
from mil_socp.loops.loop import Loop, Result
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import as_hyperplane
from mil_socp.models.losses import Hinge, LossLike
from mil_socp.models.parts import require
from mil_socp.models.poolings import PoolingLike
from mil_socp.support.checks import check_number, is_word
from mil_socp.support.types import Array, Matrix, Seed
from mil_socp.tuning.folds import Split

# Past this order an eigendecomposition costs more than a path of solves.
_LARGEST_GRAM = 5000
_Names = Sequence[str] | None


@dataclass(kw_only=True, repr=False, eq=False)
class EMILClassifier(Classifier, HyperplaneEstimator[EMIL]):
    """Ellipsoidal multiple-instance learning: a bag is positive if its ellipsoid reaches across.

    It minimises Σ ω_i loss(y_i f_i) + (λ/2)‖w‖². By default the loss is the hinge, and
    f_i = ‖A_i w‖ + q_i·w + b. More than two classes are fitted one against the rest.

    Parameters
    ----------
    lam : float or "auto"
        λ. Larger values regularise more. "auto" chooses it by cross-validation.
    pooling : {"ellipsoid", "mean", "max"}, TopK, SoftMax, function or Pooling
        How a bag's score follows from its instances' scores. A function takes those in cvxpy.
    kappa : float or function of a bag
        The ellipsoids' reach in standard deviations. See `GaussianKappa` and `ChebyshevKappa`.
    loss : {"hinge", "logistic"}, function or Loss
        A function takes the margins y·f in cvxpy, as ``lambda m: cp.huber(cp.pos(1 - m))`` does.
    l1 : float or "auto"
        Adds l1·‖w‖₁ to the objective, which leaves weights at exactly zero. Then `lam` may be zero.
    bounds : (low, high), optional
        Bounds on w. Each is a number, an array of shape (n_features,), or None.
    covariates : list of str or int, optional
        Columns that are constant within each bag, by name or position. They enter the score
        linearly, through no kernel. Neither λ, `l1` nor a bound that is one number reaches them.
    constraints : function of cvxpy's (w, b), optional
        Returns a list of convex constraints, such as ``lambda w, b: [w >= 0]``.
    penalty : function of cvxpy's (w, b), optional
        Returns a convex expression, which is added to the objective. These two, `l1` and `bounds`
        need the linear kernel.
    pos_label : optional
        Of two classes, the one whose bags hold a witness. By default it is the larger number, or
        "yes", "true" or "positive". For other text, it is the one with the higher held-out AUC.
    kernel : {"linear", "rbf", "poly", "gak"} or callable
        Any but "linear" goes through a `KernelMap`. With "gak", a bag is a list of time series.
    gamma : float or "auto", optional
        The kernel's bandwidth, as in exp(−gamma ‖x − x′‖²). By default it is chosen from the data's
        scale, and "auto" searches around that.
    degree : int
    coef0 : float
        "poly" is (gamma x·x′ + coef0)^degree.
    max_basis : int or None
        The most instances in the kernel map's basis. None takes them all.
    method : {"auto", "cccp", "lbfgs"} or Loop
        "auto" is CCCP wherever a solver, a step, constraints or a penalty is named, and otherwise
        the faster loop. A setting that a named loop does not use is refused. A loop object is
        used as it is, in place of the settings from `solver` to `verbose`.
    solver : str or Backend
        See `available_solvers`.
    step : {"tight", "paper"}, optional
        CCCP's bound, "tight" by default.
    tol, max_iter : optional
        By default the loop's own.
    time_limit : float, optional
        The most seconds for each binary problem.
    restarts : int
        Further descents from perturbed starts. The lowest end is kept.
    random_state : int, optional
        Seeds the restarts.
    n_jobs : int, optional
        Runs restarts and folds in parallel, through joblib.
    verbose : bool
        Show the rounds.
    class_weight : dict or "balanced", optional
    warm_start : bool
        Start from the last fit, where its classes, columns and any kernel map are the same.
    probability : bool
        Calibrate on held-out scores, which gives `predict_proba`.
    cv : int, splitter or iterable of splits
        For "auto" settings, `probability` and the positive class. An integer means shuffled,
        stratified folds.
    scoring : str or callable, optional
        What "auto" settings are chosen by. Accuracy by default.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    pos_label_
        With two classes, the one for which `coef_` and `instance_scores` are high.
    coef_ : ndarray of shape (n_problems, n_features)
        There is one problem for two classes, and otherwise one a class. With a kernel, the
        features are those of `kernel_map_`, and then the covariates.
    covariate_coef_ : ndarray of shape (n_problems, n_covariates)
        The part of `coef_` for `covariate_names_`. `covariate_weights()` gives it by name.
    intercept_, objective_ : ndarray of shape (n_problems,)
    result_ : list of Result
        Each problem's status and history, on the models that `make_models` gives. Those leave out
        the empty columns of sparse bags that have over 200,000, and twice as many as entries.
    n_iter_ : int
        The most rounds that a problem took.
    kernel_map_ : KernelMap or None
    gamma_ : float or None
        The bandwidth in use, where the kernel has one.
    lam_, l1_ : float
        The values in use.
    cv_results_, best_params_, best_score_, n_splits_
        Where a setting was "auto", as in `GridSearchCV`.
    calibration_ : ndarray of shape (2, n_problems)
        With `probability`, the slope and offset that turn f into log-odds.
    """

    pooling: PoolingLike = "ellipsoid"
    kappa: float | Callable[[Matrix], float] = 1.0
    loss: LossLike = "hinge"
    covariates: CovariatesLike = None
    pos_label: Any = None
    method: str | Loop = "auto"
    step: str | None = None
    tol: float | None = None
    max_iter: int | None = None
    restarts: int = 0
    random_state: Seed = None
    verbose: bool = False
    _in_place = True


@dataclass(kw_only=True, repr=False, eq=False)
class EMILRegressor(Regressor, HyperplaneEstimator[EMIL]):
    """Predict a number for each bag, by pooling the scores of its instances.

    It minimises Σ ω_i loss(y_i − f_i) + (λ/2)‖w‖², with f_i = pool(X_i w) + b. Under the mean that
    is convex; the other poolings end in a local minimum. Each column of a 2-D y is its own problem.

    Parameters
    ----------
    lam : float or "auto"
        λ. With the mean and the squared loss it is the `alpha` of ridge regression on bag means.
    pooling : {"mean", "max", "ellipsoid"}, TopK, SoftMax, function or Pooling
    loss : {"squared", "epsilon", "cox"}, function or Loss
        r²/2; max(0, |r| − epsilon); or Cox's partial likelihood of censored times, with Breslow's
        ties and no b. A function takes the residuals r = y − f in cvxpy.
    epsilon : float
        In the units of y.
    kappa, l1, bounds, covariates, constraints, penalty, kernel, gamma, degree, coef0, max_basis
        As for `EMILClassifier`.
    method, solver, step, tol, max_iter, time_limit, restarts, random_state, n_jobs, verbose
        As for `EMILClassifier`.
    warm_start : bool
    cv : int, splitter or iterable of splits
        For "auto" settings. An integer means shuffled folds.
    scoring : str or callable, optional
        What "auto" settings are chosen by. R² by default, or Harrell's C.

    Attributes
    ----------
    coef_ : ndarray of shape (n_targets, n_features)
    intercept_, objective_ : ndarray of shape (n_targets,)
    target_names_ : list or None
        The columns of a 2-D y.
    lam_, l1_ : float or ndarray of shape (n_targets,)
        With "auto", each of several targets has its own.
    event_times_, log_baseline_hazard_ : ndarray of shape (n_times,)
        Under "cox", the log of the cumulative hazard at f = 0, from each time of an event on.
    covariate_names_, covariate_coef_
        As for `EMILClassifier`.
    result_, n_iter_, kernel_map_, gamma_, cv_results_, best_params_, best_score_, n_splits_
        As for `EMILClassifier`.
    """

    pooling: PoolingLike = "mean"
    covariates: CovariatesLike = None
    kappa: float | Callable[[Matrix], float] = 1.0
    method: str | Loop = "auto"
    step: str | None = None
    tol: float | None = None
    max_iter: int | None = None
    restarts: int = 0
    random_state: Seed = None
    verbose: bool = False
    _in_place = True

    def _held_out(
        self, training: MappedTraining, candidates: list[Candidate], split: Split
    ) -> Array:
        """Use the closed form across λ where this is ridge regression, and no solver is named."""
        centres, targets = training.score.centres, training.targets.only(split[0])
        is_ridge = training.score.is_linear and self._loss().kind == "squared"
        named = not (is_word(self.solver, "auto") and is_word(self.method, "auto"))
        others = self._own_terms_given() or np.any(self.l1) or training.covariates
        if not is_ridge or named or others or min(centres.shape) > _LARGEST_GRAM:
            return super()._held_out(training, candidates, split)
        Cs = [1 / check_number("lam", one.get("lam", self.lam)) for one in candidates]
        columns, _ = KernelStack.linear(centres).centred(targets.weights)
        paths = RidgePaths(columns, targets.values.T, targets.weights, split[1])
        return np.asarray(paths.scores(Cs, np.inf, 0))


def as_classifier(
    model: EMIL,
    result: Result,
    *,
    kappa: Any = None,
    classes: Any = (-1, 1),
    feature_names: Sequence[str] | None = None,
) -> EMILClassifier:
    """Turn a run on an `EMIL` model into an `EMILClassifier`, which can predict and be saved.

    Parameters
    ----------
    model : EMIL
    result : Result
        What a loop gave for that model.
    kappa : float or function of a bag
        The one that made the model's ellipsoids, to score new bags with. Pooled bags need none.
    classes : pair
        The labels that −1 and +1 stand for.
    feature_names : sequence of str, optional
        With them, the columns of DataFrames are matched by name.
    """
    if not isinstance(model, EMIL) or model.loss.regression:
        raise InputError("as_classifier takes an EMIL of labels. A ShardedEMIL has .classifier().")
    if np.shape(classes) != (2,) or len(set(classes)) != 2:
        raise InputError(f"classes must be two labels, the negative one first, not {classes!r}.")
    parts: dict[str, Any] = {"loss": "hinge" if model.loss == Hinge() else model.loss}
    if (pooling := model.score.pooling) is not None and pooling.kind != "ellipsoid":
        parts["pooling"] = pooling
    elif (kappa := getattr(pooling, "kappa", None) if kappa is None else kappa) is None:
        raise InputError("Pass `kappa=`: ellipsoids do not keep it, and new bags need it.")
    else:
        parts["kappa"] = check_estimator_kappa(kappa)
    parts |= model.extra.settings | {"covariates": model.free.tolist() or None}
    classifier = EMILClassifier(lam=model.lam, **parts)
    return fill_classifier(classifier, [result], classes, model.n_features, feature_names)


def fill_classifier(
    classifier: EMILClassifier, results: list[Result], classes: ArrayLike, width: int, names: _Names
) -> EMILClassifier:
    """Give a new linear classifier of two classes the state that `fit` would."""
    as_hyperplane(require(results[0], Result, "A classifier", "a loop's Result"), width)
    remember_columns(classifier, width, names)
    classifier._find_columns()
    classifier.classes_ = np.array(classes)
    classifier.pos_label_ = classifier.classes_[1]
    classifier._keep_results(results)
    classifier._keep(None, [])
    return classifier
