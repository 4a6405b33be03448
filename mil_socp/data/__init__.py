"""Bags, labels and stacked rows, read and checked."""
