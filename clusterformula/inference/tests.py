"""The other tests of a nested pair: classical ones, and score tests of dependent rows.

Wald's and the likelihood ratio are for cov_type=. Rows within groups get the wild cluster
bootstrap, and a time series the score test of its filtered rows.
"""

from functools import partial, reduce

import numpy as np
from scipy import special

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks, InMemory, added
from clusterformula.inference.leverage import GroupCorrection, GroupedResiduals, group_corrections
from clusterformula.inference.score_tests import (
    IndependentScores,
    ScoreRows,
    TestResult,
    score_tests,
    shrunk,
)
from clusterformula.inference.serial import Autoregression
from clusterformula.solvers.estimator import TrainingFit
from clusterformula.solvers.group_sums import ByGroup, group_sums, numbered

# Eigenvalues are accurate to about 1e-16 of the largest, so this leaves four digits.
_SINGULAR = 1e-12
# statsmodels' optimisers stop within this of the optimum.
_DEVIANCE_SLACK = 1e-6

BOOTSTRAP_NAME = "wild cluster bootstrap"
# A p-value near 0.05 then has a standard error of 0.005, and the smallest is 0.0005.
_DRAWS = 1999
_DRAWS_AT_ONCE = 100
# Multiplications for each draw: about half a second in all.
_MOST_WORK = 300_000
# A draw that equals the statistic but for rounding counts as reaching it.
_TIE = 1 - 1e-9
# With fewer groups, signs alone give too few different samples. These are Webb's (2023) weights.
_FEWEST_FOR_SIGNS = 12
_SIX_POINTS = np.outer([-1, 1], np.sqrt([0.5, 1.0, 1.5])).ravel()


def wald_test(
    name: str, estimate: Floats, covariance: Floats, df_resid: float | None
) -> TestResult:
    """That `estimate` is zero: by F on `df_resid` degrees of freedom, or else by chi-squared."""
    variances = np.linalg.eigvalsh(covariance) if np.isfinite(covariance).all() else np.zeros(1)
    if variances[0] <= _SINGULAR * variances[-1]:
        return TestResult(
            name,
            note="the covariance of the tested coefficients is singular, as with too few groups "
            "or clusters without residual variation",
        )
    statistic = float(estimate @ np.linalg.solve(covariance, estimate))
    count = len(estimate)
    if df_resid is None:
        return TestResult(name, statistic, p_value=float(special.chdtrc(count, statistic)))
    p_value = float(special.fdtrc(count, df_resid, statistic / count))
    return TestResult(name, statistic / count, df_resid, p_value)


def likelihood_ratio_test(restricted: TrainingFit, full: TrainingFit) -> TestResult:
    """The fall in deviance, over the full model's dispersion."""
    name = "likelihood ratio"
    fall = restricted.deviance - full.deviance
    if fall < -_DEVIANCE_SLACK * (abs(restricted.deviance) + 1):
        return TestResult(name, note="the larger model fits worse, so it did not reach its optimum")
    if full.is_perfect or not 0 < full.dispersion < np.inf:
        return TestResult(
            name, note="the full model fits perfectly, so its estimates lie on a boundary"
        )
    statistic = max(fall, 0.0) / full.dispersion
    p_value = float(special.chdtrc(full.parameters - restricted.parameters, statistic))
    return TestResult(name, statistic, p_value=p_value)


def grouped_tests(chunks: Chunks[list[ScoreRows]], dfs: list[int], seed: int) -> list[TestResult]:
    """One for each item of the chunks, whose rows have groups. It takes three passes."""
    residuals = chunks.map(lambda chunk: list(map(_grouped_residuals, chunk)))
    corrections = group_corrections(residuals, len(dfs))
    if corrections[0].group_count < 2:
        return [TestResult(BOOTSTRAP_NAME, note="all rows are in one group")] * len(dfs)
    parts = (
        part.total(lambda chunk: list(map(_group_scores, chunk, corrections)))
        for part in chunks.in_whole_groups(sum(dfs))
    )
    return [_grouped_test(total, by_group, seed) for total, by_group in reduce(added, parts)]


