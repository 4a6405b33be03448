"""The rivals of eMIL that fit a hyperplane, as scikit-learn classifiers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mil_socp.backends.simplex import Simplex
from mil_socp.builders.steps import copied_label_svm, robust_svm
from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares
from mil_socp.estimators.bags import HyperplaneEstimator, MappedTraining
from mil_socp.estimators.predictors import Classifier
from mil_socp.exceptions import InputError
from mil_socp.loops.baselines import Annealing
from mil_socp.loops.cccp import CCCP, OneSolve
from mil_socp.loops.loop import Loop, Result
from mil_socp.models import instance_svms as svms
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.emil import EMIL, log_evidence
from mil_socp.models.instance_svms import InstanceModel
from mil_socp.models.poolings import Mean, SoftMax
from mil_socp.models.scores import Pooling, Score, column_moments
from mil_socp.support.checks import check_number, check_share, is_word
from mil_socp.support.types import Array, Matrix


@dataclass(kw_only=True, repr=False, eq=False)
class Baseline(Classifier, HyperplaneEstimator[InstanceModel]):
    """Scores a bag by its highest instance. A subclass names its `InstanceModel` as `_kind`."""

    _kind: ClassVar[type[InstanceModel]]

    pooling = "max"
    method = "cccp"

    pos_label: Any = None
    tol: float = 1e-4
    max_iter: int = 200
    verbose: bool = False

    def _model(self, score: Score, y: Array, **settings: Any) -> InstanceModel:
        return self._kind(score.factors, y, **settings)

    def _grid(self, name: str, training: MappedTraining) -> list[float]:
        """Allow for a hinge on each instance, where eMIL has one a bag."""
        size = float(training.score.factors.sizes.mean())
        return [float(f"{lam * size**0.5:.3g}") for lam in super()._grid(name, training)]


class MISVMClassifier(Baseline):
    """MI-SVM (Andrews et al. 2002): each positive bag is represented by its highest instance.

    It minimises (λ/2)‖w‖² plus the hinges of all negative instances and of each positive bag's
    witness, by CCCP from the positive bags' means.

    Parameters
    ----------
    lam : float or "auto"
        λ, which is 1/C.
    kernel, gamma, degree, coef0, max_basis, solver, tol, max_iter, time_limit, verbose, l1, bounds
        As for `EMILClassifier`.
    class_weight : dict or "balanced", optional
        Weighs bags. An instance has the weight of its bag.
    warm_start, constraints, penalty, pos_label, probability, cv, scoring, n_jobs
        As for `EMILClassifier`.

    Attributes
    ----------
    classes_, pos_label_, lam_, coef_, intercept_, objective_, result_, n_iter_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    _kind = svms.MISVM


class miSVMClassifier(Baseline):
    """mi-SVM (Andrews et al. 2002): the labels of the instances in positive bags are learnt too.

    It minimises (λ/2)‖w‖² plus the hinges of all instances, over labellings that give each
    positive bag a positive instance, by CCCP from the copied labels. Its parameters and
    attributes are those of `MISVMClassifier`.
    """

    _kind = svms.miSVM


class InstanceSVMClassifier(Baseline):
    """The plain SVM on all instances, each with its bag's label.

    Its parameters and attributes are those of `MISVMClassifier`. It takes one solve, so `tol`
    and `max_iter`, which govern the rounds, have no effect: a backend object carries the solver's.
    """

    _kind = svms.InstanceSVM

    def _make_loop(self, model: InstanceModel | None = None) -> Loop:
        return self._loop_of(OneSolve, build=copied_label_svm)

    def _idle_settings(self) -> dict[str, str]:
        return super()._idle_settings() | dict.fromkeys(("tol", "max_iter"), "a model with rounds")


