"""CSV and TSV tables with a header, and what a model remembers of one."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import numpy as np

from svmfast.engine import Floats, all_finite
from svmfast.io.arff import IS_ARFF, has_arff_keyword
from svmfast.io.delimited import allow_long_cells, split_header, split_records
from svmfast.io.rows import NOT_TEXT, quote
from svmfast.io.streams import File, FormatError, name_of, reading

_HEAD_LINES = 50  # the header is among these
_CHUNK_CELLS = 2**19  # about 40 MB of strings
_SWAP_MARKS = str.maketrans(",.", ".,")  # so that 1.234 is refused where 1,234 is a fraction
_DECIMAL_FRACTION = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_GROUP_SEPARATOR = r"[,'\u2019\s]"
_GROUPED_NUMBER = re.compile(rf"[-+]?[1-9]\d{{0,2}}({_GROUP_SEPARATOR}\d{{3}})+(\.\d+)?")


class Schema(NamedTuple):
    """A table-trained model's columns. Feature j has index j, and class i has the label i."""

    columns: list[str]
    target: str | None = None
    classes: Sequence[Any] = ()
    """Sorted; all text or all integers."""
    mean: Sequence[float] = ()
    scale: Sequence[float] = ()

    def scaled(self, X: Floats) -> Floats:
        return (X - self.mean) / self.scale if self.scale else X

    def is_valid(self) -> bool:
        def are(values: Any, kind: type) -> bool:
            return isinstance(values, list | tuple) and all(type(v) is kind for v in values)

        return (
            are(self.columns, str)
            and 0 < len(set(self.columns)) == len(self.columns)
            and isinstance(self.target, str | None)
            and (are(self.classes, str) or are(self.classes, int))
            and list(self.classes) == sorted(set(self.classes))
            and are(self.mean, float)
            and are(self.scale, float)
            and len(self.mean) == len(self.scale) in (0, len(self.columns))
            and all_finite(np.array([self.mean, self.scale]))
            and min(self.scale, default=1) > 0
        )


def tidy(text: str) -> str:
    """One spelling for a name or a label, whatever its spacing and its accents' encoding."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def folded(text: str) -> str:
    """The same for spellings that differ only in case, width or a final full stop."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def _respelt(names: list[str], known: Sequence[str]) -> list[str]:
    """The header, with each known name that it lacks in place of another spelling of it."""
    exact = set(known).intersection(names)
    spellings = {folded(name): name for name in known if name not in exact}
    return [name if name in exact else spellings.get(folded(name), name) for name in names]


def as_text_cell(text: str) -> str:
    """Keep a spreadsheet from reading text as a formula, a date or another number."""
    is_integer = re.fullmatch(r"0|-?[1-9]\d{0,14}", text)
    is_misread = re.fullmatch(r"[=+\-@\t\r].*|\.?\d[-+\d./:, eE]*%?", text, re.S)
    return f"'{text}" if is_misread and not is_integer else text


@contextmanager
def open_table(
    file: File, wanted: list[str], decimal_comma: bool = False, optional: Sequence[str] = ()
) -> Iterator[Table]:
    """Yield a table that has the wanted columns, and perhaps the optional ones."""
    with reading(file) as stream, allow_long_cells():
        text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
        try:
            yield Table(text, name_of(file), wanted, decimal_comma, optional)
        except UnicodeDecodeError:
            raise FormatError(
                f"{name_of(file)} is not UTF-8 text. Save it as 'CSV UTF-8'; "
                "a compressed file's name must end in .gz, .bz2 or .xz"
            ) from None
        finally:
            text.detach()


