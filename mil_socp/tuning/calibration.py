"""MOVED."""

from mil_socp.tuning.folds import calibrate as calibrate
