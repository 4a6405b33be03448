"""Model files: a zip archive of one JSON document and the bytes of its arrays. No pickle."""

import json
import os
import zipfile
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

import mil_socp
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.model_files.nodes import Encoder, UnknownPartError, decode
from mil_socp.io.model_files.tags import ESTIMATORS, FORMAT_VERSION, tag_of
from mil_socp.io.tables.source import FilePath, existing_file
from mil_socp.support.atomic import atomic_path
from mil_socp.support.resources import require_memory

_DOCUMENT, _ARRAYS = "mil_socp_model.json", "arrays.bin"
# A zip archive starts with this mark, and gives its first member's name at this offset.
_ZIP_MARK, _NAME_OFFSET = b"PK\x03\x04", 30
# Parsed JSON takes about this many times the room of its text.
_JSON_GROWTH = 12


class ModelFile(NamedTuple):
    """What a model file holds. `notes` are the command line's record of the training table."""

    estimator: Any
    notes: dict[str, Any]
    format_version: int
    written_by: str


def save(estimator: Any, path: FilePath) -> None:
    """Write a fitted estimator to a file, which every later release can open.

    An existing file is replaced only if it is a model file, and once the new one is complete.

    Parameters
    ----------
    estimator
        Any of this package's, alone, calibrated, or in a `Pipeline` with scikit-learn's imputers,
        scalers, encoders, selectors and PCA. Your own `constraints`, `penalty` and `loss` are left
        out, since prediction needs none of them.
    path : str or path
        Used as it is. The usual extension is .model.

    Raises
    ------
    InputError
        With the name of whatever cannot be stored, such as a kernel that is your own function.
        Nothing is written.
    """
    write_model_file(path, estimator, {})


def load(path: FilePath) -> Any:
    """Read an estimator that `save` or ``mil-socp fit`` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        With the same settings, fitted attributes and scores.

    Raises
    ------
    FileFormatError
        If the file is truncated, of another kind, or from a newer release.
    """
    return read_model_file(path).estimator


def write_model_file(path: FilePath, estimator: Any, notes: dict[str, Any]) -> None:
    """Do the work of `save`, with notes beside the estimator."""
    if not isinstance(path, str | os.PathLike):
        raise InputError("The estimator comes first, and then the file's name: save(model, path).")
    encoder, name = Encoder(), type(estimator).__name__
    document = {
        "format_version": FORMAT_VERSION,
        "written_by": mil_socp.__version__,
        "notes": encoder.encode(notes, "notes"),
        "estimator": encoder.encode(estimator, name),
    }
    if tag_of(estimator.__class__) not in ESTIMATORS:
        raise InputError(f"save takes a fitted estimator, not an object of the class {name}.")
    check_is_fitted(estimator)
    check_replaceable(path)
    with (
        atomic_path(path) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_DOCUMENT, json.dumps(document, allow_nan=False, separators=(",", ":")))
        with archive.open(_ARRAYS, "w", force_zip64=True) as member:
            for block in encoder.blocks:
                member.write(block)


def check_replaceable(path: FilePath) -> None:
    """Refuse to put a model in place of a file of another kind."""
    file = os.path.expanduser(path)
    if os.path.isfile(file) and os.path.getsize(file) and not is_model_file(file):
        raise InputError(f"{path} exists, and is not a model file. Choose another name.")


def is_model_file(path: FilePath) -> bool:
    """Tell whether a file starts as a model file does, even if it stops short."""
    with existing_file(path).open("rb") as file:
        start = file.read(_NAME_OFFSET + len(_DOCUMENT))
    has_mark = _ZIP_MARK.startswith(start[: len(_ZIP_MARK)])
    return has_mark and _DOCUMENT.encode().startswith(start[_NAME_OFFSET:])


def read_model_file(path: FilePath) -> ModelFile:
    """Do the work of `load`, and give the notes too."""
    file = existing_file(path)
    if not is_model_file(file):
        raise FileFormatError(
            f"{file}: this is not a mil_socp model file. Those are written by mil_socp.save and "
            "by `mil-socp fit`; a pickle is never opened."
        )
    if not zipfile.is_zipfile(file):
        raise FileFormatError(f"{file}: the model file is truncated. Copy or save it again.")
    try:
        with zipfile.ZipFile(file) as archive:
            size = 2 * archive.getinfo(_ARRAYS).file_size
            size += _JSON_GROWTH * archive.getinfo(_DOCUMENT).file_size
            require_memory(size, f"Loading {file}", "Load it on a machine with more.")
            document = json.loads(archive.read(_DOCUMENT))
            buffer = np.frombuffer(archive.read(_ARRAYS), np.uint8).copy()
        version, writer = document["format_version"], str(document.get("written_by"))
        if version > FORMAT_VERSION:
            raise UnknownPartError(f"the newer format version {version}")
        estimator, notes = decode([document["estimator"], document["notes"]], buffer, version)
        if tag_of(estimator.__class__) not in ESTIMATORS:
            raise ValueError("it holds no estimator")
        return ModelFile(estimator, dict(notes), version, writer)
    except UnknownPartError as error:
        raise FileFormatError(
            f"{file}: the model file has {error}, which only a newer release can know. It was "
            f"written by mil_socp {writer}, and this is {mil_socp.__version__}: upgrade."
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise FileFormatError(f"{file}: the model file is damaged ({cause}).") from error
