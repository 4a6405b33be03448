"""MOVED."""

from mil_socp.kernels.functions import KERNELS as KERNELS
from mil_socp.kernels.functions import Sharpness as Sharpness
from mil_socp.kernels.functions import is_linear as is_linear
from mil_socp.kernels.functions import make_kernel as make_kernel
from mil_socp.kernels.functions import takes_series as takes_series
