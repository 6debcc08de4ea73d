"""The three tables of estimates: `cluster_means`, `cluster_contrasts` and `cluster_effects`.

Each reads the fit, says which averages it wants, and lays out the figures that the fit's kind of
response gives for them. A row starts with what it is about: the cluster's size and position. Each
table is a data frame, with its method as the name of its columns and a caption in its attrs.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests, multitest_alias

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.clustering.naming import as_counts
from clusterformula.clustering.options import is_integer
from clusterformula.columns.names import unquoted
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.estimands import effects_estimand, means_estimand
from clusterformula.inference.means import Changes, Means
from clusterformula.inference.variables import ModelVariable, variable_of
from clusterformula.models.base import read_fit
from clusterformula.models.fitted import Fitted
from clusterformula.models.terms import TermChoice, clustered_response
from clusterformula.reporting import captions
from clusterformula.reporting.captions import level_text
from clusterformula.reporting.responses import response_of, with_level


def cluster_means(
    fit: Any,
    adjusted: bool = False,
    alpha: float = 0.05,
    *,
    by: str | None = None,
    term: TermChoice = None,
    cov_type: str | None = None,
) -> pd.DataFrame:
    """Each cluster's size, position and fitted mean response.

    By default the errors allow for unequal variance, overdispersion, sampling weights, the
    sampling of covariates, and any groups or serial correlation that the fit declares. The
    units of a term with ``unit=`` are groups too, and are counted in a column ``units``. The errors
    are conditional on the learned clusters.

    Parameters
    ----------
    fit : results
        A model fitted from a formula with a cluster term.
    adjusted : bool, default False
        By default ``mean`` averages the fitted values of the cluster's own rows. If true, it
        averages the predictions for all fitted rows with only their cluster changed.
    alpha : float, default 0.05
        Intervals have level 1 - alpha.
    by : str, optional
        A column of the data. Each cluster then has a row for each level that occurs in it.
        Adjusted means put all fitted rows at that level too. On Dask, it must be a factor of
        the formula.
    term : int or str, optional
        As in `partition`.
    cov_type : {"fit", "nonrobust", "HC0", "HC1", "HC2", "HC3"}, optional
        Take the errors from a covariance of the coefficients instead, conditional on the
        covariates. "fit" is the fit's own, with intervals that are symmetric on the response scale.

    Returns
    -------
    DataFrame
        By cluster: ``name``, if the term has ``names=``; ``n``; for one column ``center``,
        ``lower`` and ``upper`` (the training range), and ``above`` and ``up_to`` (the breaks), or
        ``center_<name>`` for several; ``observed``, ``mean``, ``se``, ``ci_low`` and ``ci_high``.
        For ``np.log(x)``, headings that start with ``x_`` are in the units of ``x``.

        Means are on the response scale, and use the model's weights. With an exposure,
        or an offset under a log link, they are rates, beside a column ``exposure``. For a
        categorical response, ``outcome`` names the level counted. ``columns.name`` says which
        method gave the errors. They are missing for a cluster of one row, one group or one repeated
        value. A cluster with no events has an exact interval, and no ``se``. Where the model fits
        something other than a mean, ``statistic`` names it. For ``quantreg``, ``observed`` is the
        cluster's own quantile, and ``mean`` averages its rows' fitted quantiles. For ``mnlogit``
        and ``OrderedModel`` the index is the cluster and the ``outcome``, and ``mean`` is that
        outcome's probability.

        A Cox fit gives ``n``, ``events``, and the Kaplan-Meier ``median`` survival with its
        interval, each missing if the curve never falls to a half. Adjusted, ``median`` is that of
        the model's curves averaged over all rows, beside ``observed`` and without an interval.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0, 1, 9, 10], "y": [2, 4, 5, 8]})
    >>> fit = smf.ols("y ~ C(kcluster(x, k=2))", data).fit()
    >>> cf.cluster_means(fit)[["n", "center", "mean"]]  # doctest: +NORMALIZE_WHITESPACE
    robust SEs  n  center  mean
    cluster
    0        2     0.5   3.0
    1        2     9.5   6.5
    """
    fitted = read_fit(fit)
    response = response_of(fitted, alpha, cov_type)
    chosen = fitted.term(term)
    variable = None if by is None else variable_of(fitted, by)
    estimand = means_estimand(fitted, chosen, is_adjusted=adjusted, by=variable)

    def cells(counts: Floats, exposures: Floats) -> pd.DataFrame:
        table = _cluster_columns(fitted, chosen, estimand.clusters, counts, exposures)
        _insert_after_n(table, "events", response.events(estimand, np.arange(len(table))))
        _insert_after_n(table, "units", fitted.unit_counts(chosen, estimand.rows))
        if variable is None:
            return table
        index = chosen.partition.levels
        return table.set_axis(
            with_level(index, estimand.clusters, variable.labels, estimand.levels)
        )

    table = response.means(estimand, cells)
    caption = captions.of_means(response)
    caption["adjustment"] = captions.adjustment(fitted, chosen, adjusted, variable)
    if variable is not None:
        caption["by"] = variable.name
        caption["is_by_modelled"] = bool(variable.factors) or response.is_observed
    return captions.captioned(table, caption, response, chosen)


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
    method = _checked_adjustment(adjust)
    if include_reference and reference is None:
        raise ClusterFormulaError("include_reference=True needs a reference=, such as 'largest'.")
    fitted = read_fit(fit)
    response = response_of(fitted, alpha, cov_type)
    chosen = fitted.term(term)
    own_scale = response.scale(scale)
    estimand = response.contrasted(chosen, adjusted)
    sizes: dict[str, list[float]] = {}

    def tabulate(means: Means) -> pd.DataFrame:
        clusters = _cluster_columns(
            fitted, chosen, estimand.clusters, means.counts, means.exposures
        )
        sizes["n"] = means.counts.tolist()
        if fitted.has_exposure:
            sizes["exposure"] = means.exposures.tolist()
        first, second = _cluster_pairs(means.exposures, reference, chosen.partition.names)
        if include_reference:
            second = estimand.clusters
            first = np.resize(first, len(second))
        found = response.contrasts(estimand, means, (first, second), own_scale)
        table = _pair_columns(chosen, first, second)
        if reference is not None:
            table = table.join(clusters[_size_and_band(clusters)], on="second")
        table = _with_subject(table, fitted)
        table[own_scale] = np.where(first == second, float(own_scale != "difference"), found.values)
        inference = pd.DataFrame({**found.intervals._asdict(), "p_value": found.p_values})
        inference[(first == second) | _is_by_construction(fitted, chosen)] = np.nan
        return table.join(inference).rename_axis(columns=means.estimates.method)

    table = response.tabulated(estimand, tabulate)
    if response.has_outcomes:
        table.insert(2, "outcome", table.index.get_level_values("outcome"))
        table = table.reset_index(drop=True)
    table = table.assign(p_value=_adjusted_p_values(table["p_value"].to_numpy(), method))
    events = response.events(estimand, estimand.clusters)
    if events is not None:
        sizes["events"] = events.tolist()

    caption = captions.of_comparisons(response, own_scale, column=own_scale)
    caption["adjustment"] = captions.adjustment(fitted, chosen, estimand.averaging.is_adjusted)
    caption["sizes"] = sizes
    if table["p_value"].count() > 1 and method != "none":
        caption["p_adjustment"] = method
    return captions.captioned(table, caption, response, chosen)


def _pair_columns(term: ClusterTerm, first: Ints, second: Ints) -> pd.DataFrame:
    table = pd.DataFrame({"first": first, "second": second})
    names = term.partition.names
    if names is not None:
        table["first_name"] = np.array(names)[first]
        table["second_name"] = np.array(names)[second]
    return table


def _is_by_construction(fitted: Fitted, term: ClusterTerm) -> bool:
    """Clusters differ in what they were made from, which needs no test."""
    return bool(clustered_response(fitted.design, term, fitted.response, fitted.data_columns))


def _size_and_band(clusters: pd.DataFrame) -> list[str]:
    """Headings. A transformed column has a second pair of breaks, in its own units, which wins."""
    sizes = [heading for heading in ("n", "exposure") if heading in clusters]
    if "up_to" not in clusters:
        return sizes
    return [*sizes, *clusters.filter(regex="(above|up_to)$").columns[-2:]]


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
    fitted = read_fit(fit)
    response = response_of(fitted, alpha, cov_type)
    chosen = fitted.term(term)
    changed = variable_of(fitted, variable)
    estimand = effects_estimand(fitted, chosen, changed)
    own_scale = response.scale(scale)
    position = _reference_position(changed, reference)
    names = _contrast_names(changed, position, own_scale)
    k = chosen.partition.k
    changes = Changes.of(k, estimand.averaging.k // k, position)
    rows, codes = np.divmod(np.arange(k * len(names)), len(names))

    def tabulate(means: Means) -> pd.DataFrame:
        effects = response.effects(estimand, means, changes, own_scale)
        sizes = (totals_by(estimand.clusters, own) for own in (means.counts, means.exposures))
        clusters = _cluster_columns(fitted, chosen, np.arange(k), *sizes)
        _insert_after_n(clusters, "events", response.events(estimand, estimand.clusters))
        _insert_after_n(clusters, "units", fitted.unit_counts(chosen))
        table = clusters.iloc[rows].copy()
        if len(names) > 1:
            table.index = with_level(clusters.index, rows, changed.labels.delete(position), codes)
        table["contrast"] = np.array(names)[codes]
        table["effect"] = effects.found.values
        inference = {**effects.found.intervals._asdict(), "p_value": effects.found.p_values}
        # Without an interaction, any differences follow from the link and not from the data.
        inference["p_equal"] = effects.p_equal[codes] if changed.interacts_with(chosen) else np.nan
        if _is_by_construction(fitted, chosen):
            inference = dict.fromkeys(inference, np.nan)
        return table.assign(**inference).rename_axis(columns=effects.method)

    table = response.tabulated(estimand, tabulate)
    if table["effect"].isna().all():
        raise ClusterFormulaError(
            f"The effect of {variable} cannot be estimated in any cluster: within each, it is "
            "constant or coincides with other terms, such as fixed effects."
        )
    table.attrs["scale"] = own_scale

    caption = captions.of_comparisons(response, own_scale, column="effect")
    caption["adjustment"] = captions.adjustment(fitted, chosen, True, changed)
    caption["has_other_arms"] = len(names) > 1
    caption["subject"] = f"effect of {unquoted(changed.name)}"
    if changed.is_quantity:
        caption["subject"] = f"effect {names[0]}"
    elif len(names) == 1:
        caption["subject"] += f" ({names[0]})"
    return captions.captioned(table, caption, response, chosen)


def _contrast_names(variable: ModelVariable, reference: int, scale: str) -> list[str]:
    if variable.is_quantity:
        return [f"per unit of {unquoted(variable.name)}"]
    levels = [level_text(level) for level in variable.labels]
    first = levels.pop(reference)
    sign = "-" if scale == "difference" else "/"
    return [f"{level} {sign} {first}" for level in levels]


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


def _cluster_columns(
    fitted: Fitted, term: ClusterTerm, clusters: Ints, counts: Floats, exposures: Floats
) -> pd.DataFrame:
    """The sizes and position of each of `clusters`, and what the model estimates in it."""
    table = term.partition.geometry()
    if len(clusters) > len(table):
        table = table.iloc[clusters].copy()
    start = int("name" in table)
    table.insert(start, "n", as_counts(counts))
    if fitted.has_exposure:
        table.insert(start + 1, "exposure", exposures)
    return _with_subject(table, fitted)


def _insert_after_n(table: pd.DataFrame, heading: str, counts: Ints | None) -> None:
    if counts is not None:
        table.insert(list(table).index("n") + 1, heading, counts)


def _with_subject(table: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    if fitted.outcome:
        table = table.assign(outcome=fitted.outcome)
    if fitted.statistic != "mean":
        table = table.assign(statistic=fitted.statistic)
    return table


def _cluster_pairs(
    sizes: Floats, reference: int | str | None, names: tuple[str, ...] | None
) -> tuple[Ints, Ints]:
    """The first and second cluster of each pair. A reference is the first of all its pairs.

    `sizes` are weighted exposures, which without weights or an exposure count the rows.
    """
    k = len(sizes)
    if reference is None:
        first, second = np.triu_indices(k, 1)
        return first, second
    if isinstance(reference, str) and names and reference in names:
        reference = names.index(reference)
    elif isinstance(reference, str) and reference == "largest":
        reference = int(np.argmax(sizes))
    if not is_integer(reference) or reference not in range(k):
        raise ClusterFormulaError(
            f"reference must be a cluster from 0 to {k - 1}, {'its name, ' if names else ''}or "
            f"'largest', not {reference!r}."
        )
    return np.full(k - 1, reference), np.delete(np.arange(k), int(reference))


def _checked_adjustment(adjust: str | None) -> str:
    method = str(adjust).lower()
    if method != "none" and method not in multitest_alias:
        raise ClusterFormulaError(
            f"adjust must be None or a method such as 'holm', 'bonferroni' or 'fdr_bh', "
            f"not {adjust!r}. For means adjusted for covariates, pass adjusted=True."
        )
    return method


def _adjusted_p_values(p_values: Floats, method: str) -> Floats:
    """Pairs that have no p-value do not count."""
    adjusted = p_values.copy()
    is_tested = ~np.isnan(p_values)
    if method == "holm":
        adjusted[is_tested] = _holm(p_values[is_tested])
    elif method != "none" and is_tested.any():
        adjusted[is_tested] = multipletests(p_values[is_tested], method=method)[1]
    return adjusted


def _holm(p_values: Floats) -> Floats:
    """statsmodels' own runs the garbage collector, which takes longer than all the rest."""
    order = np.argsort(p_values)
    steps = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(steps, 1.0)[np.argsort(order)]
