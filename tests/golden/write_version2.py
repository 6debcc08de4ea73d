"""Wrote `version2/`. Run it as a module with release 0.2.0, once for each statsmodels version.

The folders are as in `write_version1`. The cases hold the state that version 2 added.
"""

import pickle

import dask.dataframe as dd
import numpy as np  # noqa: F401
import statsmodels
import statsmodels.api as sm
import statsmodels.formula.api as smf

import clusterformula as cf
import clusterformula.dask
from clusterformula import hcluster, kcluster  # noqa: F401
from tests.golden import write_version1
from tests.golden.write_version1 import reports, training_rows, write

FOLDER = write_version1.FOLDER.with_name("version2")
TERMS = {
    "names": "kcluster(np.log(x), names=['low', 'middle', 'high'])",
    "categories": "C(kcluster(x, g, scale=[2, 1], min_size=5), Sum)",
    "circle": "hcluster(x, w, period=[None, 360])",
    "geo": "kcluster(x, w, geo=True)",
    "units": "kcluster(x, unit=w)",
    "breaks": "kcluster(x - x.mean(), breaks=[-5, 5])",
}


def fits(data):
    cases = {name: smf.ols(f"y ~ {term} + z", data).fit() for name, term in TERMS.items()}
    cases["remove_data"] = smf.ols("y ~ kcluster(x, w) + center(z) + g", data).fit()
    cases["remove_data"].summary()
    cases["remove_data"].remove_data()
    return cases


def on_dask(data):
    frame = dd.from_pandas(data, npartitions=2)
    formula = "visits ~ kcluster(x, w) + z"
    family = sm.families.Poisson()
    return {
        "dask_weighted": clusterformula.dask.ols(formula, frame, weights="wt"),
        "dask_glm": clusterformula.dask.glm(
            formula, frame, family=family, exposure="wt", groups="w"
        ),
        "dask_comparison": cf.compare(formula, frame, cv=3),
    }


def write_tables(data):
    """Printed tables, each beside its text. They hold nothing of statsmodels."""
    fit = smf.ols("y ~ kcluster(x, w) + z", data).fit()
    tables = [cf.paper_table(cf.cluster_means(fit)), cf.cluster_profile(fit)]
    stored = [(table, str(table)) for table in tables]
    (FOLDER / "tables.pickle").write_bytes(pickle.dumps(stored, protocol=4))


def main():
    data = training_rows()
    version = ".".join(statsmodels.__version__.split(".")[:2])
    if version == "0.14":
        write_tables(data)
        write(FOLDER / "any", on_dask(data))
        write(FOLDER / "patsy_statsmodels_0.14", fits(data) | reports(data))
        return
    for engine in ("patsy", "formulaic"):
        statsmodels.formula.options.formula_engine = engine
        write(FOLDER / f"{engine}_statsmodels_{version}", fits(data) | reports(data))


if __name__ == "__main__":
    main()
