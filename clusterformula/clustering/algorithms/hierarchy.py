"""The agglomerative tree of distinct, weighted rows, built by the cheapest exact route.

`build_tree` returns `Merges`, each of which names one row from either side. They can be cut for
any k. Distances are rounded to about ten digits, so that ties survive a change of unit.

- One column takes a sweep with a stack.
- Ward's linkage on a few columns takes rounds of mutual nearest neighbours, in linear memory.
- The rest compares all pairs: in SciPy or, since that has no weights, by a neighbour chain.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage as scipy_linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from clusterformula.arrays import Bools, Floats, Ints, batches, totals_by
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import balanced_frame, in_frame
from clusterformula.errors import ClusterFormulaError

# Of a float's 52 fraction bits this leaves 32, a relative step of 2e-10 at most.
_SPARE_BITS = 20
# A few such steps, so that a height computed without that rounding still includes its merge.
_HEIGHT_TOLERANCE = 1e-9

# Gaps that agree to ten digits tie, as in `_round_for_ties`. The left pair then merges first.
_TIED = 1 + 1e-10

# Empirical, and for speed alone (section `tree`).
# Neighbours asked of the KD-tree, at first and in each repeat: more cost time, but save repeats.
_NEIGHBOURS = 6
_NEIGHBOUR_GROWTH = 3
# With no more queries or candidates than these, all distances are cheaper than a KD-tree.
_FEW_QUERIES = 8
_FEW_CANDIDATES = 4 * _NEIGHBOURS
# The lightest one in this many candidates is left for the next, wider search.
_LIGHT_ONE_IN = 4

# Well above the 2e-10 by which rounding and the tie-breaker can change a cost.
_COST_TOLERANCE = 1e-8

LINKAGES = ("ward", "complete", "average", "single")
# All pairs of this many rows take 8 * 25,000**2 bytes, which is 5 GB.
_MOST_PAIRWISE_ROWS = 25_000
# Empirical (section `tree`): a KD-tree prunes less with each column, and on few rows its rounds
# cost more than SciPy's compiled loop over all pairs.
_MOST_TREE_COLUMNS = 3
_FEWEST_TREE_ROWS = 800
# Up to this many rows per distinct row, SciPy is given the repeats themselves. That costs at most
# 1.25**2, or 1.56 times, the pairs, and avoids the chain's Python loop. No benchmark covers it.
_MOST_REPEATS = 1.25


class Dendrogram(NamedTuple):
    """What a dendrogram shows: a SciPy linkage matrix, and each leaf's rows and cluster."""

    linkage: Floats
    leaf_sizes: Floats
    leaf_labels: Ints


class Merges(NamedTuple):
    """By ascending height. The merges span the rows, so leaving out k - 1 leaves k clusters."""

    first: Ints
    second: Ints
    heights: Floats

    @classmethod
    def in_order(
        cls,
        first: Ints | Sequence[int],
        second: Ints | Sequence[int],
        heights: Floats | Sequence[float],
    ) -> "Merges":
        """Sort by height. Merges that tie but for rounding error keep their order."""
        heights = np.asarray(heights)
        order = np.argsort(_round_for_ties(heights.copy()), kind="stable")
        return cls(np.asarray(first)[order], np.asarray(second)[order], heights[order])

    def cut(self, k: int) -> Ints:
        """Labels, in no particular order, after all but the last k - 1 merges."""
        rows = len(self.heights) + 1
        made = rows - k
        ends = (self.first[:made], self.second[:made])
        edges = coo_array((np.ones(made, dtype=np.int8), ends), shape=(rows, rows))
        _, labels = connected_components(edges, directed=False)
        return labels

    def clusters_at(self, height: float) -> int:
        """How many clusters remain after the merges at or below `height`."""
        return 1 + int(np.count_nonzero(self.heights > height * (1 + _HEIGHT_TOLERANCE)))

    def dendrogram(self, labels: Ints, weights: Floats, leaves: int) -> Dendrogram:
        """The top of the tree, down to `leaves` branches."""
        leaves = min(leaves, len(labels))
        leaf_of = self.cut(leaves)
        top = slice(len(labels) - leaves, None)
        lefts = leaf_of[self.first[top]].tolist()
        rights = leaf_of[self.second[top]].tolist()
        # As in SciPy, each merge is a new node, numbered after the leaves.
        parent = list(range(2 * leaves - 1))
        counts = [1] * leaves
        steps = []
        for left, right, height in zip(lefts, rights, self.heights[top].tolist(), strict=True):
            left = _root(parent, left)
            right = _root(parent, right)
            parent[left] = parent[right] = len(counts)
            counts.append(counts[left] + counts[right])
            steps.append((left, right, height, counts[-1]))
        leaf_labels = np.empty(leaves, dtype=np.intp)
        leaf_labels[leaf_of] = labels
        return Dendrogram(
            linkage=np.array(steps, dtype=float).reshape(-1, 4),
            leaf_sizes=totals_by(leaf_of, weights),
            leaf_labels=leaf_labels,
        )


