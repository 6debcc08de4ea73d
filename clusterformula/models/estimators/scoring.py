"""The coefficients of a generalized linear model, by Fisher scoring.

Each step is one pass over the rows. It works on an orthonormal basis of the columns, which has
full rank and a good condition where they may not, so the normal equations lose no accuracy.
Full steps are tried first, which need no deviance. If one fails to shrink, the search starts
again, and halves any step that raises the deviance. See McCullagh and Nelder (1989), section 2.5.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats, is_uniform
from clusterformula.chunks import Additive, Chunks
from clusterformula.models.cell_matrix import CellMatrix
from clusterformula.models.estimators.base import Solution
from clusterformula.models.estimators.family_figures import is_rate_model
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations

# As many steps as statsmodels allows. A cluster without events takes about 30.
_MOST_STEPS = 100
# Of the deviance. Coefficients are good to about the root of it, and rounding is near 1e-15.
_TOLERANCE = 1e-12
# A step is the last if the next is expected to gain less than this share of the deviance.
_NEXT_TOLERANCE = 1e-15
# Of the response's sum of squares. Times the tolerances, it stays above 1e-16 squared.
_LEAST_SPREAD = 1e-10
# Of the largest pivot of the information. Working weights get so small only near separation.
_SMALL_PIVOT = 1e-8
# Of the largest eigenvalue: a few roundings.
_SINGULAR = 1e-15
# A useful start takes two to four steps. A fit that needs many more is diverging.
_MOST_STEPS_FROM_START = 8


class _Rows(NamedTuple):
    observations: Observations
    matrix: CellMatrix


class _Found(NamedTuple):
    on_basis: Floats
    is_separated: bool = False
    has_converged: bool = True


class _Step(NamedTuple):
    change: Floats
    gain: float
    """The fall in deviance that it promises."""
    is_regular: bool
    """Whether the information is well conditioned."""


@dataclass(frozen=True)
class _Equations(Additive):
    information: Floats
    score: Floats
    deviance: float
    """Infinite if some mean lies outside the family's range. Else 0, unless it was asked for."""

    def step(self) -> _Step:
        """It is NaN after an overflow."""
        if not (np.isfinite(self.information).all() and np.isfinite(self.score).all()):
            return _Step(np.full(len(self.score), np.nan), np.nan, is_regular=False)
        if not self.information.any():
            return _Step(np.zeros(len(self.score)), 0.0, is_regular=False)
        factor, change, failure = lapack.dposv(self.information, self.score)
        pivots = np.square(np.diag(factor))
        if not failure and pivots.min() > _SMALL_PIVOT * pivots.max():
            return _Step(change, float(change @ self.score), is_regular=True)
        sizes, directions = np.linalg.eigh(self.information)
        scores = self.score @ directions
        least = _SINGULAR * sizes[-1]
        lengths = scores / np.maximum(sizes, least)
        # A direction without information is not taken. But a score in it means that some rows are
        # certain of the wrong outcome, so it counts in the gain, and the fit has not converged.
        change = directions @ np.where(sizes > least, lengths, 0.0)
        return _Step(change, float(lengths @ scores), is_regular=False)


