"""The one vocabulary for tolerance and limits that the built-in backends share."""

from collections.abc import Collection
from typing import Any

from mil_socp.backends.protocol import Hints
from mil_socp.support.checks import check_choice, check_count, check_number


class Settings:
    """A backend's tolerance, limits and further options.

    Parameters
    ----------
    tol : float, optional
        The relative accuracy asked for. Each backend has its own default.
    max_iter : int, optional
        The most iterations in one solve.
    time_limit : float, optional
        The most seconds in one solve.
    **options
        Settings in the solver's own words, passed on as they are.
    """

    name: str
    default_tol = 1e-8
    handles_cones = True

    def __init__(
        self,
        *,
        tol: float | None = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        **options: Any,
    ) -> None:
        self.tol = self.default_tol if tol is None else check_number("tol", tol)
        self.max_iter = None if max_iter is None else check_count("max_iter", max_iter)
        self.time_limit = None if time_limit is None else check_number("time_limit", time_limit)
        self.options = options
        known = self.known_options() if options else None
        for option in options:
            if known is not None and option not in known and not self._accepts(option):
                choices = dict.fromkeys(["tol", "max_iter", "time_limit", *sorted(known)])
                check_choice(f"An option of {self.name}", option, choices)

    def known_options(self) -> Collection[str] | None:
        """Return the solver's own option names, or None if only the solver can tell."""
        return ()

    def _accepts(self, option: str) -> bool:
        """Tell whether the solver takes an option that `known_options` does not list."""
        return False

    def settings(self) -> dict[str, Any]:
        """Return the keyword arguments that make this backend again."""
        limits = {"tol": self.tol, "max_iter": self.max_iter, "time_limit": self.time_limit}
        return {name: value for name, value in limits.items() if value is not None} | self.options

    def seconds_allowed(self, hints: Hints) -> float | None:
        """Return the shorter of this backend's time limit and the loop's."""
        limits = [limit for limit in (self.time_limit, hints.time_limit) if limit is not None]
        return min(limits, default=None)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({arguments})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))
