"""svm-scale's range files."""

import math
from typing import IO, Any, NamedTuple

import numpy as np

from svmfast.engine import Floats, Indices, all_finite
from svmfast.io.header import MAX_INTEGER
from svmfast.io.rows import NOT_TEXT, quote, warn_unfinished
from svmfast.io.streams import File, FormatError, name_of, reading


class Scaling(NamedTuple):
    """The linear maps that take each ``least`` to ``lower`` and each ``greatest`` to ``upper``."""

    lower: float
    upper: float
    least: Any
    greatest: Any

    def at(self, positions: Any) -> Scaling:
        return self._replace(least=self.least[positions], greatest=self.greatest[positions])

    def apply(self, values: Floats) -> Floats:
        lower, upper, least, greatest = self
        with np.errstate(all="ignore"):
            scaled = lower + (upper - lower) * (values - least) / (greatest - least)
        scaled[values == greatest] = upper
        scaled[values == least] = lower
        if not all_finite(scaled):
            raise ValueError("A value cannot be scaled: its range is empty or the result overflows")
        return scaled


class Ranges(NamedTuple):
    """How to scale the features with these sorted indices, and perhaps the targets."""

    indices: Indices
    features: Scaling
    targets: Scaling | None = None


def write_ranges(stream: IO[bytes], ranges: Ranges) -> None:
    lower, upper, least, greatest = ranges.features
    if ranges.targets:
        stream.write(b"y\n%.17g %.17g\n%.17g %.17g\n" % ranges.targets)
    stream.write(b"x\n%.17g %.17g\n" % (lower, upper))
    for line in zip(ranges.indices, least, greatest, strict=True):
        stream.write(b"%d %.17g %.17g\n" % line)


def read_ranges(file: File) -> Ranges:
    name = name_of(file)
    with reading(file) as stream:
        content = stream.read().removeprefix(b"\xef\xbb\xbf")
    if b"\0" in content:
        raise FormatError(f"{name} {NOT_TEXT}")
    numbered = enumerate((line.partition(b"#")[0].strip() for line in content.splitlines()), 1)
    lines = [(number, line) for number, line in numbered if line][::-1]

    def take(wanted: str) -> list[float]:
        """The next line, which is the letter wanted or a number for each word of it."""
        if not lines:
            raise FormatError(f"{name} is cut short: it ends before the line '{wanted}'")
        number, line = lines.pop()
        if line == wanted.encode() and len(line) == 1:
            return []
        try:
            values = [float(word) for word in line.split()]
        except ValueError:
            values = []
        if not 1 < len(values) == len(wanted.split()) or not all(map(math.isfinite, values)):
            raise FormatError(f"{name}, line {number}: expected '{wanted}', found {quote(line)}")
        if values[-2] > values[-1]:
            raise FormatError(f"{name}, line {number}: the range in {quote(line)} is backwards")
        return values

    targets = None
    if lines and lines[-1][1] == b"y":
        targets = Scaling(*take("y"), *take("lower upper"), *take("least greatest"))
    lower, upper = *take("x"), *take("lower upper")
    table = np.array(sorted(take("index least greatest") for _ in range(len(lines))))
    indices, least, greatest = table.reshape(-1, 3).T
    if not content.endswith((b"\n", b"\r")):
        warn_unfinished(name)
    if ((indices % 1 != 0) | (indices < 0) | (indices >= MAX_INTEGER)).any():
        raise FormatError(f"{name} has an index that is not an integer from 0 to {MAX_INTEGER - 1}")
    if len(repeated := indices[1:][np.diff(indices) == 0]):
        raise FormatError(f"{name} has two ranges for index {repeated[0]:.0f}")
    varies = least < greatest
    features = Scaling(lower, upper, least, greatest).at(varies)
    return Ranges(indices[varies].astype(np.intp), features, targets)
