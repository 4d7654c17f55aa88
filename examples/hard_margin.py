"""A bank separates refused clients from a trusted one by the widest possible margin."""

import numpy as np

from svmfast import SVC

#                   salary, spending, assets
clients = np.array([[0, 2, 0], [4.5, 6, 0], [9.5, 6, 40]])
verdicts = ["refused", "refused", "trusted"]
newcomer = np.array([[7, 4, 30]])

model = SVC(kernel="linear", C=np.inf).fit(clients, verdicts)
w, margin = model.coef_[0], model.margin_[0]
distance = model.decision_function(newcomer)[0] / np.linalg.norm(w)
print(f"w = {w.round(5) + 0}, margin 2/|w| = {margin:.3f}")
print(f"The new client is {model.predict(newcomer)[0]}, {distance:.3f} from the plane.")

# The last two clients are the classes' nearest points, so the plane bisects the step between them.
step, middle = clients[2] - clients[1], clients[1:].mean(axis=0)
length = np.linalg.norm(step)
np.testing.assert_allclose(w, 2 * step / length**2, atol=1e-12)
np.testing.assert_allclose(margin, length)
np.testing.assert_allclose(distance, (newcomer[0] - middle) @ step / length)
print("All three agree with the closed form.")
