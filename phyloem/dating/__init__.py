"""Molecular clocks: the root, the rate and the dates of nodes, from the dates of the samples."""
