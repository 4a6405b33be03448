"""MOVED."""

from mil_socp.estimators.diagnosis import far_value as far_value
