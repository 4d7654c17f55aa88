"""The header of a LIBSVM or LIBLINEAR model file."""

import json
import re
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from svmfast.engine import Floats
from svmfast.io.rows import MAX_LINE_BYTES, NOT_TEXT, quote
from svmfast.io.streams import FormatError
from svmfast.io.tables import Schema

_KEYS = {
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"),
    *("label", "probA", "probB", "prob_density_marks", "nr_sv", "table"),
    *("solver_type", "nr_feature", "bias"),
}
MAX_INTEGER = 2**31 - 1


def are_integers(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Which values LIBSVM can hold as a label, a count or an index."""
    return (values == np.rint(values)) & (values >= -MAX_INTEGER - 1) & (values <= MAX_INTEGER)


class Header:
    """The lines before 'SV', or LIBLINEAR's 'w', each a key and its words."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name = name
        self.entries: dict[str, tuple[int, list[bytes]]] = {}
        self.n_lines = 0
        while line := stream.readline(MAX_LINE_BYTES):
            self.n_lines += 1
            if b"\0" in line:
                raise FormatError(f"{name} {NOT_TEXT}")
            if re.search(rb"\r[^\r\n]", line):
                raise FormatError(f"{name} has lines that end in CR alone; use LF or CRLF")
            line = line.removeprefix(b"\xef\xbb\xbf")
            words = line.partition(b"#")[0].split()
            if words[:1] == [b"table"]:  # the rest is JSON
                words = line.split(maxsplit=1)
            if words == [self.last_line]:
                return
            if not words:
                continue
            key = words[0].decode(errors="replace")
            place = f"{name}, line {self.n_lines}: {quote(words[0])}"
            if key not in _KEYS:
                raise FormatError(f"{place} is not part of a LIBSVM model's header")
            if key in self.entries:
                raise FormatError(f"{place} appears more than once")
            self.entries[key] = self.n_lines, words[1:]
        raise FormatError(f"{name} is empty or cut short: it has no line {quote(self.last_line)}")

    @property
    def last_line(self) -> bytes:
        return b"w" if "solver_type" in self.entries else b"SV"

    def error(self, key: str, cause: str) -> FormatError:
        return FormatError(f"{self.name}, line {self.entries[key][0]}: {key} {cause}")

    def words(self, key: str, count: int) -> list[bytes]:
        if key not in self.entries:
            raise FormatError(f"{self.name} has no line {key!r}")
        words = self.entries[key][1]
        if len(words) != count:
            raise self.error(key, f"has {len(words)} values, but needs {count}")
        return words

    def choice(self, key: str, choices: dict[str, Any]) -> Any:
        (word,) = self.words(key, 1)
        if word.decode(errors="replace") not in choices:
            raise self.error(key, f"is {quote(word)}, not one of {', '.join(choices)}")
        return choices[word.decode()]

    def numbers(self, key: str, count: int) -> Floats:
        numbers = []
        for word in self.words(key, count):
            try:
                numbers.append(float(word))
            except ValueError:
                numbers.append(np.nan)
            if not np.isfinite(numbers[-1]):
                raise self.error(key, f"has {quote(word)}, which is not a finite number")
        return np.array(numbers)

    def integers(self, key: str, count: int, least: int = 0) -> NDArray[np.int32]:
        numbers = self.numbers(key, count)
        if not are_integers(numbers).all() or (numbers < least).any():
            raise self.error(key, f"takes integers from {least:,} to {MAX_INTEGER:,}")
        return numbers.astype(np.int32)

    def labels(self, n_classes: int) -> Floats:
        labels = self.integers("label", n_classes, least=-MAX_INTEGER - 1)
        if len(set(labels)) < n_classes:
            raise self.error("label", "names a class twice")
        return labels.astype(np.float64)

    def schema(self) -> Schema | None:
        if "table" not in self.entries:
            return None
        with suppress(ValueError, TypeError, RecursionError):
            if (schema := Schema(**json.loads(self.words("table", 1)[0]))).is_valid():
                return schema
        raise self.error("table", "is damaged")

    def check_count(self, found: int, expected: int, things: str) -> None:
        if found != expected:
            verdict = "is cut short" if found < expected else "is damaged"
            raise FormatError(f"{self.name} {verdict}: it has {found} of {expected} {things}")
