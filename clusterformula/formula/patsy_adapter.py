"""Cluster terms on patsy. This module is patsy's `Engine`.

A term is a stateful transform, `PatsyTerm`. Once it has learned, it rewrites its factor's code to
apply the partition, so that prediction needs no keywords. patsy indexes a contrast matrix with the
rows that it kept, and there `WatchedMatrix` notices a cluster that has lost them all.

patsy loops over the rows of a categorical factor. `Codes` hands it their positions whole, while
patsy still makes every decision about levels, on the distinct values.
"""

import re
import sys
from collections import ChainMap, OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.categorical import CategoricalSniffer, _CategoricalBox, categorical_to_int
from patsy.contrasts import ContrastMatrix, Treatment, code_contrast_matrix

from clusterformula.arrays import Ints
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.callers import is_predicting, running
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
from clusterformula.formula.new_rows import Evaluator, Reapplied, reapplied
from clusterformula.formula.syntax import Call, rewrite_calls
from clusterformula.formula.term import ClusterTerm, TermBuilder
from clusterformula.storage import State, Storable, reduced, restores

_RENAMED = re.compile(r"_patsy_stobj\d+__(\w+?)__\.transform")

NAME = "patsy"


class Codes:
    """Looks to patsy like a pandas categorical with a contrast. Codes are computed on demand."""

    dtype = pd.CategoricalDtype()

    def __init__(
        self,
        *,
        categories: tuple[Any, ...],
        compute: Callable[[], Any],
        contrast: Any,
        values: Any = None,
    ) -> None:
        self.categories = categories
        self._compute = compute
        self.contrast = contrast
        self.values = values

    @property
    def marked_values(self) -> Any:
        """What C() was given, for a cluster term that has this as an argument."""
        return self.values

    @cached_property
    def codes(self) -> Any:
        return self._compute()


class FastC(Storable, tag="patsy.C"):
    """patsy's C as a stateful transform. patsy makes every decision, on the distinct values."""

    def __init__(self) -> None:
        self._sniffer = CategoricalSniffer(patsy.NAAction())

    def memorize_chunk(self, data: Any, contrast: Any = None, levels: Any = None) -> None:
        data, contrast, levels = _unnested(data, contrast, levels)
        if _is_column(data):
            _, data = _distinct(data)
        self._sniffer.sniff(patsy.builtins.C(data, contrast, levels))

    def memorize_finish(self) -> None:
        self._levels = self._sniffer.levels_contrast()[0]
        del self._sniffer

    def transform(self, data: Any, contrast: Any = None, levels: Any = None) -> Any:
        data, contrast, levels = _unnested(data, contrast, levels)
        if not _is_column(data):
            return patsy.builtins.C(data, contrast, levels)

        def compute() -> Any:
            return _positions(data, *_distinct(data), self._levels)

        return Codes(categories=self._levels, compute=compute, contrast=contrast, values=data)

    def to_state(self) -> State:
        return {"levels": self._levels}

    @classmethod
    def from_state(cls, state: State) -> "FastC":
        learned = cls.__new__(cls)
        learned._levels = state["levels"]
        return learned


def _as_codes(value: Any, origin: Any) -> Any:
    """A factor's value, as `Codes` if patsy would otherwise loop over its rows."""
    box = value
    if not isinstance(value, _CategoricalBox):
        is_text = _is_column(value) and value.dtype.kind in "OU"
        if not is_text or isinstance(value.dtype, pd.CategoricalDtype):
            return value
        box = patsy.builtins.C(value)
    if not _is_column(box.data):
        return value
    try:
        codes, distinct = _distinct(box.data)
    except TypeError:
        # Cells such as lists, which patsy refuses in its own words.
        return value
    sniffer = CategoricalSniffer(patsy.NAAction(), origin)
    sniffer.sniff(patsy.builtins.C(distinct, box.contrast, box.levels))
    levels = sniffer.levels_contrast()[0]
    positions = _positions(box.data, codes, distinct, levels, origin)
    return Codes(categories=levels, compute=lambda: positions, contrast=box.contrast)


def _positions(
    data: Any, codes: Any, distinct: Any, levels: tuple[Any, ...], origin: Any = None
) -> Any:
    """Of each row's level. `codes` and `distinct` are from `_distinct`."""
    known = categorical_to_int(patsy.builtins.C(distinct), levels, patsy.NAAction(), origin)
    positions = np.asarray(known)[codes]
    if isinstance(data, pd.Series):
        return pd.Series(positions, index=data.index, copy=False)
    return positions


