"""What the accuracy benchmarks share: the methods, the folds and the cells of their tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

import mil_socp as ms
from benchmarks.common import load_bags
from mil_socp.data.bags import Bags, as_bags
from mil_socp.support.types import Array

# Drawn at random after the search's recipe was frozen. Repeat k shuffles with SEEDS[k].
SEEDS = (771524, 423883, 768233, 798798, 540231, 461192, 459573, 739314, 859870, 556271)
BASELINES = {
    "MI-SVM": ms.MISVMClassifier,
    "mi-SVM": ms.miSVMClassifier,
    "SVM": ms.InstanceSVMClassifier,
}
# The paper's experiments use L-BFGS.
METHODS = {"eMIL": partial(ms.EMILClassifier, method="lbfgs"), **BASELINES}


@dataclass(frozen=True)
class Fold:
    """Bags and their ±1 labels, parted for training and testing."""

    train: Bags
    y_train: Array
    test: Bags
    y_test: Array

    @classmethod
    def of(cls, bags: Bags, y: Array, train: Any, test: Any) -> "Fold":
        """Take the bags at these positions."""
        return cls(bags.take(train), y[train], bags.take(test), y[test])

    def mapped(self, kernel_map: ms.KernelMap) -> "Fold":
        """Fit the map on the training bags alone, and apply it to both parts."""
        train = kernel_map.fit_map(self.train)
        return Fold(train, self.y_train, as_bags(kernel_map.transform(self.test)), self.y_test)

    def hits(self, estimator: Any) -> int:
        """Fit, and count the test bags that are predicted rightly."""
        return int(
            np.sum(estimator.fit(self.train, self.y_train).predict(self.test) == self.y_test)
        )


@cache
def stacked(name: str) -> tuple[Bags, Array]:
    data = load_bags(name)
    return as_bags(data.bags), np.asarray(data.y)


def fold_of(name: str, seed: int, index: int, count: int) -> Fold:
    bags, y = stacked(name)
    splits = list(StratifiedKFold(count, shuffle=True, random_state=seed).split(y, y))
    return Fold.of(bags, y, *splits[index])


def mean_and_spread(values: Sequence[float] | Array, digits: int = 1) -> str:
    """Write the mean, and the sample standard deviation where there are several values."""
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"
