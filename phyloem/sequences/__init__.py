"""Alphabets, alignments and site patterns, as immutable values."""
