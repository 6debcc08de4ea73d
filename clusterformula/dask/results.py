"""The result of a regression on Dask, under statsmodels' attribute names.

It holds no rows, only a way back to them that a pickle leaves out. Predictions are lazy for a Dask
frame, and made at once for any other table. The summary has its statsmodels counterpart's layout.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.genmod.families import links
from statsmodels.iolib.summary import Summary

from clusterformula.arrays import Bools, Floats
from clusterformula.chunks import Chunks
from clusterformula.columns import as_frame
from clusterformula.columns.table import is_dask
from clusterformula.dask.designs import SumsByTerm
from clusterformula.dask.model import Setup, numbers, require_column
from clusterformula.dask.survey import parsed
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design
from clusterformula.formula.portable import PortableDesign
from clusterformula.formula.syntax import mentions
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.sandwich import covariances
from clusterformula.models.averages import AverageSums, Averaging, ClusteredRows
from clusterformula.models.covariance import Covariance, CovarianceSettings
from clusterformula.models.fitted import OwnResults
from clusterformula.models.terms import require_whole_factor
from clusterformula.solvers.algebra import Span
from clusterformula.solvers.estimator import MeanEstimator, Solution, Solved
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.group_sums import GroupRange
from clusterformula.solvers.rows import FactorRows, has_exposure, observed
from clusterformula.storage import State, Storable

_SIZES = {
    "No. Observations": "{nobs:.0f}",
    "Df Residuals": "{df_resid:.0f}",
    "Df Model": "{df_model:.0f}",
}
_LEAST_SQUARES = {
    "R-squared": "{rsquared:.3f}",
    "Adj. R-squared": "{rsquared_adj:.3f}",
    "Log-Likelihood": "{llf:.6g}",
    "AIC": "{aic:.6g}",
    "BIC": "{bic:.6g}",
}
_GENERALIZED = {
    "Scale": "{scale:#.5g}",
    "Log-Likelihood": "{llf:#.5g}",
    "Deviance": "{deviance:#.5g}",
    "Pearson chi2": "{pearson_chi2:#.3g}",
    "Pseudo R-squ. (CS)": "{cox_snell:#.4g}",
    "AIC": "{aic:.6g}",
}


@dataclass(frozen=True)
class ChunkPredictor:
    portable: PortableDesign
    coefficients: Floats
    link: Any

    def predict(self, exog: Any, arguments: Mapping[str, Any]) -> Any:
        """`arguments` may have an offset and an exposure: a column's name, or its values."""
        frame: Any = exog if is_dask(exog) else pd.DataFrame(as_frame(exog), copy=False)
        for keyword, given in arguments.items():
            _check(keyword, given, frame)
        if not is_dask(frame):
            return _predict(frame, self, arguments)
        # Dask may merge the Parquet files of a single column, and not those of the whole frame.
        # So the columns in use are selected together, and picked within each chunk.
        columns = {f"_{key}_": given for key, given in arguments.items() if is_dask(given)}
        named = {key: f"_{key}_" if is_dask(given) else given for key, given in arguments.items()}
        predict_chunk = partial(_predict, predictor=self, arguments=named)
        wanted = {name for code in self.portable.design.factors for name in mentions(code)}
        wanted |= {given for given in named.values() if isinstance(given, str)}
        frame = frame.assign(**columns)
        used = frame[[name for name in frame.columns if name in wanted]]
        return used.map_partitions(predict_chunk, meta=(None, float))


def _check(keyword: str, given: Any, frame: Any) -> None:
    if isinstance(given, str):
        require_column(keyword, given, frame)
        return
    if np.isscalar(given) or (is_dask(frame) and is_dask(given)):
        return
    if is_dask(frame) or is_dask(given) or np.shape(given) != (len(frame),):
        raise ClusterFormulaError(
            f"{keyword} must be a column's name, a number, or a column of the frame to predict."
        )
    if isinstance(given, pd.Series) and not given.index.equals(frame.index):
        raise ClusterFormulaError(
            f"The index of {keyword} does not match the data's. Name a column, or pass an array."
        )


def _predict(
    chunk: pd.DataFrame, predictor: ChunkPredictor, arguments: Mapping[str, Any]
) -> "pd.Series[float]":
    linear = predictor.coefficients @ predictor.portable.design.matrix(chunk)
    values = {
        keyword: numbers(keyword, pd.Series(chunk[given] if isinstance(given, str) else given))
        for keyword, given in arguments.items()
    }
    offset = observed(linear[None], values).offset
    return pd.Series(predictor.link.inverse(linear + offset), chunk.index)


