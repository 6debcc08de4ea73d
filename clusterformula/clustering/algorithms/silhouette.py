"""The mean silhouette width of weighted rows (Rousseeuw 1987).

A row's width is (b - a) / max(a, b), where a is its mean distance from the other rows of its
cluster, and b from those of the nearest other cluster. That takes all pairs of rows, so a large
table is replaced by a sample that has every cluster at its own weight.
"""

import numpy as np
from scipy.spatial.distance import cdist

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.algorithms.distinct import WeightedRows

# 9 million pairs, which take about as long as clustering a large table.
MOST_ROWS = 3_000
_FEWEST_IN_A_CLUSTER = 20
_BATCH_ROWS = 256


def mean_silhouette(rows: WeightedRows, labels: Ints, scales: Floats, row_weight: float) -> float:
    """NaN for one cluster. A row alone in its cluster has width 0.

    `row_weight` is that of one observation, which is no neighbour of itself.
    """
    totals = np.bincount(labels, rows.weights).astype(float)
    if np.count_nonzero(totals) < 2:
        return np.nan
    weights = rows.weights
    own_weights = np.minimum(weights, row_weight)
    positions: Ints = np.arange(len(labels))
    if len(labels) > MOST_ROWS:
        positions, weights = _sample(rows.weights, labels, totals)
        own_weights = weights
    points = ((rows.values[:, positions] - rows.values[:, :1]) / scales[:, None]).T
    labels = labels[positions]
    members = np.zeros((len(labels), len(totals)))
    members[np.arange(len(labels)), labels] = weights
    batches = np.split(points, range(_BATCH_ROWS, len(points), _BATCH_ROWS))
    sums = np.concatenate([cdist(batch, points) @ members for batch in batches])
    own = np.arange(len(labels)), labels
    with np.errstate(divide="ignore", invalid="ignore"):
        within = sums[own] / (totals[labels] - own_weights)
        between = sums / totals
        between[own] = np.nan
        nearest = np.nanmin(between, axis=1)
        widths = (nearest - within) / np.maximum(nearest, within)
    return float(np.average(np.nan_to_num(widths), weights=weights))


def _sample(weights: Floats, labels: Ints, totals: Floats) -> tuple[Ints, Floats]:
    """Positions and their weights. Rows are sorted, so even steps through them need no seed."""
    positions = []
    shares = []
    for level in np.flatnonzero(totals):
        members = np.flatnonzero(labels == level)
        count = max(round(MOST_ROWS * totals[level] / totals.sum()), _FEWEST_IN_A_CLUSTER)
        if count >= len(members) and (weights[members] == 1).all():
            count = len(members)
        step = totals[level] / count
        marks = (np.arange(count) + 0.5) * step
        positions.append(members[np.searchsorted(np.cumsum(weights[members]), marks)])
        shares.append(np.full(count, step))
    return np.concatenate(positions), np.concatenate(shares)
