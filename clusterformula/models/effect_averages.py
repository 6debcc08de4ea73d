"""Averages over each cluster's own rows, with one variable changed in them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.models.averages import (
    AverageSums,
    Averaging,
    ClusteredRows,
    Part,
    mean_slopes,
)
from clusterformula.models.responses import exposure_of


@dataclass(frozen=True, kw_only=True)
class AtLevels(Averaging):
    """One average for each cluster and level, with the levels varying fastest."""

    level_count: int

    def parts(self, clustered: ClusteredRows) -> Iterator[Part]:
        for cluster, members in enumerate(self._members(clustered)):
            own = clustered.take(members)
            for level, variant in enumerate(own.variants):
                columns = self.with_factors(own, variant)
                yield Part(cluster * self.level_count + level, members, columns)

    def shares(self, clustered: ClusteredRows, sums: AverageSums) -> Floats:
        if not self.is_pooled:
            return super().shares(clustered, sums)
        observations = clustered.rows.observations
        per_row = observations.weights * exposure_of(observations, self.link)
        return self._is_member(clustered) * per_row / sums.denominators[:, None]

    def deviations(self, clustered: ClusteredRows, values: Floats) -> Floats:
        observations = clustered.rows.observations
        deviations = self._is_member(clustered) * np.outer(
            -values, exposure_of(observations, self.link)
        )
        for part in self.parts(clustered):
            linear = self.coefficients @ part.columns + observations.offset[part.members]
            deviations[part.average, part.members] += part.multiplier * self.link.inverse(linear)
        return deviations

    def _averaged(self, clustered: ClusteredRows, exposures: Floats) -> tuple[Floats, ...]:
        observations = clustered.rows.observations
        columns = clustered.rows.columns
        predictions = np.zeros(self.k)
        gradients = np.zeros((self.k, len(columns)))
        for part in self.parts(clustered):
            linear = self.coefficients @ part.columns + observations.offset[part.members]
            weights = observations.weights[part.members] * part.multiplier
            predictions[part.average] += weights @ self.link.inverse(linear)
            gradients[part.average] += part.columns @ (weights * mean_slopes(self.link, linear))
        by_cluster = exposures.reshape(-1, self.level_count).sum(axis=1)
        return by_cluster.repeat(self.level_count), predictions, gradients

    def _members(self, clustered: ClusteredRows) -> list[Ints]:
        clusters = clustered.labels // self.level_count
        sizes = np.bincount(clusters, minlength=self.k // self.level_count)
        return np.split(np.argsort(clusters, kind="stable"), np.cumsum(sizes)[:-1])

    def _is_member(self, clustered: ClusteredRows) -> Floats:
        clusters = np.arange(self.k) // self.level_count
        return np.equal.outer(clusters, clustered.labels // self.level_count).astype(float)


@dataclass(frozen=True, kw_only=True)
class Slopes(AtLevels):
    """One average for each cluster, of a central difference on each of its rows."""

    level_count: int = 1
    is_slope: bool = True

    def parts(self, clustered: ClusteredRows) -> Iterator[Part]:
        for cluster, members in enumerate(self._members(clustered)):
            own = clustered.take(members)
            assert own.steps is not None
            for sign, variant in zip((-1, 1), own.variants, strict=True):
                yield Part(cluster, members, self.with_factors(own, variant), sign / own.steps)
