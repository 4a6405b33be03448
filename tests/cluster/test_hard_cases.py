"""Restarted workers, rare positives, and a positive class that sorts first."""

import os

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.exceptions import FitWarning, ReadingWarning
from tests.support import random_bags

pytest.importorskip("distributed")

BAGS, Y = random_bags(n_bags=20)
QUICK = ms.LBFGS(deltas=(1.0, 0.1), tol=1e-2)


def test_the_shards_are_read_again_after_every_worker_is_restarted(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    before = dict(os.environ)
    ms.write_shards(tmp_path, BAGS, Y, n_shards=2)
    with ms.cluster.connect(n_workers=1) as client, ms.ShardedEMIL(tmp_path) as model:
        expected = model.objective(np.ones(4), 0)
        client.restart_workers(list(client.nthreads()), timeout=120)
        assert model.objective(np.ones(4), 0) == expected
        client.restart(timeout=120)
        assert model.objective(np.ones(4), 0) == expected
    assert dict(os.environ) == before


def test_rare_positives_leave_the_origin(client, tmp_path):
    Z = np.random.default_rng(20).normal(size=(120, 50, 6))
    Z[:15, :, 0] += 0.15
    Z[:15, :2, 1] += 3
    ms.write_shards(tmp_path, Z, np.arange(120) < 15, n_shards=1)
    with ms.ShardedEMIL(tmp_path, lam=0.1) as model:
        assert ms.LBFGS().run(model).objective <= 28.8


@pytest.mark.parametrize("named", [None, "cancer"])
def test_the_positive_class_is_named_or_found(client, tmp_path, named):
    labels = np.where(Y > 0, "cancer", "normal")
    ms.write_shards(tmp_path, BAGS, labels, n_shards=2)
    with ms.ShardedEMIL(tmp_path, pos_label=named) as model:
        assert model.pos_label == "cancer"
        result = QUICK.run(model)
    scores = ms.Ellipsoids.from_bags(BAGS).scores(result.solution.w, result.solution.b)
    classifier = model.classifier(result)
    np.testing.assert_allclose(classifier.decision_function(BAGS), -scores)
    assert classifier.score(BAGS, labels) > 0.8


def test_a_fit_that_stays_at_the_origin_says_so(client, tmp_path):
    ms.write_shards(tmp_path, [np.ones((2, 2))] * 4, [0, 1] * 2, n_shards=1)
    with ms.ShardedEMIL(tmp_path) as model, pytest.warns(FitWarning, match="w = 0"):
        model.classifier(QUICK.run(model))


def test_bags_that_a_worker_leaves_out_are_named(client, tmp_path):
    rows = [f"b{k},{'NA' if k == 3 else k % 2},{k + step}" for k in range(8) for step in (0, 1)]
    (path := tmp_path / "shard.csv").write_text("\n".join(["bag,label,f", *rows]))
    with pytest.warns(ReadingWarning, match="1 of 8 bags have no label.*'b3'"):
        ms.ShardedEMIL([path]).close()
