"""What a figure of a fit shows, apart from how it is drawn.

`scenes_of` gives a `Scene` for each level of by=: the means from `cluster_means`, the rows, and the
`Line` that the model would fit with a column itself in place of its clusters. All three are under
one adjustment, so that they can be compared by eye. The drawing modules read only scenes.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.units import placed_coordinates
from clusterformula.columns import Columns
from clusterformula.columns.names import unquoted
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import TermInputs, Values, take_rows
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.variables import Variable
from clusterformula.models.base import Model
from clusterformula.plots.canvas import literal
from clusterformula.reporting.captions import adjusted_for, other_terms, unmodelled_error
from clusterformula.reporting.estimates import cluster_means
from clusterformula.reporting.paper import level_title
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.rows import DesignRows, Observations, exposure_of

_MOST_LEVELS = 12

Figures = TypeVar("Figures")

MOST_POINTS = 5000
MOST_VECTOR_POINTS = 1000
_LABEL_WIDTH = 42


class Cells(NamedTuple):
    """In the order of the rows of `cluster_means`. Without by=, there is one level."""

    clusters: Ints
    levels: Ints
    row_cells: Ints
    """Of each counted row."""
    titles: list[str]
    """Of each level."""

    @classmethod
    def of(cls, fitted: Model, term: ClusterTerm, by: Variable | None) -> "Cells":
        labels = fitted.labels(term).astype(np.intp)
        if by is None:
            clusters = np.arange(term.partition.k)
            return cls(clusters, np.zeros_like(clusters), labels, [""])
        codes, values = by.levels
        if len(values) > _MOST_LEVELS:
            raise ClusterFormulaError(
                f"by={by.name!r} has {len(values)} levels, and a figure can show {_MOST_LEVELS}. "
                "Group them in a new column, as with pd.cut, and fit again."
            )
        crossed, row_cells = np.unique(labels * len(values) + codes, return_inverse=True)
        clusters, levels = np.divmod(crossed, len(values))
        return cls(clusters, levels, row_cells, [level_title(by.name, value) for value in values])

    def rows_at(self, level: int) -> Ints:
        return np.flatnonzero(self.levels[self.row_cells] == level)


class Adjustment(NamedTuple):
    is_adjusted: bool
    text: str | None
    """For an axis. None where there is nothing to adjust for."""


def as_asked(
    estimate: Callable[[bool], Figures], others: list[str], adjusted: bool | None
) -> tuple[Figures, Adjustment]:
    """Call `estimate` with whether to adjust for `others`: by default, wherever it can."""
    if adjusted not in (None, True, False):
        raise ClusterFormulaError(f"adjusted must be True, False or None, not {adjusted!r}.")
    if not others:
        return estimate(bool(adjusted)), Adjustment(False, None)
    if adjusted is None or adjusted:
        try:
            return estimate(True), Adjustment(True, adjusted_for(others))
        except ClusterFormulaError:
            if adjusted:
                raise
    return estimate(False), Adjustment(False, "unadjusted")


class Responses(NamedTuple):
    """Each row as a point, on the scale of the means."""

    heights: Floats
    weights: Floats
    """What a row counts for in an average of the heights."""
    are_residuals: bool


def _plain_responses(fitted: Model) -> Responses:
    observations = fitted.design_rows.observations
    exposures = exposure_of(observations, fitted.link)
    return Responses(observations.response / exposures, observations.weights * exposures, False)


def _partial_residuals(fitted: Model, means: Floats) -> Responses:
    """Each row's entry of `means`, moved by as much as the row differs from its own prediction.

    A positive mean is moved by their ratio, so that counts and amounts stay positive.
    """
    observations = fitted.design_rows.observations
    columns = fitted.design_rows.columns
    linear = fitted.coefficients @ columns + observations.offset
    random_effects = fitted.random_effects
    if random_effects is not None:
        linear = linear + random_effects[fitted.counted]
    predictions = fitted.link.inverse(linear)
    if fitted.mean_range != (0, np.inf):
        return Responses(means + observations.response - predictions, observations.weights, True)
    # What a row would need as its exposure, to expect its prediction at the rate `means`.
    exposures = exposure_of(observations, fitted.link).copy()
    np.divide(predictions, means, out=exposures, where=(means > 0) & (predictions > 0))
    return Responses(observations.response / exposures, observations.weights * exposures, True)


class _Terms(NamedTuple):
    """Columns, shape (columns, rows)."""

    fixed: Floats
    multipliers: Floats
    """Those that the clusters were multiplied by, and the line now is."""


@dataclass(frozen=True)
class Line:
    fitted: Model
    term: ClusterTerm
    by: Variable | None
    keeps_terms: bool
    """Whether it has the model's other terms, and is averaged over them as adjusted means are."""

    def label(self, shape: str) -> str:
        return shape if isinstance(self.fitted.link, links.Identity) else f"{shape} in the link"

    def heights(self, columns: Floats, grid: Floats) -> list[Floats]:
        """At the points of `grid`, for each level of `by`. Both have a row for each column."""
        observations = self.fitted.design_rows.observations
        if self.keeps_terms:
            coefficients = self._solved(observations, self._terms({}), columns)
            variants = [{}] if self.by is None else self.by.at_each_level()
            return [
                self._averaged(observations, self._terms(variant), coefficients, grid)
                for variant in variants
            ]
        codes = np.zeros(len(observations)) if self.by is None else self.by.levels.codes
        heights = []
        for code in np.unique(codes):
            rows = np.flatnonzero(codes == code)
            own = observations.take(rows)
            terms = _Terms(np.ones((1, len(rows))), np.ones((1, len(rows))))
            coefficients = self._solved(own, terms, columns[:, rows])
            heights.append(self._averaged(own, terms, coefficients, grid))
        return heights

    def _terms(self, variant: Values) -> _Terms:
        """With the factors in `variant` changed."""
        fitted = self.fitted
        factor = self.term.factor
        count = len(fitted.counted)
        fixed: list[Floats] = [np.ones((1, count))]
        multipliers = []
        for block in fitted.design.blocks:
            others = {code: own for code, own in block.parts.items() if code != factor}
            if factor not in block.parts and not others.keys() & variant.keys():
                fixed.append(fitted.design_rows.columns[block.columns])
                continue
            values = take_rows(fitted.rows.values([block]), fitted.counted) if others else {}
            built = block._replace(parts=others).build({**values, **variant}, count)
            fixed.append(built)
            if factor in block.parts:
                multipliers.append(built)
        return _Terms(np.vstack(fixed), np.vstack(multipliers))

    def _averaged(
        self, observations: Observations, terms: _Terms, coefficients: Floats, grid: Floats
    ) -> Floats:
        on_fixed, on_multiplied = np.split(coefficients, [len(terms.fixed)])
        intercepts = on_fixed @ terms.fixed + observations.offset
        slopes = on_multiplied.reshape(len(grid), -1) @ terms.multipliers
        lines = np.vstack([intercepts, slopes])
        link = self.fitted.link
        weights = observations.weights / (observations.weights @ exposure_of(observations, link))
        if isinstance(link, links.Identity) or not np.ptp(lines, axis=1).any():
            # One average row then stands for all.
            lines = np.average(lines, axis=1, weights=weights, keepdims=True)
            weights = weights.sum(keepdims=True)
        with np.errstate(all="ignore"):
            return np.array([weights @ link.inverse(np.append(1, at) @ lines) for at in grid.T])

    def _solved(self, observations: Observations, terms: _Terms, columns: Floats) -> Floats:
        """On a basis of the columns, since some are redundant. NaN if the slope then is too."""
        multiplied = [column * terms.multipliers for column in columns]
        rows = DesignRows(observations, np.vstack([terms.fixed, *multiplied]))
        factorization = Factorization.of(rows)
        slopes = np.kron(np.eye(len(columns)), terms.multipliers.mean(axis=1, keepdims=True))
        if not factorization.span.determines(np.pad(slopes, ((len(terms.fixed), 0), (0, 0)))).all():
            return np.full(len(rows.columns), np.nan)
        basis = factorization.span.coefficients * np.sqrt(factorization.weight)
        on_basis = self.fitted.fit_line(rows.with_columns(basis.T @ rows.columns))
        coefficients: Floats = basis @ on_basis
        return coefficients


