import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmfast import SVC, SVCCV, SVR, KernelMeanClassifier, LinearSVC, LinearSVR, NuSVR, OneClassSVM

pytest.importorskip("matplotlib").use("agg")
pyplot = pytest.importorskip("matplotlib.pyplot")
plot = pytest.importorskip("svmfast.plot")

X, THREE = make_blobs(60, centers=[(0, 0), (3, 0), (1, 3)], random_state=0)
TWO = np.where(THREE == 0, "no", "yes")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def rings(ax):
    found = [c.get_offsets() for c in ax.collections if c.get_label() == "support vector"]
    return np.asarray(found[0]) if found else None


def lines(ax):
    contours = [c for c in ax.collections if hasattr(c, "levels")]
    return {
        level: path.vertices
        for c in contours
        for level, path in zip(c.levels, c.get_paths(), strict=True)
    }


@pytest.mark.parametrize(
    ("model", "levels"),
    [
        (SVC(), {-1, 0, 1}),
        (SVC(kernel=rbf_kernel, C=10), {-1, 0, 1}),
        (GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [9]}), {-1, 0, 1}),
        (SVCCV(Cs=[9], gammas=[0.5], standardize=True), {-1, 0, 1}),
        (LinearSVC(), {-1, 0, 1}),
        (KernelMeanClassifier(), {0}),
        (OneClassSVM(nu=0.2), {0}),
    ],
)
def test_lines_lie_where_the_scores_say(model, levels):
    drawn = lines(plot.decision_regions(model.fit(X, TWO), X, resolution=100))
    assert set(drawn) == levels
    for level, points in drawn.items():
        assert_allclose(model.decision_function(points), level, atol=0.02)


@pytest.mark.parametrize("y", [TWO, THREE, None])
def test_a_point_lies_on_the_colour_of_its_predicted_class(y):
    model = (OneClassSVM(nu=0.2) if y is None else SVC()).fit(X, y)
    ax = plot.decision_regions(model, X)
    left, right, bottom, top = ax.images[0].get_extent()
    for group in (c for c in ax.collections if not c.get_label().startswith(("_", "support"))):
        columns, rows = ((group.get_offsets() - [left, bottom]) / [right - left, top - bottom]).T
        under = ax.images[0].get_array()[(rows * 300).astype(int), (columns * 300).astype(int)]
        assert_allclose(np.median(np.asarray(under)[:, :3], axis=0), group.get_facecolor()[0, :3])


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_rings_mark_support_vectors_of_the_training_set_only(layout):
    model = make_pipeline(StandardScaler(with_mean=False), SVC()).fit(layout(X), THREE)
    assert_array_equal(rings(plot.decision_regions(model, layout(X))), X[model[-1].support_])
    for other in (X[::-1], X[:9]):
        assert rings(plot.decision_regions(model, layout(other), resolution=9)) is None


def test_a_linear_models_rings_are_within_its_margins():
    model = LinearSVC().fit(X, TWO)
    inside = np.where(TWO == "yes", 1, -1) * model.decision_function(X) <= 1.01
    assert_array_equal(rings(plot.decision_regions(model, X, TWO, resolution=9)), X[inside])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frames_names_label_the_given_axes_as_text(library):
    frame = pytest.importorskip(library).DataFrame({"$_$": X[:, 0], "age": X[:, 1]})
    y = np.where(THREE == 0, "$^$", "_other")
    ax = pyplot.subplots()[1]
    assert plot.decision_regions(SVC().fit(frame, y), frame, y, ax=ax, resolution=9) is ax
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$_$", "age")
    assert [t.get_text() for t in ax.get_legend().get_texts()] == [
        "$^$",
        "_other",
        "support vector",
    ]


@pytest.mark.parametrize("model", [SVR(epsilon=0.7), NuSVR(), LinearSVR(epsilon=0.7)])
def test_the_tube_holds_the_rows_that_are_not_ringed(model):
    x, y = X[:, :1], X[:, 1]
    ax = plot.regression_tube(model.fit(x, y), x, y)
    edge = ax.collections[0].get_paths()[0].vertices
    width = np.abs(edge[:, 1] - model.predict(edge[:, :1])).mean()
    errors, is_ringed = np.abs(y - model.predict(x)), np.isin(y, rings(ax)[:, 1])
    assert errors[~is_ringed].max() <= width * 1.01
    assert errors[is_ringed].min() >= width * 0.99


def test_a_heat_map_shows_each_cells_best_score_and_frames_the_winner():
    grid = [
        {"svc__C": [10, 0.01], "svc__gamma": [1, 0.01, "scale"], "svc__kernel": ["rbf", "sigmoid"]},
        {"svc__C": [10], "svc__kernel": ["linear"]},
    ]
    search = GridSearchCV(make_pipeline(SVC()), grid, cv=2).fit(X, THREE)
    ax = plot.search_heatmap(search)
    columns = [label.get_text() for label in ax.get_xticklabels()]
    assert columns == ["0.01", "1", "none", "scale"]
    table, scores = ax.images[0].get_array(), search.cv_results_["mean_test_score"]
    assert table[1, 1] == scores[:2].max()
    assert table.mask[0, 2]
    column = columns.index(str(search.best_params_.get("svc__gamma", "none")))
    assert ax.patches[0].get_xy() == (column - 0.5, (search.best_params_["svc__C"] == 10) - 0.5)
    with pytest.raises(ValueError, match="'nu' must name"):
        plot.search_heatmap(search, x="nu")
    with pytest.raises(ValueError, match=r"among \['score'\]"):
        plot.search_heatmap(search, metric="f1")


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_the_gap_ends_under_tol(kind):
    history = []
    model = kind(callback=history.append).fit(X, TWO)
    seconds, gaps = plot.gap_history(history).lines[0].get_data()
    assert seconds[-1] == history[-1].elapsed
    assert 0 < gaps[-1] <= model.tol


def test_what_cannot_be_drawn_is_named():
    with pytest.raises(NotFittedError):
        plot.decision_regions(SVC(), X)
    with pytest.raises(ValueError, match="2 column"):
        plot.decision_regions(SVC().fit(X[:, :1], TWO), X[:, :1])
    with pytest.raises(ValueError, match="precomputed"):
        plot.decision_regions(SVC(kernel="precomputed").fit(X @ X.T, TWO), X)
    with pytest.raises(TypeError, match="needs a classifier"):
        plot.decision_regions(SVR().fit(X, THREE), X)
    with pytest.raises(TypeError, match="needs a regressor"):
        plot.regression_tube(SVC().fit(X, TWO), X, TWO)
    with pytest.raises(ValueError, match="fitted search"):
        plot.search_heatmap(SVC())
    with pytest.raises(ValueError, match="empty"):
        plot.gap_history([])
