"""``glm``, and ``logit``, ``probit`` and ``poisson``, which are GLMs under other names.

`solvers.glm` solves them all. What differs is how statsmodels holds each: its weights and trials,
and the options that a result does not record, which are recognised by its figures.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from statsmodels.discrete.discrete_model import Logit, Poisson, Probit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.base import MeanModel
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.solvers.estimator import Result, Solved, TrainingFit
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.family_figures import FamilyFigures, ScaleOption, has_unit_scale
from clusterformula.solvers.glm import GeneralizedLinear
from clusterformula.solvers.rows import (
    FREQUENCIES,
    Arguments,
    FactorRows,
    Observations,
    first_level,
    with_trials,
)

_MEANS = np.array([0.1, 0.4, 0.9])


class _Family(MeanModel):
    """For every class that amounts to a GLM family."""

    @property
    def family(self) -> Any:
        return self.model.family

    @property
    def link(self) -> Any:
        return self.family.link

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


class GLMModel(_Family, model=GLM):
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

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, TrainingFit]:
        estimator = self.mean_estimator
        return FamilyFigures(estimator, estimator.family, self._scale_option).training_fits(
            rows, fits
        )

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

    def detached(self) -> "GLMModel":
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


class _Discrete(_Family):
    row_keywords: ClassVar[tuple[str, ...]] = ("offset",)

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, TrainingFit]:
        """Between 0 and 1, the likelihood that logit and probit report is not the binomial."""
        found = super().training_fits(rows, fits)
        if self._is_binary or not isinstance(self.family, families.Binomial):
            return found
        for name, fit in fits.items():
            own = rows.gathered().laid_out(fit.layout)
            linear = own.linear(fit.solution.coefficients) + own.observations.offset
            chances = self.link.inverse((2 * own.observations.response - 1) * linear)
            found[name] = replace(found[name], log_likelihood=float(np.log(chances).sum()))
        return found

    def fit_options(self, start: Floats) -> dict[str, Any]:
        return {"start_params": start, "disp": False, "maxiter": 100}

    def fit_collinear(
        self, model: Any, start: Floats, settings: CovarianceSettings, columns: Factorization
    ) -> Result:
        """Newton's method needs a Hessian that it can invert, so redundant columns stay at 0."""
        kept = columns.independent()
        own_start = np.zeros(len(start))
        linear = columns.columns @ start
        own_start[kept] = np.linalg.lstsq(columns.columns[:, kept], linear, rcond=None)[0]
        options = {**self.fit_options(own_start), **settings.fit_options()}
        return model._fit_zeros(keep_index=kept, **options)


class LogitModel(_Discrete, model=Logit):
    family = families.Binomial()


class ProbitModel(_Discrete, model=Probit):
    family = families.Binomial(families.links.Probit())


class PoissonModel(_Discrete, model=Poisson):
    row_keywords = ("offset", "exposure")
    family = families.Poisson()
