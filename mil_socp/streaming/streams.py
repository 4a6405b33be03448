"""MOVED."""

from mil_socp.streaming.parts import factor_stream as factor_stream
