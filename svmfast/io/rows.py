"""The lines that data files and model files share: some numbers, then ``index:value`` pairs."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmfast._core.io import text
from svmfast.engine import Floats, Matrix, all_finite
from svmfast.io.arff import IS_ARFF, has_arff_keyword
from svmfast.io.streams import FormatError

MAX_LINE_BYTES = 2**28
"""Room for ten million features in a row, at full precision."""
_BLOCK_BYTES = 2**18  # a block and what it parses to stay in the processor's cache
_BLOCK_ENTRIES = 2**16  # the same, for writing
NOT_TEXT = (
    "is not plain text. Save UTF-16 text as UTF-8; "
    "a compressed file's name must end in .gz, .bz2 or .xz"
)


class Rows(NamedTuple):
    """Parsed lines, as flat arrays."""

    leading: Floats
    lengths: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: Floats

    def matrix(self, width: int | None = None) -> Matrix:
        """The features as CSR; with a ``width``, padded or cut to it."""
        offsets = np.zeros(len(self.lengths) + 1, np.int64 if len(self.values) >> 31 else np.int32)
        np.cumsum(self.lengths, dtype=offsets.dtype, out=offsets[1:])
        needed = int(self.columns.max(initial=0)) + 1
        X = sp.csr_matrix((self.values, self.columns, offsets), (len(self.lengths), needed))
        if width is not None:
            X.resize(X.shape[0], width)
        return X

    def labels(self, width: int | None) -> Matrix:
        """Lists of labels, each of which ends in -1, as a CSR matrix of 0 and 1."""
        ends = self.leading < 0
        rows, labels = ends.cumsum()[~ends], self.leading[~ends].astype(np.int32)
        shape = len(self.lengths), width or int(labels.max(initial=0)) + 1
        return sp.csr_matrix((np.ones(len(rows), bool), (rows, labels)), shape).astype(np.int8)

    def split(self, n_rows: int) -> tuple[Rows, Rows]:
        """The first rows and the others, where each has one leading number or a list of labels."""
        n_entries, n_leading = self.lengths[:n_rows].sum(dtype=np.int64), n_rows
        if len(self.leading) > len(self.lengths):
            n_leading = int(np.flatnonzero(self.leading < 0)[n_rows - 1]) + 1
        cuts: list[Any] = list(zip(self, (n_leading, n_rows, n_entries, n_entries), strict=True))
        return Rows._make(a[:cut] for a, cut in cuts), Rows._make(a[cut:] for a, cut in cuts)


def join(blocks: Iterable[Rows]) -> Rows:
    """Concatenate in growing buffers, so that the data are never held twice."""
    buffers = [bytearray() for _ in Rows._fields]
    for block in blocks:
        for buffer, array in zip(buffers, block, strict=True):
            buffer += np.asarray(array).data
    return Rows._make(map(np.frombuffer, buffers, ("f8", "i4", "i4", "f8"), strict=True))


def read_rows(
    stream: IO[bytes],
    name: str,
    *,
    zero_based: bool,
    width: int | None = None,
    n_leading: int = 1,
    leading_name: str = "label",
    line: int = 1,
    whole_lines: bool = False,
) -> Iterator[Rows]:
    """Parse the rest of a stream, which starts at ``line``, block by block."""
    first_index = 0 if zero_based else 1
    last_index = min(text.MAX_INDEX, width - 1 + first_index) if width else text.MAX_INDEX
    while block := stream.read(_BLOCK_BYTES):
        if b"\0" in block:
            raise FormatError(f"{name} {NOT_TEXT}")
        tail = stream.readline(MAX_LINE_BYTES)
        if len(tail) == MAX_LINE_BYTES:
            raise FormatError(f"{name} has a line of more than {MAX_LINE_BYTES >> 20} MB")
        block += tail
        if not block.endswith(b"\n"):
            if whole_lines and not block.endswith(b"\r"):
                warn_unfinished(name)
            block += b"\n"
        try:
            *arrays, n_lines = text.parse(block, n_leading, first_index, last_index)
        except text.LineError as error:
            fault, lines_before, offset = error.args
            cause = _explain(fault, block, offset, leading_name, last_index)
            raise FormatError(f"{name}, line {line + lines_before}: {cause}") from None
        line += n_lines
        yield Rows(*arrays)


def warn_unfinished(name: str) -> None:
    """Nothing else tells a file that was cut in its last line from a whole one."""
    message = f"{name} has no final line break; if it was cut short, its last line is wrong"
    warnings.warn(message, stacklevel=2)


def quote(token: bytes) -> str:
    """A token as a message shows it: short, on one line, and with no control characters."""
    return repr(token[:40].decode(errors="replace") + "..." * (len(token) > 40))


def _explain(fault: str, block: bytes, offset: int, leading_name: str, last_index: int) -> str:
    start = max(block.rfind(b"\n", 0, offset), block.rfind(b"\r", 0, offset)) + 1
    rest = re.split(rb"[\r\n#]", block[offset:], maxsplit=1)[0]
    line = block[start:offset] + rest
    token = re.split(rb"[ \t]", rest, maxsplit=1)[0]
    shown = quote(token)
    if fault == "repeat":
        indices = Counter(index.lstrip(b"0") for index in re.findall(rb"(\d+):", rest))
        return f"index {indices.most_common(1)[0][0].decode() or 0} appears more than once"
    if fault == "zero":
        return f"{shown} has index 0, but indices start at 1. If they start at 0, set zero_based"
    if fault == "index" and last_index < text.MAX_INDEX:
        return f"{shown} is beyond index {last_index}, the last that n_features allows"
    if fault == "index":
        return f"{shown} has an index above the limit of {last_index:,}"
    if fault == "value":
        hint = " (use a decimal point, and spaces between features)" * (b"," in token)
        return f"the value in {shown} is not a finite number{hint}"
    if fault == "labels":
        return f"expected labels like 0,3,7 (integers from 0), found {shown}"
    if leading_name == "label" and has_arff_keyword([line.decode(errors="replace")]):
        return f"{quote(line)} suggests that this {IS_ARFF}"
    is_table = re.search(rb"[,;]" if fault == "leading" else rb"^[-+.\d]", token)
    if leading_name == "label" and is_table and b":" not in line:
        return (
            f"{quote(line)} looks like CSV or another table, not 'label index:value ...'. "
            "On the command line, train with --target NAME. In Python, load it with "
            "numpy.loadtxt or pandas.read_csv, and convert it with "
            "svmfast.io.write_data(path, X, y)"
        )
    if fault == "feature":
        return f"expected index:value, found {shown}"
    if not token or b":" in token:
        return f"a {leading_name} is missing" + f" before {shown}" * bool(token)
    hint = " (use a decimal point; or for several labels, read_data's multilabel=True)"
    hint *= b"," in token
    return f"the {leading_name} {shown} is not a finite number{hint}"


def write_rows(
    stream: IO[bytes],
    leading: Any,
    X: Matrix,
    *,
    zero_based: bool,
    digits: int = 0,
    keep_zeros: bool = False,
) -> None:
    """Write a line for each row of ``leading``, of shape (n, k), and of X."""
    if not (all_finite(leading) and all_finite(X.data if sp.issparse(X) else X)):
        raise ValueError("LIBSVM's formats cannot hold NaN or infinity")
    if X.shape[1] - zero_based > text.MAX_INDEX:
        raise ValueError(f"X has {X.shape[1]:,} features; the limit is {text.MAX_INDEX:,}")
    step = max(1, _BLOCK_ENTRIES * len(leading) // max(1, X.size + leading.size))
    for start in range(0, len(leading), step):
        part = X[start : start + step]
        if keep_zeros and not sp.issparse(part):
            block = sp.csr_matrix(np.ones(part.shape))
            block.data = part.ravel()
        else:
            block = sp.csr_matrix(part)
        lines = text.format_rows(
            np.ascontiguousarray(leading[start : start + step], np.float64),
            block.indptr.astype(np.int64),
            block.indices.astype(np.int32) + (not zero_based),
            block.data.astype(np.float64),
            digits,
            keep_zeros,
        )
        stream.write(lines)
