"""Coefficient names that a reader of a paper can follow."""

from collections.abc import Sequence
from typing import Any

from clusterformula.columns import as_frame
from clusterformula.columns.names import unquoted
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design
from clusterformula.models.adapters import adapter_for
from clusterformula.models.designs import has_clusters
from clusterformula.models.fitted import OwnResults
from clusterformula.models.local_fit import checked_for_tables
from clusterformula.models.relabel import with_column_names, with_names_changed
from clusterformula.reporting.labeller import Labeller, Naming
from clusterformula.reporting.outcome import outcome_notes
from clusterformula.reporting.row_labels import escaper
from clusterformula.reporting.summary import ReadableSummary


def coefficient_names(fit: Any) -> dict[str, str]:
    """A readable name for each coefficient of a fit; those without a cluster term keep theirs.

    A cluster has the name that it was given. Otherwise it is named, in 45 characters at most, by
    its training range or, on several columns, by its number and what sets it apart.
    Contrasts other than reference coding say what they compare, or keep the engine's suffix.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0, 1, 9, 10], "y": [2, 4, 5, 8]})
    >>> cf.coefficient_names(smf.ols("y ~ C(kcluster(x, k=2))", data).fit())
    {'Intercept': 'Intercept', 'C(kcluster(x, k=2))[T.1]': 'x 9 to 10 (k=2)'}
    """
    design = checked_for_tables(fit)[1]
    names = Labeller([design]).namings()[0].names
    # A dispersion or a threshold has no column in the design.
    parameters = getattr(getattr(fit, "params", None), "index", [])
    return {**names, **{name: name for name in parameters if name not in names}}


def summary(fit: Any, **options: Any) -> ReadableSummary:
    """The fit's own summary with readable names, within 120 columns.

    Notes give the reference cluster, and the number of rows that were dropped. Keywords such as
    ``alpha`` go to ``fit.summary``. The fit is not changed.
    """
    shown, design, changes = checked_for_tables(fit)
    names, notes = Labeller([design]).namings()[0]
    notes += _outcome_notes(shown)
    dropped = _dropped_row_count(fit)
    if dropped:
        rows = "1 row was" if dropped == 1 else f"{dropped:,} rows were"
        notes.append(f"{rows} dropped for missing values.")
    notes += changes
    if _ignores_units(shown, design):
        notes.append(
            "These are the fit's own errors, which take the rows of one unit as independent. Fit "
            "with cov_type='cluster', or use cluster_contrasts."
        )
    return ReadableSummary(_own_summary(_renamed(shown, names), options), notes)


def _own_summary(fit: Any, options: dict[str, Any]) -> Any:
    try:
        return fit.summary(**options)
    except NotImplementedError:
        raise ClusterFormulaError(
            "statsmodels has no summary of this result, as for a penalised fit. Rename its params "
            "with cf.coefficient_names(fit)."
        ) from None
    except (TypeError, AttributeError) as error:
        if isinstance(fit, OwnResults) or fit.model.exog is not None:
            raise
        raise ClusterFormulaError(
            "statsmodels' summary needs the training rows, which remove_data deleted. Use the fit "
            "from before that. One saved by cf.save keeps its summary, unless it is a phreg, gee "
            "or mixedlm."
        ) from error


def relabel(fits: Sequence[Any], *, escape: str | None = None) -> list[Any]:
    """Copies of fits with readable coefficient names, for summary_col, stargazer and maketables.

    Those tools match rows by name, and ``C(kcluster(x))[T.1]`` is a different cluster in each
    sample. Here clusters from different partitions never share a name. Where the names would not
    sort in cluster order, each starts with its cluster's number. A fit with nothing to rename is
    returned as it is.

    Parameters
    ----------
    fits : list of results
        All the columns of one table.
    escape : {"latex", "html"}, optional
        Escape the names of all coefficients and responses, for a renderer that does not.
    """
    escaped = escaper(escape)
    return [
        with_names_changed(_renamed(fit, naming.names), escaped) for fit, naming in _namings(fits)
    ]


def table_notes(fits: Sequence[Any], *, escape: str | None = None) -> list[str]:
    """The notes for a table of ``relabel(fits)``: each reference cluster, named as the rows are.

    Parameters
    ----------
    fits, escape
        As in `relabel`.
    """
    escaped = escaper(escape)
    notes = []
    for fit, naming in _namings(fits):
        notes += naming.notes
        if naming.names:
            notes += _outcome_notes(fit)
    return list(map(escaped, dict.fromkeys(notes)))


def _namings(fits: Sequence[Any]) -> list[tuple[Any, Naming]]:
    """Each fit as a table shows it. One without a cluster term has no names."""
    if not isinstance(fits, Sequence):
        raise ClusterFormulaError(
            "relabel takes a list of all the fits in one table, as in cf.relabel([fit]). So does "
            "table_notes."
        )
    checked = {
        position: checked_for_tables(fit) for position, fit in enumerate(fits) if has_clusters(fit)
    }
    labeller = Labeller([design for _, design, _ in checked.values()], is_for_tables=True)
    named = [(fit, Naming({}, [])) for fit in fits]
    for position, naming in zip(checked, labeller.namings(), strict=True):
        shown, _, changes = checked[position]
        named[position] = (shown, naming._replace(notes=naming.notes + changes))
    return named


def _renamed(fit: Any, names: dict[str, str]) -> Any:
    """The other rows and the response lose their quoting. A cluster's given name keeps any."""
    labels = {label for name, label in names.items() if label != name}
    if names:
        fit = with_column_names(fit, names)
    return with_names_changed(fit, lambda name: name if name in labels else unquoted(name))


def _ignores_units(fit: Any, design: Design) -> bool:
    has_units = any(term.partition.membership for term in design.clusters)
    return has_units and not adapter_for(fit).groupings


def _outcome_notes(fit: Any) -> list[str]:
    return outcome_notes(adapter_for(fit).outcome) if hasattr(fit, "model") else []


def _dropped_row_count(fit: Any) -> int | None:
    """None if the fit no longer knows."""
    if isinstance(fit, OwnResults):
        return fit.dropped_row_count
    if fit.model.exog is None:
        return None
    # Of an unknown class, such as a truncated one, exog may lack other rows too.
    kept = fit.model.exog if adapter_for(fit).is_known else fit.model.data.orig_exog
    return len(as_frame(fit.model.data.frame)) - len(kept)
