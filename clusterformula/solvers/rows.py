"""One chunk of rows as a model sees it: the response's side, and the predictors'.

`Observations` has all but the predictors, and is read from statsmodels' response columns and
per-row keywords. `FactorRows` adds the factors' values, from which several designs can be laid out.
`DesignRows` is one such design. Its dense columns are built only if they are asked for, so predict
with `linear`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats, Ints, is_uniform
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import Block, Design, Values, assemble, complete_rows, take_rows
from clusterformula.solvers.cells import CellLayout, Orthogonalised

Layout = Sequence[Block]
"""How the values of factors become the columns of one design matrix."""

# Numbers in a design whose dense QR takes about as long as finding its cells.
_SMALL_DESIGN = 20_000

EXPOSURE = "exposure"
"""Among the `extras` of a model that has an offset as well."""
Arguments = Mapping[str, Floats]
"""A model's per-row arguments, by keyword and as its constructor takes them."""


@dataclass(frozen=True)
class Observations:
    """Everything about each row but its predictors."""

    response: Floats
    weights: Floats
    """What each row counts for in the fit, its `counts` included."""
    counts: Floats
    """How many independent observations each row stands for."""
    offset: Floats
    """Added to the linear predictor; includes the log of the exposure."""
    groups: Ints | None = None
    """Rows with the same code are not independent of each other."""
    extras: dict[str, Floats] = field(default_factory=dict)
    """Further parts of the response that only one model class knows, such as a censoring status."""

    @classmethod
    def plain(cls, response: Floats) -> "Observations":
        """Rows that all count once, without an offset."""
        ones = np.broadcast_to(1.0, len(response))
        return cls(response, weights=ones, counts=ones, offset=np.broadcast_to(0.0, len(response)))

    def __len__(self) -> int:
        return len(self.response)

    @cached_property
    def is_weighted(self) -> bool:
        return len(self) > 0 and not (is_uniform(self.weights) and self.weights[0] == 1)

    @property
    def required_groups(self) -> Ints:
        assert self.groups is not None
        return self.groups

    def take(self, rows: Ints | slice) -> "Observations":
        response = self.response[rows]

        def taken(values: Floats) -> Floats:
            """A constant stays one number, which also shows that it is constant."""
            if values.strides == (0,) and len(values):
                return np.broadcast_to(values[0], len(response))
            return values[rows]

        return Observations(
            response=response,
            weights=taken(self.weights),
            counts=taken(self.counts),
            offset=taken(self.offset),
            groups=None if self.groups is None else self.groups[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
        )

    def thinned(self, shares: Floats) -> "Observations":
        """With only a share of the observations that each row stands for."""
        return replace(self, weights=self.weights * shares, counts=self.counts * shares)


class DesignRows:
    """Rows with one design matrix."""

    def __init__(self, observations: Observations, columns: Floats) -> None:
        self.observations = observations
        self._columns = columns

    @property
    def columns(self) -> Floats:
        """Shape (columns, rows)."""
        return self._columns

    def with_columns(self, columns: Floats) -> "DesignRows":
        return DesignRows(self.observations, columns)

    def take(self, rows: Ints | slice) -> "DesignRows":
        return DesignRows(self.observations.take(rows), self.columns[:, rows])

    def linear(self, coefficients: Floats) -> Floats:
        """The linear predictor, without the offset."""
        return coefficients @ self.columns

    def by_cells(self) -> CellLayout | None:
        """None where the dense columns are as cheap."""
        return None

    def orthogonalised(self, weights: Floats) -> Orthogonalised:
        return (self.by_cells() or CellLayout.of_dense(self.columns)).orthogonalised(weights)


class _LaidOutRows(DesignRows):
    """Its dense columns are built only if they are asked for."""

    def __init__(self, observations: Observations, layout: Layout, values: Values) -> None:
        self.observations = observations
        self._layout = layout
        self._values = values
        self._ends = np.cumsum([0, *(prod(block.widths(values)) for block in layout)])

    @cached_property
    def columns(self) -> Floats:
        return assemble(self._layout, self._values, len(self.observations))

    def take(self, rows: Ints | slice) -> DesignRows:
        if isinstance(rows, slice) or "columns" in vars(self):
            return super().take(rows)
        return _LaidOutRows(
            self.observations.take(rows), self._layout, take_rows(self._values, rows)
        )

    @property
    def _is_small(self) -> bool:
        return bool(len(self.observations) * self._ends[-1] < _SMALL_DESIGN)

    def linear(self, coefficients: Floats) -> Floats:
        total = np.zeros(len(self.observations))
        for block, (start, stop) in zip(self._layout, pairwise(self._ends), strict=True):
            total += block.times(coefficients[start:stop], self._values, len(total))
        return total

    def by_cells(self) -> CellLayout | None:
        if self._is_small:
            return None
        rows = len(self.observations)
        layout = CellLayout.of(self._layout, self._values, rows)
        return layout if layout.reduced_rows < rows else None


class FactorRows(NamedTuple):
    """Complete rows with the values of their factors, from which several designs can be built."""

    observations: Observations
    values: Values
    dropped: float = 0
    """How many further observations were incomplete."""

    @classmethod
    def complete(cls, observations: Observations, values: Values) -> "FactorRows":
        """Leave out the rows with a missing value or an unknown level."""
        is_complete = complete_rows(values, len(observations))
        for part in (
            observations.response,
            observations.weights,
            observations.offset,
            *observations.extras.values(),
        ):
            is_complete &= ~np.isnan(part)
        rows = cls(observations, values)
        if not is_complete.all():
            dropped = np.nan_to_num(observations.counts[~is_complete], nan=1.0).sum()
            rows = rows.take(np.flatnonzero(is_complete))._replace(dropped=float(dropped))
        for code, value in rows.values.items():
            if value.ndim == 2 and not np.isfinite(value).all():
                raise ClusterFormulaError(
                    f"{code} has infinite values. Replace them with NaN to drop those rows."
                )
        return rows

    def take(self, rows: Ints) -> "FactorRows":
        return FactorRows(self.observations.take(rows), take_rows(self.values, rows))

    def laid_out(self, layout: Layout) -> DesignRows:
        return _LaidOutRows(self.observations, layout, self.values)


def width_of(layout: Layout, values: Values) -> int:
    return sum(prod(block.widths(values)) for block in layout)


def laid_out(rows: Chunks[FactorRows], layout: Layout) -> Chunks[DesignRows]:
    return rows.map(lambda chunk: chunk.laid_out(layout))


def factor_values(designs: Iterable[Design], frame: pd.DataFrame) -> Values:
    """Every factor of `designs` on `frame`, evaluated once however many of them have it."""
    values: Values = {}
    with own_errors():
        for design in designs:
            new = [code for code in design.factors if code not in values]
            values.update(design.evaluate(frame, new, allow_unseen=True))
    if any(value.shape[-1] != len(frame) for value in values.values()):
        raise ClusterFormulaError(
            "The formula takes a variable from outside the data, so it cannot be applied to other "
            "rows. Make it a column of the data."
        )
    return values


def observed(endog: Floats, arguments: Arguments) -> Observations:
    """Rows with one response, and statsmodels' keywords for weights, offset and exposure."""
    observations = Observations.plain(endog[0])
    weights = observations.weights
    for keyword in filter(is_weight, arguments):
        weights = weights * arguments[keyword]
    offset = arguments.get("offset", observations.offset)
    if "exposure" in arguments:
        with np.errstate(divide="ignore", invalid="ignore"):
            offset = offset + np.log(arguments["exposure"])
    counts = arguments.get("freq_weights", observations.counts)
    if (counts % 1 > 0).any():
        # Fractions cannot be numbers of repeats, so these are sampling weights.
        counts = observations.counts
    extras = {EXPOSURE: arguments["exposure"]} if {"offset", "exposure"} <= arguments.keys() else {}
    return replace(observations, weights=weights, counts=counts, offset=offset, extras=extras)


def exposure_of(observations: Observations, link: Any) -> Floats:
    """What each row's mean is per. Under a log link, an offset without an exposure is one."""
    if not isinstance(link, links.Log):
        return np.broadcast_to(1.0, len(observations))
    if EXPOSURE in observations.extras:
        return observations.extras[EXPOSURE]
    return np.exp(observations.offset)


def has_exposure(keywords: Iterable[str], link: Any) -> bool:
    """Whether a model with these per-row arguments estimates rates."""
    return isinstance(link, links.Log) and not {"offset", "exposure"}.isdisjoint(keywords)


def is_weight(keyword: str) -> bool:
    return keyword.endswith("weights")


def first_level(names: list[str]) -> str | None:
    """The first of a response's columns, if they are the levels of one factor."""
    factors = {name.partition("[")[0] for name in names}
    is_categorical = len(names) > 1 and len(factors) == 1 and names[0].endswith("]")
    return names[0] if is_categorical else None


def with_trials(observations: Observations, endog: Floats) -> Observations:
    """Of several columns, the first counts successes, and the others failures."""
    if len(endog) == 1:
        return observations
    trials = endog.sum(axis=0)
    shares = endog[0] / np.where(trials == 0, 1.0, trials)
    return replace(
        observations,
        response=shares,
        weights=observations.weights * trials,
        extras={**observations.extras, TRIALS: trials},
    )


TRIALS = "trials"
"""Among the `extras` of a binomial response in two columns."""
FREQUENCIES = "frequencies"
"""Among the `extras` where ``freq_weights`` are not the `counts`."""


def with_positions(observations: Observations) -> Observations:
    """So that a fold's rows find their groups, times and random effects. Test rows need none."""
    numbers = np.arange(len(observations), dtype=float)
    return replace(observations, extras={**observations.extras, "position": numbers})


def positions(observations: Observations) -> Ints:
    """Of some `with_positions` rows, among those of the model."""
    return observations.extras["position"].astype(np.intp)
