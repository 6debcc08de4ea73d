"""Times to an event, on arrays: risk sets, Cox's partial likelihood, and Harrell's concordance.

Each event has a denominator: the total risk of its set, less, by Efron's (1977) method, a share of
the risk of the events that it is tied with. Everything else is a sum of those over a row's time at
risk. See Therneau and Grambsch (2000), Modeling Survival Data.

A row's time at risk is a range of the risk sets, and sums over ranges never subtract.
A difference of two running totals loses a small sum that follows a large one, and relative risks
may differ by any factor. So each range is cut at the roundest binary position within it, into the
end of one segment and the start of the next, and totals run only within segments. That costs
O(ranges + positions * log(positions)). If all ranges start at 0, one running total serves.

The likelihood's derivatives take O(rows * columns**2), and the concordance O(rows * log(rows)**2).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.solvers.rows import Observations


class Ranges:
    """Each from its `start` up to, but not including, its `stop`. Some may be empty."""

    def __init__(self, starts: Ints, stops: Ints, positions: int) -> None:
        self._starts = starts
        self._stops = stops
        self._positions = positions
        self._all_start_at_zero = not starts.any()
        self._padded = 2 ** int(positions).bit_length()
        self._by_segment_size: dict[int, Ints] = {}
        if not self._all_start_at_zero:
            # The highest bit in which the two ends differ, counted from 1.
            bits = np.where(stops > starts, np.frexp(starts ^ stops)[1], 0)
            for bit in np.unique(bits[bits > 0]):
                self._by_segment_size[2 ** (int(bit) - 1)] = np.flatnonzero(bits == bit)

    def sums_within(self, by_position: Floats) -> Floats:
        """For each range, the sum over its positions."""
        if self._all_start_at_zero:
            return np.concatenate([[0.0], np.cumsum(by_position)])[self._stops]
        padded = np.zeros(self._padded)
        padded[: self._positions] = by_position
        shifted = np.roll(padded, 1)
        sums = np.zeros(len(self._starts))
        for size, members in self._by_segment_size.items():
            before = shifted.copy()
            before[::size] = 0.0
            sums[members] = _from_segment_end(padded, size)[self._starts[members]]
            sums[members] += _from_segment_start(before, size)[self._stops[members]]
        return sums

    def sums_covering(self, by_range: Floats) -> Floats:
        """For each position, the sum over the ranges that hold it."""
        if self._all_start_at_zero:
            stopping = np.bincount(self._stops, by_range, self._positions + 1)
            return np.cumsum(stopping[:0:-1], dtype=float)[::-1]
        sums = np.zeros(self._padded)
        for size, members in self._by_segment_size.items():
            values = by_range[members]
            starting = np.bincount(self._starts[members], values, self._padded)
            stopping = np.bincount(self._stops[members], values, self._padded)
            # A range that stops where a segment starts has nothing in that segment.
            stopping[::size] = 0
            sums += _from_segment_start(starting, size)
            sums += _from_segment_end(np.roll(stopping, -1), size)
        return sums[: self._positions]


def _from_segment_start(values: Floats | Ints, size: int) -> Floats:
    return np.cumsum(values.reshape(-1, size), axis=1, dtype=float).ravel()


def _from_segment_end(values: Floats | Ints, size: int) -> Floats:
    return _from_segment_start(values[::-1], size)[::-1]


class RiskSets:
    """One for each distinct time of an event in each stratum, in order of stratum and then time.

    As in statsmodels, a row is at risk from its entry to its time, both included. That is a range
    of the sets, from its `starts` up to its `stops`.
    """

    def __init__(self, observations: Observations) -> None:
        extras = observations.extras
        has_event = extras["status"] == 1
        event_times = np.unique(observations.response[has_event])
        exits = np.searchsorted(event_times, observations.response, side="right")
        entries = np.zeros_like(exits)
        if "entry" in extras:
            entries = np.searchsorted(event_times, extras["entry"], side="left")
        self.row_strata = np.zeros_like(exits)
        if "strata" in extras:
            self.row_strata = np.unique(extras["strata"], return_inverse=True)[1]
        origins = self.row_strata * len(event_times)
        events = np.flatnonzero(has_event)
        event_keys = (origins + exits - 1)[events]
        order = np.argsort(event_keys, kind="stable")
        keys, firsts, sizes = np.unique(event_keys[order], return_index=True, return_counts=True)

        self.events = events[order]
        """The rows that have an event, in the order of their sets."""
        self.event_sets = np.repeat(np.arange(len(keys)), sizes)
        self.event_counts = sizes
        self.tie_ranks = np.arange(len(events)) - firsts[self.event_sets]
        """From 0, among the events of one set."""
        self.times = observations.response[self.events[firsts]]
        self.strata = self.row_strata[self.events[firsts]]
        self.starts = np.searchsorted(keys, origins + entries)
        self.stops = np.searchsorted(keys, origins + exits)
        self.ranges = Ranges(self.starts, self.stops, len(keys))

    def __len__(self) -> int:
        return len(self.times)

    def totals(self, by_event: Floats) -> Floats:
        """For each set, the sum over its events."""
        return np.bincount(self.event_sets, by_event, len(self)).astype(float, copy=False)

    def tie_means(self, by_event: Floats) -> Floats:
        """For each event, the mean over those that it is tied with."""
        means: Floats = self.totals(by_event) / self.event_counts
        return means[self.event_sets]


class Derivatives(NamedTuple):
    score: Floats
    information: Floats


class PartialLikelihood:
    """At the linear predictor `linear`. Columns should be centred, to keep their accuracy."""

    def __init__(self, sets: RiskSets, linear: Floats, ties: str) -> None:
        self._sets = sets
        self._removed: Floats | None = None
        """For each event, the share of its tied events that has left the set."""
        if ties == "efron" and sets.tie_ranks.any():
            self._removed = sets.tie_ranks / sets.event_counts[sets.event_sets]
        self.linear: Floats = linear - (linear.max() + linear.min()) / 2
        """Shifted, which changes no likelihood, to keep the risks in range."""
        self._risks = np.exp(self.linear)
        self._denominators = self._over_sets(self._risks)

    @property
    def log_likelihood(self) -> float:
        return float((self.linear[self._sets.events] - np.log(self._denominators)).sum())

    @property
    def hazards(self) -> Floats:
        """For each set, the baseline hazard: that of a row whose `linear` is 0."""
        return self._sets.totals(1 / self._denominators)

    @cached_property
    def expected(self) -> Floats:
        """Each row's expected number of events. They add up to the number observed."""
        expected: Floats = self._risks * self._over_time_at_risk(1 / self._denominators)
        return expected

    def row_deviances(self) -> Floats:
        """They add up to -2 log likelihood, and each is its row's influence on that.

        An event's own term leaves out what the row adds to the denominators of other events. Its
        expected less its observed events put that in, and add up to 0.
        """
        sets = self._sets
        halves = self.expected.copy()
        own_terms = sets.tie_means(np.log(self._denominators)) - self.linear[sets.events]
        halves[sets.events] += own_terms - 1
        return 2 * halves

    def derivatives(self, columns: Floats) -> Derivatives:
        means = self._set_means(columns)
        weighted = columns * self.expected
        return Derivatives(
            score=columns[:, self._sets.events].sum(axis=1) - weighted.sum(axis=1),
            information=weighted @ columns.T - means @ means.T,
        )

    def expected_scores(self, columns: Floats) -> Floats:
        """Each row's distance from the means of its sets, summed over its expected events."""
        scores = columns * self.expected
        for own, means in zip(scores, self._set_means(columns), strict=True):
            own -= self._risks * self._over_time_at_risk(means / self._denominators)
        return scores

    def score_residuals(self, columns: Floats) -> Floats:
        """Each row's influence on the score, as in Lin and Wei (1989)."""
        events = self._sets.events
        residuals = -self.expected_scores(columns)
        for own, column, means in zip(residuals, columns, self._set_means(columns), strict=True):
            own[events] += column[events] - self._sets.tie_means(means)
        return residuals

    def _set_means(self, columns: Floats) -> Floats:
        """Weighted by risk, shape (columns, events)."""
        means = np.empty((len(columns), len(self._denominators)))
        for own, column in zip(means, columns, strict=True):
            own[:] = self._over_sets(column * self._risks) / self._denominators
        return means

    def _over_sets(self, by_row: Floats) -> Floats:
        """For each event, the sum over the rows at risk."""
        sets = self._sets
        sums = sets.ranges.sums_covering(by_row)[sets.event_sets]
        if self._removed is not None:
            sums -= self._removed * sets.totals(by_row[sets.events])[sets.event_sets]
        return sums

    def _over_time_at_risk(self, by_event: Floats) -> Floats:
        """For each row, the sum over the events for which it is at risk."""
        sets = self._sets
        sums = sets.ranges.sums_within(sets.totals(by_event))
        if self._removed is not None:
            sums[sets.events] -= sets.totals(self._removed * by_event)[sets.event_sets]
        return sums


