"""Learning from rows that come in chunks: search a bounded sketch, then refine in a few passes.

The caller owns the chunks. In one pass it reduces them with `first_summary` and `merge_summaries`,
and then hands the results to `learn_partitions`. Each further pass sums the rows by the clusters
of every rule at once.

A method must have `learns_by_chunks`; one with a `known_partition` needs no sketch. Nothing that
is kept grows with the rows, and a sketch that holds every distinct row needs no refining.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.clustering.algorithms.dips import MOST_GROUPS
from clusterformula.clustering.algorithms.distinct import WeightedRows, distinct_rows
from clusterformula.clustering.algorithms.geometry import Moments, pulls, shifted_centers
from clusterformula.clustering.algorithms.grid import Sampler
from clusterformula.clustering.algorithms.kmeans import rough_centers
from clusterformula.clustering.extents import Extents
from clusterformula.clustering.method import Method
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.space import Space
from clusterformula.clustering.training import (
    TooFewRowsError,
    Training,
    is_usable,
    training_rows,
    usable_rows,
)
from clusterformula.columns import Category, ColumnKind, Columns
from clusterformula.columns.categories import MOST_LEVELS
from clusterformula.columns.table import (
    conformed,
    has_levels,
    joined_kind,
    narrowed,
    require_clusterable,
)
from clusterformula.errors import ClusterFormulaError

_Reader = Callable[[Any], tuple[Columns, Floats | None]]
"""From a chunk to its clustering columns and their weights."""

# A sketch holds at most this many rows, and at most 16 MB of coordinates.
_SKETCH_ROWS = 200_000
_SKETCH_COORDINATES = 2_000_000
# The chunks' samples hold this many times a sketch's rows in all, but each at least this share.
_SURPLUS = 4
_LEAST_SHARE = 1 / 4
_FEWEST_PILOT_ROWS = 1000
_PILOT_ROWS_PER_CLUSTER = 8
_MOST_PASSES = 4
# The share of the sum of squares that a step must save to earn a pass after the second.
_WORTH_ANOTHER_PASS = 1e-5
# The means of so many rows a cluster leave a sum of squares within 0.01% of the true means'.
_ENOUGH_ROWS_PER_CLUSTER = 10_000


class _Tally(NamedTuple):
    """What a pass finds out about the clusters of one rule."""

    pulls: Floats
    extents: Extents | None

    def merged(self, other: "_Tally") -> "_Tally":
        if self.extents is None or other.extents is None:
            return _Tally(self.pulls + other.pulls, None)
        return _Tally(self.pulls + other.pulls, self.extents.merged(other.extents))


class _Tallier(NamedTuple):
    """Tallies a chunk. Extents take several times as long as the rest."""

    rule: Rule
    reader: _Reader
    needs_extents: bool

    def tally(self, chunk: Any) -> _Tally | None:
        rule = self.rule
        columns, weights = self.reader(chunk)
        values, weights = usable_rows(rule.space.conform(columns), weights)
        if not len(values[0]):
            return None
        coordinates = rule.space.encode(values)
        if self.needs_extents and len(coordinates) == 1:
            rows = distinct_rows(coordinates, weights)  # Its extents need them sorted.
        else:
            rows = WeightedRows.of(coordinates, weights)
        labels = rule.label_coordinates(rows.values)
        totals = pulls(rows, labels, rule.centers)
        if not self.needs_extents:
            return _Tally(totals, None)
        if len(coordinates) > 1:
            # The extents' time goes by the number of runs of a label.
            order = np.argsort(labels, kind="stable")
            rows = rows.take(order)
            labels = labels[order]
        return _Tally(totals, Extents.of(rows, rule, labels))


def _tally_chunk(talliers: Mapping[str, _Tallier], chunk: Any) -> dict[str, _Tally]:
    found = {key: tallier.tally(chunk) for key, tallier in talliers.items()}
    return {key: tally for key, tally in found.items() if tally is not None}


def _merge_tallies(by_chunk: list[dict[str, _Tally]]) -> dict[str, _Tally]:
    by_key = defaultdict(list)
    for found in by_chunk:
        for key, tally in found.items():
            by_key[key].append(tally)
    return {key: reduce(_Tally.merged, own) for key, own in by_key.items()}


class SeenLevels(NamedTuple):
    """What a first pass finds in place of a sketch, since chunks may have different levels."""

    method: Method
    kinds: tuple[ColumnKind, ...]

    @classmethod
    def merge(cls, found: Sequence["Sketch | SeenLevels"]) -> "SeenLevels":
        if not all(isinstance(own, SeenLevels) for own in found):
            kind = next(kind for own in found for kind in own.kinds if has_levels([kind]))
            raise ClusterFormulaError(
                f"{kind.name!r} holds {kind.contents} in only some chunks. Give it one dtype."
            )
        by_column = zip(*(own.kinds for own in found), strict=True)
        return cls(found[0].method, tuple(map(joined_kind, by_column)))._bounded()

    def _bounded(self) -> "SeenLevels":
        """An identifier is refused before all its values have been gathered."""
        for kind in self.kinds:
            if isinstance(kind, Category) and len(kind.levels) > MOST_LEVELS:
                kind.require_clusterable()
        return self


def first_summary(
    columns: Columns, weights: Floats | None, method: Method, chunk_count: int = 1
) -> "Sketch | SeenLevels | None":
    """What the first pass keeps of a chunk. None if it has no usable rows."""
    if not has_levels(columns.kinds):
        return Sketch.of(columns, weights, method, chunk_count)
    if not is_usable(columns, None).any():
        return None
    return SeenLevels(method, narrowed(columns).kinds)._bounded()


def merge_summaries(found: list["Sketch | SeenLevels"]) -> "Sketch | SeenLevels":
    sketches = [own for own in found if isinstance(own, Sketch)]
    if len(sketches) == len(found):
        return Sketch.merge(sketches)
    return SeenLevels.merge(found)


class Sketch(NamedTuple):
    """A bounded stand-in for any number of rows. It holds them all until too many are distinct."""

    method: Method
    kinds: tuple[ColumnKind, ...]
    moments: Moments
    rows: WeightedRows
    is_whole: bool

    @classmethod
    def of(
        cls, columns: Columns, weights: Floats | None, method: Method, chunk_count: int = 1
    ) -> "Sketch | None":
        """None for a chunk without usable rows. One of many chunks keeps a smaller sample."""
        method.check_chunkwise()
        kinds = method.kinds_of(columns)
        try:
            rows = training_rows(kinds, columns, weights)
        except TooFewRowsError:
            return None
        share = min(max(_SURPLUS / chunk_count, _LEAST_SHARE), 1.0)
        return cls(method, kinds, Moments.of(rows), rows, is_whole=True)._bounded(share)

    @classmethod
    def merge(cls, sketches: list["Sketch"]) -> "Sketch":
        values = np.concatenate([sketch.rows.values for sketch in sketches], axis=1)
        weights = np.concatenate([sketch.rows.weights for sketch in sketches])
        kinds = sketches[0].kinds
        for sketch in sketches[1:]:
            kinds = tuple(own.merged(other) for own, other in zip(kinds, sketch.kinds, strict=True))
        merged = sketches[0]._replace(
            kinds=kinds,
            moments=reduce(Moments.merged, (sketch.moments for sketch in sketches)),
            rows=distinct_rows(values, weights),
            is_whole=all(sketch.is_whole for sketch in sketches),
        )
        return merged._bounded()

    @property
    def space(self) -> Space:
        """Scaled by the moments of all the rows, not by those of the sample."""
        return Space.of_moments(self.kinds, self.moments, self.method.scale)

    def partition(self) -> Partition:
        if self.is_whole:
            return self.method.learner_of_rows(self.kinds, self.rows, self.moments).partition()
        training = Training.of(self.kinds, self.rows, self.method.scale, self.moments)
        return self.method.partition_of_sample(training)

    def locates(self, k: int) -> bool:
        """Whether all the rows would hardly move `k` centres. Given ones must be checked on all."""
        return not self.method.is_fixed and len(self.rows.weights) >= _ENOUGH_ROWS_PER_CLUSTER * k

    def _bounded(self, share: float = 1.0) -> "Sketch":
        size = min(_SKETCH_ROWS, _SKETCH_COORDINATES // len(self.rows.values))
        if len(self.rows.weights) <= size:
            return self
        scales = self.space.scales
        rng = np.random.default_rng(self.method.sampling_seed)
        k = self.method.k if isinstance(self.method.k, int) else MOST_GROUPS
        # Rough centres show which rows carry the error, so the sample keeps rare, distant groups.
        pilot_size = max(_FEWEST_PILOT_ROWS, _PILOT_ROWS_PER_CLUSTER * k)
        pilot = Sampler.around_middle(self.rows, scales).draw(pilot_size, rng)
        centers = rough_centers(pilot, scales=scales, k=min(k, len(pilot.weights)), rng=rng)
        sample = Sampler(self.rows, centers, scales).draw(ceil(size * share), rng)
        return self._replace(rows=sample, is_whole=False)


def learn_partitions(
    chunks: Chunks[Any],
    summaries: Mapping[str, Sketch | SeenLevels],
    readers: Mapping[str, _Reader],
    *,
    only_labels: bool = False,
) -> dict[str, Partition]:
    """A partition for each sketch, with the extents of all the rows. They share their passes.

    A fold needs `only_labels`. Where its sample locates the centres well, that takes no pass, and
    the extents are the sample's.
    """
    sketches = {key: _as_sketch(chunks, own, readers[key]) for key, own in summaries.items()}
    partitions = {key: sketch.partition() for key, sketch in sketches.items()}
    rules = {}
    for key, sketch in sketches.items():
        if not (sketch.is_whole or (only_labels and sketch.locates(partitions[key].k))):
            rules[key] = partitions[key].rule
    for passes_made in range(_MOST_PASSES):
        if not rules:
            break
        talliers = {}
        for key, rule in rules.items():
            # Unless they were given, the sample's centres move, and this pass is not the last.
            needs_extents = passes_made > 0 or sketches[key].method.is_fixed
            talliers[key] = _Tallier(rule, readers[key], needs_extents)
        rules = {}
        tallies = chunks.reduce(partial(_tally_chunk, talliers), _merge_tallies)
        for key, tally in tallies.items():
            rule = talliers[key].rule
            refined, saving = _refined(sketches[key], rule, tally.pulls)
            if tally.extents is None:
                rules[key] = refined or rule
                continue
            partitions[key] = replace(partitions[key], rule=rule, extents=tally.extents)
            is_worthwhile = saving > _WORTH_ANOTHER_PASS * tally.extents.within_ss.sum()
            if refined is not None and (passes_made == 0 or is_worthwhile):
                rules[key] = refined
    for key, sketch in sketches.items():
        sketch.method.check_partition(partitions[key])
    return partitions


def _as_sketch(chunks: Chunks[Any], summary: Sketch | SeenLevels, reader: _Reader) -> Sketch:
    """Categorical columns take a pass of their own, once all their levels are known."""
    if isinstance(summary, Sketch):
        return summary
    require_clusterable(summary.kinds)
    return chunks.reduce(partial(_sketch_chunk, summary, reader), Sketch.merge)


def _sketch_chunk(levels: SeenLevels, reader: _Reader, chunk: Any) -> Sketch | None:
    columns, weights = reader(chunk)
    return Sketch.of(conformed(columns, levels.kinds), weights, levels.method)


def _refined(sketch: Sketch, rule: Rule, pulls: Floats) -> tuple[Rule | None, float]:
    """The rule for the clusters' means, and the sum of squares that moving to them saves."""
    means, sizes = shifted_centers(rule.centers, pulls)
    # Rounding noise in a constant column must not decide the order of the levels.
    means = np.where(np.isinf(rule.space.scales), rule.centers, means)
    saving = float(sizes @ rule.space.squared_lengths(means - rule.centers))
    order = rule.space.level_order(means, sketch.rows.values)
    return sketch.method.refined(rule.space, means[order]), saving
