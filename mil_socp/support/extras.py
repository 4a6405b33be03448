"""MOVED."""

from mil_socp.support.checks import import_extra as import_extra
