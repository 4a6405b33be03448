"""Any solver that cvxpy knows."""

import time
import warnings
from collections.abc import Collection, Mapping
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple

import cvxpy as cp
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

from mil_socp.backends.protocol import Hints, Outcome, SolveStatus
from mil_socp.backends.settings import Settings
from mil_socp.builders.subproblem import Subproblem
from mil_socp.conic.encoding import Encoding
from mil_socp.exceptions import InputError, MissingDependencyError, SolverError
from mil_socp.support.checks import check_choice


class Vocabulary(NamedTuple):
    """A solver's options for tol, max_iter and time_limit, and the statistics that time it."""

    tol: tuple[str, ...] = ()
    max_iter: str = ""
    time_limit: str = ""
    clock: tuple[str, ...] = ()

    def translate(self, tol: float, max_iter: int | None, seconds: float | None) -> dict[str, Any]:
        """Return the settings that this solver has a word for."""
        # Several solvers read zero seconds as no limit.
        limits = {self.max_iter: max_iter, self.time_limit: 1e-6 if seconds == 0 else seconds}
        return dict.fromkeys(self.tol, tol) | {k: v for k, v in limits.items() if k and v}


_CLOCK = ("setup_time", "solve_time")
_VOCABULARIES = {
    "clarabel": Vocabulary(
        ("tol_gap_abs", "tol_gap_rel", "tol_feas"), "max_iter", "time_limit", ("solve_time",)
    ),
    "ecos": Vocabulary(("abstol", "reltol", "feastol"), "max_iters", clock=_CLOCK),
    "scs": Vocabulary(("eps_abs", "eps_rel"), "max_iters", "time_limit_secs", _CLOCK),
    "cvxopt": Vocabulary(("abstol", "reltol", "feastol"), "max_iters"),
    "qoco": Vocabulary(("abstol", "reltol"), "max_iters"),
    "osqp": Vocabulary(("eps_abs", "eps_rel"), "max_iter", "time_limit"),
    "gurobi": Vocabulary(("BarQCPConvTol", "BarConvTol"), "BarIterLimit", "TimeLimit"),
    "highs": Vocabulary(time_limit="time_limit"),
}
_PACKAGES = {
    "copt": "coptpy",
    "gurobi": "gurobipy",
    "highs": "highspy",
    "proxqp": "proxsuite",
    "scip": "pyscipopt",
}


def known_solvers() -> list[str]:
    """List cvxpy's solvers of cone and quadratic programs, installed or not."""
    return [name.lower() for name in SOLVER_MAP_CONIC | SOLVER_MAP_QP]


@cache
def installed_solvers() -> list[str]:
    """List the installed ones that take cones or quadratic objectives."""
    installed = [
        name for name in cp.installed_solvers() if name in SOLVER_MAP_QP or _has_cones(name)
    ]
    # The first is ECOS again, for integer variables; the second is SCS again, for derivatives.
    return [name.lower() for name in installed if name not in ("ECOS_BB", "DIFFCP")]


def _has_cones(name: str) -> bool:
    return name in SOLVER_MAP_CONIC and cp.SOC in SOLVER_MAP_CONIC[name].SUPPORTED_CONSTRAINTS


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
        self.name = check_choice("solver", str(name).lower(), known_solvers())
        self.handles_cones = _has_cones(self.name.upper())
        if not (self.handles_cones or self.name.upper() in SOLVER_MAP_QP):
            raise InputError(f"{self.name} solves linear programs only. Choose, say, 'clarabel'.")
        if self.name not in installed_solvers():
            package = _PACKAGES.get(self.name, self.name)
            others = [other for other in installed_solvers() if _has_cones(other.upper())]
            raise MissingDependencyError(
                f"The solver {self.name} is not installed. Run `pip install {package}`, or choose "
                f"one of native, {', '.join(others)}."
            )
        for setting in ("tol", "max_iter", "time_limit"):
            if settings.get(setting) is not None and not getattr(self.vocabulary, setting):
                raise InputError(
                    f"{self.name} has no {setting} that mil_socp knows of. Give it to the loop, or "
                    "pass an option in the solver's own words."
                )
        super().__init__(**settings)

    @property
    def vocabulary(self) -> Vocabulary:
        """The solver's words for the common settings."""
        return _VOCABULARIES.get(self.name, Vocabulary())

    def known_options(self) -> Collection[str] | None:
        """Return the solver's own option names, where they can be listed."""
        return None

    def settings(self) -> dict[str, Any]:
        """Return the keyword arguments that make this backend again."""
        settings = super().settings()
        if not self.vocabulary.tol:
            del settings["tol"]
        return {"name": self.name} | settings if type(self) is CvxpySolver else settings

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Compile the subproblem, or update the last round's, and solve it."""
        hints = hints or Hints()
        if subproblem.needs_cones and not self.handles_cones:
            raise InputError(f"{self.name} cannot solve second-order cone programs.")
        began = time.perf_counter()
        encoding = hints.previous.state if hints.previous else None
        reused = isinstance(encoding, Encoding) and encoding.update(subproblem)
        if not isinstance(encoding, Encoding) or not reused:
            encoding = subproblem.encode_for_reuse()
        problem = encoding.problem
        options = self.vocabulary.translate(self.tol, self.max_iter, self.seconds_allowed(hints))
        options |= {**self.preset, **self.options}
        verbose = options.pop("verbose", False)
        data, chain, inverse = problem.get_problem_data(
            self.name.upper(), solver_opts=dict(options)
        )
        data = encoding.complete(data)
        built = time.perf_counter()
        try:
            raw = chain.solve_via_data(problem, data, reused and self.warm_starts, verbose, options)
        except cp.SolverError as error:
            raise self._failure(str(error)) from error
        solved = time.perf_counter()
        native_status, stopped = self._unpack(problem, raw, chain, inverse)
        statistics = problem.solver_stats
        inside = min(self.seconds_inside(statistics) or solved - built, solved - built)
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

    def seconds_inside(self, statistics: Any) -> float:
        """Return the time by the solver's own clock, or zero where its meaning is not known."""
        return float(sum(getattr(statistics, part) for part in self.vocabulary.clock))

    def read_status(self, raw: Any) -> tuple[str, SolveStatus | None] | None:
        """Return the solver's own status, and how it stopped (None if it failed).

        By default there is none to read, and cvxpy's translation is used.
        """
        return None

    def _unpack(self, problem: Any, raw: Any, chain: Any, inverse: Any) -> tuple[str, SolveStatus]:
        read = self.read_status(raw)
        if read and read[1] is None:
            raise self._failure(read[0])
        with warnings.catch_warnings():
            # The report says so, with a recomputed gap.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            try:
                problem.unpack_results(raw, chain, inverse)
            except cp.SolverError as error:
                raise self._failure(read[0] if read else str(error)) from error
        native_status = read[0] if read else str(problem.status)
        if problem.status not in cp.settings.SOLUTION_PRESENT:
            raise self._failure(native_status)
        limited = problem.status == cp.USER_LIMIT
        stopped = SolveStatus.ITERATION_LIMIT if limited else SolveStatus.INACCURATE
        return native_status, (read and read[1]) or stopped

    def _failure(self, native_status: str) -> SolverError:
        message = f"{self.name} failed, with native status {native_status!r}."
        return SolverError(message, self.name, native_status)