def _coefficient_summary(
    result: Any, model: Setup, figures: Mapping[str, float], response: str, alpha: float
) -> Summary:
    def filled(patterns: Mapping[str, str]) -> dict[str, str]:
        return {label: pattern.format(**figures) for label, pattern in patterns.items()}

    left = {"Dep. Variable": response}
    if model.family is None:
        title = f"{model.name} Regression Results"
        right = filled(_LEAST_SQUARES)
    else:
        title = "Generalized Linear Model Regression Results"
        left["Model Family"] = type(model.family).__name__
        left["Link Function"] = type(model.link).__name__
        right = filled(_GENERALIZED)
    left.update(filled(_SIZES))
    left["Covariance Type"] = result.cov_type
    if result.cov_type == "cluster":
        right["No. Groups"] = f"{result.df_resid_inference + 1:.0f}"
    sides = [[(f"{label}:", [text]) for label, text in side.items()] for side in (left, right)]
    labels = {"yname": response, "xname": list(result.params.index)}
    summary = Summary()
    summary.add_table_2cols(result, title, *sides, **labels)
    summary.add_table_params(result, alpha=alpha, use_t=result.use_t, **labels)
    return summary


class Origin(NamedTuple):
    """Where a fit came from. `compare` needs it; a pickle leaves it out."""

    frame: Any
    names: Mapping[str, Any]


class FittedChunks(NamedTuple):
    """The way back to a fit's rows, and their summary. A pickle leaves them out."""

    rows: Chunks[FactorRows]
    summary: Factorization


