"""libsvm, through scikit-learn, for the SVM step of the wrapper."""

import time
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse

# SVC and SVR change the process's warning filters as they check their input, which is not safe
# among threads. This is the routine that they both call.
from sklearn.svm import _libsvm

from mil_socp.backends.protocol import Hints, Outcome, SolveStatus
from mil_socp.backends.settings import Settings
from mil_socp.builders.subproblem import Subproblem
from mil_socp.builders.weighted_svm import WeightedSVM
from mil_socp.exceptions import InputError
from mil_socp.models.losses import Squared

# libsvm has no clock and cannot be interrupted, so it never runs without a limit.
_MOST_ITERATIONS = 10**7
# With this many samples a column, its own linear kernel beats forming the Gram matrix.
_TALL = 20
_CLASSIFICATION, _REGRESSION = 0, 3


class LibSVM(Settings):
    """Sequential minimal optimisation. It solves `weighted_svm`, but not under the logistic loss.

    Parameters
    ----------
    tol : float
        The largest violation of a margin that it may leave; 1e-6 by default.
    max_iter : int, optional
    **options
        `shrinking`, `cache_size` and `verbose`, as in scikit-learn's SVC.
    """

    name = "libsvm"
    default_tol = 1e-6
    handles_cones = False

    def __init__(self, **settings: Any) -> None:
        if settings.get("time_limit") is not None:
            raise InputError("libsvm has no time_limit. Give it to the loop, or set max_iter.")
        super().__init__(**settings)

    def known_options(self) -> Collection[str]:
        """Return the settings of SVC that do not change the problem."""
        return ("cache_size", "shrinking", "verbose")

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Solve a σ-reweighted SVM."""
        if not isinstance(subproblem, WeightedSVM):
            raise InputError(
                f"libsvm solves only the SVM step of Wrapper, not {subproblem.title!r}. "
                "Choose 'native' or 'clarabel'."
            )
        model, began = subproblem.model, time.perf_counter()
        if subproblem.needs_cones:
            raise InputError(
                f"libsvm cannot minimise {model.loss!r}. Choose 'native' or 'clarabel'."
            )
        kept, squared = np.flatnonzero(model.weights), type(model.loss) is Squared
        y, caps = model.y[kept], model.caps[kept]
        features = subproblem.kernels.features
        tall = subproblem.is_linear and 0 < _TALL * features.shape[0] < len(kept)
        if tall and not (squared or sparse.issparse(features)):
            # Centring changes only b, and libsvm holds kernel values in single precision.
            kernel, data = "linear", subproblem.factor[kept] - subproblem.factor[kept].mean(axis=0)
        else:
            kernel, data = "precomputed", subproblem.gram
            data = data if len(kept) == len(data) else data[np.ix_(kept, kept)]
        if model.loss.regression:
            y = y - np.average(y, weights=caps)
        if squared:
            # Ridge regression is SVR with ε = 0, a raised diagonal, and bounds that α never meets.
            data[np.diag_indices_from(data)] += 1 / caps
            caps = 2 * np.sqrt(caps * (caps @ y**2)) + caps
        built = time.perf_counter()
        _libsvm.set_verbosity_wrap(int(self.options.get("verbose", 0)))
        support, _, _, coefficients, *_, cut_short, iterations = _libsvm.fit(
            np.ascontiguousarray(data),
            y if model.loss.regression else (y > 0).astype(float),
            svm_type=_REGRESSION if model.loss.regression else _CLASSIFICATION,
            kernel=kernel,
            sample_weight=caps,
            epsilon=max(-model.loss.level, 0.0),
            tol=self.tol * model.risk.unit,
            max_iter=self.max_iter or _MOST_ITERATIONS,
            shrinking=int(self.options.get("shrinking", True)),
            cache_size=self.options.get("cache_size", 200),
        )
        solved = time.perf_counter()
        alpha = np.zeros(len(model.y))
        alpha[kept[support]] = coefficients[0] if model.loss.regression else np.abs(coefficients[0])
        return Outcome.certified(
            subproblem,
            subproblem.machine(alpha),
            solver=self.name,
            tol=self.tol,
            native_status="iteration limit" if cut_short else "solved",
            stopped=SolveStatus.ITERATION_LIMIT if cut_short else SolveStatus.INACCURATE,
            iterations=int(iterations[0]),
            build_seconds=built - began,
            solve_seconds=solved - built,
        )
