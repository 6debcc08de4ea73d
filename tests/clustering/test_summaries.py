"""Cells, and the quicker searches that choosing k and the bootstrap make on them."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from clusterformula.clustering import bootstrap
from clusterformula.clustering.algorithms.distinct import distinct_rows
from clusterformula.clustering.algorithms.line import CutsForEveryK
from clusterformula.clustering.bootstrap import Bootstrap
from clusterformula.clustering.hierarchical import Hierarchical
from clusterformula.clustering.kmeans import KMeans, MinSizeKMeans
from clusterformula.clustering.quick_kmeans import boxes_for, quickened
from clusterformula.clustering.resampling import SamplingUnits
from clusterformula.columns import read_table

COUNTS = range(1, 6)


def blobs(rows, columns=2, seed=0):
    rng = np.random.default_rng(seed)
    centers = 2.5 * rng.normal(size=(5, columns))
    return pd.DataFrame(centers[rng.integers(5, size=rows)] + rng.normal(size=(rows, columns)))


def sum_of_squares(frame, labels):
    return np.square(frame - frame.groupby(labels).transform("mean")).to_numpy().sum()


@pytest.mark.parametrize("outlier", [12.0, 1e12])
def test_one_programme_gives_the_best_cuts_for_every_k(outlier):
    rng = np.random.default_rng(0)
    values = np.append(np.sort(rng.uniform(0, 10, 10)), outlier)
    weights = rng.uniform(0.1, 5, 11)

    def error(cuts):
        runs = zip(np.split(values, cuts), np.split(weights, cuts), strict=True)
        return sum(w @ np.square(x - np.average(x, weights=w)) for x, w in runs)

    solver = CutsForEveryK(values, weights, most_clusters=5, count=100)
    for k in range(2, 6):
        best = min(combinations(range(1, 11), k - 1), key=error)
        assert solver.cuts(k).tolist() == [0, *best, 11]


def test_cells_keep_their_rows_means_and_leave_an_outlier_alone():
    frame = blobs(6000)
    frame.iloc[0] = 1e15
    weights = np.random.default_rng(1).uniform(1, 3, len(frame))
    rows = distinct_rows(frame.to_numpy().T, weights)
    cells = boxes_for(rows, np.ones(2), k=4, count=500, blur=0.04).sorted()
    totals = np.bincount(cells.of_row, rows.weights)
    assert 350 <= len(totals) <= 3000
    assert_allclose(cells.means.weights, totals)
    for means, values in zip(cells.means.values, rows.values, strict=True):
        assert_allclose(means, np.bincount(cells.of_row, values * rows.weights) / totals)
        assert np.abs(values - means[cells.of_row]).max() <= cells.width < 1


def test_many_columns_have_no_cells():
    rows = distinct_rows(np.random.default_rng(0).normal(size=(12, 4000)))
    assert boxes_for(rows, np.ones(12), k=3, count=500, blur=0.04) is None


@pytest.mark.parametrize(
    ("rows", "width", "counts"),
    [(8000, 1, COUNTS), (8000, 2, COUNTS), (8000, 2, [2, 7]), (20_000, 10, [2, 3])],
)
def test_a_summary_reaches_nearly_the_objective_of_the_rows(rows, width, counts):
    frame = blobs(rows, width)
    columns, _ = read_table(frame, None)
    method = KMeans(scale=False)
    full = method.learner(columns)
    quick = quickened(method, counts, exact_up_to=0).learner(columns)
    for k in counts:
        labels = quick.labeller(k).label(columns)
        assert len(np.unique(labels)) == k
        best = sum_of_squares(frame, full.labeller(k).label(columns))
        assert sum_of_squares(frame, labels) <= 1.003 * best


def test_a_summary_ignores_row_order_and_units():
    frame = blobs(6000)

    def labels(table):
        columns, _ = read_table(table, None)
        return quickened(KMeans(), COUNTS, 0).learner(columns).labeller(4).label(columns)

    assert_array_equal(labels(frame[::-1] * [1000, 0.01] + 7)[::-1], labels(frame))


@pytest.mark.parametrize(
    "method", [Hierarchical(), MinSizeKMeans(min_size=5), KMeans(effort="thorough")]
)
def test_other_methods_keep_their_own_search(method):
    assert quickened(method, COUNTS, exact_up_to=0) is method


@pytest.mark.slow
@pytest.mark.parametrize("design", ["plain", "weights", "groups"])
def test_resamples_on_boxes_overlap_as_those_on_rows_do(design, monkeypatch):
    frame = blobs(60_000)
    columns, _ = read_table(frame, None)
    rng = np.random.default_rng(0)
    weights = rng.lognormal(size=len(frame)) if design == "weights" else None
    groupings = [rng.integers(300, size=len(frame))] if design == "groups" else []
    rule = KMeans().learner(columns, weights).labeller(5)

    def overlaps():
        bootstrap = Bootstrap(KMeans(), rule, columns, weights, SamplingUnits(None, groupings))
        return np.array([bootstrap.overlaps(np.random.default_rng(seed)) for seed in range(8)])

    on_boxes = overlaps()
    monkeypatch.setattr(bootstrap, "_FEWEST_ROWS", np.inf)
    on_rows = overlaps()
    assert not np.array_equal(on_boxes, on_rows)
    assert_allclose(on_boxes.mean(axis=0), on_rows.mean(axis=0), atol=0.006)
