"""The whole of ``mil-socp cv`` on the colon cohort, with one core and with two."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

from benchmarks.common import data_dir, print_table, timed

REPEATS = 5


def run(jobs: int, output: Path) -> float:
    data = data_dir() / "cohorts" / "colon_resnet18.npz"
    command = [sys.executable, "-m", "mil_socp", "cv", data, "--jobs", str(jobs), "-o", output]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]


def side_by_side(folder: Path) -> float:
    """Time two one-core runs at once, which shows how much a second core can give here."""
    with ThreadPoolExecutor(2) as pool:
        return mean(pool.map(run, (1, 1), (folder / "left.csv", folder / "right.csv")))


def main() -> None:
    with TemporaryDirectory() as name:
        tables = [(folder := Path(name)) / "one.csv", folder / "two.csv"]
        # They take turns, so that a busy spell of the machine falls on all.
        turns = [
            (run(1, tables[0]), run(2, tables[1]), side_by_side(folder)) for _ in range(REPEATS)
        ]
        same = "yes" if tables[0].read_bytes() == tables[1].read_bytes() else "no"
    rows = []
    for title, of in (("median", median), ("fastest", min)):
        one, two, pair = map(of, zip(*turns, strict=True))
        rows.append(
            [title, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}", f"{2 * one / pair:.2f}"]
        )
    header = ["one core (s)", "two cores (s)", "speed-up", "of two separate runs"]
    print_table("mil-socp cv", [f"of {REPEATS}", *header], rows)
    print(f"\nThe same predictions: {same}.")


if __name__ == "__main__":
    main()
