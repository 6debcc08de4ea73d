"""A fit in memory, as the source of a comparison.

Designs are built from the factors' values, without their matrices, on the rows that all of them can
use. A test frame is read as the model read its own. statsmodels' results of least squares and GLMs
cost more than all the rest, and no figure needs them, so they are fitted only when they are read.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks, InMemory
from clusterformula.columns import as_frame
from clusterformula.comparison.folds import (
    DEFAULT_FOLDS,
    FixedEffects,
    FoldPlanner,
    Plan,
    fixed_effects,
    in_stretches,
    unscorable_notes,
)
from clusterformula.comparison.formulas import right_side
from clusterformula.comparison.given_fits import GivenFits
from clusterformula.comparison.relearning import Candidate, Relearner
from clusterformula.comparison.source import Prepared, Request, Source, Specification, Split, Splits
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import Design, Outline, Terms, Values, take_rows
from clusterformula.formula.keywords import PACKAGE_NAMES
from clusterformula.formula.new_rows import reapplied
from clusterformula.formula.term import reusing
from clusterformula.models.base import Model, model_of
from clusterformula.models.covariance import Covariance, Groups, is_within, unit_groups, with_units
from clusterformula.models.frames import outline_on_rows
from clusterformula.models.row_arguments import RowArgumentFinder
from clusterformula.models.terms import WEIGHTLESS_CAUSE
from clusterformula.progress import tracked
from clusterformula.solvers.estimator import Result
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.rows import FactorRows, factor_values


class DeferredResults(Mapping[str, Result]):
    def __init__(self, makers: Mapping[str, Callable[[], Result]]) -> None:
        self._names = list(makers)
        self._makers = dict(makers)
        self._made: dict[str, Result] = {}

    def __getitem__(self, name: str) -> Result:
        if name not in self._made:
            self._made[name] = self._makers[name]()
            # It holds the rows, which remove_data on the result could not reach.
            del self._makers[name]
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def refitted(
    fitted: Model, specification: Specification, rows: FactorRows, spec: Any, **where: Any
) -> Result:
    """`where` has the frame and the positions of `rows`, as `refit` takes them."""
    design = specification.design
    columns = rows.laid_out(design.blocks).columns
    exog = pd.DataFrame(columns.T, columns=design.column_names, copy=False)
    if fitted.absorbs_intercept:
        exog = exog.iloc[:, 1:]
        spec = design.engine.without_intercept(spec)
    factorization = specification.factorization
    is_collinear = factorization.span.rank < len(design.column_names)
    return fitted.refit(
        formula=specification.formula,
        spec=spec,
        exog=exog,
        start=fitted.start_from(specification.solution),
        collinear=factorization if is_collinear else None,
        **where,
    )


class SampleReader:
    """`training_frame` holds the model's rows. Those not compared still tell columns apart."""

    def __init__(
        self,
        fitted: Model,
        training_frame: pd.DataFrame,
        compared_rows: Ints,
        groups: Groups | None,
    ) -> None:
        self._fitted = fitted
        self._training_frame = training_frame
        self._compared_rows = compared_rows
        self._groups = groups
        self.notes: list[str] = []

    def read(
        self,
        request: Request,
        response: Design,
        specifications: Mapping[str, Specification],
        learned_from: pd.DataFrame,
    ) -> FactorRows:
        """`learned_from` is the whole frame on which the formulas were evaluated."""
        frame = as_frame(request.test)
        if not isinstance(frame, pd.DataFrame) or frame.empty:
            raise ClusterFormulaError(
                "test= needs a data frame with rows, holding the response and the predictors."
            )
        response = _reapplied_design(response, learned_from, frame)
        _values(response, " + ".join(response.factors), frame)
        keywords = [*self._fitted.row_arguments]
        if self._groups is not None and "groups" not in keywords:
            keywords.append("groups")
        finder = RowArgumentFinder(self._training_frame, frame, request.test_columns, keywords)
        observations = self._fitted.observe(response.matrix(frame), self._row_arguments(finder))
        if self._groups is not None and self._groups.read is not None:
            observations = replace(observations, groups=self._groups.read(frame))
        elif self._groups is not None:
            groups = finder.labels(
                "groups", self._groups.codes, self._groups.column, self._compared_rows
            )
            observations = replace(observations, groups=groups)
        self.notes += finder.notes
        values: Values = {}
        for own in specifications.values():
            design = _reapplied_design(own.design, learned_from, frame)
            values.update(_values(design, own.formula, frame))
        return FactorRows.complete(observations, values)

    def _row_arguments(self, finder: RowArgumentFinder) -> dict[str, Floats]:
        arguments: dict[str, Floats | None] = {}
        for keyword, trained in self._fitted.row_arguments.items():
            if keyword in self._fitted.label_keywords:
                arguments[keyword] = finder.labels(keyword, trained).astype(float)
            else:
                arguments[keyword] = finder.numbers(keyword, trained)
        return {keyword: values for keyword, values in arguments.items() if values is not None}


