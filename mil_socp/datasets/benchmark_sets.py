"""The twelve multiple-instance sets of the eMIL paper's Table 1."""

from dataclasses import replace

import numpy as np

from mil_socp.data.bag_data import BagData
from mil_socp.datasets.downloads import find_local, obtain
from mil_socp.io.bag_files import read_bags
from mil_socp.io.tables.source import FilePath
from mil_socp.support.checks import check_choice

_MUSK = "Dietterich, Lathrop and Lozano-Pérez 1997; UCI Machine Learning Repository"
_IMAGES = "Andrews, Tsochantaridis and Hofmann 2002"
_TEXTS = f"{_IMAGES}; OHSUMED (Hersh et al.)"
# Each set's file in the manifest, and its credit.
_SETS = {
    "musk1": ("musk1/clean1.data", _MUSK),
    "musk2": ("musk2/musk2.mat", _MUSK),
    **{
        name: (f"{name}/{name}_100x100_matlab.mat", _IMAGES)
        for name in ("elephant", "fox", "tiger")
    },
    **{f"tst{k}": (f"tst{k}/trec_{k}_200x200_matlab.mat", _TEXTS) for k in (1, 2, 3, 4, 7, 9, 10)},
}
BAG_SETS = tuple(_SETS)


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
    data = read_bags(
        path or obtain(file, cache_dir=cache_dir, download=download, progress=progress)
    )
    return replace(data, y=np.where(np.asarray(data.y) > 0, 1, -1), credit=credit)
