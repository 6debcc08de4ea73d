"""A formula on a Dask frame, as the source of a comparison.

`DaskSource` gives the pipeline chunks, splits and fits, as `MemorySource` does in memory.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks, InMemory
from clusterformula.clustering.options import is_integer
from clusterformula.columns import as_frame
from clusterformula.columns.table import is_dask
from clusterformula.comparison.formulas import also_terms, right_side
from clusterformula.comparison.source import (
    Prepared,
    Request,
    Scheme,
    Source,
    Specification,
    Split,
    Splits,
)
from clusterformula.dask.designs import ChunkDesigns
from clusterformula.dask.groups import FrameGroups, GroupColumn
from clusterformula.dask.model import Setup, require_column
from clusterformula.dask.regression import Fitter, read_rows, table_for
from clusterformula.dask.results import DaskResults
from clusterformula.dask.survey import Expressions, Survey, parsed
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula import patsy_adapter as engine
from clusterformula.formula.design import Design, Terms
from clusterformula.formula.keywords import PACKAGE_NAMES
from clusterformula.models.covariance import Covariance, CovarianceSettings
from clusterformula.models.terms import no_clusters_error
from clusterformula.solvers.estimator import Result
from clusterformula.solvers.rows import FactorRows


def refuse_unsupported(request: Request) -> None:
    has_plain_cv = request.cv is None or (is_integer(request.cv) and request.cv >= 2)
    if request.repeats not in (None, 1) or not has_plain_cv:
        raise ClusterFormulaError(
            "On Dask, one row or group in cv is held out once, without repeats or splitters. For "
            "your own split, pass test=."
        )


class DaskSource(Source):
    def __init__(
        self,
        model: Any,
        frame: Any,
        also: Mapping[str, str],
        caller_names: Mapping[str, Any],
        request: Request,
    ) -> None:
        """`model` is a formula or a `DaskResults`. `frame` may be None if that has its own."""
        own_names = caller_names
        known = {}
        if isinstance(model, str):
            formula = model
            self._model = Setup()
            self.settings = CovarianceSettings()
        elif isinstance(model, DaskResults) and (model.origin or frame is not None):
            formula = model.formula
            self._model = model.fitted_model
            self.settings = model.settings
            own_names = model.origin.names if model.origin else model.design.names
            if model.origin and frame is None:
                frame = model.origin.frame
            known = {str(term.call): term.partition for term in model.design.clusters}
        else:
            raise ClusterFormulaError(
                "Pass a formula or a result of clusterformula.dask.ols or glm, and with a saved "
                "result its Dask frame."
            )
        self.model_name = self._model.name
        self.response, given = parsed(formula)
        self.formulas = {"cluster": formula, **also}
        self.given_terms, names = also_terms(
            also,
            engine=engine,
            response=self.response,
            frame=pd.DataFrame(columns=getattr(frame, "columns", None)),
            own_names=own_names,
            caller_names=caller_names,
        )
        further = [term for terms in self.given_terms.values() for term in terms]
        self._expressions = Expressions.of(
            [self.response, *given, *further], {**PACKAGE_NAMES, **names}, frame
        )
        self._groups = self._read_groups(frame, request)
        self._table = table_for(self._model, frame, self._expressions, *self._groups)
        self._survey = Survey.of(self._table, self._expressions, known)
        self.examples = self._survey.examples
        self.design = self._survey.design(right_side(given)).design
        if not self.design.clusters:
            raise no_clusters_error()

    def _read_groups(self, frame: Any, request: Request) -> dict[str, FrameGroups]:
        """By column: first those of groups=, which are the ones held out, and then the fit's."""
        names = [name for name in (request.groups, self._model.groups) if name is not None]
        for name in names:
            require_column("groups", name, frame)
        if "freq_weights" in self._model.columns and request.cv is not None and not names:
            raise ClusterFormulaError(
                "On Dask, the observations that freq_weights puts in one row cannot be dealt to "
                "both sides of a split. Pass test= with cv=None, or hold out whole groups=."
            )
        return {name: FrameGroups.of(frame, name) for name in dict.fromkeys(names)}

    @property
    def _held_groups(self) -> FrameGroups | None:
        return next(iter(self._groups.values()), None)

    def prepare(self, terms: Mapping[str, Terms]) -> Prepared:
        self._terms = terms
        designs = ChunkDesigns.of(self._model, self._survey, self.response, terms)
        own_groups = self._groups[self._model.groups] if self._model.groups else None
        self._fitter = Fitter.of(designs, self._table, own_groups)
        self.estimator = self._fitter.estimator
        self.outcome = designs.outcome
        return Prepared(
            designs=designs.designs,
            rows=self._table.map(designs.read),
            factorizations=self._fitter.totals.factorizations,
            offered=self._fitter.totals.offered,
        )

    def results(self, specifications: Mapping[str, Specification]) -> dict[str, Result]:
        formulas = {name: own.formula for name, own in specifications.items()}
        fits = {name: own.solved for name, own in specifications.items()}
        return self._fitter.results(fits, formulas, self.settings.kind)

    def covariance(self, result: Result, cov_type: str) -> tuple[Floats, Covariance]:
        return result.coefficients, result.covariance(cov_type)

    def grouped_rows(self, request: Request, rows: Chunks[FactorRows]) -> list[Chunks[FactorRows]]:
        return [read_rows(self._fitter.designs, self._table, own) for own in self._groups.values()]

    def splits(self, designs: Mapping[str, Design], request: Request) -> Splits:
        groups = self._held_groups
        if groups is None:
            train, held_out = self._table.split(request.cv, request.seed)
            description = f"a random hold-out of one row in {request.cv}"
        else:
            train, held_out = groups.split(self._table, request.cv, request.seed)
            description = (
                f"a random hold-out of {groups.held_out_count(request.cv):,} of the "
                f"{len(groups.keys):,} groups of {groups.column.name}"
            )
        survey = Survey.of(train, self._expressions, {}, only_labels=True)
        terms = {name: self._terms[name] for name in designs}
        relearned = ChunkDesigns.of(self._model, survey, self.response, terms)
        split = Split(
            layouts=[design.blocks for design in relearned.designs.values()],
            train=train.map(relearned.read),
            test=read_rows(relearned, held_out, groups),
        )
        return Splits(Scheme(description), [split])

    def test_rows(
        self, specifications: Mapping[str, Specification], request: Request
    ) -> tuple[Chunks[FactorRows], list[str]]:
        test = request.test if is_dask(request.test) else pd.DataFrame(as_frame(request.test))
        model = replace(self._model, groups=next(iter(self._groups), None))
        model, notes = model.for_test_rows(test.columns, request.test_columns)
        groups = GroupColumn(model.groups) if model.groups else None
        designs = replace(self._fitter.designs, model=model, groups=groups)
        if is_dask(test):
            return table_for(model, test, self._expressions).map(designs.read), notes
        return InMemory.of(designs.read(test)), notes
