"""NumPy's arrays on disk, whose headers are checked before any memory is taken."""

import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.io.tables.source import Source


def read_header(file: IO[bytes], size: int, source: Source) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and type of the array that `size` bytes hold, and go back to their start."""
    is_first = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise source.error(
            "an array holds Python objects, and a pickle is never opened (allow_pickle=False). "
            "Save plain arrays of numbers or text."
        )
    claimed, found = math.prod(shape) * dtype.itemsize, size - file.tell()
    if claimed != found:
        raise source.error(
            f"the file is truncated or damaged: an array of shape {shape} takes {claimed:,} bytes, "
            f"but has {found:,}."
        )
    file.seek(0)
    return shape, dtype


def read_member(archive: zipfile.ZipFile, name: str, source: Source) -> NDArray[Any]:
    """Read one array of an .npz archive to its last byte, at which its checksum is checked."""
    with archive.open(f"{name}.npy") as file:
        read_header(file, archive.getinfo(f"{name}.npy").file_size, source)
        return np.lib.format.read_array(file, allow_pickle=False)


def member_names(archive: zipfile.ZipFile) -> list[str]:
    """Return the names of an .npz archive's arrays."""
    for member in archive.infolist():
        # The list of members has no checksum, so hold it to each member's own header.
        archive.open(member).close()
        if b"PK\x01\x02" in member.comment + member.extra:
            raise ValueError("its list of arrays is cut short")
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
