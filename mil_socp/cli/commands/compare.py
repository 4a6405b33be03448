"""``mil-socp compare``."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from itertools import product

import mil_socp as ms
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, shows_progress
from mil_socp.cli.flags import UsageError
from mil_socp.cli.training import Training
from mil_socp.exceptions import InputError
from mil_socp.loops.comparison import Comparison
from mil_socp.loops.loop import Loop
from mil_socp.loops.registry import loop_names


def run(args: Namespace) -> Answer:
    """Run each loop, on each solver, from the same start."""
    choice = Choice.of(args, own=("method", "solver"))
    # Where none is accepted, the default one gives the reason.
    loops = _loops(args, choice) or {"auto": choice.loop()}
    choice.check_loops(list(loops.values()))
    model, heading = Training.of(args, choice).problem()
    results, refusals, start = {}, {}, None
    for name, loop in loops.items():
        try:
            start = loop.initial(model) if start is None else start
            results[name] = replace(loop, progress=shows_progress(args)).run(model, start)
        except InputError as error:
            # A loop that nobody asked for may simply not suit the model.
            if args.method or args.solver:
                raise
            refusals[name] = error
    if not results:
        raise next(iter(refusals.values()))
    table = Comparison(results)
    notes = "\n".join(f"{name} is left out: {error}" for name, error in refusals.items())
    return heading + Answer({"runs": table.rows, "left_out": refusals}, [table, notes])


def _loops(args: Namespace, choice: Choice) -> dict[str, Loop]:
    family = loop_names("bags" if choice.model.unit == "bag" else "kernels")
    methods = args.method or _accepted(choice, "method", family)
    if len(methods) < 2 and not args.method:
        solvers = args.solver or _accepted(choice, "solver", ms.available_solvers())
        return {name: choice.loop(solver=name) for name in solvers}
    loops = {method: choice.loop(method=method) for method in methods}
    if not args.solver:
        return loops
    own = {method: loop for method, loop in loops.items() if not hasattr(loop, "solver")}
    if own == loops:
        raise UsageError(f"--solver is not used by {', '.join(loops)}.")
    pairs = product([method for method in loops if method not in own], args.solver)
    return {f"{m} on {s}": choice.loop(method=m, solver=s) for m, s in pairs} | own


def _accepted(choice: Choice, setting: str, names: list[str]) -> list[str]:
    """Return those of these loops or solvers that the estimator accepts."""
    accepted = []
    for name in names if choice.takes(setting) else ():
        with suppress(UsageError):
            choice.loop(**{setting: name})
            accepted.append(name)
    return accepted
