"""MOVED."""

from mil_socp.models.emil import log_evidence as log_evidence
