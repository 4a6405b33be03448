"""MOVED."""

from mil_socp.support.checks import check_seed as check_seed
from mil_socp.support.threads import return_as as return_as
