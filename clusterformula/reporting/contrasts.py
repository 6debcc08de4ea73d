"""Differences and ratios between clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.contrasts import Contrasts, contrasts
from clusterformula.inference.hazard_ratios import hazard_ratios
from clusterformula.inference.means import Means
from clusterformula.models.estimands import means_estimand
from clusterformula.models.fitted import Fitted
from clusterformula.models.local_fit import read_fit
from clusterformula.models.terms import TermChoice, clustered_response
from clusterformula.reporting.cells import check_alpha, cluster_columns, with_subject
from clusterformula.reporting.means import tabulated_means
from clusterformula.reporting.pairs import adjusted_p_values, checked_adjustment, cluster_pairs
from clusterformula.reporting.paper import captions
from clusterformula.reporting.survival import as_survival_fit, event_counts, require_hazard_scale


def cluster_contrasts(
    fit: Any,
    adjust: str | None = "holm",
    adjusted: bool = False,
    alpha: float = 0.05,
    *,
    scale: str | None = None,
    reference: int | str | None = None,
    include_reference: bool = False,
    term: TermChoice = None,
    cov_type: str | None = None,
) -> pd.DataFrame:
    """The difference or ratio between the means of every two clusters.

    Parameters
    ----------
    fit, adjusted, alpha, term, cov_type
        As in `cluster_means`.
    adjust : str or None, default "holm"
        How p-values allow for the number of pairs: any method of statsmodels' ``multipletests``,
        or None. Intervals are for one pair at a time.
    scale : {"difference", "ratio", "odds_ratio"}, default "difference"
        It names the estimate's column. Ratios are tested on the log scale. A Cox fit has only
        "hazard_ratio", which always holds the model's other terms fixed.
    reference : int, str or "largest", optional
        Give only the pairs of this cluster, by number or by name, with it as ``first``. Each row
        then also has the size of ``second`` and, on one column, its band. "largest" has the most
        exposure or weight, or else the most rows.
    include_reference : bool, default False
        Give the reference a row too, with a difference of 0 or a ratio of 1, as in a rating table.

    Returns
    -------
    DataFrame
        By pair: ``first``, ``second``, the estimate (second minus, or over, first), ``se``,
        ``ci_low``, ``ci_high`` and ``p_value``; and with ``names=``, ``first_name`` and
        ``second_name``. Plain means are compared by Welch's t. Where the
        response is itself a clustering column, only the estimate is given. For ``mnlogit`` and
        ``OrderedModel`` each pair has a row for each ``outcome``, and `adjust` counts them all.
    """
    method = checked_adjustment(adjust)
    check_alpha(alpha)
    if include_reference and reference is None:
        raise ClusterFormulaError("include_reference=True needs a reference=, such as 'largest'.")
    fitted = read_fit(fit)
    chosen = fitted.term(term)
    layout = _Layout(fitted, chosen, reference, include_reference)

    survival = as_survival_fit(fitted)
    own_scale = "hazard_ratio" if survival else scale or "difference"
    sizes: dict[str, list[float]] = {}

    def tabulate(means: Means) -> pd.DataFrame:
        sizes["n"] = means.counts.tolist()
        if fitted.has_exposure:
            sizes["exposure"] = means.exposures.tolist()
        pairs = layout.pairs(means.exposures)
        found = contrasts(means.estimates, *pairs, scale=own_scale, alpha=alpha)
        table = layout.table(found, own_scale, counts=means.counts, exposures=means.exposures)
        return table.rename_axis(columns=means.estimates.method)

    if survival:
        require_hazard_scale(scale)
        counts = np.bincount(survival.labels(chosen)).astype(float)
        sizes["n"] = counts.tolist()
        sizes["events"] = event_counts(survival, survival.labels(chosen)).tolist()
        first, second = layout.pairs(counts)
        found, errors = hazard_ratios(
            survival, chosen, first=first, second=second, alpha=alpha, cov_type=cov_type
        )
        table = layout.table(found, own_scale, counts=counts, exposures=counts)
        table = table.rename_axis(columns=errors)
    else:
        estimand = means_estimand(fitted, chosen, is_adjusted=adjusted)
        table = tabulated_means(fitted, estimand, cov_type, tabulate)
    if "outcome" in table.index.names:
        table.insert(2, "outcome", table.index.get_level_values("outcome"))
        table = table.reset_index(drop=True)
    table = table.assign(p_value=adjusted_p_values(table["p_value"].to_numpy(), method))
    caption = captions.of_comparisons(fitted, own_scale, column=own_scale)
    caption["adjustment"] = captions.adjustment(fitted, chosen, adjusted or survival is not None)
    caption["sizes"] = sizes
    if table["p_value"].count() > 1 and method != "none":
        caption["p_adjustment"] = method
    return captions.captioned(table, caption, fitted=fitted, term=chosen, alpha=alpha)


@dataclass(frozen=True)
class _Layout:
    fitted: Fitted
    term: ClusterTerm
    reference: int | str | None
    has_reference_row: bool

    def pairs(self, exposures: Floats) -> tuple[Ints, Ints]:
        """`exposures` are weighted. Without weights or an exposure they count the rows."""
        first, second = cluster_pairs(exposures, self.reference, self.term.partition.names)
        if self.has_reference_row:
            second = np.arange(len(exposures))
            return np.resize(first, len(second)), second
        return first, second

    def table(
        self, found: Contrasts, scale: str, *, counts: Floats, exposures: Floats
    ) -> pd.DataFrame:
        """With unadjusted p-values."""
        fitted = self.fitted
        first, second = self.pairs(exposures)
        table = pd.DataFrame({"first": first, "second": second})
        names = self.term.partition.names
        if names is not None:
            table["first_name"] = np.array(names)[first]
            table["second_name"] = np.array(names)[second]
        if self.reference is not None:
            clusters = cluster_columns(
                fitted,
                self.term,
                clusters=np.arange(len(counts)),
                counts=counts,
                exposures=exposures,
            )
            table = table.join(clusters[_size_and_band(clusters)], on="second")
        table = with_subject(table, fitted)
        is_reference = first == second
        table[scale] = np.where(is_reference, float(scale != "difference"), found.values)
        inference = pd.DataFrame({**found.intervals._asdict(), "p_value": found.p_values})
        inference[is_reference] = np.nan
        if clustered_response(fitted.design, self.term, fitted.response, fitted.data_columns):
            # Clusters differ in what they were made from by construction, which needs no test.
            inference[:] = np.nan
        return table.join(inference)


def _size_and_band(clusters: pd.DataFrame) -> list[str]:
    """Headings. A transformed column has a second pair of breaks, in its own units, which wins."""
    sizes = [heading for heading in ("n", "exposure") if heading in clusters]
    if "up_to" not in clusters:
        return sizes
    return [*sizes, *clusters.filter(regex="(above|up_to)$").columns[-2:]]
