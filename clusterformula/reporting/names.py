"""Coefficient names that a reader of a paper can follow, in this package's tables and in others'.

A `Labeller` names the cluster coefficients of all the fits in one table together, so that clusters
of different partitions never share a name. Other packages match and sort rows by their text, and
escape little, so labels are made to keep their order and to stay text. A fit is never changed.
"""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering import naming as default_names
from clusterformula.clustering.partition import Partition
from clusterformula.columns import as_frame
from clusterformula.columns.names import unquoted
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design
from clusterformula.models.base import checked_for_tables, model_of
from clusterformula.models.fitted import (
    OwnResults,
    has_clusters,
    with_column_names,
    with_names_changed,
)
from clusterformula.reporting.responses import outcome_notes
from clusterformula.reporting.summary import ReadableSummary
from clusterformula.tables import latex_text

_OPENS_A_TAG = re.compile(r"<(?=[A-Za-z/!?])")


def letters(position: int) -> str:
    """A to Z, then AA, BB and so on."""
    repeats, letter = divmod(position, len(ascii_uppercase))
    return ascii_uppercase[letter] * (repeats + 1)


def _sorts_by_rank(ranks: Mapping[str, int]) -> bool:
    """Whether labels that are sorted as text, as stargazer does, have ascending ranks."""
    alone = [ranks[label] for label in sorted(ranks)]
    in_interactions = [ranks[label] for label in sorted(ranks, key=lambda label: label + ":")]
    return alone == in_interactions == sorted(alone)


def _sorts_in_groups(groups: Mapping[str, Hashable]) -> bool:
    """Whether sorting keeps each group's labels together."""
    runs = [group for group, _ in groupby(sorted(groups), groups.get)]
    return len(runs) == len(set(runs))


def _sorting_prefixes(counts: Sequence[int]) -> list[list[str]]:
    """For groups with these many ranks, what to put before each label to make it sort."""
    groups = [letters(position) for position in range(len(counts))] if len(counts) > 1 else [""]
    return [
        [f"{group}{rank:0{len(str(count - 1))}}. " for rank in range(count)]
        for group, count in zip(groups, counts, strict=True)
    ]


def _is_misread(name: str) -> bool:
    """maketables takes a colon for an interaction, and final brackets for a factor's level."""
    return ":" in name or name.endswith("]")


def _escaper(escape: str | None) -> Callable[[str], str]:
    if escape is None:
        return _without_tags
    if escape == "html":
        return html.escape
    if escape == "latex":
        return _for_latex
    raise ClusterFormulaError(f"escape must be 'latex', 'html' or None, not {escape!r:.60}.")


def _without_tags(name: str) -> str:
    """After a space, a browser shows the sign as it is. stargazer escapes nothing in HTML."""
    return _OPENS_A_TAG.sub("< ", name)


def _for_latex(name: str) -> str:
    """A bracket is harmless unless it opens the row, and maketables reads levels from them."""
    return re.sub(r"(?<!^)\{([\[\]])\}", r"\1", latex_text(name))


class Naming(NamedTuple):
    names: dict[str, str]
    notes: list[str]


class _Use(NamedTuple):
    """A cluster term in one block of a design."""

    partition: Partition
    columns: list[str]
    coding: Floats
    piece: re.Pattern[str]
    """Finds the term's part of a column's name, and captures the engine's suffix."""
    suffixes: list[str]
    is_interaction: bool


class _Meanings(NamedTuple):
    """By suffix, what a coefficient estimates and the cluster or rank that it sorts by."""

    labels: list[str]
    ranks: list[int]
    note: str = ""


