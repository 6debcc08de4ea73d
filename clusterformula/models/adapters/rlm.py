"""``rlm``. Its ``weights`` are a by-product of fitting, so no row counts for more than another."""

import numpy as np
from statsmodels.genmod.families import links
from statsmodels.robust.robust_linear_model import RLM

from clusterformula.arrays import Floats
from clusterformula.models.adapters.base import ModelAdapter
from clusterformula.models.algebra import Span, r_factor
from clusterformula.models.estimators.base import Solution
from clusterformula.models.observations import DesignRows


class RLMAdapter(ModelAdapter, model=RLM):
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

    def fit_line(self, rows: DesignRows) -> Floats:
        options = {key: self.result.fit_options[key] for key in ("scale_est", "conv")}
        if options["scale_est"] == "fixed":
            options = {"start_scale": self.result.scale, "update_scale": False}
        model = RLM(rows.observations.response, rows.columns.T, M=self.model.M)
        return np.asarray(model.fit(**options).params)
