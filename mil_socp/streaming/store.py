"""Centres and factors that grow a batch at a time, in memory or in files that are then mapped.

A store on disk is the folder ``ellipsoids``: one file of raw little-endian numbers for each array,
and ``manifest.json`` with the format version, the sizes and the checksums.
"""

import io
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import FileFormatError
from mil_socp.support.atomic import staging_folder, writing
from mil_socp.support.memory import available_bytes, require_memory
from mil_socp.support.types import Matrix

FORMAT_VERSION = 1
Directory = str | os.PathLike[str]

_FOLDER = "ellipsoids"
_MANIFEST = "manifest.json"
_BATCH_BYTES = 2**22


def batch_bytes() -> float:
    """Return how much data to work on at once, leaving room for the copies that the work makes."""
    return min(_BATCH_BYTES, available_bytes() / 16)


def store_path(directory: Directory) -> Path:
    """Return the folder of the store in `directory`."""
    return Path(directory).expanduser() / _FOLDER


@contextmanager
def build_store(directory: Directory | None) -> Iterator["FactorStore"]:
    """Give a new store to fill. In a `directory`, it appears only if the block succeeds."""
    if directory is None:
        yield FactorStore(None)
        return
    way_out = "Open it with Ellipsoids.open or StreamedBags.open, delete it, or choose another."
    with (
        staging_folder(directory, _FOLDER, way_out) as new,
        closing(FactorStore(new / _FOLDER)) as store,
    ):
        yield store
        store.commit()


