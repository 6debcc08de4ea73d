"""The search for the best centres: restarts and swaps on a sample, then a race on larger ones.

Call `kmeans` with one of the `EFFORTS`. That says how long the search goes on, by the size of the
table and the number of clusters.

Idea: a few of Lloyd's steps on a few hundred rows tell good starts from bad. So restart and swap
on a small sample, and give more rows only to the solutions too close to call. The winner alone
is settled on all the rows. On a short table of few columns, merged rows serve as the sample.

Invariant: on any one sample the pool keeps its best run, so a swap never does harm. The result
depends only on the distinct rows, their weights, the effort and the seed. It is a local optimum,
with no guarantee of being the global one.

Complexity: O(s k d) a step and run on a sample of s rows, whose size is bounded whatever n;
then O(n k d) for the sampler and for each pass of `settle`.

Source: each part gives its own. The race is like successive halving:
Karnin, Koren and Somekh (2013), "Almost optimal exploration in multi-armed bandits".
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.algorithms.descent import (
    Cull,
    Runs,
    contenders,
    hartigan,
    lloyd,
    settle,
)
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import cluster_centers
from clusterformula.clustering.algorithms.grid import (
    Grid,
    Placement,
    Sampler,
    means,
    sampled,
    segmented,
)

# Every number in this module is empirical. Each trades time (sections `small` and `kmeans`) against
# the chance of ending in a worse local optimum (sections `seeds` and `optima`).

# The budget. A table this small gets the effort as given; a larger one up to so many times more.
_SMALL_TABLE = 2500
_MOST_BUDGET = 6
_MOST_FIRST_SAMPLES = 4
_FIRST_SAMPLE_ONE_IN = 24
_FEWEST_ROWS_PER_CLUSTER = 20
# Above so many clusters the runs fall as 1 / k, so that their cost stays level.
_FEW_CLUSTERS = 10
_FEW_CLUSTERS_IF_EXHAUSTIVE = 50
_FEWEST_RUNS = 3
_MOST_PATIENCE = 12
_MOST_PATIENCE_IF_EXHAUSTIVE = 600

# Up to so many rows, the search is most of a call's time, and is kept brief.
_SHORT_TABLE = 5000
_MOST_PATIENCE_IF_BRIEF = 10
# A brief swap may move one more centre for each so many clusters, so fewer rounds will do.
_CLUSTERS_PER_MOVE = 25
_MOST_PATIENCE_WITH_SEVERAL_MOVES = 5

# Starts. Points tried for each new centre: more give better starts, but cost time and variety.
_CANDIDATES_PER_CENTER = 3
_CANDIDATES_PER_SWAP = 3
# The SD of the noise on the log of each centre's removal cost. At 0, nearly every swap would
# remove the same centre; with much more, the cost would be ignored.
_REMOVAL_NOISE = 0.6
# One poor move spoils the others made with it, so several are chosen with more care.
_CANDIDATES_IF_SEVERAL = 10
_REMOVAL_NOISE_IF_SEVERAL = 0.3
# What the masses of a draw add up to as integers, with room to spare in 63 bits.
_WHOLE_MASS = 2.0**62

# Exploring. As ratios of errors: up to the first is the same solution, and up to the second a
# rival; below the third is a gain, and below the fourth a marked one.
_SAME_ERROR = 1.001
_RIVAL_ERROR = 1.02
_GAIN = 0.999
_MARKED_GAIN = 0.98
# No swap is tried if more than this share of the restarts reach the same solution.
_CONSENSUS = 0.75
# With fewer distances than this a run, time goes to the number of NumPy's calls and not their
# size, so up to so many times the swaps come cheap.
_FEW_DISTANCES = 2500
_MOST_SWAPS_PER_RUN = 2.5

# A brief search. Its swaps are cheap, since most are dropped early, so it has at least so many.
_FEWEST_SWAPS_PER_RUN = 1.3
_FEWEST_SWAPS = 6
# One swap in so many goes on after so many steps. By then the others seldom catch up.
_SURVIVING_ONE_IN = 3.5
_STEPS_TO_CULL = 2
# With fewer terms than this in a run's distances, dropping it saves next to nothing.
_FEWEST_TERMS_TO_CULL = 10_000
# With two clusters a swap is little more than a restart, so there are only restarts. They start
# from single draws, which vary more than the best of several.
_RUNS_FOR_TWO = 20
_OUTLYING_STARTS = 4
_CULL_FOR_TWO = Cull(after=3, survivors=6)

# Finishing. In clusters of up to so many rows, one row can shift a centre enough for Hartigan's
# moves to reorder close runs; up to the second figure, they still improve the winner.
_SMALL_CLUSTER = 50
_MEDIUM_CLUSTER = 150
_FINALISTS = 3
_LAST_STEPS = 60

# The race. Each round has so many times the rows, and this share of the places.
_PILOT_ROWS = 200
_PILOT_ROWS_PER_CLUSTER = 5
_GROWTH = 4
_SURVIVING_SHARE = 0.6
_RACE_STEPS = 9
# Solutions whose errors on a sample differ by less than this share, over the root of its size,
# may rank either way on all the rows.
_SAMPLING_NOISE = 0.8
_LARGEST_SAMPLE = 30_000
# A large table's race ends on a sample of one row in so many: sooner if one solution is left.
_DECIDED_ONE_IN = 100
_UNDECIDED_ONE_IN = 4
# A sample of one row in so many saves too little to be worth drawing, or to try more swaps on.
_WHOLE_ONE_IN = 2.5
_SWAPS_ONE_IN = 6

# A brief search explores a summary of the rows, and ends with so few runs on them all.
_SHORT_TABLE_CULL = Cull(after=3, survivors=2)
# Up to so many columns, the summary is of segments: so many, and so many more for each cluster.
# They must save so many rows, and lose at most this share of the best run's error.
_FEW_COLUMNS = 3
_SEGMENTS = 80
_SEGMENTS_PER_CLUSTER = 15
_MOST_ROWS_PER_SEGMENT = 5
_FEWEST_ROWS_SAVED = 200
_MOST_LOST_ERROR = 0.25
# On so few points, so many times the runs cost little more.
_MORE_SEGMENT_RUNS = 1.4
# So many solutions go on from the segments, if their errors are within this share of the best.
_SEGMENT_PLACES = 4
_SEGMENT_NOISE = 0.03


@dataclass(frozen=True)
class Effort:
    """How long to search."""

    runs: int
    """Restarts, and variations in each round of swaps."""
    steps: int
    """Lloyd's steps before runs are compared."""
    patience: float
    """Rounds of swaps without a marked gain, per cluster."""
    first_sample: int
    is_exhaustive: bool = False
    """Whether to follow each swap with Hartigan's moves, and go on when the answer looks clear."""
    is_brief: bool = False
    """Whether to summarise the rows on one grid, and to drop lagging runs early."""
    most_moved: int = 1
    """Centres that one swap may move."""

    def scaled(self, rows: int, k: int) -> "Effort":
        """The effort for one table.

        A larger table affords a longer search, since reading it costs more; the powers below 1
        let the search grow more slowly than the table. Many clusters afford fewer runs.
        """
        budget = min(max((rows / _SMALL_TABLE) ** 0.6, 1), _MOST_BUDGET)
        affordable_runs = int(self.runs * _FEW_CLUSTERS * budget**0.5 / k)
        runs = min(max(affordable_runs, _FEWEST_RUNS), self.runs)
        is_brief = rows <= _SHORT_TABLE and not self.is_exhaustive
        most_moved = 1
        if self.is_exhaustive:
            most_patience = _MOST_PATIENCE_IF_EXHAUSTIVE
            if k <= _FEW_CLUSTERS_IF_EXHAUSTIVE:
                runs = self.runs
        else:
            most_patience = _MOST_PATIENCE
            runs = min(runs, 2 + 3 * k)  # Few clusters have few local optima.
        if is_brief:
            most_moved += k // _CLUSTERS_PER_MOVE
            most_patience = _MOST_PATIENCE_IF_BRIEF
        if most_moved > 1:
            most_patience = _MOST_PATIENCE_WITH_SEVERAL_MOVES
        affordable_sample = min(
            rows // _FIRST_SAMPLE_ONE_IN, _MOST_FIRST_SAMPLES * self.first_sample
        )
        return replace(
            self,
            runs=runs,
            is_brief=is_brief,
            most_moved=most_moved,
            steps=ceil(self.steps * budget**0.6),
            patience=min(self.patience * budget, most_patience / k),
            first_sample=max(self.first_sample, affordable_sample, _FEWEST_ROWS_PER_CLUSTER * k),
        )


