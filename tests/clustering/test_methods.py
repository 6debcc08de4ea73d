"""The methods' keywords, learners and stored forms, and the term that holds them."""

import dataclasses
import inspect
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula.clustering.bootstrap import Bootstrap
from clusterformula.clustering.given import GivenCenters, ReusedPartition
from clusterformula.clustering.hierarchical import Hierarchical
from clusterformula.clustering.kmeans import KMeans
from clusterformula.clustering.training import TooFewRowsError
from clusterformula.columns import read_columns
from clusterformula.formula.syntax import Call
from clusterformula.formula.term import ClusterTerm, TermBuilder

X = np.array([0.0, 1, 1, 10, 11, 30])


def columns_of(values):
    return read_columns([values], ["x"])


def term_of(source, *chunks, **keywords):
    call = Call.read(source)
    builder = TermBuilder(
        call.function, call, source, is_whole_factor=True, has_response=True, names={}
    )
    for chunk in chunks:
        builder.add([chunk], keywords, [])
    return builder.finish()[0]


@pytest.mark.parametrize(
    ("term", "function", "method"),
    [(cf.kcluster, cf.kmeans, KMeans), (cf.hcluster, cf.hierarchical, Hierarchical)],
)
def test_signatures_show_the_methods_defaults(term, function, method):
    def defaults(declared):
        parameters = list(inspect.signature(declared).parameters.values())[1:]
        return {
            parameter.name: parameter.default
            for parameter in parameters
            if parameter.name != "progress"
        }

    assert defaults(term) == defaults(function)
    for name in method.option_names():
        assert defaults(term)[name] == getattr(method(), name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cf.kmeans(X, n_clusters=2), "Unknown keyword n_clusters=. Did you mean k="),
        (lambda: cf.hierarchical(X, likage="single"), "Did you mean linkage="),
        (lambda: cf.hierarchical(X, 2, height=1), "height= and k= conflict"),
        (lambda: cf.kmeans(X, centers=[0, 9], seed=0), "centers= and seed= conflict"),
        (lambda: cf.kmeans(X, partition=cf.kmeans(X), weights=X), "partition= and weights="),
        (lambda: cf.kmeans(X, partition=cf.kmeans(X), centers=[1]), "partition= and centers="),
        (lambda: cf.kmeans(X, 2, partition=cf.kmeans(X)), "k=2 and partition= conflict"),
        (lambda: cf.kmeans(X, scale="yes"), "scale must be True or False"),
        (lambda: cf.kmeans(X, seed=-1), "seed must be a non-negative integer"),
    ],
)
def test_refused_keywords(call, message):
    with pytest.raises(cf.ClusterFormulaError, match=message):
        call()


def test_none_and_numpy_scalars_are_accepted():
    assert cf.kmeans(X, np.int8(2), scale=np.True_, seed=None) == cf.kmeans(X, 2)


@pytest.mark.parametrize("method", [KMeans(k=2), Hierarchical(k=2)])
def test_a_learner_serves_any_k(method):
    learner = method.learner(columns_of(X), np.array([1.0, 1, 1, 1, 0, 1]))
    new = columns_of([2, np.nan, 12, 99])
    assert learner.distinct_count == 4
    assert_array_equal(learner.labeller().label(new), [0, -1, 0, 1])
    assert_array_equal(learner.labeller(3).label(new), [0, -1, 1, 2])
    with pytest.raises(TooFewRowsError, match="only 4 distinct values"):
        learner.labeller(5)


@pytest.mark.parametrize(
    "method", [GivenCenters(centers=[20, 0, 5]), ReusedPartition(partition=cf.kmeans([0, 5, 20]))]
)
def test_fixed_clusters_need_no_more_than_one_row(method):
    learner = method.learner(columns_of([3.0, 3.0]), None)
    assert learner.distinct_count == 1
    assert_array_equal(learner.labeller().label(columns_of(X)), [0, 0, 0, 1, 1, 2])


def test_with_k_replaces_k_and_height():
    term = term_of("hcluster(x, linkage='single', height=2)", X, linkage="single", height=2)
    assert str(term.with_k(4)) == "hcluster(x, k=4, linkage='single')"
    assert str(term_of("kcluster(x, k=2)", X, k=2).with_k(4)) == "kcluster(x, k=4)"


