"""Keep each finished piece of a long benchmark, so that a stopped run goes on where it was."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


@cache
def code_version() -> str:
    """Return a digest of the package's sources and the benchmarks'."""
    root, digest = RESULTS.parents[1], hashlib.sha256()
    for pattern in ("mil_socp/**/*.py", "mil_socp/**/*.[ch]", "benchmarks/*.py"):
        for path in sorted(root.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class Ledger:
    """Answers by key, in results/<name>.jsonl. Only the code that gave an answer gets it back."""

    def __init__(self, name: str, folder: Path = RESULTS) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / f"{name}.jsonl"
        text = self._path.read_text() if self._path.exists() else ""
        whole = text[: text.rfind("\n") + 1]
        if whole != text:
            # The run was killed in the middle of a line.
            self._path.write_text(whole)
        self._answers = dict(map(json.loads, whole.splitlines()))

    def recall(self, key: tuple[Any, ...], work: Callable[..., Any], *arguments: Any) -> Any:
        """Return the answer kept under `key`, or else ``work(*arguments)``, which is kept."""
        name = " ".join(map(str, (code_version(), *key)))
        if name not in self._answers:
            self._answers[name] = work(*arguments)
            with self._path.open("a") as file:
                file.write(json.dumps([name, self._answers[name]]) + "\n")
        return self._answers[name]
