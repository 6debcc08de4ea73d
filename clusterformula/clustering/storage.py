"""The JSON form of a partition, written by `dump` and read by `load`.

Python writes floats with enough digits to keep every bit. `load` reads every earlier version, and
runs no code. It refuses text whose checksum does not match, or whose arrays do not fit each other.
"""

import hashlib
import json
from typing import Any

import numpy as np

from clusterformula.arrays import Floats, Ints, whole_numbers
from clusterformula.clustering.algorithms.hierarchy import Dendrogram
from clusterformula.clustering.extents import Extents, Tree
from clusterformula.clustering.options import checked_names
from clusterformula.clustering.rules import RULES, Breaks, NearestCenter, NearestRow, Rule
from clusterformula.clustering.space import Space
from clusterformula.clustering.units import Membership
from clusterformula.columns.kind import KINDS, ColumnKind
from clusterformula.columns.names import are_numbered
from clusterformula.errors import ClusterFormulaError
from clusterformula.storage import check_version

_FORMAT = "clusterformula.Partition"
_VERSION = 2

_Content = dict[str, Any]
_Names = tuple[str, ...] | None


def dump(
    method: str,
    rule: Rule,
    extents: Extents,
    tree: Tree | None,
    membership: Membership | None,
    names: _Names,
) -> str:
    content = {
        "method": method,
        "columns": [_dump_kind(kind) for kind in rule.space.kinds],
        **_dump_rule(rule),
        **_listed(extents._asdict()),
        "tree": None if tree is None else _listed(tree.dendrogram._asdict()),
    }
    if membership is not None:
        content["units"] = membership.to_state()
    if names is not None:
        content["names"] = list(names)
    checksum = _checksum(content)
    return json.dumps({"format": _FORMAT, "version": _VERSION, **content, "checksum": checksum})


def load(text: str | bytes) -> tuple[str, Rule, Extents, Tree | None, Membership | None, _Names]:
    version, content = _parse(text)
    try:
        if content.pop("checksum") != _checksum(content):
            raise ValueError("its checksum does not match")
        if version == 1:
            _upgrade_version_1(content)
        extents = Extents(*(np.array(content[key], dtype=float) for key in Extents._fields))
        if not isinstance(content["method"], str):
            raise TypeError("its method is not text")
        rule = _load_rule(content)
        tree = _load_tree(content)
        _check_rule(rule)
        _check_extents(extents, rule)
        if tree is not None:
            _check_dendrogram(tree.dendrogram, rule.k)
        membership = None
        if "units" in content:
            membership = Membership.from_state(content["units"], rule.k)
        return content["method"], rule, extents, tree, membership, _load_names(content, rule.k)
    except ClusterFormulaError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ClusterFormulaError(
            f"This Partition is damaged or was edited ({error}). Restore the original; "
            "to move centres, use centers=."
        ) from error


def _parse(text: str | bytes) -> tuple[int, _Content]:
    try:
        content = json.loads(text.encode() if isinstance(text, str) else text)
    except (ValueError, TypeError, RecursionError) as error:
        raise ClusterFormulaError(
            f"This is not the JSON text of a Partition, or it is damaged ({error}). "
            "Pass the file's contents, not its path."
        ) from error
    if not isinstance(content, dict) or content.pop("format", None) != _FORMAT:
        raise ClusterFormulaError("This JSON was not written by Partition.to_json.")
    version = check_version(content.pop("version", None), _VERSION, "Partition")
    return version, content


def _upgrade_version_1(content: _Content) -> None:
    """It did not say which names were made up for an array, so any that could be count as such.

    On several columns its `low` and `high` are those of all the rows, which still bound each
    cluster.
    """
    names = [str(column["name"]) for column in content["columns"]]
    is_named = names != ["x"] and not are_numbered(names)
    for column in content["columns"]:
        column["is_named"] = is_named


def _check_rule(rule: Rule) -> None:
    space = rule.space
    for kind in space.kinds:
        has_names = all(isinstance(name, str) for name in kind.names)
        if not has_names or not isinstance(kind.is_named, bool):
            raise TypeError("a column's name is not text, or its is_named not true or false")
    width = sum(kind.width for kind in space.kinds)
    if width == 0 or space.scales.shape != (width,) or not (space.scales > 0).all():
        raise ValueError("it needs a positive scale for each column")
    if rule.k == 0 or not rule.is_consistent():
        raise ValueError("its centres, breaks or rows do not fit its columns and clusters")
    if not all(np.isfinite(array).all() for array in rule.to_state().values()):
        raise ValueError("a centre, break or row is not a finite number")
    for kind, values in zip(space.column_kinds, space.decode(rule.centers[:1]), strict=True):
        kind.show(values)  # Fails on an unknown time zone.


