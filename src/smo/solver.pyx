"""The decomposition method: the one loop that solves every kernel problem.

Read `run_rounds` first, then `solve_to_tolerance`, which repeats it until the result is verified in
float64.
"""

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.kernel.expansion cimport KernelCounts, transfer_counts
from svmfast._core.runtime.monitor cimport OPTIMAL, STALLED, Monitor
from svmfast._core.runtime.thread_pool cimport ThreadPool
from svmfast._core.smo.block_solvers cimport ActiveSetSolver, BlockSolver, SmoSolver
from svmfast._core.smo.problem cimport Batch, Problem, get_problems, load_problem, restore_sums
from svmfast._core.smo.problem cimport write_results
from svmfast._core.smo.selection cimport ActiveSetSelection, SmoSelection, WorkingSetSelection
from svmfast._core.smo.stopping cimport RUNNING, SLOW, StoppingCriterion
from svmfast._core.smo.store cimport GradientStore, RoundContext, Selection, get_cached_entry_cost
from svmfast._core.smo.verification cimport Verifier
from svmfast._core.smo.working_set cimport WorkingSet

import numpy as np

# The limit on SMO's steps in a round; 3 made ill-conditioned fits 45% slower, and 20 was no faster.
cdef Py_ssize_t MAX_STEPS_PER_VARIABLE = 12
# The active variables may be the wrong ones, so a shrunk problem ends once it has cost this many
# times as much as unshrinking.
cdef double SHRUNK_BUDGET_FACTOR = 6

# Rounds stop at these fractions of tol, which leaves a margin for the gradient's error. In float32
# that costs 4% more steps.
cdef double FLOAT32_TARGET_FRACTION = 0.75, FLOAT64_TARGET_FRACTION = 0.98
# A sum is restored if it is off by this many times its rounding error, far more than SMO causes.
cdef double SUM_ERROR_FACTOR = 1e4
cdef int MAX_VERIFICATION_FAILURES = 4  # after these, the gradient is kept in float64
# Above this ratio of the rounding error bound to tol, the error that updates accumulate could
# matter, so the gradient is recomputed before each phase.
cdef double MAX_ROUNDING_RATIO_WITHOUT_REFRESH = 1e-3
cdef int MAX_STALLED_ROUNDS = 3  # active-set rounds without improvement, before SMO resumes
cdef int MAX_STALLED_CYCLES = 2  # cycles of both solvers without improvement, before STALLED

# A problem up to this size is solved to rounding error in microseconds. Its result then does not
# depend on the order of its rows, or on whether a weight stands for repeated rows.
cdef Py_ssize_t MAX_POLISHED_SIZE = 128
cdef double POLISH_GAP_FACTOR = 1e-9
cdef int64_t POLISH_STEPS_PER_VARIABLE = 40

ctypedef vector[void*] Pointers

cdef struct SolveBlockArgs:
    void* solver
    void* store
    double target_gap

cdef struct SolveBatchArgs:
    void* solvers     # an array with a borrowed reference, or NULL, for each thread
    void* get_solver  # a Python function from a thread's index to its solver
    const Batch* batch
    const Index* indices
    Py_ssize_t n_problems
    Py_ssize_t problems_per_task