def _grouped_residuals(rows: ScoreRows) -> GroupedResiduals:
    assert rows.groups is not None
    return GroupedResiduals(rows.restricted, rows.residuals, rows.groups)


def _group_scores(rows: ScoreRows, correction: GroupCorrection) -> tuple[Floats, ByGroup]:
    """The total score. By group the corrected scores, and below them what a bootstrap needs."""
    residuals = _grouped_residuals(rows)
    corrected = correction.applied(residuals)
    codes, groups = numbered(residuals.groups)
    summed = partial(group_sums, groups=codes, count=len(groups))
    columns = rows.added
    df = len(columns)
    tables = [summed(columns * corrected)]
    if df * (correction.group_count * (len(residuals.basis) + df) + df**2) <= _MOST_WORK:
        tables.append(summed(columns * rows.residuals))
        tables += [summed(residuals.basis * column) for column in (corrected, *columns)]
    return columns @ rows.residuals, ByGroup(groups, np.concatenate(tables))


def _grouped_test(total: Floats, by_group: ByGroup, seed: int) -> TestResult:
    df = len(total)
    if len(by_group.sums) == df:
        # With so many groups, the signs' distribution is known from its cumulants.
        units = IndependentScores(total, by_group.sums, np.ones(len(by_group.groups)))
        return score_tests("cluster-robust score", InMemory.of([units]))[0]
    scores, uncorrected, products = np.split(by_group.in_label_order(), [df, 2 * df])
    pulls, *overlaps = np.split(products, df + 1)
    return _bootstrap(
        statistic=_statistics(uncorrected[None])[0],
        scores=scores,
        pulls=pulls,
        overlaps=np.hstack(overlaps),
        seed=seed,
    )


def _bootstrap(
    *, statistic: float, scores: Floats, pulls: Floats, overlaps: Floats, seed: int
) -> TestResult:
    """The restricted wild cluster bootstrap of Cameron, Gelbach and Miller (2008).

    Each draw multiplies every group's residuals by a random weight, fits the restricted model
    again, and recomputes the statistic. All that is linear in sums by group, so a draw costs
    O(groups * columns * df) whatever the number of rows.
    """
    df, count = scores.shape
    points = _SIX_POINTS if count < _FEWEST_FOR_SIGNS else np.array([-1.0, 1.0])
    draws = np.random.default_rng(seed).choice(points, (_DRAWS, count))
    as_large = 1
    for start in range(0, _DRAWS, _DRAWS_AT_ONCE):
        weights = draws[start : start + _DRAWS_AT_ONCE]
        refitted = (weights @ pulls.T @ overlaps).reshape(len(weights), df, count)
        drawn = _statistics(weights[:, None] * scores - refitted)
        as_large += int((drawn >= statistic * _TIE).sum())
    return TestResult(BOOTSTRAP_NAME, float(statistic), p_value=as_large / (_DRAWS + 1))


def _statistics(scores: Floats) -> Floats:
    """From the groups' scores in each draw, shape (draws, df, groups)."""
    totals = scores.sum(axis=2)
    variances = shrunk(scores @ scores.transpose(0, 2, 1))
    variances += np.finfo(float).tiny * np.eye(scores.shape[1])
    solved = np.linalg.solve(variances, totals[..., None])[..., 0]
    statistics: Floats = np.einsum("ij,ij->i", totals, solved)
    return statistics


def serial_test(rows: ScoreRows) -> TestResult:
    """The score test after filtering out the errors' autocorrelation.

    That is estimated from the restricted fit. The full one absorbs the slow swings that the test
    must not take for steps, and its estimate made the test reject two to four times too often.
    """
    process = Autoregression.of(rows.residuals, rows.restricted)
    whitened = rows.transformed(process.whitened(np.vstack([rows.columns, rows.residuals])))
    name = f"{process.name} robust score"
    return score_tests(name, InMemory.of([IndependentScores.of_rows(whitened)]))[0]
