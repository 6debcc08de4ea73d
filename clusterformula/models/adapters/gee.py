"""``gee``."""

import warnings
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from statsmodels.genmod import cov_struct
from statsmodels.genmod.generalized_estimating_equations import GEE, NominalGEE, OrdinalGEE
from statsmodels.tools.sm_exceptions import ModelWarning

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.adapters.base import ModelAdapter
from clusterformula.models.adapters.glm import GLMAdapter
from clusterformula.models.algebra import Span, r_factor
from clusterformula.models.covariance import CovarianceSettings, group_codes
from clusterformula.models.estimators.base import (
    Estimator,
    MeanEstimator,
    Result,
    Solution,
    Whitener,
)
from clusterformula.models.estimators.estimating_equations import EstimatingEquations
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations
from clusterformula.models.within_groups import numbered, widen
from clusterformula.models.working_correlation import fitted_whitener, grouping_options

# In standard errors: a step this short from the fit leaves its errors as they are.
_NEAR_ROOT = 0.01
_COVARIANCES = ("cov_robust", "cov_naive", "cov_robust_bc", "cov_params_default")


class GEEAdapter(GLMAdapter, model=GEE):
    row_keywords = ("offset", "exposure", "weights")
    solves_by_pseudo_inverse = False
    can_wait = False
    keeps_weightless_rows = True
    mark_of_fit = "score_norm"
    advice = (
        "An Equivalence structure is tied to the rows that it was made for. Use another "
        "cov_struct, such as Nested or Unstructured."
    )

    @property
    def name(self) -> str:
        return f"GEE ({type(self.family).__name__})"

    @property
    def description(self) -> str:
        structure = self.model.cov_struct
        lags = f" to lag {structure.max_lag}" if hasattr(structure, "max_lag") else ""
        return f"{super().description} with {type(structure).__name__} correlation{lags}"

    @property
    def groupings(self) -> list[Ints]:
        return [group_codes(self.model.groups)]

    def _fit_choices(self) -> dict[str, Any]:
        model = self.model
        structure = model.cov_struct
        scale = model.scaletype
        choices = {
            "scale=": [scale == "X2", scale if isinstance(scale, float) else 0.0],
            "ddof_scale=": -1 if self._ddof is None else self._ddof,
            "scaling_factor=": model.scaling_factor,
            "update_dep=": model.update_dep,
            "grid=": getattr(structure, "grid", False),
        }
        if not model.update_dep and structure.dep_params is not None:
            choices["fixed dep_params"] = structure.dep_params
        if hasattr(structure, "dist_func"):
            times = np.outer([1.0, 3.0], np.ones(model.time.shape[1]))
            choices["dist_func="] = [structure.dist_func(0 * far, far) for far in times]
        return choices

    def options(self, rows: Ints) -> dict[str, Any]:
        grouping = grouping_options(self.model, rows)
        by_row: dict[str, Any] = {
            name: grouping[name] for name in ("time", "dep_data") if name in grouping
        }
        if all(np.array_equal(own.ravel(), range(len(own))) for own in self.model.time_li):
            # Without time= they are positions, which depend on the rows that were dropped.
            by_row["time"] = None
        if type(self.model.cov_struct) in (cov_struct.Independence, cov_struct.Exchangeable):
            by_row = {}
        return {**super().options(rows), **by_row}

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        """There is no loss to go by. statsmodels judges its own fit by the score."""
        # Rows without weight still count in statsmodels' correlations.
        is_whole = len(rows.observations) == self.model.nobs
        if solution is None or not (solution.has_converged and is_whole):
            return 0.0 if self.result.converged else np.inf
        linearised = self.mean_estimator.linearised(solution.coefficients, rows)
        distances = rows.linear(solution.coefficients - self.coefficients) * linearised.root_weights
        table = np.array([distances, linearised.residuals])
        distances, residuals = table if solution.whitener is None else solution.whitener(table)
        return float(distances @ distances / np.square(residuals).mean())

    @cached_property
    def observations(self) -> Observations:
        return numbered(super().observations)

    @cached_property
    def estimator(self) -> Estimator | None:
        if isinstance(self.model.cov_struct, cov_struct.Equivalence):
            return None
        return EstimatingEquations(self.mean_estimator, self.model, self._ddof)

    @property
    def line_estimator(self) -> Estimator:
        return self.estimator or self.mean_estimator

    @cached_property
    def score_estimator(self) -> MeanEstimator | None:
        """None unless the fit is a GLM of its whitened rows.

        It is not where weights vary among correlated rows, or the working correlation is not
        positive definite.
        """
        if not self.can_refit:
            return None
        if self.whitener is None:
            return self.mean_estimator if self._is_independent else None
        root_weights, residuals = self.mean_estimator.linearised(self.coefficients, self._rows)
        table = self.whitener(np.vstack([self._rows.columns * root_weights, residuals]))
        r = r_factor(table)
        explained = Span.of(r[:, :-1]).basis.T @ r[:, -1]
        is_at_root = explained @ explained <= _NEAR_ROOT**2 * np.square(table[-1]).mean()
        return self.mean_estimator if is_at_root else None

    @cached_property
    def whitener(self) -> Whitener | None:
        if self.estimator is None or self._is_independent:
            return None
        rows = self._rows
        # A structure that several fits share holds only the last one's estimates.
        if self.model.cov_struct.model is self.model and len(rows.observations) == self.model.nobs:
            return fitted_whitener(self.model)
        return self.estimator.solve(InMemory.of(rows), Factorization.of(rows)).whitener

    @cached_property
    def _rows(self) -> DesignRows:
        """Those that carry weight."""
        rows = DesignRows(self.observations, np.asarray(self.model.exog, dtype=float).T)
        return rows.take(np.flatnonzero(self.observations.weights > 0))

    @property
    def _is_independent(self) -> bool:
        return type(self.model.cov_struct) is cov_struct.Independence

    @property
    def _ddof(self) -> float | None:
        """None for the default, the number of columns."""
        ddof = getattr(self.model, "ddof_scale", None)
        return None if ddof == self.model.exog.shape[1] else ddof

    @property
    def can_refit(self) -> bool:
        return super().can_refit and self.model.constraint is None

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        with warnings.catch_warnings():
            # The user's own fit gave the same warnings.
            warnings.simplefilter("ignore", ModelWarning)
            return super().new_model(exog, rows, **grouping_options(self.model, rows), **formula)

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        # The estimator judges convergence. statsmodels' test depends on the columns' units.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                result = model.fit(
                    start_params=start,
                    cov_type=settings.kind,
                    ddof_scale=self._ddof,
                    scale=self.model.scaletype,
                    scaling_factor=self.model.scaling_factor,
                )
            except ValueError:
                result = None
        if result is None:
            raise ClusterFormulaError(
                f"statsmodels cannot estimate the {self.description} for every "
                "specification. Use a simpler cov_struct, such as Independence."
            )
        return result

    def fit_collinear(
        self, model: Any, start: Floats, settings: CovarianceSettings, columns: Factorization
    ) -> Result:
        """statsmodels inverts the columns' cross-products, so redundant columns stay at 0."""
        kept = columns.independent()
        exog = model.data.orig_exog.iloc[:, kept]
        # `new_model` reads the model alone, and this one has no result yet.
        narrow = GEEAdapter(SimpleNamespace(model=model)).new_model(exog, np.arange(len(exog)))
        own_start = np.linalg.lstsq(columns.columns[:, kept], columns.columns @ start, None)[0]
        result = self.fit(narrow, own_start, settings)
        model.cov_struct = narrow.cov_struct
        widen(result, model, kept, attributes=_COVARIANCES)
        return result

    def with_covariance(self, cov_type: str) -> ModelAdapter:
        if cov_type == self.settings.kind:
            return self
        if cov_type == "nonrobust" and self.model.weights is None:
            return super().with_covariance("naive")
        raise ClusterFormulaError(
            f"This GEE has no cov_type={cov_type!r}. Leave cov_type out for errors and tests that "
            "are robust within groups, or pass 'fit' for the fit's own."
        )


class SeveralOutcomesGEEAdapter(ModelAdapter, model=(NominalGEE, OrdinalGEE)):
    """These derive from GEE, but have no single mean."""

    advice = "Compare mnlogit or OrderedModel instead, and pass groups=."
