import os
import pickle

import numpy as np
import psutil
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.cluster import sharded
from mil_socp.exceptions import FileFormatError, InputError
from tests.support import brute_force_objective, random_bags

pytest.importorskip("distributed")

BAGS, Y = random_bags(n_bags=40, sizes=(1, 9))
BAGS = [np.column_stack([bag, np.full(len(bag), 0.1)]) for bag in BAGS]
SERIAL = ms.EMIL(ms.Ellipsoids.from_bags(BAGS), Y)
W = np.array([0.5, 0.2, -0.3, 0.1, 1.0])
QUICK = {"deltas": (1.0, 0.1), "tol": 1e-2}


@pytest.fixture
def shards(tmp_path):
    return ms.write_shards(tmp_path, BAGS, Y, n_shards=5)


def assert_same_slopes(model, serial):
    for delta in (1.0, 0.01):
        found, expected = model.smoothed(W, -0.7, delta), serial.smoothed(W, -0.7, delta)
        for name in ("value", "w", "b"):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-10, 1e-12)
    assert model.objective(W, -0.7) == pytest.approx(serial.objective(W, -0.7), rel=1e-10)


def test_the_fit_finishes_when_a_worker_process_is_killed(shards):
    with ms.cluster.connect(n_workers=2) as client, ms.ShardedEMIL(shards) as model:
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        listening = [
            connection.laddr.ip
            for process in (psutil.Process(), *workers)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert set(listening) == {"127.0.0.1"}
        assert_same_slopes(model, SERIAL)
        assert all(client.has_what().values())
        loop = ms.LBFGS(tol=1e-3, callback=lambda entry: entry.index == 1 and workers[0].kill())
        result = loop.run(model)
        assert not workers[0].is_running()
        assert_same_slopes(model, SERIAL)
    assert result.converged
    assert result.objective == pytest.approx(ms.LBFGS().run(SERIAL).objective, rel=1e-2)
    expected = brute_force_objective(BAGS, Y, result.solution.w, result.solution.b, 1.0)
    assert result.objective == pytest.approx(expected, rel=1e-10)


def test_a_changed_file_and_a_lost_cluster_are_errors(shards, threaded_cluster):
    with threaded_cluster() as cluster, ms.cluster.connect(cluster) as client:
        model, other = ms.ShardedEMIL(shards), ms.ShardedEMIL(shards, timeout=0.2)
        for path in shards:
            ms.write_bags(path, BAGS[:2], Y[:2])
        client.sync(cluster.workers[0].close)
        with pytest.raises(FileFormatError, match=r"shard-0000\d.npz has changed"):
            model.objective(W, 0)
        client.sync(cluster.workers[1].close)
        with pytest.raises(ms.cluster.ClusterError, match="no workers"):
            other.objective(W, 0)
    with pytest.raises(ms.cluster.ClusterError, match="not connected"):
        model.objective(W, 0)


def test_one_class_a_shard_any_labels_and_any_format(client, tmp_path):
    labels, rule = np.where(Y > 0, "sick", "healthy"), ms.GaussianKappa(0.3)
    paths = [tmp_path / name for name in ("a.csv", "b.arff", "c.npz")]
    ms.write_bags(paths[0], BAGS[0::2], labels[0::2])
    ms.write_bags(paths[1], BAGS[1:20:2], labels[1:20:2])
    ms.write_bags(paths[2], [sparse.csr_array(bag) for bag in BAGS[21::2]], labels[21::2])
    shapes = ms.Ellipsoids.from_bags(BAGS, kappa=rule)
    serial = ms.EMIL(shapes, Y, lam=3, weights=np.where(Y > 0, 2, 1))
    with ms.ShardedEMIL(
        paths, lam=3, kappa=rule, class_weight={"sick": 2}, pos_label="sick"
    ) as model:
        assert_same_slopes(model, serial)
        np.testing.assert_allclose(model.columns.means, serial.columns.means)
        np.testing.assert_allclose(model.columns.variances, serial.columns.variances)
        assert model.weights.sum() == serial.weights.sum()
        result = ms.LBFGS(**QUICK).run(model)
    with pytest.raises(ms.cluster.ClusterError, match="closed"):
        model.objective(W, 0)
    classifier = pickle.loads(pickle.dumps(model.classifier(result)))
    scores = serial.scores(result.solution.w, result.solution.b)
    np.testing.assert_allclose(classifier.decision_function(BAGS), scores)
    assert classifier.score(BAGS, labels) > 0.8
    assert result.objective < 1.01 * ms.LBFGS().run(serial).objective


def test_a_start_from_a_small_sample_ends_as_low(client, tmp_path, monkeypatch):
    data = ms.datasets.make_witness_bags(300, positive_fraction=0.1, shift=2, random_state=0)
    ms.write_shards(tmp_path, data, n_shards=2)
    monkeypatch.setattr(sharded, "_SAMPLE_BYTES", 10_000)
    with ms.ShardedEMIL(tmp_path) as model:
        result = ms.LBFGS(**QUICK).run(model)
    serial = ms.LBFGS(**QUICK).run(ms.EMIL(ms.Ellipsoids.from_bags(data.bags), data.y))
    assert result.objective < 1.02 * serial.objective < result.history[0].objective


@pytest.mark.parametrize("positive_fraction", [0.5, 0.2])
def test_equal_means_leave_the_origin(client, tmp_path, positive_fraction):
    data = ms.datasets.make_spread_bags(60, positive_fraction=positive_fraction, random_state=0)
    ms.write_shards(tmp_path, data, n_shards=3)
    with ms.ShardedEMIL(tmp_path) as model:
        result = ms.LBFGS(**QUICK).run(model)
    assert model.classifier(result).score(data.bags, data.y) > 0.95


def test_restarts_share_the_shards(client, shards):
    loop, start = ms.LBFGS(restarts=2, random_state=0, deltas=[1.0], tol=0.1), (W, 0.0)
    with ms.cluster.parallel(client), ms.ShardedEMIL(shards) as model:
        result = loop.run(model, start)
    assert result.history[-1].restart == 2
    assert result.objective == pytest.approx(loop.run(SERIAL, start).objective)


def test_cccp_is_refused(client, shards):
    with ms.ShardedEMIL(shards) as model, pytest.raises(InputError, match="Use LBFGS"):
        ms.CCCP().run(model, (W, 0.0))


@pytest.mark.parametrize(
    ("bags", "y", "message"),
    [
        (None, None, r"odd\.npz: there is no such file"),
        (BAGS[:2], None, r"odd\.npz: the bags have no labels"),
        (BAGS[:2], [1, 1], "one class only"),
        (BAGS[:2], [2, 3], r"two classes, but with .*odd\.npz"),
        ([np.ones((2, 3))], [-1], r"odd\.npz has 3 features"),
    ],
)
def test_a_bad_shard_is_named(client, tmp_path, bags, y, message):
    ms.write_bags(tmp_path / "good.npz", BAGS[:2], [1, 1])
    if bags is not None:
        ms.write_bags(tmp_path / "odd.npz", bags, y)
    with pytest.raises(InputError, match=message):
        ms.ShardedEMIL([tmp_path / "good.npz", tmp_path / "odd.npz"])


def test_bad_lists_of_shards(client, tmp_path):
    for given, message in ((tmp_path, "no shards"), (BAGS, "paths"), (["a.npz"] * 2, "2 times")):
        with pytest.raises(InputError, match=message):
            ms.ShardedEMIL(given)
