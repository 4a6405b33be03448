"""`save` and `load` as methods of an estimator, and the mark of a setting that was not saved."""

import os
from dataclasses import dataclass
from typing import Self

from sklearn.base import BaseEstimator

# Model files lie above the estimators, so they are reached through the lazy top-level names.
import mil_socp
from mil_socp.exceptions import FileFormatError, InputError


class Savable(BaseEstimator):
    """A scikit-learn estimator with ``estimator.save(path)`` and ``Class.load(path)``."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this fitted estimator to a model file, as `mil_socp.save` does."""
        mil_socp.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model file that holds an estimator of this class."""
        estimator = mil_socp.load(path)
        if not isinstance(estimator, cls):
            raise FileFormatError(
                f"{path} holds a model of the class {type(estimator).__name__}, not "
                f"{cls.__name__}. mil_socp.load opens any model file."
            )
        return estimator


@dataclass(frozen=True)
class NotStored:
    """Stands for a `setting` that only a fit needs, and which was the function or class `name`."""

    setting: str
    name: str

    def refusal(self) -> InputError:
        """Say why there can be no fit without it, which would solve another problem."""
        return InputError(
            f"This model was fitted with your own `{self.setting}` ({self.name}), which a model "
            "file does not keep. It predicts as before. To fit it again, or to rebuild its "
            f"problem, give that back first: set_params({self.setting}=...).",
            cause="not_stored",
        )
