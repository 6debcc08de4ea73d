"""The degrees of freedom of a robust variance, by Bell and McCaffrey's (2002) method.

The variance of a weighted mean is estimated by sum(a * residual**2), where a unit with the share s
of the weight has a = s**2 / (1 - s). That is a quadratic form, whose first two moments give a
chi-squared approximation. They depend on the units' variances, so two working models are tried.
Equal shares give n - 1 under both, and two or more units never give less than 1.
"""

from dataclasses import dataclass

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Additive
from clusterformula.inference.leverage import FULL_LEVERAGE, inflation


@dataclass(frozen=True)
class ShareSums(Additive):
    """Over units, for each of k averages."""

    s2: Floats
    a: Floats
    a_s: Floats
    a_s2: Floats
    a2: Floats
    a2_s: Floats

    @classmethod
    def of(cls, shares: Floats, counts: Floats) -> "ShareSums":
        """`shares` has shape (k, units). A unit has `counts` copies, each with that share."""
        a = np.square(shares * inflation(shares))
        a_s = a * shares
        return cls(
            s2=np.square(shares) @ counts,
            a=a @ counts,
            a_s=a_s @ counts,
            a_s2=(a_s * shares) @ counts,
            a2=np.square(a) @ counts,
            a2_s=(a_s * a) @ counts,
        )

    def for_precision_weights(self) -> Floats:
        """Were each unit's variance inverse to its share."""
        with np.errstate(divide="ignore"):
            return self._bounded(1 / (self.s2 + self.a**2 - self.a2))

    def for_equal_variances(self) -> Floats:
        """Were all variances equal, as under sampling weights or a shared group effect.

        Residuals then have the covariance I + t + t', with t = sum(s**2) / 2 - s.
        """
        half = self.s2 / 2
        a_t = half * self.a - self.a_s
        a_t2 = half**2 * self.a - 2 * half * self.a_s + self.a_s2
        a2_t = half * self.a2 - self.a2_s
        mean = self.a + 2 * a_t
        half_variance = self.a2 + 4 * a2_t + 2 * self.a * a_t2 + 2 * a_t**2
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._bounded(mean**2 / half_variance)

    def for_growing_variances(self) -> Floats:
        """About, were each unit's variance to grow with the root of its share.

        So it does for a slope on a skewed column, if the response's variance grows with it.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._bounded(self.a / self.a_s)

    def _bounded(self, df: Floats) -> Floats:
        """0 for a single unit, which shows nothing of its variance."""
        return np.where(self.s2 < FULL_LEVERAGE, np.fmax(df, 1.0), 0.0)
