"""The rows and columns that a profile describes: a fit's own, or another sample's.

Another sample's weights and exposure are found as the model had them. Its shares stand beside
training's, and both are weighted, or neither is.
"""

import ast
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.naming import as_counts
from clusterformula.clustering.partition import Partition
from clusterformula.columns import Category, Columns
from clusterformula.columns.cycle import Cycle
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import Design
from clusterformula.formula.syntax import column_name, label, parse
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.base import Model
from clusterformula.models.row_arguments import RowArgumentFinder, Wording
from clusterformula.models.terms import variables
from clusterformula.reporting.profile.statistics import Grouping, Weighting
from clusterformula.solvers.rows import exposure_of, is_weight

_WEIGHT_KEYWORDS = ("weights", "freq_weights", "var_weights")
_WORDING = Wording(
    rows="described rows",
    frame="data=",
    option=lambda keyword: "weights=" if is_weight(keyword) else "exposure=",
    example=lambda keyword, value: (
        f"weights={{{keyword!r}: {value}}}" if is_weight(keyword) else f"exposure={value}"
    ),
)

_WEIGHTED = "The clusters' shares are weighted in both samples."
_UNWEIGHTED = "The clusters' shares are unweighted in both samples: they are those of n."
_ONLY_WEIGHTED = (
    "Training's shares are left out, since only their weighted totals are known. To compare them, "
    "name this sample's weights in weights=."
)


@dataclass(frozen=True)
class Sample:
    frame: pd.DataFrame
    clustered: Columns
    """The clustering columns on all rows of `frame`, in the partition's order."""
    rows: Ints
    """The positions in `frame` of the rows described. What follows is for those alone."""
    grouping: Grouping
    exposure: Floats | None
    """Of one observation."""
    unassigned: int = 0
    notes: list[str] = field(default_factory=list)

    def sizes(self) -> pd.DataFrame:
        """For each cluster, and then for all."""
        grouping = self.grouping
        sizes = pd.DataFrame({"n": grouping.sizes.astype(np.int64), "share": grouping.shares})
        if self.clustered.units is not None:
            clusters = np.full(len(self.clustered.units.labels), -1)
            clusters[self.clustered.units.codes[self.rows]] = grouping.labels
            units = np.bincount(clusters[clusters >= 0], minlength=grouping.k)
            sizes["units"] = np.append(units, units.sum())
        if not grouping.is_by_repeats:
            sizes["weight"] = grouping.totals(grouping.weighting.weights)
        if self.exposure is not None:
            sizes["exposure"] = grouping.totals(self.exposure * grouping.weighting.counts)
        return sizes


def _fitted_grouping(fit: Model, term: ClusterTerm, is_weighted: bool) -> Grouping:
    observations = fit.observations
    weighting = Weighting(observations.weights, observations.counts)
    if not is_weighted:
        weighting = Weighting.equal(len(observations))
    return Grouping(fit.labels(term), weighting.take(fit.counted), term.partition.k)


def fitted_sample(fit: Model, term: ClusterTerm, is_weighted: bool) -> Sample:
    exposure = None
    if fit.has_exposure:
        exposure = exposure_of(fit.observations, fit.link)[fit.counted]
    rows = fit.rows.kept[fit.counted]
    notes = []
    if len(rows) < len(fit.rows.frame):
        left_out = len(fit.rows.frame) - len(rows)
        notes.append(f"Rows left out of the fit, and so of this table: {left_out:,}.")
    return Sample(
        frame=fit.rows.frame,
        clustered=term.partition.space.without_unseen(fit.rows.term_inputs(term).columns),
        rows=rows,
        grouping=_fitted_grouping(fit, term, is_weighted),
        exposure=exposure,
        notes=notes,
    )


