"""``quantreg``. A cluster's figure is the average of its rows' fitted quantiles."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.genmod.families import links
from statsmodels.regression import quantile_regression
from statsmodels.regression.quantile_regression import QuantReg
from statsmodels.tools.sm_exceptions import IterationLimitWarning

from clusterformula.arrays import Floats, Ints
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.adapters.base import ModelAdapter
from clusterformula.models.algebra import Span, r_factor
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.models.estimators.base import Estimator, MeanEstimator, Result, Solution
from clusterformula.models.estimators.quantile import Density, LinearisedQuantile, Quantile
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows

# statsmodels' reweighting often needs more than its default of 1,000.
_MOST_STEPS = 10_000
# The share by which the loss of a fit that has converged may exceed the least.
_SLACK = 1e-5
_KERNELS = ("epa", "gau", "biw", "cos", "par")
_BANDWIDTHS = {
    "hsheather": quantile_regression.hall_sheather,
    "bofinger": quantile_regression.bofinger,
    "chamberlain": quantile_regression.chamberlain,
}


class QuantRegAdapter(ModelAdapter, model=QuantReg):
    link = links.Identity()
    solves_by_pseudo_inverse = True

    @property
    def _q(self) -> float:
        return float(self.result.q)

    @property
    def description(self) -> str:
        return f"q={self._q:g}"

    @property
    def statistic(self) -> str:
        return "median" if self._q == 0.5 else f"{self._q:g} quantile"

    def observed_statistics(self, labels: Ints) -> Floats:
        return pd.Series(self.observations.response).groupby(labels).quantile(self._q).to_numpy()

    @property
    def estimator(self) -> Estimator:
        return Quantile(self._q)

    line_estimator = estimator

    @cached_property
    def score_estimator(self) -> MeanEstimator:
        """statsmodels' own covariance has one density for all rows, even with vcov="robust"."""
        rows = DesignRows(self.observations, np.asarray(self.model.exog, dtype=float).T)
        return LinearisedQuantile(self._q, Density.of(rows, self._q))

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        return self._has_least_loss(solution)

    def _has_least_loss(self, solution: Solution) -> bool:
        """The best coefficients need not be unique."""
        own, least = (
            self.estimator.losses(self.observations, self.model.exog @ coefficients).sum()
            for coefficients in (self.coefficients, solution.coefficients)
        )
        return bool(own <= (1 + _SLACK) * least)

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        """On an orthogonal basis, since statsmodels' steps stall on a column such as a year."""
        options = {"q": self._q, **self._error_options}
        to_basis = Span.of(r_factor(model.exog.T)).shortest().coefficients * np.sqrt(model.nobs)
        rotated = QuantReg(model.endog, model.exog @ to_basis).fit(max_iter=_MOST_STEPS, **options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", IterationLimitWarning)
            result = model.fit(max_iter=1, **options)
        vars(result._results).update(
            {name: getattr(rotated, name) for name in ("iterations", "sparsity", "bandwidth")},
            params=to_basis @ rotated.params,
            normalized_cov_params=to_basis @ rotated.normalized_cov_params @ to_basis.T,
        )
        return result

    def options(self, rows: Ints) -> dict[str, Any]:
        return {"q": self._q, **{f"{name}={own!r}": 1 for name, own in self._error_options.items()}}

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        assert solution is not None
        return 0.0 if self._has_least_loss(solution) else super().shortfall(rows, solution)

    @cached_property
    def _error_options(self) -> dict[str, str]:
        """A result records neither kernel nor bandwidth, so they too are known by their figures."""
        errors = self.model.endog - self.model.exog @ self.coefficients
        spread = min(np.std(self.model.endog), stats.iqr(errors) / 1.34)

        def width_by(rule: str) -> float:
            reach = _BANDWIDTHS[rule](len(errors), self._q)
            return float(spread * np.diff(special.ndtri([self._q - reach, self._q + reach]))[0])

        def sparsity_by(kernel: str) -> float:
            return float(width / np.mean(quantile_regression.kernels[kernel](errors / width)))

        width = self.result.bandwidth
        with np.errstate(all="ignore"):
            rules = [rule for rule in _BANDWIDTHS if np.isclose(width_by(rule), width, atol=0)]
            sparsity = self.result.sparsity
            kernels = [own for own in _KERNELS if np.isclose(sparsity_by(own), sparsity, atol=0)]
        # Where no density could be estimated, none matches and the defaults serve.
        return {
            "vcov": self._vcov,
            "bandwidth": next(iter(rules), "hsheather"),
            "kernel": next(iter(kernels), "epa"),
        }

    @cached_property
    def _vcov(self) -> str:
        """A result does not record the option, so it is recognised by its formula."""
        inverse = np.linalg.pinv(self.model.exog.T @ self.model.exog)
        iid = self.result.sparsity**2 * self._q * (1 - self._q) * inverse
        is_iid = np.allclose(np.diag(self.result.normalized_cov_params), np.diag(iid), atol=0)
        return "iid" if is_iid else "robust"

    def with_covariance(self, cov_type: str) -> ModelAdapter:
        if cov_type != self.settings.kind:
            raise ClusterFormulaError(
                f"QuantReg has no cov_type={cov_type!r}. Leave cov_type= out, which allows for "
                "unequal spread, or pass cov_type='fit'."
            )
        return self

    def condition(self, columns: Factorization) -> float:
        """It inverts the columns' cross-products."""
        return columns.condition**2
