"""A cluster term as either engine stores it, and how it is learned.

An engine's adapter gives the call's training rows to a `TermBuilder`, which learns a `Partition`
once. The resulting `ClusterTerm` only ever applies it: to predict, it needs the call's columns and
none of its keywords. It keeps a fingerprint of its rows, by which later edits of the frame show.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.method import METHODS, Method
from clusterformula.clustering.partition import Partition
from clusterformula.columns import Category, ColumnKind, Columns, Number, concatenated, read_columns
from clusterformula.columns.reading import refuse_reordered
from clusterformula.columns.table import Units, concatenated_by_name
from clusterformula.columns.transform import INVERSES, Transform
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.callers import refuse_relearning_callers
from clusterformula.formula.keywords import read_method, refuse_scalar_arguments
from clusterformula.formula.marked import marked_values, unmarked
from clusterformula.formula.new_rows import Reapplied, TrainingOnly
from clusterformula.formula.syntax import Call, label, parse
from clusterformula.storage import Storable
from clusterformula.storage.tagged import register_new_subclasses

_REUSED: ContextVar[Mapping[str, Partition]] = ContextVar("reused_partitions")
_MOST_LISTED = 5
_SAMPLE_STEP = 101
_SETTING_K = ("k", "height", "names")


def _with_transforms(partition: Partition, call: Call, names: Mapping[str, Any]) -> Partition:
    """The partition, knowing which of its columns can be shown in a variable's own units."""
    found = {
        label(code): _transform_of(parse(code), names)
        for code in call.arguments
        if not code.startswith("*")
    }

    def marked(kind: ColumnKind) -> ColumnKind:
        if type(kind) is Number and found.get(kind.name) is not None:
            return replace(kind, transform=found[kind.name])
        return kind

    kinds = tuple(map(marked, partition.space.kinds))
    if [kind.transform for kind in kinds] == [kind.transform for kind in partition.space.kinds]:
        return partition
    space = replace(partition.space, kinds=kinds)
    return replace(partition, rule=replace(partition.rule, space=space))


def _transform_of(node: ast.expr, names: Mapping[str, Any]) -> Transform | None:
    """The function is told by what it is, since anything may be called log or np."""
    match node:
        case ast.Call(func=ast.Name(id="I"), args=[inner], keywords=[]):
            return _transform_of(inner, names)
        case ast.Call(func=callee, args=[argument], keywords=[]):
            function = _looked_up(callee, names)
            variable, shift = _without_shift(argument)
            for name in INVERSES:
                if function is getattr(np, name):
                    return Transform(name, _argument_name(variable), shift)
    return None


def _argument_name(node: ast.expr) -> str:
    """Parentheses keep time / 1000 apart from the numbers that follow it in a name."""
    name = label(ast.unparse(node))
    return f"({name})" if isinstance(node, ast.BinOp) else name


def _looked_up(node: ast.expr, names: Mapping[str, Any]) -> object:
    match node:
        case ast.Name(id=name):
            return names.get(name)
        case ast.Attribute(value=owner, attr=name):
            module = _looked_up(owner, names)
            if isinstance(module, ModuleType):
                return getattr(module, name, None)
    return None


def _without_shift(node: ast.expr) -> tuple[ast.expr, float]:
    match node:
        case ast.BinOp(variable, ast.Add(), ast.Constant(int(shift) | float(shift))) | ast.BinOp(
            ast.Constant(int(shift) | float(shift)), ast.Add(), variable
        ):
            return variable, float(shift)
    return node, 0.0


