"""Fit a model to a data file, as svm-train does, or to a table."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from svmfast.cli import arguments as cli
from svmfast.cli import datasets, fitting
from svmfast.cli.messages import UsageError, warn
from svmfast.engine import (
    Floats,
    Indices,
    KernelFitResult,
    Matrix,
    display_progress,
    predict_held_out,
)
from svmfast.io.model_text import (
    KERNEL_PARAMETERS,
    KERNELS,
    KINDS,
    N_MARKS,
    LibsvmModel,
    write_text,
)
from svmfast.io.streams import check_writable

_EXAMPLES = """\
  svmfast train -c 2 -g 0.5 train.txt model         an RBF classifier
  svmfast train -b 1 -w1 5 train.txt model          probabilities; class 1 counts five times
  svmfast train --type epsilon_svr -v 5 data.gz     cross-validate a regression
  svmfast train --target kind --scale t.csv model   a table, with text labels"""
_LAPLACE_FOLDS = 5  # these two are LIBSVM's, so that the scale means the same
_LAPLACE_OUTLIER = 5 * 2**0.5
# As for svm-train, a parameter may be anything unless the type or the kernel uses it.
_PARAMETERS: dict[str, tuple[str, Any, float, str]] = {
    "degree": ("-d", cli.integer(0), 3, "of the polynomial kernel (default 3)"),
    "gamma": ("-g", cli.non_negative, 0.0, "of the kernel (default, or 0: 1 / the largest index)"),
    "coef0": ("-r", cli.number, 0.0, "of the polynomial and sigmoid kernels (default 0)"),
    "cost": ("-c", cli.cost, 1.0, "C, for types 0, 3 and 4 (default 1)"),
    "nu": ("-n", cli.share, 0.5, "for types 1, 2 and 4 (default 0.5)"),
    "epsilon": ("-p", cli.non_negative, 0.1, "errors that type 3 ignores (default 0.1)"),
}
_TYPE_PARAMETERS = {
    "SVC": ("cost",),
    "NuSVC": ("nu",),
    "OneClassSVM": ("nu",),
    "SVR": ("cost", "epsilon"),
    "NuSVR": ("cost", "nu"),
}


def _parser() -> cli.Parser:
    parser = cli.Parser("train", __doc__, _EXAMPLES)
    parser.add_argument("data", help="training file, or - for standard input")
    parser.add_argument("model", nargs="?", help="(default: DATA.model in the current folder)")
    add = parser.option
    add("-s --type", cli.one_of(KINDS), "0", f"{cli.numbered(KINDS)} (default 0)")
    add("-t --kernel", cli.kernel, "2", f"{cli.numbered(KERNELS, KERNEL_PARAMETERS)} (default 2)")
    for name, (flag, _, default, text) in _PARAMETERS.items():
        add(f"{flag} --{name}", str, str(default), text)
    add("-m --cache-size", cli.positive, None, "(default: up to 1/4 of memory)", metavar="MB")
    add("-e --tolerance", cli.positive, 1e-3, "stop at this optimality gap (default 0.001)")
    add("-h --shrinking", cli.switch, 1, "(default 1)", metavar="0|1")
    add("-b --probability", cli.switch, 0, "fit probabilities too (default 0)", metavar="0|1")
    datasets.add_options(parser)
    add("-v --folds", cli.integer(2), None, "cross-validate, and write no model", metavar="N")
    add("--max-support", cli.integer(1), None, "support vectors, for types 0 and 3", metavar="N")
    add("--seed", cli.integer(0), 0, "for -v, -b and --max-support (default 0)")
    fitting.add_device_option(parser)
    parser.add_threads_and_quiet()
    return parser


def run(arguments: list[str]) -> None:
    options = _parser().parse(arguments)
    used = _TYPE_PARAMETERS[options.type] + KERNEL_PARAMETERS[options.kernel]
    for name, (flag, kind, default, _) in _PARAMETERS.items():
        word = getattr(options, name)
        setattr(options, name, cli.convert(flag, kind, word) if name in used else default)
    if options.max_support and options.type not in ("SVC", "SVR"):
        raise UsageError("--max-support applies to types 0 (c_svc) and 3 (epsilon_svr)")
    if options.max_support and options.device != "cpu":
        raise UsageError("--max-support needs --device cpu")
    show_progress = not options.quiet and sys.stderr.isatty()
    if options.folds:
        if options.model:
            warn(f"-v writes no model, so {options.model} is left as it is")
            options.model = None
        datasets.check_options(options, [options.kernel])
        _report_cross_validation(*_read(options), options, show_progress)
        return
    if options.model is None:
        if options.data == "-":
            raise UsageError("name the model file when the data come from standard input")
        options.model = os.path.basename(options.data) + ".model"

    datasets.check_options(options, [options.kernel])
    check_writable(output := cli.destination(options.model, options.data))
    X, y = _read(options)
    content, result = fitting.fit(X, y, options, show_progress)
    if options.probability and options.type in fitting.REGRESSORS:
        errors = np.abs(y - _cross_predict(X, y, options, _LAPLACE_FOLDS, show_progress))
        content.laplace_scale = errors[errors <= _LAPLACE_OUTLIER * errors.mean()].mean()
    elif options.probability and options.type == "OneClassSVM":
        scores = fitting.FilePredictor(content, options.threads, options.device).compute_scores(X)
        content.density_marks = _compute_density_marks(scores[:, 0])
    write_text(output, content, zero_based=True)
    if not options.quiet:
        cli.reporter(False, options.model)("\n".join(_summary(X, y, options, content, result)))


def _read(options: Namespace) -> tuple[Matrix, Floats]:
    """Read the training file, and settle the options that depend on it."""
    X, y = datasets.read(options)
    options.gamma = options.gamma or 1 / max(1, X.shape[1] - (not options.is_table))
    if options.kernel == "precomputed":
        fitting.serial_numbers(X)
    return X, y


def _compute_density_marks(scores: Floats) -> Floats:
    """Return LIBSVM's density marks: midpoints between the quintiles on each side of score 0.

    A side with fewer than five scores is padded with zeros, the score of the margin rows. Rounding
    puts LIBSVM's margin rows on both sides; svmfast's intercept puts all of them above 0, so a
    small nu can leave no negative score.
    """
    bin_count = N_MARKS // 2
    outside, inside = (
        np.sort(np.pad(side, (0, max(0, bin_count - len(side)))))
        for side in (scores[scores < 0], scores[scores >= 0])
    )
    bin_indices = np.arange(bin_count)
    negative_edges = outside[bin_indices * len(outside) // bin_count]
    positive_edges = inside[(bin_indices + 1) * len(inside) // bin_count - 1]
    edges = np.concatenate([negative_edges, [0], positive_edges])
    return (edges[:-1] + edges[1:]) / 2


def _cross_predict(
    X: Matrix, y: Floats, options: Namespace, n_folds: int, show_progress: bool
) -> Floats:
    """Predict each row with a model that has not seen it."""
    if len(y) < 2:
        raise ValueError("cross-validation needs two rows or more")
    classifies = options.type in fitting.CLASSIFIERS
    folds = fitting.assign_folds(y, n_folds, classifies, options.seed)
    predictions = np.empty_like(y)
    with display_progress(min(n_folds, len(y)), show_progress) as show:

        def predict_fold(fold: int, rows: Indices) -> Floats:
            show(fold, "folds")
            training_rows = np.flatnonzero(folds != fold)
            if classifies and np.ptp(y[training_rows]) == 0:
                return np.full(len(rows), y[training_rows[0]])
            content, _ = fitting.fit(X[training_rows], y[training_rows], options)
            predictor = fitting.FilePredictor(content, options.threads, options.device)
            return predictor.predict(X[rows], bool(len(content.model.prob_a)))[:, 0]

        predict_held_out(folds, predict_fold, predictions)
        show(min(n_folds, len(y)), "folds")
    return predictions


def _report_cross_validation(X: Matrix, y: Floats, options: Namespace, show_progress: bool) -> None:
    predicted = _cross_predict(X, y, options, options.folds, show_progress)
    if options.type in fitting.REGRESSORS:
        error, correlation = fitting.regression_scores(predicted, y)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(predicted == y):g}%")


def _summary(
    X: Matrix, y: Floats, options: Namespace, content: LibsvmModel, result: KernelFitResult | None
) -> Iterator[str]:
    """svm-train's lines about each binary problem."""
    if result is None:
        yield "Total nSV = 0"
        return
    model = result.model
    for problem, (coefficients, rows, n_rows) in enumerate(_problems(y, content, result)):
        if result.duality_gap is not None:  # the coefficients have no bounds to count against
            yield f"restricted optimization finished, #iter = {result.n_iter[problem]}"
            yield f"obj = {result.objective[problem]:f}, rho = {-model.intercept[problem]:f}"
            gap, n_support = result.duality_gap[problem], np.count_nonzero(coefficients)
            yield f"nSV = {n_support}, relative duality gap = {gap:.2g}"
            continue
        sizes = np.abs(coefficients)
        bounds = np.full(len(rows), 1.0 if options.type == "OneClassSVM" else options.cost)
        for label, weight in options.weight:
            bounds[y[rows] == label] *= weight
        objective = result.objective[problem]
        if options.type == "NuSVC":  # reported as the C-SVC problem that has the same solution
            bounds[:] = cost = 1 / result.scale[problem]
            objective *= cost * cost
        bounded = sizes >= bounds

        yield f"optimization finished, #iter = {result.n_iter[problem]}"
        if options.type == "NuSVC":
            yield f"C = {cost:f}"
        elif options.type == "NuSVR" and not bounded.all():
            free = rows[~bounded]  # these lie on the edge of the tube
            fitted = fitting.FilePredictor(content, options.threads, options.device).predict(
                X[free]
            )[:, 0]
            yield f"epsilon = {np.abs(y[free] - fitted).mean():f}"
        elif options.type in ("SVC", "SVR") and len(set(bounds)) == 1 and bounds[0]:
            yield f"nu = {sizes.sum() / (bounds[0] * n_rows):f}"
        yield f"obj = {objective:f}, rho = {-model.intercept[problem]:f}"
        yield f"nSV = {np.count_nonzero(sizes)}, nBSV = {np.count_nonzero(bounded)}"
    if model.is_classifier:
        yield f"Total nSV = {len(model.support)}"
    if content.laplace_scale is not None:
        yield fitting.laplace_note(content.laplace_scale)


def _problems(
    y: Floats, content: LibsvmModel, result: KernelFitResult
) -> Iterator[tuple[Floats, Any, int]]:
    """Each binary problem's coefficients, the rows that they belong to, and its count of rows."""
    model = result.model
    if not model.is_classifier:
        yield model.dual_coef[0], model.support, len(y)
        return
    groups = np.split(np.arange(len(model.support)), np.cumsum(model.n_support)[:-1])
    counts = [int(np.count_nonzero(y == label)) for label in content.labels]
    for i, j in combinations(range(len(groups)), 2):
        coefficients = np.append(model.dual_coef[j - 1, groups[i]], model.dual_coef[i, groups[j]])
        yield coefficients, model.support[np.append(groups[i], groups[j])], counts[i] + counts[j]
