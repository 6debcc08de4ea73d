"""The hierarchical method: a cut of an agglomerative tree, at k clusters or at a height.

The tree is built once, and serves every k. A new row joins the cluster of its nearest training
row, so the rule holds those rows, unless the clusters are intervals of one column.
"""

import numbers
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.hierarchy import LINKAGES, Merges, build_tree
from clusterformula.clustering.centroids import Turned, turned
from clusterformula.clustering.extents import Tree
from clusterformula.clustering.method import Learner, Method, RowLearner
from clusterformula.clustering.options import check_option, conflict_error
from clusterformula.clustering.rules import Breaks, NearestRow, midpoints
from clusterformula.clustering.training import Clustering, Training

_DENDROGRAM_LEAVES = 60


@dataclass(frozen=True, eq=False, kw_only=True)
class Hierarchical(Method, tag="hierarchical"):
    height: float | None = None
    linkage: str = "ward"

    def __post_init__(self) -> None:
        super().__post_init__()
        linkages = "one of " + ", ".join(map(repr, LINKAGES))
        check_option("linkage", self.linkage, lambda linkage: str(linkage) in LINKAGES, linkages)
        if self.height is not None:
            check_option("height", self.height, _is_height, "a non-negative number")
            if self.names is not None:
                raise conflict_error("height", "names")
            if self.k is not None:
                raise conflict_error("height", "k")

    @property
    def description(self) -> str:
        return f"{self.linkage} linkage"

    def learner_of(self, training: Training) -> Learner:
        return _TreeLearner(self, training)


class _TreeLearner(RowLearner):
    """Builds the tree once, and cuts it for each k."""

    method: Hierarchical

    @cached_property
    def _turned(self) -> Turned:
        return turned(self.training)

    @cached_property
    def _merges(self) -> Merges:
        rows = self._turned.rows
        space = self.training.space
        varying = WeightedRows(rows.values[space.varying], rows.weights)
        return build_tree(varying, space.scales[space.varying], self.method.linkage)

    def count(self) -> int:
        if self.method.height is None:
            return super().count()
        count = self._merges.clusters_at(self.method.height)
        self.method.check_count(count, "height")
        return count

    def cluster(self, k: int | None) -> Clustering:
        k = k or self.count()
        self.training.require_distinct(k)
        rows, space = self.training
        branches = self._merges.cut(k)[self._turned.positions]
        centers, _, labels = self.training.in_level_order(branches, k)

        steps = np.flatnonzero(np.diff(labels))
        if space.is_line and len(steps) == k - 1:
            # The nearest training row changes cluster halfway across a gap, so no rows are kept.
            line = self.training.line
            breaks = midpoints(line[steps], line[steps + 1])
            return Clustering(Breaks(space, centers, breaks), labels)
        return Clustering(NearestRow(space, centers, rows=rows.values, row_labels=labels), labels)

    def tree_of(self, clustering: Clustering) -> Tree:
        assert clustering.labels is not None
        leaves = max(clustering.rule.k, _DENDROGRAM_LEAVES)
        labels = np.empty_like(clustering.labels)
        labels[self._turned.positions] = clustering.labels
        dendrogram = self._merges.dendrogram(labels, self._turned.rows.weights, leaves)
        return Tree(self.method.linkage, dendrogram)


def _is_height(height: object) -> bool:
    return isinstance(height, numbers.Real) and float(height) >= 0
