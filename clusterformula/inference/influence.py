"""Each row's influence on averages of predictions, for every class of model.

A row moves an average twice: by its own term in it, which is the sampling of the covariates, and
through the parameters, which the fit's `Linearisation` gives. A `Dependence` sums the influences of
independent rows or groups and squares them, so no model of the response's variance is needed. That
takes O(rows * parameters * k).

Where a cluster's mean is its rows' mean response, the two parts add up to the row's deviation
from that mean, and the result is the one-sample t interval.

All outcomes share their passes, so arrays have the shape (outcomes, k, ...).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Additive
from clusterformula.inference.leverage import ShareSums, inflation
from clusterformula.models.averages import AverageSums, Averaging, ClusteredRows
from clusterformula.models.fitted import Linearisation
from clusterformula.solvers.estimator import Regression
from clusterformula.solvers.rows import DesignRows

# Numbers in each array of shape (outcomes, k, rows): 2 MB.
_MOST_NUMBERS = 1 << 18


class Averages(NamedTuple):
    """Of one outcome."""

    averaging: Averaging
    sums: AverageSums

    @property
    def values(self) -> Floats:
        return self.sums.predictions / self.sums.denominators

    @property
    def gradients(self) -> Floats:
        return self.sums.gradients / self.sums.denominators[:, None]

    @property
    def observed(self) -> Floats:
        """NaN in a cell without rows."""
        with np.errstate(invalid="ignore"):
            return self.sums.responses / self.sums.exposures


class Spread(NamedTuple):
    covariance: Floats
    df: Floats
    """Of each variance. It is 0 where one row or group decides the average."""
    method: str
    """In a few words."""
    most_df: float = np.inf
    """What a difference can have."""


class Contributions(NamedTuple):
    """Of rows or groups, which lie along the last axis."""

    influence: Floats
    shares: Floats
    """Of each cell's weight. They are the same for all outcomes, and so have one."""
    variances: Floats
    """Shares of an adjusted average's variance, were the model's own variance right."""


@dataclass(frozen=True)
class InfluenceSums(Additive):
    products: Floats
    weight_shares: ShareSums
    variance_shares: ShareSums

    def spread(self, is_slope: bool, method: str) -> Spread:
        """The df are the fewest under any working model."""
        candidates = [
            self.weight_shares.for_precision_weights(),
            self.weight_shares.for_equal_variances(),
            self.variance_shares.for_precision_weights(),
        ]
        if is_slope:
            candidates.append(self.variance_shares.for_growing_variances())
        df = np.broadcast_to(reduce(np.minimum, candidates).round(9), self.products.shape[:2])
        return Spread(self.products, df, method)


@dataclass(frozen=True)
class Influence:
    outcomes: list[Averages]
    linearisation: Linearisation | None
    """None for a model class without scores, which leaves each row's own term."""
    needs_leverages: bool
    """Whether `regression` is on an orthonormal basis, which costs more."""

    @property
    def averaging(self) -> Averaging:
        """For what all outcomes share."""
        return self.outcomes[0].averaging

    @property
    def step(self) -> int:
        """How many rows or groups to take at once."""
        return _MOST_NUMBERS // (len(self.outcomes) * self.averaging.k) + 1

    def regression(self, rows: DesignRows) -> Regression | None:
        if self.linearisation is None:
            return None
        regression = self.linearisation.regression(rows)
        return (
            regression.rotated(self.linearisation.to_basis) if self.needs_leverages else regression
        )

    def in_slices(
        self, clustered: ClusteredRows, whole: Regression | None = None
    ) -> Iterator[tuple[slice, ClusteredRows, Regression | None]]:
        """A few rows at a time, with their `regression` or their part of a `whole` one."""
        if whole is None and self.linearisation and not self.linearisation.is_rowwise:
            whole = self.regression(clustered.rows)
        for start in range(0, max(len(clustered.labels), 1), self.step):
            rows = slice(start, start + self.step)
            own = clustered.take(rows)
            yield rows, own, whole.take(rows) if whole else self.regression(own.rows)

    @cached_property
    def _gradients(self) -> Floats:
        """In the columns of `regression`."""
        assert self.linearisation is not None
        gradients = np.array([own.gradients for own in self.outcomes])
        if self.linearisation.has_level:
            gradients = np.insert(gradients, 0, float(not self.averaging.is_slope), axis=2)
        to_basis = self.linearisation.to_basis
        on_basis: Floats = gradients @ to_basis
        observed = self.linearisation.observed_information
        if observed is not None:
            on_basis = on_basis @ np.linalg.pinv(to_basis.T @ observed @ to_basis, hermitian=True)
        return on_basis if self.needs_leverages else on_basis @ to_basis.T

    def reach(self, regression: Regression) -> Floats:
        """How far a residual moves the averages: shape (outcomes, k, parts, rows)."""
        return np.tensordot(self._gradients, regression.columns, 1)

    def own_terms(self, clustered: ClusteredRows) -> Floats:
        terms = np.array([own.averaging.deviations(clustered, own.values) for own in self.outcomes])
        terms *= clustered.rows.observations.weights
        terms /= self.outcomes[0].sums.denominators[:, None]
        return terms

    def of_rows(
        self, clustered: ClusteredRows, regression: Regression | None, own_factor: float = 1.0
    ) -> Contributions:
        shares = variances = self.averaging.shares(clustered, self.outcomes[0].sums)[None]
        influence = self.own_terms(clustered)
        influence *= own_factor
        if regression is None:
            return Contributions(influence, shares, variances)
        reach = self.reach(regression)
        influence += np.einsum("okpi,pi->oki", reach, regression.residuals)
        if regression.remainder is not None:
            influence += self._gradients @ regression.remainder
        if self.averaging.is_adjusted:
            totals = np.square(self._gradients).sum(axis=2, keepdims=True)
            variances = np.einsum("okpi,okpi->oki", reach, reach)
            variances /= np.where(totals > 0, totals, np.inf)
        return Contributions(influence, shares, variances)

    def sums(self, independent: Contributions, counts: Floats) -> InfluenceSums:
        """A row that stands for `counts` observations has that many equal parts."""
        influence = independent.influence
        shares = independent.shares / counts
        weight_shares = variance_shares = ShareSums.of(shares, counts)
        if self.averaging.is_adjusted:
            variance_shares = ShareSums.of(independent.variances / counts, counts)
        else:
            # A deviation from a weighted mean has its share of that as its leverage.
            cells, members = shares[0].nonzero()
            influence = influence.copy()
            influence[:, cells, members] *= inflation(shares[0, cells, members])
        products = (influence / counts) @ influence.swapaxes(1, 2)
        return InfluenceSums(products, weight_shares, variance_shares)
