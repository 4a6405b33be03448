"""Reach a Dask cluster, or start one on this machine."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from mil_socp.exceptions import InputError, MilSocpError
from mil_socp.support.checks import check_count, check_number
from mil_socp.support.extras import import_extra

TIMEOUT = 5.0
_LOOPBACK = "127.0.0.1"


class ClusterError(MilSocpError, ConnectionError):
    """A Dask cluster cannot be reached, has no workers, or was lost."""


def import_distributed() -> Any:
    """Import Dask's `distributed`, or say how to install it."""
    return import_extra("distributed", extra="dask", purpose="Running on a cluster")


@contextmanager
def connect(
    cluster: Any = None, *, n_workers: int | None = None, timeout: float = TIMEOUT
) -> Iterator[Any]:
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
    cluster: Any = None, *, n_workers: int | None = None, timeout: float = TIMEOUT
) -> Iterator[Any]:
    """Run the searches and restarts of a ``with`` block on a cluster, through joblib.

    This covers ``restarts=``, `EMILClassifierCV`, and scikit-learn's searches and
    cross-validation. They use every worker thread, whatever their `n_jobs`. Meanwhile each worker
    keeps BLAS on one thread.

    Parameters
    ----------
    cluster, n_workers, timeout
        As for `connect`, which also gives the Client.
    """
    from joblib import parallel_config

    with connect(cluster, n_workers=n_workers, timeout=timeout) as client:
        from mil_socp.cluster.blas_plugin import OneBlasThread

        name = f"mil_socp-blas-{secrets.token_hex(4)}"
        client.register_plugin(OneBlasThread(), name=name)
        try:
            with parallel_config(backend="dask", client=client, n_jobs=-1):
                yield client
        finally:
            if client.status == "running":
                client.unregister_worker_plugin(name)


def open_client(stack: ExitStack, cluster: Any, n_workers: int | None, timeout: float) -> Any:
    """Return the Client that `connect` describes, and put what must be closed on `stack`."""
    distributed = import_distributed()
    check_number("timeout", timeout)
    if n_workers is not None:
        check_count("n_workers", n_workers)
        if cluster is not None:
            raise InputError("n_workers starts a local cluster, so it cannot go with another.")
    elif cluster is None:
        with suppress(ValueError):
            cluster = distributed.Client.current()
    if cluster is None:
        cluster = stack.enter_context(_local_cluster(n_workers))
    client = cluster
    if not isinstance(cluster, distributed.Client):
        client = _new_client(cluster, timeout)
        stack.callback(client.close)
    require_workers(client, timeout)
    return client


def require_workers(client: Any, timeout: float) -> None:
    """Wait up to `timeout` seconds for the client to have a worker."""
    require_running(client, timeout)
    try:
        client.wait_for_workers(1, timeout=timeout)
    except TimeoutError:
        raise ClusterError(
            f"The Dask scheduler at {client.scheduler.address} has had no workers for "
            f"{timeout:g} s. Start one with `dask worker ADDRESS`, or raise `timeout=`."
        ) from None


def require_running(client: Any, timeout: float) -> None:
    """Refuse a client that is closed, or has lost its scheduler."""
    deadline = time.monotonic() + timeout
    # A worker's threads share one client, which another of them may still be connecting.
    while client.status in ("newly-created", "connecting") and time.monotonic() < deadline:
        time.sleep(0.01)
    if client.status != "running":
        raise ClusterError("The Dask client is not connected: it is closed, or lost its scheduler.")


def _local_cluster(n_workers: int | None) -> Any:
    import dask

    # Dask's default makes glibc return every freed array to the system, and a solver then pays
    # for fresh pages in each iteration.
    with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}):
        return import_distributed().LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            # With no dashboard the scheduler still serves HTTP, by default on the fixed port 8787.
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
        )


def _new_client(cluster: Any, timeout: float) -> Any:
    if isinstance(cluster, str):
        # A thread of its own has no running event loop, even in a notebook.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _greet(cluster, timeout)).result()
    elif not hasattr(cluster, "scheduler_address"):
        raise InputError(
            f"cluster must be a Client, a Dask cluster or a scheduler's address, not {cluster!r}."
        )
    # Dask also spends this long, by default 30 s, on a lost scheduler before it will close.
    return import_distributed().Client(cluster, timeout=max(timeout, TIMEOUT), set_as_default=False)


async def _greet(address: str, timeout: float) -> None:
    """Try the address first, since a Client waits for ever on a port that is open but silent."""
    distributed = import_distributed()
    security = distributed.Security().get_connection_args("client")
    try:
        comm = await asyncio.wait_for(distributed.connect(address, timeout, **security), timeout)
    except (OSError, MemoryError):
        # Dask reads another service's first bytes as the length of a message.
        raise ClusterError(
            f"No Dask scheduler answered at {address} within {timeout:g} s. Check the address, "
            "and that `dask scheduler` is running there."
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{address!r} is not a scheduler's address, such as 'tcp://127.0.0.1:8786': {error}"
        ) from None
    await comm.close()