def _round_for_ties(distances: Floats) -> Floats:
    """Round in place to about ten digits, so ties survive rounding error and a change of unit."""
    for batch in batches(distances.size):
        bits = distances.reshape(-1)[batch].view(np.int64)
        bits += 1 << (_SPARE_BITS - 1)
        bits &= -(1 << _SPARE_BITS)
    return distances


def _root(parent: list[int], node: int) -> int:
    while parent[node] != node:
        node = parent[node]
    return node


def _adjacent_merges(points: Floats, weights: Floats, linkage: str) -> Merges:
    """The tree of ascending `points`, for any linkage. Only adjacent clusters ever merge.

    Idea: sweep from the left with a stack of clusters. When the arriving cluster is no nearer to
    the top of the stack than the one below is, the top two are mutual nearest neighbours, and
    merge.

    Invariant: the gaps between the clusters on the stack fall strictly towards the top.

    Complexity: O(n) for the sweep, since a merge puts back only one cluster, then O(n log n) to
    sort the merges.

    Source: the nearest-neighbour chain (see `_chain_merges`), with two neighbours to choose from.
    """
    x: list[float] = points.tolist()
    # A cluster is known by its first row, at which these lists describe it.
    last = list(range(len(x)))
    mean = x.copy()
    weight: list[float] = weights.tolist()

    def ward(left: int, right: int) -> float:
        factor: float = (2 * weight[left] * weight[right] / (weight[left] + weight[right])) ** 0.5
        return (mean[right] - mean[left]) * factor

    distances: dict[str, Callable[[int, int], float]] = {
        "single": lambda left, right: x[right] - x[last[left]],
        "complete": lambda left, right: x[last[right]] - x[left],
        "average": lambda left, right: mean[right] - mean[left],
        "ward": ward,
    }
    distance = distances[linkage]

    waiting = last[::-1]
    stack = [waiting.pop()]
    gaps = [np.inf]  # From each cluster on the stack to the one below it.
    joints = []
    heights = []
    while waiting or len(stack) > 1:
        gap = distance(stack[-1], waiting[-1]) if waiting else np.inf
        if gap * _TIED < gaps[-1]:
            stack.append(waiting.pop())
            gaps.append(gap)
            continue
        right = stack.pop()
        left = stack[-1]
        joints.append(right)
        heights.append(gaps.pop())
        last[left] = last[right]
        weight[left] += weight[right]
        mean[left] += (mean[right] - mean[left]) * (weight[right] / weight[left])
        if len(stack) > 1:
            # Its gap to the cluster below has changed, so it arrives again.
            waiting.append(stack.pop())
            gaps.pop()
    second = np.array(joints)
    return Merges.in_order(first=second - 1, second=second, heights=heights)