def _check_extents(extents: Extents, rule: Rule) -> None:
    for key in ("sizes", "within_ss", "radii"):
        array = getattr(extents, key)
        if array.shape != (rule.k,) or (array < 0).any():
            raise ValueError(f"{key} needs one number, 0 or more, for each cluster")
    if not 0 < extents.sizes.max() < np.inf or np.isnan(extents.radii).any():
        raise ValueError("its sizes or radii are not those of any rows")
    shape = rule.centers.shape if rule.space.circle is None else (rule.k, 1)
    for ends in (extents.low, extents.high):
        if ends.shape != shape or not np.isfinite(ends[extents.sizes > 0]).all():
            raise ValueError("low and high need one number for each cluster and column")


def _check_dendrogram(dendrogram: Dendrogram, k: int) -> None:
    leaves = len(dendrogram.linkage) + 1
    has_shape = dendrogram.leaf_sizes.shape == dendrogram.leaf_labels.shape == (leaves,)
    has_levels = np.isin(dendrogram.leaf_labels, np.arange(k)).all()
    children = np.sort(dendrogram.linkage[:, :2], axis=None)
    if not (has_shape and has_levels and np.array_equal(children, np.arange(2 * leaves - 2))):
        raise ValueError("its tree does not fit its leaves and clusters")


def _dump_kind(kind: ColumnKind) -> _Content:
    """The format gives every column a zone."""
    return {"name": kind.name, "kind": kind.tag, "zone": None, **kind.to_state()}


def _dump_rule(rule: Rule) -> _Content:
    """The format always has these five keys, in this order."""
    content: _Content = dict.fromkeys(["centers", "scales", "breaks", "rows", "row_labels"])
    content.update(_listed({"scales": rule.space.scales, **rule.to_state()}))
    if rule.space.has_given_scales:
        content["has_given_scales"] = True
    if rule.tag != _implied_rule(content):
        content["rule"] = rule.tag
    return content


def _load_rule(content: _Content) -> Rule:
    kinds = tuple(KINDS[column["kind"]].from_state(column) for column in content["columns"])
    scales = np.array(content["scales"], dtype=float)
    space = Space(kinds, scales, has_given_scales=bool(content.get("has_given_scales")))
    tag = content.get("rule", _implied_rule(content))
    return RULES[tag].from_state(space, content)


def _implied_rule(content: _Content) -> str:
    """Three rules are told apart by the keys that they fill. Any other is named."""
    if content["breaks"] is not None:
        return Breaks.tag
    if content["rows"] is not None:
        return NearestRow.tag
    return NearestCenter.tag


def _load_names(content: _Content, k: int) -> _Names:
    if "names" not in content:
        return None
    names = checked_names(content["names"])
    if len(names) != k:
        raise ValueError("it needs one name for each cluster")
    return names


def _load_tree(content: _Content) -> Tree | None:
    stored = content["tree"]
    if stored is None:
        return None
    dendrogram = Dendrogram(
        linkage=np.array(stored["linkage"], dtype=float).reshape(len(stored["linkage"]), 4),
        leaf_sizes=np.array(stored["leaf_sizes"], dtype=float),
        leaf_labels=whole_numbers(stored["leaf_labels"]),
    )
    # The format has no key for the linkage's name. It opens the method: "ward linkage".
    return Tree(content["method"].partition(" linkage")[0], dendrogram)


def _listed(arrays: dict[str, Floats | Ints]) -> _Content:
    """JSON has no infinity, so it is written as text."""
    content = {}
    for key, array in arrays.items():
        is_infinite = np.isinf(array)
        if is_infinite.any():
            array = np.where(is_infinite, array.astype(str), array.astype(object))
        content[key] = array.tolist()
    return content


def _checksum(content: _Content) -> str:
    """Ignores spacing, key order and 1 against 1.0, which databases and JSON tools change."""
    as_floats = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(as_floats, sort_keys=True).encode()).hexdigest()[:16]
