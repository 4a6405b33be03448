"""The interior-point method for kernel learning."""
