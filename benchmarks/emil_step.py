"""How fast is one native step beside the general solvers, at equal accuracy?

Each solver gets the loosest tolerance at which its value, recomputed from the data, is within 1e-6
of the optimum, and starts cold. The time is the solver's own, its set-up included; cvxpy's
compilation is not counted. Each is the median of five runs.
"""

import math
from statistics import median

import mil_socp as ms
from benchmarks.common import geometric_mean, print_table
from benchmarks.emil_sets import STANDARD, first_tight_step

SETS = (*STANDARD, "mutagenesis1", "musk1, RBF", "tst1")
RIVALS = (ms.backends.SCS, ms.backends.Clarabel, ms.backends.ECOS)
ACCURACY = 1e-6
REPEATS = 5


def seconds_to_accuracy(
    kind: type, step: ms.extend.Subproblem, optimum: float, hopeless: float = math.inf
) -> tuple[float, bool]:
    """Return the time, and whether the accuracy was reached before it passed `hopeless`."""
    for power in range(3, 11):
        backend = kind(tol=10.0**-power)
        report = backend.solve(step).report
        if report.value - optimum <= ACCURACY * optimum:
            repeats = [backend.solve(step).report for _ in range(REPEATS - 1)]
            return median(entry.solve_seconds for entry in (report, *repeats)), True
        if report.solve_seconds > hopeless:
            break
    return report.solve_seconds, False


def main() -> None:
    rows, ratios = [], []
    for name in SETS:
        step = first_tight_step(name)
        optimum = ms.backends.Native(tol=1e-9).solve(step).report.bound
        best, cells = math.inf, []
        for kind in RIVALS:
            seconds, reached = seconds_to_accuracy(kind, step, optimum, hopeless=10 * best)
            best = min(best, seconds) if reached else best
            cells.append(f"{'' if reached else '> '}{1e3 * seconds:.0f}")
        native, reached = seconds_to_accuracy(ms.backends.Native, step, optimum)
        if not reached:
            raise SystemExit(f"The native backend missed the accuracy on {name}.")
        ratios.append(best / native)
        rows.append([name, *cells, f"{1e3 * native:.1f}", f"{ratios[-1]:.1f}"])
    header = ["set", "SCS", "Clarabel", "ECOS", "native", "best rival / native"]
    print_table("One tight step, in milliseconds", header, rows)
    print(f"\nGeometric mean: {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
