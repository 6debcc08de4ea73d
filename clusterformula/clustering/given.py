"""Methods whose clusters are given: as cut points, as centres, or as a whole partition.

Each is chosen by its keyword: ``breaks=``, ``centers=`` or ``partition=``. What is given sets k,
and is never moved. It is stored once, in the partition, and `from_state` reads it back from there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats
from clusterformula.clustering.method import INCOMPLETE_ROWS, Learner, Method, RowLearner
from clusterformula.clustering.options import check_option, is_integer
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.rules import Breaks, NearestCenter, Rule
from clusterformula.clustering.space import Space
from clusterformula.clustering.training import Clustering, Training, training_rows
from clusterformula.columns import (
    UNIT,
    ColumnKind,
    Columns,
    RowArgument,
    as_frame,
    by_name,
    read_columns,
)
from clusterformula.columns.kind import Number
from clusterformula.columns.names import are_numbered
from clusterformula.columns.times import Datetime, Timedelta
from clusterformula.errors import ClusterFormulaError


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenBreaks(Method, tag="given breaks"):
    """Cut points that the user gives. Only the mean of each band is learned."""

    breaks: Any
    """Ascending numbers or times."""

    selected_by = "breaks"
    is_fixed = True
    learns_by_chunks = True

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = np.asarray(self.breaks, dtype=object).shape
        if len(shape) != 1 or not shape[0]:
            raise ClusterFormulaError(
                f"breaks= lists the cut points, as in breaks=[25, 40], not {self.breaks!r:.60}. "
                "For a number of clusters, write k=."
            )

    @property
    def labels_depend_on_sample(self) -> bool:
        return False

    def learner_of(self, training: Training) -> Learner:
        return _BandLearner(self, training)

    def partition_of_sample(self, sample: Training) -> Partition:
        """A sample may miss a band that has rows."""
        return RowLearner.partition(_BandLearner(self, sample))

    def refined(self, space: Space, means: Floats) -> Rule:
        return Breaks(space, means, self.encoded_breaks(space))

    def check_partition(self, partition: Partition) -> None:
        empty = np.flatnonzero(partition.extents.sizes == 0)
        if not len(empty):
            return
        (kind,) = partition.space.kinds
        texts = [str(own) for own in partition.breaks]
        level = empty[0]
        ends = []
        if level > 0:
            ends.append(f"above {texts[level - 1]}")
        if level < len(texts):
            ends.append(f"at or below {texts[level]}")
        raise ClusterFormulaError(
            f"breaks= leaves a band empty: no row has {kind.name!r} {' and '.join(ends)}. Remove "
            "or move a break. List only the inner cut points: the outer bands have no ends."
        )

    def explain_empty_cluster(self, cause: str | None) -> tuple[str, str]:
        return cause or INCOMPLETE_ROWS, "Remove or move a break."

    def encoded_breaks(self, space: Space) -> Floats:
        kind = _only_kind(space)
        breaks = _read_breaks(self.breaks, kind)
        steps = np.diff(breaks / 2)
        if (steps < 0).any():
            raise ClusterFormulaError(
                f"breaks= for {kind.name!r} must be in ascending order. Sort them."
            )
        if (steps == 0).any():
            repeated = kind.show(breaks[1:][steps == 0])[0]
            raise ClusterFormulaError(
                f"breaks= for {kind.name!r} repeats {repeated}. Give each cut point once."
            )
        self.check_count(len(breaks) + 1, "breaks")
        return breaks

    def to_state(self) -> dict[str, Any]:
        state = super().to_state()
        del state["breaks"]
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any], partition: Partition) -> "GivenBreaks":
        return cls(**state, breaks=partition.breaks)


class _BandLearner(RowLearner):
    """A fold may leave a band empty, but a partition may not."""

    method: GivenBreaks

    def cluster(self, k: int | None) -> Clustering:
        space = self.training.space
        breaks = self.method.encoded_breaks(space)
        line = self.training.line
        cuts = np.array([0, *np.searchsorted(line, breaks, "right"), len(line)])
        # An empty band has no mean, so it gets a value that lies in it.
        centers = np.append(breaks, np.nextafter(breaks[-1], np.inf))[:, None]
        centers[np.diff(cuts) > 0] = self.training.interval_centers(np.unique(cuts))
        return Clustering(Breaks(space, centers, breaks))

    def partition(self, k: int | None = None) -> Partition:
        partition = super().partition(k)
        self.method.check_partition(partition)
        return partition


def _only_kind(space: Space) -> ColumnKind:
    if len(space.names) > 1:
        raise ClusterFormulaError(
            f"breaks= cuts one column, but got {len(space.names)}: {space.names}. Write a term "
            "for each, or use centers=."
        )
    (kind,) = space.kinds
    if type(kind) not in (Number, Datetime, Timedelta):
        raise ClusterFormulaError(
            f"breaks= cuts a line of numbers or times, but {kind.name!r} is read as {kind.tag}. "
            "Pass it as plain numbers, or leave breaks= out."
        )
    return kind


def _read_breaks(breaks: Any, kind: ColumnKind) -> Floats:
    listed = pd.Series(list(breaks))
    not_finite = ClusterFormulaError(
        f"breaks= for {kind.name!r} has a missing or infinite value. List only the inner cut "
        "points: the outer bands have no ends."
    )
    if listed.isna().any() or any(own in (np.inf, -np.inf) for own in listed):
        raise not_finite
    unreadable = f"{kind.name!r} holds {kind.contents}, so breaks= must list {kind.contents} too"
    try:
        given = read_columns([pd.Series([_parsed(own, kind) for own in listed])], ["breaks"])
    except Exception as error:  # Time zone libraries raise classes of their own.
        raise ClusterFormulaError(f"{unreadable}. {error}") from error
    if given.kinds[0].contents != kind.contents:
        raise ClusterFormulaError(f"{unreadable}, not {given.kinds[0].contents}.")
    if given.incomplete is not None:
        raise not_finite
    return np.array(given.values[0])


def _parsed(value: Any, kind: ColumnKind) -> Any:
    """Text stands for a time, by the column's own clock unless it names a zone."""
    if isinstance(value, str) and isinstance(kind, Timedelta):
        return pd.Timedelta(value)
    if isinstance(value, str) and isinstance(kind, Datetime):
        time = pd.Timestamp(value)
        return time if time.tz else time.tz_localize(kind.zone)
    return value


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenCenters(Method, tag="given centres"):
    """Centres that the user gives. Only the scaling is learned."""

    centers: Any
    """Any table, with one row per cluster."""

    selected_by = "centers"
    is_fixed = True
    learns_by_chunks = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if is_integer(self.centers):
            raise ClusterFormulaError(
                f"centers= lists the centres themselves. For their number, write k={self.centers}."
            )

    def learner_of(self, training: Training) -> Learner:
        return _CenterLearner(self, training)

    def encoded_centers(self, space: Space) -> Floats:
        """Shape (k, coordinates), in the order given."""
        given = _read_centers(self.centers, space)
        values = []
        positions = space.positions_in(given)
        for name, kind, position in zip(space.names, space.column_kinds, positions, strict=True):
            given_kind = given.kinds[position]
            if not kind.accepts(given_kind):
                raise ClusterFormulaError(
                    f"{name!r} holds {kind.contents}, but centers= gives {given_kind.contents}. "
                    "Convert the centres to match."
                )
            values.append(kind.conform(given_kind, given.values[position]))
        self.check_count(len(given), "centers")
        centers = np.column_stack(space.encode(values))
        if len(np.unique(centers[:, space.varying], axis=0)) < len(centers):
            raise ClusterFormulaError(
                "centers= lists the same centre twice, or centres that differ only in a constant "
                "column. Remove one of them."
            )
        return centers

    def to_state(self) -> dict[str, Any]:
        state = super().to_state()
        del state["centers"]
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any], partition: Partition) -> "GivenCenters":
        return cls(**{**state, "names": partition.names}, centers=partition.centers)


