"""Write a file or a folder whole, or not at all."""

import gc
import os
import secrets
import shutil
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mil_socp.exceptions import InputError


class WriteError(InputError, OSError):
    """A file or a folder cannot be written. It can be caught as the built-in error too."""


@contextmanager
def writing(name: object, caught: type[OSError] = OSError) -> Iterator[None]:
    """Report a full disk, or a place that cannot be written, by the `name` that the user gave."""
    try:
        yield
    except BrokenPipeError:
        raise
    except caught as error:
        first = error.__cause__ if isinstance(error, WriteError) else error
        reason = os.strerror(error.errno) if error.errno else first
        renamed = WriteError(f"Cannot write {name}: {reason}.")
        renamed.errno = error.errno
        raise renamed from first


def check_writable(target: str | os.PathLike[str]) -> Path:
    """Return the path of a file to write, or refuse it before any work is done."""
    given = Path(target).expanduser()
    folder = given.resolve().parent
    if given.is_dir():
        raise InputError(f"Cannot write {given}: it is a folder. Give the name of a file.")
    if given.is_file() or not given.exists():
        if not folder.is_dir():
            raise InputError(f"Cannot write {given}: the folder {given.parent} does not exist.")
        if not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write {given}: the folder {given.parent} is read-only.")
    return given


@contextmanager
def atomic_path(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `target`, which replaces it if the block succeeds.

    The temporary file has the target's extension, for writers that choose a format by it.
    A file that is replaced keeps its permissions, and a symbolic link is written through.
    """
    given = check_writable(target)
    if given.exists() and not given.is_file():
        # A pipe or a device has no contents to protect, and must not be replaced by a file.
        with writing(given):
            yield given
        return
    final = given.resolve()
    temporary = final.with_name(f".{final.stem[:40]}.{secrets.token_hex(4)}{given.suffix}")
    with writing(given):
        # Unlike mkstemp, this gives the permissions of any other new file.
        temporary.touch(exist_ok=False)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if final.exists():
                shutil.copymode(final, temporary)
            temporary.replace(final)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def staging_folder(directory: str | os.PathLike[str], pattern: str, way_out: str) -> Iterator[Path]:
    """Yield a hidden folder in `directory`, whose contents move up if the block succeeds.

    Nothing is replaced: a `directory` that holds a match for the glob `pattern` is refused, with
    `way_out`. If the block fails, the folders that were made for it are removed.
    """
    folder = Path(directory).expanduser().absolute()

    def refuse_matches() -> None:
        if taken := sorted(folder.glob(pattern)):
            raise InputError(f"{taken[0]} exists already, and is not replaced. {way_out}")

    refuse_matches()
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    staging = folder / f".partial-{secrets.token_hex(4)}"
    moved = []
    try:
        with writing(f"in {directory}"):
            staging.mkdir(parents=True)
        with writing(f"in {directory}", WriteError):
            yield staging
        refuse_matches()
        for entry in sorted(staging.iterdir()):
            moved.append(entry.rename(folder / entry.name))
        moved, made = [], []
    finally:
        # Some of the shards would pass for all of them.
        for entry in moved:
            entry.rename(staging / entry.name)
        shutil.rmtree(staging, ignore_errors=True)
        for path in made:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def scratch_folder(parent: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a new folder in `parent`, and then remove it.

    Windows cannot remove a file that is mapped, and a map closes only with the last array that
    uses it. So the block must let go of those, and here it is seen that none is left in a cycle.
    """
    with writing(f"in {parent}"):
        folder = Path(tempfile.mkdtemp(prefix="mil-socp-", dir=Path(parent).expanduser()))
    try:
        with writing(f"in {parent}", WriteError):
            yield folder
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        gc.collect()
        shutil.rmtree(folder, ignore_errors=True)
