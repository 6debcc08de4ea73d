"""``gee``: generalized estimating equations (Liang and Zeger 1986).

A fit is a GLM of its rows once their working correlation is taken out, so its errors and tests are
that GLM's, robust within groups. Solving starts from the GLM of the rows as they are. Independent,
exchangeable and gridded autoregressive rows are solved for all groups at once, in O(rows *
columns**2) a step. Any other working correlation is left to statsmodels.
"""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from statsmodels.genmod import cov_struct
from statsmodels.genmod.generalized_estimating_equations import GEE, NominalGEE, OrdinalGEE
from statsmodels.tools.sm_exceptions import ModelWarning

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks, InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.base import Model
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.models.frames import widen
from clusterformula.models.glm import GLMModel
from clusterformula.solvers.algebra import Span, r_factor
from clusterformula.solvers.estimator import (
    MeanEstimator,
    Result,
    Solution,
    Solved,
    TrainingFit,
    Whitener,
)
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.group_sums import group_codes
from clusterformula.solvers.rows import (
    DesignRows,
    FactorRows,
    Observations,
    positions,
    with_positions,
)

# As many steps as statsmodels allows.
_MOST_STEPS = 60
# Of a step, in standard errors.
_TOLERANCE = 1e-6
# Of the response's sum of squares: residuals below it are rounding error.
_PERFECT_FIT = 1e-24

# In standard errors: a step this short from the fit leaves its errors as they are.
_NEAR_ROOT = 0.01
_COVARIANCES = ("cov_robust", "cov_naive", "cov_robust_bc", "cov_params_default")


def _grouping_options(model: Any, rows: Ints) -> dict[str, Any]:
    """The keywords that give a GEE on some of `model`'s rows the same dependence."""
    # A structure holds its model and its estimates, and every fit overwrites them.
    its_model = getattr(model.cov_struct, "model", None)
    structure = copy.deepcopy(model.cov_struct, {id(its_model): None})
    structure.cov_adjust = []
    if isinstance(structure, cov_struct.Autoregressive):
        # It would keep the distances between the first model's rows.
        structure.designx = None
    options = {
        "groups": np.asarray(model.groups)[rows],
        "time": _in_row_order(model, np.concatenate(model.time_li))[rows],
        "cov_struct": structure,
        "update_dep": model.update_dep,
    }
    if model.dep_data is not None:
        options["dep_data"] = np.asarray(model.dep_data)[rows]
    return options


def _in_row_order(model: Any, by_group: Any) -> Any:
    """Without time=, even the model's own times are listed group by group."""
    order = np.concatenate([model.group_indices[label] for label in model.group_labels])
    return by_group[np.argsort(order)]


def _fitted_whitener(model: Any) -> Whitener:
    """Of a fitted GEE. Where its estimate is not positive definite, of one that is."""
    structure = model.cov_struct
    groups = group_codes(model.groups)
    if type(structure) is cov_struct.Exchangeable:
        return Exchangeable(groups).whitener(structure.dep_params) or np.asarray
    if type(structure) is cov_struct.Autoregressive:
        return Autoregressive(groups).whitener(structure.dep_params) or np.asarray
    return _MatrixWhitener(model)


@dataclass(frozen=True)
class _MatrixWhitener:
    """For any structure, from the matrix that it gives each group. Folds never need them."""

    model: Any

    @cached_property
    def _inverse_root(self) -> Any:
        model = self.model
        blocks = []
        for index, (means, _) in enumerate(model.cached_means):
            matrix, is_correlation = model.cov_struct.covariance_matrix(means, index)
            if not is_correlation:
                deviations = np.sqrt(model.family.variance(means))
                matrix = matrix / np.outer(deviations, deviations)
            variances, directions = np.linalg.eigh(matrix)
            variances[variances <= 0] = 1.0
            blocks.append(directions / np.sqrt(variances) @ directions.T)
        back = _in_row_order(model, np.arange(len(model.endog)))
        return sparse.block_diag(blocks, format="csr")[back][:, back]

    def __call__(self, table: Floats) -> Floats:
        return np.asarray(self._inverse_root @ table.T).T


