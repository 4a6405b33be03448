import os
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def own_environment():
    """Dask sets OMP_NUM_THREADS for its workers here, which would change later rounding."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def no_figure_left_open():
    """A plot that is given no axes draws on the current figure, whichever test opened it."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data. Tests that ask for it skip where there is none."""
    folder = os.environ.get("MIL_SOCP_DATA")
    if not folder:
        pytest.skip("MIL_SOCP_DATA is not set")
    return Path(folder)
