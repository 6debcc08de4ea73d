"""What a formula must learn from all the blocks before any of them can become a design matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.categorical import guess_categorical
from patsy.state import Center, Standardize

from clusterformula.arrays import Floats
from clusterformula.clustering.distinct import WeightedRows
from clusterformula.clustering.geometry import Moments
from clusterformula.clustering.learn import usable_rows
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.recipe import Recipe
from clusterformula.columns import Columns, read_columns, read_weights
from clusterformula.dask.clustering import Sketch, learn_partitions
from clusterformula.dask.passes import Table, merge_by_key
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.patsy_engine import engine
from clusterformula.formula.syntax import Call, calls_in, mentions, names_in
from clusterformula.formula.term import read_arguments, refuse_scalar_arguments, reusing
from clusterformula.formula.transforms import C
from clusterformula.model.saving import dump_design, load_design

MOST_LEVELS = 2000


@dataclass
class Expressions:
    """The factors of some formulas, with the names they use. It travels to the workers."""

    codes: list[str]
    names: dict[str, Any]
    moments: dict[str, Moments] = field(default_factory=dict)
    """By the source of its argument, what each center() or standardize() has learned."""

    @classmethod
    def of(cls, formulas: Sequence[str], names: Mapping[str, Any], data_columns: Sequence[str]) -> "Expressions":
        with own_errors():
            parsed = [engine.parse(formula, pd.DataFrame()) for formula in formulas]
        codes = list(dict.fromkeys(code for response, terms in parsed for term in [response, *terms] for code in term))
        used = {name for code in codes for name in names_in(code)} - set(data_columns)
        # The packaged C only speeds up patsy's own builder, which is not used on blocks.
        return cls(codes, {name: names[name] for name in used & names.keys() if names[name] is not C})

    @property
    def mentioned(self) -> set[str]:
        return {name for code in self.codes for name in mentions(code)}

    def stateful_calls(self) -> list[tuple[Call, Any]]:
        """Each call of a transform with something to learn, and its function."""
        known = {**vars(patsy.builtins), **self.names}
        calls = [(call, known.get(call.function)) for code in self.codes for call in calls_in(code)]
        return [(call, function) for call, function in calls if hasattr(function, "__patsy_stateful_transform__")]

    def evaluate(self, code: str, block: pd.DataFrame) -> Any:
        factor, state = patsy.EvalFactor(code), {}  # type: ignore[var-annotated]
        factor.memorize_passes_needed(state, patsy.EvalEnvironment([self.names]))
        self.teach(state)
        with own_errors():
            return factor.eval(state, block)

    def teach(self, state: dict[str, Any]) -> None:
        """Give a factor's center() and standardize() the moments of the whole table."""
        for name, transform in state["transforms"].items():
            call = Call.read(state["memorize_code"][name])
            if call and isinstance(transform, Center | Standardize):
                count, _, _, mean, spread = self.moments[call.argument_list]
                learned = {"current_n": count, "current_mean": mean, "current_M2": spread**2 * count}
                vars(transform).update({"_sum": mean, "_count": 1} if isinstance(transform, Center) else learned)

    def read_cluster(self, call: Call, block: pd.DataFrame) -> tuple[Columns, Floats | None]:
        columns = read_arguments(call, self.evaluate(call.argument_list, block))
        weights = self.keywords(call, block).get("weights")
        return columns, None if weights is None else read_weights(weights, columns)

    def keywords(self, call: Call, block: pd.DataFrame) -> dict[str, Any]:
        return dict(self.evaluate(str(Call("dict", (), call.keywords)), block))


class PortableDesign:
    """A patsy design that survives pickling, on its way to the workers or in a saved result."""

    def __init__(self, spec: Any, data_columns: Sequence[str]) -> None:
        self._spec, self._data_columns = spec, list(data_columns)

    @cached_property
    def design(self) -> Any:
        return engine.read(self._spec)

    def __getstate__(self) -> Any:
        return dump_design(self._spec, self._data_columns), self._data_columns

    def __setstate__(self, state: Any) -> None:
        self._spec, self._data_columns = load_design(*state[0]), state[1]


