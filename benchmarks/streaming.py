"""The peak memory of a streamed fit of 10,000 bags of 500 instances and 20 features."""

import tempfile
from collections.abc import Iterator

import numpy as np

import mil_socp as ms
from benchmarks.common import describe_machine, in_new_process, peak_megabytes, print_table, timed

N_BAGS, BAG_SIZE, N_FEATURES = 10_000, 500, 20
N_WITNESSES, SHIFT = 10, 2.0
LABELS = np.resize([1, -1], N_BAGS)


def simulated_bags() -> Iterator[np.ndarray]:
    """Yield standard normal bags. A few instances of a positive one are shifted in two columns."""
    rng = np.random.default_rng(0)
    for label in LABELS:
        bag = rng.normal(size=(BAG_SIZE, N_FEATURES))
        bag[:N_WITNESSES, :2] += SHIFT * (label > 0)
        yield bag


def simulated_chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a table of the same law in the worst order: each chunk has five rows of every bag."""
    rng = np.random.default_rng(0)
    owners = np.tile(np.arange(N_BAGS), 5)
    for first in range(0, BAG_SIZE, 5):
        rows = rng.normal(size=(len(owners), N_FEATURES))
        rows[LABELS[owners] > 0, :2] += SHIFT * (first < N_WITNESSES)
        yield rows, owners


def build(source: str, directory: str | None) -> ms.Ellipsoids:
    if source == "bags":
        return ms.Ellipsoids.from_stream(simulated_bags(), directory=directory)
    return ms.stream_bags(simulated_chunks(), directory=directory).ellipsoids


def fit(source: str, store: str, method: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        building, shapes = timed(lambda: build(source, folder if store == "disk" else None))
        fitting, result = timed(lambda: getattr(ms, method)().run(ms.EMIL(shapes, LABELS)))
    figures = [f"{building:.1f}", f"{fitting:.1f}", f"{result.objective:.2f}", result.status]
    return [source, store, method, *figures, f"{peak_megabytes():.0f}"]


def main() -> None:
    print(describe_machine())
    cases = [
        ("bags", "memory", "CCCP"),
        ("bags", "memory", "LBFGS"),
        ("bags", "disk", "CCCP"),
        ("scattered rows", "disk", "LBFGS"),
    ]
    print_table(
        f"A streamed fit of {8 * N_BAGS * BAG_SIZE * N_FEATURES / 1e6:.0f} MB of simulated "
        "instances",
        ["stream", "factors", "method", "build (s)", "fit (s)", "objective", "status", "peak (MB)"],
        (in_new_process(fit, *case) for case in cases),
    )


if __name__ == "__main__":
    main()
