"""GPMIL as a scikit-learn classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mil_socp.data.bags import Bags
from mil_socp.estimators.bag_predictor import BagClassifier
from mil_socp.estimators.hyperplane import HyperplaneEstimator, MappedTraining
from mil_socp.estimators.minimiser import LoopSettings
from mil_socp.estimators.odds import ScoresAreOdds
from mil_socp.kernels.design import is_word
from mil_socp.loops.loop import Loop
from mil_socp.loops.registry import auto_method, make_loop
from mil_socp.models.emil import EMIL
from mil_socp.models.evidence import log_evidence
from mil_socp.models.losses import Logistic, Loss
from mil_socp.models.pooled_bags import PooledBags
from mil_socp.models.poolings import SoftMax
from mil_socp.models.scores import Pooling, Score
from mil_socp.support.types import Array

_POOLING = SoftMax(1.0)


@dataclass(kw_only=True, repr=False, eq=False)
class GPMILClassifier(ScoresAreOdds, BagClassifier, LoopSettings, HyperplaneEstimator[EMIL]):
    """GPMIL (Kim and De la Torre 2010): a Gaussian process on instances, with a soft maximum.

    A bag's log-odds are log mean exp of its instances' scores. It finds the posterior's mode, by
    minimising the logistic loss plus (λ/2)‖w‖², and predicts from that. `predict_proba` needs no
    calibration.

    Parameters
    ----------
    lam : float or "auto"
        λ: the prior's covariance is the kernel divided by it. With "rbf", about 0.03 is usual.
    kernel, gamma, degree, coef0, max_basis, method, solver, tol, max_iter, time_limit, verbose
        As for `EMILClassifier`.
    probability : bool
        Calibrate the model's own probabilities on held-out scores.
    class_weight, warm_start, constraints, penalty, pos_label, cv, scoring, n_jobs
        As for `EMILClassifier`.

    Attributes
    ----------
    log_evidence_ : ndarray of shape (n_problems,)
        Laplace's approximation to log p(y), for comparing λ and kernels on the same bags. It is
        NaN with `constraints` or a `penalty`.
    classes_, pos_label_, lam_, coef_, intercept_, objective_, result_, n_iter_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    def _loop(self) -> Loop:
        auto = auto_method(
            descent_is_faster=True, solver=self.solver, own_terms=self._has_own_terms
        )
        method = auto if is_word(self.method, "auto") else self.method
        return make_loop(method, "bags", **self._loop_settings())

    def _loss(self) -> Loss:
        return Logistic()

    def _poolings(self, kappa: float | Array) -> list[Pooling]:
        return [_POOLING]

    def _bag_score(self, bags: Bags) -> Score:
        return PooledBags(bags, _POOLING)

    def _model(self, score: Score, y: Array, **settings: Any) -> EMIL:
        return EMIL(score, y, loss=self._loss(), **settings)

    def _keep(self, training: MappedTraining, models: list[EMIL]) -> None:
        super()._keep(training, models)
        modes = [result.solution for result in self.result_]
        self.log_evidence_ = np.array(list(map(log_evidence, models, modes)))
