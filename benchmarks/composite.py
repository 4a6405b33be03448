"""How many plain eMIL fits does one composite fit cost, on the same data and at the same λ?"""

import os
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import mil_socp as ms
from benchmarks.common import geometric_mean, load_bags, print_table
from benchmarks.composite_selection import GROUPS, draw
from mil_socp.support.types import Indices

EXPONENTS = ((1, 1), (0.5, 0.5), (1, 0), (0, 1))
LAMS = (0.1, 1, 10)
REPEATS = 3
# A set's name, its bags, and the group of each column.
Case = tuple[str, ms.BagData, Indices]


def public_set(name: str, group_size: int, *, standardise: bool) -> Case:
    """The public sets name no groups, so neighbouring columns are taken."""
    data = load_bags(name, standardise=standardise)
    return name, data, np.arange(data.bags[0].shape[1]) // group_size


def processor_seconds(estimator: Any, data: ms.BagData) -> float:
    """Time one fit by the processor's clock, since other work upsets the wall's on short fits."""
    began = time.process_time()
    estimator.fit(data.bags, data.y)
    return time.process_time() - began


def print_costs(cases: Sequence[Case], lams: Sequence[float]) -> None:
    rows, ratios = [], []
    for name, data, groups in cases:
        for lam in lams:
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


def main() -> None:
    has_data = bool(os.environ.get("MIL_SOCP_DATA"))
    dense = [public_set(name, 10, standardise=True) for name in ("musk1", "elephant") if has_data]
    print_costs([("simulated", draw(0), GROUPS), *dense], LAMS)
    if has_data:
        print_costs([public_set("tst1", 100, standardise=False)], [1])


if __name__ == "__main__":
    main()
