"""The two ends of a model that may be a Pipeline."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline


def first_step(model: BaseEstimator) -> BaseEstimator:
    """Return the step of a Pipeline that sees the raw data, or the model itself."""
    return model[0] if isinstance(model, Pipeline) else model


def last_step(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator at the end of a Pipeline, or the model itself."""
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def transformed(model: BaseEstimator, X: Any) -> Any:
    """Return X as the last step of a fitted model sees it."""
    if not isinstance(model, Pipeline):
        return X
    return transformed(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
