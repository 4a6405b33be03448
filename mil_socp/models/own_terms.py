"""MOVED."""

from mil_socp.models.penalties import ConstraintFunction as ConstraintFunction
from mil_socp.models.penalties import OwnTerms as OwnTerms
from mil_socp.models.penalties import PenaltyFunction as PenaltyFunction
