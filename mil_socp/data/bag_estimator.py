"""How classifiers and transformers read X as bags, and hold new bags to the fitted columns."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from mil_socp.data.bags import Bags, as_bags, bag_batches, batches_of, is_flat
from mil_socp.data.series import as_series, as_series_bags, looks_like_series
from mil_socp.exceptions import InputError
from mil_socp.support.savable import Savable


class BagEstimator(Savable, BaseEstimator):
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
        """Check X, and remember its columns. A plain table is read as bags of one."""
        self.fitted_on_table_ = is_flat(X)
        if self.fitted_on_table_ and not self._takes_series():
            return self._bags_of_one(X, reset=True)
        bags = self._series_bags(X) if self._takes_series() else _bags_of_rows(X, self._in_place)
        self.n_features_in_ = bags.instances.shape[-1]
        self.__dict__.pop("feature_names_in_", None)
        if bags.feature_names:
            self.feature_names_in_ = np.array(bags.feature_names, dtype=object)
        return bags

    def _test_batches(self, X: Any) -> Iterator[Bags]:
        """Check X against the fit a few bags at a time, with named columns in the fit's order."""
        check_is_fitted(self)
        if self._takes_series():
            bags = self._series_bags(X)
            if (channels := bags.instances.shape[-1]) != self.n_features_in_:
                raise InputError(
                    f"These series have {channels} channels, but the fitted ones had "
                    f"{self.n_features_in_}. For a single bag pass [X]."
                )
            return iter([bags])
        if self.fitted_on_table_ and is_flat(X):
            return batches_of(self._bags_of_one(X, reset=False))
        return map(self._with_fitted_columns, bag_batches(X))

    def _with_fitted_columns(self, bags: Bags) -> Bags:
        names = bags.feature_names and tuple(getattr(self, "feature_names_in_", ()))
        if names and bags.feature_names and bags.feature_names != names:
            if odd := sorted(set(names) ^ set(bags.feature_names)):
                raise InputError(f"These bags and the fitted ones differ in the columns {odd}.")
            order = [bags.feature_names.index(name) for name in names]
            bags = Bags(bags.instances[:, order], bags.offsets, names)
        if bags.n_features != self.n_features_in_:
            raise InputError(
                f"X has {bags.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return bags

    def _bags_of_one(self, X: Any, *, reset: bool) -> Bags:
        if isinstance(X, list | tuple) and len(sizes := {np.size(row) for row in X}) > 1:
            raise InputError(
                f"X is a list of 1-D arrays of {min(sizes)} to {max(sizes)} numbers. A bag is "
                "(instances, features): for one feature, pass each as bag[:, None]."
            )
        table = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=float)
        table = sparse.csr_array(table) if sparse.issparse(table) else table
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        return Bags(table, np.arange(table.shape[0] + 1), names)

    def _series_bags(self, X: Any) -> Bags:
        if not is_flat(X):
            return as_series_bags(X)
        if not self.fitted_on_table_:
            raise InputError("Expected bags, each a list of series. For a single bag pass [X].")
        series = as_series(X)
        return Bags(series, np.arange(len(series) + 1))


def _bags_of_rows(X: Any, in_place: bool) -> Bags:
    try:
        return as_bags(X, in_place=in_place)
    except InputError as error:
        if "gak" in str(error) or not looks_like_series(X):
            raise
        raise InputError(f"{error.template} Bags of time series need `kernel='gak'`.") from None
