"""MOVED."""

from mil_socp.kernels.functions import GlobalAlignment as GlobalAlignment
