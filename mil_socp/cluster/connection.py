"""Reach a Dask cluster, or start one on this machine."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

from joblib import parallel_config

from mil_socp.exceptions import InputError, MilSocpError
from mil_socp.support.checks import check_count, check_number, import_extra

if TYPE_CHECKING:
    from distributed import Client
    from distributed.deploy import Cluster

ClusterLike: TypeAlias = "Client | Cluster | str | None"
_LOOPBACK, _SPAWN = "127.0.0.1", "distributed.nanny.pre-spawn-environ"


class ClusterError(MilSocpError, ConnectionError):
    """A Dask cluster cannot be reached, has no workers, or was lost."""


@contextmanager
def connect(
    cluster: ClusterLike = None, *, n_workers: int | None = None, timeout: float = 5.0
) -> Iterator[Client]:
    """Give a `distributed.Client` for a ``with`` block, and then close whatever was opened for it.

    Parameters
    ----------
    cluster : Client, Dask cluster or str, optional
        A string is a scheduler's address, such as ``"tcp://10.0.0.5:8786"``. The default is the
        current Client if there is one, and otherwise a new `LocalCluster`, which listens on
        127.0.0.1 only and has no dashboard.
    n_workers : int, optional
        Start a `LocalCluster` of this many processes, with one thread each. By default a new one
        has one for each core.
    timeout : float
        The seconds to wait for the scheduler, and again for its first worker.

    Raises
    ------
    ClusterError
        If no scheduler answers, or it has no workers.
    """
    with ExitStack() as stack:
        client = open_client(stack, cluster, n_workers, timeout)
        with client.as_current():
            yield client


@contextmanager
def parallel(
    cluster: ClusterLike = None, *, n_workers: int | None = None, timeout: float = 5.0
) -> Iterator[Client]:
    """Run the searches and restarts of a ``with`` block on a cluster, by joblib's Dask backend.

    This covers ``restarts=``, `EMILClassifierCV`, `evaluate`, and scikit-learn's searches and
    cross-validation. They use every worker thread, whatever their `n_jobs`.

    Parameters
    ----------
    cluster, n_workers, timeout
        As for `connect`, which also gives the Client.
    """
    with (
        connect(cluster, n_workers=n_workers, timeout=timeout) as client,
        parallel_config(backend="dask", client=client, n_jobs=-1),
    ):
        yield client


def open_client(
    stack: ExitStack, cluster: ClusterLike, n_workers: int | None, timeout: float
) -> Client:
    """Return the Client that `connect` describes, and put what must be closed on `stack`."""
    distributed = import_extra("distributed", extra="dask", purpose="Running on a cluster")
    check_number("timeout", timeout)
    if n_workers is not None:
        check_count("n_workers", n_workers)
        if cluster is not None:
            raise InputError("n_workers starts a local cluster, so it cannot go with another.")
    elif cluster is None:
        with suppress(ValueError):
            cluster = distributed.Client.current()
    client = _local_cluster(stack, n_workers) if cluster is None else cluster
    if not isinstance(client, distributed.Client):
        try:
            if isinstance(client, str):
                # A thread of its own has no running event loop, even in a notebook.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, asyncio.wait_for(_ping(client), timeout)).result()
            client = distributed.Client(client, timeout=max(timeout, 5), set_as_default=False)
        except (OSError, MemoryError) as error:
            # Dask reads another service's first bytes as the length of a message.
            raise ClusterError(
                f"No Dask scheduler answered at {cluster} within {timeout:g} s. Check the "
                "address, and that `dask scheduler` is running there."
            ) from error
        except (TypeError, ValueError) as error:
            kinds = "a Client, a Dask cluster or a scheduler's address with its port"
            raise InputError(f"cluster must be {kinds}, not {cluster!r}: {error}") from None
        stack.callback(client.close)
    require_workers(client, timeout)
    return client


def require_workers(client: Client, timeout: float) -> None:
    """Wait up to `timeout` seconds for the client to have a worker."""
    if client.status != "running":
        raise ClusterError("The Dask client is not connected: it is closed, or lost its scheduler.")
    try:
        client.wait_for_workers(1, timeout=timeout)
    except TimeoutError:
        raise ClusterError(
            f"The Dask scheduler has had no workers for {timeout:g} s. Start one with "
            "`dask worker ADDRESS`, or raise `timeout=`."
        ) from None


async def _ping(address: str) -> None:
    """A Client would wait for ever on a port that is open but silent."""
    from distributed import Security, connect

    await (await connect(address, **Security().get_connection_args("client"))).close()


def _local_cluster(stack: ExitStack, n_workers: int | None) -> Cluster:
    import dask
    from distributed import LocalCluster

    # Dask hands these variables to its workers by setting them in this process.
    for name in [*dask.config.get(_SPAWN), "PYTHONHASHSEED", "__DASK_PARENT_PID"]:
        stack.callback(os.environ.update, {name: os.environ[name]} if name in os.environ else {})
        stack.callback(os.environ.pop, name, None)
    # By default glibc is made to return every freed array, so that a solver pays for fresh pages.
    stack.enter_context(dask.config.set({f"{_SPAWN}.MALLOC_TRIM_THRESHOLD_": None}))
    # With no dashboard the scheduler still serves HTTP, by default on the fixed port 8787.
    private = {"host": _LOOPBACK, "scheduler_kwargs": {"dashboard_address": f"{_LOOPBACK}:0"}}
    # A worker would also log each error that it raises here, such as a bad file's, as a crash.
    workers = {"n_workers": n_workers, "threads_per_worker": 1, "silence_logs": logging.CRITICAL}
    return stack.enter_context(LocalCluster(dashboard_address=None, **workers, **private))
