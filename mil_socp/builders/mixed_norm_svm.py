"""MOVED."""

from mil_socp.builders.kernel_svms import mixed_norm_svm as mixed_norm_svm
