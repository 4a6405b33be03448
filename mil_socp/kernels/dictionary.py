"""MOVED."""

from mil_socp.kernels.design import USUAL_WIDTHS as USUAL_WIDTHS
from mil_socp.kernels.design import kernel_dictionary as kernel_dictionary
