"""What a partition keeps of its training rows, beside the rule.

`Extents` has each cluster's size, spread and ranges. They name the clusters, and tell whether a
new row lies outside what training saw. The extents of chunks under one rule merge into those of
all their rows.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import (
    Bools,
    Floats,
    Ints,
    batches,
    is_uniform,
    run_starts,
    run_totals,
    weighted_sum,
)
from clusterformula.clustering.algorithms.distinct import Table, WeightedRows, tiles
from clusterformula.clustering.algorithms.hierarchy import Dendrogram
from clusterformula.clustering.rules import Arcs, Breaks, Rule
from clusterformula.clustering.space import layout

# Empirical, and for speed alone: with more runs of a label in a batch, sorting it pays.
_FEW_RUNS_PER_CLUSTER = 8


class Extents(NamedTuple):
    """Per cluster. Distances are in the space clustered."""

    sizes: Floats
    within_ss: Floats
    radii: Floats
    low: Floats
    """Shape (k, coordinates): each cluster's least values. Infinite for an empty cluster.

    For one circular column it is (k, 1), from `_along_arcs`.
    """
    high: Floats

    @classmethod
    def of(cls, rows: WeightedRows, rule: Rule, labels: Ints | None = None) -> "Extents":
        """Describe encoded rows, which must be sorted if there is only one coordinate."""
        # A sum of squares too large for a float is reported as infinite.
        with np.errstate(over="ignore"):
            if isinstance(rule, Breaks) and rule.space.width == 1:
                return cls._of_intervals(rows, rule)
            if labels is None:
                labels = rule.label_coordinates(rows.values)
            return cls._of_labels(rows, rule, labels)

    @classmethod
    def _of_labels(cls, rows: WeightedRows, rule: Rule, labels: Ints) -> "Extents":
        values, weights = rows
        distances = rule.space.distances(values, labels, rule.centers)
        starts = run_starts(labels)
        run_labels = labels[starts].astype(np.intp)
        radii = np.zeros(rule.k)
        np.maximum.at(radii, run_labels, np.maximum.reduceat(distances, starts))
        if rule.space.circle is not None:
            values = _along_arcs(values, labels, rule)[None]
        low, high = _ranges(values, labels, rule.k)
        distances *= distances
        distances *= weights
        if is_uniform(weights):
            sizes = run_totals(labels, None, rule.k) * weights[0]
        else:
            sizes = run_totals(labels, weights, rule.k)
        return cls(
            sizes=sizes,
            within_ss=run_totals(labels, distances, rule.k),
            radii=radii,
            low=low,
            high=high,
        )

    @classmethod
    def _of_intervals(cls, rows: WeightedRows, rule: Breaks) -> "Extents":
        line = rows.values[0]
        extents = cls(
            sizes=np.zeros(rule.k),
            within_ss=np.zeros(rule.k),
            radii=np.zeros(rule.k),
            low=np.full((rule.k, 1), np.inf),
            high=np.full((rule.k, 1), -np.inf),
        )
        (scale,) = rule.space.scales
        cuts = [0, *np.searchsorted(line, rule.breaks, "right"), len(line)]
        for level, (start, stop) in enumerate(pairwise(cuts)):
            if start == stop:
                continue
            weights = rows.weights[start:stop]
            offsets = line[start:stop] - rule.centers[level, 0]
            extents.radii[level] = max(-offsets[0], offsets[-1]) / scale
            offsets *= offsets
            extents.within_ss[level] = weighted_sum(offsets, weights) / scale / scale
            extents.sizes[level] = weights.sum()
            extents.low[level] = line[start]
            extents.high[level] = line[stop - 1]
        return extents

    def with_outer_ranges(self) -> "Extents":
        """On several coordinates, every cluster gets the range of all the rows."""
        k, width = self.low.shape
        if width == 1:
            return self
        return self._replace(
            low=np.tile(self.low.min(axis=0), (k, 1)), high=np.tile(self.high.max(axis=0), (k, 1))
        )

    def is_beyond_ranges(self, rule: Rule, coordinates: list[Floats], levels: Ints) -> Bools:
        """A column that wraps has no ends, but alone it has an arc for each cluster."""
        bounded: list[int] = []
        for kind, _, own in layout(rule.space.kinds):
            if kind.cycle is None:
                bounded += range(own.start, own.stop)
        if rule.space.circle is not None:
            coordinates = [_along_arcs(coordinates, levels, rule)]
            bounded = [0]
        ranges = self.with_outer_ranges()
        is_beyond = np.zeros(len(levels), dtype=bool)
        for axis in bounded:
            is_beyond |= coordinates[axis] < ranges.low[:, axis][levels]
            is_beyond |= coordinates[axis] > ranges.high[:, axis][levels]
        return is_beyond

    def merged(self, other: "Extents") -> "Extents":
        """The extents of both sets of rows together."""
        return Extents(
            sizes=self.sizes + other.sizes,
            within_ss=self.within_ss + other.within_ss,
            radii=np.maximum(self.radii, other.radii),
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
        )


def _ranges(values: Floats, labels: Ints, k: int) -> tuple[Floats, Floats]:
    """Each cluster's least and greatest values, shape (k, coordinates)."""
    low = np.full((k, len(values)), np.inf)
    high = np.full((k, len(values)), -np.inf)
    for batch in batches(len(labels), width=2):
        order: Ints | slice = slice(None)
        owners = labels[batch]
        # Rows in spatial order come in long runs of one label, unless they have many columns.
        if len(run_starts(owners)) > _FEW_RUNS_PER_CLUSTER * k:
            order = np.argsort(owners, kind="stable")
        owners = owners[order]
        starts = run_starts(owners)
        for group, tile in tiles(values, batch):
            ordered = tile[:, order]
            for extreme, found in ((np.minimum, low), (np.maximum, high)):
                by_run = extreme.reduceat(ordered, starts, axis=1)
                extreme.at(found[:, group], owners[starts], by_run.T)
    return low, high


def _along_arcs(coordinates: Table, labels: Ints, rule: Rule) -> Floats:
    """One circular column, unrolled so that no row's cluster is cut: 22 to 2 is 22 to 26.

    Each cluster's turn starts where its arc does, or else at the centre of the tightest other one.
    That depends on the rule alone, so the ranges of chunks of rows can be merged.
    """
    cycle = rule.space.circle
    assert cycle is not None
    cosines, sines = rule.centers.T
    centers = cycle.direction(cosines, sines)
    starts = centers + cycle.period / 2
    if isinstance(rule, Arcs):
        starts = rule.starts
    elif rule.k > 1:
        tightest, second = np.argsort(-np.hypot(cosines, sines))[:2]
        starts[:] = centers[tightest]
        starts[tightest] = centers[second]
    return cycle.unrolled(cycle.direction(coordinates[0], coordinates[1]), starts[labels])


class Tree(NamedTuple):
    """What a partition keeps of the hierarchy that it was cut from."""

    linkage: str
    """Its name, such as "ward"."""
    dendrogram: Dendrogram
