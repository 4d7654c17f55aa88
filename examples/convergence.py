"""Watch the optimality gap fall. A larger C makes a harder problem."""

from matplotlib import pyplot
from pictures import show_or_save
from sklearn.datasets import make_classification

from svmfast import SVC, plot

X, y = make_classification(4000, flip_y=0.1, random_state=0)

figure, ax = pyplot.subplots(layout="constrained")
for C in (1, 100):
    history = []
    model = SVC(C=C, callback=history.append).fit(X, y)
    print(f"C = {C}: status {model.fit_status_}, gap {model.kkt_gap_[0]:.1e}")
    plot.gap_history(history, label=f"C = {C}", tol=model.tol if C == 100 else None, ax=ax)
show_or_save(figure, "convergence")
