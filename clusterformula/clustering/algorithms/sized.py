"""k-means on several columns, with a least weight for every cluster.

Each centre has an offset, and a row joins the cluster with the least squared distance less that
offset. `Search` finds such centres and offsets. Where ties leave none that work, `covering` deals
whole rows into clusters wherever they lie, and `exchanged` improves those. `most_clusters` bounds
the k that can be filled.

Invariant: every labelling returned meets the minimum, and no row is split.
"""

import heapq
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from clusterformula.arrays import (
    BATCH_NUMBERS,
    Bools,
    Floats,
    Ints,
    is_uniform,
    totals_by,
    weighted_sum,
)
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import cluster_centers
from clusterformula.clustering.algorithms.grid import Placement, Sampler
from clusterformula.clustering.algorithms.kmeans import Effort, kmeans_plus_plus, swapped
from clusterformula.clustering.algorithms.nearest import nearest_lifted

# Empirical: a sweep costs about as much as a few paths.
_MOST_SWEEPS = 40
_PATHS_PER_CLUSTER = 60
# The margins tried between a training row and a boundary, as shares of the narrowest gap.
_MARGINS = (0.25, 1e-2, 1e-4, 1e-6)

# Empirical, and for speed. The border starts with one row in so many, and grows until it holds
# every row that changes cluster. The search's samples grow by the same factor.
_BORDER_ONE_IN = 24
_SMALLEST_BORDER = 1500
_GROWTH = 4

# Every number here is empirical, and trades time against the objective (section `sizes`).
_ROWS_PER_CLUSTER = 60
_SMALL_TABLE = 500
_MOST_BUDGET = 4
_STEPS = 6
_RANKING_SWEEPS = 3
_SWAP_ROUNDS = 1
_EXHAUSTIVE_SWAP_ROUNDS = 12
_LARGEST_SAMPLE = 50_000
_LEADERS_STEPS = 12
_RACE_STEPS = 20
_FINALISTS = 3
_MOST_EXACT_STEPS = 30
# Shares of the objective: runs this close are one solution, and a step that gains less is the last.
_SAME_ERROR = 1e-5
_NEGLIGIBLE_GAIN = 1e-5
_ROUNDING = 1e-9
# An exact step may take a run below its rank by the error of this many rows a cluster.
_RIVAL = 0.3
# Hartigan's correction is for clusters of up to so many rows, and a row counts for at most this
# share of its cluster.
_SMALL_CLUSTER = 150
_LARGEST_SHARE = 0.25
# Runs within this share of the best, over the root of the sample's size, may yet overtake it.
_SAMPLING_NOISE = 0.6
# Sites lie this share of a cluster's radius off the means. Otherwise rows on a lattice would tie
# along a whole boundary, and no offset could part them.
_JITTER = 1e-4

# These keep a refusal quick.
_MOST_STATES = 100_000
_MOST_SEARCHED_ROWS = 200
_MOST_ROUNDS = 30
# A smaller share of what is at stake may be rounding error.
_SMALLEST_GAIN = 1e-9


def _swept(costs: Floats, weights: Floats, needs: Floats, offsets: Floats) -> Floats:
    """New offsets, each set in turn. `costs` are (k, runs, rows), and `offsets` (k, runs)."""
    k = len(costs)
    offsets = offsets.copy()
    best_later = np.empty_like(costs)
    best_later[-1] = np.inf
    for level in range(k - 1, 0, -1):
        scores = costs[level] - offsets[level, :, None]
        np.minimum(best_later[level], scores, out=best_later[level - 1])
    best_earlier = best_later[-1]
    for level in range(k):
        thresholds = costs[level] - np.minimum(best_earlier, best_later[level])
        is_short = np.einsum("ij,j->i", thresholds < 0, weights) < needs[level]
        offsets[level] = 0.0
        if is_short.any():
            offsets[level, is_short] = _filling(thresholds[is_short], weights, needs[level])
        best_earlier = np.minimum(best_earlier, costs[level] - offsets[level, :, None])
    lowered: Floats = offsets - offsets.min(axis=0)
    return lowered


