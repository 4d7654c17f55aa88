"""Learn where ordinary points lie, and flag the rest."""

from pictures import show_or_save
from sklearn.datasets import make_blobs

from svmfast import OneClassSVM, plot

X, _ = make_blobs(200, centers=[(-2, -2), (2, 2)], cluster_std=0.8, random_state=0)

model = OneClassSVM(nu=0.1, gamma=0.2).fit(X)
print(f"{(model.predict(X) == -1).mean():.1%} of the training points are flagged; nu allows 10%.")
print(f"(2, 2) and (-4, 4) get {model.predict([[2, 2], [-4, 4]]).tolist()}")
show_or_save(plot.decision_regions(model, X).figure, "outliers")
