"""What the benchmarks share: data, timing, memory and the table they print."""

import multiprocessing
import os
import platform
import resource
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_info

import mil_socp as ms

PACKAGES = ("numpy", "scipy", "scikit-learn", "cvxpy", "clarabel", "scs", "ecos")


def data_dir() -> Path:
    folder = os.environ.get("MIL_SOCP_DATA")
    if not folder:
        raise SystemExit("This benchmark needs real data: set MIL_SOCP_DATA to its folder.")
    return Path(folder)


def load_bags(name: str, *, standardise: bool = False) -> ms.BagData:
    """Read bags/<name>.npz, with its columns standardised over all instances on request."""
    with np.load(data_dir() / "bags" / f"{name}.npz") as file:
        if "X" in file:
            X = file["X"].astype(float)
        else:
            X = sparse.csr_array((file["data"], file["indices"], file["indptr"]), file["shape"])
        if standardise:
            spread = X.std(axis=0)
            X = (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)
        return ms.make_bags(X, file["bag"], file["y"][file["bag"]])


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the median wall time of `work`, and its last answer."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        answer = work()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)), answer


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def peak_megabytes() -> float:
    """Return this process's peak resident memory."""
    status = Path("/proc/self/status")
    if status.exists():
        # Unlike getrusage, this does not inherit the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """Run a module-level function in a fresh interpreter, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, ready for the manual."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def describe_machine() -> str:
    """Name the processor, the BLAS threads and the versions."""
    # Imported here, so that processes whose memory is measured load only what they use.
    from mil_socp.backends.native.hinge.interior_point import COMPILED

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    threads = max((pool["num_threads"] for pool in blas), default=1)
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"{models[0] if models else platform.processor()}, {os.cpu_count()} cores, "
        f"{threads} BLAS thread(s), {'with' if COMPILED else 'without'} the compiled core; "
        f"Python {platform.python_version()}, {versions}"
    )
