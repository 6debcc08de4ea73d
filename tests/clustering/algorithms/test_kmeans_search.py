"""The search as a whole, on tables whose best clusters are known."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from clusterformula.clustering.algorithms.descent import settle
from clusterformula.clustering.algorithms.distinct import distinct_rows
from clusterformula.clustering.algorithms.grid import Sampler
from clusterformula.clustering.algorithms.kmeans import EFFORTS, kmeans

UNSCALED = np.ones(2)


def group_means(points, labels):
    return np.array([points[labels == level].mean(axis=0) for level in range(labels.max() + 1)])


def within_ss(points, labels):
    return np.square(points - group_means(points, labels)[labels]).sum()


@pytest.mark.parametrize("seed", range(4))
def test_standard_effort_gives_each_of_many_groups_its_own_centre(seed):
    """Among 64 groups, a start nearly always doubles up somewhere, and only a swap mends that."""
    planted = np.repeat(np.arange(64), 15)
    lattice = 7.0 * np.array(list(product(range(8), repeat=2)))
    points = lattice[planted] + np.random.default_rng(seed).normal(size=(len(planted), 2))
    rows = distinct_rows(points.T)
    _, labels = kmeans(rows, UNSCALED, 64, EFFORTS["standard"], seed)
    assert within_ss(rows.values.T, labels) <= within_ss(points, planted) * (1 + 1e-9)


def test_settling_moves_a_centre_without_rows_to_the_worst_served_row():
    points = np.array([[0.0, 0], [1, 0], [10, 0], [11, 0], [30, 0]])
    start = np.array([[0.5, 0], [12, 0], [-500, 0]])
    centers, _ = settle(distinct_rows(points.T), start, UNSCALED)
    assert_allclose(centers, [[0.5, 0], [10.5, 0], [30, 0]])


def test_settling_from_poor_centres_ends_at_a_fixed_point():
    rows = distinct_rows(np.random.default_rng(0).lognormal(size=(2, 6000)))
    points = rows.values.T
    centers, labels = settle(rows, points[:5], UNSCALED)
    assert_array_equal(labels, cdist(points, centers).argmin(axis=1))
    assert_allclose(centers, group_means(points, labels))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sample_estimates_the_tables_sums(weighted):
    rng = np.random.default_rng(0)
    weights = rng.uniform(1, 5, 20_000) if weighted else None
    rows = distinct_rows(rng.lognormal(size=(2, 20_000)), weights)
    sample = Sampler.around_middle(rows, UNSCALED).draw(1000, rng)
    assert len(sample.weights) <= 1000
    assert sample.weights.sum() == pytest.approx(rows.weights.sum(), rel=0.03)
    for power in (1, 2):
        estimate = sample.values**power @ sample.weights
        assert_allclose(estimate, rows.values**power @ rows.weights, rtol=0.03)


def test_a_wild_outlier_does_not_hide_a_distant_row_from_the_sample():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(size=(20_000, 2)), [[300, 0], [0, 1e9]]])
    sampler = Sampler.around_middle(distinct_rows(points.T), UNSCALED)
    for _ in range(5):
        assert_array_equal(sampler.draw(500, rng).values.max(axis=1), [300, 1e9])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("outlier", [40.0, 1e4, 1e12])
def test_a_far_row_does_not_blur_the_groups_of_a_short_table(outlier, seed):
    planted = np.append(np.repeat(np.arange(9), 200), 9)
    centers = np.vstack([6.0 * np.array(list(product(range(3), repeat=2))), [outlier, outlier]])
    points = centers[planted] + np.random.default_rng(seed).normal(size=(len(planted), 2))
    rows = distinct_rows(points.T)
    _, labels = kmeans(rows, UNSCALED, 10, EFFORTS["standard"], seed)
    assert within_ss(rows.values.T, labels) <= within_ss(points, planted) * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_two_clusters_are_no_worse_than_setting_any_one_row_apart(seed):
    points = np.random.default_rng(seed).standard_t(2, (800, 30))
    points /= points.std(axis=0)
    rows = distinct_rows(points.T)
    _, labels = kmeans(rows, np.ones(30), 2, EFFORTS["standard"], seed)
    squares = np.square(points - points.mean(axis=0)).sum(axis=1)
    apart = squares.sum() - squares.max() * 800 / 799
    assert within_ss(rows.values.T, labels) <= apart * (1 + 1e-9)
