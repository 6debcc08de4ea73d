"""What folds share must not show in what they learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula.clustering.hierarchical import Hierarchical
from clusterformula.clustering.kmeans import KMeans, MinSizeKMeans
from clusterformula.clustering.quick_kmeans import quickened
from clusterformula.columns import read_table
from clusterformula.comparison import choosing_k
from clusterformula.comparison.folds import Part, Plan, shuffled_folds
from clusterformula.comparison.relearning import FoldInputs
from clusterformula.comparison.source import Scheme
from clusterformula.formula.design import TermInputs


@pytest.mark.parametrize("weighting", ["none", "whole", "fractions"])
@pytest.mark.parametrize(
    ("method", "names"),
    [
        (KMeans(k=4), ["age"]),
        (KMeans(k=4), ["age", "hour", "kind"]),
        (KMeans(k=3, column_options={"period": 24}), ["hour"]),
        (MinSizeKMeans(k=3, min_size=0.25), ["age", "hour"]),
        (Hierarchical(k=4), ["age", "hour"]),
    ],
)
def test_tied_rows_get_the_labels_of_a_fresh_fit(method, names, weighting):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.poisson(6, 1500) / 10,
            "hour": 3 * rng.integers(9, size=1500),
            "kind": pd.Categorical(rng.choice(["a", "b"], 1500)),
        }
    )[names]
    weights = {"whole": rng.integers(4, size=1500) * 1.0, "fractions": rng.random(1500)}
    row_values = {"weights": weights[weighting]} if weighting in weights else {}
    inputs = TermInputs(read_table(frame, None)[0], row_values)
    train = Part(np.flatnonzero(rng.random(1500) < 0.8))
    shared = FoldInputs(inputs)
    rule = shared.learner(method, train).labeller()
    columns, own = inputs.take(train.rows)
    fresh = method.learner(columns, **own).labeller()
    assert_array_equal(rule.centers, fresh.centers)
    assert_array_equal(shared.labels(rule), fresh.label(inputs.columns))


@pytest.mark.parametrize("width", [1, 2])
def test_held_out_rows_do_not_move_a_summarised_fold(width):
    values = np.random.default_rng(0).normal(size=(7000, width))
    moved = values.copy()
    moved[5000:] = 50 * moved[5000:] + 9

    def centers(table):
        inputs = FoldInputs(TermInputs(read_table(table, None)[0], {}))
        method = quickened(KMeans(), range(1, 5), exact_up_to=0)
        return inputs.learner(method, Part(np.arange(5000))).labeller(4).centers

    assert_array_equal(centers(moved), centers(values))


@pytest.mark.parametrize(
    ("rows", "count", "fits"), [(200, 10, 45), (10_000, 10, 13), (10_000, 11, 13), (10_000, 5, 10)]
)
def test_inner_folds_score_each_training_row_once_without_the_outer_fold(rows, count, fits):
    rng = np.random.default_rng(0)
    folds = shuffled_folds(Part(np.arange(rows)), np.ones(rows), None, count, rng)
    plan = Plan(folds, np.ones(rows), Scheme("", is_shuffled=True), None, None)
    inner = [[] for _ in folds]
    jobs = choosing_k._inner_jobs(plan, inner, rng)
    assert len(jobs) == fits
    for job in jobs:
        train = job.train().rows
        assert len(train) >= 0.6 * rows
        for test, destinations in job.uses:
            for destination in destinations:
                destination.append((train, test.rows))
    for fold, own in zip(folds, inner, strict=True):
        assert_array_equal(np.sort(np.concatenate([test for _, test in own])), fold.train.rows)
        for train, test in own:
            assert not np.isin(train, [*test, *fold.test.rows]).any()


@pytest.mark.slow
def test_outer_folds_of_a_large_choice_are_fresh_fits():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(12_000, 2)), columns=["a", "b"])
    data["y"] = np.sin(2 * data["a"]) + rng.normal(size=len(data))
    choice = cf.select_k("y ~ C(kcluster(a, b))", data, k=range(1, 5), progress=False)
    fixed = cf.compare("y ~ C(kcluster(a, b, k=4))", data, progress=False)
    assert_allclose(choice.table["cv_rmse"][4], fixed.table["cv_rmse"]["cluster"], rtol=1e-10)
