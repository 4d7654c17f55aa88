"""Apply a model to a data file, as svm-predict does, or to a table."""

import csv
import io
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

import svmfast
from svmfast.cli import fitting
from svmfast.cli.arguments import Parser, destination, reporter, source, switch
from svmfast.cli.messages import UsageError, warn
from svmfast.cli.table_predictors import AutoTablePredictor, KernelTablePredictor, compute_results
from svmfast.engine import Floats
from svmfast.io.data import read_chunks
from svmfast.io.liblinear import LiblinearModel
from svmfast.io.model_text import LibsvmModel, read_text
from svmfast.io.streams import SIGNATURE, name_of, reading, replacing
from svmfast.io.tables import as_text_cell, open_table, tidy

_EXAMPLES = """\
  svmfast predict test.txt model predictions    one prediction a line
  svmfast predict -b 1 test.txt model -         with probabilities, to standard output
  svmfast predict new.csv model out.csv         with a model that was trained on a table"""
_CHUNK_ROWS = 2**14  # enough to keep threads busy, while a file of any size fits in memory


def _parser() -> Parser:
    parser = Parser("predict", __doc__, _EXAMPLES)
    parser.add_argument("data", help="test file, or - for standard input")
    parser.add_argument("model", help="model file from svmfast, LIBSVM or LIBLINEAR")
    parser.add_argument("output", help="file for the predictions, or - for standard output")
    parser.option("-b --probability", switch, 0, "write probabilities (default 0)", metavar="0|1")
    parser.flag("--decision-values", "write decision values too")
    parser.option("--target", tidy, None, "a table's column of true values", metavar="NAME")
    parser.flag("--decimal-comma", "a table's numbers are written like 0,5")
    parser.flag("--verbatim", "put no apostrophe before labels that a spreadsheet would misread")
    fitting.add_device_option(parser)
    parser.add_threads_and_quiet()
    return parser


def run(arguments: list[str]) -> None:
    options = _parser().parse(arguments)
    if options.data == options.model == "-":
        raise UsageError("only one file can come from standard input")
    report = reporter(options.quiet, options.output)
    with replacing(destination(options.output, options.data, options.model)) as output:
        content = _read_model(options.model)
        if isinstance(content, LibsvmModel | LiblinearModel):
            _check_text_model(content, options, report)
        if isinstance(content, LiblinearModel) or (
            isinstance(content, LibsvmModel) and not content.schema
        ):
            if options.target or options.decimal_comma:
                raise ValueError(
                    f"{options.model} was not trained on a table, so it cannot read one"
                )
            kind = content.kind if isinstance(content, LiblinearModel) else content.model.kind
            pairs = list(_predict_file(content, options, output))
        else:
            predictor: Any
            if isinstance(content, LibsvmModel) and content.schema:
                predictor = KernelTablePredictor(content, content.schema, options)
            else:
                predictor = AutoTablePredictor(content, options)
            kind = predictor.kind
            pairs = list(_predict_table(predictor, options, output))

    predicted, actual = np.hstack(pairs)
    if not len(actual):
        return
    if kind in fitting.REGRESSORS:
        error, correlation = fitting.regression_scores(predicted, actual)
        report(f"Mean squared error = {error:g} (regression)")
        report(f"Squared correlation coefficient = {correlation:g} (regression)")
    else:
        right, total = np.count_nonzero(predicted == actual), len(actual)
        report(f"Accuracy = {right / total * 100:g}% ({right}/{total}) (classification)")


def _read_model(path: str) -> Any:
    """Return a model in LIBSVM's or LIBLINEAR's format, or the estimator that `save` wrote."""
    with reading(source(path)) as stream:
        content = io.BytesIO(stream.read())
    content.name = name_of(source(path))
    if content.getvalue().startswith(SIGNATURE):
        return svmfast.load(content)
    return read_text(content, zero_based=True)


