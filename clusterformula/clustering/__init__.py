"""Clustering on arrays. Tables are stored one column to an array row: shape (columns, rows)."""
