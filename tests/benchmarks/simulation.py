"""Error rates of the statistical claims, by seeded simulation: python -m tests.benchmarks.simulation"""

import argparse

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.spatial.distance import pdist

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from tests.benchmarks.measure import heading, row

FORMULA, ROWS = "y ~ C(kcluster(x, k=4))", 300
SIGNALS = {
    "noise": lambda x: 0 * x,
    "line": lambda x: 0.2 * x,
    "steps": lambda x: 1.5 * (np.floor(x / 2.5) % 2),
    "curve": lambda x: np.sin(x / 2),
}


def draw(rng, signal, unequal=False, rows=ROWS, grouped=True):
    """x has four groups, or is uniform. With unequal variance, the error's SD rises fourfold along x."""
    x = 2.5 * rng.integers(4, size=rows) + rng.uniform(0.4, 2.1, rows) if grouped else rng.uniform(0, 10, rows)
    return pd.DataFrame({"x": x, "y": SIGNALS[signal](x) + rng.normal(size=rows) * (0.4 + 0.12 * x if unequal else 1)})


def share(outcomes):
    return f"{np.mean(outcomes):.1%}"


def tests(rng, runs):
    heading("true null", "errors", "default test rejects", "classical F rejects")
    for signal, restricted in [("line", "linear"), ("steps", "cluster")]:
        for unequal in (False, True):
            fits = [smf.ols(FORMULA, draw(rng, signal, unequal)).fit() for _ in range(runs)]
            rates = [
                share(
                    [
                        cf.compare(fit, cv=None, cov_type=kind).tests.set_index("restricted")["p_value"][restricted]
                        < 0.05
                        for fit in fits
                    ]
                )
                for kind in (None, "nonrobust")
            ]
            row(restricted, "unequal variance" if unequal else "equal variance", *rates)
    rejected = []
    for _ in range(runs):
        data = draw(rng, "line").assign(y=lambda d: (rng.random(ROWS) < 1 / (1 + np.exp(1 - 0.2 * d.x))).astype(float))
        rejected.append(
            cf.compare(smf.glm(FORMULA, data, family=sm.families.Binomial()).fit(), cv=None).tests["p_value"][0] < 0.05
        )
    row("linear", "logistic", share(rejected), "")


def held_out(rng, runs):
    """The target is the expected difference in loss between models trained on a fold's 270 rows."""
    heading("truth", "x", "errors", "interval covers", "winner: linear", "cluster or combined", "none")
    scenarios = [
        ("noise", True, False),
        ("noise", False, True),
        ("line", True, False),
        ("steps", True, False),
        ("steps", False, True),
        ("curve", False, False),
    ]
    for signal, grouped, unequal in scenarios:
        gaps = []
        for _ in range(runs):
            train, fresh = (
                draw(rng, signal, unequal, ROWS * 9 // 10, grouped),
                draw(rng, signal, unequal, 4000, grouped),
            )
            errors = [
                np.mean((SIGNALS[signal](fresh.x) - smf.ols(formula, train).fit().predict(fresh)) ** 2)
                for formula in (FORMULA, "y ~ x")
            ]
            gaps.append(errors[0] - errors[1])
        results = [cf.compare(FORMULA, draw(rng, signal, unequal, grouped=grouped), seed=seed) for seed in range(runs)]
        covered = [
            result.differences["ci_low"]["cluster"] <= np.mean(gaps) <= result.differences["ci_high"]["cluster"]
            for result in results
        ]
        winners = [
            share([result.best in names for result in results])
            for names in (["linear"], ["cluster", "combined"], [None])
        ]
        row(
            signal, "four groups" if grouped else "uniform", "unequal" if unequal else "equal", share(covered), *winners
        )


def means(rng, runs):
    heading("intervals of `cluster_means`", "cover")
    for name, unequal, cov_type in [
        ("equal variance", False, "nonrobust"),
        ("unequal variance, HC3 fit", True, "HC3"),
        ("unequal variance, classical fit", True, "nonrobust"),
    ]:
        tables = [
            cf.cluster_means(smf.ols(FORMULA, draw(rng, "steps", unequal)).fit(cov_type=cov_type)) for _ in range(runs)
        ]
        covered = np.mean(
            [(table["ci_low"] <= [0, 1.5, 0, 1.5]) & (table["ci_high"] >= [0, 1.5, 0, 1.5]) for table in tables], axis=0
        )
        row(name, f"{covered.min():.1%} to {covered.max():.1%}, by cluster")


def automatic_k(rng, runs):
    """Mixtures of 1 to 10 columns and 2 to 8 groups of 20 to 200 rows, with centres at least 6 SDs apart."""
    right, steady = [], []
    for _ in range(runs):
        columns, groups = rng.integers(1, 11), rng.integers(2, 9)
        centers = (
            rng.uniform(size=(groups, columns)) if columns > 1 else np.cumsum(rng.uniform(1, 3, (groups, 1)), axis=0)
        )
        centers *= rng.uniform(6, 12) / pdist(centers).min()
        points = centers.repeat(rng.integers(20, 201, groups), axis=0)
        right.append(cf.kmeans(points + rng.normal(size=points.shape), "auto").k == groups)
        steady.append(
            cf.kmeans([rng.normal, rng.uniform, rng.lognormal][rng.integers(3)](size=points.shape), "auto").k == 3
        )
    heading('`k="auto"`', "share")
    row("finds the number of well-separated groups", share(right))
    row("gives 3 on normal, uniform or lognormal columns", share(steady))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    for part in (tests, held_out, means, automatic_k):
        part(np.random.default_rng(0), parser.parse_args().runs)
        print()