def other_sample(
    partition: Partition, frame: pd.DataFrame, clustered: Columns, reader: "WeightReader"
) -> Sample:
    clustered = partition.space.without_unseen(clustered)
    labels = partition.label(clustered).astype(np.intp)
    weighting = reader.weighting()
    exposure = reader.exposure()
    has_weight = weighting.weights > 0
    rows = np.flatnonzero(has_weight & (labels >= 0))
    unassigned = int(weighting.counts[has_weight & (labels < 0)].sum())
    notes = reader.notes
    if unassigned:
        notes.append(
            "Not assigned to a cluster, for a missing value or a new level, and left out: "
            f"{unassigned:,}."
        )
    if not has_weight.all():
        notes.append(f"Rows left out for a zero or missing weight: {(~has_weight).sum():,}.")
    if exposure is not None:
        exposure = exposure[rows]
        if np.isnan(exposure).any():
            notes.append(f"Rows whose exposure is missing: {np.isnan(exposure).sum():,}.")
            exposure = np.nan_to_num(exposure)
    grouping = Grouping(labels[rows], weighting.take(rows), partition.k)
    return Sample(frame, clustered, rows, grouping, exposure, unassigned, notes)


class WeightReader:
    """Finds another sample's weights and exposure. `fit` is None if there are no fitted rows."""

    def __init__(self, fit: Model | None, frame: pd.DataFrame, weights: Any, exposure: Any):
        self._fit = fit
        self._frame = frame
        self._is_weighted = weights is not False
        self._trained = {} if fit is None else fit.row_arguments
        self._named = self._by_keyword(weights)
        if exposure is not None:
            self._named["exposure"] = exposure
        training = pd.DataFrame()
        if fit is not None and (fit.has_exposure or any(map(is_weight, self._trained))):
            training = fit.rows.frame.iloc[fit.rows.kept]
        self._finder = RowArgumentFinder(training, frame, self._named, list(self._named), _WORDING)
        self.notes = self._finder.notes
        self.has_repeats = False
        """Whether `weighting` found frequencies."""
        self.weight_count = 0
        """How many kinds of weight it found."""

    def _by_keyword(self, weights: Any) -> dict[str, Any]:
        if weights is None or weights is False:
            return {}
        if isinstance(weights, Mapping):
            if not set(weights) <= set(_WEIGHT_KEYWORDS):
                raise ClusterFormulaError(
                    f"A dict for weights= takes the keys {_WEIGHT_KEYWORDS}, not {list(weights)}."
                )
            return dict(weights)
        # Where the model has none, they are frequencies, as a cluster term's are.
        keywords = list(filter(is_weight, self._trained)) or ["freq_weights"]
        if len(keywords) > 1:
            raise ClusterFormulaError(
                f"The model has both {' and '.join(keywords)}. Say which is meant, as in "
                f"{_WORDING.example(keywords[0], '...')}."
            )
        return {keywords[0]: weights}

    def weighting(self) -> Weighting:
        weights, counts = Weighting.equal(len(self._frame))
        if not self._is_weighted:
            return Weighting(weights, counts)
        for keyword, values in self._weights().items():
            self.weight_count += 1
            if np.isinf(values).any():
                raise ClusterFormulaError(
                    f"Some {keyword} of data= are infinite. Correct them, or drop those rows."
                )
            weights = weights * values
            if keyword == "freq_weights" and self._are_repeats(values):
                counts = values
                self.has_repeats = True
        return Weighting(weights, counts)

    def _are_repeats(self, frequencies: Floats) -> bool:
        """Fractions, here or in training, show that they are sampling weights."""
        trained = self._trained.get("freq_weights", np.ones(1))
        return not ((frequencies % 1 > 0).any() or (trained % 1 > 0).any())

    def _weights(self) -> dict[str, Floats]:
        found: dict[str, Floats | None] = {"trials": self._trials()}
        named = list(filter(is_weight, self._named))
        trained = list(filter(is_weight, self._trained))
        for keyword in named:
            found[keyword] = self._finder.named_numbers(keyword)
        # One named kind replaces the model's only kind, whatever that is called.
        if len(named) < len(trained):
            for keyword in set(trained) - set(named):
                found[keyword] = self._finder.numbers(keyword, self._trained[keyword])
        return {keyword: values for keyword, values in found.items() if values is not None}

    @property
    def model_weight_count(self) -> int:
        return len(list(filter(is_weight, self._trained))) + int(self._has_trials)

    @property
    def _has_trials(self) -> bool:
        fit = self._fit
        return fit is not None and fit.endog.shape[1] > 1 and len(fit.response) > 1

    def _trials(self) -> Floats | None:
        """A binomial response of successes and failures weighs each row by their sum."""
        fit = self._fit
        if fit is None or not self._has_trials:
            return None
        code = f"[{', '.join(fit.response)}]"
        needed = variables(fit.design, code, fit.data_columns)
        if needed <= set(self._frame.columns):
            with own_errors():
                outcomes = fit.design.compiler(self._frame)(code)(self._frame)
            return np.asarray(np.sum(np.array(outcomes, dtype=float), axis=0))
        if not any(map(is_weight, self._named)):
            self.notes.append(
                "The model weighs rows by their trials, which the described rows lack. Name them "
                "in weights=."
            )
        return None

    def exposure(self) -> Floats | None:
        if "exposure" in self._named:
            return self._finder.named_numbers("exposure")
        if self._fit is None or not self._fit.has_exposure:
            return None
        keyword = "exposure" if "exposure" in self._trained else "offset"
        values = self._finder.optional_numbers(keyword, self._trained[keyword])
        if values is None:
            self.notes.append(
                f"The model's {keyword} is not a column of both frames, so no exposure is shown. "
                "Name it in exposure=."
            )
            return None
        return values if keyword == "exposure" else np.exp(values)


