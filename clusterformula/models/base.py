"""`Model`: one object for a statsmodels fit, with one subclass and one file for each class.

A model reads its fit, and never changes it. It knows the class's per-row arguments and options, so
it can solve, predict and score other designs on other rows, and have statsmodels fit them alike. It
also gives each row's influence, from which the default errors come.

A fit is read by what is known of its class. `Model` itself serves all other classes, which can only
be summarised and saved. An optimiser often reports convergence where it has stalled, so tables take
a model `at_optimum`. Rows without weight are not among the `counted` ones.
"""

import copy
import warnings
from collections.abc import Hashable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from statsmodels.base import model as statsmodels_base
from statsmodels.base._penalized import PenalizedMixin
from statsmodels.base.elastic_net import RegularizedResults
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks, InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design, take_rows
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.averages import Averaging, ClusteredRows, Predictor
from clusterformula.models.covariance import (
    Covariance,
    CovarianceSettings,
    groups_in_each,
    with_units,
)
from clusterformula.models.fitted import Fitted, read_design
from clusterformula.models.frames import FittedRows, attach_frame, formula_keywords
from clusterformula.models.terms import WEIGHTLESS_CAUSE, formula_of, spec_of
from clusterformula.solvers.algebra import Span
from clusterformula.solvers.estimator import (
    Estimator,
    Loss,
    MeanEstimator,
    Result,
    Solution,
    Solved,
    TrainingFit,
)
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.group_sums import group_codes
from clusterformula.solvers.least_squares import LeastSquares
from clusterformula.solvers.rows import (
    Arguments,
    DesignRows,
    FactorRows,
    Observations,
    has_exposure,
    is_weight,
    observed,
)

_Self = TypeVar("_Self", bound="Model")

_CLASSES: dict[type, type["Model"]] = {}
_MOST_GROUPINGS = 2
# In squared standard errors. Every estimate is then within about 0.03 of them of the optimum.
_NEAR = 1e-3
# Of the linear predictor. A perfect fit has no standard error to measure a distance by.
_ROUNDING = 1e-9
_SOLVED_AGAIN = (
    "The fit had stopped short of its optimum, so it was solved again for these figures. Its own "
    "params and predictions are still off: fit it with more iterations or another method."
)


def model_of(result: Result, design: Design | None = None) -> "Model":
    """That of the result's own class. A user's subclass is read as its parent.

    One of statsmodels' own subclasses, such as GLMGam, is another model and is not.
    """
    for kind in type(result.model).__mro__:
        if kind in _CLASSES:
            return _CLASSES[kind](result, design)
        if issubclass(kind, statsmodels_base.Model) and kind.__module__.startswith("statsmodels."):
            break
    return Model(result, design)


def read_model(fit: Any, design: Design | None = None) -> "Model":
    """`model_of` for whatever a user passes where the fitted rows are needed in memory."""
    design = design or read_design(fit)
    if isinstance(fit, Fitted):
        raise ClusterFormulaError(
            "This needs the training rows in memory. Fit a sample of the Dask frame with "
            "statsmodels."
        )
    if not hasattr(fit, "model"):
        raise ClusterFormulaError(
            "This model has not been fitted. Call .fit() on it, and pass the result."
        )
    if fit.model.exog is None:
        raise ClusterFormulaError(
            "This needs the training rows, which remove_data deleted. Use the fit from before that."
        )
    fitted = model_of(fit, design)
    if fit.model.exog.shape[1] != len(design.column_names):
        raise ClusterFormulaError(
            f"This {fitted.name} has other columns than its formula gives, as with drop_cols= or "
            "smoother=. Write just the terms that you want in the formula."
        )
    return fitted


def read_fit(fit: Any) -> Fitted:
    """For tables of estimates, in memory or on Dask."""
    if isinstance(fit, Fitted):
        read_design(fit)
        return fit
    return read_model(fit).at_optimum()


