"""MOVED."""

from mil_socp.support.atomic import scratch_folder as scratch_folder
from mil_socp.support.atomic import staging_folder as staging_folder
