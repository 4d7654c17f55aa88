"""SVR ignores errors inside a tube that you choose. NuSVR chooses it from a share of the rows."""

import numpy as np
from matplotlib import pyplot
from pictures import show_or_save

from svmfast import SVR, NuSVR, plot

rng = np.random.default_rng(0)
X = rng.uniform(0, 6, (80, 1))
y = np.sin(X[:, 0]) + rng.normal(0, 0.15, 80)

figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for ax, model in zip(axes, [SVR(C=10, epsilon=0.3), NuSVR(C=10, nu=0.3)], strict=True):
    print(f"{model}: R2 {model.fit(X, y).score(X, y):.2f}, {len(model.support_)} support vectors")
    plot.regression_tube(model, X, y, ax=ax).set_title(str(model))
show_or_save(figure, "regression")
