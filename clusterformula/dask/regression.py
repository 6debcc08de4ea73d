"""`ols`, `glm` and `kmeans` on a Dask frame.

They have no statistics of their own: the solvers and covariances are those used in memory, given
the frame as chunks. A `Fitter` goes from designs to their results, for one fit and for a comparison
alike, and its fits share their passes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from statsmodels.genmod import families

from clusterformula.chunks import Chunks
from clusterformula.clustering.chunkwise import first_summary, learn_partitions, merge_summaries
from clusterformula.clustering.method import Method
from clusterformula.clustering.partition import Partition
from clusterformula.columns import read_table
from clusterformula.dask.designs import ChunkDesigns, Totals
from clusterformula.dask.groups import FrameGroups
from clusterformula.dask.model import Setup
from clusterformula.dask.passes import FrameChunks
from clusterformula.dask.results import DaskResults, FittedChunks, Origin
from clusterformula.dask.survey import Expressions, Survey, parsed
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.callers import caller_names
from clusterformula.formula.keywords import PACKAGE_NAMES
from clusterformula.inference.sandwich import covariances
from clusterformula.models.covariance import HC_TYPES, spelled
from clusterformula.progress import counted_passes
from clusterformula.solvers.estimator import LOG_LOSS, MeanEstimator, Solved
from clusterformula.solvers.family_figures import FamilyFigures, is_separated
from clusterformula.solvers.glm import GeneralizedLinear
from clusterformula.solvers.least_squares import least_squares_figures
from clusterformula.solvers.rows import FactorRows, laid_out


def table_for(model: Setup, frame: Any, expressions: Expressions, *further: str) -> FrameChunks:
    """With the columns that the formulas and the model use, and any `further` ones."""
    named = [name for name in model.named.values() if isinstance(name, str)]
    table = FrameChunks.of(frame, {*expressions.mentioned, *named, *further})
    model.require_columns(table.empty)
    return table


def read_rows(
    designs: ChunkDesigns, table: FrameChunks, groups: FrameGroups | None
) -> Chunks[FactorRows]:
    if groups is None:
        return table.map(designs.read)
    return groups.read(table, replace(designs, groups=groups.column).read)


@dataclass(frozen=True)
class Fitter:
    """Designs on one table, after the pass that factorizes them."""

    designs: ChunkDesigns
    totals: Totals
    rows: Chunks[FactorRows]
    data_columns: list[object]

    @classmethod
    def of(cls, designs: ChunkDesigns, table: FrameChunks, groups: FrameGroups | None) -> "Fitter":
        """`groups` are the model's own."""
        totals = replace(designs, groups=groups.column if groups else None).totals(table)
        return cls(designs, totals, read_rows(designs, table, groups), list(table.empty.columns))

    @property
    def estimator(self) -> MeanEstimator:
        return self.designs.model.estimator(self.totals.is_binary)

    def results(
        self, fits: Mapping[str, Solved], formulas: Mapping[str, str], cov_type: str
    ) -> dict[str, DaskResults]:
        """The fits share their passes."""
        model = self.designs.model
        fits = {name: _shortest(fit) for name, fit in fits.items()}
        if model.family is None:
            figures = {name: least_squares_figures(fit.summary) for name, fit in fits.items()}
            averages = self.totals.averages
        else:
            figures = FamilyFigures(self.estimator, model.family).by_name(self.rows, fits)
            coefficients = {name: fit.solution.coefficients for name, fit in fits.items()}
            averages = self.rows.total(partial(self.designs.average_sums, coefficients))
        scales = {name: own["scale"] for name, own in figures.items()}
        found = covariances(self.estimator, self.rows, fits, scales, cov_type)
        results = {}
        for name, fit in fits.items():
            if cov_type == "cluster":
                figures[name]["df_resid_inference"] = found[name].df
            results[name] = DaskResults(
                formula=formulas[name],
                portable=self.designs.portable[name],
                figures=figures[name],
                solution=fit.solution,
                covariance=found[name].matrix,
                cov_type=cov_type,
                averages=averages[name],
                data_columns=self.data_columns,
                dropped_row_count=self.totals.incomplete,
                model=model,
                outcome=self.designs.outcome,
                in_one_group=self.totals.in_one_group,
            )
            results[name].live = FittedChunks(self.rows, fit.summary)
        return results


def _shortest(fit: Solved) -> Solved:
    """Of the coefficients that collinear columns allow, those that statsmodels gives."""
    if not fit.solution.span.null_space.size:
        return fit
    span = fit.summary.span.shortest()
    coefficients = span.solve(fit.summary.columns @ fit.solution.coefficients)
    return fit._replace(solution=fit.solution._replace(coefficients=coefficients, span=span))


