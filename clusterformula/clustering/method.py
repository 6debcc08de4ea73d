"""What every clustering method can do, and the learners that apply one to rows.

A `Method` is frozen, and holds only options. `Method.learner` sorts and scales the rows once, and
the `Learner` then gives a rule or a whole partition for any k. Most methods define only `cluster`,
and get a `RowLearner`. Units and rounding noise are dealt with by learners that wrap it, so
`cluster` sees neither.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

from clusterformula.arrays import Floats
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import Moments
from clusterformula.clustering.centroids import count_separate_groups
from clusterformula.clustering.extents import Extents, Tree
from clusterformula.clustering.options import (
    MOST_CLUSTERS,
    check_k,
    checked_names,
    name_count_error,
)
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.space import Scale, Space, checked_scale
from clusterformula.clustering.training import Clustering, TooFewRowsError, Training, training_rows
from clusterformula.clustering.units import Membership, UnitMeans, UnitRule
from clusterformula.columns import UNIT, WEIGHTS, ColumnKind, Columns, RowArgument
from clusterformula.columns.kind import declared_kinds, kind_keywords
from clusterformula.columns.table import Units, narrowed, require_clusterable
from clusterformula.errors import ClusterFormulaError
from clusterformula.registry import Registry

DEFAULT_K = 3
INCOMPLETE_ROWS = "each of its rows has a missing response or covariate"
METHODS: Registry[type["Method"]] = Registry("clustering method")


class Learner(Protocol):
    """Clusters one set of rows. A `k` of None leaves the number to the method's options."""

    @property
    def distinct_count(self) -> int:
        """The number of distinct usable rows, which is the largest k that can be learned."""

    def labeller(self, k: int | None = None) -> Rule:
        """The rule alone, which is all that a fold needs."""

    def partition(self, k: int | None = None) -> Partition:
        """The rule, with the extents of the training rows."""


class _DenoisedLearner:
    """Learns from rows without their rounding noise, and describes the rows as they were given."""

    def __init__(self, learner: Learner, given: WeightedRows) -> None:
        self._learner = learner
        self._given = given

    @property
    def distinct_count(self) -> int:
        return self._learner.distinct_count

    def labeller(self, k: int | None = None) -> Rule:
        return self._learner.labeller(k)

    def partition(self, k: int | None = None) -> Partition:
        partition = self._learner.partition(k)
        return replace(partition, extents=Extents.of(self._given, partition.rule))


class _UnitLearner:
    """Learns from the units' means, and remembers each unit's cluster."""

    def __init__(self, learner: Learner, units: Units, means: UnitMeans) -> None:
        self._learner = learner
        self._units = units
        self._means = means

    @property
    def distinct_count(self) -> int:
        return self._learner.distinct_count

    def labeller(self, k: int | None = None) -> Rule:
        with self._counting_units():
            rule = self._learner.labeller(k)
        return UnitRule.of(rule, Membership.learned(rule, self._units, self._means))

    def partition(self, k: int | None = None) -> Partition:
        with self._counting_units():
            partition = self._learner.partition(k)
        membership = Membership.learned(partition.rule, self._units, self._means)
        return replace(partition, membership=membership)

    @contextmanager
    def _counting_units(self) -> Iterator[None]:
        try:
            yield
        except TooFewRowsError as error:
            raise type(error)(
                f"{error} With unit=, what is clustered and counted is one mean for each of the "
                f"{len(self._means.codes):,} unit(s)."
            ) from None


