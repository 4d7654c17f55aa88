"""Fit a model to a raw table: numbers, text, dates and empty cells. All else is chosen for you."""

import sys
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

import svmfast
from svmfast.cli import arguments as cli
from svmfast.cli.datasets import encode_labels
from svmfast.cli.messages import UsageError, warn
from svmfast.cli.raw_tables import read_cells, read_feature_columns
from svmfast.io.cells import normalize_cell
from svmfast.io.streams import check_writable
from svmfast.io.tables import Table, open_table, tidy

_EXAMPLES = """\
  svmfast auto --target species penguins.csv model
  svmfast auto --target price --metric neg_mean_absolute_error --max-time 60 houses.csv model
  svmfast predict new.csv model predictions.csv"""
MAX_INTEGER_CLASSES = 10  # a target of more distinct integers is a quantity, unless --type says so
SHOWN_IMPORTANCES = 10


def _create_parser() -> cli.Parser:
    parser = cli.Parser("auto", __doc__, _EXAMPLES)
    parser.add_argument("data", help="CSV or TSV table, or - for standard input")
    parser.add_argument("model", help="file for the model")
    add = parser.option
    add("--target", tidy, None, "the column to predict", metavar="NAME", required=True)
    add(
        "--type", str, None,
        f"default: regression for fractions or over {MAX_INTEGER_CLASSES} distinct integers",
        choices=["classification", "regression"],
    )  # fmt: skip
    add("--ignore", tidy, [], "omit a column; may be repeated", action="append", metavar="NAME")
    add("--groups", tidy, None, "a column whose equal values stay in one fold", metavar="NAME")
    add("--metric", str, None, "a scikit-learn scorer to maximise", metavar="NAME")
    parser.flag("--balanced", "weigh each class inversely to its size")
    add("--max-time", cli.positive, None, "a time limit", metavar="SECONDS")
    parser.flag("--decimal-comma", "numbers are written like 0,5")
    add("--seed", cli.integer(0), 0, "for the folds and the subsamples (default 0)")
    parser.add_threads_and_quiet()
    return parser


def run(arguments: list[str]) -> None:
    options = _create_parser().parse(arguments)
    if options.metric and options.metric not in get_scorer_names():
        raise UsageError(f"{options.metric!r} is not one of {', '.join(get_scorer_names())}")
    check_writable(output := cli.destination(options.model, options.data))
    special = [options.target, *filter(None, [options.groups]), *options.ignore]
    with open_table(cli.source(options.data), special, options.decimal_comma) as table:
        names = [name for name in table.names if name and name not in special]
        if not names:
            raise ValueError(f"{table.name} has no column of features")
        row_numbers, rows = [], []
        for chunk_numbers, chunk_rows in table.chunks():
            row_numbers += chunk_numbers
            rows += chunk_rows
    for index in (index for index, name in enumerate(table.names) if not name):
        if any("".join(row[index : index + 1]).strip() for row in rows):
            warn(f"column {index + 1} of {table.name} has no name, and is left out")
    X = read_feature_columns(table, row_numbers, rows, names)
    model, y = _create_model(table, row_numbers, rows, options)
    groups = options.groups and [*map(normalize_cell, read_cells(table, rows, options.groups))]
    model.fit(X, y, groups=groups)
    model.target_name = options.target
    svmfast.save(model, output)
    cli.reporter(options.quiet, options.model)("\n".join(_summarize(model, options)))


def _create_model(
    table: Table, row_numbers: list[int], rows: list[list[str]], options: Namespace
) -> tuple[Any, Any]:
    """Return the unfitted estimator and its targets."""
    cells = read_cells(table, rows, options.target)
    distinct = [cell.strip() for cell in set(cells) if normalize_cell(cell)]
    numbers = np.array([table.number(cell) for cell in distinct])
    is_numeric = np.isfinite(numbers) | np.array(
        [*map(table.advise_on_number_format, distinct)], bool
    )
    is_quantity = 2 * is_numeric.sum() > len(distinct) and (
        is_numeric.sum() > MAX_INTEGER_CLASSES or (numbers[is_numeric] % 1 != 0).any()
    )
    parameters = {
        "scoring": options.metric,
        "max_time": options.max_time,
        "n_jobs": options.threads,
        "random_state": options.seed,
        "verbose": not options.quiet and sys.stderr.isatty(),
    }
    if options.type == "regression" or (options.type is None and is_quantity):
        if options.balanced:
            raise UsageError("--balanced needs classes: add --type classification, or omit it")
        y = table.numbers(row_numbers, rows, [options.target], is_target=True)[:, 0]
        return svmfast.AutoSVR(**parameters), y
    classes, codes = encode_labels(table, options.target, cells, row_numbers, "--type regression")
    class_weight = "balanced" if options.balanced else None
    y = np.array(classes)[codes.astype(int)]
    return svmfast.AutoSVC(class_weight=class_weight, **parameters), y


def _summarize(model: Any, options: Namespace) -> list[str]:
    is_classifier = hasattr(model, "classes_")
    task = f"Classification into {len(model.classes_)} classes" if is_classifier else "Regression"
    metric = options.metric or ("accuracy" if is_classifier else "R^2")
    lines = [f"{task}. Validation {metric} = {model.validation_score_:.4g}"]
    lines += [
        f"  {member['weight']:.0%} {member['kernel']} kernel, C = {member['C']:.3g}"
        for member in model.best_params_
    ]
    names = model.feature_names_in_
    lines.append("Most important columns:")
    for index in (-model.feature_importances_).argsort(kind="stable")[:SHOWN_IMPORTANCES]:
        importance = model.feature_importances_[index]
        lines.append(f"  {importance:6.1%} {names[index]} ({model.column_types_[index]})")
    if identifiers := names[np.equal(model.column_types_, "identifier")].tolist():
        lines.append(f"Ignored as identifiers: {', '.join(identifiers)}")
    return lines