def test_a_term_knows_its_rows():
    weights = np.arange(6.0)
    term = pickle.loads(pickle.dumps(term_of("kcluster(x, weights=w)", X, weights=weights)))
    assert term.was_learned_from(columns_of(X.astype(int)), {"weights": weights})
    assert not term.was_learned_from(columns_of(X[::-1]), {"weights": weights[::-1]})
    assert not term.was_learned_from(columns_of(np.nextafter(X, 5)), {"weights": weights})
    assert not term.was_learned_from(columns_of(X), {"weights": weights + 1})
    assert not term.was_learned_from(columns_of(X), {})
    assert dataclasses.replace(term, fingerprint=None).was_learned_from(columns_of([1]), {})


def test_chunks_are_learned_as_one_table():
    days = pd.Series(pd.to_datetime([None, None, "2020-01-01", "2020-01-02", "2021-01-01"]))
    term = term_of("kcluster(x, k=2)", [None, None], days[2:], k=2)
    assert term.partition.describe() == ["x 2020-01-01 to 2020-01-02", "x 2021-01-01"]
    with pytest.raises(cf.ClusterFormulaError, match="holds numbers"):
        term_of("kcluster(x)", days[2:], X)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("kcluster", {"k": "auto", "scale": False, "effort": "thorough", "seed": 4}),
        ("kcluster", {"k": 2, "centers": [0, 20], "scale": False}),
        ("hcluster", {"height": 2.5, "linkage": "average"}),
        ("hcluster", {"k": 3, "partition": cf.kmeans(X)}),
    ],
)
def test_a_term_is_pickled_as_plain_state(name, keywords):
    term = term_of(f"{name}(x)", X, **keywords)
    saved = pickle.dumps(term, protocol=0)
    assert set(re.findall(rb"clusterformula\.[a-z_.]+", saved)) == {b"clusterformula.storage"}
    assert b"pandas" not in saved
    restored = pickle.loads(saved)
    assert type(restored.method) is type(term.method)
    for option in keywords.keys() - {"centers"}:
        assert getattr(restored.method, option) == keywords[option]
    assert restored.method.learner(columns_of(X)).partition() == term.partition


def test_a_term_does_not_follow_edits_to_its_given_centres():
    centers = np.array([0.0, 20.0])
    term = term_of("kcluster(x)", X, centers=centers)
    centers[:] = [5, 6]
    assert_array_equal(term.method.learner(columns_of(X)).labeller().centers, [[0], [20]])


def test_an_unknown_method_is_named():
    state = {**term_of("kcluster(x)", X).to_state(), "method": "medoids"}
    with pytest.raises(cf.ClusterFormulaError, match="method 'medoids' is unknown"):
        ClusterTerm.from_state(state)


def test_plain_numbers_are_encoded_without_a_copy():
    columns = read_columns([X, X * X], ["x", "z"])
    space = KMeans().learner(columns).labeller().space
    assert np.shares_memory(space.encode(space.conform(columns).values)[0], X)


def test_bootstrap_overlaps_are_jaccard_indexes():
    class FixedDraw:
        def multinomial(self, count, shares):
            assert count == 6
            return np.array([2, 2, 1, 1, 0])

    method = KMeans(k=2)
    rule = method.learner(columns_of(X)).labeller()
    # Without 30, the cluster of 0, 1, 1, 10 and 11 splits into three rows and two.
    overlaps = Bootstrap(method, rule, columns_of(X), None).overlaps(FixedDraw())
    assert_allclose(overlaps, [3 / 5, 0])


def test_bootstrap_samples_are_standardised_like_the_original(data):
    # Unscaled, the noise in thousands would decide the clusters.
    columns = read_columns([data.x, data.w, 1000 * data.z], ["x", "w", "z"])
    method = KMeans(k=3)
    bootstrap = Bootstrap(method, method.learner(columns).labeller(), columns, None)
    assert_array_equal(bootstrap.overlaps(np.random.default_rng(0)), [1, 1, 1])
