"""eMIL's usual rivals as scikit-learn classifiers. Each scores a bag by its highest instance."""

from dataclasses import dataclass
from typing import Any, ClassVar

from mil_socp.builders.instance_svms import copied_label_svm
from mil_socp.data.bags import Bags
from mil_socp.estimators.bag_predictor import BagClassifier
from mil_socp.estimators.hyperplane import HyperplaneEstimator, MappedTraining
from mil_socp.loops.loop import Loop
from mil_socp.loops.one_solve import OneSolve
from mil_socp.loops.registry import make_loop
from mil_socp.models.instance_svms import MISVM, InstanceModel, InstanceSVM, miSVM
from mil_socp.models.pooled_bags import PooledBags
from mil_socp.models.poolings import TopK
from mil_socp.models.scores import Pooling, Score
from mil_socp.support.types import Array


@dataclass(kw_only=True, repr=False, eq=False)
class Baseline(BagClassifier, HyperplaneEstimator[InstanceModel]):
    """An estimator of an `InstanceModel`, which a subclass names as its `_kind`."""

    _kind: ClassVar[type[InstanceModel]]

    tol: float = 1e-4
    max_iter: int = 200
    verbose: bool = False

    def _loop(self) -> Loop:
        return make_loop("cccp", "bags", **self._loop_settings())

    def _bag_score(self, bags: Bags) -> Score:
        return PooledBags(bags, TopK(1))

    def _model(self, score: Score, y: Array, **settings: Any) -> InstanceModel:
        return self._kind(Bags(score.factors.rows, score.factors.offsets), y, **settings)

    def _grid(self, name: str, training: MappedTraining) -> list[float]:
        """Allow for a hinge on each instance, where eMIL has one a bag."""
        size = float(training.score.factors.heights.mean())
        return [float(f"{lam * size**0.5:.3g}") for lam in super()._grid(name, training)]

    def _poolings(self, kappa: float | Array) -> list[Pooling]:
        return [TopK(1)]


class MISVMClassifier(Baseline):
    """MI-SVM (Andrews et al. 2002): each positive bag is represented by its highest instance.

    It minimises (λ/2)‖w‖² plus the hinges of all negative instances and of each positive bag's
    witness, by CCCP from the positive bags' means.

    Parameters
    ----------
    lam : float or "auto"
        λ, which is 1/C.
    kernel, gamma, degree, coef0, max_basis, solver, tol, max_iter, time_limit, verbose
        As for `EMILClassifier`.
    class_weight : dict or "balanced", optional
        Weighs bags. An instance has the weight of its bag.
    warm_start : bool
        Start from the last fit.
    constraints, penalty, pos_label, probability, cv, scoring, n_jobs
        As for `EMILClassifier`.

    Attributes
    ----------
    classes_, pos_label_, lam_, coef_, intercept_, objective_, result_, n_iter_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    _kind = MISVM


class miSVMClassifier(Baseline):
    """mi-SVM (Andrews et al. 2002): the labels of the instances in positive bags are learnt too.

    It minimises (λ/2)‖w‖² plus the hinges of all instances, over labellings that give each
    positive bag a positive instance, by CCCP from the copied labels. Its parameters and
    attributes are those of `MISVMClassifier`.
    """

    _kind = miSVM


class InstanceSVMClassifier(Baseline):
    """The plain SVM on all instances, each with its bag's label.

    Its parameters and attributes are those of `MISVMClassifier`. It takes one solve, so `tol`
    and `max_iter`, which govern the rounds, have no effect: a backend object carries the solver's.
    """

    _kind = InstanceSVM

    def _loop(self) -> Loop:
        settings = {"solver": self.solver, "time_limit": self.time_limit}
        return OneSolve(build=copied_label_svm, progress=bool(self.verbose), **settings)
