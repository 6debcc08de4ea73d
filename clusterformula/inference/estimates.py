"""Estimates with their covariance and degrees of freedom, and all that is a function of those.

`Estimates` gives intervals that are symmetric on the scale of a link, or exact where a cluster has
no events. `contrasts` are differences, ratios or odds ratios between two of them, and
`equality_p_value` tests that several share one value. None of this knows the model or its rows.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from statsmodels.genmod.families import links

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.errors import ClusterFormulaError

# Of the largest mean. In a perfect fit the errors are of this size, and say nothing.
_ROUNDING = 1e-13
_BISECTIONS = 50

SCALES = ("difference", "ratio", "odds_ratio")
_LOGARITHMS: dict[str, np.ufunc] = {"ratio": np.log, "odds_ratio": special.logit}

# Of the largest eigenvalue. Slopes come from differences, and have about eight digits.
_SINGULAR = 1e-9


class Intervals(NamedTuple):
    se: Floats
    ci_low: Floats
    ci_high: Floats


class ExactLimits(NamedTuple):
    sizes: Floats
    """By cluster; NaN for those that need no exact limit."""
    is_binomial: bool

    def reach(self, clusters: Ints, tail: Floats) -> Floats:
        """How far from its end a mean can be, and still show no exception with chance `tail`.

        These are Clopper and Pearson's limit for a probability, and Garwood's for a rate.
        """
        with np.errstate(divide="ignore"):
            rate: Floats = -np.log(tail) / self.sizes[clusters]
        return -np.expm1(-rate) if self.is_binomial else rate


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """One for each cluster."""

    values: Floats
    covariance: Floats
    """NaN in the row and column of an estimate whose error is unknown."""
    df: Floats
    most_df: float
    """What a difference can have: one less than the number of groups, or the fit's own."""
    method: str
    """In a few words."""
    limits: tuple[float, float]
    """The values that an estimate can take."""
    scale: Any = field(default_factory=links.Identity)
    """The link on whose scale intervals are symmetric."""
    exact: ExactLimits | None = None

    def unbounded(self) -> "Estimates":
        """For a quantity, such as a slope, that can take any value."""
        return replace(self, limits=(-np.inf, np.inf), scale=links.Identity(), exact=None)

    def only(self, is_known: Bools) -> "Estimates":
        """With the others' values and errors missing."""
        exact = self.exact and self.exact._replace(
            sizes=np.where(is_known, self.exact.sizes, np.nan)
        )
        return replace(
            self,
            values=np.where(is_known, self.values, np.nan),
            covariance=np.where(np.outer(is_known, is_known), self.covariance, np.nan),
            exact=exact,
        )

    def differenced(self, first: Ints, second: Ints) -> "Estimates":
        """`second` less `first`, as estimates of their own."""
        rows = self.covariance[second] - self.covariance[first]
        return replace(
            self.unbounded(),
            values=self.values[second] - self.values[first],
            covariance=rows[:, second] - rows[:, first],
            df=self.of_differences(first, second)[1],
        )

    def of_differences(self, first: Ints, second: Ints) -> tuple[Floats, Floats]:
        """Their variances, and Welch's degrees of freedom."""
        parts = self._unshared_variances(first, second)
        positive = np.maximum(parts, 0.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = positive / positive.sum(axis=0)
            df = 1 / np.nansum(shares**2 / self.df[[first, second]], axis=0)
        return parts.sum(axis=0), np.minimum(df, self.most_df)

    def intervals(self, alpha: float) -> Intervals:
        clusters = np.arange(len(self.values))
        errors = self._reported(np.diag(self.covariance))
        df = np.where(self.is_exact, np.inf, self.df)
        quantile = special.stdtrit(df, 1 - alpha / 2)
        below, above = self._reaches(clusters, np.diag(self.covariance), quantile, df)
        is_known = self.is_exact | ~np.isnan(errors)
        low = np.where(is_known, self.values - below, np.nan)
        high = np.where(is_known, self.values + above, np.nan)
        return Intervals(errors, np.clip(low, *self.limits), np.clip(high, *self.limits))

    def differences(self, first: Ints, second: Ints, alpha: float) -> tuple[Intervals, Floats]:
        """For `second` less `first`, with unadjusted p-values.

        The interval adds up the two estimates' own distances to their limits, by Zou and Donner's
        (2008) method of variance recovery. On the identity scale that is Welch's interval.
        The p-value is the level at which the interval just reaches 0, so the two always agree.
        """
        difference = self.values[second] - self.values[first]
        variances, df = self.of_differences(first, second)
        errors = self._reported(variances)
        below, above = self._joint_reaches(first, second, special.stdtrit(df, 1 - alpha / 2), df)
        is_exact = self.is_exact[first] | self.is_exact[second]
        is_known = ~np.isnan(errors) | (is_exact & ~np.isnan(below))
        if isinstance(self.scale, links.Identity) and self.exact is None:
            quantile: Floats = np.abs(difference) / errors
        else:
            quantile = self._quantile_at_zero(first, second, df)
        intervals = Intervals(
            se=np.where(is_exact, np.nan, errors),
            ci_low=np.where(is_known, difference - below, np.nan),
            ci_high=np.where(is_known, difference + above, np.nan),
        )
        return intervals, np.where(is_known, 2 * special.stdtr(df, -quantile), np.nan)

    @property
    def is_exact(self) -> Bools:
        if self.exact is None:
            return np.zeros(len(self.values), dtype=bool)
        return ~np.isnan(self.exact.sizes)

    def _unshared_variances(self, first: Ints, second: Ints) -> Floats:
        """Shape (2, pairs). A pair's two add up to the variance of its difference."""
        parts: Floats = np.diag(self.covariance)[[first, second]] - self.covariance[first, second]
        return parts

    def _reported(self, variances: Floats) -> Floats:
        """A variance that is negative, or 0 but for rounding, is no estimate at all."""
        floor = (_ROUNDING * np.nanmax(np.abs(self.values), initial=0.0)) ** 2
        return np.sqrt(np.where(variances > floor, variances, np.nan))

    def _reaches(
        self, clusters: Ints, variances: Floats, quantile: Floats, df: Floats
    ) -> tuple[Floats, Floats]:
        """The distances from each of `clusters` down and up to its limits."""
        values = self.values[clusters]
        with np.errstate(all="ignore"):
            reach = quantile * np.sqrt(variances)
            if isinstance(self.scale, links.Identity):
                below = above = reach
            else:
                centre = self.scale(values)
                reach *= self.scale.deriv(values)
                below = values - self.scale.inverse(centre - reach)
                above = self.scale.inverse(centre + reach) - values
        if self.exact is None:
            return below, above
        exact = self.exact.reach(clusters, special.stdtr(df, -quantile))
        is_exact = self.is_exact[clusters]
        is_lowest = values == self.limits[0]
        below = np.where(is_exact, np.where(is_lowest, 0.0, exact), below)
        above = np.where(is_exact, np.where(is_lowest, exact, 0.0), above)
        return below, above

    def _joint_reaches(
        self, first: Ints, second: Ints, quantile: Floats, df: Floats
    ) -> tuple[Floats, Floats]:
        """What the two estimates share cancels, so only the rest of each is skewed by the link."""
        parts = self._unshared_variances(first, second)
        parts = np.minimum(np.maximum(parts, 0.0), parts.sum(axis=0))
        first_below, first_above = self._reaches(first, parts[0], quantile, df)
        second_below, second_above = self._reaches(second, parts[1], quantile, df)
        return np.hypot(second_below, first_above), np.hypot(second_above, first_below)

    def _quantile_at_zero(self, first: Ints, second: Ints, df: Floats) -> Floats:
        """By bisection on q / (1 + q), which lies between 0 and 1."""
        difference = self.values[second] - self.values[first]
        low = np.zeros(len(first))
        for step in 0.5 ** np.arange(1, _BISECTIONS + 1):
            trial = low + step
            below, above = self._joint_reaches(first, second, trial / (1 - trial), df)
            misses_zero = np.where(difference > 0, below, above) < np.abs(difference)
            low = np.where(misses_zero, trial, low)
        return low / (1 - low)


class Contrasts(NamedTuple):
    """Of the second cluster of each pair with the first."""

    values: Floats
    intervals: Intervals
    p_values: Floats


def contrasts(
    estimates: Estimates, first: Ints, second: Ints, *, scale: str, alpha: float
) -> Contrasts:
    if scale not in SCALES:
        raise ClusterFormulaError(
            f"scale must be 'difference', 'ratio' or 'odds_ratio' for this model, not {scale!r}."
        )
    if scale == "difference":
        values = estimates.values[second] - estimates.values[first]
        return Contrasts(values, *estimates.differences(first, second, alpha))
    with np.errstate(all="ignore"):
        return _ratios(estimates, first, second, scale=scale, alpha=alpha)


def on_log_scale(estimates: Estimates, scale: str) -> Estimates:
    """The logarithms of the estimates or of their odds, by the delta method. Infinities are 0."""
    _require_defined(estimates, scale)
    values = estimates.values
    with np.errstate(all="ignore"):
        slopes = 1 / (values * (1 - values)) if scale == "odds_ratio" else 1 / values
        return replace(
            estimates.unbounded(),
            values=np.nan_to_num(_LOGARITHMS[scale](values), posinf=0.0, neginf=0.0),
            covariance=estimates.covariance * np.outer(slopes, slopes),
        )


def _ratios(
    estimates: Estimates, first: Ints, second: Ints, *, scale: str, alpha: float
) -> Contrasts:
    """Welch's interval for a difference of logarithms."""
    logarithm = _LOGARITHMS[scale]
    logs = logarithm(estimates.values)
    (errors, low, high), p_values = on_log_scale(estimates, scale).differences(first, second, alpha)
    # A cluster with no events has limits but no error. Dividing limits by limits is cautious.
    is_exact = estimates.is_exact[first] | estimates.is_exact[second]
    if is_exact.any():
        own = estimates.intervals(alpha)
        low[is_exact] = (logarithm(own.ci_low[second]) - logarithm(own.ci_high[first]))[is_exact]
        high[is_exact] = (logarithm(own.ci_high[second]) - logarithm(own.ci_low[first]))[is_exact]
        errors[is_exact] = np.nan
        p_values[is_exact] = estimates.differences(first, second, alpha)[1][is_exact]
    ratios = np.exp(logs[second] - logs[first])
    return Contrasts(ratios, Intervals(errors * ratios, np.exp(low), np.exp(high)), p_values)


def _require_defined(estimates: Estimates, scale: str) -> None:
    if scale == "odds_ratio" and estimates.limits != (0, 1):
        raise ClusterFormulaError(
            "Odds need probabilities, which this model's means are not. Use scale='ratio', or fit "
            "a binomial model."
        )
    if (estimates.values < 0).any():
        raise ClusterFormulaError(
            f"A mean is negative ({np.nanmin(estimates.values):.3g}), so a ratio would have no "
            "meaning. Use scale='difference'."
        )


def equality_p_value(estimates: Estimates, *, is_own_covariance: bool) -> float:
    """Wald's test, among the estimates that have an error.

    A covariance that the user chose gets its usual F or chi-squared. A robust one is noisy, and
    inverting it inflates the statistic. That is allowed for as in Welch's (1951) analysis of
    variance and, for the noise in the covariances between clusters that share groups, as in
    Hotelling's T-squared. The larger p-value counts.
    """
    known = np.flatnonzero(np.diag(estimates.covariance) > 0)
    covariance = estimates.covariance[np.ix_(known, known)]
    statistic, count = _wald_statistic(estimates.values[known], covariance)
    if not count:
        return np.nan
    if is_own_covariance:
        return _f_tail(statistic / count, count, estimates.most_df)
    p_value = _welch(statistic, count, np.diag(covariance), estimates.df[known])
    if np.isfinite(estimates.most_df):
        df = estimates.most_df - count + 1
        hotelling = _f_tail(statistic * df / (count * estimates.most_df), count, df)
        return float(np.maximum(p_value, hotelling))
    return p_value


def _wald_statistic(values: Floats, covariance: Floats) -> tuple[float, int]:
    """With its degrees of freedom, which are fewer where the model ties some values together."""
    if len(values) < 2:
        return np.nan, 0
    variances = np.diag(covariance)
    best = variances.argmin()
    identity = np.eye(len(values))
    # Scaled, so that one noisy estimate does not make the rest look singular.
    contrasts = np.delete((identity - identity[best]) / np.sqrt(variances)[:, None], best, axis=0)
    sizes, directions = np.linalg.eigh(contrasts @ covariance @ contrasts.T)
    is_free = sizes > _SINGULAR * max(sizes[-1], 1.0)
    distances = (contrasts @ values @ directions)[is_free]
    return float(distances**2 @ (1 / sizes[is_free])), int(is_free.sum())


def _welch(statistic: float, count: int, variances: Floats, df: Floats) -> float:
    weights = (1 / variances) / (1 / variances).sum()
    noise = float(((1 - weights) ** 2 / df).sum())
    spread = count * (count + 2)
    inflation = 1 + 2 * (count - 1) * noise / spread
    return _f_tail(statistic / count / inflation, count, spread / (3 * noise) if noise else np.inf)


def _f_tail(statistic: float, count: int, df: float) -> float:
    if np.isinf(df):
        return float(special.chdtrc(count, statistic * count))
    return float(special.fdtrc(count, df, statistic)) if df > 0 else np.nan
