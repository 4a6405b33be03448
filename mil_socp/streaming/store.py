"""Centres and factors that grow a batch at a time, in memory or in files that are then mapped.

A store on disk is the folder ``ellipsoids``: one file of raw little-endian numbers for each array,
and ``manifest.json`` with the format version, the sizes and the checksums.
"""

import io
import json
import os
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import FileFormatError
from mil_socp.support.atomic import staging_folder, writing
from mil_socp.support.resources import available_bytes, require_memory
from mil_socp.support.types import Matrix

FORMAT_VERSION = 1
Directory = str | os.PathLike[str]
# The centres and the factors of some bags.
Run = tuple[Matrix, Bags]
Runs = Generator[Run, None, None]

_FOLDER = "ellipsoids"
_MANIFEST = "manifest.json"
_SPARSE = ("-values.float", "-columns.int", "-lengths.int")
_BATCH_BYTES = 2**22


def batch_bytes() -> float:
    """Return how much data to work on at once, leaving room for the copies that the work makes."""
    return min(_BATCH_BYTES, available_bytes() / 16)


def store_path(directory: Directory) -> Path:
    """Return the folder of the store in `directory`."""
    return Path(directory).expanduser() / _FOLDER


def build_store(directory: Directory | None, runs: Callable[["Store"], Runs]) -> Run:
    """Gather runs of ellipsoids. In a `directory`, the store appears only if all of them come."""
    way_out = "Open it with Ellipsoids.open or StreamedBags.open, delete it, or choose another."
    place = nullcontext() if directory is None else staging_folder(directory, _FOLDER, way_out)
    with place as new, closing(Store(new and new / _FOLDER)) as store, closing(runs(store)) as made:
        for centres, factors in made:
            store.append(heights=factors.sizes, centres=centres, factors=factors.rows)
        if directory is None:
            return _ellipsoids(store.read)
        store.commit()
    return open_store(directory, verify=False)


class Store:
    """Named arrays that grow by rows: vectors of integers, and matrices of one width.

    They lie in the `folder`, or else in memory. A scratch store's files vanish when it is closed.
    """

    def __init__(self, folder: Path | None, *, is_scratch: bool = False) -> None:
        self.folder, self._scratch = folder, is_scratch
        self._sinks: dict[str, BinaryIO] = {}
        self._checksums: dict[str, int] = {}
        self._width = self.size = 0

    def append(self, **arrays: Matrix) -> None:
        """Add to the arrays of these names, or refuse if memory would run out."""
        parts = {}
        for name, array in arrays.items():
            self._width = array.shape[1] if array.ndim == 2 else self._width
            if not sparse.issparse(array):
                parts[f"{name}.{'float' if array.ndim == 2 else 'int'}"] = array.ravel()
                continue
            # SciPy would otherwise sort the indices in place later, which a mapped file forbids.
            array.sum_duplicates()
            values = (array.data, array.indices, np.diff(array.indptr))
            parts |= {name + end: part for end, part in zip(_SPARSE, values, strict=True)}
        self.size += 8 * sum(part.size for part in parts.values())
        if self.folder is None:
            # What is held counts against what is free, which leaves a fit as much again.
            advice = "Pass `directory=` to keep them on disk."
            require_memory(self.size, "The factors of the stream so far", advice)
        for name, part in parts.items():
            self.write(name, np.ascontiguousarray(part, _dtype(name)).data)

    def write(self, name: str, data: bytes | memoryview) -> None:
        """Add to the file of this name."""
        with writing(self.folder):
            if name not in self._sinks:
                self._sinks[name] = self._open(name)
            self._sinks[name].write(data)
            self._sinks[name].flush()
        if self.folder and not self._scratch:
            self._checksums[name] = zlib.crc32(data, self._checksums.get(name, 0))

    def read(self, name: str) -> Matrix:
        """Return an array, without a copy. Nothing may be appended afterwards."""
        files = {key: _mapped(key, sink) for key, sink in self._sinks.items() if name in key}
        return _assemble(files, name, self._width)

    def commit(self) -> None:
        """Make the files durable, and describe them so that `open_store` can map them."""
        sizes = {name: sink.tell() for name, sink in self._sinks.items() if ".json" not in name}
        manifest = {"format_version": FORMAT_VERSION, "n_features": self._width, "bytes": sizes}
        manifest["crc32"] = self._checksums | {_MANIFEST: _checksum_of_sizes(manifest)}
        self.write(_MANIFEST, json.dumps(manifest, indent=1).encode())
        with writing(self.folder):
            for sink in self._sinks.values():
                os.fsync(sink.fileno())

    def close(self) -> None:
        """Close the files. Arrays that `read` gave stay valid."""
        while self._sinks:
            # A buffer that is in use stays open, and a full disk has been reported already.
            with suppress(BufferError, OSError):
                self._sinks.popitem()[1].close()

    def _open(self, name: str) -> BinaryIO:
        if self.folder is None:
            # BytesIO grows in place, where joining a list of batches would double the memory.
            return io.BytesIO()
        self.folder.mkdir(exist_ok=True)
        return TemporaryFile(dir=self.folder) if self._scratch else (self.folder / name).open("wb")


def _ellipsoids(read: Callable[[str], Matrix]) -> Run:
    return read("centres"), Bags(read("factors"), offsets_of(read("heights")))


def open_store(directory: Directory, *, verify: bool = True) -> Run:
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
            arrays[name] = _mapped(name, folder / name)
        # The first stores had no checksums.
        for name, checksum in manifest.get("crc32", {}).items() if verify else ():
            found = zlib.crc32(_mapped(name, folder / name).data)
            if checksum != (_checksum_of_sizes(manifest) if name == _MANIFEST else found):
                raise ValueError(f"the checksum of {name} fails")
        return _ellipsoids(lambda name: _assemble(arrays, name, manifest["n_features"]))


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


def _mapped(name: str, file: Path | BinaryIO) -> NDArray[Any]:
    if isinstance(file, io.BytesIO):
        return np.frombuffer(file.getbuffer(), _dtype(name))
    is_empty = not (file.stat().st_size if isinstance(file, Path) else file.tell())
    return np.asarray([] if is_empty else np.memmap(file, _dtype(name), "r"), _dtype(name))


def _assemble(files: dict[str, NDArray[Any]], name: str, width: int) -> Matrix:
    if f"{name}.int" in files:
        return files[f"{name}.int"]
    if f"{name}.float" in files:
        return files[f"{name}.float"].reshape(-1, width)
    values, columns, lengths = (files[name + end] for end in _SPARSE)
    rows = sparse.csr_array((values, columns, offsets_of(lengths)), shape=(len(lengths), width))
    # SciPy's products trust the indices, so a damaged one would crash the process.
    rows.check_format(full_check=True)
    return rows
