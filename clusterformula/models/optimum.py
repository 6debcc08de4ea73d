"""Whether a fit reached its optimum. An optimiser's own flag often says so when it has not."""

import numpy as np

from clusterformula.chunks import InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.adapters import ModelAdapter, adapter_for
from clusterformula.models.estimators.base import Solution
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows

# In squared standard errors. Every estimate is then within about 0.03 of them of the optimum.
_NEAR = 1e-3
# Of the linear predictor. A perfect fit has no standard error to measure a distance by.
_ROUNDING = 1e-9


def missed_optimum(adapter: ModelAdapter, summary: Factorization | None = None) -> Solution | None:
    """The optimum, if the fit stopped short of it. Refuses a fit that cannot be moved there.

    `summary` is that of the model's own columns, on the rows that carry weight.
    """
    if adapter.is_penalised or (adapter.is_closed_form and not adapter.is_subclass):
        return None
    if adapter.estimated is not adapter.result:
        if missed_optimum(adapter_for(adapter.estimated)) is not None:
            raise short_of_optimum_error(adapter)
        return None
    rows = _solved_rows(adapter)
    solution = None
    if adapter.can_refit:
        if summary is None or adapter.absorbs_intercept:
            summary = Factorization.of(rows)
        solution = _optimum(adapter, rows, summary)
        width = len(rows.columns)
        own = adapter.solved_coefficients
        is_all = len(own) == width
        if is_all and summary.gives_same_fit(own, solution.coefficients[:width], _ROUNDING):
            return None
    if adapter.shortfall(rows, solution) < _NEAR:
        return None
    if solution is None or not solution.has_converged or adapter.is_subclass:
        raise short_of_optimum_error(adapter)
    return solution


def has_stopped_short(adapter: ModelAdapter) -> bool:
    try:
        return adapter.is_known and missed_optimum(adapter) is not None
    except ClusterFormulaError:
        return True


def _solved_rows(adapter: ModelAdapter) -> DesignRows:
    """Those that carry weight, with any intercept that the class absorbs."""
    columns = np.asarray(adapter.model.exog, dtype=float).T
    if adapter.absorbs_intercept:
        columns = np.pad(columns, ((1, 0), (0, 0)), constant_values=1.0)
    rows = DesignRows(adapter.observations, columns)
    has_weight = adapter.observations.weights > 0
    return rows if has_weight.all() else rows.take(np.flatnonzero(has_weight))


def _optimum(adapter: ModelAdapter, rows: DesignRows, summary: Factorization) -> Solution:
    """From a fit that is there already, this is one evaluation of the score."""
    assert adapter.estimator is not None
    start = adapter.solved_coefficients
    if np.isfinite(start).all():
        solution = adapter.estimator.solve_from(InMemory.of(rows), summary, start)
        if solution.has_converged:
            return solution
    return adapter.estimator.solve(InMemory.of(rows), summary)


def short_of_optimum_error(adapter: ModelAdapter) -> ClusterFormulaError:
    cause = "It stopped short, whatever its optimiser reports."
    if adapter.is_subclass:
        cause = "Either it stopped short, or its class changes the model, which is not supported."
    return ClusterFormulaError(
        f"This {adapter.name} fit does not solve its model's equations, so its tables would be "
        f"wrong. {cause} Centre and rescale any very large or small columns, and fit again "
        "with more iterations or another method."
    )
