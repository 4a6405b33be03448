"""From the reader's flags to the data, as an estimator takes it.

A *reading* is the settings that read a file, which a model file keeps. Besides the flags of
`READING`, it may hold "folder", for one file a bag; "views", each view's columns where there are
several files; "allow_missing", for empty cells; and "covariates", with their levels.
"""

from argparse import Namespace
from collections.abc import Callable, Generator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse
from tqdm import tqdm

from mil_socp.cli.console import shows_progress
from mil_socp.cli.covariates import beside, column_of, encoded, find_levels, titles_of
from mil_socp.cli.flags import READING, UsageError, given, refuse
from mil_socp.data.bag_data import BagData, make_bags, sort_into_bags
from mil_socp.exceptions import InputError
from mil_socp.io.bag_files import read_bags
from mil_socp.io.folders import holds_whole_bags, is_shard_folder, read_folder
from mil_socp.io.formats.readers import read_rows, read_table_chunks
from mil_socp.io.streamed import StreamedBags, gather_stream
from mil_socp.io.tables.columns import INDEX_NAMES, as_list, simplify
from mil_socp.io.tables.gathering import as_frame, gather
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import TABLE_FORMATS, Source, format_of
from mil_socp.io.views import read_views
from mil_socp.models.ellipsoids import Kappa
from mil_socp.support.atomic import scratch_folder
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Matrix

Reading = dict[str, Any]
_Found = TypeVar("_Found")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Data(BagData):
    """Bags, and how they were read. For a table of samples, `bags` is one matrix.

    `counts` says how many features there are, and how many samples, or bags and instances.
    `lines` has the line of each bag's instances, or the names of its series.
    """

    reading: Reading
    counts: dict[str, int]
    lines: list[list[Any]] | None = None

    @property
    def unit(self) -> str:
        """What carries a label."""
        return "sample" if "samples" in self.counts else "bag"

    @property
    def covariates(self) -> list[str]:
        """The names of the columns that follow the features."""
        return titles_of(self.reading.get("covariates", {}))

    @property
    def columns(self) -> list[str] | None:
        """The names of the features and then of the covariates, where the features have any."""
        return self.feature_names and self.feature_names + self.covariates

    @property
    def is_sparse(self) -> bool:
        """Whether the features are held as sparse matrices."""
        return sparse.issparse(self.bags[0] if isinstance(self.bags, list) else self.bags)

    def densified(self) -> "Data":
        """Return sparse bags as dense ones, for a model that centres or aligns them."""
        if not self.is_sparse:
            return self
        size = 16.0 * self.counts["instances"] * self.counts["features"]
        require_memory(size, "Making the bags dense, as this model needs", "Split the file.")
        return replace(self, bags=[bag.toarray() for bag in self.bags])


def has_views(args: Namespace) -> bool:
    """Tell whether the data are tables of samples: several, or one beside a sheet."""
    if len(args.files) > 1 or not args.labels or holds_whole_bags(args.data, args.format):
        return len(args.files) > 1
    return args.bag is None and format_of(Path(view_of(args.data)[1]), args.format) in TABLE_FORMATS


def reading_flags(args: Namespace, unit: str, *, series: bool) -> Reading:
    """Return the reader's flags, and refuse those that are for another kind of data."""
    reading, is_folder = given(args, READING), holds_whole_bags(args.data, args.format)
    if unit == "sample":
        of_bags = ("bag", "series", "instance_labels", "coordinates")
        refuse(given(args, of_bags), "is for models of bags")
        if is_folder:
            raise UsageError(f"{args.data} holds bags, and this model takes a table of samples.")
    else:
        refuse(given(args, ["id"]), "is for mkl and ckl. Name the bags' column with --bag")
        if len(args.files) > 1:
            raise UsageError(
                "Several files are views of the same samples, for --model mkl or ckl. For one file "
                "a bag, give their folder."
            )
    if not series:
        refuse(given(args, ["series"]), "is for the alignment kernel, --kernel gak")
    if is_folder:
        refuse(given(args, ("series", "instance_labels")), "is for a long table, not a file a bag")
    if is_folder or format_of(Path(args.files[0]), args.format) != "sparse":
        refuse(given(args, ("n_features", "index_base")), "is for sparse text only")
    if getattr(args, "stream", None):
        unused = ("size_limit", "sheet", "instance_scores", "labels", "split_by", "covariates")
        refuse(given(args, unused), "cannot go with --stream")
    else:
        refuse(given(args, ["directory"]), "needs --stream")
    if (column := getattr(args, "split_by", None)) not in (None, "none"):
        reading["metadata"] = list(dict.fromkeys([column, *reading.get("metadata", ())]))
    return reading | ({"folder": True} if is_folder else {})


def read_data(args: Namespace, unit: str, reading: Reading, *, series: bool) -> Data:
    """Read the command's files, with any covariates after the features.

    With --stream, that is only the top of the table.
    """
    if not (covariates := reading.get("covariates")):
        return _read_files(args, unit, reading, padded=series)
    asked = list(dict.fromkeys([*as_list(reading.get("metadata")), *covariates]))
    own = {key: reading[key] for key in reading if key != "covariates"} | {"metadata": asked}
    data = _read_files(args, unit, own, padded=series)
    if isinstance(covariates, list):
        columns = [column_of(data.metadata, name, "--covariates") for name in covariates]
        covariates = {str(column.name): find_levels(column) for column in columns}
    values = encoded(covariates, data.metadata, data.bag_ids).to_numpy()
    if unit == "sample":
        data = replace(data, bags=beside(data.bags, values))
    for at, row in enumerate(values if unit == "bag" else ()):
        # One at a time, since the bags may fill most of the memory.
        data.bags[at] = beside(data.bags[at], row)
    return replace(data, reading=data.reading | {"covariates": covariates})


