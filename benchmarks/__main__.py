"""Print every speed table, or those named: ``python -m benchmarks [name ...]``."""

import os
import subprocess
import sys

# One thread must be set before NumPy loads.
os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

SPEED = (
    "emil_fit",
    "emil_predict",
    "emil_step",
    "emil_loops",
    "emil_scale",
    "pooling",
    "slides",
    "cohorts",
    "cores",
    "parts",
    "rivals",
    "composite",
    "mkl_speed",
    "mkl_scale",
    "mkl_regression",
    "many_samples",
    "survival",
    "reading",
    "streaming",
    "cluster",
)


def main() -> None:
    from benchmarks.common import describe_machine

    print(describe_machine(), flush=True)
    failed = [
        name
        for name in sys.argv[1:] or SPEED
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode
    ]
    if failed:
        raise SystemExit(f"These did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
