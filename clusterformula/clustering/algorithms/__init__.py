"""The numerical kernels. They take arrays of shape (columns, rows), and know nothing of pandas.

- Shared by all: `distinct.py`, `geometry.py` and `nearest.py`.
- k-means: `line.py` on one column, `arcs.py` on a circle, and `kmeans.py` on several, which takes
  the steps of `descent.py` on the points of `grid.py`. `sized.py` adds a minimum size.
- Trees: `hierarchy.py`.
- The number of clusters: `dips.py` with `mixture.py`, and `silhouette.py`.

Complexities are in n distinct rows, d columns and k clusters.

A constant's comment derives it where it follows from arithmetic. One called empirical follows
from no formula: its comment gives the trade-off that it sets, and the section of
`python -m tests.benchmarks` in which to judge another value.
"""
