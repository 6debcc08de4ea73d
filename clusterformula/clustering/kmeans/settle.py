"""Lloyd's steps on all the rows, in the user's units, until every centre is its cluster's mean."""

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.distinct import WeightedRows
from clusterformula.clustering.geometry import center_distances, cluster_centers, level_order, pulls, shifted_centers
from clusterformula.clustering.nearest import nearest_center
from clusterformula.errors import ClusterFormulaError

_MOST_PASSES = 40
_BORDER_STEPS = 12
_BORDER_SHARE = 8
_SMALLEST_BORDER = 500


def settle(rows: WeightedRows, centers: Floats, scales: Floats, labels: Ints | None = None) -> tuple[Floats, Ints]:
    """Centres in level order, none without rows, and the labels that `nearest_center` gives for them.

    `labels`, if given, are those whose means `centers` are.
    """
    k = len(centers)
    for passes in range(_MOST_PASSES + k):
        order = level_order(centers)
        centers = centers[order]
        previous = None if labels is None else np.argsort(order).astype(np.int16).take(labels)
        labels, margins = nearest_center(rows.values, centers, scales)
        occupied = np.zeros(k, dtype=bool)
        occupied[labels] = True
        if not occupied.all():
            centers, labels = _reseeded(rows, centers, labels, scales, np.flatnonzero(~occupied)), None
        elif passes >= _MOST_PASSES or (previous is not None and np.array_equal(labels, previous)):
            return centers, labels
        else:
            _settle_border(rows, labels, margins, *cluster_centers(rows, labels, k), scales)
            centers = cluster_centers(rows, labels, k)[0]
    raise ClusterFormulaError(f"The rows are too alike to form {k} clusters in floating point. Lower k.")


def _settle_border(
    rows: WeightedRows, labels: Ints, margins: Floats, centers: Floats, sizes: Floats, scales: Floats
) -> None:
    """Relabel, in place, the rows nearest a boundary: only they can change sides when centres move a little.

    The same holds within the border, so it is settled in turn by way of its own border.
    """
    if len(labels) <= _SMALLEST_BORDER:
        return
    probes = np.sort(margins[:: len(margins) // 4096 + 1])
    border = np.flatnonzero(margins <= probes[len(probes) // _BORDER_SHARE] * 1.001)
    if len(border) > len(labels) // 2:
        return
    near, own = rows.take(border), labels[border]
    for _ in range(_BORDER_STEPS):
        relabelled, near_margins = nearest_center(near.values, centers, scales)
        if np.array_equal(relabelled, own):
            break
        _settle_border(near, relabelled, near_margins, *_moved(near, own, relabelled, centers, sizes), scales)
        centers, sizes = _moved(near, own, relabelled, centers, sizes)
        own = relabelled
    labels[border] = own


def _moved(rows: WeightedRows, before: Ints, after: Ints, centers: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Means and weights once the rows whose label changed have moved."""
    changed = np.flatnonzero(before != after)
    movers = rows.take(np.concatenate([changed, changed]))
    movers.weights[: len(changed)] *= -1
    totals = pulls(movers, np.concatenate([before[changed], after[changed]]), centers)
    totals[:, -1] += sizes
    return shifted_centers(centers, totals)


def _reseeded(rows: WeightedRows, centers: Floats, labels: Ints, scales: Floats, empty: Ints) -> Floats:
    """Move centres without rows to the worst-served rows."""
    worst = np.argsort(center_distances(rows.values, labels, centers, scales), kind="stable")[-len(empty) :]
    centers = centers.copy()
    centers[empty] = rows.values.T[worst]
    return centers
