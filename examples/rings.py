"""No line separates two rings. The feature x^2 + y^2 does, and a kernel does without being told."""

import numpy as np
from matplotlib import pyplot
from pictures import show_or_save
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from svmfast import SVC, KernelMeanClassifier, plot


def lift(points):
    return np.column_stack([points, (points**2).sum(axis=1)])


X, y = make_circles(120, noise=0.08, factor=0.4, random_state=0)
models = {
    "Linear, with $x^2 + y^2$": make_pipeline(
        FunctionTransformer(lift), SVC(kernel="linear", C=20)
    ),
    "RBF kernel": SVC(C=20),
    "RBF kernel, nearest class mean": KernelMeanClassifier(),
}

figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.8), sharey=True, layout="constrained")
for ax, (title, model) in zip(axes, models.items(), strict=True):
    print(f"{title}: accuracy {model.fit(X, y).score(X, y):.2f}")
    plot.decision_regions(model, X, y, ax=ax).set_title(title)
show_or_save(figure, "rings")
