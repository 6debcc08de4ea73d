"""A small weighted sample on which k-means behaves as it does on all the rows."""

import numpy as np

from clusterformula.arrays import Floats, blocks, weighted_sum
from clusterformula.clustering.distinct import WeightedRows
from clusterformula.clustering.geometry import center_distances
from clusterformula.clustering.nearest import nearest_center

_SHARE_BY_ERROR = 0.4


class Sampler:
    """Draws rows partly by weight and partly by the error that `centers` leave on them.

    A rare, distant group carries much of the error, so it is drawn however few its rows.
    """

    def __init__(self, rows: WeightedRows, centers: Floats, scales: Floats) -> None:
        self._rows = rows
        single = len(centers) == 1
        labels = np.zeros(len(rows.weights), np.int8) if single else nearest_center(rows.values, centers, scales).labels
        mass = center_distances(rows.values, labels, centers, scales)
        mass /= mass.max() or 1.0
        mass *= mass
        mass *= _SHARE_BY_ERROR / (weighted_sum(mass, rows.weights) or 1.0)
        # Small clusters get extra draws, or an outlier that is itself a centre would be passed over.
        sizes = np.maximum(np.bincount(labels, rows.weights, len(centers)), rows.weights.min())
        density = (1 - _SHARE_BY_ERROR) * (0.8 / sizes.sum() + 0.2 / len(centers) / sizes)
        for block in blocks(len(mass)):
            mass[block] += density.take(labels[block])
        mass *= rows.weights
        self._running_mass = np.cumsum(mass, out=mass)

    @classmethod
    def around_middle(cls, rows: WeightedRows, scales: Floats) -> "Sampler":
        """For when no centres are known yet: favours the rows far from the middle of the table."""
        probes = np.sort(rows.values[:, :: len(rows.weights) // 100 + 1], axis=1)
        return cls(rows, probes[None, :, probes.shape[1] // 2], scales)

    def draw(self, size: int, rng: np.random.Generator) -> WeightedRows:
        """One row from each of `size` equal stretches of mass, reweighted to stand for its stretch.

        Rows come in the order of a space-filling curve, so this is a stratified sample.
        """
        running = self._running_mass
        step = running[-1] / size
        drawn = np.searchsorted(running, (np.arange(size) + rng.random()) * step)
        drawn = np.minimum(drawn[np.diff(drawn, prepend=-1) > 0], len(running) - 1)
        chance = np.minimum((running[drawn] - np.where(drawn > 0, running[drawn - 1], 0.0)) / step, 1.0)
        return WeightedRows(self._rows.values.take(drawn, axis=1), self._rows.weights[drawn] / chance)
