"""``mixedlm``: linear mixed models, with means and predictions from the fixed effects alone.

The coefficients and the residual variance are profiled out, which leaves a root of the random
effects' relative covariance, as in Bates, Maechler, Bolker and Walker (2015). After one pass for
each group's cross-products, a step costs O(groups * effects**2 * (effects + columns)).

`RandomEffects` holds their design, and gives the covariance of the rows.
"""

import copy
import re
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, stats
from statsmodels.genmod.families import links
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, VCSpec
from statsmodels.tools.sm_exceptions import ModelWarning

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks, InMemory
from clusterformula.columns import as_frame
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.averages import Averaging, ClusteredRows
from clusterformula.models.base import Model
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.models.frames import widen
from clusterformula.models.terms import formula_of
from clusterformula.solvers.algebra import r_factor
from clusterformula.solvers.estimator import MeanEstimator, Result, Solution, TrainingFit, Whitener
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.group_sums import group_codes
from clusterformula.solvers.least_squares import LeastSquares, least_squares_fit
from clusterformula.solvers.rows import DesignRows, Observations, positions, with_positions

# statsmodels inverts the covariance, so a variance of 0 is handed to it as this, in scaled units.
_LEAST_VARIANCE = 1e-8

# Of the deviance's slope, for each group. The first is asked for, and the second is accepted.
_GRADIENT_GOAL = 1e-8
_GRADIENT_LIMIT = 1e-3
_MOST_STEPS = 500
# The slope is always 0 at a root of 0, where a first step of length 1 would land from 1.
_START = 0.6
# Of the response's sum of squares: residuals below it are rounding error.
_PERFECT_FIT = 1e-24

# So small that a fit whose slopes do average 0 is hardly ever refused.
_OFF_CENTRE = 1e-4
# The likelihood is flat in a variance near 0, where statsmodels stops early and the means hold.
_SLACK = 100


class RandomEffects:
    """A `MixedLM`'s correlated effects, and then its variance components, in one table.

    Each group has its own effects for the same columns. Columns are rescaled, and correlated ones
    made orthogonal, so that the search does not depend on their units or origins.
    """

    def __init__(self, model: Any, are_correlated: bool) -> None:
        self._groups = group_codes(model.groups)
        count = len(self._groups)
        own = np.asarray(model.exog_re, dtype=float) if model.k_re else np.zeros((count, 0))
        self._to_scaled = _standardiser(own, are_correlated)
        components = [_component_design(model, matrices) for matrices in model.exog_vc.mats]
        self._scales = np.array([_row_length(component) for component in components])
        scaled = [part / scale for part, scale in zip(components, self._scales, strict=True)]
        self._design = sparse.hstack([sparse.csr_array(own @ self._to_scaled), *scaled]).tocsr()
        # Each entry of the covariance's root that may be nonzero, and the parameter that it takes.
        width = model.k_re
        first, second = np.tril_indices(width) if are_correlated else np.diag_indices(width)
        diagonal = np.arange(width, self._design.shape[1])
        self._entries = np.append(first, diagonal), np.append(second, diagonal)
        self.parameters = len(first) + len(components)
        repeats = [1] * len(first) + [component.shape[1] for component in components]
        self._owners = np.repeat(np.arange(self.parameters), repeats)

    def on_rows(self, rows: Ints) -> "GroupedEffects":
        return GroupedEffects(self._design[rows], group_codes(self._groups[rows]))

    def root(self, roots: Floats) -> Floats:
        """Of the scaled effects' covariance, relative to the residual variance."""
        width = self._design.shape[1]
        root = np.zeros((width, width))
        root[self._entries] = roots[self._owners]
        return root

    def by_parameter(self, matrix: Floats) -> Floats:
        """For each parameter, the sum of the entries of `matrix` that it fills in `root`."""
        return np.bincount(self._owners, matrix[self._entries]).astype(float)

    @property
    def identity(self) -> Floats:
        """The parameters whose `root` is the identity."""
        return np.sign(self.by_parameter(np.eye(self._design.shape[1])))

    def packed(self, roots: Floats) -> Floats:
        """As they follow the fixed effects in statsmodels' ``params``."""
        width = len(self._to_scaled)
        root = self.root(roots)[:width, :width]
        scaled = root @ root.T + _LEAST_VARIANCE * np.eye(width)
        covariance = self._to_scaled @ scaled @ self._to_scaled.T
        variances = np.square(roots[self.parameters - len(self._scales) :]) + _LEAST_VARIANCE
        return np.append(covariance[np.tril_indices(width)], variances / self._scales**2)

    def fitted_root(self, result: Any) -> Floats:
        """`root`, at the estimates of a statsmodels fit."""
        width = len(self._to_scaled)
        deviations = np.sqrt(np.maximum(result.vcomp, 0.0) / result.scale) * self._scales
        root = self.root(np.pad(deviations, (self.parameters - len(deviations), 0)))
        to_own = np.linalg.inv(self._to_scaled)
        scaled = to_own @ np.asarray(result.cov_re) @ to_own.T / result.scale
        variances, directions = np.linalg.eigh(scaled)
        root[:width, :width] = directions * np.sqrt(np.maximum(variances, 0.0))
        return root


