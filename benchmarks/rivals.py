"""What one fit of each of the paper's rivals costs on MUSK1, in eMIL fits."""

from functools import partial

import mil_socp as ms
from benchmarks.common import load_bags, print_table, timed
from benchmarks.table1 import METHODS, MUSK_KERNEL, lams_of

SETTINGS = MUSK_KERNEL | {"lam": 0.03}


def main() -> None:
    data, rows = load_bags("musk1"), []
    unit = timed(partial(ms.EMILClassifier(**SETTINGS).fit, data.bags, data.y), 9)[0]
    for method, kind in METHODS.items():
        if method != "eMIL":
            estimator = kind(**SETTINGS if lams_of(method, "musk1")[0] else {})
            seconds, fit = timed(partial(estimator.fit, data.bags, data.y), 3)
            rows.append([method, fit.n_iter_, f"{seconds:.2f}", f"{seconds / unit:.1f}"])
    title = f"One fit on MUSK1, where eMIL takes {unit:.3f} s"
    print_table(title, ["method", "rounds", "seconds", "eMIL fits"], rows)


if __name__ == "__main__":
    main()
