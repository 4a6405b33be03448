"""ECOS, SCS and Clarabel, with their own options and statuses."""

from collections.abc import Collection
from types import MappingProxyType
from typing import Any

from mil_socp.backends.general import CvxpySolver
from mil_socp.backends.protocol import SolveStatus

_FINISHED = SolveStatus.INACCURATE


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

    def known_options(self) -> Collection[str]:
        """Return ECOS's option names."""
        tolerances = ["abstol", "reltol", "feastol"]
        return [*tolerances, *(f"{t}_inacc" for t in tolerances), "max_iters", "nitref", "verbose"]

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

    def known_options(self) -> Collection[str]:
        """Return SCS's option names."""
        return [
            "acceleration_interval",
            "acceleration_lookback",
            "acceleration_regularization",
            "acceleration_relaxation",
            "acceleration_type_1",
            "adaptive_scale",
            "alpha",
            "eps",
            "eps_abs",
            "eps_infeas",
            "eps_rel",
            "linear_solver",
            "log_csv_filename",
            "max_iters",
            "normalize",
            "rho_x",
            "scale",
            "time_limit_secs",
            "use_indirect",
            "use_quad_obj",
            "verbose",
            "write_data_filename",
        ]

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

    def __init__(self, **settings: Any) -> None:
        super().__init__("clarabel", **settings)

    def known_options(self) -> Collection[str]:
        """Return Clarabel's option names."""
        import clarabel

        names = dir(clarabel.DefaultSettings())
        return [name for name in names if not name.startswith("_") and name != "default"]

    def read_status(self, raw: Any) -> tuple[str, SolveStatus | None]:
        """Read Clarabel's status."""
        stopped = {
            "Solved": _FINISHED,
            "AlmostSolved": _FINISHED,
            "MaxIterations": SolveStatus.ITERATION_LIMIT,
            "MaxTime": SolveStatus.TIME_LIMIT,
        }
        return str(raw.status), stopped.get(str(raw.status))
