"""Any solver that cvxpy knows. ECOS, SCS and Clarabel also report their own statuses."""

import time
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp

from mil_socp.backends.protocol import Hints, Outcome, Settings, SolveStatus
from mil_socp.builders.subproblem import Subproblem
from mil_socp.conic.cvxpy_internals import (
    CVXPY_OPTIONS,
    Compiled,
    cones_needed,
    cones_taken,
    solver_names,
    takes_quadratics,
)
from mil_socp.conic.encoding import Encoding
from mil_socp.exceptions import InputError, MissingDependencyError, SolverError
from mil_socp.support.checks import check_choice


class Vocabulary(NamedTuple):
    """A solver's options for tol, max_iter and time_limit."""

    tol: tuple[str, ...] = ()
    max_iter: str = ""
    time_limit: str = ""


_VOCABULARIES = {
    "clarabel": Vocabulary(("tol_gap_abs", "tol_gap_rel", "tol_feas"), "max_iter", "time_limit"),
    "ecos": Vocabulary(("abstol", "reltol", "feastol"), "max_iters"),
    "scs": Vocabulary(("eps_abs", "eps_rel"), "max_iters", "time_limit_secs"),
    "cvxopt": Vocabulary(("abstol", "reltol", "feastol"), "max_iters"),
    "qoco": Vocabulary(("abstol", "reltol"), "max_iters"),
    "osqp": Vocabulary(("eps_abs", "eps_rel"), "max_iter", "time_limit"),
    "gurobi": Vocabulary(("BarQCPConvTol", "BarConvTol"), "BarIterLimit", "TimeLimit"),
    "highs": Vocabulary(time_limit="time_limit"),
}
# Only solvers that one package is known to supply. The rest get cvxpy's own instructions.
_PACKAGES = {
    **{name: name for name in ("clarabel", "cplex", "cvxopt", "daqp", "ecos", "mosek", "osqp")},
    **{name: name for name in ("piqp", "qoco", "qpalm", "scs", "xpress")},
    "copt": "coptpy",
    "gurobi": "gurobipy",
    "highs": "highspy",
    "proxqp": "proxsuite",
    "scip": "pyscipopt",
}
_OPTIONS_PAGE = "https://www.cvxpy.org/tutorial/solvers/"
_INSTALL_PAGE = "https://www.cvxpy.org/install/"
# cvxpy lists these beside the solvers that they wrap.
_WRAPPERS = {"ecos_bb": "ecos", "diffcp": "scs"}
_FINISHED = SolveStatus.INACCURATE
# A breakdown at the default tolerance gets one more try, at this many times that.
_SECOND_TRY = 100
_WITHOUT_SOLUTION = {
    "infeasible": "no w and b meet all of the `constraints=`. Loosen or drop one",
    "unbounded": "the `penalty=` falls without limit. Bound it below, or add `constraints=`",
    "infeasible_or_unbounded": "check the `constraints=` and the `penalty=`",
}


@cache
def installed_solvers() -> list[str]:
    """List the installed ones that take cones or quadratic objectives."""
    names = [name.lower() for name in cp.installed_solvers()]
    return [n for n in names if (takes_quadratics(n) or cones_taken(n)) and n not in _WRAPPERS]


def _solvers_of(cones: set[str]) -> str:
    return ", ".join(name for name in installed_solvers() if cones <= cones_taken(name))


