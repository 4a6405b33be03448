"""MOVED."""

from mil_socp.cluster.shards import write_shards as write_shards
