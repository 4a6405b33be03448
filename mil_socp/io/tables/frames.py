"""MOVED."""

from mil_socp.io.formats.readers import memory_chunks as memory_chunks
