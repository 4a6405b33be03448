"""The annealed SVMs as scikit-learn classifiers."""

from dataclasses import dataclass
from typing import Any, Self

from mil_socp.estimators.baselines import Baseline
from mil_socp.estimators.hyperplane import MappedTraining
from mil_socp.loops.annealing import Annealing
from mil_socp.loops.loop import Loop
from mil_socp.models.annealed_svms import ALPSVM, ALSVM, AWSVM, check_balance
from mil_socp.models.instance_svms import InstanceModel
from mil_socp.models.scores import Score
from mil_socp.support.types import Array


@dataclass(kw_only=True, repr=False, eq=False)
class _AnnealedSVM(Baseline):
    temperature: float | None = None
    cooling: float = 1.5

    def _loop(self) -> Loop:
        names = ("temperature", "cooling", "solver", "tol", "max_iter", "time_limit")
        return Annealing(progress=bool(self.verbose), **{n: getattr(self, n) for n in names})

    def _starts(self, earlier: Self, training: MappedTraining) -> list[tuple[Array, float]] | None:
        """Start each λ of a search afresh, as beliefs that have collapsed do not recover."""
        return super()._starts(earlier, training) if self.warm_start else None


class ALSVMClassifier(_AnnealedSVM):
    """AL-SVM (Gehler and Chapelle 2007): mi-SVM's objective, minimised by annealing the labels.

    Parameters
    ----------
    lam : float or "auto"
        λ, which is 1/C.
    temperature : float, optional
        The first temperature, in units of the margin; 1 by default. A hotter start reaches lower
        objectives, which tend to leave one positive instance in each bag.
    cooling : float
        Above 1. It divides the temperature after at most three rounds.
    kernel, gamma, degree, coef0, max_basis, solver, tol, max_iter, time_limit, verbose
        As for `MISVMClassifier`.
    class_weight, warm_start, constraints, penalty, pos_label, probability, cv, scoring, n_jobs
        As for `MISVMClassifier`.

    Attributes
    ----------
    classes_, pos_label_, lam_, coef_, intercept_, objective_, result_, n_iter_, kernel_map_, gamma_
        As for `EMILClassifier`. `objective_` is that at a temperature of zero.
    """

    _kind = ALSVM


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

    _kind = ALPSVM

    positive_share: float = 0.7
    balance: float = 1.0

    def _loop(self) -> Loop:
        check_balance(self.positive_share, self.balance)
        return super()._loop()

    def _model(self, score: Score, y: Array, **settings: Any) -> InstanceModel:
        own = {"positive_share": self.positive_share, "balance": self.balance}
        return super()._model(score, y, **own, **settings)


class AWSVMClassifier(_AnnealedSVM):
    """AW-SVM (Gehler and Chapelle 2007): MI-SVM's objective, minimised by annealing the witnesses.

    Its parameters and attributes are those of `ALSVMClassifier`. `temperature` is 0.1 by default.
    """

    _kind = AWSVM