def largest_labeller(learner: Learner, k: int) -> Rule:
    """The rule for `k` clusters or, if the rows cannot fill that many, for the most they can."""
    for count in range(min(k, learner.distinct_count), 1, -1):
        try:
            return learner.labeller(count)
        except TooFewRowsError:
            continue
    return learner.labeller(1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Method:
    """A way to cluster. Its fields are its options, which a term takes as keywords.

    Subclass it with ``tag=``, under which it is stored, and define `cluster`.
    Check further options in ``__post_init__``.
    """

    k: int | str | None = None
    names: tuple[str, ...] | None = None
    """The user's names for the clusters. Their count is k."""
    scale: Scale = True
    column_options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords that belong to column kinds."""

    tag: ClassVar[str]
    selected_by: ClassVar[str | None] = None
    """The keyword that makes a term use this method instead of its usual one."""
    row_arguments: ClassVar[Mapping[str, RowArgument]] = {"weights": WEIGHTS, "unit": UNIT}
    """The keywords that give a value for each row. They go with the rows, and are not stored."""
    is_fixed: ClassVar[bool] = False
    """Whether the clusters are given rather than learned."""
    learns_by_chunks: ClassVar[bool] = False
    """Whether a weighted sample may stand in for rows that do not fit in memory."""
    limits_sizes: ClassVar[bool] = False
    """Whether a k may be out of reach although there are that many distinct rows."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if tag is not None:
            cls.tag = tag
            METHODS[tag] = cls

    def __post_init__(self) -> None:
        if self.k is not None:
            check_k(self.k)
        if self.names is not None:
            self._take_names(checked_names(self.names))
        object.__setattr__(self, "scale", checked_scale(self.scale))

    def _take_names(self, names: tuple[str, ...]) -> None:
        if self.k == "auto":
            raise ClusterFormulaError(
                "k='auto' and names= conflict, since the count of the names is k. Leave k out, or "
                "name the clusters once they are found, with partition.with_names([...])."
            )
        if self.k not in (None, len(names)):
            raise name_count_error(len(names), "k= asks for", int(self.k))
        check_k(len(names))
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "k", len(names))

    @classmethod
    def option_names(cls) -> list[str]:
        return [option.name for option in fields(cls) if option.name != "column_options"]

    @classmethod
    def keywords(cls) -> list[str]:
        """Every keyword that this method can honour."""
        return [*cls.option_names(), *cls.row_arguments, *kind_keywords()]

    @property
    def description(self) -> str:
        """What follows "by" where a partition is printed."""
        return self.tag

    def cluster(self, training: Training, k: int) -> Clustering:
        """`k` clusters, numbered by ascending centre. There are at least `k` distinct rows.

        A method with a learner of its own need not define this.
        """
        raise NotImplementedError

    @property
    def sampling_seed(self) -> int:
        """Seeds the samples drawn for k="auto" and for learning chunk by chunk."""
        return 0

    @property
    def known_partition(self) -> Partition | None:
        """The partition, if it takes no rows to know it."""
        return None

    @property
    def labels_depend_on_sample(self) -> bool:
        """Whether learning from other rows could put the same row in another cluster."""
        return self.known_partition is None

    def kinds_of(self, columns: Columns) -> tuple[ColumnKind, ...]:
        return declared_kinds(columns.kinds, self.column_options, columns.values)

    def learner(self, columns: Columns, weights: Floats | None = None) -> Learner:
        """Sorts and scales the rows once, for any number of values of k."""
        require_clusterable(columns.kinds)
        # Given centres may name a level that a fold's training rows lack.
        if not self.is_fixed:
            columns = narrowed(columns)
        kinds = self.kinds_of(columns)
        if columns.units is None:
            return self.learner_of_rows(kinds, training_rows(kinds, columns, weights))
        columns.units.require_distinct()
        means = UnitMeans.of_training(kinds, columns, weights)
        return _UnitLearner(self.learner_of_rows(kinds, means.distinct()), columns.units, means)

    def learner_of_rows(
        self, kinds: tuple[ColumnKind, ...], rows: WeightedRows, moments: Moments | None = None
    ) -> Learner:
        """`learner`, for rows that are already distinct and encoded."""
        training = Training.of(kinds, rows, self.scale, moments)
        learner = self.learner_of(training)
        if training.rows is rows:
            return learner
        return _DenoisedLearner(learner, rows)

    def learner_of(self, training: Training) -> Learner:
        """Override this to share more work among values of k."""
        return RowLearner(self, training)

    def for_samples_of(self, partition: Partition) -> "Method":
        """The method for folds and resamples of the rows from which it learned `partition`."""
        return self

    def check_chunkwise(self) -> None:
        """Refuse options that cannot be learned chunk by chunk."""

    def check_partition(self, partition: Partition) -> None:
        """Refuse a result, once its extents cover all the chunks."""

    def partition_of_sample(self, sample: Training) -> Partition:
        """Where learning chunk by chunk starts."""
        return self.learner_of(sample).partition()

    def refined(self, space: Space, means: Floats) -> Rule | None:
        """A better rule, given the ordered means of the clusters over all chunks, if any."""
        return None

    def explain_empty_cluster(self, cause: str | None) -> tuple[str, str]:
        """Why a cluster has no rows to fit, and the remedy. The caller may know the `cause`."""
        if self.is_fixed:
            return (
                cause or "no row is nearest to it, or each has a missing response or covariate",
                "Use centres that all have rows in this data, or learn the clusters from it.",
            )
        if cause is not None:
            return cause, "Drop those rows from the data first, or lower k."
        return (
            INCOMPLETE_ROWS,
            "Drop the incomplete rows first, with data.dropna(subset=[...]), or lower k.",
        )

    def check_count(self, count: int, source: str) -> None:
        """Refuse a number of clusters, set by `source`, that contradicts k or is too large."""
        if self.names is not None and len(self.names) != count:
            raise name_count_error(len(self.names), f"{source}= gives", count)
        if self.k not in (None, count):
            raise ClusterFormulaError(
                f"k={self.k!r} and {source}= conflict: that has {count} clusters. Leave k out."
            )
        if count > MOST_CLUSTERS:
            raise ClusterFormulaError(
                f"{source}= gives {count:,} clusters; the limit is {MOST_CLUSTERS}."
            )

    def to_state(self) -> dict[str, Any]:
        """The options as builtin values, less any that the learned partition holds."""
        return {option.name: getattr(self, option.name) for option in fields(self)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], partition: Partition) -> "Method":
        """The method that learned `partition`."""
        return cls(**state)