def _filling(thresholds: Floats, weights: Floats, need: float) -> Floats:
    """For each run, halfway from the threshold of the last row needed to that of the next."""
    runs, count = thresholds.shape
    if is_uniform(weights):
        last = min(int(need / weights[0]), count - 2)
        halfway: Floats = np.sort(thresholds, axis=1)[:, last : last + 2].mean(axis=1)
        return halfway
    order = thresholds.argsort(axis=1)
    ranks = np.minimum((weights[order].cumsum(axis=1) < need).sum(axis=1), count - 2)
    run = np.arange(runs)
    last_in: Floats = thresholds[run, order[run, ranks]]
    first_out: Floats = thresholds[run, order[run, ranks + 1]]
    return (last_in + first_out) / 2


def filled(
    costs: Floats, weights: Floats, needs: Floats, offsets: Floats
) -> tuple[Ints, Floats] | None:
    """Labels that meet the `needs` and offsets that give them, or None. `costs` are (k, rows).

    Idea: a row joins the cluster with the least cost less that cluster's offset. The offsets are
    the dual variables of a transportation problem. Setting each in turn to the order statistic that
    fills its cluster comes close. The last few rows then move one by one, along shortest paths in
    the graph whose nodes are the clusters.

    Invariant: that graph never has a negative cycle, so some offsets reproduce the labels. With
    equal weights the labels are optimal. A row is never split, so with unequal weights they may
    not be.

    Complexity: O(k n log n) a sweep, and O(k n + k**3) a path.

    Source: Bradley, Bennett and Demiriz (2000), "Constrained k-means clustering"; Aurenhammer,
    Hoffmann and Aronov (1998), "Minkowski-type theorems and least-squares clustering".
    """
    k = len(costs)
    usual_weight = weights.mean()
    for _ in range(_MOST_SWEEPS):
        offsets = _swept(costs[:, None], weights, needs, offsets[:, None])[:, 0]
        labels = (costs - offsets[:, None]).argmin(axis=0)
        excess = totals_by(labels, weights, k) - needs
        misplaced = np.abs(excess[(excess < 0) | (offsets > 0)]).sum()
        if misplaced <= (k + 2) * usual_weight:
            break
    graph = _Graph(costs, weights, needs, labels)
    for _ in range(_PATHS_PER_CLUSTER * k):
        if graph.excess.min() < 0:
            if not graph.supply(int(np.argmax(graph.excess < 0))):
                return None
        elif not graph.improve():
            break
    separating = graph.separating_offsets()
    if separating is None or graph.excess.min() < 0:
        return None
    return graph.labels, separating


