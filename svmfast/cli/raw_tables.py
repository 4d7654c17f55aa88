"""Tables for the models of ``auto``, whose cells may be text, dates or empty."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from svmfast.io.cells import MIN_DISTINCT_NUMBERS, MIN_NUMBER_FRACTION, normalize_cell
from svmfast.io.tables import Table


def read_cells(table: Table, rows: list[list[str]], name: str) -> list[str]:
    (position,) = table.positions([name])
    return [row[position] for row in rows]


def read_feature_columns(
    table: Table,
    row_numbers: list[int],
    rows: list[list[str]],
    names: Sequence[str],
    kinds: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Return the numeric columns as numbers, in the table's notation, and the others as text.

    `kinds` are the `column_types_` of a fitted model.
    """
    columns: dict[str, Any] = {}
    for index, name in enumerate(names):
        columns[name] = cells = read_cells(table, rows, name)
        if kinds and kinds[index] != "number":
            continue
        texts = {cell: normalize_cell(cell) for cell in dict.fromkeys(cells)}
        numbers = {cell: table.number(text) for cell, text in texts.items() if text}
        others = [cell for cell, number in numbers.items() if not np.isfinite(number)]
        if not others:
            columns[name] = np.array([numbers.get(cell, np.nan) for cell in cells])
            continue
        misspelt = [cell for cell in others if table.advise_on_number_format(texts[cell])]
        number_count = len(numbers) - len(others) + len(misspelt)
        min_count = 1 if misspelt or kinds else MIN_DISTINCT_NUMBERS
        if number_count >= max(min_count, MIN_NUMBER_FRACTION * len(numbers)):
            cell = (misspelt or others)[0]
            advice = table.advise_on_number_format(texts[cell]) or "Correct it, or leave it empty"
            raise table.error(
                row_numbers[cells.index(cell)], name, f"{cell!r} is not a finite number. {advice}"
            )
    return columns
