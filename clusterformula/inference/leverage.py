"""Small samples: what leverage hides of a robust variance, and its degrees of freedom.

Residuals are smaller than the errors behind them. The corrections here undo that.
They are HC2 for rows, and CR2 of Bell and McCaffrey (2002) for groups: a sum of squared scores
is then unbiased wherever the model's own variance is right. `basis` is always orthonormal, with
shape (rank, rows), and carries the root of each row's weight.

The degrees of freedom are by their method too.
The variance of a weighted mean is estimated by sum(a * residual**2), where a unit with the share s
of the weight has a = s**2 / (1 - s). That is a quadratic form, whose first two moments give a
chi-squared approximation. They depend on the units' variances, so two working models are tried.
Equal shares give n - 1 under both, and two or more units never give less than 1.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Additive, Chunks, added
from clusterformula.solvers.algebra import RFactor, stacked
from clusterformula.solvers.group_sums import ByGroup

# A row that is fitted exactly has a leverage of 1, give or take the rounding of a poor basis.
FULL_LEVERAGE = 1 - 1e-8
# Below this, one term of the series for the inverse root is good to 4e-5. Leverages add up to
# the rank, so at most 100 groups for each coefficient need a decomposition.
_SMALL_LEVERAGE = 0.01
# The numbers in a correction, which every chunk must be sent: 8 MB.
_MOST_SHIFTS = 1_000_000


def inflation(leverage: Floats) -> Floats:
    """1 / sqrt(1 - leverage), or 0 for an exact fit, whose residual is rounding error."""
    return 1 / np.sqrt(np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf))


def corrected_by_row(basis: Floats, residuals: Floats, counts: Floats) -> Floats:
    """A row that stands for several observations shares its leverage among them."""
    return residuals * inflation(_leverages(basis) / counts)


def _leverages(basis: Floats) -> Floats:
    leverages: Floats = np.einsum("i...,i...->...", basis, basis)
    return leverages


class GroupedResiduals(NamedTuple):
    basis: Floats
    residuals: Floats
    groups: Ints


@dataclass(frozen=True)
class GroupCorrection:
    """Multiplies each group's residuals by the inverse root of its block of I - H.

    That adds to them a combination of the basis, which depends only on sums over the group.
    """

    group_count: int
    groups: Ints
    """Those with a shift. Among very many groups, the slightest are corrected row by row."""
    shifts: Floats
    """That combination, shape (rank, groups)."""

    def applied(self, rows: GroupedResiduals) -> Floats:
        if not len(self.groups):
            return rows.residuals * inflation(_leverages(rows.basis))
        positions = _positions(rows.groups, self.groups)
        shifts = np.pad(self.shifts, [(0, 0), (0, 1)])[:, positions]
        corrected: Floats = rows.residuals + np.einsum("ij,ij->j", rows.basis, shifts)
        slight = np.flatnonzero(positions < 0)
        corrected[slight] *= inflation(_leverages(rows.basis[:, slight]))
        return corrected


class _Chosen(NamedTuple):
    """The groups that get a shift, those of high leverage first."""

    groups: Ints
    high_count: int
    """So many need their cross-products."""
    numbers: float
    """The size of their sums."""

    @classmethod
    def of(cls, groups: Ints, sizes: Floats, leverages: Floats) -> "_Chosen":
        rank = round(leverages.sum())
        least = 0.0
        if len(groups) * rank > _MOST_SHIFTS:
            least = min(rank**2 / _MOST_SHIFTS, _SMALL_LEVERAGE)
        high = np.flatnonzero(leverages > _SMALL_LEVERAGE)
        small = np.flatnonzero((leverages >= least) & (leverages <= _SMALL_LEVERAGE))
        chosen = groups[np.concatenate([high, small])]
        numbers = rank * (len(chosen) + np.minimum(sizes[high], rank).sum())
        return cls(chosen, len(high), numbers)

    def sums(self, rows: GroupedResiduals) -> tuple[ByGroup, list[RFactor]]:
        """Scores by position in `groups`, and R of the basis in each group of high leverage."""
        positions = _positions(rows.groups, self.groups)
        scores = ByGroup.of(positions, rows.basis * rows.residuals)
        high = np.flatnonzero((positions >= 0) & (positions < self.high_count))
        high = high[np.argsort(positions[high], kind="stable")]
        ends = np.cumsum(np.bincount(positions[high], minlength=self.high_count))
        members = np.split(high, ends)[:-1]
        return scores, [RFactor(stacked([rows.basis[:, own].T])) for own in members]

    def shifts(self, scores: ByGroup, factors: list[RFactor]) -> Floats:
        """Zero for the groups that the sums do not cover."""
        # The position of all other groups is -1.
        totals = np.zeros((len(scores.sums), len(self.groups) + 1))
        totals[:, scores.groups] = scores.sums
        shifts = totals[:, :-1] / 2
        heights = np.array([len(factor.r) for factor in factors])
        # Factors of one shape are decomposed in one call.
        for height in np.unique(heights[heights > 0]):
            own = np.flatnonzero(heights == height)
            stack = np.array([factors[position].r for position in own])
            _, singular, directions = np.linalg.svd(stack, full_matrices=False)
            lengths = np.einsum("gij,jg->gi", directions, totals[:, own]) * _gains(singular**2)
            shifts[:, own] = np.einsum("gi,gij->jg", lengths, directions)
        return shifts


def _gains(leverages: Floats) -> Floats:
    """(inflation - 1) / leverage, in a form that holds at 0 too."""
    root = np.sqrt(np.maximum(1 - leverages, 1 - FULL_LEVERAGE))
    return np.where(leverages < FULL_LEVERAGE, 1 / (root * (1 + root)), -1.0)


def group_corrections(chunks: Chunks[list[GroupedResiduals]], count: int) -> list[GroupCorrection]:
    """One for each of the `count` items of the chunks, which share their groups. Two passes."""
    parts = chunks.in_whole_groups(count + 1)
    found = ByGroup.joined([part.total(_group_leverages) for part in parts])
    group_count = len(found.groups)
    chosen = [_Chosen.of(found.groups, found.sums[0], own) for own in found.sums[1:]]
    numbers = sum(own.numbers for own in chosen)
    shifts: list[Floats] = [np.zeros((1, len(own.groups))) for own in chosen]
    if numbers:
        for part in chunks.in_whole_groups(numbers / group_count):
            sums = part.total(partial(_chosen_sums, chosen))
            shifts = added(shifts, [own.shifts(*sums[index]) for index, own in enumerate(chosen)])
    return [
        GroupCorrection(group_count, own.groups, shift)
        for own, shift in zip(chosen, shifts, strict=True)
    ]


def _group_leverages(chunk: list[GroupedResiduals]) -> ByGroup:
    """The number of rows, and then each item's leverage."""
    groups = chunk[0].groups
    leverages = [_leverages(rows.basis) for rows in chunk]
    return ByGroup.of(groups, np.array([np.ones(len(groups)), *leverages]))


def _chosen_sums(
    chosen: list[_Chosen], chunk: list[GroupedResiduals]
) -> list[tuple[ByGroup, list[RFactor]]]:
    return [own.sums(rows) for own, rows in zip(chosen, chunk, strict=True)]


def _positions(groups: Ints, among: Ints) -> Ints:
    """-1 for a group that is not among them."""
    return pd.Index(among).get_indexer(pd.Index(groups))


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
