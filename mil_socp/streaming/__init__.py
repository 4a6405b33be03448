"""Data beyond memory: chunks, and stores of plain arrays."""