def ols(
    formula: str,
    frame: Any,
    cov_type: str | None = None,
    *,
    weights: str | None = None,
    groups: str | None = None,
    progress: bool = True,
) -> DaskResults:
    """Fit a formula with `kcluster` terms to a Dask DataFrame, by least squares.

    It runs on the active ``distributed.Client``, or else on Dask's local scheduler. Nothing that
    grows with the number of rows leaves the workers.

    Parameters
    ----------
    formula : str
        In patsy's syntax. It may use numeric and categorical covariates, interactions, row-by-row
        expressions, ``center`` and ``standardize``. Incomplete rows are dropped.
    frame : dask.dataframe.DataFrame
        Read several times, so persist it if it is slow to compute and fits in the workers' memory.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
        By default "cluster" with `groups`, and "nonrobust" without.
    weights : str, optional
        A column of weights, as ``wls`` takes them: inverse to each row's variance. A row with a
        weight of 0, or none, is dropped. They do not weight the clustering.
    groups : str, optional
        A column of labels, at most 5,000,000 different ones. Rows with the same label are
        dependent, here and in `cluster_means`, `cluster_contrasts` and `compare`.
    progress : bool, default True
        Show a bar for each pass if the work takes more than two seconds.
    """
    names = caller_names()
    with counted_passes(progress):
        return _fit(formula, frame, Setup.of(groups=groups, weights=weights), cov_type, names)


def glm(
    formula: str,
    frame: Any,
    family: Any = None,
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    cov_type: str | None = None,
    groups: str | None = None,
    progress: bool = True,
) -> DaskResults:
    """Fit a generalized linear model with `kcluster` terms to a Dask DataFrame.

    Each step of reweighting is a pass over the rows, so the steps start from a fit to a sample.
    A fit that does not converge is refused, as is one that separates a yes/no response perfectly.

    Parameters
    ----------
    formula, frame, groups, progress
        As in `ols`. A binomial response may also be ``successes + failures``, or have two levels,
        of which the first is modelled, as in statsmodels: for booleans, that is False.
    family : statsmodels.genmod.families.Family, optional
        With any of its links. By default Gaussian.
    weights : str, optional
        A column of what ``GLM`` calls ``var_weights``: inverse to each row's variance, such as the
        number of trials behind a share. A row with a weight of 0, or none, is dropped.
    freq_weights : str, optional
        A column of whole numbers: how many identical observations each row stands for.
    offset, exposure : str, optional
        Columns to add to the linear predictor; the exposure by its logarithm, under a log link.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
        As in `ols`. As in statsmodels, HC1 to HC3 give HC0.
    """
    names = caller_names()
    if family is None:
        family = families.Gaussian()
    if not isinstance(family, families.Family):
        raise ClusterFormulaError(
            f"family must be an instance, such as sm.families.Poisson(), not {family!r}."
        )
    model = Setup.of(
        # Its copy of the family has forgotten the rows of any model that used it.
        family=GeneralizedLinear(family, is_binary=False).family,
        groups=groups,
        weights=weights,
        freq_weights=freq_weights,
        offset=offset,
        exposure=exposure,
    )
    with counted_passes(progress):
        return _fit(formula, frame, model, cov_type, names)


def _fit(
    formula: str, frame: Any, model: Setup, cov_type: str | None, names: Mapping[str, Any]
) -> DaskResults:
    kind = _checked_cov_type(cov_type, model)
    response, terms = parsed(formula)
    expressions = Expressions.of([response, *terms], {**PACKAGE_NAMES, **names}, frame)
    table = table_for(model, frame, expressions)
    groups = FrameGroups.of(frame, model.groups) if model.groups else None
    survey = Survey.of(table, expressions, {})
    fitter = Fitter.of(ChunkDesigns.of(model, survey, response, {formula: terms}), table, groups)
    layout = fitter.designs.designs[formula].blocks
    summary = fitter.totals.factorizations[formula]
    solution = fitter.estimator.solve(laid_out(fitter.rows, layout), summary)
    if not solution.has_converged:
        raise ClusterFormulaError(
            f"The {model.name} fit of {formula} did not converge, or has means that its family "
            "does not allow. Try another link, such as the log, or fewer terms."
        )
    fits = {formula: Solved(layout, summary, solution)}
    fit = fitter.results(fits, {formula: formula}, kind)[formula]
    if fitter.estimator.loss == LOG_LOSS and is_separated(vars(fit)):
        raise ClusterFormulaError(
            f"The terms of {formula} separate the response perfectly, so its coefficients are "
            "infinite. Leave out the term that gives the response away."
        )
    fit.origin = Origin(frame, expressions.names)
    return fit


def _checked_cov_type(cov_type: str | None, model: Setup) -> str:
    if cov_type is None:
        return "nonrobust" if model.groups is None else "cluster"
    kind = spelled(cov_type)
    if kind not in ("nonrobust", *HC_TYPES, "cluster"):
        raise ClusterFormulaError(
            f"On Dask, cov_type must be 'nonrobust', 'cluster' or one of {', '.join(HC_TYPES)}, "
            f"not {cov_type!r}."
        )
    if kind == "cluster" and model.groups is None:
        raise ClusterFormulaError('Clustered errors need a column of labels, as in groups="firm".')
    return kind


def partition_of_frame(frame: Any, method: Method, weights: Any) -> Partition:
    if weights is not None and not isinstance(weights, str):
        raise ClusterFormulaError(
            'On Dask, weights must name a column of the frame, as in weights="w".'
        )
    table = FrameChunks.of(frame)
    if method.known_partition is not None:
        method.known_partition.require_names(read_table(table.empty, None)[0])
        return method.known_partition
    reader = partial(read_table, weights=weights)
    count = len(table.chunks)
    summary = table.reduce(
        lambda chunk: first_summary(*reader(chunk), method, count), merge_summaries
    )
    return learn_partitions(table, {"frame": summary}, {"frame": reader})["frame"]
