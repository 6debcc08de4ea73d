"""Whether clusters come back when the rows are resampled.

A `Bootstrap` serves `cf.stability`. Each sample is a new weight for every distinct row, drawn as
`resampling.py` says. It is scaled and clustered afresh, and no search starts from the original
clusters, which would flatter them. A large table of few columns is searched on boxes.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from clusterformula.arrays import Bools, Floats, Ints, totals_by
from clusterformula.clustering.algorithms.descent import settle
from clusterformula.clustering.algorithms.dips import touching_pairs
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import center_distances
from clusterformula.clustering.algorithms.kmeans import EFFORTS, kmeans
from clusterformula.clustering.kmeans import KMeans
from clusterformula.clustering.method import Method, largest_labeller
from clusterformula.clustering.quick_kmeans import RowBoxes, boxes_for, can_use_boxes
from clusterformula.clustering.resampling import (
    EqualRows,
    Resampler,
    SamplingUnits,
    WeightedObservations,
    WholeGroups,
    distinct_positions,
)
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.training import Training, is_usable, training_rows
from clusterformula.clustering.units import UnitMeans
from clusterformula.columns import Columns

# Empirical (section `many`). More boxes make the search dearer, and leave fewer rows to settle.
_FEWEST_ROWS = 50_000
_FEWEST_BOXES = 5000
_BOXES_PER_CLUSTER = 400
_BOX_GROWTH = 2 / 3
# Coarser boxes would favour the same one of two nearly equal solutions in every sample.
_BLUR = 0.005


class _BoxBootstrap:
    """k-means on resamples of a large table: a search on boxes, settled on rows near a boundary.

    The boxes owe nothing to the original clusters, so they cannot flatter them. Boxes alone would
    understate stability: a whole box changes sides at once.

    `labels` are those that `rule` gives the distinct `rows`.
    """

    def __init__(
        self, method: KMeans, rule: Rule, rows: WeightedRows, labels: Ints, boxes: RowBoxes
    ) -> None:
        self._method = method
        self._rule = rule
        self._rows = rows
        self._labels = labels
        self._boxes = boxes
        # With a smaller first sample, or fewer swaps, than the rows get, the search would miss the
        # best clusters more often. Its steps grow with the number of boxes.
        effort = EFFORTS[method.effort]
        self._effort = replace(effort.scaled(len(labels), rule.k), steps=effort.steps)
        self._box_labels = np.empty(len(boxes.means.weights), dtype=np.intp)
        self._box_labels[boxes.of_row] = labels
        self._is_mixed = np.zeros(len(self._box_labels), dtype=bool)
        self._is_mixed[boxes.of_row[labels != self._box_labels[boxes.of_row]]] = True

    @classmethod
    def of(
        cls, method: Method, rule: Rule, rows: WeightedRows, labels: Ints
    ) -> "_BoxBootstrap | None":
        """None where boxes would save little, or cannot stand for the rows."""
        is_searched = not rule.space.is_line and rule.space.circle is None
        if len(labels) < _FEWEST_ROWS or not is_searched or not can_use_boxes(method):
            return None
        count = max(len(labels) ** _BOX_GROWTH, _BOXES_PER_CLUSTER * rule.k, _FEWEST_BOXES)
        boxes = boxes_for(rows, rule.space.scales, k=rule.k, count=count, blur=_BLUR)
        if boxes is None:
            return None
        return cls(method, rule, rows, labels, boxes.sorted())

    def shared(self, weights: Floats, rng: np.random.Generator) -> Floats:
        """Cluster the sample in which the rows have these `weights`, and `_cross_tabulate` it."""
        of_row = self._boxes.of_row
        boxes = self._boxes.means._replace(weights=totals_by(of_row, weights))
        is_drawn = boxes.weights > 0
        drawn = boxes.take(np.flatnonzero(is_drawn))
        drawn, space = Training.of(self._rule.space.kinds, drawn, self._method.scale)
        k = min(self._rule.k, len(drawn.weights))
        # The samples have nearly the same boxes, so one seed would give them all the same starts.
        rough, _ = kmeans(drawn, space.scales, k, self._effort, seed=int(rng.integers(2**32)))

        is_opened = self._is_mixed | self._is_near_boundary(rough, space.scales)
        whole = np.flatnonzero(is_drawn & ~is_opened)
        single = np.flatnonzero(is_opened.take(of_row) & (weights > 0))
        sample = WeightedRows(
            values=np.hstack([boxes.values[:, whole], self._rows.values.take(single, axis=1)]),
            weights=np.concatenate([boxes.weights[whole], weights[single]]),
        )
        # `settle` stops once the gain is negligible, but the overlaps feel a smaller shift.
        closer, _ = settle(sample, centers=rough, scales=space.scales)
        _, after = settle(sample, centers=closer, scales=space.scales)
        before = np.concatenate([self._box_labels[whole], self._labels[single]])
        return _cross_tabulate(before, after, sample.weights, self._rule.k)

    def _is_near_boundary(self, centers: Floats, scales: Floats) -> Bools:
        """For each box, whether its second nearest centre is less than a diagonal farther."""
        means = self._boxes.means.values
        nearest = np.full(means.shape[1], np.inf)
        second = nearest.copy()
        for level in range(len(centers)):
            own = np.full(len(nearest), level)
            distances = center_distances(means, own, centers, scales)
            second = np.minimum(second, np.maximum(nearest, distances))
            nearest = np.minimum(nearest, distances)
        diagonal = self._boxes.width * len(self._rule.space.varying) ** 0.5
        is_near: Bools = second < nearest + diagonal
        return is_near


class Bootstrap:
    """Resamples the rows from which `method` learned `rule`."""

    def __init__(
        self,
        method: Method,
        rule: Rule,
        columns: Columns,
        weights: Floats | None,
        sampling: SamplingUnits | None = None,
    ) -> None:
        self._method = method
        self._rule = rule
        columns = rule.space.conform(columns)
        sampling = sampling or SamplingUnits()
        if columns.units is None:
            self._rows = training_rows(rule.space.kinds, columns, weights)
            self._resampler = self._resampler_of(columns, weights, sampling)
        else:
            means = UnitMeans.of_training(rule.space.kinds, columns, weights)
            self._rows = means.distinct()
            self._resampler = self._resampler_of_units(means, columns, weights, sampling)
        self._labels = rule.label_coordinates(self._rows.values)

    @cached_property
    def _on_boxes(self) -> _BoxBootstrap | None:
        return _BoxBootstrap.of(self._method, self._rule, self._rows, self._labels)

    def overlaps(self, rng: np.random.Generator) -> Floats:
        """Each cluster's Jaccard index with its best match in one new sample, scaled afresh."""
        weights = self._resampler.draw(rng)
        if self._on_boxes is None:
            shared = self._shared(weights)
        else:
            shared = self._on_boxes.shared(weights, rng)
        either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
        jaccard = np.divide(shared, either, out=np.zeros_like(shared), where=either > 0)
        best: Floats = jaccard.max(axis=1)
        return best

    def _shared(self, weights: Floats) -> Floats:
        drawn = np.flatnonzero(weights > 0)
        sample = WeightedRows(self._rows.values, weights).take(drawn)
        learner = self._method.learner_of_rows(self._rule.space.kinds, sample)
        after = largest_labeller(learner, self._rule.k).label_coordinates(sample.values)
        return _cross_tabulate(self._labels[drawn], after, self._rows.weights[drawn], self._rule.k)

    def is_separated(self) -> Bools:
        """For each cluster, whether a dip in density sets it apart from every other."""
        is_separated = np.ones(self._rule.k, dtype=bool)
        scales = self._rule.space.scales
        count = self._resampler.effective_count(self._labels)
        for pair in touching_pairs(self._rows, scales, self._labels, self._rule.k, count):
            is_separated[list(pair)] = False
        return is_separated

    def _resampler_of_units(
        self, means: UnitMeans, columns: Columns, weights: Floats | None, sampling: SamplingUnits
    ) -> Resampler:
        """Each of the groupings must hold every unit whole."""
        if not sampling.groupings:
            return EqualRows(self._rows.weights)
        assert columns.units is not None
        used = np.flatnonzero(is_usable(columns, weights))
        first_rows = used[np.unique(columns.units.codes[used], return_index=True)[1]]
        groupings = [codes[first_rows] for codes in sampling.groupings]
        ones = np.ones(len(first_rows))
        distinct = distinct_positions(means.values, self._rows.values)
        return WholeGroups(distinct, ones, ones, groupings)

    def _resampler_of(
        self, columns: Columns, weights: Floats | None, sampling: SamplingUnits
    ) -> Resampler:
        counts, groupings = sampling
        if weights is None and counts is None and not groupings:
            return EqualRows(self._rows.weights)
        used = np.flatnonzero(is_usable(columns, weights))
        weights = np.ones(len(used)) if weights is None else weights[used]
        counts = np.ones(len(used)) if counts is None else counts[used]
        if np.array_equal(weights, counts) and counts.min() >= 1 and not groupings:
            return EqualRows(self._rows.weights)
        coordinates = np.array(self._rule.space.encode(columns.take(used).values))
        distinct = distinct_positions(coordinates, self._rows.values)
        if groupings:
            return WholeGroups(distinct, weights, counts, [codes[used] for codes in groupings])
        return WeightedObservations(distinct, weights, counts)


def _cross_tabulate(before: Ints, after: Ints, weights: Floats, k: int) -> Floats:
    """The weight that each original cluster shares with each new one: shape (k, k)."""
    pairs = before.astype(np.intp) * k + after
    return totals_by(pairs, weights, k * k).reshape(k, k)
