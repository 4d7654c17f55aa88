"""Chooses how a kernel fit is computed. No choice changes its optimum or its tolerance.

`select_plan` sees only statistics. Three of its choices are proposals that a trial on the data may
withdraw: merging duplicates, the ball tree, and a precision below float64. The plan that a fit logs
and returns is the one after those trials.
"""

from collections.abc import Mapping
from enum import IntEnum, StrEnum
from math import ceil
from numbers import Integral
from typing import Any, NamedTuple

from svmfast._core.kernel.evaluator import TRANSFORM_COST
from svmfast._core.runtime.thread_pool import OPERATIONS_PER_THREAD
from svmfast._core.smo.selection import MAX_SHARED_BLOCK_SIZE
from svmfast.engine.data.statistics import (
    DataStatistics,
    Storage,
    estimate_row_cost,
    select_storage,
)
from svmfast.engine.kernel.ball_tree import is_ball_tree_candidate
from svmfast.engine.kernel.dataset import MAX_FEATURES_FOR_DIRECT_DISTANCE
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.options import SmoOptions

# Costs are counted in operations: multiply-adds in one float32 lane.
OPERATIONS_PER_VARIABLE = 2e4  # of a whole solve, beside the kernel values

MIN_SIZE_FOR_FLOAT32 = 256  # variables in a typical problem; below, verifying costs what it saves
MIN_TOL_FOR_FLOAT32 = 1e-5  # a tighter tol would fail one verification after another
# Quantized tiles break even at this many features and variables in a typical problem.
MIN_FEATURES_FOR_INT16 = 384
MIN_SIZE_FOR_INT16 = 3000
# Up to this row cost, computing an entry takes less time than the first access to its memory.
MIN_FEATURES_FOR_CACHE = 96
MIN_FEATURES_FOR_REUSED_CACHE = 24
MIN_FEATURES_FOR_OBSERVED_REUSE = 16  # narrower rows took up to 1.4 times as long
MAX_GRAM_ROWS = 4096  # in one block of the Gram matrix: 128 MB
# A linear kernel caches no rows, so its row route is slower than the Gram route for longer. The
# matrix is smaller than X in float64.
MAX_LINEAR_GRAM_ROWS = 8192
GRAM_STORE_COST = 70  # operations to map, write and mirror one entry
GRAM_READ_COST = 40  # operations to gather one entry into a tile
TILE_COPY_COST = 15  # operations to copy or transpose one entry of a pair's tile
TILE_PADDING = 32  # unused columns in a class's last panel, on average
TYPICAL_USE_COUNT = 6  # of a matrix that is reused: one fit and five folds
MIN_ROWS_FOR_MERGING = 1000  # a smaller fit would spend more on the search than it could save
# Only with so few features and so many rows are leaves small enough to interpolate.
MAX_FEATURES_FOR_INTERPOLATION = 3
MIN_ROWS_FOR_INTERPOLATION = 20_000
MAX_FEATURES_FOR_INTERIOR_POINT = 400  # beyond, SMO is faster even on a stiff linear problem
MAX_CLASSES_FOR_POLISHING = 10  # among thousands of tiny pairs, it would triple the time


class Precision(IntEnum):
    """The arithmetic of the kernel tiles, by item size. Gradients are always float64."""

    INT16 = 2
    FLOAT32 = 4
    FLOAT64 = 8


class MatrixRoute(StrEnum):
    """How the solver gets kernel values."""

    ROWS = "rows"
    """Rows of the matrix are computed when their variables move."""
    GRAM = "gram"
    """The matrix is computed ahead in float64: whole, or for two chunks of classes at a time."""
    BALL_TREE = "ball_tree"
    """Rows are computed by leaves of neighbours, and negligible leaves are skipped."""


class SecondOrderSolver(StrEnum):
    """The method that takes over once SMO has spent what that method would cost."""

    NONE = "none"
    ACTIVE_SET = "active_set"
    INTERIOR_POINT = "interior_point"
    """Supplies a new start for the active-set method; only for a linear kernel."""


