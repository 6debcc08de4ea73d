"""Linear models: ``ols``, ``wls``, ``gls``, ``glsar`` and ``rlm``.

The first three are least squares, as long as the errors are independent. The others have means with
the fit's own covariance, and no comparison.
"""

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.genmod.families import links
from statsmodels.regression.linear_model import GLS, GLSAR, OLS, WLS
from statsmodels.robust.robust_linear_model import RLM

from clusterformula.arrays import Floats, Ints
from clusterformula.models.base import MeanModel, Model
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.solvers.algebra import Span, r_factor
from clusterformula.solvers.estimator import Result, Solution
from clusterformula.solvers.rows import Arguments, DesignRows

_MOST_STEPS = 1000
_CORRELATED = "For a time series, compare ols with cov_type='HAC'; for groups, mixedlm or gee."


class Linear(MeanModel, model=OLS):
    link = links.Identity()
    is_least_squares = True
    solves_by_pseudo_inverse = True
    is_closed_form = True


class Weighted(Linear, model=WLS):
    row_keywords = ("weights",)


class Generalized(Linear, model=GLS):
    """With independent errors this is weighted least squares, with weights 1 / sigma."""

    advice = _CORRELATED

    @cached_property
    def _variances(self) -> Floats | None:
        """None where the errors are correlated."""
        sigma = self.model.sigma
        if sigma is None:
            return np.ones(len(self.model.exog))
        if sigma.ndim == 1:
            return np.array(sigma, dtype=float)
        is_diagonal = np.count_nonzero(sigma) == len(sigma)
        return np.diag(sigma).copy() if is_diagonal else None

    @property
    def can_solve(self) -> bool:
        return self._variances is not None

    @cached_property
    def row_arguments(self) -> Arguments:
        if self._variances is None or self.model.sigma is None:
            return {}
        return {"weights": 1 / self._variances}

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        assert self._variances is not None
        sigma = self._variances[rows]
        return type(self.model)(self.endog.iloc[rows], exog, sigma=sigma, **formula)


class WithAutoregression(Model, model=GLSAR):
    advice = _CORRELATED
    link = links.Identity()
    solves_by_pseudo_inverse = True


class Robust(Model, model=RLM):
    """Its ``weights`` are a by-product of fitting, so no row counts for more than another."""

    advice = "For a fit that resists outliers, compare quantreg at the median."
    link = links.Identity()
    solves_by_pseudo_inverse = True
    statistic = "robust mean"

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        if not self.result.scale:
            return 0.0
        errors = rows.observations.response - rows.linear(self.coefficients)
        scores = self.model.M.psi(errors / self.result.scale)
        r = r_factor(rows.columns, further=[scores])
        explained = Span.of(r[:, :-1]).basis.T @ r[:, -1]
        # Rounding error is all that is left of the scores where most rows are fitted exactly.
        return float(explained @ explained / (np.square(scores).mean() + 1e-6))

    def resumed(self) -> Floats:
        return self.parameters

    def model_options(self) -> dict[str, Any]:
        return {"M": self.model.M}

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        """statsmodels' usual test of convergence stops early on a response in large units."""
        options = {**self._scale_options, "cov": self.result.fit_options["cov"]}
        return model.fit(start_params=start, conv="coefs", maxiter=_MOST_STEPS, **options)

    def fit_line(self, rows: DesignRows) -> Floats:
        model = RLM(rows.observations.response, rows.columns.T, **self.model_options())
        return np.asarray(
            model.fit(conv=self.result.fit_options["conv"], **self._scale_options).params
        )

    @property
    def _scale_options(self) -> dict[str, Any]:
        method = self.result.fit_options["scale_est"]
        if method == "fixed":
            return {"start_scale": self.result.scale, "update_scale": False}
        return {"scale_est": method}
