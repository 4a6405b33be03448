"""libsvm, through scikit-learn, for the SVM step of the wrapper."""

import threading
import time
import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, SVR

from mil_socp.backends.protocol import Hints, Outcome, Settings, SolveStatus
from mil_socp.builders.kernel_svms import WeightedSVM
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import InputError
from mil_socp.models.parts import Needs

# libsvm has no clock and cannot be interrupted, so it never runs without a limit.
_MOST_ITERATIONS = 10**7
# With this many samples a column, its own linear kernel beats forming the Gram matrix.
_TALL = 20
# A fit changes the process's warning filters for a while, which threads must not do at once.
_FILTERS = threading.Lock()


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
    known_options = ("cache_size", "shrinking", "verbose")
    needs = Needs(loss={"hinge", "epsilon", "squared"}, instead="Choose 'native' or 'clarabel'.")

    def __init__(self, **settings: Any) -> None:
        if settings.get("time_limit") is not None:
            raise InputError("libsvm has no time_limit. Give it to the loop, or set max_iter.")
        super().__init__(**settings)

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Solve a σ-reweighted SVM."""
        if not isinstance(subproblem, WeightedSVM):
            raise InputError(
                f"libsvm solves only the SVM step of Wrapper, not {subproblem.title!r}. "
                "Choose 'native' or 'clarabel'."
            )
        self.needs.check(subproblem.parts, self.name)
        if subproblem.model.risk.free.shape[1] > 1:
            raise InputError(f"libsvm cannot take `covariates`. {self.needs.instead}")
        model, began = subproblem.convex, time.perf_counter()
        kept, squared = np.flatnonzero(model.weights), model.loss.kind == "squared"
        y, caps = model.y[kept], model.caps[kept]
        kernels = model.kernels.take(np.arange(1), kept)
        tall = 0 < _TALL * len(kernels.owners) < len(kept) and not sparse.issparse(kernels.features)
        kernel = "linear" if tall and not squared else "precomputed"
        # Centring changes only b, and libsvm holds kernel values in single precision.
        data = kernels.centred(caps)[0].features.T if kernel == "linear" else kernels.gram(0)
        if model.loss.regression:
            y = y - np.average(y, weights=caps)
        if squared:
            # Ridge regression is SVR with ε = 0, a raised diagonal, and bounds that α never meets.
            data[np.diag_indices_from(data)] += 1 / caps
            caps = 2 * np.sqrt(caps * (caps @ y**2)) + caps
        built = time.perf_counter()
        limits = {"tol": self.tol * model.risk.unit, "max_iter": self.max_iter or _MOST_ITERATIONS}
        kind = partial(SVR, epsilon=-model.loss.level) if model.loss.regression else SVC
        quiet = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
        with _FILTERS, quiet, config_context(assume_finite=True, skip_parameter_validation=True):
            fit = kind(kernel=kernel, **limits, **self.options).fit(data, y, sample_weight=caps)
        solved, alpha = time.perf_counter(), np.zeros(len(model.y))
        alpha[kept[fit.support_]] = fit.dual_coef_[0]
        found = model.completed(np.ones(1), alpha * model.risk.signs, np.zeros(0))
        return Outcome.certified(
            subproblem,
            subproblem.from_convex(found),
            solver=self.name,
            tol=self.tol,
            native_status="iteration limit" if fit.fit_status_ else "solved",
            stopped=SolveStatus.ITERATION_LIMIT if fit.fit_status_ else SolveStatus.INACCURATE,
            iterations=int(np.sum(fit.n_iter_)),
            build_seconds=built - began,
            solve_seconds=solved - built,
        )
