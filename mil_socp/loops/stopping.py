"""MOVED."""

from mil_socp.loops.loop import final_status as final_status
