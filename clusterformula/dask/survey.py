"""What a formula must learn from all the chunks before any of them can become a design matrix.

`Expressions` evaluates the formula's factors on one chunk at a time, and refuses any that needs
other rows. A `Survey` then gathers levels, means and clusters, with a few example rows that show
every level, on which patsy builds the design.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from patsy.categorical import guess_categorical
from patsy.state import Center, Standardize

from clusterformula.arrays import Floats
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import Moments
from clusterformula.clustering.chunkwise import (
    SeenLevels,
    Sketch,
    first_summary,
    learn_partitions,
    merge_summaries,
)
from clusterformula.clustering.method import Method
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.training import usable_rows
from clusterformula.clustering.units import dask_units_error
from clusterformula.columns import Category, Columns, read_columns
from clusterformula.dask.passes import FrameChunks, merge_by_key
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula import patsy_adapter as engine
from clusterformula.formula.design import Terms
from clusterformula.formula.keywords import PACKAGE_NAMES, read_method, refuse_scalar_arguments
from clusterformula.formula.new_rows import depends_on_other_rows, is_elementwise, telling_rows
from clusterformula.formula.portable import PortableDesign
from clusterformula.formula.syntax import Call, calls_in, mentions, names_in
from clusterformula.formula.term import read_rows, reusing
from clusterformula.formula.transforms import C

_MOST_LEVELS = 2000


def parsed(formula: str) -> tuple[list[str], Terms]:
    """The response's factors, and the terms."""
    with own_errors():
        return engine.parse(formula, pd.DataFrame())


@dataclass
class Expressions:
    """The factors of some formulas, with the names they use. It travels to the workers."""

    codes: list[str]
    names: dict[str, Any]
    moments: dict[str, Moments] = field(default_factory=dict)
    """By the source of its argument, what each center() or standardize() has learned."""

    @classmethod
    def of(
        cls, terms: Iterable[Sequence[str]], names: Mapping[str, Any], frame: Any
    ) -> "Expressions":
        codes = list(dict.fromkeys(code for term in terms for code in term))
        used = {name for code in codes for name in names_in(code)}
        used -= set(getattr(frame, "columns", ()))
        # The packaged C only speeds up patsy's own builder, which is not used on chunks.
        kept = {name: names[name] for name in used & names.keys() if names[name] is not C}
        return cls(codes, kept)

    @property
    def mentioned(self) -> set[str]:
        return {name for code in self.codes for name in mentions(code)}

    def stateful_calls(self) -> list[tuple[Call, Any]]:
        """Each call of a transform with something to learn, and its function."""
        known = {**vars(patsy.builtins), **self.names}
        return [
            (call, known[call.function])
            for code in self.codes
            for call in calls_in(code)
            if hasattr(known.get(call.function), "__patsy_stateful_transform__")
        ]

    def evaluate(self, code: str, chunk: pd.DataFrame) -> Any:
        factor = patsy.EvalFactor(code)
        state: dict[str, Any] = {}
        factor.memorize_passes_needed(state, patsy.EvalEnvironment([self.names]))
        self.set_moments(state)
        with own_errors():
            return factor.eval(state, chunk)

    def set_moments(self, state: dict[str, Any]) -> None:
        """Give a factor's center() and standardize() the moments of the whole table."""
        for name, transform in state["transforms"].items():
            call = Call.read(state["memorize_code"][name])
            if call is None or not isinstance(transform, Center | Standardize):
                continue
            moments = self.moments[call.argument_list]
            if isinstance(transform, Center):
                vars(transform).update(_sum=moments.mean, _count=1)
            else:
                transform.current_n = moments.weight
                transform.current_mean = moments.mean
                transform.current_M2 = moments.spread**2 * moments.weight

    def read_cluster(
        self, call: Call, method: Method, chunk: pd.DataFrame
    ) -> tuple[Columns, Floats | None]:
        arguments = self.evaluate(call.argument_list, chunk)
        columns, row_values = read_rows(call, method, arguments, self.keywords(call, chunk))
        return columns, row_values.get("weights")

    def keywords(self, call: Call, chunk: pd.DataFrame) -> dict[str, Any]:
        return dict(self.evaluate(str(Call("dict", (), call.keywords)), chunk))


def _plain_codes(expressions: Expressions, calls: list[Call]) -> list[str]:
    return [code for code in expressions.codes if not any(call in calls for call in calls_in(code))]