def _standardiser(columns: Floats, may_mix: bool) -> Floats:
    """Combines `columns`, shape (rows, effects), into some with a mean square of 1."""
    lengths = np.sqrt(np.square(columns).mean(axis=0))
    lengths[lengths == 0] = 1.0
    scaled = columns / lengths
    if not (may_mix and scaled.size) or np.linalg.matrix_rank(scaled) < len(lengths):
        return np.diag(1 / lengths)
    upper = np.linalg.qr(scaled / np.sqrt(len(scaled)), mode="r")
    standardiser: Floats = np.linalg.inv(upper) / lengths[:, None]
    return standardiser


def _component_design(model: Any, matrices: list[Any]) -> Any:
    """From a matrix for each group to one for all rows, as wide as the widest."""
    parts = [sparse.coo_array(matrix) for matrix in matrices]
    members = [np.asarray(model.row_indices[label]) for label in model.group_labels]
    rows = np.concatenate([own[part.row] for own, part in zip(members, parts, strict=True)])
    columns = np.concatenate([part.col for part in parts])
    values = np.concatenate([part.data for part in parts]).astype(float)
    shape = len(model.endog), max(part.shape[1] for part in parts)
    return sparse.csr_array((values, (rows, columns)), shape)


def _row_length(matrix: Any) -> float:
    return float(np.sqrt(np.square(matrix.data).sum() / matrix.shape[0])) or 1.0


class GroupedEffects:
    """The effects' design on some rows, with columns of its own for each group."""

    def __init__(self, design: Any, groups: Ints) -> None:
        self.count = int(groups.max()) + 1
        self._width = design.shape[1]
        entries = design.tocoo()
        columns = groups[entries.row] * self._width + entries.col
        shape = len(groups), self.count * self._width
        self._design = sparse.csr_array((entries.data, (entries.row, columns)), shape)

    @cached_property
    def gram(self) -> Floats:
        """Each group's cross-products, shape (groups, effects, effects)."""
        products = (self._design.T @ self._design).tocoo()
        gram = np.zeros((self.count * self._width, self._width))
        gram[products.row, products.col % self._width] = products.data
        return gram.reshape(self.count, self._width, self._width)

    def sums(self, table: Floats) -> Floats:
        """The cross-products with `table`, from shape (any, rows) to (groups, effects, any)."""
        sums: Floats = self._design.T @ table.T
        return sums.reshape(self.count, self._width, len(table))

    def predicted(self, effects: Floats) -> Floats:
        """From shape (groups, effects, any) to (any, rows)."""
        predicted: Floats = self._design @ effects.reshape(self.count * self._width, -1)
        return predicted.T


@dataclass(frozen=True)
class MixedWhitener:
    """Multiplies by the inverse root of I + Z @ root @ root.T @ Z.T, without forming it."""

    grouped: GroupedEffects
    root: Floats

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        variances, directions = np.linalg.eigh(self.root.T @ self.grouped.gram @ self.root)
        return np.sqrt(1 + np.maximum(variances, 0.0)), self.root @ directions

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._spectrum[0]).sum())

    def __call__(self, table: Floats) -> Floats:
        deviations, directions = self._spectrum
        along = directions.transpose(0, 2, 1) @ self.grouped.sums(table)
        along /= (deviations * (deviations + 1))[..., None]
        return table - self.grouped.predicted(directions @ along)


@dataclass(frozen=True)
class _Evaluation:
    deviance: float
    gradient: Floats
    shift: Floats
    """The coefficients of the table's last row on the others."""