def _chain_merges(points: Floats, weights: Floats, linkage: str) -> Merges:
    """The tree of weighted `points`, shape (rows, columns), for linkage "ward" or "average".

    Idea: follow nearest neighbours from any cluster until two are each other's, and merge those.
    The merged cluster's costs follow from its parts' by the Lance-Williams update.

    Invariant: costs fall strictly along the chain, so it has no cycle. A merge brings no cluster
    closer to another, so the rest of the chain stays valid.

    Complexity: O(n**2 d) time and O(n**2) memory.

    Source: Müllner (2011), "Modern hierarchical, agglomerative clustering algorithms"; Lance and
    Williams (1967), "A general theory of classificatory sorting strategies".
    """
    is_ward = linkage == "ward"
    sizes = weights.copy()
    costs = _ward_costs(points, sizes) if is_ward else _round_for_ties(cdist(points, points))
    np.fill_diagonal(costs, np.inf)
    # Infinite for a cluster merged into another. Adding it to a row of costs hides those.
    absorbed = np.zeros(len(sizes))
    chain: list[int] = []
    first_rows = []
    second_rows = []
    heights: list[float] = []
    while len(heights) < len(sizes) - 1:
        if not chain:
            chain.append(int(absorbed.argmin()))
        last = chain[-1]
        nearest = int((costs[last] + absorbed).argmin())
        if len(chain) == 1 or costs[last, nearest] < costs[last, chain[-2]]:
            chain.append(nearest)
            continue
        chain.pop()
        other = chain.pop()
        cost = costs[last, other]
        total = sizes[last] + sizes[other]
        if is_ward:
            joined = (sizes + sizes[last]) * costs[last]
            joined += (sizes + sizes[other]) * costs[other]
            joined -= sizes * cost
            joined /= sizes + total
            heights.append(cost**0.5)
        else:
            joined = (sizes[last] * costs[last] + sizes[other] * costs[other]) / total
            heights.append(cost)
        costs[other] = costs[:, other] = joined
        sizes[other] = total
        absorbed[last] = np.inf
        first_rows.append(last)
        second_rows.append(other)
    return Merges.in_order(first_rows, second_rows, heights)


def _ward_costs(points: Floats, sizes: Floats) -> Floats:
    costs = _round_for_ties(cdist(points, points, "sqeuclidean"))
    # Row by row, which needs no second matrix.
    for row, size in zip(costs, sizes, strict=True):
        row *= 2 * (size * sizes) / (size + sizes)
    return costs


def _ward_merges(points: Floats, weights: Floats) -> Merges:
    """Ward's tree of `points`, shape (rows, columns), by rounds of mutual nearest neighbours.

    Idea: joining clusters of weights a and b costs 2ab / (a + b) times the squared distance between
    their centres. Merging mutual nearest neighbours brings them no closer to any third cluster.
    So all such pairs can merge in one round, and only clusters that lost their neighbour need to
    search again. A KD-tree does the searching.

    Invariant: after `find_neighbours`, every cluster holds its cheapest partner and that cost.

    Complexity: O(n d) memory. A round takes about O(n log n) in few columns. There are O(log n)
    rounds if each merges a fixed share of the clusters, and n if each merges one pair.

    Source: Ward (1963), "Hierarchical grouping to optimize an objective function"; Murtagh (1983),
    "A survey of recent advances in hierarchical clustering algorithms", for mutual neighbours.
    """
    clusters = _Clusters(points, weights)
    first_rows = []
    second_rows = []
    heights = []
    queries: Ints = np.arange(len(weights))
    while len(clusters.weights) > 1:
        clusters.find_neighbours(queries)
        position = np.arange(len(clusters.weights))
        is_mutual = clusters.neighbour[clusters.neighbour] == position
        first = np.flatnonzero(is_mutual & (position < clusters.neighbour))
        if not len(first):  # Remembered neighbours can form a circle among tied distances.
            queries = position
            continue
        second = clusters.neighbour[first]
        first_rows.append(clusters.row[first])
        second_rows.append(clusters.row[second])
        heights.append(np.sqrt(_round_for_ties(clusters.cost[first])))
        queries = clusters.merge(first, second)
    return Merges.in_order(
        first=np.concatenate(first_rows),
        second=np.concatenate(second_rows),
        heights=np.concatenate(heights),
    )