EFFORTS = {
    "standard": Effort(runs=14, steps=4, patience=0.12, first_sample=500),
    "thorough": Effort(runs=16, steps=6, patience=12, first_sample=2000, is_exhaustive=True),
}


def kmeans_plus_plus(
    grid: Grid, runs: int, rng: np.random.Generator, draws: int = _CANDIDATES_PER_CENTER
) -> Floats:
    """Starting centres for each run, by greedy k-means++.

    Idea: each new centre is the best of `draws` points drawn by their weighted squared distance
    from the centres so far.

    Invariant: `cost` holds the squared distance for every run and point.

    Complexity: O(n k d) a run.

    Source: Arthur and Vassilvitskii (2007), "k-means++: the advantages of careful seeding".
    """
    run = np.arange(runs)
    points = grid.points.T
    chosen = np.empty((runs, grid.k), dtype=np.intp)
    chosen[:, 0] = _draw(grid.weights[None], runs, rng)
    cost = grid.distances(points[chosen[:, 0]])
    for index in range(1, grid.k):
        candidates = _draw(cost * grid.weights, draws, rng)
        new_cost = grid.distances(points[candidates])
        np.minimum(new_cost, cost[:, None], out=new_cost)
        best = np.einsum("rcp,p->rc", new_cost, grid.weights).argmin(axis=1)
        chosen[:, index] = candidates[run, best]
        cost = new_cost[run, best]
    return points[chosen]


