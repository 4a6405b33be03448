"""Add files to a folder all together, or not at all."""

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
from mil_socp.support.atomic import WriteError, writing


@contextmanager
def staging_folder(directory: str | os.PathLike[str], pattern: str, way_out: str) -> Iterator[Path]:
    """Yield a hidden folder in `directory`, whose contents move up if the block succeeds.

    Nothing is replaced: a `directory` that holds a match for the glob `pattern` is refused, with
    `way_out`. If the block fails, the folders that were made for it are removed.
    """
    if not isinstance(directory, str | os.PathLike):
        raise InputError(f"directory must be a path, not a {type(directory).__name__}.")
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
