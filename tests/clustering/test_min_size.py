"""min_size=, against brute force and linear programming."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import clusterformula as cf
from clusterformula import hcluster, kcluster  # noqa: F401
from clusterformula.clustering.algorithms.sized import filled
from clusterformula.clustering.kmeans import MinSizeKMeans

GOLDEN = Path(__file__).parents[1] / "golden" / "partition_v2_min_size.json"


def skewed(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.lognormal(size=(rows, 2)), columns=["a", "b"])
    return data.assign(y=np.log(data.a) + rng.normal(size=rows))


def least_error(x, weights, k, size):
    """The plain quadratic dynamic programme over sorted values."""
    count, total, squares = (np.append(0, np.cumsum(weights * x**power)) for power in range(3))
    inside = count - count[:, None]
    cost = squares - squares[:, None] - (total - total[:, None]) ** 2 / np.maximum(inside, 1e-9)
    cost[inside < size] = np.inf
    best = cost[0]
    for _ in range(k - 1):
        best = (best[:, None] + cost).min(axis=0)
    return best[-1]


@pytest.mark.parametrize("seed", range(40))
def test_one_column_is_exact(seed):
    rng = np.random.default_rng(seed)
    x = np.unique(rng.standard_t(1 + seed % 4, rng.choice([12, 60, 900])))
    weights = np.ones(len(x))
    if seed % 3:
        weights = np.minimum(rng.zipf(2, len(x)), 200).astype(float)
    k = int(rng.integers(2, 8))
    size = max(int(weights.sum() / k * rng.choice([0.1, 0.6, 0.9, 1])), 1)
    best = least_error(x, weights, k, size)
    if np.isinf(best):
        with pytest.raises(cf.ClusterFormulaError, match=r"min_size=.* cannot be met"):
            cf.kmeans(x, k, weights=weights, min_size=size)
        return
    part = cf.kmeans(x, k, weights=weights, min_size=size)
    assert np.bincount(part.assign(x), weights).min() >= size
    assert part.within_ss.sum() == pytest.approx(best, rel=1e-8)


def test_a_far_group_does_not_blur_the_rest():
    x = np.sort(skewed(400).a.to_numpy())
    part = cf.kmeans(np.append(x, np.full(90, 1e15)), 5, min_size=80)
    assert part.within_ss.sum() == pytest.approx(least_error(x, np.ones(400), 4, 80))


@pytest.mark.parametrize("seed", range(8))
def test_an_assignment_is_that_of_the_linear_programme(seed):
    rng = np.random.default_rng(seed)
    costs = rng.random((4, 60)) + rng.random((4, 1))
    size = 12 + seed % 4
    labels, offsets = filled(costs, np.ones(60), np.full(4, size - 1e-9), np.zeros(4))
    by_cluster = np.kron(np.eye(4), np.ones(60))
    by_row = np.tile(np.eye(60), 4)
    best = linprog(costs.ravel(), -by_cluster, np.full(4, -size), by_row, np.ones(60))
    assert costs[labels, np.arange(60)].sum() == pytest.approx(best.fun)
    assert_array_equal((costs - offsets[:, None]).argmin(axis=0), labels)


@pytest.mark.parametrize(("rows", "size"), [(200, 30), (200, 50), (9000, 2250), (9000, 500)])
def test_the_rule_fills_every_cluster_in_any_order_and_units(rows, size):
    data = skewed(rows)[["a", "b"]]
    part = cf.kmeans(data, 4, min_size=size)
    labels = part.assign(data)
    assert_array_equal(np.bincount(labels), part.sizes)
    assert part.sizes.min() == size
    assert_allclose(part.centers, data.groupby(labels).mean())
    assert [part.assign(data.iloc[[row]])[0] for row in range(10)] == labels[:10].tolist()
    other = data.sample(frac=1, random_state=0) * [1e3, 1e-2] + 5
    assert_array_equal(cf.kmeans(other, 4, min_size=size).assign(other.sort_index()), labels)


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_plain_clusters_that_are_large_enough_stay(columns):
    data = skewed()[columns]
    plain = cf.kmeans(data, 3)
    part = cf.kmeans(data, 3, min_size=plain.sizes.min())
    assert_array_equal(part.centers, plain.centers)


def test_a_share_is_not_rounded_up_by_floating_point():
    assert cf.kmeans(skewed(100)[["a"]], 6, min_size=0.07).sizes.min() == 7


@pytest.mark.parametrize("seed", range(30))
def test_heavy_ties_are_refused_only_where_nothing_works(seed):
    rng = np.random.default_rng(seed)
    cells = rng.permutation(list(itertools.product(range(3), repeat=2)))[:7]
    weights = rng.integers(1, 30, 7)
    options = itertools.product(range(3), repeat=7)
    most = max(np.bincount(labels, weights, 3).min() for labels in options)
    part = cf.kmeans(cells, 3, weights=weights, min_size=most)
    assert np.bincount(part.assign(cells), weights).min() == most
    with pytest.raises(cf.ClusterFormulaError, match=r"min_size=.* cannot be met"):
        cf.kmeans(cells, 3, weights=weights, min_size=most + 1)


def test_a_search_that_gives_up_claims_nothing():
    # Even weights cannot make two odd halves, but no bound shows that.
    weights = np.append(np.full(299, 4), [2, 2, 2])
    with pytest.raises(cf.ClusterFormulaError, match="some may exist"):
        cf.kmeans(skewed(302)[["a", "b"]], 2, weights=weights, min_size=601)


@pytest.mark.parametrize("size", [0, -1, np.nan, np.inf, True, "5"])
def test_a_minimum_must_be_positive(size):
    with pytest.raises(cf.ClusterFormulaError, match="min_size must be"):
        cf.kmeans(skewed(), min_size=size)


def test_other_methods_refuse_it():
    with pytest.raises(cf.ClusterFormulaError, match=r"min_size=. That is for kcluster"):
        cf.hierarchical(skewed(), min_size=5)
    with pytest.raises(cf.ClusterFormulaError, match="centers= and min_size= conflict"):
        cf.kmeans(skewed().a, centers=[1, 2], min_size=5)


def test_dask_refuses_it():
    frame = pytest.importorskip("dask.dataframe").from_pandas(skewed(), npartitions=2)
    with pytest.raises(cf.ClusterFormulaError, match="min_size= needs the rows in memory"):
        cf.kmeans(frame, min_size=5)
    with pytest.raises(cf.ClusterFormulaError, match="min_size= needs the rows in memory"):
        cf.compare("y ~ kcluster(a, min_size=5)", frame)


def test_auto_counts_only_groups_that_are_large_enough():
    x = np.repeat([0, 20, 40, 70], [100, 100, 100, 20]) + np.random.default_rng(0).normal(size=320)
    assert cf.kmeans(x, "auto").k == 4
    assert cf.kmeans(x, "auto", min_size=50).sizes.tolist() == [100, 100, 120]
    assert cf.kmeans(x, "auto", min_size=150).k == 2


@pytest.fixture
def sizes_asked(monkeypatch):
    """The total weight and the minimum of each clustering."""
    asked = set()
    original = MinSizeKMeans.cluster

    def cluster(method, training, k):
        asked.add((round(training.rows.weights.sum()), method.size_in(training)))
        return original(method, training, k)

    monkeypatch.setattr(MinSizeKMeans, "cluster", cluster)
    return asked


def test_the_minimum_shrinks_in_outer_and_inner_folds(engine, sizes_asked):
    chosen = cf.select_k("y ~ kcluster(a, k=9, min_size=25)", skewed(100))
    assert sizes_asked == {(100, 25), (90, 22), (80, 20)}
    assert chosen.table.index.tolist() == [1, 2, 3, 4]
    assert any("above 4" in note and "min_size" in note for note in chosen.notes)


def test_the_minimum_shrinks_for_a_frequency_table(sizes_asked):
    data = skewed(50).assign(w=4)
    fit = smf.glm("y ~ kcluster(a, b, weights=w, min_size=60)", data, freq_weights=data.w).fit()
    cf.compare(fit, cv=4)
    assert len(sizes_asked) > 2
    assert all(size == total * 3 // 10 for total, size in sizes_asked)


def test_folds_and_resamples_that_cannot_meet_it_are_no_crash(engine):
    data = skewed(60).assign(x=np.repeat([0, 1, 2], [19, 19, 22]))
    fit = smf.ols("y ~ kcluster(x, min_size=19)", data).fit()
    assert any("min_size" in note for note in cf.compare(fit, cv=5).notes)
    assert cf.stability(fit, resamples=20).jaccard.min() < 1


def test_stability_keeps_it(sizes_asked):
    cf.stability(smf.ols("y ~ kcluster(a, b, min_size=50)", skewed()).fit(), resamples=3)
    assert sizes_asked == {(200, 50)}


def test_the_stored_rule_is_as_documented():
    part = cf.Partition.from_json(GOLDEN.read_text())
    assert part.to_json() == GOLDEN.read_text().strip()
    data = skewed()[["a", "b"]]
    offsets = (data.to_numpy()[:, None] - part.rule.sites) / part.space.scales
    by_hand = (np.square(offsets).sum(axis=2) + part.rule.lifts**2).argmin(axis=1)
    assert_array_equal(part.assign(data), by_hand)
    assert_array_equal(np.bincount(by_hand), part.sizes)
