"""Splits the lines of a CSV or TSV file into cells.

TSV has two conventions. Spreadsheets quote a cell as in CSV; most other programs write every cell
verbatim, so a cell may start with a quote character that is ordinary text.
"""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, tee
from typing import Any

MAX_CELL_LENGTH = 2**31 - 1  # the largest limit that the csv module accepts on all platforms


@contextmanager
def allow_long_cells() -> Iterator[None]:
    """Raise the csv module's process-wide field size limit, and restore it on exit."""
    previous_limit = csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def split_header(lines: list[str], separator: str) -> tuple[list[str], int]:
    """Return the cells of the first record and its line count. Raises `csv.Error`."""
    reader = _create_reader(lines, separator)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        if separator != "\t":
            raise
        return _split_verbatim(lines[0]), 1


def split_records(lines: Iterable[str], separator: str, column_count: int) -> Iterator[list[str]]:
    """Yield the cells of each record; an empty line has none. Raises `csv.Error`."""
    if separator == "\t":
        return _split_tsv_records(lines, column_count)
    return _create_reader(lines, separator)


def _split_tsv_records(lines: Iterable[str], column_count: int) -> Iterator[list[str]]:
    """Read quotes as text only in a line that has all its cells and is not a valid quoted row."""

    def is_complete_row(line: str) -> bool:
        return line.count("\t") + 1 >= column_count

    (remaining_lines,) = tee(lines, 1)
    for line in remaining_lines:
        reader = _create_reader([line, "\n"], "\t")  # only an unclosed quote reads the second line
        try:
            cells = next(reader)
            is_verbatim = len(cells) < column_count and is_complete_row(line)
        except csv.Error:
            is_verbatim = is_complete_row(line)
            if is_verbatim and reader.line_num > 1:
                # The quote opens a multi-line cell, unless the next line is a row of its own.
                (lookahead,) = tee(remaining_lines, 1)
                is_verbatim = is_complete_row(next(filter(str.strip, lookahead), line))
                del lookahead  # `tee` would buffer all later lines for it
            if not is_verbatim:
                cells = next(_create_reader(chain([line], remaining_lines), "\t"))
        yield _split_verbatim(line) if is_verbatim else cells


def _split_verbatim(line: str) -> list[str]:
    return line.rstrip("\r\n").split("\t")


def _create_reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
