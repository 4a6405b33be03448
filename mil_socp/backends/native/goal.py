"""MOVED."""

from mil_socp.backends.protocol import ENDINGS as ENDINGS
from mil_socp.backends.protocol import Goal as Goal