def _outlying_pairs(grid: Grid, runs: int) -> Floats:
    """Starts for two clusters: the mean of all the points, and one of those farthest from it.

    Under heavy tails the best split may set a few points apart, and random starts seldom do.
    """
    middle = means(grid.amounts.sum(axis=0))
    farthest = np.argsort(-grid.distances(middle), kind="stable")[:runs]
    starts = np.empty((runs, 2, grid.columns))
    starts[:, 0] = middle
    starts[:, 1] = grid.points.T[np.resize(farthest, runs)]
    return starts


def swapped(
    grid: Grid, centers: Floats, runs: int, rng: np.random.Generator, most_moved: int = 1
) -> Floats:
    """Copies of `centers`, with from one centre in the first to `most_moved` in the last moved.

    Idea: Lloyd's steps cannot carry a centre from where there are too many to where there are
    too few. So draw a badly served point as k-means++ does, and move there a centre whose points
    would lose little by going to their second nearest.

    Invariant: each copy keeps the centres that served its new points.

    Complexity: O(n k d), and O(n d) more for each centre moved.

    Source: Kanungo et al. (2004), "A local search approximation algorithm for k-means
    clustering"; Lattanzi and Sohler (2019), "A better k-means++ algorithm via local search".
    """
    draws = _CANDIDATES_PER_SWAP
    noise = _REMOVAL_NOISE
    if most_moved > 1:
        draws = _CANDIDATES_IF_SEVERAL
        noise = _REMOVAL_NOISE_IF_SEVERAL
    moves = 1 + np.arange(runs) * (most_moved - 1) // max(runs - 1, 1)
    run, rank = np.nonzero(np.arange(most_moved) < moves[:, None])
    labels, nearest, second_nearest = grid.nearest_two(centers)

    cost = nearest * grid.weights
    candidates = _draw(cost[None], len(run) * draws, rng)[0]
    new_cost = grid.distances(grid.points.T[candidates])
    np.minimum(new_cost, nearest, out=new_cost)
    errors = np.einsum("cp,p->c", new_cost, grid.weights)
    best = errors.reshape(len(run), -1).argmin(axis=1)
    added = candidates.reshape(len(run), -1)[np.arange(len(run)), best]

    removal_cost = np.bincount(labels, (second_nearest - nearest) * grid.weights, grid.k)
    noisy_cost = removal_cost * np.exp(noise * rng.standard_normal((runs, grid.k)))
    # Moving a centre within its own cluster would only lead back to the same solution.
    noisy_cost[run, labels[added]] = np.inf
    removed = noisy_cost.argsort(axis=1, kind="stable")[run, rank]

    variations = np.repeat(centers[None], runs, axis=0)
    variations[run, removed] = grid.points.T[added]
    return variations


def _draw(mass: Floats, count: int, rng: np.random.Generator) -> Ints:
    """From each row of `mass`, `count` positions drawn in proportion to it."""
    runs, size = mass.shape
    # One running sum over all the rows lets one search serve them all. Integers add up several
    # times faster than floats.
    running = (mass * (_WHOLE_MASS / max(mass.sum(), 1.0))).astype(np.int64).cumsum()
    ends = running[size - 1 :: size, None]
    row_totals = ends.copy()
    row_totals[1:] -= ends[:-1]
    targets = ends - (rng.random((runs, count)) * row_totals).astype(np.int64)
    drawn: Ints = running.searchsorted(targets) % size
    return drawn


