"""Folds, paths, the search and its results."""
