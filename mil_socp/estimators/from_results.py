"""MOVED."""

from mil_socp.estimators.bags import check_estimator_kappa as check_estimator_kappa
from mil_socp.estimators.emil import as_classifier as as_classifier
from mil_socp.estimators.emil import fill_classifier as fill_classifier
from mil_socp.estimators.emil import fit_ellipsoids as fit_ellipsoids
