"""A GLM's deviance, dispersion and likelihood as statsmodels reports them, chunk by chunk.

Any number of fits to the same rows share the passes: one for the deviances, a second for the
likelihoods, which need the dispersion, and those of the null model's fit if there is an offset.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from statsmodels.genmod import families

from clusterformula.arrays import Floats
from clusterformula.chunks import Additive, Chunks
from clusterformula.formula.design import Block
from clusterformula.solvers.estimator import LOG_LOSS, MeanEstimator, Solved, TrainingFit
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.rows import FREQUENCIES, TRIALS, FactorRows, Observations, laid_out

ScaleOption = str | float | None
"""``scale=`` of ``GLM.fit``: "X2", "dev", a number, or None for the family's default."""

# Of the null deviance: what is left of it where the columns separate the response.
_PERFECT_FIT = 1e-7
_INTERCEPT = [Block(term=(), parts={}, columns=slice(0, 1))]


@dataclass(frozen=True)
class ErrorSums(Additive):
    sse: float
    deviance: float
    pearson: float
    pearson_without_trials: float
    """What statsmodels estimates a dispersion from."""
    frequency: float
    """The number of observations, as statsmodels counts them."""
    offsets: int
    """The number of rows that have one."""


class Figures(NamedTuple):
    """Of one fit."""

    errors: ErrorSums
    null_deviance: float
    scale: float
    log_likelihood: float


@dataclass(frozen=True)
class _RateSums(Additive):
    """A Poisson model of one rate needs no steps: it is the events over the exposure."""

    events: float
    exposure: float
    offset_at_events: float

    @classmethod
    def of(cls, rows: FactorRows) -> "_RateSums":
        own = rows.observations
        events = own.weights * own.response
        return cls(
            events.sum(), (own.weights * np.exp(own.offset)).sum(), float(events @ own.offset)
        )

    def change_in_deviance(self, mean: float) -> float:
        """From that of the constant `mean`, which leaves out the offset."""
        if not self.events:
            return 0.0
        rate = self.events / self.exposure
        return float(2 * (self.events * np.log(mean / rate) - self.offset_at_events))


def is_separated(figures: Mapping[str, float]) -> bool:
    """From the figures of `FamilyFigures.by_name`."""
    return figures["deviance"] < _PERFECT_FIT * figures["null_deviance"]


def is_rate_model(family: Any) -> bool:
    return type(family) is families.Poisson and type(family.link) is families.links.Log


def has_unit_scale(family: Any) -> bool:
    return isinstance(family, families.Binomial | families.Poisson | families.NegativeBinomial)


