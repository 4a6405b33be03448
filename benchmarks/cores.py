"""The whole of ``mil-socp cv`` on the colon cohort, with one core and with two."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import data_dir, print_table, timed


def run(jobs: int, output: Path) -> float:
    data = data_dir() / "cohorts" / "colon_resnet18.npz"
    command = [sys.executable, "-m", "mil_socp", "cv", data, "--jobs", str(jobs), "-o", output]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]


def main() -> None:
    with TemporaryDirectory() as folder:
        tables = [Path(folder) / name for name in ("one.csv", "two.csv")]
        one, two = run(1, tables[0]), run(2, tables[1])
        same = "yes" if tables[0].read_bytes() == tables[1].read_bytes() else "no"
    header = ["same predictions", "one core (s)", "two cores (s)", "speed-up"]
    print_table("mil-socp cv", header, [[same, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]])


if __name__ == "__main__":
    main()
