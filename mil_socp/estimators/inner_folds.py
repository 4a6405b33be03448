"""MOVED."""

from mil_socp.estimators.pipelines import groups_keywords as groups_keywords
