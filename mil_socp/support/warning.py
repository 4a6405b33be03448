"""Warnings that point at the user's own call, however deep in a fit they arise."""

import sys
import warnings
from types import FrameType

from mil_socp.exceptions import Message


def warn_caller(text: str, category: type[Warning]) -> None:
    """Warn from the first line outside the package. Python names in `text` stand in backticks."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("mil_socp."):
        frame, level = frame.f_back, level + 1
    warnings.warn(Message(text), category, stacklevel=level)
