"""A checksum of a whole Parquet file.

Parquet's own cover the pages, but not their headers, the names or the counts. Ours lies just before
the footer, where every reader passes over it, and where a program that rewrites the table drops it.
"""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

from mil_socp.support.checksums import checksum_of

_MARK = b"mil_socp crc32 "
_SEAL_BYTES = len(_MARK) + 8
# A file ends with its footer's length and four letters.
_END_BYTES = 8


def seal(path: Path) -> None:
    """Put the checksum into a finished Parquet file."""
    with path.open("rb+") as file:
        start, footer = _footer(file)
        stamp = _stamp(file, start, footer)
        file.seek(start)
        file.write(stamp + footer)


def check_seal(path: Path) -> None:
    """Raise a `ValueError` if the file has a checksum, and has changed since."""
    with path.open("rb") as file:
        start, footer = _footer(file)
        body = file.seek(max(start - _SEAL_BYTES, 0))
        found = file.read(_SEAL_BYTES)
        if found.startswith(_MARK) and found != _stamp(file, body, footer):
            raise ValueError("its checksum fails")


def _footer(file: BinaryIO) -> tuple[int, bytes]:
    end = file.seek(-_END_BYTES, os.SEEK_END)
    start = file.seek(end - int.from_bytes(file.read(4), "little"))
    return start, file.read()


def _stamp(file: BinaryIO, body: int, footer: bytes) -> bytes:
    file.seek(0)
    return b"%s%08x" % (_MARK, zlib.crc32(footer, checksum_of(file, body)))
