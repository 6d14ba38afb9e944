"""Compiled likelihood kernels and the E-step."""
