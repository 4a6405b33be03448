import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from scipy import sparse

from mil_socp import datasets
from mil_socp.data.segments import stack_rows
from mil_socp.datasets import downloads
from mil_socp.exceptions import InputError
from mil_socp.io.bag_files import read_bags, write_bags

MUSK = "musk1/clean1.data"
SIMULATED = b"M-1,1_1,1,2,1.\nN-2,2_1,5,6,0.\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(self.server.body))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """Stand in for the real address, on loopback, with a simulated MUSK1."""
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.requests, http.status, http.body = [], 200, SIMULATED
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        address = f"http://127.0.0.1:{http.server_port}/{{repository}}/{{commit}}/{{path}}"
        monkeypatch.setattr(downloads, "ADDRESS", address)
        checksum = hashlib.sha256(SIMULATED).hexdigest()
        monkeypatch.setitem(downloads.manifest()[MUSK], "sha256", checksum)
        monkeypatch.delenv("MIL_SOCP_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield http
        http.shutdown()
        thread.join()


def test_a_set_is_downloaded_once_with_a_progress_bar(server, tmp_path, capsys):
    for _ in range(2):
        data = datasets.fetch_bags("MUSK1", cache_dir=tmp_path)
    assert data.y.tolist() == [1, -1]
    assert "Dietterich" in data.credit
    assert server.requests == ["/{repository}/{commit}/{path}".format(**downloads.manifest()[MUSK])]
    assert "100%" in capsys.readouterr().err


def test_a_damaged_cache_is_fetched_again(server, tmp_path):
    (tmp_path / "musk1").mkdir()
    (tmp_path / MUSK).write_bytes(SIMULATED[:20])
    assert len(datasets.fetch_bags("musk1", cache_dir=tmp_path, progress=False).bags) == 2


@pytest.mark.parametrize(("status", "message"), [(200, "SHA256"), (404, "404")])
def test_a_failed_download_is_not_kept(server, tmp_path, status, message):
    server.status, server.body = status, b"something else"
    with pytest.raises(datasets.DownloadError, match=f"(?s){message}.*MIL_SOCP_DATA"):
        datasets.fetch_bags("musk1", cache_dir=tmp_path, progress=False)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_data_folder_is_looked_in_first(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MIL_SOCP_DATA", str(tmp_path))
    with pytest.raises(datasets.DownloadError, match="download=False"):
        datasets.fetch_bags("musk1", cache_dir=tmp_path, download=False)
    (tmp_path / "bags").mkdir()
    write_bags(tmp_path / "bags" / "musk1.npz", datasets.make_witness_bags(5, random_state=0))
    assert len(datasets.fetch_bags("musk1", cache_dir=tmp_path).bags) == 5
    (tmp_path / "files" / "musk1").mkdir(parents=True)
    (tmp_path / "files" / MUSK).write_bytes(SIMULATED)
    assert len(datasets.fetch_bags("musk1", cache_dir=tmp_path).bags) == 2
    (tmp_path / "files" / MUSK).write_bytes(SIMULATED * 2)
    with pytest.raises(datasets.DownloadError, match="not the published file"):
        datasets.fetch_bags("musk1", cache_dir=tmp_path)
    assert not server.requests


def test_an_unknown_name_lists_the_sets():
    with pytest.raises(InputError, match="Did you mean 'elephant'"):
        datasets.fetch_bags("elefant", download=False)


@pytest.mark.parametrize("name", datasets.BAG_SETS)
def test_each_set_matches_its_prepared_copy(data_dir, name):
    data = datasets.fetch_bags(name, download=False)
    truth = read_bags(data_dir / "bags" / f"{name}.npz")
    assert np.array_equal(data.y, truth.y)
    assert [bag.shape for bag in data.bags] == [bag.shape for bag in truth.bags]
    assert abs(stack_rows(data.bags) - stack_rows(truth.bags)).max() < 1e-5
    assert sparse.issparse(data.bags[0]) == name.startswith("tst")


def test_p300_epochs_match_their_prepared_copy(data_dir):
    data = datasets.fetch_p300(download=False)
    with np.load(data_dir / "kernels" / "p300_bci2_iib.npz") as truth:
        for key in ("X", "channel_xy"):
            np.testing.assert_allclose(getattr(data, key), truth[key], rtol=1e-6, atol=1e-6)
        for key in set(truth) - {"X", "channel_xy", "onset_sample", "run_files"}:
            assert np.array_equal(getattr(data, key), truth[key]), key
