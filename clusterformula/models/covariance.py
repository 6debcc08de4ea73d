"""Which covariance a fit was asked for, in one spelling, so that it can be asked for again."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.errors import ClusterFormulaError

HC_TYPES = ("HC0", "HC1", "HC2", "HC3")
CLUSTERED_TYPES = ("cluster", "cluster-crv3", "cluster-jk")
_CLASSICAL_TYPES = ("nonrobust", "fixed scale", "naive")
# The last two are a GEE's, as is "naive".
_OTHER_TYPES = ("HAC", "hac-panel", "hac-groupsum", "robust", "bias_reduced")
# statsmodels ignores case, and accepts each of these under a second name.
_SPELLINGS = {
    **{kind.lower(): kind for kind in (*HC_TYPES, "HAC")},
    "nw-panel": "hac-panel",
    "nw-groupsum": "hac-groupsum",
    "fixed_scale": "fixed scale",
}
_PER_ROW = ("groups", "time")
_KEYWORDS = (*_PER_ROW, "maxlags", "weights_func", "use_correction", "scale", "scaling_factor")


class Covariance(NamedTuple):
    """Of a fit's coefficients."""

    matrix: Floats
    df: float
    """Degrees of freedom for t or F, as in the fit's own tests."""
    uses_t: bool

    @property
    def t_df(self) -> float:
        """Infinite where the fit's intervals use the normal distribution."""
        return self.df if self.uses_t else np.inf


@dataclass(frozen=True)
class CovarianceSettings:
    kind: str = "nonrobust"
    keywords: dict[str, Any] = field(default_factory=dict)
    use_t: bool | None = None

    @classmethod
    def of(cls, result: Any) -> "CovarianceSettings":
        stored = getattr(result, "cov_kwds", {})
        keywords = {key: stored[key] for key in _KEYWORDS if stored.get(key) is not None}
        if "maxlags" in stored:
            # None asks for automatic lags, and statsmodels requires the keyword even then.
            keywords["maxlags"] = stored["maxlags"]
        if keywords.keys() & _PER_ROW and stored.get("adjust_df") is False:
            keywords["df_correction"] = False
        if isinstance(keywords.get("groups"), tuple):
            keywords["groups"] = np.column_stack(keywords["groups"])
        kind = spelled(getattr(result, "cov_type", "nonrobust"))
        if kind not in (*_CLASSICAL_TYPES, *HC_TYPES, *CLUSTERED_TYPES, *_OTHER_TYPES):
            raise ClusterFormulaError(
                f"cov_type={result.cov_type!r} is not known here, so it cannot be told which rows "
                "depend on each other. Fit with 'cluster', 'HAC' or 'HC3' instead."
            )
        return cls(kind, keywords, getattr(result, "use_t", None))

    @property
    def is_robust(self) -> bool:
        """Whether the covariance is estimated from the residuals of each row or group."""
        return self.kind not in _CLASSICAL_TYPES

    @property
    def groupings(self) -> list[Ints]:
        """For each way in which the errors are clustered, a code for each row."""
        groups = self.keywords.get("groups")
        if self.kind in (*CLUSTERED_TYPES, "hac-panel") and groups is not None:
            columns = np.asarray(groups).reshape(len(groups), -1).T
            return [group_codes(labels) for labels in columns]
        if "time" not in self.keywords:
            return []
        time = group_codes(self.keywords["time"])
        if self.kind == "hac-panel":
            # statsmodels starts a new unit wherever time goes back.
            return [np.cumsum(np.diff(time, prepend=time[0]) < 0)]
        # Driscoll and Kraay's errors are correlated within periods, and up to so many apart.
        return [time // (2 * (self.lags or 0) + 1)]

    @property
    def is_serial(self) -> bool:
        """Whether the rows, in their order, are one time series."""
        return self.kind == "HAC"

    @property
    def lags(self) -> int | None:
        return self.keywords.get("maxlags")

    def with_kind(self, kind: str) -> "CovarianceSettings":
        return self if kind == self.kind else CovarianceSettings(kind)

    def take(self, rows: Ints) -> "CovarianceSettings":
        keywords = dict(self.keywords)
        for key in keywords.keys() & _PER_ROW:
            keywords[key] = np.asarray(keywords[key])[rows]
        return replace(self, keywords=keywords)

    def fit_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"cov_type": self.kind, "use_t": self.use_t}
        # Discrete models hand even empty keywords on to their optimiser, which complains.
        if self.keywords:
            options["cov_kwds"] = dict(self.keywords)
        return options


def spelled(cov_type: object) -> str:
    lowered = str(cov_type).lower()
    return _SPELLINGS.get(lowered, lowered)


def checked_cov_type(cov_type: object, own: str = "nonrobust") -> str:
    """One of the covariances that need no further keywords, or the fit's own."""
    kind = own if cov_type == "fit" else spelled(cov_type)
    if kind not in ("nonrobust", *HC_TYPES, own):
        raise ClusterFormulaError(
            f"cov_type must be 'fit', 'nonrobust' or one of {', '.join(HC_TYPES)}, not "
            f"{cov_type!r}. For clustered or HAC errors, pass a model fitted with them."
        )
    return kind


def group_codes(labels: Any) -> Ints:
    """Numbers from 0, in the labels' own order where they have one, and -1 for a missing label."""
    labels = np.asarray(labels)
    codes: Ints = pd.factorize(labels, sort=labels.dtype.kind != "O")[0]
    return codes
