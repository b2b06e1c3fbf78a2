/* Threads as fibers, and the order in which they and the queues run. */
#include <algorithm>
#include <bit>
#include <boost/context/detail/fcontext.hpp>
#include <cstdarg>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <sys/mman.h>
#include <vector>

#include "tests/model/core/machine.h"

namespace fp4_model
{

uint8_t *private_memory;

namespace
{

namespace fibers = boost::context::detail;

struct thread_state {
    fibers::fcontext_t context;
    int wave, lane, rank;  /* the wave is counted over the cluster */
    const char *waits_for; /* null once it has returned */
    const std::function<bool()> *condition;
};

struct meeting {
    int arrived;
    void (*execute)(void *const *);
};

struct wave_state {
    uint64_t ready, polling; /* a bit for each lane */
    std::array<void *, 64> operands;
    std::array<meeting, 128> meetings; /* a binary tree: the wave, its halves, and so on */
};

struct barrier_state {
    int arrived, expected;
    std::array<uint64_t, MOST_WAVES> lanes;
};

struct queued_work {
    history issued_after;
    std::function<void()> run;
};

struct block_state {
    int living;
    std::array<barrier_state, BARRIERS> barriers;
};

struct cluster_state {
    index3 index; /* of its first block */
    int threads, living;
    std::array<block_state, MOST_BLOCKS> blocks;
    barrier_state barrier;
    std::array<int, AGENTS> pace;
    std::vector<std::function<void()>> checks;
    std::vector<std::shared_ptr<void>> kept;
};

// NOLINTNEXTLINE(bugprone-random-generator-seed): tests must repeat
std::mt19937_64 dice;
launch current;
cluster_state cluster;
std::array<thread_state, MOST_THREADS> threads;
std::array<index3, MOST_THREADS> thread_indices;
std::array<wave_state, MOST_WAVES> waves;
std::array<std::deque<queued_work>, QUEUES> queues;
thread_state *self; /* null while the scheduler or a queue runs */
uint64_t turn;      /* the lanes that have yet to run before the scheduler chooses again */
fibers::fcontext_t host, scheduler;
std::string first_fault;

/* A fiber's context is known only once it has left, so whoever is resumed stores it. */
void note_sender(fibers::transfer_t from)
{
    *static_cast<fibers::fcontext_t *>(from.data) = from.fctx;
}

void jump(fibers::fcontext_t &from, fibers::fcontext_t to)
{
    note_sender(fibers::jump_fcontext(to, static_cast<void *>(&from)));
}

void pass_on(fibers::fcontext_t &from)
{
    self = turn ? &threads[agent * current.wave_width + std::countr_zero(turn)] : nullptr;
    turn &= turn - 1;
    jump(from, self ? self->context : scheduler);
}

void suspend(const char *what)
{
    self->waits_for = what;
    pass_on(self->context);
}

void open_if_complete(barrier_state &barrier, int living)
{
    if (barrier.arrived < (barrier.expected ? barrier.expected : living)) return;
    history all = {};
    for (int w = 0; w < MOST_WAVES; w++)
        if (barrier.lanes[w]) merge(all, seen[w]);
    for (int w = 0; w < MOST_WAVES; w++) {
        if (!barrier.lanes[w]) continue;
        waves[w].ready |= barrier.lanes[w];
        seen[w] = all;
        seen[w][w]++;
    }
    barrier = {};
}

void thread_main(fibers::transfer_t from)
{
    note_sender(from);
    current.kernel(private_memory);
    cluster.living--;
    block_state &block = cluster.blocks[self->rank];
    block.living--;
    if (block.barriers[0].arrived) open_if_complete(block.barriers[0], block.living);
    suspend(nullptr);
}

void wait_at(barrier_state &barrier, int threads, int living)
{
    if (barrier.arrived++ && barrier.expected != threads)
        fault("a barrier is given counts of both %d and %d", barrier.expected, threads);
    barrier.expected = threads;
    barrier.lanes[self->wave] |= uint64_t{1} << self->lane;
    open_if_complete(barrier, living);
    suspend("a barrier");
}

int block_threads()
{
    return int(current.block.x * current.block.y * current.block.z);
}

index3 unflatten(unsigned flat, index3 size)
{
    return {flat % size.x, flat / size.x % size.y, flat / size.x / size.y};
}

void start_cluster(index3 index)
{
    const int count = block_threads() * current.cluster;
    cluster = {.index = index, .threads = count, .living = count};
    for (block_state &block : cluster.blocks) block.living = block_threads();
    for (int &pace : cluster.pace) pace = 1 << dice() % 4 * 2;
    reset_shared_memory(current.shared_bytes);
    for (int t = 0; t < count; t++) {
        /* Staggered, or the tops of all the stacks would share a few lines of the cache. */
        uint8_t *top = private_memory + (t + 2) * STACK_BYTES - size_t{576} * (t % 128);
        const int wave = t / current.wave_width, lane = t % current.wave_width;
        threads[t] = {fibers::make_fcontext(top, STACK_BYTES / 2, thread_main), wave, lane,
                      t / block_threads(), "turn"};
        if (lane == 0) waves[wave] = {};
        waves[wave].ready |= uint64_t{1} << lane;
    }
}

bool step_queue(std::deque<queued_work> &queue)
{
    merge(seen[agent], queue.front().issued_after);
    queue.front().run();
    queue.pop_front();
    return true;
}

bool step_wave(wave_state &wave)
{
    for (uint64_t left = wave.polling; left; left &= left - 1) {
        const int lane = std::countr_zero(left);
        self = &threads[agent * current.wave_width + lane];
        if ((*self->condition)()) wave.ready |= uint64_t{1} << lane;
    }
    self = nullptr;
    if (!wave.ready) return false;
    wave.polling &= ~wave.ready;
    turn = std::exchange(wave.ready, 0);
    pass_on(scheduler);
    return true;
}

/* Lets one agent run, chosen by pace among those that can. */
bool step()
{
    std::array<int, AGENTS> candidates;
    int count = 0, total = 0;
    for (int w = 0; w * current.wave_width < cluster.threads; w++)
        if (waves[w].ready | waves[w].polling) candidates[count++] = w;
    for (int q = 0; q < QUEUES; q++)
        if (!queues[q].empty()) candidates[count++] = MOST_WAVES + q;
    for (int i = 0; i < count; i++) total += cluster.pace[candidates[i]];
    while (total > 0) {
        int i = 0;
        for (int lot = int(dice() % total); (lot -= cluster.pace[candidates[i]]) >= 0;) i++;
        agent = candidates[i];
        if (agent < MOST_WAVES ? step_wave(waves[agent]) : step_queue(queues[agent - MOST_WAVES]))
            return true;
        total -= cluster.pace[agent];
        candidates[i] = candidates[--count];
    }
    return false;
}

[[noreturn]] void report_deadlock()
{
    std::string text;
    const char *last = nullptr;
    for (int t = 0; t < cluster.threads; t++) {
        const char *what = threads[t].waits_for;
        if (what && what != last) text += "; thread " + std::to_string(t) + " waits for " + what;
        last = what;
    }
    fault("deadlock%s", text.c_str());
}

std::vector<unsigned> cluster_order;

void scheduler_main(fibers::transfer_t from)
{
    note_sender(from);
    for (const unsigned flat : cluster_order) {
        start_cluster(unflatten(flat * current.cluster, current.grid));
        while (step()) continue;
        if (cluster.living) report_deadlock();
        for (const auto &check : cluster.checks) check();
    }
    jump(scheduler, host);
}

/* The arguments, a stack for each thread and one for the scheduler, with a guard below each. */
uint8_t *map_stacks()
{
    auto *memory =
        static_cast<uint8_t *>(mmap(nullptr, PRIVATE_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (memory == MAP_FAILED) abort();
    for (size_t at = STACK_BYTES; at <= PRIVATE_BYTES; at += STACK_BYTES)
        mprotect(memory + at, 4096, PROT_NONE);
    return memory;
}

} // namespace

void seed(uint64_t value)
{
    dice.seed(value);
}

std::string run(const launch &what)
{
    if (!private_memory) private_memory = map_stacks();
    current = what;
    start_launch();
    if (what.argument_bytes) memcpy(private_memory, what.arguments, what.argument_bytes);
    for (int t = 0; t < block_threads() * what.cluster; t++)
        thread_indices[t] = unflatten(t % block_threads(), what.block);
    cluster_order.resize(size_t{what.grid.x} * what.grid.y * what.grid.z / what.cluster);
    std::iota(cluster_order.begin(), cluster_order.end(), 0);
    std::shuffle(cluster_order.begin(), cluster_order.end(), dice);
    uint8_t *top = private_memory + PRIVATE_BYTES + STACK_BYTES;
    jump(host, fibers::make_fcontext(top, STACK_BYTES, scheduler_main));
    self = nullptr;
    cluster = {};
    for (auto &queue : queues) queue.clear();
    return std::exchange(first_fault, "");
}

void fault(const char *format, ...)
{
    char text[640], place[96];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const int used =
        snprintf(place, sizeof place, " (block %u,%u", cluster.index.x, cluster.index.y);
    if (self) snprintf(place + used, sizeof place - used, ", thread %d", int(self - &threads[0]));
    first_fault = std::string(text) + place + ")";
    fibers::fcontext_t abandoned = nullptr;
    jump(abandoned, host);
    abort();
}

// clang-format off
index3 thread_index() { return thread_indices[self - threads.data()]; }
index3 block_index() { return {cluster.index.x + rank(), cluster.index.y, cluster.index.z}; }
index3 block_size() { return current.block; }
index3 grid_size() { return current.grid; }
int lane() { return self->lane; }
int wave() { return self->wave - self->rank * block_threads() / current.wave_width; }
int rank() { return self ? self->rank : 0; }
int cluster_size() { return current.cluster; }
int cluster_thread() { return int(self - threads.data()); }
bool has_ended(int rank) { return cluster.blocks[rank].living == 0; }
void cluster_barrier() { wait_at(cluster.barrier, cluster.threads, 0); }
uint64_t random_bits() { return dice(); }
void at_block_end(std::function<void()> check) { cluster.checks.push_back(std::move(check)); }
void keep_for_block(std::shared_ptr<void> state) { cluster.kept.push_back(std::move(state)); }
// clang-format on

void barrier(int id, int threads)
{
    block_state &block = cluster.blocks[self->rank];
    wait_at(block.barriers.at(id), threads, block.living);
}

void wait_until(const char *what, const std::function<bool()> &ready)
{
    while (!ready()) {
        self->condition = &ready;
        waves[self->wave].polling |= uint64_t{1} << self->lane;
        suspend(what);
    }
}

void yield()
{
    waves[self->wave].ready |= uint64_t{1} << self->lane;
    suspend("its turn");
}

void collective(const char *what, int width, void *own, void (*execute)(void *const *lanes))
{
    wave_state &wave = waves[self->wave];
    const int first = self->lane & -width;
    meeting &meeting = wave.meetings[(64 + self->lane) >> std::countr_zero(unsigned(width))];
    if (meeting.arrived++ && meeting.execute != execute)
        fault("lanes have diverged: %s meets another instruction", what);
    meeting.execute = execute;
    wave.operands[self->lane] = own;
    if (meeting.arrived == width) {
        meeting.arrived = 0;
        execute(&wave.operands[first]);
        wave.ready |= ~uint64_t{0} >> (64 - width) << first;
    }
    suspend(what);
}

void later(int queue, std::function<void()> work)
{
    queues.at(queue).push_back({{}, std::move(work)});
    release(queues[queue].back().issued_after);
}

} // namespace fp4_model