class DaskResults(OwnResults, Storable, tag="dask.results"):
    """A fit from `ols` or `glm`, which holds no rows.

    It has statsmodels' ``params``, ``bse``, ``tvalues``, ``pvalues``, ``nobs``, ``df_model``,
    ``df_resid``, ``scale``, ``llf``, ``aic`` and ``cov_type``. Least squares adds ``ssr``,
    ``rsquared``, ``rsquared_adj`` and ``bic``; a GLM adds ``family``, ``deviance``,
    ``null_deviance``, ``pearson_chi2``, ``llnull`` and ``bic_llf``. `partition`, `assign`,
    `cluster_means`, `cluster_contrasts`, `cluster_effects`, `summary` and `compare` accept it.
    """

    __module__ = "clusterformula.dask"

    def __init__(
        self,
        *,
        formula: str,
        portable: PortableDesign,
        figures: dict[str, float],
        solution: Solution,
        covariance: Floats,
        cov_type: str,
        averages: SumsByTerm,
        data_columns: list[object],
        names: list[str] | None = None,
        dropped_row_count: int | None = None,
        model: Setup | None = None,
        outcome: str | None = None,
        in_one_group: dict[str, list[int]] | None = None,
    ) -> None:
        vars(self).update(figures)
        self.formula = formula
        self.cov_type = cov_type
        self.dropped_row_count = dropped_row_count
        self.origin: Origin | None = None
        self.live: FittedChunks | None = None
        self.fitted_model = model or Setup()
        self._outcome = outcome
        self._in_one_group = in_one_group or {}
        self._portable = portable
        self._figures = figures
        self._solution = solution
        self._covariance = covariance
        self._averages = averages
        self._data_columns = data_columns
        self._names = names or list(self.design.column_names)

    @property
    def params(self) -> "pd.Series[float]":
        return pd.Series(self.coefficients.copy(), self._names)

    @property
    def bse(self) -> "pd.Series[float]":
        return pd.Series(np.sqrt(np.diag(self._covariance)), self._names)

    @property
    def tvalues(self) -> "pd.Series[float]":
        return self.params / self.bse

    @property
    def pvalues(self) -> "pd.Series[float]":
        tails = special.stdtr(self._own_covariance.t_df, -np.abs(self.tvalues.to_numpy()))
        return pd.Series(2 * tails, self._names)

    @property
    def use_t(self) -> bool:
        return self.family is None and not self.settings.is_robust

    @property
    def family(self) -> Any:
        """None for least squares."""
        return self.fitted_model.family

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        return pd.DataFrame(self._covariance.copy(), self._names, self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals for the coefficients, in columns 0 and 1."""
        reach = special.stdtrit(self._own_covariance.t_df, 1 - alpha / 2) * self.bse
        return pd.DataFrame({0: self.params - reach, 1: self.params + reach})

    def predict(
        self, exog: Any, *, offset: Any = None, exposure: Any = None, which: str = "mean"
    ) -> Any:
        """Lazy for a Dask frame, at once for pandas. A missing value or unknown level gives NaN.

        `offset` and `exposure` are each a column's name, a number, or a value for each row. As in
        statsmodels, without them a prediction is for an offset of 0 and an exposure of 1.
        `which` is "mean", or "linear" for the linear predictor.
        """
        if which not in ("mean", "linear"):
            raise ClusterFormulaError(f"which must be 'mean' or 'linear', not {which!r}.")
        if exposure is not None:
            self.fitted_model.require_log_link()
        link = self.link if which == "mean" else links.Identity()
        arguments = {"offset": offset, "exposure": exposure}
        given = {keyword: own for keyword, own in arguments.items() if own is not None}
        return ChunkPredictor(self._portable, self.coefficients, link).predict(exog, given)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The coefficient table, in statsmodels' layout."""
        response = self._outcome or self.formula.partition("~")[0].strip()
        return _coefficient_summary(self, self.fitted_model, self._figures, response, alpha)

    @property
    def portable(self) -> PortableDesign:
        return self._portable

    @property
    def design(self) -> Design:
        return self._portable.design

    @property
    def data_columns(self) -> list[object]:
        return self._data_columns

    @property
    def link(self) -> Any:
        return self.fitted_model.link

    @property
    def outcome(self) -> str | None:
        return self._outcome

    @property
    def has_sampling_weights(self) -> bool:
        return "weights" in self.fitted_model.columns

    @property
    def has_exposure(self) -> bool:
        return has_exposure(self.fitted_model.columns, self.link)

    @property
    def is_grouped(self) -> bool:
        return self.fitted_model.groups is not None

    def in_one_group(self, averaging: Averaging, rows: Chunks[ClusteredRows] | None) -> Bools:
        if self.cov_type != "cluster":
            return np.zeros(averaging.k, dtype=bool)
        if rows is not None and averaging.levels is not None:
            return rows.total(partial(_group_range, averaging.k)).is_single
        return np.isin(np.arange(averaging.k), self._in_one_group[averaging.factor])

    @property
    def coefficients(self) -> Floats:
        return self._solution.coefficients

    @property
    def span(self) -> Span:
        return self._solution.span

    @property
    def settings(self) -> CovarianceSettings:
        return CovarianceSettings(self.cov_type)

    @property
    def response(self) -> list[str]:
        return parsed(self.formula)[0]

    def covariance(self, cov_type: str) -> Covariance:
        if cov_type == self.cov_type:
            return self._own_covariance
        rows = self.factor_rows(f"cov_type={cov_type!r}")
        assert self.live is not None
        fits = {"own": Solved(self.design.blocks, self.live.summary, self._solution)}
        scales = {"own": self._figures["scale"]}
        return covariances(self.mean_estimator, rows, fits, scales, cov_type)["own"]

    def factor_rows(self, purpose: str) -> Chunks[FactorRows]:
        if self.live is None:
            raise ClusterFormulaError(
                f"{purpose} needs the rows, which a saved result does not hold. Fit it again, or "
                "ask for plain or adjusted means with cov_type='fit'."
            )
        return self.live.rows

    @property
    def _own_covariance(self) -> Covariance:
        df = self._figures.get("df_resid_inference", self._figures["df_resid"])
        return Covariance(self._covariance, df, self.use_t)

    @property
    def mean_estimator(self) -> MeanEstimator:
        return self.fitted_model.estimator(is_binary=False)

    def clustered_rows(
        self, term: ClusterTerm, averaging: Averaging
    ) -> Chunks[ClusteredRows] | None:
        require_whole_factor(term)
        if self.live is None:
            return None
        by_cluster = Averaging.of(self.design, term, False, self.predictors[None])
        return self.live.rows.map(partial(ClusteredRows.of, self.design.blocks, by_cluster))

    def average_sums(
        self, term: ClusterTerm, averaging: Averaging, rows: Chunks[ClusteredRows] | None
    ) -> AverageSums:
        if averaging.levels is not None:
            return super().average_sums(term, averaging, rows)
        sums = self._averages[term.factor, averaging.is_adjusted]
        if self.family is not None:
            return sums
        return replace(sums, predictions=sums.gradients @ self.coefficients)

    def with_column_names(self, names: Mapping[str, str]) -> "DaskResults":
        renamed = [names.get(name, name) for name in self._names]
        twin = self.from_state({**self.to_state(), "names": renamed})
        twin.origin = self.origin
        twin.live = self.live
        return twin

    def to_state(self) -> State:
        return {
            "formula": self.formula,
            "portable": self._portable,
            "figures": self._figures,
            "coefficients": self.coefficients,
            "span": self.span._asdict(),
            "covariance": self._covariance,
            "cov_type": self.cov_type,
            "averages": {key: vars(sums) for key, sums in self._averages.items()},
            "data_columns": self._data_columns,
            "names": self._names,
            "dropped_row_count": self.dropped_row_count,
            "model": asdict(self.fitted_model),
            "outcome": self._outcome,
            "in_one_group": self._in_one_group,
        }

    @classmethod
    def from_state(cls, state: State) -> "DaskResults":
        state = dict(state)
        solution = Solution(state.pop("coefficients"), Span(**state.pop("span")))
        averages = {key: AverageSums(**sums) for key, sums in state.pop("averages").items()}
        model = Setup(**state.pop("model", {}))
        return cls(model=model, solution=solution, averages=averages, **state)


def _group_range(count: int, chunk: ClusteredRows) -> GroupRange:
    return GroupRange.of(chunk.labels, chunk.rows.observations.required_groups, count)