class SolverPlan(NamedTuple):
    """The route of one fit."""

    storage: Storage
    matrix_route: MatrixRoute
    precision: Precision
    uses_norm_distances: bool
    """Whether dense RBF distances may come from norms and products, in place of differences."""
    caches_rows: bool
    caches_reused_rows: bool
    """Whether, without `caches_rows`, rows are cached once free variables move repeatedly."""
    keeps_rows_across_pairs: bool
    """Whether a finished pair of classes leaves its rows in the cache, for folds or a larger C."""
    shares_class_squares: bool
    """Whether the values within each small class are computed once, for all of its pairs."""
    interpolates_leaves: bool
    merges_duplicates: bool
    shrinking: bool
    uses_neighbor_sets: bool
    """Whether SMO may choose working sets of neighbours, in place of the worst violators."""
    randomizes_ranking: bool
    """Whether SMO may draw a working set at random from all clear violators."""
    accelerates_steps: bool
    """Whether SMO over-relaxes its steps and extrapolates their path."""
    polishes: bool
    """Whether a tiny problem is solved far beyond tol, so that the order of its rows is moot."""
    second_order_solver: SecondOrderSolver
    thread_count: int | None
    """None until it is resolved from `n_jobs`."""
    cache_bytes: int | None
    """None until it is resolved from `cache_size`."""


class SolverStatistics(NamedTuple):
    """The work of one fit, summed over its binary problems and calibration folds."""

    operations: float
    """The solver's count of its own work, in multiply-adds of one float32 lane."""
    kernel_entries: int
    """Kernel values that were computed, or read from a Gram matrix."""
    rounds: int
    """Cycles of selecting working sets, solving them and updating the gradient."""
    cache_hits: int
    """Kernel rows that the cache served."""
    solver_switches: int
    """Changes between SMO and the second-order solver."""


_ENUMERATION_FIELDS: dict[str, Any] = {
    "storage": Storage,
    "matrix_route": MatrixRoute,
    "precision": Precision,
    "second_order_solver": SecondOrderSolver,
}
_INTEGER_FIELD_MINIMA = {"thread_count": 1, "cache_bytes": 0}


def select_plan(statistics: DataStatistics, kernel: Kernel, options: SmoOptions) -> SolverPlan:
    """Return the plan with the least estimated cost. A forced field informs the later choices."""
    forced = _parse_overrides(options.plan_overrides) if options.plan_overrides else {}
    storage = forced.get("storage") or select_storage(statistics)
    row_cost = estimate_row_cost(statistics, storage)
    is_tiny = _is_tiny(statistics, kernel)
    route = forced.get("matrix_route") or _select_matrix_route(
        statistics, kernel, row_cost, is_tiny
    )
    has_rows = route is not MatrixRoute.GRAM
    is_cached = is_worth_caching(kernel, row_cost, statistics.reuses_matrix)
    is_serial = is_tiny or (callable(kernel.name) and has_rows)
    plan = SolverPlan(
        storage=storage,
        matrix_route=route,
        precision=_select_precision(statistics, kernel, options.tol, storage, route),
        uses_norm_distances=statistics.feature_count > MAX_FEATURES_FOR_DIRECT_DISTANCE,
        caches_rows=has_rows and is_cached,
        caches_reused_rows=(
            has_rows
            and not is_cached
            and kernel.name != "linear"
            and storage in (Storage.DENSE, Storage.SHIFTED)  # caching text took twice as long
            and row_cost >= MIN_FEATURES_FOR_OBSERVED_REUSE
        ),
        keeps_rows_across_pairs=statistics.reuses_matrix,
        shares_class_squares=(
            has_rows and len(statistics.group_sizes) > 2 and not kernel.is_user_supplied
        ),
        interpolates_leaves=(
            route is MatrixRoute.BALL_TREE
            and statistics.feature_count <= MAX_FEATURES_FOR_INTERPOLATION
            and statistics.row_count >= MIN_ROWS_FOR_INTERPOLATION
        ),
        merges_duplicates=(
            statistics.row_count >= MIN_ROWS_FOR_MERGING and not kernel.is_user_supplied
        ),
        shrinking=bool(options.shrinking),
        uses_neighbor_sets=True,
        randomizes_ranking=True,
        accelerates_steps=True,
        polishes=len(statistics.group_sizes) <= MAX_CLASSES_FOR_POLISHING,
        second_order_solver=_select_second_order_solver(statistics, kernel),
        # A user's kernel need not be thread-safe. Counting the cores can outlast a tiny fit.
        thread_count=1 if is_serial else None,
        cache_bytes=(
            64 * statistics.row_count * (statistics.row_count + 64)
            if is_tiny and options.cache_size == "auto"
            else None
        ),
    )
    if forced:
        plan = plan._replace(**forced)
        _check_plan(plan, kernel)
    return plan


