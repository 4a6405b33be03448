"""MOVED."""

from mil_socp.builders.kernel_svms import weighted_svm as weighted_svm
