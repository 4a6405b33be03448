"""Backends by name, and what "auto" picks."""

import pkgutil
import time
from collections.abc import Callable
from dataclasses import replace

from mil_socp.backends.native.backend import Native
from mil_socp.backends.protocol import Backend, Hints, Outcome
from mil_socp.backends.simplex import Simplex
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import InputError, MissingDependencyError, SolverError
from mil_socp.support.checks import check_choice

# Where there is an answer already, SCS gets only so many iterations to better it.
_WIDE_GAP, _SHORT_TRY = 1e-4, 2000


class Auto:
    """The native backend where it applies, then the simplex method, and otherwise Clarabel.

    Where Clarabel fails or leaves a wide gap, ECOS and then SCS have a try.
    """

    name = "auto"

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Solve with the chosen backend. The report names it, and any that fell short before."""
        for special in Native(), Simplex():
            if special.can_solve(subproblem):
                return special.solve(subproblem, hints)
        outcomes: list[Outcome] = []
        failure: Exception = SolverError("No point meets the constraints.", "clarabel")
        hints, began = hints or Hints(), time.perf_counter()
        for name in ("clarabel", "ecos", "scs"):
            left = hints.time_limit and max(hints.time_limit - time.perf_counter() + began, 0)
            try:
                backend = _by_name(name)
                if outcomes and name == "scs":
                    vars(backend)["max_iter"] = _SHORT_TRY
                outcome = backend.solve(subproblem, replace(hints, time_limit=left))
            except (SolverError, InputError, MissingDependencyError) as error:
                # The other two may be absent or lack a cone, so it is Clarabel's error that counts.
                if name == "clarabel" and not isinstance(failure := error, SolverError):
                    raise
                continue
            outcomes += [outcome] * subproblem.admits(outcome.solution)
            if outcomes and (outcome.report.gap <= _WIDE_GAP or left == 0):
                break
        if not outcomes:
            raise failure
        best = min(outcomes, key=lambda outcome: outcome.report.gap)
        told = best.report.native_status + ", after clarabel" * (best.report.solver != "clarabel")
        return replace(best, report=replace(best.report, native_status=told))


# Backends that need cvxpy or scikit-learn are named by path, and imported only when used.
_BACKENDS: dict[str, Callable[[], Backend] | str] = {
    "auto": Auto,
    "native": Native,
    "clarabel": "mil_socp.backends.general:Clarabel",
    "ecos": "mil_socp.backends.general:ECOS",
    "scs": "mil_socp.backends.general:SCS",
    "libsvm": "mil_socp.backends.libsvm:LibSVM",
}
# HiGHS's active-set method stalls on the SVM step of ordinary data. It runs only when named.
_UNLISTED = ("auto", "highs")


def register_backend(name: str, factory: Callable[[], Backend]) -> None:
    """Make ``solver=name`` mean ``factory()``, in every loop and estimator.

    Parameters
    ----------
    name : str
    factory : callable
        Takes no arguments and gives a `Backend`; usually the class itself.
    """
    _BACKENDS[name.lower()] = factory


def resolve_backend(solver: str | Backend) -> Backend:
    """Return the backend that a name or an object means."""
    backend = _by_name(solver.lower()) if isinstance(solver, str) else solver
    if isinstance(backend, type) or not isinstance(backend, Backend):
        raise InputError(
            f"solver must be a name such as 'clarabel', or an object with a name and a solve "
            f"method such as SCS(), not {solver!r}."
        )
    return backend


def check_backend(solver: str | Backend, build: Callable[[], Subproblem]) -> Backend:
    """Return the backend, unless it has no cones and the problem that `build` gives needs them."""
    backend = resolve_backend(solver)
    if not getattr(backend, "handles_cones", True) and (subproblem := build()).needs_cones:
        raise InputError(
            f"{backend.name} cannot solve second-order cone programs, nor any other kind, and this "
            f"problem is one ({subproblem.title}). Choose `solver='auto'` or 'clarabel'."
        )
    return backend


def available_solvers(*, cones: bool = True) -> list[str]:
    """List the names that `solver=` takes on this machine, besides "auto".

    Parameters
    ----------
    cones : bool
        True lists the solvers of cone programs, which serve every subproblem. False adds those
        that serve only quadratic programs, such as OSQP, or the SVM step of `Wrapper`, as libsvm.
    """
    from mil_socp.backends.general import installed_solvers

    names = []
    for name in dict.fromkeys([*_BACKENDS, *installed_solvers()]):
        try:
            backend = _by_name(name)
        except MissingDependencyError:
            continue
        if name not in _UNLISTED and (not cones or getattr(backend, "handles_cones", True)):
            names.append(name)
    return names


def solve(subproblem: Subproblem, solver: str | Backend = "auto") -> Outcome:
    """Solve one subproblem.

    Parameters
    ----------
    subproblem : Subproblem
    solver : str or Backend

    Returns
    -------
    Outcome
        With `solution` and `report`.
    """
    return check_backend(solver, lambda: subproblem).solve(subproblem)


def _by_name(name: str) -> Backend:
    if name in _BACKENDS:
        factory = _BACKENDS[name]
        return (pkgutil.resolve_name(factory) if isinstance(factory, str) else factory)()
    from mil_socp.backends.general import CvxpySolver
    from mil_socp.conic.cvxpy_internals import solver_names

    if name not in solver_names():
        check_choice("solver", name, ["auto", *available_solvers(cones=False)])
    return CvxpySolver(name)
