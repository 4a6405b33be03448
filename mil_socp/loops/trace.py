"""MOVED."""

from mil_socp.loops.loop import Trace as Trace
