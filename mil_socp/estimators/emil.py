"""eMIL as a scikit-learn classifier."""

from typing import Any

import numpy as np

from mil_socp.data.bags import Bags
from mil_socp.data.targets import Targets
from mil_socp.estimators.hyperplane_classifier import HyperplaneClassifier
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Loop
from mil_socp.loops.registry import make_loop
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.emil import EMIL
from mil_socp.support.types import Array


class EMILClassifier(HyperplaneClassifier):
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

    def __init__(
        self,
        *,
        lam: float = 1.0,
        kappa: Any = 1.0,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        max_basis: int | None = 1000,
        method: Any = "cccp",
        solver: Any = "auto",
        step: str = "tight",
        tol: float | None = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        restarts: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        class_weight: Any = None,
        warm_start: bool = False,
    ) -> None:
        self.lam = lam
        self.kappa = kappa
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.max_basis = max_basis
        self.method = method
        self.solver = solver
        self.step = step
        self.tol = tol
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.restarts = restarts
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.class_weight = class_weight
        self.warm_start = warm_start

    def _loop(self) -> Loop:
        settings = self.get_params(deep=False)
        return make_loop(self.method, "bags", progress=bool(self.verbose), **settings)

    def _models(self, bags: Bags, targets: Targets) -> list[EMIL]:
        return emil_models(bags, targets, self.lam, self.kappa)

    def _score_mapped_bags(self, bags: Bags) -> Array:
        ellipsoids = ellipsoids_of(bags, self.kappa)
        planes = zip(self.coef_, self.intercept_, strict=True)
        return np.column_stack([ellipsoids.scores(w, b) for w, b in planes])


def emil_models(bags: Bags, targets: Targets, lam: float, kappa: Any) -> list[EMIL]:
    """Return one model for each binary problem, all on the same ellipsoids."""
    ellipsoids = ellipsoids_of(bags, kappa)
    return [EMIL(ellipsoids, signs, lam=lam, weights=targets.weights) for signs in targets.signs]


def ellipsoids_of(bags: Bags, kappa: Any) -> Ellipsoids:
    """Make the ellipsoids for an estimator, whose κ must apply to bags that it has not seen."""
    if not callable(kappa) and np.ndim(kappa) > 0:
        raise InputError(
            "An estimator's kappa is a number or a function of the bag, so that it applies to new "
            "bags. Ellipsoids.from_bags takes one a bag."
        )
    return Ellipsoids.from_bags(bags, kappa=kappa)
