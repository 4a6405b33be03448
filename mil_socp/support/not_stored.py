"""MOVED."""

from mil_socp.support.savable import NotStored as NotStored
