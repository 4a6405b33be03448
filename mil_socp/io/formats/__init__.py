"""Files of bags that are not plain tables."""
