"""MICA as a scikit-learn classifier."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mil_socp.backends.registry import resolve_backend
from mil_socp.backends.simplex import Simplex
from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares
from mil_socp.estimators.baselines import Baseline
from mil_socp.estimators.hyperplane import MappedTraining
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Loop
from mil_socp.loops.registry import make_loop
from mil_socp.models.columns import column_moments
from mil_socp.models.instance_svms import MICA, MISVM, InstanceModel
from mil_socp.models.scores import Score
from mil_socp.support.types import Array


@dataclass(kw_only=True, repr=False, eq=False)
class MICAClassifier(Baseline):
    """MICA (Mangasarian and Wild 2008): a witness for each positive bag, and few columns.

    It minimises λ‖w‖₁ plus the hinges of all negative instances and of each positive bag's
    witness, by linear programs, from the positive bags' means.

    Parameters
    ----------
    lam : float or "auto"
        λ. Larger values leave more weights at exactly zero.
    norm : {1, 2}
        2 puts (λ/2)‖w‖² in place of the 1-norm, which gives MI-SVM.
    solver : str or Backend
        With the 1-norm, "auto" is SciPy's simplex method; with your own terms too, Clarabel.
    kernel, gamma, degree, coef0, max_basis, tol, max_iter, time_limit, verbose
        As for `MISVMClassifier`.
    class_weight, warm_start, constraints, penalty, pos_label, probability, cv, scoring, n_jobs
        As for `MISVMClassifier`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_problems, n_features)
        With a kernel and the 1-norm, it weighs the kernel's values at ``kernel_map_.basis_``.
    classes_, pos_label_, lam_, intercept_, objective_, result_, n_iter_, kernel_map_, gamma_
        As for `EMILClassifier`.
    """

    norm: int = 1

    def _loop(self) -> Loop:
        if np.ndim(self.norm) or self.norm not in (1, 2):
            raise InputError(f"MICA's `norm` must be 1 or 2, not {self.norm!r}.")
        settings, named = self._loop_settings(), resolve_backend(self.solver).name
        if self.norm == 1 and named == "native":
            raise InputError(
                "With `norm=1` MICA's steps are linear programs, which the native backend cannot "
                "solve. Choose `solver='auto'`, or a general solver such as 'clarabel'."
            )
        if self.norm == 1 and named == "auto" and not self._has_own_terms:
            settings["solver"] = Simplex()
        return make_loop("cccp", "bags", **settings)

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

    def _model(self, score: Score, y: Array, **settings: Any) -> InstanceModel:
        kind = MICA if self.norm == 1 else MISVM
        return kind(Bags(score.factors.rows, score.factors.offsets), y, **settings)

    def _grid(self, name: str, training: MappedTraining) -> list[float]:
        """Fall from about where the first weight leaves zero."""
        if self.norm != 1:
            return super()._grid(name, training)
        spread = np.sqrt(column_moments(training.score).variances.max()) or 1.0
        return [float(f"{training.targets.weights.sum() * spread / 3**k:.3g}") for k in range(1, 9)]

    def _starts(self, earlier: Self, training: MappedTraining) -> list[tuple[Array, float]] | None:
        """Pass over a fit in another basis, and one at w = 0, which names no witnesses."""
        usable = earlier.kernel_map_ is training.kernel_map and earlier.coef_.any(axis=1).all()
        return super()._starts(earlier, training) if usable else None
