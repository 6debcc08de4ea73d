"""Local improvement of k-means solutions: Lloyd's steps and Hartigan's moves.

`lloyd` and `hartigan` improve many `Runs` at once, on a `Grid`, and `contenders` picks those that
are worth more work. `settle` ends a search: it takes one solution to convergence on all the rows,
in the user's units, so that prediction reproduces its labels.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from clusterformula.arrays import Bools, Floats, Ints, run_starts
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import (
    balanced_frame,
    center_distances,
    in_frame,
    level_order,
    pulls,
    shifted_centers,
)
from clusterformula.clustering.algorithms.grid import Grid, Placement, cluster_weights, gains, means
from clusterformula.clustering.algorithms.nearest import Nearest, nearest_center
from clusterformula.errors import ClusterFormulaError

# Empirical (section `kmeans`): more saves steps on a slope, and costs some near the end. It must
# stay below 1, where a centre would land as far beyond its mean as it began before it.
_OVERSHOOT = 0.8
# Empirical (sections `seeds` and `optima`). Runs are one solution if they label differently
# less than this share, over the root of k, of the points. More drops true rivals; less spends
# time on copies. They are compared on about so many points a cluster.
_MOST_DISAGREEMENT = 0.15
_COMPARED_PER_CLUSTER = 40
# A move must save this share of its point's cost, or rounded centres could pass a tied point
# back and forth. Rounding moves a centre by about 1e-7 of the grid's radius.
_LEAST_SAVING = 1e-5

# Empirical: these trade time against the last digits of the objective, on the large tables of
# sections `kmeans` and `worst`.
_MOST_PASSES = 30
# A table above this size stops once a pass gains less than this share of the objective.
_LARGE_TABLE = 30_000
_NEGLIGIBLE_GAIN = 8e-5
# A wider border, or more steps on it, costs more each pass but needs fewer passes.
_BORDER_STEPS = 12
_BORDER_PER_MOVED_ROW = 60
_BORDER_ONE_IN = 10
_SMALLEST_BORDER = 1500
# A border above this size is settled by its own border, of one in so many of its rows.
_LARGEST_BORDER = 40_000
_INNER_BORDER_ONE_IN = 5
# While more than one row in so many moves, centres go this far beyond their means.
_MOVING_ONE_IN = 300
_SETTLING_OVERSHOOT = 0.7

# The border's margin is a quantile of this many margins. A tenth then has an error of about 3%.
_SAMPLED_MARGINS = 8192
# Far above single precision's error, so that rows with equal margins join the border together.
_MARGIN_TOLERANCE = 1.001
# A cluster of average size is all but sure to be among this many sampled rows a cluster.
_SAMPLED_PER_CLUSTER = 64


class Runs(NamedTuple):
    """Labels, shape (runs, points), and the `Grid.totals` that go with them."""

    labels: Ints
    totals: Floats

    def best(self, count: int) -> "Runs":
        """The leading runs, best first, without copies of one solution."""
        if len(self.labels) == 1:
            return self
        explained = gains(self.totals)
        order = np.argsort(-explained, kind="stable")
        order = order[run_starts(explained[order])][:count]
        return Runs(self.labels[order], self.totals[order])

    def joined(self, other: "Runs") -> "Runs":
        return Runs(
            labels=np.concatenate([self.labels, other.labels]),
            totals=np.concatenate([self.totals, other.totals]),
        )


class Cull(NamedTuple):
    """`after` so many of Lloyd's steps, only the best `survivors` among the runs go on."""

    after: int
    survivors: int


def contenders(grid: Grid, pool: Runs, count: int, margin: float) -> Runs:
    """At most `count` different solutions, best first, with errors within `margin` of the best."""
    pool = pool.best(len(pool.labels))
    if len(pool.labels) == 1:
        return pool
    errors = grid.errors(pool.totals)
    close = np.flatnonzero(errors <= errors[0] * (1 + margin))
    # Runs on their way to the same solution group nearly all points alike.
    stride = grid.size // (_COMPARED_PER_CLUSTER * grid.k) + 1
    labels = pool.labels[: len(close), ::stride]
    enough_alike = (1 - _MOST_DISAGREEMENT / grid.k**0.5) * labels.shape[1]
    kept = [0]
    waiting = close[1:]
    while len(kept) < count and len(waiting):
        alike = _points_grouped_alike(labels[waiting], labels[kept[-1]], grid.k)
        waiting = waiting[alike < enough_alike]
        kept += waiting[:1].tolist()
        waiting = waiting[1:]
    return Runs(pool.labels[kept], pool.totals[kept])


