"""Errors that are correlated along the order of the rows.

An `Autoregression` is fitted to residuals, and turns them into innovations that can be treated as
independent rows. `NeighbourSums` only notices correlation that a fit has not declared.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Additive

_MOST_LAGS = 12
_ROWS_PER_LAG = 20
# The bias is of order 1 / rows and its simulated estimate errs by 1 / sqrt(this), or 0.007.
_SIMULATED_ROWS = 20_000
_BIAS_STEPS = 3
# Keeps the process stationary, so that its long-run variance is finite.
_LARGEST_ROOT = 0.98
# A correlation of 0.1 raises a mean's variance by a fifth; chance passes 3.5 once in 4,000.
_NOTABLE_CORRELATION = 0.1
_CLEAR_Z = 3.5
_FEWEST_STRETCHES = 10


class Autoregression(NamedTuple):
    coefficients: Floats

    @classmethod
    def of(cls, residuals: Floats, basis: Floats) -> "Autoregression":
        """For the errors behind `residuals`, from which the orthonormal `basis` was projected out.

        The order is chosen by Hannan and Quinn's criterion, and the coefficients by Yule-Walker.
        A mean for each stretch of time absorbs slow swings, so residuals look much less correlated
        than their errors. The coefficients are therefore moved until series simulated from them,
        and projected in the same way, give the observed estimate.
        """
        count = len(residuals)
        most_lags = int(np.clip(count // _ROWS_PER_LAG, 1, _MOST_LAGS))
        covariances = _autocovariances(residuals[None], most_lags)
        if not covariances[0] > 0:
            return cls(np.zeros(1))
        fits = [_yule_walker(covariances[: order + 1]) for order in range(1, most_lags + 1)]
        observed = min(fits, key=lambda own: _hannan_quinn(own, covariances, count))
        series = -(-_SIMULATED_ROWS // count)
        shocks = np.random.default_rng(0).standard_normal((series, 2 * count))
        process = cls(_stationary(observed))
        for _ in range(_BIAS_STEPS if count < _SIMULATED_ROWS else 0):
            # The first half lets the series forget its start.
            errors = process.accumulated(shocks)[:, count:]
            errors -= (errors @ basis.T) @ basis
            simulated = _yule_walker(_autocovariances(errors, len(observed)))
            process = cls(_stationary(process.coefficients + observed - simulated))
        return process

    @property
    def name(self) -> str:
        return f"AR({len(self.coefficients)})"

    def innovations(self, series: Floats) -> Floats:
        """What each value adds to those before it, along the last axis."""
        return _filtered(np.append(1.0, -self.coefficients), np.ones(1), series)

    def accumulated(self, innovations: Floats) -> Floats:
        """The inverse of `innovations`."""
        return _filtered(np.ones(1), np.append(1.0, -self.coefficients), innovations)

    def whitened(self, series: Floats) -> Floats:
        """Prais and Winsten's transform: `innovations`, with the first values made alike too."""
        order = len(self.coefficients)
        first_shock = np.zeros((order, order))
        first_shock[0, 0] = 1.0
        companion = linalg.companion(np.append(1.0, -self.coefficients))
        root = np.linalg.cholesky(linalg.solve_discrete_lyapunov(companion, first_shock))
        whitened = self.innovations(series)
        whitened[:, :order] = np.linalg.solve(root, series[:, :order].T).T
        return whitened

    def degrees_of_freedom(self, count: int) -> float:
        """Of the long-run variance, which goes as 1 / (1 - sum of coefficients)**2."""
        total = float(self.coefficients.sum())
        relative_variance = 4 * len(self.coefficients) * (1 + abs(total)) / (1 - total) / count
        return 2 / relative_variance


def _filtered(numerator: Floats, denominator: Floats, series: Floats) -> Floats:
    # scipy.signal takes longer to import than all of this package.
    from scipy.signal import lfilter

    return np.asarray(lfilter(numerator, denominator, series))


def _autocovariances(series: Floats, lags: int) -> Floats:
    count = series.shape[1]
    products = [np.vdot(series[:, lag:], series[:, : count - lag]) for lag in range(lags + 1)]
    return np.array(products) / series.size


def _yule_walker(covariances: Floats) -> Floats:
    return np.asarray(linalg.solve_toeplitz(covariances[:-1], covariances[1:]))


def _hannan_quinn(coefficients: Floats, covariances: Floats, count: int) -> float:
    variance = covariances[0] - coefficients @ covariances[1 : len(coefficients) + 1]
    penalty = 2 * max(np.log(np.log(count)), 1.0)
    return float(count * np.log(variance) + penalty * len(coefficients))


def _stationary(coefficients: Floats) -> Floats:
    largest = np.abs(np.roots(np.append(1.0, -coefficients))).max()
    shrink = _LARGEST_ROOT / max(largest, _LARGEST_ROOT)
    shrunk: Floats = coefficients * shrink ** np.arange(1, len(coefficients) + 1)
    return shrunk


@dataclass(frozen=True)
class NeighbourSums(Additive):
    """Over pairs of adjacent residuals."""

    products: float
    squared_products: float
    squares: float

    @classmethod
    def of(cls, residuals: Floats, groups: Ints | None = None) -> "NeighbourSums":
        """Neighbours within a group are left out, since the groups allow for them."""
        earlier = residuals[:-1]
        later = residuals[1:]
        if groups is not None:
            is_across = groups[1:] != groups[:-1]
            earlier = earlier[is_across]
            later = later[is_across]
        products = earlier * later
        squares = (earlier @ earlier + later @ later) / 2
        return cls(float(products.sum()), float(products @ products), float(squares))

    def clear_correlation(self) -> float | None:
        """The lag-1 correlation, if it is positive beyond doubt and large enough to matter."""
        is_clear = self.products > _CLEAR_Z * np.sqrt(self.squared_products)
        if is_clear and self.products > _NOTABLE_CORRELATION * self.squares:
            return self.products / self.squares
        return None


def in_long_stretches(rows: int) -> Ints:
    """Runs of adjacent rows, to serve as groups where a model has no one residual to filter.

    Their number grows as the cube root of the rows', so that they grow longer as well.
    """
    count = min(max(round(rows ** (1 / 3)), _FEWEST_STRETCHES), rows)
    return np.arange(rows) * count // rows
