"""A design learned without its matrix is the one that the engine itself builds."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.engines import engine_named
from clusterformula.formula.keywords import PACKAGE_NAMES
from clusterformula.models.frames import outline_on_rows

RIGHT_SIDES = [
    "kcluster(x, k=3) + g + text",
    "0 + C(kcluster(center(x), k=3)):z + C(site)",
    "g * z + rare + flag",
    "C(g, Sum) + C(text, levels=['v', 'u']) + C(ordered)",
    "bs(z, df=5) + center(w):g + I(x - x.mean())",
    "pd.qcut(z, 4) + ordered + outside",
    "C(np.round(z).to_numpy()) + labels",
    "1",
]


@pytest.fixture
def rows(data):
    """The levels of `rare` and `ordered` include some that only incomplete rows have, or none."""
    data["text"] = pd.Series(np.where(data.z > 0, "u", "v"), dtype="category").astype(str)
    data["rare"] = np.where(data.index == 5, "dropped", data.g.shift(1, fill_value="a"))
    data["flag"] = data.w > 50
    data["ordered"] = pd.Categorical(data.g.shift(2), ["c", "unused", "b", "a"])
    data.loc[5, "y"] = np.nan
    data.loc[9, "g"] = None
    return data


def engines_own(engine, formula, rows, names):
    if engine == "patsy":
        environment = patsy.EvalEnvironment([names])
        return patsy.dmatrices(formula, rows, environment, return_type="dataframe")[1]
    import formulaic

    return formulaic.model_matrix(formula, rows, context=names).rhs


@pytest.mark.parametrize("right", RIGHT_SIDES)
def test_an_outline_has_the_columns_and_rows_of_a_whole_build(engine, rows, right):
    stock = {name: own for name, own in PACKAGE_NAMES.items() if name != "C"}
    names = {**stock, "pd": pd, "outside": np.arange(150.0), "labels": rows.g.shift(3)}
    formula = f"y ~ {right}"
    expected = engines_own(engine, formula, rows, names)
    adapter = engine_named(engine)

    spec, kept = adapter.outline(formula, rows, names)

    design = adapter.read(spec)
    assert design.column_names == list(expected.columns)
    assert kept.tolist() == expected.index.tolist()
    assert_allclose(design.matrix(rows).T[kept], expected.to_numpy(float), atol=1e-12)
    assert_allclose(adapter.build(formula, rows, names).predictors, expected.to_numpy(float))


def test_an_outline_refuses_a_cluster_whose_rows_are_all_dropped(engine, data):
    kept = np.flatnonzero(data.truth != 1)
    with pytest.raises(ClusterFormulaError, match=r"cluster 1 .* has no rows to fit"):
        outline_on_rows(engine_named(engine), "~ kcluster(x, k=3)", data, PACKAGE_NAMES, kept)


def test_an_outline_refuses_a_variable_of_another_length(engine, data):
    with pytest.raises(ClusterFormulaError, match="rows"):
        outline_on_rows(
            engine_named(engine), "~ short", data, {"short": np.arange(9.0)}, np.arange(150)
        )
