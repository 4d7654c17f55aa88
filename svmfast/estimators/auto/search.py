"""Chooses feature scales, kernels, C and gamma on held-out rows of a subsample.

The scales follow xRFM (Beaglehole, Holzmüller, Radhakrishnan and Belkin, 2025): each feature is
stretched by a power of the fitted model's mean squared derivative along it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from svmfast.engine import Floats, Indices
from svmfast.engine.prediction.gradients import compute_score_gradients
from svmfast.engine.runtime.resources import create_thread_pool, resolve_thread_count

GRADIENT_ROW_COUNT = 300
MAX_GRADIENT_VALUES = 2**23
FIRST_SCALE_ITERATIONS = 3
LATER_SCALE_ITERATIONS = 2
MIN_HELD_OUT_ROWS_FOR_SCALES = 600
RBF_C_FACTOR = 2
SCALE_EXPONENTS = {"laplacian": 0.4, "rbf": 0.5}
# A two-valued feature lies at a kink of the Laplacian kernel, where the derivative is half of the
# slope towards the other value.
KINK_FACTOR = 2**2
MIN_RELATIVE_SCALE = 1e-3  # of the largest; a feature below it is dropped
# Factors on (C, width), each tried up to MAX_STEPS_PER_DIRECTION times while the score improves.
DIRECTIONS = ((1, 2), (1, 0.5), (1 / 3, 1), (3, 1), (3, 0.4))
MAX_STEPS_PER_DIRECTION = 3
FAMILY_COUNT = 3  # the Laplacian kernel on ranks and on values, and RBF
WEIGHT_STEPS = 4  # a mixture's weights are multiples of its inverse
AVERAGED_MIXTURES = 4  # the single best one follows the noise of the held-out rows


@dataclass(frozen=True)
class Candidate:
    kernel: str
    uses_ranks: bool
    scales: Floats
    C: float = 2.0
    width: float = 1.5
    """gamma times the mean distance between two rows."""
    uses_log_target: bool = False
    epsilon: float | None = None
    """None for the estimator's default, or for a classifier."""


class Evaluation(NamedTuple):
    candidate: Candidate
    score: Any
    held_out_scores: Floats
    models: list[Any]
    """One for each of the first splits."""


class Problem(NamedTuple):
    """What a search needs of its estimator."""

    features: dict[bool, Floats]
    """The subsample's, by `uses_ranks`."""
    splits: list[tuple[Indices, Indices]]
    fit_model: Callable[[Candidate, Floats, Indices], Any]
    """Fits an SVC or an SVR to these scaled features of these rows."""
    convert_scores: Callable[[Candidate, Floats], Floats]
    """Maps a model's scores to the unit in which they are averaged."""
    compute_score: Callable[[Floats], Any]
    """Rates the scores of the first splits' held-out rows; higher is better."""
    select_epsilon: Callable[[Candidate, Floats], float | None]
    """Takes a candidate and such scores."""
    allows_log_target: bool


def scale_features(features: Floats, scales: Floats) -> Floats:
    """Return the features whose scale is not 0, times their scales."""
    kept = scales.nonzero()[0]
    return features.take(kept, axis=1) * scales[kept]


