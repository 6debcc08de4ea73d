"""The one fitted state: engines store it, tables read it, JSON holds it.

A `Partition` is a rule and the extents of the training rows, with any tree, units and names. It
never changes, and its arrays are read-only. Its tables come from `tables.py`, its default names
from `naming.py`, and its JSON from `storage.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Ints
from clusterformula.clustering import naming, storage, tables
from clusterformula.clustering.extents import Extents, Tree
from clusterformula.clustering.options import checked_names, name_count_error
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.space import Space
from clusterformula.clustering.units import Membership, UnitRule, dask_units_error
from clusterformula.columns import Columns, as_frame, by_name, read_columns
from clusterformula.columns.reading import named_units, read_units
from clusterformula.columns.table import is_dask_frame
from clusterformula.errors import ClusterFormulaError
from clusterformula.storage import Storable
from clusterformula.tables import Report, as_html, as_text


def _renamed(
    space: Space, membership: Membership | None, columns: Mapping[str, str]
) -> tuple[Space, Membership | None]:
    """`columns` maps old names to new ones, and may include the units' column."""
    is_mapping = isinstance(columns, Mapping)
    if not is_mapping or not all(isinstance(name, str) for name in columns.values()):
        raise ClusterFormulaError(
            f"rename takes a dict of names, such as {{{space.names[0]!r}: 'new_name'}}."
        )
    own_names = space.names
    if membership is not None and membership.name is not None:
        own_names.append(membership.name)
        membership = replace(membership, name=columns.get(membership.name, membership.name))
    for name in columns:
        if name not in own_names:
            raise ClusterFormulaError(
                f"The clusters have no column {name!r} to rename. They are on {space.names}."
            )
    new = replace(space, kinds=tuple(kind.renamed(columns) for kind in space.kinds))
    if len(set(new.names)) < len(set(space.names)):
        raise ClusterFormulaError(
            f"Two columns would share a name: {new.names}. Give each its own."
        )
    return new, membership


