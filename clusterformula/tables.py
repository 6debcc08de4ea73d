"""One table, and one writer of reports for each format: text, HTML, LaTeX and CSV.

A `Table` is rows of finished text under headings, with notes. A `Report` is a sequence of
headings, paragraphs and tables. Whatever the package prints builds one, and leaves layout and
escaping to the writers here, so that users' text stays text in every format.

Text and LaTeX have a page of fixed width. A table is wrapped until it fits, and columns that
still do not fit continue below in another panel. HTML and CSV are never wrapped.
"""

import html
import re
import string
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats
from clusterformula.storage.tagged import State, Storable, with_attributes

_TERMINAL_WIDTH = 80
_GAP = "  "
# The longest heading, the longest label, and whether cells take two lines: roomiest first.
_STYLES = [
    (36, 60, False),
    (36, 36, False),
    (16, 36, False),
    (10, 36, False),
    (10, 22, False),
    (10, 22, True),
    (10, 16, True),
]
_LONGEST_WORD = 20
_LONGEST_HEADING = 60

# A line of LaTeX's article class holds this many digits of each size, at 10 to 12 points.
_FOOTNOTE_LINE = 78
_SCRIPT_LINE = 84
# Its page holds this many lines of small type, with room for a caption and notes.
_LINES_ON_PAGE = 42
# The widths of characters in LaTeX's default font, with a digit as 1.
_TYPE_WIDTHS = {
    **dict.fromkeys(string.digits, 1.0),
    **dict.fromkeys(string.ascii_lowercase, 1.1),
    **dict.fromkeys(" .,:;[]ijl", 0.62),
    **dict.fromkeys("()-frst", 0.8),
}
_WIDE_TYPE = 1.6
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\n": " ",
        "\r": " ",
    }
)
_MINUS = re.compile(r"(?<![\de])-(?=\d)")

_FIGURE_STYLE = "text-align: right; vertical-align: bottom; padding: 0.2em 0 0.2em 1.2em"
_WORD_STYLE = "text-align: left; padding: 0.2em 0 0.2em 1.2em"

_SPREADSHEET_FORMULA = ("=", "+", "-", "@")
_SIGNED_NUMBER = re.compile(r"[+-](inf|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)")
_QUOTED_IN_CSV = re.compile(r'[",;\t\r\n<>&]')


class Row(NamedTuple):
    """A row without cells is the heading of the indented rows below it."""

    label: str
    cells: tuple[str, ...] = ()
    is_indented: bool = False
    second_halves: "Row | None" = None
    """The rest of each cell, which gets a line of its own where the page is narrow."""

    def joined(self) -> "Row":
        rest = self.second_halves
        if rest is None:
            return self
        cells = (
            f"{own} {other}".strip() for own, other in zip(self.cells, rest.cells, strict=True)
        )
        return Row(f"{self.label} {rest.label}", tuple(cells), self.is_indented)


class Table(Storable, tag="table"):
    """Rows of text above notes. It prints in a terminal or a notebook.

    Under headings, cells are figures: they stand to the right and are never broken. A table
    without headings holds words, such as formulas, which stand to the left and may wrap.
    """

    def __init__(
        self,
        headings: Sequence[str],
        rows: Sequence[Row],
        notes: Sequence[str] = (),
        corner: str = "",
    ) -> None:
        self.notes = list(notes)
        self._headings = list(headings)
        self._rows = list(rows)
        self._corner = corner

    @classmethod
    def of(cls, cells: pd.DataFrame, corner: str = "") -> "Table":
        """From a frame of text. `corner` is the heading of its index."""
        rows = [Row(str(label), tuple(texts)) for label, *texts in cells.itertuples()]
        return cls(list(map(str, cells.columns)), rows, corner=corner)

    def __repr__(self) -> str:
        return as_text([self])

    def to_html(self) -> str:
        """The printed table as HTML, which a word processor can open."""
        return as_html([self])

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """The printed table as LaTeX, in parts that fit a page. It needs the booktabs package."""
        return as_latex([self])

    def to_state(self) -> State:
        """:meta private:"""
        return {**vars(self), "_rows": list(map(_stored_row, self._rows))}

    @classmethod
    def from_state(cls, state: State) -> Any:
        """:meta private:"""
        rows = [_restored_row(*parts) for parts in state["_rows"]]
        return with_attributes(cls, {"_corner": "", **state, "_rows": rows})


