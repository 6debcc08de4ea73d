"""A GLM's figures, computed from sums over blocks, against those of statsmodels' own fit."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.chunks import Chunks
from clusterformula.models.base import read_model
from clusterformula.solvers.estimator import Solved
from clusterformula.solvers.family_figures import FamilyFigures
from clusterformula.solvers.rows import FactorRows, laid_out

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")

families = sm.families
links = families.links
MODELS = {
    "linear": ("y", families.Gaussian),
    "gaussian, log": ("size", lambda: families.Gaussian(links.Log())),
    "yes or no": ("yes", families.Binomial),
    "shares": ("share", lambda: families.Binomial(links.Probit())),
    "trials": ("visits + misses", families.Binomial),
    "poisson": ("visits", families.Poisson),
    "negative binomial": ("visits", lambda: families.NegativeBinomial(alpha=0.4)),
    "gamma": ("size", lambda: families.Gamma(links.Log())),
    "inverse gaussian": ("size", lambda: families.InverseGaussian(links.Log())),
    "tweedie": ("visits", lambda: families.Tweedie(var_power=1.5)),
    "extended quasi-likelihood": ("size", lambda: families.Tweedie(var_power=1.5, eql=True)),
}
ROW_ARGUMENTS = {
    "none": {},
    "repeats and variances": {"freq_weights": "repeats", "var_weights": "wt"},
    "fractions and an offset": {"freq_weights": "wt", "offset": "shift"},
}


class Listed(Chunks):
    def __init__(self, blocks):
        self.blocks = blocks

    def map(self, convert):
        return Listed(list(map(convert, self.blocks)))

    def reduce(self, summarise, merge):
        return merge(list(map(summarise, self.blocks)))


@pytest.fixture
def rows(data):
    rng = np.random.default_rng(1)
    return data.assign(
        size=np.exp(data.y / 4),
        share=1 / (1 + np.exp(2 - data.y)),
        misses=rng.integers(1, 6, len(data)),
        repeats=rng.integers(1, 4, len(data)),
        shift=rng.uniform(-0.3, 0.3, len(data)),
    )


@pytest.mark.parametrize("scale", [None, "X2", "dev", 2.5])
@pytest.mark.parametrize("arguments", ROW_ARGUMENTS)
@pytest.mark.parametrize("model", MODELS)
def test_sums_over_blocks_give_the_figures_of_statsmodels(rows, model, arguments, scale):
    response, family = MODELS[model]
    keywords = {keyword: rows[name] for keyword, name in ROW_ARGUMENTS[arguments].items()}
    formula = f"{response} ~ kcluster(x, k=3) + z"
    fit = smf.glm(formula, rows, family=family(), **keywords).fit(scale=scale, tol=1e-12)
    fitted = read_model(fit)
    estimator = fitted.mean_estimator
    whole = FactorRows(fitted.observations, fitted.design.evaluate(rows))
    blocks = Listed([whole.take(part) for part in np.split(np.arange(len(rows)), [0, 40, 41])])
    layout = fitted.design.blocks
    solution = estimator.solve(laid_out(blocks, layout), fitted.factorization)

    own = FamilyFigures(estimator, estimator.family, fitted._scale_option).figures(
        blocks, {"fit": Solved(layout, fitted.factorization, solution)}
    )["fit"]

    assert own.log_likelihood == pytest.approx(fit.llf, rel=1e-6)
    assert own.scale == pytest.approx(fit.scale, rel=1e-6)
    assert own.errors.deviance == pytest.approx(fit.deviance, rel=1e-9)
    assert own.errors.pearson == pytest.approx(fit.pearson_chi2, rel=1e-6)
    null = smf.glm(f"{response} ~ 1", rows, family=family(), **keywords).fit(tol=1e-12)
    assert own.null_deviance == pytest.approx(null.deviance, rel=1e-9)


@pytest.mark.parametrize(
    ("model", "response"),
    [(smf.logit, "yes"), (smf.logit, "share"), (smf.probit, "yes"), (smf.poisson, "visits")],
)
def test_a_comparison_shows_the_aic_of_its_fits(rows, model, response):
    fit = model(f"{response} ~ kcluster(x, k=3) + z", rows).fit(disp=False)
    comparison = cf.compare(fit, cv=None)
    expected = [own.aic for own in comparison.fits.values()]
    assert comparison.table["aic"].tolist() == pytest.approx(expected, rel=1e-8)
