"""Checksums of files that may be larger than memory."""

import zlib
from typing import BinaryIO

_PIECE_BYTES = 2**18


def checksum_of(file: BinaryIO, size: int) -> int:
    """Return the CRC-32 of a file's next `size` bytes."""
    checksum = 0
    for done in range(0, size, _PIECE_BYTES):
        checksum = zlib.crc32(file.read(min(_PIECE_BYTES, size - done)), checksum)
    return checksum