def _unnested(data: Any, contrast: Any, levels: Any) -> tuple[Any, Any, Any]:
    """In C(C(x, ...), ...), the outer arguments override the inner."""
    if not isinstance(data, Codes):
        return data, contrast, levels
    if contrast is None:
        contrast = data.contrast
    if levels is None:
        levels = data.categories
    return data.values, contrast, levels


def _is_column(data: Any) -> bool:
    return isinstance(data, pd.Series | pd.Categorical | np.ndarray) and data.ndim == 1


def _distinct(data: Any) -> tuple[Any, Any]:
    """Codes, and the first of each value in the original container, whose scalars name levels."""
    codes, values = pd.factorize(data, use_na_sentinel=False)
    examples = np.empty(len(values), dtype=np.intp)
    examples[codes[::-1]] = np.arange(len(codes))[::-1]
    return codes, data.take(examples)


def matrices(
    formula: str, frame: pd.DataFrame, names: Mapping[str, Any], **options: Any
) -> tuple[Any, Any, patsy.DesignInfo]:
    """What ``patsy.dmatrices`` gives with these `options`, and the predictors' design."""
    described = patsy.ModelDesc.from_formula(formula)
    evaluated: dict[str, Any] = {}
    sides = [
        [patsy.Term([_Coded(factor, evaluated) for factor in term.factors]) for term in side]
        for side in (described.lhs_termlist, described.rhs_termlist)
    ]
    environment = patsy.EvalEnvironment([names])
    response, predictors = patsy.dmatrices(patsy.ModelDesc(*sides), frame, environment, **options)
    return response, predictors, _with_own_factors(predictors.design_info)


class FewRows(patsy.NAAction):  # type: ignore[misc]
    """Notes which rows are complete, and keeps only one of them for each level of each factor."""

    kept: Ints

    def handle_NA(self, values: list[Any], is_NAs: list[Any], origins: list[Any]) -> list[Any]:
        self.kept = np.flatnonzero(~np.logical_or.reduce(is_NAs))
        rows = covering_rows([own for own in values if own.ndim == 1], self.kept)
        return [own[rows] for own in values]


@dataclass(frozen=True)
class _Coded:
    """Stands for a factor during one build. It is evaluated once, and gives levels as codes."""

    factor: patsy.EvalFactor
    evaluated: dict[str, Any] = field(compare=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.factor, name)

    def eval(self, state: dict[str, Any], frame: pd.DataFrame) -> Any:
        code = self.factor.code
        if code not in self.evaluated:
            self.evaluated[code] = _as_codes(self.factor.eval(state, frame), self.factor.origin)
        return self.evaluated[code]


def _with_own_factors(spec: patsy.DesignInfo) -> patsy.DesignInfo:
    infos = {
        coded.factor: patsy.FactorInfo(
            coded.factor, info.type, info.state, info.num_columns, info.categories
        )
        for coded, info in spec.factor_infos.items()
    }
    codings = OrderedDict()
    for term, subterms in spec.term_codings.items():
        codings[patsy.Term([coded.factor for coded in term.factors])] = [
            patsy.SubtermInfo(
                [coded.factor for coded in subterm.factors],
                {coded.factor: matrix for coded, matrix in subterm.contrast_matrices.items()},
                subterm.num_columns,
            )
            for subterm in subterms
        ]
    return patsy.DesignInfo(spec.column_names, infos, codings)


