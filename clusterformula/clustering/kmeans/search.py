"""The search for the best centres: restarts and swaps on a sample, then a race on larger ones."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.distinct import WeightedRows
from clusterformula.clustering.geometry import cluster_centers
from clusterformula.clustering.kmeans.descent import Runs, hartigan, lloyd
from clusterformula.clustering.kmeans.grid import Grid, means
from clusterformula.clustering.kmeans.placement import Placement
from clusterformula.clustering.kmeans.sample import Sampler
from clusterformula.clustering.kmeans.settle import settle
from clusterformula.clustering.kmeans.starts import seeded, swapped


@dataclass(frozen=True)
class Effort:
    """How long to search."""

    restarts: int = 8
    steps: int = 4
    swap_rounds: float = 0.25
    swaps: int = 8
    first_sample: int = 600
    race_steps: int = 10
    pool: int = 8


EFFORTS = {"standard": Effort(), "thorough": Effort(32, 10, 10, 16, 3000)}


def kmeans(rows: WeightedRows, scales: Floats, k: int, effort: Effort, seed: int) -> tuple[Floats, Ints]:
    rng = np.random.default_rng(seed)
    count = len(rows.weights)
    if k == 1:
        labels = np.zeros(count, dtype=np.int16)
        return cluster_centers(rows, labels, 1)[0], labels
    size = max(effort.first_sample, 20 * k)
    if count <= 2 * size:
        place = Placement(rows, scales, k)
        pool = _explore(place.grid, effort, rng, count)
        labels = hartigan(place.grid, pool.best(2), 50).best(1).labels[0]
        return settle(rows, cluster_centers(rows, labels, k)[0], scales, labels)
    sampler = Sampler.around_middle(rows, scales)
    place = Placement(sampler.draw(size, rng), scales, k)
    pool = _explore(place.grid, effort, rng, count)
    keep = effort.pool
    centers = place.from_grid(means(pool.best(keep).totals).reshape(-1, len(scales)))
    sampler = Sampler(rows, centers[:k], scales)
    while True:
        size *= 4
        place = Placement(rows if count <= 2 * size else sampler.draw(size, rng), scales, k)
        grid = place.grid
        pool = lloyd(grid, place.to_grid(centers).reshape(-1, k, len(scales)), effort.race_steps).best(keep)
        keep = max(keep // 2, 1)
        if size < count / 8:
            pool = pool.joined(lloyd(grid, swapped(grid, means(pool.totals[0]), keep, rng, 0.5), effort.race_steps))
        centers = place.from_grid(means(pool.best(keep).totals).reshape(-1, len(scales)))
        if keep == 1 or count <= 8 * size:
            return settle(rows, centers[:k], scales)


def _explore(grid: Grid, effort: Effort, rng: np.random.Generator, count) -> Runs:
    boost = min(max(1, (count / 500) ** 0.5), 4)
    steps = ceil(effort.steps * boost**0.7)
    pool = lloyd(grid, seeded(grid, ceil(effort.restarts * boost**0.5), rng), steps).best(effort.pool)
    for _ in range(ceil(effort.swap_rounds * grid.k * boost**0.5)):
        pool = pool.joined(lloyd(grid, swapped(grid, means(pool.totals[0]), effort.swaps, rng, 0.5), steps)).best(
            effort.pool
        )
    return pool
