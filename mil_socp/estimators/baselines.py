"""eMIL's usual rivals as scikit-learn classifiers. Each scores a bag by its highest instance."""

from typing import Any, ClassVar

import numpy as np

from mil_socp.builders.instance_svms import copied_label_svm
from mil_socp.data.bags import Bags
from mil_socp.data.targets import Targets
from mil_socp.estimators.hyperplane_classifier import HyperplaneClassifier
from mil_socp.loops.cccp import CCCP
from mil_socp.loops.loop import Loop
from mil_socp.loops.one_solve import OneSolve
from mil_socp.models.instance_svms import MISVM, InstanceModel, InstanceSVM, miSVM
from mil_socp.support.types import Array


class _Baseline(HyperplaneClassifier):
    _model: ClassVar[type[InstanceModel]]

    def __init__(
        self,
        *,
        lam: float = 1.0,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        max_basis: int | None = 1000,
        solver: Any = "auto",
        tol: float = 1e-4,
        max_iter: int = 200,
        time_limit: float | None = None,
        verbose: bool = False,
        class_weight: Any = None,
        warm_start: bool = False,
    ) -> None:
        self.lam = lam
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.max_basis = max_basis
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.verbose = verbose
        self.class_weight = class_weight
        self.warm_start = warm_start

    def _loop(self) -> Loop:
        return CCCP(**self._loop_settings())

    def _loop_settings(self) -> dict[str, Any]:
        names = ("solver", "tol", "max_iter", "time_limit")
        return {"progress": bool(self.verbose), **{name: getattr(self, name) for name in names}}

    def _models(self, bags: Bags, targets: Targets) -> list[InstanceModel]:
        return [self._model(bags, y, lam=self.lam, weights=targets.weights) for y in targets.signs]

    def _score_mapped_bags(self, bags: Bags) -> Array:
        return np.maximum.reduceat(self._score_mapped_instances(bags), bags.offsets[:-1])


class MISVMClassifier(_Baseline):
    """MI-SVM (Andrews et al. 2002): each positive bag is represented by its highest instance.

    It minimises (λ/2)‖w‖² plus the hinges of all negative instances and of each positive bag's
    witness, by CCCP from the positive bags' means.

    Parameters
    ----------
    lam : float
        λ, which is 1/C.
    kernel, gamma, degree, coef0, max_basis, solver, tol, max_iter, time_limit, verbose
        As for `EMILClassifier`.
    class_weight : dict or "balanced", optional
        Weighs bags. An instance has the weight of its bag.
    warm_start : bool
        Start from the last fit.

    Attributes
    ----------
    classes_, coef_, intercept_, objective_, result_, n_iter_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    _model = MISVM


class miSVMClassifier(_Baseline):
    """mi-SVM (Andrews et al. 2002): the labels of the instances in positive bags are learnt too.

    It minimises (λ/2)‖w‖² plus the hinges of all instances, over labellings that give each
    positive bag a positive instance, by CCCP from the copied labels. Its parameters and
    attributes are those of `MISVMClassifier`.
    """

    _model = miSVM


class InstanceSVMClassifier(_Baseline):
    """The plain SVM on all instances, each with its bag's label.

    Its parameters and attributes are those of `MISVMClassifier`. It takes one solve, so `tol`
    and `max_iter`, which govern the rounds, have no effect: a backend object carries the solver's.
    """

    _model = InstanceSVM

    def _loop(self) -> Loop:
        return OneSolve(build=copied_label_svm, **self._loop_settings())