class PatsyTerm(Storable, tag="patsy.term"):
    """Learns the term, then rewrites its factor's code to apply it.

    The new code drops the keywords, so that prediction needs no `weights` column or local `k`.
    Where the factor is the membership itself, it also bypasses C's loop over rows.
    """

    term: ClusterTerm
    argument_list: str
    unchecked: Ints | None = None
    """The clusters that must keep rows, until the first build has shown that they do."""

    def __init__(self, name: str) -> None:
        self._name = name

    def memorize_chunk(self, *columns: Any, **options: Any) -> None:
        if not hasattr(self, "_builder"):
            self._begin()
        self._builder.add(columns, options, self._site.indexes)

    def _begin(self) -> None:
        site = _CallSite(self)
        is_whole_factor = site.wrapper is not None
        if is_whole_factor:
            # Either spelling becomes a call of `coded`, so one check serves both.
            require_working_guard(NAME, build, in_c=True)
        self._site = site
        self._builder = TermBuilder(
            name=self._name,
            call=site.as_written(),
            factor=site.factor,
            is_whole_factor=is_whole_factor,
            has_response=site.has_response,
            names=site.names,
        )

    def memorize_finish(self) -> None:
        self.term, columns = self._builder.finish()
        site = self._site
        # Chunks of an incremental build may each lack a cluster, so they are not checked.
        if site.is_one_build and site.has_response:
            self.unchecked = np.arange(self.term.partition.k)
        elif site.is_one_build:
            self.unchecked = np.unique(self.term.partition.label(columns))
        # The term's own call is as written; the site's has patsy's names for nested transforms.
        applied = replace(self.term, call=site.call).row_call
        if site.is_one_build:
            arguments = site.reapplied(applied.arguments)
            applied = applied._replace(arguments=arguments.codes)
            self.term = self.term.reapplied_as(_as_written(arguments))
        self.argument_list = applied.argument_list
        site.rewrite_to(applied)
        del self._builder
        del self._site

    def transform(self, *columns: Any, **options: Any) -> "pd.Categorical[Any]":
        self._require_applicable()
        return pd.Categorical.from_codes(self.term.label(*columns), self.term.partition.levels)

    def coded(self, columns: Sequence[Any], contrast: Any = None, levels: Any = None) -> Codes:
        """The membership with C's arguments. Saved designs call this and `transform` by name."""
        self._require_applicable()
        k = self.term.partition.k
        if levels is None:
            levels = range(k)
        levels = tuple(levels)
        if sorted(levels) != list(range(k)):
            raise ClusterFormulaError(
                f"levels= must list each of the clusters 0 to {k - 1} once, not {list(levels)}."
            )

        def compute() -> Ints:
            missing = -1  # patsy drops the row.
            if k > 1 and self.unchecked is None and is_predicting():
                missing = k  # `WatchedMatrix` gives a row of NaN, which stays in place.
            return np.append(np.argsort(levels), missing).take(self.term.label(*columns))

        watched = _WatchedContrast(contrast, self, levels)
        return Codes(categories=levels, compute=compute, contrast=watched)

    def _require_applicable(self) -> None:
        if not self.term.training_only:
            return
        building = running("patsy.build", "build_design_matrices")
        if building is not None:
            self.term.require_applicable(building["data"])

    def check_rows(self, levels: tuple[int, ...], kept_codes: Ints) -> None:
        expected = self.unchecked
        if expected is None:
            return
        self.unchecked = None
        present = np.flatnonzero(np.bincount(kept_codes))
        self.term.require_rows(np.array(levels)[present], expected)

    def to_state(self) -> State:
        return {
            "name": self._name,
            "term": self.term,
            "argument_list": self.argument_list,
            "unchecked": self.unchecked,
        }

    @classmethod
    def from_state(cls, state: State) -> "PatsyTerm":
        learned = cls(state["name"])
        learned.term = state["term"]
        learned.argument_list = state["argument_list"]
        learned.unchecked = state["unchecked"]
        return learned


class _CallSite:
    """Where in its factor a transform is called, read from patsy's running build."""

    def __init__(self, transform: PatsyTerm) -> None:
        memorizing = running("patsy.eval", "memorize_chunk")
        if memorizing is None:
            raise ClusterFormulaError("A cluster term can only be learned from a formula's text.")
        self.factor: str = memorizing["self"].code
        self._factor = memorizing["self"]
        self._data = memorizing["data"]
        self.indexes = [self._data.index] if isinstance(self._data, pd.DataFrame) else []
        self._state = memorizing["state"]
        self.names = self._state["eval_env"].namespace
        transforms = self._state["transforms"]
        self._variable = next(name for name in transforms if transforms[name] is transform)
        memorizing_call = _read_call(self._state["memorize_code"][self._variable])
        self.call = memorizing_call._replace(function=f"{self._variable}.transform")
        self.wrapper = self._whole_factor_wrapper()
        self.is_one_build = running("patsy.highlevel", "_do_highlevel_design") is not None
        self.has_response = _is_building_response()

    def as_written(self) -> Call:
        """The call without the variables that patsy put in place of stateful transforms."""
        return _read_call(_RENAMED.sub(r"\1", str(self.call)))

    def reapplied(self, arguments: Sequence[str]) -> Reapplied:
        return reapplied(arguments, self._compiled, self._data, self.names)

    def _compiled(self, code: str) -> Evaluator:
        return partial(self._factor.eval, {**self._state, "eval_code": code})

    def rewrite_to(self, applied: Call) -> None:
        """Make the factor evaluate `applied` in place of the call that learned."""
        state = self._state

        def replacement(call: Call) -> Call | None:
            return applied if call == self.call else None

        if self.wrapper is None:
            state["eval_code"] = rewrite_calls(state["eval_code"], replacement)
            return
        arguments = (applied.argument_list, *self.wrapper.arguments[1:])
        state["eval_code"] = str(Call(f"{self._variable}.coded", arguments, self.wrapper.keywords))
        # The packaged C is no longer called, so it has nothing to learn.
        wrapper_variable = self.wrapper.function.removesuffix(".transform")
        if wrapper_variable in state["memorize_code"]:
            state["memorize_code"][wrapper_variable] = "None"

    def _whole_factor_wrapper(self) -> Call | None:
        """The C(...) around the call, real or implied. None if the factor is something else."""
        outer = Call.read(self._state["eval_code"])
        if outer == self.call:
            return Call("C", (str(outer),), {})
        if outer is None or outer.arguments[:1] != (str(self.call),):
            return None
        function = self.names.get(outer.function)
        transform = self._state["transforms"].get(outer.function.removesuffix(".transform"))
        if function is patsy.builtins.C or isinstance(transform, FastC):
            return outer
        return None


