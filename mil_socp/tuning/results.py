"""MOVED."""

from mil_socp.tuning.search import Trial as Trial
from mil_socp.tuning.search import tabulate as tabulate
