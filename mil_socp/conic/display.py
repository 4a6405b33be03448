"""MOVED."""

from mil_socp.support.tables import check_names as check_names
