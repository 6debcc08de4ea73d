"""The adapter for patsy."""
