"""Cluster terms on formulaic. This module is formulaic's `Engine`, and is imported only if used.

`evaluate_term` learns a term. statsmodels predicts in its own namespace, where the caller's names
do not exist, so the spec names `ClusterMaterializer`, which brings them along and applies each term
without its keywords.

Three habits of statsmodels are undone here. It builds a formula once to put its terms in order and
again for the model, so the second build takes the first's term. It renumbers the rows, which
misaligns a Series from outside the data. And it drops the intercept of phreg and OrderedModel with
``spec.subset``, which sorts the other terms by degree while the fitted columns keep their order.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import formulaic
import numpy as np
import pandas as pd
import patsy
from formulaic import FactorValues, ModelMatrix, ModelSpec
from formulaic.errors import FactorEvaluationError
from formulaic.materializers import PandasMaterializer
from formulaic.transforms import TRANSFORMS
from formulaic.transforms import C as formulaic_C
from formulaic.utils.code import format_expr, sanitize_variable_names
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from clusterformula.arrays import Floats, Ints
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.callers import is_predicting, running, stateless_call_error
from clusterformula.formula.design import (
    Block,
    Built,
    Design,
    Factor,
    NameFilter,
    Outline,
    Terms,
    covering_rows,
    in_formula_order,
)
from clusterformula.formula.guard import require_working_guard
from clusterformula.formula.marked import is_note, without_notes
from clusterformula.formula.new_rows import Evaluator, are_identical, reapplied
from clusterformula.formula.syntax import Call, calls_in, names_in, rewrite_calls
from clusterformula.formula.term import ClusterTerm, TermBuilder, reusing
from clusterformula.storage import State, Storable
from clusterformula.storage.tagged import with_attributes

_REHEARSED: WeakKeyDictionary[Any, dict[tuple[str, str], tuple[ClusterTerm, Ints]]] = (
    WeakKeyDictionary()
)
"""By statsmodels' formula manager, which lasts for the two builds, then by factor and call."""

NAME = "formulaic"


def term_order(spec: ModelSpec) -> list[str]:
    """The terms but for the intercept, as text."""
    return [str(term) for term in spec.terms if term.degree]


def _term_order_of_columns(spec: ModelSpec, columns: Sequence[str]) -> list[str]:
    """`term_order` as these columns have it, if they are the spec's in any order."""
    if sorted(columns) != sorted(spec.column_names):
        return term_order(spec)
    positions = {name: position for position, name in enumerate(columns)}
    parts = sorted(spec.structure, key=lambda part: [positions[name] for name in part.columns])
    return [str(part.term) for part in parts if part.term.degree]


def _in_term_order(spec: ModelSpec, order: list[str]) -> ModelSpec:
    """Any spec is left as it is, unless it has just those terms and no intercept."""
    terms = {str(term): term for term in spec.terms}
    if list(terms) == order or terms.keys() != set(order):
        return spec
    return spec.subset([terms[text] for text in order], ordering="none")


@dataclass(eq=False)
class PredictionContext(Storable, tag="formulaic.context"):
    """What a spec needs at prediction, beside the data."""

    names: dict[str, Any]
    """What the formula took from its caller."""
    predictors: list[str]
    """The source of the factors that prediction evaluates."""
    terms: list[ClusterTerm] = field(default_factory=list)
    term_order: list[str] = field(default_factory=list)
    """That in which the predictors were built."""

    def applying(self, code: str) -> str:
        """`code` with each learned call replaced by a call of its labeller."""
        calls = [term.call for term in self.terms]

        def labelling(call: Call) -> Call | None:
            if call not in calls:
                return None
            index = calls.index(call)
            return self.terms[index].prediction_call._replace(function=_labeller_name(index))

        return rewrite_calls(code, labelling)

    def namespace(self) -> dict[str, Any]:
        """The names that the result of `applying` looks up."""
        namespace = dict(self.names)
        for index, term in enumerate(self.terms):
            namespace[_labeller_name(index)] = _labeller(term)
        return namespace

    def to_state(self) -> State:
        return {
            "names": self.names,
            "predictors": self.predictors,
            "terms": self.terms,
            "term_order": self.term_order,
        }