class Labeller:
    """Coefficients of different partitions never get the same label.

    With `is_for_tables`, the labels also suit packages that sort and parse them.
    """

    def __init__(self, designs: Sequence[Design], is_for_tables: bool = False) -> None:
        # Comparing partitions is slow, so the first of several equal ones stands for them all.
        first: dict[Partition, Partition] = {}
        self._uses_by_design = [list(_uses_in(design, first)) for design in designs]
        self._uses = [use for uses in self._uses_by_design for use in uses]
        self._designs = designs
        self._is_for_tables = is_for_tables
        self._partitions = list(first)
        self._other_names = {
            name for design in designs for name in map(unquoted, design.column_names)
        }
        self._prefixes = {part: [""] * part.k for part in self._partitions}
        self._sets: dict[Partition, str] = {}
        self._choose_tags()
        self._choose_sets()
        if is_for_tables and not self._sorts_in_order():
            prefixes = _sorting_prefixes([part.k for part in self._partitions])
            self._prefixes = dict(zip(self._partitions, prefixes, strict=True))
            self._sets = {}  # The prefixes have letters of their own.

    def namings(self) -> list[Naming]:
        """One for each design."""
        return list(map(self._naming, self._designs, self._uses_by_design))

    def _naming(self, design: Design, uses: list[_Use]) -> Naming:
        names = {name: name for name in design.column_names}
        labels: dict[str, list[tuple[re.Match[str], str]]] = defaultdict(list)
        notes = []
        for use in uses:
            meanings = self._meanings(use)
            notes.append(meanings.note)
            for name in use.columns:
                match = use.piece.search(name)
                assert match is not None
                labels[name].append((match, meanings.labels[use.suffixes.index(match[1])]))
        for name, found in labels.items():
            parts = []
            start = 0
            for match, label in sorted(found, key=lambda own: own[0].start()):
                parts += [unquoted(name[start : match.start()]), label]
                start = match.end()
            names[name] = "".join([*parts, unquoted(name[start:])])
        return Naming(names, [note for note in dict.fromkeys(notes) if note])

    def _choose_tags(self) -> None:
        """k and the linkage. Given names have no tag, unless they clash."""
        self._tags = {
            part: "" if part.names else default_names.tag(part.k, part.tree)
            for part in self._partitions
        }
        for part in self._clashing():
            if part.names:
                self._tags[part] = (
                    part.space.own_names[0] if len(part.columns) == 1 else f"k={part.k}"
                )

    def _choose_sets(self) -> None:
        """A letter for each partition that could be mistaken for another."""
        keys = {part: (*part.space.own_names, tag) for part, tag in self._tags.items()}
        uses = Counter(keys.values())
        clashing = self._clashing() | {
            part for part in self._partitions if uses[keys[part]] > 1 and not part.names
        }
        # A longer tag leaves less room for the names, which may then clash in turn.
        while clashing - self._sets.keys():
            for part in self._partitions:
                if part in clashing - self._sets.keys():
                    self._sets[part] = f"set {letters(len(self._sets))}"
            clashing = self._clashing()

    def _clashing(self) -> set[Partition]:
        owners = defaultdict(set)
        for use in self._uses:
            for label in self._meanings(use).labels:
                owners[label].add(use.partition)
        shared = [
            own for label, own in owners.items() if len(own) > 1 or label in self._other_names
        ]
        return set().union(*shared)

    def _sorts_in_order(self) -> bool:
        """Only partitions of the same columns and k may be mixed, as two samples' are."""
        ranks: dict[Partition, dict[str, int]] = defaultdict(dict)
        for use in self._uses:
            meanings = self._meanings(use)
            ranks[use.partition].update(zip(meanings.labels, meanings.ranks, strict=True))
        groups = {label: (*part.columns, part.k) for part, own in ranks.items() for label in own}
        return _sorts_in_groups(groups) and all(map(_sorts_by_rank, ranks.values()))

    def _meanings(self, use: _Use) -> _Meanings:
        part = use.partition
        prefixes = self._prefixes[part]
        tag = ", ".join(filter(None, [self._tags[part], self._sets.get(part)]))
        if tag:
            tag = f" ({tag})"
        width = default_names.LONGEST_NAME - len(prefixes[0] + tag)
        words = _Words(part, prefixes, tag, width, self._is_for_tables)
        labels, ranks, note = words.meanings(use.coding, use.suffixes, use.is_interaction)
        labels = [prefixes[rank] + label + tag for rank, label in zip(ranks, labels, strict=True)]
        return _Meanings(labels, ranks, note)


def _uses_in(design: Design, first: dict[Partition, Partition]) -> Iterator[_Use]:
    for term in design.clusters:
        partition = first.setdefault(term.partition, term.partition)
        # The factor's source, between colons, and then the engine's suffix.
        piece = re.compile(rf"(?<![^:]){re.escape(term.factor)}([^:]*)")
        for block in design.blocks:
            if term.is_whole_factor and term.factor in block.parts:
                columns = list(design.column_names[block.columns])
                suffixes = dict.fromkeys(own for name in columns for own in piece.findall(name))
                coding = design.coding(term, block)
                yield _Use(partition, columns, coding, piece, list(suffixes), len(block.parts) > 1)


