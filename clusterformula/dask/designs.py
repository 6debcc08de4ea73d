"""Designs that turn each chunk of a Dask frame into rows, and the pass that factorizes them.

That pass also keeps one row of means for each cluster. A linear model has the same averages on
those as on all the rows, so its saved result still gives cluster means.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.chunks import Additive
from clusterformula.comparison.formulas import right_side
from clusterformula.dask.groups import GroupColumn
from clusterformula.dask.model import Setup
from clusterformula.dask.passes import FrameChunks
from clusterformula.dask.survey import Survey
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Block, Design, Terms, Values, assemble
from clusterformula.formula.portable import PortableDesign
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.averages import (
    AverageSums,
    Averaging,
    ClusteredRows,
    LinkedMean,
    cluster_labels,
)
from clusterformula.models.terms import WEIGHTLESS_CAUSE
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.group_sums import GroupRange
from clusterformula.solvers.rows import (
    DesignRows,
    FactorRows,
    Layout,
    Observations,
    factor_values,
)

SumsByTerm = dict[tuple[str, bool], AverageSums]
"""By a cluster factor, and whether its averages are adjusted."""


def _mean_rows(layout: Layout, clustered: ClusteredRows, k: int) -> ClusteredRows:
    """Each has its cluster's total weight, and the means of its response and its columns."""
    observations = clustered.rows.observations
    labels = clustered.labels
    weights = np.ascontiguousarray(observations.weights)
    totals = totals_by(labels, weights, k)
    divisors = np.where(totals > 0, totals, np.inf)
    means = replace(
        Observations.plain(totals_by(labels, weights * observations.response, k) / divisors),
        weights=totals,
        counts=totals_by(labels, observations.counts, k),
    )
    sums = [_column_sums(block, clustered.values, weights, labels, k) for block in layout]
    return ClusteredRows(DesignRows(means, np.concatenate(sums) / divisors), np.arange(k), {})


def _column_sums(block: Block, values: Values, weights: Floats, labels: Ints, k: int) -> Floats:
    """Shape (columns, k), without building the columns of the widest categorical part."""
    codings = {code: coding for code, coding in block.parts.items() if coding is not None}
    if not codings:
        columns = block.build(values, len(labels))
        return np.array([totals_by(labels, column * weights, k) for column in columns])
    widest = max(codings, key=lambda code: len(codings[code]))
    coding = codings[widest]
    others = block._replace(
        parts={code: own for code, own in block.parts.items() if code != widest}
    )
    cells = values[widest].astype(np.intp) * k + labels
    columns = others.build(values, len(labels))
    by_cell = np.array([totals_by(cells, own * weights, len(coding) * k) for own in columns])
    sums = coding.T @ by_cell.reshape(len(columns), len(coding), k)
    # An axis for each part, the last part first, is the order of the block's columns.
    by_part = sums.reshape(*others.widths(values)[::-1], coding.shape[1], k)
    axis = list(block.parts)[::-1].index(widest)
    return np.moveaxis(by_part, -2, axis).reshape(-1, k)


@dataclass(frozen=True)
class _ChunkSums(Additive):
    joint: Factorization
    averages: dict[str, SumsByTerm]
    sizes: dict[str, Ints]
    ranges: dict[str, GroupRange]
    """These two are by cluster factor, for each of its clusters."""
    offered: int
    incomplete: int
    not_binary: int


class Totals(NamedTuple):
    factorizations: dict[str, Factorization]
    """By the design's name."""
    averages: dict[str, SumsByTerm]
    """Only for least squares, at coefficients of zero: its gradients do not depend on them."""
    in_one_group: dict[str, list[int]]
    """By cluster factor, the clusters whose rows are all in one group."""
    offered: int
    incomplete: int
    is_binary: bool


