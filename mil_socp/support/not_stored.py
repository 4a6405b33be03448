"""What a loaded model holds where the fitted one held the user's own code."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from mil_socp.exceptions import InputError


@dataclass(frozen=True)
class NotStored:
    """Stands for a `setting` that only a fit needs, and which was the function or class `name`."""

    setting: str
    name: str

    def __call__(self, *_: object, **__: object) -> NoReturn:
        """Refuse, since a fit without it would solve another problem."""
        raise InputError(
            f"This model was fitted with your own `{self.setting}` ({self.name}), which a model "
            "file does not keep. It predicts as before. To fit it again, or to rebuild its "
            f"problem, give that back first: set_params({self.setting}=...).",
            cause="not_stored",
        )


def require_stored(settings: Mapping[str, object]) -> None:
    """Refuse to fit with settings of which a model file left one out."""
    for value in settings.values():
        if isinstance(value, NotStored):
            value()
