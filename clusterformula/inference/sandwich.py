"""Covariances of the coefficients of least squares and of GLMs, as statsmodels defines them.

HC0 to HC3 are as in MacKinnon and White (1985), and clustered errors as in Liang and Zeger (1986).
Each takes one pass of O(rows * columns**2), but for the classical covariance of least squares.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Additive, Chunks, added
from clusterformula.errors import ClusterFormulaError
from clusterformula.inference.leverage import FULL_LEVERAGE
from clusterformula.models.covariance import Covariance
from clusterformula.solvers.estimator import MeanEstimator, Solved
from clusterformula.solvers.group_sums import ByGroup
from clusterformula.solvers.rows import DesignRows, FactorRows

_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}


class Sandwich(NamedTuple):
    covariance: Floats
    has_exact_rows: bool
    """Whether some row decides a coefficient alone, so that its residual shows no variance."""
    group_count: int
    """0 unless the errors are clustered."""


@dataclass(frozen=True)
class _Sums(Additive):
    """In the coordinates of the span's orthonormal basis."""

    information: Floats
    products: Floats
    """Of the scores of independent observations or groups."""
    exact_rows: int = 0
    group_count: int = 0


def covariances(
    estimator: MeanEstimator,
    rows: Chunks[FactorRows],
    fits: Mapping[str, Solved],
    scales: Mapping[str, float],
    kind: str,
) -> dict[str, Covariance]:
    """One for each fit to `rows`, whose observations need groups if `kind` is "cluster"."""
    df = {name: fit.summary.count - fit.solution.span.rank for name, fit in fits.items()}
    if kind != "nonrobust":
        return {
            name: Covariance(
                own.covariance, own.group_count - 1.0 if own.group_count else df[name], False
            )
            for name, own in sandwiches(estimator, rows, fits, kind).items()
        }
    informations: dict[str, Floats]
    informations = {name: np.eye(fit.solution.span.rank) for name, fit in fits.items()}
    if not estimator.is_least_squares:
        informations = rows.total(partial(_expected_informations, estimator, fits))
    found = {}
    for name, fit in fits.items():
        sizes, directions = _decomposed(informations[name])
        root = fit.solution.span.coefficients @ directions / np.sqrt(sizes)
        with np.errstate(invalid="ignore"):
            matrix = root @ root.T * scales[name]
        found[name] = Covariance(matrix, df[name], uses_t=estimator.is_least_squares)
    return found


def sandwiches(
    estimator: MeanEstimator, rows: Chunks[FactorRows], fits: Mapping[str, Solved], kind: str
) -> dict[str, Sandwich]:
    """One for each fit to `rows`. For a GLM statsmodels computes HC0, whichever HC is asked for."""
    if kind == "cluster":
        totals = _group_totals(estimator, rows, fits)
    else:
        kind = kind if estimator.is_least_squares else "HC0"
        totals = rows.total(partial(_row_sums, estimator, fits, _LEVERAGE_POWERS.get(kind, 0.0)))
    found = {}
    for name, sums in totals.items():
        sizes, directions = _decomposed(sums.information)
        bread = fits[name].solution.span.coefficients @ directions / sizes
        covariance = bread @ (directions.T @ sums.products @ directions) @ bread.T
        with np.errstate(divide="ignore", invalid="ignore"):
            covariance *= _small_sample_factor(kind, fits[name], sums.group_count)
        found[name] = Sandwich(covariance, sums.exact_rows > 0, sums.group_count)
    return found


def _small_sample_factor(kind: str, fit: Solved, group_count: int) -> float:
    rows = np.float64(fit.summary.rows)
    if kind == "HC1":
        return float(rows / (rows - fit.solution.span.rank))
    if kind != "cluster":
        return 1.0
    if group_count < 2:
        raise ClusterFormulaError(
            "All the fitted rows are in one group, and clustered errors need several. Name "
            "another column as groups=."
        )
    # Here statsmodels counts redundant columns too.
    columns = len(fit.solution.coefficients)
    return float(group_count / (group_count - 1) * (rows - 1) / (rows - columns))


def _decomposed(information: Floats) -> tuple[Floats, Floats]:
    """A cluster without events leaves an eigenvalue that rounding may take below 0."""
    sizes, directions = np.linalg.eigh(information)
    return np.maximum(sizes, np.finfo(float).eps * sizes.max(initial=0.0)), directions


class _Linearised(NamedTuple):
    rows: DesignRows
    basis: Floats
    """Times the roots of the working weights."""
    residuals: Floats

    @classmethod
    def of(cls, estimator: MeanEstimator, fit: Solved, chunk: FactorRows) -> "_Linearised":
        rows = chunk.laid_out(fit.layout)
        root_weights, residuals = estimator.linearised(fit.solution.coefficients, rows)
        basis = fit.solution.span.coefficients.T @ rows.columns
        basis *= root_weights
        return cls(rows, basis, residuals)

    def observed_information(self, estimator: MeanEstimator, fit: Solved) -> Floats:
        ratios = estimator.information_ratios(fit.solution, self.rows)
        weighted = self.basis if ratios is None else self.basis * ratios
        information: Floats = weighted @ self.basis.T
        return information


def _expected_informations(
    estimator: MeanEstimator, fits: Mapping[str, Solved], chunk: FactorRows
) -> dict[str, Floats]:
    informations: dict[str, Floats] = {}
    for name, fit in fits.items():
        basis = _Linearised.of(estimator, fit, chunk).basis
        informations[name] = basis @ basis.T
    return informations


def _row_sums(
    estimator: MeanEstimator, fits: Mapping[str, Solved], power: float, chunk: FactorRows
) -> dict[str, _Sums]:
    sums = {}
    for name, fit in fits.items():
        own = _Linearised.of(estimator, fit, chunk)
        information = own.observed_information(estimator, fit)
        leverage = np.einsum("ij,ij->j", own.basis, own.basis)
        scores = own.basis
        with np.errstate(divide="ignore", invalid="ignore"):
            scores *= own.residuals / ((1 - leverage) ** power * np.sqrt(chunk.observations.counts))
            products = scores @ scores.T
        sums[name] = _Sums(information, products, int((leverage > FULL_LEVERAGE).sum()))
    return sums


def _group_totals(
    estimator: MeanEstimator, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
) -> dict[str, _Sums]:
    parts = []
    for part in rows.in_whole_groups(sum(fit.solution.span.rank for fit in fits.values())):
        found = part.total(partial(_group_scores, estimator, fits))
        parts.append(
            {
                name: _Sums(
                    information, scores.sums @ scores.sums.T, group_count=len(scores.groups)
                )
                for name, (information, scores) in found.items()
            }
        )
    totals: dict[str, _Sums] = reduce(added, parts)
    return totals


def _group_scores(
    estimator: MeanEstimator, fits: Mapping[str, Solved], chunk: FactorRows
) -> dict[str, tuple[Floats, ByGroup]]:
    sums = {}
    for name, fit in fits.items():
        own = _Linearised.of(estimator, fit, chunk)
        scores = ByGroup.of(chunk.observations.required_groups, own.basis * own.residuals)
        sums[name] = own.observed_information(estimator, fit), scores
    return sums
