"""The training data of ``train`` and ``tune``: a LIBSVM file or a table, and its class weights."""

from argparse import Namespace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmfast.cli import arguments as cli
from svmfast.cli import fitting
from svmfast.cli.messages import UsageError, warn
from svmfast.engine import Floats, Matrix
from svmfast.io.data import read_data
from svmfast.io.model_text import check_kernel
from svmfast.io.tables import Schema, Table, folded, open_table, tidy

MAX_VARIANCE_FRACTION = 0.95
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "?"}


def add_options(parser: cli.Parser) -> None:
    add, flag = parser.option, parser.flag
    add(
        "-w --weight",
        tidy,
        [],
        "multiply C for a class, for type 0; also written -w1 5",
        nargs=2,
        action="append",
        metavar=("LABEL", "WEIGHT"),
    )
    flag("--balanced", "weigh each class inversely to its size, for type 0")
    add("--target", tidy, None, "read a CSV or TSV table, and predict this column", metavar="NAME")
    flag("--no-target", "read a table of features alone, for type 2")
    add(
        "--ignore", tidy, [], "leave a column out; may be repeated", action="append", metavar="NAME"
    )
    flag("--scale", "standardise a table's columns, and keep the scaling in the model")
    flag("--decimal-comma", "a table's numbers are written like 0,5")


def check_options(options: Namespace, kernels: list[str]) -> None:
    """Refuse what cannot work, before anything is read."""
    options.is_table = options.no_target or options.target is not None
    if options.no_target and (options.type != "OneClassSVM" or options.target):
        raise UsageError("--no-target is for type 2, in place of --target")
    if options.is_table and "precomputed" in kernels:
        raise UsageError("a precomputed kernel comes in LIBSVM's format, not as a table")
    if not options.is_table and (options.scale or options.ignore or options.decimal_comma):
        raise UsageError(
            "--scale, --ignore and --decimal-comma are for tables, which need --target. "
            "For a file in LIBSVM's format, use 'svmfast scale'"
        )
    if options.model and not options.is_table:
        for kernel in kernels:
            check_kernel(kernel)
    if (options.weight or options.balanced) and options.type != "SVC":
        warn(f"{'-w' if options.weight else '--balanced'} applies to type 0 only, and is ignored")
        options.weight, options.balanced = [], False
    options.weight = [(name, cli.convert("-w", cli.non_negative, w)) for name, w in options.weight]


def read(options: Namespace) -> tuple[Matrix, Floats]:
    """Read the data. Sets ``options.schema``, and turns ``options.weight``'s names into labels."""
    if options.is_table:
        wanted = [options.target] * (not options.no_target) + options.ignore
        with open_table(cli.source(options.data), wanted, options.decimal_comma) as table:
            X, y, options.schema = _read_table(table, wanted, options)
        if not options.scale:
            _warn_of_dominant_column(X, options.schema.columns)
        codes = {str(name): code for code, name in enumerate(options.schema.classes)}
        labels = [codes.get(table.label(name), np.nan) for name, _ in options.weight]
    else:
        labels = [cli.convert("-w", cli.number, name) for name, _ in options.weight]
        X, y = read_data(cli.source(options.data), zero_based=True)
        options.schema = None
        if options.type in fitting.CLASSIFIERS:
            fitting.check_labels(y, options.data)
    weights: dict[float, float] = {}
    if options.balanced:
        classes, counts = np.unique(y, return_counts=True)
        weights = dict(zip(classes.tolist(), (counts.mean() / counts).tolist(), strict=True))
    for label, (name, weight) in zip(labels, options.weight, strict=True):
        if label in y:
            weights[label] = weights.get(label, 1) * weight
        else:
            warn(f"-w names the class {name}, which {options.data} does not have")
    options.weight = list(weights.items())
    return X, y


def _warn_of_dominant_column(X: Matrix, names: list[str]) -> None:
    """Name a column that makes up nearly all of the distance between two rows."""
    with np.errstate(all="ignore"):
        variances = np.ravel(X.power(2).mean(axis=0)) - np.ravel(X.mean(axis=0)) ** 2
        fractions = variances / variances.sum()
    if len(names) > 1 and fractions.max() > MAX_VARIANCE_FRACTION:
        warn(
            f"the column {names[fractions.argmax()]!r} makes up {fractions.max():.1%} of the "
            "squared distances between rows, so the kernel hardly sees the others. Use --ignore "
            "if it is an identifier, --scale otherwise, or 'svmfast auto'"
        )


def _read_table(
    table: Table, wanted: list[str], options: Namespace
) -> tuple[Matrix, Floats, Schema]:
    columns = [name for name in table.names if name and name not in wanted]
    if not columns:
        raise ValueError(f"{table.name} has no column of features")
    unnamed = {position for position, name in enumerate(table.names) if not name}
    target, blocks, targets, cells, row_numbers = options.target, [], [], [], []
    for numbers, rows in table.chunks():
        blocks.append(sp.csr_matrix(table.numbers(numbers, rows, columns)))
        if options.type in fitting.REGRESSORS:
            targets.append(table.numbers(numbers, rows, [target], is_target=True)[:, 0])
        elif options.type in fitting.CLASSIFIERS:
            (position,) = table.positions([target])
            cells += [row[position] for row in rows]
            row_numbers += numbers
        for at in sorted(at for at in unnamed if any("".join(row[at : at + 1]) for row in rows)):
            warn(f"column {at + 1} of {table.name} has no name, and is left out")
            unnamed.remove(at)
    X = sp.vstack(blocks, format="csr")
    if not cells:
        y = np.concatenate(targets) if targets else np.ones(X.shape[0])
        return X, y, Schema(columns, target)
    classes, y = encode_labels(table, target, cells, row_numbers, "-s 3")
    return X, y, Schema(columns, target, classes)


def encode_labels(
    table: Table, target: str, cells: list[str], row_numbers: list[int], regression_flag: str
) -> tuple[list[Any], Floats]:
    """The sorted classes, and each cell's position among them."""
    labels: dict[str, Any] = {cell: table.label(cell) for cell in dict.fromkeys(cells)}
    known = {label for label in labels.values() if label and label.lower() not in _MISSING}
    are_numbers = all(np.isfinite(table.number(label)) for label in known)
    for cell, label in labels.items():
        cause = None
        if not label:
            cause = "it is empty"
        elif are_numbers and label not in known:
            cause = f"{label!r} stands for a missing label"
        elif are_numbers and not table.number(label).is_integer():
            cause = f"{label} is a fraction, not a class. For regression, use {regression_flag}"
        elif label not in known:
            warn(
                f"{label!r} in the column {target!r} is taken for a class, not for a missing label"
            )
        if cause:
            raise table.error(row_numbers[cells.index(cell)], target, cause)
    spellings: dict[str, str] = {}
    for label in sorted(known):
        if (other := spellings.setdefault(folded(label), label)) != label:
            warn(f"{other!r} and {label!r} in the column {target!r} are taken for two classes")
    if are_numbers and all(label == str(int(table.number(label))) for label in known):
        labels = {cell: int(label) for cell, label in labels.items()}
    classes = sorted(set(labels.values()))
    if len(classes) < 2:
        raise ValueError(
            f"{table.name} has only the class {classes[0]!r}. For a one-class model, use train -s 2"
        )
    codes = {label: code for code, label in enumerate(classes)}
    return classes, np.array([codes[labels[cell]] for cell in cells], float)
