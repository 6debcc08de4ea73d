"""The likelihoods of a response with several outcomes, and their derivatives.

The coefficients are those of the columns for each linear predictor in turn, then any cut points.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from clusterformula.arrays import Floats, Ints

_TINY = float(np.finfo(float).tiny)
# For the slope of a density by central differences, which is then good to about 1e-10.
_STEP = 1e-5


class OutcomeRows(NamedTuple):
    codes: Ints
    """Each row's outcome, from 0."""
    columns: Floats
    offset: Floats


class Likelihood(ABC):
    """Of some rows, at some coefficients."""

    def __init__(self, slopes: Floats, cuts: Floats, rows: OutcomeRows) -> None:
        self._cuts = cuts
        self._rows = rows
        self._linear = slopes @ rows.columns + rows.offset

    @cached_property
    def probabilities(self) -> Floats:
        """Of each row's own outcome. Never quite 0, so that they can divide."""
        return np.maximum(self._probabilities(), _TINY)

    @property
    def deviance(self) -> float:
        return float(-2 * np.log(self.probabilities).sum())

    @abstractmethod
    def _probabilities(self) -> Floats: ...

    @abstractmethod
    def scores(self) -> Floats:
        """The gradients of the rows' log probabilities, shape (coefficients, rows)."""

    @abstractmethod
    def information(self) -> Floats:
        """Minus the Hessian of the log likelihood."""


class MultinomialLikelihood(Likelihood):
    """Each outcome but the first has a linear predictor, its log odds against the first."""

    @cached_property
    def _every_outcome(self) -> Floats:
        return np.asarray(special.softmax(np.pad(self._linear, ((1, 0), (0, 0))), axis=0))

    def _probabilities(self) -> Floats:
        return np.take_along_axis(self._every_outcome, self._rows.codes[None], axis=0).ravel()

    def scores(self) -> Floats:
        codes, columns, _ = self._rows
        others = np.arange(1, len(self._every_outcome))
        residuals = np.equal.outer(others, codes) - self._every_outcome[1:]
        return np.reshape(residuals[:, None] * columns, (-1, len(codes)))

    def information(self) -> Floats:
        columns = self._rows.columns
        chances = self._every_outcome[1:]
        blocks = np.empty((len(chances), len(columns), len(chances), len(columns)))
        for first, second in combinations_with_replacement(range(len(chances)), 2):
            covariances = -chances[first] * chances[second]
            if first == second:
                covariances += chances[first]
            block = (columns * covariances) @ columns.T
            blocks[first, :, second] = blocks[second, :, first] = block
        size = len(chances) * len(columns)
        return blocks.reshape(size, size)


class LatentError(NamedTuple):
    """The distribution of the error behind an ordered response."""

    cdf: Callable[[Floats], Floats]
    sf: Callable[[Floats], Floats]
    pdf: Callable[[Floats], Floats]
    ppf: Callable[[Floats], Floats]

    @classmethod
    def of(cls, distribution: Any) -> "LatentError":
        """The usual two skip scipy.stats, whose checks take longer than the arithmetic."""
        if isinstance(distribution, type(stats.logistic)):
            return cls(
                cdf=special.expit,
                sf=lambda x: special.expit(-x),
                pdf=lambda x: 0.5 / (1 + np.cosh(x)),
                ppf=special.logit,
            )
        if isinstance(distribution, type(stats.norm)):
            return cls(
                cdf=special.ndtr,
                sf=lambda x: special.ndtr(-x),
                pdf=lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi),
                ppf=special.ndtri,
            )
        return cls(distribution.cdf, distribution.sf, distribution.pdf, distribution.ppf)

    def density(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(x), self.pdf(x), 0.0)

    def density_slope(self, x: Floats) -> Floats:
        return (self.density(x + _STEP) - self.density(x - _STEP)) / (2 * _STEP)


class OrderedLikelihood(Likelihood):
    """An outcome occurs when the linear predictor plus an error lies between two cut points.

    The first cut point is 0, and the columns have an intercept in its place.
    """

    def __init__(self, slopes: Floats, cuts: Floats, rows: OutcomeRows, error: LatentError) -> None:
        super().__init__(slopes, cuts, rows)
        self._error = error
        self._edges = np.concatenate([[-np.inf, 0.0], cuts, [np.inf]])
        self._lower = self._edges[rows.codes] - self._linear[0]
        self._upper = self._edges[rows.codes + 1] - self._linear[0]

    @property
    def deviance(self) -> float:
        is_in_order = (np.diff(self._edges) > 0).all()
        return super().deviance if is_in_order else np.inf

    def _probabilities(self) -> Floats:
        # A difference of two numbers near 1 would lose the upper tail.
        from_below = self._error.cdf(self._upper) - self._error.cdf(self._lower)
        from_above = self._error.sf(self._lower) - self._error.sf(self._upper)
        return np.where(self._lower > 0, from_above, from_below)

    def _gradient(self, edges: Ints) -> Floats:
        """Of each row's edge less its linear predictor. The cut points start at edge 2."""
        is_cut = np.equal.outer(np.arange(2, len(self._cuts) + 2), edges)
        return np.concatenate([-self._rows.columns, is_cut])

    @cached_property
    def _scores(self) -> Floats:
        codes = self._rows.codes
        upper = self._error.density(self._upper) / self.probabilities
        lower = self._error.density(self._lower) / self.probabilities
        return self._gradient(codes + 1) * upper - self._gradient(codes) * lower

    def scores(self) -> Floats:
        return self._scores

    def information(self) -> Floats:
        codes = self._rows.codes
        upper = self._curvature(codes + 1, self._upper)
        lower = self._curvature(codes, self._lower)
        return self._scores @ self._scores.T - upper + lower

    def _curvature(self, edges: Ints, errors: Floats) -> Floats:
        gradient = self._gradient(edges)
        return (gradient * (self._error.density_slope(errors) / self.probabilities)) @ gradient.T
