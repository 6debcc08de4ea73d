"""A shuffled frame with gaps, and the models that are fitted to it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from patsy import EvalEnvironment

from clusterformula import kcluster  # noqa: F401  (the formulas name it)

TERM = "C(kcluster(x, k=3))"
READY_MADE = "C(band)"
RESPONSES = ["y", "yes", "visits", "cost", "spend"]
# For gee, mixedlm and phreg, statsmodels 0.14 looks for names short of the caller.
EVAL_ENV = EvalEnvironment.capture()


def make_frame(seed, rows=240):
    """Three groups far apart in x, so `band` is the cluster that any fold or sample must find."""
    rng = np.random.default_rng(seed)
    band = rng.permutation(np.arange(rows) % 3)
    frame = pd.DataFrame({"band": band.astype(float)})
    frame["x"] = 10.0 * (band + 1) + rng.uniform(-1, 1, rows)
    frame["z"] = rng.normal(0.3 * band, 1)
    frame["site"] = rng.permutation(np.arange(rows) % 20)
    frame["years"] = rng.uniform(0.5, 2, rows) * (band + 1)
    frame["log_years"] = np.log(frame.years)
    frame["survey"] = rng.uniform(0.5, 3, rows)
    frame["survey_zeros"] = frame.survey * (rng.random(rows) > 0.15)
    frame["repeats"] = rng.integers(1, 4, rows)
    frame["repeats_zeros"] = rng.integers(0, 4, rows)
    site_effect = rng.normal(0, 0.3, 20)[frame.site]
    signal = np.array([-0.5, 0.7, 0.0])[band] + 0.4 * frame.z + site_effect
    frame["y"] = 3 + signal + rng.normal(0, 0.5 + 0.3 * band)
    frame["yes"] = (rng.random(rows) < 1 / (1 + np.exp(-signal))).astype(float)
    frame["cost"] = np.exp(signal) * rng.gamma(3, 1 / 3, rows)
    frame["visits"] = rng.poisson(frame.years * frame.cost).astype(float)
    frame["spend"] = frame.cost * frame.visits
    for columns in (RESPONSES, ["z"], ["x", "band"]):
        frame.loc[rng.choice(rows, 7, replace=False), columns] = np.nan
    frame.index = 3 * rng.permutation(rows) + 5
    return frame


def complete(frame):
    return frame.dropna(subset=["y", "x", "z"])


@dataclass(frozen=True)
class Case:
    model: str
    response: str
    family: object = None
    columns: dict = field(default_factory=dict)  # a keyword of the model, and the column it takes
    covariance: str = "nonrobust"

    def __str__(self):
        parts = [self.model]
        if self.family is not None:
            parts += [type(self.family).__name__, type(self.family.link).__name__]
        parts += [f"{keyword}={column}" for keyword, column in self.columns.items()]
        return "-".join([*parts, self.covariance])

    @property
    def needs_complete_rows(self):
        """statsmodels does not drop incomplete rows from these arguments."""
        if self.model == "gee":
            return len(self.columns) > 1
        return "sigma" in self.columns

    def fit(self, terms, frame):
        if self.needs_complete_rows:
            frame = complete(frame)
        options = {keyword: frame[column] for keyword, column in self.columns.items()}
        if self.family is not None:
            options["family"] = self.family
        if self.model in ("gee", "mixedlm"):
            options["eval_env"] = EVAL_ENV
            options["missing"] = "drop"
        model = getattr(smf, self.model)(f"{self.response} ~ {terms}", data=frame, **options)
        return model.fit(**self.fit_options(frame))

    def fit_options(self, frame):
        options = {}
        if self.model in ("logit", "probit", "poisson", "negativebinomial"):
            options = {"disp": False, "method": "newton"}
        if self.model == "negativebinomial":
            options = {"disp": False, "maxiter": 500, "gtol": 1e-7}
        if self.model == "mixedlm":
            # The default stalls on its way to a variance of 0.
            options = {"method": "powell"}
        if self.covariance != "nonrobust":
            options["cov_type"] = self.covariance
        if self.covariance == "cluster":
            options["cov_kwds"] = {"groups": complete(frame).site.to_numpy()}
        if self.covariance == "HAC":
            options["cov_kwds"] = {"maxlags": 3}
        return options

    def weights(self, rows):
        weights = np.ones(len(rows))
        for keyword in ("weights", "var_weights", "freq_weights"):
            if keyword in self.columns:
                weights = weights * rows[self.columns[keyword]].to_numpy()
        if "sigma" in self.columns:
            weights = weights / rows[self.columns["sigma"]].to_numpy()
        return weights

    @property
    def has_rates(self):
        if "exposure" in self.columns:
            return True
        return "offset" in self.columns and self.response == "visits"

    def exposure(self, rows):
        if self.has_rates:
            return rows.years.to_numpy()
        return np.ones(len(rows))

    def predict(self, fit, rows):
        options = {}
        for keyword in ("exposure", "offset"):
            if keyword in self.columns:
                options[keyword] = rows[self.columns[keyword]].to_numpy()
        return np.asarray(fit.predict(rows, **options))


def _cases():
    families = sm.families
    log = families.links.Log()
    plain = [{}]
    survey = [{"weights": "survey"}, {"weights": "survey_zeros"}]
    glm_weights = [
        {},
        {"var_weights": "survey"},
        {"freq_weights": "repeats"},
        {"freq_weights": "repeats_zeros"},
    ]
    offset = [{"offset": "log_years"}]
    rates = [{"exposure": "years"}, *offset]
    weighted_rates = [{"exposure": "years", "freq_weights": "repeats"}]
    every = ["nonrobust", "HC1", "cluster", "HAC"]
    own = ["nonrobust"]
    grid = [
        ("ols", "y", None, plain, [*every, "HC3"]),
        ("wls", "y", None, survey, every),
        ("gls", "y", None, [{}, {"sigma": "survey"}], every),
        ("glm", "y", families.Gaussian(), glm_weights + offset, every),
        ("glm", "yes", families.Binomial(), glm_weights + offset, every),
        ("glm", "visits", families.Poisson(), glm_weights + rates + weighted_rates, every),
        ("glm", "cost", families.Gamma(log), glm_weights, every),
        ("glm", "visits", families.NegativeBinomial(alpha=0.5), plain + rates, every),
        ("glm", "spend", families.Tweedie(var_power=1.5), glm_weights, every),
        ("logit", "yes", None, plain + offset, every),
        ("probit", "yes", None, plain + offset, every),
        ("poisson", "visits", None, plain + rates, every),
        ("negativebinomial", "visits", None, plain + rates, every),
        ("rlm", "y", None, plain, own),
        ("quantreg", "y", None, plain, own),
        ("gee", "yes", families.Binomial(), [{"groups": "site"}], own),
        ("gee", "y", families.Gaussian(), [{"groups": "site", "weights": "survey"}], own),
        ("gee", "visits", families.Poisson(), [{"groups": "site", "exposure": "years"}], own),
        ("mixedlm", "y", None, [{"groups": "site"}], own),
    ]
    for model, response, family, weightings, covariances in grid:
        for columns in weightings:
            for covariance in covariances:
                yield Case(model, response, family, columns, covariance)


CASES = list(_cases())


def parameters(cases, every):
    """One case in `every` is quick, and so is the first of each class. The rest are slow."""
    seen = set()
    for position, case in enumerate(cases):
        marks = []
        if case.model in seen and position % every:
            marks.append(pytest.mark.slow)
        seen.add(case.model)
        yield pytest.param(case, id=str(case), marks=marks)