class _CenterLearner(RowLearner):
    """Any number of rows will do, and k is that of the centres whatever is asked for."""

    method: GivenCenters

    def cluster(self, k: int | None) -> Clustering:
        rows, space = self.training
        centers = self.method.encoded_centers(space)
        centers = centers[space.level_order(centers, rows.values)]
        if space.width == 1:
            return Clustering(Breaks.between(space, centers))
        return Clustering(NearestCenter(space, centers))

    def names_of(self, clustering: Clustering) -> tuple[str, ...] | None:
        """Each name stays with the centre that was listed in its place."""
        if self.method.names is None:
            return None
        rows, space = self.training
        order = space.level_order(self.method.encoded_centers(space), rows.values)
        return tuple(self.method.names[position] for position in order)


def _read_centers(centers: Any, space: Space) -> Columns:
    names = space.names
    table = as_frame(centers)
    has_names = False
    if isinstance(table, pd.DataFrame):
        labels = list(map(str, table.columns))
        if set(labels) >= set(names):
            table = by_name(table, names)
        elif are_numbered(labels):
            table = table.set_axis(range(len(labels)), axis=1)
        else:
            has_names = True
    try:
        given = read_columns([table], ["centers"])
    except ValueError as error:
        raise ClusterFormulaError(
            f"centers= must be a table of numbers with one row per cluster. {error}"
        ) from error
    has_shape = np.ndim(table) > 0 and len(given) > 0 and len(given.kinds) == len(names)
    if not has_shape or given.incomplete is not None:
        raise ClusterFormulaError(
            f"centers= has shape {np.shape(table)}, but needs shape (k, {len(names)}): "
            f"one row per cluster, with a value for each of {', '.join(map(repr, names))}."
        )
    if has_names:
        space.require_names(given, "write centers=centers.rename(columns={{{given!r}: {own!r}}})")
    return given


