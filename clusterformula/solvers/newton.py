"""The one Newton loop. A model supplies only its deviance, score and information.

Each step goes to the minimum of the deviance's quadratic approximation, and is halved while the
deviance rises. Where that curves the wrong way it is taken to curve the right one, so every step
leads downhill. The coefficients should be those of an orthonormal basis.

A deviance can cost as much as the rest, so a model may leave it out until it is asked for. Steps
are then trusted as long as each promises clearly less than the one before.

Near an optimum the promised gains fall fast, and the loop stops once the next is negligible. Where
a coefficient is on its way to infinity, as for a cluster without events, they fall by about the
same factor each time, which is how separation is told.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from clusterformula.arrays import Floats
from clusterformula.chunks import Additive

# As many steps as statsmodels allows. A cluster without events takes about 30.
_MOST_STEPS = 100
# Of the deviance. Coefficients are good to about the root of it, and rounding is near 1e-15.
_TOLERANCE = 1e-12
# A step is the last if the next is expected to gain less than this share of the deviance.
_NEXT_TOLERANCE = 1e-15
# Of the step before. Gains that fall more slowly may have stalled, which only the deviance shows.
_TRUSTED_SHARE = 0.9
# Of the largest pivot of the information. Working weights get so small only near separation.
_SMALL_PIVOT = 1e-8
# Of the largest eigenvalue: a few roundings.
_SINGULAR = 1e-15


class Step(NamedTuple):
    change: Floats
    gain: float
    """The fall in deviance that it promises."""
    is_regular: bool
    """Whether the information is well conditioned."""


@dataclass(frozen=True)
class Equations(Additive):
    """At some coefficients. They add up over chunks."""

    information: Floats
    score: Floats
    deviance: float
    """Infinite where the coefficients are impossible, and else 0 if it was not asked for."""

    def step(self) -> Step:
        """It is NaN after an overflow."""
        if not (np.isfinite(self.information).all() and np.isfinite(self.score).all()):
            return Step(np.full(len(self.score), np.nan), np.nan, is_regular=False)
        if not self.information.any():
            return Step(np.zeros(len(self.score)), 0.0, is_regular=False)
        factor, change, failure = lapack.dposv(self.information, self.score)
        pivots = np.square(np.diag(factor))
        if not failure and pivots.min() > _SMALL_PIVOT * pivots.max():
            return Step(change, float(change @ self.score), is_regular=True)

        curvatures, directions = np.linalg.eigh(self.information)
        sizes = np.abs(curvatures)
        scores = self.score @ directions
        least = _SINGULAR * sizes.max()
        lengths = scores / np.maximum(sizes, least)
        # A direction without information is not taken. But a score in it means that some rows are
        # certain of the wrong outcome, so it counts in the gain.
        change = directions @ np.where(sizes > least, lengths, 0.0)
        return Step(change, float(lengths @ scores), is_regular=False)


class Optimum(NamedTuple):
    coefficients: Floats
    has_converged: bool = True
    is_separated: bool = False
    is_clear: bool = False
    """Whether the gains fell fast, so that any other start would have led here too."""


def newton(
    equations_at: Callable[[Floats, bool], Equations],
    start: Floats,
    size: float,
    *,
    trusts_steps: bool = False,
    is_exact: bool = True,
    safe: Floats | None = None,
) -> Optimum:
    """`equations_at` is told whether the deviance is needed, and `size` is about that of one.

    `is_exact` says that the information is the Hessian, and not just its expectation. `safe` has
    possible coefficients, towards which an impossible `start` is moved.
    """
    accepted = start if safe is None else safe
    proposed = start
    lowest = previous = np.inf
    allowance = _TOLERANCE * size
    for _ in range(_MOST_STEPS):
        with np.errstate(all="ignore"):
            equations = equations_at(proposed, not trusts_steps)
        change, gain, is_regular = equations.step()
        if trusts_steps and (equations.deviance or not gain < _TRUSTED_SHARE * previous):
            # From the last point that was trusted, now with its deviance.
            trusts_steps = False
            proposed = proposed if previous == np.inf else accepted
            lowest = previous = np.inf
            continue
        if not (
            np.isfinite(equations.deviance + gain) and equations.deviance <= lowest + allowance
        ):
            proposed = (proposed + accepted) / 2
            continue

        is_slow = not is_regular or gain > previous / 10
        # Rounding can hide the last gains, as can the edge of the possible coefficients.
        has_stalled = not trusts_steps and lowest - equations.deviance <= allowance
        if is_slow and (gain <= allowance or has_stalled):
            is_diverging = not is_regular or (is_exact and gain <= 10 * allowance)
            return Optimum(proposed + change * (gain <= allowance), is_separated=is_diverging)
        next_gain = gain * (gain / previous) ** (1 + is_exact) if previous < np.inf else gain
        if not is_slow and next_gain <= _NEXT_TOLERANCE * size:
            return Optimum(proposed + change, is_clear=True)
        accepted = proposed
        proposed = accepted + change
        lowest = equations.deviance
        previous = gain
    return Optimum(accepted, has_converged=False)


def inverse_root(information: Floats) -> Floats:
    """R with R @ R.T the inverse, in any units. A direction without information gets a huge one.

    A cluster without events leaves a curvature of about 0, of either sign.
    """
    units = 1 / np.sqrt(np.abs(np.diag(information)) + np.finfo(float).tiny)
    curvatures, directions = np.linalg.eigh(information * np.outer(units, units))
    root: Floats = units[:, None] * directions / np.sqrt(np.abs(curvatures) + np.finfo(float).eps)
    return root