class _Graph:
    """The edge from one cluster to another is the row that costs least to move there."""

    def __init__(self, costs: Floats, weights: Floats, needs: Floats, labels: Ints) -> None:
        k = len(costs)
        self._costs = costs
        self._weights = weights
        self._levels = np.arange(k)
        self._lengths = np.empty((k, k))
        self._rows = np.zeros((k, k), dtype=np.intp)
        self.labels = labels
        self.excess = totals_by(labels, weights, k) - needs
        for level in range(k):
            self._measure(level)

    def supply(self, target: int) -> bool:
        """Move a row towards `target` from the nearest cluster that can spare one, if any can."""
        ends = np.where(self._levels == target, 0.0, np.inf)
        path = self._cheapest_path(ends, longest=np.inf)
        self._move_along(path)
        return bool(path)

    def improve(self) -> bool:
        """Pass on a spare row along a path that lowers the cost, if there is one."""
        path = self._cheapest_path(np.zeros(len(self._levels)), longest=0.0)
        givers = path[:-1]
        takers = path[1:]
        moved = self._weights[self._rows[givers, takers]]
        can_pass_on = (self.excess[givers[1:]] + moved[:-1] >= moved[1:]).all()
        if not can_pass_on or (moved * self._lengths[givers, takers]).sum() >= 0:
            return False
        self._move_along(path)
        return True

    def separating_offsets(self) -> Floats | None:
        """The least offsets that keep every row clear of a boundary."""
        narrowest = (self._lengths + self._lengths.T).min()
        if not 0 < narrowest < np.inf:
            return None
        for share in _MARGINS:
            found = _shortest_paths(self._lengths - share * narrowest, np.zeros(len(self._levels)))
            if found is not None:
                return -found[0]
        return None

    def _cheapest_path(self, ends: Floats, longest: float) -> list[int]:
        found = _shortest_paths(self._lengths, ends)
        if found is None:
            return []
        distances, following = found
        can_spare = self.excess >= self._weights[self._rows[self._levels, following]]
        sources = np.flatnonzero(can_spare & (following >= 0) & (distances < longest))
        if not len(sources):
            return []
        path = [int(sources[distances[sources].argmin()])]
        while following[path[-1]] >= 0:
            path.append(int(following[path[-1]]))
            if len(path) > len(ends):  # Rounding has made a cycle of a tie.
                return []
        return path

    def _move_along(self, path: list[int]) -> None:
        """As far as each cluster can spare its row."""
        for giver, taker in pairwise(path):
            row = self._rows[giver, taker]
            if self.excess[giver] < self._weights[row]:
                break
            self.labels[row] = taker
            self.excess[giver] -= self._weights[row]
            self.excess[taker] += self._weights[row]
        for level in path:
            self._measure(level)

    def _measure(self, level: int) -> None:
        members = np.flatnonzero(self.labels == level)
        self._lengths[level] = np.inf
        if len(members):
            extra = self._costs.take(members, axis=1)
            extra = extra - extra[level]
            cheapest = extra.argmin(axis=1)
            self._rows[level] = members[cheapest]
            self._lengths[level] = extra[self._levels, cheapest]
            self._lengths[level, level] = np.inf


def _shortest_paths(lengths: Floats, ends: Floats) -> tuple[Floats, Ints] | None:
    """Bellman and Ford's distances and next nodes, where stopping at a node costs its `ends`.

    None if there is a negative cycle.
    """
    distances = ends
    following = np.full(len(ends), -1)
    for _ in range(len(ends) + 1):
        through = lengths + distances
        shortest = through.min(axis=1)
        is_shorter = shortest < distances
        if not is_shorter.any():
            return distances, following
        following = np.where(is_shorter, through.argmin(axis=1), following)
        distances = np.minimum(distances, shortest)
    return None


class _Assignment(NamedTuple):
    """Each row has the site with the least squared distance less its offset."""

    sites: Floats
    offsets: Floats
    labels: Ints


def _squared_distances(sites: Floats, points: Floats) -> Floats:
    """Shape (sites, points). No BLAS is involved, so threads play no part."""
    distances: Floats = cdist(sites, points, "sqeuclidean")
    return distances


def lifts_of(offsets: Floats) -> Floats:
    """The heights above the rows at which sites act as they do with these offsets."""
    lifts: Floats = np.sqrt(offsets.max() - offsets)
    return lifts