class _Words(NamedTuple):
    """Says what one partition's coefficients estimate, in `width` characters before the `tag`."""

    partition: Partition
    prefixes: list[str]
    tag: str
    width: int
    is_for_tables: bool

    def meanings(self, coding: Floats, suffixes: list[str], is_interaction: bool) -> _Meanings:
        """Worked out from the coding matrix."""
        k = self.partition.k
        full = coding if coding.shape[1] == k else np.column_stack([np.ones(k), coding])
        if full.shape == (k, k) and np.linalg.matrix_rank(full) == k and suffixes:
            # Each coefficient as a combination of the cluster means.
            combinations = np.linalg.inv(full)[k - coding.shape[1] :]
            levels = combinations.argmax(axis=1)
            baselines = np.eye(k)[levels] - combinations
            others = baselines.argmax(axis=1)
            if np.allclose(baselines, 0) and is_interaction:
                return self._within(levels)
            if np.allclose(baselines, 0):
                return self._ending(levels, [", level"] * len(levels))
            if np.allclose(baselines, 1 / k):
                return self._ending(
                    levels, [" vs average of clusters"] * len(levels), [" vs average"] * len(levels)
                )
            if np.allclose(baselines, np.eye(k)[others]):
                return self._differences(levels, others)
        return self._other_contrasts(suffixes)

    def _clusters(self, width: int) -> list[str]:
        names = self.partition.describe(width)
        if self.is_for_tables and any(map(_is_misread, names)):
            return [f"({name})" for name in self.partition.describe(width - 2)]
        return names

    def _ending(self, levels: Ints, endings: list[str], *shorter: list[str]) -> _Meanings:
        """If the labels are too long, the clusters' names make room for each of the `shorter`."""

        def labelled(width: int, ends: list[str]) -> list[str]:
            clusters = self._clusters(width)
            return [clusters[level] + end for level, end in zip(levels, ends, strict=True)]

        labels = labelled(self.width, endings)
        for ends in shorter or [endings]:
            if self.partition.names or max(map(len, labels)) <= self.width:
                break
            labels = labelled(self.width - max(map(len, ends)), ends)
        return _Meanings(labels, levels.tolist())

    def _within(self, levels: Ints) -> _Meanings:
        """The other factors' own coefficient in each cluster, and no difference between two."""
        clusters = self._clusters(self.width - len("within "))
        return _Meanings([f"within {clusters[level]}" for level in levels], levels.tolist())

    def _differences(self, levels: Ints, others: Ints) -> _Meanings:
        """Each of `levels` less one of `others`. Only cluster 0 goes without saying."""
        clusters = self._clusters(self.width)
        has_reference = len(set(others)) == 1
        if not others.any():
            meanings = self._ending(levels, [""] * len(levels))
        else:
            endings = [f" vs {clusters[other]}" for other in others]
            shorter = [[f" vs {word} {other}" for other in others] for word in ("cluster", "no.")]
            meanings = self._ending(levels, endings, *shorter)
        if not has_reference:
            return meanings
        reference = self.prefixes[others[0]] + clusters[others[0]]
        return meanings._replace(note=f"Reference cluster: {reference}{self.tag}.")

    def _other_contrasts(self, suffixes: list[str]) -> _Meanings:
        endings = [f" {suffix.lstrip('.')}" for suffix in suffixes]
        columns = ", ".join(self.partition.space.own_names)
        room = self.width - len("clusters of ") - max(map(len, endings), default=0)
        subject = "clusters"
        if room >= min(len(columns), default_names.SHORTEST_COLUMN_NAME):
            subject += f" of {default_names.shortened(columns, room)}"
        clusters = self._clusters(self.width)
        listed = "; ".join(f"{level} = {name}" for level, name in enumerate(clusters))
        ranks = [min(position + 1, self.partition.k - 1) for position in range(len(suffixes))]
        labels = [subject + ending for ending in endings]
        return _Meanings(labels, ranks, f"The {subject}{self.tag}: {listed}.")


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
    escaped = _escaper(escape)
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
    escaped = _escaper(escape)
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
    return has_units and not model_of(fit).declared_groupings


def _outcome_notes(fit: Any) -> list[str]:
    return outcome_notes(model_of(fit).outcome) if hasattr(fit, "model") else []


def _dropped_row_count(fit: Any) -> int | None:
    """None if the fit no longer knows."""
    if isinstance(fit, OwnResults):
        return fit.dropped_row_count
    if fit.model.exog is None:
        return None
    # Of an unknown class, such as a truncated one, exog may lack other rows too.
    kept = fit.model.exog if model_of(fit).is_known else fit.model.data.orig_exog
    return len(as_frame(fit.model.data.frame)) - len(kept)
