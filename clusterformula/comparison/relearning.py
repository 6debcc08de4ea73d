"""A fold's rows in memory, with clusters and transforms relearned from its training rows.

A fold learns exactly what a fresh fit on its rows would, so nothing of the held-out rows leaks in.
A `Relearner` reads each term's columns once, and gives every fold the factors' values and the
layouts of the candidates, without going through the formula engine again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.chunks import InMemory
from clusterformula.clustering.centroids import MinSizeError
from clusterformula.clustering.method import Learner, Method, largest_labeller
from clusterformula.clustering.quick_kmeans import quickened
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.training import TooFewRowsError
from clusterformula.columns import Columns
from clusterformula.comparison.folds import Part, Plan
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import Block, Design, TermInputs
from clusterformula.formula.new_rows import Evaluator, frozen, rows_with_outside
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.terms import require_whole_factor
from clusterformula.solvers.rows import FactorRows, Layout

# These are for speed alone. Equal rows are collapsed unless, of so many rows, more than this share
# are distinct. On a table of many ties that halves the time of `select_k` (section `kinds`).
_PROBED_ROWS = 16_000
_MOST_DISTINCT_SHARE = 0.7
# Far more distinct rows than rounding noise could make.
_CLEARLY_DISTINCT = 100


class _Ties(NamedTuple):
    distinct: Columns
    of_row: Ints


class FoldInputs:
    """A fold learns exactly what a fresh fit on its rows would, as whole weights equal repeats."""

    def __init__(self, inputs: TermInputs) -> None:
        self.inputs = inputs

    def learner(self, method: Method, train: Part) -> Learner:
        row_values = {name: own[train.rows] for name, own in self.inputs.row_values.items()}
        if train.shares is not None and "weights" in row_values:
            row_values["weights"] = row_values["weights"] * train.shares
        weights = row_values.get("weights")
        if self._ties is None or not _add_up_exactly(weights):
            return method.learner(self.inputs.columns.take(train.rows), **row_values)
        positions = self._ties.of_row.take(train.rows)
        totals: Floats = np.bincount(positions).astype(float)
        present = np.flatnonzero(totals)
        if weights is not None:
            totals = totals_by(positions, weights)
        return method.learner(self._ties.distinct.take(present), totals[present])

    def labels(self, rule: Rule) -> Ints:
        """Of all the rows; -1 for one with a level that the rule has not seen."""
        if self._ties is None:
            return rule.label(rule.space.without_unseen(self.inputs.columns))
        return rule.label(rule.space.without_unseen(self._ties.distinct)).take(self._ties.of_row)

    def distinct_count(self, method: Method, train: Part, most: int) -> int:
        """How many distinct rows a fold has to cluster, up to `most`."""
        step = len(train.rows) // _PROBED_ROWS
        # Some of a unit's rows would give it another mean, and some weights may all be 0.
        if step > 1 and self.inputs.columns.units is None and not self.inputs.row_values:
            some = Part(train.rows[::step])
            if self.learner(method, some).distinct_count >= max(most, _CLEARLY_DISTINCT):
                return most
        return min(self.learner(method, train).distinct_count, most)

    @cached_property
    def _ties(self) -> _Ties | None:
        """None if few rows are equal, or if a row is more than its values and its weight."""
        columns, row_values = self.inputs
        is_plain = columns.units is None and columns.incomplete is None and not columns.row_values
        if not is_plain or row_values.keys() - {"weights"}:
            return None
        step = len(columns) // _PROBED_ROWS + 1
        of_row = _row_codes(columns.take(slice(None, None, step)))
        if of_row.max() + 1 > _MOST_DISTINCT_SHARE * len(of_row):
            return None
        if step > 1:
            of_row = _row_codes(columns)
        example = np.empty(of_row.max() + 1, dtype=np.intp)
        example[of_row] = np.arange(len(of_row))
        return _Ties(columns.take(example), of_row)


def _row_codes(columns: Columns) -> Ints:
    """Numbers from 0, the same for equal rows."""
    first, *others = columns.values
    codes: Ints = pd.factorize(first)[0]
    for column in others:
        own, levels = pd.factorize(column)
        codes = pd.factorize(codes * len(levels) + own)[0]
    return codes


def _add_up_exactly(weights: Floats | None) -> bool:
    """Whether their sums are the same in any order."""
    return weights is None or bool((weights == np.rint(weights)).all() and weights.sum() < 2**53)


class Candidate(NamedTuple):
    design: Design
    counts: dict[str, int]
    """By the source of a cluster call, a k to use instead of its own."""


class RelearnedRows(NamedTuple):
    """All the rows compared, as one fold's training rows would have them."""

    layouts: list[Layout | None]
    rows: FactorRows

    def part(self, part: Part) -> InMemory[FactorRows]:
        rows = self.rows.take(part.rows)
        if part.shares is not None:
            rows = rows._replace(observations=rows.observations.thinned(part.shares))
        # A held-out row has no cluster if the training rows lack one of its levels.
        if any(value.ndim == 1 and (value < 0).any() for value in rows.values.values()):
            rows = FactorRows.complete(rows.observations, rows.values)
        return InMemory.of(rows)


