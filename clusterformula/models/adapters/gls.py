"""``gls`` and ``glsar``."""

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.genmod.families import links
from statsmodels.regression.linear_model import GLS, GLSAR

from clusterformula.arrays import Floats, Ints
from clusterformula.models.adapters.base import ModelAdapter
from clusterformula.models.estimators.base import Estimator
from clusterformula.models.estimators.least_squares import LeastSquares
from clusterformula.models.responses import Arguments

_CORRELATED = "For a time series, compare ols with cov_type='HAC'; for groups, mixedlm or gee."


class GLSAdapter(ModelAdapter, model=GLS):
    """With independent errors this is weighted least squares, with weights 1 / sigma."""

    advice = _CORRELATED
    link = links.Identity()
    solves_by_pseudo_inverse = True
    is_closed_form = True
    can_wait = True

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
    def estimator(self) -> Estimator | None:
        return None if self._variances is None else LeastSquares()

    @cached_property
    def row_arguments(self) -> Arguments:
        if self._variances is None or self.model.sigma is None:
            return {}
        return {"weights": 1 / self._variances}

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        assert self._variances is not None
        sigma = self._variances[rows]
        return type(self.model)(self.endog.iloc[rows], exog, sigma=sigma, **formula)


class GLSARAdapter(ModelAdapter, model=GLSAR):
    advice = _CORRELATED
    link = links.Identity()
    solves_by_pseudo_inverse = True