@dataclass(frozen=True, eq=False, repr=False)
class Partition(Storable, tag="partition"):
    """Learned clusters, and the rule that assigns rows to them. It never changes.

    Get one from `kmeans`, `hierarchical`, `partition` or `Partition.from_json`, and reuse it in a
    formula with ``kcluster(x, partition=...)``. Levels run from 0 to k - 1 by ascending centre.

    Examples
    --------
    >>> ages = cf.kmeans(pd.DataFrame({"age": [20, 22, 40, 44]}), k=2)
    >>> ages.breaks
    array([31.5])
    >>> ages.assign(pd.DataFrame({"age": [31, None, 90]}))
    array([ 0, -1,  1])
    """

    __module__ = "clusterformula"

    method: str
    rule: Rule
    extents: Extents
    tree: Tree | None = None
    membership: Membership | None = None
    names: tuple[str, ...] | None = None
    """The names that were given for the clusters, by level, or None."""

    def __post_init__(self) -> None:
        arrays = [self.space.scales, *self.rule.to_state().values(), *self.extents]
        if self.tree is not None:
            arrays += self.tree.dendrogram
        for array in arrays:
            if array.flags.writeable:
                # Turns -0.0 into 0.0. Which of them stands for both would depend on the row order.
                array += 0
                array.flags.writeable = False

    @property
    def space(self) -> Space:
        """The space clustered.

        :meta private:
        """
        return self.rule.space

    @property
    def k(self) -> int:
        """The number of clusters."""
        return self.rule.k

    @property
    def columns(self) -> list[str]:
        """The names of the columns clustered."""
        return self.space.names

    @property
    def centers(self) -> pd.DataFrame:
        """One row per cluster, in the columns' own units."""
        return tables.centers(self.rule)

    @property
    def scales(self) -> "pd.Series[float]":
        """What each column is divided by: km for coordinates, and infinite for a constant."""
        return pd.Series(self.space.column_scales, index=self.columns, name="divisor")

    @property
    def levels(self) -> pd.RangeIndex:
        """The index of every table by cluster."""
        return tables.level_index(self.rule)

    @property
    def sizes(self) -> "pd.Series[Any]":
        """Training rows per cluster, or their total weight. With ``unit=``, its units."""
        return pd.Series(naming.as_counts(self.extents.sizes), index=self.levels, name="size")

    @property
    def units(self) -> "pd.Series[int] | None":
        """With ``unit=``, the cluster of each training unit, by its label. Otherwise None."""
        if self.membership is None:
            return None
        index = self.membership.labels.rename(self.membership.name)
        return pd.Series(self.membership.clusters.copy(), index=index, name="cluster")

    def without_units(self) -> "Partition":
        """The same clusters without the training units' labels, so that every unit is new."""
        return replace(self, membership=None)

    def with_names(self, names: Sequence[str] | None) -> "Partition":
        """The same clusters under these names, one for each level. None gives the default ones."""
        if names is None:
            return replace(self, names=None)
        names = checked_names(names)
        if len(names) != self.k:
            raise name_count_error(len(names), "the partition has", self.k)
        return replace(self, names=names)

    @property
    def within_ss(self) -> "pd.Series[float]":
        """Each cluster's sum of squared distances from its centre, in the space clustered."""
        return pd.Series(self.extents.within_ss.copy(), index=self.levels, name="within_ss")

    @property
    def between_ss(self) -> float:
        """The centres' weighted sum of squared distances from their mean, in that space."""
        return self.space.sum_of_squares(self.rule.centers, self.extents.sizes)

    @property
    def breaks(self) -> Any:
        """For one column, the k - 1 boundaries; a value on one goes low. Otherwise None."""
        breaks = self.rule.column_breaks
        if breaks is None:
            return None
        return self.space.kinds[0].show_breaks(breaks)

    def assign(self, data: Any, *, unit: Any = None) -> Any:
        """The cluster of each row, or -1 for an incomplete one.

        Parameters
        ----------
        data : DataFrame or array_like
            A data frame or a named Series is matched by name, an array by position. A Dask frame
            gives a lazy Dask series.
        unit : str or array_like, optional
            Each row's unit. Clusters of units look for their own column by default.
        """
        if is_dask_frame(data):
            if unit is not None:
                raise dask_units_error()
            return self.select(data).map_partitions(self._assign_chunk, meta=("cluster", np.intp))
        return self.label(self.read(data, unit)).astype(np.intp)

    def _assign_chunk(self, chunk: Any) -> "pd.Series[int]":
        return pd.Series(self.assign(chunk), index=chunk.index, name="cluster")

    def select(self, frame: Any) -> Any:
        """This partition's columns of a Dask frame.

        :meta private:
        """
        if self.membership is not None:
            raise dask_units_error()
        if frame.ndim == 1:
            return frame
        return frame[list(by_name(frame._meta, self.columns).columns)]

    def rename(self, columns: Mapping[str, str]) -> "Partition":
        """The same clusters, for columns that hold the same quantities under other names.

        Parameters
        ----------
        columns : dict
            From a name in `columns` to its new name, which may be an expression in a formula.

        Examples
        --------
        >>> ages = cf.kmeans(pd.DataFrame({"age": [20, 22, 40, 44]}), k=2)
        >>> ages.rename({"age": "age_2020"}).columns
        ['age_2020']
        """
        space, membership = _renamed(self.space, self.membership, columns)
        return replace(self, rule=replace(self.rule, space=space), membership=membership)

    def to_json(self) -> str:
        """The partition as versioned JSON, exact to the bit."""
        return storage.dump(
            self.method, self.rule, self.extents, self.tree, self.membership, self.names
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> "Partition":
        """Read what `to_json` wrote, in this or any earlier release. No code is run."""
        return cls(*storage.load(text))

    def to_state(self) -> dict[str, Any]:
        """:meta private:"""
        return {"json": self.to_json()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Partition":
        """:meta private:"""
        return cls.from_json(state["json"])

    def read(self, data: Any, unit: Any = None) -> Columns:
        """This partition's columns of `data`.

        :meta private:
        """
        data = as_frame(data)
        if unit is None and self.membership is not None:
            unit = self.membership.name
        if isinstance(unit, str):
            unit = named_units(data, unit)
        if isinstance(data, pd.DataFrame):
            data = by_name(data, self.columns)
        columns = read_columns([data], [None])
        if unit is not None:
            # Labels that were handed over are meant, whatever their name.
            columns = columns.with_units(replace(read_units(unit, columns), name=None))
        self.require_names(columns)
        return columns

    def require_names(self, columns: Columns) -> None:
        """Refuse columns other than those that the clusters were learned on.

        :meta private:
        """
        self.space.require_names(columns, "say so with partition.rename({{{own!r}: {given!r}}})")
        if self.membership is not None:
            self.membership.require_own(columns.units)

    def rule_for(self, columns: Columns) -> Rule:
        """What labels these rows: by whole units, if they have any.

        :meta private:
        """
        if columns.units is None:
            return self.rule
        return UnitRule.of(self.rule, self.membership)

    def label(self, columns: Columns) -> Ints:
        """`assign`, for columns that are already read.

        :meta private:
        """
        return self.rule_for(columns).label(columns)

    def locate(self, columns: Columns) -> pd.DataFrame:
        """Each row's cluster, its distance from that centre, and whether training saw none so far.

        :meta private:
        """
        return tables.locations(self.rule, self.extents, columns, self.label(columns), self.names)

    def describe(self, width: int | None = None) -> list[str]:
        """A name for each cluster: as given, or else its range or what sets it apart.

        Default names have at most `width` characters, as long as a cluster's number fits.
        """
        if self.names is not None:
            return list(self.names)
        if width is None:
            width = naming.LONGEST_NAME - len(f" ({naming.tag(self.k, self.tree)})")
        return naming.cluster_names(self.rule, self.extents, width)

    def geometry(self) -> pd.DataFrame:
        """Any given names, centres and, for one column, training ranges and boundaries.

        :meta private:
        """
        return tables.geometry(self.rule, self.extents, self.names)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Partition):
            return False
        return self is other or self._comparable() == other._comparable()

    def _comparable(self) -> str:
        """Without what version 1 did not record, so that its files equal the same clusters now."""
        named = self.rename({name: name for name in self.columns})
        return replace(named, extents=self.extents.with_outer_ranges()).to_json()

    def __hash__(self) -> int:
        return hash((*self.columns, self.rule.centers.tobytes()))

    def __repr__(self) -> str:
        return as_text(self._report())

    def _repr_html_(self) -> str:
        return as_html(self._report())

    def _report(self) -> Report:
        return tables.report(
            self.rule,
            self.extents,
            method=self.method,
            membership=self.membership,
            names=self.names,
        )
