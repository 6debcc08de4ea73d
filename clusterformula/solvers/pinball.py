"""The coefficients with the least pinball loss, by an interior point method.

This is the Frisch-Newton method of Portnoy and Koenker (1997). It solves the dual programme:
maximise y'a for a in [0, 1], subject to X'a = (1 - q) X'1. Each of its 10 to 30 steps is
O(rows * columns**2). Where several coefficients are equally good, it ends between them.
"""

from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats

_MOST_STEPS = 200
# The duality gap for each row, in units of the mean absolute least-squares residual.
_TOLERANCE = 1e-11
# Steps stop this far along the way to a bound.
_DAMPING = 0.9995
# Of the response: least-squares residuals this small are rounding error.
_PERFECT_FIT = 1e-13


class PinballFit(NamedTuple):
    coefficients: Floats
    scores: Floats
    """q for a row above the fit, q - 1 below, and on it what makes them orthogonal to the columns.

    These are the regression rank scores of Gutenbrunner and Jureckova (1992), centred.
    """
    has_converged: bool


class _Point(NamedTuple):
    """A point of the programme, or a step between two."""

    coefficients: Floats
    ranks: Floats
    """Shape (2, rows): a and 1 - a."""
    parts: Floats
    """Shape (2, rows): the negative and the positive part of each residual."""

    @property
    def gap(self) -> float:
        return float(np.vdot(self.ranks, self.parts))

    def moved(self, step: "_Point") -> "_Point":
        primal = _step_length(self.ranks, step.ranks)
        dual = _step_length(self.parts, step.parts)
        return _Point(
            coefficients=self.coefficients + dual * step.coefficients,
            ranks=self.ranks + primal * step.ranks,
            parts=self.parts + dual * step.parts,
        )


def least_pinball(basis: Floats, response: Floats, q: float) -> PinballFit:
    """`basis` is orthonormal, with shape (rank, rows)."""
    count = len(response)
    least_squares = basis @ response
    residuals = response - least_squares @ basis
    unit = np.abs(residuals).mean()
    if unit <= _PERFECT_FIT * np.abs(response).mean():
        return PinballFit(least_squares, np.zeros(count), has_converged=True)
    residuals /= unit
    point = _Point(
        coefficients=np.zeros(len(basis)),
        ranks=np.outer([1 - q, q], np.ones(count)),
        parts=np.maximum([-residuals, residuals], 0.0) + 0.1,
    )
    for _ in range(_MOST_STEPS):
        if not point.gap > _TOLERANCE * count:
            break
        point = _next_point(basis, point)
    return PinballFit(
        coefficients=least_squares + unit * point.coefficients,
        scores=point.ranks[0] - (1 - q),
        has_converged=point.gap <= _TOLERANCE * count,
    )


def _next_point(basis: Floats, point: _Point) -> _Point:
    """Mehrotra's predictor and corrector, which share one matrix."""
    ratios = point.parts / point.ranks
    weights = 1 / ratios.sum(axis=0)
    inverse = np.linalg.pinv((basis * weights) @ basis.T, 1e-15, hermitian=True)

    def step_to(products: Floats | float) -> _Point:
        """Newton's step towards these products of ranks and parts."""
        changes = products / point.ranks - point.parts
        pull = changes[0] - changes[1]
        coefficients = inverse @ (basis @ (weights * pull))
        rise = weights * (pull - coefficients @ basis)
        ranks = np.array([rise, -rise])
        return _Point(coefficients, ranks, changes - ratios * ranks)

    predictor = step_to(0.0)
    centring = (point.moved(predictor).gap / point.gap) ** 3
    target = centring * point.gap / point.ranks.size
    return point.moved(step_to(target - predictor.ranks * predictor.parts))


def _step_length(values: Floats, changes: Floats) -> float:
    """At most 1, and short of where any of the positive `values` would reach 0."""
    fastest_fall = float(-(changes / values).min())
    return _DAMPING / max(fastest_fall, _DAMPING)