@dataclass
class _FoldState:
    """What one fold's candidates share."""

    train: Part
    relearned: dict[str, Any]
    """By expression, its value on the whole frame."""
    methods: dict[str, Method]
    inputs: dict[str, FoldInputs] = field(default_factory=dict)
    learners: dict[str, Learner] = field(default_factory=dict)
    labels: dict[str, tuple[Ints, int]] = field(default_factory=dict)
    """By a call's source and k, each row's cluster and their number."""


class Relearner:
    """`positions` are those in `frame` of `rows`, which has the values of all the `designs`."""

    def __init__(
        self,
        designs: Iterable[Design],
        frame: pd.DataFrame,
        positions: Ints,
        rows: FactorRows,
    ) -> None:
        self._frame = frame
        self._positions = positions
        self._inputs: dict[str, FoldInputs] = {}
        self._stateful: dict[str, Design] = {}
        self._with_statistics: set[str] = set()
        self.notes: list[str] = []
        memberships = set()
        for design in designs:
            self._prepare(design)
            memberships |= {term.factor for term in design.clusters}
        others = {code: value for code, value in rows.values.items() if code not in memberships}
        self._rows = rows._replace(values=others)

    def _prepare(self, design: Design) -> None:
        """Read each term's inputs, and find the expressions that have something to learn."""
        expressions = [code for code, factor in design.factors.items() if factor.levels is None]
        for term in design.clusters:
            require_whole_factor(term)
            expressions.append(term.row_call.argument_list)
            if str(term.call) not in self._inputs:
                inputs = design.inputs_of(term, self._frame).take(self._positions)
                self._inputs[str(term.call)] = FoldInputs(inputs)
            if term.method.is_fixed:
                given = "breaks" if term.method.selected_by == "breaks" else "centres"
                self._note(
                    f"The {given} of {term.call} are given, so they were not relearned in the "
                    "folds."
                )
        for code in expressions:
            is_call = "(" in code and code not in self._stateful
            if not is_call:
                continue
            has_statistics = frozen(code, design.compiler(self._frame), self._frame) != code
            if has_statistics:
                self._with_statistics.add(code)
            if has_statistics or design.engine.learn(code, self._frame, design.names)[1]:
                self._stateful[code] = design

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def distinct_count(self, term: ClusterTerm, train: Part, most: int) -> int:
        """How many distinct rows the term has to cluster in a fold, up to `most`."""
        return self._inputs[str(term.call)].distinct_count(_in_folds(term), train, most)

    def most_clusters(self, term: ClusterTerm, k: int, plan: Plan) -> int:
        """The most clusters, up to `k`, that the term can fill on all the rows and in each fold."""
        inputs = self._inputs[str(term.call)]
        columns, row_values = inputs.inputs
        k = largest_labeller(term.method.learner(columns, **row_values), k).k
        for fold in plan.folds:
            k = largest_labeller(inputs.learner(_in_folds(term), fold.train), k).k
        return k

    def relearn(
        self, candidates: Sequence[Candidate], train: Part, exact_up_to: int | None = None
    ) -> RelearnedRows:
        """Above `exact_up_to` distinct rows, a term whose k varies may take a quicker search."""
        methods = _methods(candidates, exact_up_to)
        state = _FoldState(train, self._relearned_expressions(train.rows), methods)
        values = dict(self._rows.values)
        for code in state.relearned.keys() & values.keys():
            encoded = self._stateful[code].factors[code].encode(state.relearned[code])
            values[code] = encoded.take(self._positions, axis=-1)
        layouts = [self._layout(candidate, state) for candidate in candidates]
        values.update({key: labels for key, (labels, _) in state.labels.items()})
        return RelearnedRows(layouts, self._rows._replace(values=values))

    def _relearned_expressions(self, train: Ints) -> dict[str, Any]:
        relearned = {}
        for code, design in self._stateful.items():
            try:
                with own_errors():
                    relearned[code] = self._learned(code, design, train)(self._frame)
            except ClusterFormulaError:
                # A spline refuses rows beyond its outer knots. Leaving those out would flatter it.
                self._note(
                    f"{code} cannot reach beyond its training range, so in some folds it was "
                    "learned from the predictors of all rows."
                )
        return relearned

    def _learned(self, code: str, design: Design, train: Ints) -> Evaluator:
        training = rows_with_outside(code, self._frame, design.names, self._positions[train])
        compiler = design.compiler(training)
        if code in self._with_statistics:
            code = frozen(code, compiler, training)
        return compiler(code)

    def _layout(self, candidate: Candidate, state: _FoldState) -> Layout | None:
        blocks = candidate.design.blocks
        for term in candidate.design.clusters:
            k = candidate.counts.get(str(term.call))
            key = f"{term.call} with k={k}"
            try:
                if key not in state.labels:
                    state.labels[key] = self._labels(term, k, state)
            except MinSizeError:
                self._note(
                    f"In some folds no clusters were found that meet the min_size of {term.call}, "
                    "scaled to their training rows. Those folds were not scored."
                )
                return None
            except TooFewRowsError:
                return None
            count = state.labels[key][1]
            blocks = [_recoded(block, candidate.design, term, key, count) for block in blocks]
        return blocks

    def _labels(self, term: ClusterTerm, k: int | None, state: _FoldState) -> tuple[Ints, int]:
        source = str(term.call)
        if source not in state.learners:
            state.inputs[source] = self._inputs_in(state, term)
            method = state.methods[source]
            state.learners[source] = state.inputs[source].learner(method, state.train)
        rule = state.learners[source].labeller(k)
        return state.inputs[source].labels(rule), rule.k

    def _inputs_in(self, state: _FoldState, term: ClusterTerm) -> FoldInputs:
        shared = self._inputs[str(term.call)]
        arguments = state.relearned.get(term.row_call.argument_list)
        if arguments is None:
            return shared
        columns = term.read(arguments).take(self._positions)
        return FoldInputs(shared.inputs._replace(columns=columns))


