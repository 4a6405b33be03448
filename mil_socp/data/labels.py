"""MOVED."""

from mil_socp.data.targets import positive_class as positive_class
from mil_socp.data.targets import warn_about_labels as warn_about_labels
