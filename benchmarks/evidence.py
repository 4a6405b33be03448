"""How often permutations call a group significant: on simulated noise, and where one is planted."""

import warnings

import numpy as np

import mil_socp as ms
from benchmarks.common import print_table
from mil_socp.exceptions import FitWarning

SIZES = (2, 3, 5, 8, 12, 20)
GROUPS = np.repeat(np.arange(len(SIZES)), SIZES)
# The rows, the folds, the permutations, the signal, and the number of sets.
PLANTED = (
    (100, 1, 19, 1, 60),
    (100, 4, 19, 1, 60),
    (100, 4, 99, 1, 60),
    (300, 1, 19, 1, 30),
    (300, 1, 19, 3, 30),
)


def significant(
    seed: int, planted: int | None, rows: int, folds: int, permutations: int, signal: float
) -> np.ndarray:
    """Tell which groups have p ≤ 0.05. A planted one adds `signal` deviations to a latent score."""
    rng = np.random.default_rng(seed)
    X, latent = rng.normal(size=(rows, len(GROUPS))), rng.normal(size=rows)
    if planted is not None:
        latent += signal * X[:, planted == GROUPS].sum(axis=1) / np.sqrt(SIZES[planted])
    model = {"ckl": ms.CKLClassifier(feature_groups=GROUPS)}
    # Every fit has three quarters of the rows. One fold is quick, but never learns from the rest.
    cv = folds if folds > 1 else [np.split(np.arange(rows), [3 * rows // 4])]
    study = ms.evaluate(model, X, latent > 0, cv=cv, permutations=permutations, random_state=seed)
    return study.kept.loc["ckl", "group"].p.to_numpy() <= 0.05


def main() -> None:
    warnings.simplefilter("ignore", FitWarning)
    noise = np.array([significant(seed, None, 100, 1, 19, 0) for seed in range(200)])
    table = [["noise", 100, 1, 19, 0, len(noise), "", f"{noise.any(axis=1).mean():.1%}"]]
    for *setting, count in PLANTED:
        planted = np.arange(count) % len(SIZES)
        found = np.array([significant(200 + k, own, *setting) for k, own in enumerate(planted)])
        is_planted = np.eye(len(SIZES), dtype=bool)[planted]
        shares = found[is_planted].mean(), (found & ~is_planted).any(axis=1).mean()
        table.append(["one planted group", *setting, count, *map("{:.1%}".format, shares)])
    header = ["data", "rows", "folds", "permutations", "signal", "sets"]
    header += ["the planted group is found", "another is"]
    print_table("Groups with p ≤ 0.05", header, table)


if __name__ == "__main__":
    main()
