"""MOVED."""

from mil_socp.loops.cccp import OneSolve as OneSolve
