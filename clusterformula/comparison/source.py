"""What the comparison needs from the place where the rows are, and what it holds of each fit.

A `Source` says only where the chunks, folds and fits come from: there is one for memory and one for
Dask. A `Specification` is one formula, solved, and `TrainingFits` has them all on the same rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.digits import number
from clusterformula.formula.design import Design, Terms
from clusterformula.models.covariance import Covariance, CovarianceSettings
from clusterformula.solvers.estimator import Estimator, Result, Solution, Solved, TrainingFit
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.rows import FactorRows, Layout


@dataclass(frozen=True, kw_only=True)
class Request:
    """The keywords of `compare`, as the user gave them."""

    cv: Any
    repeats: int | None
    groups: Any
    seed: int
    progress: bool
    test: Any = None
    test_columns: Mapping[str, Any] | None = None
    cov_type: str | None = None


class Prepared(NamedTuple):
    """Designs, on the rows that all of them can use."""

    designs: dict[str, Design]
    rows: Chunks[FactorRows]
    factorizations: dict[str, Factorization]
    offered: int
    """The number of rows in the data."""
    notes: Sequence[str] = ()


class Specification(NamedTuple):
    formula: str
    design: Design
    factorization: Factorization
    solution: Solution

    @property
    def solved(self) -> Solved:
        return Solved(self.design.blocks, self.factorization, self.solution)


class Split(NamedTuple):
    """Training and held-out rows, with whatever the formulas learn taken from training alone."""

    layouts: list[Layout | None]
    """One for each specification; None if training has too few distinct rows for its clusters."""
    train: Chunks[FactorRows]
    test: Chunks[FactorRows]


@dataclass(frozen=True)
class Scheme:
    """How rows were held out, as far as the intervals depend on it."""

    description: str
    is_shuffled: bool = True
    """Whether the folds were dealt at random. If not, a fold's rows may resemble each other."""
    appearances: float = 1.0
    """How often a held-out observation is held out."""
    group_sizes: Floats | None = None
    """By group code, how many independent observations it stands for, if not one."""


@dataclass(frozen=True)
class Splits:
    scheme: Scheme
    splits: Iterable[Split]
    notes: list[str] = field(default_factory=list)
    """Complete only once `splits` has been run through."""


class Source(ABC):
    """Formulas, their data and their kind of model."""

    model_name: str
    estimator: Estimator
    settings: CovarianceSettings
    formulas: dict[str, str]
    """By specification, the user's own text."""
    response: list[str]
    outcome: str | None = None
    """For a categorical response, the level that is modelled."""
    design: Design | None
    """The one to derive `linear` and `combined` from, if they are wanted."""
    examples: pd.DataFrame
    """Rows that show each column's type and range: all of them, or a few."""
    given_terms: dict[str, Terms]
    """Of the other specifications."""

    @abstractmethod
    def prepare(self, terms: Mapping[str, Terms]) -> Prepared:
        """The designs for `terms`. The other methods refer to those of the latest call."""

    @abstractmethod
    def results(self, specifications: Mapping[str, Specification]) -> Mapping[str, Result]:
        """Each specification's fitted model, for the user. It may be fitted only when read."""

    @abstractmethod
    def covariance(self, result: Result, cov_type: str) -> tuple[Floats, Covariance]:
        """The coefficients of one of `results`, with a covariance that only its class can give."""

    @property
    def has_units(self) -> bool:
        """Whether a term of some specification clusters whole units."""
        return False

    def groupings(self, request: Request) -> list[Ints]:
        """For each way in which the rows are known to be grouped, a code for each in memory."""
        return []

    def grouped_rows(self, request: Request, rows: Chunks[FactorRows]) -> list[Chunks[FactorRows]]:
        """For each way in which `rows` are known to be grouped, the rows with those groups."""
        return [rows.map(partial(_in_groups, groups)) for groups in self.groupings(request)]

    @abstractmethod
    def splits(self, designs: Mapping[str, Design], request: Request) -> Splits:
        """The folds that `request` asks for."""

    @abstractmethod
    def test_rows(
        self, specifications: Mapping[str, Specification], request: Request
    ) -> tuple[Chunks[FactorRows], list[str]]:
        """The rows of `request.test`, and notes on how they were read."""


def _in_groups(groups: Ints, rows: FactorRows) -> FactorRows:
    return rows._replace(observations=replace(rows.observations, groups=groups))


@dataclass(frozen=True)
class TrainingFits:
    rows: Chunks[FactorRows]
    specifications: Mapping[str, Specification]
    results: Mapping[str, Result]
    fits: dict[str, TrainingFit]

    @classmethod
    def of(
        cls, source: Source, specifications: Mapping[str, Specification], rows: Chunks[FactorRows]
    ) -> "TrainingFits":
        results = source.results(specifications)
        solved = {name: own.solved for name, own in specifications.items()}
        fits = source.estimator.training_fits(rows, solved)
        for name, fit in fits.items():
            if fit.has_failed or fit.is_perfect:
                # statsmodels may refuse such a fit, which must not wait until it is read.
                results.get(name)
        return cls(rows, specifications, results, fits)

    @property
    def dispersion_source(self) -> str | None:
        """The specification whose dispersion all likelihoods use, where they must share one.

        With its own dispersion, a worse fit excuses its own deviance. So the largest model's
        serves for all, as in the QAIC of Burnham and Anderson (2002).
        """
        sound = [name for name, fit in self.fits.items() if not (fit.has_failed or fit.is_perfect)]
        if not any(self.fits[name].is_dispersion_plugged_in for name in sound):
            return None
        return max(sound, key=lambda name: (self.fits[name].parameters, -self.fits[name].deviance))

    def log_likelihood(self, name: str) -> float:
        """Comparable between the specifications."""
        if self.dispersion_source is None:
            return self.fits[name].log_likelihood
        largest = self.fits[self.dispersion_source]
        saturated = largest.log_likelihood + largest.deviance / (2 * largest.dispersion)
        if not np.isfinite(saturated):
            # Some quasi-likelihoods have no constant, and only differences matter.
            saturated = 0.0
        return saturated - self.fits[name].deviance / (2 * largest.dispersion)

    def notes(self) -> list[str]:
        notes = [
            f"The {name} fit did not converge, or has means that its family does not allow, so its "
            f"figures are unreliable. {fit.remedy}"
            for name, fit in self.fits.items()
            if fit.has_failed
        ]
        notes += [
            f"In the {name} fit the columns separate an outcome, as when a cluster never has it. "
            "Its probabilities hold, but some coefficients are infinite in theory, so their values "
            "and Wald tests mean nothing."
            for name, own in self.specifications.items()
            if own.solution.least_probability
        ]
        if any(fit.has_sampling_weights and fit.dispersion == 1 for fit in self.fits.values()):
            notes.append(
                "AIC and BIC are statsmodels' own, and grow with the weights. Under sampling "
                "weights, go by the tests and the held-out error."
            )
        if self.dispersion_source is not None:
            dispersion = number(self.fits[self.dispersion_source].dispersion, 3)
            notes.append(
                f"AIC and BIC use the dispersion of {self.dispersion_source}, {dispersion}, for "
                "every specification."
            )
        return notes
