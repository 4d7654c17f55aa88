"""Scores candidates on folds, in parallel. A task is one path of rising C on one fold."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils.parallel import Parallel, delayed

from svmfast._core.runtime.monitor import Monitor
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import Floats, Matrix, as_matrix, take_rows
from svmfast.engine.runtime import resources
from svmfast.estimators.tuning.grid import Candidate
from svmfast.estimators.tuning.models import Fold, Trial
from svmfast.estimators.tuning.pooling import PooledScorer
from svmfast.estimators.tuning.scoring import Scorer, compute_pooled_auc, excess_loss

PRUNING_Z_SCORE = (
    3.0  # standard errors: the better of two candidates is this far behind once in 700 times
)


class Scaling(NamedTuple):
    """Standardisation as plain arrays. Features that are not centred have no mean."""

    mean: Floats | None
    scale: Floats

    @classmethod
    def of(cls, X: Matrix, weights: Floats, centres: bool) -> Scaling:
        rows = np.flatnonzero(weights)
        scaler = StandardScaler(with_mean=centres and not sp.issparse(X))
        scaler.fit(X[rows], sample_weight=weights[rows])
        return cls(scaler.mean_ if scaler.with_mean else None, scaler.scale_)

    def apply(self, X: Matrix) -> Matrix:
        if sp.issparse(X):
            return type(X)((X.data / self.scale[X.indices], X.indices, X.indptr), X.shape)
        return as_matrix((X if self.mean is None else X - self.mean) / self.scale)


class Result(NamedTuple):
    """What is kept of one candidate on one fold."""

    metrics: list[float]
    """NaN for a pooled metric."""
    responses: dict[int, Any]
    """The held-out rows' responses for each of the context's `pooled_scorers`."""
    ranking: float
    warning: str | None
    losses: Any
    """If the context `compares_rows`, each held-out row's weighted error or squared error."""
    scores: Any
    """If the context `keeps_scores`, those of the `Trial`."""


