"""Find a public data file on this machine, or download it once from its pinned address."""

import csv
import os
from functools import cache
from importlib.resources import files
from pathlib import Path

from mil_socp.exceptions import MilSocpError
from mil_socp.io.tables.source import FilePath

DATA_VARIABLE = "MIL_SOCP_DATA"
ADDRESS = "https://raw.githubusercontent.com/{repository}/{commit}/{path}"
_TIMEOUT_SECONDS = 30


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
    downloader = pooch.HTTPDownloader(progressbar=progress, timeout=_TIMEOUT_SECONDS)
    logger = pooch.get_logger()
    was_disabled, logger.disabled = logger.disabled, logger.disabled or not progress
    try:
        return Path(
            pooch.retrieve(
                address, f"sha256:{expected}", target.name, target.parent, downloader=downloader
            )
        )
    except (OSError, ValueError) as error:
        raise DownloadError(f"{name} could not be downloaded: {error}\n{by_hand}") from error
    finally:
        logger.disabled = was_disabled