class CvxpySolver(Settings):
    """A backend that hands the subproblem's cvxpy problem to an installed solver.

    Parameters
    ----------
    name : str
        cvxpy's name for the solver, in any case.
    tol, max_iter, time_limit : optional
        Translated into the solver's own words. One that it has no word for is refused.
        `tol` is 1e-6 by default.
    **options
        Settings in the solver's own words, and `verbose`.
    """

    default_tol = 1e-6
    warm_starts = False
    preset: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, name: str, **settings: Any) -> None:
        self.name = check_choice("solver", str(name).lower(), solver_names())
        self.handles_cones = "second-order" in cones_taken(self.name)
        if self.name in _WRAPPERS:
            raise InputError(f"{self.name} only wraps a solver. Choose {_WRAPPERS[self.name]!r}.")
        if not (self.handles_cones or takes_quadratics(self.name)):
            raise InputError(f"{self.name} solves linear programs only. Choose, say, 'clarabel'.")
        if self.name not in installed_solvers():
            package = _PACKAGES.get(self.name)
            remedy = f"Run `pip install {package}`" if package else f"See {_INSTALL_PAGE}"
            raise MissingDependencyError(
                f"The solver {self.name} is not installed. {remedy}, or choose one of native, "
                f"{_solvers_of({'second-order'})}."
            )
        self.vocabulary = _VOCABULARIES.get(self.name, Vocabulary())
        for setting in ("tol", "max_iter", "time_limit"):
            if settings.get(setting) is not None and not getattr(self.vocabulary, setting):
                raise InputError(
                    f"{self.name} has no {setting} that mil_socp knows of. Give it to the loop, or "
                    "pass an option in the solver's own words."
                )
        super().__init__(**settings)

    def settings(self) -> dict[str, Any]:
        """Return the keyword arguments that make this backend again."""
        settings = super().settings()
        if not self.vocabulary.tol:
            del settings["tol"]
        return {"name": self.name} | settings if type(self) is CvxpySolver else settings

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Compile the subproblem, or update the last round's, and solve it."""
        began = time.perf_counter()
        try:
            return self._solve(subproblem, hints or Hints(), self.tol, began)
        except SolverError:
            if self.tol != self.default_tol or not self.vocabulary.tol:
                raise
        # An interior-point method may pass near the optimum, and then break down on the last
        # digits. The recomputed gap still decides the status.
        return self._solve(subproblem, hints or Hints(), _SECOND_TRY * self.tol, began)

    def _solve(self, subproblem: Subproblem, hints: Hints, tol: float, began: float) -> Outcome:
        encoding = hints.previous.state if hints.previous else None
        reused = isinstance(encoding, Encoding) and encoding.update(subproblem)
        if not isinstance(encoding, Encoding) or not reused:
            encoding = subproblem.encode_for_reuse()
        compiled = self._compile(encoding.problem, tol, self.seconds_allowed(hints))
        compiled.data = encoding.complete(compiled.data)
        built = time.perf_counter()
        try:
            raw = compiled.run(warm=reused and self.options.get("warm_start", self.warm_starts))
        except (cp.SolverError, TypeError, ValueError) as error:
            about_options = any(option in str(error) for option in self.options)
            if not self.options or (isinstance(error, cp.SolverError) and not about_options):
                raise self._failure(str(error)) from error
            raise InputError(
                f"{self.name} refused the options {self.options}: {error}. Every solver takes tol, "
                f"max_iter and time_limit, and {_OPTIONS_PAGE} lists its own."
            ) from error
        solved = time.perf_counter()
        read = self.read_status(raw)
        status, statistics = compiled.unpack(raw)
        limited = SolveStatus.ITERATION_LIMIT if status == cp.USER_LIMIT else SolveStatus.INACCURATE
        native_status, stopped = read or (status, limited)
        # Without the user's terms every subproblem has a solution, so the fault is the solver's.
        finding = status.removesuffix("_inaccurate")
        if finding == "infeasible" and subproblem.is_feasible():
            raise self._failure(native_status)
        if subproblem.has_own_terms and finding in _WITHOUT_SOLUTION and not (read and stopped):
            raise InputError(
                f"The problem is {finding.replace('_', ' ')}: {_WITHOUT_SOLUTION[finding]}.",
                cause=finding,
            )
        if stopped is None or status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE, cp.USER_LIMIT):
            raise self._failure(native_status)
        clocked = float((statistics.setup_time or 0) + (statistics.solve_time or 0))
        inside = min(clocked or solved - built, solved - built)
        return Outcome.certified(
            subproblem,
            encoding.decode(),
            solver=self.name,
            tol=self.tol,
            native_status=native_status,
            stopped=stopped,
            iterations=int(statistics.num_iters or 0),
            build_seconds=solved - began - inside,
            solve_seconds=inside,
            state=encoding,
        )

    def read_status(self, raw: Any) -> tuple[str, SolveStatus | None] | None:
        """Return the solver's own status, and how it stopped (None if it failed).

        By default there is none to read, and cvxpy's translation is used.
        """
        return None

    def _compile(self, problem: cp.Problem, tol: float, seconds: float | None) -> Compiled:
        # Several solvers read zero seconds as no limit.
        words, seconds = self.vocabulary, 1e-6 if seconds == 0 else seconds
        limits = {words.max_iter: self.max_iter, words.time_limit: seconds}
        options = dict.fromkeys(words.tol, tol) | {k: v for k, v in limits.items() if k and v}
        try:
            return Compiled(problem, self.name, options | {**self.preset, **self.options})
        except cp.SolverError as error:
            needed = set() if problem.is_mixed_integer() else cones_needed(problem)
            if not (lacking := needed - cones_taken(self.name)):
                raise InputError(f"{self.name} cannot solve this problem: {error}") from error
            raise InputError(
                f"{self.name} has no {' or '.join(sorted(lacking))} cones, which this problem "
                f"needs. Choose `solver='auto'`, or one of {_solvers_of(needed)}."
            ) from error

    def _failure(self, native_status: str) -> SolverError:
        message = (
            f"{self.name} failed, with native status {native_status!r}. The usual cause is the "
            "data's scale: standardise the columns, or raise `lam`."
        )
        return SolverError(message, self.name, native_status)