@dataclass(frozen=True, kw_only=True)
class Scene:
    """One mean for each cluster. Each level of by=, and each outcome, has a scene of its own."""

    partition: Partition
    means: pd.DataFrame
    """As from `cluster_means`, adjusted or not. For a level of by=, a cluster's row may be NaN."""
    values: Floats
    """The clustering columns on all fitted rows, shape (columns, rows)."""
    rows: Ints
    """The positions, among the fitted rows, of those in this scene."""
    response_name: str
    observations: Observations
    responses: Responses
    row_weights: Floats
    """The model's weights, times any exposure."""
    weight_name: str
    line: Line
    title: str = ""
    """Tells it from the figure's other scenes."""
    statistic: str = "mean"
    """What the `means` estimate."""
    unit: str | None = None
    """With unit=, its source. The `values` are then the units' means."""
    is_adjusted: bool = False
    adjustment: str | None = None
    """Such as "adjusted for sex" or "unadjusted". None where the model has no other terms."""
    has_points: bool = True
    """Whether to draw the rows."""
    mean_limits: tuple[float, float] | None = None
    """For a colour scale that several panels share."""

    @property
    def mean_label(self) -> str:
        """What the `means` are, ready for an axis or a colour bar."""
        return self.labelled(f"fitted {self.statistic} of {self.response_name}")

    def labelled(self, quantity: str) -> str:
        return axis_text(quantity, self.adjustment)

    @cached_property
    def shown(self) -> Ints:
        """The rows drawn as points. A sample of them keeps each column's extremes."""
        if len(self.rows) <= MOST_POINTS:
            return self.rows
        sample = np.random.default_rng(0).choice(len(self.rows), MOST_POINTS, replace=False)
        values = self.values[:, self.rows]
        wanted = np.concatenate([values.argmin(axis=1), values.argmax(axis=1), sample])
        return self.rows[np.sort(pd.unique(wanted)[:MOST_POINTS])]

    @property
    def point_style(self) -> dict[str, Any]:
        """Keywords for `scatter`."""
        count = len(self.shown)
        label = "data"
        if count < len(self.rows):
            label += f" ({count:,} of {len(self.rows):,} rows)"
        return {
            "s": float(np.clip(4000 / count, 3, 16)),
            "alpha": 0.45,
            "linewidths": 0,
            "label": label,
            "rasterized": count > MOST_VECTOR_POINTS,
        }

    def on_axis(self, column: int, values: Floats) -> Any:
        return self.partition.space.column_kinds[column].axis_values(values)

    def axis_label(self, column: int) -> str:
        """A transformed column goes by its variable, so its axis needs `tick_own_units`."""
        kind = self.partition.space.column_kinds[column]
        label = self.partition.space.own_names[column]
        if kind.transform is not None:
            function = kind.transform.function
            label = f"{kind.own_name} ({'log' if 'log' in function else function} scale)"
        if kind.axis_unit is not None:
            label += f" ({kind.axis_unit})"
        if self.unit is not None:
            label += f", mean of each {unquoted(self.unit)}"
        return literal(label)