def _require_row_by_row(
    expressions: Expressions, clusters: list[tuple[Call, Method]], rows: pd.DataFrame
) -> None:
    """x - x.mean() would silently use each chunk's own mean.

    `rows` is a chunk, or rows from several: a column may be constant within each.
    """
    codes = _plain_codes(expressions, [call for call, _ in clusters])
    for call, method in clusters:
        codes += call.arguments
        codes += [code for name, code in call.keywords.items() if name in method.row_arguments]
    for code in codes:
        source = f"[{code}]" if code.startswith("*") else code
        if is_elementwise(source, rows.columns, lambda name: expressions.evaluate(name, rows)):
            continue
        used = rows.loc[:, rows.columns.isin(mentions(source))]
        if depends_on_other_rows(partial(_unboxed_value, expressions, source), used):
            raise ClusterFormulaError(
                f"{code} depends on other rows, so it cannot be computed chunk by chunk. "
                "Use center() or standardize(), or compute it as a column first."
            )


def _unboxed_value(expressions: Expressions, code: str, rows: pd.DataFrame) -> Any:
    return engine.unboxed(expressions.evaluate(code, rows))


def pooled(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Rows from several chunks. pandas alone would forget categories that differ among them."""
    rows = pd.concat(frames, ignore_index=True)
    for name, dtype in frames[0].dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and rows[name].dtype != dtype:
            levels = dict.fromkeys(level for own in frames for level in own[name].cat.categories)
            rows[name] = pd.Categorical(rows[name], list(levels), ordered=dtype.ordered)
    return rows


def _example_rows(
    expressions: Expressions, clusters: list[tuple[Call, Method]], chunk: pd.DataFrame
) -> pd.DataFrame:
    """The first row with each level, and the rows with each clustering column's extremes."""
    rows = [np.zeros(1, dtype=np.intp)]
    for code in _plain_codes(expressions, [call for call, _ in clusters]):
        value = expressions.evaluate(code, chunk)
        if _is_categorical(value):
            rows.append(np.flatnonzero(~pd.Series(engine.unboxed(value)).duplicated().to_numpy()))
            if len(rows[-1]) > _MOST_LEVELS:
                raise ClusterFormulaError(
                    f"{code} has more than {_MOST_LEVELS:,} levels, the limit on Dask. "
                    "If it holds numbers, convert it."
                )
    for call, method in clusters:
        columns = expressions.read_cluster(call, method, chunk)[0]
        if method.known_partition is not None:
            # Its rows are not sketched, so nothing else would refuse a level that it lacks.
            columns = method.known_partition.space.conform(columns)
        for kind, column in zip(columns.kinds, columns.values, strict=True):
            if isinstance(kind, Category):
                rows.append(np.unique(column, return_index=True)[1])
            elif not np.isnan(column).all():
                rows.append(np.array([np.nanargmin(column), np.nanargmax(column)]))
    examples = chunk.iloc[np.unique(np.concatenate(rows))].reset_index(drop=True)
    return pd.DataFrame({name: _plain(column) for name, column in examples.items()})


def _plain(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """patsy refuses nullable types, or takes their NA for a level."""
    if isinstance(column.dtype, np.dtype | pd.CategoricalDtype) or column.dtype.kind in "Mm":
        return column
    if column.dtype.kind in "iuf":
        return column.astype(float if column.hasnans or column.dtype.kind == "f" else int)
    return column.astype(object).where(column.notna(), None)


def _is_categorical(value: Any) -> bool:
    return bool(guess_categorical(value.iloc[:8] if isinstance(value, pd.Series) else value))


@dataclass
class Survey:
    """Partitions, moments, and example rows that show every level of every categorical factor."""

    expressions: Expressions
    examples: pd.DataFrame
    partitions: dict[str, Partition]

    @classmethod
    def of(
        cls,
        table: FrameChunks,
        expressions: Expressions,
        known: Mapping[str, Partition],
        *,
        only_labels: bool = False,
    ) -> "Survey":
        """Clusters whose source is in `known` are not learned again.

        With `only_labels`, the clusters' sizes and ranges may be those of a sample.
        """
        clusters, scaled = _sorted_transforms(expressions, table.empty)
        expressions = Expressions(expressions.codes, expressions.names)
        if scaled:
            merge = partial(merge_by_key, partial(reduce, Moments.merged))
            scaled_columns = table.reading({name for code in scaled for name in mentions(code)})
            moments = scaled_columns.reduce(partial(_moments, expressions, scaled), merge)
            expressions.moments = {code: own for code, own in moments.items() if own is not None}
        first_pass = _FirstPass(expressions, clusters, set(known), len(table.chunks))
        examples, _, found = table.reduce(first_pass.summarise, first_pass.merge)
        sketches = {}
        for source, sketch in found.items():
            if sketch is None:
                raise ClusterFormulaError(
                    f"There are no complete rows for {source}: each has a missing value or a "
                    "weight of 0."
                )
            sketches[source] = sketch
        readers = {str(own[0]): partial(expressions.read_cluster, *own) for own in clusters}
        clustered = table.reading({name for source in sketches for name in mentions(source)})
        learned = learn_partitions(clustered, sketches, readers, only_labels=only_labels)
        return cls(expressions, examples, {**known, **learned})

    def design(self, right_side: str) -> PortableDesign:
        """patsy's own names, order and coding, which it works out from the example rows."""
        with own_errors(), reusing(self.partitions):
            environment = patsy.EvalEnvironment([self.expressions.names, PACKAGE_NAMES])
            spec = patsy.incr_dbuilder(right_side, lambda: iter([self.examples]), environment)
        for info in spec.factor_infos.values():
            self.expressions.set_moments(info.state)
        return PortableDesign(spec, list(self.examples.columns))


class _Findings(NamedTuple):
    examples: pd.DataFrame
    telling: pd.DataFrame
    """Rows that would expose an expression that depends on other chunks."""
    sketches: dict[str, Sketch | SeenLevels | None]
    """For each cluster term that is still to be learned."""


class _FirstPass(NamedTuple):
    expressions: Expressions
    clusters: list[tuple[Call, Method]]
    known: set[str]
    chunk_count: int

    def summarise(self, chunk: pd.DataFrame) -> _Findings:
        _require_row_by_row(self.expressions, self.clusters, chunk)
        sketches = {}
        for call, method in self.clusters:
            if str(call) not in self.known and method.known_partition is None:
                columns, weights = self.expressions.read_cluster(call, method, chunk)
                sketches[str(call)] = first_summary(columns, weights, method, self.chunk_count)
        examples = _example_rows(self.expressions, self.clusters, chunk)
        return _Findings(examples, chunk.iloc[telling_rows(chunk)], sketches)

    def merge(self, found: list[_Findings]) -> _Findings:
        telling = pooled([own.telling for own in found])
        _require_row_by_row(self.expressions, self.clusters, telling)
        examples = pooled([own.examples for own in found])
        return _Findings(
            examples=_example_rows(self.expressions, self.clusters, examples),
            telling=telling.iloc[telling_rows(telling)],
            sketches=merge_by_key(merge_summaries, [own.sketches for own in found]),
        )


def _sorted_transforms(
    expressions: Expressions, empty: pd.DataFrame
) -> tuple[list[tuple[Call, Method]], list[str]]:
    """The cluster calls, and the arguments of center() and standardize(). Refuses any other."""
    clusters = []
    scaled = []
    stateful = expressions.stateful_calls()
    for call, function in stateful:
        inner_calls = list(calls_in(call.argument_list))
        has_stateful_argument = any(inner in inner_calls for inner, _ in stateful)
        if hasattr(function, "cluster_term"):
            if expressions.keywords(call, empty).get("unit") is not None:
                raise dask_units_error()
            method = read_method(function.cluster_term, expressions.keywords(call, empty))
            if not has_stateful_argument:
                refuse_scalar_arguments(call, expressions.evaluate(call.argument_list, empty))
            if method.learns_by_chunks:
                clusters.append((call, method))
                continue
        elif _is_scaler(function) and not has_stateful_argument:
            scaled.append(call.argument_list)
            continue
        raise ClusterFormulaError(
            f"{call.function}() cannot be learned chunk by chunk, as in {call}. "
            "Compute it as a column first, or fit a sample in memory."
        )
    return clusters, scaled


def _is_scaler(function: Any) -> bool:
    return function.__patsy_stateful_transform__ in (Center, Standardize)


def _moments(
    expressions: Expressions, argument_lists: list[str], chunk: pd.DataFrame
) -> dict[str, Moments | None]:
    found: dict[str, Moments | None] = {}
    for code in argument_lists:
        columns = read_columns(expressions.evaluate(code, chunk)[:1], [code[1:-1]])
        rows = WeightedRows.of(*usable_rows(columns, None))
        found[code] = Moments.of(rows) if len(rows.weights) else None
    return found
