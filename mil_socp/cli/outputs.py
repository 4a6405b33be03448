"""Check where the results will go, before any time is spent on them."""

from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

from mil_socp.cli.flags import UsageError, flag_name, given
from mil_socp.cli.reading import view_of
from mil_socp.io.model_files.archive import check_replaceable
from mil_socp.support.atomic import check_writable

TABLES = (".csv", ".tsv", ".xlsx", ".parquet")


def check_outputs(args: Namespace, **extensions: Collection[str]) -> None:
    """Refuse an output that is an input, has not one of its `extensions`, or cannot be written.

    An output with no extensions is a model, which may replace only a model.
    """
    others = given(args, ("model_file", "feature_groups", "views")).values()
    files = [view_of(file)[1] for file in args.files]
    inputs = [Path(name).expanduser() for name in (*files, *others, *(args.labels or ()))]
    # A folder's bags may be links to files elsewhere.
    links = [f for at in filter(Path.is_dir, inputs) for f in at.iterdir() if f.is_symlink()]
    targets: dict[str, Path] = {}
    for name, path in given(args, extensions).items():
        target, allowed = Path(path).expanduser(), extensions[name]
        if any(same_file(target, source) for source in inputs + links):
            raise UsageError(f"{path} is an input, and would be overwritten. Choose another name.")
        if allowed and target.suffix.lower() not in allowed:
            raise UsageError(f"Cannot write {path}: its name must end in {', '.join(allowed)}.")
        if allowed == TABLES and any(same_file(target.resolve().parent, at) for at in inputs):
            raise UsageError(f"{path} would lie among the bags, and pass for one. Choose another.")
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