def _stored_row(row: Row) -> tuple[Any, ...]:
    return (*row[:-1], row.second_halves and _stored_row(row.second_halves))


def _restored_row(label: str, cells: tuple[str, ...], is_indented: bool, rest: Any) -> Row:
    return Row(label, cells, is_indented, rest and _restored_row(*rest))


class Heading(str):
    """The title of a part of a report."""

    __slots__ = ()


Report = Sequence[str | Table]
"""Headings, paragraphs and tables."""


class Printable(ABC):
    """One report, as text, notebook HTML or LaTeX."""

    @abstractmethod
    def _report(self) -> Report: ...

    def __repr__(self) -> str:
        return as_text(self._report())

    def _repr_html_(self) -> str:
        return as_html(self._report())

    def to_latex(self) -> str:
        """The printed report as LaTeX. It needs the booktabs package."""
        return as_latex(self._report())


def as_text(report: Report, width: int = _TERMINAL_WIDTH) -> str:
    """Within `width` columns."""
    lines: list[str] = []
    for part in report:
        if isinstance(part, Heading) and lines:
            lines.append("")
        lines += _text_table(part, width) if isinstance(part, Table) else textwrap.wrap(part, width)
    return "\n".join(lines)


def as_html(report: Report) -> str:
    parts = []
    for part in report:
        if isinstance(part, Table):
            parts += _html_table(part)
        else:
            tag = "h4" if isinstance(part, Heading) else "p"
            parts.append(f"<{tag}>{html.escape(part)}</{tag}>")
    markup = "\n".join(parts)
    # Notebooks would read a pair of dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def as_latex(report: Report) -> str:
    """Within a page of the article class. It needs the booktabs package."""
    parts = []
    for part in report:
        if isinstance(part, Table):
            parts += _latex_table(part)
        elif isinstance(part, Heading):
            parts.append(rf"\medskip\noindent\textbf{{{latex_text(part)}}}\par\nopagebreak")
        else:
            parts.append(rf"\noindent {latex_text(part)}")
    return "\n\n".join(parts) + "\n"


def as_csv(report: Report) -> str:
    """A paragraph is a row of one cell. No cell is a formula to a spreadsheet."""
    rows: list[Iterable[str]] = []
    for part in report:
        if not isinstance(part, Table):
            rows.append([part])
            continue
        if part._headings:
            rows.append([part._corner, *part._headings])
        rows += [[row.label, *row.cells] for row in map(Row.joined, part._rows)]
        rows += [[note] for note in part.notes]
    return "\n".join(",".join(map(_csv_cell, row)) for row in rows)


def latex_text(text: str) -> str:
    # Two hyphens would be set as one dash.
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


class _Page(NamedTuple):
    width: float
    measure: Callable[[str], float]
    """The width of a text."""

    def widths(self, panel: "_Panel") -> Floats:
        return np.array([max(map(self.measure, column)) for column in panel.columns])

    def holds(self, widths: Floats) -> bool:
        return bool(widths.sum() + len(_GAP) * (len(widths) - 1) <= self.width)


class _Panel(NamedTuple):
    """Some of the columns, in lines that need no more wrapping."""

    header: list[Row]
    body: list[Row]

    @property
    def columns(self) -> list[tuple[str, ...]]:
        """The labels, and then each column's cells."""
        lines = [(_stub(row), *row.cells) for row in self.header + self.body if row.cells]
        return list(zip(*lines, strict=True))

    @property
    def widths(self) -> list[int]:
        return [max(map(len, column)) for column in self.columns]

    def of_columns(self, start: int, stop: int) -> "_Panel":
        header = [row._replace(cells=row.cells[start:stop]) for row in self.header]
        body = [row._replace(cells=row.cells[start:stop]) for row in self.body]
        return _Panel([row for row in header if row.label or any(row.cells)], body)