class FactorStore:
    """Takes batches of ellipsoids. They are all dense, or all sparse.

    Parameters
    ----------
    folder : Path or None
        A folder to make, or None to stay in memory.

    Attributes
    ----------
    count : int
        The ellipsoids so far.
    size : int
        Their bytes.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._sinks: dict[str, BinaryIO] = {}
        self._checksums: dict[str, int] = {}
        self._width = self.count = self.size = 0
        if folder:
            with writing(folder):
                folder.mkdir(parents=True)

    def append(self, centres: Matrix, factors: Bags) -> None:
        """Add a batch, or refuse it if memory would run out."""
        self._width = centres.shape[1]
        parts = {"heights.int": factors.sizes}
        parts |= self._parts("centres", centres) | self._parts("factors", factors.rows)
        self.count += len(factors)
        self.size += 8 * sum(part.size for part in parts.values())
        if self.folder is None:
            # What is held counts against what is free, which leaves a fit as much again.
            require_memory(
                self.size,
                f"The factors of the stream so far ({self.count:,} bags or parts of bags)",
                "Pass `directory=` to keep them on disk.",
            )
        for name, part in parts.items():
            self._write(name, np.ascontiguousarray(part, _dtype(name)).data)

    def read(self) -> tuple[Matrix, Bags]:
        """Return the centres and factors, without a copy. Nothing may be appended afterwards."""
        arrays = {}
        for name, sink in self._sinks.items():
            if isinstance(sink, io.BytesIO):
                arrays[name] = np.frombuffer(sink.getbuffer(), _dtype(name))
            else:
                with writing(self.folder):
                    sink.flush()
                arrays[name] = _mapped(Path(sink.name))
        return _assemble(arrays, self._width)

    def note(self, name: str, text: str) -> None:
        """Keep a file of text beside the arrays."""
        self._write(name, text.encode())

    def commit(self) -> None:
        """Make the files durable, and describe them so that `open_store` can map them."""
        sizes = {name: sink.tell() for name, sink in self._sinks.items() if ".json" not in name}
        manifest: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "n_features": self._width,
            "bytes": sizes,
        }
        manifest["crc32"] = self._checksums | {_MANIFEST: _checksum_of_sizes(manifest)}
        self.note(_MANIFEST, json.dumps(manifest, indent=1))
        with writing(self.folder):
            for sink in self._sinks.values():
                sink.flush()
                os.fsync(sink.fileno())

    def close(self) -> None:
        """Close the files. Arrays that `read` gave stay valid."""
        for sink in self._sinks.values():
            if not isinstance(sink, io.BytesIO):
                # Only an abandoned store has bytes left to write, and its error is on its way.
                with suppress(OSError):
                    sink.close()
        self._sinks = {}

    def _write(self, name: str, data: bytes | memoryview) -> None:
        with writing(self.folder):
            if name not in self._sinks:
                # BytesIO grows in place, where joining a list of batches would double the memory.
                self._sinks[name] = (self.folder / name).open("wb") if self.folder else io.BytesIO()
            self._sinks[name].write(data)
        if self.folder:
            self._checksums[name] = zlib.crc32(data, self._checksums.get(name, 0))

    def _parts(self, name: str, matrix: Matrix) -> dict[str, NDArray[Any]]:
        if not sparse.issparse(matrix):
            return {f"{name}.float": matrix.ravel()}
        # SciPy would otherwise sort the indices in place later, which a mapped file forbids.
        matrix.sum_duplicates()
        return {
            f"{name}-values.float": matrix.data,
            f"{name}-columns.int": matrix.indices,
            f"{name}-lengths.int": np.diff(matrix.indptr),
        }


def open_store(directory: Directory, *, verify: bool = True) -> tuple[Matrix, Bags]:
    """Map the centres and factors of a finished store, read-only. To `verify` reads it through."""
    folder = store_path(directory)
    if not (folder / _MANIFEST).is_file():
        raise FileFormatError(
            f"{directory} holds no finished ellipsoids. Build them with Ellipsoids.from_stream or "
            "stream_bags, and give the same directory here."
        )
    with reading_store(folder):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if (version := manifest["format_version"]) > FORMAT_VERSION:
            raise FileFormatError(
                f"{folder} has format version {version}, and this mil_socp reads up to "
                f"{FORMAT_VERSION}. Upgrade mil_socp."
            )
        arrays = {}
        for name, size in dict(manifest["bytes"]).items():
            if (found := (folder / name).stat().st_size) != size:
                raise ValueError(f"{name} has {found} bytes, not {size}")
            arrays[name] = _mapped(folder / name)
        # The first stores had no checksums.
        for name, checksum in manifest.get("crc32", {}).items() if verify else ():
            found = zlib.crc32(_mapped(folder / name).data)
            if checksum != (_checksum_of_sizes(manifest) if name == _MANIFEST else found):
                raise ValueError(f"the checksum of {name} fails")
        return _assemble(arrays, manifest["n_features"])


@contextmanager
def reading_store(folder: Path) -> Iterator[None]:
    """Report whatever goes wrong in reading a store as damage to it."""
    try:
        yield
    except (FileFormatError, MemoryError):
        raise
    except Exception as error:
        raise FileFormatError(
            f"{folder} is truncated or damaged ({error}). Delete it and build it again."
        ) from error


def _checksum_of_sizes(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps([manifest["n_features"], manifest["bytes"]]).encode())


def _dtype(name: str) -> str:
    return {"float": "<f8", "int": "<i8", "json": "u1"}[name.rpartition(".")[2]]


def _mapped(path: Path) -> NDArray[Any]:
    if not path.stat().st_size:
        return np.empty(0, _dtype(path.name))
    return np.asarray(np.memmap(path, _dtype(path.name), mode="r"))


def _assemble(arrays: dict[str, NDArray[Any]], width: int) -> tuple[Matrix, Bags]:
    def matrix(name: str, height: int) -> Matrix:
        if f"{name}.float" in arrays:
            return arrays[f"{name}.float"].reshape(height, width)
        starts = offsets_of(arrays[f"{name}-lengths.int"])
        parts = (arrays[f"{name}-values.float"], arrays[f"{name}-columns.int"], starts)
        rows = sparse.csr_array(parts, shape=(height, width))
        # SciPy's products trust the indices, so a damaged one would crash the process.
        rows.check_format(full_check=True)
        return rows

    offsets = offsets_of(arrays["heights.int"])
    return matrix("centres", len(offsets) - 1), Bags(matrix("factors", offsets[-1]), offsets)
