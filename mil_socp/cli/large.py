"""Data that does not fit in memory: a streamed table, shards, and a cluster."""

from argparse import Namespace
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

import mil_socp as ms
from mil_socp.cli.console import shows_progress
from mil_socp.cli.data import Data
from mil_socp.cli.flags import given, refuse
from mil_socp.exceptions import InputError
from mil_socp.io.formats.readers import read_table_chunks
from mil_socp.io.streamed import StreamedBags, gather_stream
from mil_socp.io.tables.rows import Rows
from mil_socp.support.atomic import scratch_folder
from mil_socp.support.types import Matrix

_Found = TypeVar("_Found")


def on_cluster(args: Namespace) -> AbstractContextManager[Any]:
    """Send joblib's work to the scheduler, if one was given."""
    if args.scheduler is None:
        return nullcontext()
    refuse(given(args, ["n_jobs"]), "is not used with --scheduler, where every worker takes part")
    return ms.cluster.parallel(args.scheduler)


def check_stream_flags(args: Namespace) -> None:
    """Refuse the flags that need --stream, or that cannot go with it."""
    if args.stream:
        unused = ("size_limit", "sheet", "instance_scores", "labels", "split_by")
        refuse(given(args, unused), "cannot go with --stream")
        if len(args.files) > 1 or Path(args.data).is_dir():
            refuse(["stream"], "reads one long table")
    else:
        refuse(given(args, ["directory"]), "needs --stream")


def chunks(args: Namespace, reading: dict[str, Any], task: str = "") -> Generator[Rows, None, None]:
    """Yield a long table a chunk at a time, and count the rows of a `task` on a terminal."""
    settings = {key: reading[key] for key in reading.keys() - {"instance_labels", "size_limit"}}
    hidden = not (task and shows_progress(args))
    with tqdm(desc=task, unit=" rows", unit_scale=True, disable=hidden) as bar:
        for rows in read_table_chunks(args.data, **settings):
            bar.update(len(rows.lines))
            yield rows


def first_chunk(args: Namespace, reading: dict[str, Any]) -> Data:
    """Return the top of a long table, with the settings as the reader settled them."""
    with closing(chunks(args, reading)) as stream:
        return Data.of_rows(next(stream), reading)


def over_ellipsoids(
    args: Namespace,
    top: Data,
    kappa: Any,
    scale: Callable[[Matrix], Matrix],
    work: Callable[[StreamedBags, Data], _Found],
) -> _Found:
    """Do some work on the ellipsoids of the scaled table, which lie under --directory meanwhile."""
    if args.directory is not None and not Path(args.directory).is_dir():
        raise InputError(f"--directory must be a folder that exists, not {args.directory}.")

    # The mapped files close with this function's variables, before their folder is removed.
    def run(directory: Path | None) -> _Found:
        stream = chunks(args, top.reading, "Ellipsoids")
        scaled = (replace(rows, X=scale(rows.X)) for rows in stream)
        bags = gather_stream(scaled, kappa, directory, top.reading.get("instance_labels", False))
        counts = {"bags": len(bags.bag_ids), "features": top.counts["features"]}
        return work(bags, replace(top, X=None, y=bags.y, ids=bags.bag_ids.tolist(), counts=counts))

    with scratch_folder(args.directory) if args.directory else nullcontext() as directory:
        return run(directory)