def _is_tiny(statistics: DataStatistics, kernel: Kernel) -> bool:
    """Return whether the whole fit costs less than starting a thread."""
    row_count = statistics.row_count
    value_count = row_count**2 if kernel.is_user_supplied else statistics.nonzero_count
    operations = statistics.problem_count * row_count * (OPERATIONS_PER_VARIABLE + value_count)
    return operations < OPERATIONS_PER_THREAD


def is_worth_caching(kernel: Kernel, row_cost: float, reuses_matrix: bool) -> bool:
    """Return whether reading a row from the cache is faster than computing it again."""
    if kernel.is_user_supplied:
        return callable(kernel.name)
    min_row_cost = MIN_FEATURES_FOR_REUSED_CACHE if reuses_matrix else MIN_FEATURES_FOR_CACHE
    return kernel.name != "linear" and row_cost > min_row_cost


def _select_matrix_route(
    statistics: DataStatistics, kernel: Kernel, row_cost: float, is_tiny: bool
) -> MatrixRoute:
    if is_tiny and row_cost < statistics.row_count and not kernel.is_user_supplied:
        return MatrixRoute.ROWS  # estimating the routes' costs would take longer than it saves
    if _is_gram_matrix_cheaper(statistics, kernel, row_cost):
        return MatrixRoute.GRAM
    if is_ball_tree_candidate(statistics, kernel, len(statistics.group_sizes)):
        return MatrixRoute.BALL_TREE
    return MatrixRoute.ROWS


def _is_gram_matrix_cheaper(statistics: DataStatistics, kernel: Kernel, row_cost: float) -> bool:
    if statistics.is_subproblem:
        return False
    row_count = statistics.row_count
    if kernel.is_user_supplied:  # a few large calls of a function are faster than many small ones
        return callable(kernel.name) and row_count <= MAX_GRAM_ROWS
    max_row_count = MAX_LINEAR_GRAM_ROWS if kernel.name == "linear" else MAX_GRAM_ROWS
    if row_count < row_cost and row_count <= max_row_count:  # most rows are then support vectors
        return True
    sizes = statistics.group_sizes
    if len(sizes) <= 2 or max(sizes) > MAX_GRAM_ROWS // 2:
        return False
    gram_cost, row_route_cost = _estimate_pair_costs(statistics, row_cost)
    return gram_cost < row_route_cost


def _estimate_pair_costs(statistics: DataStatistics, row_cost: float) -> tuple[float, float]:
    """Return the operations for all pairs' kernel values, by the Gram and by the row route.

    The row route copies each class's own values, and computes the others in padded tiles.
    """
    sizes = statistics.group_sizes
    class_count = len(sizes)
    row_count = sum(sizes)
    typical_size = 2 * row_count / class_count
    own_entry_count = sum([size * size for size in sizes])
    entry_count = (class_count - 2) * own_entry_count + row_count**2  # in all pairs' tiles
    padding_count = TILE_PADDING * (class_count - 1) * (row_count + 3 * class_count)
    entry_cost = row_cost + TRANSFORM_COST  # for half of a float64 entry, by symmetry
    tile_cost = (row_count**2 - own_entry_count + padding_count) * entry_cost
    if typical_size > MIN_SIZE_FOR_FLOAT32:
        tile_cost /= 2
    tile_cost += entry_count * TILE_COPY_COST
    # A larger problem is not solved from one tile, and caches its rows for later uses.
    use_count = (
        TYPICAL_USE_COUNT
        if statistics.reuses_matrix and typical_size <= MAX_SHARED_BLOCK_SIZE
        else 1
    )
    chunk_count = max(2, ceil(2 * row_count / MAX_GRAM_ROWS))
    stored_entry_count = row_count**2 * 2 * (chunk_count - 1) / chunk_count
    gram_cost = stored_entry_count * (entry_cost + GRAM_STORE_COST)
    return gram_cost + use_count * entry_count * GRAM_READ_COST, use_count * tile_cost


