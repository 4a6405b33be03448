"""Public data files, found on this machine or downloaded once, and the eMIL paper's twelve sets."""

import csv
import os
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import MilSocpError
from mil_socp.io.bag_files import read_bags
from mil_socp.io.tables.source import FilePath
from mil_socp.support.checks import check_choice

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


class DownloadError(MilSocpError, OSError):
    """A public data file is not on this machine, or is not the one that was published."""


@cache
def manifest() -> dict[str, dict[str, str]]:
    """Return each file's SHA-256 sum, repository, commit and path."""
    lines = files(__package__).joinpath("manifest.tsv").read_text(encoding="utf-8").splitlines()
    return {entry["file"]: entry for entry in csv.DictReader(lines, delimiter="\t")}


def find_local(*places: str) -> Path | None:
    """Return the first of these files that is in the folder which MIL_SOCP_DATA names."""
    folder = os.environ.get(DATA_VARIABLE)
    paths = [Path(folder).expanduser() / place for place in places] if folder else []
    return next((path for path in paths if path.is_file()), None)


def obtain(name: str, *, cache_dir: FilePath | None, download: bool, progress: bool) -> Path:
    """Return the path of a file in the manifest, whose SHA-256 sum has been checked."""
    import pooch

    entry = manifest()[name]
    address, expected = ADDRESS.format(**entry), entry["sha256"]
    if local := find_local(f"files/{name}"):
        if pooch.file_hash(str(local)) != expected:
            raise DownloadError(
                f"{local} is not the published file: its SHA-256 sum differs. "
                f"Remove it, or replace it with {address}."
            )
        return local
    target = Path(cache_dir or pooch.os_cache("mil_socp")).expanduser() / name
    if target.is_file() and pooch.file_hash(str(target)) == expected:
        return target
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
    path = None if find_local(f"files/{file}") else find_local(f"bags/{name}.npz")
    path = path or obtain(file, cache_dir=cache_dir, download=download, progress=progress)
    data = read_bags(path)
    return replace(data, y=np.where(np.asarray(data.y) > 0, 1, -1), credit=credit)
