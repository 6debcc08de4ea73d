"""``logit``, ``probit`` and ``poisson``, which are GLMs under other names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from statsmodels.discrete.discrete_model import Logit, Poisson, Probit
from statsmodels.genmod import families

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.models.adapters.glm import FamilyAdapter
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.models.estimators.base import Estimator, Result, Solved, TrainingFit
from clusterformula.models.estimators.generalized_linear import GeneralizedLinear
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import FactorRows


class _ForShares(GeneralizedLinear):
    """Between 0 and 1, the likelihood that ``logit`` and ``probit`` report is not the binomial."""

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved], results: Mapping[str, Result]
    ) -> dict[str, TrainingFit]:
        return {
            name: replace(fit, log_likelihood=float(results[name].llf))
            for name, fit in super().training_fits(rows, fits, results).items()
        }


class _DiscreteAdapter(FamilyAdapter):
    row_keywords: ClassVar[tuple[str, ...]] = ("offset",)

    @property
    def comparison_estimator(self) -> Estimator | None:
        if isinstance(self.family, families.Binomial) and not self._is_binary:
            return _ForShares(self.family, is_binary=False)
        return self.estimator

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


class LogitAdapter(_DiscreteAdapter, model=Logit):
    family = families.Binomial()


class ProbitAdapter(_DiscreteAdapter, model=Probit):
    family = families.Binomial(families.links.Probit())


class PoissonAdapter(_DiscreteAdapter, model=Poisson):
    row_keywords = ("offset", "exposure")
    family = families.Poisson()