@dataclass(frozen=True)
class Scoring:
    family: Any
    mean_range: tuple[float, float]

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None
    ) -> Solution:
        span = factorization.span
        on_basis = rows.map(partial(self._on_basis, span.coefficients))
        mean = factorization.mean_response
        with np.errstate(all="ignore"):
            size = self._deviance_size(factorization)
            constant = np.nan_to_num(self.family.link(np.array([mean])), posinf=0.0, neginf=0.0)
        found = None
        if start is not None:
            near = factorization.on_basis(start)
            found = self._full_steps(on_basis, near, size, is_given=True)
        if found is None:
            first = on_basis.total(partial(self._starting_equations, mean)).step().change
            found = self._full_steps(on_basis, first, size, is_given=False)
        if found is None:
            # A constant mean is in range, so a first step that is not can be halved towards it.
            in_range = span.basis.T @ factorization.r[:, -2] * constant
            found = self._halved_steps(on_basis, first, in_range, size)
        coefficients = span.coefficients @ found.on_basis
        return Solution(coefficients, span, found.has_converged, is_separated=found.is_separated)

    def _deviance_size(self, factorization: Factorization) -> float:
        """Pearson's statistic for a constant mean, kept above the rounding of the response."""
        response = factorization.response
        spread = np.square(factorization.constant.residuals(response)).sum()
        variance = self.family.variance(np.array([factorization.mean_response]))[0]
        pearson = (spread + _LEAST_SPREAD * response @ response) / variance
        return float(np.nan_to_num(pearson, posinf=0.0)) or factorization.weight

    def _full_steps(
        self, rows: Chunks[_Rows], coefficients: Floats, size: float, is_given: bool
    ) -> _Found | None:
        """None unless each step gains less than the one before.

        A given start also fails near separation, where it would decide how far the fit diverges.
        """
        order = 2 if self._is_canonical else 1
        previous = np.inf
        for count in range(min(_MOST_STEPS, _MOST_STEPS_FROM_START) if is_given else _MOST_STEPS):
            equations = rows.total(partial(self._equations_at, coefficients, False))
            change, gain, is_regular = equations.step()
            if equations.deviance or not gain < previous or (is_given and not is_regular):
                return None
            coefficients = coefficients + change
            # Near separation the gains shrink slowly, and soon drown in rounding.
            is_slow = not is_regular or gain > previous / 10
            if is_slow and gain <= _TOLERANCE * size:
                is_separated = self._is_canonical or not is_regular
                return None if is_given else _Found(coefficients, is_separated)
            next_gain = gain * (gain / previous) ** order if count else gain
            if not is_slow and next_gain <= _NEXT_TOLERANCE * size:
                return _Found(coefficients)
            previous = gain
        return None

    def _halved_steps(
        self, rows: Chunks[_Rows], proposed: Floats, accepted: Floats, size: float
    ) -> _Found:
        deviance = np.inf
        for _ in range(_MOST_STEPS):
            equations = rows.total(partial(self._equations_at, proposed, True))
            allowance = _TOLERANCE * (equations.deviance + size)
            if not np.isfinite(equations.deviance) or equations.deviance > deviance + allowance:
                proposed = (proposed + accepted) / 2
                continue
            if deviance - equations.deviance <= allowance:
                return _Found(proposed, is_separated=not equations.step().is_regular)
            accepted = proposed
            deviance = equations.deviance
            proposed = accepted + equations.step().change
        return _Found(accepted, has_converged=False)

    @property
    def _is_canonical(self) -> bool:
        """Whether the link's slope is the inverse of the variance. Scoring is then Newton's."""
        # Probit and the other links for probabilities derive from Logit.
        is_logit = type(self.family) is families.Binomial and type(self.family.link) is links.Logit
        return is_logit or is_rate_model(self.family)

    def _on_basis(self, to_basis: Floats, block: DesignRows) -> _Rows:
        """Rows that share their predictors are merged, which leaves the scores as they are."""
        matrix = block.orthogonalised(block.observations.weights).conditioned().combined(to_basis)
        observations = block.observations
        if matrix.has_variables or not len(observations):
            return _Rows(observations, matrix)
        offset = observations.offset[0]
        weights = observations.weights
        if not is_uniform(observations.offset):
            if not is_rate_model(self.family):
                return _Rows(observations, matrix)
            # Counts and exposures add up.
            offset = observations.offset.max()
            weights = weights * np.exp(observations.offset - offset)
        totals = matrix.totals(weights)
        sums = matrix.totals(observations.weights * observations.response)
        merged = Observations.plain(sums / np.where(totals > 0, totals, 1.0))
        merged = replace(merged, weights=totals, offset=np.full(len(totals), offset))
        return _Rows(merged, matrix.of_cells())

    def _starting_equations(self, mean: float, rows: _Rows) -> _Equations:
        """At means halfway from each response to their average, kept off the ends of the range.

        No coefficients give those means, so the step is from 0.
        """
        observations = rows.observations
        middle = 0.5 if isinstance(self.family, families.Binomial) else (mean or 1.0)
        with np.errstate(all="ignore"):
            means = (observations.response + middle) / 2
            weights, scores = self._weights_and_scores(means, observations)
            scores += weights * (self.family.link(means) - observations.offset)
            return _Equations(rows.matrix.products(weights), rows.matrix.sums(scores), 0.0)

    def _equations_at(self, coefficients: Floats, has_deviance: bool, rows: _Rows) -> _Equations:
        observations, matrix = rows
        low, high = self.mean_range
        with np.errstate(all="ignore"):
            linear = matrix.times(coefficients)
            linear += observations.offset
            means = self.family.link.inverse(linear)
            weights, scores = self._weights_and_scores(means, observations)
            deviance = 0.0
            if not (means.min(initial=high) >= low and means.max(initial=low) <= high):
                deviance = np.inf
            elif has_deviance:
                residuals = self.family.resid_dev(observations.response, means)
                deviance = float(np.square(residuals) @ observations.weights)
            return _Equations(matrix.products(weights), matrix.sums(scores), deviance)

    def _weights_and_scores(
        self, means: Floats, observations: Observations
    ) -> tuple[Floats, Floats]:
        weights = self.family.variance(means)
        scores = observations.response - means
        if not self._is_canonical:
            slopes = self.family.link.deriv(means)
            scores /= weights * slopes
            weights = 1 / (weights * np.square(slopes))
        if not observations.is_weighted:
            return weights, scores
        return weights * observations.weights, scores * observations.weights