@dataclass(frozen=True, eq=False, kw_only=True)
class ReusedPartition(Method, tag="reused partition"):
    """A partition learned earlier, reused as it is."""

    partition: Partition

    selected_by = "partition"
    row_arguments: ClassVar[Mapping[str, RowArgument]] = {"unit": UNIT}
    is_fixed = True
    learns_by_chunks = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option(
            "partition",
            self.partition,
            accepts=lambda partition: isinstance(partition, Partition),
            expected="a Partition, from cf.partition(fit) or Partition.from_json",
        )
        self.check_count(self.partition.k, "partition")
        if self.names is not None:
            object.__setattr__(self, "partition", self.partition.with_names(self.names))

    @classmethod
    def keywords(cls) -> list[str]:
        return ["k", "names", "unit", "partition"]

    @property
    def known_partition(self) -> Partition:
        return self.partition

    def learner(self, columns: Columns, weights: Floats | None = None) -> Learner:
        self.partition.require_names(columns)
        return _ReusingLearner(self.partition, self.partition.space.conform(columns))

    def to_state(self) -> dict[str, Any]:
        return {"k": self.k}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], partition: Partition) -> "ReusedPartition":
        return cls(**state, partition=partition)


class _ReusingLearner:
    """Learns nothing, so it needs no usable rows."""

    def __init__(self, partition: Partition, columns: Columns) -> None:
        self._partition = partition
        self._columns = columns

    @property
    def distinct_count(self) -> int:
        return len(training_rows(self._partition.space.kinds, self._columns, None).weights)

    def labeller(self, k: int | None = None) -> Rule:
        return self._partition.rule_for(self._columns)

    def partition(self, k: int | None = None) -> Partition:
        return self._partition