def _points_grouped_alike(labels: Ints, reference: Ints, k: int) -> Ints:
    """For each run, the points that its clusters share with their best matches in `reference`."""
    runs = len(labels)
    pairs = (labels + k * np.arange(runs)[:, None]) * k + reference
    contingency = np.bincount(pairs.ravel(), minlength=runs * k**2).reshape(runs, k, k)
    shared: Ints = contingency.max(axis=2).sum(axis=1)
    return shared


def lloyd(
    grid: Grid, centers: Floats, steps: int, parent: Runs | None = None, cull: Cull | None = None
) -> Runs:
    """Up to `steps` of Lloyd's steps from each run's `centers`.

    Idea: alternate between labelling points by their nearest centre and moving centres to their
    means. Centres creep in one direction for many steps, so while many points move, each step
    overshoots the mean. Totals are updated by the points that moved alone; runs that resemble
    the best of `parent` start from its labels and totals.

    Invariant: the totals are exactly those of the labels. An overshoot below 1 leaves a centre
    nearer its mean than before, so no step raises the objective, but for rounding to the grid.

    Complexity: O(n k d) a step and run.

    Source: Lloyd (1982), "Least squares quantization in PCM".
    """
    runs = len(centers)
    if parent is None:
        labels = grid.nearest(centers)
        totals = grid.totals(labels)
        centers = means(totals)
    else:
        labels = parent.labels[:1].repeat(runs, axis=0)
        totals = parent.totals[:1].repeat(runs, axis=0)
        steps += 1  # The first only catches up with `centers`.
    overshot = False
    for step in range(steps):
        relabelled = grid.nearest(centers)
        (moved,) = (relabelled != labels).ravel().nonzero()
        if len(moved):
            run = moved // grid.size
            totals += grid.transfers(
                runs,
                run=run,
                point=moved - run * grid.size,
                source=labels.take(moved),
                target=relabelled.take(moved),
            )
        elif not overshot:
            break
        labels = relabelled
        target = means(totals)
        is_catching_up = parent is not None and step == 0
        overshot = len(moved) > runs * grid.k // 2 and not is_catching_up
        if overshot:
            target += np.rint(_OVERSHOOT * (target - centers))
            # Staying within the grid's box keeps the arithmetic exact.
            np.maximum(target, -grid.extent, out=target)
            np.minimum(target, grid.extent, out=target)
        centers = target
        if cull is not None and step + 1 == cull.after and cull.survivors < runs:
            kept = np.argsort(-gains(totals), kind="stable")[: cull.survivors]
            runs = len(kept)
            labels = labels[kept]
            totals = totals[kept]
            centers = centers[kept]
    return Runs(labels, totals)


class _Moves(NamedTuple):
    """Each entry moves one `point` of one `run` between clusters, and alone would save `saving`."""

    run: Ints
    point: Ints
    source: Ints
    target: Ints
    saving: Floats

    def where(self, chosen: Bools) -> "_Moves":
        return _Moves._make(field[chosen] for field in self)

    def applied_to(self, totals: Floats, grid: Grid) -> Floats:
        return totals + grid.transfers(
            len(totals), run=self.run, point=self.point, source=self.source, target=self.target
        )


def hartigan(grid: Grid, runs: Runs, steps: int) -> Runs:
    """Up to `steps` rounds of Hartigan's moves on each run.

    Idea: moving a point shifts both centres, which Lloyd's steps ignore. Per unit of its weight
    w, leaving a cluster of weight W saves W / (W - w) times its squared distance, and joining
    one costs W / (W + w) times it. A round makes all the moves that pay if together they still
    do, and otherwise those that share no cluster.

    Invariant: a round lowers the objective of every run that it changes, and empties no cluster.

    Complexity: O(n k d) a round and run.

    Source: Hartigan and Wong (1979), "Algorithm AS 136: a k-means clustering algorithm".
    """
    labels = runs.labels.copy()
    totals = runs.totals.copy()
    active = np.arange(len(labels))
    for _ in range(steps):
        before = totals[active]
        moves = _paying_moves(grid, labels[active], before)
        if not len(moves.run):
            break
        after = moves.applied_to(before, grid)
        pays = (gains(after) > gains(before)) & (cluster_weights(after) > 0).all(axis=1)
        made = pays[moves.run]
        if not made.all():
            moves = moves.where(made | _best_for_both_clusters(moves, grid.k))
            after = moves.applied_to(before, grid)
        totals[active] = after
        labels[active[moves.run], moves.point] = moves.target
        active = active[np.bincount(moves.run, minlength=len(active)) > 0]
    return Runs(labels, totals)


