"""Pictures of fitted models, searches and fits. Needs matplotlib (the ``plot`` extra).

Each function draws on ``ax``, or on a new figure, and returns the axes.
"""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from svmfast.engine import Floats, Progress, to_dense
from svmfast.export import best_model
from svmfast.extras import require

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.colors import to_rgba_array
    from matplotlib.patches import Rectangle
except ImportError:
    require("matplotlib", "plot", "svmfast.plot")
    raise

# Okabe and Ito's palette, which survives colour-blindness. Classes differ in shape as well, and
# 7 colours by 8 shapes repeat only after 56 classes.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
_SHAPES = "o^sDvPX*"
_MOST_LABELLED_CELLS = 150  # beyond this, a heat map's numbers overlap


def decision_regions(
    model: Any, X: Any, y: Any = None, *, ax: Axes | None = None, resolution: int = 300
) -> Axes:
    """Draw a classifier's or a one-class model's regions over two features.

    A solid line is the boundary. A two-class SVM also gets its margins, dashed. Support vectors
    are ringed if X is the training set.

    Parameters
    ----------
    model : fitted estimator, Pipeline or search
    X : array-like or sparse matrix of shape (n_samples, 2)
    y : array-like of shape (n_samples,), optional
        The points' labels; by default, those that the model predicts.
    ax : matplotlib.axes.Axes, optional
    resolution : int, default=300
        The model is evaluated on a square grid with this many points on a side.

    Examples
    --------
    >>> from svmfast import SVC, plot
    >>> X, y = [[0, 0], [1, 1]], ["no", "yes"]
    >>> plot.decision_regions(SVC().fit(X, y), X, y).get_xlabel()
    'feature 0'
    """
    svm, steps = _unwrap(model)
    if not (is_classifier(svm) or is_outlier_detector(svm)):
        raise TypeError("decision_regions needs a classifier or a one-class model")
    points = _points(X, 2)
    y = column_or_1d(model.predict(X) if y is None else y)
    check_consistent_length(points, y)
    across, up = (_span(column, resolution) for column in points.T)
    grid = _like(X, np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2))
    classes = list(svm.classes_) if is_classifier(svm) else [1, -1]
    ax = _axes(ax)

    has_margins = is_classifier(svm) and len(classes) == 2 and hasattr(svm, "tol")
    if len(classes) == 2 and hasattr(svm, "decision_function"):
        scores = svm.decision_function(_transform(steps, grid)).reshape(resolution, resolution)
        regions = (scores > 0 if is_classifier(svm) else scores < 0).astype(int)
        _outline(ax, across, up, scores, [0], "solid")
        if has_margins:
            _outline(ax, across, up, scores, [-1, 1], "dashed")
    else:
        regions = svm.classes_.searchsorted(model.predict(grid)).reshape(resolution, resolution)
        for region in np.unique(regions):
            _outline(ax, across, up, 1.0 * (regions == region), [0.5], "solid")
    tints = to_rgba_array(_COLOURS, alpha=0.2)[regions % len(_COLOURS)]
    ax.imshow(tints, extent=(*across[[0, -1]], *up[[0, -1]]), origin="lower", aspect="auto")

    labels = classes + [label for label in np.unique(y) if label not in classes]
    names = {} if is_classifier(svm) else {1: "inlier", -1: "outlier"}
    for index, label in enumerate(labels):
        own = points[y == label]
        ax.scatter(
            own[:, 0], own[:, 1], s=18, color=_COLOURS[index % len(_COLOURS)], linewidths=0,
            marker=_SHAPES[index % len(_SHAPES)], label=names.get(label, str(label)), zorder=3,
        )  # fmt: skip
    rows = _support_rows(svm, _transform(steps, X))
    if has_margins and not hasattr(svm, "support_"):  # a linear model keeps no list of them
        sides = np.where(y == classes[1], 1, -1)
        rows = sides * svm.decision_function(_transform(steps, X)) <= 1 + svm.tol**0.5
    _ring(ax, points[rows])
    return _finish(ax, *_feature_names(X, 2))


