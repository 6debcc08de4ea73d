"""The variable that by= or `cluster_effects` names, and the model's factors at other values of it.

Rows keep their clusters while it changes. In memory it may be any column of the data, since every
expression in it can be evaluated again. On Dask it must be a factor of the formula, so that each
chunk holds all that it needs. `variable_of` picks between the two.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import Values, take_rows
from clusterformula.formula.new_rows import Evaluator, reapplied
from clusterformula.formula.syntax import label, mentions
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.averages import ClusteredRows
from clusterformula.models.base import Model
from clusterformula.models.fitted import Fitted, OwnResults
from clusterformula.models.terms import require_whole_factor, unspaced, variables
from clusterformula.solvers.algebra import RFactor, r_factor
from clusterformula.solvers.rows import FactorRows

MOST_LEVELS = 100
# Of a row's own scale. A central difference is then wrong by about 1e-9 of itself.
STEP = 1e-4

# An expression is differenced one-sidedly at the ends of the data, so its step is finer.
_EXPRESSION_STEP = 1e-6

# Of the spread. Rounding then costs a row at 0 about 1e-9 of the mean response per spread.
_LEAST_SCALE = 1e-3


class ModelVariable(ABC):
    """A column of the data, or a factor of the formula by its text. Rows keep their clusters."""

    def __init__(self, fitted: Fitted, name: str) -> None:
        if not isinstance(name, str):
            raise ClusterFormulaError(
                f"A variable is given by its name, as text, not as {type(name).__name__}."
            )
        self.name = name
        self._is_column = name in fitted.data_columns
        design = fitted.design
        memberships = {term.factor for term in design.clusters if term.is_whole_factor}
        self._covariates = [code for code in design.factors if code not in memberships]
        self._partitions = [(term.factor, term.partition) for term in design.clusters]
        self.factors = [code for code in self._covariates if self._changes(code)]
        self.blocks = [block for block in design.blocks if block.parts.keys() & self.factors]
        """Those of the design that change with it."""

    def _changes(self, code: str) -> bool:
        return self._is_itself(code) or (self._is_column and self.name in mentions(code))

    def _is_itself(self, code: str) -> bool:
        return label(code) == self.name or unspaced(code) == unspaced(self.name)

    def interacts_with(self, term: ClusterTerm) -> bool:
        """The same clusters may be spelt in two ways, as with and without C."""
        factors = {factor for factor, own in self._partitions if own == term.partition}
        return any(block.parts.keys() & factors for block in self.blocks)

    @property
    @abstractmethod
    def is_quantity(self) -> bool:
        """Whether it has a slope. A number that is always 0 or 1 has two levels instead."""

    @property
    @abstractmethod
    def labels(self) -> pd.Index:
        """The levels that the counted rows have."""

    @abstractmethod
    def codes_in(self, chunk: ClusteredRows) -> Ints:
        """Each row's position among the `labels`."""

    @abstractmethod
    def at_each_level_in(self, chunk: ClusteredRows) -> tuple[Values, ...]:
        """The factors that change with it, with all the rows at each of its levels."""

    @abstractmethod
    def on_either_side_in(self, chunk: ClusteredRows) -> tuple[tuple[Values, Values], Floats]:
        """The factors just below and just above each row's value, and the distance between."""

    def _too_many_levels(self, count: str) -> ClusterFormulaError:
        return ClusterFormulaError(
            f"{self.name} has {count} different values, and at most {MOST_LEVELS} can be levels. "
            "Group them first, as with pd.cut."
        )


class LevelCodes(NamedTuple):
    codes: Ints
    """Of each counted row."""
    labels: pd.Index