def _assigned(
    points: Floats, weights: Floats, least: float, *, sites: Floats, offsets: Floats
) -> _Assignment | None:
    """One assignment of all the rows under a minimum, or None if no offsets were found.

    Only the rows near a boundary take part. `points` are (rows, columns), and `offsets` a guess.
    """
    k, columns = sites.shape
    size = max(len(points) // _BORDER_ONE_IN, _SMALLEST_BORDER)
    while _GROWTH * size < len(points):
        labels, border = _near_boundaries(points, sites, offsets, per_side=size // k + 1)
        core = totals_by(labels, weights, k) - totals_by(labels[border], weights[border], k)
        costs = _squared_distances(sites, points[border])
        found = filled(costs, weights[border], least - core, offsets)
        if found is not None:
            labels[border], offsets = found
            overall = nearest_lifted(points.T, sites, lifts_of(offsets), np.ones(columns))
            if np.array_equal(overall, labels):
                return _Assignment(sites, offsets, labels)
        size *= _GROWTH
    found = filled(_squared_distances(sites, points), weights, np.full(k, least), offsets)
    if found is None:
        return None
    return _Assignment(sites, found[1], found[0])


def _near_boundaries(
    points: Floats, sites: Floats, offsets: Floats, per_side: int
) -> tuple[Ints, Ints]:
    """Labels, and the rows nearest to each cluster's boundary on either side of it."""
    labels = nearest_lifted(points.T, sites, lifts_of(offsets), np.ones(sites.shape[1]))
    labels = labels.astype(np.intp)
    members = [np.flatnonzero(labels == level) for level in range(len(sites))]
    own_scores = np.empty(len(points))
    is_near = np.zeros(len(points), dtype=bool)
    for level, inside in enumerate(members):
        scores = _squared_distances(sites, points.take(inside, axis=0)) - offsets[:, None]
        own_scores[inside] = scores[level]
        scores[level] = np.inf
        is_near[inside[_smallest(scores.min(axis=0) - own_scores[inside], per_side)]] = True
    for site, inside in zip(sites, members, strict=True):
        extra = _squared_distances(site[None], points)[0] - own_scores
        extra[inside] = np.inf
        is_near[_smallest(extra, per_side)] = True
    return labels, np.flatnonzero(is_near)


def _smallest(values: Floats, count: int) -> Ints:
    if len(values) <= count:
        return np.arange(len(values))
    return np.flatnonzero(values <= np.partition(values, count)[count])


class _Runs(NamedTuple):
    sites: Floats
    """Shape (k, runs, columns)."""
    offsets: Floats
    errors: Floats

    @classmethod
    def starting_at(cls, centers: Floats) -> "_Runs":
        """`centers` are (runs, k, columns)."""
        sites = centers.transpose(1, 0, 2)
        return cls(sites, np.zeros(sites.shape[:2]), np.zeros(len(centers)))

    @classmethod
    def joined(cls, parts: list["_Runs"]) -> "_Runs":
        return cls(
            sites=np.concatenate([part.sites for part in parts], axis=1),
            offsets=np.concatenate([part.offsets for part in parts], axis=1),
            errors=np.concatenate([part.errors for part in parts]),
        )

    def take(self, runs: Ints | slice) -> "_Runs":
        return _Runs(self.sites[:, runs], self.offsets[:, runs], self.errors[runs])

    def best(self, count: int, margin: float = np.inf) -> "_Runs":
        """Different solutions, the best first. Of equal ones the earliest stays, in any units."""
        errors = self.errors / (np.abs(self.errors).min() or 1.0)
        order = np.argsort(errors.round(9), kind="stable")
        errors = errors[order]
        is_new = np.diff(errors, prepend=-np.inf) > _SAME_ERROR
        return self.take(order[is_new & (errors <= errors[0] + margin)][:count])


class Search:
    """The search for the best centres under a minimum.

    `rows` are scaled already, and `plain` are their centres without a minimum.

    Idea: Lloyd's steps in which the offsets get one sweep each, for many starts at once on a
    sample. The dual objective ranks the runs although their sizes are not yet exact. Fewer runs go
    on to larger samples, and the last few take exact steps on all the rows.

    Invariant: the result is a local optimum, and depends only on the distinct rows, their weights,
    the effort and the seed.

    Complexity: O(s k (d + log s)) a step and run on a sample of s rows, then O(n k d) an exact
    step.

    Source: `filled` gives that of the steps, and `kmeans.py` those of the starts.
    """

    def __init__(
        self, rows: WeightedRows, least: float, *, plain: Floats, effort: Effort, seed: int
    ) -> None:
        self._rows = rows
        self._points = np.ascontiguousarray(rows.values.T)
        self._least = least
        self._plain = plain
        self._k = len(plain)
        self._effort = effort
        self._rng = np.random.default_rng(seed)
        self._scales = np.ones(len(rows.values))
        self._jitter = _JITTER * self._rng.standard_normal(plain.shape)

    def best(self) -> _Assignment | None:
        """None if no run could be brought to the minimum, as happens with heavy ties."""
        count = len(self._points)
        size = max(self._effort.first_sample, _ROWS_PER_CLUSTER * self._k)
        sampler = Sampler(self._rows, self._plain, self._scales)
        sample = self._rows if count <= 2 * size else sampler.draw(size, self._rng)
        explored = self._explore(sample)
        places = self._effort.runs // 2
        pool = self._stepped(sample, explored.best(places), _LEADERS_STEPS)
        if sample is self._rows:
            pool = _Runs.joined([pool, explored.best(self._effort.runs).take(slice(places, None))])
            return self._finished(pool.best(self._effort.runs), can_compare=True)
        while sample is not self._rows and size < _LARGEST_SAMPLE:
            pool = pool.best(places, margin=_SAMPLING_NOISE / size**0.5)
            size *= _GROWTH
            places = max(places - 2, 2)
            sample = self._rows if count <= 2 * size else sampler.draw(size, self._rng)
            pool = self._stepped(sample, pool, _RACE_STEPS)
        if sample is self._rows:
            found = self._finished(pool.best(places), can_compare=True)
        else:
            found = self._finished(pool.best(places, margin=self._k / size), can_compare=False)
        return found or self._finished(explored.best(_FINALISTS), can_compare=False)

    def _explore(self, sample: WeightedRows) -> _Runs:
        """Fresh starts and variations on the plain centres, then variations on the best run."""
        budget = min(max(len(self._points) / _SMALL_TABLE, 1) ** 0.5, _MOST_BUDGET)
        runs = round(self._effort.scaled(len(self._points), self._k).runs * budget)
        placement = Placement(sample, self._scales, self._k)

        def off_grid(centers: Floats) -> Floats:
            flat = placement.from_grid(centers.reshape(-1, centers.shape[-1]))
            return flat.reshape(centers.shape)

        def variations(centers: Floats) -> Floats:
            on_grid = placement.to_grid(centers)
            return off_grid(swapped(placement.grid, on_grid, runs // 2 + 1, self._rng))

        fresh = off_grid(kmeans_plus_plus(placement.grid, runs, self._rng))
        starts = np.concatenate([self._plain[None], variations(self._plain), fresh])
        pool = self._stepped(sample, _Runs.starting_at(starts), _STEPS)
        rounds = _EXHAUSTIVE_SWAP_ROUNDS if self._effort.is_exhaustive else _SWAP_ROUNDS
        for _ in range(round(rounds * budget)):
            starts = variations(pool.best(1).sites[:, 0])
            pool = _Runs.joined([pool, self._stepped(sample, _Runs.starting_at(starts), _STEPS)])
        return pool

    def _stepped(self, sample: WeightedRows, runs: _Runs, steps: int) -> _Runs:
        # A batch's distances fit the processor's cache, where one run's do.
        width = max(len(sample.weights) * self._k // 2, 1)
        size = BATCH_NUMBERS // width + 1
        batches = [runs.take(slice(at, at + size)) for at in range(0, len(runs.errors), size)]
        return _Runs.joined([self._batch_stepped(sample, batch, steps) for batch in batches])

    def _batch_stepped(self, sample: WeightedRows, runs: _Runs, steps: int) -> _Runs:
        k, count, columns = runs.sites.shape
        weights = np.ascontiguousarray(sample.weights)
        points = np.ascontiguousarray(sample.values.T)
        weighted = np.vstack([sample.values * weights, weights])
        least = self._least * (weights.sum() / self._rows.weights.sum())
        needs = np.full(k, least)
        sites = runs.sites
        offsets = runs.offsets
        jitter = self._jitter[:, None] * self._radius(self._plain_error(sample), weights)
        has_small_clusters = sample is self._rows and len(weights) <= _SMALL_CLUSTER * k
        factors = None
        for step in range(steps):
            is_last = step == steps - 1
            costs = _squared_distances((sites + jitter).reshape(-1, columns), points)
            costs = costs.reshape(k, count, -1)
            if factors is not None:
                costs *= factors
            # Offsets that lag would flatter a run when it is ranked.
            for _ in range(_RANKING_SWEEPS if is_last else 1):
                offsets = _swept(costs, weights, needs, offsets)
            costs -= offsets[..., None]
            scores = costs.min(axis=0)
            is_member = (costs == scores).astype(float)
            totals = np.einsum("krn,cn->krc", is_member, weighted)
            sizes = totals[..., -1:]
            sites = np.divide(totals[..., :-1], sizes, out=sites.copy(), where=sizes > 0)
            factors = None
            if has_small_clusters and step < steps - 2:
                factors = _hartigan_factors(is_member, np.maximum(sizes, least), weights)
        errors = np.einsum("rn,n->r", scores, weights) + least * offsets.sum(axis=0)
        return _Runs(sites, offsets, errors)

    def _plain_error(self, sample: WeightedRows) -> float:
        nearest = _squared_distances(self._plain, sample.values.T).min(axis=0)
        return weighted_sum(nearest, sample.weights)

    @staticmethod
    def _radius(error: float, weights: Floats) -> float:
        return float(np.sqrt(abs(error) / weights.sum()))

    def _finished(self, runs: _Runs, can_compare: bool) -> _Assignment | None:
        """The best of the runs, once exact. `can_compare` says their errors are of all the rows."""
        best = None
        lowest = np.inf
        for run, error in enumerate(runs.errors):
            if can_compare and error > lowest * (1 + _RIVAL * self._k / len(self._points)):
                break
            found = self._settled(runs.take(slice(run, run + 1)))
            if found is not None and found[0] < lowest * (1 - _ROUNDING):
                lowest, best = found
        return best

    def _settled(self, run: _Runs) -> tuple[float, _Assignment] | None:
        """Exact steps on all the rows, for as long as they gain."""
        weights = self._rows.weights
        centers = run.sites[:, 0]
        offsets = run.offsets[:, 0]
        jitter = self._jitter * self._radius(run.errors[0], weights)
        best = None
        for _ in range(_MOST_EXACT_STEPS):
            sites = centers + jitter
            step = _assigned(self._points, weights, self._least, sites=sites, offsets=offsets)
            if step is None:
                break
            offsets = step.offsets
            sizes = totals_by(step.labels, weights, self._k)
            sums = [totals_by(step.labels, own * weights, self._k) for own in self._rows.values]
            means = np.column_stack(sums) / sizes[:, None]
            residuals = self._points - means.take(step.labels, axis=0)
            error = weighted_sum(np.einsum("ij,ij->i", residuals, residuals), weights)
            if best is not None and error >= best[0] * (1 - _ROUNDING):
                break
            best = error, step
            gain = weighted_sum(np.square(means - centers).sum(axis=1), sizes)
            if gain < _NEGLIGIBLE_GAIN * error:
                break
            centers = means
        return best


def _hartigan_factors(is_member: Floats, sizes: Floats, weights: Floats) -> Floats:
    """What makes a squared distance the change in error when a row leaves or joins a cluster.

    A row pulls its own centre towards itself, so Lloyd's steps alone stall in small clusters.
    """
    shares = np.minimum(weights / sizes, _LARGEST_SHARE)
    factors: Floats = 1 / (1 + shares * (1 - 2 * is_member))
    return factors


class GaveUpError(Exception):
    """The search neither found clusters nor showed that there are none."""


def most_clusters(weights: Floats, least: float) -> int:
    """An upper bound. A row that reaches the minimum by itself can fill only one cluster."""
    light = np.sort(weights[weights < least])[::-1]
    heavy_count = len(weights) - len(light)
    if not len(light):
        return heavy_count
    fewest_rows = int(np.searchsorted(np.cumsum(light), least)) + 1
    if (light == np.rint(light)).all():
        least = np.ceil(least)
    return heavy_count + min(int(light.sum() / least), len(light) // fewest_rows)


def covering(weights: Floats, least: float, k: int) -> Ints | None:
    """Labels that meet the minimum, or None if there are none. It may raise `GaveUpError`.

    This is bin covering, which is NP-hard. The bound of `most_clusters` settles most cases, and a
    limited search most others.
    """
    order = np.argsort(-weights, kind="stable")
    descending = weights[order].tolist()
    dealt = _dealt_greedily(descending, least, k) or _dealt_by_search(descending, least, k)
    if dealt is None:
        return None
    labels = np.empty(len(weights), dtype=np.intp)
    labels[order] = dealt
    return labels


def _dealt_greedily(descending: list[float], least: float, k: int) -> list[int] | None:
    """Each row goes to the lightest cluster."""
    clusters = [(0.0, level) for level in range(k)]
    labels = []
    for weight in descending:
        size, level = clusters[0]
        heapq.heapreplace(clusters, (size + weight, level))
        labels.append(level)
    return labels if clusters[0][0] >= least else None


def _dealt_by_search(descending: list[float], least: float, k: int) -> list[int] | None:
    if len(descending) > _MOST_SEARCHED_ROWS:
        raise GaveUpError
    remaining = [*np.cumsum(descending[::-1])[::-1].tolist(), 0.0]
    seen = set()

    def deal(row: int, needs: list[float]) -> list[int] | None:
        if not any(needs):
            return [0] * (len(descending) - row)
        state = (row, *sorted(needs))
        if sum(needs) > remaining[row] or state in seen:
            return None
        seen.add(state)
        if len(seen) * k > _MOST_STATES:
            raise GaveUpError
        for need in sorted(set(needs) - {0.0}, reverse=True):
            level = needs.index(need)
            after = needs.copy()
            after[level] = max(need - descending[row], 0.0)
            rest = deal(row + 1, after)
            if rest is not None:
                return [level, *rest]
        return None

    return deal(0, [least] * k)


def exchanged(rows: WeightedRows, labels: Ints, least: float, k: int) -> Ints:
    """Lower the sum of squares by trading rows between pairs of clusters, within the minimum."""
    labels = labels.copy()
    # A heavy row at the head of the queue would hold up the light ones behind it.
    limits = np.unique(np.quantile(rows.weights, [0.5, 0.9, 1.0], method="lower"))
    for _ in range(_MOST_ROUNDS):
        before = labels.copy()
        for heaviest in limits:
            centers, sizes = cluster_centers(rows, labels, k)
            spare = sizes - least
            is_light = rows.weights <= heaviest
            for first, second in combinations(range(k), 2):
                outward = _queue(rows, is_light & (labels == first), centers[[first, second]])
                inward = _queue(rows, is_light & (labels == second), centers[[second, first]])
                out, back = _best_trade(outward, inward, spare[[first, second]])
                net = rows.weights[out].sum() - rows.weights[back].sum()
                labels[out] = second
                labels[back] = first
                spare[first] -= net
                spare[second] += net
        if np.array_equal(labels, before):
            break
    return labels


_Queue = tuple[Ints, Floats, Floats]


def _queue(rows: WeightedRows, may_move: Bools, centers: Floats) -> _Queue:
    """Rows by what they gain in going from one centre to the other; running weights and gains."""
    members = np.flatnonzero(may_move)
    values, weights = rows.take(members)
    gains = np.einsum("ij,j->i", values.T - centers.mean(axis=0), centers[1] - centers[0])
    # So that equal gains tie in any units.
    rounded = (gains / (np.abs(gains).max(initial=0) or 1.0)).round(12)
    order = np.argsort(-rounded, kind="stable")
    running_weight = np.concatenate([[0.0], np.cumsum(weights[order])])
    running_gain = np.concatenate([[0.0], np.cumsum((gains * weights)[order])])
    return members[order], running_weight, running_gain


def _best_trade(outward: _Queue, inward: _Queue, spare: Floats) -> tuple[Ints, Ints]:
    """The head of each queue, such that neither cluster loses more than it can spare."""
    out_rows, out_weight, out_gain = outward
    in_rows, in_weight, in_gain = inward
    fewest = np.searchsorted(in_weight, out_weight - spare[0])
    most = np.searchsorted(in_weight, out_weight + spare[1], "right") - 1
    taken = np.minimum(np.maximum(fewest, in_gain.argmax()), most)
    gains = np.where(fewest <= most, out_gain + in_gain[taken], -np.inf)
    given = int(gains.argmax())
    if gains[given] <= _SMALLEST_GAIN * (np.ptp(out_gain) + np.ptp(in_gain)):
        return out_rows[:0], in_rows[:0]
    return out_rows[:given], in_rows[: taken[given]]
