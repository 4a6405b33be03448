"""Keep shards on the workers, and run a function on each where it lies."""

import secrets
import weakref
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from mil_socp.cluster.connection import (
    ClusterError,
    import_distributed,
    require_running,
    require_workers,
)
from mil_socp.cluster.shard import Shard, ShardSummary
from mil_socp.exceptions import FileFormatError, MilSocpError
from mil_socp.support.threads import blas_threads_for

# How often a wait stops to see that the cluster still has workers.
_LOOK_UP_SECONDS = 0.5


class ShardPool:
    """The files in one group for each worker thread, so that a call costs one task a thread.

    A group is the result of a task that reads its files. Dask therefore knows how to make it
    again, on any worker, if the one that holds it is lost.
    """

    def __init__(
        self, client: Any, paths: list[str], kappa: Any, settings: dict[str, Any], timeout: float
    ) -> None:
        self._client, self._address, self._timeout = client, client.scheduler.address, timeout
        self._paths, self._kappa, self._settings = paths, kappa, settings
        self._homes = _threads(client)[: len(paths)]
        self._token = secrets.token_hex(8)
        self._groups: list[Any] = []
        self._checksums: dict[str, int] = {}
        self._closed = False

    def summarise(self) -> list[ShardSummary]:
        """Read the files, and remember them, so that a rebuilt shard can be checked."""
        summaries = self.map(Shard.summary)
        self._checksums = {summary.path: summary.checksum for summary in summaries}
        return summaries

    def __getstate__(self) -> dict[str, Any]:
        """Leave the connection behind: a copy in another process finds the groups by name."""
        return vars(self) | {"_client": None, "_groups": []}

    def map(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return ``method(shard, *arguments)`` for each file, in order."""
        if self._closed:
            raise ClusterError("This ShardedEMIL is closed, so its shards are gone. Make another.")
        distributed, count = import_distributed(), len(self._homes)
        with self._connected() as client, client.as_current():
            # Bound, so that Dask does not search the arguments for names of other tasks.
            call = partial(_call_on_group, method, arguments, self._checksums)
            try:
                while (by_group := self._attempt(client, call)) is None:
                    self._move_lost_groups(client)
            except (CancelledError, distributed.core.CommClosedError) as error:
                raise ClusterError(f"The Dask scheduler at {self._address} was lost.") from error
            except distributed.KilledWorker as error:
                raise ClusterError(
                    "Workers keep dying on a group of shards, most likely for want of memory. "
                    "Add workers, or write smaller shards."
                ) from error
        for answer in by_group:
            if isinstance(answer, MilSocpError):
                raise answer
        return [by_group[index % count][index // count] for index in range(len(self._paths))]

    def close(self) -> None:
        """Let the workers forget the shards."""
        self._closed, self._groups = True, []

    def _read(self, client: Any, group: int) -> Any:
        return client.submit(
            _read_group,
            self._paths[group :: len(self._homes)],
            self._kappa,
            self._settings,
            key=f"shards-{self._token}{group:04}{zlib.crc32(self._homes[group].encode()):08x}",
            workers=[self._homes[group]],
            allow_other_workers=True,
        )

    def _attempt(self, client: Any, call: Callable[..., Any]) -> list[Any] | None:
        """Return each group's answer, or None if a restart has left a group with no home."""
        self._groups = self._groups or [self._read(client, j) for j in range(len(self._homes))]
        try:
            futures = client.map(call, self._groups, pure=False)
            while True:
                with suppress(TimeoutError):
                    import_distributed().wait(futures, timeout=_LOOK_UP_SECONDS)
                    return client.gather(futures)
                require_workers(client, self._timeout)
                if self._lost(_threads(client)):
                    return None
        except CancelledError:
            # Client.restart cancels everything, and so does the loss of the scheduler.
            require_workers(client, self._timeout)
            if not self._lost(_threads(client)):
                raise
            return None

    def _lost(self, workers: list[str]) -> list[int]:
        pairs = enumerate(zip(self._homes, self._groups, strict=True))
        return [
            j for j, (home, group) in pairs if home not in workers and group.status != "finished"
        ]

    def _move_lost_groups(self, client: Any) -> None:
        """Give new homes: Dask never wakes a task that waited for a worker that is gone."""
        workers = _threads(client)
        for group in self._lost(workers) if workers else ():
            self._homes[group] = min(workers, key=self._homes.count)
            self._groups[group] = self._read(client, group)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        distributed = import_distributed()
        if self._client is None and _in_a_task():
            self._client = distributed.get_client(self._address)
        elif self._client is None:
            self._client = distributed.Client(self._address, set_as_default=False)
            # joblib keeps its processes, where an open client would outlive the cluster.
            weakref.finalize(self, self._client.close)
        require_running(self._client, self._timeout)
        # A restart that waits on a worker must give up its thread to the shards' tasks.
        with distributed.worker_client() if _in_a_task() else nullcontext():
            yield self._client


def _threads(client: Any) -> list[str]:
    """Return a worker for each thread, with each worker's first before any second."""
    turns = [(turn, worker) for worker, count in client.nthreads().items() for turn in range(count)]
    return [worker for _, worker in sorted(turns)]


def _in_a_task() -> bool:
    try:
        import_distributed().get_worker()
    except ValueError:
        return False
    return True


# Bad input is returned rather than raised, since Dask would log it as a crash of the task.
def _read_group(
    paths: list[str], kappa: Any, settings: dict[str, Any]
) -> list[Shard] | MilSocpError:
    try:
        with blas_threads_for(0):
            return [Shard.read(path, kappa, settings) for path in paths]
    except MilSocpError as error:
        return error.with_traceback(None)


def _call_on_group(
    method: Callable[..., Any],
    arguments: tuple[Any, ...],
    checksums: dict[str, int],
    group: list[Shard] | MilSocpError,
) -> list[Any] | MilSocpError:
    if isinstance(group, MilSocpError):
        return group
    for shard in group:
        if checksums.get(shard.path, shard.checksum) != shard.checksum:
            return FileFormatError(
                f"{shard.path} has changed since the model was made, so its lost shard cannot be "
                "rebuilt. Make the model again."
            )
    with blas_threads_for(0):
        return [method(shard, *arguments) for shard in group]