def _as_written(arguments: Reapplied) -> Reapplied:
    codes = [_RENAMED.sub(r"\1", code) for code in arguments.codes]
    training_only = [
        replace(own, code=_RENAMED.sub(r"\1", own.code)) for own in arguments.training_only
    ]
    return Reapplied(tuple(codes), tuple(training_only))


def _is_building_response() -> bool:
    building = running("patsy.build", "design_matrix_builders")
    if building is None:
        return False
    sides = building["termlists"]
    return len(sides) == 2 and bool(sides[0])


class _WatchedContrast:
    """Any contrast, with its matrix made a `WatchedMatrix`."""

    def __init__(self, contrast: Any, owner: PatsyTerm, levels: tuple[int, ...]) -> None:
        self._contrast = contrast
        self._owner = owner
        self._levels = levels

    def code_with_intercept(self, levels: Sequence[int]) -> ContrastMatrix:
        return self._watched(code_contrast_matrix(True, levels, self._contrast, default=Treatment))

    def code_without_intercept(self, levels: Sequence[int]) -> ContrastMatrix:
        return self._watched(code_contrast_matrix(False, levels, self._contrast, default=Treatment))

    def _watched(self, coded: ContrastMatrix) -> ContrastMatrix:
        watched = ContrastMatrix(coded.matrix, coded.column_suffixes)
        watched.matrix = WatchedMatrix(coded.matrix, self._owner, self._levels)
        return watched


class WatchedMatrix(np.ndarray):
    """A contrast matrix, which patsy indexes with the codes of the rows that it kept."""

    watcher: tuple[PatsyTerm, tuple[int, ...]] | None = None

    def __new__(cls, matrix: Any, owner: PatsyTerm, levels: tuple[int, ...]) -> "WatchedMatrix":
        watched = np.asarray(matrix, dtype=float).view(cls)
        watched.watcher = owner, levels
        return watched

    def __getitem__(self, key: Any) -> Any:
        plain = np.asarray(self)
        if self.watcher is None or not _is_codes_and_column(key):
            return plain[key]
        owner, levels = self.watcher
        codes, column = key
        owner.check_rows(levels, codes)
        return np.append(plain[:, column], np.nan).take(codes, mode="clip")

    def __reduce_ex__(self, protocol: Any) -> Any:
        plain = np.asarray(self)
        if self.watcher is None:
            return plain.__reduce_ex__(protocol)
        owner, levels = self.watcher
        return reduced("patsy.contrast", {"matrix": plain, "owner": owner, "levels": levels})


@restores("patsy.contrast")
def _restore_watched_matrix(state: State) -> WatchedMatrix:
    return WatchedMatrix(**state)


def _is_codes_and_column(key: object) -> bool:
    return isinstance(key, tuple) and isinstance(key[0], np.ndarray) and isinstance(key[1], int)


def _read_call(code: str) -> Call:
    call = Call.read(code)
    assert call is not None
    return call


def parse(formula: str, frame: pd.DataFrame) -> tuple[list[str], Terms]:
    described = patsy.ModelDesc.from_formula(formula)
    response = [factor.code for term in described.lhs_termlist for factor in term.factors]
    return response, _terms(described.rhs_termlist)


