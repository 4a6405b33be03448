"""MOVED."""

from mil_socp.models.hyperplane import BagModel as BagModel
from mil_socp.models.hyperplane import SmoothModel as SmoothModel
from mil_socp.models.parts import Model as Model
from mil_socp.models.parts import require as require
