"""How much of a native step is spent in BLAS and LAPACK?

The compiled core is handed each routine wrapped in a clock. The wrappers' own cost is measured on
calls that do nothing, and the share is of the step's time without them.
"""

import ctypes
import time
from statistics import median
from typing import Any
from unittest import mock

import mil_socp as ms
from benchmarks.common import geometric_mean, print_table
from benchmarks.emil_sets import STANDARD, first_tight_step
from mil_socp.backends.native.hinge import compiled

REPEATS = 21
POINTER = ctypes.c_void_p
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(POINTER, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_of = ctypes.PYFUNCTYPE(ctypes.py_object, POINTER, POINTER, POINTER)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Meter:
    """Adds up the time inside the routines that it wraps."""

    def __init__(self) -> None:
        self.seconds, self.calls = 0.0, 0
        self._wrappers: list[Any] = []
        self.routines = tuple(map(self._wrap, compiled.ROUTINES))
        # dgemv on a matrix of no rows returns at once.
        zero, one, letter = ctypes.c_int(0), ctypes.c_int(1), ctypes.c_char(b"N")
        number = ctypes.c_double(0)
        arguments = (letter, zero, zero, number, number, one, number, one, number, number, one)
        for _ in range(10_000):
            self._wrappers[0](*map(ctypes.addressof, arguments))
        self._idle = self.seconds / self.calls

    def seconds_in(self, step: ms.extend.Subproblem) -> float:
        """Return the time that one solve spends in the routines."""
        self.seconds, self.calls = 0.0, 0
        with mock.patch.object(compiled, "ROUTINES", self.routines):
            ms.backends.solve(step)
        return self.seconds - self.calls * self._idle

    def _wrap(self, capsule: Any) -> Any:
        signature = _name_of(capsule)
        kind = ctypes.CFUNCTYPE(None, *[POINTER] * signature.count(b"*"))
        routine = kind(_address_in(capsule, signature))

        def metered(*arguments: int) -> None:
            began = time.perf_counter()
            routine(*arguments)
            self.seconds += time.perf_counter() - began
            self.calls += 1

        self._wrappers.append(kind(metered))
        return _capsule_of(ctypes.cast(self._wrappers[-1], POINTER), None, None)


def main() -> None:
    if not compiled.COMPILED:
        raise SystemExit("This benchmark needs the compiled core.")
    meter, rows, shares = Meter(), [], []
    for name in (*STANDARD, "musk1, RBF"):
        step = first_tight_step(name)
        turns = [
            (ms.backends.solve(step).report.solve_seconds, meter.seconds_in(step))
            for _ in range(REPEATS)
        ]
        whole, inside = map(median, zip(*turns, strict=True))
        shares.append(inside / whole)
        rows.append([name, f"{1e3 * whole:.1f}", f"{1e3 * inside:.1f}", f"{shares[-1]:.0%}"])
    header = ["set", "step (ms)", "in BLAS and LAPACK (ms)", "share"]
    print_table("The native step and BLAS", header, rows)
    print(f"\nGeometric mean: {geometric_mean(shares):.0%}")


if __name__ == "__main__":
    main()
