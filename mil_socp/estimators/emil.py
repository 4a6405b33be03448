"""eMIL as a scikit-learn classifier."""

from dataclasses import dataclass
from typing import Any

from mil_socp.data.bags import Bags
from mil_socp.estimators.bag_predictor import ellipsoids_of, pool_scores
from mil_socp.estimators.base import Classifier
from mil_socp.estimators.hyperplane import HyperplaneEstimator, MappedTraining
from mil_socp.estimators.minimiser import LocalSearchSettings
from mil_socp.loops.loop import Loop
from mil_socp.loops.registry import make_loop
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.emil import EMIL
from mil_socp.support.types import Array


@dataclass(kw_only=True, repr=False, eq=False)
class EllipsoidEstimator(HyperplaneEstimator[EMIL]):
    """An estimator whose models are `EMIL`, all on the same ellipsoids."""

    kappa: Any = 1.0

    def _summarise(self, bags: Bags) -> Ellipsoids:
        return ellipsoids_of(bags.instances, bags, self.kappa)

    def _models(self, training: MappedTraining) -> list[EMIL]:
        signs, weights = training.targets.signs, training.targets.weights
        return [EMIL(training.bags, y, lam=self.lam, weights=weights) for y in signs]


@dataclass(kw_only=True, repr=False, eq=False)
class EMILClassifier(LocalSearchSettings, Classifier, EllipsoidEstimator):
    """Ellipsoidal multiple-instance learning: a bag is positive if its ellipsoid reaches across.

    It minimises Σ ω_i max(0, 1 − y_i f_i) + (λ/2)‖w‖², with f_i = ‖A_i w‖ + q_i·w + b. More than
    two classes are fitted one against the rest.

    Parameters
    ----------
    lam : float
        λ. Larger values regularise more.
    kappa : float or function of a bag
        The ellipsoids' reach in standard deviations. See `GaussianKappa` and `ChebyshevKappa`.
    kernel : {"linear", "rbf", "poly", "gak"} or callable
        Any but "linear" goes through a `KernelMap`. With "gak", a bag is a list of time series.
    gamma : float, optional
        The kernel's bandwidth, as in exp(−gamma ‖x − x′‖²). By default it is chosen from the data.
    degree : int
    coef0 : float
        "poly" is (gamma x·x′ + coef0)^degree.
    max_basis : int or None
        The most instances in the kernel map's basis. None takes them all.
    method : {"cccp", "lbfgs"} or Loop
        A loop object is used as it is, in place of the settings from `solver` to `verbose`.
    solver : str or Backend
        See `available_solvers`.
    step : {"tight", "paper"}
        CCCP's bound.
    tol, max_iter : optional
        By default the loop's own.
    time_limit : float, optional
        The most seconds for each binary problem.
    restarts : int
        Further descents from perturbed starts. The lowest end is kept.
    random_state : int, optional
        Seeds the restarts.
    n_jobs : int, optional
        Runs restarts in parallel, through joblib.
    verbose : bool
        Show the rounds.
    class_weight : dict or "balanced", optional
    warm_start : bool
        Start from the last fit, where its classes and columns are the same.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_problems, n_features)
        There is one problem for two classes, and otherwise one a class. With a kernel, the
        features are those of `kernel_map_`.
    intercept_, objective_ : ndarray of shape (n_problems,)
    result_ : list of Result
        Each problem's status and history.
    n_iter_ : int
        The most rounds that a problem took.
    kernel_map_ : KernelMap or None
    gamma_ : float or None
        The bandwidth in use, where the kernel has one.
    """

    def _loop(self) -> Loop:
        return make_loop(self.method, "bags", **self._loop_settings())

    def _pool(self, scores: Array, bags: Bags) -> Array:
        return pool_scores(scores, bags, self.kappa)
