"""Substitution models: rate matrices, rate categories and their grammar."""
