"""A search's results so far: which candidates to score next, and which is the best."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import is_classifier

from svmfast._core.runtime.monitor import Monitor
from svmfast.engine import Floats, Indices
from svmfast.estimators.tuning.folds import PRUNING_Z_SCORE, Result, SearchContext
from svmfast.estimators.tuning.grid import Candidate, Grid
from svmfast.estimators.tuning.pooling import has_degenerate_fold
from svmfast.estimators.tuning.scoring import compute_pooled_auc, excess_loss
from svmfast.estimators.tuning.ties import TIE_Z_SCORE, select_classifier

ROUNDING = 1e-12  # of a mean of scores
DROPS_FROM = 200  # held-out rows in a fold: fewer seldom show that a candidate is beaten
EXTENSIONS = 3  # steps past the edge of the grid


class Table:
    """`results` has, for each candidate, a result for each fold that it was scored on."""

    def __init__(self, context: SearchContext, show: Callable[[int, str], None]) -> None:
        self.context, self.show = context, show
        self.candidates: list[Candidate] = []
        self.results: list[dict[int, Result]] = []
        self.dropped: set[int] = set()
        self.judged = list(range(len(context.folds)))  # all, unless time ran out
        self.is_late = False
        self.pooled_scores: dict[tuple[int, int], float] = {}  # by candidate and metric
        # With more than two classes, `compute_pooled_auc` is defined even for one row.
        self.pools_ranking = (
            context.keeps_scores
            and len(getattr(context.model, "classes_", ())) == 2
            and has_degenerate_fold(context.model, context.y, context.weights, context.folds)
        )
        self.drops = context.compares_rows and len(context.folds[0].held_out) >= DROPS_FROM

    def search(self, grid: Grid) -> None:
        """Score the grid, and then what lies past the edge where the best candidate is."""
        self._add(grid.candidates())
        for _ in range(EXTENSIONS):
            best = self.select_best()
            if self.is_late or not (new := grid.grow(self.candidates[best], self._rises(best))):
                return
            self._add(new)

    def _add(self, candidates: list[Candidate]) -> None:
        context, first, folds = self.context, len(self.candidates), range(len(self.context.folds))
        self.candidates += candidates
        self.results += [{} for _ in candidates]
        live = range(first, len(self.candidates))
        drops = self.drops
        n_alone = len(folds) if context.max_time else 2 * drops
        for stage in filter(None, [*([fold] for fold in folds[:n_alone]), folds[n_alone:]]):
            chosen = {index: self.candidates[index] for index in live if index not in self.dropped}
            if not chosen:
                return
            context.run(chosen, stage, drops and stage[0] == 0, self._record_result)
            missing = {index for index in chosen if len(self.results[index]) <= stage[-1]}
            if missing and context.time_left <= 0:
                self.is_late = True
                self.dropped |= set(chosen) if first else set() if stage[0] else missing
                self.judged = self.judged if first else list(range(max(1, stage[0])))
                return
            self.dropped |= missing
            if drops and stage[-1] < folds[-1]:
                seen = range(stage[-1] + 1)
                self.dropped |= {
                    i for i, z in self._behind(seen).items() if z > PRUNING_Z_SCORE and i in live
                }

    def _record_result(self, index: int, fold: int, result: Result) -> None:
        self.results[index][fold] = result
        fit_count = sum(
            len(self.context.folds if index in self.dropped else results)
            for index, results in enumerate(self.results)
        )
        self.show(fit_count, f"{len(self.dropped)} dropped")

    def _losses(self, index: int, folds: Sequence[int]) -> Floats:
        return np.concatenate([self.results[index][fold].losses for fold in folds])

    def _behind(self, folds: Sequence[int]) -> dict[int, float]:
        """By how many standard errors each candidate that is left trails the leader."""
        left = [index for index in range(len(self.results)) if index not in self.dropped]
        leader = self._losses(min(left, key=lambda i: self._losses(i, folds).sum()), folds)
        return {index: excess_loss(self._losses(index, folds), leader) for index in left}

    def _rises(self, best: int) -> bool:
        """Whether to try a larger C, which with a kernel costs more than the whole path so far."""
        if not (self.drops and "kernel" in self.candidates[best]):
            return True
        own, losses = self.candidates[best], self._losses(best, self.judged)
        return all(
            index in self.dropped
            or excess_loss(self._losses(index, self.judged), losses) > TIE_Z_SCORE
            for index, other in enumerate(self.candidates)
            if other["kernel"] == own["kernel"] and other["C"] < own["C"]
        )

    def _collect_values(self, get_value: Callable[[Result], float]) -> Floats:
        """Return an array of shape (candidate_count, fold_count), NaN where there is no result."""
        folds = range(len(self.context.folds))
        return np.array([
            [get_value(results[fold]) if fold in results else np.nan for fold in folds]
            for results in self.results
        ])  # fmt: skip

    def _average_folds(self, get_value: Callable[[Result], float]) -> Floats:
        means = self._collect_values(get_value)[:, self.judged].mean(axis=1)
        means[list(self.dropped)] = np.nan
        return means

    def _get_scored_rows(self) -> Indices:
        return np.concatenate([self.context.folds[fold].held_out for fold in self.judged])

    def compute_scores(self, metric_index: int = 0) -> Floats:
        """Return each candidate's mean over the folds, or its pooled score; NaN if dropped."""
        if metric_index not in self.context.pooled_scorers:
            return self._average_folds(lambda result: result.metrics[metric_index])
        return np.array([
            np.nan if index in self.dropped else self._compute_pooled_score(index, metric_index)
            for index in range(len(self.candidates))
        ])  # fmt: skip

    def _compute_pooled_score(self, index: int, metric_index: int) -> float:
        key = index, metric_index
        if key not in self.pooled_scores:
            results = self.results[index]
            responses = np.concatenate([results[f].responses[metric_index] for f in self.judged])
            scorer = self.context.pooled_scorers[metric_index]
            try:
                score = scorer.score_responses(responses, self.context.y, self._get_scored_rows())
            except ValueError:
                if len(self.judged) == len(self.context.folds):
                    raise
                score = np.nan  # the folds that finished within max_time lack a class
            self.pooled_scores[key] = score
        return self.pooled_scores[key]

    def _compute_rankings(self) -> Floats:
        """Return each candidate's ROC AUC, pooled if it is undefined on some fold."""
        context = self.context
        if not self.pools_ranking:
            return self._average_folds(lambda result: result.ranking)
        rows = self._get_scored_rows()
        rankings = np.full(len(self.candidates), np.nan)
        for index, results in enumerate(self.results):
            if index not in self.dropped:
                scores = np.concatenate([results[fold].scores for fold in self.judged])
                rankings[index] = compute_pooled_auc(scores, context.y[rows], context.weights[rows])
        return rankings

    def select_best(self) -> int:
        """Return the index of the candidate with the best score; ROC AUC breaks ties."""
        scores = self.compute_scores()
        if np.isnan(scores).all():
            return 0
        leaders = np.flatnonzero(np.isclose(scores, np.nanmax(scores), ROUNDING, 0)).tolist()
        rankings = self._compute_rankings().round(12)
        context = self.context
        if not (context.compares_rows and is_classifier(context.model)):
            return max(leaders, key=rankings.__getitem__)
        rows = self._get_scored_rows()
        losses = {
            index: self._losses(index, self.judged)
            for index in np.flatnonzero(~np.isnan(scores)).tolist()
        }
        return select_classifier(
            leaders, scores, rankings, losses, context.y[rows], context.weights[rows]
        )

    def held_out_scores(self, best: int, shape: tuple[int, ...]) -> Floats:
        """Each row's mean over the folds that held it out, or NaN."""
        context, found = self.context, self.results[best]
        if not context.keeps_scores:
            left = context.max_time and context.time_left
            again = replace(context, keeps_scores=True, monitor=Monitor(left), max_time=left)
            folds = list(found)
            found = {}
            if folds:
                again.run(
                    {best: self.candidates[best]},
                    folds,
                    False,
                    lambda _, fold, result: found.update({fold: result}),
                )
        sums, counts = np.zeros(shape), np.zeros(shape[0])
        for fold in sorted(found):
            np.add.at(sums, context.folds[fold].held_out, found[fold].scores)
            np.add.at(counts, context.folds[fold].held_out, 1)
        return (sums.T / np.where(counts, counts, np.nan)).T

    def warning(self) -> str | None:
        results = [result for found in self.results for result in found.values()]
        parts, short = [], [result.warning for result in results if result.warning]
        if self.is_late:
            parts.append(f"The search reached max_time after {len(results)} fits.")
        if short:
            parts.append(
                f"{len(short)} of the search's {len(results)} fits fell short. {min(short)}"
            )
        return " ".join(parts) or None

    def cv_results(self, metrics: list[str]) -> dict[str, Any]:
        """Under `GridSearchCV`'s keys."""
        candidates = self.candidates
        table: dict[str, Any] = {"params": candidates}
        for name in sorted({name for candidate in candidates for name in candidate}):
            values = [candidate.get(name, np.nan) for candidate in candidates]
            is_numeric = all(isinstance(value, float) for value in values)
            table[f"param_{name}"] = np.ma.masked_array(
                np.array(values, float if is_numeric else object),
                [name not in candidate for candidate in candidates],
            )
        for number, name in enumerate(metrics):

            def value(result: Result, number: int = number) -> float:
                return result.metrics[number]

            scores = self._collect_values(value)
            means = self.compute_scores(number)
            table |= {f"split{f}_test_{name}": part.copy() for f, part in enumerate(scores.T)}
            ranks = rankdata(np.where(np.isnan(means), np.inf, -means), "min")
            table[f"mean_test_{name}"] = means
            table[f"std_test_{name}"] = scores[:, self.judged].std(axis=1)
            table[f"rank_test_{name}"] = ranks.astype(np.int32)
        table["dropped"] = np.isin(np.arange(len(candidates)), list(self.dropped))
        return table
