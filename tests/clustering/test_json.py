"""What the JSON of a partition holds, and what reading it refuses."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import clusterformula as cf
from clusterformula.clustering import chunkwise
from clusterformula.clustering.storage import _checksum

GOLDEN = Path(__file__).parents[1] / "golden"
TABLE = pd.DataFrame({"a": [0, 1, 10, 11], "b": [1, 1, 4, 6]})


def golden(name):
    return (GOLDEN / f"partition_{name}.json").read_text().strip()


def assert_extremes_by_cluster(part, table):
    stored = json.loads(part.to_json())
    by_cluster = table.groupby(part.assign(table))
    assert_array_equal(stored["low"], by_cluster.min())
    assert_array_equal(stored["high"], by_cluster.max())


@pytest.mark.parametrize("learn", [cf.kmeans, cf.hierarchical])
def test_low_and_high_are_by_cluster(data, learn):
    table = data[["x", "w", "z"]]
    assert_extremes_by_cluster(learn(table, 5), table)


@pytest.mark.parametrize("sketch_rows", [40, 1000])
def test_low_and_high_are_by_cluster_on_dask(data, monkeypatch, sketch_rows):
    monkeypatch.setattr(chunkwise, "_SKETCH_ROWS", sketch_rows)
    table = data[["x", "w"]]
    assert_extremes_by_cluster(cf.kmeans(dd.from_pandas(table, 3)), table)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_outside_goes_by_the_range_of_all_rows_on_several_columns(version):
    part = cf.Partition.from_json(golden(f"{version}_kmeans"))
    # Both are within their cluster's radius, and beyond its own range of a. 11.5 is beyond all.
    new = pd.DataFrame({"a": [9.5, 11.5], "b": [5, 5]})
    assert cf.assign(part, new).outside.tolist() == [False, True]
    assert part == cf.kmeans(TABLE, 2)


@pytest.mark.parametrize("name", ["kmeans", "ward"])
def test_version_2_files_open_and_are_written_again_as_they_were(name):
    part = cf.Partition.from_json(golden(f"v2_{name}"))
    assert part.assign(TABLE).tolist() == [0, 0, 1, 1]
    assert_extremes_by_cluster(part, TABLE)
    assert part.to_json() == golden(f"v2_{name}")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_saved_partition_of_an_array_fits_any_name(version):
    part = cf.Partition.from_json(golden(f"{version}_array"))
    assert part.assign(pd.Series([0, 10], name="age")).tolist() == [0, 1]


@pytest.mark.parametrize("version", ["NaN", "Infinity", "-Infinity", "1.5", "true", "null", "[2]"])
def test_a_version_is_a_whole_number(version):
    with pytest.raises(cf.ClusterFormulaError, match="damaged: its format version"):
        cf.Partition.from_json(golden("v2_ward").replace('"version": 2', f'"version": {version}'))


@pytest.mark.parametrize("depth", [100, 900, 990, 1400, 9000, 100_000])
@pytest.mark.parametrize("key", ['"version": 2', '"breaks": null'])
def test_deep_nesting(depth, key):
    nested = f"{key.split()[0]} {'[' * depth}{']' * depth}"
    with pytest.raises(cf.ClusterFormulaError):
        cf.Partition.from_json(golden("v2_ward").replace(key, nested))


@pytest.mark.parametrize("name", ["v1_kmeans", "v1_ward", "v2_array", "v2_ward"])
def test_wrong_contents_under_a_right_checksum(name):
    content = json.loads(golden(name))
    header = {key: content.pop(key) for key in ("format", "version", "checksum")}
    for key, value in content.items():
        if value is None:
            continue
        wrong = [[], [value], 7, {"a": 1}, [None], [10**400]]
        if isinstance(value, list):
            wrong += [value[:-1], value * 2, None]
        if key == "row_labels":
            wrong += [np.add(value, 1).tolist(), np.add(value, 0.5).tolist()]
        if key == "tree":
            wrong += [{**value, part: value[part][:-1]} for part in value]
        for spoiled in wrong:
            if key in ("breaks", "rows") and spoiled is None:
                continue  # That is a valid partition by nearest centre.
            changed = {**content, key: spoiled}
            text = json.dumps({**header, **changed, "checksum": _checksum(changed)})
            with pytest.raises(cf.ClusterFormulaError):
                cf.Partition.from_json(text)
