"""What the reports need from a fitted model, wherever its rows are."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.formula.design import Design
from clusterformula.formula.portable import PortableDesign
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.algebra import Span
from clusterformula.models.averages import AverageSums, Averaging, ClusteredRows
from clusterformula.models.covariance import Covariance, CovarianceSettings
from clusterformula.models.estimators.base import MeanEstimator, Whitener
from clusterformula.models.group_sums import GroupRange
from clusterformula.models.observations import FactorRows
from clusterformula.models.terms import TermChoice, choose_term


class Fitted(ABC):
    """A fit with at least one cluster term."""

    @property
    @abstractmethod
    def design(self) -> Design: ...

    @property
    @abstractmethod
    def data_columns(self) -> list[object]:
        """The labels of the training frame's columns."""

    @property
    @abstractmethod
    def response(self) -> list[str]:
        """The source of each factor on the formula's left."""

    @property
    def outcome(self) -> str | None:
        """For a categorical response, the level that a mean counts."""
        return None

    @property
    def statistic(self) -> str:
        """What a fitted value estimates."""
        return "mean"

    def observed_statistics(self, rows: Chunks[ClusteredRows] | None) -> Floats | None:
        """That `statistic` of each cell's responses, unless it is the mean."""
        return None

    @property
    def has_sampling_weights(self) -> bool:
        """Whether rows have weights that are not numbers of repeats."""
        return False

    @property
    def has_exposure(self) -> bool:
        """Whether means are rates."""
        return False

    @property
    def groupings(self) -> list[Ints]:
        """For each way in which rows are known to be dependent, a code for each counted row."""
        return self.own_groupings

    @property
    def own_groupings(self) -> list[Ints]:
        """Those of the `groupings` that the fit's own covariance allows for."""
        return []

    @property
    def is_grouped(self) -> bool:
        """Whether it has `groupings`, or else blocks whose observations have groups."""
        return bool(self.groupings)

    def in_one_group(self, averaging: Averaging, rows: Chunks[ClusteredRows] | None) -> Bools:
        """Which averages have all their own rows in one group of the fit's own covariance."""
        is_in_one = np.zeros(averaging.k, dtype=bool)
        for groups in self.own_groupings:
            assert rows is not None
            is_in_one |= GroupRange.of(rows.gathered().labels, groups, averaging.k).is_single
        return is_in_one

    def unit_counts(
        self, term: ClusterTerm, rows: Chunks[ClusteredRows] | None = None
    ) -> Ints | None:
        """If the term has unit=, how many units were fitted in each cluster, or cell of `rows`."""
        return None

    @property
    @abstractmethod
    def mean_estimator(self) -> MeanEstimator: ...

    @property
    def score_estimator(self) -> MeanEstimator | None:
        """One whose scores add up to zero at the fit, if there is one."""
        return self.mean_estimator

    @property
    def whitener(self) -> Whitener | None:
        """Of the counted rows, where the fit models their correlation within groups."""
        return None

    @property
    def mean_range(self) -> tuple[float, float]:
        """The values that a mean or a rate can take."""
        low, high = self.mean_estimator.mean_range
        if isinstance(self.link, links.Log):
            return 0.0, (np.inf if self.has_exposure else high)
        return (0.0, 1.0) if isinstance(self.link, links.Logit) else (low, high)

    @property
    @abstractmethod
    def link(self) -> Any:
        """From the mean response to the linear predictor."""

    @property
    @abstractmethod
    def coefficients(self) -> Floats:
        """Of the design's columns."""

    @property
    def averaged_predictor(self) -> tuple[Any, Floats]:
        """The link and the coefficients whose predictions are averaged."""
        return self.link, self.coefficients

    @property
    @abstractmethod
    def span(self) -> Span:
        """Of the design's columns on the fitted rows."""

    @property
    @abstractmethod
    def settings(self) -> CovarianceSettings:
        """The covariance that the fit was asked for."""

    @abstractmethod
    def covariance(self, cov_type: str) -> Covariance:
        """Of the design's coefficients."""

    @abstractmethod
    def clustered_rows(
        self, term: ClusterTerm, averaging: Averaging
    ) -> Chunks[ClusteredRows] | None:
        """The fitted rows, unless they are gone."""

    def average_sums(
        self, term: ClusterTerm, averaging: Averaging, rows: Chunks[ClusteredRows] | None
    ) -> AverageSums:
        assert rows is not None
        return rows.total(averaging.sums)

    def term(self, choice: TermChoice = None) -> ClusterTerm:
        return choose_term(self.design, choice)


class OwnResults(Fitted):
    """A result of this package's making, which users hold in place of statsmodels' own."""

    dropped_row_count: int | None = None
    """How many rows had missing values. Results saved by earlier releases do not know."""

    @property
    @abstractmethod
    def params(self) -> "pd.Series[float]": ...

    @property
    @abstractmethod
    def portable(self) -> PortableDesign:
        """The design, in a form for other processes."""

    @abstractmethod
    def factor_rows(self, purpose: str) -> Chunks[FactorRows]:
        """The fitted rows. If they are gone, the refusal names their `purpose`."""

    @abstractmethod
    def with_column_names(self, names: Mapping[str, str]) -> "OwnResults":
        """A copy that differs only in the names of its coefficients."""
