"""MOVED."""

from mil_socp.loops.cccp import CompositeCCCP as CompositeCCCP
