"""MOVED."""

from mil_socp.loops.loop import loop_names as loop_names
from mil_socp.loops.loop import make_loop as make_loop
from mil_socp.loops.loop import register_loop as register_loop
