"""The earlier base of bag classifiers, for composite eMIL."""

from dataclasses import dataclass
from typing import Any

from mil_socp.estimators.bags import BagEstimator
from mil_socp.estimators.bags import check_estimator_kappa as check_estimator_kappa
from mil_socp.estimators.predictors import Classifier


@dataclass(kw_only=True, repr=False, eq=False)
class BagClassifier(Classifier, BagEstimator):
    """A classifier of bags."""

    pos_label: Any = None

    def _make_loop(self, model: object = None) -> Any:
        return self._loop()
