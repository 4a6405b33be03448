"""``mil-socp compare``."""

from argparse import Namespace
from contextlib import suppress
from functools import partial
from itertools import product

import mil_socp as ms
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, shows_progress
from mil_socp.cli.flags import UsageError, given, refuse
from mil_socp.cli.training import Training
from mil_socp.exceptions import InputError
from mil_socp.loops.comparison import Comparison, paired
from mil_socp.loops.loop import Loop, loop_names


def run(args: Namespace) -> Answer:
    """Run each loop, on each solver, from the same start."""
    choice = Choice.of(args, own=("method", "solver"))
    loops = paired(_loops(args, choice))
    if not any(hasattr(loop, "step") for loop in loops.values()):
        refuse(given(args, ["step"]), "is not used by any of these loops")
    model, heading = Training.of(args, choice).problem()
    results, refusals, start = {}, dict[str, InputError](), None
    for name, loop in loops.items():
        try:
            start = loop.initial(model) if start is None else start
            results[name] = loop.run(model, start)
        except InputError as error:
            # A loop or a solver that nobody asked for may simply not suit the model.
            is_asked_for = args.method or (args.solver and not isinstance(loop, ms.LBFGS))
            if is_asked_for or len(refusals) + 1 == len(loops):
                raise
            refusals[name] = error
    table = Comparison(results)
    notes = "\n".join(f"{name} is left out: {error}" for name, error in refusals.items())
    return heading + Answer({"runs": table.rows, "left_out": refusals}, [table, notes])


def _loops(args: Namespace, choice: Choice) -> dict[str, Loop]:
    make = partial(choice.loop, verbose=shows_progress(args))

    def each(setting: str, known: list[str]) -> dict[str, Loop]:
        """Return a loop for each name that was given, or else for each that the estimator takes."""
        if names := getattr(args, setting):
            return {name: make(**{setting: name}) for name in names}
        accepted = {}
        for name in known:
            with suppress(UsageError):
                accepted[name] = make(**{setting: name})
        return accepted

    if not choice.takes("method"):
        return each("solver", ms.available_solvers())
    loops = each("method", loop_names("bags" if choice.model.unit == "bag" else "kernels"))
    if not args.solver:
        return loops
    # L-BFGS has no steps for a solver to take.
    own = {method: loop for method, loop in loops.items() if isinstance(loop, ms.LBFGS)}
    if own == loops:
        raise UsageError(f"--solver is not used by {', '.join(loops)}.")
    pairs = product([method for method in loops if method not in own], args.solver)
    return {f"{m} on {s}": make(method=m, solver=s) for m, s in pairs} | own