cdef class Solver:
    """Solves problems one after another in `store`.

    `error_scales` is described in `Verifier`. `second_order` provides the methods that replace SMO
    when it is slow. If `polishes`, tiny float64 problems are solved to rounding error.

    Each keyword disables one optimisation when it is False:

    - `uses_neighbor_sets`: SMO's working sets of neighbours.
    - `randomizes_ranking`: the random choice among large violations.
    - `accelerates_steps`: SMO's over-relaxation and extrapolation.
    - `uses_second_order`: leaving SMO because of its cost. A stall or a failed verification still
      switches to the second-order methods.
    """

    cdef GradientStore root
    cdef Verifier verifier
    cdef StoppingCriterion stopping
    cdef Monitor monitor
    cdef object second_order
    cdef bint shrinking, polishes, randomizes_ranking, uses_second_order

    cdef WorkingSetSelection selection  # one of the next two
    cdef SmoSelection smo_selection
    cdef ActiveSetSelection active_set_selection
    cdef BlockSolver block_solver       # one of the next two
    cdef SmoSolver smo
    cdef ActiveSetSolver active_set

    # The state of the current problem. A cycle is a series of active-set rounds, then SMO.
    cdef bint is_warm_start, uses_smo, has_switched, has_cycle_improved
    cdef int n_stalled_rounds, n_stalled_cycles
    cdef double smo_budget_factor
    cdef int64_t n_rounds, n_switches

    def __init__(self, GradientStore store, error_scales, second_order, bint shrinking,
                 int64_t max_iter, bint polishes, *, bint uses_neighbor_sets=True,
                 bint randomizes_ranking=True, bint accelerates_steps=True,
                 bint uses_second_order=True):
        self.root = store
        self.monitor = store.pool.monitor
        self.verifier = Verifier(error_scales)
        self.stopping = StoppingCriterion(self.monitor, max_iter, second_order.restart_cost)
        self.selection = self.smo_selection = SmoSelection(uses_neighbor_sets, randomizes_ranking)
        self.block_solver = self.smo = SmoSolver(accelerates_steps)
        self.second_order = second_order
        self.shrinking = shrinking
        self.polishes = polishes
        self.randomizes_ranking = randomizes_ranking
        self.uses_second_order = uses_second_order
        self.uses_smo = True

    cdef int solve_store(self, GradientStore store, double target_gap,
                         double max_operations) except -4 nogil:
        """Run rounds with the store's own selection if it has one, and return the status."""
        self.selection.reset_working_set()
        if store.selection is not None:
            return self.run_rounds(store, store.selection, target_gap, max_operations)
        return self.run_rounds(store, self.selection, target_gap, max_operations)

    cdef int run_rounds(self, GradientStore store, Selection selection, double target_gap,
                        double max_operations) except -4 nogil:
        """Run rounds until the gap is at most `target_gap`, or another condition stops them.

        Return RUNNING if the problem's operations pass `max_operations` first.
        """
        cdef int status
        cdef double subproblem_target_gap
        cdef RoundContext context = RoundContext(
            gap=INFINITY, target_gap=target_gap, may_shrink=False, uses_smo=self.uses_smo,
            is_warm_start=self.is_warm_start, randomizes_ranking=self.randomizes_ranking)
        while True:
            context.gap = selection.rank_variables(store)
            status = self.stopping.check_status(store, context.gap, target_gap)
            if status != RUNNING or self.stopping.operations > max_operations:
                break
            if selection.select_subproblem(store, &context, &subproblem_target_gap):
                status = self.solve_subproblem(store, subproblem_target_gap)
                if status != OPTIMAL and status != RUNNING:
                    break
                context.may_shrink = False
            else:
                self.selection.select_working_sets(store)
                self.solve_blocks(store, target_gap)
                self.update_store(store)
                context.may_shrink = self.shrinking
        store.end_rounds()
        return status

    cdef int solve_blocks(self, GradientStore store, double target_gap) except -1 nogil:
        """Load and solve the block of each working set, in parallel."""
        cdef SolveBlockArgs args = SolveBlockArgs(<void*> self, <void*> store, target_gap)
        cdef Py_ssize_t n_sets = self.selection.n_sets
        return store.pool.run_loop(solve_block_task, &args, n_sets, 1e8 * n_sets)

    cdef int update_store(self, GradientStore store) except -1 nogil:
        """Apply the solved blocks to the store's coefficients and gradient, and count the work."""
        cdef void* working_set
        cdef Py_ssize_t i
        cdef double operations = 0
        if self.monitor.aborted:  # a tile may be unfinished
            return 0
        self.n_rounds += 1
        self.stopping.has_moved = False
        for i in range(self.selection.n_sets):
            working_set = self.selection.sets[i]
            (<WorkingSet> working_set).write_coefficients(store)
            self.stopping.n_iter += (<WorkingSet> working_set).n_steps
            self.stopping.has_moved |= (<WorkingSet> working_set).n_moved > 0
            operations += (<WorkingSet> working_set).operations
        store.update_gradient()
        operations += store.operations
        store.operations = 0
        self.selection.record_round(store, operations)
        self.stopping.operations += operations
        return 0

    cdef int solve_subproblem(self, GradientStore store, double target_gap) except -4 nogil:
        """Solve the store's `active` variables as a smaller problem, by recursion."""
        cdef double max_operations = INFINITY
        store.shrink()
        if not store.has_block:  # a block needs no limit, since its target gap is loose
            max_operations = self.stopping.operations + (
                SHRUNK_BUDGET_FACTOR * get_cached_entry_cost(store)
                * (store.n * (store.n_free + self.selection.block_size)))
        cdef int status = self.solve_store(store.shrunk, target_gap, max_operations)
        transfer_counts(&store.shrunk.counts, &store.counts)
        store.unshrink()
        self.stopping.operations += store.operations
        store.operations = 0
        self.selection.reset_working_set()
        return status

    cdef int solve_to_tolerance(self, Problem* problem) except -4 nogil:
        """Solve until the verified gap is at most `problem.tol`, or no block solver improves it."""
        cdef double tol = problem.tol, tightening = 1, fraction, target_gap
        cdef double gap, previous_gap = INFINITY, rounding_error_bound
        cdef int status, n_failures = 0
        while n_failures <= 3 * MAX_VERIFICATION_FAILURES:
            fraction = (FLOAT32_TARGET_FRACTION if self.root.itemsize == 4
                        else FLOAT64_TARGET_FRACTION)
            target_gap = tightening * fraction * tol
            status = self.solve_store(self.root, target_gap, INFINITY)
            if status == OPTIMAL and previous_gap == INFINITY and not self.has_switched:
                status = self.polish_solution(target_gap)
            if status == OPTIMAL:
                # Coefficients that were once far larger leave their rounding error in the sums.
                restore_sums(self.root, &self.selection.ranking, problem.total, SUM_ERROR_FACTOR)
                gap = self.verifier.verify_gap(self.root, tol)
                if gap <= tol:
                    return OPTIMAL
                if not gap < previous_gap / 1e3:
                    n_failures += 1
                previous_gap = gap
                rounding_error_bound = self.verifier.rounding_error_bound
                tightening = min(tightening, max(0.95 - rounding_error_bound / tol, 0.05))
                if n_failures:
                    tightening *= 0.7
                if (n_failures + 1) % MAX_VERIFICATION_FAILURES and rounding_error_bound < tol:
                    continue
            elif status != SLOW:
                return status
            if not self.select_next_solver(problem):
                break
        return self.monitor.stop_reason or STALLED

    cdef int polish_solution(self, double target_gap) except -4 nogil:
        """Solve a tiny float64 problem far below `target_gap`, within a limit on the steps."""
        cdef int64_t max_iter = self.stopping.max_iter
        if not (self.polishes and self.root.itemsize == 8 and self.root.n <= MAX_POLISHED_SIZE):
            return OPTIMAL
        self.stopping.max_iter = min(max_iter,
                                     self.stopping.n_iter + POLISH_STEPS_PER_VARIABLE * self.root.n)
        self.solve_store(self.root, target_gap * POLISH_GAP_FACTOR, INFINITY)
        self.stopping.max_iter = max_iter
        self.stopping.has_moved = True
        return self.solve_store(self.root, target_gap, INFINITY)

    cdef bint select_next_solver(self, Problem* problem) except -1 nogil:
        """Start the next phase, in float64; return False if the problem has stalled."""
        cdef bint is_first_switch = not self.has_switched
        if is_first_switch:
            with gil:
                self.prepare_second_order(problem)
        self.verifier.update_rounding_bound(self.root)
        if (is_first_switch or not (self.verifier.rounding_error_bound
                                    <= MAX_ROUNDING_RATIO_WITHOUT_REFRESH * problem.tol)):
            self.verifier.refresh_gradient(self.root, problem.tol)
        cdef double gap = self.active_set_selection.rank_variables(self.root)
        cdef double rounding_error_bound = self.verifier.rounding_error_bound
        if not isfinite(rounding_error_bound) or gap <= rounding_error_bound >= problem.tol:
            return False
        cdef bint has_improved = self.stopping.has_improved(self.root, gap, rounding_error_bound,
                                                            problem.tol)
        cdef bint fits_one_block = self.root.n_free <= self.active_set_selection.max_free
        if self.uses_smo:
            # If one block holds every free variable, SMO's small gains do not count as progress.
            self.has_cycle_improved |= is_first_switch or (has_improved and not fits_one_block)
            self.n_stalled_cycles = 0 if self.has_cycle_improved else self.n_stalled_cycles + 1
            self.n_stalled_rounds = 0
            self.has_cycle_improved = False
            self.start_phase(False, 0)
            return self.n_stalled_cycles < MAX_STALLED_CYCLES
        self.n_stalled_rounds = 0 if has_improved else self.n_stalled_rounds + 1
        self.has_cycle_improved |= has_improved
        if self.n_stalled_rounds < MAX_STALLED_ROUNDS and fits_one_block:
            self.start_phase(False, 0)
        else:
            self.start_phase(True, self.smo_budget_factor)
            self.smo_budget_factor *= 2
        return True

    cdef prepare_second_order(self, Problem* problem):
        """Switch the store to float64, and move it to the interior-point start if there is one."""
        cdef Py_ssize_t v, n = self.root.n
        cdef const double[::1] start = None
        if self.active_set is None:
            self.active_set = ActiveSetSolver(self.second_order.solve_block)
            self.active_set_selection = ActiveSetSelection(*self.second_order.get_block_sizes())
        self.active_set_selection.start_problem()
        self.has_switched = True
        self.smo_budget_factor = 1
        self.n_stalled_cycles = 0
        self.root.use_float64()
        self.verifier.update_rounding_bound(self.root)
        if self.stopping.restart_cost < INFINITY:
            start = self.second_order.compute_start(
                np.asarray(<Index[:n]> self.root.row.data()),
                np.asarray(<double[:n]> <double*> self.verifier.linear),
                np.asarray(<double[:n]> self.root.x.lower),
                np.asarray(<double[:n]> self.root.x.upper),
                problem.split, problem.total, problem.tol)
        if start is None and not isfinite(self.verifier.rounding_error_bound):
            start = np.zeros(n)  # a warm start has overflowed
        if start is not None:
            with nogil:
                for v in range(n):
                    self.root.set_coefficient(v, start[v])
                self.root.clear_moves()
                self.verifier.refresh_gradient(self.root, problem.tol)
                restore_sums(self.root, &self.selection.ranking, problem.total, 1)

    cdef void start_phase(self, bint uses_smo, double budget_factor) noexcept nogil:
        if uses_smo != self.uses_smo:
            self.n_switches += 1
            with gil:
                self.selection = self.smo_selection if uses_smo else self.active_set_selection
                self.block_solver = self.smo if uses_smo else self.active_set
        self.uses_smo = uses_smo
        self.stopping.start_phase(budget_factor)

    cdef int solve_problem(self, const Batch* batch, Problem* problem) except -1 nogil:
        """Solve `problem` in place, and add the work to its counters."""
        self.is_warm_start = batch.knows_gradient
        self.has_switched = False
        self.start_phase(True, 1)
        self.selection.start_problem()
        self.n_rounds = self.n_switches = 0
        self.root.counts = KernelCounts(0, 0)
        clear_operations(self.root)
        load_problem(self.root, self.verifier, batch, problem)
        restore_sums(self.root, &self.selection.ranking, problem.total, 1)
        problem.operations += self.root.operations  # loading counts towards no phase's budget
        self.root.operations = 0
        self.stopping.start_problem(problem.size, problem.n_iter)
        if not self.uses_second_order:
            self.stopping.start_phase(INFINITY)

        problem.status = self.solve_to_tolerance(problem)

        write_results(self.root, self.verifier, batch, problem)
        problem.n_iter = self.stopping.n_iter
        problem.operations += self.stopping.operations + self.root.operations
        problem.kernel_entries += self.root.counts.entries
        problem.cache_hits += self.root.counts.cache_hits
        problem.rounds += self.n_rounds
        problem.solver_switches += self.n_switches
        self.monitor.finish_problem(problem.gap)
        return 0


