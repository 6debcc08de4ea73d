"""The cluster terms, and one adapter for each formula engine."""