@dataclass
class SearchContext:
    """What all tasks share. `model` is unfitted but for its classes, and y is encoded."""

    models: Any
    """`KernelModels` or `LinearModels`."""
    model: Any
    X: Any
    y: Any
    weights: Floats
    folds: list[Fold]
    scorers: list[Scorer]
    standardize: Callable[[Matrix, Floats], Scaling] | None
    pooled_scorers: dict[int, PooledScorer]
    """By index in `scorers`, the metrics that are computed once from all folds' responses."""
    compares_rows: bool
    keeps_scores: bool
    monitor: Any
    max_time: float | None
    calibrates: bool = False
    n_threads: int = 1
    cache_bytes: int = 0

    def __post_init__(self) -> None:
        """Refuse at once what would fail only when that fold's turn came."""
        for number, (trained, held_out) in enumerate(self.folds):
            name = f"Fold {number + 1} of {len(self.folds)}"
            kept = self.y[trained[self.weights[trained] > 0]]
            if is_classifier(self.model) and (kept == kept[:1]).all():
                raise ValueError(
                    f"{name} would train on fewer than two classes. Each fold needs training rows "
                    "with weight from two: shuffle the folds, or get more rows of the rare class."
                )
            is_scorable = self.weights[held_out].any() or (
                len(held_out) == 1 and self.pooled_scorers
            )
            if not (len(kept) and is_scorable):
                part = "test" if len(kept) else "training"
                raise ValueError(f"{name} has no {part} row with a weight above zero")

    @property
    def needs_models(self) -> bool:
        """Whether scoring a fold needs an estimator, or only the `Trial`'s predictions."""
        return any(
            self.pooled_scorers[index].needs_model
            if index in self.pooled_scorers
            else not scorer.is_default
            for index, scorer in enumerate(self.scorers)
        )

    @property
    def time_left(self) -> float:
        return np.inf if self.max_time is None else self.max_time - self.monitor.elapsed

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "monitor": None, "max_time": self.max_time and self.time_left}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, monitor=Monitor(state["max_time"]))

    def run(
        self,
        candidates: dict[int, Candidate],
        folds: Iterable[int],
        may_drop: bool,
        record: Callable[[int, int, Result], None],
    ) -> None:
        """Call `record(candidate index, fold, result)` for each fit, from one thread at a time."""
        paths: dict[Any, list[int]] = {}
        for index in sorted(candidates, key=lambda index: candidates[index]["C"]):
            others = repr([candidates[index].get(name) for name in ("epsilon", "class_weight")])
            paths.setdefault((self.models.key(candidates[index]), others), []).append(index)
        keys = list(dict.fromkeys(map(self.models.key, candidates.values())))
        if self.max_time is None:  # the largest gamma is the slowest: first, it leaves no long tail
            keys.reverse()
        tasks = [
            (key, path, fold)
            for key in keys
            for (own, _), path in paths.items() if own == key
            for fold in folds
        ]  # fmt: skip
        left, n_threads = (
            Counter(t[0] for t in tasks),
            resources.resolve_thread_count(self.model.n_jobs),
        )
        n_jobs, backend = self.model.n_jobs, get_active_backend(prefer="threads")[0]
        cache_bytes = resources.resolve_cache_bytes(
            getattr(self.model, "cache_size", "auto"), n_threads
        )
        self.cache_bytes = cache_bytes
        if isinstance(backend, ThreadingBackend):
            # A user's kernel need not be thread-safe.
            is_serial = any(callable(each.get("kernel")) for each in candidates.values())
            n_jobs = 1 if is_serial else min(n_threads, len(tasks))
            self.n_threads, self.cache_bytes = n_threads // n_jobs, cache_bytes // n_jobs
            least = min(left.values())
            cache_bytes //= min(len(keys), (n_jobs + least - 2) // least + 1)
        shared = {
            key: self.models(self.model, self.X, self.y, self.weights, key, cache_bytes)
            for key in keys
        }
        calls = [
            (task, shared[key], [candidates[i] for i in path], self.folds[fold], may_drop)
            for task, (key, path, fold) in enumerate(tasks)
        ]
        lock = threading.Lock()

        def record_task(task: int, results: list[Result]) -> None:
            key, path, fold = tasks[task]
            with lock:
                left[key] -= 1
                if not left[key]:
                    shared[key].release()
                for index, result in zip(path, results, strict=False):
                    record(index, fold, result)

        if isinstance(backend, ThreadingBackend):
            config = get_config()

            def run_call(index: int) -> None:
                with config_context(**config):
                    record_task(*self._run_task(*calls[index]))

            with resources.create_thread_pool(n_jobs, self.monitor) as pool:
                pool.map(run_call, len(calls), np.inf)
            return
        # Unordered, so that one slow task does not keep the caches of all later kernels alive.
        form = "generator_unordered" if backend.supports_return_generator else "list"
        parallel = Parallel(n_jobs, prefer="threads", return_as=form, batch_size=1)
        for task, results in parallel(delayed(self._run_task)(*call) for call in calls):
            record_task(task, results)

    def _run_task(
        self, task: int, models: Any, candidates: list[Candidate], fold: Fold, may_drop: bool
    ) -> tuple[int, list[Result]]:
        if self.time_left <= 0:
            return task, []
        X, key, calibrates = self.X, self.models.key(candidates[0]), self.calibrates
        if self.standardize:
            fold_weights = fold.weigh(self.weights)
            X = self.standardize(X, fold_weights).apply(X)
            # `models.path` multiplies by the fold's repetition counts, so they are omitted here.
            weights = np.where(fold_weights > 0, self.weights, 0)
            models = self.models(self.model, X, self.y, weights, key, self.cache_bytes)
        held_out = take_rows(X, fold.held_out) if self.needs_models else None

        def follow(pool: ThreadPool, calibrates: bool) -> list[Result]:
            results: list[Result] = []
            for trial in models.path(candidates, fold, pool, calibrates):
                self.monitor.check()
                if self.time_left <= 0:  # the fit may have been cut short
                    break
                results.append(last := self._score_trial(trial, held_out, fold))
                # Once a larger C clearly overfits, yet larger ones cost more and do no better.
                if may_drop and any(
                    excess_loss(last.losses, r.losses) > PRUNING_Z_SCORE for r in results
                ):
                    break
            return results

        with resources.create_thread_pool(self.n_threads, self.monitor) as pool:
            try:
                return task, follow(pool, calibrates)
            except NotFittedError:  # only running a scorer shows that it needs probabilities
                if calibrates or not hasattr(self.model, "predict_proba"):
                    raise
            self.calibrates = True
            return task, follow(pool, True)

    def _score_trial(self, trial: Trial, X: Any, fold: Fold) -> Result:
        rows = fold.held_out
        y, weights = self.y[rows], self.weights[rows]
        if is_classifier(self.model):
            losses = weights * (trial.predictions != y)
            ranking = compute_pooled_auc(trial.scores, y, weights)
            targets = self.model.classes_[y]
        else:
            losses = weights * (trial.scores - y) ** 2
            ranking = 0.0
            targets = y
        model = trial.model() if self.needs_models else None
        metrics = []
        responses = {}
        for index, scorer in enumerate(self.scorers):
            if index in self.pooled_scorers:
                responses[index] = self.pooled_scorers[index].compute_responses(trial, model, X)
                metrics.append(np.nan)
            elif not scorer.is_default:
                metrics.append(scorer(model, X, targets, rows))
            elif is_classifier(self.model):  # the scorer's checks would cost half of a small fit
                metrics.append(float(np.average(trial.predictions == y, weights=weights)))
            else:
                metrics.append(r2_score(y, trial.scores, sample_weight=weights))
        return Result(
            metrics, responses, ranking, trial.warning, losses if self.compares_rows else None,
            trial.scores if self.keeps_scores else None,
        )  # fmt: skip
