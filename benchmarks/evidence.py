"""How often permutations call a group significant: on simulated noise, and where one is planted."""

import warnings

import numpy as np

import mil_socp as ms
from benchmarks.common import print_table
from mil_socp.exceptions import FitWarning

ROWS, SIZES, PERMUTATIONS = 100, (2, 3, 5, 8, 12, 20), 19
GROUPS = np.repeat(np.arange(len(SIZES)), SIZES)


def significant(seed: int, planted: int | None) -> np.ndarray:
    """Tell which groups have p ≤ 0.05. A planted one explains half of a latent score's variance."""
    rng = np.random.default_rng(seed)
    X, latent = rng.normal(size=(ROWS, len(GROUPS))), rng.normal(size=ROWS)
    if planted is not None:
        latent += X[:, planted == GROUPS].sum(axis=1) / np.sqrt(SIZES[planted])
    model = {"ckl": ms.CKLClassifier(feature_groups=GROUPS)}
    study = ms.evaluate(model, X, latent > 0, cv=2, permutations=PERMUTATIONS, random_state=seed)
    return study.kept.loc["ckl", "group"].p.to_numpy() <= 0.05


def main() -> None:
    warnings.simplefilter("ignore", FitWarning)
    noise = np.array([significant(seed, None) for seed in range(200)])
    planted = np.arange(60) % len(SIZES)
    found = np.array([significant(200 + seed, own) for seed, own in enumerate(planted)])
    is_planted = np.eye(len(SIZES), dtype=bool)[planted]
    rows = [
        ["noise", len(noise), "", f"{noise.any(axis=1).mean():.1%}"],
        [
            "one planted group",
            len(found),
            f"{found[is_planted].mean():.1%}",
            f"{(found & ~is_planted).any(axis=1).mean():.1%}",
        ],
    ]
    header = ["data", "sets", "the planted group is found", "some other group is"]
    print_table("Groups with p ≤ 0.05", header, rows)


if __name__ == "__main__":
    main()
