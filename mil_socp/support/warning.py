"""MOVED."""

from mil_socp.exceptions import warn_caller as warn_caller