def _reapplied_design(design: Design, training: pd.DataFrame, test: pd.DataFrame) -> Design:
    """With statistics such as x.mean() at their training values. Refuses what cannot be had."""
    for term in design.clusters:
        term.require_applicable(test)
    memberships = {term.factor for term in design.clusters}
    codes = [code for code in design.factors if code not in memberships]
    compiler = design.compiler(training)
    with own_errors():
        applied = reapplied(codes, compiler, training, design.names)
    for expression in applied.training_only:
        expression.require_training_rows(test)
    factors = dict(design.factors)
    for code, frozen in zip(codes, applied.codes, strict=True):
        if frozen != code:
            factors[code] = factors[code]._replace(evaluate=compiler(frozen))
    return replace(design, factors=factors)


def _values(design: Design, source: str, frame: pd.DataFrame) -> Values:
    try:
        return factor_values([design], frame)
    except ClusterFormulaError as error:
        hint = ""
        if "bs(" in source:
            hint = (
                " A spline that must reach them needs lower_bound= and upper_bound=, or use cr()."
            )
        raise ClusterFormulaError(
            f"{source} cannot be applied to the test rows.{hint} {error}"
        ) from error


class _Built(NamedTuple):
    spec: Any
    design: Design
    rows: int


class MemorySource(Source):
    def __init__(self, given: GivenFits, caller_names: Mapping[str, Any]) -> None:
        fitted = given.first
        self._fitted = fitted
        self._own_name = given.first_name
        self._engine = fitted.design.engine
        self.estimator = fitted
        self.model_name = self._fitted.name
        self.settings = self._fitted.settings
        self.examples = given.frame
        self.formulas = given.formulas
        self.response = fitted.response
        self.outcome = fitted.outcome
        self.own_design = replace(fitted.design, terms=self._completed(fitted.design.terms))
        self.design = None if given.is_sequence else self.own_design
        self.given_terms = {name: self._completed(terms) for name, terms in given.terms.items()}
        self._names = {**PACKAGE_NAMES, **given.names}
        self._caller_names = caller_names
        self._partitions = dict(given.partitions)
        self._model_rows = fitted.counted
        """The positions of the rows compared among the model's rows."""
        self._built: dict[str, _Built] = {}
        self._units: list[Groups] = []
        self._fixed_effects: list[FixedEffects] = []

    def _completed(self, terms: Terms) -> Terms:
        """An intercept that the class absorbs still codes the factors, and counts in nesting."""
        if self._fitted.absorbs_intercept and () not in terms:
            return [(), *terms]
        return terms

    @property
    def frame_rows(self) -> Ints:
        """The positions of the rows compared in the frame."""
        return self._fitted.rows.kept[self._model_rows]

    def prepare(self, terms: Mapping[str, Terms]) -> Prepared:
        self._built = {name: self._build(name, own) for name, own in terms.items()}
        # Levels are learned from the rows in use, and a later design may have left fewer.
        for name, built in self._built.items():
            if built.rows > len(self._model_rows):
                self._built[name] = self._build(name, terms[name])
        designs = {name: built.design for name, built in self._built.items()}
        values = take_rows(factor_values(designs.values(), self.examples), self.frame_rows)
        _require_known_levels(values)
        observations = self._fitted.observations.take(self._model_rows)
        self._rows = FactorRows.complete(observations, values)
        units = {}
        for design in designs.values():
            self._require_cluster_rows(design)
            for own in unit_groups(design, self.examples, self.frame_rows):
                units[own.name] = own
        self._units = list(units.values())
        self._fixed_effects = fixed_effects(designs.values(), self._rows.values, self._units)
        layouts = [design.blocks for design in designs.values()]
        return Prepared(
            designs=designs,
            rows=InMemory.of(self._rows),
            factorizations=Factorization.side_by_side(layouts, self._rows).split(designs),
            offered=len(self.examples),
            notes=[effects.note for effects in self._fixed_effects],
        )

    def _build(self, name: str, terms: Terms) -> _Built:
        """Also gives up the rows that the design cannot use."""
        if self._is_given(name) and not self._fitted.absorbs_intercept:
            return _Built(self._fitted.spec, self._fitted.design, len(self._model_rows))
        spec, kept = self._spec(terms, self._names)
        design = self._engine.read(spec)
        self._partitions.update({str(term.call): term.partition for term in design.clusters})
        if len(kept) < len(self._model_rows):
            self._model_rows = self._model_rows[np.isin(self.frame_rows, kept)]
        return _Built(spec, design, len(kept))

    def _spec(self, terms: Terms, names: Mapping[str, Any]) -> Outline:
        formula = f"~ {right_side(terms)}"
        with reusing(self._partitions):
            return outline_on_rows(self._engine, formula, self.examples, names, self.frame_rows)

    def _is_given(self, name: str) -> bool:
        """Whether this is the user's own fit, on all of its rows."""
        return name == self._own_name and len(self._model_rows) == len(self._fitted.rows.kept)

    def _require_cluster_rows(self, design: Design) -> None:
        for term in design.clusters:
            if term.is_whole_factor:
                levels = np.array(design.factors[term.factor].levels)
                present = np.flatnonzero(np.bincount(self._rows.values[term.factor]))
                term.require_rows(levels[present], cause=WEIGHTLESS_CAUSE)

    def results(self, specifications: Mapping[str, Specification]) -> Mapping[str, Result]:
        if not self._fitted.can_wait:
            return {
                name: self._maker(self._fitted, name, own)() for name, own in specifications.items()
            }
        fitted = self._fitted.detached()
        return DeferredResults(
            {name: self._maker(fitted, name, own) for name, own in specifications.items()}
        )

    def _maker(
        self, fitted: Model, name: str, specification: Specification
    ) -> Callable[[], Result]:
        """What it returns reads nothing that a later `prepare` changes."""
        factorization = specification.factorization
        fitted.require_accuracy(factorization, specification.formula)
        # The user's own fit may have stopped short of the optimum.
        if self._is_given(name) and fitted.is_at(specification.solution, factorization):
            return lambda: fitted.result
        return partial(
            refitted,
            fitted,
            specification,
            self._rows,
            spec=self._built[name].spec,
            frame=self.examples,
            frame_rows=self.frame_rows,
            model_rows=self._model_rows,
        )

    def covariance(self, result: Result, cov_type: str) -> tuple[Floats, Covariance]:
        fitted = model_of(result).with_covariance(cov_type)
        own = fitted.own_covariance
        if not fitted.absorbs_intercept:
            return fitted.coefficients, own
        matrix = np.pad(own.matrix, (1, 0))
        return np.pad(fitted.coefficients, (1, 0)), own._replace(matrix=matrix)

    @property
    def has_units(self) -> bool:
        return bool(self._units)

    def groups(self, request: Request) -> Groups | None:
        """What is held out whole. Units yield to groups that hold them, and to crossed groups=."""
        chosen = self._declared_groups(request)
        for units in self._units:
            if chosen is not None and is_within(units.codes, chosen.codes):
                continue
            if chosen is None or not chosen.is_given or is_within(chosen.codes, units.codes):
                chosen = units
        return chosen

    def _declared_groups(self, request: Request) -> Groups | None:
        if request.groups is not None:
            return Groups.given(request.groups, self.examples, self.frame_rows)
        groupings = self._fitted.declared_groupings
        if not groupings:
            return None
        codes = groupings[0][self._model_rows]
        return Groups.of_fit(codes, not self.settings.groupings, self._fitted.group_column)

    def groupings(self, request: Request) -> list[Ints]:
        return with_units(self._declared_groupings(request), [own.codes for own in self._units])

    def _declared_groupings(self, request: Request) -> list[Ints]:
        own = [groups[self._model_rows] for groups in self._fitted.declared_groupings]
        if request.groups is None:
            return own
        given = Groups.given(request.groups, self.examples, self.frame_rows).codes
        pattern = pd.factorize(given)[0]
        others = [groups for groups in own if not np.array_equal(pd.factorize(groups)[0], pattern)]
        return [given, *others]

    def plan(self, request: Request) -> Plan:
        self._require_positions(request.cv)
        observations = self._rows.observations
        planner = FoldPlanner(self.examples, self.frame_rows, observations, self.groups(request))
        plan = planner.plan(request, self.settings.is_serial)
        for effects in self._fixed_effects:
            effects.require_split_units(plan.folds)
        return plan

    def _require_positions(self, cv: Any) -> None:
        """A frame with the default index has lost no row before its last."""
        is_listed = isinstance(cv, Iterable) and not hasattr(cv, "split")
        is_whole = self.examples.index.equals(pd.RangeIndex(len(self.examples)))
        caveat = self._fitted.frame_caveat
        if is_listed and caveat and not is_whole:
            raise ClusterFormulaError(f"The positions in cv= could mean the wrong rows. {caveat}")

    def unscorable_notes(self, designs: Iterable[Design], plan: Plan) -> list[str]:
        return unscorable_notes(designs, self._rows.values, plan.folds)

    def relearner(self, designs: Iterable[Design], plan: Plan) -> Relearner:
        observations = replace(self._rows.observations, groups=plan.units)
        rows = self._rows._replace(observations=observations)
        return Relearner(designs, self.examples, self.frame_rows, rows)

    def splits(self, designs: Mapping[str, Design], request: Request) -> Splits:
        plan = self.plan(request)
        relearner = self.relearner(designs.values(), plan)
        relearner.notes += self.unscorable_notes(designs.values(), plan)
        candidates = [Candidate(design, {}) for design in designs.values()]

        def splits() -> Iterator[Split]:
            for fold in tracked(plan.folds, "Cross-validating", request.progress):
                relearned = relearner.relearn(candidates, fold.train)
                yield Split(
                    relearned.layouts, relearned.part(fold.train), relearned.part(fold.test)
                )

        return Splits(plan.scheme, splits(), relearner.notes)

    def test_rows(
        self, specifications: Mapping[str, Specification], request: Request
    ) -> tuple[Chunks[FactorRows], list[str]]:
        names = {**self._names, **self._caller_names}
        left_side = self._spec([(code,) for code in self.response], names).spec
        reader = SampleReader(
            self._fitted,
            training_frame=self.examples.iloc[self._fitted.rows.kept],
            compared_rows=self._model_rows,
            groups=self.groups(request),
        )
        rows = reader.read(request, self._engine.read(left_side), specifications, self.examples)
        if self.settings.is_serial and rows.observations.groups is None:
            stretches = in_stretches(len(rows.observations), DEFAULT_FOLDS)
            rows = rows._replace(observations=replace(rows.observations, groups=stretches))
        return InMemory.of(rows), reader.notes


def _require_known_levels(values: Values) -> None:
    """formulaic keeps a row that levels= leaves out, as if it had the reference level."""
    for code, value in values.items():
        if value.ndim == 1 and value.min(initial=0) < 0:
            raise ClusterFormulaError(
                f"{code} has values that are not among its levels. List them, or drop those rows."
            )
