"""Starts, swaps and local steps on the grid, against direct arithmetic."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from clusterformula.clustering.algorithms.descent import (
    Cull,
    Runs,
    contenders,
    hartigan,
    lloyd,
)
from clusterformula.clustering.algorithms.distinct import distinct_rows
from clusterformula.clustering.algorithms.grid import Grid, grid_radius, segmented
from clusterformula.clustering.algorithms.kmeans import kmeans_plus_plus, swapped


def grid_of(points, k, weights=None):
    points = np.array(points, dtype=float)
    if weights is None:
        weights = np.ones(len(points))
    return Grid(points.T, np.array(weights, dtype=float), k)


def random_grid(rng, size, k):
    points = rng.integers(-(10**6), 10**6, (size, 2))
    return grid_of(points, k, weights=rng.integers(1, 6, size))


def runs_of(grid, labels):
    return Runs(np.array(labels), grid.totals(np.array(labels)))


def objective(grid, labels):
    total = 0.0
    for level in set(labels):
        points = grid.points.T[labels == level]
        weights = grid.weights[labels == level]
        center = np.average(points, axis=0, weights=weights)
        total += weights @ np.square(points - center).sum(axis=1)
    return total


def test_labels_are_exact_across_the_whole_grid():
    """The last centre is nearer than the others by 1, in a squared distance of 2**44 or more."""
    for k in (2, 16, 64):
        radius = grid_radius(k)
        centers = np.tile([radius, 1.0], (k, 1))
        centers[-1, 1] = 0
        assert grid_of([[-radius, 0]], k).nearest(centers[None]).item() == k - 1


def test_the_two_nearest_centres():
    grid = random_grid(np.random.default_rng(0), 300, k=5)
    centers = grid.points.T[:5]
    squared = cdist(grid.points.T, centers, "sqeuclidean")
    labels, first, second = grid.nearest_two(centers)
    assert_array_equal(labels, squared.argmin(axis=1))
    # The packed label is left in the fraction.
    assert_array_equal(np.floor(np.c_[first, second]), np.sort(squared, axis=1)[:, :2])


def test_a_new_centre_is_the_best_of_three_draws():
    """Seen from the heavy point, -142 gets half the draws, but saves less than 100 or 101 does.

    So it is chosen only when all three draws fall on it.
    """
    grid = grid_of([[0], [100], [101], [-142]], k=2, weights=[1e6, 1, 1, 1])
    second = kmeans_plus_plus(grid, 2000, np.random.default_rng(0))[:, 1, 0]
    assert abs(np.mean(second == -142) - 1 / 8) < 0.03


def test_a_swap_moves_a_redundant_centre_to_a_group_that_has_none():
    grid = grid_of([[0], [10], [1000], [1010], [2000], [2010], [9000], [9010]], k=4)
    centers = np.array([[0.0], [10], [1500], [9005]])
    for variation in swapped(grid, centers, 20, np.random.default_rng(0)):
        (moved,) = np.flatnonzero(variation != centers)
        assert moved in (0, 1)
        assert variation[moved, 0] in (1000, 1010, 2000, 2010)


def test_lloyds_steps_descend_to_a_fixed_point():
    grid = random_grid(np.random.default_rng(1), 400, k=6)
    start = grid.points.T[None, :6]
    errors = [objective(grid, lloyd(grid, start, steps).labels[0]) for steps in range(12)]
    assert (np.diff(errors) <= 0).all()

    end = lloyd(grid, start, 200)
    labels = end.labels[0]
    centers = [
        np.average(grid.points.T, axis=0, weights=grid.weights * (labels == level))
        for level in range(6)
    ]
    assert_array_equal(labels, cdist(grid.points.T, centers).argmin(axis=1))
    assert_allclose(grid.errors(end.totals), objective(grid, labels))


def test_no_single_move_pays_after_hartigans():
    rng = np.random.default_rng(2)
    grid = random_grid(rng, 20, k=5)
    start = runs_of(grid, [rng.permutation(20) % 5 for _ in range(10)])
    for labels in hartigan(grid, start, 200).labels:
        assert len(set(labels)) == 5
        reached = objective(grid, labels)
        for point, level in product(range(20), range(5)):
            moved = labels.copy()
            moved[point] = level
            assert objective(grid, moved) >= reached * (1 - 1e-5)


def test_contenders_are_close_to_the_best_and_differ_from_each_other():
    x, y = np.mgrid[:8, :8].reshape(2, -1)
    grid = grid_of(np.c_[101 * x, 100 * y], k=2)
    best = (x < 4).astype(int)
    near_copy = 1 - best
    near_copy[(x == 4) & (y == 4)] = 0
    rival = (y < 4).astype(int)
    poor = (x + y) % 2
    pool = runs_of(grid, [poor, rival, near_copy, best])
    assert_array_equal(contenders(grid, pool, count=4, margin=0.1).labels, [best, rival])
    assert_array_equal(contenders(grid, pool, count=1, margin=0.1).labels, [best])


@pytest.mark.parametrize(("size", "columns"), [(30, 2), (400, 40), (4000, 40)])
def test_totals_and_transfers_are_exact_at_any_width(size, columns):
    rng = np.random.default_rng(3)
    points = rng.integers(-(10**5), 10**5, (size, columns))
    weights = rng.integers(1, 6, size)
    grid = grid_of(points, k=4, weights=weights)
    before, after = rng.integers(4, size=(2, 3, size))
    amounts = np.c_[points, np.ones(size, dtype=int)] * weights[:, None]
    expected = [[amounts[labels == level].sum(axis=0) for level in range(4)] for labels in after]
    assert_array_equal(grid.totals(after), expected)

    run, point = np.nonzero(before != after)
    change = grid.transfers(
        3, run=run, point=point, source=before[run, point], target=after[run, point]
    )
    assert_array_equal(grid.totals(before) + change, expected)


def test_a_cull_keeps_the_runs_that_lead_at_that_step():
    rng = np.random.default_rng(4)
    grid = random_grid(rng, 300, k=5)
    starts = kmeans_plus_plus(grid, 8, rng)
    errors = [objective(grid, labels) for labels in lloyd(grid, starts, 2).labels]
    culled = lloyd(grid, starts, 2, cull=Cull(after=2, survivors=3))
    assert_allclose([objective(grid, labels) for labels in culled.labels], sorted(errors)[:3])


def test_later_variations_move_more_centres():
    rng = np.random.default_rng(5)
    grid = random_grid(rng, 500, k=30)
    centers = grid.points.T[:30] + 1
    variations = swapped(grid, centers, 3, rng, most_moved=5)
    assert (variations != centers).any(axis=2).sum(axis=1).tolist() == [1, 3, 5]


def test_segments_keep_the_sums_and_leave_an_outlier_alone():
    rng = np.random.default_rng(6)
    bulk = distinct_rows(rng.integers(-(10**4), 10**4, (2, 2000)).astype(float))
    points = np.vstack([bulk.values.T, [8e6, 0]])
    grid = grid_of(points, k=3)
    segments, lost_error = segmented(grid, 100)
    assert 90 <= segments.size <= 110
    assert_array_equal(segments.amounts[-1], [8e6, 0, 1])
    members = np.repeat(np.arange(segments.size), segments.weights.astype(int))
    assert lost_error == pytest.approx(objective(grid, members))
    assert_allclose(segments.amounts.sum(axis=0), [*points.sum(axis=0), len(points)], atol=1000)