@dataclass(frozen=True, eq=False)
class ClusterTerm(Storable, tag="term"):
    """One learned call of a term such as `kcluster`."""

    call: Call
    factor: str
    """The source of the factor that holds the call."""
    is_whole_factor: bool
    """Whether the factor is the membership itself, bare or in C(), and not computed from it."""
    method: Method
    partition: Partition
    fingerprint: int | None = None
    """Of the rows that the term was built on."""
    frozen_arguments: tuple[str, ...] | None = None
    """Those of `row_call`, with training statistics such as x.mean() at their values."""
    training_only: tuple[TrainingOnly, ...] = ()
    """The arguments that have no value on new rows."""

    @property
    def prediction_call(self) -> Call:
        """`row_call` as new rows need it."""
        if self.frozen_arguments is None:
            return self.row_call
        return Call(self.call.function, self.frozen_arguments, {})

    def reapplied_as(self, arguments: Reapplied) -> "ClusterTerm":
        return replace(
            self, frozen_arguments=arguments.codes, training_only=arguments.training_only
        )

    def require_applicable(self, data: Any) -> None:
        """Refuse rows on which an argument would not mean what it did in training."""
        for argument in self.training_only:
            argument.require_training_rows(data)

    @property
    def row_call(self) -> Call:
        """The call without keywords: the columns, then the row arguments needed at predict."""
        sources = [self.call.keywords[name] for name in self._prediction_keywords]
        return Call(self.call.function, (*self.call.arguments, *sources), {})

    @property
    def may_have_units(self) -> bool:
        """Whether the call has unit=, which could still be None."""
        return "unit" in self._prediction_keywords

    @property
    def _prediction_keywords(self) -> list[str]:
        return [
            name
            for name, argument in self.method.row_arguments.items()
            if argument.at_predict and name in self.call.keywords
        ]

    def read(self, arguments: Sequence[Any]) -> Columns:
        """`arguments` are the values of those of `prediction_call`."""
        names = self._prediction_keywords
        split = len(arguments) - len(names)
        keywords = dict(zip(names, arguments[split:], strict=True))
        return read_rows(self.call, self.method, arguments[:split], keywords)[0]

    def label(self, *arguments: Any) -> Ints:
        return self.label_columns(self.read(arguments))

    def label_columns(self, columns: Columns) -> Ints:
        labels = self.partition.label(columns)
        if not self.is_whole_factor and (labels < 0).any():
            raise ClusterFormulaError(
                f"{', '.join(columns.names)} has missing values, which {self.factor} would treat "
                f"as a cluster. Drop those rows, or write the term as C({self.call})."
            )
        return labels

    def with_k(self, k: int) -> Call:
        """The call that asks for `k` clusters, whatever set their number before.

        Names go with their own k only.
        """
        call = with_k(self.call, k)
        if "names" in self.call.keywords and k == self.partition.k:
            call.keywords["names"] = self.call.keywords["names"]
        return call

    def was_learned_from(self, columns: Columns, row_values: Mapping[str, Floats]) -> bool:
        """Whether these are the term's rows, in their order. True if it has no fingerprint."""
        return self.fingerprint in (None, _fingerprint(columns, row_values))

    def require_rows(
        self, labels: Ints, expected: Ints | None = None, cause: str | None = None
    ) -> None:
        """Refuse a fit in which a cluster has no rows: it would silently get another's mean."""
        lost = _absent(labels, self.partition.k)
        if expected is not None:
            lost = [level for level in lost if level in expected]
        if not lost:
            return
        if cause is None and not (labels >= 0).any():
            raise ClusterFormulaError(
                "No row is complete, so there is nothing to fit. center(), standardize() and "
                "splines turn one gap in their column into a gap in every row. Drop the incomplete "
                "rows first, with data.dropna(subset=[...])."
            )
        cause, remedy = self.method.explain_empty_cluster(cause)
        names = self.partition.describe()
        listed = ", ".join(f"cluster {level} ({names[level]})" for level in lost[:_MOST_LISTED])
        raise ClusterFormulaError(
            f"In {self.call}, {listed} has no rows to fit: {cause}. "
            f"Its mean cannot be estimated. {remedy}"
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "call": str(self.call),
            "factor": self.factor,
            "is_whole_factor": self.is_whole_factor,
            "method": self.method.tag,
            "options": self.method.to_state(),
            "partition": self.partition,
            "fingerprint": self.fingerprint,
            "frozen_arguments": self.frozen_arguments,
            "training_only": [vars(argument) for argument in self.training_only],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ClusterTerm":
        call = Call.read(state["call"])
        assert call is not None
        return cls(
            call=call,
            factor=state["factor"],
            is_whole_factor=state["is_whole_factor"],
            method=METHODS[state["method"]].from_state(state["options"], state["partition"]),
            partition=state["partition"],
            fingerprint=state["fingerprint"],
            frozen_arguments=state.get("frozen_arguments"),
            training_only=tuple(TrainingOnly(**own) for own in state.get("training_only", ())),
        )


class TermBuilder:
    """Collects the training rows of one call, in one chunk or many, and then learns its term."""

    def __init__(
        self,
        name: str,
        call: Call,
        factor: str,
        is_whole_factor: bool,
        has_response: bool,
        names: Mapping[str, Any],
    ) -> None:
        self._name = name
        self._call = call
        self._factor = factor
        self._is_whole_factor = is_whole_factor
        self._has_response = has_response
        self._names = names
        self._chunks: list[Columns] = []
        self._row_values: list[dict[str, Floats]] = []

    def add(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], indexes: Sequence[Any]
    ) -> None:
        """`indexes` has the data's own, and any that the engine has put in its place."""
        refuse_scalar_arguments(self._call, arguments)
        self._method = read_method(self._name, keywords)
        columns, row_values = read_rows(self._call, self._method, arguments, keywords)
        refuse_reordered(str(self._call), columns.index, indexes)
        self._chunks.append(columns)
        self._row_values.append(row_values)

    def has_rows_of(self, term: ClusterTerm) -> bool:
        row_values = concatenated_by_name(self._row_values)
        return term.was_learned_from(concatenated(self._chunks), row_values)

    def finish(self) -> tuple[ClusterTerm, Columns]:
        method = self._method
        columns = concatenated(self._chunks)
        row_values = concatenated_by_name(self._row_values)
        partition = _REUSED.get({}).get(str(self._call))
        if partition is None:
            if method.labels_depend_on_sample:
                refuse_relearning_callers(self._has_response)
            partition = method.learner(columns, **row_values).partition()
        partition = _with_transforms(partition, self._call, self._names)
        term = ClusterTerm(
            call=self._call,
            factor=self._factor,
            is_whole_factor=self._is_whole_factor,
            # Through its stored form, the method lets go of tables that the user may still edit.
            method=method.from_state(method.to_state(), partition),
            partition=partition,
            fingerprint=_fingerprint(columns, row_values),
        )
        # The model being built may be of a class defined since this package was imported.
        register_new_subclasses()
        return term, columns


