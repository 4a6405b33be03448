"""The robust SVM as a scikit-learn classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mil_socp.builders.emil import robust_svm
from mil_socp.data.bags import Bags
from mil_socp.estimators.bag_predictor import BagClassifier, check_estimator_kappa
from mil_socp.estimators.hyperplane import HyperplaneEstimator, MappedTraining
from mil_socp.loops.loop import Loop
from mil_socp.loops.one_solve import OneSolve
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.emil import EMIL
from mil_socp.models.poolings import Mean
from mil_socp.models.scores import Pooling, Score
from mil_socp.support.types import Array


@dataclass(kw_only=True, repr=False, eq=False)
class RobustSVMClassifier(BagClassifier, HyperplaneEstimator[EMIL]):
    """The SVM that keeps every whole ellipsoid on its own side of the margin (Eq. 17).

    It minimises Σ ω_i max(0, 1 − y_i (q_i·w + b) + ‖A_i w‖) + (λ/2)‖w‖², which is convex, and
    scores a bag at its centre. Use it where a bag is repeated measurements of one thing.

    Parameters
    ----------
    lam : float or "auto"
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
    constraints, penalty, pos_label, probability, cv, scoring, n_jobs
        As for `EMILClassifier`.

    Attributes
    ----------
    classes_, pos_label_, lam_, coef_, intercept_, objective_, result_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    kappa: Any = 1.0
    _in_place = True

    def _loop(self) -> Loop:
        return OneSolve(build=robust_svm, solver=self.solver, time_limit=self.time_limit)

    def _bag_score(self, bags: Bags) -> Score:
        return Ellipsoids.from_bags(bags, kappa=check_estimator_kappa(self.kappa))

    def _model(self, score: Score, y: Array, **settings: Any) -> EMIL:
        return EMIL(score, y, **settings)

    def _training_scores(self, training: MappedTraining) -> Array:
        normals = np.array([result.solution.w for result in self.result_])
        return training.score.centres @ normals.T + self.intercept_

    def _poolings(self, kappa: float | Array) -> list[Pooling]:
        return [Mean()]