@dataclass(kw_only=True, repr=False, eq=False)
class _AnnealedSVM(Baseline):
    temperature: float | None = None
    cooling: float = 1.5

    def _make_loop(self, model: InstanceModel | None = None) -> Loop:
        return self._loop_of(Annealing)

    def _next_start(self, result: Result) -> None:
        """Start each λ of a search afresh, as beliefs that have collapsed do not recover."""


class ALSVMClassifier(_AnnealedSVM):
    """AL-SVM (Gehler and Chapelle 2007): mi-SVM's objective, minimised by annealing the labels.

    Its other parameters, and its attributes, are those of `MISVMClassifier`. `objective_` is that
    at a temperature of zero.

    Parameters
    ----------
    temperature : float, optional
        The first temperature, in units of the margin; 1 by default. A hotter start reaches lower
        objectives, which tend to leave one positive instance in each bag.
    cooling : float
        Above 1. It divides the temperature after at most three rounds.
    """

    _kind = svms.ALSVM


@dataclass(kw_only=True, repr=False, eq=False)
class ALPSVMClassifier(_AnnealedSVM):
    """ALP-SVM (Gehler and Chapelle 2007): AL-SVM, told how much of a positive bag is positive.

    Its other parameters, and its attributes, are those of `ALSVMClassifier`.

    Parameters
    ----------
    positive_share : float
        p*, above 0 and at most 1.
    balance : float
        A positive bag of n instances, of which m are labelled +1, costs this times (m − p* n)².
    temperature : float, optional
        By default 10, or 0.1 where `positive_share` is a half or less.
    """

    _kind = svms.ALPSVM

    positive_share: float = 0.7
    balance: float = 1.0

    def _check_values(self) -> None:
        check_share("positive_share", self.positive_share, allow_one=True)
        check_number("balance", self.balance, allow_zero=True)
        super()._check_values()

    def _model(self, score: Score, y: Array, **settings: Any) -> InstanceModel:
        own = {"positive_share": self.positive_share, "balance": self.balance}
        return super()._model(score, y, **own, **settings)


class AWSVMClassifier(_AnnealedSVM):
    """AW-SVM (Gehler and Chapelle 2007): MI-SVM's objective, minimised by annealing the witnesses.

    Its parameters and attributes are those of `ALSVMClassifier`. `temperature` is 0.1 by default.
    """

    _kind = svms.AWSVM


@dataclass(kw_only=True, repr=False, eq=False)
class MICAClassifier(Baseline):
    """MICA (Mangasarian and Wild 2008): a witness for each positive bag, and few columns.

    It minimises λ‖w‖₁ plus the hinges of all negative instances and of each positive bag's
    witness, by linear programs, from the positive bags' means. Its other parameters and attributes
    are those of `MISVMClassifier`.

    Parameters
    ----------
    lam : float or "auto"
        λ. Larger values leave more weights at exactly zero.
    norm : {1, 2}
        2 puts (λ/2)‖w‖² in place of the 1-norm, which gives MI-SVM.
    solver : str or Backend
        With the 1-norm, "auto" is SciPy's simplex method; with your own terms too, Clarabel.

    Attributes
    ----------
    coef_ : ndarray of shape (n_problems, n_features)
        With a kernel and the 1-norm, it weighs the kernel's values at ``kernel_map_.basis_``.
    """

    norm: int = 1
    _kind = property(lambda self: svms.MICA if self.norm == 1 else svms.MISVM)

    def _make_loop(self, model: InstanceModel | None = None) -> Loop:
        if np.ndim(self.norm) or self.norm not in (1, 2):
            raise InputError(f"MICA's `norm` must be 1 or 2, not {self.norm!r}.")
        if self.norm == 1 and getattr(self.solver, "name", self.solver) == "native":
            raise InputError("With `norm=1` the steps are linear programs: use a general `solver`.")
        plain = is_word(self.solver, "auto") and not (self._own_terms_given() or self.l1)
        return self._loop_of(CCCP, solver=Simplex() if plain and self.norm == 1 else self.solver)

    def _auto_settings(self) -> list[str]:
        return [name for name in super()._auto_settings() if name != "norm"]

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> MappedTraining:
        """Turn a map's features back into kernel values, whose weights the 1-norm is taken of."""
        training = super()._prepare(X, y, sample_weight)
        if (kernel_map := training.kernel_map) is None or self.norm != 1:
            return training
        projection, rows = kernel_map.projection_, training.score.factors
        inverse = (projection / np.maximum(column_squares(projection), 1e-300)).T
        kernel_map.projection_ = projection @ inverse
        return replace(training, score=self._bag_score(Bags(rows.rows @ inverse, rows.offsets)))

    def _grid(self, name: str, training: MappedTraining) -> list[float]:
        """Fall from about where the first weight leaves zero."""
        if self.norm != 1:
            return super()._grid(name, training)
        spread = np.sqrt(column_moments(training.score).variances.max()) or 1.0
        return [float(f"{training.targets.weights.sum() * spread / 3**k:.3g}") for k in range(1, 9)]


