"""``mnlogit`` and ``OrderedModel``, which give each outcome of the response a probability."""

import warnings
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.sm_exceptions import HessianInversionWarning

from clusterformula.arrays import Floats, Ints
from clusterformula.models.adapters.base import ModelAdapter
from clusterformula.models.covariance import Covariance, CovarianceSettings
from clusterformula.models.estimators.base import Result, Solution
from clusterformula.models.estimators.outcomes import (
    Multinomial,
    Ordered,
    OutcomeEstimator,
    outcomes_of,
    to_basis,
    without_redundant,
)
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations
from clusterformula.models.responses import Arguments

# In log likelihood. Every estimate is then within 0.015 standard errors of the optimum.
_NEAR_OPTIMUM = 1e-4


class OutcomeAdapter(ModelAdapter, ABC):
    has_mean_response = False
    is_solved_again = True

    @property
    @abstractmethod
    def estimator(self) -> OutcomeEstimator: ...

    @property
    @abstractmethod
    def outcome_labels(self) -> pd.Index:
        """Of the outcomes that the fitted rows have, in the model's order."""

    @abstractmethod
    def as_solved(self) -> tuple[Floats, Floats]:
        """The fit's parameters as its estimator's coefficients, and the Jacobian of that map."""

    @property
    def solved_coefficients(self) -> Floats:
        return self.as_solved()[0]

    def observe(self, endog: Floats, arguments: Arguments) -> Observations:
        if len(endog) > 1:
            # A categorical response comes as an indicator for each level.
            endog = np.where(endog.sum(axis=0) == 1, endog.argmax(axis=0), np.nan)[None]
        return super().observe(endog, arguments)

    @property
    def parameter_covariance(self) -> Floats:
        """NaN where statsmodels could not invert the Hessian."""
        result = self._unwrapped
        if result.normalized_cov_params is None and not hasattr(result, "cov_params_default"):
            return np.full((len(self.parameters),) * 2, np.nan)
        return np.asarray(result.cov_params())

    @property
    def covariance(self) -> Covariance:
        size = len(self.coefficients)
        matrix = self.parameter_covariance[:size, :size]
        return Covariance(matrix, float(self.result.df_resid), bool(self.result.use_t))

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        optimum = self.start_from(solution)
        if optimum.shape != self.parameters.shape:
            return False
        with np.errstate(all="ignore"):
            shortfall = self.model.loglike(optimum) - self.model.loglike(self.parameters)
        return bool(shortfall < _NEAR_OPTIMUM)

    def _constructed(self, endog: Any, exog: Any, **options: Any) -> Any:
        return type(self.model)(endog, exog, **options, **self.model_options())

    def fit_options(self, start: Floats) -> dict[str, Any]:
        # No step is taken. From the optimum of a separated outcome, Newton's method overflows.
        return {"start_params": start, "method": "bfgs", "gtol": np.inf, "disp": False}

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        """The covariance comes from the same fit on an orthogonal basis of the columns.

        statsmodels cannot invert the Hessian of columns that are redundant or in large units, and
        OrderedModel's numerical derivatives go wrong on them.
        """
        rows = len(model.exog)
        count = len(np.unique(model.endog))
        predictors = self.estimator.predictor_count(count)
        centers = model.exog.mean(axis=0) * self.absorbs_intercept
        centered = model.exog - centers
        summary = Factorization.of(DesignRows(Observations.plain(np.zeros(rows)), centered.T))
        basis = to_basis(without_redundant(summary), rows)
        columns = centered @ basis
        thresholds = np.eye(len(start) - predictors * len(basis))
        to_own = block_diag(*[basis] * predictors, thresholds)
        from_own = block_diag(*[columns.T @ centered / rows] * predictors, thresholds)
        if self.absorbs_intercept:
            # Centring moves the first threshold.
            width, rank = basis.shape
            to_own[width, :rank] = centers @ basis
            from_own[rank, :width] = -centers
        arguments = {keyword: getattr(model, keyword) for keyword in self.row_arguments}
        rotated = self._constructed(model.endog, columns, **arguments)
        with warnings.catch_warnings():
            # It may have no inverse where an outcome is separated. The errors are then missing.
            warnings.simplefilter("ignore", HessianInversionWarning)
            source = type(self)(super().fit(rotated, from_own @ start, settings))
            result = model.fit(**self.fit_options(start), skip_hessian=True)
        covariance = to_own @ source.parameter_covariance @ to_own.T
        described = {key: getattr(source.result, key) for key in ("cov_type", "cov_kwds")}
        if hasattr(source.result, "df_resid_inference"):
            described["df_resid_inference"] = source.result.df_resid_inference
        result._results.use_t = source.result.use_t
        vars(result._results).update(described, normalized_cov_params=covariance)
        return result


