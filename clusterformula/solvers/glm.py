"""Generalized linear models, by Fisher scoring. See McCullagh and Nelder (1989), section 2.5.

Each step is one pass over the rows. It works on an orthonormal basis of the columns, which has full
rank and a good condition where they may not, so the normal equations lose no accuracy. Where passes
are slow, as on Dask, `SampledStart` saves some.
"""

import copy
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats, is_uniform
from clusterformula.chunks import Chunks, InMemory
from clusterformula.solvers.cells import CellMatrix
from clusterformula.solvers.estimator import (
    DEVIANCE,
    LOG_LOSS,
    Linearised,
    MeanEstimator,
    Solution,
    Solved,
    TrainingFit,
)
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.family_figures import FamilyFigures, is_rate_model
from clusterformula.solvers.newton import Equations, newton
from clusterformula.solvers.rows import DesignRows, FactorRows, Observations

# Of the response's sum of squares. Times the tolerances, it stays above 1e-16 squared.
_LEAST_SPREAD = 1e-10

# A start from so many rows is good to two digits, which leaves about three steps.
_SAMPLE_ROWS = 50_000
# Numbers in the sample of a wide design: 16 MB, and as much again for its rare rows.
_SAMPLE_NUMBERS = 2_000_000


class _Rows(NamedTuple):
    observations: Observations
    matrix: CellMatrix


class GeneralizedLinear(MeanEstimator):
    def __init__(self, family: Any, is_binary: bool) -> None:
        self.family = copy.copy(family)
        if isinstance(family, families.Binomial):
            # It remembers its model's numbers of trials. Here those are in the weights.
            self.family.n = 1
        self.loss = LOG_LOSS if is_binary else DEVIANCE
        if not isinstance(family, families.Gaussian):
            self.mean_range = 0.0, (1.0 if isinstance(family, families.Binomial) else np.inf)
        self.counts_events = isinstance(family, families.Poisson | families.NegativeBinomial)

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        span = factorization.span
        on_basis = rows.map(partial(self._on_basis, span.coefficients))
        mean = factorization.mean_response
        with np.errstate(all="ignore"):
            size = self._deviance_size(factorization)
            constant = np.nan_to_num(self.family.link(np.array([mean])), posinf=0.0, neginf=0.0)

        def equations_at(coefficients: Floats, has_deviance: bool) -> Equations:
            return on_basis.total(partial(self._equations_at, coefficients, has_deviance))

        if start is None:
            first = on_basis.total(partial(self._starting_equations, mean)).step().change
        else:
            first = factorization.on_basis(start)
        found = newton(
            equations_at,
            first,
            size,
            trusts_steps=True,
            is_exact=self._is_canonical,
            # A constant mean is in range.
            safe=span.basis.T @ factorization.r[:, -2] * constant,
        )
        if start is not None and not found.is_clear:
            # A start must not decide whether a fit fails, or where a separated one stops.
            return GeneralizedLinear.solve(self, rows, factorization)
        coefficients = span.coefficients @ found.coefficients
        return Solution(coefficients, span, found.has_converged, is_separated=found.is_separated)

    def linearised(self, coefficients: Floats, rows: DesignRows) -> Linearised:
        linear = rows.linear(coefficients) + rows.observations.offset
        with np.errstate(all="ignore"):
            means = self.family.link.inverse(linear)
            precision = np.sqrt(rows.observations.weights / self.family.variance(means))
            root_weights = precision / self.family.link.deriv(means)
            return Linearised(root_weights, (rows.observations.response - means) * precision)

    def information_ratios(self, solution: Solution, rows: DesignRows) -> Floats:
        """They are 1 under the canonical link."""
        link = self.family.link
        variance = self.family.variance
        means = self.predict(solution, rows)
        with np.errstate(all="ignore"):
            bend = link.deriv2(means) / link.deriv(means) + variance.deriv(means) / variance(means)
            excess = (rows.observations.response - means) * bend
        # A mean that has reached an end of its range has no weight.
        return 1 + np.where(np.isfinite(excess), excess, 0.0)

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        linear = rows.linear(solution.coefficients) + rows.observations.offset
        with np.errstate(all="ignore"):
            return np.asarray(self.family.link.inverse(linear))

    def eased(self, solution: Solution, predicted: Floats, trained_on: float) -> Floats | None:
        """As if half a training row had shown the other outcome."""
        low, high = self.mean_range
        if not solution.is_separated or not (self.counts_events or high == 1):
            return None
        half_a_row = 0.5 / (trained_on + 1)
        return np.clip(predicted, low + half_a_row, high - half_a_row)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        with np.errstate(all="ignore"):
            residuals: Floats = self.family.resid_dev(observations.response, predicted)
            return np.square(residuals)

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, TrainingFit]:
        return FamilyFigures(self, self.family).training_fits(rows, fits)

    def _deviance_size(self, factorization: Factorization) -> float:
        """Pearson's statistic for a constant mean, kept above the rounding of the response."""
        response = factorization.response
        spread = np.square(factorization.constant.residuals(response)).sum()
        variance = self.family.variance(np.array([factorization.mean_response]))[0]
        pearson = (spread + _LEAST_SPREAD * response @ response) / variance
        return float(np.nan_to_num(pearson, posinf=0.0)) or factorization.weight

    @property
    def _is_canonical(self) -> bool:
        """Whether the link's slope is the inverse of the variance. Scoring is then Newton's."""
        # Probit and the other links for probabilities derive from Logit.
        is_logit = type(self.family) is families.Binomial and type(self.family.link) is links.Logit
        return is_logit or is_rate_model(self.family)

    def _on_basis(self, to_basis: Floats, chunk: DesignRows) -> _Rows:
        """Rows that share their predictors are merged, which leaves the scores as they are."""
        matrix = chunk.orthogonalised(chunk.observations.weights).conditioned().combined(to_basis)
        observations = chunk.observations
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

    def _starting_equations(self, mean: float, rows: _Rows) -> Equations:
        """At means halfway from each response to their average, kept off the ends of the range.

        No coefficients give those means, so the step is from 0.
        """
        observations = rows.observations
        middle = 0.5 if isinstance(self.family, families.Binomial) else (mean or 1.0)
        with np.errstate(all="ignore"):
            means = (observations.response + middle) / 2
            weights, scores = self._weights_and_scores(means, observations)
            scores += weights * (self.family.link(means) - observations.offset)
            return Equations(rows.matrix.products(weights), rows.matrix.sums(scores), 0.0)

    def _equations_at(self, coefficients: Floats, has_deviance: bool, rows: _Rows) -> Equations:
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
            return Equations(matrix.products(weights), matrix.sums(scores), deviance)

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


