"""The errors and warnings that this package raises."""

import re
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

__all__ = [
    "BandwidthWarning",
    "FileFormatError",
    "FitWarning",
    "InputError",
    "LabelWarning",
    "MemoryLimitError",
    "MilSocpError",
    "MissingDependencyError",
    "ReadingWarning",
    "ScalingWarning",
    "SolverError",
]

# Within quotes, backticks are the user's own text.
_MENTION = re.compile(r"""(?<!['"])`(\w+)(?:=([^`]*))?`""")
# Takes a name, and the text after its "=", which is None where there is no "=".
Spelling = Callable[[str, str | None], str]


class Message(str):
    """Text that remembers which of its words are Python names, so that each can be spelt anew.

    In the template they stand in backticks, which the text itself lacks: as `lam`, `label=` or
    `header=False`. Every error makes its message into one; a warning is given one.
    """

    template: str

    def __new__(cls, template: str) -> Self:
        template = getattr(template, "template", template)
        message = super().__new__(cls, _MENTION.sub(lambda found: found[0][1:-1], template))
        message.template = template
        return message


def reworded(problem: BaseException | str, spell: Spelling) -> str:
    """Return an error's or a warning's text, with each Python name as `spell` gives it."""
    message = problem if isinstance(problem, str) else next(iter(problem.args), None)
    if not isinstance(message, Message):
        return str(problem)
    return _MENTION.sub(lambda found: spell(found[1], found[2]), message.template)


def warn_caller(text: str, category: type[Warning]) -> None:
    """Warn from the first line outside the package. Python names in `text` stand in backticks."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("mil_socp."):
        frame, level = frame.f_back, level + 1
    warnings.warn(Message(text), category, stacklevel=level)


class MilSocpError(Exception):
    """Base class of every error below.

    Attributes
    ----------
    setting : str or None
        The argument that is at fault, or that would mend it, where there is one.
    cause : str or None
        A short name for what went wrong, such as "no_bag_column", where a caller may act on it.
    """

    # OSError's constructor calls no other, so a class with both bases may never set these.
    setting: str | None = None
    cause: str | None = None

    def __init__(self, *args: Any, cause: str | None = None, **more: Any) -> None:
        if args and isinstance(args[0], str):
            args = (Message(args[0]), *args[1:])
            self.setting = next((name for name, _ in _MENTION.findall(args[0].template)), None)
        super().__init__(*args, **more)
        self.cause = cause

    @property
    def template(self) -> str:
        """The message with its Python names in backticks, for quoting in another."""
        return getattr(next(iter(self.args), None), "template", str(self))


class InputError(MilSocpError, ValueError):
    """Data or a setting cannot be used. The message names which, and why."""


class FileFormatError(InputError):
    """A file cannot be read. The message names the file, the place and the cause."""


class MemoryLimitError(InputError, MemoryError):
    """A problem would not fit in memory, and was refused before it was allocated."""


class MissingDependencyError(InputError, ImportError):
    """An optional package or a solver is not installed."""


class SolverError(MilSocpError, RuntimeError):
    """A backend gave no usable answer.

    Attributes
    ----------
    solver : str
        The backend's name.
    native_status : str
        What the backend itself said.
    round : int or None
        The round of the outer loop, where there is one.
    result : Result or None
        The run so far, with its best iterate. None if no round had finished.
    """

    result: Any = None

    def __init__(
        self, message: str, solver: str = "", native_status: str = "", round: int | None = None
    ) -> None:
        super().__init__(message)
        self.solver = solver
        self.native_status = native_status
        self.round = round


class BandwidthWarning(UserWarning):
    """A kernel's bandwidth makes its Gram matrix nearly the identity, or nearly constant."""


class ReadingWarning(UserWarning):
    """A file was read, but may not mean what it was taken to: a column, or a file passed over."""


class ScalingWarning(UserWarning):
    """A subproblem's coefficients span a range that general solvers handle badly."""


class FitWarning(UserWarning):
    """A fit finished, but its model is probably not the one that was wanted.

    It ended at w = 0, gives one class to all its data, or chose a setting on the edge of a grid.
    """


class LabelWarning(UserWarning):
    """The labels may not mean what was intended, as where many numbers are taken for classes."""
