"""A GLM whose steps start from a fit to a sample, for rows that are slow to pass over."""

import zlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks, InMemory
from clusterformula.models.estimators.base import Solution
from clusterformula.models.estimators.generalized_linear import GeneralizedLinear
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations

# A start from so many rows is good to two digits, which leaves about three steps.
_SAMPLE_ROWS = 50_000
# Numbers in the sample of a wide design: 16 MB, and as much again for its rare rows.
_SAMPLE_CELLS = 2_000_000


class SampledStart(GeneralizedLinear):
    """The sample takes one pass. It decides only how many more there are, not the solution."""

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        if start is None:
            wanted = min(_SAMPLE_ROWS, _SAMPLE_CELLS / max(factorization.columns.shape[1], 1))
            sample = rows.total(partial(_Sample.of, wanted / factorization.rows)).rows()
            rough = super().solve(InMemory.of(sample), Factorization.of(sample))
            start = rough.coefficients if rough.has_converged else None
        return super().solve(rows, factorization, start)

    solve_from = solve


@dataclass(frozen=True)
class _Sample:
    tables: list[Floats]
    """From each block: the response, the weights, the offset, and then the columns."""

    @classmethod
    def of(cls, share: float, rows: DesignRows) -> "_Sample":
        """Rare cells and rare events are drawn more often, or the sample would separate them."""
        response = rows.observations.response
        cells = rows.by_cells()
        strata = 2 * (cells.cells if cells else 0) + (response == 0)
        sizes = np.bincount(strata)
        even_size = len(strata) / max(int(np.count_nonzero(sizes)), 1)
        chances = np.minimum(share * np.maximum(even_size / sizes[strata], 1.0), 1.0)
        # Seeded by the block itself, so that a repeated task draws the same rows.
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
