"""A learned side of a formula, in terms that do not depend on the engine.

An `Engine` reads its own spec into a `Design`. That evaluates each factor on a frame, giving
`Values`, and has a `Block` of columns for each term. Values stay compact, so a factor can be
replaced, as in folds and adjusted means, and the columns rebuilt without the engine.

A design never learns again: on any frame it applies what the training rows taught it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.columns import Columns
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.marked import without_notes
from clusterformula.formula.new_rows import Compiler, Evaluator
from clusterformula.formula.syntax import Call
from clusterformula.formula.term import ClusterTerm

Spec: TypeAlias = Any
"""An engine's own learned design: patsy's DesignInfo, or formulaic's ModelSpec."""
NameFilter = Callable[[Mapping[str, Any], list[str]], dict[str, Any]]
"""From a formula's captured names, and the code that prediction runs, to the names to save."""
Terms = list[tuple[str, ...]]
"""Each term as the source of its factors; the intercept has none."""
Values = dict[str, Any]
"""By factor: level positions, -1 where missing or unknown; or floats, shape (columns, rows)."""


class Built(NamedTuple):
    """An engine's output for a formula."""

    response: pd.DataFrame
    predictors: pd.DataFrame
    spec: Spec


class Outline(NamedTuple):
    """What an engine learns from a formula's rows, without their matrix."""

    spec: Spec
    kept: Ints
    """The positions of the complete rows."""