@dataclass(frozen=True)
class _Criterion:
    effects: RandomEffects
    grouped: GroupedEffects
    table: Floats
    """The columns, and last the response."""

    @cached_property
    def _products(self) -> tuple[Floats, Floats]:
        return self.table @ self.table.T, self.grouped.sums(self.table)

    def at(self, roots: Floats) -> _Evaluation:
        products, by_group = self._products
        gram = self.grouped.gram
        count = self.table.shape[1]
        root = self.effects.root(roots)
        inner = np.eye(len(root)) + root.T @ gram @ root
        # By Woodbury's identity, a group's inverse covariance is I - Z @ shrinkage @ Z.T.
        shrinkage = root @ np.linalg.inv(inner) @ root.T
        predicted = shrinkage @ by_group
        whitened = products - np.tensordot(by_group, predicted, axes=([0, 1], [0, 1]))
        shift = np.linalg.lstsq(whitened[:-1, :-1], whitened[:-1, -1], rcond=None)[0]
        to_residuals = np.append(-shift, 1.0)
        squares = max(to_residuals @ whitened @ to_residuals, np.finfo(float).eps)
        scores = (by_group - gram @ predicted) @ to_residuals
        slope = (gram - gram @ shrinkage @ gram).sum(axis=0) - scores.T @ scores * count / squares
        return _Evaluation(
            deviance=count * np.log(squares) + np.linalg.slogdet(inner)[1].sum(),
            gradient=self.effects.by_parameter(2 * slope @ root),
            shift=shift,
        )

    def minimum(self) -> tuple[Floats, bool]:
        """The parameters, and whether the search converged."""

        def per_group(roots: Floats) -> tuple[float, Floats]:
            point = self.at(roots)
            return point.deviance / self.grouped.count, point.gradient / self.grouped.count

        options: Any = {"gtol": _GRADIENT_GOAL, "ftol": 1e-13, "maxiter": _MOST_STEPS}
        start = _START * self.effects.identity
        found = optimize.minimize(per_group, start, jac=True, method="L-BFGS-B", options=options)
        # Relative to large roots, since the slope also fades where a variance grows without end.
        slopes = np.abs(found.jac) * np.maximum(np.abs(found.x), 1.0)
        return found.x, bool(slopes.max() < _GRADIENT_LIMIT)