class ECOS(CvxpySolver):
    """The ECOS interior-point solver. It has no time limit of its own.

    Parameters
    ----------
    tol : float, default 1e-8
    max_iter : int, optional
    **options
        ECOS's own settings, such as `feastol_inacc`, and `verbose`.
    """

    default_tol = 1e-8
    # Near the optimum, ECOS answers Ctrl-C with "close to optimal", which would swallow it.
    # So that answer is switched off, and `read_status` judges closeness.
    preset = MappingProxyType(
        dict.fromkeys(["abstol_inacc", "reltol_inacc", "feastol_inacc"], 1e-300)
    )

    def __init__(self, **settings: Any) -> None:
        super().__init__("ecos", **settings)

    def read_status(self, raw: Any) -> tuple[str, SolveStatus | None]:
        """Read the exit flag."""
        info = raw["info"]
        if info["exitFlag"] == -4:
            raise KeyboardInterrupt
        close = max(info["pres"], info["dres"]) < 1e-4 and min(info["gap"], info["relgap"]) < 5e-5
        if close and info["exitFlag"] in (-2, -3):
            info["exitFlag"] = 10
        flag = info["exitFlag"]
        stopped = {0: _FINISHED, 10: _FINISHED, -1: SolveStatus.ITERATION_LIMIT}.get(flag)
        return info["infostring"], stopped


class SCS(CvxpySolver):
    """The SCS first-order solver. Each round starts from the last one's solution.

    Parameters
    ----------
    tol : float, default 1e-6
    max_iter : int, optional
    time_limit : float, optional
    **options
        SCS's own settings, such as `acceleration_lookback`, and `verbose`.
    """

    warm_starts = True

    def __init__(self, **settings: Any) -> None:
        super().__init__("scs", **settings)

    def read_status(self, raw: Any) -> tuple[str, SolveStatus | None]:
        """Read SCS's own words, since cvxpy calls any point at a limit "optimal_inaccurate"."""
        code, text = raw["info"]["status_val"], raw["info"]["status"]
        if code == -5:
            raise KeyboardInterrupt
        if "time_limit" in text:
            return text, SolveStatus.TIME_LIMIT
        if "max_iters" in text:
            return text, SolveStatus.ITERATION_LIMIT
        return text, _FINISHED if code in (1, 2) else None


class Clarabel(CvxpySolver):
    """The Clarabel interior-point solver.

    Parameters
    ----------
    tol : float, default 1e-8
    max_iter : int, optional
    time_limit : float, optional
    **options
        Clarabel's own settings, such as `direct_solve_method`, and `verbose`.
    """

    default_tol = 1e-8
    _OWN = {name for name in dir(clarabel.DefaultSettings()) if name[0] != "_"} - {"default"}
    known_options = (*_OWN, *CVXPY_OPTIONS, "use_quad_obj")

    def __init__(self, **settings: Any) -> None:
        super().__init__("clarabel", **settings)

    def read_status(self, raw: Any) -> tuple[str, SolveStatus | None]:
        """Read Clarabel's status."""
        text = str(raw.status)
        limits = {"MaxIterations": SolveStatus.ITERATION_LIMIT, "MaxTime": SolveStatus.TIME_LIMIT}
        return text, _FINISHED if text.endswith("Solved") else limits.get(text)
