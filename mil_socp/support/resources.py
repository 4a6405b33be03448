"""What the machine allows: memory, BLAS's threads and joblib's processes."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from mil_socp.exceptions import InputError, MemoryLimitError

LIMIT_VARIABLE = "MIL_SOCP_MEMORY_GB"
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Asking the system costs more than a small fit's whole iteration.
_ALWAYS_FITS = 2**26
# Below this many operations in a call, waking a thread pool costs more than it saves.
_WORTH_THREADS = 2e9
# The limit is process-wide, so only the outermost of nested or overlapping fits sets and lifts it.
_HELD = threading.Lock()


def available_bytes() -> float:
    """Return the memory that one allocation may take: the user's limit, or what is free."""
    stated = os.environ.get(LIMIT_VARIABLE)
    if stated:
        try:
            return float(stated) * 1e9
        except ValueError:
            raise InputError(f"{LIMIT_VARIABLE} must be a number, not {stated!r}.") from None
    # psutil sees the host's memory, not a container's or a batch job's share of it.
    process = psutil.Process()
    used = process.memory_info()
    # The system takes back the pages of mapped files when it must.
    held = used.rss - getattr(used, "shared", 0)
    room = [psutil.virtual_memory().available, *(limit - held for limit in _group_limits())]
    if hasattr(process, "rlimit"):
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return float(max(min(room), 0))


def _group_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and of those above it, in v1 or v2."""
    try:
        entries = [line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in entries:
        if not controllers or "memory" in controllers.split(","):
            root = _GROUPS / "memory" if controllers else _GROUPS
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):
                    yield int((root / group / name).read_text())


def fits_in_memory(size: float) -> bool:
    """Tell whether `size` bytes can be allocated."""
    if size < _ALWAYS_FITS and LIMIT_VARIABLE not in os.environ:
        return True
    return size <= available_bytes()


def require_memory(size: float, what: str, way_out: str) -> None:
    """Raise `MemoryLimitError`, with the estimate and `way_out`, unless `size` bytes fit."""
    if not fits_in_memory(size):
        raise MemoryLimitError(
            f"{what} would need about {format_bytes(size)} of memory, and "
            f"{format_bytes(available_bytes())} is available. {way_out}"
        )


def format_bytes(size: float) -> str:
    """Write a size in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads_for(operations: float) -> Iterator[None]:
    """Use one BLAS thread if the largest call inside takes few `operations`.

    The count is only ever lowered, so the share that joblib gives each worker holds.
    """
    if operations >= _WORTH_THREADS or not _HELD.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _HELD.release()


def return_as() -> str:
    """Return joblib's `return_as`: a generator, where the active backend can give one."""
    return "generator" if get_active_backend()[0].supports_return_generator else "list"
