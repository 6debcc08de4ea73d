"""Comparing specifications, in and out of sample, and choosing k."""
