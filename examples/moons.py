"""How a kernel's parameters and C bend the boundary between two moons."""

from matplotlib import pyplot
from pictures import show_or_save
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmfast import SVC, plot

X, y = make_moons(100, noise=0.15, random_state=42)
settings = [
    {"kernel": "poly", "degree": 3, "coef0": 1, "C": 5},
    {"kernel": "poly", "degree": 12, "coef0": 100, "C": 5},
    *({"kernel": "rbf", "gamma": gamma, "C": C} for gamma in (0.1, 5) for C in (0.001, 1000)),
]

figure, axes = pyplot.subplots(2, 3, figsize=(11, 6.4), layout="constrained")
for ax, parameters in zip(axes.T.flat, settings, strict=True):
    model = make_pipeline(StandardScaler(), SVC(**parameters)).fit(X, y)
    title = ", ".join(f"{name}={value}" for name, value in parameters.items())
    print(f"{title}: accuracy {model.score(X, y):.2f}")
    plot.decision_regions(model, X, y, ax=ax).set_title(title, fontsize=10)
    ax.label_outer()
for ax in axes.flat[1:]:
    ax.get_legend().remove()
show_or_save(figure, "moons")