def _check_text_model(
    content: LibsvmModel | LiblinearModel, options: Namespace, report: Callable[[str], None]
) -> None:
    if isinstance(content, LiblinearModel):
        has_probabilities = content.kind == "logistic"
        if options.device != "cpu":
            raise ValueError(f"{options.model} is a LIBLINEAR model, which needs --device cpu")
    else:
        has_probabilities = bool(len(content.model.prob_a) or len(content.density_marks))
        if options.probability and content.laplace_scale is not None:
            report(fitting.laplace_note(content.laplace_scale))
            options.probability = 0
    if options.probability and not has_probabilities:
        raise ValueError(f"{options.model} has no probabilities: train it with -b 1")


def _predict_file(
    content: LibsvmModel | LiblinearModel, options: Namespace, output: IO[bytes]
) -> Iterator[Floats]:
    """Write as svm-predict does, and yield the predicted and the true values of each chunk."""
    predictor: Any = content
    if isinstance(content, LibsvmModel):
        predictor = fitting.FilePredictor(content, options.threads, options.device)
    if len(content.labels) and (options.probability or options.decision_values):
        output.write(b"labels" + b"".join(b" %d" % label for label in content.labels) + b"\n")
    elif options.probability:
        output.write(b"label normal outlier\n")
    n_chances = options.probability * (len(content.labels) or 2)
    for X, y in read_chunks(source(options.data), None, _CHUNK_ROWS, zero_based=True):
        results = compute_results(predictor, X, options)
        layout = "%.17g" + " %g" * n_chances + " %.17g" * (results.shape[1] - 1 - n_chances)
        output.write((f"{layout}\n" * len(y) % tuple(results.ravel().tolist())).encode())
        yield np.stack([results[:, 0], y])


def _predict_table(predictor: Any, options: Namespace, output: IO[bytes]) -> Iterator[Floats]:
    """Write a table, and yield the predicted and the true values of rows that have both."""
    schema = predictor.schema
    kind, names = predictor.kind, [str(name) for name in schema.classes]
    cell = str if options.verbatim else as_text_cell
    separator = "\t" if re.search(r"\.tsv(\.\w+)?$", options.output, re.I) else ","
    separator = ";" if options.decimal_comma and separator == "," else separator

    def write(rows: Any) -> None:
        csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
        output.write(text.getvalue().encode())

    header = [schema.target if schema.target and kind != "OneClassSVM" else "prediction"]
    if options.probability:
        header += [f"P({name})" for name in predictor.probability_names]
    if options.decision_values:
        header += predictor.decision_names or ["decision"]

    target = options.target or schema.target
    wanted, unknown = schema.columns + [options.target] * bool(options.target), set()
    codes, cells = {name: code for code, name in enumerate(names)}, list(map(cell, names))
    format_warning = ""
    mark = "," if options.decimal_comma else "."
    with open_table(source(options.data), wanted, options.decimal_comma, [target or ""]) as table:
        is_scored = target and target in table.names and kind != "OneClassSVM"
        position = table.positions([str(target)])[0] if is_scored else None
        write([map(cell, header)])
        for numbers, rows in table.chunks():
            results = predictor.predict_rows(table, numbers, rows)
            lines = [
                [repr(value).removesuffix(".0").replace(".", mark) for value in row]
                for row in results.tolist()
            ]
            write([cells[int(line[0])], *line[1:]] if names else line for line in lines)
            actual = np.full(len(rows), np.nan)
            if position is not None and names:
                labels = [table.label(row[position]) for row in rows]
                unknown |= set(labels) - {*codes, ""}
                actual[:] = [codes.get(label, -1) if label else np.nan for label in labels]
            elif position is not None:
                actual[:] = [table.number(row[position]) for row in rows]
                for index in np.flatnonzero(np.isnan(actual)):
                    text = rows[index][position].strip()
                    if not format_warning and (advice := table.advise_on_number_format(text)):
                        format_warning = (
                            f"the score omits {target!r} values like {text!r}. {advice}"
                        )
            yield np.stack([results[:, 0], actual])[:, np.isfinite(actual)]
    if unknown:
        warn(f"labels that the model lacks, such as {min(unknown)!r}, count as errors")
    if format_warning:
        warn(format_warning)
