"""``ols`` and ``wls``."""

from statsmodels.genmod.families import links
from statsmodels.regression.linear_model import OLS, WLS

from clusterformula.models.adapters.base import ModelAdapter
from clusterformula.models.estimators.base import Estimator
from clusterformula.models.estimators.least_squares import LeastSquares


class OLSAdapter(ModelAdapter, model=OLS):
    link = links.Identity()
    solves_by_pseudo_inverse = True
    is_closed_form = True
    can_wait = True

    @property
    def estimator(self) -> Estimator | None:
        return LeastSquares()


class WLSAdapter(OLSAdapter, model=WLS):
    row_keywords = ("weights",)
