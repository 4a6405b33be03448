"""MOVED."""

from mil_socp.estimators.paths import RegularisationPath as RegularisationPath
from mil_socp.estimators.paths import regularisation_path as regularisation_path
