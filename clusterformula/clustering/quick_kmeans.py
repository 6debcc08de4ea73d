"""k-means for the many clusterings of a choice of k: one summary of the rows serves every k.

`quickened` gives a method that searches such a summary: shared candidate cuts on one column, boxes
on a few, and a weighted sample on many. Its clusters are nearly as good as a full search's, but
not the same, so they serve only folds. The bootstrap uses `boxes_for` too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeGuard

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, batches, weighted_sum
from clusterformula.clustering.algorithms.distinct import WeightedRows, distinct_rows
from clusterformula.clustering.algorithms.geometry import (
    center_distances,
    cluster_centers,
    typical_row,
)
from clusterformula.clustering.algorithms.grid import Sampler
from clusterformula.clustering.algorithms.kmeans import EFFORTS, kmeans
from clusterformula.clustering.algorithms.line import CutsForEveryK
from clusterformula.clustering.centroids import breaks_at
from clusterformula.clustering.kmeans import KMeans
from clusterformula.clustering.method import Learner, Method, RowLearner
from clusterformula.clustering.resampling import distinct_positions
from clusterformula.clustering.training import Clustering, Training

# Empirical (section `many`), and all trade time against the objective.
# The error is estimated on so many rows a cluster, drawn from so many times as many.
_PILOT_ROWS_PER_CLUSTER = 40
_SPACED_PER_PILOT_ROW = 100
# A grid is fine enough with this share of the boxes wanted, and is refined at most so many times.
_NEARLY = 0.7
_MOST_REFINEMENTS = 8
# With a box for fewer rows than this, too little is saved.
_FEWEST_ROWS_PER_BOX = 2
# Irrational, so that round numbers never sit on a box's edge.
_NUDGE = 2**0.5 - 1
# 2**64 over the golden ratio. A product with it depends on all the lower bits of the other factor.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MIXING_SHIFT = np.uint64(32)

# Empirical (section `many`): each keeps the objective within about 0.1% of a search on all rows.
_CUTS_PER_CLUSTER = 60
_BOXES_PER_CLUSTER = 180
_BLUR = 0.025
_SAMPLED_PER_CLUSTER = 3000
# A larger table gets a finer summary, since its held-out rows can tell smaller errors apart.
_GROWTH = 0.62
# For speed. On one column, passing through every k pays if one in so many is wanted.
_WANTED_ONE_IN = 2


class RowBoxes(NamedTuple):
    means: WeightedRows
    """In no particular order."""
    of_row: Ints
    """Each row's box."""
    width: float
    """Of a box, in scaled units."""

    def distinct(self) -> WeightedRows:
        """The means in the order that the searches expect."""
        return distinct_rows(*self.means)

    def sorted(self) -> "RowBoxes":
        """With `distinct` as the means."""
        means = self.distinct()
        positions = distinct_positions(self.means.values, means.values)
        return RowBoxes(means, positions[self.of_row], self.width)


def boxes_for(
    rows: WeightedRows, scales: Floats, *, k: int, count: float, blur: float
) -> RowBoxes | None:
    """Small boxes of neighbouring rows, on which k-means behaves as it does on the rows.

    There are at least about `count`, or None is returned if that would save little. The sum of
    squares within them is at most about the share `blur` of that within `k` clusters.

    Idea: lay a square grid over the scaled rows, and replace the rows of each square by their mean
    and total weight. The squares' width follows the error that k clusters leave, and not the
    table's range, so an outlier gets a box of its own and costs the other rows nothing.

    Invariant: for clusters made of whole boxes, the means are those of the rows, and the objective
    is less by a constant: the sum of squares within boxes.

    Complexity: O(n d) for each of a few widths tried.

    Source: Har-Peled and Mazumdar (2004), "On coresets for k-means and k-median clustering".
    """
    most = len(rows.weights) / _FEWEST_ROWS_PER_BOX
    if count > most:
        return None
    dimensions = int(np.isfinite(scales).sum())
    # Rows spread evenly over a box have a variance of width**2 / 12 in each coordinate.
    width = _usual_distance(rows, scales, k) * (12 * blur / dimensions) ** 0.5
    if not width > 0:
        return None
    for _ in range(_MOST_REFINEMENTS):
        of_row, keys = pd.factorize(_box_keys(rows.values, scales, width), size_hint=int(count))
        if len(keys) > most:
            return None
        if len(keys) >= _NEARLY * count:
            means, weights = cluster_centers(rows, of_row, len(keys))
            return RowBoxes(WeightedRows(np.ascontiguousarray(means.T), weights), of_row, width)
        width *= (len(keys) / count) ** (1 / dimensions)
    return None


