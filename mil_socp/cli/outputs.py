"""Check where the results will go, before any time is spent on them."""

from collections.abc import Collection, Iterable
from pathlib import Path

from mil_socp.cli.flags import UsageError
from mil_socp.support.atomic import check_writable


def check_output(
    path: str | None, inputs: Iterable[str | None], extensions: Collection[str] = ()
) -> None:
    """Refuse an output that is one of the `inputs`, has another extension, or cannot be written."""
    if path is None:
        return
    target = Path(path).expanduser()
    for name in filter(None, inputs):
        if any(same_file(target, part) for part in _parts(Path(name).expanduser())):
            raise UsageError(f"{path} is an input, and would be overwritten. Choose another name.")
    if extensions and target.suffix.lower() not in extensions:
        raise UsageError(f"Cannot write {path}: its name must end in {', '.join(extensions)}.")
    check_writable(path)


def same_file(first: Path, second: Path) -> bool:
    """Tell whether two paths lead to one file, through links too, or would once it is written."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _parts(path: Path) -> list[Path]:
    """Return the files that reading `path` may open: a folder's shards, or C4.5's names."""
    if path.is_dir():
        return list(path.glob("shard-*"))
    return [path, *filter(Path.exists, map(path.with_suffix, (".names", ".NAMES")))]
