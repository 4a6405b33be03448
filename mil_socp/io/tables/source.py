"""A file to read, the settings for reading it, and errors that point into it."""

import encodings
import os
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from mil_socp.exceptions import (
    FileFormatError,
    InputError,
    MemoryLimitError,
    MilSocpError,
    ReadingWarning,
    warn_caller,
)
from mil_socp.support.checks import check_choice, check_number
from mil_socp.support.resources import format_bytes, require_memory

Column = str | int
FilePath = str | os.PathLike[str]

SIZE_LIMIT = 2e9
_SUFFIXES = {
    "arff": ".arff",
    "c45": ".data .test",
    "csv": ".csv .dat .txt",
    "fcs": ".fcs",
    "h5ad": ".h5ad",
    "hdf5": ".h5 .hdf5",
    "matlab": ".mat",
    "npy": ".npy",
    "npz": ".npz",
    "parquet": ".parquet .pq",
    "pt": ".pt .pth",
    "sparse": ".svm",
    "tsv": ".tab .tsv",
    "xlsx": ".xlsm .xlsx",
}
FORMATS = {suffix: format for format, own in _SUFFIXES.items() for suffix in own.split()}
TABLE_FORMATS = ("csv", "tsv", "xlsx", "parquet")
_TEXT_FORMATS = ("csv", "tsv", "arff", "c45", "sparse")
STREAM_ADVICE = "A long CSV, TSV or Parquet table of any size can be read with `stream_bags`."


class _NoSuchFileError(FileNotFoundError, FileFormatError):
    """Can be caught as this package's error or as the built-in one."""


def existing_file(path: FilePath) -> Path:
    """Return the path, if a file is there and is not empty."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a path, not a {type(path).__name__}. Or use make_bags.")
    file = Path(path).expanduser()
    if not file.is_file():
        cause = "this is a folder, not a file" if file.is_dir() else "there is no such file"
        raise _NoSuchFileError(f"{file}: {cause}.")
    if not file.stat().st_size:
        raise FileFormatError(f"{file}: the file is empty.")
    return file


def format_of(path: Path, stated: str | None) -> str:
    """Return the format that was stated, or else the one that the extension stands for."""
    if stated is not None:
        return check_choice("format", stated, list(_SUFFIXES))
    if path.suffix.lower() not in FORMATS:
        cause = f"{path}: the extension {path.suffix!r} is not one of {', '.join(FORMATS)}"
        raise FileFormatError(f"{cause}. Save the file in one of those formats, or pass `format=`.")
    return FORMATS[path.suffix.lower()]


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file and the settings of `read_bags`.

    With `samples`, `bag` is an optional id column, and with `one_bag` too, the rows are one bag's
    instances. With `allow_missing`, an empty feature is NaN. The columns that the settings in
    `may_lack` name need not be there. With "label" among them, faulty labels count as none; with
    "features", the names are a model's, and do not apply to a file that has none.
    A `view` is one of several files, and so may lack any column but its ids and features.
    A `quiet` file makes no remarks, since the first of its folder has made them.
    """

    path: Path
    format: str
    label: Column | None = None
    time: Column | None = None
    event: Column | None = None
    missing: str | Sequence[str | float] | None = None
    bag: Column | None = None
    layer: str | None = None
    features: Column | Sequence[Column] | None = None
    ignore: Column | Sequence[Column] | None = None
    metadata: Column | Sequence[Column] | None = None
    coordinates: Sequence[Column] | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: Column | None = None
    encoding: str = "utf-8-sig"
    n_features: int | None = None
    index_base: int | None = None
    size_limit: float | None = SIZE_LIMIT
    samples: bool = False
    one_bag: bool = False
    allow_missing: bool = False
    may_lack: Collection[str] = ()
    view: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        if (self.time is None) != (self.event is None) or (self.time is not None and self.label):
            raise InputError("`time=` and `event=` go together, in place of `label=`.")
        if self.layer is not None and self.format != "h5ad":
            raise InputError(f"`layer=` is for an .h5ad file, and {self.path} is none.")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise InputError(f"`separator` must be one ASCII character, not {self.separator!r}.")
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(f"`header` must be True, False or None, not {self.header!r}.")
        if not encodings.search_function(self.encoding.lower()):
            raise InputError(f"`encoding` {self.encoding!r} is not a known encoding.")

    @classmethod
    def at(cls, path: FilePath, *, format: str | None = None, **settings: Any) -> "Source":
        """Check that the file is there, is not empty and is within the size limit."""
        file = existing_file(path)
        source = cls(path=file, format=format_of(file, format), **settings)
        source.check_size(file.stat().st_size)
        return source

    @property
    def is_typed(self) -> bool:
        """Whether the format has types and nulls of its own, so that its text is meant as text."""
        return self.format in ("parquet", "npz", "h5ad")

    def place(self, line: int) -> str:
        """Name a line of text, or a row in the formats that have no lines."""
        return f"{'line' if self.format in _TEXT_FORMATS else 'row'} {line}"

    def error(
        self, text: str, line: int | None = None, column: Column | None = None, **data: Any
    ) -> FileFormatError:
        """Return an error that starts with the file, the line and the column."""
        place = "" if line is None else f", {self.place(line)}"
        place += "" if column is None else f", column {column!r}"
        return FileFormatError(f"{self.path}{place}: {text}", **data)

    def remark(self, text: str) -> None:
        """Warn of something in the file that is read, but that the user should look at."""
        if not self.quiet:
            warn_caller(f"{self.path}: {text}", ReadingWarning)

    def refuse_repeats(self, what: str, names: Iterable[str], lines: Iterable[int]) -> None:
        """Refuse a name that stands on two lines."""
        seen: dict[str, int] = {}
        for name, line in zip(names, lines, strict=True):
            if (first := seen.setdefault(name, line)) != line:
                raise self.error(f"{what} {name!r} is on {self.place(first)} too. Keep one.", line)

    def check_size(self, size: float) -> None:
        """Refuse contents of `size` bytes that are past the limit, or would not fit in memory."""
        if self.size_limit is None:
            return
        if size > check_number("size_limit", self.size_limit):
            cause = f"holds {format_bytes(size)}, past the limit of {format_bytes(self.size_limit)}"
            raise MemoryLimitError(f"{self.path} {cause}. {STREAM_ADVICE} Or raise `size_limit=`.")
        # Sorting rows into bags copies them.
        require_memory(2 * size, f"Reading {self.path}", STREAM_ADVICE)

    def check_unpacked_size(self) -> None:
        """Apply the size limit to what a zip archive holds."""
        with zipfile.ZipFile(self.path) as archive:
            self.check_size(sum(member.file_size for member in archive.infolist()))

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Open the file as text, with any line ending."""
        try:
            with self.path.open(encoding=self.encoding) as file:
                yield file
        except OSError as error:
            raise self.error(f"the file cannot be read: {error.strerror}.") from None
        except UnicodeError as error:
            advice = "Save it as UTF-8, or pass `encoding=`, such as 'cp1252' or 'utf-16'."
            raise self.error(f"this is no text in {self.encoding} ({error}). {advice}") from None

    @contextmanager
    def parsing(self, kind: str) -> Iterator[None]:
        """Report whatever a library raises on a damaged binary file as this file's error."""
        try:
            yield
        except MilSocpError:
            raise
        except MemoryError as error:
            cause = f"is damaged, or holds more than fits in memory ({error})"
            raise MemoryLimitError(f"{self.path} {cause}.") from None
        except Exception as error:
            raise self.error(f"the file is truncated, damaged or not {kind} ({error}).") from error
