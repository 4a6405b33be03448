"""How many plain eMIL fits does one composite fit cost, on the same data and at the same λ?

With the argument ``wide``, the data are sparse bags of text instead.
"""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import mil_socp as ms
from benchmarks.common import geometric_mean, load_bags, print_table
from benchmarks.composite_selection import GROUPS, draw

EXPONENTS = ((1, 1), (0.5, 0.5), (1, 0), (0, 1))
LAMS = (0.1, 1, 10)
REPEATS = 3


def cases(wide: bool) -> Iterator[tuple[str, ms.BagData, Any]]:
    """Yield bags and their groups. The public sets name none, so neighbouring columns are taken."""
    if wide:
        data = load_bags("tst1")
        yield "tst1", data, np.arange(data.bags[0].shape[1]) // 100
        return
    yield "simulated", draw(0), GROUPS
    for name in ("musk1", "elephant") if os.environ.get("MIL_SOCP_DATA") else ():
        data = load_bags(name, standardise=True)
        yield name, data, np.arange(data.bags[0].shape[1]) // 10


def processor_seconds(estimator: Any, data: ms.BagData) -> float:
    """Time one fit by the processor's clock, since other work upsets the wall's on short fits."""
    began = time.process_time()
    estimator.fit(data.bags, data.y)
    return time.process_time() - began


def main() -> None:
    wide, rows, ratios = sys.argv[1:] == ["wide"], [], []
    for name, data, groups in cases(wide):
        for lam in (1,) if wide else LAMS:
            composite = partial(ms.CompositeEMILClassifier, feature_groups=groups, lam=lam)
            fits = [ms.EMILClassifier(lam=lam), *(composite(p=p, q=q) for p, q in EXPONENTS)]
            # The fits take turns, and the least time of each is the one least disturbed.
            turns = [[processor_seconds(fit, data) for fit in fits] for _ in range(REPEATS)]
            unit, *others = np.min(turns, axis=0)
            ratios += [seconds / unit for seconds in others]
            cells = [f"{1000 * unit:.0f} ms", *(f"{seconds / unit:.1f}" for seconds in others)]
            counted = (f"{cell} ({fit.n_iter_})" for cell, fit in zip(cells, fits, strict=True))
            rows.append([name, lam, *counted])
    header = ["data", "λ", "plain eMIL", *(f"p = {p}, q = {q}" for p, q in EXPONENTS)]
    print_table("A composite fit in plain eMIL fits, with the rounds in brackets", header, rows)
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}, and at most {max(ratios):.1f}.")


if __name__ == "__main__":
    main()
