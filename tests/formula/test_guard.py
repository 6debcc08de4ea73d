"""An engine release that bypasses the lost-cluster guard must be refused, not trusted."""

import importlib.metadata
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.formula import guard
from clusterformula.formula.engines import engine_named

# The middle cluster has no responses.
ROWS = pd.DataFrame({"x": [0, 1, 10, 11, 20, 21], "y": [1, 1, np.nan, np.nan, 5, 5]})
TERMS = ["kcluster(x)", "C(kcluster(x))"]


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(guard, "_passed", set())


def copy_contrasts_to_plain_arrays(monkeypatch):
    build_subterm = patsy.build._build_subterm

    def changed(subterm, *arguments):
        for contrast in subterm.contrast_matrices.values():
            contrast.matrix = np.array(contrast.matrix)
        return build_subterm(subterm, *arguments)

    monkeypatch.setattr(patsy.build, "_build_subterm", changed)


def drop_rows_by_mask(monkeypatch):
    monkeypatch.setattr(pd.Series, "drop", lambda self, index: self[~self.index.isin(index)])


@pytest.fixture
def changed_release(engine, monkeypatch):
    if engine == "patsy":
        copy_contrasts_to_plain_arrays(monkeypatch)
    else:
        drop_rows_by_mask(monkeypatch)
    version = re.escape(importlib.metadata.version(engine))
    return f'With {engine} {version}, .*cannot tell.*pip install "{engine}=='


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_unchecked_such_a_release_gives_another_clusters_mean(changed_release, engine, term):
    guard._passed.update({(engine, False), (engine, True)})
    fit = smf.ols(f"y ~ {term}", ROWS).fit()
    assert fit.predict(ROWS[2:3]).item() == pytest.approx(1)


@pytest.mark.parametrize("term", TERMS)
def test_such_a_release_is_refused_every_time(changed_release, term):
    for rows in (ROWS, ROWS.fillna(9)):
        with pytest.raises(Exception, match=changed_release):
            smf.ols(f"y ~ {term}", rows)


def test_a_renamed_step_of_patsy_is_noticed(monkeypatch):
    step = patsy.highlevel._do_highlevel_design
    monkeypatch.setattr(step, "__code__", step.__code__.replace(co_name="_renamed"))
    with pytest.raises(patsy.PatsyError, match=r"With patsy .*cannot tell"):
        patsy.dmatrices("y ~ kcluster(x)", ROWS)


def test_a_change_to_the_c_of_formulaic_alone_is_noticed(monkeypatch):
    import formulaic
    from formulaic.materializers import pandas as materializer

    drop = pd.Series.drop
    monkeypatch.setattr(materializer, "drop_nulls", lambda rows, indices: drop(rows, indices))
    drop_rows_by_mask(monkeypatch)
    with pytest.raises(cf.ClusterFormulaError, match="cluster 1 "):
        formulaic.model_matrix("y ~ kcluster(x)", ROWS)
    with pytest.raises(Exception, match=r"With formulaic .*cannot tell"):
        formulaic.model_matrix("y ~ C(kcluster(x))", ROWS)


def test_a_thread_does_not_slip_past_a_check_in_progress(monkeypatch):
    both_checking = threading.Barrier(2, timeout=10)

    def never_refuses(engine_name, in_c):
        both_checking.wait()
        return False

    monkeypatch.setattr(guard, "_refuses_lost_cluster", never_refuses)
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(guard.require_working_guard, "patsy", None, in_c=True) for _ in range(2)
        ]
    assert all(isinstance(run.exception(), cf.ClusterFormulaError) for run in runs)


@pytest.mark.filterwarnings("error")
def test_the_check_runs_once_and_silently(engine, monkeypatch, capsys):
    checks = []
    check = guard._refuses_lost_cluster

    def counted(*arguments):
        checks.append(arguments)
        return check(*arguments)

    monkeypatch.setattr(guard, "_refuses_lost_cluster", counted)
    for _ in range(2):
        smf.ols("y ~ C(kcluster(x))", ROWS.fillna(9))
    assert checks == [(engine_named(engine).build, True)]
    assert capsys.readouterr() == ("", "")
