"""Write a file whole, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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
