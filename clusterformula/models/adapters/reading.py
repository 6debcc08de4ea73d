"""The half of an adapter that reads a fit: its kind of model, its rows and its estimates."""

from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.base._penalized import PenalizedMixin
from statsmodels.base.elastic_net import RegularizedResults

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.covariance import Covariance, CovarianceSettings, group_codes
from clusterformula.models.estimators.base import Estimator, MeanEstimator, Result, Whitener
from clusterformula.models.estimators.least_squares import LeastSquares
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations
from clusterformula.models.responses import Arguments, is_weight, observed


class FitReader:
    """Reads one fit, and never changes it."""

    row_keywords: ClassVar[tuple[str, ...]] = ()
    """The per-row arguments that the class really uses. statsmodels stores any that it is given."""
    label_keywords: ClassVar[tuple[str, ...]] = ()
    """Those of them that are labels, such as strata. They are held as codes."""
    absorbs_intercept: ClassVar[bool] = False
    """Whether its formulas lose their intercept. Its estimator still gets one, as column 0."""
    advice: ClassVar[str] = (
        "Fit the nearest class that can be, as listed in the manual under Compatibility."
    )
    """For a class without an estimator."""
    link: Any = None
    """From the mean response to the one linear predictor. Without it there are no cluster means."""
    is_solved_again: ClassVar[bool] = False
    """Whether its tables find the optimum for themselves, so that its own fit may have diverged."""
    has_mean_response: ClassVar[bool] = True
    """False where its tables show something else, such as hazards or several outcomes."""
    keeps_weightless_rows: ClassVar[bool] = False
    """Whether its errors are right with rows of no weight, so that tables need no refit."""

    mark_of_fit: ClassVar[str | None] = None
    """An attribute that only ``fit`` sets, where ``fit_regularized`` leaves no trace of its own."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.model = result.model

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
    def estimator(self) -> Estimator | None:
        """What fits, predicts and scores the model in folds. Without it there is no comparison."""
        return None

    @property
    def comparison_estimator(self) -> Estimator | None:
        """`estimator`, with any options of this fit that only the training figures depend on."""
        return self.estimator

    @property
    def mean_estimator(self) -> MeanEstimator:
        """Fits a mean through `link`, leaving out whatever else the class estimates."""
        return LeastSquares()

    @property
    def score_estimator(self) -> MeanEstimator | None:
        """One whose scores add up to zero at the fit. Without it, errors are the fit's own."""
        estimator = self.estimator
        return estimator if isinstance(estimator, MeanEstimator) and self.can_refit else None

    @property
    def whitener(self) -> Whitener | None:
        """For the rows that carry weight, where `score_estimator` holds once they are whitened."""
        return None

    @property
    def line_estimator(self) -> Estimator:
        return self.mean_estimator

    def fit_line(self, rows: DesignRows) -> Floats:
        """Coefficients for other columns, as the class would estimate them: a figure's line."""
        solution = self.line_estimator.solve(InMemory.of(rows), Factorization.of(rows))
        return solution.coefficients[: len(rows.columns)]

    @property
    def statistic(self) -> str:
        """What a fitted value estimates."""
        return "mean"

    def observed_statistics(self, labels: Ints) -> Floats | None:
        """That `statistic` of each cluster's responses, unless it is the mean."""
        return None

    @property
    def random_effects(self) -> Floats | None:
        """What its group's predicted effects add to each fitted row, if the class predicts any."""
        return None

    def require_centred_means(self) -> None:
        """Refuse a fit whose linear predictor leaves out part of the mean response."""

    # The rows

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

    @property
    def outcome(self) -> str | None:
        """For a categorical response, the level that a mean counts, such as "paid[False]"."""
        return None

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
    def groupings(self) -> list[Ints]:
        """For each way in which the fit treats rows as dependent, a code for each fitted row."""
        return self.settings.groupings

    # The estimates

    @property
    def coefficients(self) -> Floats:
        """Of the design's columns. Any others, such as a dispersion, follow them in ``params``."""
        return np.asarray(self.result.params)[: self.model.exog.shape[1]]

    @property
    def parameters(self) -> Floats:
        """All of them, as ``fit`` takes a start."""
        return np.ravel(self.result.params, order="F")

    @property
    def solved_coefficients(self) -> Floats:
        """The fit as its estimator's `Solution` would hold it."""
        return np.pad(self.coefficients, (int(self.absorbs_intercept), 0))

    @cached_property
    def settings(self) -> CovarianceSettings:
        return CovarianceSettings.of(self.estimated)

    @property
    def estimated(self) -> Result:
        """The result that knows how it was fitted. Under constraints, that is an inner one."""
        return self._unwrapped.results_constrained if self._is_constrained else self.result

    @property
    def covariance(self) -> Covariance:
        result = self.result
        if self.is_penalised:
            raise ClusterFormulaError(
                "A penalised fit has no valid covariance matrix, even with refit=True: the penalty "
                "chose its terms. Use .fit()."
            )
        width = self.model.exog.shape[1]
        # With as many coefficients as rows, the errors are undefined and come out as NaN.
        with np.errstate(divide="ignore", invalid="ignore"):
            matrix = np.asarray(result.cov_params())
        return Covariance(
            matrix=matrix[:width, :width],
            df=float(getattr(self.estimated, "df_resid_inference", result.df_resid)),
            uses_t=bool(self.estimated.use_t),
        )

    @property
    def is_penalised(self) -> bool:
        result = self._unwrapped
        if isinstance(result, RegularizedResults) or isinstance(self.model, PenalizedMixin):
            return True
        if self.mark_of_fit and not hasattr(result, self.mark_of_fit):
            return True
        return hasattr(result, "regularized") or hasattr(result, "trimmed")

    @property
    def can_refit(self) -> bool:
        """Whether fitting the class afresh would give this fit again."""
        return not (self.is_penalised or self._is_constrained) and self.estimator is not None

    @property
    def _is_constrained(self) -> bool:
        return hasattr(self._unwrapped, "constraints")

    @property
    def _unwrapped(self) -> Result:
        return getattr(self.result, "_results", self.result)