class Mixed(Model, model=MixedLM):
    link = links.Identity()
    loss = LeastSquares.loss
    mark_of_fit = "reml"
    keeps_reml = False
    """REML likelihoods of different fixed effects cannot be compared, so refits are by ML."""

    @property
    def description(self) -> str:
        names = self._variance_names
        # A lone intercept is named after the groups, or not, by how they were passed.
        if len(names) == self.model.k_re == 1 and (self.model.exog_re == 1).all():
            return "random intercepts"
        kind = "random" if self._free is None else "uncorrelated random"
        return f"{kind} effects ({', '.join(names)})"

    @property
    def declared_groupings(self) -> list[Ints]:
        return [group_codes(self.model.groups)]

    @property
    def group_column(self) -> str | None:
        """statsmodels names a random intercept after it."""
        has_intercept = self.model.k_re and (self.model.exog_re[:, 0] == 1).all()
        name = self.model.data.exog_re_names[0] if has_intercept else None
        return None if name in ("Group", "Group Var") else name

    def options(self, rows: Ints) -> dict[str, Any]:
        options = {"re_formula=": self.model.exog_re[rows]} if self.model.k_re else {}
        # Z Z' is all that a component adds to the covariance, and one product with it shows it.
        probe = np.sqrt(np.arange(len(rows)) + np.pi)[None]
        groups = group_codes(self.declared_groupings[0][rows])
        for name, matrices in zip(self.model.exog_vc.names, self.model.exog_vc.mats, strict=True):
            effects = GroupedEffects(_component_design(self.model, matrices)[rows], groups)
            options[f"variance component {name!r}"] = effects.predicted(effects.sums(probe))
        return options

    @property
    def is_penalised(self) -> bool:
        return super().is_penalised or self.model.fe_pen is not None

    @property
    def solved_coefficients(self) -> Floats:
        return self.parameters

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        """In deviance. The `solution` is by ML, which a REML fit must be as good as."""
        if solution is None or solution.whitener is None:
            return 0.0
        basis = solution.span.coefficients.T @ rows.columns
        residuals = rows.observations.response - rows.linear(self.coefficients)
        count = len(residuals) - self.result.reml * len(basis)

        def deviance(whitener: Any, is_solved: bool) -> float:
            r = r_factor(whitener(np.vstack([basis, residuals])))
            squares = r[-1, -1] ** 2 if is_solved else r[:, -1] @ r[:, -1]
            restriction = self.result.reml * np.log(np.diag(r)[:-1] ** 2).sum()
            return float(count * np.log(squares) + whitener.log_determinant + restriction)

        with np.errstate(all="ignore"):
            excess = deviance(self.whitener, False) - deviance(solution.whitener, True)
        return excess / _SLACK

    @property
    def frame_caveat(self) -> str | None:
        """statsmodels leaves no trace of the cut, but for columns that are sorted and few."""
        frame = as_frame(self.model.data.frame)
        if not isinstance(frame, pd.DataFrame) or not frame.columns.is_monotonic_increasing:
            return None
        components = [names[0] for names in self.model.exog_vc.colnames]
        slopes = [name for name in self.model.data.exog_re_names if name != self.group_column]
        words = re.findall(r"\w+", str([formula_of(self.model), slopes, components]))
        if not frame.columns.isin(words).all():
            return None
        return (
            "With missing='drop', mixedlm keeps only the complete rows and the formulas' columns "
            "of your frame. Fit it to data.dropna(subset=[...]) instead, with groups= as a "
            "column's name."
        )

    @cached_property
    def random_effects(self) -> Floats | None:
        if not self._predicts_effects:
            return None
        return np.asarray(self.result.fittedvalues - self.model.exog @ self.coefficients)

    @property
    def _predicts_effects(self) -> bool:
        """statsmodels does not where their covariance is singular."""
        count = self.model.k_re
        return bool(not count or np.linalg.matrix_rank(self.result.cov_re) == count)

    def clustered_rows(self, term: ClusterTerm, averaging: Averaging) -> InMemory[ClusteredRows]:
        self._require_centred_means()
        return super().clustered_rows(term, averaging)

    def _require_centred_means(self) -> None:
        """A random slope without a fixed one is taken to average 0. The data may deny that."""
        columns = np.asarray(self.model.exog, dtype=float)
        for position, name in enumerate(self.model.data.exog_re_names):
            slope = self.model.exog_re[:, position]
            left = slope - columns @ np.linalg.lstsq(columns, slope, None)[0]
            if np.allclose(left, 0, atol=1e-8 * np.abs(slope).max()):
                continue
            if not self._predicts_effects:
                continue
            effects = [own.iloc[position] for own in self.result.random_effects.values()]
            if stats.ttest_1samp(effects, 0).pvalue < _OFF_CENTRE:
                raise ClusterFormulaError(
                    f"The random effects of {name} average {np.mean(effects):.3g}, not 0, so "
                    "they hold a trend that means from the fixed effects would miss. Add "
                    f"{name} to the formula's fixed terms, or take it out of re_formula."
                )

    @cached_property
    def observations(self) -> Observations:
        return with_positions(super().observations)

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        chunk = rows.gathered()
        observations = chunk.observations
        columns = chunk.columns
        span = factorization.span.shortest()
        grouped = self._effects.on_rows(positions(observations))
        coefficients = span.solve(factorization.response)
        # Least-squares residuals on an orthonormal basis keep the cross-products accurate.
        residuals = observations.response - coefficients @ columns
        size = float(np.linalg.norm(residuals))
        roots: Floats = np.zeros(self._effects.parameters)
        has_converged = True
        if size**2 > _PERFECT_FIT * np.square(observations.response).sum():
            table = np.vstack([span.coefficients.T @ columns, residuals / size])
            criterion = _Criterion(self._effects, grouped, table)
            roots, has_converged = criterion.minimum()
            coefficients = coefficients + span.coefficients @ criterion.at(roots).shift * size
        return Solution(
            coefficients=np.concatenate([coefficients, self._effects.packed(roots)]),
            span=span,
            has_converged=has_converged,
            whitener=MixedWhitener(grouped, self._effects.root(roots)),
        )

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        return solution.coefficients[: len(rows.columns)] @ rows.columns

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        return np.square(observations.response - predicted)

    def as_mean(self, solution: Solution) -> MeanEstimator:
        return LeastSquares()

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization
    ) -> TrainingFit:
        own = rows.gathered()
        residuals = own.observations.response - self.predict(solution, own)
        whitener = solution.whitener
        assert isinstance(whitener, MixedWhitener)
        count = len(residuals)
        sse = residuals @ residuals
        total = np.square(summary.constant.residuals(summary.response)).sum()
        variance = np.square(whitener(residuals[None])).mean()
        with np.errstate(divide="ignore", invalid="ignore"):
            deviance = count * (np.log(2 * np.pi * variance) + 1) + whitener.log_determinant
            figures = {"sse": sse, "rmse": np.sqrt(sse / count), "r2": 1 - sse / total}
        plain = least_squares_fit(summary)
        return replace(
            plain,
            figures=figures,
            parameters=summary.span.rank + self._effects.parameters + 1,
            log_likelihood=-deviance / 2,
            deviance=deviance,
            dispersion=1.0,
            has_failed=not solution.has_converged,
            remedy="Try fewer random effects.",
        )

    @property
    def score_estimator(self) -> MeanEstimator | None:
        return self.mean_estimator if self.can_refit else None

    @cached_property
    def whitener(self) -> Whitener:
        grouped = self._effects.on_rows(positions(self.observations))
        return MixedWhitener(grouped, self._effects.fitted_root(self.result))

    @cached_property
    def _effects(self) -> RandomEffects:
        return RandomEffects(self.model, are_correlated=self._free is None)

    @property
    def _variance_names(self) -> list[str]:
        return list(self.model.data.param_names[self.model.k_fe :])

    @property
    def _free(self) -> Any:
        """The fit's ``free=``, if it holds some parameter fixed."""
        free = self.result.freepat
        return None if free is None or free.get_packed(False, has_fe=True).all() else free

    @property
    def can_refit(self) -> bool:
        """Of all that ``free=`` can fix, only correlations of 0 carry over."""
        if self.is_penalised or self.result.cov_pen is not None:
            return False
        free = self._free
        if free is None:
            return super().can_refit
        is_diagonal = np.array_equal(free.cov_re, np.eye(self.model.k_re))
        is_zero = not np.tril(self.result.cov_re, -1).any()
        return bool(is_diagonal and is_zero and np.all(free.fe_params) and np.all(free.vcomp))

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        """REML likelihoods of different fixed effects cannot be compared."""
        return not self.result.reml and super().is_at(solution, columns)

    def at_optimum(self) -> Model:
        """Its own design is solved again by its own criterion."""
        twin = copy.copy(self)
        twin.keeps_reml = bool(self.result.reml)
        solved = Model.at_optimum(twin)
        return self if solved is twin else solved

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        own = self.model
        model = type(own)(
            self.endog.iloc[rows],
            exog,
            groups=np.asarray(own.groups)[rows],
            exog_re=own.exog_re[rows] if own.k_re else None,
            exog_vc=self._components(rows),
            use_sqrt=own.use_sqrt,
            **formula,
        )
        model.data.param_names = [*model.exog_names, *self._variance_names]
        model.data.exog_re_names = list(own.data.exog_re_names)
        model.data.exog_re_names_full = list(own.data.exog_re_names_full)
        return model

    def _components(self, rows: Ints) -> VCSpec:
        """statsmodels holds a matrix for each component and group."""
        own = self.model
        is_used = np.zeros(len(own.endog), dtype=bool)
        is_used[rows] = True
        members = [np.flatnonzero(is_used[own.row_indices[label]]) for label in own.group_labels]
        present = [group for group, used in enumerate(members) if len(used)]
        names = []
        matrices = []
        for own_names, own_matrices in zip(own.exog_vc.colnames, own.exog_vc.mats, strict=True):
            names.append([own_names[group] for group in present])
            matrices.append([own_matrices[group][members[group]] for group in present])
        return VCSpec(list(own.exog_vc.names), names, matrices)

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        params = MixedLMParams.from_packed(start, model.k_fe, model.k_re, False, has_fe=True)
        free = self._free
        if free is not None:
            free = MixedLMParams.from_components(np.ones(model.k_fe), free.cov_re, vcomp=free.vcomp)
        # `solve` judges convergence. statsmodels warns of any variance below 0.01.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ModelWarning)
            warnings.filterwarnings("ignore", ".*[Rr]andom effects covariance")
            return model.fit(params, reml=self.keeps_reml, free=free, method="bfgs", gtol=1e-3)

    def fit_collinear(
        self, model: Any, start: Floats, settings: CovarianceSettings, columns: Factorization
    ) -> Result:
        """statsmodels inverts the columns' cross-products, so redundant columns stay at 0."""
        kept = columns.independent()
        exog = model.data.orig_exog.iloc[:, kept]
        narrow = MixedLM(model.data.orig_endog, exog, model.groups, model.exog_re, model.exog_vc)
        result = self.fit(narrow, np.append(start[kept], start[model.k_fe :]), settings)
        widen(result, model, kept, attributes=())
        model.reml = self.keeps_reml
        own = result._results
        own.k_fe = own.params_object.k_fe = model.k_fe
        own.fe_params = own.params_object.fe_params = own.params[: model.k_fe]
        return result

    def with_covariance(self, cov_type: str) -> Model:
        if cov_type != self.settings.kind:
            raise ClusterFormulaError(
                f"MixedLM has no cov_type={cov_type!r}. Leave cov_type out for errors and tests "
                "that are robust within groups, or pass 'fit' for the model's own."
            )
        return self
