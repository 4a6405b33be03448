"""Run a study's fits side by side, within the memory and on one copy of the bags."""

import os
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed, dump, effective_n_jobs, load, parallel_config
from scipy import sparse
from sklearn import config_context, get_config
from threadpoolctl import threadpool_info, threadpool_limits

from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import MemoryLimitError
from mil_socp.support.atomic import scratch_folder
from mil_socp.support.resources import LIMIT_VARIABLE, available_bytes, return_as

_Answer = TypeVar("_Answer")
# Less work than this is done sooner than processes can be started to share it.
_START_SECONDS, _SMALL_BYTES = 3.0, 2**22
# A worker holds this much in libraries, and three copies of the data to scale and fit a fold.
_WORKER_BYTES = 2e8
# The warnings of each thread that is recording, and the hook on the process that they share.
_CAUGHT: dict[int, list[Warning]] = {}
_LOCK, _HOOK = threading.Lock(), ExitStack()


class _Share(NamedTuple):
    """What each worker may use. Cores that have no worker go to the fits' own jobs, as threads."""

    memory: float
    blas_threads: int
    jobs: int


def run_all(tasks: list[Callable[[Any], _Answer]], X: Any, n_jobs: int | None) -> Iterator[_Answer]:
    """Yield each task's answer on X, in order. Where they run changes none of them."""
    parts = X if isinstance(X, list) else X.values() if isinstance(X, dict) else [X]
    size = sum(getattr(part, "nbytes", 8 * getattr(part, "size", 0)) for part in parts)
    workers, share, began, done = effective_n_jobs(n_jobs), None, time.perf_counter(), 0
    if n_jobs is not None and (cores := workers) > 1:
        room = available_bytes() // (_WORKER_BYTES + 3 * size)
        workers = int(np.clip(room, 1, min(cores, len(tasks))))
        threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
        share = _Share(available_bytes() / workers, max(1, threads // workers), cores // workers)
    while (n_jobs or 0) < 0 and size < _SMALL_BYTES and done < len(tasks):
        if (time.perf_counter() - began) * (len(tasks) - done) > _START_SECONDS * max(done, 1):
            break
        yield tasks[done](X)
        done += 1
    if (share or workers > 1) and done < len(tasks):
        with scratch_folder(tempfile.gettempdir()) as folder, suppress(MemoryLimitError):
            is_shared = share and workers > 1 and size >= _SMALL_BYTES
            sent = _mapped(X, folder / "data") if is_shared else X
            run = partial(delayed(_run), X=sent, config=get_config(), share=share, pid=os.getpid())
            pool = Parallel(n_jobs and workers, return_as=return_as(), mmap_mode="c")
            for answer in pool(map(run, tasks[done:])):
                yield answer
                done += 1
    # What outgrew a worker's share has the whole of the memory here.
    yield from (task(X) for task in tasks[done:])


@contextmanager
def recorded_warnings() -> Iterator[list[Warning]]:
    """Hold back this thread's warnings. `catch_warnings` alone would take other threads' too."""

    def show(message: Any, *where: Any) -> None:
        own = _CAUGHT.get(threading.get_ident())
        shown(message, *where) if own is None else own.append(message)

    with _LOCK:
        if not _CAUGHT:
            _HOOK.enter_context(warnings.catch_warnings(action="always", category=UserWarning))
            shown, warnings.showwarning = warnings.showwarning, show  # type: ignore[assignment]
        caught = _CAUGHT[threading.get_ident()] = []
    try:
        yield caught
    finally:
        with _LOCK:
            del _CAUGHT[threading.get_ident()]
            if not _CAUGHT:
                _HOOK.close()


def _run(
    task: Callable[[Any], _Answer], X: Any, config: Any, share: _Share | None, pid: int
) -> _Answer:
    with ExitStack() as stack, config_context(**config):
        if share:
            stack.enter_context(parallel_config("threading", n_jobs=share.jobs))
        if share and os.getpid() != pid:
            stack.callback(os.environ.update, {LIMIT_VARIABLE: os.environ.get(LIMIT_VARIABLE, "")})
            os.environ[LIMIT_VARIABLE] = str(share.memory / 1e9)
            stack.enter_context(threadpool_limits(share.blas_threads))
        return task(list(X) if isinstance(X, Bags) else X)


def _mapped(X: Any, path: os.PathLike[str]) -> Any:
    """Put a table, or a stack of dense bags, in a file that all workers map."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return load(dump(X, path)[0], mmap_mode="c")
    if not isinstance(X, list) or not all(type(bag) is np.ndarray for bag in X):
        return X
    if len({(bag.shape[1:], bag.dtype) for bag in X}) > 1 or X[0].dtype.hasobject:
        return X
    offsets = offsets_of(list(map(len, X)))
    shape = (int(offsets[-1]), *X[0].shape[1:])
    np.concatenate(X, out=np.lib.format.open_memmap(path, "w+", X[0].dtype, shape))
    return Bags(np.asarray(np.load(path, mmap_mode="c")), offsets)
