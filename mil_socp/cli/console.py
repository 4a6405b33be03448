"""What reaches the user: results on standard output, and everything else on standard error."""

import json
import math
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TextIO

from mil_socp.cli.flags import as_flag
from mil_socp.exceptions import ReadingWarning, reworded


@dataclass(frozen=True)
class Answer:
    """A command's result: `facts` for --json, and otherwise `paragraphs`."""

    facts: dict[str, Any]
    paragraphs: list[object] = field(default_factory=list)

    def __add__(self, other: "Answer") -> "Answer":
        return Answer(self.facts | other.facts, self.paragraphs + other.paragraphs)

    def show(self, *, as_json: bool) -> None:
        """Print one form or the other."""
        if as_json:
            print(json.dumps(_plain(self.facts), indent=2, allow_nan=False))
        else:
            print("\n\n".join(str(paragraph) for paragraph in self.paragraphs if paragraph))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def aligned(facts: Mapping[str, Any]) -> str:
    """Set each fact beside its name."""
    width = max(map(len, facts)) + 2
    return "\n".join(f"{name:<{width}}{fact}" for name, fact in facts.items())


def shows_progress(args: Namespace) -> bool:
    """Tell whether someone is there to see progress, and has not declined it."""
    return sys.stderr.isatty() and not args.quiet


def remark(args: Namespace, text: str) -> None:
    """Say something that is not the result."""
    if not args.quiet:
        print(text, file=sys.stderr)


def complain(text: str) -> None:
    """Write an error or a warning, unless standard error is closed too."""
    try:
        print(f"mil-socp: {text}", file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Drop what a stream cannot flush, which Python would otherwise report as it exits."""
    try:
        stream.flush()
    except OSError:
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def warning_printer(args: Namespace) -> Callable[..., None]:
    """Return a `warnings.showwarning` that gives each message once, with no line of code."""
    seen: set[str] = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            if not isinstance(message, ReadingWarning):
                complain(f"warning: {reworded(message, as_flag)}")
            elif not args.quiet:
                complain(f"remark: {reworded(message, as_flag)}")

    return show