def _usual_distance(rows: WeightedRows, scales: Floats, k: int) -> float:
    """Roughly, the root mean squared distance of a row from the nearest of the best k centres."""
    count = len(rows.weights)
    size = _PILOT_ROWS_PER_CLUSTER * k
    spaced = rows.take(np.arange(0, count, count // (_SPACED_PER_PILOT_ROW * size) + 1))
    pilot = Sampler.around_middle(spaced, scales).draw(size, np.random.default_rng(0))
    if len(pilot.weights) <= k:
        return 0.0
    centers, labels = kmeans(pilot, scales, k, EFFORTS["standard"], seed=0)
    distances = center_distances(pilot.values, labels, centers, scales)
    largest = float(distances.max()) or 1.0
    shares = pilot.weights / pilot.weights.sum()
    return largest * float(np.sqrt(weighted_sum(np.square(distances / largest), shares)))


def _box_keys(values: Floats, scales: Floats, width: float) -> Ints:
    """A 64-bit hash of each row's place on the grid."""
    origin = typical_row(values)
    keys = np.zeros(values.shape[1], dtype=np.uint64)
    for batch in batches(len(keys), width=2):
        key = keys[batch]
        for axis in np.flatnonzero(np.isfinite(scales)):
            with np.errstate(over="ignore"):
                place = (values[axis, batch] - origin[axis]) / scales[axis] / width
            key += np.floor(place + _NUDGE).view(np.uint64)
            key ^= key >> _MIXING_SHIFT
            key *= _MIXER
            key ^= key >> _MIXING_SHIFT
    return keys


def can_use_boxes(method: Method) -> TypeGuard[KMeans]:
    """A minimum size, or a tree, depends on more than the means and weights of nearby rows."""
    return type(method) is KMeans and method.effort == "standard"


def quickened(method: Method, counts: Sequence[int], exact_up_to: int) -> Method:
    """A method that is nearly as good and faster for these values of k, or else `method` itself.

    It is the same as `method` on up to `exact_up_to` distinct rows.
    """
    if not can_use_boxes(method):
        return method
    return _QuickKMeans(**method.to_state(), counts=counts, exact_up_to=exact_up_to)


@dataclass(frozen=True, eq=False, kw_only=True)
class _QuickKMeans(KMeans):
    counts: Sequence[int]
    exact_up_to: int

    @property
    def most_clusters(self) -> int:
        return max(self.counts)

    @property
    def wants_most_counts(self) -> bool:
        return len(self.counts) * _WANTED_ONE_IN >= self.most_clusters

    def learner_of(self, training: Training) -> Learner:
        is_small = training.distinct_count <= max(self.exact_up_to, self.most_clusters)
        # The arcs of a circle come from the rows themselves.
        if is_small or training.space.circle is not None:
            return RowLearner(self, training)
        return _SummaryLearner(self, training)


class _SummaryLearner(RowLearner):
    method: _QuickKMeans

    def cluster(self, k: int | None) -> Clustering:
        space = self.training.space
        if k is None or (space.is_line and not self.method.wants_most_counts):
            return super().cluster(k)
        if space.is_line:
            return Clustering(breaks_at(self.training, self._line.cuts(k)))
        return Clustering(self.method.cluster(self._summary, k).rule)

    def _size(self, per_cluster: int) -> int:
        by_rows = round(self.training.distinct_count**_GROWTH)
        return int(max(per_cluster * self.method.most_clusters, by_rows))

    @cached_property
    def _line(self) -> CutsForEveryK:
        return CutsForEveryK(
            self.training.line,
            self.training.rows.weights,
            most_clusters=self.method.most_clusters,
            count=self._size(_CUTS_PER_CLUSTER),
        )

    @cached_property
    def _summary(self) -> Training:
        """In many columns the boxes are too many, or no fewer than the rows, and are sampled."""
        rows, space = self.training
        count = self._size(_BOXES_PER_CLUSTER)
        boxes = boxes_for(rows, space.scales, k=self.method.most_clusters, count=count, blur=_BLUR)
        if boxes is not None:
            rows = boxes.distinct()
        size = self._size(_SAMPLED_PER_CLUSTER)
        if len(rows.weights) > 2 * size:
            rng = np.random.default_rng(self.method.seed)
            sample = Sampler.around_middle(rows, space.scales).draw(size, rng)
            # A few rows with nearly all the weight can take all the draws.
            if len(sample.weights) > size // 2:
                rows = sample
        return Training(rows, space)