def _panels(table: Table, page: _Page) -> list[_Panel]:
    """Of the styles that fit, the roomiest with the fewest panels."""
    if not table._headings:
        return [_wrapped_words(table._rows, page)]
    choices = [_side_by_side(_wrapped_figures(table, *style), page) for style in _STYLES]
    fitting = [own for own in choices if all(page.holds(page.widths(panel)) for panel in own)]
    return min(fitting, key=len, default=choices[-1])


def _wrapped_words(rows: Sequence[Row], page: _Page) -> _Panel:
    """The longest texts are wrapped first, and no further than the page needs."""
    for width in range(int(page.width), 9, -1):
        body = []
        for row in rows:
            columns = [_lines(text, width) for text in (row.label, *row.cells)]
            body += [Row(own[0], own[1:]) for own in zip_longest(*columns, fillvalue="")]
        panel = _Panel([], body)
        if page.holds(page.widths(panel)):
            break
    return panel


def _wrapped_figures(table: Table, heading: int, label: int, is_split: bool) -> _Panel:
    body = []
    for row in table._rows:
        halves = [row, row.second_halves] if is_split else [row.joined()]
        for half in filter(None, halves):
            body += _wrapped_row(half, label)
    # Lines are gathered from the last, so that every heading ends at the rule.
    columns = [textwrap.wrap(table._corner, label)[::-1]]
    for text, width in zip(table._headings, _Panel([], body).widths[1:], strict=True):
        word = min(max(map(len, text.split()), default=0), _LONGEST_WORD)
        columns.append(textwrap.wrap(text, max(width, heading, word))[::-1])
    header = [Row(own[0], own[1:]) for own in zip_longest(*columns, fillvalue="")]
    return _Panel(header[::-1], body)


def _wrapped_row(row: Row, width: int) -> list[Row]:
    if not row.cells:
        return [Row(line) for line in textwrap.wrap(row.label, _LONGEST_HEADING)]
    first, *others = _lines(row.label, width)
    blanks = ("",) * len(row.cells)
    return [Row(first, row.cells, row.is_indented), *(Row(own, blanks, True) for own in others)]


def _lines(text: str, width: int) -> list[str]:
    """At least one. A name breaks between factors, or else between words, or else anywhere."""
    pieces: list[str] = []
    for factor in re.split(r"(?<=:)(?=[^\s\d])", " ".join(text.splitlines())):
        pieces += [factor] if len(factor) < width else re.split(r"(?= )|(?<=_)", factor)
    lines: list[str] = []
    for piece in pieces:
        if lines and len(lines[-1] + piece) <= width:
            lines[-1] += piece
        else:
            indent = " " if lines else ""
            lines += textwrap.wrap(
                piece.strip(), width, initial_indent=indent, subsequent_indent=" "
            )
    return lines or [""]


def _side_by_side(whole: _Panel, page: _Page) -> list[_Panel]:
    """The fewest panels that fit, with about as many columns each."""
    widths = page.widths(whole)
    columns = np.arange(len(widths) - 1)
    groups = [columns]
    while len(groups) < len(columns) and not all(
        page.holds(widths[[0, *own + 1]]) for own in groups
    ):
        groups = np.array_split(columns, len(groups) + 1)
    return [whole.of_columns(own[0], own[-1] + 1) for own in groups]


def _stub(row: Row) -> str:
    return _GAP + row.label if row.is_indented else row.label


def _text_table(table: Table, width: int) -> list[str]:
    lines: list[str] = []
    for panel in _panels(table, _Page(width, len)):
        lines += ["", *_text_panel(panel)]
    return lines[1:] + textwrap.wrap(" ".join(table.notes), width)


def _text_panel(panel: _Panel) -> list[str]:
    stub, *widths = panel.widths
    justified = str.rjust if panel.header else str.ljust

    def line(row: Row) -> str:
        cells = map(justified, row.cells, widths)
        return _GAP.join([_stub(row).ljust(stub), *cells]).rstrip()

    if not panel.header:
        return list(map(line, panel.body))
    rule = "-" * (stub + sum(widths) + len(_GAP) * len(widths))
    return [*map(line, panel.header), rule, *map(line, panel.body), rule]


