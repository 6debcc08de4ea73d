"""A fit as the tables see it, wherever its rows are, and finding one in what a user passes.

`Fitted` is all that `inference` and `reporting` may ask. A `Model` answers for a statsmodels result
in memory, and `OwnResults` for one of this package's making, as on Dask. The functions here need
only the design or the names, so they also serve a fit whose rows are gone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.base.model import Model
from statsmodels.genmod.families import links

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.columns import as_frame
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design, Spec
from clusterformula.formula.engines import engine_of
from clusterformula.formula.portable import PortableDesign
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.averages import (
    AverageSums,
    Averaging,
    ClusteredRows,
    LinkedMean,
    Predictor,
)
from clusterformula.models.covariance import Covariance, CovarianceSettings
from clusterformula.models.terms import TermChoice, choose_term, no_clusters_error, spec_of
from clusterformula.solvers.algebra import Span
from clusterformula.solvers.estimator import MeanEstimator, Regression, Whitener
from clusterformula.solvers.group_sums import GroupRange
from clusterformula.solvers.rows import DesignRows, FactorRows


class Linearisation(NamedTuple):
    """A fit's way from its rows to their influences. It holds no rows if it `is_rowwise`."""

    regression: Callable[[DesignRows], Regression]
    to_basis: Floats
    """Combines the parameters into some with unit information."""
    is_rowwise: bool
    """If not, `regression` takes all the fitted rows at once."""
    fewest_rows: float = 0.0
    """A smaller cluster cannot show the error of its estimate."""
    has_level: bool = False
    """Whether parameter 0 is a level that all predictions share, and that no gradient has."""
    observed_information: Floats | None = None
    """Where it differs from that of the `regression`, which only a right model has."""


