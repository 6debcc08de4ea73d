"""A tree as a list of merges, each naming one row from either side."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from clusterformula.arrays import Floats, Ints, totals_by

SPARE_BITS = 20


class Merges(NamedTuple):
    """By ascending height. The merges span the rows, so leaving out k - 1 leaves exactly k clusters."""

    first: Ints
    second: Ints
    heights: Floats

    @classmethod
    def in_order(cls, first: Ints, second: Ints, heights: Floats) -> "Merges":
        order = np.argsort(blunted(heights.copy()), kind="stable")
        return cls(first[order], second[order], heights[order])

    def cut(self, k: int) -> Ints:
        """Labels, in no particular order, after all but the last k - 1 merges."""
        rows = len(self.heights) + 1
        made = rows - k
        edges = coo_array((np.ones(made, dtype=np.int8), (self.first[:made], self.second[:made])), shape=(rows, rows))
        return connected_components(edges, directed=False)[1]

    def clusters_at(self, height: float) -> int:
        """How many clusters remain after the merges at or below `height`."""
        return 1 + int(np.count_nonzero(self.heights > height * (1 + 1e-9)))

    def crown(self, labels: Ints, weights: Floats, leaves: int) -> "Crown":
        """The top of the tree, down to `leaves` branches."""
        leaves = min(leaves, len(labels))
        leaf_of = self.cut(leaves)
        node, counts = np.arange(leaves), [1] * leaves
        linkage = np.empty((leaves - 1, 4))
        for step, merge in enumerate(range(len(labels) - leaves, len(labels) - 1)):
            left, right = node[leaf_of[self.first[merge]]], node[leaf_of[self.second[merge]]]
            counts.append(counts[left] + counts[right])
            linkage[step] = left, right, self.heights[merge], counts[-1]
            node[(node == left) | (node == right)] = leaves + step
        leaf_labels = np.empty(leaves, dtype=np.intp)
        leaf_labels[leaf_of] = labels
        return Crown(linkage, totals_by(leaf_of, weights), leaf_labels)


class Crown(NamedTuple):
    """What a dendrogram shows: a SciPy linkage matrix, and each leaf's rows and cluster."""

    linkage: Floats
    leaf_sizes: Floats
    leaf_labels: Ints


def blunted(distances: Floats) -> Floats:
    """Round, in place, to about ten digits, so that ties survive rounding error and a change of unit."""
    bits = distances.view(np.int64)
    bits += 1 << (SPARE_BITS - 1)
    bits &= -(1 << SPARE_BITS)
    return distances
