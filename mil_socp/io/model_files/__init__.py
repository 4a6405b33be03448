"""Fitted estimators on disk, as data and never as code."""