@dataclass(kw_only=True, repr=False, eq=False)
class GPMILClassifier(Classifier, HyperplaneEstimator[EMIL]):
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
    class_weight, warm_start, l1, bounds, constraints, penalty, pos_label, cv, scoring, n_jobs
        As for `EMILClassifier`.

    Attributes
    ----------
    log_evidence_ : ndarray of shape (n_problems,)
        Laplace's approximation to log p(y), for comparing λ and kernels on the same bags. It is
        NaN with `l1`, `bounds`, `constraints` or a `penalty`.
    classes_, pos_label_, lam_, coef_, intercept_, objective_, result_, n_iter_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    pooling = SoftMax(1.0)
    loss = "logistic"
    _scores_are_odds = True

    pos_label: Any = None
    method: str | Loop = "auto"
    tol: float | None = None
    max_iter: int | None = None
    verbose: bool = False

    def _auto_method(self, model: EMIL | None) -> str:
        plain = self.solver == "auto" and self.constraints is None and self.penalty is None
        return "lbfgs" if plain else "cccp"

    def _keep(self, training: MappedTraining | None, models: list[EMIL]) -> None:
        super()._keep(training, models)
        modes = [result.solution for result in self.result_]
        self.log_evidence_ = np.array(list(map(log_evidence, models, modes)))


@dataclass(kw_only=True, repr=False, eq=False)
class RobustSVMClassifier(Classifier, HyperplaneEstimator[EMIL]):
    """The SVM that keeps every whole ellipsoid on its own side of the margin (Eq. 17).

    It minimises Σ ω_i max(0, 1 − y_i (q_i·w + b) + ‖A_i w‖) + (λ/2)‖w‖², which is convex, and
    scores a bag at its centre. Use it where a bag is repeated measurements of one thing.

    Parameters
    ----------
    lam : float or "auto"
        λ, which is 1/C in Eq. 17.
    kappa, l1, bounds, kernel, gamma, degree, coef0, max_basis, time_limit
        As for `EMILClassifier`.
    solver : str or Backend
        A backend object carries the tolerance and the iteration limit.
    class_weight, warm_start, constraints, penalty, pos_label, probability, cv, scoring, n_jobs
        As for `EMILClassifier`.

    Attributes
    ----------
    classes_, pos_label_, lam_, coef_, intercept_, objective_, result_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    kappa: float | Callable[[Matrix], float] = 1.0
    pos_label: Any = None
    _in_place = True

    def _make_loop(self, model: EMIL | None = None) -> Loop:
        return self._loop_of(OneSolve, build=robust_svm)

    def _bag_score(self, bags: Bags) -> Score:
        return Ellipsoids.from_bags(bags, kappa=self.kappa)

    def _training_scores(self, training: MappedTraining) -> Array:
        normals = np.array([result.solution.w for result in self.result_])
        return training.score.centres @ normals.T + self.intercept_

    def _pooling(self, kappa: Any) -> Pooling:
        return Mean()
