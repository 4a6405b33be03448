"""The time that `read_bags` takes on a long table and on a folder, beside only loading them."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from benchmarks.common import describe_machine, print_table
from mil_socp.io.bag_files import read_bags

ROWS, COLUMNS, BAG_SIZE, REPEATS = 40_000, 100, 60, 5
SLIDES, TILES, WIDTH = 30, 4_000, 512
# Each table's number format, separator and decimal mark.
TABLES = {
    "17 digits": ("%.17g", ",", "."),
    "4 decimals": ("%.4f", ",", "."),
    "4 decimals, semicolons and decimal commas": ("%.4f", ";", ","),
}


def write_simulated(path: Path, number: str, separator: str, decimal: str) -> None:
    rng = np.random.default_rng(0)
    template = separator.join(["%05d", "%d", *[number] * COLUMNS]) + "\n"
    with path.open("w") as file:
        file.write(separator.join(["bag", "label", *(f"x{j}" for j in range(COLUMNS))]) + "\n")
        for bag in rng.permutation(ROWS) // BAG_SIZE:
            row = template % (bag, bag % 2, *rng.standard_normal(COLUMNS).tolist())
            file.write(row.replace(".", decimal))


def write_slides(folder: Path, suffix: str) -> Callable[[], object]:
    """Write simulated slides, and return what only loads their features."""
    bag = np.random.default_rng(0).standard_normal((TILES, WIDTH), np.float32)
    paths = [folder / f"{number}{suffix}" for number in range(SLIDES)]
    for path in paths:
        if suffix == ".npy":
            np.save(path, bag)
        else:
            with h5py.File(path, "w") as file:
                file.update(features=bag, coords=np.indices((TILES, 2))[0])

    def load_hdf5(path: Path) -> object:
        with h5py.File(path) as file:
            return file["features"][()]

    return lambda: list(map(np.load if suffix == ".npy" else load_hdf5, paths))


def processor_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def measure(path: Path, rival: Callable[[], object]) -> list[str]:
    # Taking turns spreads any change in the machine's load over both.
    pairs = [[*map(processor_seconds, (rival, partial(read_bags, path)))] for _ in range(REPEATS)]
    theirs, ours = map(statistics.median, zip(*pairs, strict=True))
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6
    return [f"{size:.0f}", f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.2f}"]


def main() -> None:
    print(f"{describe_machine()}, pandas {pd.__version__}")
    tables, folders = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bags.csv"
        for name, (number, separator, decimal) in TABLES.items():
            write_simulated(path, number, separator, decimal)
            rival = partial(pd.read_csv, path, sep=separator, decimal=decimal)
            tables.append([name, *measure(path, rival)])
    header = ["table", "MB", "pandas.read_csv (s)", "read_bags (s)", "ratio"]
    print_table(f"Reading {ROWS:,} rows of {COLUMNS} features", header, tables)
    for suffix in (".npy", ".h5"):
        with tempfile.TemporaryDirectory() as folder:
            folders.append([suffix, *measure(Path(folder), write_slides(Path(folder), suffix))])
    header = ["files", "MB", "loading alone (s)", "read_bags (s)", "ratio"]
    print_table(f"Reading {SLIDES} slides of {TILES:,} × {WIDTH}", header, folders)


if __name__ == "__main__":
    main()