class MNLogitAdapter(OutcomeAdapter, model=MNLogit):
    estimator = Multinomial()

    @property
    def outcome_labels(self) -> pd.Index:
        values = np.unique(self.observations.response)
        if self.endog.shape[1] > 1:
            return self.endog.columns[values.astype(np.intp)]
        return _whole_if_possible(values)

    @property
    def coefficients(self) -> Floats:
        """For each outcome but the first, in turn."""
        return self.parameters

    def as_solved(self) -> tuple[Floats, Floats]:
        return self.parameters, np.eye(len(self.parameters))

    def model_options(self) -> dict[str, Any]:
        return {"check_rank": False}


class OrderedAdapter(OutcomeAdapter, model=OrderedModel):
    """Its parameters end with the first threshold, and the logarithms of the gaps to the others."""

    row_keywords = ("offset",)
    absorbs_intercept = True

    @property
    def name(self) -> str:
        return f"{type(self.model).__name__} ({self.description})"

    @property
    def description(self) -> str:
        distribution = self.model.distr
        name = getattr(getattr(distribution, "dist", distribution), "name", None)
        return {"norm": "probit", "logistic": "logit"}.get(str(name), type(distribution).__name__)

    def options(self, rows: Ints) -> dict[str, Any]:
        return {**super().options(rows), "distr=": self.model.distr.cdf(np.array([-1.0, 0.5, 2.0]))}

    @cached_property
    def estimator(self) -> OutcomeEstimator:
        return Ordered(self.model.distr)

    @property
    def outcome_labels(self) -> pd.Index:
        labels = self.model.labels[np.unique(self.model.endog)]
        return labels if isinstance(labels, pd.Index) else _whole_if_possible(labels)

    def as_solved(self) -> tuple[Floats, Floats]:
        width = len(self.coefficients)
        first = self.parameters[width]
        gaps = np.exp(self.parameters[width + 1 :])
        coefficients = np.concatenate([[-first], self.coefficients, np.cumsum(gaps)])
        jacobian = block_diag(np.roll(np.eye(width + 1), 1, axis=0), np.tri(len(gaps)) * gaps)
        jacobian[0] *= -1
        return coefficients, jacobian

    def start_from(self, solution: Solution) -> Floats:
        width = len(solution.coefficients) - (len(outcomes_of(solution)) - 2)
        intercept, slopes, cuts = np.split(solution.coefficients, [1, width])
        return np.concatenate([slopes, -intercept, np.log(np.diff(cuts, prepend=0.0))])

    def model_options(self) -> dict[str, Any]:
        # Redundant columns may add up to a constant, which statsmodels would refuse.
        return {"distr": self.model.distr, "hasconst": False}

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        """A level without rows is left out, since its two thresholds would coincide."""
        original = self.endog.iloc[rows]
        arguments = {keyword: values[rows] for keyword, values in self.row_arguments.items()}
        if original.shape[1] == 1:
            return self._constructed(original, exog, **arguments, **formula)
        levels = pd.Categorical.from_codes(self.model.endog[rows], self.model.labels, ordered=True)
        name = self.model.endog_names
        endog = pd.Series(levels.remove_unused_categories(), original.index, name=name)
        model = self._constructed(endog, exog, **arguments, **formula)
        # As from_formula leaves it, so that other rows are read in the same way.
        model.data.ynames = name
        model.data.orig_endog = original
        return model

    def _constructed(self, endog: Any, exog: Any, **options: Any) -> Any:
        if exog.shape[1]:
            return super()._constructed(endog, exog, **options)
        # With k=1 there may be no columns, and older NumPy cannot take the rank of none.
        model = super()._constructed(endog, None, **options)
        model.exog = model.data.exog = np.asarray(exog, dtype=float)
        model.data.orig_exog = exog
        return model


def _whole_if_possible(values: Floats) -> pd.Index:
    """The formula engines turn whole numbers into floats."""
    if (values % 1 == 0).all():
        return pd.Index(values.astype(np.int64))
    return pd.Index(values)