def compute_gamma(candidate: Candidate, Z: Floats) -> float:
    differences = Z[: len(Z) // 2] - Z[len(Z) - len(Z) // 2 :]
    distances = differences * differences if candidate.kernel == "rbf" else abs(differences)
    return float(candidate.width / (distances.sum(axis=1).mean() or 1))


def compute_model_scores(model: Any, Z: Floats) -> Floats:
    """Return a column for each binary problem, in the engine's signs."""
    return model._scores(Z).reshape(len(Z), -1)


def compute_squared_gradients(model: Any, Z: Floats) -> Floats:
    """Return each feature's mean squared derivative over the first rows and all of the scores."""
    engine_model = model._engine_model()
    row_count = MAX_GRADIENT_VALUES // (len(engine_model.intercept) * Z.shape[1]) + 1
    with create_thread_pool(resolve_thread_count(model.n_jobs)) as pool:
        gradients = compute_score_gradients(
            engine_model, Z[: min(row_count, GRADIENT_ROW_COUNT)], pool
        )
    return np.mean(gradients * gradients, axis=(0, 1))


class Search:
    """`is_deadline_exceeded()` ends the search once one candidate has a score."""

    def __init__(self, problem: Problem, is_deadline_exceeded: Callable[[], bool]) -> None:
        self.problem = problem
        self.is_deadline_exceeded = is_deadline_exceeded

    def iterate_winners(self) -> Iterator[Evaluation]:
        """Yield the best candidate of each of the FAMILY_COUNT families, while time remains.

        The later families start from the first one's scales and parameters.
        """
        scales = np.ones(self.problem.features[True].shape[1])
        first = self._learn_scales(Candidate("laplacian", True, scales), FIRST_SCALE_ITERATIONS)
        if self.problem.allows_log_target:
            first = self._try_candidate(self._complete(first), uses_log_target=True)
        if epsilon := self.problem.select_epsilon(first.candidate, first.held_out_scores):
            first = self._evaluate(replace(first.candidate, epsilon=epsilon), 1)
        first = self._tune_parameters(first)
        yield first
        if self.is_deadline_exceeded():
            return
        origin = replace(first.candidate, uses_ranks=False)
        # Held-out rows seldom settle the target's transform, so the ensemble gets both.
        uses_log_target = self.problem.allows_log_target and not origin.uses_log_target
        second = replace(origin, uses_log_target=uses_log_target)
        yield self._complete(self._learn_scales(second, LATER_SCALE_ITERATIONS))
        if self.is_deadline_exceeded():
            return
        third = replace(origin, kernel="rbf", C=RBF_C_FACTOR * origin.C)
        yield self._tune_parameters(self._learn_scales(third, LATER_SCALE_ITERATIONS))

    def _evaluate(
        self, candidate: Candidate, split_count: int, partial: Evaluation | None = None
    ) -> Evaluation:
        """Fit and score the first `split_count` splits, except those that `partial` has."""
        problem = self.problem
        Z = scale_features(problem.features[candidate.uses_ranks], candidate.scales)
        models = [*partial.models] if partial else []
        parts = [partial.held_out_scores] if partial else []
        for train, test in problem.splits[len(models) : split_count]:
            models.append(problem.fit_model(candidate, Z[train], train))
            scores = compute_model_scores(models[-1], Z[test])
            parts.append(problem.convert_scores(candidate, scores))
        scores = np.concatenate(parts)
        return Evaluation(candidate, problem.compute_score(scores), scores, models)

    def _complete(self, partial: Evaluation) -> Evaluation:
        return self._evaluate(partial.candidate, len(self.problem.splits), partial)

    def _try_candidate(self, best: Evaluation, **changes: Any) -> Evaluation:
        """Return the changed candidate's evaluation if it is better, and otherwise `best`."""
        if self.is_deadline_exceeded():
            return best
        trial = self._evaluate(replace(best.candidate, **changes), len(best.models))
        return trial if trial.score > best.score else best

    def _learn_scales(self, candidate: Candidate, iteration_count: int) -> Evaluation:
        """Return the best of the iterates, on as few splits as tell them apart."""
        problem = self.problem
        held_out_counts = np.cumsum([len(test) for _, test in problem.splits])
        split_count = 1 + int(held_out_counts.searchsorted(MIN_HELD_OUT_ROWS_FOR_SCALES))
        best = current = self._evaluate(candidate, split_count)
        features = problem.features[candidate.uses_ranks][problem.splits[0][0][:GRADIENT_ROW_COUNT]]
        is_two_valued = (
            (features == features.min(axis=0)) | (features == features.max(axis=0))
        ).all(axis=0)
        for _ in range(iteration_count):
            scales = current.candidate.scales.copy()
            squares = compute_squared_gradients(current.models[0], scale_features(features, scales))
            if self.is_deadline_exceeded() or not squares.any():
                break
            is_kept = scales > 0
            if candidate.kernel == "laplacian":
                squares[is_two_valued[is_kept]] *= KINK_FACTOR
            scales[is_kept] = (squares * scales[is_kept] ** 2) ** SCALE_EXPONENTS[candidate.kernel]
            scales[scales < MIN_RELATIVE_SCALE * scales.max()] = 0
            current = self._evaluate(replace(candidate, scales=scales / scales.mean()), split_count)
            best = current if current.score >= best.score else best
        return best

    def _tune_parameters(self, start: Evaluation) -> Evaluation:
        origin = start.candidate
        best = self._complete(start)
        visited: set[tuple[Any, ...]] = {(0.0, 0.0)}
        for C_factor, width_factor in DIRECTIONS:
            for _ in range(MAX_STEPS_PER_DIRECTION):
                C = best.candidate.C * C_factor
                width = best.candidate.width * width_factor
                point = tuple(np.log([C / origin.C, width / origin.width]).round(6))
                previous = best
                if point not in visited:
                    visited.add(point)
                    best = self._try_candidate(best, C=C, width=width)
                if best is previous:
                    break
        return best


def select_ensemble(
    winners: list[Evaluation], compute_score: Callable[[Floats], Any], max_size: int
) -> tuple[list[tuple[float, Evaluation]], Floats]:
    """Return the ensemble's weights and members, heaviest first, and its held-out scores."""
    stacked = np.array([winner.held_out_scores for winner in winners])
    mixtures = [
        np.array(counts) / WEIGHT_STEPS
        for counts in product(range(WEIGHT_STEPS, -1, -1), repeat=len(winners))
        if sum(counts) == WEIGHT_STEPS and np.count_nonzero(counts) <= max_size
    ]
    mixtures.sort(
        key=lambda weights: compute_score(np.tensordot(weights, stacked, 1)), reverse=True
    )
    weights = np.mean(mixtures[: AVERAGED_MIXTURES if max_size > 1 else 1], axis=0)
    order = (-weights).argsort(kind="stable")[: np.count_nonzero(weights)]
    members = [(float(weights[index]), winners[index]) for index in order]
    return members, np.tensordot(weights, stacked, 1)
