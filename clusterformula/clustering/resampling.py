"""What a bootstrap draws: single observations, or whole groups of rows.

A `Resampler` gives a sample as a weight for each distinct row, so no rows are copied. It also says
how many independent rows the table is worth. `Bootstrap` picks one from the `SamplingUnits`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from clusterformula.arrays import Floats, Ints, run_starts, totals_by


class SamplingUnits(NamedTuple):
    """How the rows of a table relate to independent observations. By default each row is one."""

    counts: Floats | None = None
    """How many observations each row stands for."""
    groupings: Sequence[Ints] = ()
    """For each way in which rows depend on each other, a code for each row."""


class Resampler(Protocol):
    def draw(self, rng: np.random.Generator) -> Floats:
        """The weight of each distinct row in a new sample."""

    def effective_count(self, labels: Ints) -> float:
        """How many independent, equal rows would say as much. `labels` are by distinct row."""


class EqualRows:
    """Each observation has the same weight, so those with equal values are drawn together."""

    def __init__(self, counts: Floats) -> None:
        self._total = float(counts.sum())
        self._counts = counts
        self._has_repeats = bool((counts != 1).any())

    def draw(self, rng: np.random.Generator) -> Floats:
        if not self._has_repeats:
            return _times_drawn(len(self._counts), rng).astype(float)
        return rng.multinomial(round(self._total), self._counts / self._total).astype(float)

    def effective_count(self, labels: Ints) -> float:
        return self._total


class WeightedObservations:
    """Each observation is as likely to be drawn as any other, and carries its weight with it.

    `distinct` gives each row's position among the distinct rows.
    """

    def __init__(self, distinct: Ints, weights: Floats, counts: Floats) -> None:
        order = np.lexsort([counts, weights, distinct])  # So that row order plays no part.
        self._distinct = distinct[order]
        self._counts = counts[order]
        self._weight_of_one = weights[order] / self._counts
        self._total = max(round(counts.sum()), len(counts))
        self._has_repeats = bool((counts != 1).any())

    def draw(self, rng: np.random.Generator) -> Floats:
        times: Ints
        if self._has_repeats:
            times = rng.multinomial(self._total, self._counts / self._counts.sum())
        else:
            times = _times_drawn(self._total, rng)
        return totals_by(self._distinct, times * self._weight_of_one)

    def effective_count(self, labels: Ints) -> float:
        """Kish's effective sample size."""
        relative = self._weight_of_one / self._weight_of_one.max()
        mean = np.average(relative, weights=self._counts)
        mean_square = np.average(relative**2, weights=self._counts)
        return float(self._total * mean**2 / mean_square)


class WholeGroups:
    """Crossed groupings are drawn separately, and a row counts for the product of its draws."""

    def __init__(
        self, distinct: Ints, weights: Floats, counts: Floats, groupings: Sequence[Ints]
    ) -> None:
        self._distinct = distinct
        self._weights = weights
        self._counts = counts
        self._groupings = [np.unique(codes, return_inverse=True)[1] for codes in groupings]

    def draw(self, rng: np.random.Generator) -> Floats:
        while True:
            weights = self._weights
            for codes in self._groupings:
                weights = weights * _times_drawn(codes.max() + 1, rng)[codes]
            if weights.any():  # Crossed draws can miss every row.
                return totals_by(self._distinct, weights)

    def effective_count(self, labels: Ints) -> float:
        """The count at which independent rows would give the clusters' shares the same variance.

        That is about the number of groups if each lies in one cluster, and about the number of
        rows if groups say nothing about clusters.
        """
        rows = WeightedObservations(self._distinct, self._weights, self._counts)
        count = rows.effective_count(labels)
        row_labels = labels[self._distinct]
        weights = self._weights / self._weights.sum()
        shares = totals_by(row_labels, weights)
        variance_of_one = float(shares @ (1 - shares))
        for codes in self._groupings:
            group_weights = totals_by(codes, weights)
            variance = 0.0
            for level, share in enumerate(shares):
                inside = totals_by(codes, np.where(row_labels == level, weights, 0.0))
                variance += float(np.square(inside - share * group_weights).sum())
            if variance * count > variance_of_one > 0:
                count = variance_of_one / variance
        return count


def distinct_positions(values: Floats, distinct_values: Floats) -> Ints:
    """Where each row is among the distinct rows. Both have shape (coordinates, rows)."""
    order = np.lexsort(values)
    is_new = np.zeros(len(order), dtype=bool)
    for coordinate in values:
        is_new[run_starts(coordinate[order])] = True
    positions = np.empty(len(order), dtype=np.intp)
    positions[order] = np.lexsort(distinct_values)[np.cumsum(is_new) - 1]
    return positions


def _times_drawn(count: int, rng: np.random.Generator) -> Ints:
    return np.bincount(rng.integers(count, size=count), minlength=count)
