"""Clustering on arrays: from columns that are already read to a `Partition`.

A `Method` holds the options. It reduces the columns to `Training` rows in a `Space`, and learns a
`Rule` that labels any row. A `Partition` is that rule with the `Extents` of the training rows.

- The methods: `method.py`, then `kmeans.py` with `centroids.py`, `hierarchical.py` and `given.py`.
- What they learn from: `space.py`, `training.py` and `units.py`; on Dask, `chunkwise.py`.
- What they learn: `rules.py`, `extents.py` and `partition.py`.
- How that is shown and stored: `naming.py`, `tables.py` and `storage.py`.
- Clustering many times: `quick_kmeans.py` to choose k; `bootstrap.py` and `resampling.py`.

Tables are stored one column to an array row: shape (columns, rows). Centres are (k, columns).
A *chunk* is a piece of a table's rows, as in `clusterformula.chunks`. A *box* is one division of a
grid that is laid over the rows' values.
"""
