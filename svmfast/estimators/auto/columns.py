"""Reads the columns of a data frame, an array or a dict, and infers their types."""

from collections import Counter
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import check_array

from svmfast.engine import Floats, Indices
from svmfast.io.cells import (
    MIN_DISTINCT_NUMBERS,
    MIN_NUMBER_FRACTION,
    ZONE_SUFFIX,
    normalize_cell,
    parse_dates,
    parse_number,
    parse_quantity,
)

type ColumnKind = Literal["number", "date", "category"]

CATEGORICAL_DTYPES = ("category", "Categorical", "Enum")


class RawColumn(NamedTuple):
    name: Any
    """A string, or else the column's index."""
    values: NDArray[Any]
    is_categorical: bool
    has_zone: bool
    """Whether `values` are a polars column's times in UTC."""


class Column(NamedTuple):
    kind: ColumnKind
    values: Any
    """Numbers, or seconds since 1970, with NaN if missing; or indices into `levels`."""
    levels: tuple[str, ...] = ()
    """Sorted. The empty string stands for a missing value."""
    date_format: str = ""
    has_zone: bool = False

    def take_rows(self, rows: Indices) -> Column:
        return self._replace(values=self.values[rows])


def list_raw_columns(X: Any) -> list[RawColumn]:
    """Return the columns, which have names only if some name is a string."""
    if sp.issparse(X):
        raise TypeError("Sparse data is not a table: use SVC or LinearSVC, or pass X.toarray()")
    if isinstance(X, Mapping):
        named = list(X.items())
    elif hasattr(X, "iloc") and X.ndim == 2:
        named = [(name, X.iloc[:, index]) for index, name in enumerate(X.columns)]
    elif hasattr(X, "columns"):
        named = [(name, X[name]) for name in X.columns]
    else:
        # NumPy would turn a list that mixes numbers and text into text.
        X = check_array(X, dtype=object if type(X) is list else None, ensure_all_finite=False)
        named = list(enumerate(X.T))
    has_names = any(isinstance(name, str) for name, _ in named)
    columns = [
        RawColumn(
            str(name) if has_names else index,
            np.asarray(values, object if type(values) is list else None),
            str(getattr(values, "dtype", "")).startswith(CATEGORICAL_DTYPES),
            "time_zone='" in str(getattr(values, "dtype", "")),
        )
        for index, (name, values) in enumerate(named)
    ]
    shapes = {column.values.shape for column in columns}
    if len(shapes) != 1 or len(columns[0].values.shape) != 1 or not len(columns[0].values):
        raise ValueError(f"Each column of X must be a sequence of one length; got shapes {shapes}")
    if len({column.name for column in columns}) < len(columns):
        names = [column.name for column in columns]
        raise ValueError(f"X has two columns named {max(names, key=names.count)!r}")
    return columns


def convert_column(raw: RawColumn, kind: ColumnKind | None = None, date_format: str = "") -> Column:
    """Return the column as this kind, or as the kind that its values have."""
    values = raw.values
    kind = kind or ("category" if raw.is_categorical or values.dtype.kind == "b" else None)
    if values.dtype.kind in "mM" and kind != "category":
        origin = np.datetime64(0, "s") if values.dtype.kind == "M" else np.timedelta64(0, "s")
        column = Column(
            "date" if values.dtype.kind == "M" else "number",
            (values - origin) / np.timedelta64(1, "s"),
            has_zone=raw.has_zone,
        )
    elif values.dtype.kind in "fiub" and kind != "category":
        column = Column("number", values.astype(float))
    else:
        column = _convert_cells(raw, kind, date_format)
    if column.kind == "category":
        return column
    if np.isinf(column.values).any():
        raise ValueError(f"Column {raw.name!r} contains infinity. Use NaN for a missing value.")
    if kind not in (None, column.kind) and not np.isnan(column.values).all():
        raise ValueError(f"Column {raw.name!r} holds {column.kind}s, but held {kind}s in fit")
    return column._replace(kind=kind or column.kind)


def _convert_cells(raw: RawColumn, kind: ColumnKind | None, date_format: str) -> Column:
    cells = raw.values.astype(object).tolist()
    try:
        distinct = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    except TypeError as error:
        raise TypeError(
            f"Each cell of the column {raw.name!r} of the X argument must be a string, a date or "
            f"a number: {error}"
        ) from None
    texts = [_format_cell(cell) for cell in distinct]
    levels = sorted(set(texts))
    level_indices = {level: index for index, level in enumerate(levels)}
    codes = np.array([level_indices[text] for text in texts])[[distinct[cell] for cell in cells]]
    if kind == "category":
        return Column("category", codes, tuple(levels))
    present = [level for level in levels if level]
    is_present = np.array([level != "" for level in levels])
    numbers = np.full(len(levels), np.nan)
    if (parsed := _parse_numbers(present, raw.name, kind == "number")) is not None:
        numbers[is_present] = parsed
        return Column("number", numbers[codes])
    if dates := parse_dates(present, raw.name, date_format):
        numbers[is_present] = dates[0]
        has_zone = bool(ZONE_SUFFIX.search(present[0]))
        return Column("date", numbers[codes], date_format=dates[1], has_zone=has_zone)
    if kind == "date":
        expected = date_format or "dates"
        raise ValueError(f"Column {raw.name!r} held {expected} in fit, but has {present[0]!r}")
    return Column("category", codes, tuple(levels))


def _parse_numbers(cells: list[str], name: Any, must_be_numbers: bool) -> Floats | None:
    """Return the values of distinct cells that share one unit, or None if they are other text."""
    quantities = [parse_quantity(cell) for cell in cells]
    numbers = np.array([number for number, _ in quantities], float)
    units = [unit for _, unit in quantities]
    unit_counts = Counter(unit for unit in units if unit is not None)
    usual_unit, count = unit_counts.most_common(1)[0] if unit_counts else ("", 0)
    is_stray = np.isnan(numbers) | np.array([unit != usual_unit for unit in units], bool)
    has_many = count >= max(MIN_DISTINCT_NUMBERS, MIN_NUMBER_FRACTION * len(cells))
    if not is_stray.any():
        return numbers if must_be_numbers or has_many or not usual_unit else None
    if must_be_numbers or has_many:
        example = cells[int(is_stray.argmax())]
        fix = (
            "Write it with a decimal point and no comma"
            if "," in example
            else "Correct or empty it"
        )
        raise ValueError(
            f"Column {name!r} holds numbers, but also {example!r}. {fix}, or give the column a "
            "categorical type."
        )
    return None


def _format_cell(cell: Any) -> str:
    """Return text that is the same for equal values, whichever library produced them."""
    if isinstance(cell, str):
        text = normalize_cell(cell)
        number = parse_number(text) if text.endswith(".0") else np.nan
        return str(int(number)) if number.is_integer() else text
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(cell, (Real, Decimal, np.bool_)):
        value: Any = cell
        number = float(value)
        return "" if np.isnan(number) else str(int(value) if number.is_integer() else number)
    if isinstance(cell, time):
        return str(3600 * cell.hour + 60 * cell.minute + cell.second)
    if isinstance(cell, timedelta):
        return str(cell.total_seconds())
    return cell.isoformat() if isinstance(cell, date) else normalize_cell(str(cell))
