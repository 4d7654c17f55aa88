"""Bring each feature of a data file into a range, as svm-scale does."""

from contextlib import ExitStack

import numpy as np
import scipy.sparse as sp

from svmfast.cli.arguments import Parser, destination, integer, number, source
from svmfast.cli.columns import select, spread, used_columns
from svmfast.cli.messages import UsageError, warn
from svmfast.engine import Indices, Matrix, as_matrix
from svmfast.io import read_data
from svmfast.io.ranges import Ranges, Scaling, read_ranges, write_ranges
from svmfast.io.rows import write_rows
from svmfast.io.streams import replacing

_EXAMPLES = """\
  svmfast scale -s ranges train.txt > train.scaled   scale, and save the ranges
  svmfast scale -r ranges test.txt > test.scaled     scale a test file the same way
  svmfast scale -l 0 counts.txt -o counts.scaled     keep sparse data sparse"""
_BLOCK_ENTRIES = 2**20  # bounds the memory that filled-in zeros take


def _parser() -> Parser:
    parser = Parser("scale", __doc__, _EXAMPLES)
    parser.add_argument("data", help="data file, or - for standard input")
    parser.option("-l --lower", number, -1.0, "what a feature's least value becomes (default -1)")
    parser.option("-u --upper", number, 1.0, "what its greatest value becomes (default 1)")
    parser.option(
        "-y --targets", number, None, "scale the targets too", nargs=2, metavar=("LOWER", "UPPER")
    )
    parser.option("-s --save", str, None, "write the ranges to this file", metavar="FILE")
    parser.option("-r --restore", str, None, "use this file's ranges and limits", metavar="FILE")
    parser.option("-o --output", str, "-", "(default: standard output)", metavar="FILE")
    parser.option("--digits", integer(1, 17), 6, "significant digits (default 6)", metavar="N")
    return parser


def run(arguments: list[str]) -> None:
    options = _parser().parse(arguments)
    if options.save and options.restore:
        raise UsageError("-s and -r cannot be used together")
    if options.save == options.output:
        raise UsageError("the ranges and the scaled data need different files")
    for lower, upper in filter(None, [(options.lower, options.upper), options.targets]):
        if lower >= upper:
            raise UsageError(f"the lower limit, {lower:g}, must be below the upper, {upper:g}")

    with ExitStack() as stack:
        output, saved = (
            path
            and stack.enter_context(replacing(destination(path, options.data, options.restore)))
            for path in (options.output, options.save)
        )
        ranges = read_ranges(options.restore) if options.restore else None
        X, y = read_data(source(options.data), zero_based=True)
        ranges = ranges or _measure(X, options.lower, options.upper)
        if options.targets and not ranges.targets:
            lower, upper = options.targets
            ranges = ranges._replace(targets=Scaling(lower, upper, y.min(), y.max()))
        if saved:
            write_ranges(saved, ranges)
        if ranges.targets:
            y = ranges.targets.apply(y)

        n_before = X.nnz
        X, others = select(X, ranges.indices)
        if options.restore and others.nnz:
            unknown = used_columns(others)
            warn(
                f"{len(unknown)} features of {options.data}, from index {unknown[0]}, "
                f"have no range in {options.restore} and are left out"
            )
        filled = np.flatnonzero(ranges.features.apply(np.zeros(X.shape[1])))
        step, n_after = max(1, _BLOCK_ENTRIES // max(1, len(filled))), 0
        for start in range(0, len(y), step):
            block = _scale(X[start : start + step], ranges, filled)
            n_after += block.nnz
            labels = y[start : start + step, None]
            write_rows(output, labels, as_matrix(block), zero_based=True, digits=options.digits)
    if n_after > 2 * n_before:
        warn(f"{n_before:,} entries became {n_after:,}; -l 0 keeps non-negative data sparse")


def _measure(X: Matrix, lower: float, upper: float) -> Ranges:
    """The range of each feature that varies. A missing entry counts as zero."""
    indices = used_columns(X)
    X = select(X, indices)[0].tocsc()
    least, greatest = X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel()
    varies = least < greatest
    return Ranges(indices[varies], Scaling(lower, upper, least[varies], greatest[varies]))


def _scale(X: Matrix, ranges: Ranges, filled: Indices) -> Matrix:
    """Scale the selected features. In the ``filled`` ones, zero becomes something else."""
    if not len(ranges.indices):
        return X
    full, scaled = select(X, filled)
    scaled.data = ranges.features.at(scaled.indices).apply(scaled.data)
    if len(filled):
        full = spread(sp.csr_matrix(ranges.features.at(filled).apply(full.toarray())), filled)
        full.resize(X.shape)
        scaled += full
    return spread(scaled, ranges.indices)
