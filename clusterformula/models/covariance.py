"""Which covariance a fit was asked for, and which rows depend on each other.

`CovarianceSettings` reads a fit's cov_type and keywords in one spelling, so that they can be asked
for again, and refuses those it does not know. A grouping is a code from 0 for each row. Groups come
from a fit's covariance or model, from groups=, or from a term's unit=.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.columns.mistyped import is_blank
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import Design
from clusterformula.formula.term import ClusterTerm
from clusterformula.solvers.group_sums import group_codes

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


def is_within(finer: Ints, coarser: Ints) -> bool:
    """Whether each of the `finer` groups lies in one of the `coarser`."""
    example = np.empty(finer.max() + 1, dtype=coarser.dtype)
    example[finer] = coarser
    return np.array_equal(example[finer], coarser)


def with_units(groupings: Sequence[Ints], units: Iterable[Ints]) -> list[Ints]:
    """The groupings and the units. Where one lies within another, the coarser serves for both."""
    merged = list(groupings)
    for codes in units:
        if not any(is_within(codes, groups) for groups in merged):
            merged = [groups for groups in merged if not is_within(groups, codes)]
            merged.append(codes)
    return merged


class Groups(NamedTuple):
    labels: Any
    """An array with the user's own label for each row."""
    codes: Ints
    description: str
    is_given: bool
    """Whether they came from groups=, rather than from the fit."""
    column: str | None = None
    name: str = "the groups of the clustered errors"
    read: Callable[[pd.DataFrame], Ints | None] | None = None
    """Gives the codes of other rows, where the formula says how."""

    @classmethod
    def of_fit(cls, codes: Ints, is_in_model: bool, column: str | None) -> "Groups":
        """The model itself has groups, or else only its covariance."""
        name = "the model's groups" if is_in_model else "the groups of the clustered errors"
        return cls(codes, codes, f"{name} whole", is_given=False, column=column, name=name)

    @classmethod
    def given(cls, groups: Any, frame: pd.DataFrame, rows: Ints) -> "Groups":
        """From a column's name, or from a label for each row of `frame`."""
        column = None
        if isinstance(groups, str):
            if groups not in frame:
                raise ClusterFormulaError(f"groups={groups!r} is not a column of the data.")
            column = groups
            groups = frame[column]
        if isinstance(groups, pd.Series) and not groups.index.equals(frame.index):
            if not (groups.index.is_unique and frame.index[rows].isin(groups.index).all()):
                raise ClusterFormulaError(
                    "The index of groups does not match the data's. Name a column, or pass an "
                    "array."
                )
            groups = groups.reindex(frame.index)
        labels = np.asarray(groups)
        if labels.shape != (len(frame),):
            raise ClusterFormulaError(
                f"groups needs one label for each of the data's {len(frame)} rows, not shape "
                f"{labels.shape}."
            )
        codes = group_codes(labels[rows])
        if codes.min() < 0 or (labels.dtype.kind in "OU" and any(map(is_blank, set(labels[rows])))):
            raise ClusterFormulaError(
                "groups has missing values or blank text. Drop those rows, or give them a group."
            )
        description = f"whole groups of {column}" if column else "whole groups"
        return cls(labels[rows], codes, description, is_given=True, column=column)

    def straddle(self, first: Ints, second: Ints) -> bool:
        """Whether some group has rows among both."""
        return bool(np.isin(self.codes[first], self.codes[second]).any())


def groups_in_each(labels: Ints, groups: Ints, count: int = 0) -> Ints:
    """How many groups have rows with each label, from 0 to at least `count` - 1."""
    count = max(count, int(labels.max()) + 1)
    return np.bincount(np.unique(groups.astype(np.int64) * count + labels) % count, minlength=count)


def unit_groups(design: Design, frame: pd.DataFrame, rows: Ints) -> list[Groups]:
    """Those of each term with unit=, on these `rows` of `frame`."""
    found = []
    for term in design.clusters:
        codes = _unit_codes(design, term, frame) if term.may_have_units else None
        if codes is None:
            continue
        own = pd.factorize(codes[rows], sort=True)[0]
        name = f"units of {term.call.keywords['unit']}"
        groups = Groups(
            labels=own,
            codes=own,
            description=f"whole {name}",
            is_given=False,
            name=f"the {name}",
            read=partial(_unit_codes, design, term),
        )
        found.append(groups)
    return found


def _unit_codes(design: Design, term: ClusterTerm, frame: pd.DataFrame) -> Ints | None:
    """The rows without a unit, which no model with the term uses, share a code of their own."""
    with own_errors():
        units = design.columns_of(term, frame).units
    if units is None:
        return None
    return np.where(units.codes < 0, len(units.labels), units.codes)
