"""Check where the results will go, before any time is spent on them."""

from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

from mil_socp.cli.flags import UsageError, flag_name, given
from mil_socp.cli.reading import view_of
from mil_socp.io.model_files.archive import check_replaceable
from mil_socp.io.tables.source import FORMATS
from mil_socp.support.atomic import check_writable

TABLES = (".csv", ".tsv", ".xlsx", ".parquet")


def check_outputs(args: Namespace, **extensions: Collection[str]) -> None:
    """Refuse an output that is an input, has not one of its `extensions`, or cannot be written.

    An output with no extensions is a model, which may replace only a model.
    """
    others = [
        *given(args, ("model_file", "feature_groups", "views")).values(),
        *(args.labels or ()),
    ]
    inputs = [Path(name).expanduser() for name in (*(view_of(f)[1] for f in args.files), *others)]
    targets: dict[str, Path] = {}
    for name, path in given(args, extensions).items():
        target, allowed = Path(path).expanduser(), extensions[name]
        if any(same_file(target, part) for source in inputs for part in _parts(source)):
            raise UsageError(f"{path} is an input, and would be overwritten. Choose another name.")
        if allowed and target.suffix.lower() not in allowed:
            raise UsageError(f"Cannot write {path}: its name must end in {', '.join(allowed)}.")
        if target.suffix.lower() in TABLES and any(same_file(target.parent, at) for at in inputs):
            raise UsageError(
                f"{path} would lie among the bags, and pass for one. Put it elsewhere."
            )
        for other in (other for other in targets if same_file(targets[other], target)):
            raise UsageError(f"{flag_name(other)} and {flag_name(name)} must be two files.")
        check_writable(path)
        if not allowed:
            check_replaceable(path)
        targets[name] = target


def same_file(first: Path, second: Path) -> bool:
    """Tell whether two paths lead to one file, through links too, or would once it is written."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _parts(path: Path) -> list[Path]:
    """Return the files that reading `path` may open: a folder's bags, or C4.5's names."""
    if path.is_dir():
        return [file for file in path.iterdir() if file.suffix.lower() in FORMATS]
    return [path, *filter(Path.exists, map(path.with_suffix, (".names", ".NAMES")))]