def concordant_pairs(sets: RiskSets, risks: Floats) -> tuple[float, float]:
    """The number of pairs in which the event has the higher risk, and the number compared.

    As in R's survival, an event is compared with every row of its set that has no event at that
    time, and equal risks count a half.
    """
    ranks = np.unique(risks, return_inverse=True)[1]
    stops = sets.stops.copy()
    stops[sets.events] -= 1
    concordant = _lower_and_later(sets, ranks, stops)
    if sets.starts.any():
        concordant -= _lower_and_later(sets, ranks, sets.starts)
    others = sets.ranges.sums_covering(np.ones(len(risks))) - sets.event_counts
    return concordant, float(others @ sets.event_counts)


def _lower_and_later(sets: RiskSets, ranks: Ints, positions: Ints) -> float:
    """Pairs of an event and a row of lower rank whose position is beyond the event's set.

    Each pair is counted at the highest bit in which the two positions differ.
    """
    count = len(ranks)
    pairs = 0.0
    for bit in range(len(sets).bit_length()):
        row_segments = positions >> bit
        event_segments = sets.event_sets >> bit
        is_later = row_segments % 2 == 1
        is_earlier = event_segments % 2 == 0
        keys = np.sort(row_segments[is_later] * count + ranks[is_later])
        origins = (event_segments[is_earlier] + 1) * count
        own = origins + ranks[sets.events[is_earlier]]
        below = np.searchsorted(keys, own, side="left").sum()
        up_to = np.searchsorted(keys, own, side="right").sum()
        pairs += float((below + up_to) / 2 - np.searchsorted(keys, origins).sum())
    return pairs
