"""MOVED."""

from mil_socp.io.views import ViewTable as ViewTable
