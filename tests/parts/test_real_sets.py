"""Each pooling on standardised public data at λ = 10, against where CCCP in plain cvxpy ends."""

from itertools import pairwise

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.loops.local_search import pooled_starts
from tests.parts_support import LOSSES, POOLINGS, brute_force
from tests.support import real_bags

# The higher of its two ends: from the SVM on the centres, and from the ellipsoids' solution.
ENDS = {
    "musk1": {"max": 20.18, "top 2.5": 24.75, "soft-max": 19.64},
    "elephant": {"max": 47.42, "top 2.5": 48.33, "soft-max": 49.51},
}


@pytest.mark.parametrize("name", ENDS)
@pytest.mark.parametrize("pooling", ENDS["musk1"])
def test_both_loops_end_as_low_as_plain_cvxpy(data_dir, name, pooling):
    bags, y = real_bags(data_dir, name, standardise=True)
    given, pool = POOLINGS[pooling]
    for method in ("lbfgs", "auto"):
        fit = ms.EMILClassifier(lam=10, pooling=given, method=method).fit(bags, y)
        w, b, result = fit.coef_[0], fit.intercept_[0], fit.result_[0]
        assert fit.objective_[0] <= 1.02 * ENDS[name][pooling]
        slow = brute_force(bags, y, np.ones(len(y)), pool, LOSSES["hinge"], 10, w, b)
        assert fit.objective_[0] == pytest.approx(slow)
    assert all(b.objective <= a.objective for a, b in pairwise(result.history))
    step = result.subproblem(fit.make_models(bags, y)[0], -1)
    native, general = (ms.backends.solve(step, solver).report for solver in ("native", "clarabel"))
    assert native.value == pytest.approx(general.value, rel=1e-5)


@pytest.mark.parametrize("seed", [4, 7])
def test_rare_witnesses_among_real_patches_end_no_higher_than_from_the_means_fit(data_dir, seed):
    with np.load(data_dir / "cohorts" / "colon_resnet18.npz") as file:
        X, patients, ill = file["X"].astype(np.float32), file["bag"], file["instance_y"] > 0
    X, rng, y = (
        (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9),
        np.random.default_rng(seed),
        [1, -1] * 50,
    )
    kept = np.isin(patients, rng.permutation(98)[:49])
    pools = X[kept & ill], X[kept & ~ill]
    # Made-up bags of 300 patches, with 3 to 15 cancerous ones in each positive bag.
    bags = [
        np.vstack(
            [
                rng.choice(pool, n, replace=False)
                for pool, n in zip(pools, (k, 300 - k), strict=True)
            ]
        )
        for k in rng.integers(3, 16, 100) * np.greater(y, 0)
    ]
    fit = ms.EMILClassifier(pooling=ms.SoftMax(0.5)).fit(bags, y)
    means = ms.EMILClassifier(pooling="mean").fit(bags, y).result_[0]
    assert fit.objective_[0] <= 1.01 * ms.LBFGS().run(fit.make_models(bags, y)[0], means).objective
    (model,) = fit.make_models(bags, y)
    ends = [ms.LBFGS().run(model, one).objective for one in pooled_starts(model, means.solution)]
    assert fit.objective_[0] <= 1.01 * min(ends)
