"""How classifiers and transformers read X as bags, and hold new bags to the fitted columns."""

from abc import ABC
from collections.abc import Iterator
from typing import Any, ClassVar

from mil_socp.data.bag_input import new_batches, training_bags
from mil_socp.data.bags import Bags
from mil_socp.support.savable import Savable


class BagEstimator(Savable, ABC):
    """An estimator whose samples are bags. For time series, `n_features_in_` counts channels."""

    # Whether its fit can read large bags as `BlockRows`, with no copy.
    _in_place: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self._takes_series()
        tags.input_tags.three_d_array = True
        return tags

    def _takes_series(self) -> bool:
        """Tell whether instances are time series rather than rows."""
        return False

    def _training_bags(self, X: Any) -> Bags:
        return training_bags(self, X, series=self._takes_series())

    def _test_batches(self, X: Any) -> Iterator[Bags]:
        return new_batches(self, X, series=self._takes_series())