def regression_tube(
    model: Any, X: Any, y: Any, *, ax: Axes | None = None, resolution: int = 300
) -> Axes:
    """Draw a regressor over one feature, with its tube and its ringed support vectors.

    A `QuantileSVR` has no tube.

    Parameters
    ----------
    model : fitted estimator, Pipeline or search
    X : array-like or sparse matrix of shape (n_samples, 1)
    y : array-like of shape (n_samples,)
        With X, the training set. The rings, and the width of `NuSVR`'s tube, are found from it.
    ax : matplotlib.axes.Axes, optional
    resolution : int, default=300
        Points along the curve.

    Examples
    --------
    >>> from svmfast import SVR, plot
    >>> X, y = [[0], [1], [2]], [0, 1, 4]
    >>> plot.regression_tube(SVR().fit(X, y), X, y).get_ylabel()
    'target'
    """
    svm, steps = _unwrap(model)
    if not is_regressor(svm):
        raise TypeError("regression_tube needs a regressor")
    x, targets = _points(X, 1)[:, 0], column_or_1d(y, dtype=float)
    check_consistent_length(x, targets)
    across = _span(x, resolution)
    curve, errors = model.predict(_like(X, across[:, None])), np.abs(targets - model.predict(X))
    rows, width = _support_rows(svm, _transform(steps, X)), getattr(svm, "epsilon", None)
    if hasattr(svm, "nu") and len(rows):  # the nearest support vector lies on the tube's edge
        width = errors[rows].min()
    elif width is not None and not hasattr(svm, "support_"):
        rows = errors >= width * (1 - svm.tol**0.5)
    ax = _axes(ax)
    ax.plot(across, curve, color="black", linewidth=1.2, label="prediction")
    if width is not None:
        ax.fill_between(
            across, curve - width, curve + width, color=_COLOURS[1], alpha=0.35, linewidth=0,
            label=f"tube, ±{width:.2g}",
        )  # fmt: skip
    ax.scatter(x, targets, s=18, color=_COLOURS[0], linewidths=0, zorder=3)
    _ring(ax, np.column_stack([x, targets])[rows])
    return _finish(ax, *_feature_names(X, 1), str(getattr(y, "name", None) or "target"))


def search_heatmap(
    search: Any, x: str = "gamma", y: str = "C", *, metric: str = "score", ax: Axes | None = None
) -> Axes:
    """Draw a search's mean test scores over two parameters, and frame the best cell.

    A cell shows the best score over all other parameters. Candidates that lack a parameter, as
    the linear kernel lacks gamma, get a row or column named 'none'.

    Parameters
    ----------
    search : fitted SVCCV, SVRCV or GridSearchCV, or a Pipeline that ends in one
    x, y : str, default='gamma' and 'C'
        Parameter names. 'C' also finds 'svc__C'.
    metric : str, default='score'
        The scorer's name, if the search had several.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from svmfast import SVC, plot
    >>> search = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.1, 1]})
    >>> plot.search_heatmap(search.fit(*load_iris(return_X_y=True))).get_ylabel()
    'C'
    """
    while isinstance(search, Pipeline):
        search = search[-1]
    results, key = getattr(search, "cv_results_", None), f"mean_test_{metric}"
    if results is None:
        raise ValueError(f"Expected a fitted search; this {type(search).__name__} has no results")
    if key not in results:
        known = [name.removeprefix("mean_test_") for name in results if "mean_test_" in name]
        raise ValueError(f"metric must be among {known}; got {metric!r}")
    (columns, x_ticks), (rows, y_ticks) = (_levels(results["params"], name) for name in (x, y))
    table = np.full((len(y_ticks), len(x_ticks)), np.nan)
    np.fmax.at(table, (rows, columns), results[key])
    best = int(np.nanargmax(results[key]))
    if metric == "score":  # the search may have broken a tie in its own way
        best = getattr(search, "best_index_", best)

    ax = _axes(ax)
    image: Any = ax.imshow(table, cmap="viridis", origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=f"mean test {metric}")
    if table.size <= _MOST_LABELLED_CELLS:
        for row, column in np.argwhere(np.isfinite(table)).tolist():
            colour = "black" if image.norm(table[row, column]) > 0.55 else "white"
            text = f"{table[row, column]:#.3g}"
            ax.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    corner = (columns[best] - 0.5, rows[best] - 0.5)
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, linewidth=2.5, clip_on=False, zorder=3))
    ax.set_xticks(range(len(x_ticks)), x_ticks, rotation=45 if len(x_ticks) > 6 else 0)
    ax.set_yticks(range(len(y_ticks)), y_ticks)
    ax.set(xlabel=x, ylabel=y)
    return ax


