"""Slow and obvious versions of the poolings and losses, and small simulated bags."""

import numpy as np
from scipy.special import logsumexp

import mil_socp as ms


def top(z, k):
    k = min(k, len(z))
    return sum(np.clip(k - rank, 0, 1) * v for rank, v in enumerate(sorted(z, reverse=True))) / k


POOLINGS = {
    "ellipsoid": ("ellipsoid", lambda z: z.mean() + (z.std(ddof=1) if len(z) > 1 else 0)),
    "mean": ("mean", np.mean),
    "max": ("max", np.max),
    "top 2.5": (ms.TopK(2.5), lambda z: top(z, 2.5)),
    "soft-max": (ms.SoftMax(0.5), lambda z: 0.5 * (logsumexp(z / 0.5) - np.log(len(z)))),
}
LOSSES = {
    "hinge": lambda f, y: max(0, 1 - y * f),
    "logistic": lambda f, y: np.log1p(np.exp(-y * f)),
    "squared": lambda f, y: (y - f) ** 2 / 2,
    "epsilon": lambda f, y: max(0, abs(y - f) - 0.1),
}


def simulated(seed=0, count=24, width=4):
    """Bags of one to six instances, their labels, numeric targets and weights."""
    rng = np.random.default_rng(seed)
    bags = [rng.normal(size=(size, width)) for size in 1 + np.arange(count) // 2 % 6]
    y = np.where(np.arange(count) % 2, 1.0, -1.0)
    for bag in np.array(bags, dtype=object)[y > 0]:
        bag[0, :2] += [2.5, -1.5]
    targets = np.array([np.max(bag[:, 0] - bag[:, 1]) for bag in bags]) + rng.normal(0, 0.2, count)
    return bags, y, targets, rng.uniform(0.5, 2, count)


def brute_force(bags, y, weights, pool, loss, lam, w, b):
    losses = [loss(pool(bag @ w) + b, target) for bag, target in zip(bags, y, strict=True)]
    return weights @ losses + lam / 2 * w @ w