def _paying_moves(grid: Grid, labels: Ints, totals: Floats) -> _Moves:
    weights = grid.weights
    sizes = cluster_weights(totals)
    cost = grid.distances(means(totals))
    # Flat indices of each point's own cluster, in `sizes` and in `cost`.
    own_cluster = labels + grid.k * np.arange(len(labels))[:, None]
    own_cost = own_cluster * grid.size + np.arange(grid.size)

    own_size = sizes.take(own_cluster)
    rest = own_size - weights
    leaving = cost.take(own_cost) * own_size / np.where(rest > 0, rest, np.inf)

    # The lightest point's factors need no pass over each cluster and point. With the smallest
    # cluster's correction for weight, they give a floor to the cost of joining, which few pass.
    lightest = weights.min()
    cost.put(own_cost, np.inf)
    cost *= (sizes / (sizes + lightest))[..., None]
    floor = cost.min(axis=1)
    smallest = sizes.min(axis=1, keepdims=True)
    floor *= (smallest + lightest) / (smallest + weights)
    run, point = np.nonzero(floor < leaving * (1 - _LEAST_SAVING))

    joining = cost[run, :, point]
    joining *= (sizes[run] + lightest) / (sizes[run] + weights[point, None])
    least = joining.min(axis=1)
    leaving = leaving[run, point]
    moves = _Moves(
        run=run,
        point=point,
        source=labels[run, point],
        target=joining.argmin(axis=1),
        saving=(leaving - least) * weights[point],
    )
    return moves.where(least < leaving * (1 - _LEAST_SAVING))


def _best_for_both_clusters(moves: _Moves, k: int) -> Bools:
    """The moves that save more than any other that touches their source or their target."""
    source = moves.run * k + moves.source
    target = moves.run * k + moves.target
    rank = np.argsort(np.argsort(moves.saving, kind="stable"), kind="stable")
    best = np.full(max(source.max(), target.max()) + 1, -1)
    np.maximum.at(best, source, rank)
    np.maximum.at(best, target, rank)
    chosen: Bools = (best[source] == rank) & (best[target] == rank)
    return chosen