class Variable(ModelVariable):
    """In memory, where any expression in it can be evaluated again."""

    def __init__(self, fitted: Model, name: str) -> None:
        super().__init__(fitted, name)
        self._fitted = fitted
        self._frame = fitted.rows.frame
        self._rows = fitted.rows.kept[fitted.counted]
        if not self._is_column and not self.factors:
            raise ClusterFormulaError(
                f"{name!r} is neither a column of the data nor a factor of the formula."
            )

    @cached_property
    def _values(self) -> Values:
        return take_rows(self._fitted.rows.values(self.blocks), self._fitted.counted)

    @cached_property
    def _column(self) -> "pd.Series[Any]":
        """On the counted rows. A categorical factor gives the order of the levels."""
        values = self._values
        itself = [code for code in self.factors if self._is_itself(code)]
        for code in itself:
            levels = self._fitted.design.factors[code].levels
            if levels is not None:
                return pd.Series(pd.Categorical.from_codes(values[code], pd.Index(levels)))
        if self._is_column:
            # Its values are not checked by the design, but the order of its rows can be.
            self._fitted.rows.term_inputs(self._fitted.term(0))
            return self._frame[self.name].iloc[self._rows]
        if len(values[itself[0]]) > 1:
            raise ClusterFormulaError(
                f"{self.name} has several columns. Name the column of the data that it is made of."
            )
        return pd.Series(values[itself[0]][0])

    @property
    def is_quantity(self) -> bool:
        return self._column.dtype.kind in "fiu" and not self._column.isin((0, 1)).all()

    @cached_property
    def levels(self) -> LevelCodes:
        """Those that the counted rows have, with any missing value last."""
        codes, labels = pd.factorize(self._column, sort=True, use_na_sentinel=False)
        if len(labels) > MOST_LEVELS:
            raise self._too_many_levels(f"{len(labels):,}")
        return LevelCodes(codes, pd.Index(list(labels), name=self.name))

    @property
    def labels(self) -> pd.Index:
        return self.levels.labels

    def codes_in(self, chunk: ClusteredRows) -> Ints:
        return self.levels.codes

    def at_each_level_in(self, chunk: ClusteredRows) -> tuple[Values, ...]:
        return self.at_each_level()

    def at_each_level(self) -> tuple[Values, ...]:
        evaluators = self._evaluators
        variants = []
        for example in np.unique(self.levels.codes, return_index=True)[1]:
            variant = {}
            for code in self.factors:
                if code in evaluators:
                    everywhere = np.full(len(self._frame), self._rows[example])
                    variant[code] = self._evaluated(code, self._frame[self.name].iloc[everywhere])
                else:
                    own = self._values[code]
                    variant[code] = np.broadcast_to(own[..., [example]], own.shape)
            variants.append(variant)
        return tuple(variants)

    def on_either_side_in(self, chunk: ClusteredRows) -> tuple[tuple[Values, Values], Floats]:
        evaluators = self._evaluators
        steps = STEP * self._scales
        below = {}
        above = {}
        for code in self.factors:
            change = steps * self._derivative(code) if code in evaluators else steps
            below[code] = self._values[code] - change
            above[code] = self._values[code] + change
        return (below, above), 2 * steps

    @cached_property
    def _scales(self) -> Floats:
        """How far each row can move. The small values of a skewed column need small steps."""
        values = self._column.to_numpy(dtype=float)
        sizes = np.abs(values)
        spread = values.std() or sizes.max()
        floor = np.quantile(sizes[sizes > 0], 0.1) if values.min() <= 0 else 0.0
        scales: Floats = np.minimum(sizes + floor, spread)
        return scales

    def _derivative(self, code: str) -> Floats:
        if self._fitted.design.factors[code].levels is None:
            fine = self._difference_quotient(code, _EXPRESSION_STEP)
            coarse = self._difference_quotient(code, 10 * _EXPRESSION_STEP)
            size = np.abs(fine).sum()
            if np.abs(fine - coarse).sum() < 0.01 * size < np.inf:
                return fine
        raise ClusterFormulaError(
            f"{self.name} has no slope in this model, because {code} jumps or is infinitely steep. "
            f"Ask for the effect of {code!r} itself, or use a smooth term."
        )

    def _difference_quotient(self, code: str, step: float) -> Floats:
        """It stays within the data's range, outside which a spline or a root is not defined."""
        values = self._column.to_numpy(dtype=float)
        ends = np.clip(values + np.outer([-step, step], self._scales), values.min(), values.max())
        column = self._frame[self.name].to_numpy(dtype=float, na_value=np.nan, copy=True)
        results = []
        for end in ends:
            column[self._rows] = end
            results.append(self._evaluated(code, pd.Series(column)))
        with np.errstate(invalid="ignore"):
            quotient: Floats = (results[1] - results[0]) / (ends[1] - ends[0])
        return quotient

    def _evaluated(self, code: str, column: "pd.Series[Any]") -> Any:
        frame = self._frame.copy(deep=False)
        frame[self.name] = column.array
        with own_errors(), np.errstate(all="ignore"):
            encoded = self._fitted.design.factors[code].encode(self._evaluators[code](frame))
        values = encoded.take(self._rows, axis=-1)
        if not np.isfinite(values).all() or (values.ndim == 1 and (values < 0).any()):
            raise ClusterFormulaError(
                f"{code} has no value on some rows once {self.name} is changed in them. Write "
                f"{self.name} as a factor of its own, and interactions with ':'."
            )
        return values

    @cached_property
    def _evaluators(self) -> dict[str, Evaluator]:
        """For the factors that are expressions in it, with statistics such as x.mean() fixed."""
        design = self._fitted.design
        self._require_changeable()
        codes = [code for code in self.factors if not self._is_itself(code)]
        compiler = design.compiler(self._frame)
        with own_errors():
            applied = reapplied(codes, compiler, self._frame, design.names)
        for expression in applied.training_only:
            raise ClusterFormulaError(
                f"{expression.code} depends on other rows or on values outside the data, so "
                f"{self.name} cannot be changed in it. Name that factor itself, or make it a "
                "column of the data."
            )
        return {
            code: design.factors[code].evaluate if frozen == code else compiler(frozen)
            for code, frozen in zip(codes, applied.codes, strict=True)
        }

    def _require_changeable(self) -> None:
        design = self._fitted.design
        for term in design.clusters:
            if term.factor in self.factors:
                require_whole_factor(term)
        if self._column.isna().any():
            raise ClusterFormulaError(
                f"{self.name} is missing on some fitted rows. Fill it in the data, and fit again."
            )
        if self._is_column:
            return
        columns = self._fitted.data_columns
        own = variables(design, self.factors[0], columns)
        for code in self._covariates:
            shared = own & variables(design, code, columns)
            if shared and code not in self.factors:
                raise ClusterFormulaError(
                    f"{self.name} cannot change while {code} stays fixed, since both are made of "
                    f"{min(shared)}. Name that column of the data instead."
                )


