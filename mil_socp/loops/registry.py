"""Loops by name, for the estimators' `method` and the command line."""

import pkgutil
from dataclasses import fields
from typing import Any

from mil_socp.loops.loop import Loop
from mil_socp.support.checks import check_choice

# Built-in loops are named by path, so that only the one in use is imported.
_LOOPS: dict[str, dict[str, type[Loop] | str]] = {
    "bags": {"cccp": "mil_socp.loops.cccp:CCCP", "lbfgs": "mil_socp.loops.lbfgs:LBFGS"},
    "composite": {"cccp": "mil_socp.loops.composite:CompositeCCCP"},
    "kernels": {
        "wrapper": "mil_socp.loops.wrapper:Wrapper",
        "newton": "mil_socp.loops.newton:Newton",
    },
}


def register_loop(name: str, loop: type[Loop], *, family: str = "bags") -> None:
    """Make ``method=name`` mean this loop, in the estimators of one family.

    Parameters
    ----------
    name : str
    loop : type
        A subclass of `Loop`. It gets those of an estimator's settings that it has fields for.
    family : {"bags", "composite", "kernels"}
    """
    _LOOPS[check_choice("family", family, _LOOPS)][name] = loop


def loop_names(family: str) -> list[str]:
    """List the loops of one family."""
    return list(_LOOPS[family])


def auto_method(*, descent_is_faster: bool, solver: object, own_terms: bool) -> str:
    """Return what ``method="auto"`` means for a model of bags.

    It is CCCP, whose steps are certified, unless L-BFGS is the faster and nothing that was named
    needs a convex step.
    """
    needs_steps = own_terms or not (isinstance(solver, str) and solver == "auto")
    return "lbfgs" if descent_is_faster and not needs_steps else "cccp"


def make_loop(method: Any, family: str, /, **settings: Any) -> Loop:
    """Return `method` if it is a loop; otherwise make the one of that name.

    Settings that are None, or that the loop has no field for, are left out.
    """
    if isinstance(method, Loop):
        return method
    entry = _LOOPS[family][check_choice("method", method, _LOOPS[family])]
    kind = pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
    known = {field.name for field in fields(kind)}
    return kind(**{name: v for name, v in settings.items() if name in known and v is not None})
