"""A small C buys a wide margin with more margin errors; a large C does the opposite."""

from matplotlib import pyplot
from pictures import show_or_save
from sklearn.datasets import make_blobs

from svmfast import SVC, plot

X, y = make_blobs(60, centers=[(0, 0), (3, 2.5)], random_state=3)

figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.6), sharey=True, layout="constrained")
for ax, C in zip(axes, [0.02, 0.3, 100], strict=True):
    model = SVC(kernel="linear", C=C).fit(X, y)
    summary = f"C = {C}: margin {model.margin_[0]:.2f}, {len(model.support_)} support vectors"
    print(summary)
    plot.decision_regions(model, X, y, ax=ax).set_title(summary, fontsize=10)
show_or_save(figure, "soft_margin")
