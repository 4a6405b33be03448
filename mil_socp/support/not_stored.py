"""MOVED."""

from mil_socp.support.savable import NotStored as NotStored
from mil_socp.support.savable import require_stored as require_stored
