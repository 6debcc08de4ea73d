"""Do the clusters come back when the rows are resampled?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.bootstrap import Bootstrap
from clusterformula.clustering.options import is_integer
from clusterformula.clustering.resampling import SamplingUnits
from clusterformula.clustering.training import is_usable
from clusterformula.columns.table import Units
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.base import Model, read_model
from clusterformula.models.covariance import Groups, is_within, unit_groups, with_units
from clusterformula.models.terms import TermChoice
from clusterformula.progress import tracked
from clusterformula.solvers.group_sums import group_codes

_DISSOLVED_OVERLAP = 0.5


def stability(
    fit: Any,
    *,
    resamples: int = 100,
    groups: Any = None,
    seed: int = 0,
    term: TermChoice = None,
    progress: bool = True,
) -> pd.DataFrame:
    """How well each cluster is found again in bootstrap samples of the training rows.

    Each sample is scaled and clustered afresh with the same k, and each cluster is matched with
    its most similar new one. Cuts through a smooth column can be very stable, so the table also
    says whether a cluster is set apart from the others by a dip in density.

    Whole groups are resampled if there are any. Otherwise rows are, each with its weight. A row
    counts as several observations only under the model's ``freq_weights``.

    Parameters
    ----------
    fit : results
        A model fitted in memory from a formula with a learned cluster term.
    resamples : int, default 100
        The number of bootstrap samples.
    groups : str or array_like, optional
        Rows with the same label are resampled together. Clustered errors, ``mixedlm`` and ``gee``
        supply their own. With ``unit=``, units are resampled whole, or in groups that hold them.
    seed : int, default 0
        Seeds the resampling.
    term : int or str, optional
        As in `partition`.
    progress : bool, default True
        Show a bar if the work takes more than two seconds.

    Returns
    -------
    DataFrame
        By cluster: with ``names=``, ``name``; ``n``; with ``unit=``, ``units``;
        ``jaccard``, the mean overlap with its match, from 0 to 1;
        ``dissolved``, the share of samples with an overlap of 0.5 or less; and ``separated``.
    """
    if not is_integer(resamples) or resamples < 1:
        raise ClusterFormulaError(f"resamples must be a positive integer, not {resamples!r}.")
    fitted = read_model(fit)
    chosen = fitted.term(term)
    if chosen.method.is_fixed:
        raise ClusterFormulaError(
            f"The clusters of {chosen.call} are given, not learned, so resampling cannot move them."
        )
    columns, row_values = fitted.rows.term_inputs(chosen)
    weights = row_values.get("weights")
    used = np.flatnonzero(is_usable(columns, weights))
    groupings = _groupings(fitted, groups, used)
    if columns.units is not None:
        groupings = _holding_units(groupings, columns.units, used, is_given=groups is not None)
    sampling = SamplingUnits(_counts(fitted, weights), groupings)
    method = chosen.method.for_samples_of(chosen.partition)
    bootstrap = Bootstrap(method, chosen.partition.rule, columns, weights, sampling)
    is_separated = bootstrap.is_separated()
    rng = np.random.default_rng(seed)
    rounds = tracked(range(resamples), "Resampling", progress)
    overlaps = np.array([bootstrap.overlaps(rng) for _ in rounds])
    table = {
        "n": chosen.partition.sizes,
        "jaccard": overlaps.mean(axis=0),
        "dissolved": (overlaps <= _DISSOLVED_OVERLAP).mean(axis=0),
        "separated": is_separated,
    }
    membership = chosen.partition.membership
    if membership is not None:
        table = {"n": membership.row_counts, "units": table.pop("n"), **table}
    if chosen.partition.names is not None:
        table = {"name": list(chosen.partition.names), **table}
    return pd.DataFrame(table)


def _holding_units(groupings: list[Ints], units: Units, used: Ints, is_given: bool) -> list[Ints]:
    """Those that hold several units, each whole. Without any, the units themselves are drawn."""
    codes = units.codes[used]
    coarser = [groups for groups in groupings if not is_within(groups[used], codes)]
    holding = [groups for groups in coarser if is_within(codes, groups[used])]
    if is_given and len(holding) < len(coarser):
        raise ClusterFormulaError(
            f"groups= cuts across the units of {units.name}, which are resampled whole. Leave it "
            "out, or give groups that each hold whole units."
        )
    return holding


def _counts(fitted: Model, weights: Floats | None) -> Floats | None:
    """The observations that each row of the frame stands for, unless that is one throughout."""
    fitted_counts = fitted.observations.counts
    if (fitted_counts == 1).all():
        return None
    kept = fitted.rows.kept
    if weights is not None and np.array_equal(weights[kept], fitted_counts):
        return weights  # These cover the rows that the model dropped as well.
    counts = np.ones(len(fitted.rows.frame))
    counts[kept] = np.where(fitted_counts > 0, fitted_counts, 1.0)
    return counts


def _groupings(fitted: Model, groups: Any, used: Ints) -> list[Ints]:
    """Codes for the rows of the frame, of which those `used` were clustered."""
    frame = fitted.rows.frame
    if groups is None:
        groupings = [_extended(codes, fitted, used) for codes in fitted.declared_groupings]
    else:
        given = np.zeros(len(frame), dtype=np.intp)
        given[used] = Groups.given(groups, frame, used).codes
        groupings = [given]
    units = unit_groups(fitted.design, frame, np.arange(len(frame)))
    groupings = with_units(groupings, [own.codes for own in units])
    if any(np.ptp(codes[used]) == 0 for codes in groupings):
        raise ClusterFormulaError(
            "All the clustered rows are in one group, so resampling groups cannot move the "
            "clusters. Give groups= labels for at least two."
        )
    return groupings


def _extended(fitted_codes: Ints, fitted: Model, used: Ints) -> Ints:
    """The fit knows no group for a row that was clustered, but that the model dropped.

    A column that groups the fitted rows in the same way supplies it. Failing that, such a row is
    a group of its own.
    """
    frame = fitted.rows.frame
    kept = fitted.rows.kept
    codes: Ints = np.full(len(frame), -1, dtype=np.intp)
    codes[kept] = fitted_codes
    if (codes[used] < 0).any():
        matches = (own for own in _codes_of_columns(frame) if _is_alike(own[kept], fitted_codes))
        codes = next(matches, codes)
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def _codes_of_columns(frame: pd.DataFrame) -> Iterator[Ints]:
    """Of each column, and each level of the index."""
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    for labels in [*(column for _, column in frame.items()), *levels]:
        try:
            yield group_codes(labels)
        except TypeError:  # It holds values such as lists, which cannot be labels.
            continue


def _is_alike(first: Ints, second: Ints) -> bool:
    """Whether both put the same rows together."""
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])
