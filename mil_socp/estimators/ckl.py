"""MOVED."""

from mil_socp.estimators.mkl import CKLClassifier as CKLClassifier
from mil_socp.estimators.mkl import CKLRegressor as CKLRegressor