class Clusters(NamedTuple):
    """A partition, and the formula's term that it came from, if any."""

    partition: Partition
    design: Design | None = None
    term: ClusterTerm | None = None


class ColumnFinder:
    """Columns of the frame, variables from outside it, and the term's own expressions."""

    def __init__(self, clusters: Clusters, sample: Sample, is_training: bool) -> None:
        self._sample = sample
        self._design = clusters.design
        self._names = {} if clusters.design is None else clusters.design.names
        self._is_training = is_training
        self._outside: dict[Hashable, pd.Series[Any]] = {}
        self.cycles: dict[Hashable, Cycle] = {}
        self.factors: set[Hashable] = set()
        """The columns that the formula takes as categories."""
        self.clustered_factors: set[Hashable] = set()
        self.behind_circles: dict[Hashable, str] = {}
        """The variables of a circular expression. Their own period is unknown."""
        self.defaults: list[Hashable] = []
        self._read_formula()
        arguments = () if clusters.term is None else clusters.term.call.arguments
        sources = {label(code): code for code in arguments if not code.startswith("*")}
        self._read_clustered(clusters.partition, sources)

    def _read_formula(self) -> None:
        if self._design is None:
            return
        for code, factor in self._design.factors.items():
            if factor.levels is not None and code.startswith("C("):
                self.factors.add(label(code))
        for term in self._design.clusters:
            self._read_kinds(term.partition.columns, term.partition)

    def _read_kinds(self, names: list[str], partition: Partition) -> None:
        space = partition.space
        for name, kind, cycle in zip(names, space.column_kinds, space.cycles, strict=True):
            if cycle is not None:
                self.cycles[name] = cycle
            if isinstance(kind, Category):
                self.factors.add(name)
                self.clustered_factors.add(name)
            else:
                self.factors.discard(name)

    def _read_clustered(self, partition: Partition, sources: Mapping[str, str]) -> None:
        clustered = self._sample.clustered
        self._read_kinds(clustered.names, partition)
        for name, kind, values in zip(
            clustered.names, clustered.kinds, clustered.values, strict=True
        ):
            behind: list[Hashable] = []
            if name in sources:
                behind = list(self._variables(parse(sources[name])))
            elif name in self._sample.frame:
                behind = [name]
            if behind != [name] and name in self.cycles:
                self.behind_circles.update(dict.fromkeys(behind, name))
                behind = []
            if name not in behind and (not behind or name not in self._sample.frame):
                self._outside[name] = pd.Series(kind.show(values[self._sample.rows]))
            self.defaults += [own for own in behind or [name] if own not in self.defaults]

    def _variables(self, node: ast.AST) -> Iterator[Hashable]:
        """Those with a value for each row, in the order written."""
        name = column_name(node)
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Attribute(value=ast.Name(id=table)) | ast.Subscript(value=ast.Name(id=table)):
                outside = self._from_outside(table)
                if isinstance(outside, pd.DataFrame) and name in outside:
                    self._outside[name] = outside[name]
                    yield name
                    return
            case ast.Name() | ast.Call() if name is not None:
                outside = self._from_outside(name)
                if np.ndim(outside) == 1:
                    self._outside[name] = pd.Series(outside)
                if name in self._outside or name in self._sample.frame:
                    yield name
                return
            case ast.Call(func=ast.Name()):
                children.remove(node.func)
        for child in children:
            yield from self._variables(child)

    def _from_outside(self, name: Hashable) -> Any:
        """The described rows of a variable that the formula took from its caller, or None.

        A cluster term pairs them with the frame's by position, whatever their index.
        """
        frame = self._sample.frame
        if not isinstance(name, str) or name in frame or name not in self._names:
            return None
        value = self._names[name]
        if isinstance(value, list):
            value = pd.Series(value)
        if not pd.api.types.is_list_like(value) or np.shape(value)[:1] != (len(frame),):
            return None
        if isinstance(value, pd.Series | pd.DataFrame):
            return value.iloc[self._sample.rows]
        return np.asarray(value)[self._sample.rows]

    def column(self, name: Hashable) -> "pd.Series[Any]":
        """On the rows described."""
        if name in self._outside:
            return self._outside[name]
        frame = self._sample.frame
        if name in frame:
            found = frame[name]
        elif name is not None and name in frame.index.names:
            found = pd.Series(frame.index.get_level_values(frame.index.names.index(name)))
        elif self._is_training and np.ndim(self._from_outside(name)) == 1:
            return pd.Series(self._from_outside(name))
        else:
            raise ClusterFormulaError(
                f"The data has no column {name!r}. Correct the name in columns=, or add the column "
                "to the data frame."
            )
        if found.ndim > 1:
            raise ClusterFormulaError(
                f"The data has several columns named {name!r}. Give each its own name."
            )
        if len(self._sample.rows) == len(frame):
            return found
        return found.iloc[self._sample.rows]


