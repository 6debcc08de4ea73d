"""`cf.save` writes no row that it was asked to remove, and loses nothing when it fails."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import clusterformula as cf
from clusterformula import hcluster, kcluster  # noqa: F401
from tests.matrix.cases import EVAL_ENV

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = {"eval_env": EVAL_ENV}
FITS = {
    "ols": lambda right, d: smf.ols(f"y ~ {right}", d).fit(),
    "glm": lambda right, d: smf.glm(f"yes ~ {right}", d, family=sm.families.Binomial()).fit(),
    "ordered": lambda right, d: OrderedModel.from_formula(f"yes ~ {right}", d, **NAMES).fit(
        method="bfgs"
    ),
    "phreg": lambda right, d: smf.phreg(f"wt ~ {right}", d, **NAMES).fit(),
    "mixedlm": lambda right, d: smf.mixedlm(f"y ~ {right}", d, groups="site", **NAMES).fit(
        method="powell"
    ),
    "gee": lambda right, d: smf.gee(f"y ~ {right}", "site", d, **NAMES).fit(),
}


@pytest.fixture
def patients(data):
    return data.assign(name=[f"PATIENT{row}" for row in range(len(data))])


def has_rows(written, data):
    values = [own.tobytes() for column in ("y", "z", "wt") for own in data[column].to_numpy()]
    return b"PATIENT" in written or any(own in written for own in values)


@pytest.mark.parametrize("kind", FITS)
def test_a_fit_keeps_its_rows_and_the_file_has_none(patients, tmp_path, kind, engine):
    fit = FITS[kind]("kcluster(x) + z", patients)
    path = tmp_path / "fit.pickle"
    cf.save(fit, path)
    assert has_rows(path.read_bytes(), patients)
    cf.save(fit, str(path), remove_data=True)
    assert not has_rows(path.read_bytes(), patients)
    assert cf.cluster_profile(fit).sizes.n.iloc[0] == 50
    loaded = sm.load(path)
    assert_allclose(loaded.params, fit.params)
    assert cf.partition(loaded) == cf.partition(fit)
    if kind in ("phreg", "mixedlm", "gee"):
        with pytest.raises(cf.ClusterFormulaError, match="remove_data deleted"):
            cf.summary(loaded)
    elif not sm.__version__.startswith("0.14"):
        assert str(cf.summary(loaded).tables[1]) == str(cf.summary(fit).tables[1])


@pytest.mark.parametrize("kind", FITS)
def test_a_comparison_of_own_fits_is_saved_without_rows(patients, new, tmp_path, kind, engine):
    fits = {right: FITS[kind](right, patients) for right in ("z", "z + kcluster(x)")}
    result = cf.compare(fits, cv=None)
    path = tmp_path / "results.pickle"
    cf.save({"all": [result, fits["z"]]}, path, remove_data=True)
    assert not has_rows(path.read_bytes(), patients)
    assert all(fit.model.exog is not None for fit in [*fits.values(), *result.fits.values()])
    loaded, plain = sm.load(path)["all"]
    assert str(loaded) == str(result)
    if kind != "phreg":
        assert_allclose(plain.predict(new), fits["z"].predict(new))


def test_remove_data_on_each_fit_of_a_comparison(patients, engine):
    result = cf.compare({right: FITS["ols"](right, patients) for right in ("z", "kcluster(x)")})
    for fit in result.fits.values():
        fit.remove_data()
    assert not has_rows(pickle.dumps(result), patients)


def test_a_selection_is_saved_without_rows(patients, tmp_path):
    path = tmp_path / "k.pickle"
    cf.save(cf.select_k("y ~ kcluster(x)", patients, k=[2, 3], cv=3), path, remove_data=True)
    assert not has_rows(path.read_bytes(), patients)
    assert sm.load(path).k == 3


def test_a_refusal_or_a_crash_loses_nothing(patients, tmp_path):
    path = tmp_path / "fit.pickle"
    path.write_bytes(b"earlier")
    path.chmod(0o600)
    tree = smf.ols("y ~ hcluster(x, z)", patients).fit()
    arrays = sm.OLS(patients.y, np.ones(150)).fit()
    for thing in (tree, cf.partition(tree), tree.model, arrays):
        with pytest.raises(cf.ClusterFormulaError):
            cf.save(thing, path, remove_data=True)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        cf.save([tree, lambda: 0], path)
    assert [own.read_bytes() for own in tmp_path.iterdir()] == [b"earlier"]
    assert cf.cluster_means(tree).n.sum() == 150
    cf.save(tree, path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_constrained_fit_can_be_read_again(patients, new, tmp_path, remove_data, engine):
    fit = smf.glm("y ~ kcluster(x) + z", patients).fit_constrained("z = 1")
    cf.save(fit, tmp_path / "fit", remove_data)
    assert has_rows((tmp_path / "fit").read_bytes(), patients) != remove_data
    assert_allclose(sm.load(tmp_path / "fit").predict(new), fit.predict(new))


def test_a_stalled_fit_gives_no_tables_once_its_rows_are_gone(patients, tmp_path):
    fit = smf.logit("yes ~ kcluster(x)", patients).fit(method="bfgs", gtol=np.inf, disp=False)
    with pytest.warns(UserWarning, match="stopped short"):
        cf.save(fit, tmp_path / "fit", remove_data=True)
    with pytest.raises(cf.ClusterFormulaError, match="stopped short"):
        cf.summary(sm.load(tmp_path / "fit"))
