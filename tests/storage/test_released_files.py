"""Files that a release wrote must open, and give the figures that it computed from them."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula.formula.engines import engine_of
from clusterformula.models.terms import spec_of
from tests.golden.write_version1 import FOLDER, new_rows, training_rows

# statsmodels reads only its own minor version's pickles.
STATSMODELS = ".".join(statsmodels.__version__.split(".")[:2])
FILES = sorted(
    path
    for folder in ("any", f"*_{STATSMODELS}")
    for path in FOLDER.parent.glob(f"version*/{folder}/*.pickle")
)
# Each of these starts with a different one of the old paths.
FIRST_IN_A_PROCESS = ["packaged_c", "comparison", "selection", "dask_robust", "partition_ward"]


def name_of(path):
    return "/".join(path.with_suffix("").parts[-3:])


def check_partition(partition, expected):
    assert partition == cf.Partition.from_json(expected["partition"])
    assert_allclose(partition.sizes, json.loads(expected["partition"])["sizes"])
    assert f"k={partition.k}" in repr(partition)


def check_fit(fit, expected):
    assert_allclose(fit.predict(new_rows()), expected["predictions"])
    assert_allclose(fit.params, expected["params"])
    assert_allclose(fit.bse, expected["bse"])
    assert cf.assign(fit, new_rows()).cluster.tolist() == expected["clusters"]
    check_partition(cf.partition(fit), expected)
    assert len(cf.coefficient_names(fit)) > 0
    if "means" in expected:
        assert_allclose(cf.cluster_means(fit)["mean"], expected["means"])
        assert "Intercept" in str(fit.summary())
        assert "Intercept" in str(cf.summary(fit))


def check_comparison(comparison, expected):
    assert_allclose(comparison.table.cv_rmse, expected["cv_rmse"])
    assert_allclose(comparison.tests.p_value, expected["p_values"])
    assert comparison.verdict == expected["verdict"]
    assert expected["verdict"] in " ".join(str(comparison).split())
    assert_allclose(comparison.fits["linear"].predict(new_rows()), expected["linear"])
    check_fit(comparison.fits["cluster"], expected["fit"])


def check_selection(selection, expected):
    assert_allclose(selection.table.cv_rmse, expected["cv_rmse"])
    assert selection.k == expected["k"]
    assert selection.nested_rmse == expected["nested_rmse"]
    assert f"k={expected['k']} (chosen)" in str(selection)
    check_fit(selection.fit, expected["fit"])


def check(opened, expected):
    if "verdict" in expected:
        check_comparison(opened, expected)
    elif "nested_rmse" in expected:
        check_selection(opened, expected)
    elif "predictions" in expected:
        check_fit(opened, expected)
    else:
        check_partition(opened, expected)
        assert opened.assign(new_rows()).tolist() == expected["clusters"]


@pytest.mark.parametrize("path", FILES, ids=name_of)
def test_opens_whole_and_saves_again(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    opened = pickle.loads(path.read_bytes())
    check(opened, expected)
    check(pickle.loads(pickle.dumps(opened)), expected)


@pytest.mark.parametrize(
    ("case", "method", "options"),
    [
        ("weights", "k-means", {"effort": "thorough", "seed": 2, "scale": False}),
        ("hcluster", "hierarchical", {"linkage": "average"}),
        ("hcluster_height", "hierarchical", {"height": 5, "linkage": "single"}),
        ("centers", "given centres", {}),
        ("partition", "reused partition", {}),
    ],
)
def test_the_method_and_its_options_survive_for_relearning(engine, case, method, options):
    path = FOLDER / f"{engine}_statsmodels_{STATSMODELS}" / f"{case}.pickle"
    if not path.exists():
        pytest.skip(f"no saved fit from statsmodels {STATSMODELS}")
    fit = pickle.loads(path.read_bytes())
    spec = spec_of(fit.model.data)
    (term,) = engine_of(spec).read(spec).clusters
    assert term.method.tag == method
    assert {name: getattr(term.method, name) for name in options} == options
    assert np.isfinite(cf.compare(fit, cv=3).table.cv_rmse).all()


def in_fresh_process(path):
    marks = (
        () if name_of(path) == "version1/patsy_statsmodels_0.15/packaged_c" else pytest.mark.slow
    )
    return pytest.param(path, marks=marks, id=name_of(path))


@pytest.mark.parametrize(
    "path", [in_fresh_process(path) for path in FILES if path.stem in FIRST_IN_A_PROCESS]
)
def test_opens_in_a_fresh_process_with_no_import(path):
    code = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    run = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert run.stdout.strip() == type(pickle.loads(path.read_bytes())).__name__, run.stderr


def test_a_spec_that_formulaic_pickled_itself():
    spec = pickle.loads((FOLDER / "formulaic_spec.pickle").read_bytes())
    matrix = spec.get_model_matrix(pd.DataFrame({"x": [29.0, 12.0]}))
    assert_array_equal(matrix, [[1, 0, 1], [1, 0, 0]])


def test_tables_print_as_they_did():
    stored = pickle.loads((FOLDER.parent / "version2" / "tables.pickle").read_bytes())
    for table, text in stored:
        again = pickle.dumps(table)
        assert str(table) == str(pickle.loads(again)) == text
        assert b"clusterformula.tables" not in again
    assert table.sizes["n"].sum() == len(training_rows())


def test_a_missing_value_keeps_its_place(engine):
    path = Path(FOLDER.parent, f"fit_v1_{engine}_statsmodels_{STATSMODELS}.pickle")
    if not path.exists():
        pytest.skip(f"no saved fit from statsmodels {STATSMODELS}")
    fit = pickle.loads(path.read_bytes())
    rows = pd.DataFrame({"x": [2, 12, 99, None], "z": 0.5})
    assert_allclose(fit.predict(rows), [12, 9, 17, np.nan])


def test_only_the_old_names_are_served():
    with pytest.raises(ImportError):
        from clusterformula.model.saving import kmeans  # noqa: F401
    with pytest.raises(ImportError):
        import clusterformula.model.absent  # noqa: F401
