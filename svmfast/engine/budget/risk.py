"""One problem's smoothed loss on a share of the rows, as Newton's method sees it."""

from typing import Any, cast

import numpy as np

from svmfast.engine.budget.features import FeatureGram, Features
from svmfast.engine.data.matrices import Floats
from svmfast.engine.linear.problem import loops

HESSIAN_ROWS = 40  # for each unknown; with a third as many, fits took twice the steps
HESSIAN_COST = 8  # operations for a row and two unknowns: a sample may cost a pass over all rows
REACH = 3  # a row stays active if this many of its last moves would take it to a bend
GUARDS = 10  # and so do this many random rows for each unknown, to show when far scores run off
SHRUNK_SHARE = 0.5  # with more rows active, shrinking does not pay
CANCELLATION = 1e-3  # once the duals have fallen to this share, their sums are taken afresh


class Risk:
    """While it is shrunk, rows far from a bend of the loss keep their scores and their duals."""

    def __init__(
        self, loss: Any, features: Features, weights: Floats, random: np.random.Generator
    ) -> None:
        self.loss, self.features, self.costs = loss, features, loss.terms[:, 0]
        self.smoothed = self._smooth(loss, features.times(weights))
        self.lots, self.threshold = random.random(loss.n_rows, np.float32), np.nan
        self.combined, self.known_duals = np.zeros(features.width - 1), np.zeros(loss.n_rows)
        self.peak, self.inactive_figures = 0.0, np.zeros(6)
        self.whole, self.active = (loss, self.smoothed), cast(Any, slice(None))
        self.was_missed = np.zeros(loss.n_rows, bool)
        self.guards, self.guards_duals = np.empty(0, np.intp), np.empty(0)

    @property
    def is_shrunk(self) -> bool:
        return self.loss is not self.whole[0]

    def _smooth(self, loss: Any, scores: Floats) -> Any:
        return loops.SmoothedLoss(loss, scores, loss.terms[:, 0], self.features.pool)

    def _figures(self) -> Floats:
        duals, smoothed = self.loss.duals, self.smoothed
        totals = self.loss.totals(smoothed.scores, smoothed.pool)
        figures = duals.sum(), np.abs(duals).sum(), *totals, np.count_nonzero(smoothed.curved)
        return self.inactive_figures + figures

    def sums(self) -> Floats:
        """The duals' sum and sum of sizes, `Loss.totals`, the curved rows; the duals' weights."""
        duals, figures = self.loss.duals[:, 0], self._figures()
        if not self.is_shrunk and figures[1] < CANCELLATION * self.peak:
            self.combined[:] = self.known_duals[:] = self.peak = 0
        changes = duals - self.known_duals[self.active]
        changed, self.peak = changes.nonzero()[0], max(self.peak, figures[1])
        places = self.active[changed] if self.is_shrunk else changed
        self.combined += self.features.columns.combine(changes[changed], places)
        self.known_duals[places] = duals[changed]
        return np.append(figures, self.features.inverse_root @ self.combined)

    def recentre(self, smoothing: float, forgets_duals: bool) -> Floats:
        """Smooth around the duals, or else evenly around each row's nearest bend; return `sums`."""
        if forgets_duals:
            costs, low, high = self.loss.terms.T
            scores, duals = self.smoothed.scores[:, 0], self.loss.duals[:, 0]
            np.multiply(costs, 0.5, out=duals)
            np.negative(duals, out=duals, where=2 * scores > low + high)
        self.smoothing = smoothing
        self.smoothed.recentre(smoothing)
        return self.sums()

    def aim(self, direction: Floats) -> float:
        """As in `SmoothedLoss`, like the next two."""
        self.change = self.features.times(direction, self.active if self.is_shrunk else None)
        return float(self.smoothed.aim(self.change))

    def growth_over(self, step: float) -> float:
        return float(self.smoothed.growth_over(step))

    def move(self, step: float, may_shrink: bool) -> Floats:
        """Return the new `sums`; whether rows are set aside; and whether that proves wrong."""
        self.smoothed.move(step)
        change, sums = vars(self).pop("change")[:, 0], self.sums()
        is_wrong = (self.known_duals[self.guards] != self.guards_duals).any()
        if may_shrink and not is_wrong:
            self._shrink(change, step, sums[:6])
        return np.append(sums, [self.is_shrunk, is_wrong])

    def _shrink(self, change: Floats, step: float, figures: Floats) -> None:
        loss, smoothed = self.loss, self.smoothed
        scores, (_, low, high) = smoothed.scores[:, 0], loss.terms.T
        reach = np.abs(change, out=change)
        reach *= REACH * step
        reach += self.smoothing
        is_near = (abs(scores - low) < reach) | (abs(scores - high) < reach)
        is_guard = self.lots[self.active] * len(self.lots) < GUARDS * self.features.width
        kept = (is_near | is_guard | self.was_missed[self.active]).nonzero()[0]
        if not 0 < len(kept) <= SHRUNK_SHARE * len(scores):
            return
        self.active = self.active[kept] if self.is_shrunk else kept
        self.guards = self.active[(is_guard & ~is_near)[kept]]
        self.guards_duals = self.known_duals[self.guards]
        self.loss = loops.IntervalLoss(loss.terms[kept], 1, False)
        self.loss.cap, self.loss.duals[:] = loss.cap, smoothed.anchors[kept]
        self.smoothed = self._smooth(self.loss, smoothed.scores[kept])
        self.smoothed.recentre(self.smoothing)
        self.inactive_figures += figures - self._figures()

    def refresh(self, weights: Floats) -> Floats:
        """Compute every row's score anew, with none set aside, and return `sums`."""
        (loss, smoothed), active = self.whole, self.active
        smoothed.pool, smoothed.scores[:] = self.smoothed.pool, self.features.times(weights)
        loss.duals[:] = smoothed.anchors
        loss.duals[active] = self.smoothed.anchors
        smoothed.recentre(self.smoothing)
        was_missed = loss.duals[:, 0] != self.known_duals
        was_missed[active] = False
        self.was_missed |= was_missed
        self.loss, self.smoothed, self.active = loss, smoothed, slice(None)
        self.guards, self.guards_duals, self.inactive_figures[:] = self.guards[:0], np.empty(0), 0
        return self.sums()

    def hessian(self, is_whole: bool) -> tuple[Floats, float]:
        """The sum of cost * x x' over the curved rows, or unless `is_whole` over a sample of them.

        A row is drawn in proportion to its cost, and stands for the threshold, which is returned.
        """
        curved, width = self.smoothed.curved, self.features.width
        affordable = len(curved) * self.features.entry_cost / (HESSIAN_COST * width)
        wanted, threshold = max(HESSIAN_ROWS * width, affordable), 0.0
        if not is_whole and np.count_nonzero(curved) > wanted:
            threshold = float(self.loss.terms[:, 0].sum(where=curved)) / wanted
        if not self.threshold / 1.5 <= threshold <= 1.5 * self.threshold:
            self.threshold, self.is_drawn = threshold, self.lots * threshold < self.costs
            self.gram = FeatureGram(self.features, np.maximum(self.costs, threshold))
        if self.is_shrunk:
            curved = np.zeros(len(self.costs), bool)
            curved[self.active] = self.smoothed.curved
        return self.gram.at(curved & self.is_drawn), self.threshold