def build(formula: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> Built:
    response, predictors, spec = matrices(formula, frame, names, return_type="dataframe")
    # Without the attribute in which patsy leaves the design that it built with.
    return Built(pd.DataFrame(response, copy=False), pd.DataFrame(predictors, copy=False), spec)


def outline(formula: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> Outline:
    rows = FewRows()
    *_, spec = matrices(formula, frame, names, NA_action=rows)
    return Outline(spec, rows.kept)


def read(spec: patsy.DesignInfo) -> Design:
    factors = {}
    clusters = {}
    names = {}
    for factor, info in spec.factor_infos.items():
        factors[factor.code] = Factor(partial(_evaluate, factor, info.state), info.categories)
        names.update(_captured(info))
        for transform in _cluster_transforms(info):
            state = {**info.state, "eval_code": transform.argument_list}
            clusters[transform.term] = partial(_evaluate, factor, state)
    terms = _terms(spec.terms)
    return Design(
        engine=sys.modules[__name__],
        column_names=spec.column_names,
        terms=terms,
        blocks=_blocks(spec),
        factors=factors,
        clusters=in_formula_order(clusters, terms),
        names=names,
    )


def with_names(
    spec: patsy.DesignInfo, names: Mapping[str, Any], frame: pd.DataFrame
) -> patsy.DesignInfo:
    return spec  # patsy captures them all.


def without_intercept(spec: patsy.DesignInfo) -> patsy.DesignInfo:
    return spec.subset([term for term in spec.terms if term.factors])


def in_fitted_order(spec: patsy.DesignInfo, columns: Sequence[str]) -> patsy.DesignInfo:
    return spec  # patsy never reorders its terms.


def has_clusters(spec: patsy.DesignInfo) -> bool:
    infos = spec.factor_infos or {}
    return any(_cluster_transforms(info) for info in infos.values())


def saved_form(part: object, keep: NameFilter) -> tuple[type, dict[str, Any]] | None:
    if isinstance(part, patsy.FactorInfo):
        names = keep(_captured(part), [part.state["eval_code"]])
        state = {**part.state, "eval_env": patsy.EvalEnvironment([names])}
        return type(part), {**vars(part), "state": state}
    # patsy's objects all refuse to be pickled, but are plain attributes inside.
    if type(part).__module__.startswith("patsy."):
        return type(part), vars(part)
    return None


def _cluster_transforms(info: patsy.FactorInfo) -> list[PatsyTerm]:
    transforms = info.state.get("transforms", {}).values()
    return [transform for transform in transforms if isinstance(transform, PatsyTerm)]


def _blocks(spec: patsy.DesignInfo) -> list[Block]:
    blocks = []
    start = 0
    for term, subterms in zip(_terms(spec.terms), spec.term_codings.values(), strict=True):
        for subterm in subterms:
            parts = {factor.code: None for factor in subterm.factors}
            codings = {
                factor.code: np.asarray(contrast.matrix)
                for factor, contrast in subterm.contrast_matrices.items()
            }
            stop = start + subterm.num_columns
            blocks.append(Block(term=term, parts={**parts, **codings}, columns=slice(start, stop)))
            start = stop
    return blocks


def _captured(info: patsy.FactorInfo) -> dict[str, Any]:
    return dict(ChainMap(*info.state["eval_env"]._namespaces))


def learn(code: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> tuple[Evaluator, bool]:
    """What evaluates `code` once its transforms have learned from `frame`, and if it has any."""
    factor = patsy.EvalFactor(code)
    state: dict[str, Any] = {}
    passes = factor.memorize_passes_needed(state, patsy.EvalEnvironment([names]))
    for which_pass in range(passes):
        factor.memorize_chunk(state, which_pass, frame)
        factor.memorize_finish(state, which_pass)
    return partial(_evaluate, factor, state), passes > 0


def _evaluate(factor: patsy.EvalFactor, state: dict[str, Any], frame: pd.DataFrame) -> Any:
    return unboxed(factor.eval(state, frame))


def unboxed(value: Any) -> Any:
    """The values inside either C."""
    if isinstance(value, Codes):
        return value.values
    if isinstance(value, _CategoricalBox):
        return value.data
    return value


def _terms(terms: list[patsy.Term]) -> Terms:
    return [tuple(factor.code for factor in term.factors) for term in terms]
