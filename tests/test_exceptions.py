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
    assert not issubclass(kind, ms.exceptions.MilSocpError) or kind("why").cause is None
    assert str(pickle.loads(pickle.dumps(kind("why")))) == "why"


def as_flag(name, value):
    return f"--{name} {value or ''}".strip()


def test_an_error_carries_its_setting_and_cause_through_a_pickle(tmp_path):
    (tmp_path / "t.csv").write_text("`lam`,label=\n1,2\n3,4\n")
    with pytest.raises(ms.exceptions.FileFormatError, match="Name it with bag=") as caught:
        ms.read_bags(tmp_path / "t.csv")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.setting, error.cause) == ("bag", "no_bag_column")
    assert "among '`lam`', 'label='. Name it with --bag." in ms.exceptions.reworded(error, as_flag)


def test_a_warning_of_any_class_can_be_reworded():
    warning = RuntimeWarning(ms.exceptions.Message("Raise `tol=0.1`, or run `pip install x`."))
    assert str(warning) == "Raise tol=0.1, or run `pip install x`."
    assert ms.exceptions.reworded(warning, as_flag) == "Raise --tol 0.1, or run `pip install x`."