@dataclass(frozen=True)
class _Found:
    distinct: Floats
    """The lowest, up to one more than can be levels."""
    with_constant: RFactor

    @classmethod
    def of(cls, code: str, rows: FactorRows) -> "_Found":
        columns = np.atleast_2d(rows.values[code])
        if len(columns) > 1:
            raise ClusterFormulaError(f"{code} has several columns, so it is not one variable.")
        values = columns[0].astype(float)
        factor = RFactor.of(np.array([np.ones(len(values)), values]))
        return cls(np.unique(values)[: MOST_LEVELS + 1], factor)

    def __add__(self, other: "_Found") -> "_Found":
        distinct = np.union1d(self.distinct, other.distinct)[: MOST_LEVELS + 1]
        return _Found(distinct, self.with_constant + other.with_constant)

    @property
    def scale(self) -> float:
        """The standard deviation, or the size of a constant."""
        if len(self.distinct) == 1:
            return abs(self.distinct[0]) or 1.0
        r = r_factor(self.with_constant.r.T)
        return float(abs(r[1, 1] / r[0, 0]))


class PlainFactor(ModelVariable):
    """It takes one pass to find its levels or its spread. It is sent to other processes."""

    def __init__(self, fitted: OwnResults, name: str) -> None:
        super().__init__(fitted, name)
        self._require_plain(fitted)
        self._code = self.factors[0]
        self._found = fitted.factor_rows(f"A table by {name}").total(partial(_Found.of, self._code))
        self._levels = fitted.design.factors[self._code].levels

    def _require_plain(self, fitted: OwnResults) -> None:
        if not any(map(self._is_itself, self.factors)):
            raise ClusterFormulaError(
                f"On Dask, {self.name!r} must be a factor of the formula as it stands, such as g, "
                "C(g) or np.log(z). Add it to the formula, or fit a sample in memory."
            )
        itself = next(filter(self._is_itself, self.factors))
        own = variables(fitted.design, itself, fitted.data_columns)
        for code in self._covariates:
            if code != itself and own & variables(fitted.design, code, fitted.data_columns):
                raise ClusterFormulaError(
                    f"On Dask, {self.name} cannot change within {code} too. Fit a sample in memory."
                )

    @property
    def is_quantity(self) -> bool:
        return self._levels is None and not np.isin(self._found.distinct, (0, 1)).all()

    @property
    def labels(self) -> pd.Index:
        distinct = self._found.distinct
        if len(distinct) > MOST_LEVELS:
            raise self._too_many_levels(f"over {MOST_LEVELS}")
        labels: list[Any] = distinct.tolist()
        if self._levels is not None:
            labels = [self._levels[int(position)] for position in distinct]
        elif not (distinct % 1).any():
            labels = list(map(int, labels))
        index: pd.Index = pd.Index(labels, name=self.name)
        return index

    def codes_in(self, chunk: ClusteredRows) -> Ints:
        codes: Ints = np.searchsorted(self._found.distinct, chunk.values[self._code].ravel())
        return codes

    def at_each_level_in(self, chunk: ClusteredRows) -> tuple[Values, ...]:
        own = chunk.values[self._code]
        levels = self._found.distinct.astype(own.dtype)
        return tuple({self._code: np.broadcast_to(level, own.shape)} for level in levels)

    def on_either_side_in(self, chunk: ClusteredRows) -> tuple[tuple[Values, Values], Floats]:
        own = chunk.values[self._code]
        spread = self._found.scale
        # The small values of a skewed column need small steps.
        steps = STEP * np.clip(np.abs(own), _LEAST_SCALE * spread, spread)
        below = own - steps
        above = own + steps
        return ({self._code: below}, {self._code: above}), (above - below)[0]


def variable_of(fitted: Fitted, name: str) -> ModelVariable:
    if isinstance(fitted, OwnResults):
        return PlainFactor(fitted, name)
    assert isinstance(fitted, Model)
    return Variable(fitted, name)
