"""A dense primal-dual interior-point method, for problems of up to a few thousand variables."""

import numpy as np

from .inputs import Array

TOLERANCE = 1e-10  # on the relative duality gap: much less is lost in rounding
MAX_STEPS = 200  # about 30 are usual
CENTRING = 0.2  # each step aims at this share of the present gap
TO_BOUNDARY = 0.99  # and stops this far along the way to the nearest constraint


def minimise(curvature: Array, cost: Array, G: Array, h: Array) -> Array:
    """Return the z that minimises ``curvature @ z**2 / 2 + cost @ z`` with ``G @ z >= h``.

    At the optimum ``surplus * price = 0`` for every constraint. Each step is Newton's method on
    the optimality conditions, with that zero replaced by a small and shrinking target.
    """
    z, surplus = np.zeros(len(cost)), np.full(len(h), 1 + abs(h).max())
    price = np.full(len(h), max(cost.max(), curvature.max()))
    infeasibility = 1.0  # both residuals are linear, so a step of length t leaves 1 - t of them
    for _ in range(MAX_STEPS):
        gap, objective = surplus @ price, float(curvature @ z**2 / 2 + cost @ z)
        if infeasibility < TOLERANCE and gap < TOLERANCE * max(objective, TOLERANCE):
            return z
        target = CENTRING * gap / len(h)
        shortfall = h + surplus - G @ z
        stiffness = price / surplus
        pull = G.T @ (target / surplus + stiffness * shortfall) - curvature * z - cost
        # R'R = diag(curvature) + G' diag(stiffness) G, whose small terms a plain sum would lose.
        root = np.vstack([G * stiffness[:, None] ** 0.5, np.diag(curvature**0.5)])
        R = np.asarray(np.linalg.qr(root, mode="r"))
        d_z = np.linalg.solve(R, np.linalg.solve(R.T, pull))
        d_surplus = G @ d_z - shortfall
        d_price = target / surplus - price - stiffness * d_surplus
        fastest_fall = max((-d_surplus / surplus).max(), (-d_price / price).max())
        step = TO_BOUNDARY / max(fastest_fall, TO_BOUNDARY)
        z, surplus, price = z + step * d_z, surplus + step * d_surplus, price + step * d_price
        infeasibility *= 1 - step
    raise ArithmeticError("the interior-point method did not converge: scale the features")
