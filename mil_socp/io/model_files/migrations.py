"""The one place that brings older model files up to date.

A new setting or field with a default needs nothing here. For any other change to what is stored
(a fitted attribute that is new or renamed, a default that changes its meaning):

1. raise `FORMAT_VERSION`;
2. add a function to `MIGRATIONS` under the old version;
3. store files of the new version beside the old ones, in tests/io/model_files.
"""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 1

Migration = Callable[[str, dict[str, Any], dict[str, Any]], None]
# MIGRATIONS[n](tag, settings, state) changes one object of version n, in place, to version n + 1.
MIGRATIONS: dict[int, Migration] = {}


def migrate(version: int, tag: str, settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Bring one object's settings and state from `version` to today's."""
    for step in range(version, FORMAT_VERSION):
        MIGRATIONS[step](tag, settings, state)
