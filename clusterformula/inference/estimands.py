"""Which averages a table asks for, and the rows that give them.

An `Estimand` is the same for every class and every outcome: it says what is averaged over and what
is changed, and leaves the prediction to the fit. What has no meaning for a term is refused here.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Ints
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.variables import ModelVariable
from clusterformula.models.averages import AtLevels, Averaging, ClusteredRows, Predictor, Slopes
from clusterformula.models.fitted import Fitted
from clusterformula.models.terms import require_adjustable, require_whole_factor, variables


class Estimand(NamedTuple):
    term: ClusterTerm
    averaging: Averaging
    rows: Chunks[ClusteredRows] | None
    """None if they are gone."""
    clusters: Ints
    """The cluster of each average."""

    @property
    def levels(self) -> Ints:
        """The level of a variable that each average is for."""
        assert self.averaging.levels is not None
        return self.averaging.levels


def means_estimand(
    fitted: Fitted, term: ClusterTerm, *, is_adjusted: bool, by: ModelVariable | None = None
) -> Estimand:
    """With `by`, an adjusted mean puts all rows in the cluster and at the level."""
    averaging = Averaging.of(fitted.design, term, is_adjusted, _first_predictor(fitted))
    if is_adjusted:
        require_adjustable(fitted.design, term, fitted.data_columns)
    if by is None:
        rows = fitted.clustered_rows(term, averaging)
        return Estimand(term, averaging, rows, np.arange(averaging.k))
    count = len(by.labels)
    own_rows = _required_rows(fitted, term, replace(averaging, is_adjusted=False))
    has_rows = own_rows.total(partial(_crossed_sizes, by, averaging.k * count)) > 0
    clusters, levels = np.divmod(np.flatnonzero(has_rows), count)
    averaging = replace(averaging, positions=averaging.positions[clusters], levels=levels)
    if is_adjusted:
        _require_adjustable_by(fitted, term, by)
        further = [block for block in by.blocks if term.factor not in block.parts]
        averaging = replace(averaging, blocks=averaging.blocks + further)
    in_cells = partial(_in_cells, by, np.cumsum(has_rows) - 1, is_adjusted)
    return Estimand(
        term, averaging, _required_rows(fitted, term, averaging).map(in_cells), clusters
    )


def hazards_estimand(fitted: Fitted, term: ClusterTerm) -> Estimand:
    """Adjusted. Outside an interaction, a hazard ratio needs no row to change its cluster."""
    require_whole_factor(term)
    averaging = Averaging.of(fitted.design, term, True, _first_predictor(fitted))
    if averaging.needs_values:
        require_adjustable(fitted.design, term, fitted.data_columns)
    return Estimand(
        term, averaging, _required_rows(fitted, term, averaging), np.arange(averaging.k)
    )


def _first_predictor(fitted: Fitted) -> Predictor:
    """`estimate_means` puts each outcome's in its place."""
    return next(iter(fitted.predictors.values()))


def _required_rows(
    fitted: Fitted, term: ClusterTerm, averaging: Averaging
) -> Chunks[ClusteredRows]:
    """A fit that has a variable has its rows."""
    rows = fitted.clustered_rows(term, averaging)
    assert rows is not None
    return rows


def _crossed(variable: ModelVariable, chunk: ClusteredRows) -> Ints:
    return chunk.labels.astype(np.intp) * len(variable.labels) + variable.codes_in(chunk)


def _crossed_sizes(variable: ModelVariable, count: int, chunk: ClusteredRows) -> Ints:
    return np.bincount(_crossed(variable, chunk), minlength=count)


def _in_cells(
    variable: ModelVariable, cells: Ints, is_adjusted: bool, chunk: ClusteredRows
) -> ClusteredRows:
    """`cells` gives the average of each cluster and level."""
    variants = variable.at_each_level_in(chunk) if is_adjusted else ()
    return chunk._replace(labels=cells[_crossed(variable, chunk)], variants=variants)


def _on_either_side(variable: ModelVariable, chunk: ClusteredRows) -> ClusteredRows:
    sides, steps = variable.on_either_side_in(chunk)
    return chunk._replace(variants=sides, steps=steps)


def _require_adjustable_by(fitted: Fitted, term: ClusterTerm, by: ModelVariable) -> None:
    if by.factors:
        return
    if by.name in variables(fitted.design, term.call.argument_list, fitted.data_columns):
        cause = "it decides the cluster. Use adjusted=False."
    else:
        cause = "it is not in the model. Add it to the formula, or use adjusted=False."
    raise ClusterFormulaError(f"Adjusted means by {by.name} are not defined, because {cause}")


def effects_estimand(fitted: Fitted, term: ClusterTerm, variable: ModelVariable) -> Estimand:
    """A slope for each cluster, or else an average for each cluster and level."""
    if not variable.factors:
        raise ClusterFormulaError(
            f"{variable.name} is not in the model's formula, except perhaps through clusters, so "
            f"it has no effect within one. Multiply the cluster term by {variable.name}."
        )
    count = 1 if variable.is_quantity else len(variable.labels)
    clusters = np.arange(term.partition.k).repeat(count)
    shared: dict[str, Any] = {
        "factor": term.factor,
        "positions": clusters,
        "blocks": variable.blocks,
        "is_adjusted": True,
        "predictor": _first_predictor(fitted),
        "levels": np.tile(np.arange(count), term.partition.k),
        "is_pooled": not variable.interacts_with(term),
    }
    averaging = Slopes(**shared) if variable.is_quantity else AtLevels(**shared, level_count=count)
    change = partial(_in_cells, variable, np.arange(averaging.k), True)
    if variable.is_quantity:
        change = partial(_on_either_side, variable)
    return Estimand(term, averaging, _required_rows(fitted, term, averaging).map(change), clusters)
