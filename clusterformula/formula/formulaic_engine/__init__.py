"""The adapter for formulaic."""