def checked_for_tables(fit: Any) -> tuple[Any, Design, list[str]]:
    """The fit to show once it is known to be sound, its design, and notes on how it differs."""
    design = read_design(fit)
    if not hasattr(fit, "model"):
        return fit, design, []
    if hasattr(fit.model.data, "has_stopped_short"):
        raise model_of(fit).short_of_optimum_error()
    if fit.model.exog is None:
        return fit, design, []
    given = read_model(fit, design)
    if not given.is_known:
        # Its class may hold other rows than its formula gave, as a truncated one does.
        return fit, design, []
    for term in filter(given.rows.main_effect, design.clusters):
        given.labels(term)
    fitted = given.at_optimum()
    shown = fitted.counted_result
    notes = [] if fitted is given else [_SOLVED_AGAIN]
    if shown is not fitted.result:
        notes.append(f"The {fit.nobs - shown.nobs:,.0f} rows with a weight of 0 are left out.")
    return shown, design, notes


class Model(Fitted, Estimator):
    """Subclass it with ``model=``, statsmodels' class. `self.model` is the fit's instance of it."""

    row_keywords: ClassVar[tuple[str, ...]] = ()
    """The per-row arguments that the class really uses. statsmodels stores any that it is given."""
    label_keywords: ClassVar[tuple[str, ...]] = ()
    """Those of them that are labels, such as strata. They are held as codes."""
    absorbs_intercept: ClassVar[bool] = False
    """Whether its formulas lose their intercept. `solve` still gets one, as column 0."""
    advice: ClassVar[str] = (
        "Fit the nearest class that can be, as listed in the manual under Compatibility."
    )
    """For a class that cannot be compared."""
    keeps_weightless_rows: ClassVar[bool] = False
    """Whether its errors are right with rows of no weight, so that tables need no refit."""
    mark_of_fit: ClassVar[str | None] = None
    """An attribute that only ``fit`` sets, where ``fit_regularized`` leaves no trace of its own."""
    solves_by_pseudo_inverse: ClassVar[bool] = False
    """Whether a column that is tiny beside another is silently taken for a redundant one."""
    is_closed_form: ClassVar[bool] = False
    """Whether fitting takes no steps, and so cannot stop short."""
    can_wait: ClassVar[bool] = False
    """Whether a `detached` model can make a comparison's refits later."""

    def __init_subclass__(cls, model: type | tuple[type, ...] = (), **options: Any) -> None:
        super().__init_subclass__(**options)
        for kind in model if isinstance(model, tuple) else (model,):
            _CLASSES[kind] = cls

    def __init__(self, result: Result, design: Design | None = None) -> None:
        self.result = result
        self.model = result.model
        self._design = design

    # What kind of fit it is

    @property
    def name(self) -> str:
        return type(self.model).__name__

    @property
    def description(self) -> str:
        """What two fits of the class must share to be compared, such as a link or a quantile."""
        return type(self.link).__name__

    def options(self, rows: Ints) -> dict[str, Any]:
        """By name, as numbers, whatever else two fits must share. Any by row is for `rows`.

        None stands for a default that can be told from a given value only on the same rows.
        """
        keywords = self.settings.keywords
        return {name: own for name, own in keywords.items() if isinstance(own, Real)}

    @property
    def can_solve(self) -> bool:
        """Whether it is an `Estimator` in earnest. If not, there is no comparison."""
        return type(self).solve is not Estimator.solve

    @property
    def is_known(self) -> bool:
        """Whether there is more to read than its names."""
        return self.link is not None or self.can_solve

    @property
    def is_subclass(self) -> bool:
        """Whether the user's own class is being read as its parent, which it may not be."""
        return type(self.model) not in _CLASSES

    @property
    def is_penalised(self) -> bool:
        result = self._unwrapped
        if isinstance(result, RegularizedResults) or isinstance(self.model, PenalizedMixin):
            return True
        if self.mark_of_fit and not hasattr(result, self.mark_of_fit):
            return True
        return hasattr(result, "regularized") or hasattr(result, "trimmed")

    @property
    def _is_constrained(self) -> bool:
        return hasattr(self._unwrapped, "constraints")

    @property
    def can_refit(self) -> bool:
        """Whether fitting the class afresh would give this fit again."""
        return not (self.is_penalised or self._is_constrained) and self.can_solve

    def require_refittable(self) -> None:
        if not (self.can_solve or self.is_penalised):
            raise ClusterFormulaError(f"{self.name} models cannot be compared. {self.advice}")
        if not self.can_refit:
            raise ClusterFormulaError(
                "A penalised or constrained fit cannot be carried to other specifications. "
                "Use .fit()."
            )

    # The formula

    @cached_property
    def design(self) -> Design:
        return self._design or read_design(self.result)

    @property
    def spec(self) -> Any:
        return spec_of(self.model.data)

    @property
    def formula(self) -> str:
        return formula_of(self.model)

    @cached_property
    def response(self) -> list[str]:
        return self.design.engine.parse(self.formula, self.rows.frame)[0]

    @property
    def data_columns(self) -> list[object]:
        return list(self.rows.frame.columns)

    # The rows

    @cached_property
    def rows(self) -> FittedRows:
        return FittedRows(self.model, self.design)

    @property
    def frame_caveat(self) -> str | None:
        """If the model's frame may be only part of the user's, why, and what to do."""
        return None

    @property
    def group_column(self) -> str | None:
        """The name of the column that gave the model's groups, if the frame may have lost it."""
        return None

    @cached_property
    def endog(self) -> pd.DataFrame:
        """The response's columns, as the formula gave them."""
        original = self.model.data.orig_endog
        return pd.DataFrame(getattr(original, "__wrapped__", original), copy=False)

    @cached_property
    def row_arguments(self) -> Arguments:
        arguments = {}
        for keyword in self.row_keywords:
            stored = getattr(self.model, keyword, None)
            if stored is None:
                continue
            if keyword in self.label_keywords:
                stored = group_codes(stored)
            values = np.broadcast_to(np.asarray(stored, dtype=float), len(self.model.exog))
            if keyword == "exposure":
                # statsmodels keeps its logarithm.
                arguments[keyword] = np.exp(values)
            elif not (is_weight(keyword) and (values == 1).all()):
                arguments[keyword] = values
        return arguments

    def observe(self, endog: Floats, arguments: Arguments) -> Observations:
        """Rows with the response `endog`, shape (columns, rows), for training or a test."""
        return observed(endog, arguments)

    @cached_property
    def observations(self) -> Observations:
        """Of the fitted rows."""
        return self.observe(self.endog.to_numpy(dtype=float).T, self.row_arguments)

    @property
    def has_sampling_weights(self) -> bool:
        observations = self.observations
        return not np.array_equal(observations.weights, observations.counts)

    @property
    def has_exposure(self) -> bool:
        return has_exposure(self.row_arguments, self.link)

    @cached_property
    def counted(self) -> Ints:
        """The positions, among the model's rows, of those that carry weight."""
        return np.flatnonzero(self.observations.weights > 0)

    @property
    def has_weightless_rows(self) -> bool:
        return len(self.counted) < len(self.observations)

    @cached_property
    def design_rows(self) -> DesignRows:
        columns = np.asarray(self.model.exog, dtype=float).T
        rows = DesignRows(self.observations, columns)
        return rows.take(self.counted) if self.has_weightless_rows else rows

    def with_intercept(self, columns: Floats) -> Floats:
        """The design's columns as `solve` takes them."""
        if not self.absorbs_intercept:
            return columns
        return np.pad(columns, ((1, 0), (0, 0)), constant_values=1.0)

    @property
    def solved_rows(self) -> DesignRows:
        """The `design_rows` as `solve` takes them."""
        return self.design_rows.with_columns(self.with_intercept(self.design_rows.columns))

    @cached_property
    def factorization(self) -> Factorization:
        return Factorization.of(self.solved_rows)

    @property
    def span(self) -> Span:
        return self.factorization.span

    def labels(self, term: ClusterTerm) -> Ints:
        """The cluster of each counted row. Refuses a cluster that has none."""
        labels = self.rows.labels(term)[self.counted]
        term.require_rows(labels, cause=WEIGHTLESS_CAUSE)
        return labels

    def clustered_rows(self, term: ClusterTerm, averaging: Averaging) -> InMemory[ClusteredRows]:
        values = {}
        if averaging.needs_values:
            values = take_rows(self.rows.values(averaging.blocks), self.counted)
        return InMemory.of(ClusteredRows(self.design_rows, self.labels(term), values))

    # Which rows depend on each other

    @cached_property
    def settings(self) -> CovarianceSettings:
        return CovarianceSettings.of(self.estimated)

    @property
    def declared_groupings(self) -> list[Ints]:
        """For each way in which the fit treats rows as dependent, a code for each fitted row."""
        return self.settings.groupings

    @cached_property
    def own_groupings(self) -> list[Ints]:
        return [group_codes(groups[self.counted]) for groups in self.declared_groupings]

    @cached_property
    def groupings(self) -> list[Ints]:
        units = [self._unit_codes(term) for term in self.design.clusters]
        groupings = with_units(self.own_groupings, [own for own in units if own is not None])
        if len(groupings) > _MOST_GROUPINGS:
            raise ClusterFormulaError(
                "With unit=, the rows are grouped in three ways that cross, and the default errors "
                "allow for two. Cluster the fit's errors in one way, or pass cov_type='fit'."
            )
        return groupings

    def unit_counts(
        self, term: ClusterTerm, rows: Chunks[ClusteredRows] | None = None
    ) -> Ints | None:
        codes = self._unit_codes(term)
        if codes is None:
            return None
        return groups_in_each(rows.gathered().labels if rows else self.labels(term), codes)

    def _unit_codes(self, term: ClusterTerm) -> Ints | None:
        units = self.rows.term_inputs(term).columns.units if term.may_have_units else None
        if units is None:
            return None
        return group_codes(units.codes[self.rows.kept[self.counted]])

    # The estimates

    @property
    def coefficients(self) -> Floats:
        """Of the design's columns, for each linear predictor in turn.

        Any other parameters, such as a dispersion, follow them in ``params``.
        """
        width = self.model.exog.shape[1]
        if self.link is None and self.can_solve and len(self.parameters) > width:
            raise ClusterFormulaError(
                f"This {self.name} fit has more parameters than columns, and no single link. "
                f"Define {type(self).__name__}.coefficients, to say which belong to the columns."
            )
        return np.asarray(self.result.params)[:width]

    @property
    def parameters(self) -> Floats:
        """All of them, as ``fit`` takes a start."""
        return np.ravel(self.result.params, order="F")

    @property
    def solved_coefficients(self) -> Floats:
        """The fit as a `Solution` would hold it."""
        return np.pad(self.coefficients, (int(self.absorbs_intercept), 0))

    @property
    def estimated(self) -> Result:
        """The result that knows how it was fitted. Under constraints, that is an inner one."""
        return self._unwrapped.results_constrained if self._is_constrained else self.result

    @property
    def _unwrapped(self) -> Result:
        return getattr(self.result, "_results", self.result)

    @property
    def predictors(self) -> dict[Hashable, Predictor]:
        if self.link is None:
            raise ClusterFormulaError(
                f"{self.name} is not known to have a single mean response on one linear "
                "predictor, so cluster means are not defined for it. Use cf.assign(fit, data) to "
                "label the rows, and summarise fit.predict by that label."
            )
        return super().predictors

    @property
    def mean_estimator(self) -> MeanEstimator:
        """Fits a mean through `link`, leaving out whatever else the class estimates."""
        return LeastSquares()

    @property
    def score_estimator(self) -> MeanEstimator | None:
        """One whose scores add up to zero at the fit. Without it, errors are the fit's own."""
        return None

    @property
    def random_effects(self) -> Floats | None:
        """What its group's predicted effects add to each fitted row, if the class predicts any."""
        return None

    @property
    def own_covariance(self) -> Covariance:
        """Of the `coefficients`."""
        result = self.result
        if self.is_penalised:
            raise ClusterFormulaError(
                "A penalised fit has no valid covariance matrix, even with refit=True: the penalty "
                "chose its terms. Use .fit()."
            )
        width = len(self.coefficients)
        # With as many coefficients as rows, the errors are undefined and come out as NaN.
        with np.errstate(divide="ignore", invalid="ignore"):
            matrix = np.asarray(result.cov_params())
        return Covariance(
            matrix=matrix[:width, :width],
            df=float(getattr(self.estimated, "df_resid_inference", result.df_resid)),
            uses_t=bool(self.estimated.use_t),
        )

    def covariance(self, cov_type: str) -> Covariance:
        return model_of(self.counted_result).with_covariance(cov_type).own_covariance

    def with_covariance(self, cov_type: str) -> "Model":
        """The same fit with another covariance, on a model of its own: fitting changes a model."""
        if cov_type == self.settings.kind:
            return self
        if self.can_refit:
            model = self.new_model(self.model.exog, np.arange(len(self.model.exog)))
            refitted = self.fit(model, self.parameters, self.settings.with_kind(cov_type))
            # Some classes take any cov_type, and ignore it.
            if model_of(refitted).settings.kind == cov_type:
                return model_of(refitted)
        raise ClusterFormulaError(
            f"This {self.name} fit cannot be given cov_type={cov_type!r} afterwards. Fit it "
            "with that covariance, and pass cov_type='fit'."
        )

    def squared_errors(self, observations: Observations, predicted: Floats) -> Floats | None:
        return None if self.link is None else super().squared_errors(observations, predicted)

    def fit_line(self, rows: DesignRows) -> Floats:
        """Coefficients for other columns, as the class would estimate them: a figure's line."""
        estimator = self if self.can_solve else self.mean_estimator
        solution = estimator.solve(InMemory.of(rows), Factorization.of(rows))
        return solution.coefficients[: len(rows.columns)]

    # The optimum

    def at_optimum(self) -> "Model":
        """This fit, or else the one that its optimiser should have reached."""
        if not self.is_known:
            return self
        start = self._missed_optimum()
        if start is None:
            return self
        collinear = self.factorization if self.span.rank < self.span.width else None
        everything = np.arange(len(self.observations))
        solved = model_of(self._with_own_design(everything, start, collinear), self.design)
        if solved._missed_optimum() is not None:
            raise self.short_of_optimum_error()
        warnings.warn(_SOLVED_AGAIN, ConvergenceWarning, stacklevel=4)
        return solved

    @property
    def has_stopped_short(self) -> bool:
        try:
            return self.is_known and self._missed_optimum() is not None
        except ClusterFormulaError:
            return True

    def _missed_optimum(self) -> Floats | None:
        """If the fit stopped short, where to fit again from. Refuses one that cannot be."""
        self._require_numbers()
        if self.solves_by_pseudo_inverse:
            self.require_accuracy(self.factorization, getattr(self.model, "formula", "the model"))
        if self.is_penalised or (self.is_closed_form and not self.is_subclass):
            return None
        if self._is_constrained:
            if model_of(self.estimated).has_stopped_short:
                raise self.short_of_optimum_error()
            return None

        rows = self.solved_rows
        solution = self._optimum(rows) if self.can_refit else None
        own = self.solved_coefficients
        has_only_coefficients = solution is not None and len(own) == len(rows.columns)
        if solution and has_only_coefficients:
            best = solution.coefficients[: len(own)]
            if self.factorization.gives_same_fit(own, best, _ROUNDING):
                return None
        if self.shortfall(rows, solution) < _NEAR:
            return None
        if self.is_subclass or (solution and not solution.has_converged):
            raise self.short_of_optimum_error()
        return self.start_from(solution) if solution else self.resumed()

    def _require_numbers(self) -> None:
        """A fit that diverged on sound rows can be solved again."""
        if np.isfinite(self.coefficients).all():
            return
        own = self.observations
        if not (self.can_refit and np.isfinite([own.response, own.weights, own.offset]).all()):
            raise ClusterFormulaError(
                "The fit's coefficients are not numbers, as when a weight or an offset is missing, "
                "or the fit has diverged. Drop those rows or simplify the model, and fit again."
            )

    def _optimum(self, rows: DesignRows) -> Solution:
        """From a fit that is there already, this takes one or two evaluations of the score."""
        start = self.solved_coefficients
        if np.isfinite(start).all():
            solution = self.solve(InMemory.of(rows), self.factorization, start)
            if solution.has_converged and not solution.is_separated:
                return solution
        return self.solve(InMemory.of(rows), self.factorization)

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        """About the squared distance from the optimum, in standard errors.

        A class that cannot solve gets no `solution`, and goes by its own score.
        """
        if solution is None:
            return 0.0
        own = solution._replace(coefficients=self.solved_coefficients, least_probability=0.0)
        observations = rows.observations
        with np.errstate(all="ignore"):
            reached, least = (
                self.losses(observations, self.predict(at, rows)) @ observations.weights
                for at in (own, solution._replace(least_probability=0.0))
            )
            # A separated fit may have no loss left to measure its dispersion by.
            if solution.is_separated:
                return float((reached - least) / observations.weights.mean())
            return float((reached - least) * observations.counts.sum() / least)

    def resumed(self) -> Floats:
        """For a class that cannot solve: the start from which `fit` goes on, if it can."""
        raise self.short_of_optimum_error()

    def short_of_optimum_error(self) -> ClusterFormulaError:
        cause = "It stopped short, whatever its optimiser reports."
        if self.is_subclass:
            cause = "Either it stopped short, or its class changes the model."
        return ClusterFormulaError(
            f"This {self.name} fit does not solve its model's equations, so its tables would be "
            f"wrong. {cause} Centre and rescale any very large or small columns, and fit again "
            "with more iterations or another method."
        )

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        """Whether this fit is the `solution` for the same design and rows."""
        width = columns.span.width
        if len(self.coefficients) + self.absorbs_intercept != width:
            # Written with "0 +", a factor has a column more than it has beside an intercept.
            return False
        own = self.solved_coefficients
        return columns.gives_same_fit(own[:width], solution.coefficients[:width])

    def start_from(self, solution: Solution) -> Floats:
        """A `solution` as the class's own parameters."""
        return solution.coefficients[int(self.absorbs_intercept) :]

    def require_accuracy(self, columns: Factorization, formula: str) -> None:
        """Refuse a design from which the class silently drops a column that is not redundant."""
        if self.solves_by_pseudo_inverse and self.condition(columns) > _condition_limit(columns):
            raise ClusterFormulaError(
                f"statsmodels cannot fit {formula} accurately: its columns differ too much in size "
                "or offset, and it drops one. Centre or rescale them, as in I(center(x)**2) or "
                "I(x / 1000)."
            )

    def condition(self, columns: Factorization) -> float:
        """Of the matrix that the class inverts."""
        return columns.condition

    # Fitting the class again

    def model_options(self) -> dict[str, Any]:
        """The constructor's keywords that do not depend on the rows."""
        return {}

    def fit_options(self, start: Floats) -> dict[str, Any]:
        """The keywords of ``fit``, apart from the covariance's. `start` is at the optimum."""
        return {}

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        """A model like this one, for other columns on some of the fitted rows."""
        arguments = {keyword: values[rows] for keyword, values in self.row_arguments.items()}
        options = {**arguments, **self.model_options(), **formula}
        return type(self.model)(self.endog.iloc[rows], exog, **options)

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        """Fit a model from `new_model`."""
        return model.fit(**self.fit_options(start), **settings.fit_options())

    def fit_collinear(
        self, model: Any, start: Floats, settings: CovarianceSettings, columns: Factorization
    ) -> Result:
        """`fit`, where columns are redundant by construction.

        They are when a cluster consists of whole levels of a factor in the same formula.
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The design matrix is rank-deficient")
            return self.fit(model, start, settings)

    def refit(
        self,
        *,
        formula: str,
        spec: Any,
        exog: pd.DataFrame,
        frame: pd.DataFrame,
        frame_rows: Ints,
        model_rows: Ints,
        start: Floats,
        collinear: Factorization | None = None,
    ) -> Result:
        """A fit like this one, to the rows at these positions in the frame and in its model.

        `collinear` is the factorization of `exog`, if some columns are known to be redundant.
        """
        exog = exog.set_axis(self.endog.index[model_rows])
        model = self.new_model(exog, model_rows, **formula_keywords(formula, spec))
        attach_frame(model, formula, frame, frame_rows)
        try:
            with np.errstate(divide="ignore", invalid="ignore"):
                settings = self.settings.take(model_rows)
                if collinear is not None:
                    return self.fit_collinear(model, start, settings, collinear)
                return self.fit(model, start, settings)
        except np.linalg.LinAlgError as error:
            raise ClusterFormulaError(
                f"{self.name} cannot fit {formula}: its columns are collinear, or separate "
                "the response. Remove the redundant term, or start from the equivalent smf.glm fit."
            ) from error

    def _with_own_design(
        self, rows: Ints, start: Floats, collinear: Factorization | None = None
    ) -> Result:
        return self.refit(
            formula=self.formula,
            spec=self.spec,
            exog=pd.DataFrame(self.model.exog[rows], columns=self.design.column_names),
            frame=self.rows.frame,
            frame_rows=self.rows.kept[rows],
            model_rows=rows,
            start=start,
            collinear=collinear,
        )

    @cached_property
    def counted_result(self) -> Result:
        """The fit without its rows of no weight, which statsmodels takes for exact observations."""
        is_misled = self.has_weightless_rows and not self.keeps_weightless_rows
        if not (is_misled and self.can_refit):
            return self.result
        return self._with_own_design(self.counted, np.nan_to_num(self.parameters))

    def detached(self: _Self) -> _Self:
        """For refitting later, when the user may have edited the rows, or removed the fit's."""
        twin = copy.copy(self)
        twin.endog = self.endog.copy()
        twin.row_arguments = copy.deepcopy(self.row_arguments)
        twin.settings = self.settings.take(np.arange(len(self.endog)))
        return twin


class MeanModel(Model):
    """A class whose `mean_estimator` is all of it: least squares, or a GLM."""

    can_wait: ClassVar[bool] = True

    @property
    def loss(self) -> Loss:  # type: ignore[override]
        return self.mean_estimator.loss

    @property
    def score_estimator(self) -> MeanEstimator | None:
        return self.mean_estimator if self.can_refit else None

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        return self.mean_estimator.solve(rows, factorization, start)

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        return self.mean_estimator.predict(solution, rows)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        return self.mean_estimator.losses(observations, predicted)

    def eased(self, solution: Solution, predicted: Floats, trained_on: float) -> Floats | None:
        return self.mean_estimator.eased(solution, predicted, trained_on)

    def as_mean(self, solution: Solution) -> MeanEstimator:
        return self.mean_estimator

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, TrainingFit]:
        return self.mean_estimator.training_fits(rows, fits)


def _condition_limit(columns: Factorization) -> float:
    """Where statsmodels' pseudo-inverse, or else NumPy's count of the rank, gives a column up."""
    return 1 / max(1e-15, columns.columns.shape[1] * float(np.finfo(float).eps))