class Table:
    """The header is the first line that has the wanted names, which settles the separator too."""

    def __init__(
        self,
        text: IO[str],
        name: str,
        wanted: list[str],
        decimal_comma: bool,
        optional: Sequence[str],
    ) -> None:
        self.name, self.decimal_comma = name, decimal_comma
        head = list(islice(text, _HEAD_LINES))
        if any("\0" in line for line in head):
            raise FormatError(f"{name} {NOT_TEXT}")
        if has_arff_keyword(head):
            raise FormatError(f"{name} {IS_ARFF}")

        self.names: list[str] = []
        self.start = header_end = 0
        separator = ","
        best_rank = (-1, 0, 0, 0)
        for start in range(len(head)):
            for candidate in "\t;,":
                with suppress(csv.Error):
                    cells, line_count = split_header(head[start:], candidate)
                    names = _respelt([*map(tidy, cells)], [*wanted, *optional])
                    named = set(names) - {""}
                    rank = len(named.intersection(wanted)), min(len(named), 2), -start, len(names)
                    if rank > best_rank:
                        best_rank = rank
                        separator = candidate
                        self.names = names
                        self.start, header_end = start, start + line_count
            if best_rank[:2] == (len(set(wanted)), 2):
                break
        if not any(self.names):
            raise FormatError(f"{name} has no header")
        self.positions(wanted)
        # Unnamed columns at the end of the header need no cells.
        self.column_count = max(count for count, name in enumerate(self.names, 1) if name)
        self.records = split_records(chain(head[header_end:], text), separator, self.column_count)
        for number, line in enumerate(head[: self.start], 1):
            if 1 < sum(map(bool, self.names)) <= sum(map(bool, line.strip().split(separator))):
                warnings.warn(f"{name}: row {number} is above the header, and is left out", None, 2)

    def positions(self, columns: Sequence[str]) -> list[int]:
        first = {name: position for position, name in reversed(list(enumerate(self.names)))}
        last = {name: position for position, name in enumerate(self.names)}
        for column in columns:
            if column not in first:
                shown = ", ".join(quote(name.encode()) for name in self.names[:8])
                raise FormatError(
                    f"{self.name} has no column {column!r}. Its header, split at commas, "
                    f"semicolons or tabs, has {shown}{', ...' * (len(self.names) > 8)}"
                )
            if first[column] != last[column]:
                raise FormatError(f"{self.name} has two columns named {column!r}")
        return [first[column] for column in columns]

    def chunks(self) -> Iterator[tuple[list[int], list[list[str]]]]:
        """The rows' numbers in the file, and their cells. Blank rows are left out."""
        rows, size = self._rows(), max(64, _CHUNK_CELLS // len(self.names))
        if not (chunk := list(islice(rows, size))):
            raise FormatError(f"{self.name} has no rows below its header")
        while chunk:
            yield [number for number, _ in chunk], [cells for _, cells in chunk]
            chunk = list(islice(rows, size))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        number = self.start + 1
        try:
            for number, cells in enumerate(self.records, self.start + 2):
                if not (any(map(str.strip, cells)) or (len(self.names) == 1 and cells == [""])):
                    continue
                if len(cells) < self.column_count:
                    raise self.error(number, self.names[len(cells)], "the row ends before it")
                if any(map(str.strip, cells[len(self.names) :])):
                    raise FormatError(
                        f"{self.name}, row {number}: it has {len(cells)} cells, and the header "
                        f"{len(self.names)}. Put quotes around any cell that holds the separator"
                    )
                yield number, cells
        except csv.Error as error:
            raise FormatError(f"{self.name}, row {number + 1}: faulty quotes ({error})") from None

    def error(self, number: int, column: str, cause: str) -> FormatError:
        return FormatError(f"{self.name}, row {number}, column {column!r}: {cause}")

    def number(self, cell: str) -> float:
        """The cell's value, or NaN."""
        try:
            return float(cell.translate(_SWAP_MARKS) if self.decimal_comma else cell)
        except ValueError:
            return np.nan

    def advise_on_number_format(self, cell: str) -> str:
        """For a cell that `number` rejects, name each value that it may mean, with the fix."""
        normalized = cell.translate(_SWAP_MARKS) if self.decimal_comma else cell
        swapped = normalized.translate(_SWAP_MARKS)
        toggle_option = f"{'omit' if self.decimal_comma else 'add'} --decimal-comma"
        remove_separators = "save the table without thousands separators"
        interpretations = []
        if _DECIMAL_FRACTION.fullmatch(swapped):
            interpretations.append((swapped, toggle_option))
        if _GROUPED_NUMBER.fullmatch(normalized):
            interpretations.append((normalized, remove_separators))
        elif _GROUPED_NUMBER.fullmatch(swapped):
            interpretations.append((swapped, f"{remove_separators} and {toggle_option}"))
        return ". ".join(
            f"If it means {float(re.sub(_GROUP_SEPARATOR, '', text)):.15g}, {fix}"
            for text, fix in interpretations
        )

    def label(self, cell: str) -> str:
        """The cell as a class. 1, +1 and 1.0 are one class, but 007 stays as it is."""
        whole = re.fullmatch(r"(?:\+|(-))?(0|[1-9][0-9]{0,17})([.,]0{1,2})?", text := tidy(cell))
        return str(int((whole[1] or "") + whole[2])) if whole else text

    def numbers(
        self,
        numbers: list[int],
        rows: list[list[str]],
        columns: Sequence[str],
        is_target: bool = False,
    ) -> Floats:
        """These columns of a chunk, in which every cell must be a finite number."""
        positions = self.positions(columns)
        cells = [row[position] for row in rows for position in positions]
        values = np.fromiter(map(self.number, cells), float, len(cells))
        if len(wrong := np.flatnonzero(~np.isfinite(values))):
            row, column = divmod(int(wrong[0]), len(columns))
            cell = cells[wrong[0]].strip()
            cause = f"{quote(cell.encode())} is not a finite number" if cell else "it is empty"
            if advice := self.advise_on_number_format(cell):
                cause += f". {advice}"
            elif cell and not np.isfinite(values[column :: len(columns)]).any() and len(rows) > 1:
                cause += ". To train without a column of text, use --ignore"
            if not (advice or is_target):
                cause += ". 'svmfast auto' trains on text, dates and empty cells"
            raise self.error(numbers[row], columns[column], cause)
        return values.reshape(len(rows), -1)
