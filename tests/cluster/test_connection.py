import socket

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.support import objectives, random_bags, random_model

distributed = pytest.importorskip("distributed")


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_cluster_is_an_error(listening):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        with (
            pytest.raises(ms.cluster.ClusterError, match=f"answered at {address} within 0.2 s"),
            ms.cluster.connect(address, timeout=0.2),
        ):
            pass


def test_a_cluster_without_workers_is_an_error(threaded_cluster):
    with (
        threaded_cluster(0) as cluster,
        pytest.raises(ms.cluster.ClusterError, match="no workers"),
        ms.cluster.connect(cluster, timeout=0.2),
    ):
        pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cluster": 8786}, "must be a Client"),
        ({"cluster": "127.0.0.1"}, "a scheduler's address"),
        ({"n_workers": 0}, "n_workers"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message), ms.cluster.connect(**settings):
        pass


def test_only_what_was_opened_is_closed(client):
    with ms.cluster.connect(client.scheduler.address) as second:
        assert second is not client
        assert len(second.nthreads()) == 2
    with ms.cluster.connect() as current:
        assert current is client
    assert (second.status, client.status) == ("closed", "running")


def test_restarts_run_on_the_workers(client):
    model, loop, before = random_model(), ms.LBFGS(restarts=3, random_state=0), tasks_run(client)
    with ms.cluster.parallel(client):
        result = loop.run(model)
    assert tasks_run(client) > before
    np.testing.assert_allclose(objectives(result), objectives(loop.run(model)))


def test_searches_run_on_the_workers(client):
    bags, y = random_bags()
    search, before = GridSearchCV(ms.EMILClassifier(), {"lam": [1, 30]}, cv=2), tasks_run(client)
    with ms.cluster.parallel(client.scheduler.address):
        scores = search.fit(bags, y).cv_results_["mean_test_score"]
    assert tasks_run(client) > before
    np.testing.assert_array_equal(scores, search.fit(bags, y).cv_results_["mean_test_score"])


def test_a_study_s_warnings_come_back_from_the_workers(client, tmp_path):
    with ms.cluster.parallel(client), pytest.warns(ConvergenceWarning):
        study = ms.evaluate(ms.EMILClassifier(max_iter=1), *random_bags(), cv=2, baseline=False)
    study.write(tmp_path / "report.html")
    assert "warned in 2 of 2 folds" in (tmp_path / "report.html").read_text("utf-8")