class Fitted(ABC):
    """A fit with at least one cluster term."""

    response_kind: ClassVar[str] = "mean"
    """It picks from the `RESPONSES` of the tables, and from the `FIGURES` of `plot_fit`."""

    @property
    @abstractmethod
    def design(self) -> Design: ...

    @property
    @abstractmethod
    def data_columns(self) -> list[object]:
        """The labels of the training frame's columns."""

    @property
    @abstractmethod
    def response(self) -> list[str]:
        """The source of each factor on the formula's left."""

    @property
    def outcome(self) -> str | None:
        """For a categorical response, the level that a mean counts."""
        return None

    @property
    def statistic(self) -> str:
        """What a fitted value estimates."""
        return "mean"

    def observed_statistics(self, rows: Chunks[ClusteredRows] | None) -> Floats | None:
        """That `statistic` of each cell's responses, unless it is the mean."""
        return None

    @property
    def has_sampling_weights(self) -> bool:
        """Whether rows have weights that are not numbers of repeats."""
        return False

    @property
    def has_exposure(self) -> bool:
        """Whether means are rates."""
        return False

    @property
    def groupings(self) -> list[Ints]:
        """For each way in which rows are known to be dependent, a code for each counted row."""
        return self.own_groupings

    @property
    def own_groupings(self) -> list[Ints]:
        """Those of the `groupings` that the fit's own covariance allows for."""
        return []

    @property
    def is_grouped(self) -> bool:
        """Whether it has `groupings`, or else chunks whose observations have groups."""
        return bool(self.groupings)

    def in_one_group(self, averaging: Averaging, rows: Chunks[ClusteredRows] | None) -> Bools:
        """Which averages have all their own rows in one group of the fit's own covariance."""
        is_in_one = np.zeros(averaging.k, dtype=bool)
        for groups in self.own_groupings:
            assert rows is not None
            is_in_one |= GroupRange.of(rows.gathered().labels, groups, averaging.k).is_single
        return is_in_one

    def unit_counts(
        self, term: ClusterTerm, rows: Chunks[ClusteredRows] | None = None
    ) -> Ints | None:
        """If the term has unit=, how many units were fitted in each cluster, or cell of `rows`."""
        return None

    @property
    @abstractmethod
    def mean_estimator(self) -> MeanEstimator: ...

    @property
    def score_estimator(self) -> MeanEstimator | None:
        """One whose scores add up to zero at the fit, if there is one."""
        return self.mean_estimator

    @property
    def whitener(self) -> Whitener | None:
        """Of the counted rows, where the fit models their correlation within groups."""
        return None

    @property
    def mean_range(self) -> tuple[float, float]:
        """The values that a mean or a rate can take."""
        low, high = self.mean_estimator.mean_range
        if isinstance(self.link, links.Log):
            return 0.0, (np.inf if self.has_exposure else high)
        return (0.0, 1.0) if isinstance(self.link, links.Logit) else (low, high)

    link: Any = None
    """From the mean response to the one linear predictor, if there is one."""

    @property
    @abstractmethod
    def coefficients(self) -> Floats:
        """Of the design's columns."""

    @property
    def predictors(self) -> dict[Hashable, Predictor]:
        """What tables average, by outcome. A model with one has it under None."""
        return {None: LinkedMean(self.link, self.coefficients)}

    def linearisation(self, rows: Chunks[DesignRows]) -> Linearisation | None:
        """How each of the fitted `rows` moves the parameters. None leaves the fit's own errors."""
        estimator = self.score_estimator
        if estimator is None:
            return None
        regression = partial(Regression.of_mean, estimator, self.coefficients, self.whitener)
        if estimator.is_least_squares and self.whitener is None:
            span = self.span
        else:
            span = Span.of(rows.total(lambda chunk: regression(chunk).factor()).r)
        is_rowwise = self.whitener is None
        return Linearisation(regression, span.coefficients, is_rowwise, estimator.fewest_rows)

    def determines(self, gradients: Floats) -> Bools:
        """Which of some averages the data pins down, from their gradients in the parameters."""
        return self.span.determines(gradients.T)

    @property
    @abstractmethod
    def span(self) -> Span:
        """Of the design's columns on the fitted rows."""

    @property
    @abstractmethod
    def settings(self) -> CovarianceSettings:
        """The covariance that the fit was asked for."""

    @abstractmethod
    def covariance(self, cov_type: str) -> Covariance:
        """Of the parameters that the `predictors` have."""

    @abstractmethod
    def clustered_rows(
        self, term: ClusterTerm, averaging: Averaging
    ) -> Chunks[ClusteredRows] | None:
        """The fitted rows, unless they are gone."""

    def average_sums(
        self, term: ClusterTerm, averaging: Averaging, rows: Chunks[ClusteredRows] | None
    ) -> AverageSums:
        assert rows is not None
        return rows.total(averaging.sums)

    def term(self, choice: TermChoice = None) -> ClusterTerm:
        return choose_term(self.design, choice)


class OwnResults(Fitted):
    """A result of this package's making, which users hold in place of statsmodels' own."""

    dropped_row_count: int | None = None
    """How many rows had missing values. Results saved by earlier releases do not know."""

    @property
    @abstractmethod
    def params(self) -> "pd.Series[float]": ...

    @property
    @abstractmethod
    def portable(self) -> PortableDesign:
        """The design, in a form for other processes."""

    @abstractmethod
    def factor_rows(self, purpose: str) -> Chunks[FactorRows]:
        """The fitted rows. If they are gone, the refusal names their `purpose`."""

    @abstractmethod
    def with_column_names(self, names: Mapping[str, str]) -> "OwnResults":
        """A copy that differs only in the names of its coefficients."""


def has_clusters(fit: Any) -> bool:
    if isinstance(fit, Fitted):
        return bool(fit.design.clusters)
    spec = _spec(fit)
    return spec is not None and engine_of(spec).has_clusters(spec)


