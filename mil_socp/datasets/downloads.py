"""Public data, found on this machine or downloaded once: twelve sets of bags, and the P300 EEG."""

import csv
import os
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import MilSocpError
from mil_socp.io.bag_files import read_bags
from mil_socp.io.tables.source import FilePath
from mil_socp.support.checks import check_choice
from mil_socp.support.types import Array, Indices

DATA_VARIABLE = "MIL_SOCP_DATA"
ADDRESS = "https://raw.githubusercontent.com/{repository}/{commit}/{path}"
_TIMEOUT_SECONDS = 30
_MUSK = "Dietterich, Lathrop and Lozano-Pérez 1997; UCI Machine Learning Repository"
_IMAGES = "Andrews, Tsochantaridis and Hofmann 2002"
_TEXTS = f"{_IMAGES}; OHSUMED (Hersh et al.)"
# Each set's file in the manifest, and its credit.
_SETS = {
    "musk1": ("musk1/clean1.data", _MUSK),
    "musk2": ("musk2/musk2.mat", _MUSK),
    **{k: (f"{k}/{k}_100x100_matlab.mat", _IMAGES) for k in ("elephant", "fox", "tiger")},
    **{f"tst{k}": (f"tst{k}/trec_{k}_200x200_matlab.mat", _TEXTS) for k in (1, 2, 3, 4, 7, 9, 10)},
}
BAG_SETS = tuple(_SETS)
_P300 = "BCI Competition II, set IIb; Wadsworth Center (Wolpaw, Schalk and Krusienski)"
# Each run's file, its session, and the word that was spelt in it.
_RUNS = (
    ("AAS010R01", 10, "CAT"),
    ("AAS010R02", 10, "DOG"),
    ("AAS011R01", 11, "HAT"),
    ("AAS011R02", 11, "HAT"),
    ("AAS012R03", 12, "HAM"),
    ("AAS012R04", 12, "PIE"),
)
_GRID = "ABCDEFGHIJKLMNOPQRSTUVWXYZ123456789_"
_SIDE, _REPETITIONS = 6, 15
_FLASHES = 2 * _SIDE * _REPETITIONS  # for each character
_HERTZ, _BAND, _PADDING = 240, (0.1, 10), 4800
_FRAME_OFFSETS = 12 * np.arange(14)


class DownloadError(MilSocpError, OSError):
    """A public data file is not on this machine, or is not the one that was published."""


@cache
def manifest() -> dict[str, dict[str, str]]:
    """Return each file's SHA-256 sum, repository, commit and path."""
    lines = files(__package__).joinpath("manifest.tsv").read_text(encoding="utf-8").splitlines()
    return {entry["file"]: entry for entry in csv.DictReader(lines, delimiter="\t")}


def _local(place: str) -> Path | None:
    """Return this file of the folder that MIL_SOCP_DATA names, if it is there."""
    path = Path(folder := os.environ.get(DATA_VARIABLE, ""), place).expanduser()
    return path if folder and path.is_file() else None


def obtain(name: str, *, cache_dir: FilePath | None, download: bool, progress: bool) -> Path:
    """Return the path of a file in the manifest, whose SHA-256 sum has been checked."""
    import pooch

    entry = manifest()[name]
    address, expected = ADDRESS.format(**entry), entry["sha256"]
    local = _local(f"files/{name}")
    target = local or Path(cache_dir or pooch.os_cache("mil_socp")).expanduser() / name
    if target.is_file() and pooch.file_hash(str(target)) == expected:
        return target
    if local:
        raise DownloadError(f"{local} is not the published file, {address}. Remove or replace it.")
    by_hand = f"Save {address} as {target}, or as files/{name} in the folder {DATA_VARIABLE} names."
    if not download:
        raise DownloadError(f"{name} is not on this machine, and download=False. {by_hand}")
    fetch = pooch.HTTPDownloader(progressbar=progress, timeout=_TIMEOUT_SECONDS)
    pooch.get_logger().setLevel("INFO" if progress else "WARNING")
    try:
        pooch.retrieve(address, f"sha256:{expected}", target.name, target.parent, downloader=fetch)
    except (OSError, ValueError) as error:
        raise DownloadError(f"{name} could not be downloaded: {error}\n{by_hand}") from error
    return target


def fetch_bags(
    name: str, *, cache_dir: FilePath | None = None, download: bool = True, progress: bool = True
) -> BagData:
    """Return one of the twelve benchmark sets, which is downloaded the first time.

    The folder that the environment variable MIL_SOCP_DATA names is looked in first.

    Parameters
    ----------
    name : str
        One of `BAG_SETS`: "musk1", "musk2", "elephant", "fox", "tiger", "tst1", "tst2", "tst3",
        "tst4", "tst7", "tst9" or "tst10".
    cache_dir : str or path, optional
        Where downloads are kept. The default is the user's cache folder.
    download : bool
        If False, a set that is not on this machine is an error.
    progress : bool
        Whether a download shows a progress bar.

    Returns
    -------
    BagData
        With labels of ±1, the features as published, and the set's `credit`. The TST sets are
        sparse.
    """
    name = check_choice("name", name.lower() if isinstance(name, str) else name, BAG_SETS)
    file, credit = _SETS[name]
    path = None if _local(f"files/{file}") else _local(f"bags/{name}.npz")
    path = path or obtain(file, cache_dir=cache_dir, download=download, progress=progress)
    data = read_bags(path)
    return replace(data, y=np.where(np.asarray(data.y) > 0, 1, -1), credit=credit)