def _read_files(args: Namespace, unit: str, reading: Reading, padded: bool) -> Data:
    path, settings = args.files[0], dict(reading)
    id, series, instance_labels, is_folder = (
        settings.pop(key, None) for key in ("id", "series", "instance_labels", "folder")
    )
    if getattr(args, "stream", None):
        return _of_rows(next(chunks(args, reading)), reading)
    if is_folder:
        reader = read_bags if is_shard_folder(path) else read_folder
        return _of_bags(reader(path, **settings), reading)
    if "views" in reading:
        if len(files := dict(map(view_of, args.files))) < len(args.files):
            raise UsageError("Two files would be one view. Give each its name, as in rna=data.csv.")
        rows, views = read_views(
            files, id=id, names=settings.pop("views"), padded=padded, **settings
        )
        # The views need not share a format, or the name of a column.
        return replace(_of_rows(rows, {}), reading=reading | {"views": views})
    if settings.pop("labels", None):
        refuse(["labels"], "is for a folder of bags, or for views. This file must hold its own")
    if unit == "sample":
        return _of_rows(read_rows(Source.at(path, bag=id, samples=True, **settings)), reading)
    if series is not None:
        settings["metadata"] = [series, *as_list(settings.get("metadata"))]
    rows = read_rows(Source.at(path, **settings))
    reading, places = reading | rows.roles | {"format": rows.source.format}, rows.lines
    if series is not None:
        places = rows.metadata.pop(title := next(iter(rows.metadata)))
        reading["series"] = int(title) if title == str(series) and not rows.header else title
    data = _of_bags(gather(rows, instance_labels=bool(instance_labels)), reading)
    lines = [own.tolist() for own in sort_into_bags(places, pd.factorize(rows.ids)[0])]
    if series is None:
        return replace(data, lines=lines)
    # A bag's rows are the steps of its series, whose channels are the features.
    parts = list(map(make_bags, data.bags, lines))
    counts = data.counts | {"instances": sum(len(part.bags) for part in parts)}
    bags, lines = [part.bags for part in parts], [part.bag_ids.tolist() for part in parts]
    return replace(data, bags=bags, lines=lines, counts=counts, coordinates=None)


def view_of(text: str) -> tuple[str, str]:
    """Return the view and the file that an argument names: FILE, or VIEW=FILE."""
    view, _, path = text.partition("=")
    return (view, path) if view and path and not Path(text).exists() else (Path(text).stem, text)


def _of_bags(found: BagData, reading: Reading) -> Data:
    sizes, width = [bag.shape[0] for bag in found.bags], found.bags[0].shape[1]
    counts = {"bags": len(sizes), "instances": sum(sizes), "features": width}
    return Data(**vars(found), reading=reading, counts=counts)


def _of_rows(rows: Rows, reading: Reading) -> Data:
    """Take each row as it is, and note the format and the columns that the reader chose."""
    source, positions = rows.source, np.arange(len(rows.lines))
    roles = {"id" if source.samples and k == "bag" else k: v for k, v in rows.roles.items()}
    # An unnamed index is found anew in each file, since the next may have a feature there.
    if source.bag is None and simplify(str(roles.get("id"))) in {"0", *INDEX_NAMES}:
        del roles["id"]
    return Data(
        rows.X,
        rows.labels,
        (positions if rows.ids is None else rows.ids).astype(str),
        rows.feature_names,
        metadata=as_frame(rows.metadata),
        reading=reading | roles | {"format": source.format},
        counts={"samples" if source.samples else "bags": len(rows.X), "features": rows.X.shape[1]},
    )


def chunks(args: Namespace, reading: Reading, task: str = "") -> Generator[Rows, None, None]:
    """Yield a long table a chunk at a time, and count the rows of a `task` on a terminal."""
    settings = {key: reading[key] for key in reading.keys() - {"instance_labels", "size_limit"}}
    if settings.pop("folder", None):
        refuse(["stream"], "reads one long table")
    hidden = not (task and shows_progress(args))
    with tqdm(desc=task, unit=" rows", unit_scale=True, disable=hidden) as bar:
        for rows in read_table_chunks(args.data, **settings):
            bar.update(len(rows.lines))
            yield rows


def over_ellipsoids(
    args: Namespace,
    top: Data,
    kappa: Kappa,
    scale: Callable[[Matrix], Matrix],
    work: Callable[[StreamedBags, Data], _Found],
) -> _Found:
    """Do some work on the ellipsoids of the scaled table, which lie under --directory meanwhile."""
    if args.directory is not None and not Path(args.directory).is_dir():
        raise InputError(f"--directory must be a folder that exists, not {args.directory}.")

    # The mapped files close with this function's variables, before their folder is removed.
    def run(directory: Path | None) -> _Found:
        scaled = (replace(r, X=scale(r.X)) for r in chunks(args, top.reading, "Ellipsoids"))
        bags = gather_stream(scaled, kappa, directory, top.reading.get("instance_labels", False))
        counts = {"bags": len(bags.bag_ids), "features": top.counts["features"]}
        data = replace(top, y=bags.y, bag_ids=bags.bag_ids, counts=counts, metadata=None)
        return work(bags, data)

    with scratch_folder(args.directory) if args.directory else nullcontext() as directory:
        return run(directory)
