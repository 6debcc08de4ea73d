"""Whole trees, against SciPy's on repeated rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

from clusterformula.clustering.algorithms.distinct import distinct_rows
from clusterformula.clustering.algorithms.hierarchy import LINKAGES, build_tree


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("columns", [1, 2, 5])
def test_every_height_equals_scipys(linkage, columns):
    rng = np.random.default_rng(columns)
    points = rng.normal(size=(150, columns)).repeat(rng.choice([1, 1, 12], 150), axis=0)
    tree = build_tree(distinct_rows(points.T), np.ones(columns), linkage)
    assert_allclose(tree.heights, hierarchy.linkage(points, linkage)[-149:, 2], rtol=1e-8)


def test_a_full_dendrogram_is_scipys_linkage_matrix():
    rows = distinct_rows(np.random.default_rng(0).normal(size=(2, 25)))
    tree = build_tree(rows, np.ones(2), "average")
    labels = tree.cut(3)
    drawn = tree.dendrogram(labels, rows.weights, leaves=25)
    expected = hierarchy.linkage(rows.values.T, "average")
    assert_array_equal(np.sort(drawn.linkage[:, :2], axis=1), expected[:, :2])
    assert_allclose(drawn.linkage[:, 2:], expected[:, 2:])
    assert_array_equal(drawn.leaf_labels, labels)
