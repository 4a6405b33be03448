"""How work is shared out: BLAS's threads, and joblib's processes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # SciPy's own BLAS must be loaded to be found.
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

# Below this many operations in a call, waking a thread pool costs more than it saves.
_WORTH_THREADS = 2e9
# The limit is process-wide, so only the outermost of nested or overlapping fits sets and lifts it.
_HELD = threading.Lock()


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
