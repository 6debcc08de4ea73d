"""Local improvement of many runs at once: Lloyd's steps and Hartigan's moves."""

from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.kmeans.grid import Grid, gains, means

_OVERSHOOT = 0.8


class Runs(NamedTuple):
    """Labels, shape (runs, points), and the `Grid.totals` that go with them."""

    labels: Ints
    totals: Floats

    def best(self, count: int) -> "Runs":
        """The leading runs, best first, without copies of one solution."""
        order = np.unique(-gains(self.totals), return_index=True)[1][:count]
        return Runs(self.labels[order], self.totals[order])

    def joined(self, other: "Runs") -> "Runs":
        return Runs(np.concatenate([self.labels, other.labels]), np.concatenate([self.totals, other.totals]))


def lloyd(grid: Grid, centers: Floats, steps: int, elsewhere: Floats | float = 0.0) -> Runs:
    """Alternate between labelling and averaging. `elsewhere` holds the totals of rows left out of `grid`.

    Centres creep in one direction for many steps, so each step overshoots the mean, which
    about halves their number. An overshoot below 1 never raises the objective.
    """
    labels = grid.nearest(centers)
    totals = grid.totals(labels) + elsewhere
    centers = means(totals)
    reach = np.abs(centers).max(axis=(0, 1))
    overshot = False
    for _ in range(steps):
        relabelled = grid.nearest(centers)
        moved = np.flatnonzero(relabelled != labels)
        if len(moved):
            run, point = np.divmod(moved, grid.size)
            totals += grid.transfers(len(labels), run, point, labels.take(moved), relabelled.take(moved))
        elif not overshot:
            break
        labels, target = relabelled, means(totals)
        overshot = len(moved) > len(labels) * grid.k // 2
        if overshot:
            # Staying within the box of earlier means keeps the arithmetic exact.
            reach = np.maximum(reach, np.abs(target).max(axis=(0, 1)))
            target = np.minimum(np.maximum(np.rint(target + _OVERSHOOT * (target - centers)), -reach), reach)
        centers = target
    return Runs(labels, totals)


def hartigan(grid: Grid, runs: Runs, steps: int) -> Runs:
    """Move single points where that pays once both centres have shifted, which Lloyd's steps ignore."""
    labels, totals = runs.labels.copy(), runs.totals.copy()
    live = np.arange(len(labels))
    for _ in range(steps):
        run, point, target, saving = _paying_moves(grid, labels[live], totals[live])
        if not len(run):
            break
        source = labels[live[run], point]
        # Moves can spoil each other. Where making them all does not pay, make those that share no cluster.
        together = totals[live] + grid.transfers(len(live), run, point, source, target)
        pays = (gains(together) > gains(totals[live])) & (together[..., -1] > 0).all(axis=1)
        made = pays[run]
        if not made.all():
            made |= _best_for_both_clusters(run * grid.k + source, run * grid.k + target, saving)
            run, point, source, target = run[made], point[made], source[made], target[made]
            together = totals[live] + grid.transfers(len(live), run, point, source, target)
        totals[live] = together
        labels[live[run], point] = target
        live = live[np.bincount(run, minlength=len(live)) > 0]
    return Runs(labels, totals)


def _paying_moves(grid: Grid, labels: Ints, totals: Floats) -> tuple[Ints, Ints, Ints, Floats]:
    weights, sizes = grid.weights, totals[..., -1]
    cost = grid.distances(means(totals))
    slots = labels + grid.k * np.arange(len(labels))[:, None]
    own_cells, own_size = slots * grid.size + np.arange(grid.size), sizes.take(slots)
    rest = own_size - weights
    leaving = cost.take(own_cells) * own_size / np.where(rest > 0, rest, np.inf)
    cost *= sizes[..., None] / (sizes[..., None] + (weights[0] if weights.min() == weights.max() else weights))
    cost.put(own_cells, np.inf)
    joining = cost.min(axis=1)
    # The margin stops rounded centres from passing a tied point back and forth.
    run, point = np.nonzero(joining < leaving * (1 - 1e-5))
    return run, point, cost[run, :, point].argmin(axis=1), (leaving - joining)[run, point] * weights[point]


def _best_for_both_clusters(source: Ints, target: Ints, saving: Floats) -> np.ndarray:
    rank = np.argsort(np.argsort(saving, kind="stable"), kind="stable")
    best = np.full(max(source.max(), target.max()) + 1, -1)
    np.maximum.at(best, source, rank)
    np.maximum.at(best, target, rank)
    chosen: np.ndarray = (best[source] == rank) & (best[target] == rank)
    return chosen