@dataclass(frozen=True, eq=False, repr=False)
class P300Data:
    """One epoch for each flash of a row or column of the speller.

    Attributes
    ----------
    X : ndarray of shape (n_epochs, 64, 14)
        Channels by frames, in the amplifier's units.
    y : ndarray of shape (n_epochs,)
        +1 where the flash lit the character being spelt, and -1 elsewhere.
    channels : list of str
    channel_xy : ndarray of shape (64, 2)
        Positions on the scalp, seen from above, with the nose towards +y.
    times_ms : ndarray of shape (14,)
        Each frame's time after the flash.
    session, run, character, repetition : ndarray of shape (n_epochs,)
        Neighbouring epochs overlap, so split by `run` or `character`, each counted from 0.
    stimulus_code : ndarray of shape (n_epochs,)
        1 to 6 for the columns of `grid`, and 7 to 12 for its rows.
    target_chars : ndarray of str, of shape (n_characters,)
    grid : ndarray of str, of shape (6, 6)
    credit : str
    """

    X: Array
    y: Indices
    channels: list[str]
    channel_xy: Array
    times_ms: Array
    session: Indices
    run: Indices
    character: Indices
    repetition: Indices
    stimulus_code: Indices
    target_chars: NDArray[Any]
    grid: NDArray[Any]
    credit: str = _P300

    def __repr__(self) -> str:
        return "P300Data({} epochs, {} channels, {} frames)".format(*self.X.shape)


def fetch_p300(
    *, cache_dir: FilePath | None = None, download: bool = True, progress: bool = True
) -> P300Data:
    """Return 3,240 epochs from six of the set's 19 runs, which are downloaded the first time.

    Each run is band-passed from 0.1 to 10 Hz, with no shift in phase, and 14 frames are taken
    50 ms apart from the start of each flash. The folder that MIL_SOCP_DATA names is looked in
    first.

    Parameters
    ----------
    cache_dir, download, progress
        As for `fetch_bags`. The runs take 23 MB.

    Returns
    -------
    P300Data
    """
    path_of = partial(obtain, cache_dir=cache_dir, download=download, progress=progress)
    channels, positions = _read_electrodes(path_of("p300/eloc64.txt"))
    epochs, codes = zip(*(_read_run(path_of(f"p300/{run[0]}.mat")) for run in _RUNS), strict=True)
    code = np.concatenate(codes)
    run = np.repeat(np.arange(len(_RUNS)), [len(part) for part in codes])
    character, flash = np.divmod(np.arange(len(code)), _FLASHES)
    text = "".join(word for _, _, word in _RUNS)
    row, column = np.divmod(np.array([_GRID.index(letter) for letter in text])[character], _SIDE)
    return P300Data(
        X=np.concatenate(epochs),
        y=np.where((code == 1 + column) | (code == 1 + _SIDE + row), 1, -1),
        channels=channels,
        channel_xy=positions,
        times_ms=_FRAME_OFFSETS * 1000 / _HERTZ,
        session=np.array([session for _, session, _ in _RUNS])[run],
        run=run,
        character=character,
        repetition=flash // (2 * _SIDE),
        stimulus_code=code,
        target_chars=np.array(list(text)),
        grid=np.array(list(_GRID)).reshape(_SIDE, _SIDE),
    )


def _read_run(path: Path) -> tuple[Array, Indices]:
    """Return a run's epochs, and the stimulus code of each."""
    from scipy import io, signal

    run = io.loadmat(path, variable_names=("signal", "Flashing", "StimulusCode"))
    sections = signal.butter(4, _BAND, btype="bandpass", fs=_HERTZ, output="sos")
    filtered = signal.sosfiltfilt(
        sections, run["signal"].astype(float), axis=0, padtype="even", padlen=_PADDING
    )
    onsets = np.flatnonzero(np.diff(run["Flashing"].ravel().astype(int), prepend=0) > 0)
    epochs = filtered[onsets[:, None] + _FRAME_OFFSETS].transpose(0, 2, 1)
    return np.ascontiguousarray(epochs), run["StimulusCode"].ravel()[onsets].astype(np.intp)


def _read_electrodes(path: Path) -> tuple[list[str], Array]:
    """Read lines of number, angle from the nose, radius, and a name padded with dots."""
    table = np.array(path.read_text(encoding="ascii").split()).reshape(-1, 4)
    angle, radius = np.radians(table[:, 1].astype(float)), table[:, 2].astype(float)
    # The 10-10 system has capitals throughout, but for z and the p of Fp.
    names = [name.rstrip(".").upper().replace("Z", "z").replace("FP", "Fp") for name in table[:, 3]]
    return names, np.column_stack([radius * np.sin(angle), radius * np.cos(angle)])
