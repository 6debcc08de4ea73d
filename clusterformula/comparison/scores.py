"""Held-out losses, and intervals for the differences between them.

`FoldFits` fits the candidates to training rows, and sums their losses on the held-out rows that all
of them can predict. Those sums add up over chunks and folds. `Scores` pools them into mean losses,
with paired intervals that allow for groups and for the overlap of the training sets.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.chunks import Additive, Chunks
from clusterformula.comparison.source import Scheme
from clusterformula.errors import ClusterFormulaError
from clusterformula.solvers.estimator import Estimator, Loss, Solution
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.group_sums import ByGroup
from clusterformula.solvers.rows import FactorRows, Layout, laid_out

_LEVEL = 0.95
# Fewer folds leave one degree of freedom, which says nothing about their spread.
_FEWEST_FOLDS = 3
# What rounding can add to a mean loss: a share of the loss, and of the response's mean square.
_LOSS_ROUNDING = 1e-10
_RESPONSE_ROUNDING = 1e-24


@dataclass(frozen=True)
class LossTotals(Additive):
    """Weighted sums over the held-out rows that every candidate could predict.

    A row's "terms" are its weight, and then its weight times each candidate's loss.
    """

    offered: float
    scored: float
    ruled_out: float
    """How many had an outcome that some candidate took for impossible."""
    terms: Floats
    squared_errors: Floats
    squared_responses: float
    further: Floats
    """The numerators and denominators of the loss's further measures: (candidates, measures, 2)."""
    products: Floats
    """Of the terms of each independent observation. Zero where the rows have groups."""

    def select(self, candidates: Ints) -> "LossTotals":
        kept = np.concatenate([[0], candidates + 1])
        return replace(
            self,
            terms=self.terms[kept],
            squared_errors=self.squared_errors[candidates],
            further=self.further[candidates],
            products=self.products[np.ix_(kept, kept)],
        )


@dataclass(frozen=True)
class FoldLosses:
    totals: LossTotals
    by_group: ByGroup
    trained_on: float
    """The number of training observations; 0 for a test set, whose fits count as fixed."""
    parameters: Ints
    unconverged: int
    """The number of candidates that were not scored because their fit did not converge."""
    is_separated: bool
    """Whether some candidate's probabilities were raised from 0."""

    @property
    def scored(self) -> float:
        return self.totals.scored

    def select(self, candidates: Ints) -> "FoldLosses":
        terms = self.by_group.sums[np.concatenate([[0], candidates + 1])]
        return FoldLosses(
            totals=self.totals.select(candidates),
            by_group=ByGroup(self.by_group.groups, terms),
            trained_on=self.trained_on,
            parameters=self.parameters[candidates],
            unconverged=self.unconverged,
            is_separated=self.is_separated,
        )


class _RowLosses(NamedTuple):
    losses: Floats
    """By candidate and row. One that training cannot give is NaN."""
    squared_errors: Floats
    further: Floats
    is_ruled_out: Bools