@dataclass(frozen=True)
class Exchangeable:
    """statsmodels' moment estimate for rows without weights, for all groups at once."""

    groups: Ints

    def estimate(self, residuals: Floats, ddof: float) -> float:
        sizes = np.bincount(self.groups)
        pairs = sizes @ (sizes - 1) / 2
        squares = residuals @ residuals
        products = (np.square(np.bincount(self.groups, residuals)).sum() - squares) / 2
        return float(products / (pairs - ddof) / (squares / (len(residuals) - ddof)))

    def whitener(self, correlation: float) -> Whitener | None:
        """None unless the matrices are positive definite."""
        sizes = np.bincount(self.groups)
        of_means = 1 + (sizes - 1) * correlation
        if not (correlation < 1 and of_means.min() > 0):
            return None
        removed = (1 - np.sqrt((1 - correlation) / of_means)) / sizes

        def whitened(table: Floats) -> Floats:
            shifts = np.array([np.bincount(self.groups, row) for row in table]) * removed
            return np.asarray((table - shifts[:, self.groups]) / np.sqrt(1 - correlation))

        return whitened


class Autoregressive:
    """The same for ``Autoregressive(grid=True)``, which takes each group's rows in their order."""

    def __init__(self, groups: Ints) -> None:
        order = np.argsort(groups, kind="stable")
        follows = np.diff(groups[order]) == 0
        self._earlier = order[:-1][follows]
        self._later = order[1:][follows]
        self._sizes = np.bincount(groups)[groups]

    def estimate(self, residuals: Floats, ddof: float) -> float:
        earlier = self._earlier
        later = self._later
        lagged = residuals[earlier] * residuals[later] / (self._sizes[later] - 1)
        squares = np.square(residuals) / self._sizes
        return float(lagged.sum() / squares[self._sizes > 1].sum())

    def whitener(self, correlation: float) -> Whitener | None:
        if not abs(correlation) < 1:
            return None

        def whitened(table: Floats) -> Floats:
            innovations = table.copy()
            innovations[:, self._later] -= correlation * table[:, self._earlier]
            innovations[:, self._later] /= np.sqrt(1 - correlation**2)
            return innovations

        return whitened


def _direct_structure(model: Any, groups: Ints) -> Exchangeable | Autoregressive | None:
    """`model`'s structure for these `groups`, unless only statsmodels can estimate it."""
    structure = model.cov_struct
    if not model.update_dep or model.weights is not None:
        return None
    if type(structure) is cov_struct.Exchangeable:
        return Exchangeable(groups)
    if type(structure) is cov_struct.Autoregressive and structure.grid:
        return Autoregressive(groups)
    return None


class _Root(NamedTuple):
    coefficients: Floats
    whitener: Whitener


