"""How often permutations call a group significant: on simulated noise, and where one is planted."""

import warnings

import numpy as np

import mil_socp as ms
from benchmarks.common import print_table
from mil_socp.exceptions import FitWarning

SIZES, PERMUTATIONS = (2, 3, 5, 8, 12, 20), 19
GROUPS = np.repeat(np.arange(len(SIZES)), SIZES)


def significant(seed: int, planted: int | None, rows: int) -> np.ndarray:
    """Tell which groups have p ≤ 0.05. A planted one explains half of a latent score's variance."""
    rng = np.random.default_rng(seed)
    X, latent = rng.normal(size=(rows, len(GROUPS))), rng.normal(size=rows)
    if planted is not None:
        latent += X[:, planted == GROUPS].sum(axis=1) / np.sqrt(SIZES[planted])
    model = {"ckl": ms.CKLClassifier(feature_groups=GROUPS)}
    # One split for each permutation keeps the benchmark to a few minutes.
    cv = [np.split(np.arange(rows), [3 * rows // 4])]
    study = ms.evaluate(model, X, latent > 0, cv=cv, permutations=PERMUTATIONS, random_state=seed)
    return study.kept.loc["ckl", "group"].p.to_numpy() <= 0.05


def main() -> None:
    warnings.simplefilter("ignore", FitWarning)
    noise = np.array([significant(seed, None, 100) for seed in range(200)])
    table = [["noise", 100, len(noise), "", f"{noise.any(axis=1).mean():.1%}"]]
    for rows, count in ((100, 60), (300, 30)):
        planted = np.arange(count) % len(SIZES)
        found = np.array([significant(200 + seed, own, rows) for seed, own in enumerate(planted)])
        is_planted = np.eye(len(SIZES), dtype=bool)[planted]
        shares = found[is_planted].mean(), (found & ~is_planted).any(axis=1).mean()
        table.append(["one planted group", rows, count, *(f"{share:.1%}" for share in shares)])
    header = ["data", "rows", "sets", "the planted group is found", "some other group is"]
    print_table("Groups with p ≤ 0.05", header, table)


if __name__ == "__main__":
    main()
