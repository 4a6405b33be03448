"""Cross-validate estimators on the same folds, and report what was found."""
