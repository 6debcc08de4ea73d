"""Contrasts of several outcomes and of hazards, under each kind of dependence.

A setting gives a fit whose last cluster is shifted by `shift`. Without one, the clusters are equal.
"""

from functools import partial

import numpy as np
import statsmodels.formula.api as smf
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from tests.benchmarks.simulation.common import (
    ALPHA,
    HAC,
    Section,
    clustered,
    grouped_errors,
    serial_errors,
    share,
    shared,
)
from tests.benchmarks.simulation.means import model

SIZES = [120, 80, 40]
ROWS = sum(SIZES)
IN_LAST = np.arange(ROWS) >= ROWS - SIZES[-1]
SHIFT = 0.8


def independent(rng):
    """Like the others, standard normal errors, keywords for the fit, and any units."""
    return rng.normal(size=ROWS), {}, None


def in_groups(rng, size):
    groups = np.arange(ROWS) // size
    return grouped_errors(rng, groups), clustered(groups), None


def two_way(rng):
    firms, years = np.divmod(np.arange(ROWS), 8)
    errors = (shared(rng, firms) + shared(rng, years)) / 2 + rng.normal(size=ROWS) / np.sqrt(2)
    return errors, clustered(years), firms


def series(rng):
    return serial_errors(rng, ar=[0.7], rows=ROWS), HAC, None


def built(y, z, units, **options):
    fit = model(SIZES, y, terms=" + z", columns={"z": z, "firm": units}, **options)
    if units is None:
        return fit
    formula = fit.formula.replace("k=3", "k=3, unit=firm")
    return options.pop("method")(formula, data=fit.data.frame, **options)


def outcomes(rng, shift, *, method, cuts, dependence):
    errors, options, units = dependence(rng)
    z = rng.normal(size=ROWS)
    y = np.digitize(0.5 * z + shift * IN_LAST + errors, cuts)
    return built(y, z, units, method=method).fit(method="bfgs", maxiter=500, disp=False, **options)


def hazards(rng, shift, *, dependence, censored=0.3):
    errors, options, units = dependence(rng)
    z = rng.normal(size=ROWS)
    times = -special.log_ndtr(errors) * np.exp(-0.5 * z - shift * IN_LAST)
    end = np.quantile(times, 1 - censored)
    cox = built(np.minimum(times, end), z, units, method=smf.phreg, status=1 * (times < end))
    return cox.fit(groups=options.get("cov_kwds", {}).get("groups"))


def run(rng, draw, *, full):
    fit = draw(rng, 0.0)
    record = {}
    for adjusted in (False, True):
        table = cf.cluster_contrasts(fit, adjusted=adjusted)
        null = float("hazard_ratio" in table)
        record[adjusted] = ((table.ci_low <= null) & (null <= table.ci_high)).to_numpy()
    record["rejects"] = table.p_value.min() < ALPHA
    if full:
        record["finds"] = (
            cf.cluster_contrasts(draw(rng, SHIFT), adjusted=True).p_value.min() < ALPHA
        )
    return record


def summarise(records):
    worst = [np.stack(records[own].tolist()).mean(axis=0).min() for own in (False, True)]
    return [*map(share, worst), share(records["rejects"]), share(records["finds"].dropna())]


DEPENDENCES = {
    "independent": independent,
    "24 groups": partial(in_groups, size=10),
    "30 firms by 8 years": two_way,
    "HAC, AR(1) of 0.7": series,
}
MODELS = {
    "mnlogit of 2 outcomes": partial(outcomes, method=smf.mnlogit, cuts=[0.0]),
    "mnlogit of 3": partial(outcomes, method=smf.mnlogit, cuts=[-0.5, 0.7]),
    "ordered, 4": partial(outcomes, method=OrderedModel.from_formula, cuts=[-0.8, 0.0, 1.0]),
    "Cox": hazards,
}
CLASSES = Section(
    ["contrasts", "worst pair's coverage", "adjusted", "Holm contrasts reject", "power*"],
    {
        f"{name}: {kind}": partial(draw, dependence=dependence)
        for name, draw in MODELS.items()
        for kind, dependence in DEPENDENCES.items()
        # phreg has no HAC.
        if (draw, dependence) != (hazards, series)
    }
    | {
        "Cox: 12 groups": partial(hazards, dependence=partial(in_groups, size=20)),
        "Cox: 24 events": partial(hazards, dependence=independent, censored=0.9),
    },
    run,
    summarise,
)