class Engine(Protocol):
    """What each adapter module provides."""

    NAME: str

    def parse(self, formula: str, frame: pd.DataFrame) -> tuple[list[str], Terms]: ...
    def build(self, formula: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> Built: ...
    def outline(self, formula: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> Outline:
        """The spec that `build` gives, in time that does not grow with the number of columns."""

    def read(self, spec: Spec) -> "Design": ...
    def with_names(self, spec: Spec, names: Mapping[str, Any], frame: pd.DataFrame) -> Spec:
        """`spec`, able to find those of `names` that it uses and did not capture."""

    def without_intercept(self, spec: Spec) -> Spec:
        """The other terms keep their coding."""

    def in_fitted_order(self, spec: Spec, columns: Sequence[str]) -> Spec:
        """`spec`, with its terms in the order of the model's `columns`."""

    def has_clusters(self, spec: Spec) -> bool: ...
    def saved_form(self, part: object, keep: NameFilter) -> tuple[type, dict[str, Any]] | None:
        """The class and state to store for a part of a spec, or None to pickle it as it is."""

    def learn(
        self, code: str, frame: pd.DataFrame, names: Mapping[str, Any]
    ) -> tuple[Evaluator, bool]: ...


class TermInputs(NamedTuple):
    columns: Columns
    row_values: dict[str, Floats]
    """The row arguments that only learning needs, such as weights."""

    def take(self, rows: Ints) -> "TermInputs":
        row_values = {name: values[rows] for name, values in self.row_values.items()}
        return TermInputs(self.columns.take(rows), row_values)


class Factor(NamedTuple):
    evaluate: Evaluator
    levels: tuple[Any, ...] | None

    def encode(self, raw: Any) -> Floats | Ints:
        """What the factor's expression gave, as an entry of `Values`."""
        if self.levels is None:
            return _numeric_columns(raw)
        codes, distinct = _coded(pd.Series(raw, copy=False))
        position_of = {level: index for index, level in enumerate(self.levels)}
        # Dask turns a column of objects into text, so True in one frame may be "True" in another.
        by_text = {str(level): index for index, level in enumerate(self.levels)}
        positions = [position_of.get(value, by_text.get(str(value), -1)) for value in distinct]
        # A missing value has the code -1, which selects the last entry.
        return np.array([*positions, -1]).take(codes)


def _coded(column: "pd.Series[Any]") -> tuple[Ints, "pd.Index[Any]"]:
    if isinstance(column.array, pd.Categorical):
        return column.array.codes, column.array.categories
    return pd.factorize(column)


def _numeric_columns(raw: Any) -> Floats:
    if isinstance(raw, dict):
        return np.array(without_notes(raw), dtype=float)
    if isinstance(raw, pd.Series) and raw.dtype.kind in "fiu":
        # The usual case, for which making a frame would take most of the time.
        return raw.to_numpy(dtype=float, na_value=np.nan)[None]
    table = pd.DataFrame(raw, copy=False)
    if (table.dtypes == "object").any():
        # pandas would convert to floats first, which fails on pd.NA.
        table = table.where(table.notna(), np.nan)
    return np.atleast_2d(table.to_numpy(dtype=float, na_value=np.nan).T)


class Block(NamedTuple):
    """Adjacent columns of the design matrix: every product of one column from each part."""

    term: tuple[str, ...]
    parts: dict[str, Floats | None]
    """By factor, the first varying fastest: its coding, (levels, columns), or None if numeric."""
    columns: slice
    multiplier: float = 1.0

    def build(self, values: Values, rows: int) -> Floats:
        """Shape (columns, rows)."""
        product: Floats = np.full((1, rows), self.multiplier)
        for code, coding in self.parts.items():
            part = values[code]
            if coding is not None:
                part = coding.T.take(part, axis=1)
            product = (part[:, None] * product).reshape(len(part) * len(product), rows)
        return product

    def widths(self, values: Values) -> list[int]:
        """Of each part."""
        return [
            len(values[code]) if coding is None else coding.shape[1]
            for code, coding in self.parts.items()
        ]

    def times(self, coefficients: Floats, values: Values, rows: int) -> Floats:
        """`coefficients @ build(...)`, without the columns of the widest categorical part."""
        codings = {code: coding for code, coding in self.parts.items() if coding is not None}
        if not codings:
            is_plain = len(self.parts) == 1 and self.multiplier == 1
            columns = values[next(iter(self.parts))] if is_plain else self.build(values, rows)
            return np.asarray(np.dot(coefficients, columns))
        widest = max(codings, key=lambda code: len(codings[code]))
        others = {code: coding for code, coding in self.parts.items() if code != widest}
        # With an axis for each part, the last part first.
        tensor = coefficients.reshape(self.widths(values)[::-1])
        axis = list(self.parts)[::-1].index(widest)
        by_level = np.tensordot(tensor, codings[widest], (axis, 1))
        by_row: Floats = by_level.reshape(-1, len(codings[widest]))[:, values[widest]]
        if others or self.multiplier != 1:
            by_row *= self._replace(parts=others).build(values, rows)
        return np.asarray(by_row[0] if len(by_row) == 1 else by_row.sum(axis=0))


@dataclass(frozen=True)
class Design:
    """The terms, what was learned for them, and how they become columns."""

    engine: Engine
    column_names: list[str]
    terms: Terms
    blocks: list[Block]
    factors: dict[str, Factor]
    clusters: dict[ClusterTerm, Evaluator]
    """Each cluster term, with what evaluates the list of its arguments."""
    names: Mapping[str, Any]
    """What the formula took from its caller."""

    def columns_of(self, term: ClusterTerm, frame: pd.DataFrame) -> Columns:
        return term.read(self.clusters[term](frame))

    def inputs_of(self, term: ClusterTerm, frame: pd.DataFrame) -> TermInputs:
        """What the term would learn from on `frame`."""
        columns = self.columns_of(term, frame)
        wanted = {
            name: own for name, own in term.method.row_arguments.items() if not own.at_predict
        }
        sources = {
            name: code
            for name, code in term.call.keywords.items()
            if name in wanted or name.startswith("*")
        }
        if not sources:
            return TermInputs(columns, {})
        evaluate, _ = self.engine.learn(str(Call("dict", (), sources)), frame, self.names)
        given = {name: value for name, value in evaluate(frame).items() if value is not None}
        row_values = {
            name: np.asarray(wanted[name].read(given[name], columns))
            for name in wanted.keys() & given
        }
        return TermInputs(columns, row_values)

    def compiler(self, data: Any) -> Compiler:
        """Compiles source in this design's names, with transforms learned from `data`."""
        return lambda code: self.engine.learn(code, data, self.names)[0]

    def positions(self, term: ClusterTerm, labels: Ints) -> Ints:
        """Cluster labels as an entry of `Values`; C(..., levels=) may have reordered them."""
        levels = self.factors[term.factor].levels or ()
        if levels == tuple(range(len(levels))):
            return labels
        return np.append(np.argsort(levels), -1)[labels]

    def coding(self, term: ClusterTerm, block: Block) -> Floats:
        """The block's coding of the term, one row per cluster."""
        positions = self.positions(term, np.arange(term.partition.k))
        return np.asarray(block.parts[term.factor])[positions]

    def evaluate(
        self, frame: pd.DataFrame, codes: Sequence[str] | None = None, allow_unseen: bool = False
    ) -> Values:
        """The factors on `frame`, by what they learned in training.

        With `allow_unseen`, a new level of a clustering column counts as missing.
        """
        memberships = {term.factor: term for term in self.clusters if term.is_whole_factor}
        values: Values = {}
        if codes is None:
            codes = list(self.factors)
        for code in codes:
            if code in memberships:
                term = memberships[code]
                columns = self.columns_of(term, frame)
                if allow_unseen:
                    columns = term.partition.space.without_unseen(columns)
                values[code] = self.positions(term, term.partition.label(columns))
            else:
                factor = self.factors[code]
                values[code] = factor.encode(factor.evaluate(frame))
        return values

    def matrix(self, frame: pd.DataFrame) -> Floats:
        """Shape (columns, rows), with NaN for rows that are incomplete or have an unknown level."""
        with own_errors():
            values = self.evaluate(frame)
        if any(value.shape[-1] != len(frame) for value in values.values()):
            raise ClusterFormulaError(
                "The formula takes a variable from outside the data, so it cannot be applied to "
                "other rows. Make it a column of the data, and fit again."
            )
        columns = assemble(self.blocks, values, len(frame))
        columns[:, ~complete_rows(values, len(frame))] = np.nan
        return columns


def in_formula_order(
    clusters: Mapping[ClusterTerm, Evaluator], terms: Terms
) -> dict[ClusterTerm, Evaluator]:
    order = [code for term in terms for code in term]
    return dict(sorted(clusters.items(), key=lambda item: order.index(item[0].factor)))


def assemble(blocks: Sequence[Block], values: Values, rows: int) -> Floats:
    """The blocks' columns, shape (columns, rows). Incomplete rows hold nonsense."""
    built = [block.build(values, rows) for block in blocks]
    return np.concatenate([np.empty((0, rows)), *built])


def complete_rows(values: Values, rows: int) -> Bools:
    complete = np.ones(rows, dtype=bool)
    for value in values.values():
        if value.ndim == 1:
            complete &= value >= 0
        else:
            complete &= ~np.isnan(value).any(axis=0)
    return complete


def covering_rows(factors: Iterable[Ints], kept: Ints) -> Ints:
    """A few of the `kept` rows, which show every code that those have in any of `factors`."""
    rows = [kept[:1]]
    for codes in factors:
        example = np.full(int(codes.max(initial=0)) + 1, -1)
        example[codes[kept]] = kept
        rows.append(example[example >= 0])
    return np.unique(np.concatenate(rows))


def take_rows(values: Values, rows: Ints) -> Values:
    return {code: value.take(rows, axis=-1) for code, value in values.items()}