def axis_text(*lines: str | None) -> str:
    """Users' text, escaped and wrapped to fit along a vertical axis."""
    return literal("\n".join(textwrap.fill(line, _LABEL_WIDTH) for line in lines if line))


def scenes_of(
    fitted: Model,
    term: ClusterTerm,
    *,
    adjusted: bool | None,
    by: Variable | None,
    has_points: bool,
) -> list[Scene]:
    """One for each level of `by`."""
    cells = Cells.of(fitted, term, by)
    if by is not None and not by.factors:
        raise unmodelled_error(by.name)
    position = list(fitted.design.clusters).index(term)
    others = other_terms(fitted, term, by)
    estimate = partial(cluster_means, fitted, term=position, by=None if by is None else by.name)
    table, adjustment = as_asked(estimate, others, adjusted)
    plain = _plain_responses(fitted)
    responses = plain
    if adjustment.is_adjusted and has_points and fitted.response_kind == "mean":
        responses = _partial_residuals(fitted, table["mean"].to_numpy()[cells.row_cells])
    # Where `by` is the model's only other variable, plain means are adjusted ones too.
    keeps_terms = adjustment.is_adjusted or (by is not None and not others)
    values = _drawn_values(fitted, term)
    return [
        Scene(
            partition=term.partition,
            means=table if by is None else _level_means(table, cells, level, term.partition.k),
            values=values,
            rows=cells.rows_at(level),
            response_name=_response_name(fitted),
            observations=fitted.design_rows.observations,
            responses=responses,
            row_weights=plain.weights,
            weight_name="exposure" if fitted.has_exposure else "weight",
            line=Line(fitted, term, by, keeps_terms),
            title=title,
            statistic=fitted.statistic,
            unit=term.call.keywords["unit"] if "units" in table else None,
            is_adjusted=adjustment.is_adjusted,
            adjustment=adjustment.text,
            has_points=has_points,
        )
        for level, title in enumerate(cells.titles)
    ]