def with_k(call: Call, k: int) -> Call:
    """`ClusterTerm.with_k`, for a call that has not been learned."""
    others = {name: code for name, code in call.keywords.items() if name not in _SETTING_K}
    return call._replace(keywords={"k": str(k), **others})


def read_rows(
    call: Call, method: Method, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Columns, dict[str, Floats]]:
    """What prediction needs of a call's rows, and the row arguments that only the fit needs."""
    columns = _read_arguments(call, arguments)
    at_predict = {}
    at_fit = {}
    for name, argument in method.row_arguments.items():
        if keywords.get(name) is None:
            continue
        values = argument.read(keywords[name], columns)
        if argument.at_predict and name not in call.keywords:
            raise ClusterFormulaError(
                f"In {call}, {name}= comes from **, so prediction could not take it from new "
                f"data. Write {name}= in the call."
            )
        if isinstance(values, Units):
            columns = columns.with_units(replace(values, name=label(call.keywords[name])))
        elif argument.at_predict:
            at_predict[name] = values
        else:
            at_fit[name] = values
    return replace(columns, row_values=at_predict), at_fit


def _read_arguments(call: Call, arguments: Sequence[Any]) -> Columns:
    """Columns named after the source, since np.log(x) still calls itself x."""
    names: list[str | None] = [None] * len(arguments)
    if not any(code.startswith("*") for code in call.arguments):
        names = [label(code) for code in call.arguments]
    columns = read_columns(list(map(unmarked, arguments)), names)
    in_c = [
        name for name, own in zip(names, arguments, strict=True) if marked_values(own) is not None
    ]
    kinds = [
        replace(kind, is_declared=True)
        if isinstance(kind, Category) and kind.name in in_c
        else kind
        for kind in columns.kinds
    ]
    return replace(columns, kinds=tuple(kinds))


@contextmanager
def reusing(partitions: Mapping[str, Partition]) -> Iterator[None]:
    """Within this, a call whose source is in `partitions` takes that instead of learning."""
    token = _REUSED.set(partitions)
    try:
        yield
    finally:
        _REUSED.reset(token)


def _absent(labels: Ints, k: int) -> list[int]:
    """The clusters without a row. A sample of the rows usually shows that there is none."""
    for rows in (labels[::_SAMPLE_STEP], labels):
        counts = np.bincount(rows[rows >= 0], minlength=k)
        if counts.all():
            break
    return [int(level) for level in np.flatnonzero(counts == 0)]


def _fingerprint(columns: Columns, row_values: Mapping[str, Floats]) -> int:
    return columns.fingerprint(*(row_values[name] for name in sorted(row_values)))
