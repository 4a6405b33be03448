"""The robust SVM as a scikit-learn classifier."""

from dataclasses import dataclass

from mil_socp.builders.emil import robust_svm
from mil_socp.data.bags import Bags
from mil_socp.data.segments import means_by_segment
from mil_socp.estimators.base import Classifier
from mil_socp.estimators.emil import EllipsoidEstimator
from mil_socp.loops.loop import Loop
from mil_socp.loops.one_solve import OneSolve
from mil_socp.support.types import Array


@dataclass(kw_only=True, repr=False, eq=False)
class RobustSVMClassifier(Classifier, EllipsoidEstimator):
    """The SVM that keeps every whole ellipsoid on its own side of the margin (Eq. 17).

    It minimises Σ ω_i max(0, 1 − y_i (q_i·w + b) + ‖A_i w‖) + (λ/2)‖w‖², which is convex, and
    scores a bag at its centre. Use it where a bag is repeated measurements of one thing.

    Parameters
    ----------
    lam : float
        λ, which is 1/C in Eq. 17.
    kappa : float or function of a bag
    kernel, gamma, degree, coef0, max_basis
        As for `EMILClassifier`.
    solver : str or Backend
        A backend object carries the tolerance and the iteration limit.
    time_limit : float, optional
        The most seconds for each binary problem.
    class_weight : dict or "balanced", optional
    warm_start : bool
        Tell the solver where the last fit ended. The optimum is the same.

    Attributes
    ----------
    classes_, coef_, intercept_, objective_, result_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    def _loop(self) -> Loop:
        return OneSolve(build=robust_svm, solver=self.solver, time_limit=self.time_limit)

    def _pool(self, scores: Array, bags: Bags) -> Array:
        return means_by_segment(scores, bags.offsets)