@dataclass(frozen=True)
class FoldFits:
    estimator: Estimator
    fits: Sequence[tuple[Layout, Solution] | None]
    """None for a candidate that could not be fitted."""
    trained_on: float
    """The number of observations."""
    are_fixed: bool = False
    """Whether these very fits are to be judged, as on a test set, and not their method."""

    @classmethod
    def trained(
        cls,
        estimator: Estimator,
        layouts: Sequence[Layout | None],
        rows: Chunks[FactorRows],
    ) -> "FoldFits":
        feasible = {index: layout for index, layout in enumerate(layouts) if layout is not None}
        fits: list[tuple[Layout, Solution] | None] = [None] * len(layouts)
        count, summaries = rows.total(partial(_factorizations, feasible))
        for index, layout in feasible.items():
            fits[index] = layout, estimator.solve(laid_out(rows, layout), summaries[index])
        return cls(estimator, fits, count)

    def score(self, rows: Chunks[FactorRows]) -> FoldLosses:
        totals, by_group = rows.total(self._sums)
        parameters = [len(fit[1].coefficients) if fit else 0 for fit in self.fits]
        unconverged = sum(not fit[1].has_converged for fit in self.fits if fit)
        return FoldLosses(
            totals=totals,
            by_group=by_group,
            trained_on=0.0 if self.are_fixed else self.trained_on,
            parameters=np.array(parameters),
            unconverged=unconverged,
            is_separated=any(fit[1].least_probability for fit in self.fits if fit),
        )

    def _sums(self, rows: FactorRows) -> tuple[LossTotals, ByGroup]:
        rows = self._determined(rows)
        losses, squared_errors, further, is_ruled_out = self._row_losses(rows)
        is_counted = rows.observations.weights > 0
        usable = np.flatnonzero(np.isfinite(losses).all(axis=0) & is_counted)
        observations = rows.observations.take(usable)
        weights = observations.weights
        terms = np.vstack([weights, losses[:, usable] * weights])
        if observations.groups is None:
            products = (terms / observations.counts) @ terms.T
            # Even an empty view would keep every row's losses in memory.
            by_group = ByGroup(usable[:0].copy(), terms[:, :0].copy())
        else:
            products = np.zeros((len(terms), len(terms)))
            by_group = ByGroup.of(observations.groups, terms)
        totals = LossTotals(
            offered=rows.observations.counts[is_counted].sum() + rows.dropped,
            scored=observations.counts.sum(),
            ruled_out=observations.counts[is_ruled_out[usable]].sum(),
            terms=terms.sum(axis=1),
            squared_errors=squared_errors[:, usable] @ weights,
            squared_responses=float(np.square(observations.response) @ weights),
            further=further if len(usable) else np.zeros_like(further),
            products=products,
        )
        return totals, by_group

    def _determined(self, rows: FactorRows) -> FactorRows:
        """The rows that every candidate can predict. In a risk set, others would sway them."""
        observations = rows.observations
        is_determined = np.ones(len(observations), dtype=bool)
        for layout, solution in filter(None, self.fits):
            if solution.span.null_space.size:
                is_determined &= solution.span.determines(rows.laid_out(layout).columns)
        if is_determined.all():
            return rows
        dropped = observations.counts[~is_determined & (observations.weights > 0)].sum()
        return rows.take(np.flatnonzero(is_determined))._replace(dropped=rows.dropped + dropped)

    def _row_losses(self, rows: FactorRows) -> _RowLosses:
        shape = len(self.fits), len(rows.observations)
        losses = np.full(shape, np.nan)
        squared_errors = np.full(shape, np.nan)
        further = np.zeros((len(self.fits), len(self.estimator.loss.further_measures), 2))
        is_ruled_out = np.zeros(len(rows.observations), dtype=bool)
        for index, fit in enumerate(self.fits):
            if fit is None or not fit[1].has_converged:
                continue
            layout, solution = fit
            design_rows = rows.laid_out(layout)
            predicted = self.estimator.predict(solution, design_rows)
            losses[index] = self.estimator.losses(rows.observations, predicted)
            eased = self.estimator.eased(solution, predicted, self.trained_on)
            if eased is not None:
                # Otherwise the solver's tolerance would set the loss of such a row.
                capped = self.estimator.losses(rows.observations, eased)
                is_ruled_out |= capped < losses[index]
                losses[index] = np.minimum(losses[index], capped)
            errors = self.estimator.squared_errors(rows.observations, predicted)
            if errors is not None:
                squared_errors[index] = errors
            measures = self.estimator.further_measures(rows.observations, predicted)
            further[index] = np.reshape(measures, (-1, 2))
        return _RowLosses(losses, squared_errors, further, is_ruled_out)


def _factorizations(
    layouts: dict[int, Layout], rows: FactorRows
) -> tuple[float, dict[int, Factorization]]:
    summaries = dict(zip(layouts, Factorization.of_each(list(layouts.values()), rows), strict=True))
    return float(rows.observations.counts.sum()), summaries


class LossSpread(NamedTuple):
    """An estimate of the covariance of the mean losses."""

    covariance: Floats
    df: float

    @classmethod
    def of(cls, terms: Floats, products: Floats, units: float) -> "LossSpread":
        """From the sums of the terms of independent `units`, and of their products.

        A mean loss is a ratio of two sums, so a unit's influence on it is linear in its terms.
        """
        means = terms[1:] / terms[0]
        influence = np.column_stack([-means, np.eye(len(means))]) / terms[0]
        covariance = influence @ products @ influence.T
        return cls(covariance * units / max(units - 1, 1), max(units - 1, 0))

    def variance(self, first: int, second: int) -> float:
        pair = self.covariance[np.ix_([first, second], [first, second])]
        return max(float(pair[0, 0] + pair[1, 1] - 2 * pair[0, 1]), 0.0)