def _explore(grid: Grid, effort: Effort, rng: np.random.Generator) -> Runs:
    """Restart, then keep trying to move one of the best run's centres elsewhere."""
    if grid.k == 2 and effort.is_brief:
        starts = kmeans_plus_plus(grid, _RUNS_FOR_TWO, rng, draws=1)
        starts[:_OUTLYING_STARTS] = _outlying_pairs(grid, _OUTLYING_STARTS)
        return lloyd(grid, starts, effort.steps + 1, cull=_CULL_FOR_TWO).best(effort.runs)
    pool = lloyd(grid, kmeans_plus_plus(grid, effort.runs, rng), effort.steps + 1)
    errors = grid.errors(pool.totals)
    pool = pool.best(effort.runs)
    may_stop_early = not effort.is_exhaustive and grid.size > _FEWEST_ROWS_PER_CLUSTER * grid.k
    if may_stop_early and np.mean(errors <= _SAME_ERROR * errors.min()) > _CONSENSUS:
        return pool

    swaps_per_run = min(max(_FEW_DISTANCES / (grid.size * grid.k), 1), _MOST_SWAPS_PER_RUN)
    swaps = round(effort.runs * swaps_per_run)
    cull = None
    if effort.is_brief:
        swaps = max(swaps, round(effort.runs * _FEWEST_SWAPS_PER_RUN), _FEWEST_SWAPS)
    if effort.is_brief and grid.size * grid.k * (grid.columns + 2) > _FEWEST_TERMS_TO_CULL:
        cull = Cull(after=_STEPS_TO_CULL, survivors=round(swaps / _SURVIVING_ONE_IN))
    patience = effort.patience * grid.k
    while patience > 0:
        before = grid.errors(pool.totals[0])
        centers = swapped(grid, means(pool.totals[0]), swaps, rng, most_moved=effort.most_moved)
        tried = lloyd(grid, centers, effort.steps, parent=pool, cull=cull)
        if effort.is_exhaustive:
            tried = hartigan(grid, tried.best(_FINALISTS + 1), effort.steps * 2)
        pool = pool.joined(tried).best(2 * effort.runs)
        errors = grid.errors(pool.totals)
        if errors[0] >= _MARKED_GAIN * before:
            patience -= 1
        # Where every other run is the same solution or a far worse one, the structure is clear.
        has_rivals = ((errors > _SAME_ERROR * before) & (errors < _RIVAL_ERROR * before)).any()
        has_gained = errors[0] < _GAIN * before
        if not (effort.is_exhaustive or has_rivals or has_gained):
            break
    return pool


def _finish(grid: Grid, pool: Runs, effort: Effort) -> Ints:
    """Take the last few to convergence on all the rows, and return the winner's labels.

    The margins are what a run may yet gain on the leader: about the error of a few rows, and
    at least 2% where Hartigan's moves can reorder the runs.
    """
    if grid.size <= _SMALL_CLUSTER * grid.k:
        count = 2 * _FINALISTS if grid.k < _FEW_CLUSTERS else _FINALISTS
        if effort.most_moved > 1:
            count = 1  # The swaps have left the others far behind.
        pool = contenders(grid, pool, count=count, margin=max(0.02, 3 / grid.size))
    else:
        pool = contenders(grid, pool, count=_FINALISTS, margin=1.5 / grid.size**0.9)
        pool = lloyd(grid, means(pool.totals), _LAST_STEPS, parent=pool).best(1)
    if grid.size < _MEDIUM_CLUSTER * grid.k:
        pool = hartigan(grid, pool, _LAST_STEPS)
    labels: Ints = pool.best(1).labels[0]
    return labels


class _Solution(NamedTuple):
    """Centres and, if the search covered all the rows, the labels whose means they are."""

    centers: Floats
    labels: Ints | None = None

    @classmethod
    def from_labels(cls, rows: WeightedRows, labels: Ints, k: int) -> "_Solution":
        centers, _ = cluster_centers(rows, labels, k)
        return cls(centers, labels)


def kmeans(
    rows: WeightedRows, scales: Floats, k: int, effort: Effort, seed: int
) -> tuple[Floats, Ints]:
    """Centres in level order, and labels, for at least `k` distinct rows."""
    count = len(rows.weights)
    rng = np.random.default_rng(seed)
    effort = effort.scaled(count, k)
    if k in (1, count):
        found = _Solution.from_labels(rows, np.arange(count) % k, k)
    elif effort.is_brief or count <= 2 * effort.first_sample:
        grid = Placement(rows, scales, k).grid
        pool = _explore_short(grid, effort, rng)
        found = _Solution.from_labels(rows, _finish(grid, pool, effort), k)
    else:
        found = _race(rows, scales=scales, k=k, effort=effort, rng=rng)
    return settle(rows, centers=found.centers, scales=scales, labels=found.labels)