class RowLearner:
    """The `Learner` of a method that works on distinct rows."""

    def __init__(self, method: Method, training: Training) -> None:
        self.method = method
        self.training = training

    @property
    def distinct_count(self) -> int:
        return self.training.distinct_count

    def labeller(self, k: int | None = None) -> Rule:
        return self.cluster(k).rule

    def partition(self, k: int | None = None) -> Partition:
        clustering = self.cluster(k)
        description = self.method.description
        if self.method.k == "auto" and self._separate_groups is None:
            description += ", which found no separate groups"
        return Partition(
            method=description,
            rule=clustering.rule,
            extents=Extents.of(self.training.rows, clustering.rule, clustering.labels),
            tree=self.tree_of(clustering),
            names=self.names_of(clustering),
        )

    def names_of(self, clustering: Clustering) -> tuple[str, ...] | None:
        """The user's names, by level. They do not suit another number of clusters."""
        return self.method.names if clustering.rule.k == self.method.k else None

    def count(self) -> int:
        """The number of clusters that the method's options ask for."""
        if self.method.k == "auto":
            return self._separate_groups or min(DEFAULT_K, self.distinct_count)
        return int(self.method.k or DEFAULT_K)

    def cluster(self, k: int | None) -> Clustering:
        k = k or self.count()
        self.training.require_distinct(k)
        return self.method.cluster(self.training, k)

    def tree_of(self, clustering: Clustering) -> Tree | None:
        return None

    @cached_property
    def _separate_groups(self) -> int | None:
        return count_separate_groups(self.training, self.method.sampling_seed)
