"""MOVED."""

from mil_socp.models.hyperplane import ColumnMoments as ColumnMoments
from mil_socp.models.scores import column_moments as column_moments
