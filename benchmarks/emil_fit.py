"""How much faster is the default fit than Algorithm 1, and does it end as low?

Ours is also run with the paper's step, which parts the solver's gain from the step's. With the
argument ``tall``, the data are simulated bags of many instances instead.
"""

import sys
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from statistics import mean, median
from typing import NamedTuple

import mil_socp as ms
from benchmarks.algorithm1 import algorithm_1, objective_of
from benchmarks.common import geometric_mean, print_table
from benchmarks.emil_sets import STANDARD, TALL, bags_and_labels
from benchmarks.resume import Ledger

HEADER = [
    *("set", "λ", "Algorithm 1 (s)", "ours, its step (ms)", "speed-up", "F over its"),
    *("ours, default (ms)", "speed-up", "F over its"),
]
REPEATS = 3


class Race(NamedTuple):
    """The CPU seconds, and the final objective, of the rival and of our two fits."""

    seconds: list[float]
    objectives: list[float]

    def speed_up(self, fit: int) -> float:
        """Return the rival's time over that of our first or second fit."""
        return self.seconds[0] / self.seconds[fit]


def cpu_seconds(work: Callable[[], object]) -> float:
    return median(timeit.repeat(work, timer=time.process_time, repeat=REPEATS, number=1))


def race(name: str, lam: float) -> Race:
    bags, y = bags_and_labels(name)
    fits = [ms.EMILClassifier(lam=lam, step="paper"), ms.EMILClassifier(lam=lam)]
    # Ours run before and after the rival, so that a busy spell of the machine falls on both sides.
    before = [cpu_seconds(partial(fit.fit, bags, y)) for fit in fits]
    began = time.process_time()
    rival = algorithm_1(bags, y, lam)
    slow = time.process_time() - began
    after = [cpu_seconds(partial(fit.fit, bags, y)) for fit in fits]
    planes = [fit.result_[0].solution for fit in fits]
    ends = [objective_of(bags, y, lam, plane.w, plane.b) for plane in planes]
    return Race([slow, *map(mean, zip(before, after, strict=True))], [rival.objective, *ends])


def cells(entry: Race) -> list[str]:
    row = [f"{entry.seconds[0]:.1f}"]
    for fit in (1, 2):
        row += [f"{1e3 * entry.seconds[fit]:.0f}", f"{entry.speed_up(fit):.0f}"]
        row += [f"{entry.objectives[fit] / entry.objectives[0]:.4f}"]
    return row


def main() -> None:
    # At these λ mutagenesis1 ends with one class, on both sides.
    warnings.filterwarnings("ignore", "The fit gives one class")
    names = TALL if sys.argv[1:] == ["tall"] else (*STANDARD, "mutagenesis1")
    ledger, cases = Ledger("emil_fit"), [(name, lam) for name in names for lam in (5.0, 10.0)]
    races = {case: Race(*ledger.recall(case, race, *case)) for case in cases}
    rows = [[name, f"{lam:g}", *cells(entry)] for (name, lam), entry in races.items()]
    print_table("A fit against Algorithm 1", HEADER, rows)
    same, whole = (geometric_mean(r.speed_up(fit) for r in races.values()) for fit in (1, 2))
    print(f"\nGeometric means: {whole:.0f} by default, and {same:.0f} with the same step.")
    print(f"The default step is therefore worth {whole / same:.1f}.")


if __name__ == "__main__":
    main()
