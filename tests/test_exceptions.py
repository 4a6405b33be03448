"""Errors cross from Dask's workers through tblib, which rebuilds them with `__new__`."""

import pickle

import pytest

import mil_socp as ms
from mil_socp.io.tables.source import _NoSuchFileError

KINDS = [getattr(ms.exceptions, name) for name in ms.exceptions.__all__]


@pytest.mark.parametrize(
    "kind", [*KINDS, _NoSuchFileError, ms.cluster.ClusterError, ms.datasets.DownloadError]
)
def test_every_error_can_be_rebuilt_in_another_process(kind):
    assert type(kind.__new__(kind, "why")) is kind
    assert str(pickle.loads(pickle.dumps(kind("why")))) == "why"
