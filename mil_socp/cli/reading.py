"""From the reader's flags to `Data`.

Besides the flags of `READING`, a reading may hold "folder", for one file a bag; "views", each
view's columns where there are several files; and "allow_missing", for empty cells.
"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mil_socp.cli.choice import Choice
from mil_socp.cli.data import Data
from mil_socp.cli.flags import READING, UsageError, given, refuse
from mil_socp.data.bag_data import make_bags
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.bag_files import read_bags
from mil_socp.io.folders import holds_whole_bags, is_shard_folder, read_folder
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.tables.columns import as_list
from mil_socp.io.tables.gathering import gather
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Source, format_of
from mil_socp.io.views import read_views

# Past this many, classes that mostly have one member each are taken for a mistake.
_FEW_CLASSES = 10
_OF_BAGS = ("bag", "series", "instance_labels", "coordinates")


def reading_flags(args: Namespace, unit: str, *, series: bool) -> dict[str, Any]:
    """Return the reader's flags, and refuse those that are for another kind of data."""
    reading, is_folder = given(args, READING), holds_whole_bags(args.data, args.format)
    if unit == "sample":
        refuse(given(args, _OF_BAGS), "is for models of bags")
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
    if (column := getattr(args, "split_by", None)) is not None:
        reading["metadata"] = list(dict.fromkeys([column, *reading.get("metadata", ())]))
    return reading | ({"folder": True} if is_folder else {})


def read_training(args: Namespace, choice: Choice) -> Data:
    """Read the labelled data that a command was given."""
    unit = choice.model.unit
    reading = reading_flags(args, unit, series=choice.series)
    if unit == "sample" and (len(args.files) > 1 or args.labels):
        refuse(given(args, ("views", "features")), "cannot go with several files or --labels")
        reading["views"] = None
    elif unit == "sample" and args.views not in (None, "columns"):
        reading["allow_missing"] = True
    elif args.labels and "folder" not in reading:
        refuse(["labels"], "is for a folder of bags. A long table holds its own, under --label")
    try:
        data = read_data(args.files, unit, reading)
    except FileFormatError as error:
        if args.model or error.cause != "no_bag_column":
            raise
        raise InputError(f"{error.template} For samples, use --model mkl or ckl.") from None
    require_labels(data, args.data, numeric=choice.regresses)
    return data.densified() if choice.series else data


def require_labels(data: Data, path: str, *, numeric: bool = False) -> None:
    """Refuse data that has nothing to learn from."""
    if (y := data.y) is None:
        column = "If a column holds them, name it with --label."
        advice = "Give a sheet of them with --labels." if "folder" in data.reading else column
        raise InputError(f"{path} has no labels. {advice}")
    classes = np.unique(y)
    if numeric and y.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: a regressor needs numbers, but the labels include {classes.tolist()[-1]!r}. "
            "Name the target's column with --label, or use a classifier."
        )
    if len(classes) < 2:
        fault = "a constant target" if numeric else "one class only"
        raise InputError(f"{path} has {fault}: every label is {classes.tolist()[0]!r}.")
    is_fractional = y.dtype.kind == "f" and (classes % 1 != 0).any()
    if not numeric and (is_fractional or len(classes) > max(_FEW_CLASSES, len(y) / 2)):
        regressor = "emil-regressor" if data.unit == "bag" else "mkl-regressor"
        raise InputError(
            f"{path}: the labels are measurements or ids, not classes: they take {len(classes)} "
            f"values, such as {classes.tolist()[-1]!r}. Name the classes' column with --label, or "
            f"predict a number with --model {regressor}."
        )


def read_data(files: list[str], unit: str, reading: dict[str, Any]) -> Data:
    """Read the files with these settings."""
    path, settings = files[0], dict(reading)
    own = {key: settings.pop(key, None) for key in ("id", "series", "instance_labels", "folder")}
    if own["folder"]:
        reader = read_bags if is_shard_folder(path) else read_folder
        return Data.of_bags(reader(path, **settings), reading)
    if "views" in reading:
        rows, views = read_views(
            _named(files), id=own["id"], names=settings.pop("views"), **settings
        )
        # The views need not share a format, or the name of a column.
        return replace(Data.of_rows(rows, {}), reading=reading | {"views": views})
    if settings.pop("labels", None):
        refuse(["labels"], "is for a folder of bags, or for views. A table holds its own")
    if unit == "sample":
        return Data.of_rows(
            read_rows(Source.at(path, bag=own["id"], samples=True, **settings)), reading
        )
    if "series" in reading:
        settings["ignore"] = [*as_list(settings.get("ignore")), reading["series"]]
    rows = read_rows(Source.at(path, **settings))
    found = gather(rows, instance_labels=bool(own["instance_labels"]))
    lines = [at[:, 0].astype(int).tolist() for at in make_bags(rows.lines[:, None], rows.ids).bags]
    data = Data.of_bags(found, reading | rows.roles | {"format": rows.source.format}, lines)
    return _as_series(data, rows) if "series" in reading else data


def view_of(text: str) -> tuple[str, str]:
    """Return the view and the file that an argument names: FILE, or VIEW=FILE."""
    view, _, path = text.partition("=")
    return (view, path) if view and path and not Path(text).exists() else (Path(text).stem, text)


def _named(files: list[str]) -> dict[str, str]:
    if len(named := dict(map(view_of, files))) < len(files):
        raise UsageError("Two files would be one view. Give each its name, as in rna=data.csv.")
    return named


def _as_series(data: Data, rows: Rows) -> Data:
    """Join each bag's rows into series, whose channels are the features."""
    if "bag" not in rows.roles:
        raise rows.source.error("--series needs a long table, with one row for each step.")
    # The reader keeps a bag's column as text, so the series' column is read in that role.
    others = [*as_list(data.reading.get("ignore")), *rows.roles.values()]
    named = read_rows(replace(rows.source, bag=data.reading["series"], label=False, ignore=others))
    names = dict(zip(named.lines.tolist(), np.asarray(named.ids).tolist(), strict=True))
    pairs = zip(data.X, data.instances or (), strict=True)
    parts = [make_bags(bag, [names[line] for line in lines]) for bag, lines in pairs]
    bags, instances = [part.bags for part in parts], [part.bag_ids.tolist() for part in parts]
    reading = data.reading | {"series": named.roles["bag"]}
    counts = data.counts | {"instances": sum(map(len, bags))}
    return replace(
        data, X=bags, instances=instances, reading=reading, counts=counts, coordinates=None
    )
