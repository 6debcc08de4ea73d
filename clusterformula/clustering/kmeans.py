"""The k-means methods: exact on one column, and a seeded search on several.

These classes check the options, and say how a method behaves in folds, resamples and chunks.
`centroids.py` does the clustering. ``min_size=`` selects `MinSizeKMeans`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.clustering.algorithms.kmeans import EFFORTS
from clusterformula.clustering.centroids import (
    SIZE_ROUNDING,
    MinSizeError,
    SizedKMeans,
    kmeans_clustering,
)
from clusterformula.clustering.method import DEFAULT_K, Learner, Method, RowLearner
from clusterformula.clustering.options import check_option, is_integer
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.rules import Breaks, NearestCenter, Rule
from clusterformula.clustering.space import Space
from clusterformula.clustering.training import Clustering, Training
from clusterformula.columns.per_column import is_positive
from clusterformula.errors import ClusterFormulaError

# Searching a sample costs little beside a pass over all the rows, so it gets several tries.
_TRIES_ON_A_SAMPLE = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class KMeans(Method, tag="k-means"):
    effort: str = "standard"
    seed: int = 0

    learns_by_chunks = True

    def __post_init__(self) -> None:
        super().__post_init__()
        efforts = " or ".join(map(repr, EFFORTS))
        check_option("effort", self.effort, lambda effort: str(effort) in EFFORTS, efforts)
        check_option("seed", self.seed, _is_seed, "a non-negative integer")

    @property
    def sampling_seed(self) -> int:
        return self.seed

    def cluster(self, training: Training, k: int) -> Clustering:
        return kmeans_clustering(training, k, effort=self.effort, seed=self.seed)

    def partition_of_sample(self, sample: Training) -> Partition:
        first = self.learner_of(sample).partition()
        if sample.space.width == 1:
            return first
        tries = [first]
        for offset in range(1, _TRIES_ON_A_SAMPLE):
            reseeded = replace(self, seed=self.seed + offset)
            tries.append(reseeded.learner_of(sample).partition(first.k))
        return min(tries, key=lambda partition: partition.extents.within_ss.sum())

    def refined(self, space: Space, means: Floats) -> Rule:
        """Lloyd's step."""
        if space.is_line:
            return Breaks.between(space, means)
        return NearestCenter(space, means)


def _is_seed(seed: int) -> bool:
    return is_integer(seed) and seed >= 0


@dataclass(frozen=True, eq=False, kw_only=True)
class MinSizeKMeans(KMeans, tag="k-means with a minimum size"):
    """k-means in which every cluster has a least size."""

    min_size: float
    """Rows or weight; below 1, a share of them."""

    selected_by = "min_size"
    limits_sizes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        expected = "a number of rows, or a share between 0 and 1"
        check_option("min_size", self.min_size, is_positive, expected)

    @property
    def description(self) -> str:
        return f"k-means with min_size={self.min_size}"

    def size_in(self, training: Training) -> float:
        """The weight that each cluster of these rows needs."""
        if self.min_size < 1:
            return self.min_size * float(training.rows.weights.sum())
        return self.min_size

    def solver(self, training: Training) -> SizedKMeans:
        return SizedKMeans(training, self.min_size, self.size_in(training), self.effort, self.seed)

    def cluster(self, training: Training, k: int) -> Clustering:
        return self.solver(training).cluster(k)

    def learner_of(self, training: Training) -> Learner:
        return _SizedLearner(self, training)

    def for_samples_of(self, partition: Partition) -> Method:
        share = self.min_size
        if share >= 1:
            share /= float(partition.extents.sizes.sum())
        return _InSamples(**self.to_state(), share=share)

    def check_chunkwise(self) -> None:
        raise ClusterFormulaError(
            "min_size= needs the rows in memory, so it does not work on Dask. Learn the clusters "
            "from a sample with cf.kmeans(sample, min_size=...), and pass them as partition=."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _InSamples(MinSizeKMeans):
    """The minimum is the same share of a fold or resample as it was of all the rows."""

    share: float

    def size_in(self, training: Training) -> float:
        weights = training.rows.weights
        size = self.share * float(weights.sum())
        if size >= 1 and (weights == np.rint(weights)).all():
            # Rounding up would ask more of the fold than was asked of all the rows.
            return math.floor(size * (1 + SIZE_ROUNDING))
        return size


class _SizedLearner(RowLearner):
    """k="auto" counts the groups that are large enough, and falls to a k that can be filled."""

    method: MinSizeKMeans

    def cluster(self, k: int | None) -> Clustering:
        if k is not None or self.method.k != "auto":
            return super().cluster(k)
        k = self.count()
        if self._separate_groups is not None:
            large = self.method.solver(self.training).count_large_groups(k)
            k = large if large > 1 else min(k, DEFAULT_K)
        for count in range(k, 1, -1):
            try:
                return super().cluster(count)
            except MinSizeError:
                continue
        return super().cluster(1)
