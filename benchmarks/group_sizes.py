"""How often CKL keeps small and large groups where the labels are noise."""

import warnings

import numpy as np
from sklearn.preprocessing import scale

import mil_socp as ms
from benchmarks.common import data_dir, print_table

PERMUTATIONS = 40
EXPONENTS = ((0.5, 0.5), (1, 0), (1, 1))


def load() -> tuple[np.ndarray, np.ndarray, dict[str, list[int]]]:
    """Return miniACC's RNA, the patients' vital status, and the Hallmark sets' columns."""
    with np.load(data_dir() / "survival" / "mini_acc.npz") as file:
        status = dict(zip(file["patient"], file["vital_status"], strict=True))
        X, genes, ids = (
            scale(np.log1p(file["rna"], dtype=float)),
            file["rna_features"],
            file["rna_ids"],
        )
    gmt = data_dir() / "files" / "gene_sets" / "hallmark.gmt"
    sets = ms.read_groups(gmt, columns=genes)
    columns = {name: np.flatnonzero(np.isin(genes, held)).tolist() for name, held in sets.items()}
    return X, np.array([status[patient] for patient in ids]), columns


def shares_kept(estimator: ms.CKLClassifier, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the share of fits that keep a group, among the smallest and the largest quarter."""
    rng, groups = np.random.default_rng(0), estimator.feature_groups
    fits = (estimator.fit(X, rng.permutation(y)) for _ in range(PERMUTATIONS))
    kept = np.mean([fit.group_relevance_[0] > 0 for fit in fits], axis=0)
    by_size = kept[np.argsort([len(held) for held in groups.values()], kind="stable")]
    return by_size[: len(kept) // 4].mean(), by_size[-(len(kept) // 4) :].mean()


def main() -> None:
    # Many fits to noise warn that they learnt nothing.
    warnings.simplefilter("ignore", UserWarning)
    X, y, groups = load()
    rows = []
    for C in 1, 0.1:
        for p, q in EXPONENTS:
            rows.append([f"{C:g}", f"{p:g}, {q:g}"])
            for weights in None, "size":
                settings = {"C": C, "p": p, "q": q, "group_weights": weights}
                small, large = shares_kept(
                    ms.CKLClassifier(feature_groups=groups, **settings), X, y
                )
                rows[-1].append(f"{small:.2f} / {large:.2f}")
            rows[-1].append(f"{max(small, large) / min(small, large):.1f}")
    sizes = [len(held) for held in groups.values()]
    print_table(
        f"{len(sizes)} groups of {min(sizes)} to {max(sizes)} genes: smallest / largest kept",
        ["C", "p, q", "group_weights=None", 'group_weights="size"', "factor"],
        rows,
    )


if __name__ == "__main__":
    main()