def beside_training(
    clusters: Clusters, local: Model | None, sample: Sample, reader: WeightReader
) -> tuple[dict[str, Any], list[str]]:
    """Columns for `Sample.sizes`, and a note on how they are weighted if either sample has weights.

    Training is the fitted rows, or without them those that the clusters were learned from.
    """
    if local is not None and clusters.term is not None:
        has_weights = reader.model_weight_count > 0
        is_weighted = has_weights and reader.weight_count == reader.model_weight_count
        grouping = _fitted_grouping(local, clusters.term, is_weighted or reader.has_repeats)
        counts = grouping.sizes
        shares = grouping.shares if is_weighted else _shares(counts)
    else:
        counts, has_weights = _learned_sizes(clusters)
        shares = _shares(counts)
        is_weighted = has_weights
        if has_weights and not reader.weight_count:
            return {}, [_ONLY_WEIGHTED]
    columns = {"training_n": as_counts(counts), "training_share": shares}
    if is_weighted:
        return columns, [_WEIGHTED]
    columns["share"] = _shares(sample.grouping.sizes)
    return columns, [_UNWEIGHTED] if has_weights or reader.weight_count else []


def _learned_sizes(clusters: Clusters) -> tuple[Floats, bool]:
    """With their total, and whether they are sums of weights.

    A partition alone takes whole weights for repeated rows, and keeps no trace of them.
    """
    membership = clusters.partition.membership
    sizes = clusters.partition.extents.sizes if membership is None else membership.row_counts
    is_declared = clusters.term is not None and "weights" in clusters.term.call.keywords
    has_weights = membership is None and (is_declared or bool((sizes % 1 > 0).any()))
    return np.append(sizes, sizes.sum()).astype(float), has_weights


def _shares(counts: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        shares: Floats = counts / counts[-1]
    return shares
