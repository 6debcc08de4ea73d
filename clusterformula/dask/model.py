"""What a fit on Dask is, apart from its formula: its family, and the columns that it names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from clusterformula.arrays import Bools, Floats
from clusterformula.dask.groups import GroupColumn
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Values
from clusterformula.models.row_arguments import by_keyword
from clusterformula.solvers.estimator import MeanEstimator
from clusterformula.solvers.glm import GeneralizedLinear, SampledStart
from clusterformula.solvers.least_squares import LeastSquares
from clusterformula.solvers.rows import FactorRows, first_level, is_weight, observed, with_trials

_GROUPLESS = "groupless"


@dataclass(frozen=True)
class Setup:
    family: Any = None
    """None for least squares."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """By keyword, such as "weights" or "exposure", the column that has its numbers."""
    groups: str | None = None

    @classmethod
    def of(cls, family: Any = None, groups: str | None = None, **named: str | None) -> "Setup":
        columns = {keyword: name for keyword, name in named.items() if name is not None}
        model = cls(family, columns, groups)
        if "exposure" in columns:
            model.require_log_link()
        return model

    def require_log_link(self) -> None:
        if not isinstance(self.link, links.Log):
            raise ClusterFormulaError(
                f"exposure= needs a log link, not {type(self.link).__name__}. Use offset=."
            )

    @property
    def name(self) -> str:
        if self.family is not None:
            return f"GLM ({type(self.family).__name__})"
        return "WLS" if "weights" in self.columns else "OLS"

    @property
    def link(self) -> Any:
        return links.Identity() if self.family is None else self.family.link

    @property
    def named(self) -> dict[str, str]:
        """`columns`, and that of the groups."""
        if self.groups is None:
            return dict(self.columns)
        return {**self.columns, "groups": self.groups}

    def require_columns(self, frame: Any) -> None:
        for keyword, name in self.named.items():
            require_column(keyword, name, frame)

    def for_test_rows(self, columns: Any, renamed: Any) -> tuple["Setup", list[str]]:
        """As it reads a frame with other `columns`, and notes. `renamed` is test_columns=."""
        named = {**self.named, **by_keyword({} if renamed is None else renamed, list(self.named))}
        notes = []
        for keyword, name in list(named.items()):
            if isinstance(name, str) and name in columns:
                continue
            if name is self.named[keyword] and is_weight(keyword):
                notes.append(
                    f"The model's {keyword} are not a column of both frames, so test rows count "
                    "equally. Name them in test_columns=."
                )
                del named[keyword]
            else:
                raise ClusterFormulaError(
                    f"The test rows need their {keyword} too. For a fit on Dask, name their "
                    f"column, as in test_columns={{{keyword!r}: {self.named[keyword]!r}}}."
                )
        groups = named.pop("groups", None)
        return Setup(self.family, named, groups), notes

    def estimator(self, is_binary: bool) -> MeanEstimator:
        """`is_binary` says whether each response is 0 or 1."""
        if self.family is None:
            return LeastSquares()
        return SampledStart(self.family, is_binary and isinstance(self.family, families.Binomial))

    def outcome(self, response: list[str]) -> str | None:
        """For a categorical response with these columns, the level that is modelled."""
        outcome = first_level(response)
        if len(response) == 1 or (
            len(response) == 2 and isinstance(self.family, families.Binomial)
        ):
            return outcome
        if outcome is not None:
            raise ClusterFormulaError(
                f"The response {outcome.partition('[')[0]} is text, boolean or categorical, with "
                f"{len(response)} levels. The formula needs one numeric response: code it "
                "as 0 and 1."
            )
        raise ClusterFormulaError(
            'The formula needs one numeric response, as in "y ~ C(kcluster(x))".'
        )

    def rows(
        self, chunk: pd.DataFrame, endog: Floats, values: Values, groups: GroupColumn | None
    ) -> tuple[FactorRows, int]:
        """The complete rows that carry weight, and how many rows are incomplete."""
        arguments = {key: numbers(key, chunk[name]) for key, name in self.columns.items()}
        frequencies = arguments.get("freq_weights")
        if frequencies is not None and (frequencies % 1 > 0).any():
            raise ClusterFormulaError(
                f"freq_weights={self.columns['freq_weights']!r} has fractions, which cannot be "
                "numbers of repeats. Pass it as weights=."
            )
        observations = with_trials(observed(endog, arguments), endog)
        if groups is not None:
            is_groupless = chunk[groups.name].isna().to_numpy()
            extras = {**observations.extras, _GROUPLESS: is_groupless.astype(float)}
            observations = replace(observations, groups=groups.keys(chunk), extras=extras)
        rows = FactorRows.complete(observations, values)
        incomplete = len(chunk) - len(rows.observations)
        if self.columns or len(endog) > 1:
            is_counted: Bools = rows.observations.weights != 0
            if not is_counted.all():
                rows = rows.take(np.flatnonzero(is_counted))._replace(dropped=rows.dropped)
        self._require_usable(rows, groups)
        return rows, incomplete

    def _require_usable(self, rows: FactorRows, groups: GroupColumn | None) -> None:
        observations = rows.observations
        if groups is not None and observations.extras.pop(_GROUPLESS).any():
            raise ClusterFormulaError(
                f"groups={groups.name!r} has missing values. Drop those rows, or give them a group."
            )
        if "exposure" in self.columns and np.isinf(observations.offset).any():
            raise ClusterFormulaError(
                f"exposure={self.columns['exposure']!r} is 0 on some rows, in which nothing can "
                "happen. Drop those rows."
            )

    def require_in_range(self, rows: FactorRows, response: str) -> None:
        if self.family is None:
            return
        low, high = GeneralizedLinear(self.family, is_binary=False).mean_range
        values = rows.observations.response
        if ((values < low) | (values > high) | (rows.observations.weights < 0)).any():
            raise ClusterFormulaError(
                f"The response {response} has values outside {low:g} to {high:g}, which the "
                f"{type(self.family).__name__} family does not allow. Recode it, or change family=."
            )


def require_column(keyword: str, name: Any, frame: Any) -> None:
    if not isinstance(name, str):
        raise ClusterFormulaError(
            f'On Dask, {keyword} must name a column of the frame, as in {keyword}="name". '
            "Add the values as a column with frame.assign."
        )
    if name not in getattr(frame, "columns", ()):
        raise ClusterFormulaError(f"{keyword}={name!r} is not a column of the data.")


def numbers(keyword: str, column: "pd.Series[Any]") -> Floats:
    """A column of weights, offsets or exposures, with NaN where it is missing."""
    where = f"{keyword}={column.name!r}"
    if column.dtype.kind in "Mm":
        raise ClusterFormulaError(
            f"{where} holds times. Convert it to a number, as by dividing by pd.Timedelta(days=1)."
        )
    try:
        values: Floats = column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        raise ClusterFormulaError(f"{where} is not numeric. Convert it to numbers.") from None
    if np.isinf(values).any():
        raise ClusterFormulaError(
            f"{where} has infinite values. Replace them with NaN to drop those rows."
        )
    if (is_weight(keyword) or keyword == "exposure") and (values < 0).any():
        raise ClusterFormulaError(f"{where} has negative values. Correct or drop those rows.")
    return values