def _level_means(table: pd.DataFrame, cells: Cells, level: int, k: int) -> pd.DataFrame:
    """With a row for every cluster, and for every outcome if there are several."""
    is_own = np.repeat(cells.levels == level, len(table) // len(cells.levels))
    own = table[is_own].droplevel(1)
    if own.index.nlevels == 1:
        return own.reindex(range(k))
    outcomes = own.index.unique(1)
    return own.reindex(pd.MultiIndex.from_product([range(k), outcomes], names=own.index.names))


def _drawn_values(fitted: Model, term: ClusterTerm) -> Floats:
    part = term.partition
    columns = _drawn_columns(part, fitted.rows.term_inputs(term))
    values = np.array(columns.take(fitted.rows.kept[fitted.counted]).values)
    for position, cycle in enumerate(part.space.cycles):
        if cycle is not None:
            # A unit spread evenly round the circle has no mean, and is drawn at 0.
            values[position] = cycle.shown(np.nan_to_num(values[position]))
    return values


def _drawn_columns(part: Partition, inputs: TermInputs) -> Columns:
    """With units, a row is drawn at what was clustered: its unit's mean."""
    columns = inputs.columns
    if columns.units is None:
        return part.space.conform(columns)
    points = np.column_stack(placed_coordinates(part.space, columns))
    if "weights" in inputs.row_values:
        weighted = placed_coordinates(part.space, columns, inputs.row_values["weights"])
        points = np.where(np.isnan(weighted), points.T, weighted).T
    # A unit with no complete row here, or whose directions cancel, stands at its cluster's centre.
    means = part.space.decode(points)
    centers = np.nan_to_num(part.space.decode(part.rule.centers))[:, part.label(columns)]
    values = np.where(np.isnan(means), centers, means)
    return Columns(tuple(part.space.column_kinds), tuple(values))


def _response_name(fitted: Model) -> str:
    if fitted.response_kind == "outcomes":
        return unquoted(" + ".join(fitted.response))
    names = [unquoted(str(name)) for name in fitted.endog.columns]
    if len(names) > 1:
        return f"share of {names[0]}"
    return f"{names[0]} per unit of exposure" if fitted.has_exposure else names[0]
