"""A treatment's effect, or a slope, in each cluster."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.columns.names import unquoted
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.effects import Changes, Effects, estimate_effects
from clusterformula.inference.hazard_ratios import hazard_effects
from clusterformula.inference.means import Means
from clusterformula.models.averages import ClusteredRows
from clusterformula.models.estimands import Estimand, effects_estimand
from clusterformula.models.fitted import Fitted
from clusterformula.models.local_fit import read_fit
from clusterformula.models.responses import exposure_of
from clusterformula.models.terms import TermChoice, clustered_response
from clusterformula.models.variables import ModelVariable, variable_of
from clusterformula.reporting.cells import (
    check_alpha,
    cluster_columns,
    insert_after_n,
    level_text,
    with_level,
)
from clusterformula.reporting.outcome import for_each_outcome
from clusterformula.reporting.paper import captions
from clusterformula.reporting.survival import as_survival_fit, event_counts, require_hazard_scale


def cluster_effects(
    fit: Any,
    variable: str,
    alpha: float = 0.05,
    *,
    scale: str | None = None,
    reference: Hashable | None = None,
    term: TermChoice = None,
    cov_type: str | None = None,
) -> pd.DataFrame:
    """A variable's effect in each cluster, with the test that all clusters share one.

    An effect is averaged over the cluster's own rows, on the response scale, with every row kept
    in its cluster. For a categorical variable, or one that is always 0 or 1, it is the change from
    the first level to each other. For any other number it is the slope.

    Parameters
    ----------
    fit : results
        A fitted model, usually from a formula like ``y ~ treat * kcluster(x)``.
    variable : str
        A column of the data, which changes wherever the formula uses it; or a factor's own text,
        such as ``"np.log(dose)"``. On Dask, it must be a factor, and in no other.
    alpha, term, cov_type
        As in `cluster_means`.
    scale : {"difference", "ratio", "odds_ratio"}, default "difference"
        How the means at two levels are compared. A Cox fit has only "hazard_ratio".
    reference : optional
        The level from which changes are measured, if not the first.

    Returns
    -------
    DataFrame
        By cluster, and by level if there are three or more: the cluster's size and position;
        ``contrast``, which says what is compared; ``effect``, ``se``, ``ci_low``, ``ci_high`` and
        an unadjusted ``p_value``. ``p_equal`` tests that this contrast is the same in all
        clusters, on this scale. It is missing unless the formula has the variable's interaction
        with the cluster term. An effect that the data cannot give, as in a cluster with no treated
        rows, is missing, and left out of the test. ``attrs["scale"]`` holds the scale.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0] * 4 + [9] * 4, "treat": [0, 0, 1, 1] * 2})
    >>> data["y"] = [1, 3, 2, 4, 1, 3, 7, 9]
    >>> fit = smf.ols("y ~ treat * kcluster(x, k=2)", data).fit()
    >>> cf.cluster_effects(fit, "treat")["effect"].round(6).tolist()
    [1.0, 6.0]
    """
    check_alpha(alpha)
    fitted = read_fit(fit)
    chosen = fitted.term(term)
    changed = variable_of(fitted, variable)
    estimand = effects_estimand(fitted, chosen, changed)
    survival = as_survival_fit(fitted)
    if survival:
        require_hazard_scale(scale)
    layout = _Layout(
        fitted=fitted,
        term=chosen,
        estimand=estimand,
        variable=changed,
        reference=_reference_position(changed, reference),
        scale="hazard_ratio" if survival else scale or "difference",
    )

    def tabulate(means: Means) -> pd.DataFrame:
        is_own = cov_type is not None
        return layout.table(
            estimate_effects(
                means, layout.changes, scale=layout.scale, alpha=alpha, is_own_covariance=is_own
            )
        )

    if survival:
        effects = hazard_effects(survival, estimand, layout.changes, alpha=alpha, cov_type=cov_type)
        table = layout.table(effects)
    else:
        table = for_each_outcome(fitted, estimand, cov_type, tabulate)
    if table["effect"].isna().all():
        raise ClusterFormulaError(
            f"The effect of {variable} cannot be estimated in any cluster: within each, it is "
            "constant or coincides with other terms, such as fixed effects."
        )
    table.attrs["scale"] = layout.scale
    return captions.captioned(table, layout.caption, fitted=fitted, term=chosen, alpha=alpha)


def _reference_position(variable: ModelVariable, reference: Hashable | None) -> int:
    if variable.is_quantity:
        if reference is not None:
            raise ClusterFormulaError(
                f"{variable.name} is a number, whose slope has no reference level. Leave "
                f"reference= out, or write C({variable.name}) in the formula."
            )
        return 0
    levels = list(variable.labels)
    if len(levels) < 2:
        raise ClusterFormulaError(
            f"{variable.name} is {levels[0]!r} on all the fitted rows. An effect needs rows at "
            "a second level."
        )
    if reference is not None and reference not in levels:
        raise ClusterFormulaError(
            f"reference must be a level of {variable.name}, one of {levels}, not {reference!r}."
        )
    return 0 if reference is None else levels.index(reference)


@dataclass(frozen=True, kw_only=True)
class _Layout:
    fitted: Fitted
    term: ClusterTerm
    estimand: Estimand
    variable: ModelVariable
    reference: int
    scale: str

    @property
    def changes(self) -> Changes:
        count = 1 if self.variable.is_quantity else len(self.variable.labels)
        return Changes.of(self.term.partition.k, count, self.reference)

    @property
    def caption(self) -> captions.Caption:
        caption = captions.of_comparisons(self.fitted, self.scale, column="effect")
        caption["adjustment"] = captions.adjustment(self.fitted, self.term, True, self.variable)
        first, *others = self._contrast_names()
        caption["has_other_arms"] = bool(others)
        caption["subject"] = f"effect of {unquoted(self.variable.name)}"
        if self.variable.is_quantity:
            caption["subject"] = f"effect {first}"
        elif not others:
            caption["subject"] += f" ({first})"
        return caption

    def table(self, effects: Effects) -> pd.DataFrame:
        k, count = self.changes.second.shape
        rows, codes = np.divmod(np.arange(k * count), count)
        clusters = self._clusters()
        table = clusters.iloc[rows].copy()
        if count > 1:
            others = self.variable.labels.delete(self.reference)
            table.index = with_level(clusters.index, rows, others, codes)
        table["contrast"] = np.array(self._contrast_names())[codes]
        table["effect"] = effects.found.values
        inference = {
            **effects.found.intervals._asdict(),
            "p_value": effects.found.p_values,
            "p_equal": effects.p_equal[codes],
        }
        table = table.assign(**inference)
        fitted = self.fitted
        if not self.variable.interacts_with(self.term):
            # Whatever differences there are then follow from the link, and not from the data.
            table["p_equal"] = np.nan
        if clustered_response(fitted.design, self.term, fitted.response, fitted.data_columns):
            table[list(inference)] = np.nan
        return table.rename_axis(columns=effects.method)

    def _clusters(self) -> pd.DataFrame:
        fitted = self.fitted
        _, averaging, rows, clusters = self.estimand
        assert rows is not None
        counts, exposures = rows.total(partial(_cluster_sizes, clusters, averaging.link))
        table = cluster_columns(
            fitted,
            self.term,
            clusters=np.arange(self.term.partition.k),
            counts=counts,
            exposures=exposures,
        )
        survival = as_survival_fit(fitted)
        if survival:
            insert_after_n(table, "events", event_counts(survival, survival.labels(self.term)))
        insert_after_n(table, "units", fitted.unit_counts(self.term))
        return table

    def _contrast_names(self) -> list[str]:
        if self.variable.is_quantity:
            return [f"per unit of {unquoted(self.variable.name)}"]
        levels = [level_text(level) for level in self.variable.labels]
        reference = levels.pop(self.reference)
        sign = "-" if self.scale == "difference" else "/"
        return [f"{level} {sign} {reference}" for level in levels]


def _cluster_sizes(clusters: Ints, link: Any, block: ClusteredRows) -> tuple[Floats, Floats]:
    """Counts and exposures. `clusters` has the cluster of each average."""
    observations = block.rows.observations
    labels = clusters[block.labels]
    k = int(clusters[-1]) + 1
    exposures = observations.weights * exposure_of(observations, link)
    return totals_by(labels, observations.counts, k), totals_by(labels, exposures, k)
