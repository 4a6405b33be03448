"""MOVED."""

from mil_socp.estimators.baselines import MICAClassifier as MICAClassifier