class SampledStart(GeneralizedLinear):
    """The sample takes one pass. It decides only how many more there are, not the solution."""

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        if start is None:
            wanted = min(_SAMPLE_ROWS, _SAMPLE_NUMBERS / max(factorization.columns.shape[1], 1))
            sample = rows.total(partial(_Sample.of, wanted / factorization.rows)).rows()
            rough = super().solve(InMemory.of(sample), Factorization.of(sample))
            if rough.has_converged and not rough.is_separated:
                start = rough.coefficients
        return super().solve(rows, factorization, start)


@dataclass(frozen=True)
class _Sample:
    tables: list[Floats]
    """From each chunk: the response, the weights, the offset, and then the columns."""

    @classmethod
    def of(cls, share: float, rows: DesignRows) -> "_Sample":
        """Rare cells and rare events are drawn more often, or the sample would separate them."""
        response = rows.observations.response
        cells = rows.by_cells()
        strata = 2 * (cells.cells if cells else 0) + (response == 0)
        sizes = np.bincount(strata)
        even_size = len(strata) / max(int(np.count_nonzero(sizes)), 1)
        chances = np.minimum(share * np.maximum(even_size / sizes[strata], 1.0), 1.0)
        # Seeded by the chunk itself, so that a repeated task draws the same rows.
        rng = np.random.default_rng([len(response), zlib.crc32(response.tobytes())])
        drawn = np.flatnonzero(rng.random(len(response)) < chances)
        taken = rows.take(drawn)
        own = taken.observations
        return cls(
            [np.vstack([own.response, own.weights / chances[drawn], own.offset, taken.columns])]
        )

    def __add__(self, other: "_Sample") -> "_Sample":
        return _Sample(self.tables + other.tables)

    def rows(self) -> DesignRows:
        table = np.hstack(self.tables)
        observations = replace(Observations.plain(table[0]), weights=table[1], offset=table[2])
        return DesignRows(observations, table[3:])