cdef void clear_operations(GradientStore store) noexcept nogil:
    """Discard the operations left by the previous problem, which depends on the thread."""
    store.operations = 0
    if store.shrunk is not None:
        clear_operations(store.shrunk)


cdef int solve_block_task(void* raw_args, Py_ssize_t index, int _thread) except -1 nogil:
    cdef SolveBlockArgs* args = <SolveBlockArgs*> raw_args
    cdef void* working_set = (<Solver> args.solver).selection.sets[index]
    return solve_working_set(<Solver> args.solver, <WorkingSet> working_set,
                             <GradientStore> args.store, args.target_gap)


cdef int solve_working_set(Solver self, WorkingSet working_set, GradientStore store,
                           double target_gap) except -1 nogil:
    cdef int64_t remaining_steps = self.stopping.max_iter - self.stopping.n_iter
    cdef int64_t max_steps = min(MAX_STEPS_PER_VARIABLE * self.selection.block_size,
                                 max(1, remaining_steps // self.selection.n_sets))
    working_set.load_block(store)
    if self.monitor.aborted:
        return 0
    return self.block_solver.solve_block(
        working_set, self.selection.compute_block_target(store, working_set, target_gap), max_steps)


def solve_problems(ThreadPool pool, list solvers, create_solver, problems, const Index[::1] indices,
                   double[:, ::1] variables, int variables_per_sample, bint knows_gradient,
                   double operations):
    """Solve `problems[indices]` in place, from any start; in parallel if `operations` is large.

    `solvers` has an entry for each thread. `create_solver()` replaces the entries that are None.
    """
    cdef Batch batch = Batch(get_problems(problems), &variables[0, 0], variables.shape[1],
                             variables_per_sample, knows_gradient)
    cdef Py_ssize_t n_problems = indices.shape[0]
    cdef Py_ssize_t problems_per_task = n_problems // (64 * pool.n_threads) + 1
    cdef Py_ssize_t n_tasks = (n_problems + problems_per_task - 1) // problems_per_task
    cdef Pointers solver_pointers = Pointers(pool.n_threads)

    def get_solver(thread):
        solvers[thread] = solvers[thread] or create_solver()
        return solvers[thread]

    cdef SolveBatchArgs args = SolveBatchArgs(solver_pointers.data(), <void*> get_solver, &batch,
                                              &indices[0], n_problems, problems_per_task)
    with nogil:
        pool.run_loop(solve_batch_task, &args, n_tasks, operations, True)
    pool.monitor.check()


cdef void* get_solver_pointer(Solver solver) noexcept:
    return <void*> solver


cdef int solve_batch_task(void* raw_args, Py_ssize_t task, int thread) except -1 nogil:
    cdef SolveBatchArgs* args = <SolveBatchArgs*> raw_args
    cdef void** solver = <void**> args.solvers + thread
    cdef Py_ssize_t i, start = task * args.problems_per_task
    if solver[0] == NULL:
        with gil:
            solver[0] = get_solver_pointer((<object> args.get_solver)(thread))
    for i in range(start, min(args.n_problems, start + args.problems_per_task)):
        if not (<Solver> solver[0]).monitor.aborted:
            (<Solver> solver[0]).solve_problem(args.batch, &args.batch.problems[args.indices[i]])
    return 0
