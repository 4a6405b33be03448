"""MOVED."""

from mil_socp.backends.native.hinge.interior_point import COMPILED as COMPILED
from mil_socp.backends.native.hinge.interior_point import ROUTINES as ROUTINES
