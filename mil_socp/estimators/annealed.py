"""MOVED."""

from mil_socp.estimators.baselines import ALPSVMClassifier as ALPSVMClassifier
from mil_socp.estimators.baselines import ALSVMClassifier as ALSVMClassifier
from mil_socp.estimators.baselines import AWSVMClassifier as AWSVMClassifier