def gap_history(
    history: Iterable[Progress],
    *,
    tol: float | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fit's optimality gap against time. With many classes, it jumps at each new problem.

    Parameters
    ----------
    history : iterable of Progress
        What the estimator's ``callback`` received.
    tol : float, optional
        Draws a line at this gap.
    label : str, optional
        Names the curve, to compare several fits on one ``ax``.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from svmfast import SVC, plot
    >>> history = []
    >>> model = SVC(callback=history.append).fit([[0], [1], [2]], [0, 1, 0])
    >>> plot.gap_history(history, tol=model.tol).get_yscale()
    'log'
    """
    reports = np.array([(report.elapsed, report.gap) for report in history]).reshape(-1, 2)
    if not len(reports):
        raise ValueError("The history is empty: fit with callback=history.append")
    seconds, gaps = reports[np.isfinite(reports[:, 1])].T
    ax = _axes(ax)
    index = sum(line.get_gid() == "gap" for line in ax.lines)
    ax.plot(
        seconds, gaps.clip(min=np.finfo(float).eps),  # a logarithmic axis has no place for 0
        color=_COLOURS[index % len(_COLOURS)], marker=_SHAPES[index % len(_SHAPES)],
        markersize=4, markevery=len(gaps) // 30 + 1, label=label, gid="gap",
    )  # fmt: skip
    if tol is not None:
        ax.axhline(tol, color="black", linestyle="dashed", linewidth=0.8, label=f"tol = {tol:g}")
    ax.set_yscale("log")
    return _finish(ax, "seconds", "optimality gap")


def feature_importances(model: Any, *, max_count: int = 20, ax: Axes | None = None) -> Axes:
    """Draw a bar for each of the most important columns.

    Parameters
    ----------
    model : fitted AutoSVC or AutoSVR
    max_count : int, default=20
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from svmfast import AutoSVR, plot
    >>> table = {"size": [0.5, 1.5, 2.5] * 5, "city": ["Oslo"] * 15}
    >>> ax = plot.feature_importances(AutoSVR().fit(table, table["size"]))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['size', 'city']
    """
    check_is_fitted(model)
    if not hasattr(model, "feature_importances_"):
        raise TypeError(f"{type(model).__name__} has no feature_importances_")
    if not (isinstance(max_count, Integral) and max_count > 0):
        raise ValueError(f"max_count must be a positive integer; got {max_count!r}")
    importances = model.feature_importances_
    names = getattr(model, "feature_names_in_", _feature_names(None, len(importances)))
    order = (-importances).argsort(kind="stable")[:max_count]
    ax = _axes(ax)
    ax.barh(range(len(order)), importances[order], color=_COLOURS[0])
    ax.set_yticks(range(len(order)), [names[index] for index in order], parse_math=False)
    ax.yaxis.set_inverted(True)
    return _finish(ax, "importance", "")


def _unwrap(model: Any) -> tuple[Any, list[Any]]:
    """The final estimator inside searches and Pipelines, and the steps that feed it."""
    check_is_fitted(model)
    steps = []
    while isinstance(model, Pipeline) or hasattr(model, "best_params_"):
        if isinstance(model, Pipeline):
            steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        model = model[-1] if isinstance(model, Pipeline) else best_model(model)
    if getattr(model, "kernel", None) == "precomputed" and not steps:
        raise ValueError("A precomputed kernel cannot score new points: use a callable kernel")
    return model, steps


def _transform(steps: list[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X


def _points(X: Any, n_features: int) -> Floats:
    X = check_array(X, accept_sparse="csr", dtype=float)
    if X.shape[1] != n_features:
        raise ValueError(f"This plot needs X with {n_features} column(s); it has {X.shape[1]}")
    return to_dense(X)


def _span(values: Floats, resolution: int) -> Floats:
    if resolution < 2:
        raise ValueError(f"resolution must be at least 2; got {resolution}")
    border = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - border, values.max() + border, resolution)


def _like(X: Any, values: Floats) -> Any:
    """The values in a data frame with X's columns, if X is one."""
    if not hasattr(X, "columns"):
        return values
    return type(X)(dict(zip(X.columns, values.T, strict=True)))


def _feature_names(X: Any, n_features: int) -> list[str]:
    return list(map(str, getattr(X, "columns", [f"feature {i}" for i in range(n_features)])))


def _support_rows(svm: Any, features: Any) -> Any:
    """The support vectors' rows, or none if `features` is not the training set."""
    features = check_array(features, accept_sparse="csr")
    if getattr(svm, "shape_fit_", (0,))[0] == features.shape[0]:
        if not np.size(svm.support_vectors_):  # a precomputed kernel leaves nothing to compare
            return svm.support_
        found, kept = features[svm.support_], check_array(svm.support_vectors_, accept_sparse=True)
        if np.allclose(to_dense(found), to_dense(kept)):
            return svm.support_
    return np.empty(0, int)


def _levels(candidates: list[dict[str, Any]], name: str) -> tuple[list[int], list[str]]:
    """Each candidate's position along one parameter's axis, and the axis's labels."""
    known = sorted({key for candidate in candidates for key in candidate})
    keys = [name] if name in known else [key for key in known if key.endswith(f"__{name}")]
    if len(keys) != 1:
        raise ValueError(f"{name!r} must name exactly one of the search's parameters, {known}")
    values: list[Any] = [candidate.get(keys[0]) for candidate in candidates]
    values = [v if isinstance(v, Real) else "none" if v is None else str(v) for v in values]
    levels = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    ticks = [level if isinstance(level, str) else f"{level:.4g}" for level in levels]
    return [levels.index(value) for value in values], ticks


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _outline(
    ax: Axes, across: Floats, up: Floats, values: Floats, levels: list[float], style: str
) -> None:
    if levels := [level for level in levels if values.min() < level < values.max()]:
        width = 1.2 if style == "solid" else 0.8
        ax.contour(across, up, values, levels, colors="black", linestyles=style, linewidths=width)


def _ring(ax: Axes, points: Floats) -> None:
    if len(points):
        ax.scatter(
            points[:, 0], points[:, 1], s=70, facecolors="none", edgecolors="black",
            linewidths=0.6, zorder=3, label="support vector",
        )  # fmt: skip


def _finish(ax: Axes, *names: str) -> Axes:
    """Label the axes and add a legend. A dollar sign in a user's name is text, not a formula."""
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    # Given by hand, as matplotlib would leave out a class whose name starts with an underscore.
    unnamed = ("_child", "_nolegend_")
    artists = (*ax.lines, *ax.collections)
    if named := [artist for artist in artists if not str(artist.get_label()).startswith(unnamed)]:
        legend = ax.legend(named, [""] * len(named), fontsize="small", framealpha=0.9)
        for text, artist in zip(legend.get_texts(), named, strict=True):
            text.set(text=artist.get_label(), parse_math=False)
    return ax