def read_design(fit: Any) -> Design:
    """The design of a fit, or of a model not yet fitted, that has a cluster term."""
    spec = _required_spec(fit)
    if not has_clusters(fit):
        raise no_clusters_error()
    if isinstance(fit, Fitted):
        return fit.design
    return engine_of(spec).read(in_fitted_order(spec, getattr(fit, "model", fit).data))


def read_any_design(fit: Any, caller_names: Mapping[str, Any]) -> Design:
    """With or without a cluster term. Without one, formulaic keeps none of its caller's names."""
    spec = _required_spec(fit)
    if isinstance(fit, Fitted):
        return fit.design
    engine = engine_of(spec)
    data = getattr(fit, "model", fit).data
    spec = in_fitted_order(spec, data)
    return engine.read(engine.with_names(spec, caller_names, as_frame(data.frame)))


def in_fitted_order(spec: Spec, model_data: Any) -> Spec:
    """The spec that statsmodels keeps need not have its terms in the order of the coefficients."""
    columns = list(getattr(model_data.orig_exog, "columns", ()))
    return engine_of(spec).in_fitted_order(spec, columns)


def portable_design(fit: Any) -> PortableDesign:
    """The design of a fit that `read_design` accepts, in a form for other processes."""
    if isinstance(fit, OwnResults):
        return fit.portable
    frame = as_frame(getattr(fit, "model", fit).data.frame)
    return PortableDesign(_spec(fit), list(frame))


def _required_spec(fit: Any) -> Any:
    spec = _spec(fit)
    if spec is None and not isinstance(fit, Fitted):
        model = getattr(fit, "model", None)
        if getattr(model, "formula", None):
            raise ClusterFormulaError(
                f"{type(model).__name__} rebuilds its design, and keeps no record of its terms. "
                "Label the rows with cf.kmeans, or for an ordinal response fit OrderedModel."
            )
        raise ClusterFormulaError(
            "Expected a model fitted from a formula, such as "
            f"smf.ols('y ~ C(kcluster(x))', data).fit(), not {type(fit).__name__}."
        )
    return spec


def _spec(fit: Any) -> Any:
    model = getattr(fit, "model", fit)
    return spec_of(getattr(model, "data", None))


def with_column_names(fit: Any, names: Mapping[str, str]) -> Any:
    """The copy shares the fit's arrays, and nothing that renaming or reading it can change."""
    if isinstance(fit, OwnResults):
        return fit.with_column_names(names)
    original = fit.model.data
    renamed = with_own_data(fit)
    renamed.model.data.xnames = [names.get(name, name) for name in original.xnames]
    renamed.model.data.param_names = [names.get(name, name) for name in original.param_names]
    return renamed


def with_own_data(fit: Any) -> Any:
    """A copy whose ``model.data`` can be given other attributes. It shares the fit's arrays."""
    result = _twin(getattr(fit, "_results", fit))
    result.model = _twin(result.model)
    result.model.data = _twin(result.model.data)
    return type(fit)(result) if hasattr(fit, "_results") else result


def with_names_changed(fit: Any, change: Callable[[str], str]) -> Any:
    """With `change` made to the names of the coefficients and the response, if it alters any.

    Other packages' results are left as they are.
    """
    if isinstance(fit, OwnResults):
        return fit.with_column_names({name: change(name) for name in fit.params.index})
    if not isinstance(getattr(fit, "model", None), Model):
        return fit
    data = fit.model.data
    texts = [name for name in [*data.param_names, data.ynames] if isinstance(name, str)]
    names = {name: change(name) for name in texts}
    if list(names) == list(names.values()):
        return fit
    changed = with_column_names(fit, names)
    if isinstance(data.ynames, str):
        changed.model.data.ynames = names[data.ynames]
    return changed


def _twin(original: Any) -> Any:
    """Unlike copy.copy, this runs no __setstate__, which resets a negative binomial's state."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original))
    if "_cache" in vars(original):
        twin._cache = dict(original._cache)
    return twin
