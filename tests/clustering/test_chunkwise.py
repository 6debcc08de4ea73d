"""Learning chunk by chunk, on a list of frames and with a sketch small enough to need refining."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula.clustering.chunkwise import Sketch, learn_partitions
from clusterformula.clustering.given import GivenCenters
from clusterformula.clustering.kmeans import KMeans
from clusterformula.columns import read_table


class ListedChunks:
    def __init__(self, frame):
        self.chunks = [frame.iloc[start : start + 1000] for start in range(0, len(frame), 1000)]
        self.passes = 0

    def reduce(self, summarise, merge):
        self.passes += 1
        return merge([found for found in map(summarise, self.chunks) if found is not None])


def learn(frame, method, weights=None, **options):
    chunks = ListedChunks(frame)
    reader = partial(read_table, weights=weights)
    sketch = chunks.reduce(lambda chunk: Sketch.of(*reader(chunk), method), Sketch.merge)
    return learn_partitions(chunks, {"a": sketch}, {"a": reader}, **options)["a"], chunks.passes


@pytest.fixture
def small_sketch(monkeypatch):
    monkeypatch.setattr("clusterformula.clustering.chunkwise._SKETCH_ROWS", 60)


@pytest.fixture
def groups():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=4000)
    frame = pd.DataFrame(rng.normal(size=(4000, 2)) + 20 * truth[:, None], columns=["a", "b"])
    frame.iloc[1000:2000] = np.nan
    return frame


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_refining_reaches_the_means_of_all_rows(small_sketch, groups, columns):
    frame = groups[columns]
    part, passes = learn(frame, KMeans(k=3))
    by_group = frame.groupby((frame.a / 20).round())
    assert_allclose(part.centers, by_group.mean(), atol=1e-10)
    assert_array_equal(part.sizes, by_group.size())
    assert_allclose(part.within_ss, cf.kmeans(frame, 3).within_ss)
    assert passes == 3


def test_ranges_cover_all_chunks(small_sketch, groups):
    part, _ = learn(groups[["a"]], KMeans(k=3))
    ranges = groups.a.groupby((groups.a / 20).round()).agg(["min", "max"])
    assert_array_equal(part.geometry()[["lower", "upper"]], ranges)


def test_a_sample_keeps_the_best_of_its_tries():
    frame = pd.DataFrame(np.random.default_rng(2).uniform(size=(500, 4)))
    method = KMeans(k=25)
    sample = method.learner(*read_table(frame, None)).training
    totals = [cf.kmeans(frame, 25, seed=seed).within_ss.sum() for seed in range(5)]
    assert min(totals) < max(totals)
    assert method.partition_of_sample(sample).within_ss.sum() == min(totals)


def test_refining_goes_on_while_it_pays(small_sketch):
    frame = pd.DataFrame(np.random.default_rng(1).uniform(size=(4000, 2)))
    part, passes = learn(frame, KMeans(k=7))
    assert passes == 5
    assert_array_equal(part.sizes, np.bincount(part.assign(frame)))


def test_refining_uses_the_weights(small_sketch, groups):
    frame = groups.assign(w=np.arange(4000) % 5)
    part, _ = learn(frame, KMeans(k=3), weights="w")
    assert_allclose(part.centers, cf.kmeans(frame, 3, weights="w").centers, atol=1e-10)


def test_given_centres_are_profiled_but_not_moved(small_sketch, groups):
    part, passes = learn(groups, GivenCenters(centers=[[1, 1], [30, 30]]))
    assert_array_equal(part.centers, [[1, 1], [30, 30]])
    assert part.sizes.sum() == 3000
    assert passes == 2


def test_a_sketch_that_holds_every_row_needs_no_more_passes(groups):
    part, passes = learn(groups[["a"]], KMeans(k=5))
    assert_allclose(part.geometry(), cf.kmeans(groups[["a"]], 5).geometry(), atol=1e-12)
    assert passes == 1


@pytest.mark.parametrize(
    ("method", "expected_passes"),
    [(KMeans(k=3), 1), (KMeans(k=4), 5), (GivenCenters(centers=[[1, 1], [30, 30]]), 2)],
)
def test_a_fold_is_refined_only_if_its_sample_is_small(
    small_sketch, groups, monkeypatch, method, expected_passes
):
    monkeypatch.setattr("clusterformula.clustering.chunkwise._ENOUGH_ROWS_PER_CLUSTER", 18)
    part, passes = learn(groups, method, only_labels=True)
    assert passes == expected_passes
    assert_array_equal(part.assign(groups), learn(groups, method)[0].assign(groups))