class _Clusters:
    """The clusters not yet merged, each with its nearest neighbour and the cost of joining it."""

    def __init__(self, points: Floats, weights: Floats) -> None:
        count = len(weights)
        self.centers = points.copy()
        self.weights = weights.copy()
        self.row = np.arange(count)
        self.neighbour = np.zeros(count, dtype=np.intp)
        self.cost = np.empty(count)
        # Ties are broken at random. By position, a lattice would merge only one pair a round.
        self._tie_breaker = np.random.default_rng(0).integers(1 << (_SPARE_BITS - 1), size=count)

    def merge(self, first: Ints, second: Ints) -> Ints:
        """Join the pairs, and return the clusters that need a new neighbour."""
        self.weights[first] += self.weights[second]
        share = (self.weights[second] / self.weights[first])[:, None]
        self.centers[first] += share * (self.centers[second] - self.centers[first])

        changed = np.zeros(len(self.row), dtype=bool)
        changed[first] = True
        changed[second] = True
        kept = np.ones(len(self.row), dtype=bool)
        kept[second] = False
        lost_neighbour = changed[self.neighbour][kept]

        new_position = np.cumsum(kept) - 1
        self.neighbour = new_position[self.neighbour[kept]]
        self.centers = self.centers.compress(kept, axis=0)
        self.weights = self.weights[kept]
        self.row = self.row[kept]
        self.cost = self.cost[kept]
        self._tie_breaker = self._tie_breaker[kept]
        return np.flatnonzero(lost_neighbour)

    def find_neighbours(self, queries: Ints) -> None:
        """Search all clusters, then ever lighter ones: a light one is cheap to join from afar."""
        self.cost[queries] = np.inf
        pool = np.arange(len(self.weights))
        while len(queries) > _FEW_QUERIES and len(pool) > _FEW_CANDIDATES:
            weights = self.weights[pool]
            rank = len(pool) // _LIGHT_ONE_IN
            threshold = np.partition(weights, rank)[rank]
            searched = self._search_tree(queries, pool, threshold)
            queries = queries[self._could_improve(queries, searched, weights.min())]
            pool = pool[weights < threshold]
        if len(pool):
            self._search_all(queries, pool)

    def _search_all(self, queries: Ints, pool: Ints) -> None:
        candidates = self.centers.take(pool, axis=0)
        for batch in batches(len(queries), len(pool)):
            squared = cdist(self.centers[queries[batch]], candidates, "sqeuclidean")
            self._keep_cheapest(queries[batch], np.broadcast_to(pool, squared.shape), squared)

    def _search_tree(self, queries: Ints, pool: Ints, threshold: float) -> Floats:
        """Search until no cluster of at least `threshold` weight could have been missed.

        Returns the squared radius searched around each query.
        """
        tree = KDTree(self.centers.take(pool, axis=0), balanced_tree=False)
        searched = np.empty(len(queries))
        unsure = np.arange(len(queries))
        count = _NEIGHBOURS
        while len(unsure):
            for batch in batches(len(unsure), count):
                asking = queries[unsure[batch]]
                distances, found = tree.query(self.centers[asking], count)
                squared = np.square(distances)
                self._keep_cheapest(asking, pool[found], squared)
                searched[unsure[batch]] = np.inf if count == len(pool) else squared[:, -1]
            unsure = unsure[self._could_improve(queries[unsure], searched[unsure], threshold)]
            count = min(_NEIGHBOUR_GROWTH * count, len(pool))
        return searched

    def _could_improve(self, queries: Ints, searched: Floats, weight: float) -> Bools:
        """Whether a cluster of `weight`, just beyond the squared radius searched, is as cheap."""
        own = self.weights[queries]
        least_cost = 2 * own * weight / (own + weight) * searched
        return least_cost <= self.cost[queries] * (1 + _COST_TOLERANCE)

    def _keep_cheapest(self, queries: Ints, candidates: Ints, squared: Floats) -> None:
        """Give each query the best of its row of `candidates`, if that beats its neighbour."""
        own = self.weights[queries, None]
        other = self.weights[candidates]
        costs = _round_for_ties(2 * (own * other) / (own + other) * squared)
        # Exclusive or is symmetric, so both clusters of a pair see the same cost.
        bits = costs.view(np.int64)
        bits |= self._tie_breaker[queries, None] ^ self._tie_breaker[candidates]
        costs[candidates == queries[:, None]] = np.inf
        best = (np.arange(len(queries)), costs.argmin(axis=1))
        better = costs[best] < self.cost[queries]
        self.cost[queries[better]] = costs[best][better]
        self.neighbour[queries[better]] = candidates[best][better]


