"""Immutable results, and how they are saved and loaded."""
