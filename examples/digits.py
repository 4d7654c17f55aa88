"""Choose C and gamma for handwritten digits, and see how the score depends on them."""

import numpy as np
from pictures import show_or_save
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from svmfast import SVCCV, plot

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

search = SVCCV(Cs=np.logspace(-1, 3, 5), gammas=np.logspace(-3, 0, 4), cv=3)
search.fit(X_train, y_train)
print(", ".join(f"{name} = {value}" for name, value in search.best_params_.items()))
print(f"Test accuracy {search.score(X_test, y_test):.3f}")
show_or_save(plot.search_heatmap(search).figure, "digits")
