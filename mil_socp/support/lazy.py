"""cvxpy, loaded on first use: it takes a second to import, and a native fit needs none of it."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["cp"]


class _Cvxpy:
    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module("cvxpy"), name)


if TYPE_CHECKING:
    import cvxpy as cp
else:
    cp = _Cvxpy()