def build_tree(rows: WeightedRows, scales: Floats, linkage: str) -> Merges:
    """Heights are those of SciPy, and of R's `hclust` with `ward.D2`, on the scaled rows."""
    if len(rows.weights) == 1:
        return Merges(first=np.arange(0), second=np.arange(0), heights=np.zeros(0))
    origin, units = balanced_frame(rows.values, scales)
    merges = _merges(in_frame(rows.values, origin, units), rows.weights, linkage)
    with np.errstate(over="ignore"):  # A height too large for a float is reported as infinite.
        return merges._replace(heights=merges.heights * (units[0] / scales[0]))


def _merges(points: Floats, weights: Floats, linkage: str) -> Merges:
    count, columns = points.shape
    if columns == 1:
        return _adjacent_merges(points[:, 0], weights, linkage)
    weights_matter = linkage in ("ward", "average") and not (weights == 1).all()
    suits_kd_tree = linkage == "ward" and columns <= _MOST_TREE_COLUMNS
    if suits_kd_tree and (count > _FEWEST_TREE_ROWS or weights_matter):
        return _ward_merges(points, weights)
    if count > _MOST_PAIRWISE_ROWS:
        raise ClusterFormulaError(
            f"{linkage} linkage on {columns} columns compares all pairs of rows, which for "
            f"{count:,} distinct rows needs {8 * count**2 / 1e9:,.0f} GB. "
            f"The limit is {_MOST_PAIRWISE_ROWS:,} distinct rows. Use kcluster, or "
            f"linkage='ward' on at most {_MOST_TREE_COLUMNS} columns, or round the columns."
        )
    if not weights_matter:
        return _by_scipy(points, np.arange(count), linkage)
    are_counts = (weights == np.rint(weights)).all()
    if are_counts and weights.sum() <= min(_MOST_REPEATS * count, _MOST_PAIRWISE_ROWS):
        return _by_scipy(points, np.repeat(np.arange(count), weights.astype(int)), linkage)
    return _chain_merges(points, weights, linkage)


def _by_scipy(points: Floats, rows: Ints, linkage: str) -> Merges:
    """SciPy has no weights, so `rows` lists a point once for each time it occurs."""
    distances = _round_for_ties(pdist(points[rows]))
    steps = scipy_linkage(distances, linkage)  # type: ignore[arg-type]
    children = steps[:, :2].astype(np.intp)
    heights = steps[:, 2]
    # Follow first children down, doubling the stride, until every node names one of its leaves.
    leaf = np.concatenate([np.arange(len(rows)), children[:, 0]])
    while leaf.max() >= len(rows):
        leaf = leaf[leaf]
    first, second = rows[leaf[children.T]]
    differ = first != second
    return Merges(first[differ], second[differ], heights[differ])
