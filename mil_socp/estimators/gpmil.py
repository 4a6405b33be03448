"""MOVED."""

from mil_socp.estimators.baselines import GPMILClassifier as GPMILClassifier
