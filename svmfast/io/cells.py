"""The meaning of a column's text cells: numbers, dates, categories or missing values."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product
from typing import Any

import numpy as np

from svmfast.engine import Floats
from svmfast.io.tables import folded, tidy

MISSING_MARKERS = {"", "-", "--", "na", "n/a", "#n/a", "nan", "nat", "null", "?"}
# Text among numbers is an error, and no category, if these many distinct cells are numbers.
MIN_NUMBER_FRACTION = 0.8
MIN_DISTINCT_NUMBERS = 20
_CURRENCY = "[$€£¥₹]"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?P<prefix>{_CURRENCY}?) ?(?P<digits>[-+]?[\d.,]*\d) ?"
    rf"(?P<suffix>{_CURRENCY}|%|°?[a-z]{{0,4}})"
)
_GROUPED_FRACTION = re.compile(r"[-+]?\d{1,3}(,\d{3})+\.\d+")
_TIME_OF_DAY = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d))?")
_WEEKDAY_OR_UTC = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]* | (utc|gmt)$")
ZONE_SUFFIX = re.compile(r":\d\d[.\d]* ?(z|utc|gmt|[-+]\d\d:?\d\d)$")

ISO_FORMAT = "ISO 8601"
_FIELD_ORDERS = ["Ymd", "dmY", "mdY", "dmy", "mdy"]
_NUMERIC_DATES = [
    *(mark.join(f"%{field}" for field in order) for order in _FIELD_ORDERS for mark in "/.-"),
    *("%y/%m/%d", "%y-%m-%d", "%Y-%m"),
]
_NAMED_DATES = [
    pattern.replace("M", month)
    for pattern in ("%d M %Y", "%d M %y", "%d-M-%Y", "%d-M-%y", "%dM%Y", "M %d %Y", "M %Y")
    for month in ("%b", "%B")
]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
DATE_FORMATS = [ISO_FORMAT, *map("".join, product(_NUMERIC_DATES + _NAMED_DATES, _TIMES))]
MIN_DATE_LENGTH = 6
MAX_DATE_LENGTH = 60
# If this fraction of a column's distinct cells are dates, the others are errors.
MIN_DATE_FRACTION = 0.5


def normalize_cell(text: str) -> str:
    """Return one spelling for any spacing and letter case, and '' for a missing value."""
    text = folded(tidy(text))
    return "" if text in MISSING_MARKERS else {"false": "0", "true": "1"}.get(text, text)


def parse_number(text: str) -> float:
    """Return NaN unless `text` is a number."""
    try:
        return float(text) if "_" not in text else np.nan
    except ValueError:
        return np.nan


def parse_quantity(text: str) -> tuple[float, str | None]:
    """Return a normalised cell's number and its unit; a time of day is in seconds.

    The unit is None for other text. The number is NaN then, or if a comma makes it ambiguous.
    """
    if not np.isnan(number := parse_number(text)):
        return number, ""
    if clock := _TIME_OF_DAY.fullmatch(text):
        hours, minutes, seconds = map(int, clock.groups("0"))
        return 3600.0 * hours + 60 * minutes + seconds, ":"
    parts = _QUANTITY.fullmatch(text)
    if not parts or ("," not in parts["digits"] and np.isnan(parse_number(parts["digits"]))):
        return np.nan, None
    digits = parts["digits"]
    if _GROUPED_FRACTION.fullmatch(digits):
        digits = digits.replace(",", "")
    return parse_number(parts["sign"] + digits), parts["prefix"] + parts["suffix"]


def convert_to_seconds(moment: datetime) -> float:
    """Return the seconds since 1970. A time without a zone is taken to be in UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _parse_date(text: str, date_format: str) -> float:
    text = _WEEKDAY_OR_UTC.sub("", text.replace(",", ""))
    with suppress(ValueError):
        if date_format == ISO_FORMAT:
            return convert_to_seconds(datetime.fromisoformat(text.upper()))
        return convert_to_seconds(datetime.strptime(text, date_format))
    return np.nan


def _swaps_fields(first_format: str, second_format: str) -> bool:
    """Return whether both formats are all numbers, and start with different two-digit fields."""
    formats = first_format, second_format
    first_fields = {name[:2] for name in formats if "%m" in name} & {"%d", "%m", "%y"}
    return len(first_fields) == 2


def parse_dates(
    cells: list[str], column: object, preferred_format: str = ""
) -> tuple[Floats, str] | None:
    """Return the seconds of distinct, non-missing cells and their format; None if they are text.

    Raise ValueError if only some cells are dates, or if the order of their fields is ambiguous.
    `preferred_format` settles that order.
    """
    probes = [
        cell
        for cell in cells[:: len(cells) // 3 + 1]
        if MIN_DATE_LENGTH <= len(cell) <= MAX_DATE_LENGTH and sum(map(str.isdigit, cell)) > 2
    ]
    readings = {
        date_format: np.array([_parse_date(cell, date_format) for cell in cells])
        for date_format in DATE_FORMATS
        if not _swaps_fields(date_format, preferred_format)
        and any(np.isfinite(_parse_date(probe, date_format)) for probe in probes)
    }
    complete = {name: seconds for name, seconds in readings.items() if np.isfinite(seconds).all()}
    if preferred_format in complete:
        return complete[preferred_format], preferred_format
    if complete:
        (date_format, seconds), *others = complete.items()
        for _, other in others:
            if (other != seconds).any():
                example = cells[int(np.argmax(other != seconds))]
                raise ValueError(
                    f"Column {column!r} has dates like {example!r}, "
                    "whose fields could be in another order. Write them as YYYY-MM-DD."
                )
        return seconds, date_format
    is_date: Any = np.isfinite(np.vstack([*readings.values(), np.full(len(cells), np.nan)]))
    if is_date.any(axis=0).mean() < MIN_DATE_FRACTION:
        return None
    is_usual = is_date[is_date.sum(axis=1).argmax()]
    raise ValueError(
        f"Column {column!r} has dates like {cells[is_usual.argmax()]!r}, but "
        f"{cells[is_usual.argmin()]!r} is not one of that form. Write all as YYYY-MM-DD."
    )
