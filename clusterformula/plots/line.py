"""The curve that a model would fit with a column itself in place of its clusters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats
from clusterformula.formula.design import Values, take_rows
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.factorization import Factorization
from clusterformula.models.local_fit import LocalFit
from clusterformula.models.observations import DesignRows, Observations
from clusterformula.models.responses import exposure_of
from clusterformula.models.variables import Variable


class _Terms(NamedTuple):
    """Columns, shape (columns, rows)."""

    fixed: Floats
    multipliers: Floats
    """Those that the clusters were multiplied by, and the line now is."""


@dataclass(frozen=True)
class Line:
    fitted: LocalFit
    term: ClusterTerm
    by: Variable | None
    keeps_terms: bool
    """Whether it has the model's other terms, and is averaged over them as adjusted means are."""

    def label(self, shape: str) -> str:
        return shape if isinstance(self.fitted.link, links.Identity) else f"{shape} in the link"

    def heights(self, columns: Floats, grid: Floats) -> list[Floats]:
        """At the points of `grid`, for each level of `by`. Both have a row for each column."""
        observations = self.fitted.design_rows.observations
        if self.keeps_terms:
            coefficients = self._solved(observations, self._terms({}), columns)
            variants = [{}] if self.by is None else self.by.at_each_level()
            return [
                self._averaged(observations, self._terms(variant), coefficients, grid)
                for variant in variants
            ]
        codes = np.zeros(len(observations)) if self.by is None else self.by.levels.codes
        heights = []
        for code in np.unique(codes):
            rows = np.flatnonzero(codes == code)
            own = observations.take(rows)
            terms = _Terms(np.ones((1, len(rows))), np.ones((1, len(rows))))
            coefficients = self._solved(own, terms, columns[:, rows])
            heights.append(self._averaged(own, terms, coefficients, grid))
        return heights

    def _terms(self, variant: Values) -> _Terms:
        """With the factors in `variant` changed."""
        fitted = self.fitted
        factor = self.term.factor
        count = len(fitted.counted)
        fixed: list[Floats] = [np.ones((1, count))]
        multipliers = []
        for block in fitted.design.blocks:
            others = {code: own for code, own in block.parts.items() if code != factor}
            if factor not in block.parts and not others.keys() & variant.keys():
                fixed.append(fitted.design_rows.columns[block.columns])
                continue
            values = take_rows(fitted.rows.values([block]), fitted.counted) if others else {}
            built = block._replace(parts=others).build({**values, **variant}, count)
            fixed.append(built)
            if factor in block.parts:
                multipliers.append(built)
        return _Terms(np.vstack(fixed), np.vstack(multipliers))

    def _averaged(
        self, observations: Observations, terms: _Terms, coefficients: Floats, grid: Floats
    ) -> Floats:
        on_fixed, on_multiplied = np.split(coefficients, [len(terms.fixed)])
        intercepts = on_fixed @ terms.fixed + observations.offset
        slopes = on_multiplied.reshape(len(grid), -1) @ terms.multipliers
        lines = np.vstack([intercepts, slopes])
        link = self.fitted.link
        weights = observations.weights / (observations.weights @ exposure_of(observations, link))
        if isinstance(link, links.Identity) or not np.ptp(lines, axis=1).any():
            # One average row then stands for all.
            lines = np.average(lines, axis=1, weights=weights, keepdims=True)
            weights = weights.sum(keepdims=True)
        with np.errstate(all="ignore"):
            return np.array([weights @ link.inverse(np.append(1, at) @ lines) for at in grid.T])

    def _solved(self, observations: Observations, terms: _Terms, columns: Floats) -> Floats:
        """On a basis of the columns, since some are redundant. NaN if the slope then is too."""
        multiplied = [column * terms.multipliers for column in columns]
        rows = DesignRows(observations, np.vstack([terms.fixed, *multiplied]))
        factorization = Factorization.of(rows)
        slopes = np.kron(np.eye(len(columns)), terms.multipliers.mean(axis=1, keepdims=True))
        if not factorization.span.determines(np.pad(slopes, ((len(terms.fixed), 0), (0, 0)))).all():
            return np.full(len(rows.columns), np.nan)
        basis = factorization.span.coefficients * np.sqrt(factorization.weight)
        on_basis = self.fitted.adapter.fit_line(rows.with_columns(basis.T @ rows.columns))
        coefficients: Floats = basis @ on_basis
        return coefficients
