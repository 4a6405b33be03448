"""The first step of a model that the command line fitted on several files of views."""

from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin

from mil_socp.io.views import own_columns
from mil_socp.kernels.views import read_separate_views


class ViewTable(TransformerMixin, BaseEstimator):
    """Set views side by side in the order of `views`, since a scaler goes by position alone.

    `views` is the second result of `read_views`. A plain table passes through.
    """

    def __init__(self, views: dict[str, list[str]]) -> None:
        self.views = views

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn nothing."""
        return self

    def transform(self, X: Any) -> Any:
        """Return one table, from a dict of tables or from what `join_views` gave."""
        if (given := read_separate_views(X)) is None:
            return X
        import pandas as pd

        columns = {
            view: own_columns(view, titles) or [f"x{j}" for j in range(len(titles))]
            for view, titles in self.views.items()
        }
        titles = [title for own in self.views.values() for title in own]
        return pd.DataFrame(given.table(columns), given.ids, titles)
