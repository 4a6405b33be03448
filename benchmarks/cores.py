"""The whole of ``mil-socp cv`` on the colon cohort, with one core and with two."""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.common import data_dir, print_table, timed

REPEATS = 5


def run(jobs: int, output: Path) -> float:
    data = data_dir() / "cohorts" / "colon_resnet18.npz"
    command = [sys.executable, "-m", "mil_socp", "cv", data, "--jobs", str(jobs), "-o", output]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]


def main() -> None:
    with TemporaryDirectory() as folder:
        tables = [Path(folder) / name for name in ("one.csv", "two.csv")]
        # They take turns, so that a busy spell of the machine falls on both.
        turns = [(run(1, tables[0]), run(2, tables[1])) for _ in range(REPEATS)]
        same = "yes" if tables[0].read_bytes() == tables[1].read_bytes() else "no"
    rows = []
    for name, of in (("median", median), ("fastest", min)):
        one, two = map(of, zip(*turns, strict=True))
        rows.append([name, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"])
    print_table("mil-socp cv", [f"of {REPEATS}", "one core (s)", "two cores (s)", "speed-up"], rows)
    print(f"\nThe same predictions: {same}.")


if __name__ == "__main__":
    main()
