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
    loops = _loops(args, choice)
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
    methods = args.method or _methods(choice)
    if len(methods) < 2 and not args.method:
        return {name: choice.loop(solver=name) for name in args.solver or ms.available_solvers()}
    loops = {method: choice.loop(method=method) for method in methods}
    if not args.solver:
        return loops
    own = {method: loop for method, loop in loops.items() if not hasattr(loop, "solver")}
    if own == loops:
        raise UsageError(f"--solver is not used by {', '.join(loops)}.")
    pairs = product([method for method in loops if method not in own], args.solver)
    return {f"{m} on {s}": choice.loop(method=m, solver=s) for m, s in pairs} | own


def _methods(choice: Choice) -> list[str]:
    """Return the loops of the model's family that its estimator accepts."""
    accepted = []
    for method in loop_names("bags" if choice.model.unit == "bag" else "kernels"):
        with suppress(UsageError):
            choice.loop(method=method)
            accepted.append(method)
    return accepted if choice.takes("method") else []