def _select_precision(
    statistics: DataStatistics, kernel: Kernel, tol: float, storage: Storage, route: MatrixRoute
) -> Precision:
    sizes = statistics.group_sizes
    typical_size = sum(sizes) * min(2, len(sizes)) / len(sizes)
    if (
        route is MatrixRoute.GRAM
        or kernel.is_user_supplied
        or kernel.name == "linear"  # its updates cost O(n d), beside which the tiles are cheap
        or typical_size <= MIN_SIZE_FOR_FLOAT32
        or tol < MIN_TOL_FOR_FLOAT32
    ):
        return Precision.FLOAT64
    is_int16_faster = (
        statistics.supports_int16
        and not statistics.reuses_matrix
        and kernel.name == "rbf"
        and storage is Storage.DENSE
        and statistics.feature_count >= MIN_FEATURES_FOR_INT16
        and typical_size >= MIN_SIZE_FOR_INT16
    )
    return Precision.INT16 if is_int16_faster else Precision.FLOAT32


def _select_second_order_solver(statistics: DataStatistics, kernel: Kernel) -> SecondOrderSolver:
    max_features = min(MAX_FEATURES_FOR_INTERIOR_POINT, statistics.row_count)
    if kernel.name == "linear" and statistics.feature_count <= max_features:
        return SecondOrderSolver.INTERIOR_POINT
    return SecondOrderSolver.ACTIVE_SET


def _parse_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated overrides, with an enumeration's member in place of its name."""
    forced = dict(overrides)
    for name, value in overrides.items():
        if name not in SolverPlan._fields:
            raise ValueError(f"SolverPlan has no field {name!r}; it has {SolverPlan._fields}")
        if enumeration := _ENUMERATION_FIELDS.get(name):
            members = {member.name.lower(): member for member in enumeration}
            if not (isinstance(value, enumeration) or value in members):
                raise ValueError(f"{name} must be one of {list(members)}; got {value!r}")
            forced[name] = members.get(value, value)
        elif name in _INTEGER_FIELD_MINIMA:
            minimum = _INTEGER_FIELD_MINIMA[name]
            if value is not None and not (isinstance(value, Integral) and int(value) >= minimum):
                raise ValueError(f"{name} must be None or an integer >= {minimum}; got {value!r}")
        elif not isinstance(value, bool):
            raise ValueError(f"{name} must be True or False; got {value!r}")
    return forced


def _check_plan(plan: SolverPlan, kernel: Kernel) -> None:
    """Raise ValueError if a forced field does not apply to the kernel."""
    if plan.matrix_route is MatrixRoute.BALL_TREE and (
        kernel.is_user_supplied or not kernel.formula.decays
    ):
        raise ValueError(f"matrix_route='ball_tree' needs a decaying kernel; got {kernel.name!r}")
    if plan.storage is Storage.SHIFTED and (
        kernel.is_user_supplied or not kernel.formula.ignores_shifts
    ):
        raise ValueError(f"storage='shifted' needs an rbf or laplacian kernel; got {kernel.name!r}")
    for name in "merges_duplicates", "shares_class_squares":
        if getattr(plan, name) and kernel.is_user_supplied:
            raise ValueError(f"{name}=True needs a built-in kernel; got {kernel.name!r}")
    if plan.second_order_solver is SecondOrderSolver.INTERIOR_POINT and kernel.name != "linear":
        raise ValueError(f"the interior-point solver needs a linear kernel; got {kernel.name!r}")
    if plan.precision is Precision.INT16 and kernel.name != "rbf":
        raise ValueError(f"precision='int16' needs the rbf kernel; got {kernel.name!r}")