class GEEModel(GLMModel, model=GEE):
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

    @cached_property
    def declared_groupings(self) -> list[Ints]:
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
        grouping = _grouping_options(self.model, rows)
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
        return with_positions(super().observations)

    @property
    def can_solve(self) -> bool:
        return not isinstance(self.model.cov_struct, cov_struct.Equivalence)

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        independent = self.mean_estimator.solve(rows, factorization)
        if self._is_independent or not independent.has_converged:
            return independent
        own = rows.gathered()
        response = own.observations.response
        errors = response - self.mean_estimator.predict(independent, own)
        if errors @ errors <= _PERFECT_FIT * (response @ response):
            return independent
        span = independent.span
        on_basis = own.with_columns(span.coefficients.T @ own.columns)
        start = span.basis.T @ factorization.columns @ independent.coefficients
        with np.errstate(all="ignore"):
            root = self._directly(on_basis, start) or self._by_statsmodels(on_basis, start)
        if root is None:
            return independent._replace(has_converged=False)
        return Solution(span.coefficients @ root.coefficients, span, whitener=root.whitener)

    def _directly(self, rows: DesignRows, coefficients: Floats) -> _Root | None:
        groups = group_codes(self.declared_groupings[0][positions(rows.observations)])
        structure = _direct_structure(self.model, groups)
        if structure is None:
            return None
        ddof = len(coefficients) if self._ddof is None else self._ddof
        for _ in range(_MOST_STEPS):
            root_weights, residuals = self.mean_estimator.linearised(coefficients, rows)
            whitener = structure.whitener(structure.estimate(residuals, ddof))
            if whitener is None:
                return None
            table = whitener(np.vstack([rows.columns * root_weights, residuals]))
            products = table @ table.T
            if not np.isfinite(products).all():
                return None
            score = products[:-1, -1]
            step = np.linalg.lstsq(products[:-1, :-1], score, rcond=1e-15)[0]
            if step @ score <= _TOLERANCE**2 * products[-1, -1] / len(residuals):
                return _Root(coefficients, whitener)
            coefficients = coefficients + step
        return None

    def _by_statsmodels(self, rows: DesignRows, start: Floats) -> _Root | None:
        observations = rows.observations
        root_weights, residuals = self.mean_estimator.linearised(start, rows)
        # Its tolerance is on the score, which has the units of these two.
        tolerance = _TOLERANCE * np.sqrt(np.mean(root_weights**2) * np.mean(residuals**2))
        tolerance /= np.sqrt(observations.weights.mean())
        with warnings.catch_warnings():
            # A failure is reported with the comparison, and the rest was said of the user's fit.
            warnings.simplefilter("ignore")
            try:
                model = GEE(
                    observations.response,
                    rows.columns.T,
                    family=self.mean_estimator.family,
                    offset=np.array(observations.offset),
                    weights=None if self.model.weights is None else observations.weights,
                    **_grouping_options(self.model, positions(observations)),
                )
                result = model.fit(start_params=start, ctol=tolerance, ddof_scale=self._ddof)
            except ValueError:
                # From a singular matrix, or a correlation that its search cannot bracket.
                return None
        if result is None or not result.converged:
            return None
        return _Root(result.params, _fitted_whitener(model))

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, TrainingFit]:
        """There is no likelihood, and the deviance is a loss that the fit does not minimise."""
        return {
            name: replace(
                fit,
                log_likelihood=np.nan,
                deviance=np.nan,
                is_dispersion_plugged_in=False,
                overdispersion=np.nan,
                remedy="Try a simpler cov_struct, such as Independence, or another link.",
            )
            for name, fit in self.mean_estimator.training_fits(rows, fits).items()
        }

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
        root_weights, residuals = self.mean_estimator.linearised(
            self.coefficients, self.design_rows
        )
        table = self.whitener(np.vstack([self.design_rows.columns * root_weights, residuals]))
        r = r_factor(table)
        explained = Span.of(r[:, :-1]).basis.T @ r[:, -1]
        is_at_root = explained @ explained <= _NEAR_ROOT**2 * np.square(table[-1]).mean()
        return self.mean_estimator if is_at_root else None

    @cached_property
    def whitener(self) -> Whitener | None:
        if not self.can_solve or self._is_independent:
            return None
        rows = self.design_rows
        # A structure that several fits share holds only the last one's estimates.
        if self.model.cov_struct.model is self.model and len(rows.observations) == self.model.nobs:
            return _fitted_whitener(self.model)
        return self.solve(InMemory.of(rows), Factorization.of(rows)).whitener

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
            return super().new_model(exog, rows, **_grouping_options(self.model, rows), **formula)

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        # `solve` judges convergence. statsmodels' test depends on the columns' units.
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
        narrow = GEEModel(SimpleNamespace(model=model)).new_model(exog, np.arange(len(exog)))
        own_start = np.linalg.lstsq(columns.columns[:, kept], columns.columns @ start, None)[0]
        result = self.fit(narrow, own_start, settings)
        model.cov_struct = narrow.cov_struct
        widen(result, model, kept, attributes=_COVARIANCES)
        return result

    def with_covariance(self, cov_type: str) -> Model:
        if cov_type == self.settings.kind:
            return self
        if cov_type == "nonrobust" and self.model.weights is None:
            return super().with_covariance("naive")
        raise ClusterFormulaError(
            f"This GEE has no cov_type={cov_type!r}. Leave cov_type out for errors and tests that "
            "are robust within groups, or pass 'fit' for the fit's own."
        )


class SeveralOutcomesGEE(Model, model=(NominalGEE, OrdinalGEE)):
    """These derive from GEE, but have no single mean."""

    advice = "Compare mnlogit or OrderedModel instead, and pass groups=."