def _in_folds(term: ClusterTerm) -> Method:
    return term.method.for_samples_of(term.partition)


def _methods(candidates: Sequence[Candidate], exact_up_to: int | None) -> dict[str, Method]:
    """By the source of each cluster call."""
    terms = {str(term.call): term for own in candidates for term in own.design.clusters}
    methods = {}
    for source, term in terms.items():
        method = _in_folds(term)
        counts = [own.counts[source] for own in candidates if source in own.counts]
        if counts and exact_up_to is not None:
            method = quickened(method, counts, exact_up_to)
        methods[source] = method
    return methods


def _recoded(block: Block, design: Design, term: ClusterTerm, key: str, count: int) -> Block:
    """The block with the term's factor replaced by the labels under `key`, of `count` clusters."""
    if term.factor not in block.parts:
        return block
    coding = design.coding(term, block)
    if count != term.partition.k:
        # Predictions depend on the span alone, so any coding with the same rank will do.
        has_reference = coding.shape[0] > coding.shape[1]
        coding = np.eye(count)[:, 1:] if has_reference else np.eye(count)
    parts: dict[str, Floats | None] = {}
    for code, part in block.parts.items():
        if code == term.factor:
            parts[key] = coding
        else:
            parts[code] = part
    return block._replace(parts=parts)
