"""Where statsmodels keeps things, across its versions and model classes."""

from typing import Any, NamedTuple

import numpy as np
import statsmodels.formula
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats
from clusterformula.errors import ClusterFormulaError

# statsmodels 0.15 added a choice of engine, and renamed the stored design.
_HAS_ENGINES = hasattr(statsmodels.formula, "options")
SPEC_ATTRIBUTE = "model_spec" if _HAS_ENGINES else "design_info"

_LINKS = {
    **dict.fromkeys(["OLS", "WLS", "GLS", "RLM", "QuantReg", "MixedLM"], links.Identity),
    **dict.fromkeys(["Poisson", "NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson"], links.Log),
    "Logit": links.Logit,
    "Probit": links.Probit,
}


class Response(NamedTuple):
    """The fitted rows' side of a model with one linear predictor."""

    values: Floats
    weights: Floats
    """What each row counts for in an average."""
    counts: Floats
    """How many observations each row stands for."""
    offset: Floats
    """Added to the linear predictor; includes the log of the exposure."""
    link: Any


def current_engine_name() -> str:
    return str(statsmodels.formula.options.formula_engine) if _HAS_ENGINES else "patsy"


def spec_of(model_data: Any) -> Any:
    """The engine's learned design, or None for a model without a formula."""
    return getattr(model_data, SPEC_ATTRIBUTE, None)


def response_of(result: Any) -> Response:
    model = result.model
    name, ones = type(model).__name__, np.ones(len(model.endog))

    def per_row(attribute: str, default: float) -> Floats:
        value = getattr(model, attribute, None)
        return ones * (default if value is None else np.asarray(value, dtype=float))

    if name not in (*_LINKS, "GLM", "GEE"):
        raise ClusterFormulaError(
            f"{name} has no single mean response on one linear predictor, so cluster means are not defined for it. "
            "Use cf.assign(fit, data) to label the rows, and summarise fit.predict by that label."
        )
    # In other classes, `weights` is a by-product of the fitting algorithm.
    weights = per_row("weights", 1) if name in ("WLS", "GEE") else ones
    counts = per_row("freq_weights", 1)
    if name == "GLM":
        weights = counts * per_row("var_weights", 1) * per_row("n_trials", 1)
    link = _LINKS[name]() if name in _LINKS else model.family.link
    return Response(
        np.asarray(model.endog, dtype=float), weights, counts, per_row("offset", 0) + per_row("exposure", 0), link
    )