class ClusterMaterializer(PandasMaterializer):
    REGISTER_NAME = "clusterformula"
    REGISTER_PRECEDENCE = 0
    INTERFACE_EXPLICIT_OVERRIDES = False
    context: Mapping[str, Any]
    data: pd.DataFrame

    def _init(self) -> None:
        super()._init()
        (self._prediction,) = _contexts_in(self.params)
        for term in self._prediction.terms:
            term.require_applicable(self.data)
        names = self._prediction.namespace()
        self._index = self.data.index
        if not self._index.is_unique:
            # formulaic drops rows by label, which goes wrong where labels repeat.
            self.data = self.data.reset_index(drop=True)
            for name, value in names.items():
                if isinstance(value, pd.Series | pd.DataFrame) and value.index.equals(self._index):
                    names[name] = value.reset_index(drop=True)
        self.context = LayeredMapping(names, self.context)

    def _evaluate(self, expr: str, metadata: Any, spec: ModelSpec) -> Any:
        return super()._evaluate(self._prediction.applying(expr), metadata, spec)

    def get_model_matrix(
        self, spec: Any, drop_rows: set[int] | None = None, **spec_overrides: Any
    ) -> Any:
        if isinstance(spec, ModelSpec):
            spec = _in_term_order(spec, self._prediction.term_order)
        built = super().get_model_matrix(spec, drop_rows, **spec_overrides)
        if isinstance(built, ModelMatrix):
            return self._with_index(built, in_place=is_predicting())
        return built._map(lambda side: self._with_index(side, in_place=False), as_type=type(built))

    def _with_index(self, matrix: Any, in_place: bool) -> Any:
        table = matrix.__wrapped__
        if not isinstance(table, pd.DataFrame):
            return matrix
        if in_place and len(table) < len(self.data):
            table = table.reindex(self.data.index)
        if not self._index.is_unique:
            table = table.set_axis(self._index[table.index])
        return ModelMatrix(table, spec=matrix.model_spec)


def _attach_context(
    specs: Sequence[ModelSpec], available: Mapping[str, Any], frame: pd.DataFrame
) -> PredictionContext:
    """Give `specs` this materializer, with the `available` names that their factors use."""
    used: set[str] = set()
    for spec in specs:
        for factor in spec.factors:
            used |= names_in(_code_of(factor))
    captured = [name for name in sorted(used) if name in available and name not in frame]
    context = PredictionContext(
        names={name: available[name] for name in captured},
        predictors=sorted(map(_code_of, specs[-1].factors)),
        term_order=term_order(specs[-1]),
    )
    for spec in specs:
        vars(spec).update(
            materializer=ClusterMaterializer.REGISTER_NAME,
            materializer_params={"prediction": context},
        )
    return context


def context_of(spec: ModelSpec) -> PredictionContext | None:
    return next(iter(_contexts_in(spec.materializer_params or {})), None)


def _contexts_in(params: Mapping[str, object]) -> list[PredictionContext]:
    """Found by type: formulaic pickles the parameters itself, so their keys cannot be migrated."""
    return [value for value in params.values() if isinstance(value, PredictionContext)]


def _layered_names(frame: pd.DataFrame, names: Mapping[str, Any]) -> LayeredMapping:
    layers: dict[str, Any] = {"data": frame, "context": names, "transforms": TRANSFORMS}
    return LayeredMapping(*(LayeredMapping(layer, name=name) for name, layer in layers.items()))


def evaluated(
    code: str, names: Mapping[str, Any], state: dict[str, Any], frame: pd.DataFrame
) -> Any:
    try:
        value = stateful_eval(code, _layered_names(frame, names), None, state, None)
    except Exception as error:
        raise FactorEvaluationError(f"Unable to evaluate `{code}`: {error}") from error
    return getattr(value, "__wrapped__", value)


def _code_of(factor: Any) -> str:
    """A factor as an expression. formulaic strips the backticks from a lone `quoted name`."""
    if factor.eval_method.value == "lookup" and not factor.expr.isidentifier():
        return f"`{factor.expr}`"
    return str(factor.expr)


def _as_series(labels: Ints, k: int, categorical: Any = pd.Categorical) -> "pd.Series[Any]":
    return pd.Series(categorical.from_codes(labels, dtype=_dtype(k), validate=False), copy=False)


@cache
def _dtype(k: int) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.RangeIndex(k))


def _labeller_name(index: int) -> str:
    return f"_cluster_term_{index}"


def _labeller(term: ClusterTerm) -> Callable[..., "pd.Series[Any]"]:
    return lambda *columns: _as_series(term.label(*columns), term.partition.k)


class SavedSpec(Storable, ModelSpec, tag="formulaic.spec"):
    """statsmodels hands a spec to whichever engine is set."""

    def to_state(self) -> State:
        return dict(ModelSpec.__getstate__(self))

    @classmethod
    def from_state(cls, state: State) -> "SavedSpec":
        spec: SavedSpec = with_attributes(cls, state)
        return spec

    def __contains__(self, text: str) -> bool:
        return False  # statsmodels looks for a "~" in it.

    def __patsy_get_model_desc__(self, eval_env: Any) -> patsy.ModelDesc:
        return patsy.ModelDesc([], [patsy.Term([_WholeMatrix(self)])])