@dataclass(frozen=True)
class Scores:
    """Weighted means over the held-out rows that every candidate could predict."""

    description: str
    loss: Floats
    squared_error: Floats
    further: Floats
    """Shape (the loss's further measures, candidates)."""
    unconverged: int
    """The number of folds in which some fit did not converge."""
    is_separated: bool
    ruled_out: float
    weight: float
    scored: float
    offered: float
    spreads: list[LossSpread]
    overlap: float
    """What the overlap of the training sets multiplies a variance by."""
    chance: Floats
    """For each pair, the variance that fitting noise adds to their difference."""
    resolution: float
    """Differences in loss below this are rounding error."""

    @classmethod
    def of(cls, folds: Sequence[FoldLosses], scheme: Scheme, loss: Loss) -> "Scores":
        """Pool the folds.

        The losses of one fold's rows are correlated with the other folds', which trained on them.
        As Nadeau and Bengio (2003) do, the variance is inflated by 1 + held out / trained on.
        """
        totals: LossTotals = reduce(operator.add, (fold.totals for fold in folds))
        weight = totals.terms[0] if totals.scored else np.nan
        means = totals.terms[1:] / weight
        if loss.refusal_if_zero and (np.abs(means) <= loss.resolution).all():
            raise ClusterFormulaError(loss.refusal_if_zero)
        trained_on = float(np.mean([fold.trained_on for fold in folds]))
        overlap = 1.0
        chance: Floats = np.zeros((len(means), len(means)))
        if trained_on:
            overlap += totals.scored / scheme.appearances / trained_on
            parameters = np.max([fold.parameters for fold in folds], axis=0)
            costs = means if loss.noise_cost is None else np.full(len(means), loss.noise_cost)
            chance = _chance_variance(costs, parameters, trained_on)
        numerators, denominators = totals.further.T
        rounding = _RESPONSE_ROUNDING * totals.squared_responses / weight + loss.resolution
        return cls(
            description=scheme.description,
            loss=means,
            squared_error=totals.squared_errors / weight,
            further=(numerators / np.where(denominators > 0, denominators, np.nan)),
            unconverged=sum(fold.unconverged > 0 for fold in folds),
            is_separated=any(fold.is_separated for fold in folds),
            ruled_out=totals.ruled_out,
            weight=weight,
            scored=totals.scored,
            offered=totals.offered,
            spreads=_spreads(folds, totals, scheme) if totals.scored else [],
            overlap=overlap,
            chance=chance,
            resolution=float(_LOSS_ROUNDING * np.abs(means).max() + rounding),
        )

    def difference(self, first: int, second: int) -> tuple[float, float, float]:
        """The first's loss minus the second's, with the widest 95% interval of any spread."""
        estimate = float(self.loss[first] - self.loss[second])
        reach = self.resolution
        for spread in self.spreads:
            variance = spread.variance(first, second) * self.overlap + self.chance[first, second]
            if not spread.df:
                return estimate, -np.inf, np.inf
            reach = max(reach, special.stdtrit(spread.df, (1 + _LEVEL) / 2) * np.sqrt(variance))
        return estimate, estimate - reach, estimate + reach

    def is_within_one_error(self, candidate: int, best: int) -> bool:
        """Whether `candidate` is at most one paired standard error worse than `best`.

        The overlap of the training sets is left out. It is there to make a claim of a difference
        safe, and would only make this choice miss real clusters.
        """
        variance = max((spread.variance(candidate, best) for spread in self.spreads), default=0.0)
        error = max(np.sqrt(variance + self.chance[candidate, best]), self.resolution)
        return not self.loss[candidate] - self.loss[best] > error

    def clearly_beats(self, first: int, second: int) -> bool:
        return self.difference(first, second)[2] < 0

    def separation_notes(self, where: str) -> list[str]:
        if self.ruled_out and not self.is_separated:
            return [
                f"{self.ruled_out:,.0f} {where} had an outcome that a fit had ruled out, as when a "
                "level's or a cluster's training rows never have it. They were scored as if half a "
                "training row had shown it. Merging rare levels, or a lower k, avoids this."
            ]
        if not self.is_separated:
            return []
        return [
            "Some fits give an outcome a probability of 0, as when a cluster's training rows never "
            f"have it. On the {where}, such a fit gave each outcome at least the probability of "
            "half a training row. Merging rare outcomes, or a lower k, avoids this."
        ]

    def left_out_notes(self, where: str) -> list[str]:
        left_out = round(self.offered - self.scored)
        if not left_out:
            return []
        causes = (
            "a value was missing or impossible, a level or a combination of levels and clusters "
            "was unseen in training, or training had too few distinct values to fill its clusters"
        )
        if self.unconverged:
            causes = f"a fit did not converge in {self.unconverged} fold(s), or else {causes}"
        return [
            f"{left_out:,} of {self.offered:,.0f} {where} were left out for every specification: "
            f"{causes}."
        ]


def _spreads(folds: Sequence[FoldLosses], totals: LossTotals, scheme: Scheme) -> list[LossSpread]:
    """Over observations or groups; and over folds too, where those were not dealt at random."""
    by_group = ByGroup.joined([fold.by_group for fold in folds])
    if len(by_group.groups):
        sizes: Floats = np.ones(len(by_group.groups))
        if scheme.group_sizes is not None:
            sizes = scheme.group_sizes[by_group.groups]
        products = (by_group.sums / sizes) @ by_group.sums.T
        spreads = [LossSpread.of(totals.terms, products, sizes.sum())]
    else:
        spreads = [LossSpread.of(totals.terms, totals.products, totals.scored)]
    by_fold = np.array([fold.totals.terms for fold in folds if fold.scored])
    if not scheme.is_shuffled and len(by_fold) >= _FEWEST_FOLDS:
        spreads.append(LossSpread.of(totals.terms, by_fold.T @ by_fold, len(by_fold)))
    return spreads


def _chance_variance(loss: Floats, parameters: Ints, trained_on: float) -> Floats:
    """q coefficients that fit only noise change the loss by about loss * chi-squared(q) / rows.

    Where they happen to come out near zero, the rows' losses hardly differ and hide this variance.
    Two different specifications of one size differ by at least one such coefficient.
    """
    extra = np.abs(np.subtract.outer(parameters, parameters))
    extra = np.maximum(extra, 1 - np.eye(len(parameters)))
    variance: Floats = 2 * extra * np.square(np.minimum.outer(loss, loss) / trained_on)
    return variance