def settle(
    rows: WeightedRows, centers: Floats, scales: Floats, labels: Ints | None = None
) -> tuple[Floats, Ints]:
    """Centres in level order, none without rows, and the labels of the rows nearest to each.

    `labels`, if given, are those whose means `centers` are.

    Idea: take Lloyd's steps until every centre is its cluster's mean. When centres move a little,
    only rows near a boundary can change sides. So after each pass over all the rows, the rest of
    each cluster becomes one heavy point at its mean, and many cheap steps are taken on that small
    problem.

    Invariant: the labels returned are those that `nearest_center` gives for the centres returned,
    so prediction reproduces them, and no cluster is empty. The centres are the exact means too,
    unless the passes ran out or a large table stopped on a negligible gain.

    Complexity: O(n k d) a pass, for at most `_MOST_PASSES` + k passes.

    Source: see `lloyd`. Skipping rows by the gap to their second nearest centre is as in Hamerly
    (2010), "Making k-means even faster", but here the next pass is the check.
    """
    k = len(centers)
    count = len(rows.weights)
    gain = np.inf
    overshot = False
    for passes in range(_MOST_PASSES + k):
        centers, previous = _in_level_order(centers, labels, rows)
        nearest = nearest_center(rows.values, centers, scales)
        labels = nearest.labels
        if not _all_occupied(labels, k):
            centers = _reseeded(rows, centers=centers, labels=labels, scales=scales)
            labels = None
            continue

        moved = count if previous is None else int(np.count_nonzero(labels != previous))
        is_settled = moved == 0 and not overshot
        if is_settled or passes >= _MOST_PASSES or gain < _NEGLIGIBLE_GAIN:
            return centers, labels

        size = min(moved * _BORDER_PER_MOVED_ROW, count // _BORDER_ONE_IN)
        size = max(size, _SMALLEST_BORDER)
        means, sizes = _settle_border(rows, nearest, size=size, centers=centers, scales=scales)
        if count > _LARGE_TABLE:
            gain = _relative_gain(before=centers, after=means, sizes=sizes, scales=scales)
            # On a long slope the border is used up before the centres arrive.
            is_on_slope = gain > _NEGLIGIBLE_GAIN and moved > count / _MOVING_ONE_IN
            overshot = is_on_slope and 0 < passes < _MOST_PASSES - 2
        if overshot:
            means = means + _SETTLING_OVERSHOOT * (means - centers)
        centers = means
    raise ClusterFormulaError(
        f"The rows are too alike to form {k} clusters in floating point. Lower k."
    )


def _in_level_order(
    centers: Floats, labels: Ints | None, rows: WeightedRows
) -> tuple[Floats, Ints | None]:
    order = level_order(centers, rows.values)
    is_in_order = (order[1:] > order[:-1]).all()
    if labels is not None and not is_in_order:
        labels = np.argsort(order)[labels]
    return centers[order], labels


def _settle_border(
    rows: WeightedRows, nearest: Nearest, *, size: int, centers: Floats, scales: Floats
) -> tuple[Floats, Floats]:
    """Relabel, in `nearest`, about `size` rows near a boundary. Returns the means and weights."""
    k = len(centers)
    labels = nearest.labels
    border = _smallest(nearest.margins, size)
    border_rows = rows.take(border)
    border_labels = labels[border]

    # An extra cluster takes the border out of the sums. What is left of a cluster is its core.
    labels[border] = k
    core_totals = pulls(rows, labels, np.vstack([centers, centers[0]]))[:k]
    cores, core_sizes = shifted_centers(centers, core_totals)
    core_labels = np.flatnonzero(core_sizes)
    reduced = WeightedRows(
        values=np.hstack([border_rows.values, cores[core_labels].T]),
        weights=np.concatenate([border_rows.weights, core_sizes[core_labels]]),
    )

    def means_and_weights(reduced_labels: Ints) -> tuple[Floats, Floats]:
        return shifted_centers(centers, pulls(reduced, reduced_labels, centers))

    start, _ = means_and_weights(np.concatenate([border_labels, core_labels]))
    if _LARGEST_BORDER < len(border) < len(labels) // 2:
        inner = nearest_center(reduced.values, start, scales)
        inner_size = len(border) // _INNER_BORDER_ONE_IN
        _settle_border(reduced, inner, size=inner_size, centers=start, scales=scales)
        relabelled = inner.labels
    else:
        place = Placement(reduced, scales, k)
        relabelled = lloyd(place.grid, place.to_grid(start)[None], _BORDER_STEPS).labels[0]
    relabelled[len(border) :] = core_labels

    # One exact step follows, so that rounding on the grid cannot undo what a full pass did.
    end, _ = means_and_weights(relabelled)
    border_labels = nearest_center(border_rows.values, end, scales).labels
    labels[border] = border_labels
    relabelled[: len(border)] = border_labels
    return means_and_weights(relabelled)


def _smallest(margins: Floats, size: int) -> Ints:
    """The positions of about the `size` smallest margins."""
    sample = np.sort(margins[:: len(margins) // _SAMPLED_MARGINS + 1])
    rank = min(len(sample) * size // len(margins), len(sample) - 1)
    return np.flatnonzero(margins <= sample[rank] * _MARGIN_TOLERANCE)


def _relative_gain(*, before: Floats, after: Floats, sizes: Floats, scales: Floats) -> float:
    """Roughly, the share of the objective that a move of the centres saved."""
    origin, units = balanced_frame(before.T, scales)
    start = in_frame(before.T, origin, units)
    end = in_frame(after.T, origin, units)
    # A centre's nearest is itself, so its second nearest gives the spacing.
    to_neighbour, _ = KDTree(start).query(start, [2])
    shifts = np.minimum(np.abs(end - start) / np.median(to_neighbour), 1.0)
    return float(sizes @ np.square(shifts).sum(axis=1) / sizes.sum())


def _all_occupied(labels: Ints, k: int) -> bool:
    sample = labels[:: len(labels) // (_SAMPLED_PER_CLUSTER * k) + 1]
    return bool(np.bincount(sample, minlength=k).all() or np.bincount(labels, minlength=k).all())


def _reseeded(rows: WeightedRows, *, centers: Floats, labels: Ints, scales: Floats) -> Floats:
    """Move centres without rows to the worst-served rows."""
    empty = np.flatnonzero(np.bincount(labels, minlength=len(centers)) == 0)
    distances = center_distances(rows.values, labels, centers, scales)
    worst = np.argsort(distances, kind="stable")[-len(empty) :]
    centers = centers.copy()
    centers[empty] = rows.values.T[worst]
    return centers
