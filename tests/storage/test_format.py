"""A new pickle names one module of this package, so that every other one may move."""

import pickle
import pickletools

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import clusterformula as cf
from clusterformula import C, Partition, as_number, hcluster, kcluster, kmeans  # noqa: F401
from clusterformula.dask import ols as dask_ols
from clusterformula.formula.portable import PortableDesign
from clusterformula.models.terms import spec_of
from clusterformula.storage import Storable, restore

FORMULAS = [
    "y ~ kcluster(x)",
    "y ~ C(kcluster(np.log(x), center(w), weights=wt), Sum) + C(g) + bs(z, df=4)",
    "y ~ C(hcluster(x)) + as_number(z) + I(kcluster(z, k=2) == 1)",
    "y ~ kcluster(x, centers=[10, 20, 30])",
    "y ~ kcluster(x, partition=Partition.from_json(text))",
    "y ~ kcluster(x, partition=kmeans(examples))",
    "y ~ kcluster(x, partition=saved)",
]


def own_modules_in(pickled):
    """Every string that could be a module of this package, here or in a pickle nested as bytes."""
    found = set()
    previous = None
    for _, argument, _ in pickletools.genops(pickled):
        if isinstance(argument, bytes) and argument.startswith(b"\x80\x04"):
            found |= own_modules_in(argument)
        elif isinstance(argument, str):
            is_module = argument.startswith("clusterformula") and previous != "materializer"
            if is_module:
                found.add(argument)
            previous = argument
    return found


def fitted(formula, data):
    examples = np.array([10.0, 20.0, 30.0])
    saved = cf.kmeans(examples)
    text = saved.to_json()  # noqa: F841
    return smf.ols(formula, data).fit()


def test_the_search_sees_into_nested_bytes():
    assert own_modules_in(pickle.dumps([pickle.dumps(cf.kmeans, 4)])) == {cf.kmeans.__module__}


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("remove_data", [False, True])
def test_a_fit_names_only_the_storage_module(engine, data, new, formula, remove_data):
    fit = fitted(formula, data)
    expected = fit.predict(new)
    if remove_data:
        fit.remove_data()
    pickled = pickle.dumps(fit)
    assert own_modules_in(pickled) == {"clusterformula.storage"}
    assert_allclose(pickle.loads(pickled).predict(new), expected)


def test_reports_and_dask_results_name_only_the_storage_module(data):
    formula = "y ~ kcluster(x) + z"
    spread = dask_ols(formula, dd.from_pandas(data, 2))
    for saved in (cf.compare(formula, data), cf.select_k(formula, data, k=[2, 3], cv=2), spread):
        assert own_modules_in(pickle.dumps(saved)) == {"clusterformula.storage"}


@pytest.mark.parametrize(
    ("model", "response", "keywords"),
    [("glm", "y", {}), ("quantreg", "y", {}), ("mixedlm", "y + site", {"groups": "site"})],
)
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_other_model_classes_name_only_the_storage_module(engine, data, model, response, keywords):
    if model == "mixedlm" and statsmodels.__version__.startswith("0.14"):
        keywords = {**keywords, "eval_env": 2}  # It would look for names in its own module.
    formula = f"I({response}) ~ kcluster(x)"
    fit = getattr(smf, model)(formula, data, **keywords).fit()
    assert own_modules_in(pickle.dumps(fit)) == {"clusterformula.storage"}


def test_a_partition_names_only_the_storage_module(data):
    pickled = pickle.dumps(cf.hierarchical(data[["x", "w"]]))
    assert own_modules_in(pickled) == {"clusterformula.storage"}


def test_a_portable_design_builds_the_same_matrix(engine, data):
    fit = fitted(FORMULAS[1], data)
    pickled = pickle.dumps(PortableDesign(spec_of(fit.model.data), data.columns))
    assert own_modules_in(pickled) == {"clusterformula.storage"}
    assert_allclose(pickle.loads(pickled).design.matrix(data).T, fit.model.exog)


class Point(Storable, tag="test.point"):
    def __init__(self, x):
        self.x = x

    def to_state(self):
        return {"x": self.x}


def test_a_class_is_found_by_its_tag_not_its_path():
    pickled = pickle.dumps(Point(4))
    assert b"Point" not in pickled
    assert pickle.loads(pickled).x == 4


@pytest.mark.parametrize(
    ("tag", "version", "message"),
    [
        ("test.point", 99, "version 99, newer.*Upgrade"),
        ("test.point", 0, "damaged"),
        ("test.point", "2", "damaged"),
        ("test.unheard_of", 2, "'test.unheard_of'.*Upgrade"),
    ],
)
def test_what_this_release_cannot_read_is_refused(tag, version, message):
    with pytest.raises(cf.ClusterFormulaError, match=message):
        restore(tag, version, {"x": 4})