@dataclass(frozen=True)
class FamilyFigures:
    estimator: MeanEstimator
    family: Any
    scale: ScaleOption = None

    def figures(self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]) -> dict[str, Figures]:
        mean = next(iter(fits.values())).summary.mean_response
        errors, at_mean = rows.total(partial(self._all_errors, fits, mean))
        null_deviance = at_mean.deviance
        with np.errstate(all="ignore"):
            is_reachable = np.isfinite(self.family.link(np.array([mean]))).all()
        if at_mean.offsets and is_reachable and is_rate_model(self.family):
            null_deviance += rows.total(_RateSums.of).change_in_deviance(mean)
        elif at_mean.offsets or not is_reachable:
            null_deviance = self._null_deviance(rows)
        scales = {name: self._scale(errors[name], fits[name]) for name in fits}
        if self.estimator.loss == LOG_LOSS:
            # A perfect fit to a yes/no response has a likelihood of 1.
            likelihoods = {name: -own.deviance / 2 for name, own in errors.items()}
        else:
            at = dict(scales)
            if self._is_linear_model:
                at = {name: own.sse / own.frequency for name, own in errors.items()}
            likelihoods = rows.total(partial(self._log_likelihoods, fits, at))
        return {
            name: Figures(errors[name], null_deviance, scales[name], likelihoods[name])
            for name in fits
        }

    def by_name(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, dict[str, float]]:
        """Each fit's figures, under the names of statsmodels' attributes."""
        figures = self.figures(rows, fits)
        return {name: self._by_name(fits[name], own) for name, own in figures.items()}

    @np.errstate(all="ignore")
    def _by_name(self, fit: Solved, own: Figures) -> dict[str, float]:
        rank = fit.solution.span.rank
        count = own.errors.frequency
        deviance = own.errors.deviance
        llf = own.log_likelihood
        saturated = llf + deviance / (2 * own.scale)
        if self._is_linear_model:
            saturated = llf + count / 2 * (np.log(deviance / count / own.scale) + 1)
        llnull = saturated - own.null_deviance / (2 * own.scale)
        return {
            "nobs": float(fit.summary.rows),
            "df_model": rank - 1.0,
            "df_resid": count - rank,
            "scale": own.scale,
            "deviance": deviance,
            "null_deviance": own.null_deviance,
            "pearson_chi2": own.errors.pearson,
            "llf": llf,
            "llnull": llnull,
            "cox_snell": -np.expm1(2 * (llnull - llf) / fit.summary.rows),
            "aic": 2 * rank - 2 * llf,
            "bic_llf": np.log(count) * rank - 2 * llf,
        }

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, TrainingFit]:
        figures = self.figures(rows, fits)
        return {name: self._training_fit(fits[name], own) for name, own in figures.items()}

    def _training_fit(self, fit: Solved, own: Figures) -> TrainingFit:
        loss = self.estimator.loss
        summary = fit.summary
        rank = fit.solution.span.rank
        sse = own.errors.sse
        deviance = own.errors.deviance
        mean = deviance / summary.weight
        with np.errstate(all="ignore"):
            figures = {"sse": sse, "rmse": np.sqrt(sse / summary.weight)}
            figures["r2"] = 1 - deviance / own.null_deviance
            dispersion = own.errors.pearson / (summary.count - rank)
        figures.update(deviance=deviance, mean_deviance=mean)
        figures[loss.training_column] = loss.shown(mean)
        return TrainingFit(
            figures=figures,
            parameters=rank,
            log_likelihood=own.log_likelihood,
            deviance=deviance,
            dispersion=own.scale,
            is_dispersion_plugged_in=own.scale != 1 and not self._is_linear_model,
            overdispersion=dispersion if own.scale == 1 and loss != LOG_LOSS else np.nan,
            has_sampling_weights=loss == LOG_LOSS and not np.isclose(summary.weight, summary.count),
            is_perfect=not deviance > _PERFECT_FIT * own.null_deviance,
            has_failed=not (fit.solution.has_converged and np.isfinite(deviance)),
        )

    @property
    def _is_linear_model(self) -> bool:
        """For it alone, statsmodels maximises the likelihood over the dispersion."""
        is_identity = getattr(self.family.link, "power", None) == 1
        return isinstance(self.family, families.Gaussian) and is_identity

    def _means(self, fit: Solved, rows: FactorRows) -> Floats:
        return self.estimator.predict(fit.solution, rows.laid_out(fit.layout))

    def _all_errors(
        self, fits: Mapping[str, Solved], mean: float, rows: FactorRows
    ) -> tuple[dict[str, ErrorSums], ErrorSums]:
        """Of each fit, and of the constant `mean`: the null model, if there is no offset."""
        observations = rows.observations
        errors = {
            name: self.errors(observations, self._means(fit, rows)) for name, fit in fits.items()
        }
        return errors, self.errors(observations, np.full(len(observations), mean))

    def errors(self, observations: Observations, means: Floats) -> ErrorSums:
        weights = observations.weights
        with np.errstate(all="ignore"):
            squared = np.square(observations.response - means) * weights
            pearson = squared / self.family.variance(means)
            return ErrorSums(
                sse=squared.sum(),
                deviance=(self.estimator.losses(observations, means) * weights).sum(),
                pearson=pearson.sum(),
                pearson_without_trials=(pearson / observations.extras.get(TRIALS, 1.0)).sum(),
                frequency=_frequencies(observations).sum(),
                offsets=int(np.count_nonzero(observations.offset)),
            )

    def _null_deviance(self, rows: Chunks[FactorRows]) -> float:
        intercept = laid_out(rows, _INTERCEPT)
        summary = intercept.total(Factorization.of)
        null = Solved(_INTERCEPT, summary, self.estimator.solve(intercept, summary))
        return rows.total(
            lambda chunk: self.errors(chunk.observations, self._means(null, chunk)).deviance
        )

    def _scale(self, errors: ErrorSums, fit: Solved) -> float:
        if self.scale is None and has_unit_scale(self.family):
            return 1.0
        if not isinstance(self.scale, str | None):
            return float(self.scale)
        total = errors.deviance if self.scale == "dev" else errors.pearson_without_trials
        with np.errstate(all="ignore"):
            return float(total / (errors.frequency - fit.solution.span.rank))

    def _log_likelihoods(
        self, fits: Mapping[str, Solved], scales: Mapping[str, float], rows: FactorRows
    ) -> dict[str, float]:
        observations = rows.observations
        frequencies = _frequencies(observations)
        trials = observations.extras.get(TRIALS, 1.0)
        family = copy.copy(self.family)
        if isinstance(family, families.Binomial):
            family.n = trials
        with np.errstate(all="ignore"):
            loglike = partial(
                family.loglike,
                observations.response,
                var_weights=observations.weights / (frequencies * trials),
                freq_weights=frequencies,
            )
            return {
                name: float(loglike(self._means(fit, rows), scale=np.float64(scales[name])))
                for name, fit in fits.items()
            }


def _frequencies(observations: Observations) -> Floats:
    return observations.extras.get(FREQUENCIES, observations.counts)
