"""Search for the C and gamma that cross-validate best, and perhaps write that model."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import PredefinedSplit

import svmfast
from svmfast.cli import arguments as cli
from svmfast.cli import datasets, fitting
from svmfast.cli.columns import for_engine, select, spread, used_columns
from svmfast.cli.messages import UsageError
from svmfast.engine import to_dense
from svmfast.io.model_text import KINDS, LibsvmModel, write_text
from svmfast.io.streams import check_writable

_EXAMPLES = """\
  svmfast tune train.scaled model                  search the default grid, write the best model
  svmfast tune -c 1,10,100 -g 0.1,1 train.scaled   search your own
  svmfast tune -s 3 -p 0.01,0.1 prices.scaled      a regression
  svmfast tune --target kind --scale --metric roc_auc --balanced table.csv model"""
_FLAGS = {"kernel": "-t", "C": "-c", "gamma": "-g", "epsilon": "-p"}


def _parser() -> cli.Parser:
    parser = cli.Parser("tune", __doc__, _EXAMPLES)
    parser.add_argument("data", help="training file, or - for standard input")
    parser.add_argument("model", nargs="?", help="file for the best model, fitted to all rows")
    add = parser.option
    add("-s --type", cli.one_of(KINDS), "0", "0 c_svc (default) or 3 epsilon_svr")
    add("-t --kernels", cli.several(cli.kernel), None, "as in train", metavar="K,...")
    add("-c --costs", cli.several(cli.positive), None, "values of C", metavar="C,...")
    add("-g --gammas", cli.several(cli.positive), None, "values of gamma", metavar="G,...")
    add("-p --epsilons", cli.several(cli.non_negative), None, "for type 3", metavar="E,...")
    add("--metric", str, None, "a scikit-learn scorer (default: accuracy or r2)", metavar="NAME")
    add("-b --probability", cli.switch, 0, "fit probabilities, for type 0", metavar="0|1")
    datasets.add_options(parser)
    add("-v --folds", cli.integer(2), 5, "(default 5)", metavar="N")
    add("--max-support", cli.integer(1), None, "support vectors in each model", metavar="N")
    add("--seed", cli.integer(0), 0, "for the folds and --max-support (default 0)")
    fitting.add_device_option(parser)
    parser.add_threads_and_quiet()
    return parser


def run(arguments: list[str]) -> None:
    options = _parser().parse(arguments)
    if options.type not in ("SVC", "SVR"):
        raise UsageError("tune searches types 0 (c_svc) and 3 (epsilon_svr)")
    classifies = options.type == "SVC"
    if classifies and options.epsilons:
        raise UsageError("-p applies to type 3 only")
    if options.probability and not classifies:
        raise UsageError("-b applies to type 0 only")
    if options.metric and options.metric not in get_scorer_names():
        raise UsageError(f"{options.metric!r} is not one of {', '.join(get_scorer_names())}")
    if options.metric in ("neg_log_loss", "neg_brier_score") or "_ov" in (options.metric or ""):
        options.probability = 1
    kernels = options.kernels or ["rbf"]
    datasets.check_options(options, kernels)
    if "precomputed" in kernels:
        raise UsageError("for a precomputed kernel, compare values of C with 'train -v'")
    grid = {
        "Cs": options.costs,
        "gammas": options.gammas,
        "kernels": options.kernels,
        "epsilons": options.epsilons,
    }
    if output := options.model and cli.destination(options.model, options.data):
        check_writable(output)
    X, y = datasets.read(options)
    columns = np.arange(X.shape[1]) if options.is_table else used_columns(X)
    X = for_engine(select(X, columns)[0])
    if options.scale:  # the search centres dense features only
        X = to_dense(X) if all(map(fitting.is_centred, kernels)) else sp.csr_matrix(X)
    settings = {name: values for name, values in grid.items() if values}
    if classifies:
        settings["class_weight"] = dict(options.weight) or None
        settings["probability"] = bool(options.probability)
    folds = fitting.assign_folds(y, options.folds, classifies, options.seed)
    search = getattr(svmfast, f"{options.type}CV")(
        **settings,
        random_state=options.seed,
        max_support=options.max_support,
        scoring=options.metric,
        standardize=options.scale,
        cv=PredefinedSplit(folds),
        n_jobs=options.threads,
        device=options.device,
        verbose=not options.quiet and sys.stderr.isatty(),
    ).fit(X, y)
    if output:
        best, schema = search.best_estimator_, options.schema
        model = best._engine_model()
        model = replace(model, support_vectors=spread(model.support_vectors, columns))
        labels = best.classes_ if classifies else np.empty(0)
        if options.scale:
            mean = np.zeros(len(columns)) if search.mean_ is None else search.mean_
            schema = schema._replace(mean=mean.tolist(), scale=search.scale_.tolist())
        write_text(output, LibsvmModel(model, labels, schema=schema), zero_based=True)

    def describe(parameters: dict[str, Any], score: float) -> str:
        flags = [
            f"{flag} {parameters[name]}" for name, flag in _FLAGS.items() if name in parameters
        ]
        measure = f"Accuracy = {100 * score:g}%" if classifies else f"R^2 = {score:g}"
        if options.metric:
            measure = f"{options.metric} = {score:g}"
        return f"{'-s 3 ' * (not classifies)}{' '.join(flags)}  {measure}"

    results = search.cv_results_
    for parameters, score in zip(results["params"], results["mean_test_score"], strict=True):
        if not np.isnan(score):  # it was dropped
            cli.reporter(options.quiet, options.model)(describe(parameters, score))
    cli.reporter(False, options.model)(f"Best: {describe(search.best_params_, search.best_score_)}")
