"""MOVED."""

from mil_socp.backends.protocol import Settings as Settings
