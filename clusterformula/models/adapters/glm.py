"""``glm``."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from clusterformula.arrays import Floats, Ints
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.adapters.base import ModelAdapter
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.models.estimators.base import Estimator, Result
from clusterformula.models.estimators.family_figures import (
    FREQUENCIES,
    FamilyFigures,
    ScaleOption,
    has_unit_scale,
)
from clusterformula.models.estimators.generalized_linear import GeneralizedLinear
from clusterformula.models.observations import Observations
from clusterformula.models.responses import Arguments, first_level, with_trials

_MEANS = np.array([0.1, 0.4, 0.9])


class FamilyAdapter(ModelAdapter):
    """For every class that amounts to a GLM family."""

    can_wait: ClassVar[bool] = True

    @property
    def family(self) -> Any:
        return self.model.family

    @property
    def link(self) -> Any:
        return self.family.link

    @property
    def estimator(self) -> Estimator | None:
        return self.mean_estimator

    @cached_property
    def mean_estimator(self) -> GeneralizedLinear:
        return GeneralizedLinear(self.family, self._is_binary)

    @cached_property
    def _is_binary(self) -> bool:
        if not isinstance(self.family, families.Binomial):
            return False
        response = self.observations.response
        return bool(((response == 0) | (response == 1)).all())

    @property
    def outcome(self) -> str | None:
        return first_level(list(map(str, self.endog.columns)))

    def observe(self, endog: Floats, arguments: Arguments) -> Observations:
        observations = super().observe(endog, arguments)
        frequencies = arguments.get("freq_weights")
        if frequencies is not None and frequencies is not observations.counts:
            observations = replace(
                observations, extras={**observations.extras, FREQUENCIES: frequencies}
            )
        return with_trials(observations, endog)


class GLMAdapter(FamilyAdapter, model=GLM):
    row_keywords: ClassVar[tuple[str, ...]] = ("offset", "exposure", "freq_weights", "var_weights")
    solves_by_pseudo_inverse = True

    @property
    def name(self) -> str:
        return f"GLM ({type(self.family).__name__})"

    @property
    def description(self) -> str:
        options = {key: getattr(self.family, key, None) for key in ("alpha", "var_power")}
        given = [f"{key}={value}" for key, value in options.items() if value is not None]
        return ", ".join([f"{type(self.link).__name__} link", *given])

    @property
    def comparison_estimator(self) -> Estimator | None:
        if self.estimator is not self.mean_estimator or not self.can_refit:
            return self.estimator
        return GeneralizedLinear(self.family, self._is_binary, self._scale_option)

    def options(self, rows: Ints) -> dict[str, Any]:
        """A link or a variance function is known by its values: its name hides its parameters."""
        with np.errstate(all="ignore"):
            values = {"link": self.link(_MEANS), "variance function": self.family.variance(_MEANS)}
        return {**super().options(rows), **values, **self._fit_choices()}

    def _fit_choices(self) -> dict[str, Any]:
        scale = self._scale_option
        return {
            "scale=": [scale == "X2", scale == "dev", scale if isinstance(scale, float) else 0.0],
            "method=, which decides the errors": self._has_observed_information,
        }

    def observe(self, endog: Floats, arguments: Arguments) -> Observations:
        if len(endog) == 1 and np.any(getattr(self.model, "n_trials", 1) != 1):
            raise ClusterFormulaError(
                "n_trials= is not supported. Give the numbers of trials as var_weights=, or write "
                "the response as successes + failures."
            )
        return super().observe(endog, arguments)

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        result = super().fit(model, start, settings)
        if not settings.is_robust and self._has_observed_information:
            # Every method has the same optimum, and only IRLS copes with redundant columns.
            inverse = _inverse_information(result, is_observed=True)
            vars(result._results).update(normalized_cov_params=inverse, method=self.result.method)
        return result

    @cached_property
    def _has_observed_information(self) -> bool:
        """Methods other than IRLS invert the Hessian, unless cov_type="eim" left no trace of it."""
        if str(getattr(self.result, "method", "irls")).lower() == "irls":
            return False
        own = np.diag(self.result.normalized_cov_params)
        expected = np.diag(_inverse_information(self.result, is_observed=False))
        return not (self.settings.is_robust or np.allclose(own, expected, rtol=1e-6, atol=0))

    def detached(self) -> ModelAdapter:
        # These are read from the rows now, and cached.
        self._fit_choices()
        return super().detached()

    def model_options(self) -> dict[str, Any]:
        return {"family": copy.copy(self.mean_estimator.family)}

    def fit_options(self, start: Floats) -> dict[str, Any]:
        # statsmodels' own start can overflow on a column in large units.
        return {"start_params": start, "scale": self._scale_option}

    @cached_property
    def _scale_option(self) -> ScaleOption:
        """Worked out from the result's own scale. The model remembers only its latest fit."""
        scale = float(self.result.scale)
        if scale == 1 and has_unit_scale(self.family):
            return None
        observations = self.observations
        with np.errstate(all="ignore"):
            means = self.link.inverse(self.model.exog @ self.coefficients + observations.offset)
            figures = FamilyFigures(self.mean_estimator, self.mean_estimator.family)
            errors = figures.errors(observations, means)
            totals = {"X2": errors.pearson_without_trials, "dev": errors.deviance}
            for option, total in totals.items():
                if np.isclose(total / self.result.df_resid, scale, rtol=1e-5, atol=0):
                    return option
        return scale if np.isfinite(scale) and scale > 0 else None


def _inverse_information(result: Result, is_observed: bool) -> Floats:
    """At a dispersion of 1."""
    information = -result.model.hessian(np.asarray(result.params), 1.0, observed=is_observed)
    units = np.sqrt(np.abs(np.diag(information))) + np.finfo(float).tiny ** 0.5
    products = np.outer(units, units)
    inverse: Floats = np.linalg.pinv(information / products, hermitian=True) / products
    return inverse
