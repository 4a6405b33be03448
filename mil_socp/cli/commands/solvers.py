"""``mil-socp solvers``."""

from argparse import Namespace

import mil_socp as ms
from mil_socp.backends.native.hinge.interior_point import COMPILED
from mil_socp.cli.console import Answer, aligned
from mil_socp.loops.loop import loop_names
from mil_socp.support.tables import format_table


def run(args: Namespace) -> Answer:
    """List what --solver and --method take."""
    conic = ms.available_solvers()
    solvers = [{"name": name, "cones": name in conic} for name in ms.available_solvers(cones=False)]
    solvers.sort(key=lambda entry: not entry["cones"])
    uses = {True: "every subproblem", False: "quadratic programs; libsvm only the SVM step"}
    rows = [(entry["name"], uses[bool(entry["cones"])]) for entry in solvers]
    loops = {family: loop_names(family) for family in ("bags", "kernels")}
    lines = {f"--method for {family}": ", ".join(names) for family, names in loops.items()}
    notes = "The default, auto, is native wherever that can solve the subproblem."
    if "ecos" not in conic:
        notes += "\nECOS is not installed: `pip install ecos` adds it."
    if not COMPILED:
        notes += (
            "\nThe native solver has no compiled core, so NumPy does its work, more slowly. "
            "Reinstall where there is a C compiler."
        )
    table = format_table(("--solver", "solves"), rows)
    record = {"solvers": solvers, "methods": loops, "compiled": COMPILED}
    return Answer(record, [table, notes, aligned(lines)])
