"""The interior-point method for the problems of bags."""