@dataclass
class Survey:
    """Partitions, moments, and example rows that show every level of every categorical factor."""

    expressions: Expressions
    examples: pd.DataFrame
    partitions: dict[str, Partition]

    @classmethod
    def of(cls, table: Table, expressions: Expressions, known: Mapping[str, Partition]) -> "Survey":
        """Clusters whose source is in `known` are not learned again."""
        clusters, scalers = _sort_transforms(expressions, table.empty)
        expressions = Expressions(expressions.codes, expressions.names)
        if scalers:
            expressions.moments = table.reduce(
                partial(_moments, expressions, scalers), partial(merge_by_key, partial(reduce, Moments.merged))
            )
        new = {
            str(call): (call, recipe)
            for call, recipe in clusters
            if str(call) not in known and recipe.partition is None
        }
        calls = [call for call, _ in clusters]

        def summarise(block: pd.DataFrame) -> tuple[pd.DataFrame, Any]:
            _require_row_by_row(expressions, calls, block)
            sketches = {
                source: Sketch.of(*expressions.read_cluster(call, block), recipe)
                for source, (call, recipe) in new.items()
            }
            return _examples(expressions, calls, block), sketches

        def merge(found: list[tuple[pd.DataFrame, Any]]) -> tuple[pd.DataFrame, Any]:
            rows = pd.concat([examples for examples, _ in found], ignore_index=True)
            return _examples(expressions, calls, rows), merge_by_key(Sketch.merge, [sketches for _, sketches in found])

        examples, sketches = table.reduce(summarise, merge)
        for source, sketch in sketches.items():
            if sketch is None:
                raise ClusterFormulaError(
                    f"There are no complete rows for {source}: each has a missing value or a weight of 0."
                )
        readers = {source: partial(expressions.read_cluster, call) for source, (call, _) in new.items()}
        return cls(expressions, examples, {**known, **learn_partitions(table, sketches, readers)})

    def design(self, right_side: str, names: Mapping[str, Any]) -> PortableDesign:
        """patsy's own names, order and coding, which it works out from the example rows."""
        with own_errors(), reusing(self.partitions):
            environment = patsy.EvalEnvironment([self.expressions.names, names])
            spec = patsy.incr_dbuilder(right_side, lambda: iter([self.examples]), environment)
        for info in spec.factor_infos.values():
            self.expressions.teach(info.state)
        return PortableDesign(spec, list(self.examples.columns))


def _sort_transforms(expressions: Expressions, empty: pd.DataFrame) -> tuple[list[tuple[Call, Recipe]], list[str]]:
    """The cluster calls, and the arguments of center() and standardize(). Other transforms are refused."""
    clusters, scalers, stateful = [], [], expressions.stateful_calls()
    for call, function in stateful:
        name, nests = (
            getattr(function, "cluster_term", None),
            any(inner in list(calls_in(call.argument_list)) for inner, _ in stateful),
        )
        if name:
            recipe = Recipe.read(name, expressions.keywords(call, empty))
            refuse_scalar_arguments(call, expressions.evaluate(call.argument_list, empty) if not nests else [])
            if name == "kcluster" or recipe.partition is not None:
                clusters.append((call, recipe))
                continue
        elif function.__patsy_stateful_transform__ in (Center, Standardize) and not nests:
            scalers.append(call.argument_list)
            continue
        raise ClusterFormulaError(
            f"{call.function}() cannot be learned block by block, as in {call}. "
            "Compute it as a column first, or fit a sample in memory."
        )
    return clusters, scalers


def _moments(expressions: Expressions, arguments: list[str], block: pd.DataFrame) -> dict[str, Moments | None]:
    found: dict[str, Moments | None] = {}
    for code in arguments:
        rows = WeightedRows.of(*usable_rows(read_columns(expressions.evaluate(code, block)[:1], [code[1:-1]]), None))
        found[code] = Moments.of(rows) if len(rows.weights) else None
    return found


def _plain_codes(expressions: Expressions, calls: list[Call]) -> list[str]:
    return [code for code in expressions.codes if not any(call in calls for call in calls_in(code))]


def _require_row_by_row(expressions: Expressions, calls: list[Call], block: pd.DataFrame) -> None:
    """An expression such as x - x.mean() would silently use each block's own mean. A few rows alone expose it."""
    # Missing values expose fillna(x.mean()), and extreme ones a clip at a quantile.
    telling = [int(column.isna().to_numpy().argmax()) for _, column in block.items()]
    telling += [int(column.fillna(0).to_numpy().argmax()) for _, column in block.select_dtypes("number").items()]
    some = np.unique([*range(len(block) // 2, min(len(block) // 2 + 8, len(block))), *telling])
    arguments = [code for call in calls for code in call.arguments if not code.startswith("*")]
    for code in _plain_codes(expressions, calls) + arguments:
        if code not in block:
            whole, part = (
                pd.DataFrame(engine.unboxed(expressions.evaluate(code, rows))) for rows in (block, block.iloc[some])
            )
            together, alone = (values.to_numpy(dtype=object, na_value="") for values in (whole.iloc[some], part))
            is_numeric = all(dtype.kind == "f" for dtype in [*whole.dtypes, *part.dtypes])
            if together.shape != alone.shape or not (
                np.allclose(whole.iloc[some], part, equal_nan=True) if is_numeric else (together == alone).all()
            ):
                raise ClusterFormulaError(
                    f"{code} depends on other rows, so it cannot be computed block by block. "
                    "Use center() or standardize(), or compute it as a column first."
                )


def _examples(expressions: Expressions, calls: list[Call], block: pd.DataFrame) -> pd.DataFrame:
    """The first row with each level, and the rows with each clustering column's extremes."""
    rows = [np.zeros(1, dtype=np.intp)]
    for code in _plain_codes(expressions, calls):
        value = expressions.evaluate(code, block)
        if _is_categorical(value):
            rows.append(np.flatnonzero(~pd.Series(engine.unboxed(value)).duplicated().to_numpy()))
            if len(rows[-1]) > MOST_LEVELS:
                raise ClusterFormulaError(
                    f"{code} has more than {MOST_LEVELS:,} levels, the limit on Dask. If it holds numbers, convert it."
                )
    for call in calls:
        for column in expressions.read_cluster(call, block)[0].values:
            rows += [] if np.isnan(column).all() else [np.array([np.nanargmin(column), np.nanargmax(column)])]
    examples = block.iloc[np.unique(np.concatenate(rows))].reset_index(drop=True)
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