def _explore_short(grid: Grid, effort: Effort, rng: np.random.Generator) -> Runs:
    """Runs on all the points of `grid`, found on a summary of them where that saves time."""
    pool = _explore_segments(grid, effort, rng)
    if pool is None:
        if grid.size <= 2 * effort.first_sample:
            return _explore(grid, effort, rng)
        sample = sampled(grid, effort.first_sample, rng)
        margin = _SAMPLING_NOISE / effort.first_sample**0.5
        pool = contenders(sample, _explore(sample, effort, rng), count=effort.runs, margin=margin)
    return lloyd(grid, means(pool.totals), _RACE_STEPS, cull=_SHORT_TABLE_CULL)


def _explore_segments(grid: Grid, effort: Effort, rng: np.random.Generator) -> Runs | None:
    """None if segments would save little, or turn out too coarse, as beside a far outlier."""
    count = max(_SEGMENTS + _SEGMENTS_PER_CLUSTER * grid.k, grid.size // _MOST_ROWS_PER_SEGMENT)
    saves_time = grid.columns <= _FEW_COLUMNS and grid.size > count + _FEWEST_ROWS_SAVED
    if not (effort.is_brief and saves_time):
        return None
    segments, lost_error = segmented(grid, count)
    # On a plane, k clusters leave about one part in k of the error that one would.
    if lost_error >= _MOST_LOST_ERROR * grid.errors(grid.amounts.sum(axis=0)[None]) / grid.k:
        return None
    pool = _explore(segments, replace(effort, runs=round(effort.runs * _MORE_SEGMENT_RUNS)), rng)
    if lost_error >= _MOST_LOST_ERROR * (lost_error + segments.errors(pool.totals[0])):
        return None
    return contenders(segments, pool, count=_SEGMENT_PLACES, margin=_SEGMENT_NOISE)


def _race(
    rows: WeightedRows, *, scales: Floats, k: int, effort: Effort, rng: np.random.Generator
) -> _Solution:
    """Explore a small sample. Ever fewer solutions too close to call go on to ever larger ones."""
    count = len(rows.weights)
    is_large = count > _LARGEST_SAMPLE
    size = effort.first_sample
    places = effort.runs
    sampler = Sampler(rows, rough_centers(rows, scales=scales, k=k, rng=rng), scales)
    placement = Placement(sampler.draw(size, rng), scales, k)
    pool = _explore(placement.grid, effort, rng)
    while True:
        pool = contenders(placement.grid, pool, count=places, margin=_SAMPLING_NOISE / size**0.5)
        centers = placement.from_grid(means(pool.totals))
        one_in = _DECIDED_ONE_IN if len(centers) == 1 else _UNDECIDED_ONE_IN
        if is_large and size >= min(count / one_in, _LARGEST_SAMPLE):
            return _Solution(centers[0])

        size *= _GROWTH
        places = max(int(places * _SURVIVING_SHARE), 1)
        is_whole = count <= _WHOLE_ONE_IN * size
        sample = rows if is_whole else sampler.draw(size, rng)
        placement = Placement(sample, scales, k)
        pool = lloyd(placement.grid, placement.to_grid(centers), _RACE_STEPS).best(len(centers))
        if is_whole and is_large:
            return _Solution(placement.from_grid(means(pool.totals[0])))
        if is_whole:
            return _Solution.from_labels(rows, _finish(placement.grid, pool, effort), k)
        if size < min(count / _SWAPS_ONE_IN, _LARGEST_SAMPLE):
            swaps = min(places, 2 * len(centers))
            varied = swapped(placement.grid, means(pool.totals[0]), runs=swaps, rng=rng)
            pool = pool.joined(lloyd(placement.grid, varied, _RACE_STEPS, parent=pool))


def rough_centers(
    rows: WeightedRows, *, scales: Floats, k: int, rng: np.random.Generator
) -> Floats:
    """Good enough to tell the well-served rows from the rest."""
    count = len(rows.weights)
    stride = count // max(_PILOT_ROWS, _PILOT_ROWS_PER_CLUSTER * k) or 1
    pilot = Placement(rows.take(np.arange(0, count, stride)), scales, k)
    centers = kmeans_plus_plus(pilot.grid, runs=1, rng=rng)[0]
    return np.unique(pilot.from_grid(centers), axis=0)
