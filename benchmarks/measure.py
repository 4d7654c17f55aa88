"""Time, memory and quality of one contender on one workload, in a process with a time-out."""

import contextlib
import io
import multiprocessing
import os
import pickle
import signal
import sys
import time
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

import joblib
import numpy as np
from sklearn.multioutput import MultiOutputRegressor
from sources import Data, clusters

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from certify import kkt_gap

REPEAT_SECONDS, MOST_REPEATS = 0.2, 12  # a call is repeated to either limit; its best time is kept
UNTIMED_SECONDS = 120  # the allowance for imports, and for recomputing the gap
FEASIBILITY_SLACK = 1e-6  # lets a peer that works in float32 pass as feasible

CALLS = {
    "predict": lambda model, data: model.predict(data.X_test),
    "decision_function": lambda model, data: model.decision_function(data.X_test),
    "predict_proba": lambda model, data: model.predict_proba(data.X_test),
    "one row": lambda model, data: model.predict(data.X_test),
    "pickle": lambda model, data: pickle.loads(pickle.dumps(model)),
    "save and load": lambda model, data: save_and_load(model),
}


@dataclass
class Result:
    seconds: dict = field(default_factory=dict)  # by call
    facts: dict = field(default_factory=dict)  # memory_mb, score, kkt_gap
    timed_out: str | None = None  # the call whose time is only a lower bound
    error: str | None = None

    def show(self, call):
        if call not in self.seconds:
            return "failed" if self.error else "-"
        return ("> " if call == self.timed_out else "") + show_seconds(self.seconds[call])


def show_seconds(seconds):
    seconds = float(f"{seconds:.3g}")
    size, unit = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "us")
    return f"{seconds / size:g} {unit}"


def speed_up(ours, rivals, call):
    """Return the fastest rival's time over ours, and '>' or '<' if that is only a bound."""
    rivals = [rival for rival in rivals if call in rival.seconds]
    if call not in ours.seconds or not rivals:
        return None
    best = min(rivals, key=lambda rival: rival.seconds[call])
    if ours.timed_out == call == best.timed_out:
        return None
    bound = "<" if ours.timed_out == call else ">" if best.timed_out == call else ""
    return best.seconds[call] / ours.seconds[call], bound


def show_ratio(ratio):
    return "-" if ratio is None else f"{ratio[1]} {ratio[0]:.{1 + (ratio[0] < 2)}f}x".strip()


def fit(model, data):
    weights = {} if data.sample_weight is None else {"sample_weight": data.sample_weight}
    return model.fit(data.X, data.y, **weights)


def save_and_load(model):
    """In svmfast's own format, and a peer's through joblib."""
    file = io.BytesIO()
    is_ours = type(model).__module__.startswith("svmfast")
    library = sys.modules["svmfast"] if is_ours else joblib
    (library.save if is_ours else library.dump)(model, file)
    file.seek(0)
    return library.load(file)


def keep_freed_memory():
    """Once a large block has been freed, glibc keeps smaller ones. Until then each copy of a model
    faults its pages in anew, which would favour whichever library happened to free one.
    """
    np.empty(30 << 20, np.uint8)


def warm_up(model):
    """Fit a toy problem, so that lazy imports and thread pools are not timed."""
    toy = clusters(100, 5)
    y = toy.y[:, None] if isinstance(model, MultiOutputRegressor) else toy.y
    toy = Data(abs(toy.X), y, abs(toy.X[:5]), y[:5])
    if getattr(model, "kernel", None) == "precomputed":
        toy = toy.precomputed()
    fit(model, toy).predict(toy.X_test)


def quality(model, data):
    """Return the held-out score (accuracy, R2 or share of inliers) and the recomputed gap."""
    predicted = model.predict(data.X_test)
    kind = type(getattr(model, "best_estimator_", model)).__name__
    if kind == "OneClassSVM":
        facts = {"score": np.mean(predicted == 1)}
    elif "SVR" in kind:
        facts = {"score": 1 - np.mean((predicted - data.y_test) ** 2) / data.y_test.var()}
    else:
        facts = {"score": np.mean(predicted == data.y_test)}
    if hasattr(model, "best_score_"):
        facts["best_score"] = model.best_score_
    elif hasattr(model, "dual_coef_"):
        gap = kkt_gap(model, data.X, data.y, data.sample_weight, slack=FEASIBILITY_SLACK)
        facts["kkt_gap"] = gap
    elif hasattr(model, "kkt_gap_"):  # the reference, which works in float64 throughout
        facts["kkt_gap"] = model.kkt_gap_.max()
    return {name: float(value) for name, value in facts.items()}


@contextlib.contextmanager
def peak_memory(facts):
    """Record how far resident memory rises. Only Linux can restart its record of the peak."""

    def peak():
        status = Path("/proc/self/status").read_text(encoding="utf-8")
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    if sys.platform != "linux":
        yield
        return
    Path("/proc/self/clear_refs").write_text("5", encoding="ascii")
    before = peak()
    yield
    facts["memory_mb"] = peak() - before


def measure(contender, workload, data, calls=(), *, timeout, judge=False):
    """Time the fit and then `calls` in a new process; `judge` adds the model's quality."""
    context = multiprocessing.get_context("forkserver")
    # Importing the peers takes longer than most measurements, so the server does it once.
    context.set_forkserver_preload(["sklearn.svm", "sklearn.datasets", "sklearnex.svm"])
    reader, writer = context.Pipe(duplex=False)
    job = (writer, contender, replace(workload, make=None), data, calls, judge)
    process = context.Process(target=work, args=job)
    process.start()
    writer.close()
    try:
        return collect(reader, timeout)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # a grid search has workers of its own
        process.kill()
        process.join()
        reader.close()


def collect(reader, timeout):
    result, running = Result(), None
    while reader.poll(timeout if running else UNTIMED_SECONDS):
        try:
            running, result = reader.recv()
        except EOFError:
            return replace(result, error="the process died")
        if running == "done":
            return result
    if not running:
        return replace(result, error=f"no answer in {UNTIMED_SECONDS} s")
    return replace(result, seconds=result.seconds | {running: timeout}, timed_out=running)


def work(writer, contender, workload, data, calls, judge):
    """Before each step, send the call about to be timed (or None) and the result so far."""
    os.setpgid(0, 0)
    warnings.simplefilter("ignore")
    result = Result()

    def best_time(call, run, watch=None):
        writer.send((call, result))
        with watch or contextlib.nullcontext():
            times = [seconds(run)]
        deadline = time.perf_counter() + REPEAT_SECONDS - times[0]
        result.seconds[call] = times[0]
        writer.send((None, result))
        while time.perf_counter() < deadline and len(times) < MOST_REPEATS:
            times.append(seconds(run))
        result.seconds[call] = min(times)

    try:
        warm_up(contender.build(workload))
        model = contender.build(workload)
        best_time("fit", lambda: fit(model, data), peak_memory(result.facts))
        keep_freed_memory()
        for call in calls:
            query = replace(data, X_test=data.X_test[:1]) if call == "one row" else data
            if call in ("one row", "pickle", "save and load") or hasattr(model, call):
                best_time(call, lambda call=call, query=query: CALLS[call](model, query))
        if judge:
            result.facts |= quality(model, data)
    except Exception as error:  # one failure must not lose the other measurements
        result.error = f"{type(error).__name__}: {error}"
    writer.send(("done", result))


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