@dataclass(frozen=True)
class ChunkDesigns:
    """One response and several designs, on the rows that all of them can use."""

    model: Setup
    response: PortableDesign
    portable: dict[str, PortableDesign]
    outcome: str | None
    groups: GroupColumn | None = None
    """Those that its rows are given."""

    @classmethod
    def of(
        cls, model: Setup, survey: Survey, response: list[str], terms: Mapping[str, Terms]
    ) -> "ChunkDesigns":
        left_side = survey.design(right_side([(code,) for code in response]))
        outcome = model.outcome(left_side.design.column_names)
        portable = {name: survey.design(right_side(own)) for name, own in terms.items()}
        return cls(model, left_side, portable, outcome)

    @property
    def designs(self) -> dict[str, Design]:
        return {name: portable.design for name, portable in self.portable.items()}

    def read(self, chunk: pd.DataFrame) -> FactorRows:
        return self._read(chunk)[0]

    def _read(self, chunk: pd.DataFrame) -> tuple[FactorRows, int]:
        response = self.response.design
        values = factor_values([response, *self.designs.values()], chunk)
        endog = assemble(response.blocks, values, len(chunk))
        return self.model.rows(chunk, endog, values, self.groups)

    def totals(self, table: FrameChunks) -> Totals:
        """One pass. Refuses a cluster that has no rows."""
        sums = table.map(lambda chunk: chunk).total(self._sums)
        if not sums.joint.rows:
            raise ClusterFormulaError(
                "There are no complete rows: each has a missing response or predictor, or a "
                "weight of 0."
            )
        for _, term in self._terms.values():
            term.require_rows(np.flatnonzero(sums.sizes[term.factor]), cause=WEIGHTLESS_CAUSE)
        return Totals(
            factorizations=sums.joint.split(self.designs),
            averages=sums.averages,
            in_one_group={
                factor: np.flatnonzero(own.is_single).tolist()
                for factor, own in sums.ranges.items()
            },
            offered=sums.offered,
            incomplete=sums.incomplete,
            is_binary=not sums.not_binary,
        )

    @property
    def _terms(self) -> dict[str, tuple[Design, ClusterTerm]]:
        return {
            term.factor: (design, term)
            for design in self.designs.values()
            for term in design.clusters
            if term.is_whole_factor
        }

    def _sums(self, chunk: pd.DataFrame) -> _ChunkSums:
        rows, incomplete = self._read(chunk)
        self.model.require_in_range(rows, " + ".join(self.response.design.factors))
        observations = rows.observations
        sizes: dict[str, Ints] = {}
        ranges = {}
        for factor, (design, term) in self._terms.items():
            k = term.partition.k
            labels = cluster_labels(design.positions(term, np.arange(k)), rows.values[factor])
            sizes[factor] = np.bincount(labels, minlength=k)
            if observations.groups is not None:
                ranges[factor] = GroupRange.of(labels, observations.groups, k)
        averages = {}
        if self.model.family is None:
            zeros = {name: np.zeros(len(own.column_names)) for name, own in self.designs.items()}
            averages = self.average_sums(zeros, rows)
        response = observations.response
        return _ChunkSums(
            joint=Factorization.side_by_side([own.blocks for own in self.designs.values()], rows),
            averages=averages,
            sizes=sizes,
            ranges=ranges,
            offered=len(chunk),
            incomplete=incomplete,
            not_binary=int(np.count_nonzero((response != 0) & (response != 1))),
        )

    @np.errstate(all="ignore")
    def average_sums(
        self, coefficients: Mapping[str, Floats], rows: FactorRows
    ) -> dict[str, SumsByTerm]:
        """For each design that has `coefficients`. A result keeps them, since it has no rows."""
        sums: dict[str, SumsByTerm] = {name: {} for name in coefficients}
        for name, at in coefficients.items():
            design = self.designs[name]
            for term in design.clusters:
                if term.is_whole_factor:
                    own = Averaging.of(design, term, False, LinkedMean(self.model.link, at))
                    clustered = ClusteredRows.of(design.blocks, own, rows)
                    adjusted = replace(own, is_adjusted=True)
                    if self.model.family is None and not adjusted.needs_values:
                        clustered = _mean_rows(design.blocks, clustered, own.k)
                    sums[name][term.factor, False] = own.sums(clustered)
                    sums[name][term.factor, True] = adjusted.sums(clustered)
        return sums
