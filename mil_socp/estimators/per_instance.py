"""MOVED."""

from mil_socp.estimators.pipelines import PerInstance as PerInstance