class _WholeMatrix:
    """A patsy factor whose value is formulaic's entire design matrix."""

    origin = None

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec

    def name(self) -> str:
        return "design"

    def memorize_passes_needed(self, state: Any, eval_env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Floats:
        return np.asarray(self._spec.get_model_matrix(data), dtype=float)


class OutlineMaterializer(PandasMaterializer):
    """Once the factors are evaluated, it keeps a complete row for each of their levels."""

    INTERFACE_EXPLICIT_OVERRIDES = False
    data: pd.DataFrame
    kept: Ints
    """The positions of all the complete rows."""

    def _build_model_matrix(self, spec: ModelSpec, drop_rows: Sequence[int]) -> Any:
        # This is called for each side of the formula.
        if not hasattr(self, "kept"):
            self.kept = np.delete(np.arange(len(self.data)), drop_rows)
            self._shorten()
        return super()._build_model_matrix(spec, drop_rows=[])

    def _shorten(self) -> None:
        codes = []
        for code, factor in self.factor_cache.items():
            for column in _columns(factor.values):
                if np.shape(column)[0] != len(self.data):
                    raise ClusterFormulaError(
                        f"{code} has {len(column):,} rows, but the data has {len(self.data):,}."
                    )
                if factor.metadata.kind.value == "categorical":
                    codes.append(pd.factorize(pd.Series(column, copy=False))[0])
        rows = covering_rows(codes, self.kept)
        for code, factor in self.factor_cache.items():
            self.factor_cache[code] = factor.replace(values=_taken(factor.values, rows))
        self.data = self.data.iloc[rows]


def _columns(values: Any) -> list[Any]:
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        return [column for part in without_notes(values) for column in _columns(part)]
    return [values] if np.ndim(values) else []


def _taken(values: Any, rows: Ints) -> Any:
    if isinstance(values, FactorValues):
        metadata = values.__formulaic_metadata__
        return FactorValues(_taken(values.__wrapped__, rows), metadata=metadata)
    if isinstance(values, dict):
        return {
            name: part if is_note(name) else _taken(part, rows) for name, part in values.items()
        }
    if isinstance(values, list):
        return [values[row] for row in rows]
    return getattr(values, "iloc", values)[rows] if np.ndim(values) else values


def _given_index(frame: pd.DataFrame) -> Any:
    building = running("statsmodels.formula", "get_matrices") or {}
    return building.get("original_index", frame.index)


def _refuse_misaligned(codes: Iterable[str], frame: pd.DataFrame, names: Mapping[str, Any]) -> None:
    """Refuse an expression whose value would be another on the index that the user gave."""
    index = _given_index(frame)
    if index.equals(frame.index):
        return
    for code in codes:
        outside = [
            name
            for name in sorted(names_in(code))
            if name not in frame and isinstance(names.get(name), pd.Series | pd.DataFrame)
        ]
        if not outside:
            continue
        meant = evaluated(code, names, {}, frame.set_axis(index))
        if not are_identical(meant, evaluated(code, names, {}, frame)):
            raise ClusterFormulaError(
                f"{code} would pair the wrong rows of {', '.join(outside)} with the data, whose "
                "index statsmodels resets for formulaic. Make it a column of the data."
            )


def _learned_once(builder: TermBuilder, factor: str, call: Call) -> tuple[ClusterTerm, Ints]:
    """The builder's term, and the labels of its rows."""
    building = running("statsmodels.formula", "get_matrices")
    rehearsed = {} if building is None else _REHEARSED.setdefault(building["self"], {})
    key = factor, str(call)
    is_rehearsal = running("statsmodels.formula", "_legacy_orderer") is not None
    earlier = rehearsed.pop(key, None)
    if earlier is not None and not is_rehearsal and builder.has_rows_of(earlier[0]):
        return earlier
    term, columns = builder.finish()
    learned = term, term.label_columns(columns)
    if is_rehearsal:
        rehearsed[key] = learned
    return learned


def evaluate_term(
    name: str, *columns: Any, _state: Any, _spec: Any, _context: Any, _metadata: Any, **options: Any
) -> Any:
    """Learn the term. Later builds go through `ClusterMaterializer`, and do not come here."""
    evaluating = running("formulaic.materializers", "_evaluate")
    building = running("formulaic.materializers", "get_model_matrix")
    if evaluating is None or building is None:
        raise stateless_call_error(name)
    materializer = building["self"]
    specs = building["model_specs"]
    factor = evaluating["expr"]
    if not isinstance(materializer.data, pd.DataFrame):
        raise ClusterFormulaError(
            "With formulaic, cluster terms need a pandas DataFrame. Use data.to_pandas()."
        )
    key = next(key for key, state in _spec.transform_state.items() if state is _state)
    call = _find_call(name=name, factor=factor, key=key, names=_context)
    in_c = _is_in_c(call, factor, _context)
    is_whole_factor = in_c or Call.read(factor) == call
    if is_whole_factor:
        require_working_guard(NAME, build, in_c=in_c)
    # pyfixest nests its two-sided formula, beside those of the fixed effects and weights.
    has_response = hasattr(getattr(specs, "second_stage", specs), "lhs")
    sides = list(specs._flatten())
    codes = [call.argument_list, *_codes_without_terms(sides, _context)]
    _refuse_misaligned(codes, materializer.data, materializer.context)
    builder = TermBuilder(
        name=name,
        call=call,
        factor=factor,
        is_whole_factor=is_whole_factor,
        has_response=has_response,
        names=_context,
    )
    builder.add(columns, options, [_given_index(materializer.data), materializer.data.index])
    with _reusing_pyfixest_clusters():
        term, labels = _learned_once(builder, factor, call)

    def compiled(code: str) -> Evaluator:
        # formulaic files a transform's state under its source, so a frozen one learns here too.
        return partial(evaluated, code, materializer.context, _spec.transform_state)

    arguments = term.row_call.arguments
    term = term.reapplied_as(
        reapplied(arguments, compiled, materializer.data, materializer.context)
    )

    context = context_of(sides[0])
    if context is None:
        context = _attach_context(sides, materializer.context, materializer.data)
    context.terms.append(term)

    if not is_whole_factor:
        return _as_series(labels, term.partition.k)
    # A fit needs every cluster. Any other build need only keep those that it started with.
    expected = None if has_response else np.unique(labels)
    term.require_rows(labels, expected)
    return _as_series(labels, term.partition.k, _watched_categorical(term, expected))


def _reusing_pyfixest_clusters() -> AbstractContextManager[None]:
    """To recover fixed effects, as predict must, pyfixest builds the formula on the rows it kept.

    Those can be fewer than the clusters were learned from.
    """
    recovering = running("pyfixest", "fixef")
    if recovering is None:
        return nullcontext()
    context = context_of(recovering["self"]._model_spec.second_stage.rhs)
    assert context is not None
    return reusing({str(term.call): term.partition for term in context.terms})


def _codes_without_terms(specs: list[Any], names: Mapping[str, Any]) -> list[str]:
    codes = []
    for spec in specs:
        for code in map(_code_of, spec.factors):
            functions = [names.get(call.function) for call in calls_in(code)]
            if not any(hasattr(function, "cluster_term") for function in functions):
                codes.append(code)
    return codes


def _find_call(*, name: str, factor: str, key: str, names: Mapping[str, Any]) -> Call:
    """The call in `factor` whose state formulaic keeps under `key`."""
    calls = [
        call
        for call in calls_in(factor)
        if getattr(names.get(call.function), "cluster_term", None) == name
    ]
    if len(calls) > 1:
        calls = [call for call in calls if _state_key(call) == key]
    if not calls:
        raise stateless_call_error(name)
    return calls[0]


def _state_key(call: Call) -> str:
    return str(format_expr(sanitize_variable_names(str(call), {}, {})))


def _is_in_c(call: Call, factor: str, names: Mapping[str, Any]) -> bool:
    outer = Call.read(factor)
    if outer is None or outer.arguments[:1] != (str(call),):
        return False
    function = names.get(outer.function)
    return function is formulaic_C or hasattr(function, "is_packaged_c")


def _watched_categorical(term: ClusterTerm, expected: Ints | None) -> Any:
    class Watched(pd.Categorical):
        """formulaic drops incomplete rows by taking the others, so a cluster can vanish here."""

        def take(self, *args: Any, **kwargs: Any) -> Any:
            kept = super().take(*args, **kwargs)
            term.require_rows(kept.codes, expected)
            return pd.Categorical(kept)

    return Watched


def parse(formula: str, frame: pd.DataFrame) -> tuple[list[str], Terms]:
    parsed = formulaic.Formula.from_spec(formula, context=_layered_names(frame, {}))
    left = _terms(getattr(parsed, "lhs", ()))
    right = _terms(getattr(parsed, "rhs", parsed))
    return [code for term in left for code in term], right


def build(formula: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> Built:
    response, predictors = formulaic.model_matrix(formula, frame, context=names)
    spec = _with_context(predictors.model_spec, names, frame)
    return Built(response.__wrapped__, predictors.__wrapped__, spec)


def outline(formula: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> Outline:
    materializer = OutlineMaterializer(frame, context=names)
    _, predictors = materializer.get_model_matrix(formula)
    return Outline(_with_context(predictors.model_spec, names, frame), materializer.kept)


def _with_context(spec: ModelSpec, names: Mapping[str, Any], frame: pd.DataFrame) -> ModelSpec:
    if context_of(spec) is None:
        _attach_context([spec], names, frame)
    return spec


def read(spec: ModelSpec) -> Design:
    context = context_of(spec) or PredictionContext(names={}, predictors=[])

    def evaluator(code: str) -> Evaluator:
        return partial(evaluated, context.applying(code), context.namespace(), spec.transform_state)

    factors = {}
    for factor in spec.factors:
        if _is_literal(factor):
            continue
        levels = None
        if factor in spec.factor_contrasts:
            levels = tuple(spec.factor_contrasts[factor].levels)
        factors[_code_of(factor)] = Factor(evaluator(_code_of(factor)), levels)
    clusters = {
        term: evaluator(term.prediction_call.argument_list)
        for term in context.terms
        if term.factor in factors
    }
    terms = _terms(spec.terms)
    return Design(
        engine=sys.modules[__name__],
        column_names=list(spec.column_names),
        terms=terms,
        blocks=_blocks(spec),
        factors=factors,
        clusters=in_formula_order(clusters, terms),
        names=context.names,
    )


def with_names(spec: ModelSpec, names: Mapping[str, Any], frame: pd.DataFrame) -> ModelSpec:
    # A copy, so that the user's fit stays as it is.
    return _with_context(spec.update(), names, frame)


def without_intercept(spec: ModelSpec) -> ModelSpec:
    return spec.subset([term for term in spec.terms if term.degree], ordering="none")


def in_fitted_order(spec: ModelSpec, columns: Sequence[str]) -> ModelSpec:
    return _in_term_order(spec, _term_order_of_columns(spec, columns))


def has_clusters(spec: ModelSpec) -> bool:
    context = context_of(spec)
    return context is not None and bool(context.terms)


def saved_form(part: object, keep: NameFilter) -> tuple[type, dict[str, Any]] | None:
    if isinstance(part, PredictionContext):
        codes = [part.applying(code) for code in part.predictors]
        return PredictionContext, {**part.to_state(), "names": keep(part.names, codes)}
    if isinstance(part, ModelSpec):
        return SavedSpec, part.__getstate__()
    return None


def learn(code: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> tuple[Evaluator, bool]:
    """What evaluates `code` once its transforms have learned from `frame`, and if it has any."""
    state: dict[str, Any] = {}
    evaluated(code, names, state, frame)
    return partial(evaluated, code, names, state), any(state.values())


def _blocks(spec: ModelSpec) -> list[Block]:
    blocks = []
    start = 0
    for term, scoped_terms, columns in spec.structure:
        codings = [_codings(spec, scoped) for scoped in scoped_terms]
        widths = [_categorical_width(parts) for parts in codings]
        for scoped, parts, width in zip(scoped_terms, codings, widths, strict=True):
            # The term's numeric factors widen each of its blocks alike.
            stop = start + width * len(columns) // max(sum(widths), 1)
            block = Block(
                term=_factor_codes(term),
                parts=parts,
                columns=slice(start, stop),
                multiplier=float(scoped.scale),
            )
            blocks.append(block)
            start = stop
    return blocks


def _categorical_width(parts: Mapping[str, Floats | None]) -> int:
    return prod(coding.shape[1] for coding in parts.values() if coding is not None)


def _codings(spec: ModelSpec, scoped_term: Any) -> dict[str, Floats | None]:
    return {_code_of(part.factor.factor): _coding(spec, part) for part in scoped_term.factors}


def _coding(spec: ModelSpec, part: Any) -> Floats | None:
    contrasts = spec.factor_contrasts.get(part.factor.factor)
    if contrasts is None:
        return None
    if part.reduced and len(contrasts.levels) == 1:
        return np.empty((1, 0))
    return np.asarray(contrasts.get_coding_matrix(reduced_rank=part.reduced), dtype=float)


def _terms(terms: Iterable[Any]) -> Terms:
    return [_factor_codes(term) for term in terms]


def _factor_codes(term: Any) -> tuple[str, ...]:
    return tuple(_code_of(factor) for factor in term.factors if not _is_literal(factor))


def _is_literal(factor: Any) -> bool:
    return bool(factor.eval_method.value == "literal")