def _html_table(table: Table) -> list[str]:
    lines = ['<table class="dataframe" style="border-collapse: collapse; margin-bottom: 1em">']
    if table._headings:
        header = f'<td style="text-align: left">{html.escape(table._corner)}</td>'
        for heading in table._headings:
            header += f'<th scope="col" style="{_FIGURE_STYLE}">{html.escape(heading)}</th>'
        lines.append(f'<thead style="border-bottom: 1px solid"><tr>{header}</tr></thead>')
    rows = [_html_row(row.joined(), len(table._headings)) for row in table._rows]
    lines += ["<tbody>", *rows, "</tbody>", "</table>"]
    if table.notes:
        lines.append(f"<p>{html.escape(' '.join(table.notes))}</p>")
    return lines


def _html_row(row: Row, headings: int) -> str:
    style = "text-align: left; min-width: 8em"
    if row.is_indented:
        style += "; font-weight: normal; padding-left: 1.5em"
    span = 1 if row.cells else headings + 1
    label = f'<th scope="row" colspan="{span}" style="{style}">{html.escape(row.label)}</th>'
    style = f"{_FIGURE_STYLE}; white-space: nowrap" if headings else _WORD_STYLE
    cells = "".join(f'<td style="{style}">{html.escape(cell)}</td>' for cell in row.cells)
    return f"<tr>{label}{cells}</tr>"


def _type_width(text: str) -> float:
    """About how many digits wide LaTeX sets it."""
    return sum(_TYPE_WIDTHS.get(character, _WIDE_TYPE) for character in text)


def _latex_table(table: Table) -> list[str]:
    size = "footnotesize"
    panels = _panels(table, _Page(_FOOTNOTE_LINE, _type_width))
    smaller = _panels(table, _Page(_SCRIPT_LINE, _type_width))
    if len(panels) > len(smaller) == 1:
        size = "scriptsize"
        panels = smaller
    notes = rf"\noindent {latex_text(' '.join(table.notes))}\par" if table.notes else ""
    return [
        rf"\begingroup\{size}\setlength{{\tabcolsep}}{{4pt}}",
        *(_tabular(part) for panel in panels for part in _pages(panel)),
        rf"{notes}\endgroup",
    ]


def _pages(panel: _Panel) -> Iterator[_Panel]:
    """A tabular cannot run over a page. It is cut between variables, unless one fills the page."""
    room = max(_LINES_ON_PAGE - len(panel.header), _LINES_ON_PAGE // 2)
    rest = panel.body
    while len(rest) > room:
        starts = [line for line in range(room // 2, room + 1) if not rest[line].is_indented]
        cut = max(starts, default=room)
        yield _Panel(panel.header, rest[:cut])
        rest = rest[cut:]
    yield _Panel(panel.header, rest)


def _tabular(panel: _Panel) -> str:
    columns = len(panel.widths) - 1
    lines = [_latex_row(row, columns, has_figures=bool(panel.header)) for row in panel.body]
    if panel.header:
        header = [_latex_row(row, columns, has_figures=False) for row in panel.header]
        lines = [r"\toprule", *header, r"\midrule", *lines, r"\bottomrule"]
    layout = "l" + ("r" if panel.header else "l") * columns
    begin = rf"\noindent\begin{{tabular}}{{@{{}}{layout}@{{}}}}"
    return "\n".join([begin, *lines, r"\end{tabular}\par\medskip"])


def _latex_row(row: Row, columns: int, has_figures: bool) -> str:
    label = latex_text(row.label)
    if not row.cells:
        return rf"\multicolumn{{{columns + 1}}}{{@{{}}l}}{{{label}}} \\"
    if row.is_indented:
        label = rf"\quad {label}"
    cells = list(map(latex_text, row.cells))
    if has_figures:
        cells = [_MINUS.sub("$-$", cell) for cell in cells]
    return " & ".join([label, *cells]) + r" \\"


def _csv_cell(text: str) -> str:
    text = text.strip()
    if text.startswith(_SPREADSHEET_FORMULA) and not _SIGNED_NUMBER.fullmatch(text):
        text = "'" + text  # Quotes alone do not stop a spreadsheet from running it.
    if _QUOTED_IN_CSV.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text
