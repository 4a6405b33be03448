"""MOVED."""

from mil_socp.io.tables.rows import BagIndex as BagIndex
from mil_socp.io.tables.rows import gather as gather
