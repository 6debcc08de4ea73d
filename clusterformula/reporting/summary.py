"""A statsmodels summary with notes, read into tables so that users' names stay text.

statsmodels escapes only some characters, and its LaTeX ignores the width of a page. So only its
plain text is used, where that fits. It has two kinds of summary: the tables of one are lists of
rows of cells, and those of the other, which mixedlm and phreg use, are data frames.
"""

import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd
from statsmodels.iolib import summary2

from clusterformula import tables
from clusterformula.tables import Heading, Report, Row, Table

_PAGE_WIDTH = 120


class ReadableSummary:
    """Prints as the model's own summary does, and has its ``tables`` and its ``as_...`` methods."""

    def __init__(self, summary: Any, notes: list[str]) -> None:
        self._summary = summary
        self.notes = notes

    @property
    def tables(self) -> list[Any]:
        return list(self._summary.tables)

    def as_text(self) -> str:
        """Within 120 columns. If the model's own is wider, long names run on over several lines."""
        own = str(self._summary).rstrip("\n")
        if "=" * (_PAGE_WIDTH + 1) in own:
            own = tables.as_text(self._report(), _PAGE_WIDTH)
        else:
            own = "\n".join(map(_within_page, own.splitlines()))
        return f"{own}\n{tables.as_text(self.notes)}".rstrip("\n")

    def as_csv(self) -> str:
        return tables.as_csv([*self._report(), *self.notes])

    def as_html(self) -> str:
        return tables.as_html([*self._report(), *self.notes])

    def as_latex(self) -> str:
        """As wide as a page of the article class at most. It needs the booktabs package."""
        return tables.as_latex([*self._report(), *self.notes])

    __str__ = __repr__ = as_text
    _repr_html_ = as_html

    def _report(self) -> Report:
        is_of_frames = isinstance(self._summary, summary2.Summary)
        return list((_parts_of_frames if is_of_frames else _parts_of_cells)(self._summary))


def _within_page(line: str) -> str:
    """statsmodels does not wrap its notes."""
    return line if len(line) <= _PAGE_WIDTH else textwrap.fill(line, _PAGE_WIDTH)


def _parts_of_cells(summary: Any) -> Iterator[str | Table]:
    for table in summary.tables:
        if table.title:
            yield Heading(table.title)
        rows: list[list[str]] = []
        has_header = False
        for row in table:
            # A model of several outcomes repeats its header for each.
            if row[-1].datatype == "header":
                if rows:
                    yield _table(rows, has_header)
                rows = []
                has_header = True
            rows.append([cell.format(0, "csv") for cell in row])
        yield _table(rows, has_header)
    if summary.extra_txt is not None:
        yield from ["", *summary.extra_txt.split("\n")]


def _parts_of_frames(summary: Any) -> Iterator[str | Table]:
    if summary.title:
        yield Heading(summary.title)
    # statsmodels prints every table with the first one's decimals.
    decimals = {"float_format": summary.settings[0]["float_format"]}
    for frame, settings in zip(summary.tables, summary.settings, strict=True):
        yield _table(list(_rows_of_frame(frame, settings | decimals)), settings["header"])
    yield from summary.extra_txt


def _rows_of_frame(frame: pd.DataFrame, settings: dict[str, Any]) -> Iterator[list[str]]:
    rows = list(frame.itertuples(name=None))
    if settings["header"]:
        rows.insert(0, ("", *frame.columns))
    for row in rows:
        cells = row if settings["index"] else row[1:]
        yield [
            settings["float_format"] % cell if isinstance(cell, float) else str(cell)
            for cell in cells
        ]


def _table(texts: list[list[str]], has_header: bool) -> Table:
    rows = [Row(label.strip(), tuple(map(str.strip, cells))) for label, *cells in texts]
    if not has_header:
        return Table([], rows)
    header, *body = rows
    return Table(header.cells, body, corner=header.label)
