"""MOVED."""

from mil_socp.models.ellipsoids import ChebyshevKappa as ChebyshevKappa
from mil_socp.models.ellipsoids import GaussianKappa as GaussianKappa
