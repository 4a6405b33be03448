"""MOVED."""

from mil_socp.estimators.baselines import RobustSVMClassifier as RobustSVMClassifier
