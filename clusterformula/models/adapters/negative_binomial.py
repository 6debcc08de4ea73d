"""``negativebinomial``, and the other count models that estimate a dispersion."""

from typing import Any

import numpy as np
from statsmodels.discrete import discrete_model
from statsmodels.genmod import families

from clusterformula.arrays import Floats
from clusterformula.models.adapters.base import ModelAdapter
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.models.estimators.base import Estimator, MeanEstimator, Result, Solution
from clusterformula.models.estimators.negative_binomial import NegativeBinomial, count_glm
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows

# statsmodels' likelihood is undefined at alpha = 0, so a result there reports this.
_LEAST_ALPHA = 1e-8
# Where the variance exceeds Poisson's by a smaller share, statsmodels' Hessian in alpha is noise.
_NO_OVERDISPERSION = 1e-3
# With an infinite tolerance, statsmodels builds its result at the start that it is given.
_STAY = {"method": "bfgs", "gtol": np.inf, "disp": False, "skip_hessian": True}
_COVARIANCE_ATTRIBUTES = ("cov_type", "cov_kwds", "use_t", "df_resid_inference", "n_groups")


class CountAdapter(
    ModelAdapter, model=(discrete_model.NegativeBinomialP, discrete_model.GeneralizedPoisson)
):
    row_keywords = ("offset", "exposure")
    advice = "Compare negativebinomial, with loglike_method='nb2' or 'nb1', or else poisson."
    link = families.links.Log()
    mean_estimator = count_glm(0.0)

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        if solution is not None:
            return super().shortfall(rows, solution)
        # Without overdispersion alpha lies on a boundary, where its score is not 0.
        free = slice(None if abs(self.parameters[-1]) > _NO_OVERDISPERSION else -1)
        with np.errstate(all="ignore"):
            score = self.model.score(self.parameters)[free]
            hessian = self.model.hessian(self.parameters)[free, free]
        if not np.isfinite(hessian).all():
            return np.inf
        root = _inverse_root(hessian)
        return float(np.square(score @ root).sum())


class NegativeBinomialAdapter(CountAdapter, model=discrete_model.NegativeBinomial):
    @property
    def description(self) -> str:
        return str(self.model.loglike_method)

    @property
    def _is_geometric(self) -> bool:
        return self.description == "geometric"

    @property
    def _power(self) -> int:
        return 1 if self.description == "nb1" else 2

    @property
    def estimator(self) -> Estimator:
        return NegativeBinomial(self._power, fixed_alpha=1.0 if self._is_geometric else None)

    line_estimator = estimator

    @property
    def score_estimator(self) -> MeanEstimator | None:
        """At its fitted alpha, NB2 is a GLM, and the error in alpha does not reach its means.

        NB1 takes the errors of a Poisson fit, which has the same variance up to a factor.
        """
        if not self.can_refit:
            return None
        if self._is_geometric:
            return count_glm(1.0)
        return count_glm(self.parameters[-1] if self._power == 2 else 0.0)

    def _is_poisson(self, parameters: Floats) -> bool:
        if self._is_geometric:
            return False
        excess = parameters[-1] * self.observations.response.mean() ** (self._power - 1)
        return bool(excess < _NO_OVERDISPERSION or parameters[-1] <= _LEAST_ALPHA)

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        if self._is_geometric:
            return super().is_at(solution, columns)
        has_alpha = np.isclose(self.parameters[-1], solution.coefficients[-1], rtol=1e-4, atol=0)
        return bool(has_alpha) and super().is_at(solution, columns)

    @property
    def solved_coefficients(self) -> Floats:
        return np.append(self.parameters, 1.0) if self._is_geometric else self.parameters

    def start_from(self, solution: Solution) -> Floats:
        return solution.coefficients[:-1] if self._is_geometric else solution.coefficients

    def model_options(self) -> dict[str, Any]:
        return {"loglike_method": self.model.loglike_method}

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        if self._is_poisson(start):
            return self._fit_within(model, start, settings, list(range(model.exog.shape[1])))
        return _result_at(model, start, settings)

    def fit_collinear(
        self, model: Any, start: Floats, settings: CovarianceSettings, columns: Factorization
    ) -> Result:
        """Redundant columns stay at 0."""
        kept = columns.independent()
        width = model.exog.shape[1]
        linear = columns.columns @ start[:width]
        own_start = np.concatenate([np.zeros(width), start[width:]])
        own_start[kept] = np.linalg.lstsq(columns.columns[:, kept], linear, None)[0]
        return self._fit_within(model, own_start, settings, kept)

    def _fit_within(
        self, model: Any, start: Floats, settings: CovarianceSettings, kept: list[int]
    ) -> Result:
        """Where the Hessian has no inverse, the covariance is that of the parameters left free.

        Those are the coefficients of the `kept` columns, and alpha unless it lies at 0.
        """
        start = start.copy()
        covariance = np.zeros((len(start), len(start)))
        offset = getattr(model, "offset", 0.0) + getattr(model, "exposure", 0.0)
        arguments = {
            "endog": model.endog,
            "exog": model.exog[:, kept],
            "offset": offset + np.zeros(len(model.endog)),
        }
        if self._is_poisson(start):
            start[-1] = max(start[-1], _LEAST_ALPHA)
            covariance[-1, -1] = np.nan
            free = kept
            smaller = discrete_model.Poisson(**arguments)
        else:
            free = [*kept, *range(model.exog.shape[1], len(start))]
            smaller = discrete_model.NegativeBinomial(**arguments, **self.model_options())
        within = _result_at(smaller, start[free], settings)
        covariance[np.ix_(free, free)] = within.cov_params()

        result = model.fit(start_params=start, **_STAY)
        attributes = vars(result._results)
        attributes.update(normalized_cov_params=covariance, cov_params_default=covariance)
        for name in _COVARIANCE_ATTRIBUTES:
            if hasattr(within, name):
                attributes[name] = getattr(within, name)
        return result


def _result_at(model: Any, parameters: Floats, settings: CovarianceSettings) -> Result:
    """A cluster without events leaves a curvature of about 0, of either sign.

    statsmodels would then give no covariance at all. Here that cluster alone has a huge variance.
    """
    result = model.fit(start_params=parameters, **_STAY, **settings.fit_options())
    root = _inverse_root(model.hessian(parameters))
    result._results.normalized_cov_params = root @ root.T
    return result


def _inverse_root(hessian: Floats) -> Floats:
    units = 1 / np.sqrt(np.abs(np.diag(hessian)) + np.finfo(float).tiny)
    curvatures, directions = np.linalg.eigh(hessian * np.outer(units, units))
    root: Floats = units[:, None] * directions / np.sqrt(np.abs(curvatures) + np.finfo(float).eps)
    return root
